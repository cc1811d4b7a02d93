//! Prefixes of an associative combiner over the lanes of a vector and the threads of a warp or block.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Reg, Shuffle, Stmt};
use xlac_ir::scalar::ScalarFn;

use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Place, lane, variable};

/// One register for each value that the combiner takes.
pub type Tuple = Vec<Reg>;

pub struct Monoid<'a> {
    pub combiner: &'a ScalarFn,
    pub identity: Tuple,
}

/// What comes before a thread, and what all the threads have together.
pub struct Prefix {
    pub before: Tuple,
    pub total: Tuple,
}

impl Monoid<'_> {
    pub fn combine(&self, b: &mut Builder, earlier: &[Reg], later: &[Reg]) -> Tuple {
        if earlier == self.identity {
            return later.to_vec();
        }
        if later == self.identity {
            return earlier.to_vec();
        }
        b.call(self.combiner, &[earlier, later].concat()).to_vec()
    }

    /// The inclusive scan of vectors of `lanes`, by doubling: for SIMD registers.
    pub fn by_permutes(&self, b: &mut Builder, values: &[Reg], lanes: u32, reverse: bool) -> Tuple {
        (0..lanes.ilog2()).fold(values.to_vec(), |values, level| {
            let source = |lane: u32| if reverse { lane + (1 << level) } else { lane.wrapping_sub(1 << level) };
            let picks: Vec<u32> = (0..lanes).map(|lane| source(lane).min(lanes)).collect();
            let shift = |(&value, &identity)| {
                let fill = b.splat(identity, lanes);
                b.permute(value, fill, picks.clone())
            };
            let earlier: Tuple = values.iter().zip(&self.identity).map(shift).collect();
            self.combine(b, &earlier, &values)
        })
    }

    /// The same, one lane after the other: for vectors that are only a few scalars.
    pub fn in_turn(&self, b: &mut Builder, values: &[Reg], lanes: u32, reverse: bool) -> Tuple {
        let mut running = self.identity.clone();
        let mut scanned = vec![Tuple::new(); lanes as usize];
        for turn in 0..lanes {
            let lane = if reverse { lanes - 1 - turn } else { turn };
            let element: Tuple = values.iter().map(|&value| b.extract(value, lane)).collect();
            running = self.combine(b, &running, &element);
            scanned[lane as usize] = running.clone();
        }
        (0..values.len()).map(|part| b.pack(&scanned.iter().map(|lane| lane[part]).collect::<Tuple>())).collect()
    }

    /// Over each aligned group of `group` threads, which is at most a `warp`.
    pub fn over_group(&self, b: &mut Builder, values: &[Reg], group: i64, warp: i64) -> Prefix {
        if group == 1 {
            return Prefix { before: self.identity.clone(), total: values.to_vec() };
        }
        let thread = b.thread_id();
        let (member, place) = (b.and(thread, group - 1), b.and(thread, warp - 1));
        let from_below = |b: &mut Builder, values: &[Reg], distance: i64| {
            let lower: Tuple = values.iter().map(|&value| b.shuffled(Shuffle::Up, value, distance)).collect();
            (b.at_least(member, distance), lower)
        };
        let inclusive = (0..group.ilog2()).fold(values.to_vec(), |values, level| {
            let (exists, lower) = from_below(b, &values, 1 << level);
            let combined = self.combine(b, &lower, &values);
            b.select_all(exists, &combined, &values)
        });
        let (exists, lower) = from_below(b, &inclusive, 1);
        let last = b.or(place, group - 1);
        let total = inclusive.iter().map(|&value| b.shuffled(Shuffle::From, value, last)).collect();
        Prefix { before: b.select_all(exists, &lower, &self.identity), total }
    }

    /// Over the warps of a block, given each one's total. A barrier must pass before this code runs again.
    pub fn over_warps(&self, b: &mut Builder, totals: &[Reg], warp: i64) -> Prefix {
        let threads = i64::from(b.program.threads);
        let thread = variable(b.thread_id(), threads);
        let (own, leads) = (thread.floor_div(warp), b.holds(&Guard::within(&thread.modulo(warp), 1)));
        let lanes = totals.iter().map(|&total| b.ty(total).lanes).max().unwrap_or(1);
        let slot = |warp: Expr| warp * lanes.into() + lane(lanes);
        let publish = |&total: &Reg| {
            let place = Place::shared(b, b.ty(total).dtype, threads / warp * i64::from(lanes));
            place.store(b, &slot(own.clone()), leads, total, lanes);
            place
        };
        let places: Vec<Place> = totals.iter().map(publish).collect();
        b.stmt(Stmt::Barrier);
        let own = b.index(&own);
        let mut prefix = Prefix { before: self.identity.clone(), total: self.identity.clone() };
        for other in 0..threads / warp {
            let is_own = b.equal(own, other);
            prefix.before = b.select_all(is_own, &prefix.total, &prefix.before);
            let total: Tuple =
                places.iter().map(|at| at.load(b, &slot(other.into()), &Guard::default(), lanes)).collect();
            prefix.total = self.combine(b, &prefix.total, &total);
        }
        prefix
    }
}
