//! Reductions. Vectors run along a row or across rows, whichever the strides favour.

mod choose;
mod emit;
mod partials;
mod passes;

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use xlac_ir::index::Expr;
use xlac_ir::kernel::{Nest, NestBuilder, NodeId, Op, Span};

use self::emit::Emitter;
use self::partials::Partials;
use self::passes::Passes;
use super::block::timed;
use super::estimate::{Estimator, block_counts, blocks_for};
use super::hints::{NonTemporal, Stream};
use super::walk::{Grid, Walk};
use crate::schedule::common::cost::{Candidate, Search};
use crate::schedule::common::evaluate::{Cascade, Place, cascade, reductions};
use crate::schedule::common::phase::{Context, Phase};
use std::fmt;
use xlac_ir::Target;

/// The rows that are added to the sums in memory at once.
const STREAMED_ROWS: i64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    order: Order,
    passes: Passes,
    lanes: u32,
    rows: (Walk, Grid),
    along: (Walk, Grid),
    nontemporal: NonTemporal,
    /// What the second pass over a row prefetches: the next row's loads, and its own stores.
    prefetched: [Vec<Stream>; 2],
    serial_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    /// A block takes each of its rows through all passes.
    WholeRows,
    /// Several blocks share a row, and each pass is a launch.
    SplitRows,
    /// The reduced axes are outermost, so that memory is read in order. The sums of a cache block of columns are in
    /// memory.
    Streamed,
}

/// A schedule, with its nest and the arrays that it has in the workspace.
struct Plan<'a> {
    schedule: &'a Reduce,
    nest: Nest,
    partials: FxHashMap<NodeId, Partials>,
    /// For the sums that are kept in `partials` while they grow.
    in_memory: Cascade,
    /// Where the values are that one pass leaves for later ones, if each pass is a launch.
    kept: FxHashMap<NodeId, Place>,
}

impl Reduce {
    /// At least one, and the usual one first.
    pub fn candidates(nest: &Nest, target: &Target, search: Search) -> Vec<Candidate<Self>> {
        let nest = upright(nest);
        let (estimator, passes) = (Estimator::new(&nest, target), Passes::new(&nest));
        // With a row in each lane, each lane has sums of its own for all columns.
        let first_axis = if passes.columns.is_empty() || estimator.has_short_rows() { 0 } else { nest.outer };
        let choice = estimator.choose(first_axis..nest.extents.len(), false);
        let candidate = |blocks| choose::candidate(&estimator, passes.clone(), choice, blocks);
        block_counts(choice.serial_ns, target, search).into_iter().map(candidate).collect()
    }

    pub fn phases<'a>(&'a self, nest: &Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        let plan = Rc::new(Plan::new(self, upright(nest).into_owned(), context));
        let launches = if self.order == Order::WholeRows { 1 } else { self.passes.passes.len() };
        let phase = |number: usize| {
            let plan = plan.clone();
            timed(self.blocks(), self.serial_ns / launches as i64, move |b, places, block| {
                let places = self.nontemporal.apply(places);
                let emitter = Emitter::new(b, &plan, &places);
                match self.order {
                    Order::WholeRows => emitter.whole_rows(b, &block),
                    Order::SplitRows => emitter.part_of_rows(b, &block, number),
                    Order::Streamed => emitter.streamed(b, &block),
                }
            })
        };
        let mut phases: Vec<Phase> = (0..launches).map(phase).collect();
        if !self.passes.columns.is_empty() {
            phases.push(finish(plan, Span::Column, context));
        } else if self.order != Order::WholeRows && !self.passes.row_stores.is_empty() {
            phases.push(finish(plan, Span::Row, context));
        }
        phases
    }

    fn blocks(&self) -> i64 {
        self.rows.1.blocks() * self.along.1.blocks()
    }

    fn kept_and_reduced(&self, span: Span) -> (&(Walk, Grid), &(Walk, Grid)) {
        if span == Span::Row { (&self.rows, &self.along) } else { (&self.along, &self.rows) }
    }
}

impl fmt::Display for Reduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, along] = [&self.rows, &self.along].map(|(walk, grid)| walk.describe(grid));
        let order = match self.order {
            Order::WholeRows => "whole rows",
            Order::SplitRows => "split rows",
            Order::Streamed => "streamed rows",
        };
        write!(f, "reduce {order} blocks={} rows={rows} along={along}", self.blocks())?;
        write!(f, " passes={} staged={}", self.passes.passes.len(), self.passes.saved().count())
    }
}

impl<'a> Plan<'a> {
    fn new(schedule: &'a Reduce, nest: Nest, context: &mut Context) -> Self {
        let Reduce { order, passes, rows: (rows, row_grid), along: (along, along_grid), .. } = schedule;
        let (all, in_parts) = (reductions(&nest), *order != Order::WholeRows);
        let reserve = |node| (node, context.reserve(nest.node(node).dtype, rows.size() * along.size()));
        let kept = passes.saved().filter(|_| in_parts).map(reserve).collect();
        let in_memory = match order {
            Order::Streamed => cascade(&all, along_grid.steps(), STREAMED_ROWS),
            _ => cascade(all.iter().filter(|reduction| reduction.span == Span::Column), row_grid.steps(), 1),
        };
        let mut partials = FxHashMap::default();
        for reduction in all {
            let shape = match reduction.span {
                Span::Column => [row_grid.blocks(), along.size() * i64::from(rows.lanes())],
                Span::Row if in_parts => [along_grid.blocks(), rows.size()],
                Span::Row => continue,
            };
            partials.insert(reduction.node, Partials::new(&nest, &reduction, shape, &in_memory, context));
        }
        Self { schedule, nest, partials, in_memory, kept }
    }
}

/// Merges the partial results, and does the stores that wait for them.
fn finish<'a>(plan: Rc<Plan<'a>>, span: Span, context: &Context) -> Phase<'a> {
    let (kept, reduced) = plan.schedule.kept_and_reduced(span);
    let serial_ns = kept.0.steps() * (reduced.1.blocks() + 4) * plan.partials.len() as i64;
    let grid = Grid::new(&kept.0, blocks_for(serial_ns, context.target), |_| 1);
    timed(grid.blocks(), serial_ns, move |b, places, block| {
        let shares = grid.shares(b, &block);
        Emitter::new(b, &plan, places).finish(b, &shares, span);
    })
}

/// The nest, turned if it has only column reductions.
fn upright(nest: &Nest) -> Cow<'_, Nest> {
    let only_columns = reductions(nest).iter().all(|reduction| reduction.span == Span::Column);
    if only_columns { Cow::Owned(turned(nest)) } else { Cow::Borrowed(nest) }
}

/// The same nest with its outer and inner axes exchanged, so that its columns are rows.
fn turned(nest: &Nest) -> Nest {
    let (count, inner) = (nest.extents.len(), nest.extents.len() - nest.outer);
    let axes: Vec<Expr> = (0..count).map(|at| Expr::axis(((at + inner) % count) as u32, nest.extents[at])).collect();
    let mut builder = NestBuilder::default();
    let stores = builder.splice(nest, &axes, &mut |buffer| buffer);
    let mut nodes = builder.finish();
    for node in &mut nodes {
        if let Op::Reduce { span, .. } = &mut node.op {
            *span = Span::Row;
        }
    }
    let extents = [&nest.extents[nest.outer..], &nest.extents[..nest.outer]].concat();
    Nest { extents, outer: inner, form: nest.form, nodes, stores }
}
