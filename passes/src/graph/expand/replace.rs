//! Colliding updates of several arrays at once, as of the parts of complex numbers, without atomics that wide.
//!
//! All parts of an element must come from one update. So each array is written only by the updates that agree, bit for
//! bit, with what the arrays before it now hold. Any of those may win. A CPU applies updates in order, and needs none of that.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Op, Scatter, Value, Values};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::{Comparison, ScalarOp};

use crate::analysis::operands::{ScatterOperands, as_plain_view};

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

/// One scatter of pairs, in place of that of two destinations that are views of one array, and are mostly rewritten.
pub fn side_by_side(graph: &mut Graph, scatter: &Scatter, count: usize, operands: &[Value]) -> Option<Values> {
    let ScatterOperands { destinations: &[first, second], updates, mask, symbols } =
        ScatterOperands::of(count, operands)
    else {
        return None;
    };
    let (dims, domain) = (graph.dims(first).to_vec(), graph.dims(updates[0]).to_vec());
    let is_one_array = as_plain_view(graph, first)?.0 == as_plain_view(graph, second)?.0;
    if scatter.combiner.is_some() || !is_one_array || 2 * graph.ty(updates[0]).elements() < graph.ty(first).elements() {
        return None;
    }
    let [destination, updates] = [(&[first, second][..], &dims), (updates, &domain)].map(|(parts, dims)| {
        let columns = Vec::from_iter(parts.iter().map(|&part| graph.reshape(part, &[dims, &[1][..]].concat())));
        graph.concatenate(&columns, dims.len())
    });
    let (pairs, mut scatter) = (graph.dims(updates).to_vec(), scatter.clone());
    scatter.map.coords.push(axes_of(&pairs)[domain.len()].clone());
    let for_both =
        [mask].into_iter().chain(symbols.iter().copied()).map(|value| graph.view(value, axes_of(&domain), &pairs));
    let operands = Vec::from_iter([destination, updates].into_iter().chain(for_both));
    let written = graph.push(Op::Scatter(Arc::new(scatter)), &operands, graph.ty(destination).clone());
    Some((0..2).map(|part| graph.view(written, [&axes_of(&dims)[..], &[part.into()]].concat(), &dims)).collect())
}
