//! Lists the tilings that fit, the fastest first.

use xlac_ir::Target;
use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::kernel::Nest;
use xlac_ir::lir::matrix::PANEL;
use xlac_ir::lir::pipeline::SWIZZLED_BYTES;

use super::estimate::ENOUGH_STAGES;
use super::gemm::Gemm;
use super::tiling::{Tiled, Tiling};
use crate::schedule::common::arithmetic::power_above;
use crate::schedule::common::cost::{Candidate, Search, fastest};
use crate::schedule::gpu::budget::Budget;
use crate::schedule::gpu::mma::WARP;
use crate::schedule::gpu::traffic::Traffic;

const ROWS: [i64; 2] = [128, 64];
const COLUMNS: [i64; 7] = [256, 192, 128, 64, 32, 16, 8];
/// How blocks work together: the side whose tiles they share, and the parts of K.
const CLUSTERS: [(Option<usize>, i64); 6] = [(None, 1), (Some(1), 1), (Some(0), 1), (None, 2), (None, 4), (None, 8)];
/// How many a tuner measures.
const WIDE_SEARCH: usize = 10;

/// The fewest steps of a part of K that repay a block: if the tensor cores read the operands as they lie, and if threads expand one.
const SPLIT_STEPS: [i64; 2] = [2, 4];

const MAX_STAGES: i64 = 8;
/// A tile of at least this many steps gains more from another stage than from staging all its results at once.
const LONG_TILE: i64 = 32;
/// Shared memory for a block's barriers, and what the card keeps for each further block.
const RESERVED_BYTES: i64 = 1024;

/// The best first. None if the copy engine cannot feed the nest.
pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Tiling>> {
    let mut all = if budget.threads.is_none() { tilings(traffic, None) } else { Vec::new() };
    all.truncate(if search == Search::Wide { WIDE_SEARCH } else { 1 });
    all
}

/// The best tiling for all of some nests that share a launch, and each get the share of the device that they have of the traffic.
/// Each runs the `prologue`.
pub fn side_by_side(nests: &[Traffic], prologue: Option<&Nest>) -> Option<Candidate<Tiling>> {
    let bytes = |traffic: &Traffic| Some(Gemm::of(traffic, None)?.memory_bytes);
    let total: i64 = nests.iter().map(bytes).sum::<Option<_>>()?;
    let of_share = |traffic: &Traffic| {
        let share = |whole: u32| (i64::from(whole) * bytes(traffic).unwrap_or(0) / total).max(1) as u32;
        let Target { cores, bytes_per_ns, matrix_flops_per_ns: flops, .. } = *traffic.target;
        let (cores, bytes_per_ns, matrix_flops_per_ns) = (share(cores), share(bytes_per_ns), share(flops));
        let target = Target { cores, bytes_per_ns, matrix_flops_per_ns, ..traffic.target.clone() };
        tilings(&Traffic { target: &target, nest: traffic.nest, streams: traffic.streams.clone() }, prologue)
    };
    let each: Vec<_> = nests.iter().map(of_share).collect();
    let for_all = |&Candidate { schedule, .. }: &Candidate<Tiling>| {
        let mut times = each.iter().map(|own| own.iter().find(|own| own.schedule == schedule));
        Some(Candidate { schedule, seconds: times.try_fold(0.0, |most, own| Some(own?.seconds.max(most)))? })
    };
    fastest(each[0].iter().filter(|candidate| candidate.schedule.helpers == 0).filter_map(for_all))
}

/// The best first.
fn tilings(traffic: &Traffic, prologue: Option<&Nest>) -> Vec<Candidate<Tiling>> {
    let Some(gemm) = Gemm::of(traffic, prologue) else { return Vec::new() };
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
            other.length.is_none() && other.free.points() > self.tiling.tile[1 - shared]
        };
        // Sums of 8-bit floats are less accurate than any number of totals.
        let runs = self.run_steps().filter(|_| self.gemm.dtype.bits() > 8).map_or(1, |run| self.steps() / run);
        // Streamed weights want blocks that wait at different times. Multicast ties two together, and so does a block
        // with two warpgroups that expand them.
        let is_lockstep =
            self.gemm.thin_side().is_some() && (self.sharers() > 1 || self.is_busy_computing() && self.consumers() > 1);
        let suits = self.has_enough_registers()
            && !is_lockstep
            && (self.gemm.prologue.is_none() || self.gemm.thin_side() == Some(1) && !is_persistent)
            && is_persistent == (self.tiling.helpers > 0)
            && self.cluster() <= cores
            && self.tiling.multicast.is_none_or(is_even)
            && (self.tiling.split_k == 1
                || !is_persistent && self.steps() >= SPLIT_STEPS[usize::from(self.is_busy_computing())])
            && runs <= SERIAL_TERMS;

        self.tiling.staged_chunks = is_persistent.into();
        let budget = i64::from(self.target.scratch_bytes) / self.resident_blocks() - RESERVED_BYTES;
        let stages_beside = |chunks: i64| {
            ((budget - self.prologue_layout().bytes() - chunks * self.chunk_bytes()) / self.stage_bytes).min(MAX_STAGES)
        };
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
}
