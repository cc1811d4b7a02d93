//! Lets the rows of a batched loop run apart although they now and then depend on each other, or on the host.
//!
//! Libraries ask whether *any* row has met an error or needs a special step, and the answer is nearly always no. An attempt
//! assumes so, and runs as a register loop. If a row finds otherwise, the attempt is discarded, the loop as it was written
//! does some iterations, and another attempt follows. Errors and callbacks therefore happen exactly as before.

use std::sync::Arc;

use xlac_ir::graph::{Attempt, Graph, Loop, Node, Op, Value, Values};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, Execution, Target, TensorType};

use crate::analysis::votes::usual_answer;
use crate::rewrite::{copy_node, map_regions, rebuild, replay, with_parameters};
use crate::tasks::register_loops;

/// After each failed attempt the written loop does this many times more iterations, so that there are few attempts.
const BACKOFF: f64 = 16.0;
const MAX_STRETCH: f64 = (1 << 26) as f64;

pub fn speculate(graph: &Graph, target: &Target) -> Graph {
    let uses = graph.use_counts();
    rebuild(graph, |out, node, operands| {
        if let Some((attempt, rows)) = attempt_at(graph, node, &uses, target) {
            return Some(retry(out, attempt, rows, operands));
        }
        Some(out.add(map_regions(&node.op, |region| speculate(region, target))?, operands, graph.types(&node.results)))
    })
}

/// The attempt to make in place of `node`, and its rows.
pub fn attempt_at(graph: &Graph, node: &Node, uses: &[u32], target: &Target) -> Option<(Attempt, i64)> {
    let Op::While(inner) = &node.op else { return None };
    let observed = node.results.iter().map(|result| uses[result.index()] > 0).collect();
    let attempt = might_guess(node).then(|| Attempt { inner: inner.clone(), observed })?;
    let rows = rows_of(graph.types(&node.operands), &attempt, target)?;
    repays(rows, target).then_some((attempt, rows))
}

/// A CPU's launches cost little, and skip the branches that no row takes. There an attempt gains only once it has a vector of
/// rows for each core.
fn repays(rows: i64, target: &Target) -> bool {
    target.execution != Execution::Cpu || rows >= i64::from(target.cores * target.vector_bytes / 4)
}

fn might_guess(node: &Node) -> bool {
    let within =
        |graph: &Graph| graph.nodes().iter().any(|node| usual_answer(graph, node).is_some() || might_guess(node));
    node.op.has_effects() || node.op.subgraphs().into_iter().any(within)
}

/// Lowers the attempt on operands of which nothing is known, as they will be within [`retry`].
fn rows_of(operands: Vec<TensorType>, attempt: &Attempt, target: &Target) -> Option<i64> {
    let (mut trial, parameters) = with_parameters(operands);
    let types = trial.types(&parameters[..attempt.observed.len()]);
    trial.add(Op::While(attempt.inner.clone()), &parameters, types);
    let rows = register_loops::rows_with_guesses(&trial, trial.nodes().last()?, attempt, target);
    rows.inspect_err(|reason| tracing::debug!(%reason, "no attempt")).ok()?
}

/// The loop `while !done { attempt; if it gave up { a stretch of the written loop } }`.
fn retry(out: &mut Graph, attempt: Attempt, rows: i64, operands: &[Value]) -> Values {
    let count = attempt.observed.len();
    let start = [out.splat(Scalar::bool(false), &[]), out.splat(Scalar::from_int(DType::I32, 1), &[])];
    let all = [&start, operands].concat();
    let (mut condition, parameters) = with_parameters(out.types(&all));
    condition.results = vec![condition.map(ScalarOp::Not, &[parameters[0]])];

    let (mut body, parameters) = with_parameters(out.types(&all));
    body.origin = out.origin;
    let (stretch, before, inner) = (parameters[1], &parameters[2..], attempt.inner.clone());
    let types = [out.types(&operands[..count]), vec![TensorType::new(DType::Bool, &[rows])]].concat();
    let attempted = body.add(Op::Attempt(Arc::new(attempt)), before, types);
    let gave_up = body.fold(ScalarOp::Or, attempted[count], &[0]);
    let index = body.convert(gave_up, DType::I32);

    let arguments = [&attempted[..count], before, &[stretch]].concat();
    let (mut succeeded, parameters) = with_parameters(body.types(&arguments));
    succeeded.results = [&[succeeded.splat(Scalar::bool(true), &[])], &parameters[..count]].concat();
    let (mut failed, parameters) = with_parameters(body.types(&arguments));
    failed.origin = out.origin;
    failed.results = stretch_of(&mut failed, &inner, &parameters[count..]);
    let types = succeeded.types(&succeeded.results);
    let after =
        body.add(Op::Case(vec![Arc::new(succeeded), Arc::new(failed)]), &[&[index], &arguments[..]].concat(), types);

    let [longest, backoff] = [MAX_STRETCH, BACKOFF].map(|number| body.splat_like(number, stretch));
    let capped = body.map(ScalarOp::Min, &[stretch, longest]);
    body.results = [&[after[0], body.map(ScalarOp::Mul, &[capped, backoff])], &after[1..]].concat();
    let types = body.types(&body.results);
    out.add(Op::While(Arc::new(Loop { condition, body })), &all, types)[2..].into()
}

/// Runs a loop for at most as many iterations as the last of `operands` says. Gives whether it ended sooner, and its state.
fn stretch_of(out: &mut Graph, inner: &Loop, operands: &[Value]) -> Vec<Value> {
    let (limit, own) = (operands[operands.len() - 1], 1..operands.len());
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
    let mut results = out.add(Op::While(Arc::new(Loop { condition, body })), &all, types).to_vec();
    results[0] = out.map(ScalarOp::Compare(Comparison::Lt), &[results[0], limit]);
    results
}
