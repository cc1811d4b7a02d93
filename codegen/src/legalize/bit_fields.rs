//! Converts short integers to `F32` without the machine's conversion, which on a GPU is slower than memory.
//!
//! Quantised weights are bit fields of the words that they are loaded in. Such a field is masked where it lies, becomes
//! the low mantissa bits of a large power of two, and that is subtracted again.

use xlac_ir::DType::{F32, U32};
use xlac_ir::lir::{Inst, Program, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::Definitions;
use super::value::Value;

const MANTISSA_BITS: u32 = 23;
const MAX_WIDTH: u32 = 16;

/// An integer as `width` bits of `word`, from bit `shift` on.
#[derive(Clone, Copy)]
pub struct BitField {
    pub word: Reg,
    shift: u32,
    width: u32,
    signed: bool,
}

impl BitField {
    /// Looks through the masks, shifts and conversions that make `reg`, an integer of at most 32 bits.
    pub fn of(program: &Program, definitions: &Definitions, reg: Reg) -> Self {
        let dtype = program.ty(reg).dtype;
        let whole = Self { word: reg, shift: 0, width: dtype.bits(), signed: dtype.is_signed() };
        let Some(Inst::Map(op, operands)) = definitions.get(reg) else { return whole };
        let source = program.ty(operands[0]).dtype;
        let constant = match operands.get(1).and_then(|&second| definitions.get(second)) {
            Some(Inst::Constant(constant)) => u32::try_from(constant.bits()).ok(),
            _ => None,
        };
        let is_short_integer = source.is_integer() && source.bits() <= 32;
        if !is_short_integer || *op != ScalarOp::Convert && constant.is_none() {
            return whole;
        }
        let inner = Self::of(program, definitions, operands[0]);
        let shifted = |by: u32, signed| Self { shift: inner.shift + by, width: inner.width - by, signed, ..inner };
        match (op, constant) {
            (ScalarOp::Convert, _) if whole.width <= inner.width => {
                Self { width: whole.width, signed: whole.signed, ..inner }
            }
            (ScalarOp::Convert, _) if whole.signed || !inner.signed => inner,
            (ScalarOp::And, Some(mask))
                if mask.count_ones() == mask.trailing_ones() && (1..inner.width).contains(&mask.count_ones()) =>
            {
                Self { width: mask.count_ones(), signed: false, ..inner }
            }
            (ScalarOp::ShiftRightLogical, Some(by))
                if (1..inner.width).contains(&by) && (!inner.signed || inner.width == whole.width) =>
            {
                shifted(by, false)
            }
            (ScalarOp::ShiftRightArithmetic, Some(by)) if by < inner.width && inner.signed => shifted(by, true),
            _ => whole,
        }
    }

    pub fn is_short(&self) -> bool {
        self.width <= MAX_WIDTH
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    /// What makes the field's least value zero. Adding it flips the sign bit.
    pub fn bias(&self) -> u32 {
        if self.signed { 1 << (self.width - 1) } else { 0 }
    }

    /// A `U32` in which the field starts a byte, and the number of that. `word` is the held value of its word.
    pub fn as_byte(self, word: Value) -> (Value, u8) {
        (word.bits().to(U32) >> (self.shift % 8), (self.shift / 8) as u8)
    }

    /// The field less a `zero` point, exactly. `word` is the held value of its word.
    pub fn to_float(self, word: Value, zero: u8) -> Value {
        let dropped = if self.shift + self.width <= MANTISSA_BITS { 0 } else { self.shift.min(MAX_WIDTH) };
        let dropped = if self.shift - dropped + self.width <= MANTISSA_BITS { dropped } else { self.shift };
        let (shift, word) = (self.shift - dropped, word.bits().to(U32) >> dropped);
        let carrier = Scalar::from_f64(F32, f64::from((1 << (MANTISSA_BITS - shift)) + self.bias()));
        let mask = word.in_register(((1 << self.width) - 1) << shift);
        let carried = ((word & mask) ^ carrier.bits()).bitcast(F32);
        carried - (carrier.to_f64() + f64::from(zero))
    }
}
