//! Chooses the matmuls that are generated tile pipelines rather than library calls, and lays their operands out.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::kernel::{FEW_ROWS, is_narrow_layer};
use xlac_ir::{DType, Target};

use crate::analysis::library::{
    Followers, LARGE_WEIGHTS, ROW_ALIGNMENT, can_pipeline, computed_operand, followers, matrix, needed_in_memory,
    stack_of, takes_dot,
};
use crate::analysis::storage::storage;
use crate::rewrite::{one, rebuild_nested};

/// From this many uses of each element on, transposing an operand of bytes is cheaper in memory than in registers.
const WORTH_TRANSPOSING: i64 = 1024;

/// Up to this many bytes along K, a trip of the result through memory costs more than the library's lead. The same holds
/// for an operand, and the dimension that it lacks.
const SHALLOW_BYTES: i64 = 16 << 10;

/// With a K no longer than this, the time goes into storing results, which a generated kernel overlaps with its loads.
const ONE_STEP: i64 = 64;

/// A result of this many elements has a large tile for each multiprocessor.
const LARGE_RESULT: i64 = 2 << 20;

/// Matrices with sides this long fill such tiles.
const LARGE_SIDE: i64 = 256;

/// With so many matrices for each core, and no side longer than this, persistent blocks beat the library's block for each.
const MATRICES_PER_CORE: i64 = 8;
const SMALL_MATRIX: i64 = 128;

/// A narrow layer gathers rows no longer than this element by element. Longer ones are copied first.
const GATHERED_ROW: i64 = 32;

/// Whether a canonical dot is generated as a narrow layer, unless its columns are summed.
pub fn is_narrow(graph: &Graph, node: &Node, target: &Target, tf32: bool) -> bool {
    let (Op::Dot(dot), left) = (&node.op, node.operands[0]) else { return false };
    let (&[1, rows, columns], &[1, _, k]) = (graph.dims(node.results[0]), graph.dims(left)) else { return false };
    let (dtype, source) = (graph.dtype(left), graph.definition(storage(graph, left)));
    let is_gathered = matches!(source.op, Op::View(_)) && (source.operands.len() > 1 || matrix(graph, left).is_none());
    (dtype.bits() == 16 || dtype == DType::F32 && tf32 && !dot.exact)
        && can_pipeline(target, dtype, graph.dtype(node.results[0]))
        && dot.contracting[0].0 == 2
        && !dot.stationary
        && is_narrow_layer([rows, columns, k], target)
        && (!is_gathered || k <= GATHERED_ROW)
}

/// Whether a canonical dot would lose as a library's, with whatever epilogue.
pub fn suits_no_library(graph: &Graph, node: &Node, target: &Target, tf32: bool) -> bool {
    target.tile_pipelines
        && (streams_weights(graph, node)
            || has_many_small_matrices(graph, node, target)
            || reads_a_stack(graph, node, target)
            || tf32 && transposes_tf32(graph, node))
}

/// Whether it is large, and has an operand of TF32 whose K is not fastest. Tensor cores cannot transpose that, and the
/// library's way round it is slow.
fn transposes_tf32(graph: &Graph, node: &Node) -> bool {
    let is_large = |&operand: &Value| {
        let ty = graph.ty(operand);
        ty.dtype == DType::F32 && ty.dims[1..].iter().all(|size| *size >= LARGE_SIDE && size * 4 % ROW_ALIGNMENT == 0)
    };
    matches!(&node.op, Op::Dot(dot) if !dot.exact && dot.contracting[0] != (2, 2))
        && node.operands.iter().all(is_large)
        && graph.ty(node.results[0]).elements() >= LARGE_RESULT
}

fn has_many_small_matrices(graph: &Graph, node: &Node, target: &Target) -> bool {
    let is_small = |&operand: &Value| {
        let ty = graph.ty(operand);
        ty.dims[1..].iter().all(|&size| size <= SMALL_MATRIX) && ty.dims[2] * ty.dtype.bytes() % ROW_ALIGNMENT == 0
    };
    graph.dims(node.results[0])[0] >= MATRICES_PER_CORE * i64::from(target.cores)
        && node.operands[..2].iter().all(is_small)
}

/// Whether a library would need a slice copied first, and would use it too little to make up for that.
fn reads_a_stack(graph: &Graph, node: &Node, target: &Target) -> bool {
    (0..2).any(|side| {
        let (ty, uses) = (graph.ty(node.operands[side]), graph.dims(node.results[0])[2 - side]);
        (ty.dtype.bits() == 16 && target.is_slow_to_copy(ty.bytes()))
            && uses * ty.dtype.bytes() <= SHALLOW_BYTES
            && stack_of(graph, node.operands[side]).is_some()
    })
}

fn streams_weights(graph: &Graph, node: &Node) -> bool {
    let (factors, result) = (graph.dtype(node.operands[0]), graph.ty(node.results[0]));
    let larger = node.operands[usize::from(result.dims[1] < result.dims[2])];
    let weights = graph.ty(larger);
    (factors.bits() == 16 && result.dims[0] == 1)
        && result.dims[1].min(result.dims[2]) <= FEW_ROWS
        && weights.elements() * factors.bytes() >= LARGE_WEIGHTS
        && weights.dims[1..].iter().all(|size| size * factors.bytes() % ROW_ALIGNMENT == 0)
        && is_given(graph, larger)
}

/// Whether it is a parameter or a constant, or a view of one.
fn is_given(graph: &Graph, value: Value) -> bool {
    let node = graph.definition(value);
    match node.op {
        Op::View(_) => is_given(graph, node.operands[0]),
        _ => matches!(node.op, Op::Parameter(_) | Op::Constant(_)),
    }
}

/// `graph` has canonical GEMMs, and the epilogues that a library takes. The result needs simplifying again.
pub fn choose(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let needed = needed_in_memory(graph);
    let rule = |out: &mut Graph, node: &Node, operands: &[Value]| {
        let Op::Dot(dot) = &node.op else { return None };
        let (factors, ty) = (graph.dtype(node.operands[0]), graph.ty(node.results[0]));
        if is_narrow(graph, node, target, tf32) && followers(graph, node.results[0], &needed) != Followers::ColumnSums {
            return Some(one(out.push(
                Op::Dot(Arc::new(Dot { narrow: true, ..Dot::clone(dot) })),
                operands,
                ty.clone(),
            )));
        }
        let has_library = takes_dot(target, factors, ty.dtype) && computed_operand(graph, node, target).is_none();
        if dot.stationary || has_library && !beats_library(graph, node, dot, &needed, target, tf32) {
            return None;
        }
        let (mut dot, mut operands) =
            (Dot { exact: dot.exact || !tf32, ..Dot::clone(dot) }, [operands[0], operands[1]]);
        if can_pipeline(target, factors, ty.dtype) && (factors != DType::F32 || !dot.exact) {
            lay_out(out, &mut dot, &mut operands);
        }
        (dot.pipelined || !has_library).then(|| one(out.push(Op::Dot(Arc::new(dot)), &operands, ty.clone())))
    };
    rebuild_nested(graph, |region| choose(region, target, tf32), rule)
}

fn beats_library(graph: &Graph, node: &Node, dot: &Dot, needed: &[bool], target: &Target, tf32: bool) -> bool {
    let (left, result) = (graph.ty(node.operands[0]), graph.ty(node.results[0]));
    let depth = left.dims[dot.contracting[0].0];
    let is_memory_bound = result.dims[0] == 1 && depth <= ONE_STEP;
    let saves_trip =
        || depth * left.dtype.bytes() <= SHALLOW_BYTES && followers(graph, node.results[0], needed) != Followers::None;
    suits_no_library(graph, node, target, tf32)
        || result.elements() >= LARGE_RESULT && (is_memory_bound || saves_trip())
}

/// Marks the dot as pipelined if its rows are aligned. Tensor cores transpose only 16-bit tiles, and threads only one
/// operand, so other operands are stored again with K fastest.
fn lay_out(graph: &mut Graph, dot: &mut Dot, operands: &mut [Value; 2]) {
    let (dtype, contracted) = (graph.dtype(operands[0]), <[usize; 2]>::from(dot.contracting[0]));
    let free = [0, 1].map(|side| graph.dims(operands[side])[3 - contracted[side]]);
    let is_widened = dtype.bits() == 8 && dtype.is_float() && dot.exact;
    let transposes = [0, 1].map(|side| {
        let is_other_slow = contracted[1 - side] == 1 && (free[side], side) < (free[1 - side], 1 - side);
        let is_much_used = dtype.bits() == 8 && free[1 - side] >= WORTH_TRANSPOSING;
        dtype.bits() != 16 && contracted[side] == 1 && (is_other_slow || is_much_used)
    });
    let row = |side: usize| graph.dims(operands[side])[if transposes[side] { 1 } else { 2 }];
    dot.pipelined = !is_widened && (0..2).all(|side| row(side) * dtype.bytes() % ROW_ALIGNMENT == 0);
    for side in (0..2).filter(|&side| dot.pipelined && transposes[side]) {
        operands[side] = graph.transpose(operands[side], &[0, 2, 1]);
        let (left, right) = &mut dot.contracting[0];
        *[left, right][side] = 2;
    }
}
