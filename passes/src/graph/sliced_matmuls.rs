//! Computes only the part of a matmul that is taken from it, as in `(x @ w + b)[:, -1]` or `diag(a @ b)`.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Dot, Graph, Node, Op, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, Variable, axes_of, is_oversized};
use xlac_ir::{Dims, TensorType};

use crate::analysis::operands::{as_plain_view, varies_along};
use crate::rewrite::{copy_node, one, rebuild, try_map_regions};

const MIN_SHRINKAGE: i64 = 2;

/// A part of an operand may need copying, which takes as long as so many multiply-adds for each element.
const COPY_COST: f64 = 256.0;

/// How many maps and views may lie between a matmul and its slice.
const MAX_DISTANCE: u32 = 12;

/// Some elements of a tensor, as a view with these `dims` and `symbols` would take them.
#[derive(Clone)]
struct Part {
    coords: Coords,
    symbols: Values,
    dims: Dims,
}

/// Nothing if no matmul changes. The result needs simplifying.
pub fn narrow(graph: &Graph) -> Option<Graph> {
    graph.nodes().iter().find(|node| matches!(node.op, Op::Dot(_) | Op::While(_) | Op::Case(_)))?;
    let (uses, mut changed) = (graph.use_counts(), false);
    // The values of the new graph that have one user, and that lead to a matmul through others such.
    let mut private = FxHashSet::default();
    let narrowed = rebuild(graph, |out, node, operands| {
        if let Some(op) = try_map_regions(&node.op, narrow) {
            changed = true;
            return Some(out.add(op, operands, graph.types(&node.results)));
        }
        let result = *node.results.first()?;
        if let Op::View(map) = &node.op
            && map.guard.is_always()
            && private.contains(&operands[0])
            && MIN_SHRINKAGE * graph.ty(result).elements() <= out.ty(operands[0]).elements()
        {
            let part =
                Part { coords: map.coords.clone(), symbols: operands[1..].into(), dims: graph.dims(result).into() };
            if let Some(taken) = part.compute(out, operands[0], &private, MAX_DISTANCE) {
                changed = true;
                return Some(one(taken));
            }
        }
        let copy = copy_node(out, graph, node, operands);
        let follows =
            matches!(node.op, Op::Map(_) | Op::View(_)) && operands.iter().any(|operand| private.contains(operand));
        if uses[result.index()] == 1 && (follows || matches!(node.op, Op::Dot(_))) {
            private.insert(copy[0]);
        }
        Some(copy)
    });
    changed.then_some(narrowed)
}

impl Part {
    /// This part of `value`, if a matmul shrinks by computing it alone.
    fn compute(&self, graph: &mut Graph, value: Value, private: &FxHashSet<Value>, reach: u32) -> Option<Value> {
        let reach = reach.checked_sub(1).filter(|_| private.contains(&value) && !is_oversized(&self.coords))?;
        let node = graph.definition(value).clone();
        match &node.op {
            Op::Dot(dot) => self.of_dot(graph, &node, dot, private, reach),
            Op::Map(_) => {
                let computed: Vec<_> =
                    node.operands.iter().map(|&operand| self.compute(graph, operand, private, reach)).collect();
                computed.iter().flatten().next()?;
                let taken =
                    |(computed, &operand): (Option<Value>, _)| computed.unwrap_or_else(|| self.view(graph, operand));
                let operands: Values = computed.into_iter().zip(&node.operands).map(taken).collect();
                Some(graph.push(node.op, &operands, TensorType::new(graph.dtype(value), &self.dims)))
            }
            _ => {
                let (source, map) = as_plain_view(graph, value)?;
                Self { coords: map.at(&self.coords).coords, ..self.clone() }.compute(graph, source, private, reach)
            }
        }
    }

    fn view(&self, graph: &mut Graph, value: Value) -> Value {
        let (map, ty) = (IndexMap::new(self.coords.clone()), TensorType::new(graph.dtype(value), &self.dims));
        graph.push(Op::View(map), &[&[value], &self.symbols[..]].concat(), ty)
    }

    /// An axis of the part that moves in both operands, as a diagonal's does, becomes a batch dimension.
    fn of_dot(
        &self,
        graph: &mut Graph,
        node: &Node,
        dot: &Dot,
        private: &FxHashSet<Value>,
        reach: u32,
    ) -> Option<Value> {
        let (rank, ranks) = (self.dims.len(), [0, 1].map(|side| graph.ty(node.operands[side]).rank()));
        let contracted = dot.contracting.iter().map(|pair| graph.dims(node.operands[0])[pair.0]);
        let extents: Dims = self.dims.iter().copied().chain(contracted).collect();
        let coords = dot.operand_coords(ranks, &self.coords, &axes_of(&extents)[rank..]);
        // Each operand keeps the order of its dimensions, so one that is needed whole stays as it is.
        let axes = coords.each_ref().map(|coords| {
            let dim_of = |axis: usize| coords.iter().position(|place| self.moves(graph, place, axis));
            let mut axes = Vec::from_iter((0..extents.len()).filter(|&axis| axis >= rank || dim_of(axis).is_some()));
            axes.sort_by_key(|&axis| dim_of(axis));
            axes
        });
        let pair = |axis: usize| {
            let [left, right] = axes.each_ref().map(|axes| axes.iter().position(|&own| own == axis));
            left.zip(right)
        };
        let (batch, contracting) =
            ((0..rank).filter_map(pair).collect(), (rank..extents.len()).filter_map(pair).collect());
        let free = axes.iter().flatten().copied().filter(|&axis| pair(axis).is_none());
        let kept = Vec::from_iter((0..rank).filter(|&axis| pair(axis).is_some()).chain(free));
        let dims = |axes: &[usize]| -> Dims { axes.iter().map(|&axis| extents[axis]).collect() };
        let elements = |axes: &[usize]| axes.iter().map(|&axis| extents[axis] as f64).product::<f64>();
        let sizes = [0, 1].map(|side| (elements(&axes[side]), graph.ty(node.operands[side]).elements() as f64));
        let copied: f64 = sizes.iter().filter(|(new, old)| new < old).map(|(new, _)| new).sum();
        let (results, k) =
            (graph.ty(node.results[0]).elements() as f64, extents[rank..].iter().product::<i64>() as f64);
        let shrinks = MIN_SHRINKAGE as f64 * elements(&kept) <= results && sizes.iter().all(|(new, old)| new <= old);
        if !shrinks || (results - elements(&kept)) * k < COPY_COST * copied {
            return None;
        }
        let operands = [0, 1].map(|side| {
            let (dims, mut places) = (dims(&axes[side]), vec![Expr::default(); extents.len()]);
            axes[side].iter().zip(axes_of(&dims)).for_each(|(&old, new)| places[old] = new);
            let symbols =
                self.symbols.iter().map(|&symbol| graph.view(symbol, places[..rank].to_vec(), &dims)).collect();
            let part = Self { coords: coords[side].iter().map(|place| place.at(&places)).collect(), symbols, dims };
            let operand = node.operands[side];
            part.compute(graph, operand, private, reach).unwrap_or_else(|| part.view(graph, operand))
        });
        let dot = Dot { batch, contracting, ..dot.clone() };
        graph.origin = Some(node.origin);
        let product =
            graph.push(Op::Dot(Arc::new(dot)), &operands, TensorType::new(graph.dtype(node.results[0]), &dims(&kept)));
        Some(graph.view(product, kept.iter().map(|&axis| Expr::axis(axis as u32, extents[axis])).collect(), &self.dims))
    }

    /// Whether a `place` changes along an `axis`, by itself or through the part's symbols.
    fn moves(&self, graph: &Graph, place: &Expr, axis: usize) -> bool {
        let mut moves = false;
        place.for_each_variable(|variable| {
            moves |= match variable {
                Variable::Axis { id, .. } => id as usize == axis,
                Variable::Symbol { id, .. } => {
                    axis < self.dims.len() && varies_along(graph, self.symbols[id as usize], axis)
                }
            }
        });
        moves
    }
}
