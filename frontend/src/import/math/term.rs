//! Element-wise formulas in ordinary notation.

use std::cell::RefCell;
use std::ops;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

/// A value whose operators add nodes to its graph. A number beside it takes its type and shape.
#[derive(Clone, Copy)]
pub struct Term<'g> {
    graph: &'g RefCell<Graph>,
    value: Value,
}

/// Adds what `build` computes from `operands`, which have one shape, to `graph`.
pub fn formula(
    graph: &mut Graph,
    operands: &[Value],
    build: impl for<'g> FnOnce(&[Term<'g>]) -> Vec<Term<'g>>,
) -> Vec<Value> {
    let shared = RefCell::new(std::mem::take(graph));
    let terms: Vec<_> = operands.iter().map(|&value| Term { graph: &shared, value }).collect();
    let results = build(&terms).iter().map(|term| term.value).collect();
    *graph = shared.into_inner();
    results
}

/// A term or a number.
pub trait Operand<'g> {
    fn beside(self, other: Term<'g>) -> Term<'g>;
}

impl<'g> Operand<'g> for Term<'g> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, other: Term<'g>) -> Term<'g> {
        other.constant(self)
    }
}

macro_rules! functions {
    ($($name:ident $op:ident),*) => {
        $(pub fn $name(self) -> Self { self.apply(ScalarOp::$op, &[]) })*
    };
}

macro_rules! binary_functions {
    ($($name:ident $op:expr),*) => {
        $(pub fn $name(self, other: impl Operand<'g>) -> Self { self.apply($op, &[other.beside(self)]) })*
    };
}

impl<'g> Term<'g> {
    fn add_node(self, build: impl FnOnce(&mut Graph) -> Value) -> Self {
        Self { value: build(&mut self.graph.borrow_mut()), ..self }
    }

    fn apply(self, op: ScalarOp, others: &[Self]) -> Self {
        let operands: Vec<_> = [&self].into_iter().chain(others).map(|term| term.value).collect();
        self.add_node(|graph| graph.map(op, &operands))
    }

    pub fn dtype(self) -> DType {
        self.graph.borrow().dtype(self.value)
    }

    pub fn constant(self, number: f64) -> Self {
        self.add_node(|graph| graph.splat_like(number, self.value))
    }

    pub fn convert(self, dtype: DType) -> Self {
        self.add_node(|graph| graph.convert(self.value, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.add_node(|graph| graph.bitcast(self.value, dtype))
    }

    functions!(abs Abs, sign Sign, floor Floor, round RoundEven, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p);
    functions!(sin Sin, cos Cos, tan Tan, erf Erf, finite IsFinite);
    binary_functions!(max ScalarOp::Max, min ScalarOp::Min, pow ScalarOp::Pow, atan2 ScalarOp::Atan2);
    binary_functions!(mul_high ScalarOp::MulHigh);
    binary_functions!(eq ScalarOp::Compare(Comparison::Eq), ne ScalarOp::Compare(Comparison::Ne));
    binary_functions!(lt ScalarOp::Compare(Comparison::Lt), le ScalarOp::Compare(Comparison::Le));
    binary_functions!(gt ScalarOp::Compare(Comparison::Gt), ge ScalarOp::Compare(Comparison::Ge));

    pub fn compare(self, how: Comparison, other: Self) -> Self {
        self.apply(ScalarOp::Compare(how), &[other])
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'g>, addend: impl Operand<'g>) -> Self {
        self.apply(ScalarOp::Fma, &[factor.beside(self), addend.beside(self)])
    }

    /// `self`, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand<'g>) -> Self {
        condition.apply(ScalarOp::Select, &[other.beside(self), self])
    }

    pub fn nan(self) -> Self {
        self.ne(self)
    }

    pub fn infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Whether the sign bit of an f32 or f64 is set.
    pub fn negative(self) -> Self {
        self.bitcast(if self.dtype() == DType::F64 { DType::I64 } else { DType::I32 }).lt(0.0)
    }

    /// `self`, negated where `sign` is negative or -0.
    pub fn times_sign_of(self, sign: Self) -> Self {
        self.unless(sign.negative(), -self)
    }

    /// The distance from 1 to the next number of this type.
    pub fn epsilon(self) -> f64 {
        self.dtype().float_format().map_or(1.0, |format| 0.5f64.powi(format.mantissa_bits as i32))
    }

    /// The greatest finite number of this type.
    pub fn largest(self) -> f64 {
        let dtype = self.dtype();
        dtype
            .float_format()
            .map_or(Scalar::highest(dtype), |format| Scalar::from_bits(dtype, format.largest()))
            .to_f64()
    }

    /// `coefficients[0] + coefficients[1] * self + ..`
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.constant(coefficient));
        terms.reduce(|sum, coefficient| sum.fma(self, coefficient)).unwrap_or(self)
    }

    /// Clenshaw's sum of a Chebyshev series, without the terms that are too small for this type.
    pub fn chebyshev(self, series: &[f64]) -> Self {
        let negligible = series[0].abs() * self.epsilon() / 16.0;
        let last = series.iter().rposition(|coefficient| coefficient.abs() > negligible).unwrap_or_default();
        let (twice, mut next, mut after) = (self + self, self.constant(series[last]), self.constant(0.0));
        for &coefficient in series[1..last].iter().rev() {
            (next, after) = (twice.fma(next, coefficient - after), next);
        }
        self.fma(next, -after) + series[0]
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$name<T> for Term<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.apply(ScalarOp::$op, &[other.beside(self)])
            }
        }

        impl<'g> ops::$name<Term<'g>> for f64 {
            type Output = Term<'g>;
            fn $method(self, other: Term<'g>) -> Term<'g> {
                other.constant(self).apply(ScalarOp::$op, &[other])
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(ScalarOp::Neg, &[])
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(ScalarOp::Not, &[])
    }
}
