//! Loops over some axes of a nest, and how they are shared out among blocks.

use std::ops::Range;

use xlac_ir::index::{Expr, Guard, linearize};
use xlac_ir::kernel::{Nest, Op};
use xlac_ir::lir::Builder;
use xlac_ir::scalar::ScalarOp;

use super::block::digits;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Indexing, lane};
use xlac_ir::commas;

/// The most pieces that one axis is cut into.
const MAX_PIECES: usize = 5;

/// Nested loops, outermost first. The last takes `step` points at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    pub levels: Vec<Level>,
    /// Whether those points are the lanes of a vector.
    vector: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub axis: usize,
    pub step: i64,
    pub count: i64,
    /// Each gets its own copy of the body, in which the guards that its range decides are gone.
    pieces: Vec<Range<i64>>,
}

/// The steps of one level that a block takes. It may reach past the level's end.
pub type Share = Range<Expr>;

impl Walk {
    /// Walks `axes` in order, but for `vector`, which comes last if it is one of them.
    pub fn new(nest: &Nest, axes: impl IntoIterator<Item = usize>, vector: Option<usize>, lanes: u32) -> Self {
        let mut axes: Vec<usize> = axes.into_iter().collect();
        axes.sort_by_key(|&axis| Some(axis) == vector);
        let level = |&axis: &usize| Level::new(nest, axis, if Some(axis) == vector { lanes.into() } else { 1 });
        Self { levels: axes.iter().map(level).collect(), vector: true }
    }

    /// The last level takes `step` points at a time, of which the body is told the first.
    pub fn unrolled(mut self, nest: &Nest, step: i64) -> Self {
        self.levels.last_mut().into_iter().for_each(|level| *level = Level::new(nest, level.axis, step));
        Self { vector: false, ..self }
    }

    /// Cuts levels where guards change and before a partial vector, innermost first, while `copies` of the body last.
    pub fn specialised(mut self, nest: &Nest, copies: &mut usize) -> Self {
        for level in self.levels.iter_mut().rev() {
            let pieces = level.cut(nest, MAX_PIECES.min(*copies));
            *copies /= pieces.len();
            level.pieces = pieces;
        }
        self
    }

    /// Gives each step its own copy of the body, and so leaves no loop.
    pub fn written_out(mut self) -> Self {
        self.levels.iter_mut().for_each(|level| level.pieces = (0..level.count).map(|step| step..step + 1).collect());
        self
    }

    /// For work that has no guards: only a partial vector is set apart, unless there is no loop.
    pub fn unguarded(&self, nest: &Nest) -> Self {
        if self.levels.iter().all(|level| level.pieces.len() as i64 == level.count) {
            return self.clone();
        }
        let plain = |level: &Level| Level { pieces: between(&level.cuts([0, nest.extents[level.axis]])), ..*level };
        Self { levels: self.levels.iter().map(plain).collect(), ..*self }
    }

    pub fn in_one_piece(&self) -> Self {
        let whole = |level: &Level| Level { pieces: std::iter::once(0..level.count).collect(), ..*level };
        Self { levels: self.levels.iter().map(whole).collect(), ..*self }
    }

    /// All levels but the last, and the last.
    pub fn split_last(&self) -> (Self, Self) {
        let (others, last) = self.levels.split_at(self.levels.len().saturating_sub(1));
        (Self { levels: others.to_vec(), ..*self }, Self { levels: last.to_vec(), ..*self })
    }

    pub fn lanes(&self) -> u32 {
        self.levels.last().filter(|_| self.vector).map_or(1, |level| level.step as u32)
    }

    pub fn steps(&self) -> i64 {
        self.levels.iter().map(|level| level.count).product()
    }

    /// The elements of an array with a place for each point, those past the end included.
    pub fn size(&self) -> i64 {
        self.levels.iter().map(|level| level.count * level.step).product()
    }

    /// Where a point is in such an array.
    pub fn position(&self, coords: &[Expr]) -> Expr {
        let place = |level: &Level| (coords[level.axis].clone(), level.count * level.step);
        let (coords, dims): (Vec<_>, Vec<_>) = self.levels.iter().map(place).unzip();
        linearize(&coords, &dims)
    }

    /// As text: for each level, outermost first, its blocks times the steps of a block times the points of a step.
    pub fn describe(&self, grid: &Grid) -> String {
        let level =
            |((level, parts), chunk): ((&Level, i64), &i64)| format!("i{}:{parts}*{chunk}*{}", level.axis, level.step);
        format!("[{}]", commas(self.levels.iter().zip(grid.parts()).zip(&grid.chunks).map(level)))
    }

    pub fn whole(&self) -> Vec<Share> {
        self.levels.iter().map(|level| 0.into()..level.count.into()).collect()
    }

    /// Calls `body` with `coords`, in which this walk's axes have been replaced.
    pub fn run(
        &self,
        b: &mut Builder,
        shares: &[Share],
        coords: &[Expr],
        body: &mut dyn FnMut(&mut Builder, Vec<Expr>),
    ) {
        self.run_from(0, b, shares, coords.to_vec(), body);
    }

    fn run_from(
        &self,
        depth: usize,
        b: &mut Builder,
        shares: &[Share],
        coords: Vec<Expr>,
        body: &mut dyn FnMut(&mut Builder, Vec<Expr>),
    ) {
        let Some(level) = self.levels.get(depth) else { return body(b, coords) };
        for piece in &level.pieces {
            count(b, &shares[depth], piece.clone(), |b, number| {
                let mut coords = coords.clone();
                coords[level.axis] = number * level.step + lane(if self.vector { level.step as u32 } else { 1 });
                self.run_from(depth + 1, b, shares, coords, body);
            });
        }
    }
}

impl Level {
    fn new(nest: &Nest, axis: usize, step: i64) -> Self {
        let count = ceil_div(nest.extents[axis], step);
        Self { axis, step, count, pieces: std::iter::once(0..count).collect() }
    }

    /// At most `most` pieces: all there are, or else the longest and what is on either side, or else the
    /// whole vectors and the rest.
    fn cut(&self, nest: &Nest, most: usize) -> Vec<Range<i64>> {
        let (axis, extent) = (self.axis as u32, nest.extents[self.axis]);
        let guards = nest.nodes.iter().filter_map(|node| match &node.op {
            Op::Holds(guard) | Op::Load { guard, .. } => Some(guard),
            _ => None,
        });
        // Where a constraint starts or ceases to hold whatever the other variables are.
        let boundary = |constraint: &Expr| {
            let stride = constraint.stride(axis).filter(|&stride| stride != 0)?;
            let least = (constraint.clone() - Expr::axis(axis, extent) * stride).bounds().0;
            Some(if stride > 0 { ceil_div(-least, stride) } else { least.div_euclid(-stride) + 1 })
        };
        let constraints = guards.chain(nest.all_stores().map(|store| &store.guard)).flat_map(Guard::constraints);
        let boundaries = constraints.filter(|constraint| !constraint.has_symbols()).filter_map(boundary);
        let mut cuts = self.cuts(boundaries.filter(|at| (1..extent).contains(at)).chain([0, extent]));
        if cuts.len() > most + 1 {
            let longest = cuts.windows(2).max_by_key(|pair| pair[1] - pair[0]).unwrap_or_default();
            cuts = [&[0], longest, &[self.count]].concat();
            cuts.dedup();
        }
        if cuts.len() > most + 1 {
            cuts = if most > 1 { self.cuts([0, extent]) } else { vec![0, self.count] };
        }
        between(&cuts)
    }

    /// The steps on either side of each of some coordinates, in order.
    fn cuts(&self, boundaries: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let mut cuts: Vec<i64> =
            boundaries.into_iter().flat_map(|at| [at / self.step, ceil_div(at, self.step)]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }
}

fn between(cuts: &[i64]) -> Vec<Range<i64>> {
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Runs `body` for each number that is in both ranges.
pub fn count(b: &mut Builder, share: &Share, within: Range<i64>, body: impl FnOnce(&mut Builder, Expr)) {
    let (starts, ends) = (share.start.bounds(), share.end.bounds());
    let (least, limit) = (starts.0.max(within.start), ends.1.min(within.end));
    if least >= limit {
        return;
    }
    if (share.end.clone() - share.start.clone()).as_constant() == Some(1) && starts == (least, limit - 1) {
        return body(b, share.start.clone());
    }
    if least + 1 == limit {
        let begun = Guard::default().and_at_least_zero(-share.start.clone() + least);
        let holds = b.holds(&begun.and_at_least_zero(share.end.clone() - limit));
        return b.masked(holds, |b| body(b, least.into()));
    }
    let mut clip = |expr: &Expr, op, bound, (always, never)| {
        let value = b.wide_index(&if always { Expr::from(bound) } else { expr.clone() });
        if always || never { value } else { b.map_int(op, value, bound) }
    };
    let start = clip(&share.start, ScalarOp::Max, least, (starts.1 <= least, starts.0 >= least));
    let end = clip(&share.end, ScalarOp::Min, limit, (ends.0 >= limit, ends.1 <= limit));
    b.for_range(start, end, 1, |b, counter| body(b, Expr::symbol(counter.0, least, limit - 1)));
}

/// Where `size` steps begin, if they start at `start` but must end by `extent`. Work that may be done twice needs no
/// masks this way.
pub fn shifted_back(b: &mut Builder, start: &Expr, size: i64, extent: i64) -> Expr {
    let ((least, most), last) = (start.bounds(), extent - size);
    if most <= last || least >= last {
        return if most <= last { start.clone() } else { last.into() };
    }
    let start = b.wide_index(start);
    Expr::symbol(b.map_int(ScalarOp::Min, start, last).0, least, last)
}

/// Cuts the steps of a walk into a box for each block.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    counts: Vec<i64>,
    pub chunks: Vec<i64>,
}

impl Grid {
    /// About `blocks` boxes, cut outermost first. A box has at least `least(level)` steps of each level.
    pub fn new(walk: &Walk, blocks: i64, least: impl Fn(&Level) -> i64) -> Self {
        Self::over(walk.levels.iter().map(|level| (level.count, least(level))), blocks)
    }

    /// As [`Self::new`], from each level's count and least chunk.
    pub fn over(levels: impl IntoIterator<Item = (i64, i64)>, mut blocks: i64) -> Self {
        let chunk = |(count, least): (i64, i64)| {
            let most = (count / least.max(1)).max(1);
            // An even number of parts keeps two, four or eight cores equally busy more often.
            let parts = if blocks >= most && least > 1 && most > 1 { most / 2 * 2 } else { blocks.clamp(1, most) };
            blocks = ceil_div(blocks, parts);
            (count, ceil_div(count, parts))
        };
        let (counts, chunks) = levels.into_iter().map(chunk).unzip();
        Self { counts, chunks }
    }

    /// Cuts a level further, into equal chunks of at most `most`.
    pub fn limit(&mut self, level: usize, most: i64) {
        let count = self.counts[level];
        self.chunks[level] = self.chunks[level].min(ceil_div(count, ceil_div(count, most.max(1))));
    }

    fn parts(&self) -> Vec<i64> {
        self.counts.iter().zip(&self.chunks).map(|(&count, &chunk)| ceil_div(count, chunk)).collect()
    }

    pub fn blocks(&self) -> i64 {
        self.parts().iter().product()
    }

    /// The most steps that a block takes.
    pub fn steps(&self) -> i64 {
        self.chunks.iter().product()
    }

    pub fn shares(&self, b: &mut Builder, block: &Expr) -> Vec<Share> {
        let share = |(part, &chunk): (Expr, &i64)| part.clone() * chunk..(part + 1) * chunk;
        digits(b, block, &self.parts()).into_iter().zip(&self.chunks).map(share).collect()
    }
}
