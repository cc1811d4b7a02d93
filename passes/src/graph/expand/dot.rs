//! Dots too thin to tile become reductions, which fuse.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Op, Value};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target, TensorType};

use crate::analysis::library::is_packed;
use crate::analysis::storage::fastest_dim;

/// With no more rows or columns than this, a matmul is bound by reading its other operand.
const THIN: i64 = 4;

/// From this K and this many results on, the thin operand is worth transposing.
const LONG_K: i64 = 32;

/// Fewer multiplications than this do not repay tiles or a library call.
const TINY: i64 = 1 << 13;

/// On a GPU, a matmul with a matrix of this order is a reduction too, if that takes no longer than a launch. Each of its
/// terms costs so many operations, with its loads.
const SMALL_MATRIX: i64 = 16;
const OPERATIONS_PER_TERM: i64 = 8;

/// From so many rows and columns on, a pass over each operand is little beside the matmul.
const MIN_SHIFTED: i64 = 64;

/// What a block should read of each row of a matrix.
const STRIP_BYTES: i64 = 128;
const LARGE_MATRIX_BYTES: i64 = 1 << 20;
const MAX_SPLITS: i64 = 8;

pub fn expand(graph: &mut Graph, dot: &Dot, operands: [Value; 2], dtype: DType, target: &Target) -> Value {
    let shapes = operands.map(|operand| graph.ty(operand).dims.clone());
    let free = [0, 1].map(|side| dot.free_dims(side, shapes[side].len()));
    let [rows, columns] = [0, 1].map(|side| free[side].iter().map(|&dim| shapes[side][dim]).product::<i64>());
    let k: i64 = dot.contracting.iter().map(|pair| shapes[0][pair.0]).product();
    let mut dims = dot.result_dims(&shapes[0], &shapes[1]);
    let tiny = if target.has_threads() { TINY } else { TINY / 8 };
    let work = dims.iter().product::<i64>().saturating_mul(k);
    let is_short = target.has_threads()
        && rows.min(columns).max(k) <= SMALL_MATRIX
        && work <= i64::from(target.launch_ns) * i64::from(target.ops_per_ns) / OPERATIONS_PER_TERM;
    let is_tiled = rows.min(columns).min(k) > THIN && (rows * columns).saturating_mul(k) >= tiny && !is_short;
    let matrix = usize::from(columns > rows);
    if is_tiled && rows.min(columns) >= MIN_SHIFTED && needs_unsigned_bytes(graph, operands, dtype, target) {
        return with_unsigned_left(graph, dot, operands, &dims);
    }
    if is_tiled && dtype != DType::Bool || dot.batch.is_empty() && is_packed(graph, operands[matrix], target) {
        return graph.push(Op::Dot(Arc::new(dot.clone())), &operands, TensorType::new(dtype, &dims));
    }

    let lies_across =
        |graph: &Graph, side: usize| fastest_dim(graph, operands[side]).filter(|dim| free[side].contains(dim));
    let runs_across = lies_across(graph, matrix).is_some();
    let mut operands = operands;
    if let Some(dim) = lies_across(graph, 1 - matrix)
        && !runs_across
        && rows.min(columns) <= THIN
        && k >= LONG_K
        && rows.max(columns) >= LONG_K
    {
        operands[1 - matrix] = in_planes(graph, operands[1 - matrix], dim);
    }

    let kept = dims.len();
    dims.extend(dot.contracting.iter().map(|pair| shapes[0][pair.0]));
    let factors = [0, 1].map(|side| {
        let mut placement = vec![0; shapes[side].len()];
        let paired = dot.batch.iter().zip(0..).chain(dot.contracting.iter().zip(kept..));
        paired.for_each(|(pair, place)| placement[[pair.0, pair.1][side]] = place);
        let first_free = dot.batch.len() + side * free[0].len();
        free[side].iter().zip(first_free..).for_each(|(&dim, place)| placement[dim] = place);
        let wide = graph.convert(operands[side], dtype.arithmetic());
        graph.broadcast(wide, &dims, &placement)
    });
    let (times, plus) =
        if dtype == DType::Bool { (ScalarOp::And, ScalarOp::Or) } else { (ScalarOp::Mul, ScalarOp::Add) };
    let products = graph.map(times, &factors);
    let splits = match dims[kept..] {
        [k] if runs_across && dot.batch.is_empty() => {
            split_k(rows.max(columns) * graph.dtype(operands[matrix]).bytes(), k, target)
        }
        _ => 1,
    };
    let sums = if splits == 1 {
        graph.fold(plus, products, &(kept..dims.len()).collect::<Vec<_>>())
    } else {
        let cut = graph.reshape(products, &[&dims[..kept], &[splits, k / splits]].concat());
        let cut = graph.transpose(cut, &[kept].into_iter().chain(0..kept).chain([kept + 1]).collect::<Vec<_>>());
        let partial = graph.fold(plus, cut, &[kept + 1]);
        graph.fold(plus, partial, &[0])
    };
    graph.convert(sums, dtype)
}

/// VNNI multiplies four pairs of bytes at a time, but only if one side has no sign.
fn needs_unsigned_bytes(graph: &Graph, operands: [Value; 2], dtype: DType, target: &Target) -> bool {
    let are_signed_bytes = dtype == DType::I32 && operands.iter().all(|&operand| graph.dtype(operand) == DType::I8);
    are_signed_bytes && target.dot_types.contains(&DType::U8) && !target.amx_types.contains(&DType::I8)
}

/// `a·b` as `(a + 128)·b - 128·Σb`, which wraps around to the same result.
fn with_unsigned_left(graph: &mut Graph, dot: &Dot, [a, b]: [Value; 2], dims: &[i64]) -> Value {
    let unsigned = graph.convert(a, DType::U8);
    let sign = graph.splat_like(128.0, unsigned);
    let shifted = graph.map(ScalarOp::Xor, &[unsigned, sign]);
    let factors = [shifted, b].map(|factor| graph.convert(factor, DType::I32));
    let product = graph.push(Op::Dot(Arc::new(dot.clone())), &factors, TensorType::new(DType::I32, dims));

    let (rank, free) = (graph.ty(b).rank(), dot.free_dims(1, graph.ty(b).rank()));
    let order = dot.batch.iter().map(|pair| pair.1).chain(free.iter().copied());
    let turned = graph.transpose(factors[1], &Vec::from_iter(order.chain(dot.contracting.iter().map(|pair| pair.1))));
    let sums = graph.fold(ScalarOp::Add, turned, &Vec::from_iter(rank - dot.contracting.len()..rank));
    let shift = graph.splat_like(128.0, sums);
    let excess = graph.map(ScalarOp::Mul, &[sums, shift]);
    let excess =
        graph.broadcast(excess, dims, &Vec::from_iter((0..dot.batch.len()).chain(dims.len() - free.len()..dims.len())));
    graph.map(ScalarOp::Sub, &[product, excess])
}

/// `operand` with its few places along `dim` stacked one after the other, so that vectors can run along the sum.
fn in_planes(graph: &mut Graph, operand: Value, dim: usize) -> Value {
    let mut dims = graph.ty(operand).dims.clone();
    let (count, ones) = (std::mem::replace(&mut dims[dim], 1), vec![1; dims.len()]);
    let mut order = Vec::from_iter(0..dims.len());
    order.swap(0, dim);
    let plane = |place: i64| {
        let starts = Vec::from_iter((0..dims.len()).map(|other| if other == dim { place } else { 0 }));
        let plane = graph.slice(operand, &starts, &ones, &dims);
        graph.transpose(plane, &order)
    };
    let planes: Vec<Value> = (0..count).map(plane).collect();
    let stacked = graph.concatenate(&planes, 0);
    graph.transpose(stacked, &order)
}

/// How many ways to split K. A matrix with short rows would give each of a GPU's blocks too narrow a strip to read at
/// full speed. The splits are so few that whatever uses the result can add them up.
fn split_k(row_bytes: i64, k: i64, target: &Target) -> i64 {
    let strips = row_bytes / STRIP_BYTES;
    if !target.has_threads() || strips == 0 || row_bytes.saturating_mul(k) < LARGE_MATRIX_BYTES {
        return 1;
    }
    let most = (i64::from(target.cores) / strips).min(MAX_SPLITS);
    (1..=most).rfind(|splits| k % splits == 0).unwrap_or(1)
}
