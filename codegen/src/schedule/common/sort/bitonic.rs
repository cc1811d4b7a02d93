//! A bitonic network over records in memory, one comparison at a time, for a count that is known only when it runs.

use std::ops::Range;

use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::scalar::ScalarOp;

use super::record::{Sort, Table};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::variable;

/// How often one must double to reach `count`, which is positive.
pub fn levels_for(b: &mut Builder, count: Reg) -> Reg {
    let (last, bits) = (b.sub(count, 1), b.i32(32));
    let zeros = b.map(ScalarOp::LeadingZeros, &[last]);
    b.sub(bits, zeros)
}

/// Sorts the first `count` of `2^levels` slots. Every comparison puts the lesser record in the lower slot, so the slots
/// past `count` need no padding. A barrier ends each step.
pub fn network(b: &mut Builder, sort: &Sort, table: &Table, count: Reg, levels: Reg) {
    let zero = b.i32(0);
    comparisons(b, count, zero..levels, |b, pair| {
        let [lower, upper] = pair.map(|slot| variable(slot, table.columns[0].elements));
        let (first, second) = (table.get(b, &lower), table.get(b, &upper));
        let swap = sort.precedes(b, &second, &first);
        table.set(b, &lower, Some(swap), &second);
        table.set(b, &upper, Some(swap), &first);
    });
}

/// Gives `order` the lower and upper slot of each comparison in some `levels` of that network.
pub fn comparisons(b: &mut Builder, count: Reg, levels: Range<Reg>, order: impl FnOnce(&mut Builder, [Reg; 2])) {
    let (zero, one, thread) = (b.i32(0), b.i32(1), b.thread_id());
    let slots = b.shift_left(one, levels.end);
    let pairs = b.shift_right(slots, 1);
    b.for_range(levels.start, levels.end, 1, |b, level| {
        let steps = b.add(level, 1);
        b.for_range(zero, steps, 1, |b, step| {
            let height = b.sub(level, step);
            let distance = b.shift_left(one, height);
            let low_bits = b.sub(distance, 1);
            let (mirrors, mirror) = (b.equal(step, 0), b.or(distance, low_bits));
            let flip = b.select(mirrors, mirror, distance);
            b.for_range(thread, pairs, b.program.threads.into(), |b, pair| {
                let (twice, low) = (b.add(pair, pair), b.and(pair, low_bits));
                let lower = b.sub(twice, low);
                let upper = b.xor(lower, flip);
                let exists = b.below(upper, count);
                b.when(exists, |b| order(b, [lower, upper]));
            });
            b.stmt(Stmt::Barrier);
        });
    });
}
