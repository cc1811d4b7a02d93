//! The resource budget: the part of the device that a nest is scheduled for.

use xlac_ir::Target;
use xlac_ir::kernel::Nest;

use super::traffic::Traffic;
use crate::schedule::common::arithmetic::{ceil_div, power_above};

pub const USUAL_THREADS: i64 = 256;

/// The sizes of block that a tuner tries.
pub const BLOCK_SIZES: [i64; 3] = [128, 256, 512];

/// Shared memory that a nest may use without crowding out other blocks.
pub const MODEST_SHARED_BYTES: i64 = 36 << 10;

/// A loop whose nests have no more points than this runs in one block, whose barriers are far cheaper than a grid's.
const ONE_BLOCK_POINTS: i64 = 16 << 10;

/// The largest buffer of which each block of a looping grid keeps its own copy.
const REPLICATED_BYTES: i64 = 512;

/// What aligning a block's shared arrays may waste.
const ALIGNMENT_BYTES: i64 = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub warp: i64,
    pub cores: i64,
    pub vector_bytes: i64,
    pub shared_bytes: i64,
    /// The most threads of a block, and how many keep one core busy.
    pub most_threads: i64,
    pub core_threads: i64,
    /// The size of a block, if other nests share the launch.
    pub threads: Option<i64>,
    /// Each core runs just one block, which takes its share of every phase in turn.
    pub persistent: bool,
}

impl Budget {
    pub fn whole(target: &Target) -> Self {
        Self {
            warp: target.warp().into(),
            cores: target.cores.into(),
            vector_bytes: target.vector_bytes.into(),
            shared_bytes: target.scratch_bytes.into(),
            most_threads: target.block_threads.into(),
            core_threads: target.busy_threads.into(),
            threads: None,
            persistent: false,
        }
    }

    /// For nests that share a launch, which would each like blocks of one of the `wishes`.
    pub fn shared_by(self, wishes: impl Iterator<Item = i64>) -> Self {
        let threads = wishes.max().map(|most| most.min(2 * USUAL_THREADS));
        Self { threads, shared_bytes: self.shared_bytes.min(MODEST_SHARED_BYTES), ..self }
    }

    /// For a loop around `nests`.
    pub fn for_loop(self, nests: &[&Nest]) -> Self {
        let points = nests.iter().map(|nest| nest.points(!0)).max().unwrap_or(1);
        let threads = power_above(ceil_div(points, 2)).clamp(self.warp, 2 * USUAL_THREADS);
        let cores = if points <= ONE_BLOCK_POINTS { 1 } else { ceil_div(points, 4 * threads).min(self.cores) };
        let shared_bytes = (self.shared_bytes / 4).min(MODEST_SHARED_BYTES);
        Self { cores, threads: Some(threads), shared_bytes, persistent: true, ..self }
    }

    /// For the block of a parallel region, whose `target` it is.
    pub fn one_block(target: &Target, threads: i64) -> Self {
        Self { threads: Some(threads), shared_bytes: 0, persistent: true, ..Self::whole(target) }
    }

    /// The largest buffer of a loop's state to hold in shared memory, and the most for all of them.
    pub fn state_bytes(self, target: &Target) -> (i64, i64) {
        let half = i64::from(target.scratch_bytes) / 2;
        if self.cores == 1 { (half, half) } else { (REPLICATED_BYTES, half / 4) }
    }

    /// The shared memory that is left for the weights that a block of a loop keeps.
    pub fn stationary_bytes(self, target: &Target) -> i64 {
        i64::from(target.scratch_bytes) - self.state_bytes(target).1 - self.shared_bytes - ALIGNMENT_BYTES
    }

    pub fn threads_or(self, wish: i64) -> i64 {
        self.threads.unwrap_or(wish.clamp(self.warp, self.most_threads))
    }

    /// How many threads keep all the cores of the budget busy.
    pub fn busy_threads(self) -> i64 {
        self.cores * self.threads.filter(|_| self.persistent).unwrap_or(self.core_threads)
    }

    /// The lanes that give the widest of the large streams the widest access.
    pub fn full_lanes(self, traffic: &Traffic) -> u32 {
        (self.vector_bytes / traffic.major().map(|stream| stream.bytes).max().unwrap_or(4)).max(1) as u32
    }
}

/// `most`, its half, and so on down to 2.
pub fn halvings(most: u32) -> impl Iterator<Item = u32> {
    (1..=most.ilog2()).rev().map(|power| 1 << power)
}

pub fn operations_per_point(nest: &Nest) -> i64 {
    nest.operations() / nest.points(!0)
}
