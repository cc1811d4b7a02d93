//! The element-wise work that a vendor library does as it writes a matmul.

use std::fmt;

use super::{Graph, Value};
use crate::scalar::ScalarOp;

/// `activation(matmul + addend + bias)`. The addend is like the matmul, and the bias runs along its last dimension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    pub addend: bool,
    pub bias: bool,
    pub activation: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Relu,
    /// `x / 2 * (1 + tanh(LINEAR * x + CUBIC * x³))`
    Gelu,
}

impl Activation {
    pub const GELU_LINEAR: f64 = 0.797_884_560_802_865_4;
    pub const GELU_CUBIC: f64 = 0.044_715 * Self::GELU_LINEAR;
}

impl Epilogue {
    /// Splits the operands that follow the matmul's own into the addend and the bias.
    pub fn operands<T: Copy>(&self, operands: &[T]) -> (Option<T>, Option<T>) {
        (operands.first().copied().filter(|_| self.addend), operands.last().copied().filter(|_| self.bias))
    }

    /// Its meaning, as plain operations in the matmul's arithmetic type.
    pub fn spell_out(&self, graph: &mut Graph, matmul: Value, operands: &[Value]) -> Value {
        use ScalarOp::{Add, Max, Mul, Tanh};
        let (ty, (addend, bias)) = (graph.ty(matmul).clone(), self.operands(operands));
        let bias = bias.map(|bias| graph.broadcast(bias, &ty.dims, &[ty.rank() - 1]));
        let mut x = graph.convert(matmul, ty.dtype.arithmetic());
        for term in addend.into_iter().chain(bias) {
            let term = graph.convert(term, ty.dtype.arithmetic());
            x = graph.map(Add, &[x, term]);
        }
        let numbers = [0.0, 0.5, Activation::GELU_LINEAR, Activation::GELU_CUBIC];
        let [zero, half, linear, cubic] = numbers.map(|number| graph.splat_like(number, x));
        let result = match self.activation {
            None => x,
            Some(Activation::Relu) => graph.map(Max, &[x, zero]),
            Some(Activation::Gelu) => {
                let steps = [(Mul, x), (Mul, cubic), (Add, linear), (Mul, x)];
                let inner = steps.into_iter().fold(x, |value, (op, operand)| graph.map(op, &[value, operand]));
                let curve = graph.map(Tanh, &[inner]);
                let steps = [(Mul, half), (Add, half), (Mul, x)];
                steps.into_iter().fold(curve, |value, (op, operand)| graph.map(op, &[value, operand]))
            }
        };
        graph.convert(result, ty.dtype)
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let activation = self.activation.map(|activation| if activation == Activation::Relu { "relu" } else { "gelu" });
        let parts = [self.addend.then_some("addend"), self.bias.then_some("bias"), activation];
        parts.into_iter().flatten().try_for_each(|part| write!(f, "+{part}"))
    }
}
