//! Sorts what fits in the shared memory of a block. In each pass a thread takes a few records into registers, and does
//! as many steps of a bitonic network as stay among them.

use xlac_ir::Target;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Reg, Stmt};

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above, power_below};
use crate::schedule::common::evaluate::{Indexing, Place, variable};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::sort::record::{Record, Sort, Table};

/// The steps of one pass, for which a thread holds 2 to this power records.
const STEPS: u32 = 3;

/// Short rows share a block until it has this many threads.
const MIN_THREADS: i64 = 64;

/// The most records that one block sorts.
pub fn capacity(sort: &Sort, target: &Target) -> i64 {
    let bytes: i64 = sort.fields.iter().map(|dtype| dtype.bytes()).sum();
    power_below(i64::from(target.scratch_bytes) / 2 / bytes).clamp(2, 4096)
}

/// Sorts each run of `tile` places of each row, into the start of `runs` or, for whole rows, into the nest's stores.
pub fn sort_tiles<'a>(sort: Sort<'a>, tile: i64, runs: Option<Table>) -> Phase<'a> {
    let (tile, tiles) = (tile.min(power_above(sort.length)), ceil_div(sort.length, tile));
    let steps = tile.ilog2().min(STEPS);
    let together = if tiles > 1 { 1 } else { ((MIN_THREADS << steps) / tile).clamp(1, power_above(sort.rows)) };
    let (slots, blocks) = (together * tile, ceil_div(sort.rows * tiles, together));
    let threads = slots >> steps;
    Phase::new(blocks, threads as u32, move |b: &mut Builder, places: &[Place], block: Expr| {
        let network = Network { sort: &sort, table: Table::shared(b, &sort, slots), tile, steps };
        let (start, thread) = (block.modulo(tiles) * tile, variable(b.thread_id(), threads));
        let row = |slot: &Expr| block.floor_div(tiles) * together + slot.floor_div(tile);
        let position = |slot: &Expr| start.clone() + slot.modulo(tile);
        let own = || (0..1 << steps).map(|turn| thread.clone() + turn * threads);
        let records: Vec<Record> = own().map(|slot| sort.read(b, places, &row(&slot), &position(&slot), 1)).collect();
        for (slot, record) in own().zip(records) {
            let slot = b.index(&slot);
            let place = network.place(b, slot);
            network.table.set(b, &place, None, &record);
        }
        b.stmt(Stmt::Barrier);
        network.run(b);
        b.stride(&thread, slots, threads, |b, slot| {
            let (row, position) = (row(&slot), position(&slot));
            let exists = b.holds(&Guard::within(&row, sort.rows).and(&Guard::within(&position, sort.length)));
            b.masked(exists, |b| {
                let slot = b.index(&slot);
                let place = network.place(b, slot);
                let record = network.table.get(b, &place);
                match &runs {
                    Some(runs) => runs.set(b, &(row * sort.length + position), None, &record),
                    None => sort.finish(b, places, &row, &position, &record),
                }
            });
        });
    })
}

struct Network<'s, 'a> {
    sort: &'s Sort<'a>,
    table: Table,
    tile: i64,
    steps: u32,
}

/// The steps that merge runs of 2 to the power `level`, as the bits in which the slots of each pair differ. Without
/// `mirror`, the halves have been compared end to end already.
fn merge_steps(level: u32, mirror: bool) -> impl Iterator<Item = usize> {
    (0..=level).rev().map(move |height| if mirror && height == level { (2 << height) - 1 } else { 1 << height })
}

impl Network<'_, '_> {
    fn run(&self, b: &mut Builder) {
        let (zero, one, steps) = (b.i32(0), b.i32(1), self.steps);
        self.pass(b, zero, false, (0..steps).flat_map(|level| merge_steps(level, true)));
        if self.tile.ilog2() == steps {
            return;
        }
        let end = b.i32((self.tile.ilog2() - steps + 1).into());
        b.for_range(one, end, 1, |b, top| {
            self.pass(b, top, true, merge_steps(steps - 1, true));
            // The last pass may repeat steps of the one before, which then change nothing.
            b.for_range(zero, top, steps.into(), |b, done| {
                let left = b.sub(top, done);
                let lowest = b.sub(left, i64::from(steps));
                let lowest = b.greatest(lowest, 0);
                self.pass(b, lowest, false, merge_steps(steps - 1, false));
            });
        });
    }

    /// A thread's slots differ in the bits from `lowest` up. With `mirror`, those of the upper half count from its end.
    fn pass(&self, b: &mut Builder, lowest: Reg, mirror: bool, flips: impl Iterator<Item = usize>) {
        let (one, thread, count) = (b.i32(1), b.thread_id(), 1 << self.steps);
        let distance = b.shift_left(one, lowest);
        let low_bits = b.sub(distance, 1);
        let low = b.and(thread, low_bits);
        let high = b.sub(thread, low);
        let high = b.mul(high, count);
        let place = |number: i64| {
            let low = if mirror && 2 * number >= count { b.xor(low, low_bits) } else { low };
            let (first, step) = (b.add(high, low), b.mul(distance, number));
            let slot = b.add(first, step);
            self.place(b, slot)
        };
        let places: Vec<Expr> = (0..count).map(place).collect();
        let mut records: Vec<Record> = places.iter().map(|place| self.table.get(b, place)).collect();
        for flip in flips {
            for (lower, upper) in (0..records.len()).map(|at| (at, at ^ flip)).filter(|(lower, upper)| lower < upper) {
                (records[lower], records[upper]) = self.order(b, &records[lower], &records[upper]);
            }
        }
        places.iter().zip(&records).for_each(|(place, record)| self.table.set(b, place, None, record));
        b.stmt(Stmt::Barrier);
    }

    /// Records from past the end of the row stay where they are, which is last.
    fn order(&self, b: &mut Builder, first: &[Reg], second: &[Reg]) -> (Record, Record) {
        let exists = (self.sort.length % self.tile != 0).then(|| b.below(second[second.len() - 1], self.sort.length));
        let precedes = self.sort.precedes(b, second, first);
        let swap = exists.map_or(precedes, |exists| b.and(precedes, exists));
        (b.select_all(swap, second, first), b.select_all(swap, first, second))
    }

    /// Where a slot is in the table. In every pass, the threads of a warp then meet different banks.
    fn place(&self, b: &mut Builder, slot: Reg) -> Expr {
        let higher = b.shift_right(slot, i64::from(self.steps));
        let twist = b.and(higher, 31);
        variable(b.xor(slot, twist), self.table.columns[0].elements)
    }
}
