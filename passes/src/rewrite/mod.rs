//! What passes build graphs with: copying a graph while replacing some of its nodes, and dropping dead code.

mod dce;
mod splice;

use std::sync::Arc;

pub use dce::dce;
use rustc_hash::FxHashMap;
pub use splice::Splice;
use xlac_ir::graph::{Graph, Loop, Node, Op, Parallel, Value, Values};
use xlac_ir::scalar::{ScalarFn, ScalarInst};
use xlac_ir::{DType, TensorType};

/// Replays the nodes of `graph` on `arguments`, and gives what its results became.
pub fn replay(graph: &Graph, arguments: &[Value], mut step: impl FnMut(&Node, &[Value]) -> Values) -> Values {
    let mut copies = vec![Value(u32::MAX); graph.value_count()];
    for node in graph.nodes() {
        let operands: Values = node.operands.iter().map(|operand| copies[operand.index()]).collect();
        let results = match node.op {
            Op::Parameter(number) => [arguments[number as usize]][..].into(),
            _ => step(node, &operands),
        };
        for (old, new) in node.results.iter().zip(results) {
            copies[old.index()] = new;
        }
    }
    graph.results.iter().map(|result| copies[result.index()]).collect()
}

/// An empty graph with parameters of these types.
pub fn with_parameters(types: Vec<TensorType>) -> (Graph, Vec<Value>) {
    let mut graph = Graph::default();
    let parameters = types.into_iter().map(|ty| graph.parameter(ty)).collect();
    (graph, parameters)
}

pub fn copy_node(into: &mut Graph, from: &Graph, node: &Node, operands: &[Value]) -> Values {
    into.origin = Some(node.origin);
    into.add(node.op.clone(), operands, from.types(&node.results))
}

/// Copies `graph`. Where `rule` gives values, which it builds in the new graph, they stand for the node's results.
pub fn rebuild(graph: &Graph, mut rule: impl FnMut(&mut Graph, &Node, &[Value]) -> Option<Values>) -> Graph {
    let (mut out, parameters) = with_parameters(graph.types(graph.parameters()));
    let results = replay(graph, &parameters, |node, operands| {
        out.origin = Some(node.origin);
        rule(&mut out, node, operands).unwrap_or_else(|| copy_node(&mut out, graph, node, operands))
    });
    out.results = results.into_vec();
    out
}

/// Like [`rebuild`], but nothing if `rule` replaces no node.
pub fn try_rebuild(
    graph: &Graph,
    mut rule: impl FnMut(&mut Graph, &Node, &[Value]) -> Option<Values>,
) -> Option<Graph> {
    let mut changed = false;
    let rebuilt = rebuild(graph, |out, node, operands| rule(out, node, operands).inspect(|_| changed = true));
    changed.then_some(rebuilt)
}

/// The operation with `pass` applied to its loop or branches. Callees are left to [`map_functions`].
pub fn map_regions(op: &Op, mut pass: impl FnMut(&Graph) -> Graph) -> Option<Op> {
    match op {
        Op::While(inner) => {
            Some(Op::While(Arc::new(Loop { condition: pass(&inner.condition), body: pass(&inner.body) })))
        }
        Op::Case(branches) => Some(Op::Case(branches.iter().map(|branch| Arc::new(pass(branch))).collect())),
        _ => None,
    }
}

/// Like [`map_regions`], for a `pass` that gives nothing if it changes nothing. Nothing if it changes no region.
pub fn try_map_regions(op: &Op, mut pass: impl FnMut(&Graph) -> Option<Graph>) -> Option<Op> {
    let mut changed = false;
    let mapped = map_regions(op, |region| pass(region).inspect(|_| changed = true).unwrap_or_else(|| region.clone()));
    mapped.filter(|_| changed)
}

/// `graph` with such a `pass` applied to each of its loops and branches.
pub fn within_regions(graph: &Graph, pass: impl Fn(&Graph) -> Option<Graph>) -> Option<Graph> {
    graph.nodes().iter().find(|node| matches!(node.op, Op::While(_) | Op::Case(_)))?;
    try_rebuild(graph, |out, node, operands| {
        Some(out.add(try_map_regions(&node.op, &pass)?, operands, graph.types(&node.results)))
    })
}

/// Whether `holds` is true of a node of `graph`, or of its loops and branches. Callees are left to [`map_functions`].
pub fn any_node(graph: &Graph, holds: &impl Fn(&Graph, &Node) -> bool) -> bool {
    graph.nodes().iter().any(|node| {
        let is_nested = matches!(node.op, Op::While(_) | Op::Case(_));
        holds(graph, node) || is_nested && node.op.subgraphs().into_iter().any(|region| any_node(region, holds))
    })
}

/// Like [`rebuild`], with `pass` applied to each loop and branch.
pub fn rebuild_nested(
    graph: &Graph,
    pass: impl Fn(&Graph) -> Graph,
    mut rule: impl FnMut(&mut Graph, &Node, &[Value]) -> Option<Values>,
) -> Graph {
    rebuild(graph, |out, node, operands| match map_regions(&node.op, &pass) {
        Some(op) => Some(out.add(op, operands, graph.types(&node.results))),
        None => rule(out, node, operands),
    })
}

/// A pass over one function. For the body of a parallel region it is also given the number of instances.
type FunctionPass<'a> = dyn Fn(&Graph, Option<i64>) -> Graph + 'a;

/// Applies `pass` to `graph`, once to each function that it calls, directly or not, and to each parallel region's body.
pub fn map_functions(graph: &Graph, pass: &FunctionPass) -> Graph {
    fn map_callees(graph: &Graph, pass: &FunctionPass, done: &mut FxHashMap<*const Graph, Arc<Graph>>) -> Graph {
        rebuild(graph, |out, node, operands| {
            let op = match &node.op {
                Op::Call(callee) => {
                    if !done.contains_key(&Arc::as_ptr(callee)) {
                        let mapped = pass(&map_callees(callee, pass, done), None);
                        done.insert(Arc::as_ptr(callee), Arc::new(mapped));
                    }
                    Op::Call(done[&Arc::as_ptr(callee)].clone())
                }
                Op::Parallel(region) => {
                    let (operand_dims, result_dims) = (region.operand_dims.clone(), region.result_dims.clone());
                    let body = pass(&region.body, Some(region.instances));
                    Op::Parallel(Arc::new(Parallel { body, operand_dims, result_dims, ..**region }))
                }
                op => map_regions(op, |region| map_callees(region, pass, done))?,
            };
            Some(out.add(op, operands, graph.types(&node.results)))
        })
    }
    if has_calls(graph) { pass(&map_callees(graph, pass, &mut FxHashMap::default()), None) } else { pass(graph, None) }
}

fn has_calls(graph: &Graph) -> bool {
    let calls = |op: &Op| matches!(op, Op::Call(_) | Op::Parallel(_)) || op.subgraphs().into_iter().any(has_calls);
    graph.nodes().iter().any(|node| calls(&node.op))
}

/// Appends `value`, which is of the `outer` graph, to a loop's `operands`, and gives it as the loop's body sees it.
pub fn pass_invariant(outer: &Graph, value: Value, operands: &mut Vec<Value>, inner: &mut Loop) -> Value {
    operands.push(value);
    inner.condition.parameter(outer.ty(value).clone());
    inner.body.parameter(outer.ty(value).clone())
}

/// The loop with `step` building its body anew, node by node.
pub fn rebuild_body(
    condition: &Graph,
    body: &Graph,
    mut step: impl FnMut(&mut Loop, &Node, &[Value]) -> Values,
) -> Loop {
    let (empty, parameters) = with_parameters(body.types(body.parameters()));
    let mut new = Loop { condition: condition.clone(), body: empty };
    new.body.results = replay(body, &parameters, |node, operands| step(&mut new, node, operands)).into_vec();
    new
}

/// The place of `item` among the `items`, to which it is added if it is new.
pub fn number_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

pub fn one(value: Value) -> Values {
    [value][..].into()
}

/// Applies a function of scalars to tensors of one shape.
pub fn apply_elementwise(graph: &mut Graph, function: &ScalarFn, arguments: &[Value]) -> Values {
    let dims = graph.ty(arguments[0]).dims.clone();
    let results = function.apply(arguments, |inst, operands| match *inst {
        ScalarInst::Constant(value) => graph.splat(value, &dims),
        ScalarInst::Map { op, dtype, .. } => graph.push(Op::Map(op), operands, TensorType::new(dtype, &dims)),
    });
    results.into_iter().collect()
}

/// The second of `sides` if the scalar `condition` holds, and otherwise the first. It is a branch, which unlike a select can
/// pass buffers on.
pub fn either(graph: &mut Graph, condition: Value, sides: [&[Value]; 2]) -> Values {
    let (count, all) = (sides[0].len(), sides.concat());
    let side = |number: usize| {
        let (mut branch, parameters) = with_parameters(graph.types(&all));
        branch.results = parameters[number * count..][..count].to_vec();
        Arc::new(branch)
    };
    let (op, types) = (Op::Case(vec![side(0), side(1)]), graph.types(sides[0]));
    let index = graph.convert(condition, DType::I32);
    graph.add(op, &[&[index], &all[..]].concat(), types)
}
