//! Online softmax: merges a row's maximum with the sum of exponentials that waits for it, which saves a pass over the
//! row.
//!
//! One reduction keeps the maximum `m` so far and the sum of `exp(x - m)`, which it rescales when `m` grows.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::index::axes_of;
use xlac_ir::kernel::{Nest, NestBuilder, NodeId, Op, Span};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};

use crate::schedule::common::evaluate::{Reduction, reductions};

/// The nest in this form, if it has such a sum and the form `pays`.
pub fn rewrite(nest: &Nest, pays: impl FnOnce() -> bool) -> Option<Nest> {
    find(nest).filter(|_| pays()).map(|found| merge(nest, &found))
}

/// `sum` adds `exp(x - shift)` along the row, where `most` is the maximum of `x` and `shift` is fixed for the row.
struct Found<'a> {
    most: Reduction<'a>,
    sum: Reduction<'a>,
    shift: NodeId,
}

fn find(nest: &Nest) -> Option<Found<'_>> {
    let all = reductions(nest);
    let is = |reduction: &Reduction, op| reduction.span == Span::Row && reduction.combiner.as_binary() == Some(op);
    let operands = |node: NodeId, wanted| match &nest.node(node).op {
        Op::Map(op, operands) if *op == wanted => Some(operands),
        _ => None,
    };
    all.iter().filter(|sum| is(sum, ScalarOp::Add)).find_map(|&sum| {
        let difference = operands(operands(sum.inputs[0], ScalarOp::Exp)?[0], ScalarOp::Sub)?;
        let most = *all.iter().find(|most| is(most, ScalarOp::Max) && most.inputs == &difference[..1])?;
        let from_zero = matches!(nest.node(sum.inits[0]).op, Op::Constant(init) if init.to_f64() == 0.0);
        let fixed = nest.dependence()[difference[1].index()] & nest.inner_axes() == 0;
        (from_zero && fixed && most.stage < sum.stage && most.node < sum.node).then_some(Found {
            most,
            sum,
            shift: difference[1],
        })
    })
}

fn merge(nest: &Nest, Found { most, sum, shift }: &Found) -> Nest {
    let (dtype, axes) = (nest.node(*shift).dtype, axes_of(&nest.extents));
    let (mut merged, mut both) = (NestBuilder::default(), NodeId(0));
    let stores = merged.splice_with(nest, &axes, &mut |buffer| buffer, &mut |nodes, id, copies| {
        let copy = |node: NodeId| copies[node.index()];
        if id == most.node {
            let [zero, one] = [0, 1].map(|value| nodes.constant(Scalar::from_int(dtype, value)));
            let (inputs, inits) = (vec![copy(most.inputs[0]), one], vec![copy(most.inits[0]), zero]);
            both = nodes.push(Op::Reduce { span: Span::Row, combiner: combiner(dtype), inputs, inits }, dtype);
            return Some(both);
        }
        (nest.node(id).op == Op::Result(sum.node, 0)).then(|| {
            let [most, sum] = [0, 1].map(|number| nodes.push(Op::Result(both, number), dtype));
            let excess = nodes.map(ScalarOp::Sub, &[most, copy(*shift)], dtype);
            let scale = nodes.map(ScalarOp::Exp, &[excess], dtype);
            nodes.map(ScalarOp::Mul, &[sum, scale], dtype)
        })
    });
    // A second copy drops the old sum.
    let (merged, mut live) = (Nest { nodes: merged.finish(), stores, ..nest.clone() }, NestBuilder::default());
    let stores = live.splice(&merged, &axes, &mut |buffer| buffer);
    Nest { nodes: live.finish(), stores, ..merged }
}

/// Of two pairs of a maximum and a sum, scales the sum of the lesser down.
fn combiner(dtype: DType) -> Arc<ScalarFn> {
    use ScalarOp::{Abs, Compare, Exp, Fma, Max, Neg, Select, Sub};
    let mut body = vec![ScalarInst::Constant(Scalar::zero(dtype))];
    let (first, first_sum, second, second_sum, zero) = (0, 1, 2, 3, 4);
    let mut map = |op: ScalarOp, operands: &[u32]| {
        let dtype = if op.is_predicate() { DType::Bool } else { dtype };
        body.push(ScalarInst::Map { op, operands: operands.into(), dtype });
        body.len() as u32 + 3
    };
    // Equal infinities have no difference.
    let (equal, difference) = (map(Compare(Comparison::Eq), &[first, second]), map(Sub, &[first, second]));
    let difference = map(Select, &[equal, zero, difference]);
    let distance = map(Abs, &[difference]);
    let exponent = map(Neg, &[distance]);
    let (scale, grows) = (map(Exp, &[exponent]), map(Compare(Comparison::Lt), &[first, second]));
    let (lesser, greater) =
        (map(Select, &[grows, first_sum, second_sum]), map(Select, &[grows, second_sum, first_sum]));
    let results = vec![map(Max, &[first, second]), map(Fma, &[lesser, scale, greater])];
    Arc::new(ScalarFn { parameters: vec![dtype; 4], body, results })
}
