//! Nests with reductions. A group of threads takes each row, or each vector of rows when rows lie side by side in
//! memory; a few long rows are split over several blocks.

mod choose;
mod columns;
mod partials;
mod passes;
mod sweep;

use std::rc::Rc;

pub use choose::{finishers, passes_are_expensive};
use columns::Columns;
pub use partials::{Partials, finish};
pub use passes::Passes;
use sweep::{Across, Sweep};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Nest, NodeId};
use xlac_ir::lir::Builder;

use super::groups::ReductionGroups;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Accumulator, Counter, Evaluator, Indexing, Partial, Point, Reduction};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::space::Space;
use std::fmt;
use std::ops::Deref;

#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    pub rows: Space,
    pub along: Space,
    /// Vectors run across the rows if the groups are interleaved, and otherwise along them. The lanes divide the
    /// fastest extent, unless the row is peeled.
    pub groups: ReductionGroups,
    pub lanes: u32,
    /// Where each row starts in memory, if that is not aligned: the ends of the row are then taken element by element.
    /// It needs two vectors' worth of threads.
    pub peel: Option<Expr>,
    /// How many blocks share a row.
    pub splits: i64,
    /// A thread's first `rounds * unroll` vectors go through a loop.
    pub rounds: i64,
    pub unroll: i64,
    /// Loads of the loop that later passes take from shared memory.
    pub cached: Vec<NodeId>,
    pub resident_blocks: u32,
    pub ending: Ending,
}

/// What is left to do after the passes over the rows.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Nothing,
    /// These groups merge the parts of split rows.
    Splits(ReductionGroups),
    Columns(Columns),
}

impl Reduce {
    fn row_lanes(&self) -> u32 {
        if self.groups.interleaved { self.lanes } else { 1 }
    }

    fn along_lanes(&self) -> u32 {
        self.lanes / self.row_lanes()
    }

    /// The whole vectors of a row.
    pub fn units(&self) -> i64 {
        let lanes = i64::from(self.along_lanes());
        (self.along.points() - if self.peel.is_some() { lanes - 1 } else { 0 }) / lanes
    }

    /// How many threads share a row.
    pub fn sharers(&self) -> i64 {
        self.groups.size * self.splits
    }

    /// The most vectors of one thread.
    pub fn steps(&self) -> i64 {
        ceil_div(self.units(), self.sharers())
    }

    /// How many blocks it takes to give each row a group.
    pub fn tiles(&self) -> i64 {
        ceil_div(self.rows.points(), self.groups.count * i64::from(self.row_lanes()))
    }

    pub fn phases<'a>(&'a self, nest: &'a Nest, context: &mut Context) -> Vec<Phase<'a>> {
        let mut passes = Passes::new(nest);
        if self.rounds > 0 || self.splits > 1 {
            passes.store_last();
        }
        Plan { schedule: self, passes }.phases(nest, context)
    }
}

impl fmt::Display for Reduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, along, groups, lanes, splits, rounds, unroll, .. } = self;
        write!(f, "reduce rows={rows} along={along} threads={} group={} lanes={lanes}", groups.threads(), groups.size)?;
        f.write_str(if groups.interleaved { " across rows" } else { "" })?;
        f.write_str(if self.peel.is_some() { " peeled" } else { "" })?;
        match rounds {
            0 => f.write_str(" in registers")?,
            _ => write!(f, " rounds={rounds} unroll={unroll} staged={}", self.cached.len())?,
        }
        match &self.ending {
            Ending::Nothing => write!(f, " blocks={}", self.tiles()),
            Ending::Splits(_) => write!(f, " blocks={} splits={splits}", self.tiles() * splits),
            Ending::Columns(columns) => write!(f, " blocks={} with column sums", columns.blocks),
        }
    }
}

/// A schedule, with the passes of the nest that it is applied to.
struct Plan<'a> {
    schedule: &'a Reduce,
    passes: Passes<'a>,
}

impl Deref for Plan<'_> {
    type Target = Reduce;

    fn deref(&self) -> &Reduce {
        self.schedule
    }
}

impl<'a> Plan<'a> {
    fn phases(self, nest: &'a Nest, context: &mut Context) -> Vec<Phase<'a>> {
        let resident_blocks = self.resident_blocks;
        match &self.schedule.ending {
            Ending::Columns(columns) => columns.phases(self, nest, context),
            Ending::Splits(finishers) => self.split_phases(*finishers, nest, context),
            Ending::Nothing => {
                let phase = Phase::new(self.tiles(), self.groups.threads(), move |b, places, tile| {
                    let evaluator = Evaluator::new(nest, places);
                    let sweep = Sweep::new(b, &self, &evaluator, &tile, &0.into());
                    self.whole_row(b, &evaluator, sweep, &mut |_, _, _, _| {});
                });
                vec![Phase { resident_blocks, ..phase }]
            }
        }
    }

    fn whole_row(&self, b: &mut Builder, evaluator: &Evaluator, mut sweep: Sweep, across: Across) {
        if self.rounds == 0 {
            sweep.load_ahead(b, &self.loads_before_any_store(evaluator));
        }
        let mut unmerged: (&[Reduction], _) = (&[], Vec::new());
        for pass in &self.passes.passes {
            let results = self.groups.merge(b, unmerged.0, unmerged.1);
            sweep.supply(unmerged.0, &results);
            unmerged = (&pass.reductions, sweep.pass(b, pass, across));
        }
        self.groups.merge_in_first(b, unmerged.0, unmerged.1, |b, results| {
            sweep.supply(unmerged.0, &results);
            self.store_row(b, evaluator, sweep);
        });
    }

    /// The loads of a row in registers that need no reduction. Among them are all that a store may overwrite.
    fn loads_before_any_store(&self, evaluator: &Evaluator) -> Vec<NodeId> {
        let nest = evaluator.nest;
        let mut waits = Vec::with_capacity(nest.nodes.len());
        for node in &nest.nodes {
            let mut waiting = matches!(node.op, xlac_ir::kernel::Op::Reduce { .. });
            node.op.for_each_operand(&mut |operand| waiting |= waits[operand.index()]);
            waits.push(waiting);
        }
        let moves = |&id: &usize| {
            let axes = evaluator.dependence[id];
            axes & self.passes.along != 0 && (axes & self.passes.rows != 0 || self.passes.rows == 0)
        };
        (0..waits.len()).filter(|&id| !waits[id]).filter(moves).map(NodeId::new).collect()
    }

    fn store_row(&self, b: &mut Builder, evaluator: &Evaluator, mut sweep: Sweep) {
        if self.passes.rows == 0 {
            sweep.row.mask = b.holds(&Guard::within(&sweep.row_unit, 1));
        }
        evaluator.run(b, &mut [sweep.row], self.passes.row_stores.iter().copied());
    }

    /// A phase for each pass. Every block merges what the earlier ones left, which saves a phase between them.
    fn split_phases(self, finishers: ReductionGroups, nest: &'a Nest, context: &mut Context) -> Vec<Phase<'a>> {
        let reserve = |pass: &passes::Pass<'a>| {
            Partials::new(context, nest, pass.reductions.clone(), self.splits, self.rows.points())
        };
        let stages: Vec<Partials> = self.passes.passes.iter().map(reserve).collect();
        let ends_reducing = stages.last().is_some_and(|stage| !stage.reductions.is_empty());
        let last = ends_reducing.then(|| {
            partials::finish(nest, self.rows.clone(), finishers, stages.clone(), self.passes.row_stores.clone())
        });
        let (count, shared) = (stages.len(), Rc::new((self, stages)));
        let phase = |number: usize| {
            let (plan, shared) = (&shared.0, shared.clone());
            let phase = Phase::new(plan.tiles() * plan.splits, plan.groups.threads(), move |b, places, block| {
                shared.0.split_pass(b, &Evaluator::new(nest, places), &shared.1[..=number], &block);
            });
            Phase { resident_blocks: plan.resident_blocks, ..phase }
        };
        (0..count).map(phase).chain(last).collect()
    }

    /// Runs the pass that leaves the last of `stages`.
    fn split_pass(&self, b: &mut Builder, evaluator: &Evaluator, stages: &[Partials], block: &Expr) {
        let (number, split) = (stages.len() - 1, block.floor_div(self.tiles()));
        let mut sweep = Sweep::new(b, self, evaluator, &block.modulo(self.tiles()), &split);
        let unit = sweep.row_unit.clone();
        for stage in &stages[..number] {
            let parts = stage.gather(b, evaluator, self.groups, &mut sweep.row, &unit);
            let results = self.groups.merge(b, &stage.reductions, parts);
            sweep.supply(&stage.reductions, &results);
        }
        let pass = &self.passes.passes[number];
        let own = sweep.pass(b, pass, &mut |_, _, _, _| {});
        self.groups.merge_in_first(b, &pass.reductions, own, |b, merged| {
            merged.iter().enumerate().for_each(|(which, part)| stages[number].write(b, which, &split, &unit, part));
            if pass.reductions.is_empty() {
                let first = b.holds(&Guard::within(&split, 1));
                b.masked(first, |b| self.store_row(b, evaluator, sweep));
            }
        });
    }
}

pub fn supply(point: &mut Point, reductions: &[Reduction], results: &[Partial]) {
    reductions.iter().zip(results).for_each(|(reduction, results)| point.set_results(reduction.node, results));
}

/// A thread's running result of each of several reductions.
pub(super) struct Accumulators<'a>(pub Vec<Accumulator<'a>>);

impl<'a> Accumulators<'a> {
    pub fn new(
        b: &mut Builder,
        evaluator: &Evaluator,
        reductions: &[Reduction<'a>],
        point: &mut Point,
        lanes: u32,
        counter: &Counter,
    ) -> Self {
        Self(reductions.iter().map(|reduction| reduction.accumulator(b, evaluator, point, lanes, counter)).collect())
    }

    /// Takes in the inputs of all `reductions` at `point`.
    pub fn add(&self, b: &mut Builder, evaluator: &Evaluator, reductions: &[Reduction], point: &mut Point) {
        reductions.iter().zip(&self.0).for_each(|(reduction, sum)| reduction.accumulate(b, evaluator, point, sum));
    }

    pub fn totals(&self, b: &mut Builder) -> Vec<Partial> {
        self.0.iter().map(|accumulator| accumulator.total(b)).collect()
    }
}
