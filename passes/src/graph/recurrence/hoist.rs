//! Moves out of a counted loop the matmuls that no iteration has to wait for.
//!
//! A recurrent layer multiplies each step's input by the same weights. One tall matmul before the loop does that for
//! all steps, far more efficiently than a thin one in each, and leaves less on the loop's critical path.

use std::sync::Arc;

use xlac_ir::Dims;
use xlac_ir::graph::{Dot, Graph, Loop, Node, Op, Value, Values};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::ScalarOp;

use super::{Counter, MAX_ROWS, MIN_WEIGHTS, budget, rewrite_loops, stacked_matmul};
use crate::analysis::induction::trip_count;
use crate::rewrite::{copy_node, one, pass_invariant, rebuild, rebuild_body};

/// The graph with such matmuls hoisted, which needs simplifying. `None` if it has none.
pub fn hoist(graph: &Graph) -> Option<Graph> {
    rewrite_loops(graph, &|out, inner, operands| {
        let (mut operands, origin) = (operands.to_vec(), out.origin);
        let lighter = hoist_from(out, inner, &mut operands)?;
        out.origin = origin;
        Some(out.add(Op::While(Arc::new(lighter)), &operands, inner.body.types(&inner.body.results)))
    })
}

/// Adds the hoisted matmuls to `out`, and appends them to the loop's `operands`.
fn hoist_from(out: &mut Graph, inner: &Loop, operands: &mut Vec<Value>) -> Option<Loop> {
    let trips = trip_count(out, inner, operands)?;
    let counters: Vec<_> =
        (0..operands.len()).filter_map(|slot| Counter::of(out, inner, operands, slot, trips)).collect();
    let budget = budget(out, operands, trips);
    let source = &Body::new(&inner.body, &counters, budget).with_matmuls_split();
    let analysis = Body::new(source, &counters, budget);
    let counter = counters.first().filter(|_| source.nodes().iter().any(|node| analysis.is_hoisted(node)))?;
    let outside = analysis.compute_ahead(out, operands, &counters, trips);

    Some(rebuild_body(&inner.condition, source, |new, node, inputs| {
        let Some(all) = analysis.is_hoisted(node).then(|| outside[node.results[0].index()]).flatten() else {
            return copy_node(&mut new.body, source, node, inputs);
        };
        let all = pass_invariant(out, all, operands, new);
        one(counter.pick(&mut new.body, all))
    }))
}

/// What a value of the body waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    Counters,
    EarlierIterations,
}

struct Body<'a> {
    graph: &'a Graph,
    needs: Vec<Needs>,
    /// The most bytes that a value may have if it is to be kept for each iteration.
    budget: i64,
}

impl<'a> Body<'a> {
    fn new(graph: &'a Graph, counters: &[Counter], budget: i64) -> Self {
        let mut body = Self { graph, needs: vec![Needs::Nothing; graph.value_count()], budget };
        for node in graph.nodes() {
            let of_operands = node.operands.iter().map(|&operand| body.needs(operand)).max().unwrap_or(Needs::Nothing);
            let needs = match node.op {
                Op::Parameter(slot) if slot as usize >= graph.results.len() => Needs::Nothing,
                Op::Parameter(slot) if counters.iter().any(|counter| counter.slot == slot as usize) => Needs::Counters,
                Op::Splat(_) | Op::Iota(_) => Needs::Nothing,
                Op::Map(_) | Op::View(_) | Op::Concatenate(_) => of_operands,
                Op::Reduce { .. } if body.are_invariant(&node.operands[node.results.len()..]) => of_operands,
                Op::Dot(_) if body.is_hoisted(node) => Needs::Counters,
                _ => Needs::EarlierIterations,
            };
            let fits = needs == Needs::Nothing || node.results.iter().all(|&result| body.fits(result));
            let needs = if fits { needs } else { Needs::EarlierIterations };
            node.results.iter().for_each(|result| body.needs[result.index()] = needs);
        }
        body
    }

    fn needs(&self, value: Value) -> Needs {
        self.needs[value.index()]
    }

    fn are_invariant(&self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.needs(value) == Needs::Nothing)
    }

    fn fits(&self, value: Value) -> bool {
        self.graph.ty(value).bytes() <= self.budget
    }

    /// If `node` multiplies a few rows by invariant weights: the matmul, and the side that has the rows.
    fn thin_matmul(&self, node: &'a Node) -> Option<(&'a Dot, usize)> {
        let Op::Dot(dot) = &node.op else { return None };
        let side = (0..2).find(|side| self.are_invariant(&[node.operands[1 - side]]))?;
        let dims = self.graph.dims(node.operands[side]);
        let rows: i64 = dot.free_dims(side, dims.len()).iter().map(|&dim| dims[dim]).product();
        let weights = self.graph.ty(node.operands[1 - side]).elements();
        (rows <= MAX_ROWS && weights >= MIN_WEIGHTS && self.fits(node.results[0])).then_some((dot, side))
    }

    fn is_hoisted(&self, node: &'a Node) -> bool {
        self.thin_matmul(node).is_some_and(|(_, side)| self.needs(node.operands[side]) == Needs::Counters)
    }

    /// Rewrites `[input, state] @ weights` as the sum of two matmuls, of which the first can be hoisted.
    fn with_matmuls_split(&self) -> Graph {
        rebuild(self.graph, |out, node, operands| {
            let (dot, side) = self.thin_matmul(node)?;
            let joined = self.graph.definition(node.operands[side]);
            let Op::Concatenate(dim) = joined.op else { return None };
            let pair = dot.contracting.iter().map(|&pair| <[usize; 2]>::from(pair)).find(|pair| pair[side] == dim)?;
            let ty = self.graph.ty(node.results[0]);
            let sum_type = ty.with_dtype(ty.dtype.arithmetic());
            let mut needs: Vec<_> = joined.operands.iter().map(|&part| self.needs(part)).collect();
            needs.sort();
            if needs != [Needs::Counters, Needs::EarlierIterations]
                || !ty.dtype.is_float()
                || sum_type.bytes() > self.budget
            {
                return None;
            }
            let weights = operands[1 - side];
            let (mut starts, mut dims) = (vec![0; out.ty(weights).rank()], out.ty(weights).dims.clone());
            let mut terms = Vec::new();
            for part in out.definition(operands[side]).operands.clone() {
                dims[pair[1 - side]] = out.dims(part)[dim];
                let mut factors = [part, out.slice(weights, &starts, &vec![1; dims.len()], &dims)];
                factors.rotate_left(side);
                terms.push(out.push(node.op.clone(), &factors, sum_type.clone()));
                starts[pair[1 - side]] += out.dims(part)[dim];
            }
            let sum = out.map(ScalarOp::Add, &terms);
            Some(one(out.convert(sum, ty.dtype)))
        })
    }

    /// Builds in `out` each value that waits for no iteration. Those that need counters get a first dimension of `trips`.
    fn compute_ahead(
        &self,
        out: &mut Graph,
        operands: &[Value],
        counters: &[Counter],
        trips: i64,
    ) -> Vec<Option<Value>> {
        let mut outside = vec![None; self.graph.value_count()];
        for node in self.graph.nodes() {
            let inputs: Values = node.operands.iter().filter_map(|operand| outside[operand.index()]).collect();
            out.origin = Some(node.origin);
            let computed = match (&node.op, node.results.first().map(|&result| self.needs(result))) {
                (_, None | Some(Needs::EarlierIterations)) => continue,
                (&Op::Parameter(slot), _) => {
                    let counter = counters.iter().find(|counter| counter.slot == slot as usize);
                    one(counter.map_or(operands[slot as usize], |counter| counter.values(out, trips)))
                }
                (_, Some(Needs::Nothing)) => copy_node(out, self.graph, node, &inputs),
                (_, Some(Needs::Counters)) => self.for_all_iterations(out, node, &inputs, trips),
            };
            node.results.iter().zip(computed).for_each(|(result, value)| outside[result.index()] = Some(value));
        }
        outside
    }

    fn for_all_iterations(&self, out: &mut Graph, node: &Node, inputs: &[Value], trips: i64) -> Values {
        let stacked = |dims: &[i64]| -> Dims { [trips].iter().chain(dims).copied().collect() };
        let varies = |number: usize| self.needs(node.operands[number]) == Needs::Counters;
        let stays_single = |number: usize| match node.op {
            Op::View(_) => number == 0,
            Op::Reduce { .. } => number >= node.results.len(),
            _ => matches!(node.op, Op::Dot(_)),
        };
        let repeat = |(number, &input): (usize, &Value)| {
            let (dims, keep) = (stacked(out.dims(input)), varies(number) || stays_single(number));
            if keep { input } else { out.broadcast(input, &dims, &Vec::from_iter(1..dims.len())) }
        };
        let inputs: Values = inputs.iter().enumerate().map(repeat).collect();
        let mut types = self.graph.types(&node.results);
        types.iter_mut().for_each(|ty| ty.dims = stacked(&ty.dims));
        let op = match &node.op {
            Op::Dot(dot) => return one(stacked_matmul(out, dot, &inputs, usize::from(varies(1)), &types[0])),
            Op::View(map) => {
                let axes = axes_of(&types[0].dims);
                let mut map = map.at(&axes[1..]);
                map.coords.splice(..0, varies(0).then(|| axes[0].clone()));
                Op::View(map)
            }
            Op::Concatenate(dim) => Op::Concatenate(dim + 1),
            Op::Reduce { dims, combiner } => {
                Op::Reduce { dims: dims.iter().map(|dim| dim + 1).collect(), combiner: combiner.clone() }
            }
            op => op.clone(),
        };
        out.add(op, &inputs, types)
    }
}
