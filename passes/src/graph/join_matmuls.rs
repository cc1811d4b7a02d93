//! Makes one large matmul of several whose operands can be written side by side at little cost, as those of Q, K and V can:
//!
//! - `x·a` and `x·b` become slices of `x·[a b]`, if `a` and `b` are being converted anyway.
//! - `p·a + q·b` becomes `[p q]·[a; b]`, if attentions write `p` and `q`. Their other users, the gradients of weights and
//!   biases, then take `[p q]` too, so that nothing else reads the parts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Dot, Graph, Node, NodeId, Op, Value, Values};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{Dims, Target, TensorType};

use crate::analysis::library::needed_in_memory;
use crate::analysis::operands::{as_plain_view, varies_along};
use crate::rewrite::{Splice, within_regions};

/// With fewer rows for each core, a matmul waits for its weights, and `merge-matmuls` has better ways.
const ROWS_PER_CORE: i64 = 6;

/// Matmuls that are more nodes apart belong to different layers. Joining them would keep their results in memory for long.
const REACH: usize = 100;
const MAX_TERMS: usize = 4;

/// Nothing if no matmuls are joined. The result needs simplifying.
pub fn join(graph: &Graph, target: &Target) -> Option<Graph> {
    let nested = within_regions(graph, |region| join(region, target));
    join_here(nested.as_ref().unwrap_or(graph), target).or(nested)
}

fn join_here(graph: &Graph, target: &Target) -> Option<Graph> {
    graph.nodes().iter().find(|node| matches!(node.op, Op::Attention(_)))?;
    let (users, uses, min_rows) = (graph.users(), graph.use_counts(), ROWS_PER_CORE * i64::from(target.cores));
    let mut joiner = Joiner { graph, users, uses, min_rows, out: graph.clone(), replacements: FxHashMap::default() };
    joiner.products_of_one_operand();
    for node in graph.nodes().iter().filter(|node| node.op == Op::Map(ScalarOp::Add)) {
        joiner.sum_of_products(node);
    }
    let Joiner { out, replacements, .. } = joiner;
    (!replacements.is_empty()).then(|| Splice::new(&out, &replacements).finish())?
}

struct Joiner<'g> {
    graph: &'g Graph,
    users: Vec<Vec<NodeId>>,
    uses: Vec<u32>,
    min_rows: i64,
    /// The graph with new nodes at its end.
    out: Graph,
    replacements: FxHashMap<Value, Value>,
}

impl<'g> Joiner<'g> {
    fn users(&self, value: Value) -> impl Iterator<Item = &'g Node> {
        self.users[value.index()].iter().map(|&id| self.graph.node(id))
    }

    fn only_user(&self, value: Value) -> Option<&'g Node> {
        self.users(value).next().filter(|_| self.uses[value.index()] == 1)
    }

    /// The dot of `node`, if its left operand has many rows and its right one is weights that are being converted.
    fn as_layer(&self, node: &'g Node) -> Option<&'g Dot> {
        let Op::Dot(dot) = &node.op else { return None };
        let (left, weights) = (self.graph.ty(node.operands[0]), self.without_views(node.operands[1]));
        let rows: i64 = dot.free_dims(0, left.rank()).iter().map(|&dim| left.dims[dim]).product();
        let is_converted = self.graph.definition(weights).op == Op::Map(ScalarOp::Convert) && {
            let source = self.graph.dtype(self.graph.definition(weights).operands[0]);
            source.bits() > self.graph.dtype(weights).bits()
        };
        (dot.batch.is_empty() && !dot.contracting.is_empty() && rows >= self.min_rows && is_converted).then_some(dot)
    }

    fn without_views(&self, value: Value) -> Value {
        let elements = |value| self.graph.ty(value).elements();
        as_plain_view(self.graph, value)
            .map(|view| view.0)
            .filter(|&source| elements(source) == elements(value))
            .unwrap_or(value)
    }

    fn products_of_one_operand(&mut self) {
        let (graph, needed) = (self.graph, needed_in_memory(self.graph));
        let mut groups = BTreeMap::<Value, Vec<&Node>>::new();
        // Work that follows a matmul would lose its place in the epilogue, unless it is a bias.
        let is_stored = |node: &&Node| needed[self.with_bias(node).unwrap_or(node).results[0].index()];
        for node in graph.nodes().iter().filter(|node| self.as_layer(node).is_some()).filter(is_stored) {
            groups.entry(node.operands[0]).or_default().push(node);
        }
        let place = |node: &Node| graph.producer(node.results[0]).index();
        for group in groups.values() {
            for near in group.chunk_by(|first, next| first.op == next.op && place(next) - place(first) <= REACH) {
                self.layers(near);
            }
        }
    }

    fn layers(&mut self, dots: &[&'g Node]) -> Option<()> {
        let weights = self.graph.ty(dots[0].operands[1]);
        let dim = *self.as_layer(dots[0])?.free_dims(1, weights.rank()).first()?;
        let biased: Vec<&Node> = dots.iter().filter_map(|dot| self.with_bias(dot)).collect();
        let parts = Vec::from_iter(dots.iter().map(|dot| dot.operands[1]));
        let dtype = |dot: &Node| self.graph.dtype(dot.results[0]);
        dots.iter().all(|dot| dtype(dot) == dtype(dots[0])).then_some(())?;
        (dots.len() > 1 && self.fit(&parts, dim) && [0, dots.len()].contains(&biased.len())).then_some(())?;
        let along = result_dim(self.graph, dots[0], 1, dim)?;
        let joined = self.out.concatenate(&parts, dim);
        let mut whole = self.widened(dots, 1, (joined, dim), along);
        if !biased.is_empty() {
            let dims = self.out.ty(whole).dims.clone();
            let columns = |node: &&Node| {
                let (shape, mut coords) = (self.graph.dims(node.results[0]), vec![0.into(); along]);
                coords.extend(axes_of(&shape[along..]));
                self.out.view(node.operands[1], coords, &shape[along..])
            };
            let biases: Values = biased.iter().map(columns).collect();
            let biases = self.out.concatenate(&biases, 0);
            let biases = self.out.broadcast(biases, &dims, &Vec::from_iter(along..dims.len()));
            whole = self.out.map(ScalarOp::Add, &[whole, biases]);
        }
        self.replace_by_slices(if biased.is_empty() { dots } else { &biased }, whole, along);
        Some(())
    }

    /// The node that adds a row to each of a layer's, if nothing else uses those.
    fn with_bias(&self, dot: &'g Node) -> Option<&'g Node> {
        let user = self.only_user(dot.results[0]).filter(|user| user.op == Op::Map(ScalarOp::Add))?;
        let rows = self.as_layer(dot)?.free_dims(0, self.graph.ty(dot.operands[0]).rank()).len();
        (0..rows).all(|dim| !varies_along(self.graph, user.operands[1], dim)).then_some(user)
    }

    /// The terms of an `addition`, if they are a few layers on attentions' outputs that nothing else uses.
    fn terms(&self, addition: &'g Node) -> Option<Vec<&'g Node>> {
        let (mut pending, mut dots) = (addition.operands.to_vec(), Vec::new());
        while let Some(term) = pending.pop() {
            let node = self.graph.definition(term);
            (self.uses[term.index()] == 1 && pending.len() + dots.len() < MAX_TERMS).then_some(())?;
            match node.op {
                Op::Map(ScalarOp::Add) => pending.extend(&node.operands),
                _ => dots.push(self.as_layer(node).filter(|_| self.is_attended(node.operands[0])).map(|_| node)?),
            }
        }
        Some(dots)
    }

    fn sum_of_products(&mut self, root: &'g Node) -> Option<()> {
        let (graph, mut dots) = (self.graph, self.terms(root)?);
        // In the order of the forward pass, whose joined weights can then be shared.
        dots.sort_by_key(|dot| self.without_views(dot.operands[1]));
        let is_whole_sum =
            self.only_user(root.results[0]).is_none_or(|user| user.op != root.op || self.terms(user).is_none());
        (is_whole_sum && dots.iter().all(|dot| dot.op == dots[0].op)).then_some(())?;
        let dims = <[usize; 2]>::from(*self.as_layer(dots[0])?.contracting.iter().min()?);
        let parts = [0, 1].map(|side| Vec::from_iter(dots.iter().map(|dot| dot.operands[side])));
        (0..2).all(|side| self.fit(&parts[side], dims[side])).then_some(())?;
        let alike = self.other_users(&dots, dims[0])?;

        self.out.origin = Some(dots[0].origin);
        let joined = [0, 1].map(|side| self.out.concatenate(&parts[side], dims[side]));
        let product = self.out.push(dots[0].op.clone(), &joined, graph.ty(root.results[0]).clone());
        self.replacements.insert(root.results[0], product);
        for (nodes, operand, along) in alike {
            let whole = self.widened(&nodes, operand, (joined[0], dims[0]), along);
            self.replace_by_slices(&nodes, whole, along);
        }
        Some(())
    }

    /// Whether an attention writes `value`, and can do so anywhere.
    fn is_attended(&self, value: Value) -> bool {
        let source = self.without_views(value);
        matches!(self.graph.definition(source).op, Op::Attention(_))
            && (source == value || self.uses[source.index()] == 1)
    }

    /// The users of the `dots`' left operands, in sets that do the same to each. With each set come the number of that operand,
    /// and where its `dim` is in the result. Nothing if some user is in no set.
    fn other_users(&self, dots: &[&'g Node], dim: usize) -> Option<Vec<(Vec<&'g Node>, usize, usize)>> {
        let others = |dot: &'g Node| self.users(dot.operands[0]).filter(move |user| user.results != dot.results);
        let count = others(dots[0]).count();
        dots.iter().all(|dot| self.uses[dot.operands[0].index()] as usize == count + 1).then_some(())?;
        let set = |first: &'g Node| {
            let operand = first.operands.iter().position(|&operand| operand == dots[0].operands[0])?;
            let twin = |&dot: &&'g Node| {
                let mut operands = first.operands.clone();
                operands[operand] = dot.operands[0];
                let is_twin = |user: &&Node| {
                    (user.op == first.op && user.operands == operands)
                        && self.graph.dtype(user.results[0]) == self.graph.dtype(first.results[0])
                };
                others(dot).find(is_twin)
            };
            let along = result_dim(self.graph, first, operand, dim)?;
            Some((dots.iter().map(twin).collect::<Option<_>>()?, operand, along))
        };
        others(dots[0]).map(set).collect()
    }

    /// Whether the `parts` differ only in their extent along `dim`.
    fn fit(&self, parts: &[Value], dim: usize) -> bool {
        let rest = |&part: &Value| {
            let mut ty = self.graph.ty(part).clone();
            ty.dims.get_mut(dim).into_iter().for_each(|extent| *extent = 0);
            ty
        };
        parts.iter().all(|part| rest(part) == rest(&parts[0]))
    }

    /// What each of the `nodes` does, with this `operand` `joined` along `dim`. The result grows `along` a dimension.
    fn widened(&mut self, nodes: &[&Node], operand: usize, (joined, dim): (Value, usize), along: usize) -> Value {
        let (mut operands, mut ty) = (nodes[0].operands.clone(), self.graph.ty(nodes[0].results[0]).clone());
        (operands[operand], ty.dims[along]) = (joined, self.out.dims(joined)[dim]);
        self.out.origin = Some(nodes[0].origin);
        self.out.push(nodes[0].op.clone(), &operands, ty)
    }

    fn replace_by_slices(&mut self, nodes: &[&Node], whole: Value, along: usize) {
        let mut starts: Dims = self.out.dims(whole).iter().map(|_| 0).collect();
        for node in nodes {
            let TensorType { dims, .. } = self.graph.ty(node.results[0]);
            self.replacements.insert(node.results[0], self.out.slice(whole, &starts, &vec![1; dims.len()], dims));
            starts[along] += dims[along];
        }
    }
}

/// Where a `dim` of one `operand` is in the result of `node`, if that is a dot or a reduction that keeps it apart.
fn result_dim(graph: &Graph, node: &Node, operand: usize, dim: usize) -> Option<usize> {
    match &node.op {
        Op::Dot(dot) => {
            let free = [0, 1].map(|side| dot.free_dims(side, graph.ty(node.operands[side]).rank()));
            Some(dot.batch.len() + operand * free[0].len() + free[operand].iter().position(|&own| own == dim)?)
        }
        Op::Reduce { dims, .. } if node.results.len() == 1 && !dims.contains(&dim) => {
            Some(dim - dims.iter().filter(|&&reduced| reduced < dim).count())
        }
        _ => None,
    }
}
