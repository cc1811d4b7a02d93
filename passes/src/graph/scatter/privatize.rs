//! In a parallel region, gives each thread of a warp its own copy of a small scatter's destination.
//!
//! Atomics on floats in shared memory are loops that retry. With a copy in each bank, the threads of a warp never meet in them.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Node, Op, Scatter, Value};
use xlac_ir::index::{axes_of, linearize};

use crate::rewrite::{one, rebuild_nested};

/// The copies take at most this share of the scratch memory, and fewer than the second number are not worth adding up.
const SCRATCH_SHARE: i64 = 8;
const MIN_COPIES: i64 = 8;

const MAX_LANES: i64 = 4;

pub fn privatize(graph: &Graph, target: &Target) -> Graph {
    rebuild_nested(
        graph,
        |region| privatize(region, target),
        |out, node, operands| into_copies(out, node, operands, target).map(one),
    )
}

fn into_copies(graph: &mut Graph, node: &Node, operands: &[Value], target: &Target) -> Option<Value> {
    let (Op::Scatter(scatter), [_]) = (&node.op, &node.results[..]) else { return None };
    let (ty, updates) = (graph.ty(operands[0]).clone(), graph.ty(operands[1]).clone());
    let combiner = scatter.combiner.as_ref().filter(|_| !scatter.unique && ty.dtype.is_float())?;
    let (op, identity) = combiner.as_binary().zip(combiner.identity())?;
    let most = (i64::from(target.scratch_bytes) / SCRATCH_SHARE / ty.bytes().max(1))
        .min(updates.elements() / ty.elements().max(1));
    let copies = 1 << Some(most.min(target.warp().into())).filter(|&most| most >= MIN_COPIES)?.ilog2();

    let (start, mut map) = (graph.splat(identity, &[&ty.dims[..], &[copies]].concat()), scatter.map.clone());
    // A thread takes a vector of updates, if there are enough to go round.
    let lanes = if updates.elements() >= MAX_LANES * i64::from(target.block_threads) { MAX_LANES } else { 1 };
    map.coords.push(linearize(&axes_of(&updates.dims), &updates.dims).floor_div(lanes).modulo(copies));
    let scatter = Op::Scatter(Arc::new(Scatter { map, ..Scatter::clone(scatter) }));
    let scattered = graph.push(scatter, &[&[start], &operands[1..]].concat(), graph.ty(start).clone());
    let neutral = graph.splat(identity, &[]);
    let totals = graph.reduce(&[scattered], &[neutral], &[ty.rank()], combiner.clone())[0];
    Some(graph.map(op, &[operands[0], totals]))
}
