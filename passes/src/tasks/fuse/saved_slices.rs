//! Finds the slices that must be saved before their source is updated in place.
//!
//! In `a = x[i]; y = x.at[i].set(b); y.at[j].set(a)`, fusing the read of `a` into its user would keep `x` alive after the first
//! update, which would then start with a copy of all of it.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Node, NodeId, Op, Value};

use crate::analysis::storage::owner;
use crate::tasks::dag::Dag;
use crate::tasks::{Region, Task};

/// `tasks` are in a valid order, each with its node. `loaded` says which values they read from a buffer.
pub fn find(region: &Region, tasks: &[(NodeId, &Task)], loaded: &[bool]) -> Vec<Value> {
    let (graph, footprints): (_, Vec<_>) = (&region.graph, tasks.iter().map(|task| &task.1.footprint).collect());
    if footprints.iter().all(|footprint| footprint.updates.is_empty()) {
        return Vec::new();
    }
    let mut late = BTreeMap::<Value, Vec<usize>>::new();
    for (reader, old) in Dag::with_readers_first(region, &footprints).1 {
        late.entry(old).or_default().push(reader);
    }
    let saved = |(old, readers): (Value, Vec<usize>)| {
        // A library reads a strided slice where it lies, whether or not that is stored.
        readers.iter().all(|&reader| !tasks[reader].1.work.nests().is_empty()).then_some(())?;
        let slices = slices_of(graph, old, readers.into_iter().map(|reader| graph.node(tasks[reader].0)), loaded)?;
        let bytes: i64 = slices.iter().map(|&slice| graph.ty(slice).bytes()).sum();
        (2 * bytes <= graph.ty(old).bytes()).then_some(slices)
    };
    late.into_iter().filter_map(saved).flatten().collect()
}

/// The views through which the `readers` read `source`. Nothing if one of them takes it whole.
fn slices_of<'g>(
    graph: &Graph,
    source: Value,
    readers: impl Iterator<Item = &'g Node>,
    loaded: &[bool],
) -> Option<Vec<Value>> {
    let mut pending: Vec<Value> = readers.flat_map(|reader| &reader.operands).copied().collect();
    let (mut slices, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        if owner(graph, value) == source {
            return None;
        }
        if !loaded[value.index()] && seen.insert(value) {
            let node = graph.definition(value);
            let is_slice = matches!(node.op, Op::View(_)) && owner(graph, node.operands[0]) == source;
            slices.extend(is_slice.then_some(value));
            pending.extend(&node.operands[usize::from(is_slice)..]);
        }
    }
    Some(slices)
}
