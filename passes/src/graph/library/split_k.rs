//! Split-K for library GEMMs. A library may add all of K in a row, and the rounding error of that grows with K.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Op, Value};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, TensorType, accuracy};

use crate::analysis::library::split_length;

/// The side of a library's usual tile of results, and how many tiles keep a GPU busy.
const TILE: i64 = 128;
const BUSY_TILES: i64 = 512;

/// Multiplies two batches of matrices. A long K is cut into more batches, whose products are then summed.
pub fn multiply(graph: &mut Graph, dot: &Dot, matrices: [Value; 2], ty: &TensorType, tf32: bool) -> Value {
    let (operands, (left, right)) = (graph.dtype(matrices[0]), dot.contracting[0]);
    let (k, &[batch, m, n]) = (graph.dims(matrices[0])[left], &ty.dims[..]) else { unreachable!("of rank 3") };
    let accurate = match operands {
        _ if matches!(operands.bits(), 8 | 64) => k,
        DType::F32 if dot.exact || !tf32 => accuracy::SERIAL_TERMS,
        _ => accuracy::matrix_unit_run(operands, operands == DType::F32 || ty.dtype.bits() <= 16),
    };
    let op = Op::Dot(Arc::new(dot.clone()));
    let Some(longest) = split_length([m, n, k], accurate) else { return graph.push(op, &matrices, ty.clone()) };
    // A library does not split a batch any further, so the parts have to fill the GPU.
    let tiles = batch * ((m + TILE - 1) / TILE) * ((n + TILE - 1) / TILE);
    let busy = (tiles.saturating_mul(k) / BUSY_TILES).max(accuracy::SERIAL_TERMS);
    let run = split_length([m, n, k], busy.min(accurate)).unwrap_or(longest);
    // The sum of `splits` products, each of `length` along K, from `start` on.
    let mut sum_of_splits = |start: i64, splits: i64, length: i64| {
        let parts = [(matrices[0], left), (matrices[1], right)].map(|(matrix, along)| {
            let (mut starts, mut dims) = ([0; 3], graph.dims(matrix).to_vec());
            (starts[along], dims[along]) = (start, splits * length);
            let part = graph.slice(matrix, &starts, &[1; 3], &dims);
            dims[along] = length;
            let cut = graph.reshape(part, &[&dims[..along], &[splits], &dims[along..]].concat());
            let batched = graph.transpose(cut, if along == 1 { &[0, 1, 2, 3] } else { &[0, 2, 1, 3] });
            graph.reshape(batched, &[batch * splits, dims[1], dims[2]])
        });
        let products = graph.push(op.clone(), &parts, TensorType::new(ty.dtype.arithmetic(), &[batch * splits, m, n]));
        let products = graph.reshape(products, &[batch, splits, m, n]);
        graph.fold(ScalarOp::Add, products, &[1])
    };
    let (whole, rest) = (sum_of_splits(0, k / run, run), (k % run > 0).then(|| sum_of_splits(k - k % run, 1, k % run)));
    let total = rest.map_or(whole, |rest| graph.map(ScalarOp::Add, &[whole, rest]));
    graph.convert(total, ty.dtype)
}
