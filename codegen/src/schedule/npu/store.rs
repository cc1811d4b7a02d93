//! Stores: whole strips where their elements are neighbours, and otherwise one element at a time.

use xlac_ir::index::Guard;
use xlac_ir::kernel::Store;
use xlac_ir::lir::Builder;
use xlac_ir::lir::strip::{Call, Operand, Operation};

use super::emitter::{Emitter, Frame, call};
use super::plan::is_contiguous;
use crate::schedule::common::evaluate::{Indexing, members, operands};

impl Emitter<'_> {
    pub fn write(&mut self, b: &mut Builder, frame: &mut Frame, stores: &[&Store]) {
        self.values(b, frame, &operands(stores.iter().copied()));
        for store in stores {
            let (plan, needed) = (self.plan, operands([*store]));
            let one = |this: &mut Self, b: &mut Builder, frame: &mut Frame, at| {
                let mut point = this.point(b, frame, &needed, &at);
                this.evaluator.store(b, &mut point, store);
            };
            let is_one_copy = is_contiguous(&store.offset, plan.along, &plan.dependence)
                && self.stands_still(&store.guard)
                && store.mask.is_none_or(|mask| !self.varies(mask));
            if self.evaluator.store_axes(store) & plan.along == 0 {
                one(self, b, frame, 0.into());
            } else if is_one_copy {
                self.send(b, frame, store);
            } else {
                self.scalar_loop(b, frame.count, |this, b, at| one(this, b, frame, at));
            }
        }
    }

    fn send(&mut self, b: &mut Builder, frame: &mut Frame, store: &Store) {
        let (count, place) = (frame.count, self.evaluator.places[store.buffers[0].index()]);
        let value = self.value(b, frame, store.values[0]);
        let value = Operand::Strip(self.spread(b, value, count));
        let mut scalars = operands([store]);
        scalars.retain(|&node| !self.varies(node));
        let mut point = self.point(b, frame, &scalars, &0.into());

        // A store is done at the start of the axes that it does not depend on.
        let ignored = members((self.nest.outer_axes() | self.nest.inner_axes()) & !self.evaluator.store_axes(store));
        let guard = store.guard.map(|expr| point.bind(b, expr));
        let guard = ignored.fold(guard, |guard, axis| guard.and(&Guard::within(&frame.coords[axis], 1)));
        let (holds, mask) = (b.holds(&guard), store.mask.map(|mask| self.evaluator.value(b, &mut point, mask)));
        let (wanted, queue) = (b.both(holds, mask), Self::queue(b, &mut self.out_queue, place.dtype, self.plan.length));
        b.masked(wanted, |b| {
            call(b, Call::Acquire(queue));
            call(b, Call::Apply { operation: Operation::Copy, to: queue, from: vec![value], count });
            let to = place.address(b, &point.bind(b, &store.offset), 1);
            call(b, Call::Send { from: queue, to, count });
        });
    }
}
