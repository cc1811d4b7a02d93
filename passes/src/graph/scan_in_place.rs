//! Has a scan that maps each slice of a stack to the same slice, with a few elements changed, carry the stack instead.
//! `nested-updates` then changes only those elements.
//!
//! Decoding with a scan over layers has that form: the KV cache goes in as `xs`, and comes out as `ys`.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, Op, Value};

use super::nested_updates::NestedUpdate;
use crate::analysis::stacking::stackings;
use crate::rewrite::{any_node, copy_node, map_regions, rebuild, replay, with_parameters};

/// Nothing if no loop has that form.
pub fn carry_stacks(graph: &Graph) -> Option<Graph> {
    let has_stacks = |graph: &Graph, node: &Node| matches!(&node.op, Op::While(inner) if !stacks(graph, inner, &node.operands).is_empty());
    any_node(graph, &has_stacks).then(|| region(graph))
}

fn region(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| {
        let (mut op, mut operands) = (map_regions(&node.op, region)?, operands.to_vec());
        if let Op::While(inner) = &mut op {
            let (mut body, mut arguments) = with_parameters(out.types(&operands));
            for (input, output) in stacks(out, inner, &operands) {
                (operands[output], arguments[input]) = (operands[input], arguments[output]);
            }
            let old = &inner.body;
            body.results =
                replay(old, &arguments, |node, operands| copy_node(&mut body, old, node, operands)).into_vec();
            Arc::make_mut(inner).body = body;
        }
        Some(out.add(op, &operands, graph.types(&node.results)))
    })
}

/// The slots of each `xs` and `ys` for which the body has `ys = put(ys, update(take(xs, i)), i)`, and no other use of either.
fn stacks(graph: &Graph, inner: &Loop, operands: &[Value]) -> Vec<(usize, usize)> {
    let (body, uses) = (&inner.body, inner.body.use_counts());
    let with_input = |output: usize| {
        let stack = body.results[output];
        let source = NestedUpdate::of(body, body.definition(stack), &uses)?.source;
        let Op::Parameter(input) = body.definition(source).op else { return None };
        let is_invariant = input as usize >= body.results.len();
        (is_invariant && uses[source.index()] == 1 && body.ty(source) == body.ty(stack))
            .then_some((input as usize, output))
    };
    let stackings = stackings(graph, inner, operands);
    (0..stackings.len()).filter(|&output| stackings[output].is_some()).filter_map(with_input).collect()
}
