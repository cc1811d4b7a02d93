//! Warp-specialised GEMMs, for cards with a copy engine for tiles (TMA).
//!
//! One *producer* thread copies the operands' tiles into a ring in shared memory. One or two *consumer* warpgroups
//! multiply them, and stage their accumulators in shared memory for the epilogue. What happens then depends on the size:
//!
//! - With many tiles, blocks are persistent. The epilogue has warps of its own, which finish one tile while the
//!   consumers multiply the next.
//! - With few, a block has one tile, and the consumers run its epilogue. The blocks of a cluster may split its K, and
//!   then add up their parts through each other's shared memory.

mod column_sums;
mod consumer;
mod epilogue;
mod estimate;
mod gemm;
mod layout;
mod producer;
mod prologue;
mod search;
mod staging;
mod tiling;
mod walk;
mod window;

use column_sums::ColumnSums;
use consumer::Consumer;
use epilogue::Epilogue;
use gemm::Gemm;
use producer::Producer;
use prologue::Prologue;
pub use search::{candidates, side_by_side};
use staging::Staging;
use tiling::Tiled;
pub use tiling::Tiling;
use walk::Walk;
use xlac_ir::index::Guard;
use xlac_ir::kernel::Nest;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Builder, Memory, Reg, Shuffle, Stmt};

use super::mma::WARP;
use super::queue::{Queue, emit};
use super::traffic::Traffic;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Evaluator, Indexing, thread, variable};
use crate::schedule::common::phase::Phase;

/// How many rows of subtotals the nest's combining stores write.
pub fn subtotals(traffic: &Traffic, tiling: Tiling) -> i64 {
    Tiled::new(&Gemm::of(traffic, None).expect("the schedule is of this nest"), tiling, traffic.target).subtotals()
}

pub fn phase<'a>(traffic: &Traffic<'a>, prologue: Option<&'a Nest>, tiling: Tiling) -> Phase<'a> {
    let tiled = Tiled::new(&Gemm::of(traffic, prologue).expect("the schedule is of this nest"), tiling, traffic.target);
    let (blocks, threads, resident_blocks) = (tiled.blocks(), tiled.threads() as u32, tiled.resident_blocks() as u32);
    let phase = Phase::new(blocks, threads, move |b, places, block| {
        (b.program.cluster, b.program.dependent_launch) = (tiled.cluster() as u32, true);
        let evaluator = Evaluator::new(tiled.gemm.nest, places);
        let memory = b.shared(tiled.tile_bytes());
        let operands = Queue::new(b, tiling.stages, [1, tiled.consumer_warps() * tiled.sharers()]);
        let parts = (tiling.split_k > 1).then(|| Queue::new(b, 1, [1, 1]));
        let block = Block { tiled: &tiled, walk: Walk::new(&tiled, &evaluator, block), memory, operands, parts };
        if tiled.is_persistent() { block.run_persistent(b) } else { block.run_once(b) }
    });
    Phase { resident_blocks, ..phase }
}

/// What all roles share. The consumers' threads come first, then the epilogue's, and then the producer's.
struct Block<'a> {
    tiled: &'a Tiled<'a>,
    walk: Walk<'a>,
    /// The stages of the ring, and the staged results.
    memory: Memory,
    operands: Queue,
    /// Its one slot is filled when all blocks that split K have sent their sums for this block's rows.
    parts: Option<Queue>,
}

impl Block<'_> {
    fn run_persistent(&self, b: &mut Builder) {
        let tiled = self.tiled;
        let threads = tiled.epilogue_warps() * WARP;
        let results = Queue::new(b, tiled.tiling.staged_chunks, [tiled.consumer_threads(), threads]);
        let (producer, staging) = (Producer::new(b, self), Staging::new(self));
        self.meet(b, tiled.sharers() > 1);
        emit(b, Pipeline::AwaitEarlierLaunches);
        let set_registers = |b: &mut Builder, grows: bool| {
            if let Some([consumer, helper]) = tiled.registers_by_role() {
                emit(b, Pipeline::Registers { count: if grows { consumer } else { helper } as u32, grows });
            }
        };
        let consume = |b: &mut Builder| {
            set_registers(b, true);
            let (consumer, cursor) = (Consumer::new(b, self), results.cursor(b));
            self.walk.each_tile(b, |b, tile| {
                let sums = consumer.multiply(b, tile);
                for chunk in 0..tiled.chunks() {
                    let slot = cursor.advance(b);
                    results.await_free(b, &slot);
                    staging.write(b, &slot.number, chunk, &sums);
                    results.publish(b, &slot);
                }
            });
        };
        let finish = |b: &mut Builder| {
            let own = b.thread_id();
            let (own, cursor) = (variable(b.sub(own, tiled.consumer_threads()), threads), results.cursor(b));
            let column_sums = ColumnSums::new(b, self, own.clone());
            self.walk.each_tile(b, |b, tile| {
                let epilogue = Epilogue::start(b, self, tile, own.clone());
                epilogue.prefetch(b);
                b.repeat(tiled.chunks(), |b, chunk| {
                    let slot = cursor.advance(b);
                    results.await_filled(b, &slot);
                    column_sums.add_chunk(b, |b, add| epilogue.finish(b, &chunk, &slot.number, add));
                    results.release(b, &slot);
                });
            });
            column_sums.store(b);
        };
        let help = |b: &mut Builder| {
            set_registers(b, false);
            let finishes = is_before(b, tiled.consumer_warps() + tiled.epilogue_warps());
            b.branch(finishes, finish, |b| self.as_producer(b, |b| producer.run(b)));
        };
        let is_consumer = is_before(b, tiled.consumer_warps());
        b.branch(is_consumer, consume, help);
        // The other block may still release this one's slots.
        if tiled.sharers() > 1 {
            self.meet(b, true);
        }
    }

    fn run_once(&self, b: &mut Builder) {
        let tiled = self.tiled;
        let (producer, staging) = (Producer::new(b, self), Staging::new(self));
        self.meet(b, tiled.cluster() > 1);
        self.as_producer(b, |b| {
            if let Some(parts) = &self.parts {
                let ([rows, columns], barrier) = (tiled.tiling.tile, parts.filled(b, &0.into()));
                let bytes = tiled.gemm.sums.len() as i64 * rows * columns * tiled.staged_type().bytes();
                emit(b, Pipeline::Expect { barrier, bytes });
            }
            producer.start(b);
        });
        let prologue = Prologue::start(b, self);
        emit(b, Pipeline::AwaitEarlierLaunches);
        prologue.into_iter().for_each(|prologue| prologue.run(b));
        let is_consumer = is_before(b, tiled.consumer_warps());
        self.walk.each_tile(b, |b, tile| {
            let (own, mut consumed) = (variable(b.thread_id(), tiled.consumer_threads()), None);
            let consume = |b: &mut Builder| {
                consumed = Some((Epilogue::start(b, self, tile, own), Consumer::new(b, self).multiply(b, tile)))
            };
            b.branch(is_consumer, consume, |b| self.as_producer(b, |b| producer.run(b)));
            let (epilogue, sums) = consumed.expect("the branch is not known to be skipped");
            if tiled.reuses_ring() {
                self.meet(b, tiled.cluster() > 1);
            }
            let part = self.walk.part_of_k();
            b.when(is_consumer, |b| staging.write(b, &part, 0, &sums));
            match &self.parts {
                Some(parts) => {
                    let slot = parts.cursor(b).advance(b);
                    parts.await_filled(b, &slot);
                }
                None => self.meet(b, tiled.sharers() > 1 && !tiled.reuses_ring()),
            }
            b.when(is_consumer, |b| epilogue.finish(b, &0.into(), &0.into(), &|_, _| {}));
        });
    }

    fn meet(&self, b: &mut Builder, whole_cluster: bool) {
        if whole_cluster { emit(b, Pipeline::ClusterBarrier) } else { b.stmt(Stmt::Barrier) }
    }

    fn as_producer(&self, b: &mut Builder, work: impl FnOnce(&mut Builder)) {
        let own = thread(b) - (self.tiled.threads() - WARP);
        let is_producer = b.holds(&Guard::within(&own, 1));
        b.masked(is_producer, work);
        b.stmt(Stmt::WarpBarrier);
    }
}

/// Whether the thread is in one of the first so many `warps`. The shuffle shows an assembler that a warp stays together.
fn is_before(b: &mut Builder, warps: i64) -> Reg {
    let own = thread(b).floor_div(WARP);
    let own = b.index(&own);
    let own = b.shuffled(Shuffle::From, own, 0);
    b.below(own, warps)
}
