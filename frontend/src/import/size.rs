//! Limits on a whole graph, which keep the passes' counts of work and memory within 64 bits.

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Node, Op, Origin};

use crate::limits;

/// The first node that is past a limit, and which.
pub fn first_excess(graph: &Graph) -> Option<(Origin, String)> {
    let (mut pending, mut seen, mut bytes) = (vec![graph], FxHashSet::default(), 0i64);
    while let Some(graph) = pending.pop() {
        for node in graph.nodes() {
            bytes = node.results.iter().fold(bytes, |bytes, &result| bytes.saturating_add(graph.ty(result).bytes()));
            let (what, limit) = if terms(graph, node) > limits::TERMS {
                ("its terms are more than", limits::TERMS)
            } else if bytes > limits::BYTES {
                ("with it, the bytes of all tensors together are more than", limits::BYTES)
            } else {
                pending.extend(node.op.subgraphs().into_iter().filter(|&inner| seen.insert(std::ptr::from_ref(inner))));
                continue;
            };
            return Some((node.origin, format!("{what} 2^{}, which is the limit", limit.ilog2())));
        }
    }
    None
}

/// How many terms all the results of a dot, a convolution or a windowed reduction have, with empty dimensions counted as one.
fn terms(graph: &Graph, node: &Node) -> i64 {
    let operand = |number: usize| graph.dims(node.operands[number]);
    let each: Vec<i64> = match &node.op {
        Op::Dot(dot) => dot.contracting.iter().map(|pair| operand(0)[pair.0]).collect(),
        Op::Convolution(_) => operand(1)[1..].to_vec(),
        Op::ReduceWindow { window, combiner }
            if xlac_passes::as_scan(graph, window, combiner, &node.operands).is_none() =>
        {
            window.iter().map(|along| along.size).collect()
        }
        _ => return 0,
    };
    each.iter().chain(graph.dims(node.results[0])).fold(1, |count: i64, &size| count.saturating_mul(size.max(1)))
}
