//! Gives each in-place update its own copy of a constant destination: filling a buffer is cheaper than copying one.

use xlac_ir::graph::{Graph, Op, Values};

use crate::analysis::operands::as_splat;
use crate::rewrite::{map_regions, rebuild};

pub fn unshare_fills(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| {
        let op = map_regions(&node.op, unshare_fills).unwrap_or_else(|| node.op.clone());
        let mut operands = Values::from(operands);
        let updated =
            if matches!(op, Op::While(_) | Op::Scatter(_) | Op::Transfer(_)) { node.results.len() } else { 0 };
        for operand in &mut operands[..updated] {
            if let Some(value) = as_splat(out, *operand) {
                *operand = out.push(Op::Splat(value), &[], out.ty(*operand).clone());
            }
        }
        Some(out.add(op, &operands, graph.types(&node.results)))
    })
}
