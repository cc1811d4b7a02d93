//! Makes every reduction safe to reorder.
//!
//! A schedule combines elements in any order, and starts each of its partial results from the initial value.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Value, Values};
use xlac_ir::scalar::{ScalarFn, ScalarOp};

use super::{arg_reduce, fold};
use crate::analysis::laws::{Laws, agree};
use crate::analysis::operands::as_splat;
use crate::rewrite::one;

/// What replaces a reduction that a schedule could get wrong as it is.
pub fn make_reorderable(
    graph: &mut Graph,
    dims: &[usize],
    combiner: &Arc<ScalarFn>,
    operands: &[Value],
) -> Option<Values> {
    if combiner.as_binary().is_some() {
        return initial_value_once(graph, dims, combiner, operands).map(one);
    }
    if let Some(results) = arg_reduce::commutative_form(graph, dims, combiner, operands) {
        return Some(results);
    }
    let inits = &operands[operands.len() / 2..];
    let laws = Laws::of(combiner);
    let constant_inits: Option<Vec<_>> = inits.iter().map(|&init| as_splat(graph, init)).collect();
    let can_repeat_inits =
        laws.idempotent || constant_inits.is_some_and(|inits| agree(&combiner.eval(&inits.repeat(2)), &inits));
    if laws.associative && laws.commutative && can_repeat_inits {
        return None;
    }
    Some(fold::in_order(graph, dims, combiner, operands, laws.associative))
}

/// An initial value that is not neutral is combined in once, at the end.
fn initial_value_once(
    graph: &mut Graph,
    dims: &[usize],
    combiner: &Arc<ScalarFn>,
    operands: &[Value],
) -> Option<Value> {
    let (op @ (ScalarOp::Add | ScalarOp::Mul | ScalarOp::Xor), &[input, init]) = (combiner.as_binary()?, operands)
    else {
        return None;
    };
    let identity = combiner.identity()?;
    if as_splat(graph, init).is_some_and(|init| init.to_f64() == identity.to_f64()) {
        return None;
    }
    let neutral = graph.splat(identity, &[]);
    let total = graph.reduce(&[input], &[neutral], dims, combiner.clone())[0];
    let shape = graph.dims(total).to_vec();
    let init = graph.broadcast(init, &shape, &[]);
    Some(graph.map(op, &[init, total]))
}
