//! Loops that each row runs by itself, with their state in registers.

use xlac_ir::DType;
use xlac_ir::kernel::{NodeId, RegisterLoop, Trip};
use xlac_ir::lir::{Builder, Inst, Reg, Type, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::index::Indexing;
use super::{Evaluator, Point};

impl Evaluator<'_> {
    /// Emits the loop, whose invariants `point` already holds, and gives the final value of each slot.
    pub(super) fn run_loop(&self, b: &mut Builder, point: &mut Point, inner: &RegisterLoop) -> Vec<Reg> {
        let slot = |init: Reg| {
            let init = b.splat(init, point.lanes);
            b.var(init)
        };
        let slots: Vec<Var> = inner.inits.iter().map(|&init| point.known(init)).map(slot).collect();
        let zero = b.int(DType::I32, 0);
        match inner.trip {
            Trip::Times(count) => {
                let count = b.int(if count > i32::MAX.into() { DType::I64 } else { DType::I32 }, count);
                let zero = b.convert(zero, b.ty(count).dtype);
                // A loop that never runs may have loads with nothing to read, which must not be hoisted.
                if count != zero {
                    b.for_range(zero, count, 1, |b, iteration| {
                        let iteration = b.convert(iteration, DType::I32);
                        let mut body = enter(b, point, inner, &slots, iteration);
                        self.advance(b, &mut body, inner, &slots, None);
                    });
                }
            }
            Trip::While(condition) => self.run_while(b, point, inner, &slots, condition),
        }
        slots.iter().map(|&slot| b.get(slot)).collect()
    }

    /// A vector runs until its last row stops, and rows that have stopped keep their state.
    fn run_while(&self, b: &mut Builder, point: &Point, inner: &RegisterLoop, slots: &[Var], condition: NodeId) {
        let inside = self.inside(b, point, self.nest.outer_axes());
        let alive = b.both(inside, point.mask).unwrap_or_else(|| b.constant(Scalar::bool(true), 1));
        let (alive, zero) = (b.splat(alive, point.lanes), b.int(DType::I32, 0));
        let (running, counter) = (b.var(alive), b.var(zero));
        let head = |b: &mut Builder| {
            let iteration = b.get(counter);
            let mut body = enter(b, point, inner, slots, iteration);
            let before = if point.lanes > 1 { b.get(running) } else { alive };
            body.mask = Some(before);
            let holds = self.value(b, &mut body, condition);
            let any = |b: &mut Builder, lanes| {
                if point.lanes > 1 { b.inst(Inst::Any(lanes), Type::scalar(DType::Bool)) } else { lanes }
            };
            // Rows that stop together need no mask to keep their state.
            if b.ty(holds).lanes == 1 && point.mask.is_none() {
                let some = any(b, alive);
                return (b.map(ScalarOp::And, &[some, holds]), (body, alive, false, iteration));
            }
            let now = b.map(ScalarOp::And, &[before, holds]);
            (any(b, now), (body, now, point.lanes > 1, iteration))
        };
        b.while_loop(head, |b, (mut body, now, stop_apart, iteration)| {
            body.mask = (point.lanes > 1).then_some(now);
            let mask = stop_apart.then_some(now);
            self.advance(b, &mut body, inner, slots, mask);
            let next = b.map_int(ScalarOp::Add, iteration, 1);
            b.set(counter, next);
            b.set(running, now);
        });
    }

    fn advance(&self, b: &mut Builder, body: &mut Point, inner: &RegisterLoop, slots: &[Var], mask: Option<Reg>) {
        let mut needed = inner.next.clone();
        inner.stores.iter().for_each(|store| store.for_each_operand(&mut |operand| needed.push(operand)));
        self.load_ahead(b, body, &needed);
        let values = self.values(b, body, &needed);
        inner.stores.iter().for_each(|store| self.store(b, body, store));
        for (&slot, &next) in slots.iter().zip(&values) {
            let next = mask.map_or(next, |mask| {
                let current = b.get(slot);
                b.select(mask, next, current)
            });
            b.set(slot, next);
        }
    }
}

/// What a loop's body sees in one iteration.
#[derive(Clone)]
pub(super) struct Iteration {
    pub id: u32,
    pub number: Reg,
    pub slots: Vec<Reg>,
}

fn enter(b: &mut Builder, point: &Point, inner: &RegisterLoop, slots: &[Var], number: Reg) -> Point {
    let mut body = point.clone();
    body.iterations.push(Iteration { id: inner.id, number, slots: slots.iter().map(|&slot| b.get(slot)).collect() });
    body
}
