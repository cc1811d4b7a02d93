//! Gives the colliding updates of a scatter a wider accumulator than the element that they land on.
//!
//! Updates are applied one by one, so a bf16 sum of ones would stall at 256, and an f32 sum drift. GPUs also lack atomics
//! for narrow types, and the compare-and-swap loop that stands in for them is slow where updates collide.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Op, Scatter, Value};
use xlac_ir::scalar::{ScalarFn, ScalarOp};
use xlac_ir::{DType, Target};

use super::sort::{Rows, in_order};
use crate::analysis::operands::ScatterOperands;
use crate::rewrite::{one, rebuild_nested};

/// Converting the whole destination pays if it has at most so many elements for each update, or is small anyway.
const MAX_ELEMENTS_PER_UPDATE: i64 = 8;
const SMALL_DESTINATION: i64 = 1 << 14;

/// A running f32 sum of more terms than this can be off by 1e-5.
const MAX_F32_TERMS: i64 = 128;

/// A running f32 sum of more ones than this stalls.
const MAX_F32_ONES: i64 = 1 << 24;

pub fn widen_scatters(graph: &Graph, target: &Target) -> Graph {
    rebuild_nested(
        graph,
        |region| widen_scatters(region, target),
        |out, node, operands| match &node.op {
            Op::Scatter(scatter) if !scatter.unique && node.results.len() == 1 => {
                widen(out, scatter, operands, target).map(one)
            }
            _ => None,
        },
    )
}

fn widen(graph: &mut Graph, scatter: &Scatter, operands: &[Value], target: &Target) -> Option<Value> {
    let parts = ScatterOperands::of(1, operands);
    let (combiner, destination, updates) = (scatter.combiner.as_ref()?, parts.destinations[0], parts.updates[0]);
    let dtype = graph.dtype(destination);
    let op = combiner.as_arithmetic()?;
    let wide = accumulator(op, dtype, &Rows::of(graph, &scatter.map, &parts), target).filter(|&wide| wide != dtype)?;

    let most = SMALL_DESTINATION.max(MAX_ELEMENTS_PER_UPDATE * graph.ty(updates).elements());
    if graph.ty(destination).elements() > most {
        // Sorting the updates costs only their own size, and also sums them in f32.
        return (dtype != dtype.arithmetic()).then(|| in_order(graph, scatter, operands)).flatten();
    }
    let [destination, updates] = [destination, updates].map(|operand| graph.convert(operand, wide));
    let scatter = Scatter { combiner: Some(Arc::new(ScalarFn::binary(op, wide))), ..scatter.clone() };
    let operands = [&[destination, updates], &operands[2..]].concat();
    let totals = graph.push(Op::Scatter(Arc::new(scatter)), &operands, graph.ty(destination).clone());
    Some(graph.convert(totals, dtype))
}

fn accumulator(op: ScalarOp, dtype: DType, rows: &Rows, target: &Target) -> Option<DType> {
    let is_crowded = rows.count() > (MAX_F32_TERMS * rows.places()).min(MAX_F32_ONES);
    match op {
        ScalarOp::Add | ScalarOp::Sub if dtype.is_float() && is_crowded && target.f64 => Some(DType::F64),
        ScalarOp::Add | ScalarOp::Sub | ScalarOp::Mul if dtype.is_float() => Some(dtype.arithmetic()),
        ScalarOp::Add if dtype.is_integer() && dtype.bits() < 32 && target.has_threads() => Some(DType::I32),
        _ => None,
    }
}
