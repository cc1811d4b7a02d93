//! Conversions between all element types. A type that machines lack is held as its bits in an unsigned integer.

use xlac_ir::DType::{self, BF16, Bool, F32, F64, I8, I32, U8, U16, U32};
use xlac_ir::lir::Intrinsic;
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{FloatFormat, Specials};

use super::float::round_off;
use super::value::Value;

/// The legal type that holds a value of `dtype`.
pub fn storage(dtype: DType) -> DType {
    match dtype.bits() {
        2..8 => U8,
        8 if dtype.is_float() => U8,
        16 if dtype.is_float() => U16,
        _ => dtype,
    }
}

pub fn constant(value: Scalar) -> Scalar {
    Scalar::from_bits(storage(value.dtype()), value.bits())
}

/// A held value as a number of a legal type that has room for it.
pub fn widen(x: Value, from: DType) -> Value {
    match from.float_format() {
        _ if from == Bool => convert(x, Bool, U8),
        _ if from == storage(from) => x,
        None if from.is_signed() => sign_extend(x, from.bits()),
        None => x,
        Some(_) if from == BF16 => (x.to(U32) << 16).bitcast(F32),
        Some(_) if x.context.native.convert.contains(&from) => x.bitcast(from).to(F32),
        Some(_) if x.context.native.float8.contains(&from) => x.to(U32).intrinsic_to(Intrinsic::Widen(from), F32),
        Some(format) => decode(x.to(U32), format),
    }
}

/// An `I8` from the low `width` bits of a byte.
pub fn sign_extend(byte: Value, width: u32) -> Value {
    (byte << (8 - width)).bitcast(I8).binary(ScalarOp::ShiftRightArithmetic, 8 - width)
}

pub fn convert(x: Value, from: DType, to: DType) -> Value {
    if from == to {
        return x;
    }
    if from == Bool {
        let [no, yes] = [0, 1].map(|number| x.constant(constant(Scalar::from_int(to, number))));
        return x.select(yes, no);
    }
    let x = widen(x, from);
    match to.float_format() {
        _ if to == Bool => x.ne(0),
        Some(_) if to == storage(to) => x.to(to),
        Some(format) => {
            let exact = x.dtype() == F32 || x.dtype().bits() <= 16 || !x.context.native.f64;
            narrow(if exact { x.to(F32) } else { round_to_odd(x.to(F64)) }, to, format)
        }
        None => {
            let whole = if from.is_float() { saturate(x, to) } else { x }.to(storage(to));
            whole & (u64::MAX >> (64 - to.bits()))
        }
    }
}

fn saturate(x: Value, to: DType) -> Value {
    let (least, greatest) = to.integer_range();
    let number = x.unless(x.is_nan(), 0.0).at_least(least as f64);
    if to.bits() < 32 {
        return number.at_most(greatest as f64).to(I32);
    }
    let too_great = number.ge((greatest + 1) as f64);
    number.unless(too_great, 0.0).to(to).unless(too_great, greatest)
}

/// An `F32` that rounds to any narrower format as the `F64` would.
fn round_to_odd(x: Value) -> Value {
    let nearest = x.to(F32);
    let (back, bits) = (nearest.to(F64), nearest.bits());
    let truncated = bits.unless(back.abs().gt(x.abs()), bits - 1);
    truncated.unless(back.ne(x), truncated | 1).bitcast(F32)
}

fn decode(bits: Value, format: FloatFormat) -> Value {
    let sign_place = format.exponent_bits + format.mantissa_bits;
    let size = bits & ((1 << sign_place) - 1);
    let placed = size << (23 - format.mantissa_bits);
    if format.specials == Specials::PowerOfTwo {
        return placed.binary(ScalarOp::Max, 1 << 22).bitcast(F32).unless(size.eq(format.nan()), f64::NAN);
    }
    // A subnormal has no implicit leading one, so the one that the least exponent would imply is subtracted.
    let rebiased = placed + ((127 - format.bias) << 23);
    let subnormal = (rebiased + (1 << 23)).bitcast(F32) - 2f64.powi(1 - format.bias);
    let number = rebiased.bitcast(F32).unless(size.lt(1 << format.mantissa_bits), subnormal);
    let number = match format.specials {
        Specials::Ieee => number.unless(size.gt(format.largest()), (placed | 0xff << 23).bitcast(F32)),
        Specials::NanAllOnes => number.unless(size.gt(format.largest()), f64::NAN),
        _ => number,
    };
    let signed = (number.bits() | (bits ^ size) << (31 - sign_place)).bitcast(F32);
    if format.specials == Specials::NanNegativeZero { signed.unless(bits.eq(format.nan()), f64::NAN) } else { signed }
}

fn narrow(x: Value, to: DType, format: FloatFormat) -> Value {
    if x.context.native.convert.contains(&to) {
        return x.to(to).bitcast(U16);
    }
    let bits = x.bits();
    let encoded = match format.specials {
        _ if to == BF16 => round_off(bits, 16).unless(x.is_nan(), bits >> 16 | 0x40),
        _ if x.context.native.float8.contains(&to) => {
            // The code after that of the largest number is infinity or NaN. A tie goes to the even one.
            let [largest, before] = [0, 1].map(|less| Scalar::from_bits(to, format.largest() - less).to_f64());
            let (tie, code) = (largest + (largest - before) / 2.0, x.intrinsic_to(Intrinsic::Narrow(to), U32));
            code.unless(if format.largest().is_multiple_of(2) { x.abs().gt(tie) } else { x.abs().ge(tie) }, code + 1)
        }
        Specials::PowerOfTwo => {
            // The least two powers are a subnormal and the least normal `F32`.
            let exponent = ((bits + (1 << 22)) >> 23).unless(bits.lt(3 << 21), 0);
            (x.gt(0.0) & x.lt(f64::INFINITY)).select(exponent, format.nan())
        }
        _ => encode(x, format),
    };
    encoded.to(storage(to))
}

fn encode(x: Value, format: FloatFormat) -> Value {
    let (size, dropped) = (x.abs(), 23 - format.mantissa_bits);
    let sign = x.bits() >> 31 << (format.exponent_bits + format.mantissa_bits);
    // Adding a number whose last place is worth the least subnormal does the rounding.
    let carrier = x.like(2f64.powi(1 - format.bias + dropped as i32));
    let subnormal = (size + carrier).bits() - carrier.bits();
    let normal = round_off(size.bits(), dropped) - ((127 - format.bias) << format.mantissa_bits);
    let code = normal.unless(size.lt(2f64.powi(1 - format.bias)), subnormal);
    let overflow = match format.specials {
        Specials::Ieee => format.largest() + 1,
        Specials::Finite => format.largest(),
        _ => format.nan(),
    };
    let encoded = code.binary(ScalarOp::Min, overflow).unless(x.is_nan(), format.nan()) | sign;
    if format.specials == Specials::NanNegativeZero { encoded.unless(code.eq(0), 0) } else { encoded }
}
