//! Makes one kernel of a loop whose steps are too short to repay launching them one by one.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{self, BufferId, Form, Nest, NestBuilder, Step, StepLoop, Store};

use super::outline::Outliner;
use super::{Action, Command, Repeat, Slot, SlotId};

const MOST_ARGUMENTS: usize = 200;
const MOST_NESTS: usize = 64;

/// A step is short if its memory traffic and arithmetic take no longer than this many launches.
const SHORT_STEP_LAUNCHES: i64 = 4;

pub fn as_one_kernel(action: &Action, slots: &[Slot], target: &Target) -> Result<Action, &'static str> {
    if !target.grid_barrier {
        return Err("the cores of the target cannot wait for each other");
    }
    let mut joiner = Joiner { slots, outliner: Outliner::new(slots) };
    let steps = joiner.steps_of(action)?;
    let (kernel, arguments) = joiner.outliner.finish(steps);
    let nests = kernel.nests();
    if arguments.len() > MOST_ARGUMENTS || nests.len() > MOST_NESTS {
        return Err("the body is too large");
    }
    if nests.iter().any(|nest| !matches!(nest.form, Form::Map | Form::Reduce)) {
        return Err("a step needs a schedule of its own");
    }
    if nests.iter().any(|nest| kernel.least_ns(nest, target) > SHORT_STEP_LAUNCHES * i64::from(target.launch_ns)) {
        return Err("its steps are long enough to launch one by one");
    }
    Ok(Action::Launch { kernel: Arc::new(kernel), arguments })
}

struct Joiner<'a> {
    slots: &'a [Slot],
    outliner: Outliner<'a>,
}

impl Joiner<'_> {
    fn steps(&mut self, commands: &[Command]) -> Result<Vec<Step>, &'static str> {
        Ok(commands.iter().map(|command| self.steps_of(&command.action)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn steps_of(&mut self, action: &Action) -> Result<Vec<Step>, &'static str> {
        match action {
            Action::Launch { kernel, .. } if matches!(kernel.steps[..], [Step::Attention(_)]) => {
                Err("the body has attention")
            }
            Action::Launch { kernel, arguments } => Ok(self.rename(&kernel.steps, arguments)),
            Action::Copy { from, to } => {
                let (Slot { dtype, elements, .. }, mut builder) =
                    (self.slots[to.index()].clone(), NestBuilder::default());
                let (offset, extents) = (Expr::axis(0, elements), Vec::from_iter((elements > 1).then_some(elements)));
                let load = kernel::Op::Load {
                    buffer: self.outliner.buffer(*from, false),
                    offset: offset.clone(),
                    guard: Guard::default(),
                };
                let stores = vec![Store::new(self.outliner.buffer(*to, true), offset, builder.push(load, dtype))];
                Ok(vec![Step::Nest(Nest {
                    outer: extents.len(),
                    extents,
                    form: Form::Map,
                    nodes: builder.finish(),
                    stores,
                })])
            }
            Action::Loop { repeat, body, swaps } => {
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
            Action::Case { .. } => Err("the body branches"),
            Action::Library { .. } | Action::Call { .. } => Err("the body makes calls"),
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
