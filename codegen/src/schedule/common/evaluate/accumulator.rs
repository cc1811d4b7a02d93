//! Cascade summation, which keeps the rounding error of a long sum to that of a blocked sum.
//!
//! The error of adding `n` terms in a row grows with `n`, and passes 1e-5 in f32 after some hundreds. So a long sum has
//! several *levels*. Terms go into level 0. At fixed intervals a level is *carried*: added to the level above, and
//! cleared. A short sum has one level, and no extra code.
//!
//! A [`Cascade`] says when to carry, wherever the levels are stored. An [`Accumulator`] stores them in variables.

use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::{ScalarFn, ScalarInst, ScalarOp};

use super::Partial;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_below};

/// The most subtotals that a level above the first takes. The top level may take twice as many.
const FAN_IN: i64 = 64;

/// Whether a combiner adds floats, so that its error depends on how the terms are grouped.
pub fn is_float_sum(combiner: &ScalarFn) -> bool {
    use ScalarOp::{Add, Fma, Sub};
    combiner
        .body
        .iter()
        .any(|inst| matches!(inst, ScalarInst::Map { op: Add | Sub | Fma, dtype, .. } if dtype.is_float()))
}

/// When the levels of a sum are carried. The default has one level.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cascade {
    /// For each level but the top, the number of steps between its carries: a power of two.
    periods: Vec<i64>,
}

/// Adds the level of this number to the one above, and clears it.
pub type Carry<'f> = &'f mut dyn FnMut(&mut Builder, usize);

impl Cascade {
    /// For a loop of `steps`, each of which adds `terms` in a row.
    pub fn new(steps: i64, terms: i64) -> Self {
        Self::with_period(steps, if steps * terms > SERIAL_TERMS { power_below(SERIAL_TERMS / terms) } else { steps })
    }

    /// As [`Self::new`], but with one level unless one of the `combiners` is a sum of floats.
    pub fn of<'c>(combiners: impl IntoIterator<Item = &'c ScalarFn>, steps: i64, terms: i64) -> Self {
        if combiners.into_iter().any(is_float_sum) { Self::new(steps, terms) } else { Self::default() }
    }

    /// For a loop each of whose steps adds a subtotal, which has a rounding error of its own.
    pub fn of_subtotals(steps: i64) -> Self {
        Self::with_period(steps, if steps > 2 * FAN_IN { FAN_IN } else { steps })
    }

    /// Level 0 is carried after every `period` steps, which is a power of two unless it covers them all.
    pub fn with_period(steps: i64, period: i64) -> Self {
        if steps <= period {
            return Self::default();
        }
        let upper = Self::of_subtotals(ceil_div(steps, period)).periods;
        Self { periods: [1].into_iter().chain(upper).map(|subtotals| subtotals * period).collect() }
    }

    pub fn levels(&self) -> usize {
        self.periods.len() + 1
    }

    /// Carries the levels that are due once `done` steps have finished.
    pub fn carry_due(&self, b: &mut Builder, done: Reg, carry: Carry) {
        self.carry_from(b, 0, done, carry);
    }

    fn carry_from(&self, b: &mut Builder, level: usize, done: Reg, carry: Carry) {
        if let Some(period) = self.periods.get(level) {
            let rest = b.and(done, period - 1);
            let is_due = b.equal(rest, 0);
            b.when(is_due, |b| {
                carry(b, level);
                self.carry_from(b, level + 1, done, carry);
            });
        }
    }

    /// Carries every level, which leaves the whole sum in the top one.
    pub fn carry_all(&self, b: &mut Builder, carry: Carry) {
        (0..self.periods.len()).for_each(|level| carry(b, level));
    }

    /// Starts to count the steps of a loop that is emitted next.
    pub fn start(self, b: &mut Builder) -> Counter {
        let done = (self.levels() > 1).then(|| {
            let zero = b.i32(0);
            b.var(zero)
        });
        Counter { cascade: self, done }
    }
}

/// A cascade with its own count of steps, so that it works in any nest of loops.
pub struct Counter {
    pub cascade: Cascade,
    done: Option<Var>,
}

impl Counter {
    /// Ends a step, and carries the levels that are due.
    pub fn step_with(&self, b: &mut Builder, carry: Carry) {
        if let Some(var) = self.done {
            let before = b.get(var);
            let done = b.add(before, 1);
            b.set(var, done);
            self.cascade.carry_due(b, done, carry);
        }
    }

    /// As [`Self::step_with`], for accumulators that were made by [`Self::accumulator`].
    pub fn step<'a: 'r, 'r>(&self, b: &mut Builder, accumulators: impl IntoIterator<Item = &'r Accumulator<'a>>) {
        let accumulators = Vec::from_iter(accumulators);
        self.step_with(b, &mut |b, level| accumulators.iter().for_each(|accumulator| accumulator.carry(b, level)));
    }

    /// An accumulator that starts as `init`. Only a sum of floats gets more than one level.
    pub fn accumulator<'a>(&self, b: &mut Builder, combiner: &'a ScalarFn, init: &[Reg]) -> Accumulator<'a> {
        let count = if is_float_sum(combiner) { self.cascade.levels() } else { 1 };
        let empty = if count > 1 { neutral(b, combiner, init) } else { init.into() };
        let level = |number| if number == 0 { init } else { &empty }.iter().map(|&value| b.var(value)).collect();
        Accumulator { combiner, levels: (0..count).map(level).collect(), empty }
    }
}

/// What a level is cleared to: the combiner's identity if that is known, and otherwise the initial value.
pub fn neutral(b: &mut Builder, combiner: &ScalarFn, init: &[Reg]) -> Partial {
    combiner.identity().map_or_else(|| init.into(), |identity| [b.constant(identity, b.ty(init[0]).lanes)][..].into())
}

/// The running result of a reduction or a scan. Higher levels hold earlier terms, so the combiner need not commute.
pub struct Accumulator<'a> {
    combiner: &'a ScalarFn,
    /// For each level, a variable for each value of the combiner.
    levels: Vec<Vec<Var>>,
    empty: Partial,
}

impl Accumulator<'_> {
    /// Level 0, which takes the terms.
    pub fn get(&self, b: &mut Builder) -> Partial {
        self.level(b, 0)
    }

    /// The variables of level 0, for instructions that add to them in place.
    pub fn variables(&self) -> &[Var] {
        &self.levels[0]
    }

    pub fn set(&self, b: &mut Builder, values: &[Reg]) {
        self.set_level(b, 0, values);
    }

    /// Replaces level 0 by a function of it.
    pub fn update(&self, b: &mut Builder, with: impl FnOnce(&mut Builder, &[Reg]) -> Partial) {
        let old = self.get(b);
        let new = with(b, &old);
        self.set(b, &new);
    }

    /// Combines level 0 with later `values`.
    pub fn add(&self, b: &mut Builder, values: &[Reg]) {
        self.update(b, |b, old| b.call(self.combiner, &[old, values].concat()));
    }

    /// The result of all terms so far.
    pub fn total(&self, b: &mut Builder) -> Partial {
        let lowest = self.get(b);
        self.total_with(b, &lowest)
    }

    /// What the total would be if level 0 held `lowest`.
    pub fn total_with(&self, b: &mut Builder, lowest: &[Reg]) -> Partial {
        (1..self.levels.len()).fold(lowest.into(), |later, level| self.after(b, level, &later))
    }

    fn after(&self, b: &mut Builder, level: usize, later: &[Reg]) -> Partial {
        let earlier = self.level(b, level);
        b.call(self.combiner, &[&earlier, later].concat())
    }

    fn carry(&self, b: &mut Builder, level: usize) {
        if level + 1 < self.levels.len() {
            let lower = self.level(b, level);
            let merged = self.after(b, level + 1, &lower);
            self.set_level(b, level + 1, &merged);
            self.set_level(b, level, &self.empty);
        }
    }

    fn level(&self, b: &mut Builder, level: usize) -> Partial {
        self.levels[level].iter().map(|&var| b.get(var)).collect()
    }

    fn set_level(&self, b: &mut Builder, level: usize, values: &[Reg]) {
        self.levels[level].iter().zip(values).for_each(|(&var, &value)| b.set(var, value));
    }
}
