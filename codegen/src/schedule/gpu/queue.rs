//! A ring of slots between two roles, with a barrier for each slot that says it is filled and one that says it is free.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Address, Builder, Reg, Stmt, Var};

use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Place, thread, variable};
use crate::schedule::gpu::mma::WARP;

pub fn emit(b: &mut Builder, statement: Pipeline) {
    b.stmt(Stmt::Matrix(Matrix::Pipeline(statement)));
}

pub struct Queue {
    barriers: Place,
    slots: i64,
}

/// Where a role is in a queue.
pub struct Cursor {
    slots: i64,
    number: Var,
    parity: Var,
}

pub struct Slot {
    pub number: Expr,
    /// That of the number of times that the cursor has gone round.
    parity: Reg,
}

impl Queue {
    /// It takes so many `arrivals` to fill a slot, and to free one. The block must meet before it uses the queue.
    pub fn new(b: &mut Builder, slots: i64, arrivals: [i64; 2]) -> Self {
        let queue = Self { barriers: Place::shared(b, DType::U64, 2 * slots), slots };
        let own = thread(b);
        let initialises = b.holds(&Guard::within(&own, slots));
        b.masked(initialises, |b| {
            for (barrier, arrivals) in [queue.filled(b, &own), queue.free(b, &own)].into_iter().zip(arrivals) {
                emit(b, Pipeline::Init { barrier, arrivals: arrivals as u32 });
            }
        });
        queue
    }

    pub fn cursor(&self, b: &mut Builder) -> Cursor {
        self.cursor_after(b, 0)
    }

    pub fn cursor_after(&self, b: &mut Builder, steps: i64) -> Cursor {
        let [number, parity] = [steps % self.slots, steps / self.slots % 2].map(|start| b.i32(start));
        Cursor { slots: self.slots, number: b.var(number), parity: b.var(parity) }
    }

    pub fn filled(&self, b: &mut Builder, slot: &Expr) -> Address {
        self.barriers.address(b, slot, 1)
    }

    fn free(&self, b: &mut Builder, slot: &Expr) -> Address {
        self.barriers.address(b, &(slot.clone() + self.slots), 1)
    }

    pub fn await_filled(&self, b: &mut Builder, slot: &Slot) {
        let barrier = self.filled(b, &slot.number);
        emit(b, Pipeline::Await { barrier, parity: slot.parity });
    }

    /// In the first round it does not wait.
    pub fn await_free(&self, b: &mut Builder, slot: &Slot) {
        let (barrier, parity) = (self.free(b, &slot.number), b.xor(slot.parity, 1));
        emit(b, Pipeline::Await { barrier, parity });
    }

    /// The thread has written its part of a slot.
    pub fn publish(&self, b: &mut Builder, slot: &Slot) {
        let barrier = self.filled(b, &slot.number);
        emit(b, Pipeline::Arrive { barrier, block: None });
    }

    /// The thread has finished with a slot.
    pub fn release(&self, b: &mut Builder, slot: &Slot) {
        let barrier = self.free(b, &slot.number);
        emit(b, Pipeline::Arrive { barrier, block: None });
    }

    /// The whole warp has finished with a slot, which so many `blocks` of the cluster fill together. One of its threads arrives
    /// in each.
    pub fn release_as_warp(&self, b: &mut Builder, slot: &Expr, blocks: i64) {
        let (barrier, member) = (self.free(b, slot), thread(b).modulo(WARP));
        let (arrives, block) = (b.holds(&Guard::within(&member, blocks)), (blocks > 1).then(|| b.index(&member)));
        b.masked(arrives, |b| emit(b, Pipeline::Arrive { barrier, block }));
    }
}

impl Cursor {
    /// Gives its slot, and moves on to the next.
    pub fn advance(&self, b: &mut Builder) -> Slot {
        let (number, parity) = (b.get(self.number), b.get(self.parity));
        let (next, zero, flipped) = (b.add(number, 1), b.i32(0), b.xor(parity, 1));
        let wraps = b.equal(next, self.slots);
        let moved = b.select_all(wraps, &[zero, flipped], &[next, parity]);
        b.set(self.number, moved[0]);
        b.set(self.parity, moved[1]);
        Slot { number: variable(number, self.slots), parity }
    }
}
