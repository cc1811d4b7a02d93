//! Reductions across the rows, which share their reads with the work along the rows.
//!
//! A few persistent blocks take all rows in turn. Each thread keeps a partial result for each of its columns, and a
//! last phase merges those of all blocks.

use xlac_ir::index::Expr;
use xlac_ir::kernel::{Nest, NodeId};
use xlac_ir::lir::{Builder, Stmt, Var};

use super::partials::{Partials, finish};
use super::passes::Pass;
use super::sweep::{Stop, Sweep};
use super::{Accumulators, Plan};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Counter, Evaluator, Indexing, Partial, Point, Reduction, cascade, neutral};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::gpu::groups::ReductionGroups;

#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub blocks: i64,
    /// Loads that start a row early, since few blocks cannot hide their latency.
    pub prefetched: Vec<NodeId>,
    pub finishers: ReductionGroups,
}

impl Columns {
    pub(super) fn phases<'a>(&'a self, plan: Plan<'a>, nest: &'a Nest, context: &mut Context) -> Vec<Phase<'a>> {
        // The groups of a block merge their registers; partial results in memory stay apart.
        let parts = if plan.rounds == 0 { self.blocks } else { self.blocks * plan.groups.count };
        let cascade = cascade(&plan.passes.columns(), ceil_div(plan.tiles(), self.blocks), 1);
        let level = |_| Partials::new(context, nest, plan.passes.columns(), parts, plan.along.points());
        let levels: Vec<Partials> = (0..if plan.rounds == 0 { 1 } else { cascade.levels() }).map(level).collect();
        let stores = plan.passes.column_stores.clone();
        let last = finish(nest, plan.along.clone(), self.finishers, levels[levels.len() - 1..].to_vec(), stores);
        let resident_blocks = plan.resident_blocks;
        let first = Phase::new(self.blocks, plan.groups.threads(), move |b, places, block| {
            let evaluator = Evaluator::new(nest, places);
            let counter = cascade.clone().start(b);
            match plan.rounds {
                0 => self.in_registers(b, &plan, &evaluator, (&levels[0], &counter), &block),
                _ => self.in_memory(b, &plan, &evaluator, (&levels, &counter), &block),
            }
        });
        vec![Phase { resident_blocks, ..first }, last]
    }

    fn in_registers(
        &self,
        b: &mut Builder,
        plan: &Plan,
        evaluator: &Evaluator,
        (partials, counter): (&Partials, &Counter),
        block: &Expr,
    ) {
        let (columns, lanes) = (&partials.reductions, plan.lanes);
        let mut first = Sweep::new(b, plan, evaluator, block, &0.into());
        let start = |stop: &mut Stop| Accumulators::new(b, evaluator, columns, &mut stop.point, lanes, counter);
        let sums: Vec<Accumulators> = first.kept.iter_mut().map(start).collect();
        let fetch = |b: &mut Builder, sweep: &mut Sweep| -> Vec<_> {
            sweep.kept.iter_mut().flat_map(|stop| evaluator.values(b, &mut stop.point, &self.prefetched)).collect()
        };
        let ahead: Vec<Var> = fetch(b, &mut first).into_iter().map(|value| b.var(value)).collect();

        self.each_tile(b, plan, block, |b, tile| {
            let mut sweep = Sweep::new(b, plan, evaluator, &tile, &0.into());
            for (stop, vars) in sweep.kept.iter_mut().zip(ahead.chunks(self.prefetched.len().max(1))) {
                self.prefetched.iter().zip(vars).for_each(|(&node, &var)| stop.point.set(node, b.get(var)));
            }
            let mut next = Sweep::new(b, plan, evaluator, &(tile + self.blocks), &0.into());
            let fetched = fetch(b, &mut next);
            plan.whole_row(b, evaluator, sweep, &mut |b, pass, number, stop| {
                if let Some(number) = number {
                    for which in numbers(partials, pass) {
                        columns[which].accumulate(b, evaluator, &mut stop.point, &sums[number].0[which]);
                    }
                }
            });
            ahead.iter().zip(fetched).for_each(|(&var, value)| b.set(var, value));
            counter.step(b, sums.iter().flat_map(|sums| &sums.0));
        });

        let reductions: Vec<_> = sums.iter().flat_map(|_| columns.iter().copied()).collect();
        let own = sums.iter().flat_map(|sums| sums.totals(b)).collect();
        plan.groups.crossed().merge_in_first(b, &reductions, own, |b, merged| {
            for (stop, merged) in first.kept.iter().zip(merged.chunks(columns.len())) {
                merged.iter().enumerate().for_each(|(which, sum)| partials.write(b, which, block, &stop.unit, sum));
            }
        });
    }

    fn in_memory(
        &self,
        b: &mut Builder,
        plan: &Plan,
        evaluator: &Evaluator,
        (levels, counter): (&[Partials], &Counter),
        block: &Expr,
    ) {
        let part = block.clone() * plan.groups.count + plan.groups.group(b);
        let (member, partials) = (plan.groups.member(b), &levels[0]);
        // Visits the thread's own columns, with the number, the reduction and the initial value of each.
        let each_column = |b: &mut Builder, visit: &dyn Fn(&mut Builder, &Expr, usize, &Reduction, Partial)| {
            b.stride(&member, plan.units(), plan.groups.size, |b, unit| {
                let mut anywhere = Point::new(vec![0.into(); evaluator.nest.extents.len()], 1);
                for (which, column) in partials.reductions.iter().enumerate() {
                    let start = column.start(b, evaluator, &mut anywhere, plan.lanes);
                    visit(b, &unit, which, column, start);
                }
            });
        };
        each_column(b, &|b, unit, which, column, start| {
            partials.write(b, which, &part, unit, &start);
            for upper in &levels[1..] {
                let empty = neutral(b, column.combiner, &start);
                upper.write(b, which, &part, unit, &empty);
            }
        });
        let carry = &mut |b: &mut Builder, level: usize| {
            each_column(b, &|b, unit, which, column, start| {
                let [lower, upper] = [level, level + 1].map(|at| levels[at].read(b, which, &part, unit, plan.lanes));
                let (merged, empty) = (column.merge(b, &upper, &lower), neutral(b, column.combiner, &start));
                levels[level + 1].write(b, which, &part, unit, &merged);
                levels[level].write(b, which, &part, unit, &empty);
            });
        };
        self.each_tile(b, plan, block, |b, tile| {
            let sweep = Sweep::new(b, plan, evaluator, &tile, &0.into());
            plan.whole_row(b, evaluator, sweep, &mut |b, pass, _, stop| {
                for which in numbers(partials, pass) {
                    let old = partials.read(b, which, &part, &stop.unit, plan.lanes);
                    let new = partials.reductions[which].add(b, evaluator, &mut stop.point, &old);
                    partials.write(b, which, &part, &stop.unit, &new);
                }
            });
            counter.step_with(b, carry);
        });
        counter.cascade.carry_all(b, carry);
    }

    fn each_tile(&self, b: &mut Builder, plan: &Plan, block: &Expr, body: impl FnOnce(&mut Builder, Expr)) {
        let merges = plan.passes.passes.iter().filter(|pass| !pass.reductions.is_empty()).count();
        b.stride(block, plan.tiles(), self.blocks, |b, tile| {
            body(b, tile);
            // With two merges, the barrier of each keeps the other's shared memory safe from the next row.
            if merges == 1 && plan.groups.spans_warps() {
                b.stmt(Stmt::Barrier);
            }
        });
    }
}

/// The places among `partials` of the column reductions of a pass.
fn numbers<'p>(partials: &'p Partials, pass: &'p Pass) -> impl Iterator<Item = usize> + 'p {
    (0..partials.reductions.len()).filter(|&at| pass.columns.iter().any(|own| own.node == partials.reductions[at].node))
}
