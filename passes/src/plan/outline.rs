//! Makes nests into a kernel in canonical form, whose buffers are numbered in the order of their first use.

use std::sync::Arc;

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Buffer, BufferId, Form, Kernel, Nest, NestBuilder, Op, Step, Store, Write};

use super::{Action, Slot, SlotId};
use crate::tasks::normalize::is_dense;

/// Makes one buffer of each slot that it meets.
pub struct Outliner<'a> {
    slots: &'a [Slot],
    arguments: Vec<SlotId>,
    buffers: Vec<Buffer>,
}

impl<'a> Outliner<'a> {
    pub fn new(slots: &'a [Slot]) -> Self {
        Self { slots, arguments: Vec::new(), buffers: Vec::new() }
    }

    pub fn buffer(&mut self, slot: SlotId, written: bool) -> BufferId {
        let number = self.arguments.iter().position(|&known| known == slot).unwrap_or_else(|| {
            let Slot { dtype, elements, .. } = self.slots[slot.index()];
            self.arguments.push(slot);
            self.buffers.push(Buffer { dtype, elements, written });
            self.arguments.len() - 1
        });
        self.buffers[number].written |= written;
        BufferId::new(number)
    }

    /// Renumbers the buffers of `nest`, which are in the slots that `slot_of` gives.
    pub fn nest(&mut self, mut nest: Nest, slot_of: &dyn Fn(BufferId) -> SlotId) -> Nest {
        let mut rename = |buffer: &mut BufferId, written| *buffer = self.buffer(slot_of(*buffer), written);
        for node in &mut nest.nodes {
            match &mut node.op {
                Op::Load { buffer, .. } => rename(buffer, false),
                Op::Loop(inner) => {
                    inner.stores.iter_mut().flat_map(|store| &mut store.buffers).for_each(|buffer| rename(buffer, true))
                }
                _ => {}
            }
        }
        nest.stores.iter_mut().flat_map(|store| &mut store.buffers).for_each(|buffer| rename(buffer, true));
        nest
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
        (Kernel { buffers: self.buffers, steps }, self.arguments)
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
