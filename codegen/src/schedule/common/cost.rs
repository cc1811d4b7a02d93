//! The cost model. A schedule says what [`WorkEstimate`] it does, and the model turns that into seconds on a target.
//!
//! It is a roofline with latency: a launch takes as long as the slowest of its arithmetic, its memory traffic and its
//! chain of dependent loads, on the cores that its blocks reach. Every figure comes from the [`Target`].

use std::fmt;

use xlac_ir::{Execution, Target};

/// The share of the shorter of two overlapping activities that is not hidden.
const EXPOSED: f64 = 0.125;
/// Cores finish at different times, which costs about this share of a block.
const TAIL: f64 = 0.15;
/// Estimates for different families are only good to about this factor. See [`rank`].
const MARGIN: f64 = 2.0;

/// What a schedule does, summed over all its blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkEstimate {
    pub launches: i64,
    /// Of the main launch.
    pub blocks: i64,
    pub threads: i64,
    /// The largest block's share of the work, if the blocks are not equal.
    pub largest_share: Option<f64>,
    /// A CPU's vector instructions, or those of each of a GPU's threads.
    pub instructions: f64,
    /// Further instructions, which all cores share evenly whatever the blocks are.
    pub shared_instructions: f64,
    pub matrix_flops: f64,
    /// Traffic to main memory, to the last-level cache, and within a core's own cache or shared memory.
    pub memory_bytes: f64,
    pub cached_bytes: f64,
    pub scratch_bytes: f64,
    /// How often one block waits for memory, with nothing else to do.
    pub round_trips: f64,
}

impl Default for WorkEstimate {
    /// One launch of one idle block.
    fn default() -> Self {
        Self {
            launches: 1,
            blocks: 1,
            threads: 1,
            largest_share: None,
            instructions: 0.0,
            shared_instructions: 0.0,
            matrix_flops: 0.0,
            memory_bytes: 0.0,
            cached_bytes: 0.0,
            scratch_bytes: 0.0,
            round_trips: 0.0,
        }
    }
}

/// The time of two activities that run side by side.
pub fn overlapped(a: f64, b: f64) -> f64 {
    a.max(b) + EXPOSED * a.min(b)
}

impl WorkEstimate {
    /// Work that is known by the time that it takes one core.
    pub fn taking(ns: i64, target: &Target) -> Self {
        Self { instructions: ns as f64 * f64::from(target.core_instructions_per_ns), ..Self::default() }
    }

    pub fn seconds(&self, target: &Target) -> f64 {
        let on_all = self.ns_on(target.cores.into(), target);
        let running = match target.execution {
            // CPU code runs on any number of cores. It should be good on two, and not bad on many.
            Execution::Cpu => self.ns_on(2.0, target).powf(0.9) * on_all.powf(0.1),
            Execution::Gpu { .. } | Execution::Npu => on_all,
        };
        1e-9 * (running + self.launches as f64 * f64::from(target.launch_ns))
    }

    /// The least time in which one core could do all of it.
    pub fn serial_ns(&self, target: &Target) -> i64 {
        (self.compute_ns(target) + self.shared_ns(target)).max(self.traffic_ns(target)) as i64
    }

    fn compute_ns(&self, target: &Target) -> f64 {
        let matrix_rate = f64::from(target.matrix_flops_per_ns.max(1)) / f64::from(target.cores);
        self.instructions / f64::from(target.core_instructions_per_ns) + self.matrix_flops / matrix_rate
    }

    fn shared_ns(&self, target: &Target) -> f64 {
        self.shared_instructions / f64::from(target.core_instructions_per_ns)
    }

    fn traffic_ns(&self, target: &Target) -> f64 {
        (self.memory_bytes + self.cached_bytes) / f64::from(target.core_bytes_per_ns)
            + self.scratch_bytes / f64::from(target.scratch_bytes_per_ns)
    }

    fn ns_on(&self, cores: f64, target: &Target) -> f64 {
        let (blocks, threads) = (self.blocks.max(1) as f64, self.threads as f64);
        let per_core = (blocks / cores).ceil();
        let resident = (f64::from(target.busy_threads) / threads).floor().clamp(1.0, per_core);
        // Too few threads leave a core's pipelines idle. A CPU's schedules count such stalls as instructions.
        let stalls = if target.has_threads() { f64::from(target.fma_in_flight) / (resident * threads) } else { 1.0 };

        let serial = overlapped(self.compute_ns(target) * stalls.max(1.0), self.traffic_ns(target));
        let largest = serial * self.largest_share.unwrap_or(1.0 / blocks);
        let busiest_core = (serial * per_core / blocks).max(largest) + TAIL * largest + self.shared_ns(target) / cores;
        let throughput = busiest_core.max(self.memory_bytes / f64::from(target.bytes_per_ns));
        let latency = self.round_trips * f64::from(target.memory_latency_ns) * (per_core / resident).ceil();
        overlapped(throughput, latency)
    }
}

/// How many candidates a family proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// Only what may be compiled without a measurement.
    Usual,
    /// Also the neighbouring sizes, for a tuner to measure.
    Wide,
}

impl Search {
    /// `usual`, and in a wide search those of `others` that differ from it.
    pub fn values<T: PartialEq + Copy>(self, usual: T, others: impl IntoIterator<Item = T>) -> Vec<T> {
        let others = others.into_iter().filter(|&other| self == Self::Wide && other != usual);
        [usual].into_iter().chain(others).collect()
    }
}

/// A schedule, and the time that the model expects of it.
#[derive(Clone, Debug)]
pub struct Candidate<T> {
    pub schedule: T,
    pub seconds: f64,
}

impl<T> Candidate<T> {
    pub fn new(schedule: T, work: &WorkEstimate, target: &Target) -> Self {
        Self { schedule, seconds: work.seconds(target) }
    }

    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Candidate<U> {
        Candidate { schedule: wrap(self.schedule), seconds: self.seconds }
    }
}

impl<T: PartialEq> PartialEq for Candidate<T> {
    fn eq(&self, other: &Self) -> bool {
        self.schedule == other.schedule
    }
}

impl<T: fmt::Display> fmt::Display for Candidate<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (about {:.1} us)", self.schedule, self.seconds * 1e6)
    }
}

/// The fastest of some candidates of one family, whose estimates err alike. The first of equal ones wins.
pub fn fastest<T>(candidates: impl IntoIterator<Item = Candidate<T>>) -> Option<Candidate<T>> {
    candidates.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

/// Sorts the candidates of several families, the best first.
///
/// The first given is of the most specialised family that applies, and such a family applies only where it has been
/// seen to win. It therefore stays ahead of any candidate that is not expected to be [`MARGIN`] times as fast.
pub fn rank<T>(mut candidates: Vec<Candidate<T>>) -> Vec<Candidate<T>> {
    let preferred = candidates.remove(0);
    candidates.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let place = candidates.partition_point(|other| MARGIN * other.seconds < preferred.seconds);
    candidates.insert(place, preferred);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: Target = Target::SM_90;

    fn stream(blocks: i64) -> WorkEstimate {
        WorkEstimate { blocks, threads: 256, memory_bytes: 2.9e9, ..WorkEstimate::default() }
    }

    #[test]
    fn many_blocks_stream_at_the_bandwidth_of_the_device_and_one_at_that_of_a_core() {
        assert!((1e-3..1.01e-3).contains(&stream(1 << 20).seconds(&GPU)));
        assert!(stream(1).seconds(&GPU) > 2.9 / 98.0);
    }

    #[test]
    fn a_chain_of_loads_is_bound_by_latency() {
        let chain = WorkEstimate { round_trips: 1000.0, memory_bytes: 4000.0, ..WorkEstimate::default() };
        assert!((600e-6..610e-6).contains(&chain.seconds(&GPU)));
    }

    #[test]
    fn the_preferred_candidate_yields_only_to_a_much_faster_one() {
        let order = |times: [f64; 3]| {
            let candidates = (0..).zip(times).map(|(schedule, seconds)| Candidate { schedule, seconds });
            rank(candidates.collect()).iter().map(|candidate| candidate.schedule).collect::<Vec<u8>>()
        };
        assert_eq!(order([10.0, 9.0, 6.0]), [0, 2, 1]);
        assert_eq!(order([10.0, 9.0, 4.0]), [2, 0, 1]);
    }
}
