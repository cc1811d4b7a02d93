//! Element-wise ops.

use xlac_ir::graph::Value;
use xlac_ir::scalar::{Comparison, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::{Builder, flatten};
use super::dispatch::unsupported;
use super::math::complex::{self, Complex};
use super::math::{formula, real, special};
use super::types::Parts;
use crate::module::{Attributes, Op, dimensions};

/// The ops that are one scalar operation on real operands.
fn scalar_op(name: &str, dtype: DType) -> Option<ScalarOp> {
    use ScalarOp::*;
    Some(match name {
        "add" | "maximum" if dtype == DType::Bool => Or,
        "multiply" | "minimum" if dtype == DType::Bool => And,
        "abs" => Abs,
        "add" => Add,
        "and" => And,
        "atan2" => Atan2,
        "cbrt" => Cbrt,
        "ceil" => Ceil,
        "cosine" => Cos,
        "count_leading_zeros" => LeadingZeros,
        "divide" => Div,
        "erf" => Erf,
        "exponential" => Exp,
        "exponential_minus_one" => Expm1,
        "floor" => Floor,
        "fma" => Fma,
        "is_finite" => IsFinite,
        "log" => Log,
        "log_plus_one" => Log1p,
        "logistic" => Logistic,
        "maximum" => Max,
        "minimum" => Min,
        "mulhi" => MulHigh,
        "multiply" => Mul,
        "negate" => Neg,
        "not" => Not,
        "or" => Or,
        "popcnt" => Popcount,
        "power" => Pow,
        "remainder" => Rem,
        "round_nearest_afz" => RoundAway,
        "round_nearest_even" => RoundEven,
        "rsqrt" => Rsqrt,
        "shift_left" => ShiftLeft,
        "shift_right_arithmetic" => ShiftRightArithmetic,
        "shift_right_logical" => ShiftRightLogical,
        "sign" => Sign,
        "sine" => Sin,
        "sqrt" => Sqrt,
        "subtract" => Sub,
        "tan" => Tan,
        "tanh" => Tanh,
        "xor" => Xor,
        _ => return None,
    })
}

impl Builder<'_> {
    pub fn elementwise(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let (Some(first), Some(result)) = (x.first().filter(|parts| !parts.is_empty()), types.first()) else {
            return Err(unsupported(op));
        };
        match name {
            "select" => {
                let condition = self.broadcast_trailing(first, &result.dims)[0];
                Ok(self.select(condition, &x[1], &x[2]))
            }
            "clamp" => {
                let [low, high] = [first, &x[2]].map(|bound| self.broadcast_trailing(bound, &result.dims));
                let raised = self.elementwise(op, "maximum", &[x[1].clone(), low], types)?;
                self.elementwise(op, "minimum", &[raised.into(), high], types)
            }
            "convert" => Ok(self.convert(first, result.dtype, types.len())),
            "compare" => self.compare(op, x),
            "complex" => Ok(flatten(x)),
            "real" => Ok(vec![first[0]]),
            "imag" => Ok(first.get(1).map_or_else(|| self.zeros(types), |&part| vec![part])),
            _ if first.len() == 2 => {
                self.complex(name, &flatten(x)).ok_or_else(|| op.error("is not defined for complex numbers"))
            }
            "conj" => Ok(first.to_vec()),
            "reduce_precision" => {
                let bits = |name| op.int(name).map(|bits| bits.min(64) as u8);
                let (exponent_bits, mantissa_bits) = (bits("exponent_bits")?, bits("mantissa_bits")?);
                let reduced = self.graph.map(ScalarOp::ReducePrecision { exponent_bits, mantissa_bits }, first);
                // A format without a mantissa has no NaN.
                Ok(formula(&mut self.graph, &[reduced], |x| match mantissa_bits {
                    0 => vec![x[0].unless(x[0].nan(), f64::INFINITY)],
                    _ => vec![x[0]],
                }))
            }
            _ => match scalar_op(name, result.dtype).filter(|scalar| scalar.arity() == x.len()) {
                Some(scalar) => Ok(vec![self.graph.map(scalar, &flatten(x))]),
                None => self.real(name, &flatten(x), result.dtype).ok_or_else(|| unsupported(op)),
            },
        }
    }

    /// CHLO's `broadcast_add` and its kin.
    pub fn broadcasting(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let dims = &types[0].dims;
        let placement = dimensions(op.ints_or_empty("broadcast_dimensions")?);
        let mut operands = Vec::new();
        for parts in x {
            let extents = self.graph.dims(parts[0]);
            let trailing = Vec::from_iter(dims.len().saturating_sub(extents.len())..dims.len());
            let placement =
                if extents.len() == placement.len() && extents.len() < dims.len() { &placement } else { &trailing };
            let fits =
                |(extent, &dim): (&i64, &usize)| dims.get(dim).is_some_and(|full| *extent == 1 || extent == full);
            if placement.len() != extents.len() || !extents.iter().zip(placement).all(fits) {
                return Err(op.error("an operand does not broadcast to the result's shape"));
            }
            operands.push(self.each(parts, |graph, part| graph.broadcast(part, dims, placement)).into());
        }
        self.elementwise(op, name, &operands, types)
    }

    pub fn select(&mut self, condition: Value, on_true: &[Value], on_false: &[Value]) -> Vec<Value> {
        on_true.iter().zip(on_false).map(|(&a, &b)| self.graph.map(ScalarOp::Select, &[condition, a, b])).collect()
    }

    /// To a number of `count` parts. An imaginary part is dropped, or is zero.
    pub fn convert(&mut self, parts: &[Value], dtype: DType, count: usize) -> Vec<Value> {
        let mut converted = self.each(&parts[..count.min(parts.len())], |graph, part| graph.convert(part, dtype));
        if converted.len() < count {
            converted.push(self.graph.splat_like(0.0, converted[0]));
        }
        converted
    }

    fn compare(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let how = match op.string("comparison_direction")? {
            "EQ" => Comparison::Eq,
            "NE" => Comparison::Ne,
            "LT" => Comparison::Lt,
            "LE" => Comparison::Le,
            "GT" => Comparison::Gt,
            "GE" => Comparison::Ge,
            other => return Err(op.error(format!("`{other}` is not a comparison"))),
        };
        let operands = flatten(x);
        if operands.len() == 4 {
            return Ok(formula(&mut self.graph, &operands, |x| {
                vec![Complex(x[0], x[1]).compare(how, Complex(x[2], x[3]))]
            }));
        }
        let total =
            op.optional("compare_type", Op::string)? == Some("TOTALORDER") && self.graph.dtype(x[0][0]).is_float();
        Ok(vec![self.graph.map(if total { ScalarOp::CompareTotal(how) } else { ScalarOp::Compare(how) }, &operands)])
    }

    fn complex(&mut self, name: &str, parts: &[Value]) -> Option<Vec<Value>> {
        let graph = &mut self.graph;
        Some(match (name, parts.len()) {
            ("abs", 2) => formula(graph, parts, |x| vec![real::hypot(x[0], x[1])]),
            (_, 2) => {
                let function = complex::function(name)?;
                formula(graph, parts, |x| function(Complex(x[0], x[1])).into())
            }
            (_, 4) => {
                let function = complex::binary_function(name)?;
                formula(graph, parts, |x| function(Complex(x[0], x[1]), Complex(x[2], x[3])).into())
            }
            _ => return None,
        })
    }

    /// The functions that are formulas. Narrow floats are computed in f32.
    fn real(&mut self, name: &str, operands: &[Value], result: DType) -> Option<Vec<Value>> {
        let dtype = self.graph.dtype(operands[0]);
        if !dtype.is_float() && name != "square" {
            return None;
        }
        let wide = self.each(operands, |graph, operand| graph.convert(operand, dtype.arithmetic()));
        let graph = &mut self.graph;
        Some(match (name, operands.len()) {
            ("next_after", 2) => {
                let unsigned = DType::unsigned(dtype.bits())?;
                formula(graph, operands, |x| vec![real::next_after(x[0], x[1], unsigned)])
            }
            ("zeta", 2) => formula(graph, &wide, |x| vec![special::zeta(x[0], x[1]).convert(result)]),
            ("polygamma", 2) => formula(graph, &wide, |x| vec![special::polygamma(x[0], x[1]).convert(result)]),
            (_, 1) => {
                let function = real::function(name)?;
                formula(graph, &wide, |x| vec![function(x[0]).convert(result)])
            }
            _ => return None,
        })
    }
}
