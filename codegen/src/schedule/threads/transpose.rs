//! Maps whose accesses disagree on the fast axis: tiles turn in shared memory, so that both sides stay coalesced.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{Nest, NodeId, Store};
use xlac_ir::lir::{Builder, Stmt};

use super::space::{Space, position};
use super::thread;
use crate::schedule::arithmetic::ceil_div;
use crate::schedule::evaluate::{Evaluator, Place, Point};
use crate::schedule::phase::Phase;

/// One way through a tile: neighbouring threads are neighbours in `space`.
pub struct Side {
    pub space: Space,
    /// The tile's extent: a power of two.
    pub size: i64,
    pub lanes: u32,
}

pub struct TransposePlan<'a> {
    /// The side on which the arithmetic is done.
    pub main: Side,
    pub cross: Side,
    /// The other axes.
    pub batch: Space,
    pub threads: u32,
    /// What is read and written on the cross side.
    pub cross_loads: Vec<NodeId>,
    pub cross_stores: Vec<&'a Store>,
    /// Loads of the main side that can start before the tile has turned.
    pub early_loads: Vec<NodeId>,
}

/// A thread's point, and its place in the tile along the main and the cross axis.
struct Visit {
    point: Point,
    local: [Expr; 2],
}

impl<'a> TransposePlan<'a> {
    pub fn phase(self, nest: &'a Nest) -> Phase<'a> {
        let tiles = |side: &Side| ceil_div(side.space.points(), side.size);
        let grid = [self.batch.points(), tiles(&self.cross), tiles(&self.main)];
        Phase::new(grid.iter().product(), self.threads, move |b, places, block| {
            self.tile(b, &Evaluator::new(nest, places), &delinearize(&block, &grid));
        })
    }

    fn tile(&self, b: &mut Builder, evaluator: &Evaluator, tile: &[Expr]) {
        let nest = evaluator.nest;
        let [mut main, mut cross] = [false, true].map(|crossing| self.visits(b, nest, tile, crossing));
        cross.iter_mut().for_each(|visit| evaluator.load_ahead(b, &mut visit.point, &self.cross_loads));
        main.iter_mut().for_each(|visit| evaluator.load_ahead(b, &mut visit.point, &self.early_loads));
        self.turn(b, evaluator, &self.cross_loads, &mut cross, &mut main);

        let crosses = |store: &&Store| self.cross_stores.iter().any(|other| std::ptr::eq(*other, *store));
        let leaving: Vec<NodeId> = self.cross_stores.iter().map(|store| store.values[0]).collect();
        self.turn(b, evaluator, &leaving, &mut main, &mut cross);
        let points = |visits: Vec<Visit>| visits.into_iter().map(|visit| visit.point).collect::<Vec<_>>();
        evaluator.run(b, &mut points(main), nest.stores.iter().filter(|store| !crosses(store)));
        evaluator.run(b, &mut points(cross), nest.stores.iter().filter(crosses));
    }

    fn visits(&self, b: &mut Builder, nest: &Nest, tile: &[Expr], crossing: bool) -> Vec<Visit> {
        let side = if crossing { &self.cross } else { &self.main };
        let (thread, threads) = (thread(b), i64::from(self.threads));
        let visit = |step: i64| {
            let place = position(&(thread.clone() + step * threads), side.lanes);
            let (fast, slow) = (place.modulo(side.size), place.floor_div(side.size));
            let local = if crossing { [slow, fast] } else { [fast, slow] };
            let mut coords = self.batch.vector(nest, &tile[0], 1);
            self.main.space.place(&(tile[2].clone() * self.main.size + local[0].clone()), &mut coords);
            self.cross.space.place(&(tile[1].clone() * self.cross.size + local[1].clone()), &mut coords);
            Visit { point: Point::new(coords, side.lanes), local }
        };
        (0..self.main.size * self.cross.size / (threads * i64::from(side.lanes))).map(visit).collect()
    }

    /// Computes `nodes` on one side and hands them to the other.
    fn turn(&self, b: &mut Builder, evaluator: &Evaluator, nodes: &[NodeId], from: &mut [Visit], to: &mut [Visit]) {
        let mut tiles = Vec::new();
        for &node in nodes {
            let dtype = evaluator.nest.node(node).dtype;
            let tile = Place::shared(b, dtype, self.cross.size * self.pitch(dtype));
            for visit in &mut *from {
                let value = evaluator.value(b, &mut visit.point, node);
                tile.store(b, &self.offset(visit, dtype), None, value, visit.point.lanes);
            }
            tiles.push(tile);
        }
        if !tiles.is_empty() {
            b.stmt(Stmt::Barrier);
        }
        for (&node, tile) in nodes.iter().zip(tiles) {
            for visit in &mut *to {
                let value = tile.load(b, &self.offset(visit, tile.dtype), &Guard::default(), visit.point.lanes);
                visit.point.set(node, value);
            }
        }
    }

    /// One word of padding puts the elements of a column in different banks.
    fn pitch(&self, dtype: DType) -> i64 {
        self.main.size + (4 / dtype.bytes()).max(1)
    }

    fn offset(&self, visit: &Visit, dtype: DType) -> Expr {
        visit.local[1].clone() * self.pitch(dtype) + visit.local[0].clone()
    }
}
