//! Nests whose points are independent: each thread takes a few vectors.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::Builder;

use super::space::Space;
use super::thread;
use crate::schedule::arithmetic::ceil_div;
use crate::schedule::evaluate::{Evaluator, Indexing, Point};
use crate::schedule::phase::Phase;

pub struct MapPlan {
    pub space: Space,
    pub threads: u32,
    pub lanes: u32,
    /// Vectors of one thread, whose loads are in flight together.
    pub unroll: i64,
}

impl MapPlan {
    pub fn phase(self, nest: &Nest) -> Phase<'_> {
        Phase::new(self.tiles(), self.threads, move |b, places, block| {
            let (evaluator, first) = (Evaluator::new(nest, places), self.first_vector(block, thread(b)));
            match b.holds(&Guard::within(&first, self.vectors())) {
                // One branch spares every access its mask.
                Some(inside) if self.unroll == 1 => b.when(inside, |b| {
                    let first = b.opaque(&first, self.vectors());
                    self.run_from(b, &evaluator, &first);
                }),
                _ => self.run_from(b, &evaluator, &first),
            }
        })
    }

    fn vectors(&self) -> i64 {
        ceil_div(self.space.points(), self.lanes.into())
    }

    /// A tile is what the threads of a block take at once.
    pub fn tiles(&self) -> i64 {
        ceil_div(self.vectors(), i64::from(self.threads) * self.unroll)
    }

    pub fn first_vector(&self, tile: Expr, thread: Expr) -> Expr {
        tile * (i64::from(self.threads) * self.unroll) + thread
    }

    /// Does one thread's share of a tile.
    pub fn run_from(&self, b: &mut Builder, evaluator: &Evaluator, first: &Expr) {
        let (nest, width) = (evaluator.nest, i64::from(self.threads));
        let point = |step| Point::new(self.space.vector(nest, &(first.clone() + step * width), self.lanes), self.lanes);
        evaluator.run(b, &mut (0..self.unroll).map(point).collect::<Vec<_>>(), &nest.stores);
    }
}

/// One thread takes the points in order, for a scatter whose collisions atomics cannot settle.
pub fn in_order(nest: &Nest, threads: u32) -> Phase<'_> {
    let space = Space::new(nest, &(0..nest.extents.len()).collect::<Vec<_>>());
    Phase::new(1, threads, move |b, places, _| {
        let mut evaluator = Evaluator::new(nest, places);
        evaluator.concurrent = false;
        let first = Guard::within(&thread(b), 1);
        let first = b.holds(&first);
        b.masked(first, |b| {
            b.repeat(space.points(), |b, unit| {
                evaluator.run(b, &mut [Point::new(space.vector(nest, &unit, 1), 1)], &nest.stores);
            });
        });
    })
}
