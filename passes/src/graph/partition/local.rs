//! Writes the graph of one device: each operation on blocks, after whatever brings its operands there.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Annotation, Convolution, Graph, Loop, MeshAxis, Node, Op, Placement, Sharding, Value, Values};
use xlac_ir::scalar::{ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::choose;
use super::collectives::{block_number, is_native_sum};
use super::combine::combine_small;
use super::indexing::Blocks;
use super::propagate::Shardings;
use super::reshard::{self, Completion, Step};
use super::rule::{Cuts, Rule, combiner};
use super::terms::{self, Term};
use crate::remarks::{Reason, Remark, Resharded};
use crate::rewrite::{apply_elementwise, dce, one, with_parameters};

pub struct Partitioner<'a> {
    shardings: &'a Shardings,
    devices: u32,
    /// Nested graphs, which may be used more than once.
    done: FxHashMap<*const Graph, Arc<Graph>>,
    pub remarks: Vec<Remark>,
    pub reported: Vec<(String, Sharding)>,
}

impl<'a> Partitioner<'a> {
    pub fn new(shardings: &'a Shardings, devices: u32) -> Self {
        Self { shardings, devices, done: FxHashMap::default(), remarks: Vec::new(), reported: Vec::new() }
    }

    /// The graph that takes and gives blocks of these placements.
    pub fn graph(&mut self, graph: &Graph, parameters: &[Placement], results: &[Placement]) -> Graph {
        let (out, arguments) =
            with_parameters(block_types(graph, graph.parameters(), parameters.iter().map(|it| &it.sharding)));
        let (copies, uses) = (vec![Vec::new(); graph.value_count()], graph.use_counts());
        let mut writer = Writer { partitioner: self, graph, out, copies, uses, terms: FxHashMap::default() };
        writer.hold(graph.parameters(), parameters, &arguments);
        for node in graph.nodes().iter().filter(|node| !is_made_on_demand(graph, node)) {
            writer.out.origin = Some(node.origin);
            match &node.op {
                Op::Parameter(_) => {}
                Op::Shard(annotation) => writer.annotation(node, annotation),
                Op::Barrier => writer.barrier(node),
                Op::External(call) if call.name == super::REPORT_SHARDING => {
                    let answer = (String::from_utf8_lossy(&call.payload).into(), writer.aim(node.operands[0]).clone());
                    writer.partitioner.reported.push(answer);
                }
                Op::While(_) | Op::Case(_) | Op::Call(_) => writer.control_flow(node),
                _ => writer.operation(node, None),
            }
        }
        let give = |(&result, placement)| {
            writer.out.origin = Some(graph.definition(result).origin);
            writer.fetch_placed(result, placement, Resharded::Result)
        };
        writer.out.results = graph.results.iter().zip(results).map(give).collect();
        combine_small(&dce(&writer.out))
    }

    fn nested(&mut self, graph: &Graph, parameters: &[Placement], results: &[Placement]) -> Arc<Graph> {
        if let Some(done) = self.done.get(&std::ptr::from_ref(graph)) {
            return done.clone();
        }
        let done = Arc::new(self.graph(graph, parameters, results));
        self.done.insert(graph, done.clone());
        done
    }
}

fn block_types<'s>(
    graph: &Graph,
    values: &[Value],
    shardings: impl IntoIterator<Item = &'s Sharding>,
) -> Vec<TensorType> {
    let block = |(&value, sharding): (_, &Sharding)| {
        TensorType::new(graph.dtype(value), &sharding.block_dims(graph.dims(value)))
    };
    values.iter().zip(shardings).map(block).collect()
}

/// Generated values and broadcasts are made in whichever sharding is asked for, rather than moved there.
fn is_made_on_demand(graph: &Graph, node: &Node) -> bool {
    match (&node.op, &node.operands[..]) {
        (Op::Splat(_) | Op::Iota(_), _) => true,
        (Op::View(_), &[source]) => graph.ty(source).elements() < graph.ty(node.results[0]).elements(),
        _ => false,
    }
}

struct Writer<'a, 'p> {
    partitioner: &'a mut Partitioner<'p>,
    graph: &'a Graph,
    out: Graph,
    /// For each value, its blocks in the shardings that it has been brought to. The first is as it was computed.
    copies: Vec<Vec<(Sharding, Value)>>,
    uses: Vec<u32>,
    /// Of the values that are sums over devices, and either have one use or are meant to stay unreduced.
    terms: FxHashMap<Value, Term>,
}

impl<'p> Writer<'_, 'p> {
    fn aim(&self, value: Value) -> &'p Sharding {
        self.partitioner.shardings.of(self.graph, value)
    }

    fn define(&mut self, values: &[Value], shardings: &[Sharding], blocks: &[Value]) {
        for ((value, sharding), &block) in values.iter().zip(shardings).zip(blocks) {
            self.copies[value.index()].push((sharding.clone(), block));
        }
    }

    /// Like [`Self::define`], for blocks that may be terms. Those are summed only if something needs that.
    fn hold(&mut self, values: &[Value], placements: &[Placement], blocks: &[Value]) {
        for ((&value, placement), &block) in values.iter().zip(placements).zip(blocks) {
            if placement.unreduced.is_empty() {
                self.copies[value.index()].push((placement.sharding.clone(), block));
            } else {
                self.terms.insert(value, Term { placement: placement.clone(), block });
            }
        }
    }

    /// Like [`Self::fetch`], for a block that may be a term.
    fn fetch_placed(&mut self, value: Value, wanted: &Placement, reason: Resharded) -> Value {
        if wanted.unreduced.is_empty() {
            return self.fetch(value, &wanted.sharding, reason);
        }
        if let Some(Term { mut placement, block }) = self.terms.get(&value).cloned()
            && wanted.unreduced.iter().all(|axis| placement.unreduced.contains(axis))
        {
            placement.unreduced.retain(|axis| !wanted.unreduced.contains(axis));
            let completion = Completion::new(placement, &wanted.sharding);
            if completion.sharding == wanted.sharding {
                return self.sum(block, &completion);
            }
        }
        let present = Some(self.present(value)).filter(|present| terms::can_be_spread(present, wanted));
        let from = present.unwrap_or(&wanted.sharding).clone();
        let block = self.fetch(value, &from, reason);
        terms::spread(&mut self.out, block, &from, wanted)
    }

    fn sum(&mut self, term: Value, completion: &Completion) -> Value {
        let add = ScalarFn::binary(ScalarOp::Add, self.out.dtype(term));
        completion.take(&mut self.out, vec![term], &add, self.partitioner.devices)[0]
    }

    /// The copy of `value` that is cheapest to bring to `sharding`, and the cost of that.
    fn nearest(&self, value: Value, sharding: &Sharding) -> Option<(i64, &(Sharding, Value))> {
        let copies = self.copies[value.index()].iter();
        copies
            .map(|copy| (reshard::cost(self.graph.ty(value), &copy.0, sharding), copy))
            .min_by_key(|(cost, copy)| (*cost, copy.0 != *sharding))
    }

    /// This device's block of `value`. `reason` explains a gather.
    fn fetch(&mut self, value: Value, sharding: &Sharding, reason: Resharded) -> Value {
        let (graph, origin) = (self.graph, self.out.origin);
        let is_there = self.copies[value.index()].iter().any(|copy| copy.0 == *sharding);
        if !is_there && is_made_on_demand(graph, graph.definition(value)) {
            self.out.origin = Some(graph.definition(value).origin);
            self.operation(graph.definition(value), Some(sharding));
            self.out.origin = origin;
        }
        if self.copies[value.index()].is_empty()
            && let Some(Term { placement, block }) = self.terms.get(&value).cloned()
        {
            let completion = Completion::new(placement, sharding);
            let whole = self.sum(block, &completion);
            self.copies[value.index()].push((completion.sharding, whole));
        }
        let (from, mut block) = self.nearest(value, sharding).expect("values are defined before their uses").1.clone();
        for step in reshard::route(&from, sharding) {
            if let (Step::Gather { dim, axes }, Some(origin)) = (&step, origin) {
                let (ty, devices) = (graph.ty(value).clone(), MeshAxis::blocks(axes));
                self.partitioner
                    .remarks
                    .push(Remark::new(origin, Reason::Gathered { ty, devices, dim: *dim, cause: reason }));
            }
            block = step.take(&mut self.out, block, self.partitioner.devices);
        }
        if from != *sharding {
            self.copies[value.index()].push((sharding.clone(), block));
        }
        block
    }

    fn annotation(&mut self, node: &Node, annotation: &Annotation) {
        let within = |manual: &Placement, inner: &Sharding| {
            let dims = manual.sharding.0.iter().zip(&inner.0).map(|(outer, inner)| [&outer[..], inner].concat());
            Placement { sharding: Sharding(dims.collect()), unreduced: manual.unreduced.clone() }
        };
        let (before, after) =
            (self.aim(node.operands[0]), self.partitioner.shardings.placement(self.graph, node.results[0]));
        let (before, after) = match annotation {
            Annotation::Constrain(_) => (after.clone(), after),
            Annotation::Split(manual) => (within(manual, &after.sharding), after),
            Annotation::Join(manual) => (before.clone().into(), within(manual, before)),
        };
        let block = self.fetch_placed(node.operands[0], &before, Resharded::Constraint);
        self.hold(&node.results, &[after], &[block]);
    }

    /// The last nested graph, which for a loop is its body, decides the shardings at the boundary.
    /// Each operand passes through in the sharding that it has.
    fn barrier(&mut self, node: &Node) {
        let shardings: Vec<_> = node.operands.iter().map(|&operand| self.present(operand).clone()).collect();
        let fetch = |(&operand, sharding)| self.fetch(operand, sharding, Resharded::Argument);
        let operands: Values = node.operands.iter().zip(&shardings).map(fetch).collect();
        let blocks = self.out.barrier(&operands);
        self.define(&node.results, &shardings, &blocks);
    }

    fn control_flow(&mut self, node: &Node) {
        let (shardings, last) = (self.partitioner.shardings, *node.op.subgraphs().last().expect("there is a graph"));
        let aims = |values: &[Value]| Vec::from_iter(values.iter().map(|&value| shardings.placement(last, value)));
        let (mut parameters, mut results, scalar) =
            (aims(last.parameters()), aims(&last.results), [Placement::default()]);
        if let Op::While(_) = node.op {
            // State that the body leaves unreduced stays so from one iteration to the next.
            for (before, after) in parameters.iter_mut().zip(&mut results) {
                if after.unreduced.is_empty() { after.clone_from(before) } else { before.clone_from(after) }
            }
        }

        let selector = &scalar[..node.operands.len() - parameters.len()];
        let fetch = |(&operand, placement)| self.fetch_placed(operand, placement, Resharded::Argument);
        let operands: Values = node.operands.iter().zip(selector.iter().chain(&parameters)).map(fetch).collect();
        let mut nested = |graph: &Graph, results: &[Placement]| self.partitioner.nested(graph, &parameters, results);
        let op = match &node.op {
            Op::While(inner) => {
                let [condition, body] = [nested(&inner.condition, &scalar), nested(&inner.body, &results)];
                Op::While(Arc::new(Loop { condition: Graph::clone(&condition), body: Graph::clone(&body) }))
            }
            Op::Case(branches) => Op::Case(branches.iter().map(|branch| nested(branch, &results)).collect()),
            _ => Op::Call(nested(last, &results)),
        };
        let blocks =
            self.out.add(op, &operands, block_types(self.graph, &node.results, results.iter().map(|it| &it.sharding)));
        self.hold(&node.results, &results, &blocks);
    }

    /// Computes a node's results, as near to `goal`, or else to their aim, as is cheap.
    fn operation(&mut self, node: &Node, goal: Option<&Sharding>) {
        let rule = Rule::of(self.graph, node);
        let goals: Vec<_> = node.results.iter().map(|&result| goal.unwrap_or(self.aim(result))).collect();
        if let Some(term) = self.apply_to_terms(node, &rule) {
            if node.op == Op::Map(ScalarOp::Add) {
                return self.complete(node, vec![term.block], term.placement, goals[0]);
            }
            self.remember(node.results[0], term);
        }
        let cuts = self.choose(node, &rule, &goals);
        let fetch = |(tensor, &operand): (usize, &Value)| {
            let mut dims = self.present(operand).0.iter().zip(&rule.tensors[tensor]);
            let reason = match dims.all(|(axes, factors)| axes.is_empty() || !factors.is_empty()) {
                true => Resharded::ShardingsDiffer,
                false => Resharded::NotPartitioned,
            };
            self.fetch(operand, &rule.sharding(tensor, &cuts), reason)
        };
        let operands: Values = node.operands.iter().enumerate().map(fetch).collect();
        let (mut shardings, blocks) = self.on_blocks(node, &rule, &cuts, &operands);
        match rule.partial_axes(&node.op, &cuts) {
            partial if partial.is_empty() => self.define(&node.results, &shardings, &blocks),
            unreduced => {
                self.complete(node, blocks.to_vec(), Placement { sharding: shardings.remove(0), unreduced }, goals[0])
            }
        }
    }

    /// The node's operation on this device's blocks, and the shardings of its results.
    fn on_blocks(&mut self, node: &Node, rule: &Rule, cuts: &Cuts, operands: &[Value]) -> (Vec<Sharding>, Values) {
        let graph = self.graph;
        let shardings: Vec<_> =
            (operands.len()..rule.tensors.len()).map(|tensor| rule.sharding(tensor, cuts)).collect();
        let types = block_types(graph, &node.results, &shardings);
        let is_partial = !rule.partial_axes(&node.op, cuts).is_empty();

        let mut cut = Blocks { graph: &mut self.out, rule, cuts };
        let blocks = match &node.op {
            Op::View(map) => {
                let whole = [node.operands[0], node.results[0]].map(|value| graph.dims(value));
                one(cut.view(map, whole, operands, &types[0]))
            }
            Op::Scatter(scatter) => cut.scatter(scatter, operands, &types, is_partial),
            Op::Iota(dim) => one(iota(&mut self.out, *dim, &shardings[0].0[*dim], &types[0])),
            Op::Convolution(convolution) => {
                let channels = |value: Value| self.out.dims(value)[types[0].rank() - 1];
                let groups = if convolution.groups > 1 { channels(operands[0]) / channels(operands[1]) } else { 1 };
                let op = Op::Convolution(Arc::new(Convolution { groups, ..Convolution::clone(convolution) }));
                self.out.add(op, operands, types)
            }
            op => self.out.add(op.clone(), operands, types),
        };
        (shardings, blocks)
    }

    /// The node's operation on the terms of its operands, if that gives a term of its result.
    fn apply_to_terms(&mut self, node: &Node, rule: &Rule) -> Option<Term> {
        let given: Vec<_> =
            node.operands.iter().map(|operand| self.terms.get(operand).cloned()).collect::<Option<_>>()?;
        let cuts = terms::is_linear(self.graph, node).then(|| terms::cuts_for(rule, &node.op, &given))??;
        let operands: Values = given.iter().map(|term| term.block).collect();
        let (mut shardings, blocks) = self.on_blocks(node, rule, &cuts, &operands);
        Some(Term {
            placement: Placement { sharding: shardings.remove(0), ..given[0].placement.clone() },
            block: blocks[0],
        })
    }

    fn remember(&mut self, value: Value, term: Term) {
        if self.uses[value.index()] == 1 {
            self.terms.insert(value, term);
        }
    }

    /// How `value` is sharded, or will be if nothing else is asked of it.
    fn present(&self, value: Value) -> &Sharding {
        let computed = self.copies[value.index()].first().map(|copy| &copy.0);
        computed.filter(|_| !is_made_on_demand(self.graph, self.graph.definition(value))).unwrap_or(self.aim(value))
    }

    /// The cuts that move the fewest bytes.
    fn choose(&self, node: &Node, rule: &Rule, goals: &[&Sharding]) -> Cuts {
        let graph = self.graph;
        let shardings: Vec<_> =
            node.operands.iter().map(|&operand| self.present(operand)).chain(goals.to_vec()).collect();
        let cost = |cuts: &Cuts| -> i64 {
            let operand = |(tensor, &value): (usize, &Value)| match is_made_on_demand(graph, graph.definition(value)) {
                true => 0,
                false => self.nearest(value, &rule.sharding(tensor, cuts)).map_or(0, |nearest| nearest.0),
            };
            let result = |(tensor, (&value, goal)): (usize, (&Value, &&Sharding))| {
                let (sharding, unreduced) = (rule.sharding(tensor, cuts), rule.partial_axes(&node.op, cuts));
                let whole = Completion::new(Placement { sharding, unreduced }, goal);
                whole.cost(graph.ty(value)) + reshard::cost(graph.ty(value), &whole.sharding, goal)
            };
            let results = (node.operands.len()..).zip(node.results.iter().zip(goals)).map(result);
            node.operands.iter().enumerate().map(operand).chain(results).sum()
        };
        let mut candidates = choose::candidates(rule, &shardings);
        if candidates.is_empty() || is_made_on_demand(graph, node) {
            // What costs nothing to repeat may well be left whole.
            candidates.insert(0, choose::as_asked(rule, node.operands.len(), goals));
        }
        match &candidates[..] {
            [_] => candidates.remove(0),
            _ => candidates.into_iter().min_by_key(cost).expect("there is a candidate"),
        }
    }

    /// Combines the devices' parts of a node's results.
    fn complete(&mut self, node: &Node, parts: Vec<Value>, placement: Placement, goal: &Sharding) {
        let (combiner, has_destination) = (combiner(self.graph, node), matches!(node.op, Op::Scatter(_)));
        if is_native_sum(&combiner) && (!has_destination || terms::is_zero(self.graph, node.operands[0])) {
            self.remember(node.results[0], Term { placement: placement.clone(), block: parts[0] });
        }
        let completion = Completion::new(placement, goal);
        let mut blocks = completion.take(&mut self.out, parts, &combiner, self.partitioner.devices);
        if has_destination {
            let destination = self.fetch(node.operands[0], &completion.sharding, Resharded::ShardingsDiffer);
            blocks = apply_elementwise(&mut self.out, &combiner, &[destination, blocks[0]]).to_vec();
        }
        self.define(&node.results, &vec![completion.sharding; blocks.len()], &blocks);
    }
}

/// Counts on from where this device's block starts.
fn iota(graph: &mut Graph, dim: usize, axes: &[MeshAxis], ty: &TensorType) -> Value {
    if axes.is_empty() {
        return graph.iota(ty.dtype, &ty.dims, dim);
    }
    let is_short = ty.dims[dim] * MeshAxis::blocks(axes) <= i32::MAX.into();
    let within = graph.iota(if is_short { DType::I32 } else { DType::I64 }, &ty.dims, dim);
    let block = block_number(graph, axes);
    let block = graph.convert(block, graph.dtype(within));
    let (block, extent) = (graph.broadcast(block, &ty.dims, &[]), graph.splat_like(ty.dims[dim] as f64, within));
    let start = graph.map(ScalarOp::Mul, &[block, extent]);
    let coordinate = graph.map(ScalarOp::Add, &[start, within]);
    graph.convert(coordinate, ty.dtype)
}
