//! Splits a reduction whose rows lie in memory as many short runs, as in a group norm with its channels last.
//!
//! Reading a row then wastes part of each line of the cache. Reducing first across the runs reads memory in order, and
//! leaves little for the second step.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Node, Op, Value, Values};
use xlac_ir::scalar::ScalarFn;

use crate::rewrite::{one, rebuild_nested};

/// A run of at least this many bytes is read well as it is.
const LONG_RUN_BYTES: i64 = 128;

/// With fewer runs in a row, the first step would write nearly as much as it reads.
const MIN_RUNS: i64 = 32;

/// A smaller input stays in the cache, and does not repay a second step.
const MIN_INPUT_BYTES: i64 = 1 << 20;

/// `graph` has its layouts assigned.
pub fn split(graph: &Graph) -> Graph {
    rebuild_nested(graph, split, in_two_steps)
}

fn in_two_steps(out: &mut Graph, node: &Node, operands: &[Value]) -> Option<Values> {
    let (Op::Reduce { dims, combiner }, &[input, init]) = (&node.op, operands) else { return None };
    let ty = out.ty(input).clone();
    let in_run = (0..ty.rank()).rev().take_while(|dim| dims.contains(dim)).count();
    let (across, run) = dims.split_at(dims.len() - in_run);
    let size = |dims: &[usize]| dims.iter().map(|&dim| ty.dims[dim]).product::<i64>();
    let is_short = size(run) > 1 && size(run) * ty.dtype.bytes() < LONG_RUN_BYTES;
    if !is_short || size(across) < MIN_RUNS || ty.bytes() < MIN_INPUT_BYTES {
        return None;
    }
    let wide = ty.dtype.arithmetic();
    let combiner = Arc::new(ScalarFn::binary(combiner.as_binary()?, wide));
    let [input, init] = [input, init].map(|operand| out.convert(operand, wide));
    let columns = out.reduce(&[input], &[init], across, combiner.clone());
    let run = Vec::from_iter(run.iter().map(|dim| dim - across.len()));
    let totals = out.reduce(&columns, &[init], &run, combiner);
    Some(one(out.convert(totals[0], ty.dtype)))
}
