//! Makes nests or commands into a kernel in canonical form, whose buffers are numbered in the order of their first use.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{
    self, Buffer, BufferId, Form, Kernel, Nest, NestBuilder, Op, Step, StepBranch, StepLoop, Store, Write,
};

use super::{Action, Command, Repeat, Slot, SlotId};
use crate::remarks::NotPersistent;
use crate::tasks::normalize::is_dense;

/// A loop that swaps buffers has its code twice. It is better to copy a few scalars.
const MAX_COPIED_BYTES: i64 = 64;

/// Makes one buffer of each slot that it meets.
pub struct Outliner<'a> {
    slots: &'a [Slot],
    arguments: Vec<SlotId>,
    buffers: Vec<Buffer>,
    numbers: FxHashMap<SlotId, BufferId>,
}

impl<'a> Outliner<'a> {
    pub fn new(slots: &'a [Slot]) -> Self {
        Self { slots, arguments: Vec::new(), buffers: Vec::new(), numbers: FxHashMap::default() }
    }

    pub fn buffer(&mut self, slot: SlotId, written: bool) -> BufferId {
        let buffer = *self.numbers.entry(slot).or_insert_with(|| {
            let Slot { dtype, elements, .. } = self.slots[slot.index()];
            self.arguments.push(slot);
            self.buffers.push(Buffer { dtype, elements, written });
            BufferId::new(self.arguments.len() - 1)
        });
        self.buffers[buffer.index()].written |= written;
        buffer
    }

    /// Renumbers the buffers of `nest`, which are in the slots that `slot_of` gives.
    pub fn nest(&mut self, mut nest: Nest, slot_of: &dyn Fn(BufferId) -> SlotId) -> Nest {
        nest.for_each_access_mut(|buffer, _, written| *buffer = self.buffer(slot_of(*buffer), written));
        nest
    }

    /// The launch of `nests`, each of whose buffers is one of the `locals` or has a slot.
    pub fn launch_nests(
        mut self,
        mut nests: Vec<Nest>,
        locals: &[(BufferId, Buffer)],
        slot_of: &FxHashMap<BufferId, SlotId>,
    ) -> Action {
        let mut numbers = FxHashMap::default();
        for nest in &mut nests {
            nest.for_each_access_mut(|buffer, _, written| {
                numbers.extend(slot_of.get(buffer).map(|&slot| (*buffer, self.buffer(slot, written))));
            });
        }
        numbers.extend(locals.iter().map(|local| local.0).zip((self.buffers.len()..).map(BufferId::new)));
        nests.iter_mut().for_each(|nest| nest.for_each_access_mut(|buffer, _, _| *buffer = numbers[buffer]));
        let (kernel, arguments) = self.finish(nests.into_iter().map(Step::Nest).collect());
        let locals = locals.iter().map(|local| local.1).collect();
        Action::Launch { kernel: Arc::new(Kernel { locals, ..kernel }), arguments }
    }

    /// The steps that do what `commands` do.
    pub fn steps(&mut self, commands: &[Command]) -> Result<Vec<Step>, NotPersistent> {
        Ok(commands.iter().map(|command| self.steps_of(&command.action)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn steps_of(&mut self, action: &Action) -> Result<Vec<Step>, NotPersistent> {
        Ok(vec![match action {
            Action::Launch { kernel, .. } if !kernel.locals.is_empty() => return Err(NotPersistent::OwnSchedule),
            Action::Launch { kernel, arguments } => {
                return kernel.steps.iter().map(|step| self.renamed(step.clone(), arguments)).collect();
            }
            Action::Copy { from, to } => Step::Nest(self.copy(*from, *to)),
            Action::Loop { repeat, body, swaps, .. } => {
                let repeat = match repeat {
                    Repeat::Times(count) => kernel::Repeat::Times(*count),
                    Repeat::While { condition, predicate } => kernel::Repeat::While {
                        condition: self.steps(condition)?,
                        predicate: self.buffer(*predicate, false),
                    },
                };
                let (mut body, mut swaps) = (self.steps(body)?, &swaps[..]);
                if swaps.iter().all(|swap| self.slots[swap.0.index()].bytes() <= MAX_COPIED_BYTES) {
                    body.extend(
                        std::mem::take(&mut swaps).iter().map(|&(current, next)| Step::Nest(self.copy(next, current))),
                    );
                }
                let swaps = swaps.iter().map(|&(current, next)| (self.buffer(current, true), self.buffer(next, true)));
                Step::Loop(StepLoop { repeat, body, swaps: swaps.collect() })
            }
            Action::Case { index, branches } => {
                let branches = branches.iter().map(|branch| self.steps(branch)).collect::<Result<_, _>>()?;
                Step::Branch(StepBranch { index: self.buffer(*index, false), branches })
            }
            _ => return Err(NotPersistent::Calls),
        }])
    }

    /// A step of a kernel that was launched on `arguments`.
    fn renamed(&mut self, mut step: Step, arguments: &[SlotId]) -> Result<Step, NotPersistent> {
        for body in step.bodies_mut() {
            *body = body.drain(..).map(|inner| self.renamed(inner, arguments)).collect::<Result<_, _>>()?;
        }
        let mut rename = |buffer: &mut BufferId, written| *buffer = self.buffer(arguments[buffer.index()], written);
        match &mut step {
            Step::Nest(nest) => nest.for_each_access_mut(|buffer, _, written| rename(buffer, written)),
            Step::Loop(StepLoop { repeat, swaps, .. }) => {
                if let kernel::Repeat::While { predicate, .. } = repeat {
                    rename(predicate, false);
                }
                swaps.iter_mut().flat_map(|(current, next)| [current, next]).for_each(|buffer| rename(buffer, true));
            }
            Step::Branch(branch) => rename(&mut branch.index, false),
            Step::Attention(_) | Step::Parallel(_) => return Err(NotPersistent::OwnSchedule),
        }
        Ok(step)
    }

    /// The nest that copies one slot to another.
    pub fn copy(&mut self, from: SlotId, to: SlotId) -> Nest {
        let (&Slot { dtype, elements, .. }, mut builder) = (&self.slots[to.index()], NestBuilder::default());
        let (offset, extents) = (Expr::axis(0, elements), Vec::from_iter((elements > 1).then_some(elements)));
        let load = Op::Load { buffer: self.buffer(from, false), offset: offset.clone(), guard: Guard::default() };
        let stores = vec![Store::new(self.buffer(to, true), offset, builder.push(load, dtype))];
        Nest { outer: extents.len(), extents, form: Form::Map, nodes: builder.finish(), stores }
    }

    pub fn finish(self, steps: Vec<Step>) -> (Kernel, Vec<SlotId>) {
        (Kernel::new(self.buffers, steps), self.arguments)
    }

    pub fn launch(self, steps: Vec<Step>) -> Action {
        let (kernel, arguments) = self.finish(steps);
        Action::Launch { kernel: Arc::new(kernel), arguments }
    }
}

/// Whether `written` may share memory with `read`: each point reads only the element that it then writes.
pub fn may_overwrite(nests: &[Nest], read: BufferId, written: BufferId) -> bool {
    let stores =
        nests.iter().enumerate().flat_map(|(number, nest)| nest.all_stores().map(move |store| (number, store)));
    let mut stores = stores.filter(|(_, store)| store.buffers.contains(&written));
    let (Some((writer, store)), None) = (stores.next(), stores.next()) else { return false };
    let reads_alike = |(number, nest): (usize, &Nest)| {
        nest.loads().all(|(buffer, offset)| buffer != read || number == writer && *offset == store.offset)
    };
    matches!(nests[writer].form, Form::Map | Form::Reduce)
        && store.write == Write::Replace
        && is_dense(&nests[writer], &store.offset)
        && nests.iter().enumerate().all(reads_alike)
}
