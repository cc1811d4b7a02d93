//! Orders tasks so that updates can be done in place and little memory is live, and puts small ones side by side.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::kernel::Form;

use crate::dag::Dag;
use crate::fuse::{Task, Work};
use crate::strides::owner;

const MOST_SIDE_BY_SIDE: usize = 8;

/// So that the pointers of a whole launch fit the 4 KiB that every vendor allows.
const MOST_BUFFERS_OF_EACH: usize = 60;

/// Only tasks this near in the program share a launch, so that equal layers still give equal kernels.
const NEIGHBOURHOOD: usize = 12;

/// Each of `overwrites` is a result and the parameter whose buffer it is meant for.
pub fn order(graph: &Graph, target: &Target, tasks: Vec<Task>, overwrites: &[(Value, Value)]) -> Vec<Task> {
    let mut dag = Dag::new(tasks.iter().map(|task| &task.footprint));
    let (mut readers, mut writers) = (FxHashMap::<Value, Vec<usize>>::default(), FxHashMap::default());
    for (number, task) in tasks.iter().enumerate() {
        task.footprint.inputs().for_each(|value| readers.entry(owner(graph, value)).or_default().push(number));
        writers.extend(task.footprint.writes.iter().map(|&value| (value, number)));
    }
    for (new, old) in tasks.iter().flat_map(|task| &task.footprint.updates).chain(overwrites) {
        if let (Some(&writer), Some(readers)) = (writers.get(new), readers.get(&owner(graph, *old))) {
            readers.iter().rev().take(64).for_each(|&reader| dag.try_order(reader, writer));
        }
    }

    let mut rank = dag.position.clone();
    let mut by_position: Vec<_> = (0..tasks.len()).collect();
    by_position.sort_by_key(|&number| std::cmp::Reverse(rank[number]));
    for number in by_position {
        // A task that needs nothing but the arguments waits until its result is wanted.
        let first_use = dag.successors[number].iter().map(|&user| rank[user]).min();
        if dag.predecessors[number].is_empty() && !tasks[number].footprint.has_effects {
            rank[number] = first_use.unwrap_or(rank[number]);
        }
    }
    // A task that only makes results runs as soon as it can, and so lets go of its inputs.
    for number in (0..tasks.len()).filter(|&number| dag.successors[number].is_empty()) {
        rank[number] = dag.predecessors[number].iter().map(|&before| rank[before]).max().unwrap_or(0);
    }
    super::overlap::keep_apart(graph, &tasks, &dag, &mut rank);
    let is_small = |task: &Task| {
        let Work::Nests(nests) = &task.work else { return false };
        let points = nests[0].points(!0);
        let touched = |value: &Value| graph.ty(*value).elements().min(points) * graph.dtype(*value).bytes();
        let traffic: i64 = task.footprint.reads.iter().chain(&task.footprint.writes).map(touched).sum();
        let in_one_launch = i64::from(target.launch_ns);
        target.has_threads()
            && matches!(nests[0].form, Form::Map | Form::Reduce)
            && task.footprint.reads.len() + task.footprint.writes.len() <= MOST_BUFFERS_OF_EACH
            && traffic <= 2 * in_one_launch * i64::from(target.bytes_per_ns)
            && nests[0].operations() <= 2 * in_one_launch * i64::from(target.ops_per_ns)
    };
    let small: Vec<bool> = tasks.iter().map(is_small).collect();

    let mut waiting: Vec<_> = dag.predecessors.iter().map(BTreeSet::len).collect();
    let mut ready: BTreeSet<_> =
        (0..tasks.len()).filter(|&number| waiting[number] == 0).map(|number| (rank[number], number)).collect();
    let mut tasks: Vec<_> = tasks.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some(first) = ready.pop_first() {
        let near = ready
            .range(..(first.0 + NEIGHBOURHOOD, 0))
            .take(4 * NEIGHBOURHOOD)
            .filter(|other| small[first.1] && small[other.1]);
        let batch: Vec<_> = [first].into_iter().chain(near.copied()).take(MOST_SIDE_BY_SIDE).collect();
        for entry in &batch {
            ready.remove(entry);
            for &next in &dag.successors[entry.1] {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    ready.insert((rank[next], next));
                }
            }
        }
        ordered.extend(batch.iter().filter_map(|entry| tasks[entry.1].take()).reduce(side_by_side));
    }
    ordered
}

fn side_by_side(mut first: Task, second: Task) -> Task {
    if let (Work::Nests(nests), Work::Nests(more)) = (&mut first.work, second.work) {
        nests.extend(more);
    }
    first.footprint.extend(&second.footprint);
    first.origins.extend(second.origins);
    first
}
