//! Stores that combine a value with what is in memory.

use smallvec::SmallVec;
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Address, Builder, Inst, Reg, Type};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};

use super::access::{Place, is_consecutive};
use super::index::{Indexing, lane_steps};
use crate::schedule::common::arithmetic::Arithmetic;

pub struct Update<'a> {
    pub places: &'a [Place],
    pub combiner: &'a ScalarFn,
    pub offset: &'a Expr,
    pub mask: Option<Reg>,
    pub values: &'a [Reg],
    pub lanes: u32,
}

impl Update<'_> {
    /// For elements that no other thread updates. Lanes that may collide take turns.
    pub fn alone(&self, b: &mut Builder, unique: bool) {
        let steps = lane_steps(b, self.offset, self.lanes);
        if self.mask.is_none() && (unique || steps.is_some_and(|(_, steps)| is_consecutive(&steps))) {
            let old = self.places.iter().map(|place| place.load(b, self.offset, &Guard::default(), self.lanes));
            let arguments: SmallVec<[Reg; 2]> = old.chain(self.values.iter().copied()).collect();
            for (place, new) in self.places.iter().zip(b.call(self.combiner, &arguments)) {
                place.store(b, self.offset, None, new, self.lanes);
            }
        } else if let Some(mask) = self.mask.filter(|&mask| b.ty(mask).lanes == 1) {
            b.when(mask, |b| Update { mask: None, ..*self }.alone(b, unique));
        } else {
            self.each_lane(b, |b, addresses, values| {
                let old = addresses.iter().zip(self.places).map(|(&at, place)| b.load(at, Type::scalar(place.dtype)));
                let arguments: SmallVec<[Reg; 2]> = old.chain(values.iter().copied()).collect();
                for (&address, new) in addresses.iter().zip(b.call(self.combiner, &arguments)) {
                    b.store(address, new);
                }
            });
        }
    }

    /// For one buffer that other threads update too.
    pub fn atomically(&self, b: &mut Builder) {
        let (dtype, op) = (self.places[0].dtype, native_atomic(self.combiner));
        let steps = lane_steps(b, self.offset, self.lanes);
        let is_wide = self.places[0].strict && self.mask.is_none_or(|mask| b.ty(mask).lanes == 1);
        match (op, steps) {
            (None, _) => self.each_lane(b, |b, addresses, values| self.exchange(b, addresses[0], values[0])),
            (Some(ScalarOp::Add), Some((base, steps))) if is_wide && dtype == DType::F32 && is_consecutive(&steps) => {
                b.masked(self.mask, |b| {
                    let address = self.places[0].address(b, &(base + steps[0]), self.lanes);
                    let value = b.splat(self.values[0], self.lanes);
                    b.inst(Inst::Atomic { op, address, value }, b.ty(value));
                });
            }
            (Some(merge), steps) => {
                let (mask, value) =
                    if steps.is_none() { self.merge_runs(b, merge) } else { (self.mask, self.values[0]) };
                Update { mask, values: &[value], ..*self }.each_lane(b, |b, addresses, values| {
                    b.inst(Inst::Atomic { op, address: addresses[0], value: values[0] }, Type::scalar(dtype));
                });
            }
        }
    }

    /// Hands each lane's update on to the next lane, if both go to one element, as most do when indices are sorted.
    /// Gives the lanes that are left, and their values.
    fn merge_runs(&self, b: &mut Builder, op: ScalarOp) -> (Option<Reg>, Reg) {
        let (offsets, always) = (b.index(self.offset), b.constant(Scalar::bool(true), 1));
        let [offsets, mut masks, mut values] = [offsets, self.mask.unwrap_or(always), self.values[0]]
            .map(|vector| (0..self.lanes).map(|lane| b.extract(vector, lane)).collect::<Vec<_>>());
        for lane in 1..values.len() {
            let (same, both) = (b.equal(offsets[lane - 1], offsets[lane]), b.and(masks[lane - 1], masks[lane]));
            let (joins, merged) = (b.and(same, both), b.map(op, &values[lane - 1..=lane]));
            values[lane] = b.select(joins, merged, values[lane]);
            masks[lane - 1] = b.xor(masks[lane - 1], joins);
        }
        (Some(b.pack(&masks)), b.pack(&values))
    }

    fn each_lane(&self, b: &mut Builder, mut update: impl FnMut(&mut Builder, &[Address], &[Reg])) {
        let steps = lane_steps(b, self.offset, self.lanes);
        for lane in 0..self.lanes {
            let address = |place: &Place| {
                let offset = steps.as_ref().map_or(self.offset.clone(), |(base, by)| base.clone() + by[lane as usize]);
                let offset = place.position(b, &offset);
                let offset = b.index(&offset);
                Address::new(place.memory, b.extract(offset, lane))
            };
            let addresses: SmallVec<[Address; 1]> = self.places.iter().map(address).collect();
            let values: SmallVec<[Reg; 1]> = self.values.iter().map(|&value| b.extract(value, lane)).collect();
            let mask = self.mask.map(|mask| b.extract(mask, lane));
            b.masked(mask, |b| update(b, &addresses, &values));
        }
    }

    /// Retries a compare-and-exchange of the word that holds the element.
    fn exchange(&self, b: &mut Builder, element: Address, value: Reg) {
        let dtype = self.places[0].dtype;
        let word = if dtype.bytes() == 8 { DType::U64 } else { DType::U32 };
        let in_word = word.bytes() / dtype.bytes();
        let offset = b.map_int(ScalarOp::ShiftRightLogical, element.offset, in_word.ilog2().into());
        let address = Address::new(element.memory, offset);
        let place = b.map_int(ScalarOp::And, element.offset, in_word - 1);
        let place = b.convert(place, word);
        let shift = b.map_int(ScalarOp::Mul, place, 8 * dtype.bytes());
        let field = b.int(word, (u64::MAX >> (64 - 8 * dtype.bytes())) as i64);
        let field = b.map(ScalarOp::ShiftLeft, &[field, shift]);
        let others = b.map(ScalarOp::Not, &[field]);
        let bits = DType::unsigned(dtype.bits());

        let first = b.inst(Inst::LoadFresh(address), Type::scalar(word));
        let seen = b.var(first);
        let attempt = |b: &mut Builder| {
            let expected = b.get(seen);
            let old = b.map(ScalarOp::ShiftRightLogical, &[expected, shift]);
            let old = b.convert(old, bits.unwrap_or(DType::U8));
            let old = if bits.is_some() { b.bitcast(old, dtype) } else { b.convert(old, dtype) };
            let new = b.call(self.combiner, &[old, value])[0];
            let new = bits.map_or(new, |bits| b.bitcast(new, bits));
            let new = b.convert(new, word);
            let new = b.map(ScalarOp::ShiftLeft, &[new, shift]);
            let kept = b.map(ScalarOp::And, &[expected, others]);
            let new = b.map(ScalarOp::Or, &[kept, new]);
            // Most updates of a minimum or maximum change nothing, and need not queue for the word.
            let changes = b.compare(Comparison::Ne, new, expected);
            b.when(changes, |b| {
                let found = b.inst(Inst::CompareExchange { address, expected, new }, Type::scalar(word));
                b.set(seen, found);
            });
            let found = b.get(seen);
            (b.compare(Comparison::Ne, found, expected), ())
        };
        b.while_loop(attempt, |_, ()| {});
    }
}

/// The operation of `combiner`, if one atomic instruction does it.
pub fn native_atomic(combiner: &ScalarFn) -> Option<ScalarOp> {
    use ScalarOp::{Add, And, Max, Min, Or, Xor};
    let dtype = combiner.parameters[0];
    let native = |op: &ScalarOp| *op == Add || dtype.is_integer() && matches!(op, Min | Max | And | Or | Xor);
    combiner.as_binary().filter(native).filter(|_| dtype.bits() >= 32)
}

/// Whether threads that may meet can combine into these buffers side by side.
pub(super) fn can_be_atomic(places: &[Place]) -> bool {
    matches!(places, [place] if place.dtype == DType::Bool || DType::unsigned(place.dtype.bits()).is_some())
}
