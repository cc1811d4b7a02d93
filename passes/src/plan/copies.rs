//! Makes one kernel of consecutive short copies, each of which would otherwise cost a launch.
//!
//! They set up the state of loops and the results of branches, where a library's program has dozens of small arrays.

use xlac_ir::Target;
use xlac_ir::kernel::Step;

use super::outline::Outliner;
use super::{Action, Command, Routine, Slot};

/// Each takes two of a kernel's arguments.
const MAX_COPIES: usize = 96;

pub fn merge(routine: &mut Routine, target: &Target) {
    merge_in(&mut routine.commands, &routine.slots, target.bytes_per_launch());
}

fn merge_in(commands: &mut Vec<Command>, slots: &[Slot], most_bytes: i64) {
    let mut rest = std::mem::take(commands).into_iter().peekable();
    while let Some(mut command) = rest.next() {
        command.action.bodies_mut().into_iter().for_each(|body| merge_in(body, slots, most_bytes));
        let short = |command: &Command| match command.action {
            Action::Copy { from, to } if slots[to.index()].bytes() <= most_bytes => Some((from, to)),
            _ => None,
        };
        let later = std::iter::from_fn(|| short(&rest.next_if(|next| short(next).is_some())?));
        let copies =
            short(&command).map_or(Vec::new(), |first| [first].into_iter().chain(later).take(MAX_COPIES).collect());
        if copies.len() > 1 {
            let mut outliner = Outliner::new(slots);
            let steps = copies.into_iter().map(|(from, to)| Step::Nest(outliner.copy(from, to))).collect();
            command.action = outliner.launch(steps);
        }
        commands.push(command);
    }
}
