//! Which dimensions of an operation's tensors go together.

use std::sync::Arc;

use smallvec::SmallVec;
use xlac_ir::graph::{Annotation, Collective, Convolution, Dot, Graph, MeshAxis, Node, Op, Sharding, Window};
use xlac_ir::scalar::{ScalarFn, ScalarOp};

use super::indexing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Each block of it is computed by itself.
    Parallel,
    /// Each block of it gives a part of every result, and the parts have to be combined.
    Reduced,
    /// A dimension that an index map points into. A device serves the indices that fall in its block.
    Indexed,
}

#[derive(Clone, Copy, Debug)]
pub struct Factor {
    pub size: i64,
    pub role: Role,
}

/// For each factor, the axes that cut it.
pub type Cuts = Vec<Vec<MeshAxis>>;

pub struct Rule {
    pub factors: Vec<Factor>,
    /// For each dimension of each operand and then of each result: the factors that it begins with, the slowest first.
    pub tensors: Vec<Vec<SmallVec<[usize; 1]>>>,
}

impl Rule {
    /// A rule without factors, for tensors of these ranks.
    pub fn blank(ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { factors: Vec::new(), tensors: ranks.into_iter().map(|rank| vec![SmallVec::new(); rank]).collect() }
    }

    /// For `count` tensors of one shape that are best cut alike.
    pub fn alike(count: usize, dims: &[i64]) -> Self {
        let mut rule = Self::blank(vec![dims.len(); count]);
        rule.along(dims, |_| true);
        rule
    }

    /// Adds a factor to the end of each of `places`, which are pairs of a tensor and a dimension.
    pub fn add(&mut self, size: i64, role: Role, places: impl IntoIterator<Item = (usize, usize)>) {
        if size > 1 {
            places.into_iter().for_each(|(tensor, dim)| self.tensors[tensor][dim].push(self.factors.len()));
            self.factors.push(Factor { size, role });
        }
    }

    /// Adds a parallel factor for each dimension that `is_free`, in all the tensors that are not scalars.
    fn along(&mut self, dims: &[i64], is_free: impl Fn(usize) -> bool) {
        let tensors: Vec<_> = (0..self.tensors.len()).filter(|&tensor| !self.tensors[tensor].is_empty()).collect();
        for dim in (0..dims.len()).filter(|&dim| is_free(dim)) {
            self.add(dims[dim], Role::Parallel, tensors.iter().map(|&tensor| (tensor, dim)));
        }
    }

    /// Control flow has no factors of its own: its values are tied to those of its graphs.
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let shapes: Vec<_> = node.operands.iter().chain(&node.results).map(|&value| graph.dims(value)).collect();
        let mut rule = Self::blank(shapes.iter().map(|dims| dims.len()));
        if shapes.is_empty() || shapes.iter().any(|dims| dims.contains(&0)) {
            return rule;
        }
        match &node.op {
            Op::Splat(_) | Op::Iota(_) | Op::Map(_) | Op::Transfer(_) => rule.along(shapes[0], |_| true),
            Op::Concatenate(along) | Op::Scan { dim: along, .. } | Op::Sort { dim: along, .. } => {
                rule.along(shapes[0], |dim| dim != *along)
            }
            Op::ReduceWindow { window, .. } => rule.along(shapes[0], |dim| window[dim] == Window::UNIT),
            Op::Reduce { dims, .. } => rule.reduction(shapes[0], dims, node.results.len()),
            Op::Dot(dot) => rule.dot(dot, shapes[0], shapes[1]),
            Op::Convolution(convolution) => rule.convolution(convolution, shapes[0], shapes[1]),
            Op::View(map) => indexing::view_rule(&mut rule, map, &shapes, graph.dtype(node.results[0])),
            Op::Scatter(scatter) => indexing::scatter_rule(&mut rule, scatter, &shapes, node.results.len()),
            Op::Collective(collective) => rule.collective(collective, &shapes),
            Op::External(call) => rule.along(shapes[0], |dim| dim < call.batch_rank),
            Op::Shard(annotation) => rule.annotation(annotation, &shapes),
            _ => {}
        }
        rule
    }

    fn reduction(&mut self, extents: &[i64], reduced: &[usize], count: usize) {
        for (dim, &extent) in extents.iter().enumerate() {
            let inputs = (0..count).map(|input| (input, dim));
            match reduced.binary_search(&dim) {
                Ok(_) => self.add(extent, Role::Reduced, inputs),
                Err(gone) => {
                    let results = (2 * count..3 * count).map(|result| (result, dim - gone));
                    self.add(extent, Role::Parallel, inputs.chain(results))
                }
            }
        }
    }

    fn dot(&mut self, dot: &Dot, lhs: &[i64], rhs: &[i64]) {
        for (place, &(left, right)) in dot.batch.iter().enumerate() {
            self.add(lhs[left], Role::Parallel, [(0, left), (1, right), (2, place)]);
        }
        let free = |side: usize| dot.free_dims(side, [lhs, rhs][side].len()).into_iter().map(move |dim| (side, dim));
        for (place, (side, dim)) in (dot.batch.len()..).zip(free(0).chain(free(1))) {
            self.add([lhs, rhs][side][dim], Role::Parallel, [(side, dim), (2, place)]);
        }
        for &(left, right) in &dot.contracting {
            self.add(lhs[left], Role::Reduced, [(0, left), (1, right)]);
        }
    }

    fn convolution(&mut self, convolution: &Convolution, input: &[i64], kernel: &[i64]) {
        let last = input.len() - 1;
        self.add(input[0], Role::Parallel, [(0, 0), (2, 0)]);
        if convolution.groups > 1 {
            self.add(convolution.groups, Role::Parallel, [(0, last), (1, 0), (2, last)]);
        } else {
            self.add(kernel[0], Role::Parallel, [(1, 0), (2, last)]);
            self.add(input[last], Role::Reduced, [(0, last), (1, last)]);
        }
    }

    /// The program's own collectives run along manual axes, so other axes may cut all but the stacked dimension.
    fn collective(&mut self, collective: &Collective, shapes: &[&[i64]]) {
        let [operand, result] = shapes else { return };
        let shared = operand.len().min(result.len()) - usize::from(matches!(collective, Collective::AllToAll(_)));
        for back in (1..=shared).rev() {
            let (from, to) = (operand.len() - back, result.len() - back);
            self.add(operand[from], Role::Parallel, [(0, from), (1, to)]);
        }
    }

    fn annotation(&mut self, annotation: &Annotation, shapes: &[&[i64]]) {
        let (manual, whole) = match annotation {
            Annotation::Constrain(_) => return self.along(shapes[0], |_| true),
            Annotation::Split(manual) => (manual, 0),
            Annotation::Join(manual) => (manual, 1),
        };
        for (dim, blocks) in manual.sharding.blocks().enumerate() {
            self.add(blocks, Role::Parallel, [(whole, dim)]);
        }
        self.along(shapes[1 - whole], |_| true);
    }

    /// Distributes the `axes` of one dimension of a tensor over its factors, as far as they fit.
    pub fn distribute<'a>(&self, tensor: usize, dim: usize, mut axes: &'a [MeshAxis]) -> Vec<(usize, &'a [MeshAxis])> {
        let mut distributed = Vec::new();
        for &factor in &self.tensors[tensor][dim] {
            let size = self.factors[factor].size;
            let count = (1..=axes.len()).take_while(|&count| size % MeshAxis::blocks(&axes[..count]) == 0).count();
            distributed.push((factor, &axes[..count]));
            if MeshAxis::blocks(&axes[..count]) != size {
                break;
            }
            axes = &axes[count..];
        }
        distributed
    }

    /// How many of `factors` show in a dimension that has them: a block is contiguous only if the slower factors are
    /// cut all the way.
    fn visible(&self, factors: &[usize], cuts: &Cuts) -> usize {
        let is_partly_cut = |&factor: &usize| MeshAxis::blocks(&cuts[factor]) != self.factors[factor].size;
        factors.iter().position(is_partly_cut).map_or(factors.len(), |place| place + 1)
    }

    pub fn sharding(&self, tensor: usize, cuts: &Cuts) -> Sharding {
        let axes = |factors: &SmallVec<[usize; 1]>| {
            factors[..self.visible(factors, cuts)].iter().flat_map(|&factor| &cuts[factor]).copied().collect()
        };
        Sharding(self.tensors[tensor].iter().map(axes).collect())
    }

    /// Drops the cuts that some tensor cannot show.
    pub fn settle(&self, cuts: &mut Cuts) {
        let hidden = |cuts: &Cuts| {
            let mut hidden = self.tensors.iter().flatten().flat_map(|factors| &factors[self.visible(factors, cuts)..]);
            hidden.find(|&&factor| !cuts[factor].is_empty()).copied()
        };
        while let Some(factor) = hidden(cuts) {
            cuts[factor].clear();
        }
    }

    /// The axes along which devices get only a part of each result.
    pub fn partial_axes(&self, op: &Op, cuts: &Cuts) -> Vec<MeshAxis> {
        let is_partial = |role| role == Role::Reduced || role == Role::Indexed && matches!(op, Op::View(_));
        let partial = self.factors.iter().zip(cuts).filter(|(factor, _)| is_partial(factor.role));
        partial.flat_map(|(_, axes)| axes).copied().collect()
    }
}

/// What combines the parts of a node's results.
pub fn combiner(graph: &Graph, node: &Node) -> Arc<ScalarFn> {
    match &node.op {
        Op::Reduce { combiner, .. } => combiner.clone(),
        Op::Scatter(scatter) if let Some(combiner) = &scatter.combiner => combiner.clone(),
        _ => Arc::new(ScalarFn::binary(ScalarOp::Add, graph.dtype(node.results[0]))),
    }
}
