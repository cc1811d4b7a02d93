//! The producer: one thread, which has the copy engine fill each free stage of the ring.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::pipeline::{Pipeline, TensorMap};
use xlac_ir::lir::{Address, Builder, Memory, Reg};

use super::Block;
use super::layout::PERIOD;
use super::tiling::{Piece, Tiled};
use super::walk::Tile;
use crate::schedule::common::arithmetic::{Arithmetic, Operand};
use crate::schedule::common::evaluate::{Indexing, variable};
use crate::schedule::gpu::queue::emit;

/// What all blocks together ask the cache for while earlier launches still run.
const PREFETCHED_BYTES: i64 = 16 << 20;

pub struct Producer<'a> {
    block: &'a Block<'a>,
    /// The number of the first piece's tensor map. Other nests may share the launch.
    first_map: u32,
}

/// The part of a piece that one block copies.
struct Share {
    multicast: bool,
    panels: i64,
    rows: i64,
}

impl<'a> Producer<'a> {
    /// Declares a tensor map for each piece.
    pub fn new(b: &mut Builder, block: &'a Block) -> Self {
        let producer = Self { block, first_map: b.program.tensor_maps.len() as u32 };
        for piece @ Piece { window, layout, .. } in &block.tiled.pieces {
            let place = block.walk.evaluator.places[window.buffer.index()];
            let Memory::Argument(argument) = place.memory else { unreachable!("the nest is in no loop") };
            let (gemm, [columns, rows]) = (&block.tiled.gemm, window.size());
            b.program.tensor_maps.push(TensorMap {
                argument,
                dtype: window.dtype,
                tf32: window.dtype == DType::F32 && gemm.sides[piece.side].operands[piece.operand].node == window.load,
                start: place.start + window.start,
                strides: [window.pitch, window.stride],
                extents: [columns, rows, window.number.bounds().1 + 1],
                tile: [layout.panel(), producer.share(piece).rows],
            });
        }
        producer
    }

    fn share(&self, piece: &Piece) -> Share {
        let (panels, rows) = (piece.layout.panels(), piece.layout.rows);
        let half = rows / 2 * piece.layout.panel() * piece.layout.dtype.bytes();
        match self.block.tiled.tiling.multicast == Some(piece.side) {
            true if panels % 2 == 0 => Share { multicast: true, panels: panels / 2, rows },
            true if rows % (2 * PERIOD) == 0 && half % 1024 == 0 => Share { multicast: true, panels, rows: rows / 2 },
            _ => Share { multicast: false, panels, rows },
        }
    }

    /// The side with more points, which is usually weights.
    fn larger(&self) -> usize {
        let sides = &self.block.tiled.gemm.sides;
        usize::from(sides[1].free.points() > sides[0].free.points())
    }

    /// Whether the places of the tiles are known while earlier launches still run.
    fn is_static(&self) -> bool {
        let Tiled { gemm, pieces, .. } = self.block.tiled;
        gemm.k_length.is_none() && pieces.iter().all(|piece| !piece.window.number.has_symbols())
    }

    /// The steps whose tiles of the larger side are copied before earlier launches have ended.
    fn early_steps(&self) -> i64 {
        let Block { tiled, walk, .. } = self.block;
        let mut larger = tiled.pieces.iter().filter(|piece| piece.side == self.larger());
        let is_settled = larger.all(|piece| walk.evaluator.places[piece.window.buffer.index()].settled);
        if is_settled && self.is_static() && !tiled.is_persistent() {
            tiled.tiling.stages.min(tiled.steps())
        } else {
            0
        }
    }

    /// What is done while earlier launches still run. The first tiles of the larger side are copied if nothing writes
    /// them. If something may, they are only brought into the cache.
    pub fn start(&self, b: &mut Builder) {
        let (Block { tiled, walk, .. }, larger, early) = (self.block, self.larger(), self.early_steps());
        if !self.is_static() {
            return;
        }
        let cached =
            if early > 0 { 0 } else { (PREFETCHED_BYTES / tiled.blocks() / tiled.stage_bytes).min(tiled.steps()) };
        walk.each_tile(b, |b, tile| {
            self.each_step(b, tile, (0, early), |b, step, copies| {
                self.expect(b, &step);
                self.copy(b, &step, copies.into_iter().filter(|copy| copy.side == larger));
            });
            // One tile of the other side brings its tensor map.
            for (side, steps) in [(1 - larger, 1), (larger, cached)] {
                self.each_step(b, tile, (0, steps), |b, _, copies| {
                    let wanted = copies.into_iter().filter(|copy| copy.side == side);
                    wanted.for_each(|TileCopy { map, at, .. }| emit(b, Pipeline::Prefetch { map, at }));
                });
            }
        });
    }

    pub fn run(&self, b: &mut Builder) {
        let (Block { walk, operands, .. }, early) = (self.block, self.early_steps());
        let cursor = operands.cursor_after(b, early);
        walk.each_tile(b, |b, tile| {
            self.each_step(b, tile, (0, early), |b, step, copies| {
                self.copy(b, &step, copies.into_iter().filter(|copy| copy.side != self.larger()));
            });
            self.each_step(b, tile, (early, tile.steps), |b, _, copies| {
                let slot = cursor.advance(b);
                operands.await_free(b, &slot);
                self.expect(b, &slot.number);
                self.copy(b, &slot.number, copies);
            });
        });
    }

    /// Has a `slot` wait for all its tiles.
    fn expect(&self, b: &mut Builder, slot: &Expr) {
        let size = |piece: &Piece| piece.layout.rows * piece.layout.columns * piece.layout.dtype.bytes();
        let (barrier, bytes) = (self.block.operands.filled(b, slot), self.block.tiled.pieces.iter().map(size).sum());
        emit(b, Pipeline::Expect { barrier, bytes });
    }

    fn copy(&self, b: &mut Builder, slot: &Expr, copies: impl IntoIterator<Item = TileCopy>) {
        let Block { tiled, memory, operands, .. } = self.block;
        for TileCopy { side, map, at, offset, multicast } in copies {
            let streaming = tiled.gemm.thin_side() == Some(1 - side) && tiled.spans()[1 - side] == 1;
            let to = Address::new(*memory, b.index(&(slot.clone() * tiled.stage_bytes + offset)));
            let barrier = operands.filled(b, slot);
            emit(b, Pipeline::Copy { map, at, to, barrier, multicast, streaming });
        }
    }

    /// Visits each step from the `first` to before the `end`, with the block's copies for it.
    fn each_step(
        &self,
        b: &mut Builder,
        tile: &Tile,
        (first, end): (i64, impl Operand),
        visit: impl FnOnce(&mut Builder, Expr, Vec<TileCopy>),
    ) {
        let (start, end) = (b.i32(first), end.reg(b, DType::I32));
        if b.as_constant(end).is_some_and(|end| end.to_int() <= first.into()) {
            return;
        }
        let Block { tiled, walk, .. } = self.block;
        let numbers: Vec<Reg> =
            tiled.pieces.iter().map(|piece| walk.locate(b, &tile.coords, &piece.window.number)).collect();
        b.for_range(start, end, 1, |b, step| {
            let step = variable(step, tiled.steps());
            let (k, mut copies) = (tile.first_k.clone() + step.clone() * tiled.tiling.tile_k, Vec::new());
            for ((map, piece), &number) in (self.first_map..).zip(&tiled.pieces).zip(&numbers) {
                let (layout, Share { multicast, panels, rows }) = (piece.layout, self.share(piece));
                let [column, row] = piece.window.element([&tile.first[piece.side], &k]);
                let own = |part: i64, whole: i64| if part < whole { walk.rank() * part } else { 0.into() };
                let (first_panel, skipped) = (own(panels, layout.panels()), own(rows, layout.rows));
                for panel in (0..panels).map(|panel| first_panel.clone() + panel) {
                    let at = [column.clone() + panel.clone() * layout.panel(), row.clone() + skipped.clone()];
                    let [column, row] = at.map(|coordinate| b.index(&coordinate));
                    let offset =
                        panel * layout.panel_bytes() + skipped.clone() * (layout.panel() * layout.dtype.bytes());
                    let (at, offset) = ([column, row, number], offset + piece.offset);
                    copies.push(TileCopy { side: piece.side, map, at, offset, multicast });
                }
            }
            visit(b, step, copies);
        });
    }
}

struct TileCopy {
    side: usize,
    map: u32,
    at: [Reg; 3],
    /// In bytes, from the start of the stage.
    offset: Expr,
    multicast: bool,
}
