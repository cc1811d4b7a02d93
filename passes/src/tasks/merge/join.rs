//! Writes each group as one nest, in which values pass between its members without touching memory.

use xlac_ir::graph::{Graph, Value};
use xlac_ir::kernel::{Nest, NestBuilder, Op, Span};

use super::Unit;
use super::placement::Group;
use crate::analysis::storage::storage;
use crate::tasks::{Task, Work, Writes, value_in};

/// A task for each unit. A value that never leaves its unit is no longer stored, and a unit that then stores nothing is dropped.
pub(super) fn join_units(graph: &Graph, tasks: Vec<Task>, units: Vec<Unit>) -> Vec<Task> {
    let escapes = escaping_values(graph, &tasks, &units);
    let mut tasks: Vec<_> = tasks.into_iter().map(Some).collect();
    let finish = |unit| {
        let mut task = match unit {
            Unit::Single(task) => tasks[task].take()?,
            Unit::Group(group) => join(group, &mut tasks),
        };
        let Work::Nests(nests) = &mut task.work else { return Some(task) };
        let mut nest = nests.pop()?;
        nest.stores.retain(|store| store.buffers.iter().any(|&buffer| escapes[value_in(buffer).index()]));
        let is_live = nest.all_stores().next().is_some();
        is_live.then(|| Task::of_nest(nest, task.footprint.updates, task.origins, Writes::Opaque))
    };
    units.into_iter().filter_map(finish).collect()
}

/// The values that are results, or are read outside the unit that writes them.
fn escaping_values(graph: &Graph, tasks: &[Task], units: &[Unit]) -> Vec<bool> {
    let mut escapes = vec![false; graph.value_count()];
    graph.results.iter().for_each(|&result| escapes[storage(graph, result).index()] = true);
    for unit in units {
        let members = match unit {
            Unit::Single(task) => vec![*task],
            Unit::Group(group) => group.members.iter().map(|member| member.task).collect(),
        };
        let footprints = || members.iter().map(|&task| &tasks[task].footprint);
        let written: Vec<Value> = footprints().flat_map(|footprint| footprint.writes.iter().copied()).collect();
        for value in footprints().flat_map(|footprint| footprint.inputs()) {
            escapes[value.index()] |= !written.contains(&value);
        }
    }
    escapes
}

fn join(mut group: Group, tasks: &mut [Option<Task>]) -> Task {
    group.members.sort_by_key(|member| member.task);
    let (mut builder, mut stores, mut origins) = (NestBuilder::default(), Vec::new(), Vec::new());
    let mut updates = Vec::new();
    for member in &group.members {
        let Some(Task { work: Work::Nests(mut nests), origins: more, footprint, .. }) = tasks[member.task].take()
        else {
            continue;
        };
        for node in nests[0].nodes.iter_mut().filter(|_| member.across_rows) {
            if let Op::Reduce { span, .. } = &mut node.op {
                *span = Span::Column;
            }
        }
        for store in builder.splice(&nests[0], &member.axes, &mut |buffer| buffer) {
            builder.forward(store.buffers[0], store.values[0]);
            stores.push(store);
        }
        origins.extend(more);
        updates.extend(footprint.updates);
    }
    let Group { extents, outer, form, .. } = group;
    Task::of_nest(Nest { extents, outer, form, nodes: builder.finish(), stores }, updates, origins, Writes::Opaque)
}
