//! Which tiles a block takes. Each role goes through them by itself, in the same order.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::ScalarOp;

use super::tiling::Tiled;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Point, variable};

/// The points of one side that run side by side, so that the tiles in use fit the cache.
const BAND: i64 = 2048;

pub struct Walk<'a> {
    tiled: &'a Tiled<'a>,
    pub evaluator: &'a Evaluator<'a>,
    block: Expr,
}

/// The tiles of an axis whose length varies are aligned to its end. So the first starts before zero, where copies give
/// zeros, and none reaches into another batch.
pub struct Tile {
    /// The coordinates of the batch axes, with all others at zero.
    pub coords: Vec<Expr>,
    /// The first point of each side, and of K.
    pub first: [Expr; 2],
    pub first_k: Expr,
    /// At least one.
    pub steps: Reg,
}

impl<'a> Walk<'a> {
    pub fn new(tiled: &'a Tiled, evaluator: &'a Evaluator, block: Expr) -> Self {
        Self { tiled, evaluator, block }
    }

    /// The block's place in its cluster.
    pub fn rank(&self) -> Expr {
        self.block.modulo(self.tiled.cluster())
    }

    pub fn part_of_k(&self) -> Expr {
        self.block.modulo(self.tiled.tiling.split_k)
    }

    /// For a block that sums columns: the first of those, and its number among the blocks that have the same.
    pub fn place_among_columns(&self) -> (Expr, Expr) {
        let (tiled, fast) = (self.tiled, self.tiled.gemm.stores_along);
        let (cluster, spans) = (self.block.floor_div(tiled.cluster()), tiled.spans()[fast]);
        let (first, number) = (cluster.modulo(spans) * tiled.span()[fast], cluster.floor_div(spans));
        match tiled.tiling.multicast == Some(1 - fast) {
            true => (first + self.rank() * tiled.tiling.tile[fast], number),
            false => (first, number * tiled.cluster() + self.rank()),
        }
    }

    /// The value of an expression that depends only on the batch.
    pub fn locate(&self, b: &mut Builder, coords: &[Expr], expr: &Expr) -> Reg {
        let value = self.evaluator.locate(b, &mut Point::new(coords.into(), 1), expr);
        let value = b.index(&value);
        b.convert(value, DType::I32)
    }

    pub fn each_tile(&self, b: &mut Builder, mut visit: impl FnMut(&mut Builder, &Tile)) {
        let Self { tiled, block, .. } = self;
        let (own, clusters) = (block.floor_div(tiled.cluster()), tiled.blocks() / tiled.cluster());
        if tiled.gemm.sides.iter().all(|side| side.length.is_none()) {
            let spans = tiled.spans();
            return b.stride(&own, tiled.items(), clusters, |b, item| {
                let (coords, each) = (self.batch(&item.floor_div(spans[0] * spans[1])), spans[0] * spans[1]);
                let (item, counts) = (b.index(&item.modulo(each)), spans.map(|count| b.i32(count)));
                let tile = self.tile(b, coords, item, counts, [0.into(), 0.into()]);
                visit(b, &tile);
            });
        }
        // The clusters take the items in turn, from one batch into the next.
        let first = b.index(&own);
        let next = b.var(first);
        b.repeat(tiled.gemm.batch.points(), |b, batch| {
            let coords = self.batch(&batch);
            let [left, right] = [0, 1].map(|side| match &tiled.gemm.sides[side].length {
                Some(length) => self.cover(b, &coords, length, tiled.span()[side], 0),
                None => (b.i32(tiled.spans()[side]), 0.into()),
            });
            let (first, items) = (b.get(next), b.mul(left.0, right.0));
            b.for_range(first, items, clusters, |b, item| {
                let tile = self.tile(b, coords.clone(), item, [left.0, right.0], [left.1, right.1]);
                visit(b, &tile);
                let later = b.add(item, clusters);
                b.set(next, later);
            });
            let later = b.get(next);
            let later = b.sub(later, items);
            b.set(next, later);
        });
    }

    fn batch(&self, number: &Expr) -> Vec<Expr> {
        let mut coords = vec![0.into(); self.tiled.gemm.nest.extents.len()];
        self.tiled.gemm.batch.place(number, &mut coords);
        coords
    }

    /// How many spans of `size` cover a `length`, but at `least` so many, and where the first starts.
    fn cover(&self, b: &mut Builder, coords: &[Expr], length: &Expr, size: i64, least: i64) -> (Reg, Expr) {
        let length = self.locate(b, coords, length);
        let rounded = b.add(length, size - 1);
        let count = b.map_int(ScalarOp::Div, rounded, size);
        let count = b.greatest(count, least);
        let covered = b.mul(count, size);
        (count, -variable(b.sub(covered, length), size + 1))
    }

    /// Work `item` of a batch whose sides have so many spans, from `starts` on.
    fn tile(&self, b: &mut Builder, coords: Vec<Expr>, item: Reg, counts: [Reg; 2], starts: [Expr; 2]) -> Tile {
        let Self { tiled, .. } = self;
        let (gemm, tiling) = (&tiled.gemm, tiled.tiling);
        let spans = self.in_bands(b, item, counts);
        let first = [0, 1].map(|side| {
            let own = if tiling.multicast == Some(1 - side) { self.rank() * tiling.tile[side] } else { 0.into() };
            starts[side].clone() + variable(spans[side], tiled.spans()[side]) * tiled.span()[side] + own
        });
        let (steps, first_k) = match &gemm.k_length {
            Some(length) => {
                let (steps, start) = self.cover(b, &coords, length, tiling.tile_k * tiling.split_k, 1);
                let part = b.index(&self.part_of_k());
                (steps, start + variable(b.mul(part, steps), tiling.split_k * tiled.steps()) * tiling.tile_k)
            }
            None => (b.i32(tiled.steps()), self.part_of_k() * tiled.block_k()),
        };
        Tile { coords, first, first_k, steps }
    }

    /// The span of each side. The longer side is cut into bands, each of which meets all of the other in turn.
    fn in_bands(&self, b: &mut Builder, item: Reg, counts: [Reg; 2]) -> [Reg; 2] {
        let gemm = &self.tiled.gemm;
        let long = usize::from(gemm.sides[1].free.points() > gemm.sides[0].free.points());
        let (long, band) = match gemm.sides[1 - long].free.points() {
            _ if !gemm.column_sums.is_empty() => (1 - gemm.stores_along, 1),
            ..=BAND => (long, 1),
            _ => (long, BAND / self.tiled.span()[long]),
        };
        let divide = |b: &mut Builder, dividend: Reg, divisor: Reg| {
            let operands = [dividend, divisor].map(|value| b.bitcast(value, DType::U32));
            [ScalarOp::Div, ScalarOp::Rem].map(|op| {
                let result = b.map(op, &operands);
                b.bitcast(result, DType::I32)
            })
        };
        let each = b.mul(counts[1 - long], band);
        let [number, within] = divide(b, item, each);
        let first = b.mul(number, band);
        let rest = b.sub(counts[long], first);
        let width = if band == 1 { b.i32(1) } else { b.least(rest, band) };
        let [across, along] = divide(b, within, width);
        let mut spans = [across; 2];
        spans[long] = b.add(first, along);
        spans
    }
}
