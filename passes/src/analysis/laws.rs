//! Which algebraic laws a combiner obeys, and so how far a reduction by it may be reordered.
//!
//! The laws are tested on samples. The specification allows any order, so a counterexample that is missed costs
//! nothing that it promises; but XLA folds from the left, and programs rely on that.

use smallvec::SmallVec;
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};

const TRIALS: u64 = 200;

/// Few enough that ties are common. The first five are not negative, and the first seven finite.
const FLOATS: [f64; 10] = [0.0, 1.0, 2.0, 0.5, 3.0, -1.0, -1.5, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const INTEGERS: [i128; 7] = [0, 1, 2, 3, 6, -1, -5];
const NOT_NEGATIVE: usize = 5;
const FINITE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Laws {
    /// Up to rounding, and on finite values.
    pub associative: bool,
    pub commutative: bool,
    /// Combining a value with itself gives that value.
    pub idempotent: bool,
}

type Tuple = SmallVec<[Scalar; 2]>;

impl Laws {
    pub fn of(combiner: &ScalarFn) -> Self {
        if let Some(op) = combiner.as_binary() {
            let idempotent = matches!(op, ScalarOp::Min | ScalarOp::Max | ScalarOp::And | ScalarOp::Or);
            return Self { associative: true, commutative: true, idempotent };
        }
        let apply = |a: &Tuple, b: &Tuple| combiner.eval(&[&a[..], b].concat());
        let commutative = samples(combiner, FLOATS.len()).all(|[a, b, _]| agree(&apply(&a, &b), &apply(&b, &a)));
        // Merges of weighted means are symmetric, and only break the law where weights cancel.
        let associative = samples(combiner, if commutative { NOT_NEGATIVE } else { FINITE }).all(|[a, b, c]| {
            let (left, right) = (apply(&apply(&a, &b), &c), apply(&a, &apply(&b, &c)));
            agree(&left, &right) || left.iter().chain(&right).any(|part| !part.to_f64().is_finite())
        });
        let idempotent = samples(combiner, FINITE).all(|[a, ..]| agree(&apply(&a, &a), &a));
        Self { associative, commutative, idempotent }
    }
}

/// Whether `candidate` changes no finite value, on either side.
pub fn is_identity(combiner: &ScalarFn, candidate: &[Scalar]) -> bool {
    samples(combiner, FINITE).all(|[a, ..]| {
        [[candidate, &a], [&a, candidate]].iter().all(|operands| agree(&combiner.eval(&operands.concat()), &a))
    })
}

/// Triples of operands for `combiner`, drawn from the first `choices` samples. They are the same on every call.
fn samples(combiner: &ScalarFn, choices: usize) -> impl Iterator<Item = [Tuple; 3]> {
    let dtypes = &combiner.parameters[..combiner.results.len()];
    let mut random = fastrand::Rng::with_seed(0);
    (0..TRIALS).map(move |_| {
        [(); 3].map(|()| {
            let draw = |&dtype| match random.usize(..choices) {
                choice if xlac_ir::DType::is_float(dtype) => Scalar::from_f64(dtype, FLOATS[choice]),
                choice => Scalar::from_int(dtype, INTEGERS[choice % INTEGERS.len()]),
            };
            dtypes.iter().map(draw).collect()
        })
    })
}

/// Integers are equal, and floats agree to half their digits.
pub fn agree(first: &[Scalar], second: &[Scalar]) -> bool {
    first.iter().zip(second).all(|(a, b)| {
        let Some(format) = a.dtype().float_format() else { return a == b };
        let (x, y) = (a.to_f64(), b.to_f64());
        let tolerance = x.abs().min(y.abs()).max(1.0) / 2f64.powi(format.mantissa_bits as i32 / 2);
        x == y || x.is_nan() && y.is_nan() || (x - y).abs() <= tolerance && (x - y).is_finite()
    })
}

#[cfg(test)]
mod tests {
    use xlac_ir::DType;

    use super::*;

    /// With an unused instruction, so that it is sampled.
    fn disguised(op: ScalarOp, dtype: DType) -> ScalarFn {
        let mut combiner = ScalarFn::binary(op, dtype);
        combiner.body.push(combiner.body[0].clone());
        combiner
    }

    #[test]
    fn laws_of_plain_operations() {
        let laws = |op, dtype| {
            let Laws { associative, commutative, idempotent } = Laws::of(&disguised(op, dtype));
            [associative, commutative, idempotent]
        };
        for dtype in [DType::F32, DType::BF16, DType::I32] {
            assert_eq!(laws(ScalarOp::Add, dtype), [true, true, false]);
            assert_eq!(laws(ScalarOp::Max, dtype), [true, true, true]);
            assert_eq!(laws(ScalarOp::Sub, dtype), [false, false, false]);
        }
    }
}
