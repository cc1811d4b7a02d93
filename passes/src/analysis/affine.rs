//! Integer tensors that are made from coordinates alone, such as the starts of blocks. A gather by one is a plain view.

use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::index::{Expr, axes_of, is_oversized};
use xlac_ir::scalar::{Comparison, ScalarOp};

use crate::analysis::operands::as_plain_view;

/// How many nodes one search looks at.
const BUDGET: u32 = 48;

/// Elements are at most this large, so that no arithmetic on expressions overflows.
const LIMIT: i64 = i32::MAX as i64;

/// Each element of `value` as an expression of its coordinates.
pub fn of(graph: &Graph, value: Value) -> Option<Expr> {
    Search { graph, budget: BUDGET }.at(value, &axes_of(graph.dims(value)))
}

/// An expression of the coordinates that is at least zero just where the `Bool` tensor `condition` is true.
pub fn of_condition(graph: &Graph, condition: Value) -> Option<Expr> {
    let mut search = Search { graph, budget: BUDGET };
    let (condition, coords) = search.source(condition, &axes_of(graph.dims(condition)))?;
    let node = graph.definition(condition);
    let (&Op::Map(ScalarOp::Compare(how)), &[a, b]) = (&node.op, &node.operands[..]) else { return None };
    let difference = search.at(a, &coords)? - search.at(b, &coords)?;
    match how {
        Comparison::Ge => Some(difference),
        Comparison::Gt => Some(difference - 1),
        Comparison::Le => Some(-difference),
        Comparison::Lt => Some(-difference - 1),
        Comparison::Eq | Comparison::Ne => None,
    }
}

/// The value that has the element of `value` at `coords`, past any plain views, and its place there.
pub fn source(graph: &Graph, value: Value, coords: &[Expr]) -> Option<(Value, Vec<Expr>)> {
    Search { graph, budget: BUDGET }.source(value, coords)
}

struct Search<'a> {
    graph: &'a Graph,
    budget: u32,
}

impl Search<'_> {
    /// Looks through views, to the value that has the element at `coords`, and its place there.
    fn source(&mut self, mut value: Value, coords: &[Expr]) -> Option<(Value, Vec<Expr>)> {
        let mut coords = coords.to_vec();
        loop {
            self.budget = self.budget.checked_sub(1).filter(|_| !is_oversized(&coords))?;
            let Some((source, map)) = as_plain_view(self.graph, value) else { return Some((value, coords)) };
            (value, coords) = (source, map.at(&coords).coords);
        }
    }

    fn at(&mut self, value: Value, coords: &[Expr]) -> Option<Expr> {
        let (value, coords) = self.source(value, coords).filter(|_| self.graph.dtype(value).is_integer())?;
        let node = self.graph.definition(value);
        let mut operand = |place: usize| self.at(node.operands[place], &coords);
        let element = match node.op {
            Op::Splat(constant) => i64::try_from(constant.to_int()).ok()?.into(),
            Op::Iota(dim) => coords[dim].clone(),
            Op::Map(ScalarOp::Convert) => operand(0)?,
            Op::Map(ScalarOp::Add) => operand(0)? + operand(1)?,
            Op::Map(ScalarOp::Sub) => operand(0)? - operand(1)?,
            Op::Map(ScalarOp::Mul) => match (operand(0)?, operand(1)?) {
                (a, b) if let Some(factor) = b.as_constant() => a * factor,
                (a, b) => b * a.as_constant()?,
            },
            // JAX wraps negative indices around, whether or not there are any.
            Op::Map(ScalarOp::Select) if self.is_never_less(node.operands[0], &coords)? => {
                self.at(node.operands[2], &coords)?
            }
            _ => return None,
        };
        let ((low, high), (least, greatest)) = (element.bounds(), self.graph.dtype(value).integer_range());
        (least <= low.into() && greatest >= high.into() && -LIMIT <= low && high <= LIMIT).then_some(element)
    }

    fn is_never_less(&mut self, condition: Value, coords: &[Expr]) -> Option<bool> {
        let (condition, coords) = self.source(condition, coords)?;
        let node = self.graph.definition(condition);
        let (Op::Map(ScalarOp::Compare(Comparison::Lt)), &[a, b]) = (&node.op, &node.operands[..]) else { return None };
        Some(self.at(a, &coords)?.bounds().0 >= self.at(b, &coords)?.bounds().1)
    }
}
