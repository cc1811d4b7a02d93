//! Keeps the memory of a collective or a transfer for as long as the runtime may let it run beside later commands.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Op, Value};

use super::{Action, Command, SlotId};
use crate::tasks::order::{BESIDE_A_COLLECTIVE, moves_data};
use crate::tasks::{Task, Work};

/// Delays the last use of what is copied to the host. A task that overwrote it in place would wait for the copy.
pub fn outlast_transfers(graph: &Graph, tasks: &[Task], last_use: &mut FxHashMap<Value, usize>) {
    for (time, task) in tasks.iter().enumerate() {
        if matches!(task.work, Work::Node(id) if matches!(graph.node(id).op, Op::Transfer(it) if it.ends_in_host())) {
            for sent in task.footprint.reads.iter().filter(|&&value| graph.ty(value).elements() > 1) {
                last_use.entry(*sent).and_modify(|last| *last = (*last).max(time + BESIDE_A_COLLECTIVE));
            }
        }
    }
}

/// The operands of the collectives and transfers among `earlier` that may still be running. Reusing their memory would end that.
pub fn still_read(earlier: &[Command]) -> Vec<SlotId> {
    let recent = &earlier[earlier.len().saturating_sub(BESIDE_A_COLLECTIVE)..];
    let mut slots = Vec::new();
    for (place, command) in recent.iter().enumerate() {
        if let Action::Library { op, operands, results } = &command.action
            && moves_data(op)
        {
            let mut touched_since = recent[place + 1..].iter().flat_map(|later| later.action.slots());
            if !touched_since.any(|slot| results.iter().any(|result| result.slot == slot)) {
                slots.extend(operands.iter().map(|operand| operand.slot));
            }
        }
    }
    slots
}

/// If the last two `commands` are small matmuls, the workspace of the first. Reusing it would keep them from running side by side.
pub fn neighbours_workspace(commands: &[Command]) -> Option<SlotId> {
    const SMALL_BYTES: i64 = 8 << 20;
    let is_small_matmul = |command: &Command| {
        let Action::Library { op, operands, results } = &command.action else { return false };
        let bytes: i64 = operands.iter().chain(results).map(|operand| operand.ty.bytes()).sum();
        matches!(op.split_epilogue().0, Op::Dot(_)) && bytes <= SMALL_BYTES
    };
    let [.., first, second] = commands else { return None };
    (is_small_matmul(first) && is_small_matmul(second)).then_some(first.workspace)
}
