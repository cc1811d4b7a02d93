//! Sorts the axes of a contraction, and chooses its tiles.

use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::index::{Expr, axes_of, delinearize};
use xlac_ir::kernel::{AxisSet, Form, Nest, NodeId, Op};
use xlac_ir::lir::matrix::{CHUNK, PANEL, WARP_ROWS};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::super::space::{Space, position};
use super::super::traffic::{Stream, Traffic};
use crate::schedule::arithmetic::{ceil_div, power_above};
use crate::schedule::evaluate::{LANE, Reduction, at_lane, has_narrow_results, loads_under, members, reductions};
use crate::schedule::tiles::{GROUP_ROWS, GROUP_THREADS};

/// The part of the sum that one step takes.
pub const DEPTH: i64 = PANEL;
/// What one copy moves.
pub const COPY_BYTES: i64 = 16;
/// A computed tile is written while the two before it may be in use.
pub const COMPUTED_SLOTS: i64 = 3;
/// Keeps the rows of the staged result out of each other's banks.
pub const PADDING: [i64; 2] = [4, 8];

const WIDEST: i64 = 256;
const MOST_AHEAD: i64 = 4;
/// Fewer steps than this do not repay a block of their own.
const FEWEST_STEPS: i64 = 8;
/// Tiles of the left factor that run side by side, so that the tiles in use fit the cache.
const BAND: i64 = 16;

#[derive(Clone)]
pub struct Factor {
    /// Before it is widened for the sum.
    pub node: NodeId,
    /// The axes that only this factor has.
    pub free: Space,
    /// How many of their points a block takes.
    pub count: i64,
    /// Whether its neighbours in memory are neighbours in the sum.
    pub along_depth: bool,
    /// The elements that a thread takes at once.
    pub lanes: u32,
    /// The loads that are copied to shared memory some steps ahead.
    pub copied: Vec<NodeId>,
    /// Whether work lies between memory and the tile.
    pub computed: bool,
}

pub struct Shape<'a> {
    pub nest: &'a Nest,
    pub sum: Reduction<'a>,
    /// Of the tiles.
    pub dtype: DType,
    pub batch: Space,
    pub depth: Space,
    /// Left and right.
    pub factors: [Factor; 2],
    /// The factor along whose axes the results are neighbours in memory.
    pub stores_along: usize,
    /// How many steps before its use a copy starts.
    pub ahead: i64,
    /// How many blocks share a sum.
    pub splits: i64,
    pub resident_blocks: i64,
    /// The most steps that the matrix units may sum in a row: exactly for integers, and accurately for floats.
    pub run_steps: i64,
}

impl Factor {
    pub fn tiles(&self) -> i64 {
        ceil_div(self.free.points(), self.count)
    }

    /// The most points up to `limit` that are worth a tile.
    fn fitted(&self, limit: i64) -> i64 {
        power_above(self.free.points()).min(limit).max(if self.along_depth { WARP_ROWS } else { PANEL })
    }

    fn new(traffic: &Traffic, (node, dtype): (NodeId, DType), own: AxisSet, depth: &Space) -> Self {
        let (nest, streams) = (traffic.nest, major_loads(traffic, node));
        let leader = streams.first();
        let free = Space::new(nest, &Traffic::order(own, leader));
        let step = |space: &Space| leader.zip(space.fastest()).map(|(leader, (axis, _))| leader.step(axis));
        let along_depth = step(depth) <= step(&free);
        let vectors = if along_depth { depth } else { &free };
        let lanes = (COPY_BYTES / leader.map_or(2, |leader| leader.bytes.min(4))) as u32;
        let copied = streams.iter().filter(|stream| is_copyable(nest, stream, vectors, lanes));
        let copied: Vec<NodeId> = copied.filter_map(Stream::load).collect();
        let lanes = if copied.is_empty() { CHUNK as u32 } else { lanes };
        let computed = copied != [node] || nest.node(node).dtype != dtype;
        Self { node, free, count: 0, along_depth, lanes, copied, computed }
    }
}

/// The loads under `node` that have an element of their own for each of its points, the largest first.
fn major_loads<'a>(traffic: &Traffic<'a>, node: NodeId) -> Vec<Stream<'a>> {
    let (loads, axes) = (loads_under(traffic.nest, &[node]), traffic.nest.dependence()[node.index()]);
    let is_major = |stream: &&Stream| {
        let elements = stream.buffer_bytes / stream.bytes;
        stream.load().is_some_and(|load| loads.contains(&load))
            && stream.axes == axes
            && 4 * elements >= traffic.nest.points(axes)
    };
    let mut streams: Vec<Stream> = traffic.streams.iter().filter(is_major).copied().collect();
    streams.sort_by_key(|stream| -stream.buffer_bytes);
    streams
}

/// Whether each vector of a load is one aligned copy.
fn is_copyable(nest: &Nest, stream: &Stream, vectors: &Space, lanes: u32) -> bool {
    let Some((axis, extent)) = vectors.fastest() else { return false };
    let mut coords = axes_of(&nest.extents);
    coords[axis] = position(&Expr::axis(axis as u32, ceil_div(extent, lanes.into())), lanes);
    let offset = stream.offset.at(&coords);
    let is_unguarded = |load| matches!(&nest.node(load).op, Op::Load { guard, .. } if guard.is_always());
    stream.bytes * i64::from(lanes) == COPY_BYTES
        && stream.load().is_some_and(is_unguarded)
        && stream.indirect >> axis & 1 == 0
        && extent % i64::from(lanes) == 0
        && offset.stride(LANE) == Some(1)
        && at_lane(&offset, 0).divisor() % i64::from(lanes) == 0
}

/// The two nodes whose widened values are multiplied, and a type of the matrix units that holds both.
fn narrow_factors(nest: &Nest, sum: &Reduction) -> Option<([NodeId; 2], DType)> {
    let Op::Map(ScalarOp::Mul, wide) = &nest.node(sum.inputs[0]).op else { return None };
    let narrow = |wide: NodeId| match &nest.node(wide).op {
        Op::Map(ScalarOp::Convert, narrow) => Some(narrow[0]),
        _ => None,
    };
    let nodes = [narrow(wide[0])?, narrow(wide[1])?];
    let holds_both = |dtype: &DType| nodes.iter().all(|&node| dtype.holds(nest.node(node).dtype));
    Some((nodes, [DType::BF16, DType::F16].into_iter().find(holds_both)?))
}

fn exact_steps(nest: &Nest, factors: [NodeId; 2]) -> i64 {
    let greatest = factors.map(|node| nest.node(node).dtype.integer_range()).map(|(least, most)| most.max(-least));
    (1 << f32::MANTISSA_DIGITS) / (greatest[0] * greatest[1]) as i64 / DEPTH
}

impl<'a> Shape<'a> {
    /// Nothing if the nest is no product that matrix units compute to its own precision.
    pub fn choose(traffic: &Traffic<'a>, target: &Target) -> Option<Self> {
        let nest = traffic.nest;
        if !matches!(nest.form, Form::Contraction { .. }) || !target.has_mma() {
            return None;
        }
        let [sum] = reductions(nest)[..] else { return None };
        let (nodes, dtype) = narrow_factors(nest, &sum)?;
        let run_steps = match nest.node(sum.node).dtype {
            DType::F32 => matrix_unit_run(dtype, has_narrow_results(nest)) / DEPTH,
            DType::I32 | DType::U32 if nodes.iter().all(|&node| nest.node(node).dtype.is_integer()) => {
                exact_steps(nest, nodes)
            }
            _ => return None,
        };
        let dependence = nest.dependence();
        let axes = nodes.map(|node| dependence[node.index()]);
        let own = [axes[0] & !axes[1], axes[1] & !axes[0]].map(|own| own & nest.outer_axes());
        if own.contains(&0) || nest.inner_axes() == 0 {
            return None;
        }

        let leaders = nodes.iter().filter_map(|&node| major_loads(traffic, node).first().copied());
        let leader = leaders.min_by_key(|leader| members(nest.inner_axes()).map(|axis| leader.step(axis)).min());
        let depth = Space::new(nest, &Traffic::order(nest.inner_axes(), leader.as_ref()));
        let mut factors = [0, 1].map(|side| Factor::new(traffic, (nodes[side], dtype), own[side], &depth));
        // The right tile can be narrower than the left, or wider, which makes the work on the left serve more products.
        factors.sort_by_key(|factor| (-factor.free.points().min(2 * GROUP_ROWS), !factor.computed));

        let store = traffic.streams.iter().filter(|stream| stream.load().is_none()).max_by_key(|to| to.total_bytes)?;
        let step = |factor: &Factor| factor.free.fastest().map(|(axis, _)| store.step(axis));
        let stores_along = usize::from(step(&factors[1]) < step(&factors[0]));
        let batch = Space::new(nest, &Vec::from_iter(members(nest.outer_axes() & !own[0] & !own[1])));
        let untiled = Self {
            nest,
            sum,
            dtype,
            batch,
            depth,
            factors,
            stores_along,
            ahead: 1,
            splits: 1,
            resident_blocks: 1,
            run_steps,
        };
        untiled.tiled(target)
    }

    fn tiled(mut self, target: &Target) -> Option<Self> {
        let (cores, room) = (i64::from(target.cores), i64::from(target.scratch_bytes));
        // Totals take as many registers as the accumulators do.
        let widest = if self.has_totals() { WIDEST / 2 } else { WIDEST };
        let sizes = [[128, widest, 2], [128, 128, 2], [128, 64, 2], [128, 64, 1], [64, 64, 1]];
        sizes.into_iter().find(|&[left, right, ahead]| {
            self.factors[0].count = self.factors[0].fitted(left).max(GROUP_ROWS);
            self.factors[1].count = self.factors[1].fitted(right);
            self.ahead = ahead;
            self.shared_bytes() <= room && (self.factors[1].count < WIDEST || 4 * self.tiles() >= 3 * cores)
        })?;
        if self.factors[1].count <= PANEL && 2 * self.shared_bytes() <= room {
            self.resident_blocks = 2;
        }
        while self.ahead < MOST_AHEAD && self.bytes_ahead(self.ahead + 1) * self.resident_blocks <= room {
            self.ahead += 1;
        }
        let all_steps = self.steps();
        let splits = (cores * self.resident_blocks / self.tiles()).min(all_steps / FEWEST_STEPS).max(1);
        self.splits = ceil_div(all_steps, ceil_div(all_steps, splits));
        Some(self)
    }

    /// Whether a block adds its accumulators to totals after each run.
    pub fn has_totals(&self) -> bool {
        self.nest.node(self.sum.node).dtype.is_integer() || self.steps() > self.run_steps
    }

    pub fn threads(&self) -> i64 {
        self.factors[0].count / GROUP_ROWS * GROUP_THREADS
    }

    fn tiles(&self) -> i64 {
        self.batch.points() * self.factors[0].tiles() * self.factors[1].tiles()
    }

    pub fn blocks(&self) -> i64 {
        self.tiles() * self.splits
    }

    /// Of one block.
    pub fn steps(&self) -> i64 {
        ceil_div(self.depth.points(), DEPTH * self.splits)
    }

    /// The tiles, and the raw copies that they are computed from.
    fn bytes_ahead(&self, ahead: i64) -> i64 {
        let bytes = |factor: &Factor| match factor.computed {
            true => 2 * COMPUTED_SLOTS + (ahead + 1) * factor.copied.len() as i64 * COPY_BYTES / i64::from(factor.lanes),
            false => 2 * (ahead + 2),
        } * factor.count;
        self.factors.iter().map(bytes).sum::<i64>() * DEPTH
    }

    /// The result is staged where the tiles were.
    pub fn shared_bytes(&self) -> i64 {
        let (fast, slow) = (self.stores_along, 1 - self.stores_along);
        self.bytes_ahead(self.ahead).max(4 * self.factors[slow].count * (self.factors[fast].count + PADDING[fast]))
    }

    pub fn origin(&self, block: &Expr) -> Origin {
        let [left, right] = &self.factors;
        let band = (1..=BAND).rfind(|band| left.tiles() % band == 0).unwrap_or(1);
        let digits = delinearize(block, &[self.batch.points(), self.splits, left.tiles() / band, right.tiles(), band]);
        let first = [(digits[2].clone() * band + digits[4].clone()) * left.count, digits[3].clone() * right.count];
        let mut coords = vec![0.into(); self.nest.extents.len()];
        self.batch.place(&digits[0], &mut coords);
        Origin { batch: digits[0].clone(), split: digits[1].clone(), first, coords }
    }
}

/// Where a block works.
pub struct Origin {
    pub batch: Expr,
    pub split: Expr,
    /// For each factor, the first of its own points.
    pub first: [Expr; 2],
    /// Those of the batch, with the others at zero.
    pub coords: Vec<Expr>,
}
