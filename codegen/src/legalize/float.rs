//! Arithmetic on `F32` and `F64`.

use std::ops;

use xlac_ir::lir::Intrinsic;
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, FloatFormat};

use super::math;
use super::value::{Operand, Value};

/// Both parts of such a number's reciprocal are normal in `F32`.
const MODEST_DIVISORS: ops::Range<f64> = 1e-20..1e20;

/// The quotient of such a number by a divisor that was scaled is normal, unless the true one is not either.
const MODEST_DIVIDENDS: ops::Range<f64> = 1e-3..1e3;

pub fn apply<'a>(op: ScalarOp, operands: &[Value<'a>]) -> Value<'a> {
    use ScalarOp::*;
    let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
    match op {
        Neg | Abs | Floor | Ceil | RoundEven => x.unary(op),
        Add | Sub | Mul | Compare(_) => x.binary(op, y),
        CompareTotal(how) => compare_total(how, x.bits(), y.bits(), x.dtype().bits()),
        Fma => x.fma(y, operands[2]),
        Div => x / y,
        Sqrt => x.sqrt(),
        Rsqrt => x.rsqrt(),
        Max | Min => min_max(op, x, y),
        Sign => x.abs().gt(0.0).select(x.like(1.0).copysign(x), x),
        // Adding a whole half would round the number just below it up.
        RoundAway => (x.abs() + (0.5 - x.epsilon() / 4.0)).unary(Floor).copysign(x),
        IsFinite => x.abs().lt(f64::INFINITY),
        _ => math::apply(op, x, y),
    }
}

impl<'a> Value<'a> {
    /// The gap between 1 and the next number.
    pub fn epsilon(self) -> f64 {
        0.5f64.powi(self.format().mantissa_bits as i32)
    }

    pub fn least_normal(self) -> f64 {
        self.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype().bits() == 32 { single } else { double }
    }

    pub fn abs(self) -> Self {
        self.unary(ScalarOp::Abs)
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        min_max(ScalarOp::Min, self, self.like(other))
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        min_max(ScalarOp::Max, self, self.like(other))
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// This number, which has no sign bit, with the sign of `other`.
    pub fn copysign(self, other: Self) -> Self {
        (self.bits() | other.bits() & other.sign_mask()).bitcast(self.dtype())
    }

    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        let (factor, addend) = (self.like(factor), self.like(addend));
        if self.has(|native| native.fma) {
            return self.ternary(ScalarOp::Fma, factor, addend);
        }
        if self.dtype() == DType::F32 {
            return (self.to(DType::F64) * factor.to(DType::F64) + addend.to(DType::F64)).to(DType::F32);
        }
        // The errors of the product (after Dekker) and of the sum (after Knuth) are added back.
        let halves = |x: Self| {
            let high =
                (x.bits().unless(x.abs().lt(1e308), x.bits() + (1 << 26)) & (u64::MAX << 27)).bitcast(DType::F64);
            (high, x - high)
        };
        let huge = (self * factor).abs().gt(1e300);
        let [factor, addend] = [factor, addend].map(|x| x.unless(huge, x * 0.5));
        let ((a, a_low), (b, b_low), product) = (halves(self), halves(factor), self * factor);
        let sum = product + addend;
        let part = sum - product;
        let error =
            a * b - product + a * b_low + a_low * b + a_low * b_low + (product - (sum - part) + (addend - part));
        let result = error.abs().gt(0.0).select(sum + error, sum);
        result.unless(huge, result * 2.0)
    }

    /// Division by a number whose reciprocal is normal, when the quotient is finite.
    pub fn quotient(self, divisor: Self) -> Self {
        if self.has(|native| native.divide) { self.binary(ScalarOp::Div, divisor) } else { self.refined(divisor).1 }
    }

    /// An estimate of a quotient, and its correction by the remainder: exact if the quotient is a float.
    fn refined(self, divisor: Self) -> (Self, Self) {
        let reciprocal = match divisor.known() {
            Some(known) => self.like(known.to_f64().recip()),
            None => divisor.intrinsic(Intrinsic::Reciprocal, &[]),
        };
        let estimate = self * reciprocal;
        (estimate, (-divisor).fma(estimate, self).fma(reciprocal, estimate))
    }

    pub fn sqrt(self) -> Self {
        if self.has(|native| native.divide) {
            return self.unary(ScalarOp::Sqrt);
        }
        let reciprocal = self.intrinsic(Intrinsic::Rsqrt, &[]);
        let root = self * reciprocal;
        // Zeros and infinity, the only numbers for which x + x is x, are their own roots.
        (-root).fma(root, self).fma(reciprocal * 0.5, root).unless(self.abs().eq(self + self), self)
    }

    pub fn rsqrt(self) -> Self {
        if self.has(|native| native.estimates) {
            self.intrinsic(Intrinsic::Rsqrt, &[])
        } else if self.has(|native| native.rough_rsqrt) {
            let rough = self.intrinsic(Intrinsic::Rsqrt, &[]);
            let refined = (self * rough).fma(-rough, 1.0).fma(rough * 0.5, rough);
            refined.gt(0.0).select(refined, rough)
        } else {
            self.like(1.0) / self.sqrt()
        }
    }
}

impl<'a, T: Operand<'a>> ops::Div<T> for Value<'a> {
    type Output = Self;

    fn div(self, divisor: T) -> Self {
        let divisor = self.like(divisor);
        let (least, fraction) = (self.least_normal(), (1 << self.format().mantissa_bits) - 1);
        if let Some(known) = divisor.known()
            && known.bits() & fraction == 0
            && (least..least.recip()).contains(&known.to_f64().abs())
        {
            return self * known.to_f64().recip();
        }
        if self.has(|native| native.divide) {
            return self.binary(ScalarOp::Div, divisor);
        }
        if let Some(known) = divisor.known().map(Scalar::to_f64)
            && self.dtype() == DType::F32
            && MODEST_DIVISORS.contains(&known.abs())
        {
            // The reciprocal in two parts of one sign, which keeps infinities and the sign of zero.
            let high =
                f64::from_bits(known.recip().to_bits() & u64::MAX << (f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS));
            return self.fma(high, self * (known.recip() - high));
        }
        let size = divisor.abs();
        if self.known().is_some_and(|known| MODEST_DIVIDENDS.contains(&known.to_f64().abs()))
            && self.dtype() == DType::F32
        {
            // Such a dividend need not be scaled, so one test does: any divisor may move toward one.
            let scale = self.like(self.epsilon()).unless(size.lt(1.0), self.epsilon().recip());
            let (estimate, refined) = self.refined(divisor * scale);
            return refined.abs().gt(0.0).select(refined, estimate) * scale;
        }
        let scale = self.like(1.0).unless(size.gt(least.recip()), 0.25).unless(size.lt(least), self.epsilon().recip());
        let (estimate, refined) = (self * scale).refined(divisor * scale);
        // The correction loses infinities and the sign of zero.
        refined.abs().gt(0.0).select(refined, estimate)
    }
}

fn min_max<'a>(op: ScalarOp, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if x.has(|native| native.min_max) {
        return x.binary(op, y);
    }
    let (x, y) = if x.known().is_some() { (y, x) } else { (x, y) };
    let is_max = op == ScalarOp::Max;
    if let Some(limit) = y.known().map(Scalar::to_f64).filter(|limit| !limit.is_nan()) {
        let wins_ties = limit == 0.0 && limit.is_sign_positive() == is_max;
        let below = if wins_ties { Comparison::Le } else { Comparison::Lt };
        return x.unless(x.binary(ScalarOp::Compare(if is_max { below } else { below.mirrored() }), y), y);
    }
    // Each order gives its second operand on a tie or a NaN, so the two differ only then, and their bits can be merged.
    let pick = |a: Value<'a>, b| (if is_max { a.gt(b) } else { a.lt(b) }).select(a, b).bits();
    let (a, b) = (pick(x, y), pick(y, x));
    (if is_max { a & b | (a | b) & !x.sign_mask() } else { a | b }).bitcast(x.dtype())
}

/// Compares the unsigned bits of two floats of `width` bits, which have a sign and a magnitude.
pub fn compare_total<'a>(how: Comparison, x: Value<'a>, y: Value<'a>, width: u32) -> Value<'a> {
    let key = |bits: Value<'a>| {
        let full = bits.dtype().bits();
        let signed = (bits << (full - width)).signed();
        signed ^ signed.binary(ScalarOp::ShiftRightArithmetic, full - 1) >> 1
    };
    key(x).binary(ScalarOp::Compare(how), key(y))
}

/// Drops `count` low bits of an unsigned integer, rounding to nearest even.
pub fn round_off(bits: Value, count: u32) -> Value {
    (bits + ((1u64 << (count - 1)) - 1) + (bits >> count & 1)) >> count
}

/// Works on the unsigned bits of a float in an IEEE `format`.
pub fn reduce_precision(bits: Value, format: FloatFormat, exponent_bits: u32, mantissa_bits: u32) -> Value {
    let (sign, infinity) = (bits & bits.sign_mask(), format.largest() + 1);
    let mut size = bits ^ sign;
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        size = round_off(size, dropped) << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let limit = (1 << (exponent_bits - 1)) - 1;
        let power = |exponent: i32| ((exponent + format.bias) as u64) << format.mantissa_bits;
        size = size.unless(size.lt(power(1 - limit)), 0).unless(size.ge(power(limit + 1)), infinity);
    }
    (size | sign).unless((bits ^ sign).gt(infinity), bits)
}
