//! The exponential and the functions made from it.

use std::f64::consts::LOG2_E;

use xlac_ir::lir::Intrinsic;

use super::coefficients::*;
use super::{exact_sum, ln_2, odd_polynomial, polynomial, rounder};
use crate::legalize::value::Value;

/// The whole number n nearest to x / ln 2.
struct Doublings<'a> {
    count: Value<'a>,
    /// Has n + `offset` in its low bits.
    bits: Value<'a>,
}

impl<'a> Doublings<'a> {
    fn new(x: Value<'a>, offset: i32) -> Self {
        Self::from_sum(x.fma(LOG2_E, rounder(x) + f64::from(offset)), offset)
    }

    fn from_sum(sum: Value<'a>, offset: i32) -> Self {
        Self { count: sum - (rounder(sum) + f64::from(offset)), bits: sum.bits() }
    }

    /// x - n ln 2.
    fn rest(&self, x: Value<'a>) -> Value<'a> {
        ln_2(x).into_iter().fold(x, |rest, part| self.count.fma(-part, rest))
    }

    /// The float whose exponent field is n + `offset`.
    fn power(&self) -> Value<'a> {
        (self.bits << self.count.format().mantissa_bits).bitcast(self.count.dtype())
    }

    /// `value` times 2ⁿ, where `offset` is twice the bias. The result may be subnormal or overflow.
    fn scale(&self, value: Value<'a>) -> Value<'a> {
        if value.has(|native| native.scale) {
            return value.intrinsic(Intrinsic::Scale, &[self.count]);
        }
        let half = self.bits >> 1 << value.format().mantissa_bits;
        value * half.bitcast(value.dtype()) * (self.power().bits() - half).bitcast(value.dtype())
    }
}

/// Where the exponential underflows to zero, and where it overflows.
fn limits(x: Value) -> (f64, f64) {
    x.by_width((-104.0, 89.0), (-746.0, 710.0))
}

fn exp_near_zero<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    polynomial(x, coefficients).fma(x, 1.0).fma(x, 1.0)
}

pub fn exp(x: Value) -> Value {
    if x.has(|native| native.estimates) {
        // The count stops at the least and greatest normal power; the estimate then goes the rest of the way.
        let sum = x.fma(LOG2_E, rounder(x) + 127.0).max(rounder(x) + 1.0).min(rounder(x) + 254.0);
        let n = Doublings::from_sum(sum, 127);
        let fraction = x.fma(LOG2_E - f64::from(LOG2_E as f32), x.fma(LOG2_E, -n.count));
        return fraction.intrinsic(Intrinsic::Exp2, &[]) * n.power();
    }
    let (low, high) = limits(x);
    exp_below(x.at_most(high)).unless(x.lt(low), 0.0)
}

/// For arguments within the limits.
fn exp_below(x: Value) -> Value {
    let n = Doublings::new(x, 2 * x.format().bias);
    n.scale(exp_near_zero(n.rest(x), x.by_width(EXP_32, EXP_64)))
}

/// The exponential of an `F64`, with a few more good bits than an `F32` has, over a little more than its range.
pub fn short_exp(x: Value) -> Value {
    let x = x.at_most(90.0).at_least(-110.0);
    let n = Doublings::new(x, x.format().bias);
    exp_near_zero(n.count.fma(-ln_2(x)[0], x), EXP_32) * n.power()
}

/// The exponential of the sum `x + tail`. Only the last rounding matters, so exact results come out exactly.
pub fn long_exp<'a>(x: Value<'a>, tail: Value<'a>) -> Value<'a> {
    let (n, [high, low]) = (Doublings::new(x, 2 * x.format().bias), ln_2(x));
    let (rest, rest_error) = exact_sum(n.count.fma(-high, x), n.count.fma(-low, tail));
    let (sum, sum_error) = exact_sum(x.like(1.0), rest);
    let curve = polynomial(rest, x.by_width(EXP_32, EXP_64));
    let result = n.scale(sum + curve.fma(rest * rest, rest_error.fma(sum, sum_error)));
    result.unless(x.lt(limits(x).0), 0.0).unless(x.gt(limits(x).1), f64::INFINITY)
}

/// (exp(x) - 1) / 2, which stays finite for as long as the exponential does.
fn half_expm1(x: Value) -> Value {
    let n = Doublings::new(x, x.format().bias - 1);
    let rest = n.rest(x);
    polynomial(rest, x.by_width(EXP_32, EXP_64)).fma(rest * rest, rest).fma(n.power(), n.power() - 0.5)
}

pub fn expm1(x: Value) -> Value {
    let result = half_expm1(x.at_least(-40.0).at_most(limits(x).1)) * 2.0;
    result.unless(x.abs().lt(x.epsilon() / 4.0), x)
}

pub fn logistic(x: Value) -> Value {
    let falling = -x.abs();
    let small = match x.has(|native| native.estimates) {
        true => exp(falling),
        false => exp_below(falling).unless(falling.lt(limits(x).0), 0.0),
    };
    x.lt(0.0).select(small, 1.0).quotient(small + 1.0)
}

pub fn tanh(x: Value) -> Value {
    let size = x.abs();
    let result = if x.has(|native| native.estimates) {
        let grown = (size * (2.0 * LOG2_E)).intrinsic(Intrinsic::Exp2, &[]);
        let large = (grown + 1.0).intrinsic(Intrinsic::Reciprocal, &[]).fma(-2.0, 1.0);
        size.lt(0.625).select(odd_polynomial(size, TANH_32), large)
    } else {
        let half = half_expm1(size.at_most(20.0) * 2.0);
        half.quotient(half + 1.0)
    };
    result.copysign(x)
}

pub fn rough_logistic(x: Value) -> Value {
    if !x.has(|native| native.estimates) {
        return logistic(x);
    }
    // The estimates flush subnormals, so the divisor is scaled down until no 16-bit float's reciprocal is one.
    let (shift, scale) = (-8.0, 1.0 / 256.0);
    let divisor = x.fma(-LOG2_E, shift).intrinsic(Intrinsic::Exp2, &[]) + scale;
    divisor.intrinsic(Intrinsic::Reciprocal, &[]) * scale
}

pub fn rough_tanh(x: Value) -> Value {
    if x.has(|native| native.estimates) { x.intrinsic(Intrinsic::Tanh, &[]) } else { tanh(x) }
}

pub fn erf(x: Value) -> Value {
    let near = polynomial(x * x, x.by_width(ERF_32, ERF_64)).fma(x, x);
    let log_rest = polynomial(x.abs().at_most(x.by_width(4.0, 6.0)) - 1.0, x.by_width(LOG_ERFC_32, LOG_ERFC_64));
    let rest = match x.has(|native| native.estimates) {
        true => (log_rest * LOG2_E).intrinsic(Intrinsic::Exp2, &[]),
        false => {
            // The result is far from underflow, and too small for the error of ln 2 to show in its complement.
            let n = Doublings::new(log_rest, x.format().bias);
            exp_near_zero(n.count.fma(-ln_2(x)[0], log_rest), x.by_width(EXP_32, EXP_64)) * n.power()
        }
    };
    near.unless(x.abs().gt(1.0), (x.like(1.0) - rest).copysign(x))
}
