//! When two tensors agree.

use xlac_ir::scalar::Scalar;
use xlac_ir::{Literal, Specials, row_major_strides};

use xlac_frontend::import::Tolerance;

/// An expected sum was computed in one order. Another order may differ by this many epsilons of the largest expected value.
const REORDERING_EPSILONS: f64 = 16.0;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Agree,
    /// Only with the allowance for the order of summation.
    Reordered,
    Differ(String),
}

pub fn compare(actual: &Literal, expected: &Literal, tolerance: Tolerance, may_reorder: bool) -> Verdict {
    let pair = |position| (actual.get(position), expected.get(position));
    let mut wrong: Vec<_> = (0..expected.ty.elements()).filter(|&position| !agree(pair(position), tolerance)).collect();
    if wrong.is_empty() {
        return Verdict::Agree;
    }
    if let Some(format) = expected.ty.dtype.float_format().filter(|_| may_reorder) {
        let largest = expected.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(0.0, f64::max);
        let allowance = REORDERING_EPSILONS * largest / (1u64 << format.mantissa_bits) as f64;
        wrong.retain(|&position| !agree(pair(position), Tolerance::Absolute(allowance)));
    }
    let Some(&first) = wrong.first() else { return Verdict::Reordered };
    let dims = &expected.ty.dims;
    let index: Vec<_> =
        row_major_strides(dims).iter().zip(dims).map(|(stride, extent)| first / stride % extent).collect();
    let (got, wanted) = pair(first);
    Verdict::Differ(format!(
        "{} of {} elements differ; at {index:?} there is {got}, not {wanted}",
        wrong.len(),
        expected.ty.elements()
    ))
}

fn agree((a, b): (Scalar, Scalar), tolerance: Tolerance) -> bool {
    let (x, y) = (a.to_f64(), b.to_f64());
    let same = x == y || x.is_nan() && y.is_nan();
    match tolerance {
        _ if !a.dtype().is_float() => a == b,
        Tolerance::Exact => same,
        Tolerance::Absolute(limit) => same || (x - y).abs() <= limit,
        Tolerance::Ulps(least, most) => {
            let apart = if x.is_finite() && y.is_finite() { rank(a).abs_diff(rank(b)) } else { u64::MAX };
            (least..=most).contains(&if same { 0 } else { apart })
        }
    }
}

/// The signed distance of a finite float from zero, in ULPs.
fn rank(number: Scalar) -> i64 {
    let dtype = number.dtype();
    let signed = dtype.float_format().is_some_and(|format| format.specials != Specials::PowerOfTwo);
    let sign = u64::from(signed) << (dtype.bits() - 1);
    let magnitude = (number.bits() & !sign) as i64;
    if number.bits() & sign == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use xlac_ir::{DType, TensorType};

    use super::*;

    fn floats(values: &[f32]) -> Literal {
        let ty = TensorType::new(DType::F32, &[values.len() as i64]);
        Literal::from_scalars(ty, values.iter().map(|value| Scalar::from_bits(DType::F32, value.to_bits().into())))
    }

    #[test]
    fn ulps_are_counted_across_zero_and_not_to_infinity() {
        let within =
            |a, b, most| compare(&floats(&[a]), &floats(&[b]), Tolerance::Ulps(0, most), false) == Verdict::Agree;
        let least = f32::from_bits(1);
        assert!(within(-least, least, 2) && !within(-least, least, 1));
        assert!(within(f32::NAN, -f32::NAN, 0) && !within(f32::MAX, f32::INFINITY, 3));
    }

    #[test]
    fn only_a_sum_has_the_allowance_and_it_is_bounded() {
        let verdict = |x, sums| compare(&floats(&[1.0, x]), &floats(&[1.0, 0.0]), Tolerance::Ulps(0, 3), sums);
        assert_eq!(verdict(16.0 * f32::EPSILON, true), Verdict::Reordered);
        assert!(matches!(verdict(17.0 * f32::EPSILON, true), Verdict::Differ(_)));
        assert_eq!(
            verdict(1e-9, false),
            Verdict::Differ("1 of 2 elements differ; at [1] there is 1e-9, not 0.0".into())
        );
    }
}
