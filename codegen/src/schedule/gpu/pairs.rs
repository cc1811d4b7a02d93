//! Reductions over every pair of a row of one array and a row of another: distances, kernels, and GEMMs that no matrix
//! unit takes.
//!
//! A block takes a tile of pairs. It stages what each side contributes in shared memory, a few steps of the reduction
//! at a time, and each thread then combines a few rows with a vector of columns in registers.

use std::collections::BTreeSet;

use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{AxisSet, Nest, NodeId, Span};
use xlac_ir::lir::{Builder, Reg, Stmt};

use super::budget::{Budget, operations_per_point};
use super::reduce::{Accumulators, supply};
use super::traffic::{Source, Stream, Traffic};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::arithmetic::power_above;
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, Reduction, cascade, members, reductions};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::space::{Space, position};
use std::fmt;

/// A block is a square of threads with this side.
const SIDE: i64 = 16;
const LANES: u32 = 4;
const THREADS: i64 = SIDE * SIDE;

/// The bytes of a staged value, of which a vector is the widest load.
const STAGED_BYTES: i64 = 4;

/// With fewer rows or columns, most of a tile would be idle.
const MIN_ON_A_SIDE: i64 = 32;

/// The most arrays that a block stages.
const MAX_STAGED: usize = 4;

/// Each thread repeats the work at a point for some dozens of pairs.
const MAX_OPERATIONS: i64 = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// The rows of a block's tile. Its columns are always 64.
    rows: i64,
    /// The steps of the reduction that are staged at once, a power of two.
    steps: i64,
}

pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Tiling>> {
    let Some(mut pairs) = budget.threads.is_none().then(|| Pairs::of(traffic)).flatten() else { return Vec::new() };
    let staged: usize = pairs.sides.iter().map(|side| side.staged.len()).sum();
    let totals: usize = pairs.reductions.iter().map(|reduction| reduction.inputs.len()).sum();
    let is_wide = pairs.sides.iter().all(|side| side.space.points() >= MIN_ON_A_SIDE);
    let is_simple = staged <= MAX_STAGED && totals <= 4 && operations_per_point(traffic.nest) <= MAX_OPERATIONS;
    if !is_wide || !is_simple || pairs.blocks() < budget.cores / 4 {
        return Vec::new();
    }
    let (steps, least) = (pairs.steps.min(power_above(pairs.k.points())).max(4), pairs.sides[0].tile);
    // Twice the rows halve the loads of columns for each pair.
    let doubles = totals == 1 && pairs.blocks() >= 4 * budget.cores && pairs.sides[0].space.points() > least;
    let rated = |rows: i64| {
        pairs.sides[0].tile = rows;
        let work = traffic.work(pairs.blocks(), THREADS);
        let staged_bytes = (pairs.blocks() * (rows + least) * STAGED_BYTES) as f64 * pairs.k.points() as f64;
        // Most rounds find their loads in the cache, which answers in about half the time.
        let round_trips = ceil_div(pairs.k.points(), steps) as f64 / 2.0;
        let work = WorkEstimate { cached_bytes: staged_bytes, round_trips, ..work };
        Candidate::new(Tiling { rows, steps }, &work, traffic.target)
    };
    search.values(if doubles { 2 * least } else { least }, [least, 2 * least]).into_iter().map(rated).collect()
}

pub fn phase<'a>(traffic: &Traffic<'a>, Tiling { rows, steps }: Tiling) -> Phase<'a> {
    let mut pairs = Pairs { steps, ..Pairs::of(traffic).expect("the schedule is of this nest") };
    pairs.sides[0].tile = rows;
    pairs.phase(traffic.nest)
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pairs tile={}x{}x{} threads={THREADS}", self.rows, SIDE * i64::from(LANES), self.steps)
    }
}

/// The rows or the columns of the pairs.
struct Side {
    space: Space,
    /// The last nodes that know nothing of the other side.
    staged: Vec<NodeId>,
    /// Whether the side's memory runs along the reduction.
    k_major: bool,
    /// How many of them a block takes.
    tile: i64,
}

/// A nest of this kind, with its axes sorted.
struct Pairs<'a> {
    batch: Space,
    sides: [Side; 2],
    k: Space,
    steps: i64,
    reductions: Vec<Reduction<'a>>,
}

impl<'a> Pairs<'a> {
    /// The smallest tiles, if the nest is of this kind.
    fn of(traffic: &Traffic<'a>) -> Option<Self> {
        let (nest, reductions) = (traffic.nest, reductions(traffic.nest));
        let (inner, outer, dependence) = (nest.inner_axes(), nest.outer_axes(), nest.dependence());
        let (moving, still): (Vec<&Stream>, Vec<_>) =
            traffic.streams.iter().partition(|stream| stream.axes & inner != 0);
        let result = still.into_iter().find(|stream| matches!(stream.source, Source::Store(_)))?;
        let is_one_pass = reductions.iter().all(|reduction| reduction.span == Span::Row && reduction.stage == 0);
        if !is_one_pass || moving.iter().any(|stream| stream.load().is_none()) {
            return None;
        }
        let first = moving.iter().max_by_key(|stream| stream.total_bytes)?.axes;
        let second = moving.iter().filter(|stream| stream.axes & !first != 0).fold(0, |all, stream| all | stream.axes);
        let mut own = [first & !second & outer, second & !first & outer];
        // A vector of columns is to be stored in one piece.
        own.sort_by_key(|&axes| std::cmp::Reverse(members(axes).map(|axis| result.step(axis)).min()));

        let is_paired = |node: NodeId| own.iter().all(|axes| dependence[node.index()] & axes != 0);
        let mut needed: BTreeSet<NodeId> = reductions.iter().flat_map(|reduction| reduction.inputs).copied().collect();
        let mut staged = [Vec::new(), Vec::new()];
        while let Some(node) = needed.pop_last() {
            let (axes, fits) = (dependence[node.index()], nest.node(node).dtype.bytes() == STAGED_BYTES);
            if is_paired(node) || axes & inner != 0 && !fits && moving.iter().all(|stream| stream.load() != Some(node))
            {
                nest.node(node).op.for_each_operand(&mut |operand| _ = needed.insert(operand));
            } else if axes & inner != 0 {
                staged[usize::from(axes & own[1] != 0)].push(fits.then_some(node)?);
            }
        }
        if own.contains(&0) || staged.iter().any(Vec::is_empty) {
            return None;
        }

        let leader = |axes: AxisSet| {
            moving.iter().copied().filter(|stream| stream.axes & axes != 0).max_by_key(|stream| stream.total_bytes)
        };
        let finest = |stream: &Stream, axes| members(axes & stream.axes).map(|axis| stream.step(axis)).min();
        let mut staged = staged.into_iter();
        let sides = own.map(|axes| Side {
            space: Space::new(nest, &Traffic::order(axes, Some(result))),
            staged: staged.next().unwrap_or_default(),
            k_major: leader(axes).is_some_and(|stream| finest(stream, inner) < finest(stream, axes)),
            tile: SIDE * i64::from(LANES),
        });
        let batch = Space::new(nest, &Vec::from_iter(members(outer & !own[0] & !own[1])));
        let k = Space::new(nest, &Traffic::order(inner, leader(inner)));
        Some(Self { batch, sides, k, steps: SIDE, reductions })
    }

    fn tiles(&self) -> [i64; 3] {
        let [rows, columns] = self.sides.each_ref().map(|side| ceil_div(side.space.points(), side.tile));
        [self.batch.points(), rows, columns]
    }

    fn blocks(&self) -> i64 {
        self.tiles().iter().product()
    }

    fn phase(self, nest: &'a Nest) -> Phase<'a> {
        Phase::new(self.blocks(), THREADS as u32, move |b, places, block| {
            let corner = delinearize(&block, &self.tiles());
            let mut origin = vec![Expr::default(); nest.extents.len()];
            self.batch.place(&corner[0], &mut origin);
            let starts = [0, 1].map(|side| corner[1 + side].clone() * self.sides[side].tile);
            let arrays = self.sides.each_ref().map(|side| {
                let array = |&node| Place::shared(b, nest.node(node).dtype, self.steps * side.pitch());
                side.staged.iter().map(array).collect()
            });
            Tile { plan: &self, evaluator: Evaluator::new(nest, places), origin, starts, arrays }.run(b);
        })
    }
}

impl Side {
    /// The padding spreads the steps over the banks.
    fn pitch(&self) -> i64 {
        self.tile + i64::from(LANES)
    }
}

/// The work of one block.
struct Tile<'t, 'a> {
    plan: &'t Pairs<'a>,
    evaluator: Evaluator<'t>,
    origin: Vec<Expr>,
    starts: [Expr; 2],
    /// For each staged node of each side.
    arrays: [Vec<Place>; 2],
}

impl Tile<'_, '_> {
    fn run(&self, b: &mut Builder) {
        let (plan, evaluator, member) = (self.plan, &self.evaluator, thread(b));
        let vectors = plan.sides[0].tile / (SIDE * i64::from(LANES));
        let row_vectors: Vec<Expr> = (0..vectors).map(|number| member.floor_div(SIDE) + number * SIDE).collect();
        let columns = position(&member.modulo(SIDE), LANES);
        let rows = row_vectors
            .iter()
            .flat_map(|vector| (0..LANES).map(|lane| vector.clone() * LANES.into() + i64::from(lane)));
        let rows: Vec<Expr> = rows.collect();
        let point = |row: &Expr, step: &Expr| Point::new(self.coords([Some(row), Some(&columns)], step), LANES);

        let rounds = ceil_div(plan.k.points(), plan.steps);
        let counter = cascade(&plan.reductions, rounds, plan.steps).start(b);
        let start =
            |_| Accumulators::new(b, evaluator, &plan.reductions, &mut point(&rows[0], &0.into()), LANES, &counter);
        let totals: Vec<Accumulators> = rows.iter().map(start).collect();

        b.repeat(rounds, |b, round| {
            let first = round * plan.steps;
            (0..2).for_each(|side| self.stage(b, side, &first));
            b.stmt(Stmt::Barrier);
            b.repeat(plan.steps, |b, step| {
                let of_columns = self.fetch(b, 1, &step, &columns);
                let of_rows: Vec<_> =
                    row_vectors.iter().map(|vector| self.fetch(b, 0, &step, &position(vector, LANES))).collect();
                for (number, (row, totals)) in (0..).zip(rows.iter().zip(&totals)) {
                    let mut point = point(row, &(first.clone() + step.clone()));
                    of_columns.iter().for_each(|&(node, value)| point.set(node, value));
                    for &(node, vector) in &of_rows[(number / LANES) as usize] {
                        point.set(node, b.extract(vector, number % LANES));
                    }
                    totals.add(b, evaluator, &plan.reductions, &mut point);
                }
            });
            b.stmt(Stmt::Barrier);
            counter.step(b, totals.iter().flat_map(|totals| &totals.0));
        });

        for (row, totals) in rows.iter().zip(&totals) {
            let mut point = point(row, &0.into());
            supply(&mut point, &plan.reductions, &totals.totals(b));
            evaluator.run(b, &mut [point], &evaluator.nest.stores);
        }
    }

    /// Of a place in the tile and a step of the reduction. A side that is left out stays at zero.
    fn coords(&self, places: [Option<&Expr>; 2], step: &Expr) -> Vec<Expr> {
        let mut coords = self.origin.clone();
        self.plan.k.place(step, &mut coords);
        for ((side, start), place) in self.plan.sides.iter().zip(&self.starts).zip(places) {
            place.inspect(|&place| side.space.place(&(start.clone() + place.clone()), &mut coords));
        }
        coords
    }

    /// Computes one side's values for the steps from `first`, with neighbouring threads on neighbours in memory.
    fn stage(&self, b: &mut Builder, number: usize, first: &Expr) {
        let (side, steps) = (&self.plan.sides[number], self.plan.steps);
        let mut stores = Vec::new();
        for turn in 0..side.tile * steps / THREADS {
            let element = thread(b) + turn * THREADS;
            let (place, step) = match side.k_major {
                true => (element.floor_div(steps), element.modulo(steps)),
                false => (element.modulo(side.tile), element.floor_div(side.tile)),
            };
            let places = [0, 1].map(|other| (other == number).then_some(&place));
            let mut point = Point::new(self.coords(places, &(first.clone() + step.clone())), 1);
            stores.push((step * side.pitch() + place, self.evaluator.values(b, &mut point, &side.staged)));
        }
        for (offset, values) in stores {
            self.arrays[number].iter().zip(values).for_each(|(array, value)| array.store(b, &offset, None, value, 1));
        }
    }

    /// A vector of each of a side's staged nodes.
    fn fetch(&self, b: &mut Builder, number: usize, step: &Expr, places: &Expr) -> Vec<(NodeId, Reg)> {
        let side = &self.plan.sides[number];
        let offset = step.clone() * side.pitch() + places.clone();
        let values = self.arrays[number].iter().map(|array| array.load(b, &offset, &Guard::default(), LANES));
        side.staged.iter().copied().zip(values).collect()
    }
}
