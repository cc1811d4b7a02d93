//! Logarithms, in three precisions.

use std::f64::consts::FRAC_1_SQRT_2;

use xlac_ir::DType;

use super::coefficients::*;
use super::{exact_product, exact_sum, ln_2, polynomial};
use crate::legalize::value::Value;

/// A positive number as 2 to the `exponent`, times 1 + `fraction`, which is between √½ and √2.
struct Parts<'a> {
    exponent: Value<'a>,
    fraction: Value<'a>,
}

impl<'a> Parts<'a> {
    fn new(x: Value<'a>) -> Self {
        let (subnormal, places) = (x.lt(x.least_normal()), x.format().mantissa_bits);
        Self::of_normal(x.unless(subnormal, x * x.epsilon().recip()), x.like(0.0).unless(subnormal, places))
    }

    /// Of `x` over 2 to the `excess`.
    fn of_normal(x: Value<'a>, excess: Value<'a>) -> Self {
        let (format, least) = (x.format(), x.like(FRAC_1_SQRT_2).bits());
        let shifted = Self::shifted(x);
        let mantissa = (shifted & ((1u64 << format.mantissa_bits) - 1)) + least;
        // An integer set in the low bits of a large power of two needs no conversion.
        let carrier = x.like(x.epsilon().recip());
        let biased = (shifted >> format.mantissa_bits | carrier.bits()).bitcast(x.dtype());
        Self { exponent: biased - (carrier + format.bias + excess), fraction: mantissa.bitcast(x.dtype()) - 1.0 }
    }

    /// Bits whose exponent field steps at √2 instead of at 2.
    fn shifted(x: Value<'a>) -> Value<'a> {
        x.bits() + (x.like(1.0).bits() - x.like(FRAC_1_SQRT_2).bits())
    }

    fn log(&self) -> Value<'a> {
        let f = self.fraction;
        let near_one =
            if f.dtype() == DType::F32 { polynomial(f, LOG_32).fma(f * f, f) } else { by_atanh(f, ATANH_64) };
        ln_2(f).into_iter().rev().fold(near_one, |sum, part| self.exponent.fma(part, sum))
    }
}

/// log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2s is f - s f.
fn by_atanh<'a>(f: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    let s = f.quotient(f + 2.0);
    polynomial(s * s, coefficients).fma(s * s * 2.0, -f).fma(s, f)
}

/// The logarithm of `x`, given what it is if `x` is positive and finite.
fn with_limits<'a>(x: Value<'a>, ordinary: Value<'a>) -> Value<'a> {
    let at_most_zero = x.like(f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY);
    x.lt(f64::INFINITY).select(ordinary, x).unless(x.le(0.0), at_most_zero)
}

pub fn log(x: Value) -> Value {
    with_limits(x, Parts::new(x).log())
}

pub fn log1p(x: Value) -> Value {
    let (sum, format) = (x + 1.0, x.format());
    // The fraction is taken from x itself, as the sum has lost bits. Four times the scale is always a normal number.
    let field = Parts::shifted(sum) & (u64::MAX << format.mantissa_bits);
    let scale = (x.like(4.0).bits() + x.like(1.0).bits() - field).bitcast(x.dtype());
    let fraction = (x * 0.25).fma(scale, scale.fma(0.25, -1.0));
    let result = Parts { fraction, ..Parts::of_normal(sum, x.like(0.0)) }.log();
    with_limits(sum, result).unless(x.abs().lt(x.epsilon() / 4.0), x)
}

/// The logarithm of an `F32`, as an `F64` with 36 good bits.
pub fn short_log(x: Value) -> Value {
    let x = x.to(DType::F64);
    let parts = Parts::of_normal(x, x.like(0.0));
    with_limits(x, parts.exponent.fma(ln_2(x)[0], by_atanh(parts.fraction, ATANH_SHORT_64)))
}

/// The logarithm as a sum of two floats. That of an `F64` has 66 good bits.
pub fn long_log(x: Value) -> (Value, Value) {
    let Parts { exponent, fraction: f } = Parts::new(x);
    let (divisor, divisor_low) = exact_sum(x.like(2.0), f);
    let reciprocal = x.like(1.0).quotient(divisor);
    let s = f * reciprocal;
    let s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * reciprocal;

    // atanh(s) is s + s³ (1/3 + s² P(s²)).
    let (square, square_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(square, s);
    let cube_low = square_low.fma(s, cube_low);
    let (factor, factor_low) = exact_sum(x.like(1.0 / 3.0), square * polynomial(square, ATANH_TAIL_64));
    let third = x.by_width(f64::from(1.0f32 / 3.0), 1.0 / 3.0);
    let factor_low = factor_low + (-3.0f64).mul_add(third, 1.0) / 3.0;
    let (term, term_low) = exact_product(cube, factor);
    let (atanh, atanh_low) = exact_sum(s, term);
    let slope = square.fma(square, square) + 1.0;
    let atanh_low = s_low.fma(slope, atanh_low + cube.fma(factor_low, cube_low.fma(factor, term_low)));

    let (whole, whole_low) = exact_product(exponent, x.like(ln_2(x)[0]));
    let (sum, sum_low) = exact_sum(whole, atanh * 2.0);
    (with_limits(x, sum), atanh_low.fma(2.0, exponent.fma(ln_2(x)[1], whole_low) + sum_low))
}
