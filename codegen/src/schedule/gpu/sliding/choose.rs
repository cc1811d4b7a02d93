//! Chooses the run of a sliding window, by counting the loads that each would do.

use rustc_hash::FxHashSet;
use xlac_ir::index::{Variable, axes_of};
use xlac_ir::kernel::{AxisSet, NestBuilder, Op, Span, Write};

use super::Sliding;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::Candidate;
use crate::schedule::common::evaluate::{Place, members, reductions};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::budget::{Budget, USUAL_THREADS, halvings, operations_per_point};
use crate::schedule::gpu::traffic::{Stream, Traffic};

/// A longer reduction is better shared by a group.
const MAX_WINDOW: i64 = 512;

/// Operations that a thread's code may have.
const MAX_OPERATIONS: i64 = 2000;

/// The most by which sharing between points may shorten that code.
const MAX_SHARING: i64 = 5;

/// Results that a thread keeps in registers.
const MAX_HELD: i64 = 32;

const RUNS: [i64; 5] = [8, 7, 4, 2, 1];

/// The share of its large loads that a nest may keep, for the longer code to pay.
const LOADS_LEFT: f64 = 0.65;

/// What a load costs besides its bytes: its address and its guard.
const LOAD_OVERHEAD: i64 = 4;

#[derive(Clone, Copy)]
struct Shape {
    axis: usize,
    run: i64,
    lanes: u32,
    unrolled: AxisSet,
}

impl Sliding {
    pub fn candidate(traffic: &Traffic, places: &[Place], budget: Budget) -> Option<Candidate<Self>> {
        let (sliding, loads_left) = choose(traffic, places, budget)?;
        let threads = i64::from(sliding.threads);
        let mut work = traffic.work(ceil_div(sliding.starts.points(), threads * i64::from(sliding.lanes)), threads);
        work.cached_bytes *= loads_left;
        Some(Candidate::new(sliding, &work, traffic.target))
    }
}

/// Also gives the share of the large loads that is left.
fn choose(traffic: &Traffic, places: &[Place], budget: Budget) -> Option<(Sliding, f64)> {
    let (nest, all) = (traffic.nest, reductions(traffic.nest));
    let (inner, rows) = (nest.inner_axes(), nest.points(nest.outer_axes()));
    let (loads, stores): (Vec<&Stream>, Vec<_>) = traffic.streams.iter().partition(|stream| stream.load().is_some());
    let large: Vec<&Stream> = traffic.major().filter(|stream| stream.load().is_some()).collect();
    let is_legal = all.iter().all(|reduction| reduction.span == Span::Row && reduction.stage == 0)
        && stores.iter().all(|store| store.axes == nest.outer_axes() && store.indirect == 0)
        && nest.stores.iter().all(|store| store.write == Write::Replace);
    let may_share = large.len() as i64 * nest.points(inner) > 2 && nest.points(inner) <= MAX_WINDOW;
    if !is_legal || !may_share || rows < 2 * budget.busy_threads() || budget.persistent {
        return None;
    }

    let order = Traffic::order(nest.outer_axes(), stores.iter().copied().max_by_key(|store| store.total_bytes));
    let (space, fastest) = (Space::new(nest, &order), *order.last()?);
    if large.iter().any(|load| load.step(fastest) > 4) {
        return None;
    }
    let suits = |&lanes: &u32| {
        let coords = space.any_vector(nest, lanes);
        nest.extents[fastest] % i64::from(lanes) == 0 && stores.iter().all(|store| store.is_wide(&coords, lanes))
    };
    let widths: Vec<u32> = halvings(budget.full_lanes(traffic)).filter(suits).chain([1]).take(2).collect();
    let held = all.iter().map(|reduction| reduction.inputs.len() as i64).sum::<i64>().max(1);
    let operations = operations_per_point(nest).max(1);
    let written_out = |shape: &Shape| shape.run * i64::from(shape.lanes) * nest.points(shape.unrolled) * operations;
    let fits = |shape: &Shape| {
        let points = shape.run * i64::from(shape.lanes);
        shape.run <= if shape.axis == fastest { 1 } else { nest.extents[shape.axis] }
            && points * held <= MAX_HELD
            && written_out(shape) <= MAX_OPERATIONS * if inner == 0 { MAX_SHARING } else { 1 }
            && rows / points >= budget.busy_threads() / 2
    };
    let mut shapes = Vec::new();
    for unrolled in [inner].into_iter().chain(members(inner).map(|axis| 1 << axis).filter(|&axes| axes != inner)) {
        // Of equal shapes the first wins, and runs along a slow axis save loads that the nearest cache would miss.
        for &axis in &order {
            for &lanes in &widths {
                shapes.extend(RUNS.map(|run| Shape { axis, run, lanes, unrolled }).into_iter().filter(fits));
            }
        }
    }
    let counter = Counter { traffic, places, fastest };
    let mut rated: Vec<_> = shapes.into_iter().map(|shape| (counter.cost(shape, &loads), shape)).collect();
    rated.sort_by(|a, b| a.0.total_cmp(&b.0));
    let is_short =
        |shape: &Shape| written_out(shape) <= MAX_OPERATIONS || counter.distinct_operations(*shape) <= MAX_OPERATIONS;
    let best = rated.into_iter().map(|(_, shape)| shape).find(is_short)?;
    let plain = Shape { run: 1, unrolled: 0, ..best };
    let loads_left = counter.cost(best, &large) / counter.cost(plain, &large);
    let sliding = Sliding {
        starts: space.in_runs(best.axis, best.run),
        axis: best.axis,
        run: best.run,
        lanes: best.lanes,
        threads: budget.threads_or(USUAL_THREADS / 2) as u32,
        unrolled: Space::of(nest, best.unrolled),
        looped: Space::of(nest, inner & !best.unrolled),
    };
    (loads_left < LOADS_LEFT).then_some((sliding, loads_left))
}

struct Counter<'t, 'a> {
    traffic: &'t Traffic<'a>,
    places: &'t [Place],
    fastest: usize,
}

impl Counter<'_, '_> {
    /// The operations of a thread's points of a map, counting once those that several have in common.
    fn distinct_operations(&self, shape: Shape) -> i64 {
        let (nest, mut builder) = (self.traffic.nest, NestBuilder::default());
        for (step, lane) in (0..shape.run).flat_map(|step| (0..shape.lanes).map(move |lane| (step, lane))) {
            let mut at = axes_of(&nest.extents);
            at[shape.axis] = at[shape.axis].clone() + step;
            at[self.fastest] = at[self.fastest].clone() + i64::from(lane);
            builder.splice(nest, &at, &mut |buffer| buffer);
        }
        builder.nodes().iter().map(|node| if let Op::Map(op, _) = node.op { op.cost().into() } else { 0i64 }).sum()
    }

    /// What `loads` cost for each point of the nest, as a thread in the middle of it would do them.
    fn cost(&self, shape: Shape, loads: &[&Stream]) -> f64 {
        let (nest, lanes) = (self.traffic.nest, i64::from(shape.lanes));
        let mut vector = axes_of(&nest.extents);
        vector[self.fastest] = Space::new(nest, &[self.fastest]).any_vector(nest, shape.lanes).remove(self.fastest);
        members(shape.unrolled).for_each(|axis| vector[axis] = 0.into());
        let mut middle: Vec<i64> = nest.extents.iter().map(|extent| extent / 2).collect();
        middle[shape.axis] -= middle[shape.axis] % shape.run;
        middle[self.fastest] -= middle[self.fastest] % lanes;

        let (points, mut seen, mut total) = (shape.run * nest.points(shape.unrolled), FxHashSet::default(), 0);
        for load in loads {
            let Some(Op::Load { buffer, offset, guard }) = load.load().map(|node| &nest.node(node).op) else {
                continue;
            };
            let width = if load.is_wide(&vector, shape.lanes) { lanes } else { 1 };
            let moved = if load.axes >> self.fastest & 1 == 1 { lanes } else { 1 };
            let can_share = self.places[buffer.index()].constant && load.indirect == 0;
            for number in 0..points {
                let (mut at, mut rest) = (middle.clone(), number / shape.run);
                at[shape.axis] += number % shape.run;
                members(shape.unrolled)
                    .for_each(|axis| (at[axis], rest) = (rest % nest.extents[axis], rest / nest.extents[axis]));
                for lane in 0..moved {
                    let value_of = |found| match found {
                        Variable::Axis { id, .. } => at[id as usize] + lane * i64::from(id as usize == self.fastest),
                        Variable::Symbol { min, .. } => min,
                    };
                    let piece = width.min(moved);
                    let place = (*buffer, offset.evaluate(&value_of).div_euclid(piece));
                    let owner = (!can_share).then_some((load.load(), number));
                    if (lane == 0 || lane == moved - 1 || piece == 1)
                        && guard.evaluate(&value_of)
                        && seen.insert((place, owner))
                    {
                        total += LOAD_OVERHEAD + piece * load.bytes;
                    }
                }
            }
        }
        let extent = nest.extents[shape.axis];
        let repeated = (ceil_div(extent, shape.run) * shape.run) as f64 / extent as f64;
        repeated * total as f64 / (points * lanes) as f64
    }
}
