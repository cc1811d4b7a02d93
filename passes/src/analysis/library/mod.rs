//! Which matmuls and convolutions cuBLASLt and cuDNN take, and where they read their operands.

mod followers;
mod prologue;

pub use followers::{Followers, followers, is_fusible, needed_in_memory};
pub use prologue::{computed_operand, is_packed};
use xlac_ir::graph::{Convolution, Graph, Node, Op, Ragged, Value};
use xlac_ir::index::Expr;
use xlac_ir::{DType, Target, TensorType};

use super::storage::{Sliced, Strided, storage};

/// Tensor cores are fed at full rate only from rows that start at a multiple of this many bytes.
pub const ROW_ALIGNMENT: i64 = 16;

/// A generated kernel for few rows reads weights of so many bytes while the kernel before it still runs.
pub const LARGE_WEIGHTS: i64 = 1 << 20;

/// The most terms in each sum of a convolution that has too few outputs for matrix units.
const SMALL_FILTER: i64 = 128;

/// The partial products of a split-K may take this many times fewer elements than the operands.
const OPERANDS_PER_PARTIAL: i64 = 8;

/// The length of the parts that a GEMM's K is cut into, if it is much longer than the library sums `accurately`.
pub fn split_length([m, n, k]: [i64; 3], accurately: i64) -> Option<i64> {
    let affordable = OPERANDS_PER_PARTIAL * m * n / (m + n).max(1);
    Some((accurately.max(affordable) as u64).next_power_of_two() as i64).filter(|length| k > 2 * length)
}

/// With few channels in each group there is no matrix to speak of, and a generated kernel fuses its neighbours.
pub fn is_thin(convolution: &Convolution, kernel: &TensorType) -> bool {
    let (outputs, terms) = (kernel.dims[0] / convolution.groups, kernel.dims[1..].iter().product::<i64>());
    outputs < 4 && convolution.groups > 1 || outputs <= 4 && terms <= SMALL_FILTER
}

pub fn takes_convolution(target: &Target, convolution: &Convolution, kernel: &TensorType, result: &TensorType) -> bool {
    target.matrix_library
        && (1..=3).contains(&convolution.window.len())
        && kernel.dtype == result.dtype
        && is_library_float(target, kernel.dtype)
        && !is_thin(convolution, kernel)
        && result.elements() <= i32::MAX.into()
}

pub fn takes_dot(target: &Target, operands: DType, result: DType) -> bool {
    target.matrix_library
        && is_library_float(target, operands)
        && (result == operands || result == operands.arithmetic())
}

/// Whether the tensor cores of a target with tile pipelines take these types.
pub fn can_pipeline(target: &Target, operands: DType, result: DType) -> bool {
    let sums = if operands.is_float() { result.arithmetic() == DType::F32 } else { result.bits() == 32 };
    target.tile_pipelines && target.multiplies(operands) && sums
}

fn is_library_float(target: &Target, dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() >= 16 && !needs_widening(target, dtype)
}

/// The libraries have a 16-bit type only where the matrix units do. Elsewhere they are given f32.
pub fn needs_widening(target: &Target, dtype: DType) -> bool {
    target.matrix_library && matches!(dtype, DType::F16 | DType::BF16) && !target.multiplies(dtype)
}

/// If a library computes `node` of a graph with canonical GEMMs: where it reads each operand.
pub fn operands(graph: &Graph, node: &Node, target: &Target) -> Option<Vec<Strided>> {
    let dense = |&operand: &_| dense(graph, operand);
    match node.op.split_epilogue().0 {
        Op::Dot(dot) if dot.pipelined || dot.stationary || computed_operand(graph, node, target).is_some() => None,
        Op::Dot(_) if takes_dot(target, graph.dtype(node.operands[0]), graph.dtype(node.results[0])) => {
            let (factors, rest) = node.operands.split_at(2);
            Some(factors.iter().map(|&factor| stored_matrix(graph, factor)).chain(rest.iter().map(dense)).collect())
        }
        Op::Convolution(_) | Op::ConvolutionGradient(..) => Some(node.operands.iter().map(dense).collect()),
        _ => None,
    }
}

/// The values that must have a buffer for a generated dot, such as for the copy engine of a pipelined one.
pub fn copied_operands(graph: &Graph, node: &Node, target: &Target) -> Vec<Value> {
    let (operands, computed) = (&node.operands, computed_operand(graph, node, target));
    let source = |side: usize| stored_matrix(graph, operands[side]).source;
    match &node.op {
        Op::Dot(dot) if dot.pipelined => {
            let copied = (0..2).filter(|&side| computed != Some(side));
            copied.map(|side| stack_of(graph, operands[side]).unwrap_or_else(|| source(side))).collect()
        }
        // Each of its loads would be one for every part.
        Op::Dot(dot) if dot.stationary => {
            (0..2).map(source).filter(|&source| matches!(graph.definition(source).op, Op::Concatenate(_))).collect()
        }
        Op::GroupedDot(grouped) => {
            let transposed = matrix_along(graph, operands[1], [1, 2]).filter(|_| grouped.ragged == Ragged::Rows);
            vec![source(0), transposed.map_or_else(|| source(1), |found| found.source), operands[2]]
        }
        _ => Vec::new(),
    }
}

fn dense(graph: &Graph, operand: Value) -> Strided {
    Strided { source: storage(graph, operand), ..Strided::dense(graph, operand) }
}

fn stored_matrix(graph: &Graph, operand: Value) -> Strided {
    matrix(graph, operand).unwrap_or_else(|| dense(graph, operand))
}

/// The strides of a canonical operand, if a library can read it in place, and as fast as a dense copy.
pub fn matrix(graph: &Graph, operand: Value) -> Option<Strided> {
    matrix_along(graph, operand, [2, 1])
}

/// The same, where neighbours in memory are to lie along the `fast` dimension.
fn matrix_along(graph: &Graph, operand: Value, order: [usize; 2]) -> Option<Strided> {
    Strided::of(graph, operand)
        .filter(|found| found.strides.len() == 3 && is_matrix(graph, found, graph.ty(operand), order))
}

/// What a canonical operand is a dynamic slice of, if a copy engine can read it there. A library cannot, since its
/// addresses are fixed when a CUDA graph is captured.
pub fn stack_of(graph: &Graph, operand: Value) -> Option<Value> {
    let (Sliced { source, position, .. }, ty) = (Sliced::of(graph, operand)?, graph.ty(operand));
    let start = position.at(&[Expr::default(), Expr::default(), Expr::default()]);
    let is_aligned = start.divisor() * ty.dtype.bytes() % ROW_ALIGNMENT == 0;
    let moves_forward = start.bounds().0 >= start.constant_term();
    (is_aligned && moves_forward && is_matrix(graph, &Strided::at(source, &position, 3)?, ty, [2, 1])).then_some(source)
}

fn is_matrix(graph: &Graph, found: &Strided, ty: &TensorType, [fast, slow]: [usize; 2]) -> bool {
    let [batch_stride, row_stride, column_stride] = [0, slow, fast].map(|dim| found.strides[dim]);
    let aligned = |elements: i64| elements * ty.dtype.bytes() % ROW_ALIGNMENT == 0;
    let keeps_alignment = !aligned(ty.dims[fast]) || aligned(row_stride) && aligned(batch_stride);
    let is_stored = !matches!(graph.definition(found.source).op, Op::Splat(_) | Op::Iota(_));
    let usable = column_stride == 1 && row_stride >= ty.dims[fast] && batch_stride >= 0 && aligned(found.offset);
    usable && keeps_alignment && is_stored
}
