//! Scans: a group of threads, or one stream of vectors, walks a row once and carries its running total.
//!
//! Rows that are too few to fill the device are cut into segments, and a first launch finds each segment's total.
//! Values are always combined in the same order, so the results do not change from run to run.

mod prefix;
mod tiling;

pub use prefix::Monoid;
use prefix::Tuple;
pub use tiling::Tiling;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Nest, NodeId, Op};
use xlac_ir::lir::{Builder, Stmt};
use xlac_ir::scalar::ScalarFn;

use super::arithmetic::{Arithmetic, ceil_div};
use super::evaluate::{Accumulator, Cascade, Evaluator, Indexing, Place, Point, lane, variable};
use super::phase::{Context, Phase};

#[derive(Clone)]
struct Scan<'a> {
    nest: &'a Nest,
    node: NodeId,
    reverse: bool,
    combiner: &'a ScalarFn,
    inputs: &'a [NodeId],
    inits: &'a [NodeId],
    tiling: Tiling,
    /// For each input, the total of every segment of every line. Empty if rows are whole.
    totals: Vec<Place>,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Totals,
    Results,
}

pub fn phases<'a>(nest: &'a Nest, tiling: Tiling, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let found = nest.nodes.iter().enumerate().find_map(|(id, node)| match &node.op {
        Op::Scan { reverse, combiner, inputs, inits } => Some((NodeId::new(id), *reverse, &**combiner, inputs, inits)),
        _ => None,
    });
    let (node, reverse, combiner, inputs, inits) = found.expect("a nest of this form has a scan");
    let resident_blocks = (context.target.busy_threads / tiling.threads as u32).max(1);
    let (split, count) = (tiling.segments > 1, tiling.segments * tiling.lines * i64::from(tiling.breadth()));
    let totals = inputs.iter().filter(|_| split).map(|&input| context.reserve(nest.node(input).dtype, count)).collect();
    let scan = Scan { nest, node, reverse, combiner, inputs, inits, tiling, totals };
    let phase = |goal| {
        let scan = scan.clone();
        let body = move |b: &mut Builder, places: &[Place], block| scan.block(b, places, block, goal);
        Phase {
            resident_blocks,
            serial_ns: tiling::serial_ns(nest),
            ..Phase::new(tiling.blocks(), tiling.threads as u32, body)
        }
    };
    split.then_some(Goal::Totals).into_iter().chain([Goal::Results]).map(phase).collect()
}

impl Scan<'_> {
    fn block(&self, b: &mut Builder, places: &[Place], block: Expr, goal: Goal) {
        let (tiling, evaluator) = (self.tiling, Evaluator::new(self.nest, places));
        let thread = variable(b.thread_id(), tiling.threads);
        let (group, member) =
            ((block * tiling.threads + thread.clone()).floor_div(tiling.group), thread.modulo(tiling.group));
        let (line, segment) = (group.modulo(tiling.lines), group.floor_div(tiling.lines));
        let rows = tiling.rows(self.nest, &line);
        let identity = evaluator.values(b, &mut Point::new(vec![0.into(); rows.len() + 1], 1), self.inits);
        let monoid = Monoid { combiner: self.combiner, identity };
        let earlier_steps = ceil_div(tiling.segments - 1, tiling.group * tiling.unroll);
        let counter = Cascade::of([self.combiner], earlier_steps + tiling.steps, 1).start(b);
        let start: Tuple = monoid.identity.iter().map(|&identity| b.splat(identity, tiling.breadth())).collect();
        let carry = counter.accumulator(b, self.combiner, &start);
        let total_of =
            |segment: Expr| (segment * tiling.lines + line.clone()) * tiling.breadth().into() + lane(tiling.breadth());

        if goal == Goal::Results && tiling.segments > 1 {
            b.repeat(earlier_steps, |b, step| {
                let load = |turn| {
                    let other = tiling.vector(&step, &member, turn);
                    let earlier = Guard::within(&other, tiling.segments);
                    let earlier = earlier.and_at_least_zero(segment.clone() - other.clone() - 1);
                    let load = |place: &Place| place.load(b, &total_of(other.clone()), &earlier, tiling.breadth());
                    let totals: Tuple = self.totals.iter().map(load).collect();
                    b.holds(&earlier).map_or(totals.clone(), |holds| b.select_all(holds, &totals, &monoid.identity))
                };
                let totals: Vec<Tuple> = (0..tiling.unroll).map(load).collect();
                self.prefixes(b, &monoid, &totals, &carry);
                counter.step(b, [&carry]);
            });
        }
        b.repeat(tiling.steps, |b, step| {
            let step = segment.clone() * tiling.steps + step;
            let point = |turn| self.point(&rows, tiling.vector(&step, &member, turn));
            self.step(b, &evaluator, &monoid, (0..tiling.unroll).map(point).collect(), &carry, goal);
            counter.step(b, [&carry]);
        });
        if goal == Goal::Totals {
            let leads = b.holds(&Guard::within(&member, 1).and(&Guard::within(&segment, tiling.segments)));
            for (place, total) in self.totals.iter().zip(carry.total(b)) {
                place.store(b, &total_of(segment.clone()), leads, total, tiling.breadth());
            }
        }
    }

    /// The point of a `vector`, counted in the direction of the scan. Lanes always ascend, as memory does.
    fn point(&self, rows: &[Expr], vector: Expr) -> Point {
        let depth = self.tiling.depth();
        let last = ceil_div(self.nest.extents[self.nest.outer], depth.into()) - 1;
        let position = if self.reverse { -vector + last } else { vector } * depth.into() + lane(depth);
        Point::new([rows, &[position]].concat(), self.tiling.lanes)
    }

    fn step(
        &self,
        b: &mut Builder,
        evaluator: &Evaluator,
        monoid: &Monoid,
        mut points: Vec<Point>,
        carry: &Accumulator,
        goal: Goal,
    ) {
        let depth = self.tiling.depth();
        points.iter_mut().for_each(|point| evaluator.load_ahead(b, point, self.inputs));
        let scanned: Vec<Tuple> =
            points.iter_mut().map(|point| self.within_vector(b, evaluator, monoid, point)).collect();
        let last = |value| if depth == 1 { value } else { b.extract(value, if self.reverse { 0 } else { depth - 1 }) };
        let lasts: Tuple = scanned.iter().flatten().copied().map(last).collect();
        let totals: Vec<Tuple> = lasts.chunks(self.inputs.len()).map(Vec::from).collect();
        let prefixes = self.prefixes(b, monoid, &totals, carry);
        if goal == Goal::Results {
            for ((point, before), scanned) in points.iter_mut().zip(prefixes).zip(scanned) {
                let recent = monoid.combine(b, &before, &scanned);
                point.set_results(self.node, &carry.total_with(b, &recent));
            }
            evaluator.run(b, &mut points, &self.nest.stores);
        }
    }

    fn within_vector(&self, b: &mut Builder, evaluator: &Evaluator, monoid: &Monoid, point: &mut Point) -> Tuple {
        let (depth, nest) = (self.tiling.depth(), self.nest);
        let mut values = evaluator.values(b, point, self.inputs);
        // Places past the end of the row matter only where they come first.
        if self.reverse
            && nest.extents[nest.outer] % i64::from(depth) != 0
            && let Some(inside) = evaluator.inside(b, point, nest.inner_axes())
        {
            values = b.select_all(inside, &values, &monoid.identity);
        }
        let values: Tuple = values.into_iter().map(|value| b.splat(value, self.tiling.lanes)).collect();
        if self.tiling.warp == 1 || depth == 1 {
            monoid.by_permutes(b, &values, depth, self.reverse)
        } else {
            monoid.in_turn(b, &values, depth, self.reverse)
        }
    }

    /// What precedes each of a thread's vectors in one step, given their totals, without the carry's upper levels.
    /// Moves the carry past the step.
    fn prefixes(&self, b: &mut Builder, monoid: &Monoid, totals: &[Tuple], carry: &Accumulator) -> Vec<Tuple> {
        let Tiling { group, warp, .. } = self.tiling;
        let mut total = monoid.identity.clone();
        let mut within_warp = Vec::new();
        for own in totals {
            let prefix = monoid.over_group(b, own, group.min(warp), warp);
            within_warp.push(monoid.combine(b, &total, &prefix.before));
            total = monoid.combine(b, &total, &prefix.total);
        }
        let carried: Tuple = carry.get(b).to_vec();
        let mut before = carried.clone();
        if group > warp {
            let prefix = monoid.over_warps(b, &total, warp);
            b.stmt(Stmt::Barrier);
            (before, total) = (monoid.combine(b, &carried, &prefix.before), prefix.total);
        }
        let after = monoid.combine(b, &carried, &total);
        carry.set(b, &after);
        within_warp.iter().map(|within| monoid.combine(b, &before, within)).collect()
    }
}
