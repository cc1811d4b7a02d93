//! Builds the tree of regions: one for each function, loop body, loop condition, branch and parallel region.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Loop, Node, NodeId, Op, Parallel, Value};

use super::{Region, Task, Tasks, Trips, Work, register_loops};
use crate::analysis::induction::{step, trip_count};
use crate::analysis::storage::storage;
use crate::rewrite::dce;

/// For a smaller value, a copy that may be needless costs as much as the one that it may save.
const MIN_WORTH_A_COPY: i64 = 4096;

/// A smaller slice of a parallel region is copied to the chip and back anyway.
const MIN_UNSTAGED: i64 = 16 << 10;

/// Each of `donated` is a result of `graph` and the parameter whose buffer it takes.
pub fn build(graph: Graph, donated: &[(usize, usize)]) -> Tasks {
    let mut builder = Builder::default();
    let main = Region { aliases: donated.to_vec(), ..builder.region(graph) };
    builder.functions.push(main);
    Tasks { functions: builder.functions }
}

#[derive(Default)]
struct Builder {
    functions: Vec<Region>,
    numbers: FxHashMap<Arc<Graph>, usize>,
    /// Of the parallel region that is being built.
    instances: Option<i64>,
}

impl Builder {
    fn region(&mut self, graph: Graph) -> Region {
        let uses = graph.use_counts();
        let task = |node: NodeId| {
            if let Op::Attempt(attempt) = &graph.node(node).op {
                return Some(register_loops::attempt(&graph, graph.node(node), attempt));
            }
            let work = self.control_flow(&graph, node, &uses)?;
            let inputs = graph.node(node).operands.iter().map(|&operand| storage(&graph, operand)).collect();
            let in_place: Vec<_> = match &work {
                Work::Loop { body, .. } => body.aliases.clone(),
                Work::Case { branches, .. } => {
                    branches[0].aliases.iter().map(|&(result, parameter)| (result, parameter + 1)).collect()
                }
                Work::Parallel { body, .. } => {
                    body.aliases.iter().map(|&(result, parameter)| (result, parameter - 1)).collect()
                }
                _ => Vec::new(),
            };
            Some(Task::of_node(&graph, node, inputs, &in_place, work))
        };
        let tasks = (0..graph.nodes().len()).map(NodeId::new).filter_map(task).collect();
        Region { graph, tasks, aliases: Vec::new(), is_loop_body: false, instances: self.instances }
    }

    fn control_flow(&mut self, graph: &Graph, id: NodeId, uses: &[u32]) -> Option<Work> {
        let node = graph.node(id);
        Some(match &node.op {
            Op::While(inner) => {
                let count = trip_count(graph, inner, &node.operands);
                let trips =
                    count.map_or_else(|| Trips::While(Box::new(self.region(inner.condition.clone()))), Trips::Count);
                let body = without_idle_counters(inner, |slot| count.is_none() || uses[node.results[slot].index()] > 0);
                let aliases = (0..node.results.len()).map(|slot| (slot, slot)).collect();
                let body = Box::new(Region { aliases, is_loop_body: true, ..self.region(body) });
                Work::Loop { node: id, trips, body }
            }
            Op::Case(branches) => {
                let aliases = passed_through(graph, node, branches, uses);
                let region =
                    |branch: &Arc<Graph>| Region { aliases: aliases.clone(), ..self.region(Graph::clone(branch)) };
                Work::Case { node: id, branches: branches.iter().map(region).collect() }
            }
            Op::Parallel(region) => {
                self.instances = Some(region.instances);
                let body = Region { aliases: updated_slices(graph, node, region), ..self.region(region.body.clone()) };
                self.instances = None;
                Work::Parallel { node: id, body: Box::new(body) }
            }
            Op::Call(callee) => Work::Call { node: id, function: self.function(callee) },
            _ => return None,
        })
    }

    fn function(&mut self, callee: &Arc<Graph>) -> usize {
        self.numbers.get(callee).copied().unwrap_or_else(|| {
            let region = self.region(Graph::clone(callee));
            self.functions.push(region);
            self.numbers.insert(callee.clone(), self.functions.len() - 1);
            self.functions.len() - 1
        })
    }
}

/// Pairs of a case's result and the parameter that some branch returns as that result, as it is or updated. The result
/// takes the parameter's buffer, so that the branch need not copy it.
fn passed_through(graph: &Graph, node: &Node, branches: &[Arc<Graph>], uses: &[u32]) -> Vec<(usize, usize)> {
    let mut taken = vec![false; node.operands.len()];
    let pair = |result: usize| {
        let parameter = branches.iter().find_map(|branch| updated_parameter(branch, branch.results[result]))?;
        let operand = node.operands[parameter + 1];
        // An operand that is needed afterwards is copied first, whichever branch runs.
        let pays = uses[operand.index()] == 1 || graph.ty(operand).bytes() >= MIN_WORTH_A_COPY;
        (pays && !std::mem::replace(&mut taken[parameter], true)).then_some((result, parameter))
    };
    (0..node.results.len()).filter_map(pair).collect()
}

/// Pairs of a parallel region's result and the parameter whose slice is updated into that result's.
fn updated_slices(graph: &Graph, node: &Node, region: &Parallel) -> Vec<(usize, usize)> {
    let mut taken = vec![false; node.operands.len()];
    let pair = |result: usize| {
        let operand = updated_parameter(&region.body, region.body.results[result])?.checked_sub(1)?;
        let (old, new) = (graph.ty(node.operands[operand]), graph.ty(node.results[result]));
        let is_same_slice = region.operand_dims[operand] == Some(region.result_dims[result]) && old == new
            || region.instances == 1 && old.elements() == new.elements();
        let pays = old.bytes() / region.instances >= MIN_UNSTAGED || is_scattered(&region.body, result);
        (is_same_slice && pays && !std::mem::replace(&mut taken[operand], true)).then_some((result, operand + 1))
    };
    (0..node.results.len()).filter_map(pair).collect()
}

fn is_scattered(graph: &Graph, result: usize) -> bool {
    matches!(graph.definition(storage(graph, graph.results[result])).op, Op::Scatter(_))
}

/// The parameter that becomes `value` through updates that can all be done in place.
fn updated_parameter(graph: &Graph, mut value: Value) -> Option<usize> {
    loop {
        value = storage(graph, value);
        let (node, number) = (graph.definition(value), graph.result_number(value));
        value = node.operands[match &node.op {
            Op::Parameter(parameter) => return Some(*parameter as usize),
            Op::Scatter(_) | Op::While(_) => number,
            Op::Case(branches) => {
                1 + branches.iter().find_map(|branch| updated_parameter(branch, branch.results[number]))?
            }
            _ => return None,
        }];
    }
}

/// The loop's body, without the increments of counters that neither it nor, by `is_read`, anything else reads.
fn without_idle_counters(inner: &Loop, is_read: impl Fn(usize) -> bool) -> Graph {
    let (mut body, uses) = (inner.body.clone(), inner.body.use_counts());
    for slot in 0..body.results.len() {
        let (old, new) = (body.parameters()[slot], body.results[slot]);
        if !is_read(slot) && step(inner, slot).is_some() && uses[old.index()] == 1 && uses[new.index()] == 1 {
            body.results[slot] = old;
        }
    }
    dce(&body)
}
