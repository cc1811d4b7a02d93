//! Decides which values get a buffer, in one sweep from the results back.
//!
//! Each value collects the demands on it: which stored value asks for it, through which views, and how often.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Node, NodeId, Op, Value};
use xlac_ir::index::{Coords, IndexMap, is_oversized};
use xlac_ir::scalar::ScalarOp;

use super::cost::{self, Cone};
use crate::analysis::library;
use crate::analysis::operands::{ScatterOperands, as_splat, has_overlapping_windows};
use crate::analysis::storage::{owner, storage};
use crate::remarks::{Materialized, Remark};
use crate::tasks::Task;
use crate::tasks::lower::precision;

/// A reduction of at most this many elements is unrolled, and is then as fusible as a map.
pub const UNROLLED: i64 = 9;

/// Bounds the size of a nest, and so the time that a back end spends on one.
const MAX_INLINED: u32 = 500;

/// A concatenation of more parts is written part by part.
pub const MAX_GUARDED_PARTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Is in memory from the start.
    Source,
    /// Moves or makes data at no cost, so it is never loaded, even if it has a buffer.
    Free,
    /// May be recomputed by its users.
    Inlinable,
    /// Shapes a nest of its own.
    Anchor,
    /// Works on whole buffers.
    Opaque,
}

pub fn role(graph: &Graph, node: &Node, target: &Target) -> Role {
    match &node.op {
        Op::Parameter(_) | Op::Constant(_) => Role::Source,
        Op::Splat(_) | Op::Iota(_) => Role::Free,
        Op::View(map)
            if !map.has_symbols() && node.operands[1..].iter().all(|&fill| as_splat(graph, fill).is_some()) =>
        {
            Role::Free
        }
        Op::Map(_) | Op::View(_) | Op::Concatenate(_) => Role::Inlinable,
        Op::Reduce { .. } if node.results.len() == 1 && reduced_elements(graph, node) <= UNROLLED => Role::Inlinable,
        Op::Dot(_) if library::operands(graph, node, target).is_none() => Role::Anchor,
        Op::Reduce { .. } | Op::Scan { .. } | Op::Sort { .. } | Op::Scatter(_) | Op::GroupedDot(_) => Role::Anchor,
        _ => Role::Opaque,
    }
}

/// How many elements of its inputs a reduction reads for each of its own; 1 for other operations.
pub fn reduced_elements(graph: &Graph, node: &Node) -> i64 {
    match &node.op {
        Op::Reduce { dims, .. } => dims.iter().map(|&dim| graph.dims(node.operands[0])[dim]).product(),
        _ => 1,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    /// The stored node whose nest asks.
    pub root: NodeId,
    /// Equal for demands that come through the same views, and so ask for the same element.
    path: u32,
    pub evaluations: i64,
    /// The root is a tiled matmul, which reads each operand several times.
    repacked: bool,
}

type Demands = SmallVec<[Demand; 2]>;

pub struct Materialization {
    /// The values that get a buffer.
    pub stored: Vec<bool>,
    /// The values that users read from their buffer.
    pub loaded: Vec<bool>,
    /// See [`precision::rounded`].
    pub rounded: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Recomputed,
    Loaded,
    /// Loaded only because recomputing it would duplicate too much code.
    Duplicated,
}

/// One step on the way from a root to an element that it needs.
#[derive(PartialEq, Eq, Hash)]
enum Turn<'a> {
    View(&'a IndexMap),
    /// One of the several elements that a node reads of an operand.
    Element(NodeId, i64),
}

struct Chooser<'a> {
    graph: &'a Graph,
    target: &'a Target,
    roles: Vec<Role>,
    stored: Vec<bool>,
    likely: Vec<Outcome>,
    duplicated: Vec<bool>,
    demands: Vec<Demands>,
    inlined: Vec<u32>,
    paths: FxHashMap<(u32, Turn<'a>), u32>,
    /// For each path, the element that it asks for. Nothing while that is the root's own.
    indices: Vec<Option<Coords>>,
}

impl Materialization {
    /// The `saved` values are stored, whatever the costs.
    pub fn choose(
        graph: &Graph,
        target: &Target,
        opaque: &FxHashMap<NodeId, Task>,
        saved: &[Value],
        remarks: &mut Vec<Remark>,
    ) -> Self {
        // A value is weighed before its operands are. A first sweep tells the second which of them will be at hand.
        let unknown = vec![Outcome::Recomputed; graph.value_count()];
        let first = Self::sweep(graph, target, opaque, saved, unknown, &mut Vec::new());
        let (stored, outcomes) = Self::sweep(graph, target, opaque, saved, first.1, remarks);
        let loaded = outcomes.iter().map(|&outcome| outcome != Outcome::Recomputed).collect();
        let mut rounded = stored.clone();
        if target.tile_pipelines {
            precision::zero_point_differences(graph).for_each(|value| rounded[value.index()] = true);
        }
        Self { rounded: precision::rounded(graph, &rounded), stored, loaded }
    }

    /// Gives the values that get a buffer, and what becomes of each value.
    fn sweep(
        graph: &Graph,
        target: &Target,
        opaque: &FxHashMap<NodeId, Task>,
        saved: &[Value],
        likely: Vec<Outcome>,
        remarks: &mut Vec<Remark>,
    ) -> (Vec<bool>, Vec<Outcome>) {
        let mut chooser = Chooser {
            likely,
            graph,
            target,
            roles: graph.nodes().iter().map(|node| role(graph, node, target)).collect(),
            stored: vec![false; graph.value_count()],
            duplicated: vec![false; graph.value_count()],
            demands: vec![Demands::new(); graph.value_count()],
            inlined: vec![0; graph.nodes().len()],
            paths: FxHashMap::default(),
            indices: vec![None],
        };
        // Buffers that are needed whatever the costs come first, so that the estimates can stop at them.
        graph.results.iter().for_each(|&result| chooser.store(result));
        saved.iter().for_each(|&slice| chooser.store_and_load(slice));
        for (id, node) in graph.nodes().iter().enumerate() {
            let needed = match opaque.get(&NodeId::new(id)) {
                Some(task) => task.footprint.inputs().collect(),
                None if matches!(node.op, Op::Scatter(_)) => node.operands[..node.results.len()].to_vec(),
                None => Vec::new(),
            };
            needed.into_iter().for_each(|value| chooser.store(value));
            library::copied_operands(graph, node, target).into_iter().for_each(|value| chooser.store_and_load(value));
        }
        for (id, node) in graph.nodes().iter().enumerate().rev() {
            chooser.visit(NodeId::new(id), node, remarks);
        }
        let Chooser { stored, duplicated, roles, .. } = chooser;
        let outcome = |id: usize| match roles[graph.producer(Value::new(id)).index()] {
            role if role == Role::Free || !stored[id] => Outcome::Recomputed,
            _ if duplicated[id] => Outcome::Duplicated,
            _ => Outcome::Loaded,
        };
        let outcomes = (0..stored.len()).map(outcome).collect();
        (stored, outcomes)
    }
}

/// The element of its source that `node` reads for its own element at `index`. Only the size of this is of use, so a
/// concatenation's shift is left out.
fn index_after(node: &Node, index: Option<&Coords>) -> Option<Coords> {
    match (&node.op, index) {
        (Op::View(map), None) => Some(map.coords.clone()),
        (Op::View(map), Some(index)) => Some(map.coords.iter().map(|coordinate| coordinate.at(index)).collect()),
        (Op::Reduce { dims, .. }, Some(index)) => {
            let mut index = index.clone();
            dims.iter().for_each(|&dim| index.insert(dim, 0.into()));
            Some(index)
        }
        _ => index.cloned(),
    }
}

impl<'a> Chooser<'a> {
    fn store(&mut self, value: Value) {
        self.stored[storage(self.graph, value).index()] = true;
    }

    /// A stored view is still read through, unless it counts as work.
    fn store_and_load(&mut self, value: Value) {
        self.store(value);
        if let role @ Role::Free = &mut self.roles[self.graph.producer(storage(self.graph, value)).index()] {
            *role = Role::Inlinable;
        }
    }

    fn cone(&self, apex: Value, guess: bool) -> Option<Cone> {
        Cone::of(self.graph, apex, |value| match self.roles[self.graph.producer(value).index()] {
            Role::Free => false,
            Role::Inlinable => {
                self.stored[value.index()]
                    || guess && value != apex && self.likely[value.index()] != Outcome::Recomputed
            }
            _ => true,
        })
    }

    fn visit(&mut self, id: NodeId, node: &'a Node, remarks: &mut Vec<Remark>) {
        let graph = self.graph;
        let own = |value: Value| Demand { root: id, path: 0, evaluations: graph.ty(value).elements(), repacked: false };
        let mut role = self.roles[id.index()];
        if !matches!(role, Role::Free | Role::Inlinable) {
            node.results.iter().for_each(|result| self.stored[result.index()] = true);
            let mut operands = &node.operands[..];
            if let Op::Scatter(_) = node.op {
                self.keep_off_destinations(node);
                operands = &operands[node.results.len()..];
            }
            let computed = library::computed_operand(graph, node, self.target);
            for (side, &operand) in operands.iter().enumerate().filter(|_| role == Role::Anchor) {
                let repacked = matches!(node.op, Op::Dot(_)) && computed != Some(side);
                self.demand(operand, Demand { repacked, ..own(operand) });
            }
            return;
        }

        let value = node.results[0];
        let mut demands = std::mem::take(&mut self.demands[value.index()]);
        demands.sort_unstable();
        demands.dedup_by_key(|demand| (demand.root, demand.path));
        let is_too_complex = |demand: &Demand| self.indices[demand.path as usize].as_ref().is_some_and(is_oversized);
        if demands.iter().any(is_too_complex) && !node.operands.is_empty() && storage(graph, value) == value {
            remarks.push(Remark::new(node.origin, Materialized::IndexTooComplex));
            role = Role::Inlinable;
            (self.roles[id.index()], self.stored[value.index()]) = (role, true);
        }
        if role == Role::Inlinable
            && !self.stored[value.index()]
            && let Some(reason) = self.reason_to_store(node, &demands)
        {
            remarks.push(Remark::new(node.origin, reason));
            self.stored[value.index()] = true;
            self.duplicated[value.index()] = reason == Materialized::TooMuchCode;
        }
        if self.stored[value.index()] {
            if role == Role::Inlinable {
                demands.clear();
            }
            if matches!(node.op, Op::Concatenate(_)) {
                return node.operands.iter().for_each(|&part| self.demand(part, own(part)));
            }
            demands.push(own(value));
        }
        for demand in demands {
            self.inlined[demand.root.index()] += 1;
            self.pass_on(id, node, demand);
        }
    }

    fn reason_to_store(&self, node: &Node, demands: &[Demand]) -> Option<Materialized> {
        let value = node.results[0];
        let is_layout = matches!(node.op, Op::Map(ScalarOp::Convert) | Op::Concatenate(_) | Op::View(_));
        match demands {
            _ if matches!(node.op, Op::Concatenate(_)) && node.operands.len() > MAX_GUARDED_PARTS => {
                Some(Materialized::ManyParts)
            }
            _ if demands.iter().any(|demand| self.inlined[demand.root.index()] >= MAX_INLINED) => {
                Some(Materialized::KernelTooLarge)
            }
            _ if demands.iter().any(|demand| demand.repacked) && !is_layout => Some(Materialized::MatmulOperand),
            [] => None,
            [_, _, ..]
                if reduced_elements(self.graph, node) > 1
                    && self.likely[node.operands[0].index()] == Outcome::Duplicated =>
            {
                Some(Materialized::LargerOperand)
            }
            [only] if only.evaluations <= self.graph.ty(value).elements() => None,
            _ => cost::reason_to_store(self.graph, self.graph.ty(value), self.cone(value, true), demands, self.target),
        }
    }

    fn pass_on(&mut self, id: NodeId, node: &'a Node, demand: Demand) {
        for (position, &operand) in node.operands.iter().enumerate() {
            let turns: SmallVec<[_; 1]> = match &node.op {
                Op::View(map) if position == 0 && !map.has_symbols() => smallvec![Turn::View(map)],
                Op::View(_) if position == 0 => smallvec![Turn::Element(id, 0)],
                Op::Concatenate(_) => smallvec![Turn::Element(id, position as i64)],
                Op::Reduce { .. } if position == 0 => {
                    (0..reduced_elements(self.graph, node)).map(|element| Turn::Element(id, element)).collect()
                }
                _ => {
                    self.demand(operand, demand);
                    continue;
                }
            };
            let evaluations = match &node.op {
                // Arithmetic does not hide behind loads that come from the cache.
                _ if self.target.has_threads() && has_overlapping_windows(self.graph, node) => 2 * demand.evaluations,
                Op::View(map) => demand.evaluations / cost::sharing(self.graph, map, node),
                _ => demand.evaluations,
            };
            for turn in turns {
                let path = *self.paths.entry((demand.path, turn)).or_insert_with(|| {
                    self.indices.push(index_after(node, self.indices[demand.path as usize].as_ref()));
                    self.indices.len() as u32 - 1
                });
                self.demand(operand, Demand { path, evaluations, ..demand });
            }
        }
    }

    fn demand(&mut self, value: Value, demand: Demand) {
        if matches!(self.roles[self.graph.producer(value).index()], Role::Free | Role::Inlinable) {
            self.demands[value.index()].push(demand);
        }
    }

    /// A scatter can work in place only if it does not read its destination, so operands that do are computed before.
    fn keep_off_destinations(&mut self, node: &Node) {
        let graph = self.graph;
        let ScatterOperands { destinations, .. } = ScatterOperands::of(node.results.len(), &node.operands);
        let buffers: Vec<_> = destinations.iter().map(|&destination| owner(graph, destination)).collect();
        for &operand in &node.operands[destinations.len()..] {
            let reads_destination = |cone: Cone| cone.leaves.iter().any(|leaf| buffers.contains(&owner(graph, leaf.0)));
            let is_smaller = graph.ty(operand).bytes() < graph.ty(destinations[0]).bytes();
            if is_smaller && self.cone(operand, false).is_none_or(reads_destination) {
                self.store_and_load(operand);
            }
        }
    }
}
