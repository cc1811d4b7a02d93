//! The epilogue. Results pass through shared memory a chunk at a time, so that threads work on neighbours in memory.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Op, Write};
use xlac_ir::lir::matrix::CHUNK;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Builder, Reg, Var};

use super::Block;
use super::consumer::row_and_member;
use super::layout::Layout;
use super::queue::emit;
use super::walk::Tile;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Indexing, Point, lane, operands};
use crate::schedule::gpu::mma::rounded_pair;

/// The vectors that a thread has in flight together may take so many bytes of registers, and so many operations of code.
const BATCH_BYTES: i64 = 192;
const BATCH_OPERATIONS: i64 = 1024;

/// Slots that each hold a chunk of every sum. With a split K, a slot has one block's part of those sums.
pub struct Staging<'a> {
    block: &'a Block<'a>,
    layout: Layout,
}

impl<'a> Staging<'a> {
    pub fn new(block: &'a Block) -> Self {
        Self { block, layout: block.tiled.staged_layout() }
    }

    /// `at` is a row and a column of the chunk.
    fn position(&self, b: &mut Builder, slot: &Expr, sum: usize, at: &[Expr; 2]) -> Expr {
        let (tiled, fast) = (self.block.tiled, self.block.tiled.gemm.stores_along);
        let start = slot.clone() * tiled.chunk_bytes() + (tiled.staging_offset() + sum as i64 * self.layout.bytes());
        self.layout.position(b, &start, &at[1 - fast], &at[fast])
    }

    /// Stages a consumer's part of one `chunk` of the `sums`.
    pub fn write(&self, b: &mut Builder, slot: &Expr, chunk: i64, sums: &[Var]) {
        let tiled = self.block.tiled;
        // A thread has two rows and two columns of each group of eight columns. Neighbours in memory go together.
        let runs: &[&[usize]] = match tiled.gemm.stores_along {
            1 => &[&[0, 1], &[2, 3]],
            _ if tiled.has_adjacent_rows() => &[&[0, 2], &[1, 3]],
            _ => &[&[0], &[1], &[2], &[3]],
        };
        let groups = tiled.chunk()[1] / CHUNK;
        for (sum, accumulators) in sums.chunks(tiled.tiling.tile[1] as usize / 2).enumerate() {
            for (group, four) in (0..groups).zip(accumulators.chunks(4).skip((chunk * groups) as usize)) {
                for run in runs {
                    let (row, member) = row_and_member(b, tiled, run[0] as i64 / 2);
                    let column = member * 2 + (group * CHUNK + run[0] as i64 % 2);
                    let position = self.position(b, slot, sum, &[row.modulo(tiled.chunk()[0]), column]);
                    let values: Vec<Reg> = run.iter().map(|&number| b.get(four[number])).collect();
                    self.store(b, &row.floor_div(tiled.chunk()[0]), &position, &values);
                }
            }
        }
    }

    /// With a split K, the values go to the block that is the `owner` of their row.
    fn store(&self, b: &mut Builder, owner: &Expr, position: &Expr, values: &[Reg]) {
        let (place, lanes) = (self.layout.place(b, self.block.memory), values.len() as u32);
        if self.block.tiled.tiling.split_k > 1 {
            for (&value, skipped) in values.iter().zip(0..) {
                let (word, to) = (b.bitcast(value, DType::U32), place.address(b, &(position.clone() + skipped), 1));
                let block = b.index(owner);
                emit(b, Pipeline::Send { word, to, block });
            }
            return;
        }
        let vector = b.pack(values);
        if place.dtype.bits() == 16 && lanes == 2 {
            let word = rounded_pair(b, vector, 0, place.dtype);
            return place.viewed_as(DType::U32).store(b, &position.floor_div(2), None, word, 1);
        }
        let vector = b.convert(vector, place.dtype);
        place.store(b, &(position.clone() + lane(lanes)), None, vector, lanes);
    }

    /// The nest's coordinates of a row and column of the tile.
    fn coords(&self, tile: &Tile, at: [Expr; 2]) -> Vec<Expr> {
        let mut coords = tile.coords.clone();
        for ((side, first), own) in self.block.tiled.gemm.sides.iter().zip(&tile.first).zip(at) {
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

    /// Asks the cache for what the epilogue of a tile will load, while the tile is being multiplied.
    pub fn prefetch_inputs(&self, b: &mut Builder, tile: &Tile, thread: &Expr) {
        let Block { tiled, walk, .. } = self.block;
        let (sizes, fast) = (tiled.tiling.tile, tiled.gemm.stores_along);
        for input in tiled.gemm.inputs.iter().filter(|input| !input.offset.has_symbols()) {
            let Some(Op::Load { buffer, .. }) = input.load().map(|load| &tiled.gemm.nest.node(load).op) else {
                continue;
            };
            let line = i64::from(tiled.target.line_bytes) / input.bytes;
            b.stride(thread, sizes[1 - fast] * ceil_div(sizes[fast], line), thread.bounds().1 + 1, |b, number| {
                let coords = self.coords(tile, self.vector(&number, sizes, line));
                let inside = walk.evaluator.inside(b, &Point::new(coords.clone(), 1), input.axes);
                b.masked(inside, |b| walk.evaluator.places[buffer.index()].prefetch(b, &input.offset.at(&coords)));
            });
        }
    }

    /// Does the stores of the chunk that is so many down and across the tile, and is staged from `slot` on. Then shows
    /// each point to `also`.
    pub fn finish(
        &self,
        b: &mut Builder,
        (tile, chunk): (&Tile, [Expr; 2]),
        slot: &Expr,
        thread: &Expr,
        also: &dyn Fn(&mut Builder, &mut Point),
    ) {
        let Block { tiled, walk, memory, .. } = self.block;
        let (gemm, sizes, place) = (&tiled.gemm, tiled.chunk(), self.layout.place(b, *memory));
        let (lanes, slow) = (tiled.lanes(), 1 - gemm.stores_along);
        let (vectors, threads) = (sizes[0] * sizes[1] / lanes, thread.bounds().1 + 1);
        let turns = ceil_div(vectors, threads);
        let staged = gemm.sums.len() as i64 * tiled.tiling.split_k * place.dtype.bytes();
        let bytes = staged + gemm.inputs.iter().map(|input| input.bytes).sum::<i64>();
        let most = (BATCH_BYTES / bytes).min(BATCH_OPERATIONS / (gemm.epilogue_operations() + 8)) / lanes;
        let rounds = ceil_div(turns, most.clamp(1, 8));
        let batch = ceil_div(turns, rounds);

        let lanes = lanes as u32;
        let point = |b: &mut Builder, turn: Expr| {
            let number = turn * threads + thread.clone();
            let mut at = self.vector(&number, sizes, lanes.into());
            at[slow] = at[slow].modulo(sizes[slow]);
            let mut own = [0, 1].map(|side| chunk[side].clone() * sizes[side] + at[side].clone());
            own[gemm.stores_along] = own[gemm.stores_along].clone() + lane(lanes);
            // A single row has no axis that could be out of range.
            let single = (0..2).filter(|&side| gemm.sides[side].free.points() == 1);
            let exists =
                single.fold(Guard::within(&number, vectors), |guard, side| guard.and(&Guard::within(&own[side], 1)));
            let row = tile.first[slow].clone() + own[slow].clone();
            let mut point = Point::new(self.coords(tile, own), lanes);
            point.mask = b.holds(&exists);
            if !gemm.column_sums.is_empty() {
                let rows = &gemm.sides[slow].free;
                (point.inside, point.limit) = (rows.axes(), exists.and(&Guard::within(&row, rows.points())));
            }
            for (number, sum) in gemm.sums.iter().enumerate() {
                let part = |part: i64| {
                    let position = self.position(b, &(slot.clone() + part), number, &at);
                    place.load(b, &(position + lane(lanes)), &Guard::default(), lanes)
                };
                let parts: Vec<Reg> = (0..tiled.tiling.split_k).map(part).collect();
                let total = parts[1..].iter().fold(parts[0], |total, &part| b.add(total, part));
                match place.dtype.bits() {
                    16 => point.set(gemm.results[number], total),
                    _ => point.set_results(sum.node, &[total]),
                }
            }
            point
        };
        b.repeat(rounds, |b, round| {
            let mut points: Vec<Point> = (0..batch).map(|turn| point(b, round.clone() * batch + turn)).collect();
            points.iter_mut().for_each(|point| walk.evaluator.load_ahead(b, point, &operands(&gemm.nest.stores)));
            for point in &mut points {
                let stores = gemm.nest.stores.iter().filter(|store| store.write == Write::Replace);
                walk.evaluator.run(b, std::slice::from_mut(point), stores);
                also(b, point);
            }
        });
    }
}
