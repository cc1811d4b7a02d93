//! Shapes for nests without reductions.

use xlac_ir::DType;
use xlac_ir::kernel::{Nest, NodeId, Store, Write};
use xlac_ir::scalar::ScalarOp;

use super::super::histogram::{HistogramPlan, Merge};
use super::super::map::MapPlan;
use super::super::space::Space;
use super::super::traffic::{SECTOR_BYTES, Source, Stream, Traffic};
use super::super::transpose::{Side, TransposePlan};
use super::{MODEST_SHARED_BYTES, Room, USUAL_THREADS, halvings, operations_per_point};
use crate::schedule::arithmetic::{ceil_div, power_above};
use crate::schedule::evaluate::{Place, native_atomic};

/// Bytes that a thread should have on their way from memory.
const BYTES_IN_FLIGHT: i64 = 32;

/// Operations of one thread beyond which unrolling only costs compile time.
const UNROLLED_OPERATIONS: i64 = 800;

/// What stays in the last-level cache while other data streams through it.
const CACHED_BYTES: i64 = 16 << 20;

/// A block repays totals of its own if it has this many updates for each.
const UPDATES_FOR_EACH_TOTAL: i64 = 4;

const LINE_BYTES: i64 = 128;

/// Fewer points than this stay in the cache, where a strided access costs less than a barrier.
const TILED_POINTS: i64 = 4096;

/// What the atomics of a scatter mean for its vectors.
#[derive(PartialEq)]
enum Atomics {
    /// There are none, or one takes a whole vector.
    NoMatter,
    /// They coalesce only between threads, which vectors would spoil.
    Narrow,
    /// Each point has an index of its own. The lanes of a vector that share one share an atomic.
    Apart,
}

impl Atomics {
    fn of(traffic: &Traffic, space: &Space, room: Room) -> Self {
        let found = traffic.streams.iter().find_map(|stream| match stream.source {
            Source::Store(Store { write: Write::Combine { combiner, unique: false }, .. }) => Some((stream, combiner)),
            _ => None,
        });
        let (Some((stream, combiner)), Some((axis, _))) = (found, space.fastest()) else { return Self::NoMatter };
        match native_atomic(combiner) {
            Some(_) if stream.indirect >> axis & 1 == 1 => Self::Apart,
            Some(ScalarOp::Add) if room.vector_atomics && combiner.parameters[0] == DType::F32 => {
                if stream.is_wide(&space.any_vector(traffic.nest, 2), 2) { Self::NoMatter } else { Self::Narrow }
            }
            _ => Self::Narrow,
        }
    }
}

pub fn map_plan(traffic: &Traffic, room: Room) -> MapPlan {
    let nest = traffic.nest;
    let space = in_slabs(traffic, Space::new(nest, &Traffic::order(nest.outer_axes(), traffic.dominant())));
    let points = space.points();
    let atomics = Atomics::of(traffic, &space, room);
    let plenty = if room.persistent { room.busy_threads() / 2 } else { room.cores * room.warp };
    let suits = |&lanes: &u32| {
        let is_wide = || traffic.is_mostly_wide(&space.any_vector(nest, lanes), lanes);
        // Threads with much to compute are better used side by side than given vectors.
        let is_long = operations_per_point(nest) * i64::from(lanes) > UNROLLED_OPERATIONS / 4;
        let plenty = if is_long { plenty.max(room.busy_threads() / 2) } else { plenty };
        points / i64::from(lanes) >= plenty && (atomics == Atomics::Apart || atomics != Atomics::Narrow && is_wide())
    };
    let lanes = halvings(room.full_lanes(traffic)).find(suits).unwrap_or(1);

    let units = ceil_div(points, lanes.into());
    let loads = traffic.major().filter(|stream| stream.load().is_some());
    // Shifted reads of one array bring little that is new.
    let mut distinct: Vec<_> = loads.map(|stream| (stream.buffer_bytes, stream.offset, stream.bytes)).collect();
    let shifted = distinct.iter().any(|load| load.1.constant_term() != distinct[0].1.constant_term());
    if shifted {
        distinct.dedup_by_key(|load| (load.0, load.1.terms()));
    }
    let in_flight = distinct.iter().map(|load| load.2).sum::<i64>().max(1) * i64::from(lanes);
    let wish = ceil_div(BYTES_IN_FLIGHT * if room.persistent { 2 } else { 1 }, in_flight);
    let affordable = UNROLLED_OPERATIONS / (operations_per_point(nest).max(1) * i64::from(lanes));
    let unroll = 1 << wish.min(affordable).min(units / room.busy_threads()).clamp(1, 4).ilog2();
    let threads = room.threads_or(power_above(units / room.cores).clamp(units.min(128), USUAL_THREADS));
    MapPlan { space, threads: power_above(threads) as u32, lanes, unroll }
}

/// A gather or scatter that comes back to the rows of a large table finds them cached if it takes a few columns at a
/// time.
fn in_slabs(traffic: &Traffic, space: Space) -> Space {
    let Some((axis, extent)) = space.fastest() else { return space };
    let revisits = |stream: &&Stream| stream.indirect != 0 && stream.total_bytes >= 2 * stream.buffer_bytes;
    let tables: Vec<_> = traffic.major().filter(revisits).filter(|stream| stream.step(axis) == 1).collect();
    let column_bytes = tables.iter().map(|table| table.buffer_bytes).sum::<i64>() / extent;
    let Some(least) = tables.iter().map(|table| LINE_BYTES / table.bytes).max() else { return space };
    let fitting = (least..extent).step_by(least as usize).take_while(|width| width * column_bytes <= CACHED_BYTES);
    match fitting.filter(|width| extent % width == 0).last() {
        Some(width) if extent * column_bytes > 2 * CACHED_BYTES => space.in_slabs(width),
        _ => space,
    }
}

pub fn histogram_plan(traffic: &Traffic, places: &[Place], room: Room) -> Option<HistogramPlan> {
    let (nest, merge) = (traffic.nest, Merge::of(traffic.nest)?);
    let target = places[nest.stores[0].buffers[0].index()];
    let threads = room.threads_or(2 * USUAL_THREADS);
    let most = nest.points(!0) / (UPDATES_FOR_EACH_TOTAL * target.elements.max(threads));
    let blocks = most.min(2 * room.busy_threads() / threads);
    let fits = target.elements * target.dtype.bytes() <= room.shared_bytes.min(MODEST_SHARED_BYTES);
    let map = || MapPlan { threads: threads as u32, lanes: 1, unroll: 4, ..map_plan(traffic, room) };
    (fits && !room.persistent && blocks > room.cores / 8).then(|| HistogramPlan { map: map(), blocks, merge })
}

/// One thread for each row, in blocks small enough to reach every multiprocessor.
pub fn lanes_plan(traffic: &Traffic, room: Room) -> MapPlan {
    let space = Space::new(traffic.nest, &Traffic::order(traffic.nest.outer_axes(), traffic.dominant()));
    let threads = room.threads_or(power_above(space.points() / room.cores / 2).min(USUAL_THREADS / 2));
    MapPlan { space, threads: threads as u32, lanes: 1, unroll: 1 }
}

pub fn transpose_plan<'a>(traffic: &Traffic<'a>, room: Room) -> Option<TransposePlan<'a>> {
    let nest = traffic.nest;
    let plain = nest.stores.iter().all(|store| store.write == Write::Replace && !store.offset.has_symbols());
    let mut order = Traffic::order(nest.outer_axes(), traffic.dominant());
    let fastest = order.pop().filter(|_| plain && nest.points(!0) >= TILED_POINTS)?;
    let scattered = |stream: &&Stream| stream.indirect == 0 && stream.step(fastest) * stream.bytes >= SECTOR_BYTES;
    let crossing = |axis: usize| traffic.major().filter(scattered).filter(move |stream| stream.step(axis) == 1);
    let cross = order.iter().copied().max_by_key(|&axis| crossing(axis).map(|stream| stream.bytes).sum::<i64>())?;
    let turned: Vec<&Stream> = crossing(cross).collect();
    let point_bytes: i64 = turned.iter().map(|stream| stream.bytes).sum();
    order.retain(|&axis| axis != cross);
    let main = widen(nest, fastest, traffic.dominant()?, &mut order);
    let cross = widen(nest, cross, turned.first()?, &mut order);
    if main.points().min(cross.points()) < 8 {
        return None;
    }

    let threads = room.threads_or(USUAL_THREADS);
    let fitting = room.shared_bytes.min(MODEST_SHARED_BYTES) * 8 / 9 / point_bytes;
    let area = 1 << fitting.min(16 * threads).min((nest.points(!0) / room.cores).max(4 * threads)).max(1).ilog2();
    let padded = |side: &Space, size: i64| ceil_div(side.points(), size) * size;
    let sizes = (3..=8).map(|power| 1 << power).filter(|size| area >= threads && area / size >= 8);
    // Short runs waste memory's lines, and tiles that overhang waste threads.
    let cost = |&size: &i64| {
        let short = |side: &Space, size: i64| 64 + 512 / size.min(side.points());
        padded(&main, size) * padded(&cross, area / size) * (short(&main, size) + short(&cross, area / size))
    };
    let main_size = sizes.min_by_key(cost)?;
    let side = |space: Space, size: i64, streams: Vec<&Stream<'a>>| {
        let own = Traffic { nest, streams: streams.into_iter().copied().collect() };
        let suits = |&lanes: &u32| {
            let fits = i64::from(lanes) <= size.min(area / threads) && space.points() % i64::from(lanes) == 0;
            fits && own.is_mostly_wide(&space.any_vector(nest, lanes), lanes)
        };
        Side { lanes: halvings(room.full_lanes(&own)).find(suits).unwrap_or(1), space, size }
    };
    let straight: Vec<&Stream> = traffic.major().filter(|stream| stream.step(fastest) <= 1).collect();
    let early_loads: Vec<NodeId> =
        straight.iter().filter(|stream| !stream.offset.has_symbols()).filter_map(|stream| stream.load()).collect();
    let store = |stream: &&Stream<'a>| if let Source::Store(store) = stream.source { Some(store) } else { None };
    Some(TransposePlan {
        cross_loads: turned.iter().filter_map(|stream| stream.load()).collect(),
        cross_stores: turned.iter().filter_map(store).collect(),
        main: side(main, main_size, straight),
        cross: side(cross, area / main_size, turned),
        batch: Space::new(nest, &order),
        threads: threads as u32,
        early_loads,
    })
}

/// One side of a tile: `axis` and, while that is short, the `spare` axes along which `stream` runs on from it.
fn widen(nest: &Nest, axis: usize, stream: &Stream, spare: &mut Vec<usize>) -> Space {
    let mut side = Space::new(nest, &[axis]);
    while side.points() * stream.bytes < LINE_BYTES
        && let Some(next) = spare.iter().position(|&other| stream.step(other) == side.points())
    {
        side = Space::new(nest, &[spare.remove(next)]).then(&side);
    }
    side
}
