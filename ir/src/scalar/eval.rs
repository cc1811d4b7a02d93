//! What each scalar operation means. Constant folding and both test oracles use this one definition.

use std::cmp::Ordering;

use super::{Comparison, Scalar, ScalarOp};
use crate::{DType, Specials};

/// Applies `op` to well-typed operands, giving a `result`.
pub fn eval(op: ScalarOp, operands: &[Scalar], result: DType) -> Scalar {
    let a = operands[0];
    let b = operands.get(1).copied().unwrap_or(a);
    let float = a.dtype().is_float();
    match op {
        ScalarOp::Convert => a.convert(result),
        ScalarOp::Bitcast => Scalar::from_bits(result, a.bits()),
        ScalarOp::Select => operands[if a.is_true() { 1 } else { 2 }],
        ScalarOp::IsFinite => Scalar::bool(a.to_f64().is_finite()),
        ScalarOp::CompareTotal(how) if float => compare(how, Some(a.to_f64().total_cmp(&b.to_f64()))),
        ScalarOp::Compare(how) if float => compare(how, a.to_f64().partial_cmp(&b.to_f64())),
        ScalarOp::Compare(how) | ScalarOp::CompareTotal(how) => compare(how, Some(a.to_int().cmp(&b.to_int()))),
        ScalarOp::ReducePrecision { exponent_bits, mantissa_bits } => {
            reduce_precision(a, exponent_bits.into(), mantissa_bits.into())
        }
        ScalarOp::Fma => fused_multiply_add(a, b, operands[2]),
        _ if float => Scalar::from_f64(result, float_op(op, a.to_f64(), b.to_f64())),
        ScalarOp::Not => Scalar::from_bits(result, !a.bits()),
        _ => Scalar::from_int(result, integer_op(op, a, b)),
    }
}

fn compare(how: Comparison, order: Option<Ordering>) -> Scalar {
    Scalar::bool(order.map_or(how == Comparison::Ne, |order| match how {
        Comparison::Eq => order.is_eq(),
        Comparison::Ne => order.is_ne(),
        Comparison::Lt => order.is_lt(),
        Comparison::Le => order.is_le(),
        Comparison::Gt => order.is_gt(),
        Comparison::Ge => order.is_ge(),
    }))
}

fn fused_multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    let dtype = a.dtype();
    let [x, y, z] = [a, b, c].map(Scalar::to_f64);
    match dtype {
        DType::F32 => Scalar::from_f64(dtype, (x as f32).mul_add(y as f32, z as f32).into()),
        _ if dtype.is_float() => Scalar::from_f64(dtype, x.mul_add(y, z)),
        _ => Scalar::from_int(dtype, a.to_int().wrapping_mul(b.to_int()).wrapping_add(c.to_int())),
    }
}

fn float_op(op: ScalarOp, x: f64, y: f64) -> f64 {
    use ScalarOp::*;
    match op {
        Neg => -x,
        Abs => x.abs(),
        Sign if x == 0.0 => x,
        Sign => x.signum(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        RoundEven => x.round_ties_even(),
        RoundAway => x.round(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Cbrt => libm::cbrt(x),
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Logistic | RoughLogistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        Logistic | RoughLogistic => 1.0 / (1.0 + libm::exp(-x)),
        Tanh | RoughTanh => libm::tanh(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Tan => libm::tan(x),
        Erf => libm::erf(x),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Max | Min if x.is_nan() || y.is_nan() => f64::NAN,
        Max => std::cmp::max_by(x, y, f64::total_cmp),
        Min => std::cmp::min_by(x, y, f64::total_cmp),
        Pow => libm::pow(x, y),
        Atan2 => libm::atan2(x, y),
        _ => unreachable!("{op} takes no floats"),
    }
}

fn integer_op(op: ScalarOp, a: Scalar, b: Scalar) -> i128 {
    use ScalarOp::*;
    let (x, y, width) = (a.to_int(), b.to_int(), a.dtype().bits());
    let amount = b.bits().min(64) as u32;
    match op {
        Neg => -x,
        Abs => x.abs(),
        Sign => x.signum(),
        Popcount => a.bits().count_ones().into(),
        LeadingZeros => (a.bits().leading_zeros() - (64 - width)).into(),
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        MulHigh => x.wrapping_mul(y) >> width,
        Div => x.checked_div(y).unwrap_or(-1),
        Rem => x.checked_rem(y).unwrap_or(x),
        Max => x.max(y),
        Min => x.min(y),
        Pow => integer_power(x, y),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        ShiftLeft => x << amount,
        ShiftRightLogical => i128::from(a.bits()) >> amount,
        ShiftRightArithmetic => i128::from(a.sign_extended()) >> amount,
        _ => unreachable!("{op} takes no integers"),
    }
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..64).rev().fold(1i128, |power, bit| {
        let square = power.wrapping_mul(power);
        if exponent >> bit & 1 == 1 { square.wrapping_mul(base) } else { square }
    })
}

/// Rounds the mantissa to nearest even, then overflows to infinity and flushes what would be subnormal.
fn reduce_precision(value: Scalar, exponent_bits: u32, mantissa_bits: u32) -> Scalar {
    let dtype = value.dtype();
    let Some(format) = dtype.float_format().filter(|_| !value.to_f64().is_nan()) else { return value };
    if format.specials != Specials::Ieee {
        return reduce_precision(value.convert(DType::F32), exponent_bits, mantissa_bits).convert(dtype);
    }
    let mut bits = value.bits();
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        bits = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let sign = bits & 1 << (dtype.bits() - 1);
        let exponent = ((bits ^ sign) >> format.mantissa_bits) as i32 - format.bias;
        let limit = (1 << (exponent_bits - 1)) - 1;
        if exponent > limit {
            bits = sign | Scalar::highest(dtype).bits();
        } else if exponent <= -limit {
            bits = sign;
        }
    }
    Scalar::from_bits(dtype, bits)
}
