//! The epilogue of a block. Its accumulators pass through shared memory, so that threads work on neighbours in the
//! result.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Memory, Stmt, Var};

use super::feed::Carver;
use super::shape::{Gemm, Origin, PADDING};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::mma::{pair, pair_position};
use crate::schedule::gpu::reduce::Partials;

/// The vectors whose loads a thread has in flight together.
const BATCH: i64 = 4;

pub struct Epilogue<'a> {
    gemm: &'a Gemm<'a>,
    origin: &'a Origin,
    staged: Place,
    pitch: i64,
    lanes: u32,
}

/// The results in the order in which they are stored.
pub fn results(gemm: &Gemm) -> Space {
    gemm.batch.then(&gemm.operands[1 - gemm.stores_along].free).then(&gemm.operands[gemm.stores_along].free)
}

impl<'a> Epilogue<'a> {
    /// No thread is using `memory` any more.
    pub fn stage(b: &mut Builder, gemm: &'a Gemm, origin: &'a Origin, memory: Memory, accumulators: &[Var]) -> Self {
        let (fast, slow) = (&gemm.operands[gemm.stores_along], &gemm.operands[1 - gemm.stores_along]);
        let (dtype, pitch) = (gemm.nest.node(gemm.sum.node).dtype, fast.count + PADDING[gemm.stores_along]);
        let staged = Carver { memory, used_bytes: 0 }.place(dtype, slow.count * pitch);
        for number in 0..accumulators.len() / 2 {
            let ((row, column), value) = (pair_position(b, number as i64), pair(b, accumulators, number));
            if gemm.stores_along == 1 {
                staged.store(b, &(row * pitch + column + lane(2)), None, value, 2);
                continue;
            }
            for half in 0..2 {
                let element = b.extract(value, half);
                staged.store(b, &((column.clone() + i64::from(half)) * pitch + row.clone()), None, element, 1);
            }
        }
        b.stmt(Stmt::Barrier);
        let extent = fast.free.fastest().map_or(1, |(_, extent)| extent);
        Self { gemm, origin, staged, pitch, lanes: 1 << extent.trailing_zeros().min(3) }
    }

    /// Visits batches of a thread's vectors: the slow and the fast position of each, and where it is staged.
    fn each_batch(&self, b: &mut Builder, visit: impl Fn(&mut Builder, &[[Expr; 3]])) {
        let Gemm { operands, stores_along: fast, .. } = self.gemm;
        let (lanes, threads) = (i64::from(self.lanes), self.gemm.threads());
        let turns = operands[0].count * operands[1].count / lanes / threads;
        let (across, batch) = (operands[*fast].count / lanes, BATCH.min(turns));
        b.repeat(ceil_div(turns, batch), |b, round| {
            let vector = |turn: i64| {
                let number = (round.clone() * batch + turn) * threads + thread(b);
                let (row, column) = (number.floor_div(across), number.modulo(across) * lanes);
                let staged = row.clone() * self.pitch + column.clone() + lane(self.lanes);
                [self.origin.first[1 - fast].clone() + row, self.origin.first[*fast].clone() + column, staged]
            };
            let vectors: Vec<_> = (0..batch).map(vector).collect();
            visit(b, &vectors);
        });
    }

    pub fn store(&self, b: &mut Builder, evaluator: &Evaluator) {
        let Gemm { nest, sum, operands, stores_along, .. } = self.gemm;
        self.each_batch(b, |b, vectors| {
            let point = |[slow, fast, staged]: &[Expr; 3]| {
                let mut coords = self.origin.coords.clone();
                operands[1 - stores_along].free.place(slow, &mut coords);
                operands[*stores_along].free.place(&(fast.clone() + lane(self.lanes)), &mut coords);
                let mut point = Point::new(coords, self.lanes);
                point.set_results(sum.node, &[self.staged.load(b, staged, &Guard::default(), self.lanes)]);
                point
            };
            let mut points: Vec<Point> = vectors.iter().map(point).collect();
            evaluator.run(b, &mut points, &nest.stores);
        });
    }

    /// Writes the block's part of a split-K sum to the workspace, in the order of [`results`].
    pub fn leave(&self, b: &mut Builder, partials: &Partials) {
        let Gemm { operands, stores_along, .. } = self.gemm;
        let [rows, columns] = [1 - stores_along, *stores_along].map(|side| operands[side].free.points());
        self.each_batch(b, |b, vectors| {
            for [slow, fast, staged] in vectors {
                let exists = b.holds(&Guard::within(slow, rows).and(&Guard::within(fast, columns)));
                let number = (self.origin.batch.clone() * rows + slow.clone()) * columns + fast.clone();
                b.masked(exists, |b| {
                    let value = self.staged.load(b, staged, &Guard::default(), self.lanes);
                    partials.write(b, 0, &self.origin.split, &number.floor_div(self.lanes.into()), &[value]);
                });
            }
        });
    }
}
