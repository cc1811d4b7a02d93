//! Recognises GELU's tanh form however its products and sums are arranged, by multiplying them out.

use std::collections::{BTreeMap, BTreeSet};

use xlac_ir::graph::{Activation, Graph, NodeId, Op, Value};
use xlac_ir::scalar::ScalarOp;

use crate::analysis::operands::as_splat;

const MAX_OPERATIONS: usize = 12;

/// Coefficients by the power of `x` and the power of the hyperbolic tangent.
type Polynomial = BTreeMap<(u32, u32), f64>;

/// The GELU of `x`, if nothing else is computed from `x` or from the steps on the way.
pub fn of(graph: &Graph, users: &[Vec<NodeId>], results: &[bool], x: Value) -> Option<Value> {
    // The program's constants were rounded to the type, and two of them are multiplied.
    let tolerance = 2f64.powi(-(graph.dtype(x).float_format()?.mantissa_bits as i32));
    let inner = Polynomial::from([((1, 0), Activation::GELU_LINEAR), ((3, 0), Activation::GELU_CUBIC)]);
    let is_close = |(found, wanted): (&f64, &f64)| (found / wanted - 1.0).abs() <= tolerance;

    let mut known = BTreeMap::from([(x, Polynomial::from([((1, 0), 1.0)]))]);
    let (mut pending, mut last) = (BTreeSet::new(), x);
    for _ in 0..MAX_OPERATIONS {
        if results[last.index()] || users[last.index()].len() > MAX_OPERATIONS {
            return None;
        }
        pending.extend(&users[last.index()]);
        let node = graph.node(pending.pop_first()?);
        let polynomial = |value: &Value| {
            known.get(value).cloned().or_else(|| Some([((0, 0), as_splat(graph, *value)?.to_f64())].into()))
        };
        let operands = node.operands.iter().map(polynomial).collect::<Option<Vec<_>>>()?;
        let result = match (&node.op, &operands[..]) {
            (Op::Map(ScalarOp::Add), [a, b]) => sum(a.clone().into_iter().chain(b.clone())),
            (Op::Map(ScalarOp::Mul), [a, b]) => {
                sum(a.iter().flat_map(|(p, a)| b.iter().map(move |(q, b)| ((p.0 + q.0, p.1 + q.1), a * b))))
            }
            (Op::Map(ScalarOp::Tanh), [a])
                if a.keys().eq(inner.keys()) && a.values().zip(inner.values()).all(is_close) =>
            {
                [((0, 1), 1.0)].into()
            }
            _ => return None,
        };
        last = node.results[0];
        if pending.is_empty() && result == [((1, 0), 0.5), ((1, 1), 0.5)].into() {
            return Some(last);
        }
        // GELU needs no higher power, and so the polynomials stay small.
        if result.keys().any(|&(power, tangents)| power > 3 || tangents > 1) {
            return None;
        }
        known.insert(last, result);
    }
    None
}

fn sum(terms: impl Iterator<Item = ((u32, u32), f64)>) -> Polynomial {
    let mut total = Polynomial::new();
    terms.for_each(|(powers, coefficient)| *total.entry(powers).or_default() += coefficient);
    total
}
