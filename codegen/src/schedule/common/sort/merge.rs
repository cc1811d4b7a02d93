//! Stable merges. Indices are bounded whatever the comparator answers, so an inconsistent one gives only a wrong order.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg};

use super::record::{Record, Sort, Table};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::variable;

/// Two neighbouring sorted runs of a row: `start..middle` and `middle..end`.
pub struct Runs<'a> {
    sort: &'a Sort<'a>,
    table: &'a Table,
    /// The slot of the row's first record.
    base: Expr,
    start: Reg,
    middle: Reg,
    end: Reg,
}

impl<'a> Runs<'a> {
    pub fn new(b: &mut Builder, sort: &'a Sort<'a>, table: &'a Table, base: Expr, start: Reg, width: Reg) -> Self {
        let mut run_from = |start: Reg| {
            let length = b.i32(sort.length);
            let left = b.sub(length, start);
            let taken = b.least(left, width);
            b.add(start, taken)
        };
        let middle = run_from(start);
        Self { sort, table, base, start, middle, end: run_from(middle) }
    }

    fn get(&self, b: &mut Builder, place: Reg) -> Record {
        let place = b.least(place, self.sort.length - 1);
        self.table.get(b, &(self.base.clone() + variable(place, self.sort.length)))
    }

    /// Where the first run has got to when the merge reaches `place`, by bisection.
    fn progress(&self, b: &mut Builder, place: Reg) -> Reg {
        let second_length = b.sub(self.end, self.middle);
        let fewest = b.sub(place, second_length);
        let (low, high) = (b.greatest(fewest, self.start), b.least(place, self.middle));
        let (low, high) = (b.var(low), b.var(high));
        let undecided = |b: &mut Builder| {
            let (low, high) = (b.get(low), b.get(high));
            (b.below(low, high), (low, high))
        };
        b.while_loop(undecided, |b, (from, to)| {
            let sum = b.add(from, to);
            let guess = b.shift_right(sum, 1);
            let next = b.add(guess, 1);
            let taken = b.sub(place, next);
            let rival = b.add(self.middle, taken);
            let (first, second) = (self.get(b, guess), self.get(b, rival));
            let overtaken = self.sort.less(b, &second, &first);
            let range = b.select_all(overtaken, &[from, guess], &[next, to]);
            b.set(low, range[0]);
            b.set(high, range[1]);
        });
        b.get(low)
    }

    /// Gives `emit` each record of the merge with its place: all of them, or `share` of them from a place.
    pub fn merge(&self, b: &mut Builder, part: Option<(Reg, i64)>, emit: impl FnOnce(&mut Builder, Expr, Record)) {
        let (from, to, first) = part.map_or((self.start, self.end, self.start), |(from, share)| {
            let to = b.add(from, share);
            (from, b.least(to, self.end), self.progress(b, from))
        });
        let first = b.var(first);
        b.for_range(from, to, 1, |b, place| {
            let left = b.get(first);
            let taken = b.sub(place, left);
            let right = b.add(self.middle, taken);
            let (a, c) = (self.get(b, left), self.get(b, right));
            let (overtakes, spent) = (self.sort.less(b, &c, &a), b.at_least(left, self.middle));
            let (wanted, remains) = (b.or(overtakes, spent), b.below(right, self.end));
            let takes_right = b.and(wanted, remains);
            let takes_left = b.not(takes_right);
            let advance = b.convert(takes_left, DType::I32);
            let next = b.add(left, advance);
            b.set(first, next);
            let record = b.select_all(takes_right, &c, &a);
            emit(b, variable(place, self.sort.length), record);
        });
    }
}
