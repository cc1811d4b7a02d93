//! Reads a node's operands by their roles, and recognises the simplest definitions.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::index::IndexMap;
use xlac_ir::scalar::Scalar;

pub fn as_splat(graph: &Graph, value: Value) -> Option<Scalar> {
    if let Op::Splat(scalar) = graph.definition(value).op { Some(scalar) } else { None }
}

/// The source and map of a view that has no guard and no symbols.
pub fn as_plain_view(graph: &Graph, value: Value) -> Option<(Value, &IndexMap)> {
    let node = graph.definition(value);
    match (&node.op, &node.operands[..]) {
        (Op::View(map), &[source]) => Some((source, map)),
        _ => None,
    }
}

/// Whether the elements of `value` may differ along `dim`, as far as its own definition shows.
pub fn varies_along(graph: &Graph, value: Value, dim: usize) -> bool {
    graph.dims(value)[dim] > 1
        && match graph.definition(value).op {
            Op::Splat(_) => false,
            Op::Iota(along) => along == dim,
            _ => as_plain_view(graph, value).is_none_or(|(_, map)| map.uses_axis(dim as u32)),
        }
}

/// The operands of a view, by their parts.
pub struct ViewOperands<'a> {
    pub source: Value,
    pub symbols: &'a [Value],
    pub otherwise: Option<Value>,
}

impl<'a> ViewOperands<'a> {
    pub fn of(map: &IndexMap, operands: &'a [Value]) -> Self {
        let guarded = usize::from(!map.guard.is_always());
        let (symbols, otherwise) = operands[1..].split_at(operands.len() - 1 - guarded);
        Self { source: operands[0], symbols, otherwise: otherwise.first().copied() }
    }
}

/// The operands of a scatter, by their parts.
pub struct ScatterOperands<'a> {
    pub destinations: &'a [Value],
    pub updates: &'a [Value],
    pub mask: Value,
    pub symbols: &'a [Value],
}

impl<'a> ScatterOperands<'a> {
    pub fn of(count: usize, operands: &'a [Value]) -> Self {
        let (destinations, updates) = operands[..2 * count].split_at(count);
        Self { destinations, updates, mask: operands[2 * count], symbols: &operands[2 * count + 1..] }
    }
}

pub fn are_uniform(graph: &Graph, symbols: &[Value]) -> bool {
    symbols.iter().all(|&symbol| (0..graph.ty(symbol).rank()).all(|dim| !varies_along(graph, symbol, dim)))
}

/// The source, map and symbols of a view that only some scalars move, as when a scan takes one layer of stacked weights.
pub fn as_dynamic_slice(graph: &Graph, value: Value) -> Option<(Value, &IndexMap, &[Value])> {
    let node = graph.definition(value);
    let Op::View(map) = &node.op else { return None };
    let ViewOperands { source, symbols, otherwise } = ViewOperands::of(map, &node.operands);
    (otherwise.is_none() && !symbols.is_empty() && are_uniform(graph, symbols)).then_some((source, map, symbols))
}

/// Whether it is a scatter that replaces one whole slice, as when a scan stacks an output.
pub fn is_slice_update(graph: &Graph, node: &Node) -> bool {
    may_update_slice(graph, node)
        && as_splat(graph, ScatterOperands::of(1, &node.operands).mask).is_some_and(|mask| mask.is_true())
}

/// The same, but a scalar may decide whether it does.
pub fn may_update_slice(graph: &Graph, node: &Node) -> bool {
    let (Op::Scatter(scatter), [_]) = (&node.op, &node.results[..]) else { return false };
    let ScatterOperands { mask, symbols, .. } = ScatterOperands::of(1, &node.operands);
    let is_plain = scatter.unique && scatter.combiner.is_none() && scatter.map.guard.is_always();
    is_plain && are_uniform(graph, &[mask]) && are_uniform(graph, symbols)
}

/// Whether so many `updates` are worth doing in place. A small `destination` is as cheap to rewrite, and that fuses.
pub fn is_sparse(updates: i64, destination: i64) -> bool {
    const ELEMENTS_PER_UPDATE: i64 = 4;
    const MIN_DESTINATION: i64 = 64;
    destination >= MIN_DESTINATION.max(ELEMENTS_PER_UPDATE * updates)
}

/// Whether a few simple operations make `value` from coordinates and constants, so that computing it costs less than loading it.
pub fn is_generated(graph: &Graph, value: Value) -> bool {
    fn within(graph: &Graph, value: Value, budget: &mut u32) -> bool {
        let node = graph.definition(value);
        let cost = match &node.op {
            Op::Splat(_) | Op::Iota(_) => return true,
            Op::View(_) if node.operands.len() == 1 => 0,
            Op::Map(op) => op.cost().max(1),
            _ => return false,
        };
        budget.checked_sub(cost).map(|rest| *budget = rest).is_some()
            && node.operands.iter().all(|&operand| within(graph, operand, budget))
    }
    const MAX_OPERATIONS: u32 = 4;
    within(graph, value, &mut { MAX_OPERATIONS })
}

/// Whether it is a view that reads its source several times over, as a pooling or a convolution does.
pub fn has_overlapping_windows(graph: &Graph, node: &Node) -> bool {
    let Op::View(map) = &node.op else { return false };
    let (ty, source) = (graph.ty(node.results[0]), graph.ty(node.operands[0]));
    let axes = || (0..ty.rank() as u32).filter(|&axis| ty.dims[axis as usize] > 1);
    (!map.has_symbols() && ty.elements() >= 2 * source.elements() && axes().all(|axis| map.uses_axis(axis)))
        && map.coords.iter().any(|coordinate| axes().filter(|&axis| coordinate.uses_axis(axis)).count() > 1)
}
