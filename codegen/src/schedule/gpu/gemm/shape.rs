//! Sorts the axes of a contraction, and chooses its tiles.

use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::index::{Expr, axes_of, delinearize};
use xlac_ir::kernel::{AxisSet, Form, Nest, NodeId, Op};
use xlac_ir::lir::matrix::{CHUNK, PANEL, WARP_ROWS};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::common::evaluate::{
    LANE, Reduction, at_lane, has_narrow_results, loads_under, members, reductions,
};
use crate::schedule::common::space::{Space, position};
use crate::schedule::gpu::budget::Budget;
use crate::schedule::gpu::groups::ReductionGroups;
use crate::schedule::gpu::mma::{WARPGROUP_ROWS, WARPGROUP_THREADS};
use crate::schedule::gpu::reduce::finishers;
use crate::schedule::gpu::traffic::{Stream, Traffic};
use std::fmt;

/// The part of K that one step takes.
pub const TILE_K: i64 = PANEL;
/// What one copy moves.
pub const COPY_BYTES: i64 = 16;
/// A computed tile is written while the two before it may be in use.
pub const COMPUTED_SLOTS: i64 = 3;
/// Keeps the rows of the staged result out of each other's banks.
pub const PADDING: [i64; 2] = [4, 8];

const WIDEST: i64 = 256;
const MAX_STAGES: i64 = 4;
/// Fewer steps than this do not repay a block of their own.
const MIN_STEPS: i64 = 8;
/// Tiles of the left operand that run side by side, so that the tiles in use fit the cache.
const BAND: i64 = 16;

/// The most rows, columns and stages of each tile that is tried, the best first.
const TILES: [[i64; 3]; 5] = [[128, WIDEST, 2], [128, 128, 2], [128, 64, 2], [128, 64, 1], [64, 64, 1]];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// The rows and columns of a block's tile of the result.
    tile: [i64; 2],
    /// Pipeline stages: how many steps before its use a copy starts.
    stages: i64,
    /// How many blocks share the K of a tile.
    split_k: i64,
    resident_blocks: i64,
    /// They add up the parts of a split K.
    pub finishers: ReductionGroups,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [m, n], stages, split_k, resident_blocks, .. } = self;
        write!(
            f,
            "gemm on tensor cores tile={m}x{n}x{TILE_K} stages={stages} split_k={split_k} resident_blocks={resident_blocks}"
        )
    }
}

/// None if the nest is no GEMM that matrix units compute to its own precision.
pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Tiling>> {
    let Some(untiled) = Gemm::of(traffic) else { return Vec::new() };
    let fitting: Vec<Gemm> =
        TILES.into_iter().filter_map(|limits| untiled.clone().tiled(limits, traffic.target)).collect();
    let Some(usual) = fitting.first() else { return Vec::new() };
    let mut all = vec![usual.clone()];
    if search == Search::Wide {
        all.extend([usual.split_k / 2, 2 * usual.split_k].map(|splits| usual.clone().split(splits)));
        all.extend(fitting[1..].iter().cloned());
        all.push(Gemm { stages: (usual.stages - 1).max(1), ..usual.clone() });
    }
    all.iter().map(|gemm| gemm.candidate(traffic, budget)).collect()
}

#[derive(Clone)]
pub struct GemmOperand {
    /// Before it is widened for the sum.
    pub node: NodeId,
    /// The axes that only this operand has.
    pub free: Space,
    /// How many of their points a block takes.
    pub count: i64,
    /// Whether its neighbours in memory are neighbours along K.
    pub k_major: bool,
    /// The elements that a thread takes at once.
    pub lanes: u32,
    /// The loads that are copied to shared memory some steps ahead.
    pub copied: Vec<NodeId>,
    /// Whether its elements must be computed or converted, rather than copied straight into the tile.
    pub computed: bool,
}

/// A contraction with its axes sorted, and the sizes of a [`Tiling`].
#[derive(Clone)]
pub struct Gemm<'a> {
    pub nest: &'a Nest,
    pub sum: Reduction<'a>,
    /// The element type of the tiles.
    pub dtype: DType,
    pub batch: Space,
    pub k: Space,
    /// Left and right.
    pub operands: [GemmOperand; 2],
    /// The operand along whose axes the results are neighbours in memory.
    pub stores_along: usize,
    pub stages: i64,
    pub split_k: i64,
    pub resident_blocks: i64,
    /// The most steps that the matrix units may sum in a row: exactly for integers, and accurately for floats.
    pub run_steps: i64,
}

impl GemmOperand {
    pub fn tiles(&self) -> i64 {
        ceil_div(self.free.points(), self.count)
    }

    /// The size of its tile: at most `limit`, and no more than it can fill.
    fn fitted(&self, limit: i64) -> i64 {
        power_above(self.free.points()).min(limit).max(if self.k_major { WARP_ROWS } else { PANEL })
    }

    fn new(traffic: &Traffic, (node, dtype): (NodeId, DType), own: AxisSet, k: &Space) -> Self {
        let (nest, streams) = (traffic.nest, major_loads(traffic, node));
        let leader = streams.first();
        let free = Space::new(nest, &Traffic::order(own, leader));
        let step = |space: &Space| leader.zip(space.fastest()).map(|(leader, (axis, _))| leader.step(axis));
        let k_major = step(k) <= step(&free);
        let vectors = if k_major { k } else { &free };
        let lanes = (COPY_BYTES / leader.map_or(2, |leader| leader.bytes.min(4))) as u32;
        let copied = streams.iter().filter(|stream| is_copyable(nest, stream, vectors, lanes));
        let copied: Vec<NodeId> = copied.filter_map(Stream::load).collect();
        let lanes = if copied.is_empty() { CHUNK as u32 } else { lanes };
        let computed = copied != [node] || nest.node(node).dtype != dtype;
        Self { node, free, count: 0, k_major, lanes, copied, computed }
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
fn narrow_operands(nest: &Nest, sum: &Reduction, target: &Target) -> Option<([NodeId; 2], DType)> {
    let Op::Map(ScalarOp::Mul, wide) = &nest.node(sum.inputs[0]).op else { return None };
    let narrow = |wide: NodeId| match &nest.node(wide).op {
        Op::Map(ScalarOp::Convert, narrow) => Some(narrow[0]),
        _ => None,
    };
    let nodes = [narrow(wide[0])?, narrow(wide[1])?];
    let holds_both = |dtype: &DType| nodes.iter().all(|&node| dtype.holds(nest.node(node).dtype));
    Some((nodes, [DType::BF16, DType::F16].into_iter().filter(|&dtype| target.multiplies(dtype)).find(holds_both)?))
}

fn exact_steps(nest: &Nest, operands: [NodeId; 2]) -> i64 {
    let greatest = operands.map(|node| nest.node(node).dtype.integer_range()).map(|(least, most)| most.max(-least));
    (1 << f32::MANTISSA_DIGITS) / (greatest[0] * greatest[1]) as i64 / TILE_K
}

impl<'a> Gemm<'a> {
    pub fn new(traffic: &Traffic<'a>, Tiling { tile, stages, split_k, resident_blocks, .. }: Tiling) -> Self {
        let mut gemm =
            Self { stages, split_k, resident_blocks, ..Self::of(traffic).expect("the schedule is of this nest") };
        gemm.operands.iter_mut().zip(tile).for_each(|(operand, count)| operand.count = count);
        gemm
    }

    fn candidate(&self, traffic: &Traffic, budget: Budget) -> Candidate<Tiling> {
        let Self { stages, split_k, resident_blocks, .. } = *self;
        let tile @ [m, n] = self.operands.each_ref().map(|operand| operand.count);
        let results = self.nest.points(self.nest.outer_axes());
        let k = (self.blocks() * self.steps() * TILE_K) as f64;
        let computed: i64 = self.operands.iter().filter(|operand| operand.computed).map(|operand| operand.count).sum();
        let partial_bytes = if split_k > 1 { 8 * split_k * results } else { 0 };
        let work = WorkEstimate {
            launches: split_k.min(2),
            instructions: k * computed as f64,
            matrix_flops: k * (2 * m * n) as f64,
            cached_bytes: k * (m + n) as f64 + partial_bytes as f64,
            round_trips: self.steps() as f64 / stages as f64,
            ..traffic.work(self.blocks(), self.threads())
        };
        let finishers = finishers(budget, results, split_k);
        Candidate::new(Tiling { tile, stages, split_k, resident_blocks, finishers }, &work, traffic.target)
    }

    /// The GEMM without tiles, if the nest is one.
    fn of(traffic: &Traffic<'a>) -> Option<Self> {
        let Traffic { nest, target, .. } = *traffic;
        if !matches!(nest.form, Form::Contraction { .. }) || !target.has_mma() {
            return None;
        }
        let [sum] = reductions(nest)[..] else { return None };
        let (nodes, dtype) = narrow_operands(nest, &sum, target)?;
        let run_steps = match nest.node(sum.node).dtype {
            DType::F32 => matrix_unit_run(dtype, has_narrow_results(nest)) / TILE_K,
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
        let k = Space::new(nest, &Traffic::order(nest.inner_axes(), leader.as_ref()));
        let mut operands = [0, 1].map(|side| GemmOperand::new(traffic, (nodes[side], dtype), own[side], &k));
        // Only the right tile can be narrower than 64 or wider than 128. So a small operand goes on the right, and a
        // computed one on the left, where a wide right tile reuses its work more often.
        operands.sort_by_key(|operand| (-operand.free.points().min(2 * WARPGROUP_ROWS), !operand.computed));

        let store = traffic.streams.iter().filter(|stream| stream.load().is_none()).max_by_key(|to| to.total_bytes)?;
        let step = |operand: &GemmOperand| operand.free.fastest().map(|(axis, _)| store.step(axis));
        let stores_along = usize::from(step(&operands[1]) < step(&operands[0]));
        let batch = Space::new(nest, &Vec::from_iter(members(nest.outer_axes() & !own[0] & !own[1])));
        Some(Self {
            nest,
            sum,
            dtype,
            batch,
            k,
            operands,
            stores_along,
            stages: 1,
            split_k: 1,
            resident_blocks: 1,
            run_steps,
        })
    }

    /// Nothing if tiles of this size do not fit shared memory, or leave too many cores idle.
    fn tiled(mut self, [rows, columns, stages]: [i64; 3], target: &Target) -> Option<Self> {
        let (cores, budget) = (i64::from(target.cores), i64::from(target.scratch_bytes));
        // Totals take as many registers as the accumulators do.
        let widest = if self.has_totals() { WIDEST / 2 } else { WIDEST };
        self.operands[0].count = self.operands[0].fitted(rows).max(WARPGROUP_ROWS);
        self.operands[1].count = self.operands[1].fitted(columns.min(widest));
        self.stages = stages;
        if self.shared_bytes() > budget || self.operands[1].count == WIDEST && 4 * self.tiles() < 3 * cores {
            return None;
        }
        if self.operands[1].count <= PANEL && 2 * self.shared_bytes() <= budget {
            self.resident_blocks = 2;
        }
        while self.stages < MAX_STAGES && self.pipeline_bytes(self.stages + 1) * self.resident_blocks <= budget {
            self.stages += 1;
        }
        let splits = (cores * self.resident_blocks / self.tiles()).min(self.steps() / MIN_STEPS);
        Some(self.split(splits))
    }

    /// With about `splits` blocks for each tile, none of which is idle.
    fn split(self, splits: i64) -> Self {
        let all_steps = ceil_div(self.k.points(), TILE_K);
        Self { split_k: ceil_div(all_steps, ceil_div(all_steps, splits.max(1))), ..self }
    }

    /// Whether a block adds its accumulators to totals after each run.
    pub fn has_totals(&self) -> bool {
        self.nest.node(self.sum.node).dtype.is_integer() || self.steps() > self.run_steps
    }

    pub fn threads(&self) -> i64 {
        self.operands[0].count / WARPGROUP_ROWS * WARPGROUP_THREADS
    }

    fn tiles(&self) -> i64 {
        self.batch.points() * self.operands[0].tiles() * self.operands[1].tiles()
    }

    pub fn blocks(&self) -> i64 {
        self.tiles() * self.split_k
    }

    /// The steps along K of one block.
    pub fn steps(&self) -> i64 {
        ceil_div(self.k.points(), TILE_K * self.split_k)
    }

    /// The tiles, and the raw copies that they are computed from.
    fn pipeline_bytes(&self, stages: i64) -> i64 {
        let bytes = |operand: &GemmOperand| match operand.computed {
            true => 2 * COMPUTED_SLOTS + (stages + 1) * operand.copied.len() as i64 * COPY_BYTES / i64::from(operand.lanes),
            false => 2 * (stages + 2),
        } * operand.count;
        self.operands.iter().map(bytes).sum::<i64>() * TILE_K
    }

    /// The result is staged where the tiles were.
    pub fn shared_bytes(&self) -> i64 {
        let (fast, slow) = (self.stores_along, 1 - self.stores_along);
        self.pipeline_bytes(self.stages)
            .max(4 * self.operands[slow].count * (self.operands[fast].count + PADDING[fast]))
    }

    pub fn origin(&self, block: &Expr) -> Origin {
        let [left, right] = &self.operands;
        let band = (1..=BAND).rfind(|band| left.tiles() % band == 0).unwrap_or(1);
        let digits = delinearize(block, &[self.batch.points(), self.split_k, left.tiles() / band, right.tiles(), band]);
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
    /// For each operand, the first of its own points.
    pub first: [Expr; 2],
    /// The coordinates of the batch axes, with all others at zero.
    pub coords: Vec<Expr>,
}
