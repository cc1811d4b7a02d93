//! Producer fusion: a nest for each value that gets a buffer, holding all that is recomputed for it.

mod cost;
mod materialize;
mod nest;
mod saved_slices;

use std::rc::Rc;

use materialize::{MAX_GUARDED_PARTS, Materialization, Role, role};
use nest::NestWriter;
use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Node, NodeId, Op, Value};

use super::lower::Lowerer;
use super::normalize::UNROLLED_AXIS;
use super::{Region, Task, Work};
use crate::analysis::library;
use crate::analysis::storage::storage;
use crate::remarks::{Materialized, Remark};

const LONG_RUN_BYTES: i64 = 256;

pub fn fuse(region: &mut Region, target: &Target, remarks: &mut Vec<Remark>) {
    let opaque = opaque_tasks(&region.graph, std::mem::take(&mut region.tasks), target);
    let (graph, earlier_remarks) = (&region.graph, remarks.len());
    let chosen = Materialization::choose(graph, target, &opaque, &[], remarks);
    let mut fused = nests(graph, target, &chosen);

    // Only the tasks show which reads would come after an update of their source.
    let all = opaque.iter().chain(fused.iter().map(|(id, task)| (id, task)));
    let saved = saved_slices::find(region, &in_order(all.map(|(&id, task)| (id, task))), &chosen.loaded);
    if !saved.is_empty() {
        remarks.truncate(earlier_remarks);
        remarks
            .extend(saved.iter().map(|&slice| Remark::new(graph.definition(slice).origin, Materialized::Overwritten)));
        fused = nests(graph, target, &Materialization::choose(graph, target, &opaque, &saved, remarks));
    }
    region.tasks = in_order(opaque.into_iter().chain(fused)).into_iter().map(|(_, task)| task).collect();
}

fn in_order<T>(items: impl Iterator<Item = (NodeId, T)>) -> Vec<(NodeId, T)> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(|item| item.0);
    items
}

/// The tasks that compute the stored values, each with its node.
fn nests(graph: &Graph, target: &Target, chosen: &Materialization) -> Vec<(NodeId, Task)> {
    let (Materialization { stored, loaded, rounded }, mut tasks) = (chosen, Vec::new());
    let (rounded, is_loaded) = (Rc::<[bool]>::from(&rounded[..]), |value: Value| loaded[value.index()]);
    for (id, node) in graph.nodes().iter().enumerate() {
        let start = || NestWriter::new(node, Lowerer::new(graph, rounded.clone(), &is_loaded, usize::MAX));
        let lowered = match (role(graph, node, target), &node.op) {
            (Role::Source | Role::Opaque, _) => continue,
            _ if !stored[node.results[0].index()] || graph.ty(node.results[0]).elements() == 0 => continue,
            (Role::Anchor, _) => start().anchor().map(|task| vec![task]),
            (_, Op::Concatenate(dim)) if is_written_in_parts(graph, node, *dim, target) => {
                let count = node.operands.len();
                let together = if are_interleaved(graph, node, *dim) { count } else { 1 };
                (0..count).step_by(together).map(|first| start().parts(*dim, first..first + together)).collect()
            }
            _ => start().map().map(|task| vec![task]),
        };
        let lowered = lowered.expect("only the bodies of loops fail to lower");
        tasks.extend(lowered.into_iter().map(|task| (NodeId::new(id), task)));
    }
    tasks
}

/// The task of each node that works on whole buffers. Those of `control_flow` are in the order of their nodes.
fn opaque_tasks(graph: &Graph, control_flow: Vec<Task>, target: &Target) -> FxHashMap<NodeId, Task> {
    let mut control_flow = control_flow.into_iter();
    let task = |(id, node): (usize, &Node)| {
        let id = NodeId::new(id);
        if !node.op.subgraphs().is_empty() {
            return (id, control_flow.next().expect("`regions` gave each of them a task"));
        }
        let inputs = match library::operands(graph, node, target) {
            Some(operands) => operands.iter().map(|operand| storage(graph, operand.source)).collect(),
            None => node.operands.iter().map(|&operand| storage(graph, operand)).collect(),
        };
        let work = if let Op::Attention(inner) = &node.op { Work::Attention(inner.clone()) } else { Work::Node(id) };
        (id, Task::of_node(graph, id, inputs, node.op.in_place(), work))
    };
    graph.nodes().iter().enumerate().filter(|(_, node)| role(graph, node, target) == Role::Opaque).map(task).collect()
}

/// Guarding every load costs less than more launches only when there is little to move.
fn is_written_in_parts(graph: &Graph, node: &Node, dim: usize, target: &Target) -> bool {
    let ty = graph.ty(node.results[0]);
    let is_unrolled = ty.dims[dim] <= UNROLLED_AXIS;
    let repeats = if are_interleaved(graph, node, dim) { node.operands.len() as i64 } else { 1 };
    // Separate launches would each write parts of the same sectors.
    let has_short_rows = ty.dims[dim..].iter().product::<i64>() * ty.dtype.bytes() < LONG_RUN_BYTES;
    let shares_sectors = target.has_threads() && has_short_rows && repeats == 1;
    node.operands.len() > MAX_GUARDED_PARTS
        || !is_unrolled && !shares_sectors && ty.bytes() > target.bytes_per_launch() / repeats
}

/// Whether parts of one shape alternate in memory so often that each, if written alone, would fill cache lines only in part.
fn are_interleaved(graph: &Graph, node: &Node, dim: usize) -> bool {
    let first = graph.ty(node.operands[0]);
    let run_bytes = first.dims[dim..].iter().product::<i64>() * first.dtype.bytes();
    run_bytes < LONG_RUN_BYTES && node.operands.iter().all(|&part| graph.ty(part) == first)
}
