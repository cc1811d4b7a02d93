//! Tasks: a graph cut into loop nests and calls that read and write its values, which have no buffers yet.
//!
//! This file is the representation, and each of the first modules below is a pass over it.

pub(crate) mod barriers;
pub(crate) mod dead_fills;
pub(crate) mod forward_copies;
pub(crate) mod fuse;
pub(crate) mod merge;
pub(crate) mod merge_matmuls;
pub(crate) mod normalize;
pub(crate) mod order;
pub(crate) mod regions;
pub(crate) mod register_loops;
pub(crate) mod transpose_tables;

mod dag;
mod lower;
mod print;
mod verify;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use lower::operand_coords;
pub use verify::verify;
use xlac_ir::attention::Attention;
use xlac_ir::graph::{Graph, NodeId, Op, Origin, Value};
use xlac_ir::kernel::{BufferId, Nest};

use crate::analysis::storage::owner;

#[derive(Clone, Debug)]
pub struct Tasks {
    /// A function calls only earlier ones, and the last is the program.
    pub functions: Vec<Region>,
}

/// The tasks of a function, a loop's body or condition, a branch, or a parallel region's body.
#[derive(Clone, Debug)]
pub struct Region {
    pub graph: Graph,
    /// In a valid order. Until `fuse` has run, there are only those of loops, branches and calls.
    pub tasks: Vec<Task>,
    /// Pairs of a result's number and that of the parameter whose buffer it takes.
    pub aliases: Vec<(usize, usize)>,
    /// A loop's state can swap buffers with its next value, rather than be overwritten.
    pub is_loop_body: bool,
    /// Of the parallel region that it is in, if any.
    pub instances: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub work: Work,
    pub footprint: Footprint,
    pub origins: Vec<Origin>,
    pub writes: Writes,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// One kernel, in which buffer `i` is the graph's value `i`. Only `order` and `merge-matmuls` make several nests. A
    /// value that just passes from one to another is not in the footprint.
    Nests(Vec<Nest>),
    /// One kernel, whose buffers are the footprint's reads and then its writes.
    Attention(Arc<Attention>),
    /// A node that works on whole buffers: a call of a library or of the runtime, or a barrier.
    Node(NodeId),
    Loop {
        node: NodeId,
        trips: Trips,
        body: Box<Region>,
    },
    Case {
        node: NodeId,
        branches: Vec<Region>,
    },
    Parallel {
        node: NodeId,
        body: Box<Region>,
    },
    Call {
        node: NodeId,
        function: usize,
    },
}

#[derive(Clone, Debug)]
pub enum Trips {
    Count(i64),
    While(Box<Region>),
}

/// How a task writes its results, and so whether its nest may merge with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// Each point writes elements of its own.
    Pointwise,
    /// The same, but to only some parts of a concatenation. Other tasks write the rest.
    Part,
    /// Points combine their values into elements that others may write too. The threads of one block can do so in any map or reduction.
    Colliding,
    /// In any other way.
    Opaque,
}

/// What a task touches. Values are those that own buffers.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub reads: Vec<Value>,
    pub writes: Vec<Value>,
    /// Each `(result, operand)` starts as a copy of the operand, or in its very buffer.
    pub updates: Vec<(Value, Value)>,
    pub has_effects: bool,
}

impl Footprint {
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.reads.iter().copied().chain(self.updates.iter().map(|update| update.1))
    }

    /// The value that an attention writes as this `buffer`.
    pub fn result_in(&self, buffer: BufferId) -> Value {
        self.writes[buffer.index() - self.reads.len()]
    }

    pub fn extend(&mut self, other: &Footprint) {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
        self.updates.extend(&other.updates);
        self.has_effects |= other.has_effects;
    }
}

impl Tasks {
    /// Visits every region, and then those that are still nested in it.
    pub fn for_each_region(&mut self, mut visit: impl FnMut(&mut Region)) {
        let mut pending = Vec::from_iter(&mut self.functions);
        while let Some(region) = pending.pop() {
            visit(region);
            pending.extend(region.tasks.iter_mut().flat_map(|task| task.work.regions_mut()));
        }
    }
}

impl Region {
    /// Pairs of a result and the parameter whose buffer it takes, as the values that own buffers.
    pub fn overwrites(&self) -> Vec<(Value, Value)> {
        let Self { graph, aliases, .. } = self;
        aliases
            .iter()
            .map(|&(result, parameter)| (owner(graph, graph.results[result]), graph.parameters()[parameter]))
            .collect()
    }

    /// The updates of a task that can be done in place, and that are worth arranging other tasks for.
    pub fn large_updates(&self, task: &Footprint) -> impl Iterator<Item = (Value, Value)> {
        /// Copying less costs no more than one more task.
        const MIN_BYTES: i64 = 1024;
        let is_writable = |old: Value| match self.graph.definition(owner(&self.graph, old)).op {
            Op::Parameter(number) => self.aliases.iter().any(|alias| alias.1 == number as usize),
            _ => true,
        };
        task.updates
            .iter()
            .copied()
            .filter(move |&(_, old)| self.graph.ty(old).bytes() >= MIN_BYTES && is_writable(old))
    }
}

impl Task {
    /// The task of one nest. `updates` are as in a footprint.
    pub fn of_nest(nest: Nest, updates: Vec<(Value, Value)>, origins: Vec<Origin>, writes: Writes) -> Self {
        let stored = nest.all_stores().flat_map(|store| &store.buffers).copied().map(value_in);
        let footprint = Footprint {
            reads: distinct(nest.loads().map(|(buffer, _)| value_in(buffer))),
            writes: distinct(stored.chain(updates.iter().map(|update| update.0))),
            updates,
            has_effects: false,
        };
        Self { work: Work::Nests(vec![nest]), footprint, origins: distinct(origins), writes }
    }

    /// The task of a node that works on whole buffers, those of `inputs`. Each of `in_place` is the number of a result
    /// and that of the input whose buffer it is computed in.
    pub fn of_node(graph: &Graph, id: NodeId, inputs: Vec<Value>, in_place: &[(usize, usize)], work: Work) -> Self {
        let node = graph.node(id);
        let updates = in_place.iter().map(|&(result, operand)| (node.results[result], inputs[operand])).collect();
        let mut only_read = vec![true; inputs.len()];
        in_place.iter().for_each(|&(_, operand)| only_read[operand] = false);
        let reads = inputs.into_iter().zip(only_read).filter_map(|(input, kept)| kept.then_some(input)).collect();
        let footprint = Footprint { reads, writes: node.results.to_vec(), updates, has_effects: node.op.has_effects() };
        Self { work, footprint, origins: vec![node.origin], writes: Writes::Opaque }
    }
}

impl Work {
    pub fn nests(&self) -> &[Nest] {
        if let Self::Nests(nests) = self { nests } else { &[] }
    }

    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Self::Loop { trips: Trips::While(condition), body, .. } => vec![condition, body],
            Self::Loop { body, .. } | Self::Parallel { body, .. } => vec![body],
            Self::Case { branches, .. } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    fn regions_mut(&mut self) -> Vec<&mut Region> {
        match self {
            Self::Loop { trips: Trips::While(condition), body, .. } => vec![condition, body],
            Self::Loop { body, .. } | Self::Parallel { body, .. } => vec![body],
            Self::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}

fn buffer_of(value: Value) -> BufferId {
    BufferId(value.0)
}

pub fn value_in(buffer: BufferId) -> Value {
    Value(buffer.0)
}
