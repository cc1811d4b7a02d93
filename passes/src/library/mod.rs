//! What vendor libraries take, and in which shape.

mod epilogue;
mod gelu;
mod loop_weights;
mod matmul;
mod prologue;
mod split_k;

pub use epilogue::attach;
pub use loop_weights::turn_loop_weights;
pub use matmul::{matrix, prepare};
pub use prologue::computed_operand;
use xlac_ir::graph::{Convolution, Graph, Node, Op};
use xlac_ir::{DType, Target, TensorType};

use crate::strides::{Strided, storage};

/// The most terms in each sum of a convolution that has too few outputs for matrix units.
const SMALL_FILTER: i64 = 128;

/// With few channels in each group there is no matrix to speak of, and a generated kernel fuses its neighbours.
pub fn is_thin(convolution: &Convolution, kernel: &TensorType) -> bool {
    let (outputs, terms) = (kernel.dims[0] / convolution.groups, kernel.dims[1..].iter().product::<i64>());
    outputs < 4 && convolution.groups > 1 || outputs <= 4 && terms <= SMALL_FILTER
}

pub fn takes_convolution(target: &Target, convolution: &Convolution, kernel: &TensorType, result: &TensorType) -> bool {
    target.matrix_library
        && (1..=3).contains(&convolution.window.len())
        && kernel.dtype == result.dtype
        && is_library_float(kernel.dtype)
        && !is_thin(convolution, kernel)
        && result.elements() <= i32::MAX.into()
}

fn takes_dot(target: &Target, operands: DType, result: DType) -> bool {
    target.matrix_library && is_library_float(operands) && (result == operands || result == operands.arithmetic())
}

fn is_library_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() >= 16
}

/// If a library computes `node` of a prepared graph: where it reads each operand.
pub fn operands(graph: &Graph, node: &Node, target: &Target) -> Option<Vec<Strided>> {
    let dense = |&operand: &_| Strided { source: storage(graph, operand), ..Strided::dense(graph, operand) };
    match node.op.split_epilogue().0 {
        Op::Dot(_) if computed_operand(graph, node, target).is_some() => None,
        Op::Dot(_) if takes_dot(target, graph.dtype(node.operands[0]), graph.dtype(node.results[0])) => {
            let (factors, rest) = node.operands.split_at(2);
            let factors = factors.iter().map(|factor| matrix(graph, *factor).unwrap_or_else(|| dense(factor)));
            Some(factors.chain(rest.iter().map(dense)).collect())
        }
        Op::Convolution(_) | Op::ConvolutionGradient(..) => Some(node.operands.iter().map(dense).collect()),
        _ => None,
    }
}
