//! Sine, cosine, tangent and arc tangent.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use xlac_ir::scalar::ScalarOp;

use super::coefficients::*;
use super::{odd_polynomial, polynomial, rounder};
use crate::legalize::value::Value;

/// A quarter turn as a sum of three floats.
fn quarter_turn(like: Value) -> [f64; 3] {
    like.by_width(
        [std::f32::consts::FRAC_PI_2.into(), -4.371138828673793e-8, -1.7151245100058819e-15],
        [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
    )
}

/// From 2 to this power on, three floats do not hold enough of π.
fn large_exponent(like: Value) -> u32 {
    like.by_width(17, 31)
}

/// |x| as a count of quarter turns, of which the low two bits are right, and a rest of at most an eighth of a turn.
fn reduce(x: Value) -> [Value; 2] {
    let size = x.abs();
    let sum = size.fma(FRAC_2_PI, rounder(x));
    let rest = quarter_turn(x).into_iter().fold(size, |rest, part| (sum - rounder(x)).fma(-part, rest));
    size.ge(1u64 << large_exponent(x)).rarely([sum.bits(), rest], || reduce_large(size))
}

/// After Payne and Hanek: multiplies the mantissa by just those bits of 2 / π that matter at this exponent.
fn reduce_large<'a>(x: Value<'a>) -> [Value<'a>; 2] {
    let (width, format) = (x.dtype().bits(), x.format());
    let mantissa = x.bits() & ((1u64 << format.mantissa_bits) - 1) | 1u64 << format.mantissa_bits;
    let [first, second, third] = window(x);
    let middle = mantissa * second;
    let low = middle + mantissa.binary(ScalarOp::MulHigh, third);
    let high = mantissa * first + mantissa.binary(ScalarOp::MulHigh, second);
    let high = high.unless(low.lt(middle), high + 1);

    // The top two bits count the quarter turns. The others are cut into signed digits, so that no two cancel.
    let count = (high + (1u64 << (width - 3))) >> (width - 2);
    let (high, low) = ((high << 2 | low >> (width - 2)) + (low >> (width - 3) & 1), low << 2);
    let spare = width - format.mantissa_bits - 1;
    let down = |bits: Value<'a>, places: u32| bits.signed().binary(ScalarOp::ShiftRightArithmetic, places);
    let top = (down(high, spare) + (high >> (spare - 1) & 1).signed()).to(x.dtype());
    let unit = |places: u32| 0.5f64.powi(places as i32);
    let bottom =
        low.signed().to(x.dtype()).fma(unit(width), down(high << (width - spare), width - spare).to(x.dtype()));
    let [turn, turn_low, _] = quarter_turn(x).map(|part| part * unit(width - spare));
    // An infinity has to give NaN.
    [count, top.fma(turn, top.fma(turn_low, bottom.fma(turn * unit(spare), x * 0.0)))]
}

/// Three words of 2 / π, from the first bit whose product with `x` can be less than a whole turn.
fn window(x: Value) -> [Value; 3] {
    let (width, format, least) = (x.dtype().bits(), x.format(), large_exponent(x));
    let start = (x.bits() >> format.mantissa_bits) - (format.bias as u32 + least);
    let leading_zeros = format.mantissa_bits + 2 - least;
    let bit = |place: u32| {
        place.checked_sub(leading_zeros).map_or(0, |at| TWO_OVER_PI[at as usize / 64] >> (63 - at % 64) & 1)
    };
    let word = |index: u32| (0..width).fold(0, |word, place| word << 1 | bit(index * width + place));
    let stages = x.by_width(2, 4);
    let mut words: Vec<_> = (0..(1 << stages) + 3).map(|index| start.like(word(index))).collect();
    for skip in (0..stages).rev().map(|stage| 1u32 << stage) {
        let skips = (start & (skip * width)).ne(0);
        words = words.iter().zip(&words[skip as usize..]).map(|(&near, &far)| skips.select(far, near)).collect();
    }
    let shift = start & (width - 1);
    [0, 1, 2].map(|index| words[index] << shift | words[index + 1] >> 1 >> (shift ^ (width - 1)))
}

/// The sine of `count` quarter turns and `rest`, as bits.
fn sine_bits<'a>(count: Value<'a>, rest: Value<'a>) -> Value<'a> {
    let sine = odd_polynomial(rest, rest.by_width(SIN_32, SIN_64));
    let cosine = polynomial(rest * rest, rest.by_width(COS_32, COS_64)).fma(rest * rest, 1.0);
    (count & 1).eq(0).select(sine, cosine).bits() ^ count << (rest.dtype().bits() - 2) & rest.sign_mask()
}

pub fn sin(x: Value) -> Value {
    let [count, rest] = reduce(x);
    (sine_bits(count, rest) ^ x.bits() & x.sign_mask()).bitcast(x.dtype())
}

pub fn cos(x: Value) -> Value {
    let [count, rest] = reduce(x);
    sine_bits(count + 1, rest).bitcast(x.dtype())
}

pub fn tan(x: Value) -> Value {
    let [count, rest] = reduce(x);
    let near = odd_polynomial(rest, x.by_width(TAN_32, TAN_64));
    let result = (count & 1).eq(0).select(near, x.like(-1.0).quotient(near));
    (result.bits() ^ x.bits() & x.sign_mask()).bitcast(x.dtype())
}

pub fn atan2<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let slope = steep.select(run, rise) / steep.select(rise, run);
    let slope = slope.unless(rise.eq(run), x.like(1.0).unless(run.eq(0.0), 0.0));
    let angle = odd_polynomial(slope, x.by_width(ATAN_32, ATAN_64));
    let angle = angle.unless(steep, x.like(FRAC_PI_2) - angle);
    angle.unless(x.signed().lt(0), x.like(PI) - angle).copysign(y)
}
