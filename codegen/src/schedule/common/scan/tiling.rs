//! Chooses how the rows of a scan are shared out.

use xlac_ir::Target;
use xlac_ir::index::{Expr, delinearize};
use xlac_ir::kernel::{Nest, Op};

use crate::schedule::common::arithmetic::{ceil_div, power_above, power_below};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::lane;
use std::fmt;

const THREADS: i64 = 256;
/// A row of no more steps does not repay a second launch.
const FEW_STEPS: i64 = 4;
const FEW_COLUMNS_BYTES: i64 = 256;

/// A *line* is one row, or a vector of neighbouring rows. A group of threads walks one segment of a line in steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// The outer axis that vectors lie along, when memory runs across the rows.
    pub across: Option<usize>,
    pub lanes: u32,
    pub lines: i64,
    pub group: i64,
    /// 1 where there are no threads.
    pub warp: i64,
    pub threads: i64,
    /// How many vectors a thread takes in a step.
    pub unroll: i64,
    pub steps: i64,
    pub segments: i64,
}

/// How many elements the nest loads and stores consecutively along `axis`.
fn contiguous_accesses(nest: &Nest, axis: usize) -> i64 {
    let dependence = nest.dependence();
    let offsets = nest.loads().map(|(_, offset)| offset).chain(nest.stores.iter().map(|store| &store.offset));
    let consecutive = offsets.filter(|offset| offset.stride(axis as u32).is_some_and(|stride| stride.abs() == 1));
    consecutive.map(|offset| nest.points(Nest::axes_in(offset, &dependence))).sum()
}

/// The time of a scan on one CPU core.
pub fn serial_ns(nest: &Nest) -> i64 {
    nest.points(!0) / 2 + nest.operations() / 16
}

impl Tiling {
    /// `threads` is the size of a block, if that is not free to choose.
    pub fn candidate(nest: &Nest, target: &Target, threads: Option<i64>) -> Candidate<Self> {
        let tiling = Self::choose(nest, target, threads);
        let launches = if tiling.segments > 1 { 2 } else { 1 };
        let work = match target.has_threads() {
            false => WorkEstimate::taking(serial_ns(nest), target),
            true => WorkEstimate {
                instructions: (3 * launches) as f64 * nest.operations() as f64,
                memory_bytes: (4 * (launches + 1)) as f64 * nest.points(!0) as f64,
                round_trips: (launches * tiling.steps) as f64,
                ..WorkEstimate::default()
            },
        };
        Candidate::new(
            tiling,
            &WorkEstimate { launches, blocks: tiling.blocks(), threads: tiling.threads, ..work },
            target,
        )
    }

    fn choose(nest: &Nest, target: &Target, threads: Option<i64>) -> Self {
        let (length, along) = (nest.extents[nest.outer], contiguous_accesses(nest, nest.outer));
        let warp = i64::from(target.warp());
        let least = if warp > 1 { 8 } else { 4 };
        let wide_enough = |&axis: &usize| nest.extents[axis] >= least || matches!(nest.extents[axis], 2 | 4);
        let across = (0..nest.outer).filter(wide_enough).max_by_key(|&axis| contiguous_accesses(nest, axis));
        let across = across.filter(|&axis| contiguous_accesses(nest, axis) > along);
        let extent = across.map_or(length, |axis| nest.extents[axis]);

        let loaded = nest.nodes.iter().filter(|node| matches!(node.op, Op::Load { .. })).map(|node| node.dtype);
        let stored = nest.stores.iter().map(|store| nest.node(store.values[0]).dtype);
        let bytes = loaded.chain(stored).map(|dtype| dtype.bytes()).max().unwrap_or(4);
        let vector = i64::from(target.vector_bytes);
        let lanes = match across {
            None if along == 0 => 1,
            // With so few columns, neighbouring threads take different steps, and each needs a whole sector.
            Some(_) if warp > 1 && nest.points(nest.outer_axes()) * bytes <= FEW_COLUMNS_BYTES => {
                (i64::from(target.sector_bytes) / bytes.max(4)).min(1 << extent.trailing_zeros())
            }
            _ if warp > 1 => (vector / bytes.max(2)).min(1 << extent.trailing_zeros()),
            None => (vector / bytes.max(4)).min(power_above(extent)),
            // Several cache lines at once, since each step lands on another page.
            Some(_) => (4 * vector / bytes.max(4)).min(power_below(extent)),
        };
        let rows = nest.points(nest.outer_axes());
        let lines = across.map_or(rows, |_| rows / extent * ceil_div(extent, lanes));
        let vectors = if across.is_some() { length } else { ceil_div(length, lanes) };
        let alone = Self {
            across,
            lanes: lanes as u32,
            lines,
            group: 1,
            warp,
            threads: 1,
            unroll: 1,
            steps: vectors,
            segments: 1,
        };
        match threads {
            _ if warp == 1 => alone,
            Some(threads) => alone.in_blocks_of(threads),
            None => {
                alone.over_threads(i64::from(target.cores * target.busy_threads), across.is_some() && lanes < extent)
            }
        }
    }

    /// A group is a part of a warp, or a whole block.
    fn in_blocks_of(self, threads: i64) -> Self {
        let is_long = self.steps > FEW_STEPS * self.warp && self.lines * self.warp < threads;
        let group = if is_long { threads } else { power_above(self.steps).min(self.warp) };
        let group = if self.across.is_some() { 1 } else { group };
        let unroll = ceil_div(self.steps, group).min(FEW_STEPS);
        Self { group, threads, unroll, steps: ceil_div(self.steps, group * unroll), ..self }
    }

    /// Spreads the `steps` of one thread over groups and segments, until there are about `wanted` threads.
    fn over_threads(self, wanted: i64, has_gaps: bool) -> Self {
        let group = power_below(wanted / self.lines).clamp(self.warp, THREADS).min(power_above(self.steps));
        // With gaps between its steps, a group's loads are far apart. That is accepted only if segments alone make too
        // few threads.
        let stays_alone = has_gaps && (8 * self.lines * self.steps.isqrt() >= wanted || self.steps < THREADS);
        let group = if stays_alone { 1 } else { group };
        let unroll = (16 / i64::from(self.lanes)).min(8).min(ceil_div(self.steps, group));
        let steps = ceil_div(self.steps, group * unroll);
        let spare = wanted / (self.lines * group);
        // Every group reads the totals of all segments before its own, so their number is held to a segment's length.
        let most = steps.min(spare).min((self.steps * group).isqrt());
        let each = if spare < 4 || steps <= FEW_STEPS { steps } else { ceil_div(steps, most) };
        let threads = if group > self.warp { group } else { (THREADS / 2).max(self.warp) };
        Self { group, threads, unroll, steps: each, segments: ceil_div(steps, each), ..self }
    }

    pub fn blocks(&self) -> i64 {
        ceil_div(self.lines * self.segments * self.group, self.threads)
    }

    /// How many places along the row a vector covers.
    pub fn depth(&self) -> u32 {
        if self.across.is_some() { 1 } else { self.lanes }
    }

    /// How many rows a vector covers.
    pub fn breadth(&self) -> u32 {
        self.lanes / self.depth()
    }

    /// The coordinates of the outer axes in `line`.
    pub fn rows(&self, nest: &Nest, line: &Expr) -> Vec<Expr> {
        let mut dims = nest.extents[..nest.outer].to_vec();
        let Some(axis) = self.across else { return delinearize(line, &dims) };
        let vectors = ceil_div(dims.remove(axis), self.lanes.into());
        let mut coords = delinearize(&line.floor_div(vectors), &dims);
        coords.insert(axis, line.modulo(vectors) * self.lanes.into() + lane(self.lanes));
        coords
    }

    /// Which vector of a line a group's `member` takes as number `turn` of a `step`. A warp's vectors are adjacent.
    pub fn vector(&self, step: &Expr, member: &Expr, turn: i64) -> Expr {
        let width = self.group.min(self.warp);
        let run = step.clone() * (self.group / width) + member.floor_div(width);
        (run * self.unroll + turn) * width + member.modulo(width)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lanes, group, threads, unroll, segments, .. } = self;
        write!(f, "scan blocks={} lanes={lanes}", self.blocks())?;
        self.across.iter().try_for_each(|axis| write!(f, " across=i{axis}"))?;
        if self.warp > 1 {
            write!(f, " threads={threads} group={group} unroll={unroll} segments={segments}")?;
        }
        Ok(())
    }
}
