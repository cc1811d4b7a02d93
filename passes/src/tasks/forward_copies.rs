//! Has an attention write its output where a copy would put it, such as in a part of a concatenation. The gradients of Q, K and V
//! then arrive side by side, as those of one projection need to.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::Expr;
use xlac_ir::kernel::{BufferId, Form, Nest, Op, Store};

use super::normalize::{axes_at, is_dense};
use super::{Region, Task, Work, value_in};
use crate::analysis::storage::storage;
use crate::rewrite::number_of;

/// An output of the attention of a `task` is to go `to` another value, where its vectors have this `start`.
struct Redirection {
    task: usize,
    output: usize,
    to: Value,
    start: Expr,
}

pub fn forward(Region { graph, tasks, .. }: &mut Region) {
    let mut readers = vec![0; graph.value_count()];
    let results = graph.results.iter().map(|&result| storage(graph, result));
    tasks.iter().flat_map(|task| task.footprint.inputs()).chain(results).for_each(|value| readers[value.index()] += 1);
    // For each output that has one reader, the numbers of its task and of itself.
    let mut outputs = FxHashMap::default();
    for (number, task) in tasks.iter().enumerate() {
        let Work::Attention(attention) = &task.work else { continue };
        let values = attention.outputs.iter().map(|output| task.footprint.result_in(output.result.start.buffer));
        let private = values.enumerate().filter(|(_, value)| readers[value.index()] == 1);
        outputs.extend(private.map(|(output, value)| (value, (number, output))));
    }
    let mut is_forwarded = vec![false; tasks.len()];
    for copy in 0..tasks.len() {
        let Some(redirections) = redirections(graph, tasks, &tasks[copy], &outputs) else { continue };
        redirections.into_iter().for_each(|redirection| redirect(&mut tasks[redirection.task], redirection));
        is_forwarded[copy] = true;
    }
    let mut is_forwarded = is_forwarded.into_iter();
    tasks.retain(|_| is_forwarded.next() == Some(false));
}

/// What would replace `copy`, if all that it does is to copy some of the `outputs`, each whole and once.
fn redirections(
    graph: &Graph,
    tasks: &[Task],
    copy: &Task,
    outputs: &FxHashMap<Value, (usize, usize)>,
) -> Option<Vec<Redirection>> {
    let [nest @ Nest { form: Form::Map, .. }] = copy.work.nests() else { return None };
    if !copy.footprint.updates.is_empty() || nest.stores.len() != copy.footprint.reads.len() {
        return None;
    }
    let redirection = |store: &Store| {
        let Op::Load { buffer, offset, guard } = &nest.nodes[store.values[0].index()].op else { return None };
        let &(task, output) = outputs.get(&value_in(*buffer))?;
        let Work::Attention(attention) = &tasks[task].work else { return None };
        let is_whole = is_dense(nest, offset) && nest.points(!0) == graph.ty(value_in(*buffer)).elements();
        if !is_whole || !guard.is_always() || !store.guard.is_always() {
            return None;
        }
        let copied_to = |position: &Expr| store.offset.at(&axes_at(offset, position, nest.extents.len()));
        let start = attention.outputs[output].result.moved(copied_to)?;
        Some(Redirection { task, output, to: value_in(store.buffers[0]), start })
    };
    nest.stores.iter().map(redirection).collect()
}

fn redirect(task: &mut Task, Redirection { output, to, start, .. }: Redirection) {
    let (Work::Attention(attention), footprint) = (&mut task.work, &mut task.footprint) else { return };
    let attention = Arc::make_mut(attention);
    attention.outputs[output].result.start.offset = start;
    // Outputs that now lie in one value share a buffer.
    let (operands, before) = (footprint.reads.len(), std::mem::take(&mut footprint.writes));
    for (number, result) in attention.results_mut().enumerate() {
        let value = if number == output { to } else { before[result.buffer.index() - operands] };
        result.buffer = BufferId::new(operands + number_of(&mut footprint.writes, value));
    }
}
