//! The loops of a planned reduction.

use rustc_hash::FxHashMap;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Span};
use xlac_ir::lir::Builder;

use super::{Plan, Reduce};
use crate::schedule::common::evaluate::{
    Accumulator, Evaluator, Partial, Place, Point, Reduction, at_lane, cascade, lane, neutral, reductions,
};
use crate::schedule::cpu::block::{digits, origin, scratch};
use crate::schedule::cpu::hints::prefetch;
use crate::schedule::cpu::walk::{Share, Walk};

pub struct Emitter<'a> {
    plan: &'a Plan<'a>,
    evaluator: Evaluator<'a>,
    reductions: FxHashMap<NodeId, Reduction<'a>>,
    /// Where the values are that one pass leaves for later ones.
    kept: FxHashMap<NodeId, Place>,
    origin: Point,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(b: &mut Builder, plan: &'a Plan<'a>, places: &'a [Place]) -> Self {
        let evaluator = Evaluator::new(&plan.nest, places);
        let reductions = reductions(&plan.nest).into_iter().map(|reduction| (reduction.node, reduction)).collect();
        let points = plan.schedule.along.0.size() * i64::from(plan.schedule.rows.0.lanes());
        let place =
            |node| plan.kept.get(&node).copied().unwrap_or_else(|| scratch(b, plan.nest.node(node).dtype, points));
        let kept = plan.schedule.passes.saved().zip(plan.schedule.passes.saved().map(place)).collect();
        Self { plan, origin: origin(b, &evaluator), evaluator, reductions, kept }
    }

    /// Each row goes through all its passes while it is in the cache.
    pub fn whole_rows(&self, b: &mut Builder, block: &Expr) {
        let Reduce { passes, rows, along, .. } = self.plan.schedule;
        let (shares, whole) = (rows.1.shares(b, block), along.0.whole());
        self.clear(b, &passes.columns, &along.0, &whole, block);
        let counter = self.plan.in_memory.clone().start(b);
        let carry = &mut |b: &mut Builder, level| self.carry(b, &passes.columns, (&along.0, &whole), block, level);
        self.each(b, &rows.0, &shares, &self.origin, |b, mut row| {
            for (number, pass) in passes.passes.iter().enumerate() {
                for (&node, results) in pass.reductions.iter().zip(self.pass(b, &row, number, &whole, block)) {
                    row.set_results(node, &results);
                }
            }
            self.evaluator.run(b, &mut [row], &passes.row_stores);
            counter.step_with(b, carry);
        });
        counter.cascade.carry_all(b, carry);
    }

    /// One pass over one part of some rows.
    pub fn part_of_rows(&self, b: &mut Builder, block: &Expr, number: usize) {
        let Reduce { passes, rows, .. } = self.plan.schedule;
        let partials = &self.plan.partials;
        let (row_shares, shares, part) = self.split(b, block);
        self.each(b, &rows.0, &row_shares, &self.origin, |b, mut row| {
            let earlier = passes.passes[..number].iter().flat_map(|pass| &pass.reductions);
            self.merge(b, earlier, &rows.0, &mut row);
            let position = rows.0.position(&row.coords);
            for (node, results) in
                passes.passes[number].reductions.iter().zip(self.pass(b, &row, number, &shares, &part))
            {
                partials[node].store(b, 0, &part, &position, &results, row.lanes);
            }
        });
    }

    /// The only pass, with the reduced axes outermost, so that memory is read in order.
    pub fn streamed(&self, b: &mut Builder, block: &Expr) {
        let Reduce { passes, rows, along, lanes, .. } = self.plan.schedule;
        let partials = &self.plan.partials;
        let (row_shares, shares, part) = self.split(b, block);
        let nodes = &passes.passes[0].reductions;
        self.clear(b, nodes, &rows.0, &row_shares, &part);
        let (batch, columns) = rows.0.split_last();
        let (batch_shares, column_shares) = row_shares.split_at(batch.levels.len());
        let Some(unrolled) = along.0.levels.last() else { return };
        let add = |b: &mut Builder, first: Point| {
            let position = rows.0.position(&first.coords);
            let mut sums: Vec<Partial> =
                nodes.iter().map(|node| partials[node].load(b, 0, &part, &position, *lanes)).collect();
            for step in 0..unrolled.step {
                let mut coords = first.coords.clone();
                coords[unrolled.axis] = coords[unrolled.axis].clone() + step;
                if coords[unrolled.axis].bounds().0 < self.plan.nest.extents[unrolled.axis] {
                    let mut point = self.evaluator.moved(&first, coords, *lanes);
                    for (node, sum) in nodes.iter().zip(&mut sums) {
                        *sum = self.reductions[node].add(b, &self.evaluator, &mut point, sum);
                    }
                    self.evaluator.run(b, &mut [point], &passes.stores_along);
                }
            }
            nodes.iter().zip(sums).for_each(|(node, sum)| partials[node].store(b, 0, &part, &position, &sum, *lanes));
        };
        self.each(b, &batch, batch_shares, &self.origin, |b, matrix| {
            let counter = self.plan.in_memory.clone().start(b);
            let carry = &mut |b: &mut Builder, level| {
                self.each(b, &columns.in_one_piece(), column_shares, &matrix, |b, point| {
                    self.carry_at(b, nodes, &part, (&rows.0, &point), level);
                });
            };
            self.each(b, &along.0, &shares, &matrix, |b, row| {
                self.each(b, &columns, column_shares, &row, add);
                counter.step_with(b, carry);
            });
            counter.cascade.carry_all(b, carry);
        });
    }

    pub fn finish(&self, b: &mut Builder, shares: &[Share], span: Span) {
        let (passes, walk) = (&self.plan.schedule.passes, &self.plan.schedule.kept_and_reduced(span).0.0);
        let (nodes, stores) = match span {
            Span::Row => (passes.passes.iter().flat_map(|pass| pass.reductions.clone()).collect(), &passes.row_stores),
            Span::Column => (passes.columns.clone(), &passes.column_stores),
        };
        self.each(b, walk, shares, &self.origin, |b, mut point| {
            self.merge(b, &nodes, walk, &mut point);
            self.evaluator.run(b, &mut [point], stores);
        });
    }

    /// A block's shares of the rows and along them, and which part of the row that is.
    fn split(&self, b: &mut Builder, block: &Expr) -> (Vec<Share>, Vec<Share>, Expr) {
        let (rows, along) = (&self.plan.schedule.rows.1, &self.plan.schedule.along.1);
        let number = digits(b, block, &[rows.blocks(), along.blocks()]);
        (rows.shares(b, &number[0]), along.shares(b, &number[1]), number[1].clone())
    }

    fn each(
        &self,
        b: &mut Builder,
        walk: &Walk,
        shares: &[Share],
        from: &Point,
        mut body: impl FnMut(&mut Builder, Point),
    ) {
        let lanes = from.lanes.max(walk.lanes());
        walk.run(b, shares, &from.coords, &mut |b, coords| body(b, self.evaluator.moved(from, coords, lanes)));
    }

    /// Where the partial result of `node` for a point of `walk` is, and how many lanes it has.
    fn cell(&self, node: NodeId, walk: &Walk, point: &Point) -> (Expr, u32) {
        let (position, rows) = (walk.position(&point.coords), self.plan.schedule.rows.0.lanes());
        match self.reductions[&node].span {
            Span::Column if rows > 1 => (position * rows.into() + lane(rows), rows),
            _ => (position, point.lanes),
        }
    }

    /// Starts one part of the partial results of `nodes`.
    fn clear(&self, b: &mut Builder, nodes: &[NodeId], walk: &Walk, shares: &[Share], part: &Expr) {
        for node in nodes {
            self.each(b, &walk.in_one_piece(), shares, &self.origin, |b, point| {
                let (position, lanes) = self.cell(*node, walk, &point);
                let start = self.reductions[node].start(b, &self.evaluator, &mut self.origin.clone(), lanes);
                for level in 0..self.plan.in_memory.levels() {
                    let value =
                        if level == 0 { start.clone() } else { neutral(b, self.reductions[node].combiner, &start) };
                    self.plan.partials[node].store(b, level, part, &position, &value, lanes);
                }
            });
        }
    }

    /// Carries one level of one part of the partial results of `nodes`.
    fn carry(&self, b: &mut Builder, nodes: &[NodeId], (walk, shares): (&Walk, &[Share]), part: &Expr, level: usize) {
        self.each(b, &walk.in_one_piece(), shares, &self.origin, |b, point| {
            self.carry_at(b, nodes, part, (walk, &point), level);
        });
    }

    fn carry_at(&self, b: &mut Builder, nodes: &[NodeId], part: &Expr, (walk, point): (&Walk, &Point), level: usize) {
        for node in nodes {
            let (ref position, lanes) = self.cell(*node, walk, point);
            let (reduction, partials) = (&self.reductions[node], &self.plan.partials[node]);
            let [lower, upper] = [level, level + 1].map(|level| partials.load(b, level, part, position, lanes));
            let start = reduction.start(b, &self.evaluator, &mut self.origin.clone(), lanes);
            let (merged, empty) = (reduction.merge(b, &upper, &lower), neutral(b, reduction.combiner, &start));
            partials.store(b, level + 1, part, position, &merged, lanes);
            partials.store(b, level, part, position, &empty, lanes);
        }
    }

    fn merge<'n>(&self, b: &mut Builder, nodes: impl IntoIterator<Item = &'n NodeId>, walk: &Walk, point: &mut Point) {
        for node in nodes {
            let ((position, lanes), reduction) = (self.cell(*node, walk, point), &self.reductions[node]);
            let total = self.plan.partials[node].total(b, reduction, &position, lanes);
            point.set_results(*node, &if lanes > point.lanes { reduction.across_lanes(b, &total) } else { total });
        }
    }

    /// Prefetches the next row, since memory would otherwise be idle during the passes that find their row in the
    /// cache.
    fn prefetch(&self, b: &mut Builder, point: &Point) {
        let Reduce { prefetched, lanes, .. } = self.plan.schedule;
        let nest = &self.plan.nest;
        let Some(axis) = nest.outer.checked_sub(1) else { return };
        for (streams, rows) in prefetched.iter().zip([1, 0]) {
            let mut coords: Vec<Expr> = point.coords.iter().map(|coord| at_lane(coord, 0)).collect();
            coords[axis] = coords[axis].clone() + rows;
            prefetch(b, &self.evaluator, streams, self.evaluator.moved(&self.origin, coords, 1), (*lanes).into());
        }
    }

    /// Goes along `row` and gives the results of the pass's reductions. Columns are added to their partials' `part`.
    fn pass(&self, b: &mut Builder, row: &Point, number: usize, shares: &[Share], part: &Expr) -> Vec<Partial> {
        let Reduce { passes, along: (walk, grid), lanes, .. } = self.plan.schedule;
        let partials = &self.plan.partials;
        let evaluator = &self.evaluator;
        let pass = &passes.passes[number];
        let counter = cascade(pass.reductions.iter().map(|node| &self.reductions[node]), grid.steps(), 1).start(b);
        let start = |node: &NodeId| {
            let reduction = &self.reductions[node];
            (reduction, reduction.accumulator(b, evaluator, &mut row.clone(), *lanes, &counter))
        };
        let accumulators: Vec<_> = pass.reductions.iter().map(start).collect();
        let walk = &if pass.is_unguarded { walk.unguarded(&self.plan.nest) } else { walk.clone() };
        self.each(b, walk, shares, row, |b, mut point| {
            if number + 1 == passes.passes.len().saturating_sub(1).max(2) {
                self.prefetch(b, &point);
            }
            let position = walk.position(&point.coords);
            let kept_at = match self.plan.kept.is_empty() {
                true => position.clone() * row.lanes.into() + lane(row.lanes),
                false => self.plan.schedule.rows.0.position(&point.coords) * walk.size() + position.clone(),
            };
            for node in &pass.restores {
                point.set(*node, self.kept[node].load(b, &kept_at, &Guard::default(), *lanes));
            }
            for (reduction, accumulator) in &accumulators {
                reduction.accumulate(b, evaluator, &mut point, accumulator);
            }
            for node in &pass.saves {
                let value = evaluator.value(b, &mut point, *node);
                self.kept[node].store(b, &kept_at, None, value, *lanes);
            }
            if number + 1 == passes.passes.len() {
                for node in &passes.columns {
                    let (position, _) = self.cell(*node, walk, &point);
                    let before = partials[node].load(b, 0, part, &position, *lanes);
                    let after = self.reductions[node].add(b, evaluator, &mut point, &before);
                    partials[node].store(b, 0, part, &position, &after, *lanes);
                }
                evaluator.run(b, &mut [point], &passes.stores_along);
            }
            counter.step(b, accumulators.iter().map(|(_, accumulator)| accumulator));
        });
        let result = |(reduction, accumulator): &(&Reduction, Accumulator)| {
            let partial = accumulator.total(b);
            if row.lanes == 1 { reduction.across_lanes(b, &partial) } else { partial }
        };
        accumulators.iter().map(result).collect()
    }
}
