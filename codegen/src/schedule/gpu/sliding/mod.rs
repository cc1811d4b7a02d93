//! Windows and stencils. A thread takes a run of neighbouring points along one axis, and loads only once each element
//! that several of their windows cover.

mod choose;

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Nest, NodeId, Op};
use xlac_ir::lir::Builder;

use super::reduce::{Accumulators, supply};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Point, cascade, lane, reductions, variable};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::space::Space;
use std::fmt;

/// The widest load.
const VECTOR_BYTES: i64 = 16;

/// For a map, or for a nest whose reductions are all along the row and wait for no other.
#[derive(Clone, Debug, PartialEq)]
pub struct Sliding {
    /// Where each run starts.
    pub starts: Space,
    pub axis: usize,
    /// The points of a run: no more than the axis has, and 1 if vectors lie along it.
    pub run: i64,
    /// They divide the fastest extent.
    pub lanes: u32,
    pub threads: u32,
    /// The inner axes that are written out, so that the builder sees which loads are equal, and the others.
    pub unrolled: Space,
    pub looped: Space,
}

impl Sliding {
    pub fn phase<'a>(&'a self, nest: &'a Nest) -> Phase<'a> {
        let (units, threads) = (self.starts.points() / i64::from(self.lanes), i64::from(self.threads));
        Phase::new(ceil_div(units, threads), self.threads, move |b, places, block| {
            let unit = block * threads + thread(b);
            let inside = b.holds(&Guard::within(&unit, units));
            b.masked(inside, |b| {
                let (evaluator, unit) = (Evaluator::new(nest, places), b.opaque(&unit, units));
                let mut points = self.points(b, nest, &unit);
                self.reduce(b, &evaluator, &mut points);
                evaluator.run(b, &mut points, &nest.stores);
            });
        })
    }

    /// A last run that would overhang moves back, and stores only what the run before it has not.
    fn points(&self, b: &mut Builder, nest: &Nest, unit: &Expr) -> Vec<Point> {
        let mut coords = self.starts.vector(nest, unit, self.lanes);
        let (own, last) = (coords[self.axis].clone(), nest.extents[self.axis] - self.run);
        let overhangs = last % self.run != 0;
        if overhangs {
            let start = b.index(&own);
            coords[self.axis] = variable(b.least(start, last), last + 1);
        }
        let point = |step: i64| {
            let mut point = Point::new(coords.clone(), self.lanes);
            point.coords[self.axis] = coords[self.axis].clone() + step;
            let is_own = Guard::default().and_at_least_zero(point.coords[self.axis].clone() - own.clone());
            point.mask = b.holds(&is_own);
            point
        };
        (0..self.run).map(point).collect()
    }

    fn reduce(&self, b: &mut Builder, evaluator: &Evaluator, points: &mut [Point]) {
        let all = reductions(evaluator.nest);
        let counter = cascade(&all, self.looped.points(), self.unrolled.points()).start(b);
        let totals: Vec<_> =
            points.iter_mut().map(|point| Accumulators::new(b, evaluator, &all, point, self.lanes, &counter)).collect();
        b.repeat(self.looped.points(), |b, trip| {
            for place in 0..self.unrolled.points() {
                for (point, totals) in points.iter().zip(&totals) {
                    let mut coords = point.coords.clone();
                    self.looped.place(&trip, &mut coords);
                    self.unrolled.place(&place.into(), &mut coords);
                    let mut there = Point::new(coords, self.lanes);
                    self.load_along_window(b, evaluator, &mut there);
                    totals.add(b, evaluator, &all, &mut there);
                }
            }
            counter.step(b, totals.iter().flat_map(|totals| &totals.0));
        });
        points.iter_mut().zip(totals).for_each(|(point, totals)| supply(point, &all, &totals.totals(b)));
    }

    /// What all lanes share may lie along the window, as a row of a small matmul does. It is then loaded in vectors.
    fn load_along_window(&self, b: &mut Builder, evaluator: &Evaluator, point: &mut Point) {
        let (Some((axis, extent)), Some((across, _))) = (self.unrolled.fastest(), self.starts.fastest()) else {
            return;
        };
        for (id, node) in evaluator.nest.nodes.iter().enumerate() {
            let Op::Load { buffer, offset, guard } = &node.op else { continue };
            let (place, width) = (&evaluator.places[buffer.index()], (VECTOR_BYTES / node.dtype.bytes()).min(extent));
            let is_plain = place.constant && guard.is_always() && !offset.has_symbols() && node.dtype.bits() >= 16;
            let is_along = offset.stride(axis as u32) == Some(1) && !offset.uses_axis(across as u32);
            let Some(step) = point.coords[axis].as_constant().filter(|_| is_plain && is_along) else { continue };
            let first = offset.at(&point.coords) - step % width;
            if width.count_ones() == 1
                && width > 1
                && extent % width == 0
                && first.modulo(width).as_constant() == Some(0)
            {
                let vector = place.load(b, &(first + lane(width as u32)), guard, width as u32);
                point.set(NodeId::new(id), b.extract(vector, (step % width) as u32));
            }
        }
    }
}

impl fmt::Display for Sliding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { starts, axis, run, lanes, threads, unrolled, looped } = self;
        write!(
            f,
            "sliding window threads={threads} run=i{axis}:{run} lanes={lanes} over={starts} unrolled={unrolled} looped={looped}"
        )
    }
}
