//! Keeps the memory of a collective for as long as the runtime may let it run beside later commands.

use super::{Action, Command, SlotId};
use crate::tasks::order::{BESIDE_A_COLLECTIVE, moves_data};

/// The operands of the collectives among `earlier` that may still be running. Reusing their memory would end that.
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
