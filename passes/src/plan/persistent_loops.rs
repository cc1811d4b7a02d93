//! Makes one persistent kernel of a loop whose steps are too short to repay launching them one by one.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::kernel::{self, BufferId, Form, Step, StepLoop};

use super::outline::Outliner;
use super::{Action, Command, Repeat, Routine, Slot, SlotId};
use crate::remarks::{NotPersistent, Remark};

const MAX_ARGUMENTS: usize = 200;
const MAX_NESTS: usize = 64;

/// A step is short if its memory traffic and arithmetic take no longer than this many launches.
const SHORT_STEP_LAUNCHES: i64 = 4;

pub fn form(routine: &mut Routine, target: &Target, remarks: &mut Vec<Remark>) {
    routine.rewrite_loops(|mut command, slots| {
        match as_one_kernel(&command.action, slots, target) {
            Ok(launch) => command.action = launch,
            Err(reason) => remarks.push(Remark::new(command.origins[0], reason)),
        }
        vec![command]
    });
}

fn as_one_kernel(action: &Action, slots: &[Slot], target: &Target) -> Result<Action, NotPersistent> {
    if !target.grid_barrier {
        return Err(NotPersistent::NoGridBarrier);
    }
    let mut joiner = Joiner { outliner: Outliner::new(slots) };
    let steps = joiner.steps_of(action)?;
    let (kernel, arguments) = joiner.outliner.finish(steps);
    let nests = kernel.nests();
    if arguments.len() > MAX_ARGUMENTS || nests.len() > MAX_NESTS {
        return Err(NotPersistent::BodyTooLarge);
    }
    if nests.iter().any(|nest| !matches!(nest.form, Form::Map | Form::Reduce | Form::Loop)) {
        return Err(NotPersistent::OwnSchedule);
    }
    if nests.iter().any(|nest| kernel.least_ns(nest, target) > SHORT_STEP_LAUNCHES * i64::from(target.launch_ns)) {
        return Err(NotPersistent::LongSteps);
    }
    Ok(Action::Launch { kernel: Arc::new(kernel), arguments })
}

struct Joiner<'a> {
    outliner: Outliner<'a>,
}

impl Joiner<'_> {
    fn steps(&mut self, commands: &[Command]) -> Result<Vec<Step>, NotPersistent> {
        Ok(commands.iter().map(|command| self.steps_of(&command.action)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn steps_of(&mut self, action: &Action) -> Result<Vec<Step>, NotPersistent> {
        match action {
            Action::Launch { kernel, .. } if matches!(kernel.steps[..], [Step::Attention(_)]) => {
                Err(NotPersistent::Attention)
            }
            Action::Launch { kernel, arguments } => Ok(self.rename(&kernel.steps, arguments)),
            Action::Copy { from, to } => Ok(vec![Step::Nest(self.outliner.copy(*from, *to))]),
            Action::Loop { repeat, body, swaps, .. } => {
                let repeat = match repeat {
                    Repeat::Times(count) => kernel::Repeat::Times(*count),
                    Repeat::While { condition, predicate } => kernel::Repeat::While {
                        condition: self.steps(condition)?,
                        predicate: self.outliner.buffer(*predicate, false),
                    },
                };
                let body = self.steps(body)?;
                let swaps = swaps
                    .iter()
                    .map(|&(current, next)| (self.outliner.buffer(current, true), self.outliner.buffer(next, true)))
                    .collect();
                Ok(vec![Step::Loop(StepLoop { repeat, body, swaps })])
            }
            Action::Case { .. } => Err(NotPersistent::Branches),
            Action::Library { .. } | Action::Call { .. } => Err(NotPersistent::Calls),
        }
    }

    /// The steps of a kernel that was launched on `arguments`.
    fn rename(&mut self, steps: &[Step], arguments: &[SlotId]) -> Vec<Step> {
        let slot_of = |buffer: BufferId| arguments[buffer.index()];
        let renamed = |step: &Step| match step {
            Step::Attention(_) => unreachable!("attention is a kernel by itself"),
            Step::Nest(nest) => Step::Nest(self.outliner.nest(nest.clone(), &slot_of)),
            Step::Loop(StepLoop { repeat, body, swaps }) => {
                let repeat = match repeat {
                    kernel::Repeat::Times(count) => kernel::Repeat::Times(*count),
                    kernel::Repeat::While { condition, predicate } => kernel::Repeat::While {
                        condition: self.rename(condition, arguments),
                        predicate: self.outliner.buffer(arguments[predicate.index()], false),
                    },
                };
                let body = self.rename(body, arguments);
                let mut written = |buffer: BufferId| self.outliner.buffer(arguments[buffer.index()], true);
                Step::Loop(StepLoop {
                    repeat,
                    body,
                    swaps: swaps.iter().map(|&(current, next)| (written(current), written(next))).collect(),
                })
            }
        };
        steps.iter().map(renamed).collect()
    }
}
