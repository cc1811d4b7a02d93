//! What is known of a float's sign, by a short look at how it is made. Any value may also be NaN.

use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::scalar::ScalarOp;

const DEPTH: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    Unknown,
    NotNegativeZero,
    /// +0 or above.
    NotNegative,
}

pub fn known_sign(graph: &Graph, value: Value) -> Known {
    // A narrower float may be held in f32, and become -0 only when it is rounded.
    if graph.dtype(value).is_float() && graph.dtype(value).bits() >= 32 {
        look(graph, value, DEPTH)
    } else {
        Known::Unknown
    }
}

fn look(graph: &Graph, value: Value, depth: u32) -> Known {
    let node = graph.definition(value);
    let operand =
        |number: usize| if depth == 0 { Known::Unknown } else { look(graph, node.operands[number], depth - 1) };
    let sum = || {
        let (a, b) = (operand(0), operand(1));
        // A sum is -0 only if all its terms are.
        a.min(b).max(a.max(b).min(Known::NotNegativeZero))
    };
    match &node.op {
        Op::Splat(number) if number.to_f64().is_sign_positive() => Known::NotNegative,
        Op::Splat(number) if number.to_f64() != 0.0 => Known::NotNegativeZero,
        Op::Map(ScalarOp::Abs | ScalarOp::Exp) => Known::NotNegative,
        Op::Map(ScalarOp::Mul) if node.operands[0] == node.operands[1] => Known::NotNegative,
        Op::Map(ScalarOp::Add) => sum(),
        Op::Reduce { combiner, .. }
            if combiner.as_binary() == Some(ScalarOp::Add) && graph.dtype(node.operands[0]) == graph.dtype(value) =>
        {
            sum()
        }
        Op::View(_) if node.operands.len() == 1 => operand(0),
        _ => Known::Unknown,
    }
}
