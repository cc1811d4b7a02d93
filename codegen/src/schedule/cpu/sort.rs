//! Sorts many short rows on a CPU, one in each lane. A network has no branches that depend on the data.

use xlac_ir::Target;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Reg};

use super::block::scratch;
use super::walk::{count, shifted_back};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above, power_below};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Indexing, Place, lane, variable};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::sort::bitonic::comparisons;
use crate::schedule::common::sort::record::{Record, Sort, Table};
use std::fmt;

/// An estimate, for a vector of comparisons with its loads and stores.
const NS_PER_COMPARISON: f64 = 1.7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    lanes: u32,
    /// The records that are sorted at once. If that is not the whole row, each chunk is merged into the best so far.
    chunk: i64,
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bitonic sort with a row in each lane lanes={} chunk={}", self.lanes, self.chunk)
    }
}

impl Network {
    /// Nothing if the records do not fit a core's cache.
    pub fn candidate(sort: &Sort, target: &Target) -> Option<Candidate<Self>> {
        let lanes = (i64::from(target.vector_bytes) / 4).min(power_below(sort.rows));
        let best = power_above(sort.keep).max(2);
        let chunk = if sort.comparator.is_none() && 2 * best < sort.length { best } else { sort.length };
        let plan = Across { sort: sort.clone(), lanes: lanes as u32, chunk };
        let bytes = sort.fields.iter().map(|dtype| dtype.bytes()).sum::<i64>() * lanes * plan.slots();
        (lanes > 1 && bytes <= i64::from(target.scratch_bytes) / 2).then(|| {
            let work = WorkEstimate::taking(sort.rows.saturating_mul(plan.row_ns()), target);
            Candidate::new(Self { lanes: plan.lanes, chunk }, &work, target)
        })
    }

    pub fn phase(self, sort: Sort<'_>) -> Phase<'_> {
        Across { sort, lanes: self.lanes, chunk: self.chunk }.phase()
    }
}

/// A network, applied to the rows of a sort.
struct Across<'a> {
    sort: Sort<'a>,
    lanes: u32,
    chunk: i64,
}

impl<'a> Across<'a> {
    fn slots(&self) -> i64 {
        if self.chunk < self.sort.length { 2 * self.chunk } else { self.chunk }
    }

    /// The time for one row.
    fn row_ns(&self) -> i64 {
        let levels = i64::from(power_above(self.chunk).ilog2()) + 1;
        let merging = if self.chunk < self.sort.length { levels } else { 0 };
        let comparisons = self.sort.length * (levels * (levels - 1) / 4 + merging);
        (comparisons as f64 * NS_PER_COMPARISON / f64::from(self.lanes)) as i64 + self.sort.length + self.sort.keep
    }

    fn phase(self) -> Phase<'a> {
        let (blocks, serial_ns) = (ceil_div(self.sort.rows, self.lanes.into()), self.sort.rows * self.row_ns());
        Phase { serial_ns, ..Phase::new(blocks, 1, move |b, places, block| self.block(b, places, block)) }
    }

    fn block(&self, b: &mut Builder, places: &[Place], block: Expr) {
        let Self { sort, chunk, .. } = self;
        let lanes = i64::from(self.lanes);
        // The spare slots keep the fields of a record out of one set of the cache.
        let column = |&dtype| scratch(b, dtype, (self.slots() + 4) * lanes);
        let table = Table { columns: sort.fields.iter().map(column).collect() };
        // The last block overlaps the one before, and finishes only its own rows.
        let first_own = block * lanes;
        let first = shifted_back(b, &first_own, lanes, sort.rows);
        let read = |b: &mut Builder, position: &Expr| {
            sort.read(b, places, &(first.clone() + lane(self.lanes)), position, self.lanes)
        };
        let levels = power_above(*chunk).ilog2().into();
        if *chunk == sort.length {
            b.repeat(sort.length, |b, position| {
                let record = read(b, &position);
                self.set(b, &table, &position, &record);
            });
            self.network(b, &table, 0, sort.length, 0..levels);
        } else {
            let nothing: Record = sort.last_record(b).into_iter().map(|field| b.splat(field, self.lanes)).collect();
            b.repeat(*chunk, |b, slot| self.set(b, &table, &slot, &nothing));
            b.repeat(ceil_div(sort.length, *chunk), |b, number| {
                b.repeat(*chunk, |b, slot| {
                    let position = number * *chunk + slot.clone();
                    let (record, exists) = (read(b, &position), b.holds(&Guard::within(&position, sort.length)));
                    let record = exists.map_or(record.clone(), |exists| b.select_all(exists, &record, &nothing));
                    self.set(b, &table, &(slot + *chunk), &record);
                });
                self.network(b, &table, *chunk, *chunk, 0..levels);
                self.network(b, &table, 0, 2 * chunk, levels..levels + 1);
            });
        }
        count(b, &(first_own - first.clone()..lanes.into()), 0..lanes, |b, row| {
            b.repeat(sort.keep, |b, place| {
                let record = table.get(b, &(place.clone() * lanes + row.clone()));
                sort.finish(b, places, &(first.clone() + row), &place, &record);
            });
        });
    }

    fn offset(&self, slot: &Expr) -> Expr {
        slot.clone() * self.lanes.into() + lane(self.lanes)
    }

    fn set(&self, b: &mut Builder, table: &Table, slot: &Expr, record: &[Reg]) {
        table.set(b, &self.offset(slot), None, record);
    }

    /// Some `levels` of the network over `size` slots from `start`.
    fn network(&self, b: &mut Builder, table: &Table, start: i64, size: i64, levels: std::ops::Range<i64>) {
        let (count, levels) = (b.i32(size), b.i32(levels.start)..b.i32(levels.end));
        comparisons(b, count, levels, |b, pair| {
            let slots = pair.map(|slot| variable(slot, size) + start);
            let [first, second]: [Record; 2] = slots.each_ref().map(|slot| {
                table
                    .columns
                    .iter()
                    .map(|column| column.load(b, &self.offset(slot), &Guard::default(), self.lanes))
                    .collect()
            });
            let swap = self.sort.precedes(b, &second, &first);
            let (lower, upper) = (b.select_all(swap, &second, &first), b.select_all(swap, &first, &second));
            self.set(b, table, &slots[0], &lower);
            self.set(b, table, &slots[1], &upper);
        });
    }
}
