//! The sizes of a schedule, and all that follows from them: threads, registers and shared memory.

use std::fmt;

use xlac_ir::lir::matrix::{PANEL, WARPGROUP_WARPS};
use xlac_ir::lir::pipeline::SWIZZLED_BYTES;
use xlac_ir::{DType, Target};

use super::gemm::Gemm;
use super::layout::{CHUNK_BYTES, Layout};
use super::window::Window;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::gpu::mma::{WARP, WARPGROUP_ROWS, WARPGROUP_THREADS};

/// The registers that a consumer needs besides those of matrices.
const SPARE_REGISTERS: i64 = 32;
/// What it needs beyond those to compute an operand.
const WORKING_REGISTERS: i64 = 16;
const MAX_RESIDENT_BLOCKS: i64 = 4;
const SMALL_STAGING_BYTES: i64 = 8 << 10;
/// What the epilogue needs.
const HELPER_REGISTERS: i64 = 72;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// Whether the nest's second factor is the left operand.
    pub swapped: bool,
    /// The rows and columns of a block's tile of each sum.
    pub tile: [i64; 2],
    /// The part of K that one step takes.
    pub tile_k: i64,
    /// The steps whose tiles the ring holds.
    pub stages: i64,
    /// The side whose tiles two blocks share. Each copies half, for both.
    pub multicast: Option<usize>,
    /// How many blocks share the K of a tile.
    pub split_k: i64,
    /// The chunks of results that can wait for the epilogue of a persistent block. Zero if a block has one tile.
    pub staged_chunks: i64,
    /// The warpgroups of a persistent block beside the consumers. The last warp is the producer's, and the rest run the
    /// epilogue.
    pub helpers: i64,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { swapped, tile: [m, n], tile_k, stages, multicast, split_k, staged_chunks, helpers } = *self;
        write!(
            f,
            "warp-specialised gemm tile={m}x{n}x{tile_k}{} stages={stages}",
            if swapped { " swapped" } else { "" }
        )?;
        multicast.map_or(Ok(()), |side| write!(f, " multicast={}", ["left", "right"][side]))?;
        match staged_chunks {
            0 => write!(f, " split_k={split_k}"),
            _ => write!(f, " persistent staged_chunks={staged_chunks} helpers={helpers}"),
        }
    }
}

/// A window's tile in each stage of the ring.
#[derive(Clone)]
pub struct Piece {
    pub side: usize,
    pub operand: usize,
    pub window: Window,
    pub layout: Layout,
    /// In bytes, from the start of the stage.
    pub offset: i64,
}

#[derive(Clone)]
pub struct Tiled<'a> {
    pub gemm: Gemm<'a>,
    pub tiling: Tiling,
    pub target: &'a Target,
    pub pieces: Vec<Piece>,
    pub stage_bytes: i64,
}

impl<'a> Tiled<'a> {
    pub fn new(gemm: &Gemm<'a>, tiling: Tiling, target: &'a Target) -> Self {
        let gemm = if tiling.swapped { gemm.swapped() } else { gemm.clone() };
        let (mut pieces, mut stage_bytes) = (Vec::new(), 0);
        for side in 0..if gemm.prologue.is_some() { 1 } else { 2 } {
            for (operand, found) in gemm.sides[side].operands.iter().enumerate() {
                for window in &found.windows {
                    let layout = window.layout([tiling.tile[side], tiling.tile_k]);
                    pieces.push(Piece { side, operand, window: window.clone(), layout, offset: stage_bytes });
                    stage_bytes += layout.bytes();
                }
            }
        }
        Self { gemm, tiling, target, pieces, stage_bytes }
    }

    pub fn is_persistent(&self) -> bool {
        self.tiling.staged_chunks > 0
    }

    // Tiles and steps.

    /// The blocks that copy tiles for each other.
    pub fn sharers(&self) -> i64 {
        1 + i64::from(self.tiling.multicast.is_some())
    }

    pub fn cluster(&self) -> i64 {
        self.sharers() * self.tiling.split_k
    }

    /// The points of each side that a cluster takes at once.
    pub fn span(&self) -> [i64; 2] {
        [0, 1].map(|side| self.tiling.tile[side] * if self.tiling.multicast == Some(1 - side) { 2 } else { 1 })
    }

    /// How many such spans each side has, at most.
    pub fn spans(&self) -> [i64; 2] {
        [0, 1].map(|side| ceil_div(self.gemm.sides[side].free.points(), self.span()[side]))
    }

    /// The work items of all clusters. If a side's length varies, the batches are taken to share its points.
    pub fn items(&self) -> i64 {
        let ([left, right], batches) = (self.spans(), self.gemm.batch.points());
        match self.gemm.sides.iter().position(|side| side.length.is_some()) {
            Some(side) => ([left, right][side] + batches / 2) * [right, left][side],
            None => batches * left * right,
        }
    }

    pub fn blocks(&self) -> i64 {
        let most = if self.is_persistent() { i64::from(self.target.cores) / self.cluster() } else { i64::MAX };
        // A cluster that sums columns keeps to one span of them.
        let together = if self.gemm.column_sums.is_empty() { 1 } else { self.spans()[self.gemm.stores_along] };
        self.items().min((most / together).max(1) * together) * self.cluster()
    }

    /// How many rows of subtotals the sums of columns have.
    pub fn subtotals(&self) -> i64 {
        let fast = self.gemm.stores_along;
        self.blocks() / (self.spans()[fast] * self.span()[fast] / self.tiling.tile[fast]) * self.epilogue_warps()
    }

    /// The most steps along K of one block.
    pub fn steps(&self) -> i64 {
        ceil_div(self.gemm.k.points(), self.tiling.tile_k * self.tiling.split_k)
    }

    /// The part of K that those steps cover.
    pub fn block_k(&self) -> i64 {
        self.steps() * self.tiling.tile_k
    }

    /// The steps after which the accumulators are added to totals, if they ever are.
    pub fn run_steps(&self) -> Option<i64> {
        Some((self.gemm.run / self.tiling.tile_k).max(1)).filter(|&run| run < self.steps())
    }

    // Threads and registers.

    pub fn consumers(&self) -> i64 {
        self.tiling.tile[0] / WARPGROUP_ROWS
    }

    pub fn consumer_warps(&self) -> i64 {
        self.consumers() * WARPGROUP_WARPS
    }

    pub fn consumer_threads(&self) -> i64 {
        self.consumers() * WARPGROUP_THREADS
    }

    pub fn epilogue_warps(&self) -> i64 {
        (self.tiling.helpers * WARPGROUP_WARPS - 1).max(0)
    }

    pub fn threads(&self) -> i64 {
        (self.consumer_warps() + self.epilogue_warps() + 1) * WARP
    }

    /// A small block leaves room for another: of its own launch, or of the next, which can then start its copies.
    pub fn resident_blocks(&self) -> i64 {
        if self.tiling.tile[1] > WARPGROUP_ROWS || self.is_persistent() {
            return 1;
        }
        let each = self.threads() * (self.consumer_registers() + WORKING_REGISTERS);
        let wanted = if self.is_busy_computing() { ceil_div(self.blocks(), self.target.cores.into()) } else { 2 };
        wanted.clamp(2, MAX_RESIDENT_BLOCKS).min(i64::from(self.target.core_registers) / each).max(1)
    }

    /// Threads that compute an operand for few columns need the company of other blocks to hide their latency.
    pub fn is_busy_computing(&self) -> bool {
        let Gemm { sides: [left, right], k, .. } = &self.gemm;
        left.is_in_registers() && right.free.points() < PANEL && k.points() > self.tiling.tile_k
    }

    pub fn consumer_registers(&self) -> i64 {
        let accumulators = self.gemm.sums.len() as i64 * self.tiling.tile[1] / 2;
        let computed = self.gemm.sides[0].operands.iter().filter(|operand| operand.in_registers).count() as i64;
        let fragments = computed * self.tiling.tile_k * self.gemm.dtype.bytes() / 8;
        accumulators * (1 + i64::from(self.run_steps().is_some())) + fragments + SPARE_REGISTERS
    }

    /// What each thread starts with.
    fn even_registers(&self) -> i64 {
        let threads = ceil_div(self.threads(), WARPGROUP_THREADS) * WARPGROUP_THREADS;
        (i64::from(self.target.core_registers) / threads).min(self.target.registers.into()) / 8 * 8
    }

    /// For consumers and for helpers, if the helpers give some of theirs up. Two warpgroups of them have none to spare.
    pub fn registers_by_role(&self) -> Option<[i64; 2]> {
        let (even, computes) = (self.even_registers(), self.gemm.sides[0].is_in_registers());
        let wanted = ceil_div(self.consumer_registers(), 8) * 8 + if computes { WORKING_REGISTERS } else { 8 };
        (self.tiling.helpers == 1 && wanted > even).then(|| [wanted, even - (wanted - even) * self.consumers()])
    }

    pub fn has_enough_registers(&self) -> bool {
        let fits =
            |[consumer, helper]: [i64; 2]| helper >= HELPER_REGISTERS && consumer <= self.target.registers.into();
        self.registers_by_role().map_or(self.consumer_registers() <= self.even_registers(), fits)
    }

    /// Whether a consumer's two rows are neighbours, so that one load serves both. Otherwise they are eight apart.
    pub fn has_adjacent_rows(&self) -> bool {
        self.gemm.sides[0].operands.iter().all(|operand| operand.in_registers && !operand.windows[0].k_major)
    }

    // Shared memory.

    /// The parts of a split K are added before they are rounded.
    pub fn staged_type(&self) -> DType {
        let node = if self.tiling.split_k > 1 { self.gemm.sums[0].node } else { self.gemm.results[0] };
        self.gemm.nest.node(node).dtype
    }

    /// The rows and columns of the results that the epilogue takes at once.
    pub fn chunk(&self) -> [i64; 2] {
        let [rows, columns] = self.tiling.tile;
        let most = if self.is_persistent() { SWIZZLED_BYTES / self.staged_type().bytes() } else { columns };
        [rows / self.tiling.split_k, columns.min(most)]
    }

    /// How many lie side by side in a tile.
    pub fn chunks(&self) -> i64 {
        self.tiling.tile[1] / self.chunk()[1]
    }

    /// Of the epilogue's vectors.
    pub fn lanes(&self) -> i64 {
        let fast = &self.gemm.sides[self.gemm.stores_along];
        let extent = fast.free.fastest().filter(|_| fast.length.is_none()).map_or(1, |(_, extent)| extent);
        (1 << extent.trailing_zeros()).min(CHUNK_BYTES / self.staged_type().bytes())
    }

    /// That of one sum in a chunk.
    pub fn staged_layout(&self) -> Layout {
        let fast = self.gemm.stores_along;
        Layout { dtype: self.staged_type(), rows: self.chunk()[1 - fast], columns: self.chunk()[fast] }
    }

    pub fn chunk_bytes(&self) -> i64 {
        self.gemm.sums.len() as i64 * self.staged_layout().bytes()
    }

    /// What a prologue makes is not in the ring: the rows of the block's first panel of K, then those of the next, and so on.
    /// A tile has more rows than a panel, and gives results for them that are never stored. Zeros follow the last panel.
    pub fn prologue_layout(&self) -> Layout {
        let (rows, panels) = (self.gemm.sides[1].free.points(), self.block_k() / PANEL);
        let rows = self.gemm.prologue.map_or(0, |_| (panels - 1) * rows + self.tiling.tile[1]);
        Layout { dtype: self.gemm.dtype, rows, columns: PANEL }
    }

    pub fn prologue_offset(&self) -> i64 {
        self.tiling.stages * self.stage_bytes
    }

    fn operand_bytes(&self) -> i64 {
        self.prologue_offset() + self.prologue_layout().bytes()
    }

    /// Where the staged results start.
    pub fn staging_offset(&self) -> i64 {
        if self.reuses_ring() { 0 } else { self.operand_bytes() }
    }

    /// Whether the results are staged where the operands were. Small ones are not, which spares a barrier.
    pub fn reuses_ring(&self) -> bool {
        !self.is_persistent() && self.tiling.split_k * self.chunk_bytes() > SMALL_STAGING_BYTES
    }

    /// Of the operands and the staged results.
    pub fn tile_bytes(&self) -> i64 {
        let staged = self.tiling.staged_chunks.max(self.tiling.split_k) * self.chunk_bytes();
        (self.staging_offset() + staged).max(self.operand_bytes())
    }
}
