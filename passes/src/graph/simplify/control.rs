//! Rules for loops and branches: constants move in, invariant work moves out, and control flow with a known outcome disappears.

use std::sync::Arc;

use xlac_ir::TensorType;
use xlac_ir::graph::{Graph, Loop, Node, Op, Value, Values};

use super::Simplifier;
use crate::analysis::induction::trip_count;
use crate::analysis::operands::{as_splat, is_generated};
use crate::rewrite::{copy_node, pass_invariant, rebuild_body};

const MAX_UNROLLED_TRIPS: i64 = 8;
const MAX_UNROLLED_NODES: usize = 512;

/// A view of no more elements than this only looks up a parameter of the work.
const MAX_TABLE: i64 = 16;

impl Simplifier {
    pub(super) fn simplify_case(
        &mut self,
        branches: &[Arc<Graph>],
        operands: &[Value],
        types: &[TensorType],
    ) -> Values {
        if let Some(index) = as_splat(&self.graph, operands[0]) {
            let chosen = usize::try_from(index.to_int()).ok().and_then(|index| branches.get(index));
            return self.inline(chosen.unwrap_or(&branches[branches.len() - 1]), &operands[1..]);
        }
        let all: Vec<_> = (0..operands.len() - 1).collect();
        let simplified = |branch: &Arc<Graph>| {
            let results: Vec<_> = (0..branch.results.len()).collect();
            Arc::new(self.region(branch, &operands[1..], &all, 0, &results))
        };
        let branches = branches.iter().map(simplified).collect();
        self.cse(Op::Case(branches), operands, types.to_vec())
    }

    pub(super) fn simplify_loop(&mut self, inner: &Loop, operands: &[Value]) -> Values {
        let Loop { condition, body } = inner;
        let changes = |&slot: &usize| body.results.get(slot).is_some_and(|next| *next != body.parameters()[slot]);
        let (state, invariant): (Vec<usize>, Vec<usize>) = (0..operands.len()).partition(changes);
        let order = [&state[..], &invariant].concat();
        let simpler = Loop {
            condition: self.region(condition, operands, &order, state.len(), &[0]),
            body: self.region(body, operands, &order, state.len(), &state),
        };
        let mut arguments: Vec<_> = order.iter().map(|&slot| operands[slot]).collect();
        let finals = match trip_count(&self.graph, &simpler, &arguments) {
            Some(trips) if trips <= 1 || is_worth_unrolling(&simpler.body, trips) => {
                for _ in 0..trips {
                    let next = self.inline(&simpler.body, &arguments);
                    arguments[..state.len()].copy_from_slice(&next);
                }
                arguments[..state.len()].into()
            }
            _ => {
                let types = simpler.body.types(&simpler.body.results);
                let origin = self.graph.origin;
                let hoisted = self.licm(&simpler.condition, &simpler.body, state.len(), &mut arguments);
                let Loop { condition: body, body: condition } =
                    self.licm(&hoisted.body, &hoisted.condition, state.len(), &mut arguments);
                let hoisted = Loop { condition, body };
                self.graph.origin = origin;
                self.cse(Op::While(Arc::new(hoisted)), &arguments, types)
            }
        };
        let mut results = Values::from(&operands[..body.results.len()]);
        // Simplifying may have shown that a slot does not change after all.
        for (place, (&slot, value)) in state.iter().zip(finals).enumerate() {
            if simpler.body.results[place] != simpler.body.parameters()[place] {
                results[slot] = value;
            }
        }
        results
    }

    /// Simplifies a nested graph, with its parameters in the given `order` and only the chosen `results`. Parameters
    /// after the first `changing` are known to hold their `operands`.
    fn region(&self, graph: &Graph, operands: &[Value], order: &[usize], changing: usize, results: &[usize]) -> Graph {
        let types = order.iter().map(|&slot| self.graph.ty(operands[slot]).clone()).collect();
        let (mut inside, parameters) = Simplifier::new(types, self.constants);
        let mut arguments = parameters.clone();
        for (place, &slot) in order.iter().enumerate() {
            let operand = operands[slot];
            let is_generated = matches!(self.graph.definition(operand).op, Op::Splat(_) | Op::Iota(_));
            arguments[slot] = if place < changing {
                parameters[place]
            } else if is_generated || self.known_indices(operand).is_some() {
                inside.copy_known(&self.graph, operand)
            } else {
                // Operands that are one value share a parameter, so that CSE sees through it.
                let first = order[changing..].iter().position(|&other| operands[other] == operand);
                parameters[first.map_or(place, |first| changing + first)]
            };
        }
        let all = inside.inline(graph, &arguments);
        inside.finish(&results.iter().map(|&number| all[number]).collect::<Vec<_>>())
    }

    /// Makes a `value` of the `outer` graph again, which needs none of its parameters.
    fn copy_known(&mut self, outer: &Graph, value: Value) -> Value {
        let node = outer.definition(value);
        let operands: Values = node.operands.iter().map(|&operand| self.copy_known(outer, operand)).collect();
        self.push(node.op.clone(), &operands, outer.ty(value).clone())
    }

    /// Loop-invariant code motion: computes here what `source`, one of a loop's graphs, would compute alike in every iteration, and
    /// appends that to `arguments`. Gives the `other` graph as the condition, and what is left of `source` as the body.
    fn licm(&mut self, other: &Graph, source: &Graph, state: usize, arguments: &mut Vec<Value>) -> Loop {
        let invariant = invariant_values(source, state);
        let mut outside: Vec<Option<Value>> = vec![None; source.value_count()];
        for (parameter, &argument) in source.parameters().iter().zip(arguments.iter()) {
            outside[parameter.index()] = Some(argument);
        }
        rebuild_body(other, source, |new, node, operands| {
            if node.results.is_empty() || !invariant[node.results[0].index()] {
                return copy_node(&mut new.body, source, node, operands);
            }
            self.graph.origin = Some(node.origin);
            let outer: Values = node.operands.iter().filter_map(|operand| outside[operand.index()]).collect();
            let computed = self.add(node.op.clone(), &outer, source.types(&node.results));
            for (result, &value) in node.results.iter().zip(&computed) {
                outside[result.index()] = Some(value);
            }
            // Views cost nothing where they are, and much as a buffer. So does a map that outgrows its inputs.
            let size = |value: &Value| source.ty(*value).elements();
            let grows = matches!(node.op, Op::Map(_))
                && size(&node.results[0]) > 1024
                && node.operands.iter().all(|&operand| is_broadcast(source, operand));
            if grows || matches!(node.op, Op::View(_)) || is_generated(source, node.results[0]) {
                return copy_node(&mut new.body, source, node, operands);
            }
            let parameter = |&value: &Value| match arguments[state..].iter().position(|&known| known == value) {
                Some(known) => new.body.parameters()[state + known],
                None => pass_invariant(&self.graph, value, arguments, new),
            };
            computed.iter().map(parameter).collect()
        })
    }
}

/// A few rounds of element-wise work, such as those of a hash, then fuse with what is around them.
fn is_worth_unrolling(body: &Graph, trips: i64) -> bool {
    let is_elementwise = |node: &Node| match node.op {
        Op::View(_) => body.ty(node.operands[0]).elements() <= MAX_TABLE || is_broadcast(body, node.results[0]),
        Op::Concatenate(_) => node.operands.iter().all(|&part| as_splat(body, part).is_some()),
        _ => matches!(node.op, Op::Parameter(_) | Op::Constant(_) | Op::Splat(_) | Op::Iota(_) | Op::Map(_)),
    };
    let is_wide = body.results.iter().any(|&result| body.ty(result).elements() > MAX_TABLE);
    let is_short = trips <= MAX_UNROLLED_TRIPS && trips as usize * body.nodes().len() <= MAX_UNROLLED_NODES;
    is_wide && is_short && body.nodes().iter().all(is_elementwise)
}

fn is_broadcast(graph: &Graph, value: Value) -> bool {
    let node = graph.definition(value);
    match node.op {
        Op::View(_) => graph.ty(node.operands[0]).elements() < graph.ty(value).elements(),
        _ => matches!(node.op, Op::Splat(_) | Op::Iota(_)),
    }
}

/// The values of a loop's body that depend on none of its state, and that are safe to compute if it never runs.
fn invariant_values(body: &Graph, state: usize) -> Vec<bool> {
    let mut invariant = vec![false; body.value_count()];
    for node in body.nodes() {
        let fixed = match node.op {
            Op::Parameter(slot) => slot as usize >= state,
            _ if !always_ends(body, node) => false,
            _ => !node.op.has_effects() && node.operands.iter().all(|operand| invariant[operand.index()]),
        };
        node.results.iter().for_each(|result| invariant[result.index()] = fixed);
    }
    invariant
}

/// Whether the node is no branch or call, and no loop but one that is counted.
fn always_ends(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::While(inner) => {
            trip_count(graph, inner, &node.operands).is_some()
                && inner.body.nodes().iter().all(|node| always_ends(&inner.body, node))
        }
        op => op.subgraphs().is_empty(),
    }
}
