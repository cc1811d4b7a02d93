//! Identities of element-wise operations.

use xlac_ir::graph::{Op, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Simplifier;
use super::signs::{Known, known_sign};
use crate::analysis::operands::{as_plain_view, as_splat};

impl Simplifier {
    pub(super) fn algebra(&mut self, op: ScalarOp, operands: &[Value], ty: &TensorType) -> Option<Value> {
        use ScalarOp::*;
        let constant = |value| as_splat(&self.graph, value);
        match (op, operands) {
            (Convert | Bitcast, &[x]) if self.graph.dtype(x) == ty.dtype => Some(x),
            (Convert, &[x]) => {
                let narrow = self.operand_of(Convert, x)?;
                let exact = holds_all(self.graph.dtype(x), self.graph.dtype(narrow)) && ty.dtype.is_float();
                exact.then(|| self.push(Op::Map(Convert), &[narrow], ty.clone()))
            }
            (Neg | Not, &[x]) if ty.dtype.bits() >= 16 || !ty.dtype.is_float() => self.operand_of(op, x),
            (Select, &[_, a, b]) if a == b => Some(a),
            (Select, &[condition, a, b])
                if [a, b].map(constant) == [true, false].map(|flag| Some(Scalar::bool(flag))) =>
            {
                Some(condition)
            }
            (Select, &[condition, a, b]) => Some(if constant(condition)?.is_true() { a } else { b }),
            (And | Or | Max | Min, &[a, b]) if a == b => Some(a),
            (_, &[a, b]) if op.is_commutative() && constant(a).is_some() => self.with_constant(op, b, a, ty),
            (_, &[a, b]) => self.with_constant(op, a, b, ty),
            _ => None,
        }
    }

    fn operand_of(&self, op: ScalarOp, value: Value) -> Option<Value> {
        let node = self.graph.definition(value);
        (node.op == Op::Map(op)).then(|| node.operands[0])
    }

    /// Rules for `x op constant`.
    fn with_constant(&mut self, op: ScalarOp, x: Value, constant: Value, ty: &TensorType) -> Option<Value> {
        use ScalarOp::*;
        let scalar = as_splat(&self.graph, constant).filter(|_| ty.dtype != DType::F8E8M0FNU)?;
        let (number, float) = (scalar.to_f64(), ty.dtype.is_float());
        match op {
            _ if ScalarFn::binary(op, ty.dtype).identity() == Some(scalar) => Some(x),
            Sub | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic if scalar.bits() == 0 => Some(x),
            Add if scalar.bits() == 0 && known_sign(&self.graph, x) >= Known::NotNegativeZero => Some(x),
            Add if !float => self.add_to_uniform_term(x, constant),
            Mul | And if !float && scalar.bits() == 0 => Some(constant),
            Or if scalar == Scalar::from_bits(ty.dtype, u64::MAX) => Some(constant),
            Compare(Comparison::Ne) if scalar == Scalar::bool(false) => Some(x),
            Div | Pow if number == 1.0 => Some(x),
            Div if float && is_power_of_two(number) => {
                let reciprocal = Scalar::from_f64(ty.dtype, 1.0 / number);
                (reciprocal.to_f64() * number == 1.0).then(|| {
                    let reciprocal = self.splat(reciprocal, &ty.dims);
                    self.map(Mul, &[x, reciprocal])
                })
            }
            Pow if float && ty.dtype.bits() >= 16 => self.constant_power(x, number),
            _ => None,
        }
    }

    /// `(x + uniform) + constant` as `x + (uniform + constant)`, whose second sum is the same for all elements.
    fn add_to_uniform_term(&mut self, sum: Value, constant: Value) -> Option<Value> {
        let node = self.graph.definition(sum);
        let is_uniform = |term: Value| {
            as_plain_view(&self.graph, term)
                .is_some_and(|(_, map)| map.coords.iter().all(|place| place.as_constant().is_some()))
        };
        let (x, uniform) = match (&node.op, &node.operands[..]) {
            (Op::Map(ScalarOp::Add), &[x, uniform]) if is_uniform(uniform) && !is_uniform(x) => (x, uniform),
            _ => return None,
        };
        let uniform = self.map(ScalarOp::Add, &[uniform, constant]);
        Some(self.map(ScalarOp::Add, &[x, uniform]))
    }

    /// Small whole and half powers, by at most three roundings.
    fn constant_power(&mut self, x: Value, exponent: f64) -> Option<Value> {
        let ty = self.graph.ty(x).clone();
        if ![2.0, 3.0, -1.0, 0.5, -0.5, 1.5, -1.5].contains(&exponent) {
            return None;
        }
        let mut number = |number: f64| self.splat(Scalar::from_f64(ty.dtype, number), &ty.dims);
        let [zero, unit, minus_infinity, infinity] = [0.0, 1.0, f64::NEG_INFINITY, f64::INFINITY].map(&mut number);
        let (base, count) = if exponent == -1.0 {
            (self.map(ScalarOp::Div, &[unit, x]), 1)
        } else if exponent.fract() == 0.0 {
            (x, exponent as u32)
        } else {
            // Unlike a root, a power takes -0 for +0 and minus infinity for plus infinity.
            let equal = Op::Map(ScalarOp::Compare(Comparison::Eq));
            let is_lowest = self.push(equal, &[x, minus_infinity], ty.with_dtype(DType::Bool));
            let unsigned_zero = self.map(ScalarOp::Add, &[x, zero]);
            let x = match known_sign(&self.graph, x) {
                Known::NotNegative => x,
                _ => self.map(ScalarOp::Select, &[is_lowest, infinity, unsigned_zero]),
            };
            let root = if exponent > 0.0 { ScalarOp::Sqrt } else { ScalarOp::Rsqrt };
            (self.map(root, &[x]), (2.0 * exponent.abs()) as u32)
        };
        Some((1..count).fold(base, |power, _| self.map(ScalarOp::Mul, &[power, base])))
    }
}

fn is_power_of_two(number: f64) -> bool {
    number.is_normal() && number.to_bits() << 12 == 0
}

/// Whether converting from `narrow` to `wide`, both floats, loses nothing.
fn holds_all(wide: DType, narrow: DType) -> bool {
    narrow.is_float() && matches!(wide, DType::F32 | DType::F64) && narrow.bits() <= wide.bits()
}
