//! Schedules for the maps and reductions of a parallel region.
//!
//! Their operands are on the chip, so instructions, bank conflicts and latency decide their time, and main memory does not. There
//! are few ways to lay such a nest over threads, and each is rated by the accesses of its first warp.

use xlac_ir::index::Variable;
use xlac_ir::kernel::{AxisSet, Form, Nest, Op};
use xlac_ir::lir::Memory;

use super::budget::{Budget, halvings};
use super::groups::ReductionGroups;
use super::map::Map;
use super::nest::{self, NestSchedule};
use super::reduce::{Ending, Passes, Reduce};
use super::traffic::{Source, Stream, Traffic};
use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::evaluate::{Evaluator, members};
use crate::schedule::common::phase::Context;
use crate::schedule::common::space::Space;

/// In cycles, estimated for Hopper: the wait for a step's first load, a barrier of several warps, a shuffle, and one of a
/// thread's instructions, most of which depend on the one before.
const LOAD_CYCLES: f64 = 35.0;
const BARRIER_CYCLES: f64 = 30.0;
const SHUFFLE_CYCLES: f64 = 28.0;
const INSTRUCTION_CYCLES: f64 = 2.5;

/// A core issues so many instructions in a cycle, and serves one access from this many banks of 4 bytes.
const ISSUE_WIDTH: f64 = 4.0;
const BANKS: usize = 32;

/// Instructions for a thread's place and bounds in each pass over the block's threads, and for each axis.
const PASS_INSTRUCTIONS: f64 = 6.0;
const AXIS_INSTRUCTIONS: f64 = 3.0;

/// The most instructions of a thread's share of a row that are unrolled.
const UNROLLED_INSTRUCTIONS: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub threads: i64,
    pub warp: i64,
    /// How many blocks share a core.
    pub resident: i64,
    /// The shared memory that is left for merging the results of warps.
    pub spare_bytes: i64,
}

/// One way to lay a nest over threads. A map is rows of one point.
#[derive(Clone)]
pub struct Layout {
    /// The axes, from the slowest to the fastest.
    rows: Vec<usize>,
    along: Vec<usize>,
    /// Vectors and neighbouring threads run across the rows, and not along them.
    interleaved: bool,
    lanes: u32,
    /// The threads that share a row.
    size: i64,
    /// Vectors of rows, and each thread's vectors along one.
    units: i64,
    steps: i64,
    /// What one warp does in one pass.
    instructions: f64,
    accesses: f64,
    /// Merges that follow each other.
    merges: f64,
    /// Of one thread's partial results.
    partial_bytes: i64,
}

impl Block {
    /// The layout that ends soonest when all resident blocks do the same, and its cycles.
    pub fn best(self, layouts: &[Layout]) -> (&Layout, f64) {
        let usable = layouts.iter().filter(|layout| layout.size <= self.threads && self.holds(layout));
        usable
            .map(|layout| (layout, self.cycles(layout)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("one layout suits any block")
    }

    /// Whether the merges fit. And a single row has no axis whose bounds would stop spare groups, so its group takes all the threads that run.
    fn holds(self, layout: &Layout) -> bool {
        let writers =
            if layout.interleaved { self.threads * i64::from(layout.lanes) } else { self.threads / self.warp };
        let fits = !self.spans_warps(layout) || writers.max(self.warp) * layout.partial_bytes <= self.spare_bytes;
        fits && (!layout.rows.is_empty() || layout.along.is_empty() || layout.size == self.threads_of(layout))
    }

    fn spans_warps(self, layout: &Layout) -> bool {
        layout.size > self.warp || layout.interleaved && layout.size > 1 && layout.units * layout.size > self.warp
    }

    fn threads_of(self, layout: &Layout) -> i64 {
        if self.spans_warps(layout) {
            self.threads
        } else {
            power_above(layout.units * layout.size).clamp(self.warp, self.threads)
        }
    }

    fn cycles(self, layout: &Layout) -> f64 {
        let (wanted, warps) = (layout.units * layout.size, (self.threads / self.warp) as f64);
        let barrier = if warps > 1.0 { BARRIER_CYCLES } else { 0.0 };
        let (mut merge, mut instructions) =
            (SHUFFLE_CYCLES * f64::from(layout.size.min(self.warp).ilog2()), layout.instructions);
        let mut busy_warps = ceil_div(wanted, self.warp) as f64;
        if self.spans_warps(layout) && warps > 1.0 {
            merge += 2.0 * barrier + LOAD_CYCLES;
            instructions += 3.0 * PASS_INSTRUCTIONS * layout.merges;
            busy_warps = busy_warps.max(warps);
        }
        let pass = LOAD_CYCLES + instructions * INSTRUCTION_CYCLES + layout.merges * merge;
        let busy =
            busy_warps * (instructions / ISSUE_WIDTH).max(layout.accesses) + warps * PASS_INSTRUCTIONS / ISSUE_WIDTH;
        barrier + ceil_div(wanted, self.threads_of(layout)) as f64 * pass + self.resident as f64 * busy
    }
}

/// Whether a map or a plain reduction can take the nest. Others keep their usual schedules.
fn is_plain(nest: &Nest, context: &Context) -> bool {
    match nest.form {
        Form::Map | Form::Loop => !Evaluator::new(nest, &context.places).needs_one_thread(),
        Form::Reduce | Form::Contraction { .. } => Passes::new(nest).columns().is_empty(),
        Form::Scan | Form::Sort => false,
    }
}

/// Each order of `axes` that has another one fastest.
fn orders(axes: AxisSet, traffic: &Traffic) -> Vec<Vec<usize>> {
    let usual = Traffic::order(axes, traffic.dominant());
    let with_fastest = |&axis: &usize| usual.iter().copied().filter(|&other| other != axis).chain([axis]).collect();
    if usual.is_empty() { vec![usual] } else { usual.iter().rev().take(3).map(with_fastest).collect() }
}

impl Layout {
    pub fn all(nest: &Nest, context: &Context) -> Vec<Self> {
        let (traffic, passes, warp) =
            (Traffic::new(nest, context), Passes::new(nest), i64::from(context.target.warp()));
        let widest =
            if nest.form == Form::Loop { 1 } else { Budget::whole(context.target).full_lanes(&traffic).min(4) };
        let (row_orders, along_orders) = (orders(passes.rows, &traffic), orders(passes.along, &traffic));
        let across = row_orders
            .iter()
            .map(|rows| (rows, &along_orders[0], true))
            .filter(|_| passes.rows != 0 || passes.along == 0);
        let along = along_orders.iter().map(|along| (&row_orders[0], along, false)).filter(|_| passes.along != 0);
        let rater = Rater { traffic: &traffic, context, dependence: nest.dependence(), passes: &passes, warp };
        let partials = passes.passes.iter().flat_map(|pass| &pass.reductions).flat_map(|reduction| reduction.inputs);
        let (partial_bytes, mut all) = (partials.map(|&input| nest.node(input).dtype.bytes()).sum(), Vec::new());
        for (rows, along, interleaved) in across.chain(along) {
            let fastest = if interleaved { rows } else { along }.last().map_or(1, |&axis| nest.extents[axis]);
            for lanes in halvings(widest).filter(|&lanes| fastest % i64::from(lanes) == 0).chain([1]) {
                let [units, length] = [(passes.rows, interleaved), (passes.along, !interleaved)]
                    .map(|(axes, has_lanes)| nest.points(axes) / if has_lanes { lanes.into() } else { 1 });
                let most = if passes.rows == 0 && passes.along != 0 {
                    context.target.block_threads.into()
                } else {
                    power_above(length)
                };
                for size in (0..=most.min(context.target.block_threads.into()).ilog2()).map(|power| 1 << power) {
                    let (rows, along, steps) = (rows.clone(), along.clone(), ceil_div(length, size));
                    let (instructions, accesses, merges) = (0.0, 0.0, 0.0);
                    all.push(rater.rated(Self {
                        rows,
                        along,
                        interleaved,
                        lanes,
                        size,
                        units,
                        steps,
                        instructions,
                        accesses,
                        merges,
                        partial_bytes,
                    }));
                }
            }
        }
        all
    }

    pub fn schedule(&self, nest: &Nest, context: &Context, block: Block) -> NestSchedule {
        if !is_plain(nest, context) {
            return nest::best(nest, context, Budget::one_block(context.target, block.threads)).schedule;
        }
        let (threads, rows, lanes) = (block.threads_of(self), Space::new(nest, &self.rows), self.lanes);
        if matches!(nest.form, Form::Map | Form::Loop) {
            // Two passes of a short body overlap their loads.
            let is_doubled = self.units % (2 * threads) == 0
                && 4.0 * self.instructions < UNROLLED_INSTRUCTIONS
                && nest.form == Form::Map;
            return NestSchedule::Map(Map {
                space: rows,
                threads: threads as u32,
                lanes,
                unroll: 1 + i64::from(is_doubled),
            });
        }
        let groups = ReductionGroups {
            count: threads / self.size,
            size: self.size,
            interleaved: self.interleaved,
            warp: block.warp,
        };
        let along = Space::new(nest, &self.along);
        let (peel, cached, ending) = (None, Vec::new(), Ending::Nothing);
        let mut plan = Reduce {
            rows,
            along,
            groups,
            lanes,
            peel,
            splits: 1,
            rounds: 0,
            unroll: 1,
            cached,
            resident_blocks: 1,
            ending,
        };
        let most = (UNROLLED_INSTRUCTIONS * self.steps as f64 / self.instructions).max(2.0) as i64;
        if self.steps > most {
            let full = plan.units() / self.size;
            plan.unroll = (1..=(most / 2).clamp(1, 8).min(full))
                .rev()
                .min_by_key(|unroll| full % unroll + 4 / unroll)
                .unwrap_or(1);
            plan.rounds = full / plan.unroll;
        }
        NestSchedule::Reduce(Box::new(plan))
    }
}

struct Rater<'r> {
    traffic: &'r Traffic<'r>,
    context: &'r Context<'r>,
    dependence: Vec<AxisSet>,
    passes: &'r Passes<'r>,
    warp: i64,
}

impl Rater<'_> {
    fn rated(&self, mut layout: Layout) -> Layout {
        let nest = self.traffic.nest;
        let vector = if layout.interleaved { &layout.rows } else { &layout.along }.last().copied();
        let repeats = |axes: AxisSet| if axes & self.passes.along == 0 { 1.0 } else { layout.steps as f64 };
        let lanes = |axes: AxisSet| {
            if vector.is_some_and(|axis| axes >> axis & 1 == 1) { f64::from(layout.lanes) } else { 1.0 }
        };
        let mut instructions = PASS_INSTRUCTIONS + AXIS_INSTRUCTIONS * nest.extents.len() as f64;
        for (node, &axes) in nest.nodes.iter().zip(&self.dependence) {
            instructions += match &node.op {
                Op::Map(op, _) => f64::from(op.cost()) * lanes(axes) * repeats(axes),
                Op::Reduce { inputs, .. } => 2.0 * inputs.len() as f64 * lanes(axes) * f64::from(layout.size.ilog2()),
                _ => 0.0,
            };
        }
        let first_warp: Vec<_> = (0..self.warp).map(|thread| self.coords(&layout, thread)).collect();
        let mut accesses = 0.0;
        for stream in &self.traffic.streams {
            let step = vector.map_or(0, |axis| stream.step(axis));
            let is_aligned = members(stream.axes)
                .all(|axis| Some(axis) == vector || stream.step(axis) % i64::from(layout.lanes) == 0);
            let (count, width) = if step == 1 && is_aligned { (1.0, layout.lanes) } else { (lanes(stream.axes), 1) };
            instructions += repeats(stream.axes) * count + 1.0;
            accesses += repeats(stream.axes) * count * self.conflicts(stream, &first_warp, width.into());
        }
        layout.merges = self.passes.passes.iter().filter(|pass| !pass.reductions.is_empty()).count() as f64;
        Layout { instructions, accesses, ..layout }
    }

    /// The first point of a thread.
    fn coords(&self, layout: &Layout, thread: i64) -> Vec<i64> {
        let (extents, lanes) = (&self.traffic.nest.extents, i64::from(layout.lanes));
        let groups = power_above(layout.units).min(self.warp).max(self.warp / layout.size);
        let (row, place) = if layout.interleaved {
            (thread % groups * lanes, thread / groups)
        } else {
            (thread / layout.size, thread % layout.size * lanes)
        };
        let mut coords = vec![0; extents.len()];
        for (order, mut position) in [(&layout.rows, row), (&layout.along, place)] {
            order
                .iter()
                .rev()
                .for_each(|&axis| (coords[axis], position) = (position % extents[axis], position / extents[axis]));
        }
        coords
    }

    /// The cycles that one access of a warp takes: the most words of one bank, or the lines of main memory.
    fn conflicts(&self, stream: &Stream, threads: &[Vec<i64>], width: i64) -> f64 {
        let buffer = match stream.source {
            Source::Store(store) => store.buffers[0],
            Source::Load(node) => match self.traffic.nest.node(node).op {
                Op::Load { buffer, .. } => buffer,
                _ => unreachable!("{node} is a load"),
            },
        };
        if stream.axes == 0 {
            return 1.0;
        }
        let first_word = |coords: &Vec<i64>| {
            let value = |variable| match variable {
                Variable::Axis { id, .. } => coords[id as usize],
                Variable::Symbol { min, .. } => min,
            };
            stream.offset.evaluate(&value) * stream.bytes / 4
        };
        let mut words: Vec<i64> = threads.iter().map(first_word).collect();
        words.sort_unstable();
        words.dedup();
        if let Memory::Argument(_) = self.context.places[buffer.index()].memory {
            words.dedup_by_key(|word| word.div_euclid(BANKS as i64));
            return words.len() as f64;
        }
        let mut banks = [0; BANKS];
        let each = ceil_div(width * stream.bytes, 4);
        words
            .iter()
            .flat_map(|&first| first..first + each)
            .for_each(|word| banks[word.rem_euclid(BANKS as i64) as usize] += 1);
        f64::from(banks.into_iter().max().unwrap_or(1).max(if stream.indirect == 0 { 1 } else { 2 }))
    }
}
