//! If-conversion: in a loop, computes all of a cheap branch's sides and selects among their results.
//!
//! A branch costs a test, a copy for each value that it passes on, and the fusion of what is around it. Every operation
//! that is converted is defined for any operands, so a side that is not taken does no harm.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Op, Value, Values};
use xlac_ir::scalar::{Comparison, ScalarOp};

use crate::analysis::effort::{self, LAUNCHES_OF_A_BRANCH};
use crate::rewrite::{copy_node, map_regions, rebuild, replay};

/// Nothing if no branch is converted.
pub fn convert(graph: &Graph, target: &Target) -> Option<Graph> {
    let mut changed = false;
    has_branch_in_loop(graph, false).then(|| region(graph, target, false, &mut changed)).filter(|_| changed)
}

fn has_branch_in_loop(graph: &Graph, in_loop: bool) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::Case(branches) => in_loop || branches.iter().any(|branch| has_branch_in_loop(branch, false)),
        Op::While(inner) => has_branch_in_loop(&inner.condition, true) || has_branch_in_loop(&inner.body, true),
        _ => false,
    })
}

fn region(graph: &Graph, target: &Target, in_loop: bool, changed: &mut bool) -> Graph {
    rebuild(graph, |out, node, operands| {
        let repeats = in_loop || matches!(node.op, Op::While(_));
        Some(match map_regions(&node.op, |inner| region(inner, target, repeats, changed))? {
            Op::Case(branches) if in_loop && is_cheap(&branches, target) => {
                *changed = true;
                select(out, &branches, operands)
            }
            op => out.add(op, operands, graph.types(&node.results)),
        })
    })
}

/// Whether one core computes every side, and selects, in the time that branching would take.
fn is_cheap(branches: &[Arc<Graph>], target: &Target) -> bool {
    let results = branches[0].types(&branches[0].results);
    let bytes = results.iter().map(|ty| ty.bytes()).fold(0, i64::saturating_add);
    let (launch_ns, core_ops_per_ns) = (i64::from(target.launch_ns), target.core_ops_per_ns());
    let side_ns = |branch: &Arc<Graph>| {
        let effort = effort::of(branch)?;
        let work = (effort.operations / core_ops_per_ns).saturating_add(bytes / i64::from(target.core_bytes_per_ns));
        // Reductions of one shape usually share a kernel.
        Some(work.saturating_add((effort.reductions.min(2) + effort.scatters + effort.dots) * launch_ns))
    };
    let all = branches.iter().map(side_ns).try_fold(0, |total: i64, ns| Some(total.saturating_add(ns?)));
    all.is_some_and(|ns| ns <= (LAUNCHES_OF_A_BRANCH + results.len() as i64) * launch_ns)
}

fn select(out: &mut Graph, branches: &[Arc<Graph>], operands: &[Value]) -> Values {
    let (index, origin) = (operands[0], out.origin);
    let mut inline = |branch: &Arc<Graph>| replay(branch, &operands[1..], |node, x| copy_node(out, branch, node, x));
    let mut sides: Vec<_> = branches.iter().map(&mut inline).collect();
    out.origin = origin;
    // The last side is also that of an index that is out of range.
    let mut results = sides.pop().expect("a case has a branch");
    for (number, side) in sides.into_iter().enumerate() {
        let number = out.splat_like(number as f64, index);
        let is_taken = out.map(ScalarOp::Compare(Comparison::Eq), &[index, number]);
        for (result, value) in results.iter_mut().zip(side).filter(|(result, value)| *result != value) {
            let dims = out.ty(value).dims.clone();
            let is_taken = out.broadcast(is_taken, &dims, &[]);
            *result = out.map(ScalarOp::Select, &[is_taken, value, *result]);
        }
    }
    results
}
