//! Finds the axes of a program: the classes of dimensions that its operations tie together, through loops and branches too.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlac_ir::graph::{Graph, Node, NodeId, Op, Value};
use xlac_ir::index::IndexMap;

use crate::graph::partition::rule::{Role, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    id: usize,
    pub extent: i64,
}

/// For each operand of a node and then each result, its dimension along one axis, if it has one.
pub type Dims = SmallVec<[Option<usize>; 4]>;

/// A graph, with the axis of each dimension of each value.
pub struct Frame<'a> {
    pub graph: &'a Graph,
    axes: Vec<SmallVec<[usize; 4]>>,
    /// The frames of each loop and branch.
    nested: FxHashMap<NodeId, Vec<Frame<'a>>>,
}

/// Disjoint sets of dimensions.
#[derive(Default)]
struct Classes(Vec<usize>);

impl Classes {
    fn fresh(&mut self) -> usize {
        self.0.push(self.0.len());
        self.0.len() - 1
    }

    fn find(&mut self, mut id: usize) -> usize {
        while self.0[id] != id {
            self.0[id] = self.0[self.0[id]];
            id = self.0[id];
        }
        id
    }

    fn unite(&mut self, a: usize, b: usize) {
        let [a, b] = [a, b].map(|id| self.find(id));
        self.0[a] = b;
    }
}

impl<'a> Frame<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut classes = Classes::default();
        let mut frame = Self::tied(graph, &mut classes);
        frame.settle(&mut classes);
        frame
    }

    fn tied(graph: &'a Graph, classes: &mut Classes) -> Self {
        let fresh = |value| graph.dims(Value::new(value)).iter().map(|_| classes.fresh()).collect();
        let mut frame =
            Self { graph, axes: (0..graph.value_count()).map(fresh).collect(), nested: FxHashMap::default() };
        for (id, node) in graph.nodes().iter().enumerate() {
            if let Op::While(_) | Op::Case(_) = node.op {
                let nested: Vec<_> = node.op.subgraphs().into_iter().map(|inner| Self::tied(inner, classes)).collect();
                frame.tie_control_flow(node, &nested, classes);
                frame.nested.insert(NodeId::new(id), nested);
                continue;
            }
            let Some(rule) = rule(graph, node) else { continue };
            let mut first = vec![None; rule.factors.len()];
            for (value, factors) in tensors(node).zip(&rule.tensors) {
                for (&id, factor) in frame.ids(value).iter().zip(factors) {
                    factor.iter().for_each(|&factor| classes.unite(*first[factor].get_or_insert(id), id));
                }
            }
        }
        frame
    }

    fn tie_control_flow(&self, node: &Node, nested: &[Self], classes: &mut Classes) {
        let mut tie = |(a, first): (&Self, &[Value]), (b, second): (&Self, &[Value])| {
            let pairs = first.iter().zip(second).flat_map(|(&first, &second)| a.ids(first).iter().zip(b.ids(second)));
            pairs.for_each(|(&a, &b)| classes.unite(a, b));
        };
        let (last, is_loop) = (&nested[nested.len() - 1], matches!(node.op, Op::While(_)));
        let parameters = (last, last.graph.parameters());
        tie(parameters, (self, &node.operands[usize::from(!is_loop)..]));
        nested.iter().for_each(|inner| tie(parameters, (inner, inner.graph.parameters())));
        nested[usize::from(is_loop)..]
            .iter()
            .for_each(|inner| tie((self, &node.results), (inner, &inner.graph.results)));
        if is_loop {
            tie(parameters, (self, &node.results));
        }
    }

    fn settle(&mut self, classes: &mut Classes) {
        self.axes.iter_mut().flatten().for_each(|id| *id = classes.find(*id));
        self.nested.values_mut().flatten().for_each(|inner| inner.settle(classes));
    }

    /// A generated value has no axes: each use makes its own copy, so that it ties nothing together.
    fn ids(&self, value: Value) -> &[usize] {
        if matches!(self.graph.definition(value).op, Op::Splat(_) | Op::Iota(_)) {
            &[]
        } else {
            &self.axes[value.index()]
        }
    }

    pub fn nested(&self, id: NodeId) -> &[Self] {
        self.nested.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn axes(&self, value: Value) -> impl Iterator<Item = Axis> {
        self.ids(value).iter().zip(self.graph.dims(value)).map(|(&id, &extent)| Axis { id, extent })
    }

    /// The first dimension of `value` along `axis`.
    pub fn dim(&self, value: Value, axis: Option<Axis>) -> Option<usize> {
        self.axes(value).position(|own| Some(own) == axis)
    }

    /// How `axis` runs through a node, and whether the node reduces it. Nothing if the node mixes its places in another way, or if no
    /// block can do its work. The graphs in a loop or branch are not looked at.
    pub fn dims(&self, id: NodeId, axis: Option<Axis>) -> Option<(Dims, bool)> {
        let node = self.graph.node(id);
        let along =
            |value| self.axes(value).enumerate().filter(move |found| Some(found.1) == axis).map(|found| found.0);
        if tensors(node).any(|value| along(value).count() > 1) {
            return None;
        }
        if let Some(inner) = self.nested(id).last() {
            let index = matches!(node.op, Op::Case(_)).then_some(None);
            let operands =
                index.into_iter().chain(inner.graph.parameters().iter().map(|&value| inner.dim(value, axis)));
            return Some((operands.chain(node.results.iter().map(|&value| self.dim(value, axis))).collect(), false));
        }
        if node.op == Op::Barrier {
            let dims = node.results.iter().map(|&value| self.dim(value, axis));
            return Some((dims.clone().chain(dims).collect(), false));
        }
        let rule = rule(self.graph, node)?;
        let mut factors =
            tensors(node).zip(&rule.tensors).flat_map(|(value, own)| along(value).map(|dim| own[dim].first()));
        let Some(first) = factors.next() else { return Some((tensors(node).map(|_| None).collect(), false)) };
        let factor = first.filter(|_| factors.all(|other| other == first))?;
        let dims = rule.tensors.iter().map(|own| own.iter().position(|factors| factors.contains(factor)));
        Some((dims.collect(), rule.factors[*factor].role != Role::Parallel))
    }
}

fn tensors(node: &Node) -> impl Iterator<Item = Value> {
    node.operands.iter().chain(&node.results).copied()
}

/// The dimension of `extents` that `map` reads or writes at the very place that it has along `dim` of its `domain`.
pub fn same_dim(map: &IndexMap, domain: &[i64], dim: usize, extents: &[i64]) -> Option<usize> {
    map.coords
        .iter()
        .zip(extents)
        .position(|(place, &extent)| place.as_axis() == Some(dim as u32) && extent == domain[dim])
}

/// Each dimension has at most one factor. Nothing for an operation that is no work for one block.
fn rule(graph: &Graph, node: &Node) -> Option<Rule> {
    let mut rule = Rule::blank(tensors(node).map(|value| graph.ty(value).rank()));
    let (inputs, count) = (node.operands.len(), node.results.len());
    match &node.op {
        Op::Parameter(_) | Op::Constant(_) => {
            let dims = graph.dims(node.results[0]).iter().enumerate();
            dims.for_each(|(dim, &extent)| rule.add(extent, Role::Parallel, [(0, dim)]));
        }
        // A slice of the result may read anywhere in a source that is whole.
        Op::View(map) => {
            let (domain, source) = (graph.dims(node.results[0]), graph.dims(node.operands[0]));
            for (dim, &extent) in domain.iter().enumerate() {
                let read = same_dim(map, domain, dim, source).map(|read| (0, read));
                rule.add(extent, Role::Parallel, (1..=inputs).map(|tensor| (tensor, dim)).chain(read));
            }
        }
        Op::Scatter(scatter) => {
            let (domain, destination) = (graph.dims(node.operands[count]), graph.dims(node.results[0]));
            let destinations = |dim| (0..count).chain(inputs..inputs + count).map(move |tensor| (tensor, dim));
            let written = Vec::from_iter((0..domain.len()).map(|dim| same_dim(&scatter.map, domain, dim, destination)));
            for (dim, written) in written.iter().enumerate() {
                let places =
                    (count..inputs).map(|tensor| (tensor, dim)).chain(written.iter().copied().flat_map(destinations));
                rule.add(domain[dim], if written.is_some() { Role::Parallel } else { Role::Reduced }, places);
            }
            for dim in (0..destination.len()).filter(|&dim| !written.contains(&Some(dim))) {
                rule.add(destination[dim], Role::Indexed, destinations(dim));
            }
        }
        Op::Barrier => {
            for (number, &operand) in node.operands.iter().enumerate() {
                let dims = graph.dims(operand).iter().enumerate();
                dims.for_each(|(dim, &extent)| {
                    rule.add(extent, Role::Parallel, [(number, dim), (inputs + number, dim)])
                });
            }
        }
        Op::Splat(_) | Op::Iota(_) => {}
        Op::Map(_)
        | Op::Concatenate(_)
        | Op::Scan { .. }
        | Op::Sort { .. }
        | Op::Reduce { .. }
        | Op::ReduceWindow { .. }
        | Op::Dot(_) => rule = Rule::of(graph, node),
        _ => return None,
    }
    Some(rule)
}
