//! Which 16-bit floats must be rounded, rather than kept in f32 on their way to the next operation.
//!
//! The choice is made for the value, not for each use, so that a value has one result wherever it is computed.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::scalar::ScalarOp;

use crate::analysis::storage::position;

/// A value is rounded when it is stored, or when any user could tell the difference: `x == max(x)` must hold.
pub fn rounded(graph: &Graph, stored: &[bool]) -> Vec<bool> {
    let mut rounded = stored.to_vec();
    graph.results.iter().for_each(|result| rounded[result.index()] = true);
    for node in graph.nodes().iter().rev() {
        let only_moves = matches!(node.op, Op::View(_) | Op::Concatenate(_) | Op::Map(ScalarOp::Select));
        if if only_moves { rounded[node.results[0].index()] } else { !is_smooth(node) } {
            node.operands.iter().for_each(|operand| rounded[operand.index()] = true);
        }
    }
    rounded
}

/// Each converted integer less something. Rounded as the program has it, such a weight can be expanded in 16-bit arithmetic.
pub fn zero_point_differences(graph: &Graph) -> impl Iterator<Item = Value> {
    let is_integer = |value: Value| {
        let node = graph.definition(position(graph, value).0);
        node.op == Op::Map(ScalarOp::Convert) && graph.dtype(node.operands[0]).is_integer()
    };
    let differences =
        graph.nodes().iter().filter(move |node| node.op == Op::Map(ScalarOp::Sub) && is_integer(node.operands[0]));
    differences.map(|node| node.results[0])
}

/// Whether more precise operands only make the result more precise.
fn is_smooth(node: &Node) -> bool {
    use ScalarOp::*;
    match &node.op {
        Op::Map(Convert | Bitcast | Floor | Ceil | RoundEven | RoundAway | Sign | Rem | ReducePrecision { .. }) => {
            false
        }
        Op::Map(op) => !op.is_predicate(),
        Op::Reduce { combiner, .. } => combiner.as_binary() == Some(Add),
        _ => false,
    }
}
