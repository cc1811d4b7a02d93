//! Sorts for cores without threads. Each block takes whole rows, one after the other, in its own part of the workspace.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Inst, Reg, Type};

use super::merge::Runs;
use super::record::{RADIX, Record, Sort, Table, digit, get, set};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Indexing, Place, lane, variable};
use crate::schedule::common::phase::{Context, Phase};
use std::fmt;
use xlac_ir::Target;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Top-k.
    Heap,
    Radix,
    Merge,
}

impl Method {
    /// The method that suits the rows, with its time if one core took them all.
    pub fn candidate(sort: &Sort, target: &Target) -> Candidate<Self> {
        let (length, keep) = (sort.length, sort.keep.max(1));
        let (method, row_ns) = match () {
            _ if sort.keeps_few() => (Self::Heap, length / 4 + 30 * keep * i64::from((length / keep).ilog2() + 1)),
            _ if sort.comparator.is_none() && length >= 32 * sort.digits() => {
                (Self::Radix, sort.digits() * (3 * length + 250))
            }
            _ => (Self::Merge, 10 * length * i64::from(length.ilog2())),
        };
        Candidate::new(method, &WorkEstimate::taking(sort.rows.saturating_mul(row_ns), target), target)
    }

    pub fn phase<'a>(self, sort: Sort<'a>, context: &mut Context) -> Phase<'a> {
        match self {
            Self::Heap => heap_select(context, sort),
            Self::Radix => radix_sort(context, sort),
            Self::Merge => merge_sort(context, sort),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heap => "top-k by a heap",
            Self::Radix => "radix sort",
            Self::Merge => "merge sort",
        })
    }
}

/// One row, and the slots of the workspace that its block may use.
struct Job<'a> {
    sort: &'a Sort<'a>,
    places: &'a [Place],
    row: Expr,
    table: &'a Table,
    base: Expr,
    lanes: u32,
}

fn lanes_for(context: &Context, sort: &Sort) -> i64 {
    (i64::from(context.target.vector_bytes) / 4).min(power_above(sort.length))
}

/// Runs `work` on every row, with room for `slots` records. A row takes about `ns` for each element.
fn each_row<'a>(context: &mut Context, sort: Sort<'a>, slots: i64, ns: i64, work: fn(&mut Builder, &Job)) -> Phase<'a> {
    let share = ceil_div(sort.rows, 2 * i64::from(context.target.cores));
    // Whole cache lines, so that two cores never write to one.
    let (blocks, slots) = (ceil_div(sort.rows, share), ceil_div(slots, 64) * 64);
    let (table, lanes) = (Table::reserve(context, &sort, blocks * slots), lanes_for(context, &sort) as u32);
    let serial_ns = sort.rows * sort.length * ns;
    let body = move |b: &mut Builder, places: &[Place], block: Expr| {
        b.repeat(share, |b, turn| {
            let row = block.clone() * share + turn;
            let exists = b.holds(&Guard::within(&row, sort.rows));
            let job = Job { sort: &sort, places, row, table: &table, base: block.clone() * slots, lanes };
            b.masked(exists, |b| work(b, &job));
        });
    };
    Phase { serial_ns, ..Phase::new(blocks, 1, body) }
}

impl Job<'_> {
    /// The length of a row in whole vectors.
    fn pitch(&self) -> i64 {
        ceil_div(self.sort.length, self.lanes.into()) * i64::from(self.lanes)
    }

    /// The first slot of one of two copies of the row.
    fn side(&self, b: &mut Builder, passes: Reg) -> Expr {
        self.base.clone() + variable(b.and(passes, 1), 2) * self.pitch()
    }

    fn read_row(&self, b: &mut Builder) {
        b.repeat(self.pitch() / i64::from(self.lanes), |b, vector| {
            let position = vector * self.lanes.into() + lane(self.lanes);
            let record = self.sort.read(b, self.places, &self.row, &position, self.lanes);
            self.table.set(b, &(self.base.clone() + position), None, &record);
        });
    }

    fn finish_row(&self, b: &mut Builder, passes: Reg) {
        let side = self.side(b, passes);
        b.repeat(self.sort.keep, |b, place| {
            let record = self.table.get(b, &(side + place.clone()));
            self.sort.finish(b, self.places, &self.row, &place, &record);
        });
    }
}

fn two_copies(context: &Context, sort: &Sort) -> i64 {
    2 * (sort.length + lanes_for(context, sort))
}

fn merge_sort<'a>(context: &mut Context, sort: Sort<'a>) -> Phase<'a> {
    let (slots, ns) = (two_copies(context, &sort), 4 * i64::from(sort.length.ilog2()));
    each_row(context, sort, slots, ns, |b, job| {
        job.read_row(b);
        let passes = b.i32(power_above(job.sort.length).ilog2().into());
        let (zero, one, last) = (b.i32(0), b.i32(1), b.i32(job.sort.length - 1));
        b.for_range(zero, passes, 1, |b, pass| {
            let (width, next) = (b.shift_left(one, pass), b.add(pass, 1));
            let (from, to, last_merge) = (job.side(b, pass), job.side(b, next), b.shift_right(last, next));
            let merges = b.add(last_merge, 1);
            b.for_range(zero, merges, 1, |b, merge| {
                let start = b.shift_left(merge, next);
                let runs = Runs::new(b, job.sort, job.table, from, start, width);
                runs.merge(b, None, |b, place, record| job.table.set(b, &(to + place), None, &record));
            });
        });
        job.finish_row(b, passes);
    })
}

/// Adds to an element of `counts`, and gives what it was.
fn bump(b: &mut Builder, counts: &Place, slot: &Expr) -> Reg {
    let old = get(b, counts, slot);
    let new = b.add(old, 1);
    set(b, counts, slot, new);
    old
}

/// From the least significant digit up, leaving out the digits that all keys share.
fn radix_sort<'a>(context: &mut Context, sort: Sort<'a>) -> Phase<'a> {
    let (slots, ns) = (two_copies(context, &sort), 2 * sort.digits());
    each_row(context, sort, slots, ns, |b, job| {
        let (length, digits, keys) = (job.sort.length, job.sort.digits(), &job.table.columns[0]);
        let (counts, zero) = (Place::shared(b, DType::I32, digits * RADIX), b.i32(0));
        job.read_row(b);
        b.repeat(digits * RADIX, |b, slot| set(b, &counts, &slot, zero));
        b.repeat(length, |b, position| {
            let key = get(b, keys, &(job.base.clone() + position));
            for pass in 0..digits {
                let number = b.i32(pass);
                let slot = digit(b, key, number) + pass * RADIX;
                bump(b, &counts, &slot);
            }
        });
        let done = b.var(zero);
        b.repeat(digits, |b, pass| {
            let (number, passes) = (b.index(&pass), b.get(done));
            let (from, sample) = (job.side(b, passes), get(b, keys, &job.base));
            let sampled = pass.clone() * RADIX + digit(b, sample, number);
            let alike = get(b, &counts, &sampled);
            let differ = b.unequal(alike, length);
            b.when(differ, |b| {
                let (running, next) = (b.var(zero), b.add(passes, 1));
                b.repeat(RADIX, |b, value| {
                    let slot = pass.clone() * RADIX + value;
                    let (count, start) = (get(b, &counts, &slot), b.get(running));
                    set(b, &counts, &slot, start);
                    let end = b.add(start, count);
                    b.set(running, end);
                });
                let to = job.side(b, next);
                b.repeat(length, |b, position| {
                    let record = job.table.get(b, &(from + position));
                    let slot = pass.clone() * RADIX + digit(b, record[0], number);
                    let place = variable(bump(b, &counts, &slot), length);
                    job.table.set(b, &(to + place), None, &record);
                });
                b.set(done, next);
            });
        });
        let passes = b.get(done);
        job.finish_row(b, passes);
    })
}

/// Keeps the best records in a heap with the worst on top. A whole vector of keys is compared with that top at once,
/// and usually none of them has to enter.
fn heap_select<'a>(context: &mut Context, sort: Sort<'a>) -> Phase<'a> {
    let slots = sort.keep + 1;
    each_row(context, sort, slots, 1, |b, job| {
        let (sort, lanes) = (job.sort, i64::from(job.lanes));
        let (nothing, size) = (sort.last_record(b), b.i32(sort.keep));
        let keys = Place { strict: false, ..Place::shared(b, sort.fields[0], lanes) };
        b.repeat(sort.keep + 1, |b, slot| job.table.set(b, &(job.base.clone() + slot), None, &nothing));
        b.repeat(job.pitch() / lanes, |b, vector| {
            let first = vector * lanes;
            let found = sort.read(b, job.places, &job.row, &(first.clone() + lane(job.lanes)), job.lanes)[0];
            let worst = get(b, &job.table.columns[0], &job.base);
            let (better, start) = (b.below(found, worst), b.index(&first));
            let (any, filling) = (b.inst(Inst::Any(better), Type::scalar(DType::Bool)), b.below(start, size));
            let promising = b.or(any, filling);
            b.when(promising, |b| {
                keys.store(b, &lane(job.lanes), None, found, job.lanes);
                b.repeat(lanes, |b, lane| {
                    let position = first + lane.clone();
                    let (record, top) = (vec![get(b, &keys, &lane), b.index(&position)], job.table.get(b, &job.base));
                    let (enters, exists) = (sort.precedes(b, &record, &top), b.below(record[1], sort.length));
                    let enters = b.and(enters, exists);
                    b.when(enters, |b| replace_top(b, job, size, record));
                });
            });
        });
        b.repeat(sort.keep, |b, taken| {
            let place = -taken + (sort.keep - 1);
            let (top, last) = (job.table.get(b, &job.base), job.table.get(b, &(job.base.clone() + place.clone())));
            sort.finish(b, job.places, &job.row, &place, &top);
            let size = b.index(&place);
            replace_top(b, job, size, last);
        });
    })
}

/// Drops the top of a heap of `size`, and sinks `record` from there. The slot after the heap can be read.
fn replace_top(b: &mut Builder, job: &Job, size: Reg, record: Record) {
    let slot = |reg| job.base.clone() + variable(reg, job.sort.keep + 1);
    let zero = b.i32(0);
    let hole = b.var(zero);
    let greater_child = |b: &mut Builder| {
        let parent = b.get(hole);
        let mut child = |side: i64| {
            let child = b.index(&(variable(parent, job.sort.keep) * 2 + side));
            let readable = b.least(child, size);
            [job.table.get(b, &slot(readable)), vec![child]].concat()
        };
        let (left, right) = (child(1), child(2));
        let (right_exists, right_greater) = (b.below(right[2], size), job.sort.precedes(b, &left[..2], &right[..2]));
        let goes_right = b.and(right_exists, right_greater);
        let child = b.select_all(goes_right, &right, &left);
        let (exists, rises) = (b.below(child[2], size), job.sort.precedes(b, &record, &child[..2]));
        (b.and(exists, rises), (parent, child))
    };
    b.while_loop(greater_child, |b, (parent, child)| {
        job.table.set(b, &slot(parent), None, &child[..2]);
        b.set(hole, child[2]);
    });
    let hole = b.get(hole);
    job.table.set(b, &slot(hole), None, &record);
}
