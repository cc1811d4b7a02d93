//! Gives generated matmuls one kernel with nests that have other axes, and so could not be their epilogue:
//!
//! - A chain of narrow layers, whose activations then stay in registers.
//! - A matmul and the sums of its columns, which are taken while a tile is on the chip.
//! - Thin matmuls of one operand, such as Q, K and V in decoding, which then run side by side.
//! - Such matmuls and the norm that makes their operand, which each block repeats as its *prologue*.
//!
//! The nests stay as they are. A schedule that cannot take them together runs them in order.

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::kernel::{FEW_ROWS, Form, Matmul, Nest};

use super::dag::Dag;
use super::{Footprint, Region, Task, Work, Writes, distinct, value_in};
use crate::analysis::storage::owner;

const MAX_LAYERS: usize = 12;
const MAX_SIBLINGS: usize = 4;
/// With more columns for each core, blocks run in waves, and each wave would repeat the prologue.
const COLUMNS_PER_CORE: i64 = 128;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Layers,
    ColumnSums,
    Siblings,
}

/// Tasks in their order, of which the first is a matmul or a prologue.
struct Group {
    members: Vec<usize>,
    kind: Option<Kind>,
}

pub fn merge(region: &mut Region, target: &Target) {
    if !target.tile_pipelines || !target.has_mma() {
        return;
    }
    let tasks = std::mem::take(&mut region.tasks);
    let (mut dag, _) = Dag::with_readers_first(region, &Vec::from_iter(tasks.iter().map(|task| &task.footprint)));
    let mut groups: Vec<Group> = (0..tasks.len()).map(|task| Group { members: vec![task], kind: None }).collect();
    // For each value, the groups with a matmul that touch it.
    let mut touching = FxHashMap::<Value, Vec<usize>>::default();
    for (number, task) in tasks.iter().enumerate() {
        let Some(nest) = only_nest(task) else { continue };
        let near = task.footprint.reads.iter().filter_map(|value| touching.get(value));
        let near = distinct(near.flat_map(|groups| groups.iter().rev().take(MAX_SIBLINGS)).copied());
        let joined = near.into_iter().rev().find_map(|host| {
            let kind = kind_with(&groups[host], &tasks, task, target)?;
            (groups[host].kind.is_none_or(|own| own == kind) && dag.try_merge(host, number)).then_some((host, kind))
        });
        if let Some((host, kind)) = joined {
            groups[number].members.clear();
            groups[host].members.push(number);
            groups[host].kind = Some(kind);
        }
        if Matmul::of(nest).is_some() {
            let Footprint { reads, writes, .. } = &task.footprint;
            let host = joined.map_or(number, |(host, _)| host);
            reads.iter().chain(writes).for_each(|&value| touching.entry(value).or_default().push(host));
        }
    }

    let graph = &region.graph;
    let mut escapes: FxHashSet<Value> = graph.results.iter().map(|&result| owner(graph, result)).collect();
    add_prologues(&mut groups, &tasks, &mut dag, (graph, &escapes), target);
    for Group { members, .. } in &groups {
        let is_own = |value: &Value| members.iter().any(|&member| tasks[member].footprint.writes.contains(value));
        escapes
            .extend(members.iter().flat_map(|&member| tasks[member].footprint.inputs()).filter(|value| !is_own(value)));
    }
    let mut groups: Vec<(usize, Group)> = groups.into_iter().enumerate().collect();
    groups.sort_by_key(|(host, _)| dag.position[*host]);
    let mut tasks: Vec<_> = tasks.into_iter().map(Some).collect();
    let join = |(_, group): (usize, Group)| {
        let members = group.members.into_iter().filter_map(|member| tasks[member].take());
        members.reduce(|first, second| in_order(first, second, &escapes))
    };
    region.tasks = groups.into_iter().filter_map(join).collect();
}

/// Moves each task that can be a prologue into the group that alone reads it. `results` are those of the `graph`.
fn add_prologues(
    groups: &mut [Group],
    tasks: &[Task],
    dag: &mut Dag,
    (graph, results): (&Graph, &FxHashSet<Value>),
    target: &Target,
) {
    let mut readers = FxHashMap::<Value, FxHashSet<usize>>::default();
    for (host, Group { members, .. }) in groups.iter().enumerate() {
        let inputs = members.iter().flat_map(|&member| tasks[member].footprint.inputs());
        inputs.for_each(|value| _ = readers.entry(owner(graph, value)).or_default().insert(host));
    }
    for (number, task) in tasks.iter().enumerate() {
        let Some(prologue) = only_nest(task).filter(|nest| nest.can_be_prologue()) else { continue };
        let value = value_in(prologue.stores[0].buffers[0]);
        let Some(&[host]) = readers.get(&value).map(|hosts| Vec::from_iter(hosts.iter().copied())).as_deref() else {
            continue;
        };
        let Group { members, kind } = &groups[host];
        // Other blocks may still be reading what an update would overwrite.
        let suits = |&member: &usize| {
            let Footprint { reads, updates, .. } = &tasks[member].footprint;
            (updates.is_empty() && reads.contains(&value))
                && only_nest(&tasks[member]).is_some_and(|nest| may_follow(nest, prologue, target))
        };
        if (groups[number].members == [number] && task.footprint.updates.is_empty() && !results.contains(&value))
            && (kind.is_none_or(|kind| kind == Kind::Siblings) && members.iter().all(suits))
            && dag.try_merge(host, number)
        {
            groups[number].members.clear();
            groups[host].members.insert(0, number);
        }
    }
}

/// Whether `nest` has the sizes of a matmul of the `prologue`'s rows, all of whose blocks run at once.
fn may_follow(nest: &Nest, prologue: &Nest, target: &Target) -> bool {
    let columns = nest.points(nest.outer_axes()) / prologue.stores.len() as i64;
    matches!(nest.form, Form::Contraction { stationary: false, .. })
        && nest.points(nest.inner_axes()) == prologue.points(!0)
        && columns <= COLUMNS_PER_CORE * i64::from(target.cores)
}

fn only_nest(task: &Task) -> Option<&Nest> {
    let [nest] = task.work.nests() else { return None };
    Some(nest)
}

/// What the `group` would be with one more `task`.
fn kind_with(group: &Group, tasks: &[Task], task: &Task, target: &Target) -> Option<Kind> {
    let members = || group.members.iter().map(|&member| &tasks[member]);
    let matmuls: Vec<Matmul> = members().map(|member| Matmul::of(only_nest(member)?)).collect::<Option<_>>()?;
    let is_written = |value: &Value| members().any(|member| member.footprint.writes.contains(value));
    // A kernel's updates all start from what was there before it.
    if task.footprint.updates.iter().any(|(_, old)| is_written(old)) {
        return None;
    }
    let follows = task.footprint.reads.iter().any(is_written);
    let (first, nest) = (matmuls[0], only_nest(task)?);
    let Some(next) = Matmul::of(nest) else {
        return (follows && first.links_to_column_sums(nest).is_some()).then_some(Kind::ColumnSums);
    };
    let all = || matmuls.iter().chain([&next]);
    if follows {
        let is_chain = all()
            .all(|layer| layer.layer_type(target).is_some_and(|own| Some(own) == first.layer_type(target)))
            && matmuls.iter().all(|layer| layer.links_to_layer(&next).is_some());
        let fits = all().map(Matmul::weight_bytes).sum::<i64>() <= target.scratch_bytes.into();
        return (is_chain && fits && matmuls.len() < MAX_LAYERS).then_some(Kind::Layers);
    }
    let is_thin = |matmul: &Matmul| {
        let [rows, columns, k] = matmul.sizes();
        rows.min(columns) <= FEW_ROWS && k == first.sizes()[2] && matmul.layer_type(target).is_none()
    };
    (all().all(is_thin) && matmuls.len() < MAX_SIBLINGS).then_some(Kind::Siblings)
}

fn in_order(mut first: Task, second: Task, escapes: &FxHashSet<Value>) -> Task {
    if let (Work::Nests(nests), Work::Nests(more)) = (&mut first.work, second.work) {
        nests.extend(more);
    }
    let stored: Vec<Value> = first.work.nests().iter().flat_map(stored_values).collect();
    let loaded: Vec<Value> = first.work.nests().iter().flat_map(Nest::loads).map(|load| value_in(load.0)).collect();
    let reads = distinct(loaded.iter().copied().filter(|value| !stored.contains(value)));
    let writes = distinct(stored.into_iter().filter(|value| escapes.contains(value) || !loaded.contains(value)));
    first.origins.extend(second.origins);
    let updates = [first.footprint.updates, second.footprint.updates].concat();
    Task { footprint: Footprint { reads, writes, updates, has_effects: false }, writes: Writes::Opaque, ..first }
}

fn stored_values(nest: &Nest) -> impl Iterator<Item = Value> {
    nest.stores.iter().map(|store| value_in(store.buffers[0]))
}
