//! Lets the rows of a batched loop run apart although they now and then depend on each other, or on the host.
//!
//! Libraries ask whether *any* row has met an error or needs a special step, and the answer is nearly always no. An attempt
//! assumes so, and runs as a register loop or, by `parallel/guess.rs`, as a parallel region. If a row finds otherwise, the attempt is discarded, the loop as it was written
//! does some iterations, and another attempt follows. Errors and callbacks therefore happen exactly as before.

use std::sync::Arc;

use xlac_ir::graph::{Attempt, Graph, Loop, Node, Op, Value, Values};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, Execution, Target, TensorType};

use crate::analysis::induction::is_bounded;
use crate::analysis::votes::usual_answer;
use crate::rewrite::{copy_node, either, map_regions, rebuild, replay, with_parameters};
use crate::tasks::register_loops;

/// After each failed attempt the written loop does this many times more iterations, so that there are few attempts.
const BACKOFF: f64 = 16.0;
const MAX_STRETCH: f64 = (1 << 26) as f64;

pub fn speculate(graph: &Graph, target: &Target) -> Graph {
    let uses = graph.use_counts();
    rebuild(graph, |out, node, operands| {
        if let Some((attempt, rows)) = attempt_at(graph, node, &uses, target) {
            let inner = attempt.inner.clone();
            let types = [graph.types(&node.results), vec![TensorType::new(DType::Bool, &[rows])]].concat();
            return Some(retry(out, &inner, operands, 0, |body, state| {
                body.add(Op::Attempt(Arc::new(attempt)), state, types)
            }));
        }
        Some(out.add(map_regions(&node.op, |region| speculate(region, target))?, operands, graph.types(&node.results)))
    })
}

/// The attempt to make in place of `node`, and its rows.
pub fn attempt_at(graph: &Graph, node: &Node, uses: &[u32], target: &Target) -> Option<(Attempt, i64)> {
    let Op::While(inner) = &node.op else { return None };
    let observed = node.results.iter().map(|result| uses[result.index()] > 0).collect();
    let attempt =
        (might_guess(node) && !waits_for_a_vote(inner)).then(|| Attempt { inner: inner.clone(), observed })?;
    let rows = rows_of(graph.types(&node.operands), &attempt, target)?;
    repays(rows, target).then_some((attempt, rows))
}

/// A CPU's launches cost little, and skip the branches that no row takes. There an attempt gains only once it has a vector of
/// rows for each core.
pub fn repays(rows: i64, target: &Target) -> bool {
    target.execution != Execution::Cpu || rows >= i64::from(target.cores * target.vector_bytes / 4)
}

pub fn might_guess(node: &Node) -> bool {
    let within =
        |graph: &Graph| graph.nodes().iter().any(|node| usual_answer(graph, node).is_some() || might_guess(node));
    node.op.has_effects() || node.op.subgraphs().into_iter().any(within)
}

/// Whether the loop goes on until a vote in its body has an unusual answer, as one that stops early does. Every attempt would fail.
fn waits_for_a_vote(inner @ Loop { condition, body }: &Loop) -> bool {
    // The scalars that follow from a vote.
    let mut follows = vec![false; body.value_count()];
    for node in body.nodes() {
        let is_vote = usual_answer(body, node).is_some();
        for &result in node.results.iter().filter(|&&result| body.ty(result).elements() == 1) {
            follows[result.index()] = is_vote || node.operands.iter().any(|operand| follows[operand.index()]);
        }
    }
    let (read, mut slots) = (condition.use_counts(), body.results.iter().zip(condition.parameters()));
    !is_bounded(inner) && slots.any(|(next, tested)| follows[next.index()] && read[tested.index()] > 0)
}

/// Lowers the attempt on operands of which nothing is known, as they will be within [`retry`].
fn rows_of(operands: Vec<TensorType>, attempt: &Attempt, target: &Target) -> Option<i64> {
    let (mut trial, parameters) = with_parameters(operands);
    let types = trial.types(&parameters[..attempt.observed.len()]);
    trial.add(Op::While(attempt.inner.clone()), &parameters, types);
    let rows = register_loops::rows_with_guesses(&trial, trial.nodes().last()?, attempt, target);
    rows.inspect_err(|reason| tracing::debug!(%reason, "no attempt")).ok()?
}

/// The loop `while !done { a stretch of the written loop; attempt }`, whose first stretch has `first` iterations. `attempt` adds one
/// to a graph, and gives its final state and then each row's flag for having given up.
pub fn retry(
    out: &mut Graph,
    inner: &Loop,
    operands: &[Value],
    first: i32,
    attempt: impl FnOnce(&mut Graph, &[Value]) -> Values,
) -> Values {
    let count = inner.body.results.len();
    let start = [out.splat(Scalar::bool(true), &[]), out.splat(Scalar::from_int(DType::I32, first.into()), &[])];
    let all = [&start, operands].concat();
    let (mut condition, parameters) = with_parameters(out.types(&all));
    condition.results = vec![parameters[0]];

    let (mut body, parameters) = with_parameters(out.types(&all));
    body.origin = out.origin;
    let (stretch, mut before) = (parameters[1], parameters[2..].to_vec());
    let (trips, written) = stretch_of(&mut body, inner, &[&before[..], &[stretch]].concat());
    before[..count].copy_from_slice(&written);
    let attempted = attempt(&mut body, &before);
    let gave_up = body.fold(ScalarOp::Or, attempted[count], &[0]);
    let after = either(&mut body, gave_up, [&attempted[..count], &written]);

    let [least, longest, backoff] = [1.0, MAX_STRETCH, BACKOFF].map(|number| body.splat_like(number, stretch));
    let capped = body.map(ScalarOp::Min, &[stretch, longest]);
    let longer = body.map(ScalarOp::Mul, &[capped, backoff]);
    // Idle rows may fail an attempt although the loop has ended.
    let is_unfinished = body.map(ScalarOp::Compare(Comparison::Eq), &[trips, stretch]);
    let goes_on = body.map(ScalarOp::And, &[gave_up, is_unfinished]);
    body.results = [&[goes_on, body.map(ScalarOp::Max, &[longer, least])], &after[..]].concat();
    let types = body.types(&body.results);
    out.add(Op::While(Arc::new(Loop { condition, body })), &all, types)[2..].into()
}

/// Runs a loop for at most as many iterations as the last of `operands` says. Gives how many it ran, and its state.
fn stretch_of(out: &mut Graph, inner: &Loop, operands: &[Value]) -> (Value, Vec<Value>) {
    let own = 1..operands.len();
    let all = [&[out.splat(Scalar::zero(DType::I32), &[])], operands].concat();
    let extend = |region: &Graph| {
        let (mut graph, parameters) = with_parameters(out.types(&all));
        let results =
            replay(region, &parameters[own.clone()], |node, operands| copy_node(&mut graph, region, node, operands));
        (graph, parameters, results)
    };
    let (mut condition, parameters, goes_on) = extend(&inner.condition);
    let within = condition.map(ScalarOp::Compare(Comparison::Lt), &[parameters[0], parameters[own.end]]);
    condition.results = vec![condition.map(ScalarOp::And, &[goes_on[0], within])];
    let (mut body, parameters, next) = extend(&inner.body);
    let step = body.splat_like(1.0, parameters[0]);
    body.results = [&[body.map(ScalarOp::Add, &[parameters[0], step])], &next[..]].concat();

    let types = body.types(&body.results);
    let finals = out.add(Op::While(Arc::new(Loop { condition, body })), &all, types);
    (finals[0], finals[1..].to_vec())
}
