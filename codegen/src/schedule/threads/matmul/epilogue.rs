//! The end of a block. Its sums pass through shared memory, so that threads work on neighbours in the result.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Memory, Stmt, Var};

use super::super::reduce::Partials;
use super::super::space::Space;
use super::super::thread;
use super::feed::Carver;
use super::shape::{Origin, PADDING, Shape};
use crate::schedule::arithmetic::ceil_div;
use crate::schedule::evaluate::{Evaluator, Indexing, Place, Point, lane};
use crate::schedule::tiles::{pair, pair_position};

/// The vectors whose loads a thread has in flight together.
const BATCH: i64 = 4;

pub struct Epilogue<'a> {
    shape: &'a Shape<'a>,
    origin: &'a Origin,
    staged: Place,
    pitch: i64,
    lanes: u32,
}

/// The results in the order in which they are stored.
pub fn results(shape: &Shape) -> Space {
    shape.batch.then(&shape.factors[1 - shape.stores_along].free).then(&shape.factors[shape.stores_along].free)
}

impl<'a> Epilogue<'a> {
    /// No thread is using `memory` any more.
    pub fn stage(b: &mut Builder, shape: &'a Shape, origin: &'a Origin, memory: Memory, sums: &[Var]) -> Self {
        let (fast, slow) = (&shape.factors[shape.stores_along], &shape.factors[1 - shape.stores_along]);
        let (dtype, pitch) = (shape.nest.node(shape.sum.node).dtype, fast.count + PADDING[shape.stores_along]);
        let staged = Carver { memory, used_bytes: 0 }.place(dtype, slow.count * pitch);
        for number in 0..sums.len() / 2 {
            let ((row, column), value) = (pair_position(b, number as i64), pair(b, sums, number));
            if shape.stores_along == 1 {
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
        Self { shape, origin, staged, pitch, lanes: 1 << extent.trailing_zeros().min(3) }
    }

    /// Visits batches of a thread's vectors: the slow and the fast position of each, and where it is staged.
    fn each_batch(&self, b: &mut Builder, visit: impl Fn(&mut Builder, &[[Expr; 3]])) {
        let Shape { factors, stores_along: fast, .. } = self.shape;
        let (lanes, threads) = (i64::from(self.lanes), self.shape.threads());
        let turns = factors[0].count * factors[1].count / lanes / threads;
        let (across, batch) = (factors[*fast].count / lanes, BATCH.min(turns));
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
        let Shape { nest, sum, factors, stores_along, .. } = self.shape;
        self.each_batch(b, |b, vectors| {
            let point = |[slow, fast, staged]: &[Expr; 3]| {
                let mut coords = self.origin.coords.clone();
                factors[1 - stores_along].free.place(slow, &mut coords);
                factors[*stores_along].free.place(&(fast.clone() + lane(self.lanes)), &mut coords);
                let mut point = Point::new(coords, self.lanes);
                point.set_results(sum.node, &[self.staged.load(b, staged, &Guard::default(), self.lanes)]);
                point
            };
            let mut points: Vec<Point> = vectors.iter().map(point).collect();
            evaluator.run(b, &mut points, &nest.stores);
        });
    }

    /// Leaves the block's part of a split sum, in the order of [`results`].
    pub fn leave(&self, b: &mut Builder, partials: &Partials) {
        let Shape { factors, stores_along, .. } = self.shape;
        let [rows, columns] = [1 - stores_along, *stores_along].map(|side| factors[side].free.points());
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
