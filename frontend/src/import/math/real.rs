//! Inverse, hyperbolic and base-2 functions of f32 and f64, in forms that neither cancel nor overflow early.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use xlac_ir::DType;

use super::{Term, special};

pub type Function = for<'g> fn(Term<'g>) -> Term<'g>;

/// The function of one real operand that is called `name`, and that is not a scalar operation.
pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "asin" => |x| x.atan2(cosine_of_arcsine(x)),
        "acos" => |x| cosine_of_arcsine(x).atan2(x),
        "atan" => |x| x.atan2(1.0),
        "asinh" => asinh,
        "acosh" => acosh,
        "atanh" => atanh,
        "exp2" => exp2,
        "log2" => log2,
        "sinh" => sinh,
        "cosh" => cosh,
        "square" => |x| x * x,
        "is_inf" => |x| x.infinite(),
        "is_pos_inf" => |x| x.eq(f64::INFINITY),
        "is_neg_inf" => |x| x.eq(f64::NEG_INFINITY),
        "erfc" => special::erfc,
        "erf_inv" => special::erf_inv,
        "lgamma" => special::lgamma,
        "digamma" => special::digamma,
        "bessel_i1e" => special::bessel_i1e,
        _ => return None,
    })
}

/// For an f32 or f64: the integer type of its bits, the width of its mantissa, and the bias of its exponent.
fn encoding(x: Term) -> (DType, f64, f64) {
    if x.dtype() == DType::F64 { (DType::I64, 52.0, 1023.0) } else { (DType::I32, 23.0, 127.0) }
}

/// It is exact at whole numbers.
fn exp2<'g>(x: Term<'g>) -> Term<'g> {
    let (integer, mantissa_bits, bias) = encoding(x);
    let power = |exponent: Term<'g>| ((exponent + bias).convert(integer) << mantissa_bits).bitcast(x.dtype());
    // Two factors are needed to reach subnormal results and overflow.
    let x = x.max(-1.5 * bias).min(1.5 * bias);
    let whole = x.round();
    let half = (0.5 * whole).floor();
    ((x - whole) * LN_2).exp() * power(half) * power(whole - half)
}

/// It is exact at powers of two.
fn log2(x: Term) -> Term {
    let (integer, mantissa_bits, bias) = encoding(x);
    let subnormal = x.lt((1.0 - bias).exp2());
    let bits = x.unless(subnormal, x * mantissa_bits.exp2()).bitcast(integer);
    // The significand is taken between √½ and √2, so that nothing cancels near 1.
    let shifted = bits - x.constant(FRAC_1_SQRT_2).bitcast(integer) + x.constant(1.0).bitcast(integer);
    let exponent = (shifted >> mantissa_bits) - bias;
    let significand = (bits - (exponent << mantissa_bits)).bitcast(x.dtype());
    let exponent = exponent.unless(subnormal, exponent - mantissa_bits).convert(x.dtype());
    let regular = x.gt(0.0) & x.finite();
    x.unless(regular, significand).log().fma(LOG2_E, x.constant(0.0).unless(regular, exponent))
}

fn cosine_of_arcsine(x: Term) -> Term {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

/// Whether the non-negative `x` is so large that adding 1 changes nothing.
pub fn is_huge(x: Term) -> Term {
    x.gt(1.0 / x.epsilon())
}

pub fn asinh(x: Term) -> Term {
    let a = x.abs();
    let huge = is_huge(a);
    let logarithm = (a + a * a / (1.0 + a.fma(a, 1.0).sqrt())).unless(huge, a).log1p();
    logarithm.unless(huge, logarithm + LN_2).times_sign_of(x)
}

fn acosh(x: Term) -> Term {
    let (excess, huge) = (x - 1.0, is_huge(x));
    let logarithm = excess.sqrt().fma((x + 1.0).sqrt(), excess).unless(huge, x).log1p();
    logarithm.unless(huge, logarithm + LN_2)
}

fn atanh(x: Term) -> Term {
    let a = x.abs();
    (0.5 * ((a + a) / (1.0 - a)).log1p()).times_sign_of(x)
}

/// `exp(a) / 2`, which is finite a little beyond where `exp(a)` is.
fn half_exp(a: Term) -> Term {
    let root = (0.5 * a).exp();
    0.5 * root * root
}

pub fn sinh(x: Term) -> Term {
    let a = x.abs();
    let excess = a.expm1();
    (0.5 * (excess + excess / (excess + 1.0))).unless(excess.infinite(), half_exp(a)).times_sign_of(x)
}

pub fn cosh(x: Term) -> Term {
    let a = x.abs();
    let power = a.exp();
    power.fma(0.5, 0.5 / power).unless(power.infinite(), half_exp(a))
}

pub fn hypot<'g>(x: Term<'g>, y: Term<'g>) -> Term<'g> {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    // Scaling by a power of two is exact, and keeps the squares in range.
    let scale = 2f64.powi(x.largest().log2() as i32 * 3 / 4);
    let bound = scale.sqrt();
    let factor = |below, above| long.constant(1.0).unless(long.lt(1.0 / bound), below).unless(long.gt(bound), above);
    let (inwards, outwards) = (factor(scale, 1.0 / scale), factor(1.0 / scale, scale));
    let (long, short) = (long * inwards, short * inwards);
    (long.fma(long, short * short).sqrt() * outwards).unless(x.infinite() | y.infinite(), f64::INFINITY)
}

/// The neighbour of `x` towards `y`, in any float type whose bits are `unsigned` and have a sign.
pub fn next_after<'g>(x: Term<'g>, y: Term<'g>, unsigned: DType) -> Term<'g> {
    let bits = x.bitcast(unsigned);
    let sign = 2f64.powi(unsigned.bits() as i32 - 1);
    let outwards = x.lt(y) ^ x.lt(0.0);
    let stepped = (bits - 1.0).unless(outwards, bits + 1.0).unless(x.eq(0.0), y.bitcast(unsigned) & sign | 1.0);
    // Where NaN has the bits of -0, the step to zero from below must lose its sign.
    let zero = x.constant(-0.0).bitcast(unsigned);
    stepped.unless(stepped.eq(sign), zero).bitcast(x.dtype()).unless(x.eq(y) | y.nan(), y).unless(x.nan(), x)
}
