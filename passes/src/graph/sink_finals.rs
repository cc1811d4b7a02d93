//! Computes after a loop what only its last iteration need compute: state that no iteration reads, and that follows from the rest.
//!
//! An integrator that carries `value_and_grad` along is an example. Its steps use only the gradient.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Loop, Node, Op, Value, Values};

use crate::analysis::induction::trip_count;
use crate::rewrite::{copy_node, map_regions, rebuild};

/// Nothing if no loop has such state. Dead code elimination then removes it from the loop.
pub fn sink(graph: &Graph) -> Option<Graph> {
    has_unread_state(graph).then(|| region(graph))
}

fn has_unread_state(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::While(inner) => unread(inner).contains(&true) || has_unread_state(&inner.body),
        Op::Case(branches) => branches.iter().any(|branch| has_unread_state(branch)),
        _ => false,
    })
}

fn unread(Loop { condition, body }: &Loop) -> Vec<bool> {
    let uses = [condition, body].map(|graph| (graph.parameters(), graph.use_counts()));
    (0..body.results.len())
        .map(|slot| uses.iter().all(|(parameters, uses)| uses[parameters[slot].index()] == 0))
        .collect()
}

fn region(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| {
        let mut results = out.add(map_regions(&node.op, region)?, operands, graph.types(&node.results));
        if let Op::While(inner) = &node.op
            && trip_count(graph, inner, &node.operands).is_some_and(|trips| trips > 1)
        {
            recompute(out, inner, operands, &mut results);
        }
        Some(results)
    })
}

/// Replays the body on the loop's `results` and invariants, as far as that goes without the state before the last iteration.
fn recompute(out: &mut Graph, inner: &Loop, operands: &[Value], results: &mut Values) {
    let (body, unread) = (&inner.body, unread(inner));
    let invariants = body.parameters().iter().zip(operands).skip(results.len());
    let finals =
        body.results.iter().zip(results.iter()).zip(&unread).filter(|(_, unread)| !**unread).map(|(pair, _)| pair);
    let mut known: FxHashMap<Value, Value> =
        invariants.chain(finals).map(|(&inside, &outside)| (inside, outside)).collect();
    let is_plain = |node: &&Node| !matches!(node.op, Op::Parameter(_)) && !node.op.has_effects();
    for node in body.nodes().iter().filter(is_plain) {
        if let Some(operands) =
            node.operands.iter().map(|operand| known.get(operand).copied()).collect::<Option<Values>>()
        {
            for (&inside, outside) in node.results.iter().zip(copy_node(out, body, node, &operands)) {
                known.entry(inside).or_insert(outside);
            }
        }
    }
    for (result, next) in
        results.iter_mut().zip(&body.results).zip(unread).filter_map(|(pair, unread)| unread.then_some(pair))
    {
        *result = known.get(next).copied().unwrap_or(*result);
    }
}
