//! Partial results that blocks leave in the workspace, for a later phase to merge.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Nest, Store};
use xlac_ir::lir::{Builder, Reg};

use super::{Accumulators, supply};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Partial, Place, Point, Reduction, cascade};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::space::{Space, position};
use crate::schedule::gpu::groups::ReductionGroups;

/// How many partial results a thread reads at once.
const BATCH: i64 = 8;

/// For each input of each reduction, `parts` arrays of `pitch` elements.
#[derive(Clone)]
pub struct Partials<'a> {
    pub reductions: Vec<Reduction<'a>>,
    places: Vec<Vec<Place>>,
    parts: i64,
    pitch: i64,
}

impl<'a> Partials<'a> {
    pub fn new(context: &mut Context, nest: &Nest, reductions: Vec<Reduction<'a>>, parts: i64, pitch: i64) -> Self {
        let reserve = |reduction: &Reduction| {
            reduction.inputs.iter().map(|&input| context.reserve(nest.node(input).dtype, parts * pitch)).collect()
        };
        Self { places: reductions.iter().map(reserve).collect(), reductions, parts, pitch }
    }

    fn offset(&self, part: &Expr, unit: &Expr, lanes: u32) -> Expr {
        part.clone() * self.pitch + position(unit, lanes)
    }

    /// Writes vector number `unit` of one part, for reduction number `which`.
    pub fn write(&self, b: &mut Builder, which: usize, part: &Expr, unit: &Expr, partial: &[Reg]) {
        for (place, &value) in self.places[which].iter().zip(partial) {
            let lanes = b.ty(value).lanes;
            let inside = b.holds(&Guard::within(unit, self.pitch / i64::from(lanes)));
            place.store(b, &self.offset(part, unit, lanes), inside, value, lanes);
        }
    }

    pub fn read(&self, b: &mut Builder, which: usize, part: &Expr, unit: &Expr, lanes: u32) -> Partial {
        let guard = Guard::within(part, self.parts).and(&Guard::within(unit, self.pitch / i64::from(lanes)));
        self.places[which].iter().map(|place| place.load(b, &self.offset(part, unit, lanes), &guard, lanes)).collect()
    }

    /// Shares the parts of vector number `unit` among the members of a group, and gives what this one has merged.
    pub fn gather(
        &self,
        b: &mut Builder,
        evaluator: &Evaluator,
        groups: ReductionGroups,
        row: &mut Point,
        unit: &Expr,
    ) -> Vec<Partial> {
        let (member, lanes) = (groups.member(b), row.lanes);
        let rounds = ceil_div(self.parts, groups.size * BATCH);
        let batch = ceil_div(self.parts, groups.size * rounds);
        let counter = cascade(&self.reductions, rounds, batch).start(b);
        let merged = Accumulators::new(b, evaluator, &self.reductions, row, lanes, &counter);
        b.repeat(rounds, |b, round| {
            let parts: Vec<_> =
                (0..batch).map(|at| (round.clone() * batch + at) * groups.size + member.clone()).collect();
            for (which, reduction) in self.reductions.iter().enumerate() {
                let read: Vec<_> = parts.iter().map(|part| self.read(b, which, part, unit, lanes)).collect();
                let mut partial = merged.0[which].get(b);
                for (part, next) in parts.iter().zip(read) {
                    let (new, exists) =
                        (reduction.merge(b, &partial, &next), b.holds(&Guard::within(part, self.parts)));
                    let keep = |(new, old)| exists.map_or(new, |exists| b.select(exists, new, old));
                    partial = new.into_iter().zip(partial).map(keep).collect();
                }
                merged.0[which].set(b, &partial);
            }
            counter.step(b, &merged.0);
        });
        merged.totals(b)
    }
}

/// The phase that merges all partial results of each point of `space`, and does the stores that wait for them.
pub fn finish<'a>(
    nest: &'a Nest,
    space: Space,
    groups: ReductionGroups,
    all: Vec<Partials<'a>>,
    stores: Vec<&'a Store>,
) -> Phase<'a> {
    Phase::new(ceil_div(space.points(), groups.count), groups.threads(), move |b, places, block| {
        let evaluator = Evaluator::new(nest, places);
        let unit = block * groups.count + groups.group(b);
        let mut row = Point::new(space.vector(nest, &unit, 1), 1);
        let reductions: Vec<_> = all.iter().flat_map(|partials| partials.reductions.iter().copied()).collect();
        let merged = all.iter().flat_map(|partials| partials.gather(b, &evaluator, groups, &mut row, &unit)).collect();
        groups.merge_in_first(b, &reductions, merged, |b, results| {
            supply(&mut row, &reductions, &results);
            row.mask = b.holds(&Guard::within(&unit, space.points()));
            evaluator.run(b, &mut [row], stores.iter().copied());
        });
    })
}
