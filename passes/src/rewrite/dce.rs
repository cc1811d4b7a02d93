//! Dead code elimination (DCE) of nodes, and of the state, operands and results of loops, branches and parallel regions.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Node, Op, Parallel, Value, Values};

use super::{copy_node, replay, with_parameters};

/// Stands for a value that was dropped, and so is never read.
const DROPPED: Value = Value(u32::MAX);

pub fn dce(graph: &Graph) -> Graph {
    restrict(graph, &vec![true; graph.parameters().len()], &vec![true; graph.results.len()])
}

/// Values from which a result or an effect can be reached.
struct Liveness<'a> {
    graph: &'a Graph,
    live: Vec<bool>,
}

impl<'a> Liveness<'a> {
    fn new(graph: &'a Graph, results: impl IntoIterator<Item = Value>) -> Self {
        let mut liveness = Self { graph, live: vec![false; graph.value_count()] };
        let effects = graph.nodes().iter().filter(|node| node.op.has_effects());
        liveness.mark(effects.flat_map(|node| node.operands.iter().copied()).chain(results).collect());
        liveness
    }

    /// Gives the numbers of the parameters that became live.
    fn mark(&mut self, mut pending: Vec<Value>) -> Vec<usize> {
        let mut parameters = Vec::new();
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut self.live[value.index()], true) {
                let node = self.graph.definition(value);
                pending.extend(&node.operands);
                if let Op::Parameter(number) = node.op {
                    parameters.push(number as usize);
                }
            }
        }
        parameters
    }

    fn of(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.live[value.index()]).collect()
    }
}

fn kept<T: Clone>(items: &[T], keep: &[bool]) -> Vec<T> {
    items.iter().zip(keep).filter(|(_, keep)| **keep).map(|(item, _)| item.clone()).collect()
}

/// Spreads `values` over the places that are kept.
fn spread(values: &[Value], keep: &[bool]) -> Values {
    let mut values = values.iter();
    keep.iter().map(|&keep| if keep { values.next().copied().unwrap_or(DROPPED) } else { DROPPED }).collect()
}

/// The part of `graph` that computes the chosen results, from the chosen parameters.
fn restrict(graph: &Graph, parameters: &[bool], results: &[bool]) -> Graph {
    let liveness = Liveness::new(graph, kept(&graph.results, results));
    let (mut out, arguments) = with_parameters(graph.types(&kept(graph.parameters(), parameters)));
    let mut dropped_operands = false;
    let copies = replay(graph, &spread(&arguments, parameters), |node, operands| {
        let wanted = liveness.of(&node.results);
        if !wanted.contains(&true) && !node.op.has_effects() {
            return spread(&[], &wanted);
        }
        out.origin = Some(node.origin);
        let copies = match &node.op {
            Op::While(inner) => dce_loop(&mut out, inner, operands, &wanted),
            Op::Case(branches) => dce_case(&mut out, graph, node, branches, operands, &wanted),
            Op::Parallel(region) => dce_parallel(&mut out, graph, node, region, operands, &wanted),
            _ => return copy_node(&mut out, graph, node, operands),
        };
        dropped_operands |= out.nodes().last().is_some_and(|copy| copy.operands.len() < operands.len());
        copies
    });
    out.results = kept(&copies, results);
    // What computed those is dead now, such as the residuals that one loop saves for another.
    if dropped_operands { dce(&out) } else { out }
}

fn dce_loop(out: &mut Graph, inner: &Loop, operands: &[Value], wanted: &[bool]) -> Values {
    let Loop { condition, body } = inner;
    let tested = Liveness::new(condition, condition.results.clone()).of(condition.parameters());
    let mut liveness = Liveness::new(body, []);
    let mut needed = liveness.of(body.parameters());
    for (slot, needed) in needed.iter_mut().enumerate() {
        *needed |= tested[slot] || wanted.get(slot) == Some(&true);
    }
    let mut pending: Vec<_> = (0..needed.len()).filter(|&slot| needed[slot]).collect();
    while let Some(slot) = pending.pop() {
        needed[slot] = true;
        pending.extend(liveness.mark(body.results.get(slot).copied().into_iter().collect()));
    }
    let state = &needed[..wanted.len()];
    let inner = Loop { condition: restrict(condition, &needed, &[true]), body: restrict(body, &needed, state) };
    let types = inner.body.types(&inner.body.results);
    spread(&out.add(Op::While(Arc::new(inner)), &kept(operands, &needed), types), state)
}

fn dce_case(
    out: &mut Graph,
    graph: &Graph,
    node: &Node,
    branches: &[Arc<Graph>],
    operands: &[Value],
    wanted: &[bool],
) -> Values {
    let mut needed = vec![false; operands.len() - 1];
    for branch in branches {
        let read = Liveness::new(branch, kept(&branch.results, wanted)).of(branch.parameters());
        needed.iter_mut().zip(read).for_each(|(needed, read)| *needed |= read);
    }
    let branches = branches.iter().map(|branch| Arc::new(restrict(branch, &needed, wanted))).collect();
    let operands = [vec![operands[0]], kept(&operands[1..], &needed)].concat();
    spread(&out.add(Op::Case(branches), &operands, graph.types(&kept(&node.results, wanted))), wanted)
}

fn dce_parallel(
    out: &mut Graph,
    graph: &Graph,
    node: &Node,
    Parallel { instances, body, operand_dims, result_dims }: &Parallel,
    operands: &[Value],
    wanted: &[bool],
) -> Values {
    let mut needed = Liveness::new(body, kept(&body.results, wanted)).of(body.parameters());
    needed[0] = true;
    let region = Parallel {
        instances: *instances,
        body: restrict(body, &needed, wanted),
        operand_dims: kept(operand_dims, &needed[1..]),
        result_dims: kept(result_dims, wanted),
    };
    let types = graph.types(&kept(&node.results, wanted));
    spread(&out.add(Op::Parallel(Arc::new(region)), &kept(operands, &needed[1..]), types), wanted)
}
