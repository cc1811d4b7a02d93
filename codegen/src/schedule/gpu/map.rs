//! Nests whose points are independent: each thread takes a few vectors.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::Builder;

use super::budget::{Budget, USUAL_THREADS, halvings, operations_per_point};
use super::traffic::{Source, Stream, Traffic};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::arithmetic::power_above;
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::common::evaluate::native_atomic;
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Point};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::space::Space;
use std::fmt;
use xlac_ir::DType;
use xlac_ir::kernel::{Node, Op, Store, Trip, Write};
use xlac_ir::scalar::ScalarOp;

/// Bytes that a thread should have on their way from memory.
const BYTES_IN_FLIGHT: i64 = 32;

/// Operations of one thread beyond which unrolling only costs compile time.
const UNROLLED_OPERATIONS: i64 = 800;

#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    pub space: Space,
    pub threads: u32,
    pub lanes: u32,
    /// Vectors of one thread, whose loads are in flight together.
    pub unroll: i64,
}

impl Map {
    pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Self>> {
        let usual = Self::choose(traffic, budget);
        // Unrolled threads rely on the bounds checks of the axes, and a nest of one point has none.
        let unrolls = [1, 2, 4].into_iter().filter(|unroll| unroll * i64::from(usual.threads) <= usual.vectors());
        let others = unrolls.map(|unroll| (usual.lanes, unroll)).chain([(usual.lanes.div_ceil(2), usual.unroll)]);
        let sizes = search.values((usual.lanes, usual.unroll), others);
        sizes.into_iter().map(|(lanes, unroll)| Self { lanes, unroll, ..usual.clone() }.rated(traffic)).collect()
    }

    fn rated(self, traffic: &Traffic) -> Candidate<Self> {
        let mut work = traffic.work(self.tiles(), self.threads.into());
        work.cached_bytes += self.space.fastest().map_or(0.0, |(axis, _)| traffic.uncoalesced_bytes(axis));
        for stream in &traffic.streams {
            // Atomics on one element take turns in the cache.
            if let Source::Store(Store { write: Write::Combine { unique: false, .. }, .. }) = stream.source {
                work.cached_bytes += traffic.nest.points(!0) as f64 * f64::from(traffic.target.line_bytes);
            }
        }
        Candidate::new(self, &work, traffic.target)
    }

    pub fn choose(traffic: &Traffic, budget: Budget) -> Self {
        let nest = traffic.nest;
        let space = in_cache_blocks(traffic, Space::new(nest, &Traffic::order(nest.outer_axes(), traffic.dominant())));
        let points = space.points();
        let atomics = Atomics::of(traffic, &space);
        let plenty = if budget.persistent { budget.busy_threads() / 2 } else { budget.cores * budget.warp };
        let suits = |&lanes: &u32| {
            let is_wide = || traffic.is_mostly_wide(&space.any_vector(nest, lanes), lanes);
            // Threads with much to compute are better used side by side than given vectors.
            let is_long = operations_per_point(nest) * i64::from(lanes) > UNROLLED_OPERATIONS / 4;
            let plenty = if is_long { plenty.max(budget.busy_threads() / 2) } else { plenty };
            points / i64::from(lanes) >= plenty
                && (atomics == Atomics::Apart || atomics != Atomics::Narrow && is_wide())
        };
        let lanes = halvings(budget.full_lanes(traffic)).find(suits).unwrap_or(1);

        let units = ceil_div(points, lanes.into());
        let loads = traffic.major().filter(|stream| stream.load().is_some());
        // Shifted reads of one array mostly hit the same lines, so they count as one load in flight.
        let mut distinct: Vec<_> = loads.map(|stream| (stream.buffer_bytes, stream.offset, stream.bytes)).collect();
        let shifted = distinct.iter().any(|load| load.1.constant_term() != distinct[0].1.constant_term());
        if shifted {
            distinct.dedup_by_key(|load| (load.0, load.1.terms()));
        }
        let in_flight = distinct.iter().map(|load| load.2).sum::<i64>().max(1) * i64::from(lanes);
        let wish = ceil_div(BYTES_IN_FLIGHT * if budget.persistent { 2 } else { 1 }, in_flight);
        let affordable = UNROLLED_OPERATIONS / (operations_per_point(nest).max(1) * i64::from(lanes));
        let unroll = 1 << wish.min(affordable).min(units / budget.busy_threads()).clamp(1, 4).ilog2();
        let threads = budget.threads_or(power_above(units / budget.cores).clamp(units.min(128), USUAL_THREADS));
        Self { space, threads: power_above(threads) as u32, lanes, unroll }
    }

    /// One thread for each row, in blocks small enough to reach every multiprocessor. If there are plenty, a thread takes several.
    pub fn for_register_loops(traffic: &Traffic, budget: Budget) -> Candidate<Self> {
        let space = Space::new(traffic.nest, &Traffic::order(traffic.nest.outer_axes(), traffic.dominant()));
        let threads = budget.threads_or(power_above(space.points() / budget.cores / 2).min(USUAL_THREADS / 2));
        let lanes = budget.full_lanes(traffic).min(4);
        let is_plenty = space.points() / i64::from(lanes) >= 4 * budget.busy_threads();
        let lanes = if is_plenty && rows_share_work(traffic.nest) { lanes } else { 1 };
        Self { space, threads: threads as u32, lanes, unroll: 1 }.rated(traffic)
    }

    pub fn phase<'a>(&'a self, nest: &'a Nest) -> Phase<'a> {
        Phase::new(self.tiles(), self.threads, move |b, places, block| {
            let (evaluator, first) = (Evaluator::new(nest, places), self.first_vector(block, thread(b)));
            match b.holds(&Guard::within(&first, self.vectors())) {
                // One branch spares every access its mask.
                Some(inside) if self.unroll == 1 => b.when(inside, |b| {
                    let first = b.opaque(&first, self.vectors());
                    self.run_from(b, &evaluator, &first);
                }),
                _ => self.run_from(b, &evaluator, &first),
            }
        })
    }

    fn vectors(&self) -> i64 {
        ceil_div(self.space.points(), self.lanes.into())
    }

    /// A tile is what the threads of a block take at once.
    pub fn tiles(&self) -> i64 {
        ceil_div(self.vectors(), i64::from(self.threads) * self.unroll)
    }

    pub fn first_vector(&self, tile: Expr, thread: Expr) -> Expr {
        tile * (i64::from(self.threads) * self.unroll) + thread
    }

    /// Does one thread's share of a tile.
    pub fn run_from(&self, b: &mut Builder, evaluator: &Evaluator, first: &Expr) {
        let (nest, width) = (evaluator.nest, i64::from(self.threads));
        let point = |step| Point::new(self.space.vector(nest, &(first.clone() + step * width), self.lanes), self.lanes);
        evaluator.run(b, &mut (0..self.unroll).map(point).collect::<Vec<_>>(), &nest.stores);
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "threads={} unroll={} lanes={} over={}", self.threads, self.unroll, self.lanes, self.space)
    }
}

/// Whether the rows of a short register loop stop together, and repeat enough of each other's work to gain by sharing a thread.
fn rows_share_work(nest: &Nest) -> bool {
    const MAX_NODES: usize = 256;
    let (dependence, loops) = (nest.dependence(), nest.enclosing_loops());
    let stops_together = |node: &Node| !matches!(&node.op, Op::Loop(inner) if matches!(inner.trip, Trip::While(holds) if dependence[holds.index()] != 0));
    let repeated = Vec::from_iter((0..nest.nodes.len()).filter(|&id| loops[id] != 0));
    let shared = repeated.iter().filter(|&&id| dependence[id] == 0).count();
    nest.nodes.len() <= MAX_NODES && nest.nodes.iter().all(stops_together) && 6 * shared >= repeated.len()
}

/// What the atomics of a scatter mean for its vectors.
#[derive(PartialEq)]
enum Atomics {
    /// There are no atomics, or one atomic takes a whole vector.
    NoMatter,
    /// They coalesce only between threads, which vectors would spoil.
    Narrow,
    /// Each point has an index of its own. Neighbouring lanes with equal indices are merged into one atomic.
    Apart,
}

impl Atomics {
    fn of(traffic: &Traffic, space: &Space) -> Self {
        let found = traffic.streams.iter().find_map(|stream| match stream.source {
            Source::Store(Store { write: Write::Combine { combiner, unique: false }, .. }) => Some((stream, combiner)),
            _ => None,
        });
        let (Some((stream, combiner)), Some((axis, _))) = (found, space.fastest()) else { return Self::NoMatter };
        match native_atomic(combiner) {
            Some(_) if stream.indirect >> axis & 1 == 1 => Self::Apart,
            Some(ScalarOp::Add) if traffic.target.vector_atomics && combiner.parameters[0] == DType::F32 => {
                if stream.is_wide(&space.any_vector(traffic.nest, 2), 2) { Self::NoMatter } else { Self::Narrow }
            }
            _ => Self::Narrow,
        }
    }
}

/// A gather or scatter that comes back to the rows of a large table finds them cached if it takes a few columns at a
/// time.
fn in_cache_blocks(traffic: &Traffic, space: Space) -> Space {
    let Some((axis, extent)) = space.fastest() else { return space };
    let [line_bytes, cache_bytes] = [traffic.target.line_bytes, traffic.target.cache_bytes].map(i64::from);
    let revisits = |stream: &&Stream| stream.indirect != 0 && stream.total_bytes >= 2 * stream.buffer_bytes;
    let tables: Vec<_> = traffic.major().filter(revisits).filter(|stream| stream.step(axis) == 1).collect();
    let column_bytes = tables.iter().map(|table| table.buffer_bytes).sum::<i64>() / extent;
    let Some(least) = tables.iter().map(|table| line_bytes / table.bytes).max() else { return space };
    let fitting = (least..extent).step_by(least as usize).take_while(|width| width * column_bytes <= cache_bytes);
    match fitting.filter(|width| extent % width == 0).last() {
        Some(width) if extent * column_bytes > 2 * cache_bytes => space.in_cache_blocks(width),
        _ => space,
    }
}

/// The size of the block for [`in_order`].
pub fn serial_candidate(traffic: &Traffic, budget: Budget) -> Candidate<u32> {
    let work = WorkEstimate { round_trips: traffic.nest.points(!0) as f64, ..traffic.work(1, 1) };
    Candidate::new(budget.threads.unwrap_or(budget.warp) as u32, &work, traffic.target)
}

/// One thread takes the points in order, for a scatter whose collisions atomics cannot settle.
pub fn in_order(nest: &Nest, threads: u32) -> Phase<'_> {
    let space = Space::new(nest, &(0..nest.extents.len()).collect::<Vec<_>>());
    Phase::new(1, threads, move |b, places, _| {
        let mut evaluator = Evaluator::new(nest, places);
        evaluator.concurrent = false;
        let first = Guard::within(&thread(b), 1);
        let first = b.holds(&first);
        b.masked(first, |b| {
            b.repeat(space.points(), |b, unit| {
                evaluator.run(b, &mut [Point::new(space.vector(nest, &unit, 1), 1)], &nest.stores);
            });
        });
    })
}
