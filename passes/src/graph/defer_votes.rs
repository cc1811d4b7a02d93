//! Takes the votes of several iterations at once, in a loop whose rows are independent but stop together.
//!
//! `while any(error > tolerance)` without a mask refines every row until the last has converged. Here each row does a batch of
//! iterations in its registers, and notes its ballot after each. If the loop should have ended within the batch, that is done again
//! with the right length. So the results are those of the loop as it was written.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, Op, Value, Values};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, Target, TensorType};

use crate::analysis::operands::as_splat;
use crate::analysis::votes::{Vote, usual_answer};
use crate::graph::simplify::{Constants, Simplifier, simplify};
use crate::rewrite::{copy_node, either, map_regions, rebuild, replay, with_parameters};
use crate::tasks::register_loops;

/// Batches double in length, so that a short loop wastes little. The longest has a bit of a `U32` for each iteration.
const FIRST_BATCH: i128 = 4;
const LONGEST_BATCH: f64 = 32.0;

pub fn defer(graph: &Graph, target: &Target, constants: Constants) -> Graph {
    let uses = graph.use_counts();
    rebuild(graph, |out, node, operands| {
        let is_register_loop = || register_loops::rows(graph, node, &uses, target).is_ok();
        if let Op::While(inner) = &node.op
            && inner.body.nodes().iter().all(|node| node.op.subgraphs().is_empty())
            && !node.op.has_effects()
            && let Some(results) = Batches::of(out, inner, operands, constants)
                .filter(|_| !is_register_loop())
                .and_then(|batches| batches.add_to(out, target))
        {
            return Some(results);
        }
        Some(out.add(
            map_regions(&node.op, |region| defer(region, target, constants))?,
            operands,
            graph.types(&node.results),
        ))
    })
}

struct Batches {
    /// Its condition has the vote.
    inner: Loop,
    operands: Vec<Value>,
    /// The slot that held the vote's outcome and now holds its ballots, with the outcome that is usual.
    carried: Option<(usize, bool)>,
    constants: Constants,
}

fn inline(into: &mut Graph, graph: &Graph, arguments: &[Value]) -> Values {
    replay(graph, arguments, |node, operands| copy_node(into, graph, node, operands))
}

fn vote(graph: &mut Graph, ballots: Value, usual: bool) -> Value {
    graph.fold(if usual { ScalarOp::And } else { ScalarOp::Or }, ballots, &Vec::from_iter(0..graph.ty(ballots).rank()))
}

impl Batches {
    /// A vote that the body takes for the next test moves into the condition.
    fn of(out: &mut Graph, inner: &Loop, operands: &[Value], constants: Constants) -> Option<Self> {
        let (Loop { condition, body }, mut operands) = (inner, operands.to_vec());
        if Vote::of(condition).is_some() {
            return Some(Self { inner: inner.clone(), operands, carried: None, constants });
        }
        let outcome = |slot: usize| Some((slot, usual_answer(body, body.definition(body.results[slot]))?));
        let (slot, usual) =
            (0..body.results.len()).filter(|&slot| body.dims(body.results[slot]).is_empty()).find_map(outcome)?;
        let mut body = body.clone();
        body.results[slot] = body.definition(body.results[slot]).operands[0];
        operands[slot] = out.broadcast(operands[slot], body.dims(body.results[slot]), &[]);
        let [condition, body] = [condition, &body].map(|old| {
            let (mut new, mut state) = with_parameters(out.types(&operands));
            new.origin = out.origin;
            state[slot] = vote(&mut new, state[slot], usual);
            new.results = inline(&mut new, old, &state).into_vec();
            simplify(&new, constants)
        });
        Some(Self { inner: Loop { condition, body }, operands, carried: Some((slot, usual)), constants })
    }

    /// The loop `while condition { a batch; if it went too far, discard it }`, if a batch is a register loop.
    fn add_to(&self, out: &mut Graph, target: &Target) -> Option<Values> {
        let (count, batch) = (self.inner.body.results.len(), self.batch()?);
        let all = [&[out.splat(Scalar::from_int(DType::U32, FIRST_BATCH), &[])], &self.operands[..]].concat();
        let (mut condition, parameters) = with_parameters(out.types(&all));
        condition.results = inline(&mut condition, &self.inner.condition, &parameters[1..]).into_vec();

        let (mut body, parameters) = with_parameters(out.types(&all));
        body.origin = out.origin;
        let (length, before, types) = (parameters[0], &parameters[1..], batch.body.types(&batch.body.results));
        let start = [0, 1].map(|slot| body.splat(Scalar::zero(DType::U32), &types[slot].dims));
        let after = body.add(Op::While(Arc::new(batch)), &[&start, before, &[length]].concat(), types);
        // The first clear bit is of the iteration after which all rows were idle.
        let ballots = body.fold(ScalarOp::Or, after[1], &Vec::from_iter(0..body.ty(after[1]).rank()));
        let [one, longest] = [1.0, LONGEST_BATCH].map(|number| body.splat_like(number, length));
        let carried_up = body.map(ScalarOp::Add, &[ballots, one]);
        let up_to_it = body.map(ScalarOp::Xor, &[ballots, carried_up]);
        let needed = body.map(ScalarOp::Popcount, &[up_to_it]);
        let (is_too_long, doubled) = (
            body.map(ScalarOp::Compare(Comparison::Lt), &[needed, after[0]]),
            body.map(ScalarOp::Add, &[length, length]),
        );
        let longer = body.map(ScalarOp::Min, &[doubled, longest]);
        let next_length = body.map(ScalarOp::Select, &[is_too_long, needed, longer]);
        let state = either(&mut body, is_too_long, [&after[2..], before]);
        body.results = [&[next_length], &state[..]].concat();
        let inner: &Node = body.definition(after[0]);
        register_loops::rows(&body, inner, &body.use_counts(), target).ok().filter(|&rows| rows > 1)?;

        let types = body.types(&body.results);
        let mut results = Values::from(&out.add(Op::While(Arc::new(Loop { condition, body })), &all, types)[1..=count]);
        self.carried.into_iter().for_each(|(slot, usual)| results[slot] = vote(out, results[slot], usual));
        Some(results)
    }

    /// The state of a batch is its count of iterations, the bits of each row's ballots, and the loop's own. Its last operand is its length.
    fn batch(&self) -> Option<Loop> {
        let Loop { condition, body } = &self.inner;
        let (vote, scalar) = (Vote::of(condition)?, TensorType::new(DType::U32, &[]));
        let bits = condition.ty(vote.node.operands[0]).with_dtype(DType::U32);
        let types = [vec![scalar.clone(), bits.clone()], body.types(body.parameters()), vec![scalar]].concat();
        let (own, last) = (2..types.len() - 1, types.len() - 1);
        let [with_none, with_some] = [vote.idle, !vote.idle].map(|outcome| {
            let (mut test, state) = Simplifier::new(types.clone(), self.constants);
            let assumed = test.inline(&vote.outcome(), &state[own.clone()])[0];
            test.assume(assumed, outcome);
            let goes_on = test.inline(condition, &state[own.clone()])[0];
            let is_within = test.graph.map(ScalarOp::Compare(Comparison::Lt), &[state[0], state[last]]);
            let both = test.map(ScalarOp::And, &[is_within, goes_on]);
            test.finish(&[both])
        });
        as_splat(&with_none, with_none.results[0]).filter(|goes_on| !goes_on.is_true())?;

        let (mut step, mut state) = with_parameters(types);
        let next = inline(&mut step, body, &state[own.clone()]);
        state[2..2 + next.len()].copy_from_slice(&next);
        let ballots = inline(&mut step, &vote.ballots(), &state[own])[0];
        let is_active = if vote.idle { step.map(ScalarOp::Not, &[ballots]) } else { ballots };
        let (one, none) = (step.splat_like(1.0, state[0]), step.splat_like(0.0, state[1]));
        let bit = step.map(ScalarOp::ShiftLeft, &[one, state[0]]);
        let bit = step.broadcast(bit, &bits.dims, &[]);
        let bit = step.map(ScalarOp::Select, &[is_active, bit, none]);
        step.results =
            [&[step.map(ScalarOp::Add, &[state[0], one]), step.map(ScalarOp::Or, &[state[1], bit])], &next[..]]
                .concat();
        Some(Loop { condition: with_some, body: step })
    }
}
