//! The code of one thread along its row.
//!
//! The row is cut into vectors, which the members of a group take in turn. The first go through a loop; the last, and
//! in a short row all, stay in registers from pass to pass.

use rustc_hash::FxHashMap;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::NodeId;
use xlac_ir::lir::Builder;
use xlac_ir::scalar::{Comparison, ScalarOp};

use super::passes::Pass;
use super::{Accumulators, Plan, supply};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Partial, Place, Point, Reduction, cascade, variable};
use crate::schedule::common::space::position;

/// One of the vectors that a thread visits: its point, and its number in the row.
pub struct Stop {
    pub point: Point,
    pub unit: Expr,
}

/// Adds one stop to the column reductions. It is given the stop's number if the stop is kept in registers.
pub type Across<'f> = &'f mut dyn FnMut(&mut Builder, &Pass, Option<usize>, &mut Stop);

pub struct Sweep<'s> {
    plan: &'s Plan<'s>,
    evaluator: &'s Evaluator<'s>,
    /// The start of the row.
    pub row: Point,
    /// The number of the row, or of its vector of rows.
    pub row_unit: Expr,
    /// The thread's place among all that share the row.
    member: Expr,
    /// Where the first aligned vector starts.
    head: Expr,
    pub kept: Vec<Stop>,
    cache: FxHashMap<NodeId, Place>,
}

impl<'s> Sweep<'s> {
    pub(super) fn new(b: &mut Builder, plan: &'s Plan, evaluator: &'s Evaluator, tile: &Expr, split: &Expr) -> Self {
        let row_unit = tile.clone() * plan.groups.count + plan.groups.group(b);
        let row = Point::new(plan.rows.vector(evaluator.nest, &row_unit, plan.row_lanes()), plan.row_lanes());
        let member = split.clone() * plan.groups.size + plan.groups.member(b);
        let lanes = i64::from(plan.lanes);
        // Written with a hidden quotient, so that the algebra sees that start + head is a multiple of the lanes.
        let head = plan.peel.as_ref().map_or(0.into(), |start| {
            let start = start.at(&row.coords);
            let quotient = (start.clone() + (lanes - 1)).floor_div(lanes);
            b.opaque(&quotient, quotient.bounds().1 + 1) * lanes - start
        });
        let mut sweep =
            Self { plan, evaluator, row, row_unit, member, head, kept: Vec::new(), cache: FxHashMap::default() };
        sweep.kept = (plan.rounds * plan.unroll..plan.steps()).map(|step| sweep.stop(step.into())).collect();
        if plan.peel.is_some() {
            let edge = sweep.edge(b);
            sweep.kept.push(edge);
        }
        sweep
    }

    fn stop(&self, step: Expr) -> Stop {
        let plan = self.plan;
        let unit = step * plan.sharers() + self.member.clone();
        let mut coords = self.row.coords.clone();
        plan.along.place(&(position(&unit, plan.along_lanes()) + self.head.clone()), &mut coords);
        let mut point = self.evaluator.moved(&self.row, coords, plan.lanes);
        (point.inside, point.limit) = (plan.passes.along, Guard::within(&unit, plan.units()));
        Stop { point, unit }
    }

    /// The elements before the first aligned vector and after the last, one to a thread.
    fn edge(&self, b: &mut Builder) -> Stop {
        let body = self.plan.units() * i64::from(self.plan.lanes);
        let (after, head) = (b.index(&(self.member.clone() + body)), b.index(&self.head));
        let (before, dtype) = (b.index(&self.member), b.ty(after).dtype);
        let (before, head) = (b.convert(before, dtype), b.convert(head, dtype));
        let leading = b.map(ScalarOp::Compare(Comparison::Lt), &[before, head]);
        let place = variable(b.select(leading, before, after), body + self.plan.sharers());
        let mut coords = self.row.coords.clone();
        self.plan.along.place(&place, &mut coords);
        Stop { point: self.evaluator.moved(&self.row, coords, 1), unit: place }
    }

    /// Starts the loads that `nodes` need at the stops in registers.
    pub fn load_ahead(&mut self, b: &mut Builder, nodes: &[NodeId]) {
        self.kept.iter_mut().for_each(|stop| self.evaluator.load_ahead(b, &mut stop.point, nodes));
    }

    pub fn supply(&mut self, reductions: &[Reduction], results: &[Partial]) {
        let points = self.kept.iter_mut().map(|stop| &mut stop.point).chain([&mut self.row]);
        points.for_each(|point| supply(point, reductions, results));
    }

    /// Goes along the row once, and gives this thread's part of each reduction of the pass.
    pub fn pass(&mut self, b: &mut Builder, pass: &Pass, across: Across) -> Vec<Partial> {
        let (plan, roots) = (self.plan, pass.roots());
        let counter = cascade(&pass.reductions, plan.rounds, plan.unroll * i64::from(plan.along_lanes())).start(b);
        let sums = Accumulators::new(b, self.evaluator, &pass.reductions, &mut self.row, plan.row_lanes(), &counter);
        self.load_ahead(b, &roots);

        let computed = pass.computes(self.evaluator.nest);
        let cached = plan.cached.iter().copied().filter(|node| computed[node.index()]);
        let (filled, filling): (Vec<_>, Vec<_>) = cached.partition(|node| self.cache.contains_key(node));
        for &node in &filling {
            let elements = plan.rounds * plan.unroll * i64::from(plan.groups.threads() * plan.lanes);
            self.cache.insert(node, Place::shared(b, self.evaluator.nest.node(node).dtype, elements));
        }
        b.repeat(plan.rounds, |b, round| {
            let steps = (0..plan.unroll).map(|step| round.clone() * plan.unroll + step);
            // Each thread reads back only what it wrote, so the cache needs no barrier.
            let slot = |step: Expr| position(&(step * plan.groups.threads().into() + thread(b)), plan.lanes);
            let slots: Vec<Expr> = steps.clone().map(slot).collect();
            let mut stops: Vec<Stop> = steps.map(|step| self.stop(step)).collect();
            for (stop, slot) in stops.iter_mut().zip(&slots) {
                for node in &filled {
                    stop.point.set(*node, self.cache[node].load(b, slot, &Guard::default(), plan.lanes));
                }
                self.evaluator.load_ahead(b, &mut stop.point, &roots);
            }
            for (stop, slot) in stops.iter_mut().zip(&slots) {
                for node in &filling {
                    let value = self.evaluator.value(b, &mut stop.point, *node);
                    self.cache[node].store(b, slot, None, value, plan.lanes);
                }
                across(b, pass, None, stop);
                visit(b, self.evaluator, pass, &sums, &mut stop.point);
            }
            counter.step(b, &sums.0);
        });
        for (number, stop) in self.kept.iter_mut().enumerate() {
            across(b, pass, Some(number), stop);
            visit(b, self.evaluator, pass, &sums, &mut stop.point);
        }
        sums.totals(b)
    }
}

fn visit(b: &mut Builder, evaluator: &Evaluator, pass: &Pass, sums: &Accumulators, point: &mut Point) {
    sums.add(b, evaluator, &pass.reductions, point);
    pass.stores.iter().for_each(|store| evaluator.store(b, point, store));
}
