//! Orders tasks so that updates can be done in place, little memory is live and collectives overlap other work. Small
//! tasks that are ready together share a launch.

use std::collections::BTreeSet;

use xlac_ir::Target;
use xlac_ir::graph::{Collective, Graph, Op, Transfer, Value};
use xlac_ir::kernel::Form;

use super::dag::Dag;
use super::{Region, Task, Work};

/// How many commands may run beside a collective or a transfer. More would hold its buffers for longer.
pub const BESIDE_A_COLLECTIVE: usize = 8;

const MAX_SIDE_BY_SIDE: usize = 8;

/// So that the pointers of a whole launch fit the 4 KiB that every vendor allows.
const MAX_BUFFERS_OF_EACH: usize = 60;

/// Only tasks this near in the program share a launch, so that equal layers still give equal kernels.
const NEIGHBOURHOOD: usize = 12;

pub fn order(region: &mut Region, target: &Target) {
    let (graph, mut overwrites) = (&region.graph, region.overwrites());
    // On a GPU, swapping a loop's counter is better than making it wait for its readers.
    let swaps_counters = region.is_loop_body && target.has_threads() && !target.is_block;
    overwrites.retain(|&(new, _)| !(swaps_counters && graph.ty(new).elements() == 1));
    // So is swapping a prefetched slice.
    overwrites
        .retain(|&(new, _)| !(region.is_loop_body && graph.definition(new).op == Op::Transfer(Transfer::ReadSlice)));
    let tasks = std::mem::take(&mut region.tasks);
    let footprints: Vec<_> = tasks.iter().map(|task| &task.footprint).collect();
    let updates = footprints.iter().flat_map(|footprint| footprint.updates.iter().copied());
    let mut dag = Dag::new(footprints.iter().copied());
    dag.order_readers_first(graph, &footprints, updates.chain(overwrites));
    let rank = ranks(graph, &tasks, &dag);
    let small: Vec<bool> = tasks.iter().map(|task| is_small(graph, task, target)).collect();
    region.tasks = list_schedule(tasks, &dag, &rank, &small);
}

/// The priority of each task. Of those that are ready, the lowest runs first.
fn ranks(graph: &Graph, tasks: &[Task], dag: &Dag) -> Vec<usize> {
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
    start_transfers_early(graph, tasks, dag, &mut rank);
    overlap_collectives(graph, tasks, dag, &mut rank);
    rank
}

pub fn moves_data(op: &Op) -> bool {
    matches!(op, Op::Collective(collective) if **collective != Collective::DeviceNumber)
        || matches!(op, Op::Transfer(transfer) if *transfer != Transfer::InHost)
}

/// A copy to the host frees memory, and nothing here waits for a prefetch. Both start as soon as they can.
fn start_transfers_early(graph: &Graph, tasks: &[Task], dag: &Dag, rank: &mut [usize]) {
    let is_scalar = |&task: &usize| tasks[task].footprint.writes.iter().all(|&value| graph.ty(value).elements() == 1);
    for (number, task) in tasks.iter().enumerate() {
        if let Work::Node(id) = task.work
            && let Op::Transfer(transfer) = graph.node(id).op
            && (transfer.ends_in_host() || dag.successors[number].is_empty())
        {
            dag.predecessors[number]
                .iter()
                .copied()
                .filter(is_scalar)
                .chain([number])
                .for_each(|early| rank[early] = 0);
        }
    }
}

/// Puts distance between each collective or transfer and the tasks that need it.
fn overlap_collectives(graph: &Graph, tasks: &[Task], dag: &Dag, rank: &mut [usize]) {
    for (number, task) in tasks.iter().enumerate() {
        if matches!(task.work, Work::Node(id) if moves_data(&graph.node(id).op)) {
            rank[number] = rank[number].saturating_sub(BESIDE_A_COLLECTIVE);
            let end = dag.predecessors[number].iter().map(|&before| rank[before]).fold(rank[number], usize::max)
                + BESIDE_A_COLLECTIVE;
            dag.successors[number].iter().for_each(|&user| rank[user] = rank[user].max(end));
        }
    }
}

/// Whether the task takes hardly longer than its launch.
fn is_small(graph: &Graph, task: &Task, target: &Target) -> bool {
    let Work::Nests(nests) = &task.work else { return false };
    let points = nests[0].points(!0);
    let touched = |value: &Value| graph.ty(*value).elements().min(points) * graph.dtype(*value).bytes();
    let traffic: i64 = task.footprint.reads.iter().chain(&task.footprint.writes).map(touched).sum();
    target.has_threads()
        && nests.iter().all(|nest| matches!(nest.form, Form::Map | Form::Reduce))
        && task.footprint.reads.len() + task.footprint.writes.len() <= MAX_BUFFERS_OF_EACH
        && traffic <= 2 * target.bytes_per_launch()
        && nests[0].operations() <= 2 * i64::from(target.launch_ns) * i64::from(target.ops_per_ns)
}

fn list_schedule(tasks: Vec<Task>, dag: &Dag, rank: &[usize], small: &[bool]) -> Vec<Task> {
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
        let batch: Vec<_> = [first].into_iter().chain(near.copied()).take(MAX_SIDE_BY_SIDE).collect();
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
