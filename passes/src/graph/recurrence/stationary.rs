//! Chooses the loops whose weights stay on the chip. Their matmuls are left to no library, so that each loop is one persistent kernel.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Loop, Node, Op, Value, Values};
use xlac_ir::lir::matrix::WARP_ROWS;
use xlac_ir::{DType, Target};

use super::{MAX_ROWS, is_thin, rewrite_loops};
use crate::analysis::effort;
use crate::analysis::induction::trip_count;
use crate::analysis::operands::as_plain_view;
use crate::plan::persistent_loops::SHORT_STEP_LAUNCHES;
use crate::rewrite::{one, rebuild};

/// Fewer iterations do not repay loading the weights.
const MIN_TRIPS: i64 = 4;

/// The shares of a core's scratch memory that all weights take on average, since tiles come in few sizes, and that one tile may take.
const MEAN_SHARE: f64 = 0.375;
const TILE_SHARE: f64 = 0.57;

/// `graph` has canonical GEMMs. Nothing if no loop is chosen.
pub fn mark(graph: &Graph, target: &Target, tf32: bool) -> Option<Graph> {
    rewrite_loops(graph, &|out, inner, operands| mark_loop(out, inner, operands, target, tf32))
}

fn mark_loop(out: &mut Graph, inner: &Loop, operands: &[Value], target: &Target, tf32: bool) -> Option<Values> {
    let Loop { condition, body } = inner;
    let weights = |node: &Node| {
        if let Op::Dot(dot) = &node.op { Some(weight_bytes(body, node, dot, target, tf32)) } else { None }
    };
    let bytes: i64 = body.nodes().iter().filter_map(weights).sum::<Option<i64>>()?;
    let room = MEAN_SHARE * f64::from(target.cores) * f64::from(target.scratch_bytes);
    let is_plain = effort::of(condition)?.dots == 0 && effort::of(body).is_some() && has_short_steps(body, target);
    let repays = trip_count(out, inner, operands).is_none_or(|trips| trips >= MIN_TRIPS);
    (bytes > 0 && bytes as f64 <= room && is_plain && repays).then(|| {
        let marked = rebuild(body, |new, node, factors| {
            let Op::Dot(dot) = &node.op else { return None };
            let dot = Dot { stationary: true, ..Dot::clone(dot) };
            Some(one(new.push(Op::Dot(Arc::new(dot)), factors, body.ty(node.results[0]).clone())))
        });
        let types = body.types(&body.results);
        out.add(Op::While(Arc::new(Loop { condition: condition.clone(), body: marked })), operands, types)
    })
}

/// Nothing unless matrix units take the matmul, and few rows meet weights that the loop does not change.
fn weight_bytes(body: &Graph, node: &Node, dot: &Dot, target: &Target, tf32: bool) -> Option<i64> {
    let (dtype, result) = (body.dtype(node.operands[0]), body.ty(node.results[0]));
    let is_allowed = matches!(dtype, DType::BF16 | DType::F16) || dtype == DType::F32 && tf32 && !dot.exact;
    let (&[(k, _)], &[_, rows, columns]) = (&dot.contracting[..], &result.dims[..]) else { return None };
    let tile_bytes = WARP_ROWS * body.dims(node.operands[0])[k] * dtype.bytes();
    let side = (0..2).find(|&side| is_invariant(body, node.operands[side]) && [columns, rows][side] <= MAX_ROWS)?;
    let suits = is_allowed && target.multiplies(dtype) && result.dtype.arithmetic() == DType::F32;
    (suits && is_thin(body, node, dot, target) && tile_bytes as f64 <= TILE_SHARE * f64::from(target.scratch_bytes))
        .then(|| body.ty(node.operands[side]).bytes())
}

fn is_invariant(body: &Graph, value: Value) -> bool {
    match body.definition(value).op {
        Op::Parameter(slot) => slot as usize >= body.results.len(),
        Op::Constant(_) => true,
        _ => as_plain_view(body, value).is_some_and(|(source, _)| is_invariant(body, source)),
    }
}

/// Whether the work between the matmuls suits a persistent loop.
fn has_short_steps(body: &Graph, target: &Target) -> bool {
    let most = SHORT_STEP_LAUNCHES * target.bytes_per_launch();
    let maps = body.nodes().iter().filter(|node| matches!(node.op, Op::Map(_) | Op::Reduce { .. }));
    maps.flat_map(|node| &node.operands).all(|&operand| 4 * body.ty(operand).bytes() <= most)
}
