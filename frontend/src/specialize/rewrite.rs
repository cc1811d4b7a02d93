//! The static form of each op that takes sizes as operands.

use super::{GIVE_A_VALUE, Known, NewOp, Result, Specializer};
use crate::limits;
use crate::module::{Attr, Attributes, DYNAMIC, Op, Tensor, Type, Value, ValueId, commas};
use crate::verify::shapes::{self, compatible, types_of};

/// What one of an op's last operands becomes.
#[derive(Clone, Copy)]
enum Becomes {
    /// The shape of the last result.
    Shape,
    List(&'static str),
    Integer(&'static str),
    /// An attribute of low and high amounts.
    Pairs(&'static str),
}

use Becomes::*;

/// Each dynamic op or custom call, its static op, and what becomes of its last operands.
#[rustfmt::skip]
const STATIC_FORMS: &[(&str, &str, &[Becomes])] = &[
    ("stablehlo.dynamic_broadcast_in_dim", "stablehlo.broadcast_in_dim", &[Shape]),
    ("stablehlo.dynamic_conv", "stablehlo.convolution", &[Pairs("padding")]),
    ("stablehlo.dynamic_gather", "stablehlo.gather", &[List("slice_sizes")]),
    ("stablehlo.dynamic_iota", "stablehlo.iota", &[Shape]),
    ("stablehlo.dynamic_pad", "stablehlo.pad", &[List("edge_padding_low"), List("edge_padding_high"), List("interior_padding")]),
    ("stablehlo.dynamic_reduce_window", "stablehlo.reduce_window", &[
        List("window_dimensions"), List("window_strides"), List("base_dilations"), List("window_dilations"), Pairs("padding"),
    ]),
    ("stablehlo.dynamic_reshape", "stablehlo.reshape", &[Shape]),
    ("stablehlo.dynamic_rng_bit_generator", "stablehlo.rng_bit_generator", &[Shape]),
    ("stablehlo.dynamic_top_k", "chlo.top_k", &[Integer("k")]),
    ("stablehlo.real_dynamic_slice", "stablehlo.slice", &[List("start_indices"), List("limit_indices"), List("strides")]),
];

/// Custom calls whose result is their operand.
pub const ANNOTATIONS: &[&str] = &["Sharding", "LayoutConstraint", "annotate_device_placement"];

/// The ops that make a vector of positions out of scalars.
const ASSEMBLERS: &[&str] = &[
    "stablehlo.broadcast_in_dim",
    "stablehlo.concatenate",
    "stablehlo.constant",
    "stablehlo.convert",
    "stablehlo.reshape",
];

/// The target of a custom call, or the name of any other op.
pub fn target(op: Op<'_>) -> &str {
    op.attr("call_target_name").and_then(Attr::as_str).unwrap_or(op.name())
}

/// Whether `op` needs work before it is static.
pub fn is_dynamic(op: Op<'_>) -> bool {
    let target = target(op);
    op.results().any(|result| !result.ty().is_static())
        || matches!(target, "shape_assertion" | "tensor.cast" | "arith.constant")
        || STATIC_FORMS.iter().any(|form| form.0 == target)
}

/// Whether some operands of `op` say what its sizes are, or must be.
pub fn takes_sizes(op: Op<'_>) -> bool {
    matches!(target(op), "shape_assertion" | "stablehlo.rng")
        || op.attr("indices_of_shape_operands").is_some()
        || STATIC_FORMS.iter().any(|form| form.0 == target(op))
}

impl<'m> Specializer<'m> {
    /// Appends the static form of an op that has no regions, and gives its results.
    pub(super) fn rewrite(&mut self, op: Op<'m>, mut draft: NewOp) -> Result<Vec<ValueId>> {
        let target = target(op);
        match target {
            "shape_assertion" => return self.assertion(op, &draft).map(|()| Vec::new()),
            "tensor.cast" => return Ok(draft.operands),
            "arith.constant" => draft.name = "stablehlo.constant".into(),
            "stablehlo.set_dimension_size" => draft = self.prefix(op, &draft)?,
            "stablehlo.real_dynamic_slice" if !self.is_fixed_slice(&draft) => {
                draft = self.moving_slice(op, &draft)?;
            }
            "stablehlo.rng" => {
                let shape = self.sizes(op, draft.operands[2])?;
                set_shape(op, &mut draft.results[0], &shape)?;
            }
            _ if ANNOTATIONS.contains(&target) && draft.operands.len() == draft.results.len() => {
                draft.results = draft.operands.iter().map(|&operand| self.fact(operand).0).collect();
            }
            _ => match STATIC_FORMS.iter().find(|form| form.0 == target) {
                Some(&(_, name, last_operands)) => self.static_form(op, &mut draft, name, last_operands)?,
                None => self.result_shapes(op, &mut draft)?,
            },
        }
        self.emit(op, draft)
    }

    fn sizes(&self, op: Op<'m>, operand: ValueId) -> Result<Known> {
        self.known.get(&operand).cloned().ok_or_else(|| {
            op.error("its sizes depend on data, and must follow from the arguments' shapes").with_note(GIVE_A_VALUE)
        })
    }

    fn static_form(&mut self, op: Op<'m>, draft: &mut NewOp, name: &str, last_operands: &[Becomes]) -> Result<()> {
        let kept =
            draft.operands.len().checked_sub(last_operands.len()).ok_or_else(|| op.error("has too few operands"))?;
        draft.name = name.into();
        draft.attributes.retain(|(name, _)| !matches!(&**name, "call_target_name" | "called_computations"));
        for (operand, becomes) in draft.operands.split_off(kept).into_iter().zip(last_operands) {
            let from_ints = |values: &[i64]| Attr::from_ints(values.iter().copied());
            match (*becomes, self.sizes(op, operand), draft.results.last_mut()) {
                (Shape, Err(_), Some(result)) if result.is_static() => {}
                (Shape, sizes, result) => set_shape(op, result.ok_or_else(|| op.error("has no result"))?, &sizes?)?,
                (List(name), sizes, _) => draft.set(name, from_ints(&sizes?)),
                (Integer(name), sizes, _) => {
                    draft.set(name, sizes?.first().map_or(Attr::Unit, |&value| Attr::Int(value)))
                }
                (Pairs(name), sizes, _) => draft.set(name, Attr::Array(sizes?.chunks(2).map(from_ints).collect())),
            }
        }
        if let Some(reducer) = op.callees().next() {
            let inputs: Vec<_> = types_of(reducer.body().arguments()).into_iter().map(|ty| (ty, None)).collect();
            draft.regions.push(self.region(reducer.body(), &inputs, None)?);
        }
        Ok(())
    }

    /// A custom call may have an operand for the shape of each result.
    fn result_shapes(&self, op: Op<'m>, draft: &mut NewOp) -> Result<()> {
        const INDICES: &str = "indices_of_shape_operands";
        let Some(indices) = op.optional(INDICES, Op::ints)? else { return Ok(()) };
        for (result, &index) in draft.results.iter_mut().zip(&indices) {
            let operand =
                draft.operands.get(index as usize).ok_or_else(|| op.error(format!("has no operand {index}")))?;
            set_shape(op, result, &self.sizes(op, *operand)?)?;
        }
        let kept: Vec<_> = (0..draft.operands.len()).filter(|&index| !indices.contains(&(index as i64))).collect();
        draft.operands = kept.iter().map(|&index| draft.operands[index]).collect();
        draft.attributes.retain(|(name, _)| &**name != INDICES);
        if let Some(layouts) = op.optional("operand_layouts", Op::array)? {
            draft.set(
                "operand_layouts",
                Attr::Array(kept.iter().filter_map(|&index| layouts.get(index).cloned()).collect()),
            );
        }
        Ok(())
    }

    /// The message may refer to the operands after the predicate as `{0}`, `{1}` and so on.
    fn assertion(&self, op: Op<'m>, draft: &NewOp) -> Result<()> {
        let values = draft.operands.iter().map(|&operand| self.sizes(op, operand)).collect::<Result<Vec<_>>>()?;
        let Some((predicate, details)) = values.split_first() else { return Err(op.error("needs a predicate")) };
        if !predicate.contains(&0) {
            return Ok(());
        }
        let mut error = op.error("");
        error.message = op.string("error_message")?.into();
        for (index, detail) in details.iter().enumerate() {
            error.message = error.message.replace(&format!("{{{index}}}"), &commas(detail.iter()));
        }
        Err(error)
    }

    /// `set_dimension_size` to a known size keeps the start of the dimension.
    fn prefix(&self, op: Op<'m>, draft: &NewOp) -> Result<NewOp> {
        let mut shape = op.tensor(self.new.value(draft.operands[0]))?.shape.clone();
        shape[op.int("dimension")? as usize] = self.sizes(op, draft.operands[1])?[0];
        Ok(slice(draft.operands[0], vec![0; shape.len()], shape, draft.results[0].clone()))
    }

    /// Whether a `real_dynamic_slice` has a known range that is inside its operand.
    fn is_fixed_slice(&self, draft: &NewOp) -> bool {
        let [operand, start, limit] = [0, 1, 2].map(|index| self.fact(draft.operands[index]));
        let (Some(tensor), Some(start), Some(limit)) = (operand.0.as_tensor(), start.1, limit.1) else { return false };
        start.iter().all(|&start| start >= 0) && limit.iter().zip(&tensor.shape).all(|(limit, size)| limit <= size)
    }

    /// What is added to `start` to give `limit`, if that is how it is made.
    pub(super) fn extent(&self, start: ValueId, limit: ValueId) -> Option<ValueId> {
        let sum = self.new.value(limit).definition().filter(|sum| sum.name() == "stablehlo.add")?;
        let from = (0..2).find(|&side| is_same(sum.operand(side), self.new.value(start)))?;
        Some(sum.operand(1 - from).id)
    }

    /// A `real_dynamic_slice` whose limit is its start plus known sizes. JAX writes `dynamic_slice` so, and counts on
    /// the start being clamped.
    fn moving_slice(&mut self, op: Op<'m>, draft: &NewOp) -> Result<NewOp> {
        let (start, limit) = (draft.operands[1], self.new.value(draft.operands[2]));
        let sizes = match (self.extent(start, limit.id), shapes::result(op, 0)?) {
            (_, declared) if declared.is_static() => declared.shape[..].into(),
            (Some(extent), _) => self.sizes(op, extent)?,
            _ => {
                let (start, limit) = (self.sizes(op, start)?, self.sizes(op, limit.id)?);
                limit.iter().zip(start.iter()).map(|(limit, start)| limit.saturating_sub(*start)).collect()
            }
        };
        if self.sizes(op, draft.operands[3])?.iter().any(|&stride| stride != 1) {
            return Err(op.error("a slice whose start is data must have strides of 1"));
        }
        let index_type = op.tensor(op.operand(1))?.element.storage();
        let mut operands = vec![draft.operands[0]];
        for index in 0..sizes.len() as i64 {
            let one = self.emit(op, slice(start, vec![index], vec![index + 1], Tensor::new([1], index_type).into()))?;
            operands.extend(
                self.emit(op, NewOp::new("stablehlo.reshape", &one, vec![Tensor::new([], index_type).into()]))?,
            );
        }
        let sizes = Attr::from_ints(sizes.iter().copied());
        Ok(NewOp::new("stablehlo.dynamic_slice", &operands, draft.results.clone()).with("slice_sizes", sizes))
    }
}

/// Whether two vectors are put together from the same scalars in the same way.
fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    const MAX_STEPS: usize = 8 * limits::RANK;
    let mut pending = vec![(a, b)];
    for _ in 0..MAX_STEPS {
        let Some((a, b)) = pending.pop() else { return true };
        match a.definition().zip(b.definition()) {
            _ if a.id == b.id => {}
            Some((left, right))
                if ASSEMBLERS.contains(&left.name())
                    && (left.name(), left.attributes(), a.ty()) == (right.name(), right.attributes(), b.ty())
                    && left.operands().len() == right.operands().len() =>
            {
                pending.extend(left.operands().zip(right.operands()));
            }
            _ => return false,
        }
    }
    false
}

fn slice(operand: ValueId, starts: Vec<i64>, limits: Vec<i64>, result: Type) -> NewOp {
    NewOp::new("stablehlo.slice", &[operand], vec![result])
        .with("strides", Attr::from_ints(vec![1; starts.len()]))
        .with("start_indices", Attr::from_ints(starts))
        .with("limit_indices", Attr::from_ints(limits))
}

fn set_shape(op: Op<'_>, ty: &mut Type, shape: &[i64]) -> Result<()> {
    let given =
        ty.as_tensor().filter(|_| !shape.contains(&DYNAMIC)).map(|tensor| Tensor::new(shape, tensor.element.clone()));
    match given.map(Tensor::checked).transpose().map_err(|message| op.error(message))? {
        Some(given) if compatible(ty, &given) => *ty = given,
        _ => return Err(op.error(format!("its result is {ty}, which cannot have the shape {shape:?}"))),
    }
    Ok(())
}
