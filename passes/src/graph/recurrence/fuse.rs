//! Loop fusion: two independent loops of thin matmuls with one trip count become one, whose halves a GPU runs side by side.
//!
//! The two directions of a bidirectional layer are such a pair.

use std::collections::VecDeque;
use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Loop, Node, Op, Value, Values};

use super::is_thin;
use crate::analysis::induction::trip_count;
use crate::rewrite::{copy_node, replay, with_parameters};

/// Nothing if no loops are fused.
pub fn fuse(graph: &Graph, target: &Target) -> Option<Graph> {
    let trips = |node: &Node| thin_trips(graph, node, target);
    graph.nodes().iter().filter_map(trips).nth(1).filter(|_| !graph.has_effects())?;
    let (mut out, parameters) = with_parameters(graph.types(graph.parameters()));
    let mut copies = vec![None; graph.value_count()];
    graph.parameters().iter().zip(parameters).for_each(|(old, new)| copies[old.index()] = Some(new));
    let mut nodes: VecDeque<&Node> = graph.nodes().iter().filter(|node| !matches!(node.op, Op::Parameter(_))).collect();
    // A loop waits for a partner, and so does all that needs its results.
    let (mut first, mut waiting, mut changed) = (None::<(&Node, Values)>, Vec::new(), false);
    while !nodes.is_empty() || first.is_some() {
        let ready = nodes.pop_front().map(|node| {
            (node, node.operands.iter().map(|operand| copies[operand.index()]).collect::<Option<Values>>())
        });
        let (olds, news): (Values, Values) = match (ready, first.take()) {
            (Some((node, None)), held) => {
                waiting.push(node);
                first = held;
                continue;
            }
            (Some((node, Some(operands))), None) if trips(node).is_some() => {
                first = Some((node, operands));
                continue;
            }
            (Some((node, Some(operands))), Some((partner, its))) if trips(node) == trips(partner) => {
                (out.origin, changed) = (Some(partner.origin), true);
                (
                    [&partner.results[..], &node.results].concat().into(),
                    side_by_side(&mut out, [(partner, &its), (node, &operands)]),
                )
            }
            (Some((node, Some(operands))), held) => {
                first = held;
                (node.results.clone(), copy_node(&mut out, graph, node, &operands))
            }
            (None, held) => {
                held.map(|(node, operands)| (node.results.clone(), copy_node(&mut out, graph, node, &operands)))?
            }
        };
        olds.iter().zip(news).for_each(|(old, new)| copies[old.index()] = Some(new));
        if first.is_none() {
            waiting.drain(..).rev().for_each(|node| nodes.push_front(node));
        }
    }
    out.results = graph.results.iter().map(|result| copies[result.index()]).collect::<Option<_>>()?;
    changed.then_some(out)
}

/// The trip count of a loop whose body has thin matmuls and no control flow.
fn thin_trips(graph: &Graph, node: &Node, target: &Target) -> Option<i64> {
    let Op::While(inner) = &node.op else { return None };
    let thin =
        |node: &Node| if let Op::Dot(dot) = &node.op { Some(is_thin(&inner.body, node, dot, target)) } else { None };
    let are_thin = inner.body.nodes().iter().filter_map(thin).min()?;
    trip_count(graph, inner, &node.operands)
        .filter(|_| are_thin && inner.body.nodes().iter().all(|node| node.op.subgraphs().is_empty()))
}

/// The state of the first loop and of the second are followed by their invariants.
fn side_by_side(out: &mut Graph, loops: [(&Node, &[Value]); 2]) -> Values {
    let [(first, first_invariants), (second, second_invariants)] =
        loops.map(|(node, operands)| operands.split_at(node.results.len()));
    let (all, count) = ([first, second, first_invariants, second_invariants].concat(), first.len() + second.len());
    let own = |parameters: &[Value]| {
        let (state, invariants) =
            (parameters[..count].split_at(first.len()), parameters[count..].split_at(first_invariants.len()));
        [[state.0, invariants.0].concat(), [state.1, invariants.1].concat()]
    };
    let [graphs, other_graphs] = loops.map(|(node, _)| node.op.subgraphs());
    let (mut condition, parameters) = with_parameters(out.types(&all));
    condition.results =
        replay(graphs[0], &own(&parameters)[0], |node, x| copy_node(&mut condition, graphs[0], node, x)).into_vec();

    // The bodies take turns at each matmul, so that those are neighbours in the plan.
    let ((mut body, parameters), bodies) = (with_parameters(out.types(&all)), [graphs[1], other_graphs[1]]);
    let mut copies = bodies.map(|old| vec![Value(u32::MAX); old.value_count()]);
    let turns = |side: usize| {
        bodies[side]
            .nodes()
            .split_inclusive(|node| matches!(node.op, Op::Dot(_)))
            .enumerate()
            .map(move |(turn, nodes)| (turn, side, nodes))
    };
    let mut turns: Vec<_> = turns(0).chain(turns(1)).collect();
    turns.sort_by_key(|turn| turn.0);
    let arguments = own(&parameters);
    for (side, node) in turns.into_iter().flat_map(|(_, side, nodes)| nodes.iter().map(move |node| (side, node))) {
        let operands: Values = node.operands.iter().map(|operand| copies[side][operand.index()]).collect();
        let news = match node.op {
            Op::Parameter(number) => arguments[side][number as usize..][..1].into(),
            _ => copy_node(&mut body, bodies[side], node, &operands),
        };
        node.results.iter().zip(news).for_each(|(old, new)| copies[side][old.index()] = new);
    }
    body.results = bodies
        .iter()
        .zip(&copies)
        .flat_map(|(old, copies)| old.results.iter().map(|result| copies[result.index()]))
        .collect();
    out.add(Op::While(Arc::new(Loop { condition, body })), &all, out.types(&all[..count]))
}
