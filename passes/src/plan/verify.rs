//! Checks that each command of a plan suits the slots that it is given.

use rustc_hash::FxHashSet;
use xlac_ir::kernel::Step;

use super::{Action, Home, Plan, Slot, SlotId, walk};

pub fn verify(plan: &Plan) -> Result<(), String> {
    for (number, routine) in plan.routines.iter().enumerate() {
        for (place, command) in walk(&routine.commands).into_iter().enumerate() {
            check(&command.action, &routine.slots, number)
                .map_err(|rule| format!("command {place} of routine {number}: {rule}"))?;
        }
    }
    Ok(())
}

fn check(action: &Action, slots: &[Slot], routine: usize) -> Result<(), &'static str> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    require(action.slots().iter().all(|slot| slot.index() < slots.len()), "a slot does not exist")?;
    let ty = |slot: SlotId| (slots[slot.index()].dtype, slots[slot.index()].elements);
    let is_writable = |slot: &SlotId| matches!(slots[slot.index()].home, Home::Temp | Home::HostTemp | Home::Output(_));
    require(action.written().iter().all(is_writable), "it writes an argument or a constant")?;
    match action {
        Action::Launch { kernel, arguments } => {
            let buffers = kernel.buffers.iter().map(|buffer| (buffer.dtype, buffer.elements));
            require(arguments.iter().copied().map(ty).eq(buffers), "its arguments do not suit the kernel")?;
            let overlaps = |slot: &SlotId| arguments.iter().filter(|other| *other == slot).count() > 1;
            require(!action.written().iter().any(overlaps), "a written buffer overlaps another")?;
            let own = if let [Step::Parallel(region)] = &kernel.steps[..] { &region.body } else { &**kernel };
            own.nests().iter().try_for_each(|nest| nest.verify())
        }
        Action::Copy { from, to } => {
            require(slots[from.index()].bytes() == slots[to.index()].bytes(), "it copies between different sizes")
        }
        Action::Loop { swaps, .. } => {
            let swapped: FxHashSet<_> = swaps.iter().flat_map(|&(current, next)| [current, next]).collect();
            require(swapped.len() == 2 * swaps.len(), "a slot is swapped twice")?;
            require(swaps.iter().all(|&(current, next)| ty(current) == ty(next)), "it swaps slots of different types")
        }
        Action::Call { routine: callee, .. } => require(*callee < routine, "it calls a later routine"),
        Action::Library { .. } | Action::Case { .. } => Ok(()),
    }
}
