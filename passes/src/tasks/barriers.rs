//! Removes optimisation barriers once the order is settled. Their users read the operands' buffers, so nothing is copied.

use xlac_ir::graph::{Op, Value};
use xlac_ir::kernel;

use super::{Region, Task, Work, buffer_of, value_in};
use crate::analysis::storage::owner;

pub fn remove(Region { graph, tasks, .. }: &mut Region) {
    let count = tasks.len();
    tasks.retain(|task| !matches!(task.work, Work::Node(id) if graph.node(id).op == Op::Barrier));
    if tasks.len() == count {
        return;
    }
    let forward = |value: &mut Value| *value = owner(graph, *value);
    for Task { work, footprint, .. } in tasks {
        footprint.reads.iter_mut().for_each(forward);
        footprint.updates.iter_mut().for_each(|(_, old)| forward(old));
        let Work::Nests(nests) = work else { continue };
        for node in nests.iter_mut().flat_map(|nest| &mut nest.nodes) {
            if let kernel::Op::Load { buffer, .. } = &mut node.op {
                *buffer = buffer_of(owner(graph, value_in(*buffer)));
            }
        }
    }
}
