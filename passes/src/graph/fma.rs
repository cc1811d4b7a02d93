//! Contracts multiplications into FMAs, once and for the whole graph, so that every copy of a value rounds alike.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::scalar::ScalarOp;

use crate::rewrite::{dce, one, rebuild_nested};

pub fn contract(graph: &Graph) -> Graph {
    let (uses, products) = (graph.use_counts(), products(graph));
    let is_lone_product =
        |&value: &Value| uses[value.index()] == 1 && graph.definition(value).op == Op::Map(ScalarOp::Mul);
    dce(&rebuild_nested(graph, contract, |out, node, operands| {
        let Op::Map(op @ (ScalarOp::Add | ScalarOp::Sub)) = node.op else { return None };
        let dtype = graph.dtype(node.results[0]);
        let side =
            node.operands.iter().rposition(is_lone_product).filter(|_| dtype.is_float() && dtype.bits() >= 16)?;
        // Equal products must cancel, which they would not if only one were rounded.
        if products[node.operands[1 - side].index()] && !is_sum_of_squares(graph, node) {
            return None;
        }
        let factors = &out.definition(operands[side]).operands;
        let mut parts = [factors[0], factors[1], operands[1 - side]];
        if op == ScalarOp::Sub {
            let negated = if side == 0 { 2 } else { 0 };
            parts[negated] = out.map(ScalarOp::Neg, &[parts[negated]]);
        }
        Some(one(out.map(ScalarOp::Fma, &parts)))
    }))
}

/// For each value, whether its elements may be products that were only moved, selected or negated since.
fn products(graph: &Graph) -> Vec<bool> {
    use ScalarOp::{Abs, Convert, Max, Min, Mul, Neg, Select};
    let mut products = vec![false; graph.value_count()];
    for node in graph.nodes() {
        for (number, result) in node.results.iter().enumerate() {
            let is_product = |operand: &Value| graph.dtype(*operand).is_float() && products[operand.index()];
            products[result.index()] = match node.op {
                Op::Map(Mul) => true,
                Op::Map(Neg | Abs | Convert | Select | Min | Max)
                | Op::View(_)
                | Op::Concatenate(_)
                | Op::Sort { .. }
                | Op::Collective(_)
                | Op::Transfer(_) => node.operands.iter().any(is_product),
                Op::Scatter(ref scatter) if scatter.combiner.is_none() => node.operands.iter().any(is_product),
                Op::Barrier => is_product(&node.operands[number]),
                _ => false,
            };
        }
    }
    products
}

fn is_sum_of_squares(graph: &Graph, node: &Node) -> bool {
    let is_square = |&term: &Value| {
        let Node { op, operands, .. } = graph.definition(term);
        *op == Op::Map(ScalarOp::Mul) && operands[0] == operands[1]
    };
    node.op == Op::Map(ScalarOp::Add) && node.operands.iter().all(is_square)
}
