//! Dependences between tasks, kept in a topological order while tasks merge and edges appear.
//!
//! A change searches only between its two ends in that order (Pearce and Kelly), and gives up past a budget, so
//! fusion stays near linear.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::graph::{Graph, Value};

use super::{Footprint, Region};
use crate::analysis::storage::owner;

const SEARCH_BUDGET: usize = 1000;

/// Only the last readers of a buffer are ordered before its update. Earlier ones mostly are already.
const MAX_READERS: usize = 64;

pub struct Dag {
    pub position: Vec<usize>,
    pub successors: Vec<BTreeSet<usize>>,
    pub predecessors: Vec<BTreeSet<usize>>,
}

impl Dag {
    /// The tasks are in a valid order already.
    pub fn new<'a>(tasks: impl ExactSizeIterator<Item = &'a Footprint>) -> Self {
        let empty = vec![BTreeSet::new(); tasks.len()];
        let mut dag = Self { position: (0..tasks.len()).collect(), successors: empty.clone(), predecessors: empty };
        let mut writers = FxHashMap::<Value, Vec<usize>>::default();
        let mut last_effect = None;
        for (task, footprint) in tasks.enumerate() {
            let effect = if footprint.has_effects { last_effect.replace(task) } else { None };
            let producers = footprint.inputs().filter_map(|value| writers.get(&value)).flatten().copied();
            producers.chain(effect).for_each(|before| dag.link(before, task));
            footprint.writes.iter().for_each(|&value| writers.entry(value).or_default().push(task));
        }
        dag
    }

    /// Also has readers go before large updates, so that no merge costs one its place. Gives those that cannot.
    pub fn with_readers_first(region: &Region, tasks: &[&Footprint]) -> (Self, Vec<(usize, Value)>) {
        let mut dag = Self::new(tasks.iter().copied());
        let late =
            dag.order_readers_first(&region.graph, tasks, tasks.iter().flat_map(|task| region.large_updates(task)));
        (dag, late)
    }

    fn link(&mut self, before: usize, after: usize) {
        self.successors[before].insert(after);
        self.predecessors[after].insert(before);
    }

    /// For each `(new, old)` that `overwrites` a buffer, has the readers of `old` run before the writer of `new`. Gives
    /// those that cannot, with the buffer's owner.
    pub fn order_readers_first(
        &mut self,
        graph: &Graph,
        tasks: &[&Footprint],
        overwrites: impl Iterator<Item = (Value, Value)>,
    ) -> Vec<(usize, Value)> {
        let (mut readers, mut writers) = (FxHashMap::<Value, Vec<usize>>::default(), FxHashMap::default());
        for (number, task) in tasks.iter().enumerate() {
            task.inputs().for_each(|value| readers.entry(owner(graph, value)).or_default().push(number));
            writers.extend(task.writes.iter().map(|&value| (value, number)));
        }
        let mut late = Vec::new();
        for (new, old) in overwrites.map(|(new, old)| (new, owner(graph, old))) {
            let (Some(&writer), Some(readers)) = (writers.get(&new), readers.get(&old)) else { continue };
            let others = readers.iter().rev().take(MAX_READERS).filter(|&&reader| reader != writer);
            late.extend(others.filter(|&&reader| !self.try_order(reader, writer)).map(|&reader| (reader, old)));
        }
        late
    }

    /// Makes `before` run first, unless it has to wait for `after`.
    fn try_order(&mut self, before: usize, after: usize) -> bool {
        let is_first = self.position[before] < self.position[after]
            || !self.successors[after].contains(&before) && self.bring_together(before, after);
        if is_first {
            self.link(before, after);
        }
        is_first
    }

    /// Merges `absorbed` into `kept`, unless some third task has to run between them.
    pub fn try_merge(&mut self, kept: usize, absorbed: usize) -> bool {
        if !self.bring_together(kept, absorbed) {
            return false;
        }
        for after in std::mem::take(&mut self.successors[absorbed]) {
            self.predecessors[after].remove(&absorbed);
            if after != kept {
                self.link(kept, after);
            }
        }
        for before in std::mem::take(&mut self.predecessors[absorbed]) {
            self.successors[before].remove(&absorbed);
            if before != kept {
                self.link(before, kept);
            }
        }
        true
    }

    /// Reorders so that `first` and then `second` stand after all that either needs and before all that needs either.
    fn bring_together(&mut self, first: usize, second: usize) -> bool {
        let (early, late) =
            if self.position[first] < self.position[second] { (first, second) } else { (second, first) };
        let Some(after) = self.reach(&self.successors, early, late) else { return false };
        let Some(before) = self.reach(&self.predecessors, late, early) else { return false };
        let tasks = [before, vec![first, second], after].concat();
        let mut places: Vec<_> = tasks.iter().map(|&task| self.position[task]).collect();
        places.sort_unstable();
        tasks.into_iter().zip(places).for_each(|(task, place)| self.position[task] = place);
        true
    }

    /// The tasks between `from` and `limit` that `edges` lead to, in order; nothing if one of them leads to `limit`.
    fn reach(&self, edges: &[BTreeSet<usize>], from: usize, limit: usize) -> Option<Vec<usize>> {
        let (a, b) = (self.position[from], self.position[limit]);
        let window = a.min(b) + 1..a.max(b);
        let (mut found, mut pending, mut work) = (FxHashSet::default(), vec![from], 0);
        while let Some(task) = pending.pop() {
            work += edges[task].len();
            if work > SEARCH_BUDGET || task != from && edges[task].contains(&limit) {
                return None;
            }
            let inside = edges[task].iter().filter(|&&next| window.contains(&self.position[next]));
            pending.extend(inside.filter(|&&next| found.insert(next)));
        }
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_unstable_by_key(|&task| self.position[task]);
        Some(found)
    }
}
