//! What a command should compute, as a graph of its own, so that `--verify` can check each command by itself.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use xlac_ir::attention::Output;
use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::index::Expr;
use xlac_ir::kernel::Nest;
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{TensorType, row_major_strides};

use super::{Action, Command, Slot, SlotId};
use crate::rewrite::{copy_node, replay, with_parameters};
use crate::tasks::{Footprint, Work, value_in};

#[derive(Clone, Debug)]
pub struct ReferenceGraph {
    pub graph: Graph,
    /// Where the graph's parameters are before the command.
    pub inputs: Vec<SlotId>,
    /// Where its results are afterwards.
    pub outputs: Vec<SlotId>,
}

/// The value and the offset of each store that a task's own kernel makes. A vector counts as its start.
pub fn stores<'w>(work: &'w Work, footprint: &Footprint) -> Vec<(Value, &'w Expr)> {
    if let Work::Attention(attention) = work {
        let start =
            |Output { result, .. }: &'w Output| (footprint.result_in(result.start.buffer), &result.start.offset);
        return attention.outputs.iter().map(start).collect();
    }
    work.nests().iter().flat_map(Nest::all_stores).map(|store| (value_in(store.buffers[0]), &store.offset)).collect()
}

/// The part of `graph` that leads from `inputs` to `outputs`, which the `stores` write.
///
/// A concatenation of which they write only some parts joins the inputs, since its other parts must stay as they are.
pub fn excerpt(graph: &Graph, inputs: &mut Vec<Value>, outputs: &[Value], stores: &[(Value, &Expr)]) -> Graph {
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
        if let Some(unwritten) = unwritten_parts(graph, output, stores) {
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

/// `count` iterations of a loop of launches and copies. For each `(current, next)` of `outputs`, what the loop would
/// leave in `current` is expected in `next`.
pub fn iterations(
    body: &[Command],
    swaps: &[(SlotId, SlotId)],
    count: i64,
    slots: &[Slot],
    outputs: &[(SlotId, SlotId)],
) -> ReferenceGraph {
    let mut run = SymbolicRun { slots, graph: Graph::default(), inputs: Vec::new(), contents: FxHashMap::default() };
    for _ in 0..count {
        body.iter().for_each(|command| run.command(command));
        let swapped: Vec<_> = swaps.iter().map(|&(current, next)| (current, run.read(next))).collect();
        run.contents.extend(swapped);
    }
    run.graph.results = outputs.iter().map(|&(current, _)| run.read(current)).collect();
    ReferenceGraph { graph: run.graph, inputs: run.inputs, outputs: outputs.iter().map(|pair| pair.1).collect() }
}

/// Chains the reference graphs of commands through the slots that they share.
struct SymbolicRun<'a> {
    slots: &'a [Slot],
    graph: Graph,
    inputs: Vec<SlotId>,
    contents: FxHashMap<SlotId, Value>,
}

impl SymbolicRun<'_> {
    fn read(&mut self, slot: SlotId) -> Value {
        *self.contents.entry(slot).or_insert_with(|| {
            let Slot { dtype, elements, .. } = self.slots[slot.index()];
            self.inputs.push(slot);
            self.graph.parameter(TensorType::new(dtype, &[elements]))
        })
    }

    fn command(&mut self, command: &Command) {
        if let Action::Copy { from, to } = command.action {
            let copied = self.read(from);
            self.contents.insert(to, copied);
        } else if let Some(ReferenceGraph { graph, inputs, outputs }) = command.reference.as_deref() {
            let argument = |(&slot, &parameter): (&SlotId, &Value)| {
                let stored = self.read(slot);
                self.graph.reshape(stored, graph.dims(parameter))
            };
            let arguments: Vec<_> = inputs.iter().zip(graph.parameters()).map(argument).collect();
            let results = replay(graph, &arguments, |node, operands| copy_node(&mut self.graph, graph, node, operands));
            self.contents.extend(outputs.iter().copied().zip(results));
        }
    }
}

struct Unwritten<'g> {
    dim: usize,
    /// The shape of each part, and whether it is left to other commands.
    parts: Vec<(&'g [i64], bool)>,
}

/// If `value` is a concatenation of which the `stores` leave some parts out.
fn unwritten_parts<'g>(graph: &'g Graph, value: Value, stores: &[(Value, &Expr)]) -> Option<Unwritten<'g>> {
    let node = graph.definition(value);
    let Op::Concatenate(dim) = node.op else { return None };
    let (stride, extent) = (row_major_strides(graph.dims(value))[dim], graph.dims(value)[dim]);
    let offsets = stores.iter().filter(|store| store.0 == value).map(|store| store.1);
    let spans: Vec<_> =
        offsets.map(|offset| <[i64; 2]>::from(offset.bounds()).map(|end| end / stride % extent)).collect();
    let mut end = 0;
    let part = |&part: &Value| {
        let (dims, start) = (graph.dims(part), end);
        end += dims[dim];
        (dims, spans.iter().all(|&[first, last]| last < start || end <= first))
    };
    let parts: Vec<_> = node.operands.iter().map(part).collect();
    parts.iter().any(|part| part.1).then_some(Unwritten { dim, parts })
}
