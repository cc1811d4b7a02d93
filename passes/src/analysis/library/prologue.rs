//! The matmuls that stay generated kernels, because a library would need an operand written out first.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::{DType, Target};

use super::matrix;
use crate::analysis::operands::{as_dynamic_slice, as_plain_view};
use crate::analysis::storage::Strided;

/// The most operations for each element that threads do while the matrix units are busy.
const MAX_OPERATIONS: u32 = 8;

/// The most weights in one element: eight of 4 bits in a word.
const MAX_PACKED: i64 = 8;

/// A smaller operand is written out in less time than a launch takes.
const MIN_ELEMENTS: i64 = 1 << 18;

/// With no more rows than this, the time goes into reading the other operand.
const FEW_ROWS: i64 = 64;

/// With more rows than this, the expanded operand is small beside the other, and a library's higher rate is worth more.
const MANY_ROWS: i64 = 4096;

/// The shared memory that the tiles of a matmul at full rate take.
const FULL_RATE_BYTES: u32 = 200 << 10;

/// Rows of whole multiples of this many elements are aligned in any type.
const ALIGNED_ELEMENTS: i64 = 16;
const PACKED_ALIGNMENT: i64 = 64;

/// For a canonical dot: the operand that its kernel computes on the way to the matrix units, if it should.
///
/// That is one which is expanded from bytes, as quantised weights are, or which few rows use, or a narrow layer's input.
pub fn computed_operand(graph: &Graph, node: &Node, target: &Target) -> Option<usize> {
    let (Op::Dot(dot), &[left, right]) = (&node.op, &node.operands[..]) else { return None };
    if dot.narrow {
        return Some(0);
    }
    let is_half = matches!(graph.dtype(left), DType::BF16 | DType::F16) && target.multiplies(graph.dtype(left));
    if !target.has_mma() || !is_half || dot.batch != [(0, 0)] || graph.ty(node.results[0]).rank() != 3 {
        return None;
    }
    let repays = |side: usize, operand: Value, other: Value| {
        let (ty, rows) = (graph.ty(operand), graph.dims(node.results[0])[2 - side]);
        let is_aligned = |value| graph.dims(value)[2] % ALIGNED_ELEMENTS == 0;
        let suits = ty.elements() >= MIN_ELEMENTS && is_aligned(operand) && is_aligned(other);
        let source = suits.then(|| source_of(graph, operand, target)).flatten()?;
        let is_compact = graph.dtype(source).bytes() == 1 || graph.ty(source).bytes() <= ty.elements();
        let is_expanded = is_compact && rows <= MANY_ROWS && target.scratch_bytes >= FULL_RATE_BYTES;
        (rows <= FEW_ROWS || is_expanded && matrix(graph, other).is_some()).then_some(side)
    };
    repays(1, right, left).or_else(|| repays(0, left, right))
}

/// Whether `operand` is unpacked from fewer than 8 bits for each element, which tile pipelines do faster than a
/// reduction even for one row.
pub fn is_packed(graph: &Graph, operand: Value, target: &Target) -> bool {
    let ty = graph.ty(operand);
    let suits = target.tile_pipelines && matches!(ty.dtype, DType::BF16 | DType::F16) && ty.elements() >= MIN_ELEMENTS;
    let is_aligned = ty.dims.iter().all(|&extent| extent == 1 || extent % PACKED_ALIGNMENT == 0);
    suits
        && is_aligned
        && source_of(graph, operand, target).is_some_and(|source| graph.ty(source).bytes() < ty.elements())
}

/// If `operand` is a little element-wise work on one argument, and on much smaller values: that argument. Where a copy
/// engine brings its tiles, each element of the argument may hold several of the operand.
fn source_of(graph: &Graph, operand: Value, target: &Target) -> Option<Value> {
    let elements = graph.ty(operand).elements();
    let is_small =
        |value| graph.ty(value).elements() * if target.tile_pipelines { MAX_PACKED + 1 } else { 4 } <= elements;
    let (mut pending, mut sources, mut operations) = (vec![operand], Vec::new(), 0);
    let mut needs_threads = false;
    while let Some(value) = pending.pop() {
        let node = graph.definition(value);
        match &node.op {
            Op::Splat(_) | Op::Iota(_) => {}
            _ if is_small(value) => {}
            Op::Map(op) if operations < MAX_OPERATIONS => {
                operations += op.cost();
                pending.extend(&node.operands);
            }
            Op::Concatenate(_) if target.tile_pipelines && node.operands.len() == 2 => pending.extend(&node.operands),
            Op::View(_) if as_plain_view(graph, value).is_some() => {
                let is_transposed = || !Strided::of(graph, value).is_some_and(|found| found.strides.contains(&1));
                if !target.tile_pipelines && !is_small(node.operands[0]) && is_transposed() {
                    return None;
                }
                pending.push(node.operands[0]);
            }
            // One layer of stacked weights. Only a copy engine takes that without the threads' help.
            Op::View(map) if map.guard.is_always() && map.coords.last().is_some_and(|last| !last.has_symbols()) => {
                needs_threads |= !target.tile_pipelines && as_dynamic_slice(graph, value).is_some();
                pending.push(node.operands[0]);
            }
            Op::Parameter(_) | Op::Constant(_) => sources.push(value),
            _ => return None,
        }
    }
    sources.dedup();
    let [source] = sources[..] else { return None };
    ((operations > 0 || needs_threads) && operations <= MAX_OPERATIONS).then_some(source)
}
