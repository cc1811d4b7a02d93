//! Top-k with threads. The `k` least records lie in the `k` buckets of neighbours with the least minima, so one pass
//! finds every bucket's minimum and a second looks at those buckets alone. No order of the data makes this slow.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Inst, Reg, Stmt, Type, Var};
use xlac_ir::scalar::ScalarOp;

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above, power_below};
use crate::schedule::common::evaluate::{Indexing, Place, lane, variable};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::sort::bitonic::{levels_for, network};
use crate::schedule::common::sort::record::{Record, Sort, Table, get, set};

const MINIMA_THREADS: i64 = 256;
const THREADS: i64 = 512;

#[derive(Clone)]
struct Buckets<'a> {
    sort: Sort<'a>,
    size: i64,
    /// The buckets of a row. There are at least as many as there are elements to keep.
    count: i64,
    minima: Place,
}

pub fn phases<'a>(context: &mut Context<'a>, sort: Sort<'a>, capacity: i64, warp: i64) -> Vec<Phase<'a>> {
    let lanes = 1 << sort.length.trailing_zeros().min(2);
    let spread = sort.length / sort.keep;
    let size = (2 * power_above(spread.isqrt())).min(power_below(spread)).min(8 * warp * lanes);
    let count = ceil_div(sort.length, size);
    let buckets = Buckets { size, count, minima: context.reserve(sort.fields[0], sort.rows * count), sort };
    let group = (size / lanes / 4).clamp(1, warp);
    let (rows, first) = (buckets.sort.rows, buckets.clone());
    vec![
        Phase::new(ceil_div(rows * count * group, MINIMA_THREADS), MINIMA_THREADS as u32, move |b, places, block| {
            first.find_minima(b, places, block, group, lanes)
        }),
        Phase::new(rows, THREADS as u32, move |b, places, row| buckets.choose(b, places, row, capacity)),
    ]
}

impl Buckets<'_> {
    fn find_minima(&self, b: &mut Builder, places: &[Place], block: Expr, group: i64, lanes: i64) {
        let thread = block * MINIMA_THREADS + variable(b.thread_id(), MINIMA_THREADS);
        let (bucket, member, nothing) = (thread.floor_div(group), thread.modulo(group), self.sort.last_record(b)[0]);
        let (row, start) = (bucket.floor_div(self.count), bucket.modulo(self.count) * self.size);
        let mut least = None;
        for turn in 0..self.size / group / lanes {
            let first = start.clone() + (member.clone() + turn * group) * lanes;
            let keys = self.sort.read(b, places, &row, &(first.clone() + lane(lanes as u32)), lanes as u32)[0];
            let exists = b.holds(&Guard::within(&first, self.sort.length));
            let keys = exists.map_or(keys, |exists| b.select(exists, keys, nothing));
            least = Some(least.map_or(keys, |least| b.least(least, keys)));
        }
        let least = (0..lanes as u32).fold(nothing, |so_far, lane| {
            let key = b.extract(least.unwrap_or(nothing), lane);
            b.least(so_far, key)
        });
        let least = b.across_group(ScalarOp::Min, least, group);
        let leads = b.holds(&Guard::within(&member, 1).and(&Guard::within(&bucket, self.minima.elements)));
        self.minima.store(b, &bucket, leads, least, 1);
    }

    fn choose(&self, b: &mut Builder, places: &[Place], row: Expr, capacity: i64) {
        let (sort, thread) = (&self.sort, variable(b.thread_id(), THREADS));
        let best = Best::new(b, sort, capacity);
        best.gather(b, self.count, |b, bucket| {
            vec![get(b, &self.minima, &(row.clone() * self.count + bucket.clone())), b.index(&bucket)]
        });
        let chosen = Place::shared(b, DType::I32, sort.keep);
        b.stride(&thread, sort.keep, THREADS, |b, slot| {
            let bucket = get(b, &best.table.columns[1], &slot);
            set(b, &chosen, &slot, bucket);
        });
        // The chosen minima are enough to fill the result, so nothing after the last of them can be in it.
        let bucket = variable(b.get(best.bound[1]), self.count);
        let end = b.index(&((bucket + 1) * self.size));
        b.set(best.bound[1], end);
        best.gather(b, sort.keep * self.size, |b, candidate| {
            let bucket = variable(get(b, &chosen, &candidate.floor_div(self.size)), self.count);
            let record = sort.read(b, places, &row, &(bucket * self.size + candidate.modulo(self.size)), 1);
            let (exists, nothing) = (b.below(record[1], sort.length), sort.last_record(b));
            b.select_all(exists, &record, &nothing)
        });
        b.stride(&thread, sort.keep, THREADS, |b, place| {
            let record = best.table.get(b, &place);
            sort.finish(b, places, &row, &place, &record);
        });
    }
}

/// The least records that a block has seen, sorted, and followed by free slots for new ones.
struct Best<'a> {
    sort: &'a Sort<'a>,
    table: Table,
    filled: Place,
    /// Only a record that precedes this one can be kept.
    bound: Vec<Var>,
}

impl<'a> Best<'a> {
    fn new(b: &mut Builder, sort: &'a Sort<'a>, capacity: i64) -> Self {
        let bound = sort.last_record(b).into_iter().map(|field| b.var(field)).collect();
        Self { sort, table: Table::shared(b, sort, capacity), filled: Place::shared(b, DType::I32, 1), bound }
    }

    fn set_filled(&self, b: &mut Builder, count: Reg) {
        let thread = b.thread_id();
        let leads = b.equal(thread, 0);
        self.filled.store(b, &0.into(), Some(leads), count, 1);
        b.stmt(Stmt::Barrier);
    }

    /// Starts afresh, and keeps the least of `count` records.
    fn gather(&self, b: &mut Builder, count: i64, record: impl FnOnce(&mut Builder, Expr) -> Record) {
        let (keep, capacity) = (self.sort.keep, self.table.columns[0].elements);
        let (chunk, thread) = ((capacity - keep).min(count), variable(b.thread_id(), THREADS));
        let (zero, one) = (b.i32(0), b.i32(1));
        self.set_filled(b, zero);
        let sorted = b.var(zero);
        b.repeat(ceil_div(count, chunk), |b, number| {
            let bound: Record = self.bound.iter().map(|&field| b.get(field)).collect();
            b.stride(&thread, chunk, THREADS, |b, within| {
                let index = number * chunk + within;
                let exists = b.holds(&Guard::within(&index, count));
                b.masked(exists, |b| {
                    let index = b.opaque(&index, count);
                    let record = record(b, index);
                    let enters = self.sort.precedes(b, &record, &bound);
                    b.when(enters, |b| {
                        let (op, address) = (Some(ScalarOp::Add), self.filled.address(b, &0.into(), 1));
                        let slot = b.inst(Inst::Atomic { op, address, value: one }, Type::scalar(DType::I32));
                        self.table.set(b, &variable(slot, capacity), None, &record);
                    });
                });
            });
            b.stmt(Stmt::Barrier);
            let (filled, before) = (get(b, &self.filled, &0.into()), b.get(sorted));
            let grew = b.below(before, filled);
            b.stmt(Stmt::Barrier);
            b.when(grew, |b| {
                let (levels, kept) = (levels_for(b, filled), b.least(filled, keep));
                network(b, self.sort, &self.table, filled, levels);
                let full = b.equal(kept, keep);
                b.when(full, |b| {
                    let worst = self.table.get(b, &(keep - 1).into());
                    self.bound.iter().zip(worst).for_each(|(&field, value)| b.set(field, value));
                });
                b.set(sorted, kept);
                self.set_filled(b, kept);
            });
        });
    }
}
