//! The time that a tiling takes, by rules that were tuned on an H200.

use super::gemm::Gemm;
use super::layout::CHUNK_BYTES;
use super::tiling::{Tiled, Tiling};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::overlapped;
use crate::schedule::gpu::mma::WARP;

/// With fewer, the copies' latency shows.
pub const ENOUGH_STAGES: i64 = 3;

/// How much faster than main memory the L2 cache delivers.
const CACHE_SPEEDUP: f64 = 2.2;
/// The share of a core's peak rate of loads that it keeps up, and that of its rate of instructions with few warps.
const SUSTAINED: f64 = 0.6;
/// What handing a chunk of results to the epilogue costs.
const CHUNK_NS: f64 = 100.0;
/// What a cluster costs, each time that its size doubles.
const CLUSTER_NS: f64 = 900.0;
/// The same, if its blocks only send each other their sums.
const SENDING_NS: f64 = 50.0;
/// What it costs to start more blocks when others have ended.
const WAVE_NS: f64 = 1000.0;
/// The blocks for each core that stream weights best, and the nanoseconds that more lose: if the tensor cores read the
/// weights as they lie, and if threads expand them.
const STREAMING: [(f64, f64); 2] = [(1.5, 1500.0), (2.0, 1200.0)];
/// What is lost with hardly any: so many nanoseconds, or this share of a long stream's time.
const STARVED_NS: f64 = 2500.0;
const STARVED_SHARE: f64 = 0.25;

impl Tiled<'_> {
    /// If the length of K varies, the batches are taken to share its points.
    pub fn expected_steps(&self) -> i64 {
        if self.gemm.k_length.is_some() { self.steps() / self.gemm.batch.points() + 1 } else { self.steps() }
    }

    /// Simple operations for each element of the left operands, and for each result.
    pub fn operations(&self) -> (f64, f64) {
        let Gemm { sides: [left, right], k, sums, .. } = &self.gemm;
        let computed =
            if left.is_in_registers() { self.gemm.operations(&[&left.free, k], &right.free) / 4 + 2 } else { 0 };
        (computed as f64, (self.gemm.epilogue_operations() + 2 * sums.len() as i64) as f64)
    }

    pub fn ns(&self, operand_ops: f64, epilogue_ops: f64) -> f64 {
        let (target, Tiling { tile: [m, n], tile_k, multicast, .. }) = (self.target, self.tiling);
        let (cores, sums, tiles) =
            (i64::from(target.cores), self.gemm.sums.len() as i64, self.items() * self.cluster());
        let instructions_per_ns = SUSTAINED * f64::from(target.core_instructions_per_ns);
        let flops_per_ns = f64::from(target.matrix_flops_per_ns) / cores as f64 * 2.0 / self.gemm.dtype.bytes() as f64;
        let all_bytes_per_ns = CACHE_SPEEDUP * f64::from(target.bytes_per_ns) / tiles.min(cores) as f64;
        let bytes_per_ns = all_bytes_per_ns.min(SUSTAINED * f64::from(target.core_bytes_per_ns));

        // A narrow instruction waits for its left tile to come from shared memory.
        let multiplying = (2 * m * (sums * n).max(32 + sums * n / 2) * tile_k) as f64 / flops_per_ns;
        // The more warpgroups of a core compute an operand, the more of each other's latency they hide.
        let computers = self.consumers() * self.resident_blocks().min(ceil_div(self.blocks(), cores));
        let company = if self.is_busy_computing() { (computers as f64).sqrt() } else { 1.0 };
        let computing = (m * tile_k) as f64 * operand_ops / instructions_per_ns / company;
        let share = |side: usize| if multicast == Some(side) { 2 } else { 1 };
        let bytes: i64 = self.pieces.iter().map(|piece| piece.layout.bytes() / share(piece.side)).sum();
        // Two warpgroups take turns: one waits or computes while the other multiplies.
        let takes_turns = self.consumers() * self.resident_blocks() > 1;
        let working = if takes_turns { overlapped(multiplying, computing) } else { 1.1 * multiplying + computing };
        let stalls = if self.tiling.stages < ENOUGH_STAGES.min(self.steps()) { 1.5 } else { 1.0 };
        let summing = self.expected_steps() as f64 * overlapped(working, bytes as f64 / bytes_per_ns) * stalls;

        let is_direct = self.gemm.stores_along == 1 || self.has_adjacent_rows();
        let staging = (m * n * sums * if is_direct { 1 } else { 2 }) as f64 / instructions_per_ns;
        let slowdown = if self.tiling.helpers == 1 { 2.0 } else { 1.0 };
        // The epilogue's threads take a chunk in turns of a vector each.
        let turn = (self.epilogue_warps() * WARP * CHUNK_BYTES / self.staged_type().bytes()).max(1);
        let results = ceil_div(self.chunk()[0] * self.chunk()[1], turn) * turn;
        let finishing =
            self.chunks() as f64 * (results as f64 * epilogue_ops * slowdown / instructions_per_ns + CHUNK_NS);
        let cores = self.usable_cores();
        let busiest =
            ceil_div(tiles, cores.min(self.blocks())) as f64 * overlapped(summing + staging, finishing) + finishing;
        let meeting = if self.reuses_ring() || self.sharers() > 1 { CLUSTER_NS } else { SENDING_NS };
        let later_waves = ceil_div(self.blocks(), cores * self.resident_blocks()) - 1;
        let starting = later_waves as f64 * WAVE_NS + meeting * f64::from(self.cluster().ilog2());
        overlapped(busiest, self.gemm.memory_bytes as f64 / f64::from(target.bytes_per_ns))
            + starting
            + self.streaming_ns()
            + f64::from(target.launch_ns)
    }

    /// A cluster keeps to one group of about 16 cores. Large clusters of blocks that each fill a core leave some of those over.
    fn usable_cores(&self) -> i64 {
        let cores = i64::from(self.target.cores);
        if self.cluster() > 2 && self.resident_blocks() == 1 { cores - cores / 11 } else { cores }
    }

    /// More blocks fetch more of a thin matmul's weights ahead of time, but should leave room for those of the next launch.
    fn streaming_ns(&self) -> f64 {
        let Some(thin) = self.gemm.thin_side().filter(|_| !self.is_persistent()) else { return 0.0 };
        let (per_core, crowded_ns) = STREAMING[usize::from(self.is_busy_computing())];
        let most = per_core * f64::from(self.target.cores);
        let askers = self.blocks() / ceil_div(self.gemm.sides[thin].free.points(), self.tiling.tile[thin]);
        let is_crowded = self.blocks() as f64 > most && self.tiling.split_k > 1;
        let starved_ns =
            STARVED_NS.max(STARVED_SHARE * self.gemm.memory_bytes as f64 / f64::from(self.target.bytes_per_ns));
        starved_ns * (1.0 - askers as f64 / most).max(0.0) + if is_crowded { crowded_ns } else { 0.0 }
    }
}
