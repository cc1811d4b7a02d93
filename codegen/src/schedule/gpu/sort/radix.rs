//! Sorts long rows with threads, one digit at a time from the least significant.
//!
//! A pass is three launches: count the digits in each segment of a row, add the counts up, and move the records. The
//! number of the pass lives in the workspace, so that all passes run the same code.

use std::rc::Rc;

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::NodeId;
use xlac_ir::lir::{Builder, Inst, Reg, Stmt, Type};
use xlac_ir::scalar::{ScalarFn, ScalarOp};

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above};
use crate::schedule::common::evaluate::{Indexing, Place, variable};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::scan::Monoid;
use crate::schedule::common::sort::record::{DIGIT_BITS, RADIX, Record, Sort, Table, digit, get, set};

/// A thread for each value of a digit.
const THREADS: i64 = RADIX;
/// The records that a thread holds at once.
const ITEMS: i64 = 16;
const TILE: i64 = THREADS * ITEMS;
const RESIDENT_BLOCKS: i64 = 2;

struct Radix<'a> {
    sort: Sort<'a>,
    /// With a [sole value](Sort::sole_value), that is all that a record holds.
    sole: Option<NodeId>,
    warp: i64,
    /// A row is `segments` of `tiles` each, and a block takes one segment.
    segments: i64,
    tiles: i64,
    /// Two copies of all rows, which passes read and write in turn.
    table: Table,
    /// By row, digit and segment: how many there are, and then how many the earlier segments have.
    counts: Place,
    /// By row and digit.
    totals: Place,
    /// How often the counts have been added up.
    passes: Place,
    sum: ScalarFn,
}

pub fn phases<'a>(context: &mut Context<'a>, sort: Sort<'a>, warp: i64) -> Vec<Phase<'a>> {
    let wanted = (i64::from(context.target.cores) * RESIDENT_BLOCKS / sort.rows).max(1);
    let tiles = ceil_div(ceil_div(sort.length, TILE), wanted);
    let (rows, digits, segments) = (sort.rows, sort.digits(), ceil_div(sort.length, tiles * TILE));
    let sole = sort.sole_value();
    let fields = sole.map_or(sort.fields.clone(), |node| vec![sort.dtype(node)]);
    let columns = fields.into_iter().map(|dtype| context.reserve(dtype, digits.min(2) * rows * sort.length));
    let radix = Rc::new(Radix {
        table: Table { columns: columns.collect() },
        counts: context.reserve(DType::I32, rows * RADIX * segments),
        totals: context.reserve(DType::I32, rows * RADIX),
        passes: context.reserve(DType::I32, 1),
        sum: ScalarFn::binary(ScalarOp::Add, DType::I32),
        sort,
        sole,
        warp,
        segments,
        tiles,
    });
    let phase = |blocks: i64, emit: fn(&Radix, &mut Builder, &[Place], Expr)| {
        let radix = radix.clone();
        let body = move |b: &mut Builder, places: &[Place], block| emit(&radix, b, places, block);
        Phase { resident_blocks: RESIDENT_BLOCKS as u32, ..Phase::new(blocks, THREADS as u32, body) }
    };
    let pass = |number| {
        let count = match number {
            0 => phase(rows * segments, |radix, b, places, block| radix.count(b, Some(places), block)),
            _ => phase(rows * segments, |radix, b, _, block| radix.count(b, None, block)),
        };
        let add_up = phase(rows * radix.group(), |radix, b, _, block| radix.add_up(b, block));
        [count, add_up, phase(rows * segments, |radix, b, places, block| radix.distribute(b, places, block))]
    };
    (0..digits).flat_map(pass).collect()
}

impl Radix<'_> {
    /// The threads that add up the counts of one digit.
    fn group(&self) -> i64 {
        power_above(self.segments).min(self.warp)
    }

    fn monoid(&self, b: &mut Builder) -> Monoid<'_> {
        Monoid { combiner: &self.sum, identity: vec![b.i32(0)] }
    }

    /// The key of the record whose first field is `first`.
    fn key(&self, b: &mut Builder, first: Reg) -> Reg {
        self.sole.map_or(first, |node| self.sort.key_of(b, node, first))
    }

    /// The first slot of `row` in the copy that `pass` reads.
    fn side(&self, b: &mut Builder, row: &Expr, pass: Reg) -> Expr {
        (variable(b.and(pass, 1), 2) * self.sort.rows + row.clone()) * self.sort.length
    }

    /// The slot of `counts` for a block's segment and a thread's digit.
    fn count_slot(&self, block: &Expr, thread: &Expr) -> Expr {
        (block.floor_div(self.segments) * RADIX + thread.clone()) * self.segments + block.modulo(self.segments)
    }

    /// Given the kernel's buffers, this is the first pass, which also evaluates the keys.
    fn count(&self, b: &mut Builder, places: Option<&[Place]>, block: Expr) {
        let (row, thread) = (block.floor_div(self.segments), variable(b.thread_id(), THREADS));
        let (histogram, zero, one) = (Place::shared(b, DType::I32, RADIX), b.i32(0), b.i32(1));
        let pass = if places.is_some() { zero } else { get(b, &self.passes, &0.into()) };
        if places.is_some() {
            let leads = b.holds(&Guard::within(&(block.clone() + thread.clone()), 1));
            self.passes.store(b, &0.into(), leads, zero, 1);
        }
        let (side, column) = (self.side(b, &row, pass), &self.table.columns[0]);
        set(b, &histogram, &thread, zero);
        b.stmt(Stmt::Barrier);
        b.repeat(self.tiles, |b, tile| {
            let first = (block.modulo(self.segments) * self.tiles + tile) * TILE + thread.clone();
            let load = |item: i64| {
                let position = first.clone() + item * THREADS;
                let (slot, exists) = (side.clone() + position.clone(), Guard::within(&position, self.sort.length));
                let field = match (places, self.sole) {
                    (Some(places), Some(node)) => self.sort.read_value(b, places, &row, &position, node),
                    (Some(places), None) => self.sort.read(b, places, &row, &position, 1)[0],
                    (None, _) => column.load(b, &slot, &exists, 1),
                };
                (slot, b.holds(&exists), field)
            };
            for (slot, exists, field) in (0..ITEMS).map(load).collect::<Vec<_>>() {
                b.masked(exists, |b| {
                    if places.is_some() {
                        set(b, column, &slot, field);
                    }
                    let key = self.key(b, field);
                    let value = digit(b, key, pass);
                    let (op, address) = (Some(ScalarOp::Add), histogram.address(b, &value, 1));
                    b.inst(Inst::Atomic { op, address, value: one }, Type::scalar(DType::I32));
                });
            }
        });
        b.stmt(Stmt::Barrier);
        let count = get(b, &histogram, &thread);
        set(b, &self.counts, &self.count_slot(&block, &thread), count);
    }

    fn add_up(&self, b: &mut Builder, block: Expr) {
        let (group, thread) = (self.group(), block * THREADS + variable(b.thread_id(), THREADS));
        let (line, member, share) = (thread.floor_div(group), thread.modulo(group), ceil_div(self.segments, group));
        let mut own = b.i32(0);
        let load = |turn: i64| {
            let segment = member.clone() * share + turn;
            let (exists, slot) = (Guard::within(&segment, self.segments), line.clone() * self.segments + segment);
            let (before, count) = (own, self.counts.load(b, &slot, &exists, 1));
            own = b.add(own, count);
            (slot, b.holds(&exists), before)
        };
        let parts: Vec<_> = (0..share).map(load).collect();
        let prefix = self.monoid(b).over_group(b, &[own], group, self.warp);
        for (slot, exists, before) in parts {
            let before = b.add(prefix.before[0], before);
            self.counts.store(b, &slot, exists, before, 1);
        }
        let leads = b.holds(&Guard::within(&member, 1));
        self.totals.store(b, &line, leads, prefix.total[0], 1);
        let first = b.holds(&Guard::within(&thread, 1));
        b.masked(first, |b| {
            let passes = get(b, &self.passes, &0.into());
            let passes = b.add(passes, 1);
            set(b, &self.passes, &0.into(), passes);
        });
    }

    /// The sum of `value` over the earlier threads of the block.
    fn sum_before(&self, b: &mut Builder, value: Reg) -> Reg {
        let monoid = self.monoid(b);
        let within = monoid.over_group(b, &[value], self.warp, self.warp);
        let warps = monoid.over_warps(b, &within.total, self.warp);
        b.add(warps.before[0], within.before[0])
    }

    /// Sorts each tile by its digit in shared memory, so that neighbouring threads write neighbouring records.
    fn distribute(&self, b: &mut Builder, places: &[Place], block: Expr) {
        let (sort, warp, warps) = (&self.sort, self.warp, THREADS / self.warp);
        let (row, thread) = (block.floor_div(self.segments), variable(b.thread_id(), THREADS));
        let staged =
            Table { columns: self.table.columns.iter().map(|far| Place::shared(b, far.dtype, TILE)).collect() };
        let tallies = Place::shared(b, DType::I32, warps * RADIX);
        let (shifts, zero) = (Place::shared(b, DType::I32, RADIX), b.i32(0));
        let next_pass = get(b, &self.passes, &0.into());
        let (pass, is_last) = (b.sub(next_pass, 1), b.equal(next_pass, sort.digits()));
        let (from, to) = (self.side(b, &row, pass), self.side(b, &row, next_pass));
        let total = get(b, &self.totals, &(row.clone() * RADIX + thread.clone()));
        let earlier = get(b, &self.counts, &self.count_slot(&block, &thread));
        let lower = self.sum_before(b, total);
        let place = b.add(lower, earlier);
        let next_place = b.var(place);

        b.repeat(self.tiles, |b, tile| {
            let start = (block.modulo(self.segments) * self.tiles + tile) * TILE;
            let first = start.clone() + thread.floor_div(warp) * (warp * ITEMS) + thread.modulo(warp);
            let records: Vec<(Reg, Record)> =
                (0..ITEMS).map(|item| self.load(b, &from, first.clone() + item * warp, pass)).collect();
            let of_warp = |number: i64| thread.clone() + number * RADIX;
            (0..warps).for_each(|number| set(b, &tallies, &of_warp(number), zero));
            b.stmt(Stmt::Barrier);
            let rank = |&(key, _): &(Reg, Record)| {
                let value = digit(b, key, pass);
                let slot = thread.floor_div(warp) * RADIX + value.clone();
                (self.rank_in_warp(b, &tallies, &slot, &value), slot)
            };
            let ranks: Vec<(Reg, Expr)> = records.iter().map(rank).collect();
            b.stmt(Stmt::Barrier);

            let counts: Vec<Reg> = (0..warps).map(|number| get(b, &tallies, &of_warp(number))).collect();
            let count = counts.iter().fold(zero, |sum, &count| b.add(sum, count));
            let (lower, place) = (self.sum_before(b, count), b.get(next_place));
            (0..).zip(counts).fold(lower, |before, (number, count)| {
                set(b, &tallies, &of_warp(number), before);
                b.add(before, count)
            });
            let (shift, after) = (b.sub(place, lower), b.add(place, count));
            set(b, &shifts, &thread, shift);
            b.set(next_place, after);
            b.stmt(Stmt::Barrier);

            for ((_, record), (rank, slot)) in records.iter().zip(ranks) {
                let before = get(b, &tallies, &slot);
                let slot = variable(b.add(before, rank), TILE);
                staged.set(b, &slot, None, record);
            }
            b.stmt(Stmt::Barrier);
            let (own, left) = (b.thread_id(), b.index(&(-start + sort.length)));
            let filled = b.least(left, TILE);
            b.for_range(own, filled, THREADS, |b, slot| {
                let record = staged.get(b, &variable(slot, TILE));
                let key = self.key(b, record[0]);
                let value = digit(b, key, pass);
                let shift = get(b, &shifts, &value);
                let place = variable(b.add(slot, shift), sort.length);
                b.branch(
                    is_last,
                    |b| match self.sole {
                        Some(node) => sort.finish_value(b, places, &row, &place, (node, record[0])),
                        None => sort.finish(b, places, &row, &place, &record),
                    },
                    |b| self.table.set(b, &(to.clone() + place.clone()), None, &record),
                );
            });
        });
    }

    /// The key and the record at `position`. Past the row's end the key goes last. No positions are stored before pass
    /// 1.
    fn load(&self, b: &mut Builder, side: &Expr, position: Expr, pass: Reg) -> (Reg, Record) {
        let (exists, slot) = (Guard::within(&position, self.sort.length), side.clone() + position.clone());
        let first = self.table.columns[0].load(b, &slot, &exists, 1);
        let (key, nothing) = (self.key(b, first), self.sort.last_record(b)[0]);
        let key = b.holds(&exists).map_or(key, |exists| b.select(exists, key, nothing));
        if self.sole.is_some() {
            return (key, vec![first]);
        }
        let moved = exists.and_at_least_zero(variable(pass, self.sort.digits()) - 1);
        let (stored, unmoved, own) =
            (self.table.columns[1].load(b, &slot, &moved, 1), b.equal(pass, 0), b.index(&position));
        let own = b.convert(own, DType::I32);
        (key, vec![key, b.select(unmoved, own, stored)])
    }

    /// Counts a digit in the warp's tally at `slot`, and gives how many equal ones the warp had before it.
    fn rank_in_warp(&self, b: &mut Builder, tallies: &Place, slot: &Expr, value: &Expr) -> Reg {
        let word = if self.warp > 32 { DType::U64 } else { DType::U32 };
        let (value, everyone) = (b.index(value), b.int(word, (u64::MAX >> (64 - self.warp)) as i64));
        let peers = (0..DIGIT_BITS).fold(everyone, |peers, bit| {
            let bit = b.and(value, 1 << bit);
            let is_set = b.unequal(bit, 0);
            let with = b.inst(Inst::Ballot(is_set), Type::scalar(word));
            let without = b.not(with);
            let alike = b.select(is_set, with, without);
            b.and(peers, alike)
        });
        let (thread, one) = (b.thread_id(), b.int(word, 1));
        let place = b.and(thread, self.warp - 1);
        let place = b.convert(place, word);
        let own = b.shift_left(one, place);
        let lower = b.sub(own, 1);
        let [earlier, all] = [b.and(peers, lower), peers].map(|threads| {
            let count = b.map(ScalarOp::Popcount, &[threads]);
            b.convert(count, DType::I32)
        });
        let before = get(b, tallies, slot);
        b.stmt(Stmt::WarpBarrier);
        let (leads, after) = (b.equal(earlier, 0), b.add(before, all));
        tallies.store(b, slot, Some(leads), after, 1);
        b.stmt(Stmt::WarpBarrier);
        b.add(before, earlier)
    }
}
