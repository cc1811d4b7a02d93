//! Transposes the weights that a loop multiplies by, once, into the layout that tensor cores read directly.
//!
//! With TF32 they take only operands whose contracted dimension is the fastest. For any other, a library falls back to
//! slower instructions in every iteration.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Loop, Node, Op, Value, Values};
use xlac_ir::index::axes_of;

use crate::analysis::operands::as_plain_view;
use crate::analysis::storage::fastest_dim;
use crate::rewrite::{copy_node, map_regions, pass_invariant, rebuild, rebuild_body};

/// Larger weights are read from memory in every iteration, whatever their layout, and a copy would be costly.
const MAX_TRANSPOSED: i64 = 32 << 20;

pub fn transpose_weights(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| {
        let (mut op, mut operands) = (map_regions(&node.op, transpose_weights)?, operands.to_vec());
        if let Op::While(inner) = &op {
            op = Op::While(Arc::new(transpose_in(out, inner, &mut operands)));
        }
        Some(out.add(op, &operands, graph.types(&node.results)))
    })
}

/// Appends the transposed weights, which it builds in `out`, to the loop's `operands`.
fn transpose_in(out: &mut Graph, inner: &Loop, operands: &mut Vec<Value>) -> Loop {
    let source = &inner.body;
    rebuild_body(&inner.condition, source, |new, node, inputs| {
        let mut inputs = Values::from(inputs);
        for (side, input) in inputs.iter_mut().enumerate() {
            let Some(order) = better_order(source, node, side) else { continue };
            let weights = node.operands[side];
            let (stored, coords) = as_plain_view(source, weights)
                .map_or((weights, axes_of(source.dims(weights))), |(stored, map)| (stored, map.coords.clone()));
            let Op::Parameter(slot) = source.definition(stored).op else { continue };
            if slot as usize >= source.results.len() {
                let outside = out.view(operands[slot as usize], coords, source.dims(weights));
                let transposed = out.transpose(outside, &order);
                let transposed = pass_invariant(out, transposed, operands, new);
                *input = new.body.broadcast(transposed, source.dims(weights), &order);
            }
        }
        copy_node(&mut new.body, source, node, &inputs)
    })
}

/// If `node` is a TF32 matmul whose operand on `side` has a free dimension fastest: its dimensions with those last
/// that are contracted.
fn better_order(body: &Graph, node: &Node, side: usize) -> Option<Vec<usize>> {
    let Op::Dot(dot) = &node.op else { return None };
    let ty = body.ty(node.operands[side]);
    let free = dot.free_dims(side, ty.rank());
    let is_slow = fastest_dim(body, node.operands[side]).is_some_and(|dim| free.contains(&dim));
    let own = |pair: &(usize, usize)| [pair.0, pair.1][side];
    let order = dot.batch.iter().map(own).chain(free).chain(dot.contracting.iter().map(own));
    (ty.dtype == DType::F32 && !dot.exact && is_slow && ty.bytes() <= MAX_TRANSPOSED).then(|| order.collect())
}
