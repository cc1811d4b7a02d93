//! Makes the combiner of an argmax or argmin commutative.
//!
//! As JAX writes it, the left of two NaNs wins, so it gives the first NaN only in a fold from the left. Letting the lower
//! index win gives that in any order.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Op, Value, Values};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};

use crate::analysis::laws::agree;
use crate::analysis::operands::as_splat;

/// A commutative reduction that gives what a left fold by `combiner` does, if that is an argmax or argmin. It counts in
/// 32 bits where those are enough.
pub fn commutative_form(graph: &mut Graph, dims: &[usize], combiner: &ScalarFn, operands: &[Value]) -> Option<Values> {
    let (&[dim], &[values, indices, worst, first_index]) = (dims, operands) else { return None };
    let (value, index) = (graph.dtype(values), graph.dtype(indices));
    let indices_ascend = index.is_integer()
        && graph.definition(indices).op == Op::Iota(dim)
        && i128::from(graph.dims(indices)[dim] - 1) <= index.integer_range().1
        && as_splat(graph, first_index)?.to_int() <= 0;
    if value == DType::Bool || !indices_ascend || !only_compares(combiner) {
        return None;
    }
    let is_meant = |&no_worse: &Comparison| is_alike_in_order(combiner, &first_best(no_worse, value, index));
    let no_worse = [Comparison::Ge, Comparison::Le].into_iter().find(is_meant)?;
    let (shape, least) = (graph.dims(indices).to_vec(), as_splat(graph, first_index)?.to_int());
    let fits = index.bits() == 64 && i32::try_from(shape[dim]).is_ok() && i32::try_from(least).is_ok();
    let narrow = if fits { DType::I32 } else { index };
    let (indices, first_index) = (graph.iota(narrow, &shape, dim), graph.convert(first_index, narrow));
    let combiner = Arc::new(first_best(no_worse, value, narrow));
    let mut results = graph.reduce(&[values, indices], &[worst, first_index], dims, combiner);
    results[1] = graph.convert(results[1], index);
    Some(results)
}

/// Such a function depends only on how its arguments are ordered, so a few samples cover all cases.
fn only_compares(combiner: &ScalarFn) -> bool {
    use ScalarOp::{And, Compare, Max, Min, Not, Or, Select, Xor};
    combiner.body.iter().all(|inst| match inst {
        ScalarInst::Map { op: And | Or | Xor | Not, dtype, .. } => *dtype == DType::Bool,
        ScalarInst::Map { op, .. } => matches!(op, Compare(_) | Select | Min | Max),
        ScalarInst::Constant(_) => false,
    })
}

fn is_alike_in_order(first: &ScalarFn, second: &ScalarFn) -> bool {
    let values = [1.0, 2.0, f64::NAN].map(|value| Scalar::from_f64(first.parameters[0], value));
    let [earlier, later] = [0, 1].map(|index| Scalar::from_int(first.parameters[1], index));
    let mut cases = values.iter().flat_map(|&a| values.map(|b| [a, earlier, b, later]));
    cases.all(|arguments| agree(&first.eval(&arguments), &second.eval(&arguments)))
}

/// Takes the better of two values, where a NaN is best, and of two equally good ones that with the lower index.
fn first_best(no_worse: Comparison, value: DType, index: DType) -> ScalarFn {
    use ScalarOp::{Compare, Or, Select};
    let [a, a_index, b, b_index] = [0, 1, 2, 3];
    let mut body = Vec::new();
    let mut push = |op, operands: &[u32], dtype| {
        body.push(ScalarInst::Map { op, operands: operands.into(), dtype });
        3 + body.len() as u32
    };
    let [a_is_best, b_is_best] = [(a, b), (b, a)].map(|(own, other)| {
        let holds = push(Compare(no_worse), &[own, other], DType::Bool);
        if !value.is_float() {
            return holds;
        }
        let is_nan = push(Compare(Comparison::Ne), &[own, own], DType::Bool);
        push(Or, &[holds, is_nan], DType::Bool)
    });
    let a_is_later = push(Compare(Comparison::Gt), &[a_index, b_index], DType::Bool);
    let b_is_first = push(ScalarOp::And, &[b_is_best, a_is_later], DType::Bool);
    let a_is_worse = push(ScalarOp::Not, &[a_is_best], DType::Bool);
    let b_wins = push(Or, &[a_is_worse, b_is_first], DType::Bool);
    let results = vec![push(Select, &[b_wins, b, a], value), push(Select, &[b_wins, b_index, a_index], index)];
    ScalarFn { parameters: [value, index].repeat(2), body, results }
}
