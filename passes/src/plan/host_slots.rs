//! Moves the temporary slots that hold offloaded values to the host's memory. Kernels can address that too, so a
//! slot's place changes no result.

use xlac_ir::graph::Op;

use super::{Action, Home, Routine, SlotId, walk};

pub fn mark(Routine { slots, commands }: &mut Routine) {
    let (mut pending, mut followers) = (Vec::new(), Vec::<(SlotId, SlotId)>::new());
    for command in walk(commands) {
        match &command.action {
            Action::Library { op: Op::Transfer(transfer), results, .. } if transfer.ends_in_host() => {
                pending.push(results[0].slot)
            }
            Action::Copy { from, to } => followers.push((*from, *to)),
            Action::Loop { swaps, .. } => followers.extend(swaps.iter().flat_map(|&(a, b)| [(a, b), (b, a)])),
            _ => {}
        }
    }
    while let Some(slot) = pending.pop() {
        if slots[slot.index()].home == Home::Temp {
            slots[slot.index()].home = Home::HostTemp;
            pending.extend(followers.iter().filter(|pair| pair.0 == slot).map(|pair| pair.1));
        }
    }
}
