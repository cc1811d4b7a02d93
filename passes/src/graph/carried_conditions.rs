//! Recomputes a loop's condition where its body reads a copy of it that the loop carries along.
//!
//! Equinox's loops mask their body by such a copy. Only with the condition itself there can later passes prove that a row
//! which is done stays as it is.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Op, Value};
use xlac_ir::scalar::{Scalar, ScalarOp};

use crate::analysis::votes::Vote;
use crate::graph::simplify::{Constants, Simplifier};
use crate::rewrite::{map_regions, replay};

/// Nothing if no loop may have such a copy.
pub fn recompute(graph: &Graph, constants: Constants) -> Option<Graph> {
    has_candidate(graph).then(|| region(graph, constants))
}

fn has_candidate(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::While(inner) => candidate(inner).is_some() || has_candidate(&inner.body),
        Op::Case(branches) => branches.iter().any(|branch| has_candidate(branch)),
        _ => false,
    })
}

fn region(graph: &Graph, constants: Constants) -> Graph {
    let (mut out, parameters) = Simplifier::new(graph.types(graph.parameters()), constants);
    let results = replay(graph, &parameters, |node, operands| {
        let mut op = map_regions(&node.op, |inner| region(inner, constants)).unwrap_or_else(|| node.op.clone());
        if let Op::While(inner) = &op
            && let Some((slot, is_active)) = candidate(inner)
            && out.inline(&is_active, operands)[0] == operands[slot]
            && stays_equal(inner, slot, &is_active, constants)
        {
            op = Op::While(Arc::new(without_copy(inner, slot, &is_active, constants)));
        }
        out.graph.origin = Some(node.origin);
        out.cse(op, operands, graph.types(&node.results))
    });
    out.finish(&results)
}

/// A slot of flags that can only fall, and the graph that says which rows are active.
fn candidate(Loop { condition, body }: &Loop) -> Option<(usize, Graph)> {
    let vote = Vote::of(condition).filter(|vote| !vote.idle)?;
    let only_falls = |(&next, old): (&Value, &Value)| {
        let node = body.definition(next);
        let is_masked = node.op == Op::Map(ScalarOp::And) && node.operands.contains(old)
            || node.op == Op::Map(ScalarOp::Select) && node.operands[0] == *old;
        is_masked && body.ty(next) == condition.ty(vote.node.operands[0])
    };
    Some((body.results.iter().zip(body.parameters()).position(only_falls)?, vote.ballots()))
}

/// The step of an induction: if `slot` equals `is_active` before an iteration, it does so afterwards.
fn stays_equal(Loop { body, .. }: &Loop, slot: usize, is_active: &Graph, constants: Constants) -> bool {
    [true, false].into_iter().all(|holds| {
        let (mut proof, mut state) = Simplifier::new(body.types(body.parameters()), constants);
        let before = proof.inline(is_active, &state)[0];
        state[slot] = proof.splat(Scalar::bool(holds), body.dims(body.results[slot]));
        let next = proof.inline(body, &state);
        let flags = std::mem::replace(&mut state[slot], next[slot]);
        state[..next.len()].copy_from_slice(&next);
        let after = proof.inline(is_active, &state)[0];
        after == next[slot] || after == before && next[slot] == flags
    })
}

fn without_copy(Loop { condition, body }: &Loop, slot: usize, is_active: &Graph, constants: Constants) -> Loop {
    let (mut out, mut state) = Simplifier::new(body.types(body.parameters()), constants);
    state[slot] = out.inline(is_active, &state)[0];
    let next = out.inline(body, &state);
    Loop { condition: condition.clone(), body: out.finish(&next) }
}
