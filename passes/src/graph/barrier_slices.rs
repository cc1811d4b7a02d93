//! Takes a dynamic slice after an optimisation barrier and not before it, where it would be copied.
//!
//! In a scan over layers under `jax.checkpoint`, each layer's weights pass a barrier.

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Node, Op, Value, Values};

use crate::analysis::operands::as_dynamic_slice;
use crate::analysis::storage::updated_in_place;
use crate::rewrite::{any_node, rebuild_nested};

/// Nothing if there is no barrier.
pub fn sink(graph: &Graph, target: &Target) -> Option<Graph> {
    any_node(graph, &|_, node| node.op == Op::Barrier).then(|| region(graph, target))
}

fn region(graph: &Graph, target: &Target) -> Graph {
    let updated = updated_in_place(graph);
    // Another source could be freed, or never stored, once it is sliced.
    let sinks = |operand: Value| {
        as_dynamic_slice(graph, operand).is_some_and(|(source, ..)| {
            matches!(graph.definition(source).op, Op::Parameter(_)) && !updated.contains(&source)
        }) && target.is_slow_to_copy(graph.ty(operand).bytes())
    };
    let rule = |out: &mut Graph, node: &Node, operands: &[Value]| {
        if node.op != Op::Barrier {
            return None;
        }
        let slice = |(&old, &new): (&Value, &Value)| sinks(old).then(|| out.definition(new).clone());
        let slices: Vec<Option<Node>> = node.operands.iter().zip(operands).map(slice).collect();
        let passed =
            |(slice, &operand): (&Option<Node>, &Value)| slice.as_ref().map_or(operand, |slice| slice.operands[0]);
        let passed: Values = slices.iter().zip(operands).map(passed).collect();
        let mut results = out.add(Op::Barrier, &passed, out.types(&passed));
        for (result, slice) in results.iter_mut().zip(slices) {
            if let Some(mut slice) = slice {
                slice.operands[0] = *result;
                *result = out.push(slice.op, &slice.operands, out.ty(slice.results[0]).clone());
            }
        }
        Some(results)
    };
    rebuild_nested(graph, |inner| region(inner, target), rule)
}
