//! Chooses the tiles of an attention from the registers and shared memory that they need.

use xlac_ir::attention::{Attention, Element, Vectors};
use xlac_ir::index::{Expr, delinearize};
use xlac_ir::lir::matrix::WARP_ROWS;
use xlac_ir::{DType, Target};

use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::gpu::mma::{WARP, WARPGROUP_ROWS};
use std::fmt;

/// The registers that a thread needs besides those of matrices.
const SPARE_REGISTERS: i64 = 40;
/// What must still be left if the rows' vectors take some too.
const MARGIN_REGISTERS: i64 = 20;
/// The most arrays with a word for each column that are staged in shared memory. Others are read from main memory.
const MAX_STAGED: usize = 6;

/// Best first: rows, columns, extra stages and resident blocks.
const CANDIDATES: [[i64; 4]; 12] = [
    [64, 64, 0, 4],
    [64, 64, 1, 3],
    [64, 64, 0, 3],
    [128, 64, 1, 2],
    [128, 128, 1, 1],
    [128, 64, 1, 1],
    [128, 64, 0, 1],
    [128, 32, 0, 1],
    [64, 64, 1, 2],
    [64, 64, 0, 1],
    [64, 32, 1, 1],
    [64, 32, 0, 1],
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    rows: i64,
    columns: i64,
    extra_stages: i64,
    resident_blocks: i64,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, extra_stages, resident_blocks } = self;
        write!(f, "flash attention tile={rows}x{columns} extra_stages={extra_stages} resident_blocks={resident_blocks}")
    }
}

/// The first tile that fits, and in a wide search all that do. If none does, the smallest, as MFMA always has.
pub fn candidates(attention: &Attention, target: &Target, search: Search) -> Vec<Candidate<Tile>> {
    let tiles = CANDIDATES.map(|[rows, columns, extra_stages, resident_blocks]| Tile {
        rows,
        columns,
        extra_stages,
        resident_blocks,
    });
    let tiling = |tile| Tiling::new(attention, tile, target);
    let (mut fitting, [.., smallest]) = (tiles.into_iter().filter(|&tile| tiling(tile).suits(target)), tiles);
    if !target.has_mma() {
        return vec![Candidate::new(smallest, &tiling(smallest).work(), target)];
    }
    let usual = fitting.next().unwrap_or(smallest);
    search.values(usual, fitting).into_iter().map(|tile| Candidate::new(tile, &tiling(tile).work(), target)).collect()
}

/// A [`Tile`], with what the attention streams through it.
#[derive(Clone)]
pub struct Tiling<'a> {
    pub attention: &'a Attention,
    pub rows: i64,
    pub columns: i64,
    /// Pipeline stages beyond the least: each copy starts this many steps sooner than it must.
    pub extra_stages: i64,
    pub resident_blocks: i64,
    pub streams: Vec<Stream<'a>>,
    /// Words for each column that the formula reads, which are copied like the vectors.
    pub staged: Vec<&'a Element>,
    /// The columns' vectors of the batches that are worked on together should fit this.
    cache_bytes: i64,
    /// The most that a thread may have.
    registers: i64,
}

/// The columns' vectors, which pass through a ring of tiles in shared memory.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub vectors: &'a Vectors,
    /// Whether a product reads them, which happens a step before the weights are known.
    pub early: bool,
    /// Whether an output sums them.
    pub late: bool,
    /// Whether its tiles have a column for each vector, which is the only way that TF32 can be summed.
    pub turned: bool,
}

impl<'a> Tiling<'a> {
    pub fn new(
        attention: &'a Attention,
        Tile { rows, columns, extra_stages, resident_blocks }: Tile,
        target: &Target,
    ) -> Self {
        let mut streams: Vec<Stream> = Vec::new();
        let early = attention.products.iter().map(|[_, columns]| (columns, true));
        for (vectors, early) in early.chain(attention.outputs.iter().map(|output| (&output.values, false))) {
            let turned = !early && attention.dtype == DType::F32;
            match streams.iter_mut().find(|stream| stream.vectors == vectors && stream.turned == turned) {
                Some(stream) => stream.late |= !early,
                None => streams.push(Stream { vectors, early, late: !early, turned }),
            }
        }
        let uses = |element: &Element, axis: usize| element.offset.uses_axis(axis as u32);
        let is_word_of_column = |&(element, dtype): &(&Element, DType)| {
            dtype.bytes() == 4 && !uses(element, attention.row_axis()) && uses(element, attention.column_axis())
        };
        let staged =
            attention.loads().into_iter().filter(is_word_of_column).map(|load| load.0).take(MAX_STAGED).collect();
        let cache_bytes = target.cache_bytes.into();
        let threads = rows / WARP_ROWS * WARP * resident_blocks;
        let registers = i64::from(target.registers).min(i64::from(target.core_registers) / threads);
        Self { attention, rows, columns, extra_stages, resident_blocks, streams, staged, cache_bytes, registers }
    }

    /// As if the mask left no tile out.
    fn work(&self) -> WorkEstimate {
        let column_bytes: i64 =
            self.streams.iter().map(|stream| stream.vectors.width * self.attention.dtype.bytes()).sum();
        let columns = self.blocks() as f64 * (self.column_tiles() * self.columns) as f64;
        WorkEstimate {
            blocks: self.blocks(),
            threads: self.threads(),
            instructions: columns * self.rows as f64 * self.attention.formula.terms.len() as f64,
            matrix_flops: self.attention.operations() as f64,
            cached_bytes: columns * column_bytes as f64,
            round_trips: self.column_tiles() as f64 / (self.extra_stages + 2) as f64,
            ..WorkEstimate::default()
        }
    }

    /// The registers that a thread has left beside those that it needs.
    fn free_registers(&self) -> i64 {
        let Attention { products, outputs, .. } = self.attention;
        let sums =
            outputs.iter().map(|output| output.values.padded()).sum::<i64>() + products.len() as i64 * self.columns;
        self.registers - sums / 2 - SPARE_REGISTERS
    }

    /// Whether the rows' vectors stay in registers, which spares reading them from shared memory in each step.
    pub fn holds_rows(&self) -> bool {
        let bytes: i64 =
            self.attention.products.iter().map(|[rows, _]| rows.padded() * self.attention.dtype.bytes()).sum();
        bytes * WARP_ROWS / WARP / 4 + MARGIN_REGISTERS <= self.free_registers()
    }

    fn suits(&self, target: &Target) -> bool {
        let Attention { products, extents, dtype, .. } = self.attention;
        let rings: i64 = self.streams.iter().map(|stream| self.slots(stream) * stream.vectors.padded()).sum();
        let words = self.staged.len() as i64 * self.word_slots();
        let fixed: i64 = products.iter().map(|[rows, _]| rows.padded()).sum();
        let bytes = dtype.bytes() * (self.rows * fixed + rings * self.columns) + 4 * words * self.columns + 128;
        let is_filled = |size: i64, axis: usize| size <= WARPGROUP_ROWS || extents[axis] > WARPGROUP_ROWS;
        self.free_registers() >= 0
            && bytes * self.resident_blocks <= target.scratch_bytes.into()
            && is_filled(self.rows, self.attention.row_axis())
            && is_filled(self.columns, self.attention.column_axis())
    }

    pub fn threads(&self) -> i64 {
        self.rows / WARP_ROWS * WARP
    }

    /// The tiles of a ring: those in use, and those on their way.
    pub fn slots(&self, stream: &Stream) -> i64 {
        1 + i64::from(stream.early) + i64::from(stream.late) + self.extra_stages
    }

    pub fn word_slots(&self) -> i64 {
        3 + self.extra_stages
    }

    pub fn column_tiles(&self) -> i64 {
        ceil_div(self.attention.extents[self.attention.column_axis()], self.columns)
    }

    fn row_tiles(&self) -> i64 {
        ceil_div(self.attention.extents[self.attention.row_axis()], self.rows)
    }

    fn batch(&self) -> &[i64] {
        &self.attention.extents[..self.attention.row_axis()]
    }

    pub fn blocks(&self) -> i64 {
        self.batch().iter().product::<i64>() * self.row_tiles()
    }

    /// The coordinates of a block's first row. Under a mask a few batches run together, with their longest rows first, so
    /// that the last blocks of the launch are short.
    pub fn origin(&self, block: &Expr) -> Vec<Expr> {
        let (batches, tiles) = (self.batch().iter().product::<i64>(), self.row_tiles());
        let width: i64 = self.streams.iter().map(|stream| stream.vectors.width).sum();
        let most = self.cache_bytes / (self.attention.dtype.bytes() * width * self.column_tiles() * self.columns);
        let most = if self.attention.mask.is_some() { most } else { 1 };
        let together = (1..=most.min(batches)).rfind(|count| batches % count == 0).unwrap_or(1);
        let batch = block.floor_div(together * tiles) * together + block.modulo(together);
        let tile = block.floor_div(together).modulo(tiles);
        let backwards = self.attention.mask.as_ref().is_some_and(|mask| mask.later_rows_are_longer);
        let mut coords = delinearize(&batch, self.batch());
        coords.extend([if backwards { -tile + (tiles - 1) } else { tile } * self.rows, 0.into()]);
        coords
    }
}
