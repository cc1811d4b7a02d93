//! Finds the products of a vector and a matrix that should stay matmuls, though they are thin enough to be reductions.
//!
//! A tile pipeline reads its weights while earlier kernels still run. That pays in a long chain of such products whose
//! weights overflow the cache, as in decoding.

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::kernel::FEW_ROWS;
use xlac_ir::{DType, Target};

use crate::analysis::library::{LARGE_WEIGHTS, ROW_ALIGNMENT};
use crate::analysis::operands::as_plain_view;

const MIN_PRODUCTS: usize = 4;

/// With a shorter side, a matrix has too few tiles or too few steps.
const MIN_SIDE: i64 = 256;

/// A reduction reads a matrix of this size faster, by more than an early start gains.
const HUGE_WEIGHTS: i64 = 100 << 20;

/// The results of those products.
pub fn products(graph: &Graph, target: &Target) -> FxHashSet<Value> {
    let with_bytes = |node: &Node| Some((node.results[0], (0..2).find_map(|side| weight_bytes(graph, node, side))?));
    let dots = graph.nodes().iter().filter(|node| target.tile_pipelines && matches!(node.op, Op::Dot(_)));
    let (results, bytes): (FxHashSet<_>, Vec<i64>) = dots.filter_map(with_bytes).unzip();
    let is_chain = results.len() >= MIN_PRODUCTS && bytes.iter().sum::<i64>() > target.cache_bytes.into();
    if is_chain { results } else { FxHashSet::default() }
}

/// The size of the operand on this `side`, if it is given as a matrix that the copy engine can read.
fn weight_bytes(graph: &Graph, node: &Node, side: usize) -> Option<i64> {
    let (Op::Dot(dot), weights) = (&node.op, node.operands[side]) else { return None };
    let ty = graph.ty(weights);
    let is_transpose = |&source: &Value| graph.dims(source).iter().rev().eq(&ty.dims) && ty.rank() == 2;
    let source = as_plain_view(graph, weights).map(|view| view.0).filter(is_transpose).unwrap_or(weights);
    let free = dot.free_dims(side, ty.rank());
    let columns: i64 = free.iter().map(|&dim| ty.dims[dim]).product();
    let is_matrix =
        free.iter().copied().eq(0..free.len()) || free.iter().copied().eq(ty.rank() - free.len()..ty.rank());
    let suits = matches!(graph.definition(source).op, Op::Parameter(_) | Op::Constant(_))
        && matches!(ty.dtype, DType::F16 | DType::BF16)
        && (LARGE_WEIGHTS..HUGE_WEIGHTS).contains(&ty.bytes())
        && dot.batch.is_empty()
        && is_matrix
        && graph.ty(node.results[0]).elements() <= FEW_ROWS * columns
        && [columns, ty.elements() / columns].iter().all(|&size| size >= MIN_SIDE)
        && ty.dims.iter().all(|size| size * ty.dtype.bytes() % ROW_ALIGNMENT == 0);
    suits.then(|| ty.bytes())
}
