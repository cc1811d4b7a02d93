//! An [attempt](crate::graph::speculate) as an ordinary loop, which may then be a parallel region: each vote in its body has its usual
//! answer, and a further slot of the state notes the rows that disagree.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, NodeId, Op, Value, Values};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::axes::{Axis, Frame};
use crate::analysis::induction::is_bounded;
use crate::analysis::votes::{Vote, usual_answer};
use crate::graph::simplify::{Constants, Simplifier};
use crate::rewrite::{dce, one, replay, with_parameters};

/// The slots before the loop's own: whether a row has disagreed, and whether it was active in the iteration before.
const NEW_SLOTS: usize = 2;

pub struct Guess {
    rows: i64,
    /// It has the new slots, but leaves them as they are. A row may stop only if it could in this loop.
    pub untested: Loop,
    pub tested: Loop,
}

/// Whether the loops within `op` end, whatever wrong values a guess gives them.
fn always_ends(op: &Op) -> bool {
    let within = |graph: &Graph| graph.nodes().iter().all(|node| always_ends(&node.op));
    !matches!(op, Op::While(inner) if !is_bounded(inner)) && op.subgraphs().into_iter().all(within)
}

impl Guess {
    /// Nothing if the body of the loop `id` has no vote among the rows along `axis`.
    pub fn new(frame: &Frame, id: NodeId, axis: Axis, constants: Constants) -> Option<Self> {
        let (node, [condition, body]) = (frame.graph.node(id), frame.nested(id)) else { return None };
        let vote_at = |node: &Node| usual_answer(body.graph, node).zip(body.dim(*node.operands.first()?, Some(axis)));
        body.graph.nodes().iter().find_map(vote_at).filter(|_| always_ends(&node.op))?;
        let flags = TensorType::new(DType::Bool, &[axis.extent]);
        let types = [vec![flags; NEW_SLOTS], body.graph.types(body.graph.parameters())].concat();

        let ((mut out, slots), mut objections) = (Simplifier::new(types.clone(), constants), Vec::new());
        let next = replay(body.graph, &slots[NEW_SLOTS..], |node, operands| {
            out.graph.origin = Some(node.origin);
            let Some((usual, dim)) = vote_at(node) else {
                return out.add(node.op.clone(), operands, body.graph.types(&node.results));
            };
            objections.push(rows_that_differ(&mut out, operands[0], usual, dim));
            one(out.splat(Scalar::bool(usual), body.graph.dims(node.results[0])))
        });
        let disagrees = objections.into_iter().reduce(|a, b| out.map(ScalarOp::Or, &[a, b]))?;
        let copy = |graph: &Graph, results: &[Value]| {
            let mut graph = graph.clone();
            graph.results = results.to_vec();
            dce(&graph)
        };
        let (mut test, parameters) = Simplifier::new(types.clone(), constants);
        let goes_on = test.inline(condition.graph, &parameters[NEW_SLOTS..]);
        let untested =
            Loop { condition: test.finish(&goes_on), body: copy(&out.graph, &[&slots[..NEW_SLOTS], &next].concat()) };

        let Some(vote) = Vote::of(condition.graph) else {
            let failed = out.map(ScalarOp::Or, &[slots[0], disagrees]);
            let body = out.finish(&[&[failed, slots[1]], &next[..]].concat());
            return Some(Self {
                rows: axis.extent,
                tested: Loop { condition: untested.condition.clone(), body },
                untested,
            });
        };
        // An idle row goes on voting while others are active. One more iteration shows how, unless that depends on a shared slot.
        let (read, own) = (copy(&out.graph, &[disagrees]), &body.graph.parameters()[..next.len()]);
        let (uses, mut state) = (read.use_counts(), own.iter().zip(&read.parameters()[NEW_SLOTS..]));
        let is_shared = |(&old, new): (&Value, &Value)| uses[new.index()] > 0 && body.dim(old, Some(axis)).is_none();
        if vote.idle || condition.graph.dims(vote.node.operands[0]) != [axis.extent] || state.any(is_shared) {
            return None;
        }
        let is_active = out.inline(&vote.ballots(), &slots[NEW_SLOTS..])[0];
        let is_needed = out.map(ScalarOp::Or, &[is_active, slots[1]]);
        let counts = out.map(ScalarOp::And, &[disagrees, is_needed]);
        let failed = out.map(ScalarOp::Or, &[slots[0], counts]);
        let body = out.finish(&[&[failed, is_active], &next[..]].concat());

        let (mut test, slots) = Simplifier::new(types, constants);
        let goes_on = replay(condition.graph, &slots[NEW_SLOTS..], |node, operands| {
            let mut operands = Values::from(operands);
            if std::ptr::eq(node, vote.node) {
                operands[0] = test.map(ScalarOp::Or, &[operands[0], slots[1]]);
            }
            test.add(node.op.clone(), &operands, condition.graph.types(&node.results))
        });
        Some(Self { rows: axis.extent, untested, tested: Loop { condition: test.finish(&goes_on), body } })
    }

    /// Adds `inner`, one of the two loops. Gives the state, of which only the `observed` slots have moved on, and then the flags.
    pub fn add(&self, out: &mut Graph, inner: &Loop, operands: &[Value], observed: &[bool]) -> Values {
        let start = [false, true].map(|holds| out.splat(Scalar::bool(holds), &[self.rows]));
        let types = inner.body.types(&inner.body.results);
        let finals = out.add(Op::While(Arc::new(inner.clone())), &[&start, operands].concat(), types);
        let slot =
            |(slot, &is_observed): (usize, &bool)| if is_observed { finals[NEW_SLOTS + slot] } else { operands[slot] };
        observed.iter().enumerate().map(slot).chain([finals[0]]).collect()
    }

    /// A graph of only that loop, which is its last node.
    pub fn alone(&self, inner: &Loop, observed: &[bool]) -> Graph {
        let (mut graph, operands) = with_parameters(inner.body.types(&inner.body.parameters()[NEW_SLOTS..]));
        graph.results = self.add(&mut graph, inner, &operands, observed).into_vec();
        graph
    }
}

/// For each row, whether any of its `ballots` is not the `usual` one.
fn rows_that_differ(out: &mut Simplifier, ballots: Value, usual: bool, dim: usize) -> Value {
    let differ = if usual { out.map(ScalarOp::Not, &[ballots]) } else { ballots };
    let others = Vec::from_iter((0..out.graph.ty(ballots).rank()).filter(|&other| other != dim));
    if others.is_empty() { differ } else { out.graph.fold(ScalarOp::Or, differ, &others) }
}
