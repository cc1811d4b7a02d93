//! The epilogue: the element-wise work on a tile's staged results, and its stores.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Op, Write};
use xlac_ir::lir::{Builder, Var};

use super::Block;
use super::staging::Staging;
use super::walk::Tile;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Indexing, Point, lane, loads_under, operands};

/// A *batch* is the vectors that a thread has in flight together. It may take so many bytes of registers, and so many operations of code.
const BATCH_BYTES: i64 = 192;
const BATCH_OPERATIONS: i64 = 1536;

/// A thread's work on one tile.
pub struct Epilogue<'a> {
    block: &'a Block<'a>,
    tile: &'a Tile,
    /// Among those of the epilogue.
    thread: Expr,
    /// The vectors of a batch, and the batches of a chunk.
    batch: i64,
    rounds: i64,
    /// The loads that have been done already.
    loaded: Vec<(NodeId, Var)>,
}

impl<'a> Epilogue<'a> {
    /// A thread with just one vector starts its loads here, before the multiplication, which hides their latency.
    pub fn start(b: &mut Builder, block: &'a Block, tile: &'a Tile, thread: Expr) -> Self {
        let (tiled, gemm) = (block.tiled, &block.tiled.gemm);
        let ([rows, columns], lanes) = (tiled.chunk(), tiled.lanes());
        let turns = ceil_div(rows * columns / lanes, thread.bounds().1 + 1);
        let staged = gemm.sums.len() as i64 * tiled.tiling.split_k * tiled.staged_type().bytes();
        let bytes = staged + gemm.inputs.iter().map(|input| input.bytes).sum::<i64>();
        let most = (BATCH_BYTES / bytes).min(BATCH_OPERATIONS / (gemm.epilogue_operations() + 8)) / lanes;
        let rounds = ceil_div(turns, most.clamp(1, 8));

        let mut epilogue = Self { block, tile, thread, batch: ceil_div(turns, rounds), rounds, loaded: Vec::new() };
        if turns == 1 && !tiled.is_persistent() {
            let (mut point, _) = epilogue.points(b, &0.into(), &0.into()).remove(0);
            let mut loads = loads_under(gemm.nest, &operands(&gemm.nest.stores));
            loads.retain(|&load| gemm.nest.node(load).op.exprs().iter().all(|expr| !expr.has_symbols()));
            let values = block.walk.evaluator.values(b, &mut point, &loads);
            epilogue.loaded = loads.into_iter().zip(values).map(|(load, value)| (load, b.var(value))).collect();
        }
        epilogue
    }

    /// The nest's coordinates of a row and column of the tile.
    fn coords(&self, at: [Expr; 2]) -> Vec<Expr> {
        let mut coords = self.tile.coords.clone();
        for ((side, first), own) in self.block.tiled.gemm.sides.iter().zip(&self.tile.first).zip(at) {
            side.free.place(&(first.clone() + own), &mut coords);
        }
        coords
    }

    /// The row and column of vector `number` of a matrix of these `sizes`.
    fn vector(&self, number: &Expr, sizes: [i64; 2], lanes: i64) -> [Expr; 2] {
        let fast = self.block.tiled.gemm.stores_along;
        let across = ceil_div(sizes[fast], lanes);
        [0, 1].map(|side| if side == fast { number.modulo(across) * lanes } else { number.floor_div(across) })
    }

    /// The points of one `round` of a `chunk`, each with its row and column in that.
    fn points(&self, b: &mut Builder, chunk: &Expr, round: &Expr) -> Vec<(Point, [Expr; 2])> {
        let Block { tiled, walk, .. } = self.block;
        let (gemm, sizes, lanes) = (&tiled.gemm, tiled.chunk(), tiled.lanes());
        let (slow, first) = (1 - gemm.stores_along, [walk.part_of_k() * sizes[0], chunk.clone() * sizes[1]]);
        let point = |turn: i64| {
            let number = (round.clone() * self.batch + turn) * (self.thread.bounds().1 + 1) + self.thread.clone();
            let mut at = self.vector(&number, sizes, lanes);
            at[slow] = at[slow].modulo(sizes[slow]);
            let mut own = [0, 1].map(|side| first[side].clone() + at[side].clone());
            own[gemm.stores_along] = own[gemm.stores_along].clone() + lane(lanes as u32);
            // A single row has no axis that could be out of range.
            let single = (0..2).filter(|&side| gemm.sides[side].free.points() == 1);
            let exists = Guard::within(&number, sizes[0] * sizes[1] / lanes);
            let exists = single.fold(exists, |guard, side| guard.and(&Guard::within(&own[side], 1)));
            let row = self.tile.first[slow].clone() + own[slow].clone();
            let mut point = Point::new(self.coords(own), lanes as u32);
            point.mask = b.holds(&exists);
            if !gemm.column_sums.is_empty() {
                let rows = &gemm.sides[slow].free;
                (point.inside, point.limit) = (rows.axes(), exists.and(&Guard::within(&row, rows.points())));
            }
            (point, at)
        };
        (0..self.batch).map(point).collect()
    }

    /// Asks the cache for all that will be loaded, while the tile is being multiplied.
    pub fn prefetch(&self, b: &mut Builder) {
        let Block { tiled, walk, .. } = self.block;
        let (sizes, fast, thread) = (tiled.tiling.tile, tiled.gemm.stores_along, &self.thread);
        for input in tiled.gemm.inputs.iter().filter(|input| !input.offset.has_symbols()) {
            let Some(Op::Load { buffer, .. }) = input.load().map(|load| &tiled.gemm.nest.node(load).op) else {
                continue;
            };
            let line = i64::from(tiled.target.line_bytes) / input.bytes;
            b.stride(thread, sizes[1 - fast] * ceil_div(sizes[fast], line), thread.bounds().1 + 1, |b, number| {
                let coords = self.coords(self.vector(&number, sizes, line));
                let inside = walk.evaluator.inside(b, &Point::new(coords.clone(), 1), input.axes);
                b.masked(inside, |b| walk.evaluator.places[buffer.index()].prefetch(b, &input.offset.at(&coords)));
            });
        }
    }

    /// Does the stores of a `chunk` that is staged from `slot` on, and shows each point to `also`.
    pub fn finish(&self, b: &mut Builder, chunk: &Expr, slot: &Expr, also: &dyn Fn(&mut Builder, &mut Point)) {
        let Block { tiled, walk, .. } = self.block;
        let (stores, staging) = (&tiled.gemm.nest.stores, Staging::new(self.block));
        b.repeat(self.rounds, |b, round| {
            let mut points = self.points(b, chunk, &round);
            for (point, at) in &mut points {
                self.loaded.iter().for_each(|&(load, var)| point.set(load, b.get(var)));
                staging.read(b, slot, at, point);
            }
            points.iter_mut().for_each(|(point, _)| walk.evaluator.load_ahead(b, point, &operands(stores)));
            for (point, _) in &mut points {
                let stores = stores.iter().filter(|store| store.write == Write::Replace);
                // In a last turn whole warps may have no vector, and their instructions would slow the tensor cores.
                b.masked(point.mask, |b| {
                    walk.evaluator.run(b, std::slice::from_mut(point), stores);
                    also(b, point);
                });
            }
        });
    }
}
