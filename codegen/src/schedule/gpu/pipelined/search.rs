//! Lists the tilings that fit, and estimates their times.

use xlac_ir::Target;
use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::lir::matrix::PANEL;
use xlac_ir::lir::pipeline::SWIZZLED_BYTES;

use super::gemm::Gemm;
use super::layout::CHUNK_BYTES;
use super::tiling::{Tiled, Tiling};
use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, Search, fastest, overlapped};
use crate::schedule::gpu::budget::Budget;
use crate::schedule::gpu::mma::WARP;
use crate::schedule::gpu::traffic::Traffic;

const ROWS: [i64; 2] = [128, 64];
const COLUMNS: [i64; 7] = [256, 192, 128, 64, 32, 16, 8];
/// How blocks work together: the side whose tiles they share, and the parts of K.
const CLUSTERS: [(Option<usize>, i64); 6] = [(None, 1), (Some(1), 1), (Some(0), 1), (None, 2), (None, 4), (None, 8)];
/// How many a tuner measures.
const WIDE_SEARCH: usize = 10;

const MAX_STAGES: i64 = 8;
/// With fewer, the copies' latency shows.
const ENOUGH_STAGES: i64 = 3;
/// A tile of at least this many steps gains more from another stage than from staging all its results at once.
const LONG_TILE: i64 = 32;
/// Shared memory for a block's barriers, and what the card keeps for each further block.
const RESERVED_BYTES: i64 = 1024;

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
/// What is lost with hardly any.
const STARVED_NS: f64 = 2500.0;

/// The best first. None if the copy engine cannot feed the nest.
pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Tiling>> {
    let mut all = if budget.threads.is_none() { tilings(traffic) } else { Vec::new() };
    all.truncate(if search == Search::Wide { WIDE_SEARCH } else { 1 });
    all
}

/// The best tiling for all of some nests that share a launch, and each get the share of the device that they have of the traffic.
pub fn side_by_side(nests: &[Traffic]) -> Option<Candidate<Tiling>> {
    let bytes = |traffic: &Traffic| Some(Gemm::of(traffic)?.memory_bytes);
    let total: i64 = nests.iter().map(bytes).sum::<Option<_>>()?;
    let of_share = |traffic: &Traffic| {
        let share = |whole: u32| (i64::from(whole) * bytes(traffic).unwrap_or(0) / total).max(1) as u32;
        let Target { cores, bytes_per_ns, matrix_flops_per_ns: flops, .. } = *traffic.target;
        let (cores, bytes_per_ns, matrix_flops_per_ns) = (share(cores), share(bytes_per_ns), share(flops));
        let target = Target { cores, bytes_per_ns, matrix_flops_per_ns, ..traffic.target.clone() };
        tilings(&Traffic { target: &target, nest: traffic.nest, streams: traffic.streams.clone() })
    };
    let each: Vec<_> = nests.iter().map(of_share).collect();
    let for_all = |&Candidate { schedule, .. }: &Candidate<Tiling>| {
        let mut times = each.iter().map(|own| own.iter().find(|own| own.schedule == schedule));
        Some(Candidate { schedule, seconds: times.try_fold(0.0, |most, own| Some(own?.seconds.max(most)))? })
    };
    fastest(each[0].iter().filter(|candidate| candidate.schedule.helpers == 0).filter_map(for_all))
}

/// The best first.
fn tilings(traffic: &Traffic) -> Vec<Candidate<Tiling>> {
    let Some(gemm) = Gemm::of(traffic) else { return Vec::new() };
    let mut all = Vec::new();
    for (swapped, rows) in [false, true].into_iter().flat_map(|swapped| ROWS.map(|rows| (swapped, rows))) {
        let right = &gemm.sides[usize::from(!swapped)];
        let least = if right.operands.iter().all(|operand| operand.windows[0].k_major) { 8 } else { PANEL };
        let useful = least..=power_above(right.free.points()).max(least);
        for columns in COLUMNS.into_iter().filter(|columns| {
            useful.contains(columns) && columns * gemm.sums.len() as i64 <= COLUMNS[0] && !right.is_in_registers()
        }) {
            // Narrow tiles take longer steps, which keep the barriers' share small.
            let panel = SWIZZLED_BYTES / gemm.dtype.bytes();
            let is_long = columns <= 32 && gemm.k.points() > panel && gemm.run > panel;
            let (tile, tile_k) = ([rows, columns], if is_long { 2 * panel } else { panel });
            let tiling =
                Tiling { swapped, tile, tile_k, stages: 0, multicast: None, split_k: 1, staged_chunks: 0, helpers: 0 };
            let untimed = Tiled::new(&gemm, tiling, traffic.target);
            let (ops, epilogue_ops) = untimed.operations();
            for ((multicast, split_k), helpers) in
                CLUSTERS.into_iter().flat_map(|cluster| [0, 1, 2].map(|helpers| (cluster, helpers)))
            {
                let tiled = Tiled { tiling: Tiling { multicast, split_k, helpers, ..tiling }, ..untimed.clone() };
                let timed =
                    |tiled: Tiled| Candidate { schedule: tiled.tiling, seconds: 1e-9 * tiled.ns(ops, epilogue_ops) };
                all.extend(tiled.with_memory().map(timed));
            }
        }
    }
    all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    all
}

impl Tiled<'_> {
    /// Decides whether blocks are persistent, and divides their shared memory. Nothing if the tiling does not suit.
    fn with_memory(mut self) -> Option<Self> {
        let (cores, resident) = (i64::from(self.target.cores), self.resident_blocks());
        let has_many = self.blocks() > cores * resident;
        let is_persistent = has_many && !(resident > 1 && self.is_busy_computing())
            || self.gemm.sides.iter().any(|side| side.length.is_some())
            || !self.gemm.column_sums.is_empty();
        let is_even = |shared: usize| {
            let other = &self.gemm.sides[1 - shared];
            other.length.is_none()
                && other.free.points() > self.tiling.tile[1 - shared]
                && self.gemm.thin_side().is_none()
        };
        // Sums of 8-bit floats are less accurate than any number of totals.
        let runs = self.run_steps().filter(|_| self.gemm.dtype.bits() > 8).map_or(1, |run| self.steps() / run);
        // Two warpgroups of one block wait at the same times, so they are no company for each other.
        let is_lockstep = self.is_busy_computing() && self.gemm.thin_side().is_some() && self.consumers() > 1;
        let suits = self.has_enough_registers()
            && !is_lockstep
            && is_persistent == (self.tiling.helpers > 0)
            && self.cluster() <= cores
            && self.tiling.multicast.is_none_or(is_even)
            && (self.tiling.split_k == 1 || !is_persistent && self.steps() > 1)
            && runs <= SERIAL_TERMS;

        self.tiling.staged_chunks = is_persistent.into();
        let budget = i64::from(self.target.scratch_bytes) / self.resident_blocks() - RESERVED_BYTES;
        let stages_beside = |chunks: i64| ((budget - chunks * self.chunk_bytes()) / self.stage_bytes).min(MAX_STAGES);
        if is_persistent {
            let (whole, least) = (self.chunks().max(2), (2 / self.gemm.sums.len() as i64).max(1));
            let wanted = ENOUGH_STAGES + i64::from(self.expected_steps() >= LONG_TILE);
            let chunks = (least..=whole).rfind(|&chunks| stages_beside(chunks) >= wanted).unwrap_or(least);
            let stages = stages_beside(chunks);
            let chunks = ((budget - stages * self.stage_bytes) / self.chunk_bytes()).min(2 * self.chunks());
            (self.tiling.stages, self.tiling.staged_chunks) = (stages, chunks);
        } else {
            self.tiling.stages =
                stages_beside(if self.reuses_ring() { 0 } else { self.tiling.split_k }).min(self.steps().max(2));
        }
        (suits && self.tiling.stages >= 2 && self.tile_bytes() <= budget && self.can_sum_columns()).then_some(self)
    }

    /// A thread must keep to its columns, which are numbered as the result has them.
    fn can_sum_columns(&self) -> bool {
        let (fast, clusters) = (self.gemm.stores_along, self.blocks() / self.cluster());
        self.gemm.column_sums.iter().all(|sum| {
            sum.offset == self.gemm.sides[fast].free.number()
                && self.chunk()[fast] <= WARP * self.lanes()
                && self.blocks() <= self.target.cores.into()
                && self.items() <= clusters * SERIAL_TERMS
        })
    }

    /// If the length of K varies, the batches are taken to share its points.
    fn expected_steps(&self) -> i64 {
        if self.gemm.k_length.is_some() { self.steps() / self.gemm.batch.points() + 1 } else { self.steps() }
    }

    /// Simple operations for each element of the left operands, and for each result.
    fn operations(&self) -> (f64, f64) {
        let Gemm { sides: [left, right], k, sums, .. } = &self.gemm;
        let computed =
            if left.is_in_registers() { self.gemm.operations(&[&left.free, k], &right.free) / 4 + 2 } else { 0 };
        (computed as f64, (self.gemm.epilogue_operations() + 2 * sums.len() as i64) as f64)
    }

    fn ns(&self, operand_ops: f64, epilogue_ops: f64) -> f64 {
        let (target, Tiling { tile: [m, n], tile_k, multicast, .. }) = (self.target, self.tiling);
        let (cores, sums, tiles) =
            (i64::from(target.cores), self.gemm.sums.len() as i64, self.items() * self.cluster());
        let instructions_per_ns = SUSTAINED * f64::from(target.core_instructions_per_ns);
        let flops_per_ns = f64::from(target.matrix_flops_per_ns) / cores as f64 * 2.0 / self.gemm.dtype.bytes() as f64;
        let all_bytes_per_ns = CACHE_SPEEDUP * f64::from(target.bytes_per_ns) / tiles.min(cores) as f64;
        let bytes_per_ns = all_bytes_per_ns.min(SUSTAINED * f64::from(target.core_bytes_per_ns));

        // A narrow instruction waits for its left tile to come from shared memory.
        let multiplying = (2 * m * (sums * n).max(32 + sums * n / 2) * tile_k) as f64 / flops_per_ns;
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

    /// More blocks fetch more of a thin matmul's weights ahead of time, but should leave room for those of the next launch.
    fn streaming_ns(&self) -> f64 {
        let Some(thin) = self.gemm.thin_side().filter(|_| !self.is_persistent()) else { return 0.0 };
        let (per_core, crowded_ns) = STREAMING[usize::from(self.is_busy_computing())];
        let most = per_core * f64::from(self.target.cores);
        let askers = self.blocks() / ceil_div(self.gemm.sides[thin].free.points(), self.tiling.tile[thin]);
        let is_crowded = self.blocks() as f64 > most && self.tiling.split_k > 1;
        STARVED_NS * (1.0 - askers as f64 / most).max(0.0) + if is_crowded { crowded_ns } else { 0.0 }
    }
}
