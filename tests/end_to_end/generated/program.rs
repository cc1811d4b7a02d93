//! A generated program: ops as text, with enough structure to drop the dead ones and to cut others out.

use std::collections::BTreeSet;
use std::fmt;

use xlac_frontend::module::{Kind, Scalar, Tensor, commas};

#[derive(Clone, Debug)]
pub struct Value {
    pub id: usize,
    pub shape: Vec<i64>,
    pub dtype: Scalar,
    /// No finite element is larger in magnitude.
    pub bound: f64,
    /// Whether NaN and the infinities are ruled out.
    pub finite: bool,
    /// Whether the elements are whole numbers that do not depend on rounding.
    pub exact: bool,
}

impl Value {
    pub fn ty(&self) -> Tensor {
        Tensor::new(&self.shape[..], self.dtype)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn is_float(&self) -> bool {
        self.dtype.kind() == Kind::Float
    }

    /// The same kind of elements in another shape.
    pub fn shaped(&self, shape: impl Into<Vec<i64>>) -> Self {
        Self { shape: shape.into(), ..self.clone() }
    }

    /// A value that may hold the elements of either.
    pub fn or(&self, other: &Self) -> Self {
        let (finite, exact) = (self.finite && other.finite, self.exact && other.exact);
        Self { bound: self.bound.max(other.bound), finite, exact, ..self.clone() }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%v{}", self.id)
    }
}

pub fn types<'v>(values: impl IntoIterator<Item = &'v Value>) -> String {
    commas(values.into_iter().map(Value::ty))
}

pub fn declarations<'v>(values: impl IntoIterator<Item = &'v Value>) -> String {
    commas(values.into_iter().map(|value| format!("{value}: {}", value.ty())))
}

#[derive(Clone)]
pub enum Piece {
    Text(String),
    Ops(Vec<Op>),
}

#[derive(Clone)]
pub struct Op {
    pub results: Vec<Value>,
    pub pieces: Vec<Piece>,
    /// Whether the program needs more of its results than their bounds: to end a loop, or to keep indices apart.
    pub essential: bool,
}

#[derive(Clone)]
pub struct Parameter {
    pub value: Value,
    /// The least and the greatest element.
    pub range: [i64; 2],
    pub donated: bool,
}

#[derive(Clone, Default)]
pub struct Program {
    pub parameters: Vec<Parameter>,
    pub ops: Vec<Op>,
    pub results: Vec<Value>,
    /// The text of `@f0`, `@f1` and so on. Each calls only earlier ones.
    pub functions: Vec<String>,
    pub variations: Vec<&'static str>,
}

/// The numbers that follow each `prefix` in `text`.
fn mentions<'t>(text: &'t str, prefix: &'t str) -> impl Iterator<Item = usize> + 't {
    text.split(prefix).skip(1).filter_map(|rest| rest.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok())
}

/// Drops the ops that no `live` value needs, and adds the values that the others use.
pub fn prune(ops: &mut Vec<Op>, live: &mut BTreeSet<usize>) {
    ops.reverse();
    ops.retain_mut(|op| {
        let is_live = op.results.iter().any(|result| live.contains(&result.id));
        for piece in op.pieces.iter_mut().rev().filter(|_| is_live) {
            match piece {
                Piece::Text(text) => live.extend(mentions(text, "%v")),
                Piece::Ops(inner) => prune(inner, live),
            }
        }
        is_live
    });
    ops.reverse();
}

pub fn print(ops: &[Op], depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => text.replace('\n', &format!("\n{indent}")),
        Piece::Ops(inner) => print(inner, depth + 1),
    };
    ops.iter()
        .map(|op| format!("\n{indent}{} = ", commas(&op.results)) + &String::from_iter(op.pieces.iter().map(piece)))
        .collect()
}

impl Program {
    pub fn pruned(mut self) -> Self {
        let mut live = self.results.iter().map(|result| result.id).collect();
        prune(&mut self.ops, &mut live);
        self.parameters.retain(|parameter| live.contains(&parameter.value.id));
        self
    }

    /// The `test.` attributes tell the oracle what data to give, and which results have a tolerance.
    pub fn text(&self) -> String {
        let mut free: Vec<_> = self.results.iter().map(Value::ty).enumerate().collect();
        let parameter = |Parameter { value, range, donated }: &Parameter| {
            let special = if value.finite { "" } else { ", test.special" };
            let output =
                free.iter().position(|(_, ty)| *donated && *ty == value.ty()).map(|index| free.remove(index).0);
            let alias = output.map(|output| format!(", tf.aliasing_output = {output} : i32")).unwrap_or_default();
            format!(
                "\n    {value}: {} {{test.seed = {}, test.range = {range:?}{special}{alias}}}",
                value.ty(),
                value.id
            )
        };
        let parameters = self.parameters.iter().map(parameter).collect::<Vec<_>>().join(",");
        let result = |value: &Value| format!("{}{}", value.ty(), if value.exact { "" } else { " {test.approximate}" });
        let mut text = format!(
            "func.func @main({parameters}\n) -> ({}) attributes {{{}}} {{{}\n  return {} : {}\n}}\n",
            commas(self.results.iter().map(result)),
            commas(&self.variations),
            print(&self.ops, 1),
            commas(&self.results),
            types(&self.results),
        );
        for (number, function) in self.functions.iter().enumerate().rev() {
            if mentions(&text, "@f").any(|mentioned| mentioned == number) {
                text += function;
            }
        }
        text
    }
}
