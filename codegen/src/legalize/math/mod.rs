//! The math functions for `F32` and `F64`, as formulas over vectors. Kernels call no library.
//!
//! Each reduces its argument to a short interval and evaluates a polynomial there. `docs/coverage.md` has the errors.

mod coefficients;
mod exponential;
mod logarithm;
mod power;
mod trigonometry;

use xlac_ir::scalar::ScalarOp;

use crate::legalize::value::Value;

/// A function of one argument ignores `y`.
pub fn apply<'a>(op: ScalarOp, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    match op {
        ScalarOp::Exp => exponential::exp(x),
        ScalarOp::Expm1 => exponential::expm1(x),
        ScalarOp::Logistic => exponential::logistic(x),
        ScalarOp::Tanh => exponential::tanh(x),
        ScalarOp::RoughLogistic => exponential::rough_logistic(x),
        ScalarOp::RoughTanh => exponential::rough_tanh(x),
        ScalarOp::Erf => exponential::erf(x),
        ScalarOp::Log => logarithm::log(x),
        ScalarOp::Log1p => logarithm::log1p(x),
        ScalarOp::Pow => power::pow(x, y),
        ScalarOp::Cbrt => power::cbrt(x),
        ScalarOp::Rem => power::remainder(x, y),
        ScalarOp::Sin => trigonometry::sin(x),
        ScalarOp::Cos => trigonometry::cos(x),
        ScalarOp::Tan => trigonometry::tan(x),
        ScalarOp::Atan2 => trigonometry::atan2(x, y),
        _ => unreachable!("{op} takes no floats"),
    }
}

/// The natural logarithm of 2 as a sum of two floats.
fn ln_2(like: Value) -> [f64; 2] {
    like.by_width(
        [std::f32::consts::LN_2.into(), -1.9046542121259336e-9],
        [std::f64::consts::LN_2, 2.3190468138462996e-17],
    )
}

/// Adding this to a small number rounds it to a whole one, which shows in the low bits of the sum.
fn rounder(like: Value) -> f64 {
    1.5 / like.epsilon()
}

/// The coefficients start with the constant term.
fn polynomial<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    let horner = |x: Value<'a>, terms: &[f64], stride: usize| {
        let terms = terms.iter().step_by(stride).rev().map(|&term| x.like(term));
        terms.reduce(|sum, term| sum.fma(x, term)).expect("a polynomial has terms")
    };
    if coefficients.len() < 8 {
        return horner(x, coefficients, 1);
    }
    // The small terms go in two chains, of even and of odd powers, which halves the latency.
    let [even, odd] = [2, 3].map(|first| horner(x * x, &coefficients[first..], 2));
    odd.fma(x, even).fma(x, coefficients[1]).fma(x, coefficients[0])
}

/// x + x³ P(x²).
fn odd_polynomial<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    polynomial(x * x, coefficients).fma(x * x * x, x)
}

/// The rounded sum and its error, when `large` has no lower exponent than `small`.
fn exact_sum<'a>(large: Value<'a>, small: Value<'a>) -> (Value<'a>, Value<'a>) {
    let sum = large + small;
    (sum, large - sum + small)
}

/// The rounded product and its error.
fn exact_product<'a>(a: Value<'a>, b: Value<'a>) -> (Value<'a>, Value<'a>) {
    (a * b, a.fma(b, -(a * b)))
}
