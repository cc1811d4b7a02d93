//! A concatenation of concatenations is one, which copies each part once. JAX joins at most 16 parts at a time.

use xlac_ir::graph::{Graph, Node, Op, Value};

use crate::graph::simplify::MAX_PARTS;

/// `node` is of the `old` graph, whose values have so many `uses`, and has these `operands` in `graph`.
pub fn flatten(graph: &mut Graph, (old, uses): (&Graph, &[u32]), node: &Node, operands: &[Value]) -> Option<Value> {
    let Op::Concatenate(dim) = node.op else { return None };
    let parts_of = |(&before, &operand): (&Value, &Value)| {
        let is_inner = old.definition(before).op == node.op && uses[before.index()] == 1;
        if is_inner { graph.definition(operand).operands.to_vec() } else { vec![operand] }
    };
    let parts: Vec<Value> = node.operands.iter().zip(operands).flat_map(parts_of).collect();
    (operands.len() + 1..=MAX_PARTS).contains(&parts.len()).then(|| graph.concatenate(&parts, dim))
}
