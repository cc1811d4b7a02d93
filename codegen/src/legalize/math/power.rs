//! Powers, the cube root and the remainder.

use xlac_ir::DType;
use xlac_ir::scalar::ScalarOp;

use super::exact_product;
use super::exponential::{exp, long_exp, short_exp};
use super::logarithm::{log, long_log, short_log};
use crate::legalize::value::Value;

pub fn pow<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if let Some(result) = y.known().and_then(|exponent| simple_power(x, exponent.to_f64())) {
        return result;
    }
    // The exponential magnifies the error of the logarithm, which therefore needs more bits than the result has.
    let size = if x.dtype() == DType::F32 && x.context.native.f64 {
        short_exp(short_log(x.abs()) * y.to(DType::F64)).to(DType::F32)
    } else {
        let (log, log_low) = long_log(x.abs());
        let (product, product_low) = exact_product(log, y);
        long_exp(product, log_low.fma(y, product_low))
    };
    let size = size.unless(y.eq(0.0) | x.abs().eq(1.0), 1.0);
    let has_fraction = |y: Value<'a>| y.unary(ScalarOp::Floor).ne(y);
    let signed = size.unless(has_fraction(y * 0.5) & !has_fraction(y), size.copysign(x));
    signed.unless(x.lt(0.0) & x.gt(f64::NEG_INFINITY) & has_fraction(y), f64::NAN)
}

fn simple_power(x: Value, exponent: f64) -> Option<Value> {
    // Unlike a square root, a power gives -0 and -inf the results of their magnitudes.
    let base = || (x + 0.0).unless(x.eq(f64::NEG_INFINITY), f64::INFINITY);
    Some(match exponent {
        -1.5 => base().rsqrt() / base(),
        -1.0 => x.like(1.0) / x,
        -0.5 => base().rsqrt(),
        0.5 => base().sqrt(),
        1.0 => x,
        1.5 => base().sqrt() * base(),
        2.0 => x * x,
        3.0 => x * x * x,
        4.0 => x * x * (x * x),
        _ => return None,
    })
}

pub fn cbrt(x: Value) -> Value {
    // One step of Newton's method, with an exact residual, makes up for the logarithm.
    let (size, guess) = (x.abs(), exp(log(x.abs()) * (1.0 / 3.0)));
    let reciprocal = x.like(1.0).quotient(guess);
    let square = size * reciprocal;
    let residual = square.fma(guess, -size).fma(reciprocal, guess.fma(guess, -square));
    let root = residual.fma(reciprocal * (-1.0 / 3.0), guess);
    root.gt(0.0).select(root, size).copysign(x)
}

/// Long division, which is exact: each step takes off as large a multiple as one float can count.
pub fn remainder<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if let Some(divisor) = y.known().map(|known| known.to_f64().abs())
        && (1.0..=f64::from(1 << 24)).contains(&divisor)
        && divisor.to_bits() << 12 == 0
    {
        // The quotient by a power of two is exact.
        return (x.abs() * divisor.recip()).unary(ScalarOp::Floor).fma(-divisor, x.abs()).copysign(x);
    }
    let (divisor, least, epsilon) = (y.abs(), x.least_normal(), x.epsilon());
    let fraction = (1u64 << x.format().mantissa_bits) - 1;
    let mantissa = divisor.unless(divisor.lt(least), divisor * epsilon.recip()).bits() & fraction;
    let start = (x.abs().lt(f64::INFINITY) & divisor.gt(0.0)).select(x.abs(), f64::NAN);
    let step = |[rest]: [Value<'a>; 1]| {
        let level = (rest.at_least(least).bits() & !fraction | mantissa).bitcast(x.dtype());
        let unit = (level * epsilon).at_least(divisor);
        let next = (-(rest / unit).unary(ScalarOp::Floor).at_least(1.0)).fma(unit, rest);
        [next.unless(next.lt(0.0), next + unit)]
    };
    Value::iterate([start], |[rest]| rest.ge(divisor), step)[0].copysign(x)
}
