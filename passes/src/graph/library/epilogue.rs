//! Epilogue fusion: a library does the element-wise work after its matmul or convolution, where that saves a trip through
//! memory. Below, "matmul" stands for either.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::graph::{Activation, Epilogue, Graph, Node, NodeId, Op, Value};
use xlac_ir::index::{Expr, delinearize};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, Target};

use super::gelu;
use super::pipeline::{is_narrow, suits_no_library};
use crate::analysis::library;
use crate::analysis::operands::{as_plain_view, as_splat};
use crate::analysis::storage::{position, storage};
use crate::rewrite::{copy_node, map_regions, replay, with_parameters};

/// cuDNN's fused kernels take channels in multiples of this.
const CHANNEL_MULTIPLE: i64 = 8;

/// `tip = activation(matmul * scale + addend + bias)`. All have the matmul's layout, under whatever shape.
#[derive(Clone, Copy)]
struct Chain {
    matmul: Value,
    tip: Value,
    /// For each feature, as after a batch norm. No library takes it, so it goes into the weights.
    scale: Option<Value>,
    addend: Option<Value>,
    bias: Option<Value>,
    activation: Option<Activation>,
}

impl Chain {
    fn epilogue(&self) -> Epilogue {
        Epilogue { addend: self.addend.is_some(), bias: self.bias.is_some(), activation: self.activation }
    }
}

/// `graph` has canonical GEMMs, and is simplified. The result needs simplifying again.
pub fn attach(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let chosen = Finder::new(graph).choose(target, tf32);
    let (mut out, parameters) = with_parameters(graph.types(graph.parameters()));
    let mut copies: FxHashMap<Value, Value> = graph.parameters().iter().copied().zip(parameters.clone()).collect();
    let results = replay(graph, &parameters, |node, operands| {
        out.origin = Some(node.origin);
        let results = match (
            node.results.first().and_then(|tip| chosen.get(tip)),
            map_regions(&node.op, |region| attach(region, target, tf32)),
        ) {
            (Some(chain), _) => [build(&mut out, graph, chain, |value| copies[&value])][..].into(),
            (None, Some(op)) => out.add(op, operands, graph.types(&node.results)),
            (None, None) => copy_node(&mut out, graph, node, operands),
        };
        copies.extend(node.results.iter().copied().zip(results.clone()));
        results
    });
    out.results = results.into_vec();
    out
}

fn build(out: &mut Graph, graph: &Graph, chain: &Chain, copy: impl Fn(Value) -> Value) -> Value {
    let (node, ty) = (graph.definition(chain.matmul), graph.ty(chain.matmul));
    out.origin = Some(node.origin);
    let features = ty.dims[ty.rank() - 1];
    let first_row = |out: &mut Graph, value: Value| {
        out.view(copy(value), delinearize(&Expr::axis(0, features), graph.dims(value)), &[features])
    };
    let mut operands = vec![copy(node.operands[0]), copy(node.operands[1])];
    if let Some(scale) = chain.scale {
        let feature_dim = if let Op::Dot(dot) = &node.op { 3 - dot.contracting[0].1 } else { 0 };
        let scale = first_row(out, scale);
        let scale = out.broadcast(scale, graph.dims(node.operands[1]), &[feature_dim]);
        operands[1] = out.map(ScalarOp::Mul, &[operands[1], scale]);
    }
    operands.extend(chain.addend.map(|addend| out.reshape(copy(addend), &ty.dims)));
    operands.extend(chain.bias.map(|bias| first_row(out, bias)));
    let plain = chain.epilogue() == Epilogue::default();
    let op = if plain { node.op.clone() } else { Op::WithEpilogue(Arc::new(node.op.clone()), chain.epilogue()) };
    let result = out.push(op, &operands, ty.clone());
    out.reshape(result, graph.dims(chain.tip))
}

struct Finder<'a> {
    graph: &'a Graph,
    users: Vec<Vec<NodeId>>,
    results: Vec<bool>,
    /// The values that an earlier matmul's chain reaches, which cost nothing to store.
    reached: FxHashSet<Value>,
}

impl<'a> Finder<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut results = vec![false; graph.value_count()];
        graph.results.iter().for_each(|result| results[result.index()] = true);
        Self { graph, users: graph.users(), results, reached: FxHashSet::default() }
    }

    /// For each matmul, its longest chain that ends in a value which is stored anyway, by that value. Work that feeds
    /// a generated kernel is left to that kernel, where it is free.
    fn choose(mut self, target: &Target, tf32: bool) -> FxHashMap<Value, Chain> {
        let graph = self.graph;
        let mut candidates = Vec::new();
        for node in graph.nodes().iter().filter(|node| takes_epilogue(graph, node, target, tf32)) {
            let matmul = node.results[0];
            let start = Chain { matmul, tip: matmul, scale: None, addend: None, bias: None, activation: None };
            let chains: Vec<_> = std::iter::successors(Some(start), |chain| self.extend(*chain)).collect();
            self.reached.extend(chains.iter().map(|chain| chain.tip));
            candidates.push(chains);
        }
        let (mut needed, mut chosen) = (library::needed_in_memory(graph), FxHashMap::default());
        for chains in candidates.iter().rev() {
            let is_convolution = matches!(graph.definition(chains[0].matmul).op, Op::Convolution(_));
            let pays = |chain: &&Chain| {
                // cuDNN has ready-made kernels only for epilogues with a bias.
                let is_taken = chain.bias.is_some() || !is_convolution || chain.epilogue() == Epilogue::default();
                let is_shared_sum = chain.addend.is_some() && self.users[chain.tip.index()].len() > 1;
                is_taken && (needed[chain.tip.index()] || is_shared_sum)
            };
            if let Some(&chain) = chains[1..].iter().rfind(pays) {
                chain.addend.into_iter().for_each(|addend| needed[addend.index()] = true);
                chosen.insert(chain.tip, chain);
            }
        }
        chosen
    }

    fn extend(&self, chain: Chain) -> Option<Chain> {
        let (graph, matmul) = (self.graph, self.graph.definition(chain.matmul));
        if chain.activation.is_some() || self.results[chain.tip.index()] {
            return None;
        }
        // The library's tanh is an approximation, good for 16 bits.
        let takes_gelu = matches!(matmul.op, Op::Dot(_)) && graph.dtype(chain.tip).bits() == 16;
        if let Some(tip) = takes_gelu.then(|| gelu::of(graph, &self.users, &self.results, chain.tip)).flatten() {
            return Some(Chain { tip, activation: Some(Activation::Gelu), ..chain });
        }
        let &[user] = &self.users[chain.tip.index()][..] else { return None };
        let user = graph.node(user);
        let next = Chain { tip: *user.results.first()?, ..chain };
        if self.reached.contains(&next.tip) {
            return None;
        }
        let Some(&other) = user.operands.iter().find(|&&operand| operand != chain.tip) else {
            return (storage(graph, next.tip) == storage(graph, chain.tip)).then_some(next);
        };
        match user.op {
            Op::Map(ScalarOp::Mul) if chain.scale.is_none() && chain.epilogue() == Epilogue::default() => {
                (self.is_for_each_feature(other, &chain) && can_scale_weights(graph, matmul))
                    .then_some(Chain { scale: Some(other), ..next })
            }
            Op::Map(ScalarOp::Add) if self.is_for_each_feature(other, &chain) => {
                chain.bias.is_none().then_some(Chain { bias: Some(other), ..next })
            }
            Op::Map(ScalarOp::Add) if chain.addend.is_none() && self.is_stored(other) => {
                Some(Chain { addend: Some(other), ..next })
            }
            Op::Map(ScalarOp::Max) if as_splat(graph, other) == Some(Scalar::zero(graph.dtype(other))) => {
                Some(Chain { activation: Some(Activation::Relu), ..next })
            }
            _ => None,
        }
    }

    /// Whether `value` repeats one row, of the length of the matmul's.
    fn is_for_each_feature(&self, value: Value, chain: &Chain) -> bool {
        let (dims, features) = (self.graph.dims(value), self.graph.dims(chain.matmul).last());
        let (_, position) = position(self.graph, value);
        let row_start = (0..dims.len()).find(|&dim| Some(&dims[dim..].iter().product()) == features);
        row_start.is_some_and(|start| (0..start).all(|dim| dims[dim] == 1 || !position.uses_axis(dim as u32)))
    }

    fn is_stored(&self, value: Value) -> bool {
        let source = storage(self.graph, value);
        match &self.graph.definition(source).op {
            Op::Splat(_) | Op::Iota(_) | Op::View(_) => false,
            op => !library::is_fusible(op) || self.reached.contains(&value) || self.users[source.index()].len() > 1,
        }
    }
}

fn takes_epilogue(graph: &Graph, node: &Node, target: &Target, tf32: bool) -> bool {
    let channels = |value: Value| graph.dims(value)[3] % CHANNEL_MULTIPLE == 0;
    let shape_suits = match &node.op {
        Op::Dot(_) => {
            library::operands(graph, node, target).is_some()
                && !suits_no_library(graph, node, target, tf32)
                && !is_narrow(graph, node, target, tf32)
        }
        Op::Convolution(windows) => {
            windows.groups == 1 && windows.window.len() == 2 && channels(node.operands[0]) && channels(node.results[0])
        }
        _ => return false,
    };
    let dtype = graph.dtype(node.results[0]);
    shape_suits && dtype == graph.dtype(node.operands[0]) && dtype != DType::F64
}

/// Scaling the weights moves a rounding, which default precision allows, in a type with the range to take it.
fn can_scale_weights(graph: &Graph, matmul: &Node) -> bool {
    let (weights, result) = (matmul.operands[1], graph.ty(matmul.results[0]));
    let (exact, copied_anyway) = match &matmul.op {
        Op::Dot(dot) => (dot.exact, false),
        Op::Convolution(windows) => (windows.exact, as_plain_view(graph, storage(graph, weights)).is_some()),
        _ => return false,
    };
    !exact && result.dtype != DType::F16 && (copied_anyway || graph.ty(weights).elements() <= result.elements())
}
