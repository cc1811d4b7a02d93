//! Lets the machine estimate a `tanh` or a logistic function whose result is rounded more coarsely than the estimate errs.
//! In full these take most of the time of an activation, and of a matmul that has one as its epilogue.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use crate::analysis::operands::as_splat;
use crate::rewrite::{one, rebuild_nested};

/// The result needs simplifying.
pub fn allow(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let is_precise = precise_values(graph, tf32 && target.multiplies(DType::F32));
    let rule = |out: &mut Graph, node: &Node, operands: &[Value]| {
        let Op::Map(op) = node.op else { return None };
        let dtype = graph.dtype(node.results[0]);
        let is_coarse = dtype == DType::BF16 || dtype == DType::F32 && !is_precise[node.results[0].index()];
        let (estimate, x) = match op {
            ScalarOp::Tanh if is_coarse => (ScalarOp::RoughTanh, operands[0]),
            ScalarOp::Logistic if is_coarse || dtype == DType::F16 => (ScalarOp::RoughLogistic, operands[0]),
            ScalarOp::Div if is_coarse || dtype == DType::F16 => (ScalarOp::RoughLogistic, as_logistic(out, operands)?),
            _ => return None,
        };
        Some(one(out.map(estimate, &[x])))
    };
    rebuild_nested(graph, |region| allow(region, target, tf32), rule)
}

/// `x`, if the quotient of these two is `1 / (1 + exp(-x))`.
fn as_logistic(graph: &Graph, quotient: &[Value]) -> Option<Value> {
    let is_one = |value: Value| as_splat(graph, value).is_some_and(|scalar| scalar.to_f64() == 1.0);
    let operands_of = |value: Value, op| Some(graph.definition(value)).filter(|node| node.op == Op::Map(op));
    let terms = &operands_of(quotient[1], ScalarOp::Add).filter(|_| is_one(quotient[0]))?.operands;
    let exponential = terms[1 - terms.iter().position(|&term| is_one(term))?];
    Some(operands_of(operands_of(exponential, ScalarOp::Exp)?.operands[0], ScalarOp::Neg)?.operands[0])
}

/// For each value, whether it has any use but to be rounded to bf16 or TF32. A product keeps its factors' relative errors.
fn precise_values(graph: &Graph, tf32: bool) -> Vec<bool> {
    let mut is_precise = vec![false; graph.value_count()];
    graph.results.iter().for_each(|result| is_precise[result.index()] = true);
    for node in graph.nodes().iter().rev() {
        let needs_precision = match &node.op {
            Op::Map(ScalarOp::Convert) => graph.dtype(node.results[0]) != DType::BF16,
            Op::Map(ScalarOp::Mul) | Op::View(_) => is_precise[node.results[0].index()],
            Op::Dot(dot) => dot.exact || !tf32,
            _ => true,
        };
        node.operands.iter().for_each(|operand| is_precise[operand.index()] |= needs_precision);
    }
    is_precise
}
