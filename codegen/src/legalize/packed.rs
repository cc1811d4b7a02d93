//! Computes a pair of 16-bit floats in one word, where two `F32`s would each be computed and then rounded.
//!
//! The bits are the same. A sum or product of two 16-bit floats is rounded alike whether or not it passes through an
//! `F32`, which has more than twice their digits. Expanding quantised weights then takes about half the instructions.

use xlac_ir::DType::{self, F32};
use xlac_ir::lir::{Inst, Intrinsic, Program, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::Definitions;
use super::bit_fields::BitField;
use super::value::Value;

pub struct Packer<'a, 'v> {
    pub old: &'a Program,
    pub definitions: &'a Definitions<'a>,
    /// The legal value of each register of `old`.
    pub new: &'a dyn Fn(Reg) -> Value<'v>,
    pub half: DType,
}

impl<'v> Packer<'_, 'v> {
    /// Two `F32`s, rounded.
    pub fn pair(&self, halves: [Reg; 2]) -> Value<'v> {
        self.of_fields(halves).or_else(|| self.of_operation(halves)).unwrap_or_else(|| {
            let [low, high] = halves.map(self.new);
            low.word(Intrinsic::Pair(self.half), high)
        })
    }

    fn operands(&self, reg: Reg, wanted: ScalarOp) -> Option<&[Reg]> {
        let Inst::Map(op, operands) = self.definitions.get(reg)? else { return None };
        (*op == wanted).then_some(operands)
    }

    fn of_operation(&self, halves: [Reg; 2]) -> Option<Value<'v>> {
        [ScalarOp::Add, ScalarOp::Sub, ScalarOp::Mul].into_iter().find_map(|op| {
            let [low, high] = [self.operands(halves[0], op)?, self.operands(halves[1], op)?];
            let [left, right] = [0, 1].map(|side| Some([self.unrounded(low[side])?, self.unrounded(high[side])?]));
            Some(self.pair(left?).word(Intrinsic::Packed(op, self.half), self.pair(right?)))
        })
    }

    /// If an `F32` is known to be a 16-bit float too: the earliest `F32` that rounds to it.
    fn unrounded(&self, reg: Reg) -> Option<Reg> {
        if let Some(Inst::Constant(value)) = self.definitions.get(reg) {
            return (value.convert(self.half).convert(F32) == *value).then_some(reg);
        }
        let narrow = self.operands(reg, ScalarOp::Convert).map(|from| from[0]);
        let Some(narrow) = narrow.filter(|&narrow| self.old.ty(narrow).dtype == self.half) else {
            return self.field(reg).filter(|(field, _)| field.width() <= u8::BITS).map(|_| reg);
        };
        let wide = self.operands(narrow, ScalarOp::Convert).map(|from| from[0]);
        Some(wide.filter(|&wide| self.old.ty(wide).dtype == F32).unwrap_or(reg))
    }

    /// An `F32` as a bit field less a small zero point.
    fn field(&self, reg: Reg) -> Option<(BitField, u8)> {
        let (converted, zero) = match self.operands(reg, ScalarOp::Sub) {
            Some(&[converted, zero]) => match self.definitions.get(zero)? {
                Inst::Constant(zero) => (converted, zero.to_f64()),
                _ => return None,
            },
            _ => (reg, 0.0),
        };
        let integer = self.operands(converted, ScalarOp::Convert)?[0];
        let dtype = self.old.ty(integer).dtype;
        let suits = dtype.is_integer() && dtype.bits() <= 32 && (0..64).any(|whole| f64::from(whole) == zero);
        suits.then(|| (BitField::of(self.old, self.definitions, integer), zero as u8))
    }

    /// Both fields become the low digits of a power of two, which is subtracted again.
    fn of_fields(&self, halves: [Reg; 2]) -> Option<Value<'v>> {
        let [(low, zero), (high, other_zero)] = [self.field(halves[0])?, self.field(halves[1])?];
        let digits = self.half.float_format()?.mantissa_bits;
        if (low.width(), low.bias(), zero) != (high.width(), high.bias(), other_zero)
            || low.width() > digits.min(u8::BITS)
        {
            return None;
        }
        let [(first, low_byte), (second, high_byte)] = [low, high].map(|field| field.as_byte((self.new)(field.word)));
        let bytes = first.word(Intrinsic::Bytes([low_byte, low_byte, 4 + high_byte, 4 + high_byte]), second);
        let twice = |bits: u64| bits as u32 * 0x1_0001;
        let carrier = |more: u8| {
            twice(Scalar::from_f64(self.half, f64::from((1 << digits) + low.bias() + u32::from(more))).bits())
        };
        let carried = (bytes & bytes.in_register(twice((1 << low.width()) - 1))) ^ carrier(0);
        Some(carried.word(Intrinsic::Packed(ScalarOp::Sub, self.half), carried.like(carrier(zero))))
    }
}
