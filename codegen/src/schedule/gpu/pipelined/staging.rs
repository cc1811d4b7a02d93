//! Results pass through shared memory a chunk at a time, so that the epilogue's threads work on neighbours in memory.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::CHUNK;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Builder, Reg, Var};

use super::Block;
use super::consumer::row_and_member;
use super::layout::Layout;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Point, lane};
use crate::schedule::gpu::mma::rounded_pair;
use crate::schedule::gpu::queue::emit;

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
        if let Some(parts) = &self.block.parts {
            for (&value, skipped) in values.iter().zip(0..) {
                let (word, to) = (b.bitcast(value, DType::U32), place.address(b, &(position.clone() + skipped), 1));
                let block = b.index(owner);
                let barrier = parts.filled(b, &0.into());
                emit(b, Pipeline::Send { word, to, barrier, block });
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

    /// Gives a `point` its sums, which are `at` a row and a column of the chunk that is staged from `slot` on.
    pub fn read(&self, b: &mut Builder, slot: &Expr, at: &[Expr; 2], point: &mut Point) {
        let Block { tiled, memory, .. } = self.block;
        let (place, lanes) = (self.layout.place(b, *memory), point.lanes);
        for (number, sum) in tiled.gemm.sums.iter().enumerate() {
            let part = |part: i64| {
                let position = self.position(b, &(slot.clone() + part), number, at);
                place.load(b, &(position + lane(lanes)), &Guard::default(), lanes)
            };
            let parts: Vec<Reg> = (0..tiled.tiling.split_k).map(part).collect();
            let total = parts[1..].iter().fold(parts[0], |total, &part| b.add(total, part));
            match place.dtype.bits() {
                16 => point.set(tiled.gemm.results[number], total),
                _ => point.set_results(sum.node, &[total]),
            }
        }
    }
}
