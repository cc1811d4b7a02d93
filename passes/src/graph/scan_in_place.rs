//! Turns a scan that maps each slice of a stack to the same slice with a few elements changed into one that updates the stack.
//!
//! Decoding with a scan over layers has that form: the KV cache goes in as `xs`, and comes out as `ys`. As it is written, each
//! token copies the whole cache twice.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Loop, Node, Op, Scatter, Value};
use xlac_ir::index::{Expr, IndexMap, delinearize, linearize};

use crate::analysis::operands::{ScatterOperands, as_dynamic_slice, as_plain_view};
use crate::analysis::stacking::stackings;
use crate::analysis::storage::storage;
use crate::rewrite::{copy_node, map_regions, one, rebuild, rebuild_body};

/// In a loop's body: `ys = put(ys, update(take(xs, i)), i)`.
struct Rewrite {
    /// The slots of `ys` and `xs`.
    output: usize,
    input: usize,
    dim: usize,
    /// `take(xs, i)`
    slice: Value,
}

/// Nothing if no loop has that form.
pub fn update_in_place(graph: &Graph) -> Option<Graph> {
    has_rewrites(graph).then(|| region(graph))
}

fn has_rewrites(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| {
        matches!(&node.op, Op::While(inner) if !rewrites(graph, inner, &node.operands).is_empty())
            || node.op.subgraphs().into_iter().any(has_rewrites)
    })
}

fn region(graph: &Graph) -> Graph {
    rebuild(graph, |out, node, operands| {
        let (mut op, mut operands) = (map_regions(&node.op, region)?, operands.to_vec());
        if let Op::While(inner) = &mut op {
            let rewrites = rewrites(out, inner, &operands);
            rewrites.values().for_each(|rewrite| operands[rewrite.output] = operands[rewrite.input]);
            *inner = Arc::new(apply(inner, &rewrites));
        }
        Some(out.add(op, &operands, graph.types(&node.results)))
    })
}

/// By the result of their `update`.
fn rewrites(graph: &Graph, inner: &Loop, operands: &[Value]) -> FxHashMap<Value, Rewrite> {
    let (body, uses) = (&inner.body, inner.body.use_counts());
    let rewrite = |output: usize, dim: usize| {
        let put = body.definition(body.results[output]);
        let (Op::Scatter(stacks), &[stack, new, _, place]) = (&put.op, &put.operands[..]) else { return None };
        let update = body.definition(storage(body, new));
        let (Op::Scatter(scatter), &[updated]) = (&update.op, &update.results[..]) else { return None };
        // How colliding updates are summed depends on the size of their destination.
        if !scatter.unique && scatter.combiner.is_some() {
            return None;
        }
        let slice = storage(body, update.operands[0]);
        let (source, map, &[index]) = as_dynamic_slice(body, slice)? else { return None };
        let Op::Parameter(input) = body.definition(source).op else { return None };
        let is_same_slice = body.ty(source) == body.ty(stack)
            && (map, body.ty(slice)) == (&stacks.map, body.ty(new))
            && scalar_of(body, index) == scalar_of(body, place);
        // Another reader of the old slice might have to run after the update.
        let is_private = [source, slice, update.operands[0]].iter().all(|value| uses[value.index()] == 1);
        let input = input as usize;
        (is_same_slice && is_private && input >= body.results.len())
            .then_some((updated, Rewrite { output, input, dim, slice }))
    };
    let stackings = stackings(graph, inner, operands).into_iter().enumerate();
    stackings.filter_map(|(output, stacking)| rewrite(output, stacking?.dim)).collect()
}

fn scalar_of(graph: &Graph, uniform: Value) -> Value {
    as_plain_view(graph, uniform).filter(|(source, _)| graph.ty(*source).elements() == 1).map_or(uniform, |view| view.0)
}

fn apply(Loop { condition, body }: &Loop, rewrites: &FxHashMap<Value, Rewrite>) -> Loop {
    let (mut copies, mut stacks) = (FxHashMap::default(), Vec::new());
    let mut new = rebuild_body(condition, body, |Loop { body: out, .. }, node, operands| {
        let Some(rewrite) = node.results.first().and_then(|updated| rewrites.get(updated)) else {
            let results = copy_node(out, body, node, operands);
            copies.extend(node.results.iter().copied().zip(results.clone()));
            return results;
        };
        out.origin = Some(node.origin);
        let take = out.definition(copies[&rewrite.slice]).clone();
        let stack = update_stack(out, node, operands, (rewrite, &take));
        stacks.push((rewrite.output, stack));
        let slice = out.push(take.op, &[stack, take.operands[1]], body.ty(rewrite.slice).clone());
        one(out.reshape(slice, body.dims(node.results[0])))
    });
    stacks.into_iter().for_each(|(slot, stack)| new.body.results[slot] = stack);
    new
}

/// Does the `update` of a slice to the stack itself, with the slice's number as one more symbol.
fn update_stack(out: &mut Graph, update: &Node, operands: &[Value], (rewrite, take): (&Rewrite, &Node)) -> Value {
    let Op::Scatter(scatter) = &update.op else { unreachable!("the update is a scatter") };
    let ScatterOperands { destinations, updates, symbols, .. } = ScatterOperands::of(1, operands);
    let stack = out.parameters()[rewrite.output];
    let mut coords = delinearize(&linearize(&scatter.map.coords, out.dims(destinations[0])), out.dims(take.results[0]));
    coords[rewrite.dim] = Expr::symbol(symbols.len() as u32, 0, out.dims(stack)[rewrite.dim] - 1);
    let (first, dims) = (vec![Expr::default(); out.ty(take.operands[1]).rank()], out.ty(updates[0]).dims.clone());
    let number = out.view(take.operands[1], first, &dims);
    let scatter = Scatter { map: IndexMap { coords, guard: scatter.map.guard.clone() }, ..Scatter::clone(scatter) };
    out.push(Op::Scatter(Arc::new(scatter)), &[&[stack], &operands[1..], &[number]].concat(), out.ty(stack).clone())
}
