//! The producer: one thread, which has the copy engine fill each free stage of the ring.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::pipeline::{Pipeline, TensorMap};
use xlac_ir::lir::{Address, Builder, Memory, Reg};

use super::Block;
use super::layout::PERIOD;
use super::queue::emit;
use super::tiling::Piece;
use super::walk::Tile;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, variable};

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

    pub fn run(&self, b: &mut Builder) {
        let Block { tiled, walk, memory, operands } = self.block;
        let cursor = operands.cursor(b);
        let size = |piece: &Piece| piece.layout.rows * piece.layout.columns * piece.layout.dtype.bytes();
        let bytes = tiled.pieces.iter().map(size).sum();
        walk.each_tile(b, |b, tile| {
            self.each_step(b, tile, tile.steps, |b, copies| {
                let slot = cursor.advance(b);
                operands.await_free(b, &slot);
                let barrier = operands.filled(b, &slot.number);
                emit(b, Pipeline::Expect { barrier, bytes });
                for Copy { map, at, offset, multicast } in copies {
                    let to = Address::new(*memory, b.index(&(slot.number.clone() * tiled.stage_bytes + offset)));
                    emit(b, Pipeline::Copy { map, at, to, barrier, multicast });
                }
            });
        });
    }

    /// Brings the first tiles of the larger side, which are usually weights, into the cache. That is safe while earlier
    /// launches still run, even if they write them.
    pub fn prefetch(&self, b: &mut Builder) {
        let Block { tiled, walk, .. } = self.block;
        let larger = usize::from(tiled.gemm.sides[1].free.points() > tiled.gemm.sides[0].free.points());
        if tiled.gemm.k_length.is_some() || tiled.pieces.iter().any(|piece| piece.window.number.has_symbols()) {
            return;
        }
        let steps = (i64::from(tiled.target.cache_bytes) / tiled.blocks() / tiled.stage_bytes).min(tiled.steps());
        walk.each_tile(b, |b, tile| {
            // One tile of the other side brings its tensor map.
            for (side, steps) in [(1 - larger, 1), (larger, steps)] {
                let steps = b.i32(steps);
                self.each_step(b, tile, steps, |b, copies| {
                    let wanted = copies
                        .into_iter()
                        .filter(|copy| tiled.pieces[(copy.map - self.first_map) as usize].side == side);
                    wanted.for_each(|Copy { map, at, .. }| emit(b, Pipeline::Prefetch { map, at }));
                });
            }
        });
    }

    /// Visits the block's copies for each of the first `steps`.
    fn each_step(&self, b: &mut Builder, tile: &Tile, steps: Reg, visit: impl FnOnce(&mut Builder, Vec<Copy>)) {
        let Block { tiled, walk, .. } = self.block;
        let numbers: Vec<Reg> =
            tiled.pieces.iter().map(|piece| walk.locate(b, &tile.coords, &piece.window.number)).collect();
        let zero = b.i32(0);
        b.for_range(zero, steps, 1, |b, step| {
            let (k, mut copies) =
                (tile.first_k.clone() + variable(step, tiled.steps()) * tiled.tiling.tile_k, Vec::new());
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
                    copies.push(Copy { map, at: [column, row, number], offset: offset + piece.offset, multicast });
                }
            }
            visit(b, copies);
        });
    }
}

struct Copy {
    map: u32,
    at: [Reg; 3],
    /// In bytes, from the start of the stage.
    offset: Expr,
    multicast: bool,
}
