//! Colliding updates of several arrays at once, as of the parts of complex numbers, without atomics that wide.
//!
//! All parts of an element must come from one update. So each array is written only by the updates that agree, bit for
//! bit, with what the arrays before it now hold. Any of those may win.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Op, Scatter, Value, Values};
use xlac_ir::scalar::{Comparison, ScalarOp};

use crate::analysis::operands::ScatterOperands;

pub fn one_by_one(graph: &mut Graph, scatter: &Arc<Scatter>, count: usize, operands: &[Value]) -> Option<Values> {
    let ScatterOperands { destinations, updates, mut mask, symbols } = ScatterOperands::of(count, operands);
    let bits: Option<Vec<DType>> = updates.iter().map(|&update| DType::unsigned(graph.dtype(update).bits())).collect();
    let bits = bits.filter(|_| scatter.combiner.is_none() && !scatter.unique)?;
    let write = |((&destination, &update), bits): ((&Value, &Value), DType)| {
        let operands = [&[destination, update, mask], symbols].concat();
        let written = graph.push(Op::Scatter(scatter.clone()), &operands, graph.ty(destination).clone());
        let winner = graph.guarded_view(written, scatter.map.clone(), symbols, update);
        let both = [winner, update].map(|value| graph.bitcast(value, bits));
        let agrees = graph.map(ScalarOp::Compare(Comparison::Eq), &both);
        mask = graph.map(ScalarOp::And, &[mask, agrees]);
        written
    };
    Some(destinations.iter().zip(updates).zip(bits).map(write).collect())
}
