//! The error, gamma, zeta and Bessel functions of f32 and f64.

use std::f64::consts::{PI, TAU};

use xlac_ir::DType;

use super::Term;
use super::coefficients::{BESSEL_I1E_FAR, BESSEL_I1E_NEAR, ERF_INV_CENTRE, ERF_INV_TAIL, ERFC, LGAMMA};

/// B₂, B₄ and so on.
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

/// From Giles, "Approximating the erfinv function". They are cheap, and `jax.random.normal` is defined by them.
#[rustfmt::skip]
const GILES_CENTRE: [f64; 9] = [
    1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087, -4.39150654e-6, -3.5233877e-6,
    3.43273939e-7, 2.81022636e-8,
];
#[rustfmt::skip]
const GILES_TAIL: [f64; 9] = [
    2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773, -0.00367342844, 0.00134934322,
    0.000100950558, -0.000200214257,
];

/// From here on, the series in Bernoulli numbers are as precise as f64.
const ASYMPTOTIC: u32 = 9;

/// `B₂ₖ / divisor(2k)`, for as many `k` as the type of `x` needs.
fn bernoulli_over(x: Term, divisor: impl Fn(f64) -> f64) -> Vec<f64> {
    let count = if x.dtype() == DType::F64 { BERNOULLI.len() } else { 4 };
    (1..).zip(&BERNOULLI[..count]).map(|(k, number)| number / divisor(f64::from(2 * k))).collect()
}

/// `sin(πz) / π` for `|z| <= 1/2`, by its Taylor series, which needs no reduction of the argument.
fn sin_pi_over_pi(z: Term) -> Term {
    let count = if z.dtype() == DType::F64 { 10 } else { 6 };
    let coefficients = (1..=count).scan(1.0, |term, k| {
        *term *= -PI * PI / f64::from(2 * k * (2 * k + 1));
        Some(*term)
    });
    (z * z).polynomial(&Vec::from_iter(coefficients)).fma(z * z * z, z)
}

pub fn erfc(x: Term) -> Term {
    // The result has underflowed long before the cap, which keeps infinity out.
    let a = x.abs().min(30.0);
    let square = a * a;
    let gaussian = (-square).exp();
    let gaussian = gaussian.fma(a.fma(-a, square), gaussian);
    let tail = ((a - 4.0) / (a + 4.0)).chebyshev(ERFC) / a.fma(2.0, 1.0) * gaussian;
    tail.unless(x.lt(0.0), 2.0 - tail).unless(a.lt(0.5), 1.0 - x.erf())
}

pub fn erf_inv(x: Term) -> Term {
    let w = -(-x).fma(x, 1.0).log();
    let root = w.sqrt();
    let ratio = if x.dtype() == DType::F64 {
        let tail = (6.0 / root - 2.0).chebyshev(ERF_INV_TAIL) * root;
        w.fma(0.5, -1.0).chebyshev(ERF_INV_CENTRE).unless(w.gt(4.0), tail)
    } else {
        (w - 2.5).polynomial(&GILES_CENTRE).unless(w.ge(5.0), (root - 3.0).polynomial(&GILES_TAIL))
    };
    x * ratio.unless(x.abs().eq(1.0), f64::INFINITY)
}

pub fn lgamma(x: Term) -> Term {
    let y = x.abs();
    let whole = y.round();
    let z = y - whole;
    // The recurrence Γ(x + 1) = x Γ(x) leads from Γ(2 + z) to Γ(y).
    let rising = (2..ASYMPTOTIC).map(f64::from).map(|k| (z + k).unless(whole.le(k), 1.0));
    let between = rising.reduce(|product, factor| product * factor).unwrap_or(z).unless(whole.eq(0.0), z).log();
    let steps = between.unless(whole.eq(0.0), -between) - z.log1p().unless(whole.gt(1.0), 0.0);
    let near = z.fma((z + z).chebyshev(LGAMMA), steps);

    let (inverse, logarithm) = (1.0 / y, y.log());
    let series = (inverse * inverse).polynomial(&bernoulli_over(y, |n| n * (n - 1.0)));
    let stirling = (y - 0.5).fma(logarithm - 1.0, series.fma(inverse, 0.5 * TAU.ln() - 0.5));
    let positive = near.unless(y.gt(f64::from(ASYMPTOTIC)), stirling);

    let reflected = -(sin_pi_over_pi(z.abs()) * y).log() - positive;
    positive.unless(x.lt(-x.epsilon()), reflected).unless(x.infinite() | x.le(0.0) & z.eq(0.0), f64::INFINITY)
}

pub fn digamma(x: Term) -> Term {
    let y = x.unless(x.lt(0.0), 1.0 - x);
    let steps = if x.dtype() == DType::F64 { ASYMPTOTIC } else { 5 };
    let far = y + f64::from(steps);
    let inverse = 1.0 / far;
    let series = (inverse * inverse).polynomial(&bernoulli_over(y, |n| n));
    let asymptotic = far.log() - inverse * series.fma(inverse, 0.5);
    // The terms 1 / (y + k) share a division in pairs. Beyond the cap they no longer count, and would overflow.
    let capped = y.min(1e18);
    let pair = |k: u32| capped.fma(2.0, f64::from(steps)) / ((capped + f64::from(k)) * (capped + f64::from(steps - k)));
    let positive = (1..=steps / 2).rev().fold(asymptotic, |sum, k| sum - pair(k)) - 1.0 / y;

    let z = x - x.round();
    let cotangent = PI * sin_pi_over_pi(0.5 - z.abs()) / sin_pi_over_pi(z);
    positive.unless(x.lt(0.0), positive - cotangent).unless(x.le(0.0) & z.eq(0.0), f64::NAN)
}

/// Hurwitz's sum of `(q + k)^-s`, by the Euler-Maclaurin formula.
pub fn zeta<'g>(s: Term<'g>, q: Term<'g>) -> Term<'g> {
    let far = q + f64::from(ASYMPTOTIC);
    let (first, inverse) = (far.pow(-s), 1.0 / far);
    let coefficients = bernoulli_over(s, |n| (1..=n as u32).map(f64::from).product());
    let series = coefficients.iter().enumerate().rev().fold(s.constant(0.0), |sum, (k, &coefficient)| {
        let n = s + 2.0 * k as f64;
        sum.fma((n + 1.0) * inverse * ((n + 2.0) * inverse), coefficient)
    });
    let corrections = (first * series.fma(s * inverse, 0.5)).unless(first.eq(0.0), 0.0);
    let tail = far.pow(1.0 - s) / (s - 1.0) + corrections;
    let sum = (0..ASYMPTOTIC).rev().fold(tail, |sum, k| sum + (q + f64::from(k)).pow(-s));

    let pole = q.le(0.0) & q.eq(q.floor());
    let undefined = s.lt(1.0) | q.le(0.0) & s.ne(s.floor()) | pole & (s % 2.0).ne(0.0);
    sum.unless(pole, f64::INFINITY).unless(undefined, f64::NAN).unless(s.eq(1.0), f64::INFINITY)
}

pub fn polygamma<'g>(n: Term<'g>, x: Term<'g>) -> Term<'g> {
    let magnitude = lgamma(n + 1.0).exp().round() * zeta(n + 1.0, x);
    let signed = magnitude.unless((n % 2.0).eq(0.0), -magnitude);
    signed.unless(n.eq(0.0), digamma(x)).unless(n.lt(0.0) | n.ne(n.floor()), f64::NAN)
}

pub fn bessel_i1e(x: Term) -> Term {
    let a = x.abs();
    let near = a.fma(0.25, -1.0).chebyshev(BESSEL_I1E_NEAR) * a / (1.0 + a);
    let far = (16.0 / a - 1.0).chebyshev(BESSEL_I1E_FAR) / a.sqrt();
    near.unless(a.gt(8.0), far).times_sign_of(x)
}
