//! Has a loop fetch each slice from the host's memory one iteration early, so that the copy overlaps compute.
//!
//! The slice joins the loop's state, at the price of a second buffer on the device.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, Op, Transfer, Value, Values};

use super::has_transfers;
use crate::analysis::storage::storage;
use crate::rewrite::{copy_node, dce, map_regions, one, rebuild, replay, with_parameters};

/// Nothing if the graph has no transfers.
pub fn prefetch(graph: &Graph) -> Option<Graph> {
    has_transfers(graph).then(|| region(graph))
}

fn region(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| match map_regions(&node.op, region)? {
        Op::While(inner) if let Some(results) = pipelined(out, &inner, operands) => Some(results),
        op => Some(out.add(op, operands, graph.types(&node.results))),
    })
}

/// A slice that each iteration reads.
struct Read<'a> {
    node: &'a Node,
    /// The loop's invariant operand that it is part of.
    whole: usize,
    /// Gives its number, from the loop's operands.
    number: Graph,
}

impl<'a> Read<'a> {
    fn of(body: &'a Graph, node: &'a Node) -> Option<Self> {
        let (Op::Transfer(Transfer::ReadSlice), &[whole, wanted]) = (&node.op, &node.operands[..]) else { return None };
        let Op::Parameter(whole) = body.definition(storage(body, whole)).op else { return None };
        let mut number = body.clone();
        number.results = vec![wanted];
        let (whole, number) = (whole as usize, dce(&number));
        (whole >= body.results.len() && is_scalar_arithmetic(&number)).then_some(Self { node, whole, number })
    }

    /// Fetches for the iteration that has these operands, if the loop gets that far.
    fn issue(&self, out: &mut Graph, inner: &Loop, operands: &[Value]) -> Value {
        let [number, goes_on] = [&self.number, &inner.condition]
            .map(|graph| replay(graph, operands, |node, x| copy_node(out, graph, node, x))[0]);
        copy_node(out, &inner.body, self.node, &[operands[self.whole], number, goes_on])[0]
    }
}

fn is_scalar_arithmetic(graph: &Graph) -> bool {
    graph.nodes().iter().all(|node| match node.op {
        Op::Parameter(_) => true,
        Op::Splat(_) | Op::Map(_) | Op::View(_) => graph.ty(node.results[0]).elements() == 1,
        _ => false,
    })
}

fn pipelined(out: &mut Graph, inner: &Loop, operands: &[Value]) -> Option<Values> {
    let Loop { condition, body } = inner;
    let reads = Vec::from_iter(body.nodes().iter().filter_map(|node| Read::of(body, node)));
    if reads.is_empty() || !is_scalar_arithmetic(condition) {
        return None;
    }
    // The slices come first in the new state.
    let origin = out.origin;
    let mut start = Vec::from_iter(reads.iter().map(|read| read.issue(out, inner, operands)));
    start.extend(operands);
    out.origin = origin;

    let (mut new_condition, parameters) = with_parameters(out.types(&start));
    let (slices, own) = parameters.split_at(reads.len());
    let tested = replay(condition, own, |node, x| copy_node(&mut new_condition, condition, node, x));
    new_condition.results = tested.into_vec();

    let (mut new_body, _) = with_parameters(out.types(&start));
    let state = replay(body, own, |node, x| match reads.iter().position(|read| std::ptr::eq(read.node, node)) {
        Some(read) => one(slices[read]),
        None => copy_node(&mut new_body, body, node, x),
    });
    let next = [&state[..], &own[state.len()..]].concat();
    let fetched = Vec::from_iter(reads.iter().map(|read| read.issue(&mut new_body, inner, &next)));
    new_body.results = [&fetched[..], &state].concat();

    let types = new_body.types(&new_body.results);
    let results = out.add(Op::While(Arc::new(Loop { condition: new_condition, body: new_body })), &start, types);
    Some(results[reads.len()..].into())
}
