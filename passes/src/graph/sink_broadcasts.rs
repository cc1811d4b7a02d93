//! Makes a large broadcast or generated tensor inside the loop or branch that reads it, where it needs no buffer.
//!
//! JAX hoists such values out of a scan that it differentiates. A causal mask then takes a byte for every score of every head.

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Op, Value, Values};

use crate::analysis::library::needed_in_memory;
use crate::analysis::operands::{as_plain_view, is_generated};
use crate::rewrite::{copy_node, replay, try_map_regions, try_rebuild, with_parameters};

/// Nothing if no loop or branch reads such a value.
pub fn sink(graph: &Graph, target: &Target) -> Option<Graph> {
    try_rebuild(graph, |out, node, operands| {
        // The operands before `fixed` are a loop's state or a branch's index, and `first` is the regions' first parameter.
        let (first, fixed) = match node.op {
            Op::While(_) => (0, node.results.len()),
            Op::Case(_) => (1, 1),
            _ => return None,
        };
        let mut sunk: Vec<usize> = (fixed..operands.len())
            .filter(|&slot| out.ty(operands[slot]).bytes() > target.bytes_per_launch() && is_cheap(out, operands[slot]))
            .collect();
        for region in if sunk.is_empty() { Vec::new() } else { node.op.subgraphs() } {
            let needed = needed_in_memory(region);
            sunk.retain(|slot| !needed[region.parameters()[slot - first].index()]);
        }
        let (recipe, sources) = recipe(out, sunk.iter().map(|&slot| operands[slot]));
        let slots: Vec<usize> = sunk.iter().map(|slot| slot - first).collect();
        let op = try_map_regions(&node.op, |region| {
            let given = (!slots.is_empty()).then(|| with_recipe(region, &slots, &recipe));
            sink(given.as_ref().unwrap_or(region), target).or(given)
        })?;
        Some(out.add(op, &[operands, &sources].concat(), graph.types(&node.results)))
    })
}

fn is_cheap(graph: &Graph, value: Value) -> bool {
    let repeats = |(source, _)| graph.ty(source).elements() < graph.ty(value).elements();
    is_generated(graph, value) || as_plain_view(graph, value).is_some_and(repeats)
}

/// A graph that computes the cheap `values`, and the arguments that it takes.
fn recipe(graph: &Graph, values: impl Iterator<Item = Value>) -> (Graph, Vec<Value>) {
    fn copy(graph: &Graph, value: Value, recipe: &mut Graph, sources: &mut Vec<Value>) -> Value {
        if !is_cheap(graph, value) {
            sources.push(value);
            return recipe.parameter(graph.ty(value).clone());
        }
        let node = graph.definition(value);
        let operands: Values = node.operands.iter().map(|&operand| copy(graph, operand, recipe, sources)).collect();
        copy_node(recipe, graph, node, &operands)[0]
    }
    let (mut recipe, mut sources) = (Graph::default(), Vec::new());
    recipe.results = values.map(|value| copy(graph, value, &mut recipe, &mut sources)).collect();
    (recipe, sources)
}

/// The `region` with the recipe's parameters after its own, and the recipe's results in place of the parameters at `slots`.
fn with_recipe(region: &Graph, slots: &[usize], recipe: &Graph) -> Graph {
    let types = [region, recipe].map(|graph| graph.types(graph.parameters())).concat();
    let (mut out, mut arguments) = with_parameters(types);
    let sources = arguments.split_off(region.parameters().len());
    let made = replay(recipe, &sources, |node, operands| copy_node(&mut out, recipe, node, operands));
    slots.iter().zip(made).for_each(|(&slot, value)| arguments[slot] = value);
    out.results = replay(region, &arguments, |node, operands| copy_node(&mut out, region, node, operands)).into_vec();
    out
}
