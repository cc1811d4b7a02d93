//! Bounded dynamic shapes. Each dynamic tensor becomes a static one of some *capacity*, with its sizes as run-time
//! scalars, as in XLA's dynamic padder.
//!
//! Padding may hold anything. Ops that treat elements alike just run over it. Ops that combine elements mask it first,
//! and ops that count positions use the sizes. An op with no rule here is refused, so padding never reaches a result.

mod boundary;
mod build;
mod control;
mod dim;
mod indexing;
mod layout;
mod movement;
mod reduction;
mod size;
mod softmax;
mod sort;
mod symbolic;
mod windows;

use rustc_hash::FxHashMap;

pub use self::boundary::Equality;
use self::dim::{Dim, Padded, capacities};
use self::size::Size;
use super::rewrite::{ANNOTATIONS, takes_sizes, target};
use super::{GIVE_A_VALUE, NewOp, Result, Specializer};
use crate::diagnostics::Diagnostic;
use crate::module::{Attributes, DYNAMIC, Module, Op, Scalar, Tensor, Type, ValueId, dimensions};
use crate::verify;

/// What is known of the new module's values beyond their types.
#[derive(Default)]
pub struct Padding {
    /// Whether any size can be dynamic.
    pub is_possible: bool,
    /// Only of values that have padding.
    dims: FxHashMap<ValueId, Vec<Dim>>,
    /// The elements of small integer tensors that follow from dynamic sizes.
    symbolic: FxHashMap<ValueId, Vec<Size>>,
    softmax: FxHashMap<ValueId, softmax::Stage>,
    /// The i64 scalar of each variable.
    variables: Vec<ValueId>,
    constraints: Vec<Constraint>,
}

/// Something that the module needs of its arguments' sizes. The runtime checks it before each call.
struct Constraint {
    holds: Size,
    message: String,
    details: Vec<Size>,
}

impl Padding {
    pub fn new(module: &Module) -> Self {
        Self { is_possible: module.all_ops().any(|op| op.name() == "stablehlo.set_dimension_size"), ..Self::default() }
    }

    pub fn is_padded(&self, value: ValueId) -> bool {
        self.dims.contains_key(&value)
    }
}

/// Rewrites one op of the old module.
struct Padder<'s, 'm> {
    out: &'s mut Specializer<'m>,
    op: Op<'m>,
    /// Values from this one on were made for this op.
    first_new: ValueId,
}

impl<'m> Specializer<'m> {
    fn padder(&mut self, op: Op<'m>) -> Padder<'_, 'm> {
        Padder { first_new: self.new.next_value(), out: self, op }
    }

    /// Whether `op` has to do with a dynamic size.
    pub(super) fn needs_padding(&self, op: Op<'m>, draft: &NewOp) -> bool {
        let any = |test: &dyn Fn(&ValueId) -> bool| draft.operands.iter().any(test);
        let is_symbolic = || any(&|operand| self.padding.symbolic.contains_key(operand));
        let is_open = || op.results().any(|result| !result.ty().is_static());
        self.padding.is_possible
            && match op.name() {
                _ if any(&|&operand| self.padding.is_padded(operand)) => true,
                "stablehlo.set_dimension_size" => !self.known.contains_key(&draft.operands[1]),
                "stablehlo.while" | "stablehlo.case" | "stablehlo.if" | "func.call" => is_symbolic() || is_open(),
                "stablehlo.composite" => is_open(),
                _ => takes_sizes(op) && is_symbolic(),
            }
    }

    pub(super) fn pad(&mut self, op: Op<'m>, draft: NewOp) -> Result<Vec<ValueId>> {
        let mut padder = self.padder(op);
        let x = draft.operands.iter().map(|&operand| padder.padded(operand)).collect();
        let results = padder.apply_rule(draft, x)?;
        results.iter().zip(op.results()).map(|(result, old)| padder.finish(result, old.ty())).collect()
    }

    /// Follows the arithmetic on dynamic sizes through the op that gave `result`.
    pub(super) fn follow_sizes(&mut self, result: ValueId) {
        let Some(op) = self.new.value(result).definition() else { return };
        let is_symbolic = op.operands().any(|operand| self.padding.symbolic.contains_key(&operand.id));
        if !is_symbolic || self.padding.is_padded(result) || self.elements(result).is_some() {
            return;
        }
        let inputs = op.operands().map(|operand| self.elements(operand.id)).collect::<Option<Vec<_>>>();
        if let Some(elements) = inputs.and_then(|inputs| symbolic::evaluate(op, &inputs)) {
            self.set_elements(result, elements);
        }
    }

    fn elements(&self, value: ValueId) -> Option<Vec<Size>> {
        // A `ui64` keeps its bits in an i64.
        let is_unsigned = self.new.value(value).ty().as_tensor()?.element.storage() == Scalar::U64;
        let known = self.known.get(&value).filter(|known| !is_unsigned || known.iter().all(|&element| element >= 0));
        let known = known.map(|known| known.iter().map(|&element| element.into()).collect());
        known.or_else(|| self.padding.symbolic.get(&value).cloned())
    }

    fn set_elements(&mut self, value: ValueId, elements: Vec<Size>) {
        match elements.iter().map(Size::as_constant).collect() {
            Some(constants) => drop(self.known.insert(value, constants)),
            None => drop(self.padding.symbolic.insert(value, elements)),
        }
    }
}

impl Padder<'_, '_> {
    fn apply_rule(&mut self, draft: NewOp, x: Vec<Padded>) -> Result<Vec<Padded>> {
        let (op, target) = (self.op, target(self.op));
        let is_tensor = |operand: &Padded| self.out.new.value(operand.id).ty().as_tensor().is_some();
        let one = match target.strip_prefix("stablehlo.").unwrap_or(target) {
            "func.call" => return self.inline(op.callee("callee")?.body(), &x),
            "while" => return self.while_loop(draft, x),
            "case" | "if" => return self.branches(draft),
            "optimization_barrier" => return self.apply_each(draft, &x, x.iter().map(|x| x.dims.clone()).collect()),
            "tensor.cast" => return Ok(x),
            "shape_assertion" => return self.assertion(&x).map(|()| Vec::new()),
            _ if ANNOTATIONS.contains(&target) && x.len() == op.results().len() => return Ok(x),
            "composite" if is_elementwise(op.string("name")?) && x.iter().all(is_tensor) => self.elementwise(draft, x),
            "composite" => return self.inline(op.callee("decomposition")?.body(), &x),
            _ if x.is_empty() || !x.iter().all(is_tensor) || op.results().len() == 0 => {
                return Err(self.refusal("its operands"));
            }
            _ if is_elementwise(target) && op.results().len() == 1 => self.elementwise(draft, x),
            "reduce" => return self.reduce(draft, x),
            "reduce_window" | "dynamic_reduce_window" => return self.reduce_window(draft, x),
            "sort" => return self.sort(x),
            "chlo.top_k" | "dynamic_top_k" => return self.top_k(x),
            "scatter" => return self.scatter(draft, x),
            // A custom call can name any target, and no rule has checked its operands.
            _ if op.name() != target => return Err(self.refusal("its operands")),
            "get_dimension_size" => self.get_dimension_size(&x[0]),
            "set_dimension_size" => self.set_dimension_size(&x),
            "dynamic_iota" => self.dynamic_iota(draft, &x[0]),
            "broadcast" | "broadcast_in_dim" | "dynamic_broadcast_in_dim" => self.broadcast_op(&x),
            "reshape" | "dynamic_reshape" => self.reshape_op(&x),
            "transpose" => self.transpose(draft, &x),
            "reverse" => self.reverse(&x[0]),
            "concatenate" => self.concatenate(x),
            "pad" | "dynamic_pad" => self.pad_op(&x),
            "slice" => self.slice(&x[0]),
            "dynamic_slice" => self.dynamic_slice(&x),
            "real_dynamic_slice" => self.real_dynamic_slice(&x),
            "dynamic_update_slice" => self.dynamic_update_slice(draft, x),
            "gather" | "dynamic_gather" => self.gather(draft, x),
            "dot" | "dot_general" => self.dot(draft, x),
            "convolution" | "dynamic_conv" => self.convolution(draft, x),
            "select_and_scatter" => self.select_and_scatter(draft, x),
            "cholesky" | "triangular_solve" => self.batched(draft, x, 2),
            "fft" => self.batched(draft, x, op.ints("fft_length")?.len()),
            _ => return Err(self.refusal("its operands")),
        };
        Ok(vec![one?])
    }

    fn refusal(&self, what: &str) -> Diagnostic {
        let note = "give that dimension a fixed size in --shapes, which can be repeated for several sizes";
        self.op.error(format!("{what} cannot have a dynamic size")).with_note(note)
    }

    fn padded(&self, id: ValueId) -> Padded {
        let fixed = || {
            let tensor = self.out.new.value(id).ty().as_tensor();
            tensor.iter().flat_map(|tensor| &tensor.shape).map(|&size| Dim::fixed(size)).collect()
        };
        Padded { id, dims: self.out.padding.dims.get(&id).cloned().unwrap_or_else(fixed) }
    }

    /// The elements of an operand that holds sizes.
    fn sizes(&self, operand: &Padded) -> Result<Vec<Size>> {
        self.out.elements(operand.id).filter(|_| !self.out.padding.is_padded(operand.id)).ok_or_else(|| {
            self.op
                .error("its sizes depend on data, and must follow from the arguments' shapes")
                .with_note(GIVE_A_VALUE)
        })
    }

    /// Makes a call fail with `message` unless `holds` is 1. A condition on data is the program's own promise.
    fn require(&mut self, holds: Size, message: &str, details: &[Size]) -> Result<()> {
        let mut error = self.op.error(message);
        if target(self.op) == "shape_assertion" {
            error.message = message.into();
        }
        let constraints = &mut self.out.padding.constraints;
        if holds.greatest() == 0 {
            for (index, detail) in details.iter().enumerate() {
                let range = || format!("{}..{}", detail.least(), detail.greatest());
                let text = detail.as_constant().map_or_else(range, |value| value.to_string());
                error.message = error.message.replace(&format!("{{{index}}}"), &text);
            }
            return Err(error);
        }
        let is_checkable = details.iter().chain([&holds]).all(|size| size.latest_data().is_none());
        if holds.least() == 0 && is_checkable && constraints.iter().all(|known| known.holds != holds) {
            constraints.push(Constraint { holds, message: error.message, details: details.to_vec() });
        }
        Ok(())
    }

    fn assertion(&mut self, x: &[Padded]) -> Result<()> {
        let values = x.iter().map(|operand| self.sizes(operand)).collect::<Result<Vec<_>>>()?;
        let details = Vec::from_iter(values[1..].iter().map(|detail| detail.first().cloned().unwrap_or_default()));
        let message = self.op.string("error_message")?;
        values[0].iter().try_for_each(|holds| self.require(holds.select(&1.into(), &0.into()), message, &details))
    }

    /// A dimension of a size that the program has computed.
    fn dim(&mut self, size: Size) -> Result<Dim> {
        self.require(
            Size::default().at_most(&size),
            "a dimension would have the size {0}",
            std::slice::from_ref(&size),
        )?;
        Ok(Dim::new(size))
    }

    /// Records a result's dimensions, and makes static those that its type or its sizes say are.
    fn finish(&mut self, result: &Padded, declared: &Type) -> Result<ValueId> {
        let (mut result, declared) = (result.clone(), declared.as_tensor());
        for axis in 0..result.dims.len() {
            let declared = declared.and_then(|tensor| tensor.shape.get(axis)).filter(|&&size| size != DYNAMIC);
            if let Some(size) = declared.copied().or(result.size(axis).as_constant()) {
                result = self.conform_along(&result, axis, &Dim::fixed(size))?;
            }
        }
        if self.padded(result.id).dims != result.dims {
            if result.id < self.first_new || self.out.padding.is_padded(result.id) {
                result.id = self.build("reshape", &[result.id], (&result.shape(), None), [])?;
            }
            if !result.dims.iter().all(Dim::is_static) {
                self.out.padding.dims.insert(result.id, result.dims);
            }
        }
        Ok(result.id)
    }

    /// Appends the op itself, on the operands `x`. Each result has its own dimensions.
    fn apply_each(&mut self, mut draft: NewOp, x: &[Padded], dims: Vec<Vec<Dim>>) -> Result<Vec<Padded>> {
        draft.operands = x.iter().map(|operand| operand.id).collect();
        for (result, dims) in draft.results.iter_mut().zip(&dims) {
            if let Some(Tensor { element, .. }) = result.as_tensor() {
                *result = self.tensor_type(&capacities(dims), element.clone())?;
            }
        }
        let results = match self.op.name() {
            "stablehlo.composite" => self.out.call(self.op, draft, "decomposition")?,
            _ if draft.regions.len() < self.op.regions().len() => self.out.op_with_regions(self.op, draft)?,
            _ => self.out.emit(self.op, draft)?,
        };
        Ok(results.into_iter().zip(dims).map(|(id, dims)| Padded { id, dims }).collect())
    }

    /// The same, where all results have `dims`.
    fn apply_all(&mut self, draft: NewOp, x: &[Padded], dims: Vec<Dim>) -> Result<Vec<Padded>> {
        let count = draft.results.len();
        self.apply_each(draft, x, vec![dims; count])
    }

    fn apply(&mut self, draft: NewOp, x: &[Padded], dims: Vec<Dim>) -> Result<Padded> {
        Ok(self.apply_all(draft, x, dims)?.remove(0))
    }

    fn elementwise(&mut self, draft: NewOp, mut x: Vec<Padded>) -> Result<Padded> {
        let (rank, result) = (x.iter().map(|operand| operand.dims.len()).max().unwrap_or(0), self.declared()?);
        // A bitcast to another width adds or removes a static last dimension.
        let is_bitcast = self.op.name() == "stablehlo.bitcast_convert";
        if x.iter().any(|operand| ![0, rank].contains(&operand.dims.len())) || result.rank() != rank && !is_bitcast {
            return Err(self.refusal("its operands"));
        }
        let mut dims = self.unify_all(&mut x, 0..rank)?;
        let bits =
            [self.tensor(x[0].id)?.element, result.element.clone()].map(|element| i64::from(element.storage().bits()));
        if result.rank() > rank {
            dims.push(Dim::fixed(bits[0] / bits[1]));
        } else if result.rank() < rank {
            x[0] = self.conform_along(&x[0], rank - 1, &Dim::fixed(bits[1] / bits[0]))?;
            dims.pop();
        }
        let stage = self.softmax_step(&mut x);
        let result = self.apply(draft, &x, dims)?;
        self.out.padding.softmax.extend(stage.map(|stage| (result.id, stage)));
        Ok(result)
    }

    /// An op that works on the last `rank` dimensions of its operands, for each index of the others.
    fn batched(&mut self, draft: NewOp, mut x: Vec<Padded>, rank: usize) -> Result<Padded> {
        let (batch, result) = (x[0].dims.len() - rank, self.declared()?);
        let is_static = x.iter().flat_map(|operand| &operand.dims[batch..]).all(Dim::is_static);
        if !is_static || result.shape[batch..].contains(&DYNAMIC) {
            return Err(self.refusal("a dimension other than the batch"));
        }
        let mut dims = self.unify_all(&mut x, 0..batch)?;
        dims.extend(result.shape[batch..].iter().map(|&size| Dim::fixed(size)));
        self.apply(draft, &x, dims)
    }
}

impl<'m> Padder<'_, 'm> {
    /// The type that the old module gives the op's first result.
    fn declared(&self) -> Result<&'m Tensor> {
        verify::shapes::result(self.op, 0)
    }
}

fn is_elementwise(name: &str) -> bool {
    let others = ["bitcast_convert", "clamp", "convert", "map", "select", "uniform_dequantize", "uniform_quantize"];
    verify::is_elementwise(name)
        || name.strip_prefix("stablehlo.").is_some_and(|name| others.contains(&name))
        || matches!(name, "chlo.constant_like" | "mhlo.erf" | "mhlo.tan" | "sdy.sharding_constraint")
}

/// A list of dimension numbers, which is left out when it is empty.
fn axes<'m>(owner: impl Attributes<'m>, name: &str) -> Result<Vec<usize>> {
    owner.ints_or_empty(name).map(dimensions)
}
