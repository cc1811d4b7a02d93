//! Follows a program's arithmetic on sizes that are not constants.

use super::size::Size;
use crate::module::{Attributes, Kind, Op, Scalar};
use crate::specialize::evaluate::{rearrange, small_result};

/// A larger expression is no arithmetic on shapes, and counts as data.
const MAX_WEIGHT: usize = 512;

/// The elements of `op`'s result, given those of its operands.
pub fn evaluate(op: Op<'_>, inputs: &[Vec<Size>]) -> Option<Vec<Size>> {
    let (output, count) = small_result(op)?;
    let scalar = output.element.expressed();
    let element = |index: usize| {
        // `select` and `clamp` may have scalar operands.
        let operands = inputs.iter().map(|input| input.get(index).or(input.first())).collect::<Option<Vec<_>>>()?;
        elementwise(op, scalar, &operands)
    };
    let elements = rearrange(op, inputs).or_else(|| (0..count).map(element).collect())?;
    // An expression does not wrap, so it must fit the type.
    let half = 1i128 << (scalar.bits() - 1);
    let range = if scalar.kind() == Kind::Signed { -half..half } else { 0..(2 * half).min(1 << 63) };
    let fits = |size: &Size| {
        size.weight() <= MAX_WEIGHT && <[_; 2]>::from(size.bounds()).iter().all(|end| range.contains(end))
    };
    (elements.len() == count && elements.iter().all(fits)).then_some(elements)
}

fn elementwise(op: Op<'_>, scalar: Scalar, operands: &[&Size]) -> Option<Size> {
    let (zero, is_bool) = (&Size::default(), scalar == Scalar::Bool);
    let not = |test: &Size| &-test + 1;
    let is_nonzero = |divisor: &Size| divisor.least() > 0 || divisor.greatest() < 0;
    Some(match (op.name().strip_prefix("stablehlo.")?, operands) {
        ("convert", &[a]) if is_bool => not(&a.equals(zero)),
        ("convert", &[a]) => a.clone(),
        ("abs", &[a]) => a.maximum(&-a),
        ("negate", &[a]) => -a,
        ("sign", &[a]) => &zero.less(a) - &a.less(zero),
        ("not", &[a]) if is_bool => not(a),
        ("and", &[a, b]) if is_bool => a.select(b, zero),
        ("or", &[a, b]) if is_bool => a.maximum(b),
        ("xor", &[a, b]) if is_bool => not(&a.equals(b)),
        ("add", &[a, b]) => a + b,
        ("subtract", &[a, b]) => a - b,
        ("multiply", &[a, b]) => a * b,
        ("divide", &[a, b]) if is_nonzero(b) => a.divide(b),
        ("remainder", &[a, b]) if is_nonzero(b) => a.remainder(b),
        ("maximum", &[a, b]) => a.maximum(b),
        ("minimum", &[a, b]) => a.minimum(b),
        ("compare", &[a, b]) => match op.string("comparison_direction").ok()? {
            "EQ" => a.equals(b),
            "NE" => not(&a.equals(b)),
            "GE" => b.at_most(a),
            "GT" => b.less(a),
            "LE" => a.at_most(b),
            _ => a.less(b),
        },
        ("select", &[predicate, a, b]) => predicate.select(a, b),
        ("clamp", &[low, a, high]) => a.maximum(low).minimum(high),
        _ => return None,
    })
}
