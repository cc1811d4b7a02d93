//! Puts dots in the one form that libraries and tile pipelines take: batches of matrices, read in place where their strides allow.

use xlac_ir::Target;
use xlac_ir::graph::{Dot, Graph, Op, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Dims, TensorType};

use super::split_k;
use crate::analysis::library::{ROW_ALIGNMENT, can_pipeline, takes_dot};
use crate::analysis::storage::{Strided, fastest_dim};
use crate::rewrite::{one, rebuild_nested};

/// From this many multiplications on, aligned rows repay copying an operand.
const WORTH_PADDING: i64 = 1 << 30;

/// Afterwards each such dot has operands of rank 3 with the batch first, and a result `[batch, rows, columns]`.
pub fn canonicalize(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let tf32 = tf32 && target.multiplies(DType::F32);
    let rule = |out: &mut Graph, node: &xlac_ir::graph::Node, operands: &[Value]| {
        let Op::Dot(dot) = &node.op else { return None };
        let ty = graph.ty(node.results[0]);
        let factors = out.dtype(operands[0]);
        (takes_dot(target, factors, ty.dtype) || can_pipeline(target, factors, ty.dtype))
            .then(|| one(as_matrices(out, dot, operands, ty, tf32)))
    };
    rebuild_nested(graph, |region| canonicalize(region, target, tf32), rule)
}

fn as_matrices(graph: &mut Graph, dot: &Dot, operands: &[Value], ty: &TensorType, tf32: bool) -> Value {
    let dot = &in_memory_order(graph, dot, operands);
    // For each operand: its batch, free and contracted dimensions.
    let classes = [0, 1].map(|side| {
        let of = |pairs: &[(usize, usize)]| pairs.iter().map(|pair| [pair.0, pair.1][side]).collect::<Vec<_>>();
        [of(&dot.batch), dot.free_dims(side, graph.ty(operands[side]).rank()), of(&dot.contracting)]
    });
    let size = |side: usize, class: usize| {
        classes[side][class].iter().map(|&dim| graph.dims(operands[side])[dim]).product::<i64>()
    };
    let (batch, free, k) = (size(0, 0), [size(0, 1), size(1, 1)], size(0, 2));
    let free_is_fastest =
        [0, 1].map(|side| fastest_dim(graph, operands[side]).is_some_and(|dim| classes[side][1].contains(&dim)));

    let large = (batch * free[0] * free[1]).saturating_mul(k) >= WORTH_PADDING;
    let multiple = ROW_ALIGNMENT / graph.dtype(operands[0]).bytes();
    let padded = |extent: i64, is_a_row: bool| {
        if large && is_a_row { (extent + multiple - 1) / multiple * multiple } else { extent }
    };
    let padded_free = [padded(free[0], free_is_fastest[0]), padded(free[1], true)];
    let padded_k = padded(k, free_is_fastest.contains(&false));

    let matrices = [0, 1].map(|side| {
        let [batch_dims, free_dims, contracted] = &classes[side];
        let mut parts = [(free_dims, free[side], padded_free[side]), (contracted, k, padded_k)];
        if free_is_fastest[side] {
            parts.reverse();
        }
        let ordered = graph.transpose(operands[side], &[&batch_dims[..], parts[0].0, parts[1].0].concat());
        let matrices = graph.reshape(ordered, &[batch, parts[0].1, parts[1].1]);
        let zero = graph.splat(Scalar::zero(graph.dtype(matrices)), &[]);
        graph.pad(matrices, zero, &[(0, 0, 0), (0, parts[0].2 - parts[0].1, 0), (0, parts[1].2 - parts[1].1, 0)])
    });
    let [left, right] = free_is_fastest.map(|transposed| if transposed { 1 } else { 2 });
    let dot = Dot::new(vec![(0, 0)], vec![(left, right)], dot.exact);
    let dims: Dims = [batch, padded_free[0], padded_free[1]].into_iter().collect();
    let matmul = split_k::multiply(graph, &dot, matrices, &TensorType::new(ty.dtype, &dims), tf32);
    let matmul = graph.slice(matmul, &[0; 3], &[1; 3], &[batch, free[0], free[1]]);
    graph.reshape(matmul, &ty.dims)
}

/// K may go through the contracted dimensions in any order. That of the larger operand in memory spares it a copy.
fn in_memory_order(graph: &Graph, dot: &Dot, operands: &[Value]) -> Dot {
    let larger = usize::from(graph.ty(operands[1]).elements() > graph.ty(operands[0]).elements());
    let mut dot = dot.clone();
    if let Some(Strided { strides, .. }) = Strided::of(graph, operands[larger]) {
        dot.contracting.sort_by_key(|pair| -strides[[pair.0, pair.1][larger]]);
    }
    dot
}
