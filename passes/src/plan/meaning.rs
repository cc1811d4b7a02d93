//! What a command should compute, as a graph of its own, so that each command can be checked by itself.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::kernel::Nest;
use xlac_ir::row_major_strides;
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::SlotId;
use crate::fuse::value_in;
use crate::rewrite::{copy_node, replay, with_parameters};

#[derive(Clone, Debug)]
pub struct Meaning {
    pub graph: Graph,
    /// Where the graph's parameters are before the command.
    pub inputs: Vec<SlotId>,
    /// Where its results are afterwards.
    pub outputs: Vec<SlotId>,
}

/// The part of `graph` that leads from `inputs` to `outputs`, which `nests` write.
///
/// A concatenation of which they write only some parts joins the inputs, since its other parts must stay as they are.
pub fn excerpt(graph: &Graph, inputs: &mut Vec<Value>, outputs: &[Value], nests: &[Nest]) -> Graph {
    let (mut out, parameters) = with_parameters(graph.types(inputs));
    let mut copies: FxHashMap<_, _> = inputs.iter().copied().zip(parameters).collect();
    let (mut nodes, mut pending) = (BTreeSet::new(), outputs.to_vec());
    while let Some(value) = pending.pop() {
        if copies.contains_key(&value) {
            continue;
        }
        // A command takes no input for an operand of which it reads no element, so any value will do for that.
        let node = graph.definition(value);
        let is_elsewhere = matches!(node.op, Op::Parameter(_) | Op::External(_)) || !node.op.subgraphs().is_empty();
        if node.op == Op::Barrier {
            let operand = node.operands[graph.result_number(value)];
            nodes.insert(graph.producer(value));
            pending.push(operand);
        } else if is_elsewhere && !outputs.contains(&value) {
            copies.insert(value, out.splat(Scalar::zero(graph.dtype(value)), graph.dims(value)));
        } else if nodes.insert(graph.producer(value)) {
            pending.extend(&node.operands);
        }
    }
    for node in nodes.into_iter().map(|id| graph.node(id)) {
        if node.op == Op::Barrier {
            let passed = node.operands.iter().zip(&node.results);
            let passed: Vec<_> =
                passed.filter_map(|(operand, &result)| Some((result, *copies.get(operand)?))).collect();
            copies.extend(passed);
            continue;
        }
        let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand]).collect();
        for (&old, new) in node.results.iter().zip(copy_node(&mut out, graph, node, &operands)) {
            copies.entry(old).or_insert(new);
        }
    }
    for &output in outputs {
        let mut result = copies[&output];
        if let Some(unwritten) = unwritten_parts(graph, output, nests) {
            inputs.push(output);
            let before = out.parameter(graph.ty(output).clone());
            let flags: Vec<_> =
                unwritten.parts.iter().map(|(dims, flag)| out.splat(Scalar::bool(*flag), dims)).collect();
            let stays = out.concatenate(&flags, unwritten.dim);
            result = out.map(ScalarOp::Select, &[stays, before, result]);
        }
        out.results.push(result);
    }
    out
}

/// `count` iterations of a loop's `body` on `inputs`, which leave the state of each `(current, next)` in `next`.
pub fn iterations(body: &Graph, count: i64, inputs: &[SlotId], swaps: &[(SlotId, SlotId)]) -> Meaning {
    let (mut graph, mut values) = with_parameters(body.types(body.parameters()));
    for _ in 0..count {
        let state = replay(body, &values, |node, operands| copy_node(&mut graph, body, node, operands));
        values[..state.len()].copy_from_slice(&state);
    }
    let last: FxHashMap<_, _> = inputs.iter().zip(values).collect();
    graph.results = swaps.iter().map(|(current, _)| last[current]).collect();
    Meaning { graph, inputs: inputs.to_vec(), outputs: swaps.iter().map(|swap| swap.1).collect() }
}

struct Unwritten<'g> {
    dim: usize,
    /// The shape of each part, and whether it is left to other commands.
    parts: Vec<(&'g [i64], bool)>,
}

/// If `value` is a concatenation of which `nests` leave some parts out.
fn unwritten_parts<'g>(graph: &'g Graph, value: Value, nests: &[Nest]) -> Option<Unwritten<'g>> {
    let node = graph.definition(value);
    let Op::Concatenate(dim) = node.op else { return None };
    let (stride, extent) = (row_major_strides(graph.dims(value))[dim], graph.dims(value)[dim]);
    let stores = nests.iter().flat_map(Nest::all_stores).filter(|store| value_in(store.buffers[0]) == value);
    let spans: Vec<_> =
        stores.map(|store| <[i64; 2]>::from(store.offset.bounds()).map(|end| end / stride % extent)).collect();
    let mut end = 0;
    let part = |&part: &Value| {
        let (dims, start) = (graph.dims(part), end);
        end += dims[dim];
        (dims, spans.iter().all(|&[first, last]| last < start || end <= first))
    };
    let parts: Vec<_> = node.operands.iter().map(part).collect();
    parts.iter().any(|part| part.1).then_some(Unwritten { dim, parts })
}
