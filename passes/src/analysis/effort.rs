//! How much work a region is, for choices that are made before it is fused.

use xlac_ir::graph::{Graph, Op};

/// A branch outside a kernel costs about this many launches: its condition, the test and the branch itself.
pub const LAUNCHES_OF_A_BRANCH: i64 = 3;

#[derive(Clone, Copy, Default)]
pub struct Effort {
    /// Simple operations, over all elements.
    pub operations: i64,
    /// Nodes that need all of an operand before they can start, and so end a step.
    pub reductions: i64,
    pub scatters: i64,
    pub dots: i64,
}

/// Nothing if the region has control flow, effects, or work whose cost only a later pass knows.
pub fn of(graph: &Graph) -> Option<Effort> {
    let mut effort = Effort::default();
    for node in graph.nodes() {
        let elements = |values: &[_]| graph.ty(values[0]).elements();
        let (points, each) = match &node.op {
            Op::Parameter(_) | Op::Constant(_) | Op::Splat(_) | Op::Iota(_) | Op::View(_) => continue,
            Op::Map(op) => (elements(&node.results), op.cost().into()),
            Op::Concatenate(_) => (elements(&node.results), 1),
            Op::Reduce { combiner, .. } => {
                effort.reductions += 1;
                (elements(&node.operands), combiner.cost().into())
            }
            Op::Scatter(_) => {
                effort.scatters += 1;
                (elements(&node.operands[node.results.len()..]), 1)
            }
            Op::Dot(dot) => {
                effort.dots += 1;
                let left = graph.dims(node.operands[0]);
                (elements(&node.results), dot.contracting.iter().map(|pair| left[pair.0]).product::<i64>())
            }
            _ => return None,
        };
        effort.operations = effort.operations.saturating_add(points.saturating_mul(each));
    }
    Some(effort)
}
