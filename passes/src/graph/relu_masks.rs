//! Takes the mask of a ReLU's gradient from its result: `x > 0` becomes `max(x, 0) > 0`. The next layer's gradient keeps
//! that result anyway, so `x` need not be kept too.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use crate::analysis::operands::{as_plain_view, as_splat};
use crate::rewrite::{one, rebuild_nested};

pub fn from_results(graph: &Graph) -> Graph {
    let beside_zero = |node: &Node, op: ScalarOp| match node.operands[..] {
        [x, zero] if node.op == Op::Map(op) && as_splat(graph, zero) == Some(Scalar::zero(graph.dtype(x))) => Some(x),
        _ => None,
    };
    let (uses, mut results) = (graph.use_counts(), FxHashMap::default());
    rebuild_nested(graph, from_results, |out, node, operands| {
        if let Some(x) = beside_zero(node, ScalarOp::Max) {
            return Some(one(*results.entry(x).or_insert_with(|| out.map(ScalarOp::Max, operands))));
        }
        let above = ScalarOp::Compare(Comparison::Gt);
        let x = beside_zero(node, above).filter(|&x| !follows_kept_value(graph, x, &uses))?;
        Some(one(out.map(above, &[*results.get(&x)?, operands[1]])))
    })
}

/// Whether `value` is element-wise work on one tensor that has other uses, as the input of a normalisation has. The
/// gradient then loads that tensor anyway.
fn follows_kept_value(graph: &Graph, mut value: Value, uses: &[u32]) -> bool {
    let is_whole = |operand: &&Value| {
        let source = as_plain_view(graph, **operand).map_or(**operand, |(source, _)| source);
        as_splat(graph, source).is_none() && graph.ty(source).elements() >= graph.ty(**operand).elements()
    };
    loop {
        let node = graph.definition(value);
        let mut whole = node.operands.iter().filter(is_whole);
        let (Op::Map(_) | Op::View(_), Some(&source), None) = (&node.op, whole.next(), whole.next()) else {
            return false;
        };
        if uses[source.index()] > 1 {
            return true;
        }
        value = source;
    }
}
