//! Turns a small update of a slice that is then put back, `x.at[i].set(x[i].at[j].set(v))`, into one of the whole array.
//!
//! A stacked KV cache is updated so. As it is written, each token copies every layer's cache twice.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Node, Op, Scatter, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, Variable, axes_of, delinearize, is_oversized, linearize};
use xlac_ir::scalar::ScalarOp;

use crate::analysis::operands::{
    ScatterOperands, as_dynamic_slice, as_plain_view, is_slice_update, is_sparse, may_update_slice,
};
use crate::analysis::storage::{storage, through_views, updated_in_place};
use crate::rewrite::{one, try_map_regions, try_rebuild};

/// `put(_, updates(take(source)))`, where `put` and `take` name the same place.
pub struct NestedUpdate<'g> {
    pub source: Value,
    /// Where each element of the slice lies in the source, and the uniform symbols of that.
    place: Coords,
    symbols: &'g [Value],
    /// Scatters, in their order.
    updates: Vec<&'g Node>,
    put: &'g Node,
}

impl<'g> NestedUpdate<'g> {
    /// `uses` are the graph's use counts.
    pub fn of(graph: &'g Graph, put: &'g Node, uses: &[u32]) -> Option<Self> {
        let (Op::Scatter(outer), [whole]) = (&put.op, &put.results[..]) else { return None };
        let ScatterOperands { updates: &[new], symbols: put_symbols, .. } = ScatterOperands::of(1, &put.operands)
        else {
            return None;
        };
        if !may_update_slice(graph, put) {
            return None;
        }
        let (mut slice, mut updates) = (storage(graph, new), Vec::new());
        while let update @ Node { op: Op::Scatter(inner), results, operands, .. } = graph.definition(slice) {
            slice = storage(graph, operands[0]);
            // Another reader of an earlier state might have to run later. How colliding updates are summed depends on
            // the size of their destination.
            let is_private = uses[slice.index()] == 1 && uses[operands[0].index()] == 1;
            (results.len() == 1 && is_private && (inner.unique || inner.combiner.is_none())).then_some(())?;
            updates.insert(0, update);
        }
        let dims = graph.dims(updates.first()?.operands[0]);
        let (taken, coords) = through_views(graph, updates[0].operands[0], axes_of(dims));
        let (source, place, symbols) = match as_dynamic_slice(graph, taken) {
            Some((source, map, symbols)) => (source, map.at(&coords).coords, symbols),
            None => (taken, coords, &[][..]),
        };
        let put_place = outer.map.at(&IndexMap::reshape(graph.dims(new), dims).coords).coords;
        let is_same_place = graph.ty(source).elements() == graph.ty(*whole).elements()
            && linearize(&place, graph.dims(source)) == linearize(&put_place, graph.dims(*whole))
            && symbols
                .iter()
                .map(|&one| scalar_of(graph, one))
                .eq(put_symbols.iter().map(|&one| scalar_of(graph, one)));
        let updated: i64 = updates.iter().map(|update| graph.ty(update.operands[1]).elements()).sum();
        (is_same_place && is_sparse(updated, graph.ty(new).elements()) && !is_oversized(&place)).then_some(Self {
            source,
            place,
            symbols,
            updates,
            put,
        })
    }

    /// The slice after all its updates.
    fn new_slice(&self) -> Value {
        self.updates[self.updates.len() - 1].results[0]
    }

    /// Does the updates to the source itself, where the `mask` holds. `copies` gives the values of `graph` in `out`.
    fn apply(&self, graph: &Graph, out: &mut Graph, copies: &FxHashMap<Value, Value>, mask: Option<Value>) -> Value {
        let dims = graph.dims(self.updates[0].operands[0]);
        self.updates.iter().fold(copies[&self.source], |whole, update| {
            let Op::Scatter(scatter) = &update.op else { unreachable!("an update is a scatter") };
            let mut operands: Values = update.operands.iter().map(|operand| copies[operand]).collect();
            let (shape, first_symbol) = (graph.dims(update.operands[1]), operands.len() as u32 - 3);
            let in_slice = delinearize(&linearize(&scatter.map.coords, graph.dims(update.results[0])), dims);
            let coords = IndexMap::new(self.place.clone()).substitute(&mut |variable| match variable {
                Variable::Axis { id, .. } => Some(in_slice[id as usize].clone()),
                Variable::Symbol { id, min, max } => Some(Expr::symbol(first_symbol + id, min, max)),
            });
            operands[0] = whole;
            if let Some(mask) = mask {
                let mask = out.broadcast_first(mask, shape);
                operands[2] = out.map(ScalarOp::And, &[operands[2], mask]);
            }
            operands.extend(self.symbols.iter().map(|symbol| out.broadcast_first(copies[symbol], shape)));
            let map = IndexMap { guard: scatter.map.guard.clone(), ..coords };
            out.origin = Some(update.origin);
            out.push(
                Op::Scatter(Arc::new(Scatter { map, ..Scatter::clone(scatter) })),
                &operands,
                out.ty(whole).clone(),
            )
        })
    }

    /// The new slice, as a view of the updated `whole`.
    fn take(&self, graph: &Graph, out: &mut Graph, copies: &FxHashMap<Value, Value>, whole: Value) -> Value {
        let ty = graph.ty(self.updates[0].operands[0]);
        let symbols = self.symbols.iter().map(|symbol| out.broadcast_first(copies[symbol], &ty.dims));
        let operands: Values = [whole].into_iter().chain(symbols).collect();
        let slice = out.push(Op::View(IndexMap::new(self.place.clone())), &operands, ty.clone());
        out.reshape(slice, graph.dims(self.new_slice()))
    }
}

/// Nothing if there is no such update. The result needs simplifying.
pub fn flatten(graph: &Graph) -> Option<Graph> {
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::Scatter(_) | Op::While(_) | Op::Case(_))) {
        return None;
    }
    let found = by_position(graph);
    let (mut copies, mut puts) = (FxHashMap::default(), FxHashMap::default());
    try_rebuild(graph, |out, node, operands| {
        if let Some(op) = try_map_regions(&node.op, flatten) {
            return Some(out.add(op, operands, graph.types(&node.results)));
        }
        let result = *node.results.first().filter(|_| !found.is_empty())?;
        copies.extend(node.operands.iter().copied().zip(operands.iter().copied()));
        Some(one(match found.get(&result) {
            Some(nested) if result == nested.new_slice() => {
                let whole = nested.apply(graph, out, &copies, None);
                puts.insert(nested.put.results[0], whole);
                nested.take(graph, out, &copies, whole)
            }
            // It is the put, and nothing else reads the new slice.
            Some(nested) => {
                let whole = nested.apply(graph, out, &copies, Some(operands[2]));
                out.reshape(whole, graph.dims(result))
            }
            // Perhaps it is a put that was done with its slice's last update.
            None => out.reshape(*puts.get(&result)?, graph.dims(result)),
        }))
    })
}

/// The updates to flatten, by the value at which that is done: the new slice if others read it, and otherwise the whole.
fn by_position(graph: &Graph) -> FxHashMap<Value, NestedUpdate<'_>> {
    let (uses, updated) = (graph.use_counts(), updated_in_place(graph));
    let (mut first_use, mut last_use) = (vec![usize::MAX; graph.value_count()], vec![0; graph.value_count()]);
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        let until = if let Op::View(_) = node.op { last_use[node.results[0].index()] } else { position };
        for operand in &node.operands {
            (first_use[operand.index()], last_use[operand.index()]) = (position, until.max(last_use[operand.index()]));
        }
    }
    let positioned = |put| {
        let nested =
            NestedUpdate::of(graph, put, &uses).filter(|nested| nested.source == storage(graph, put.operands[0]))?;
        let (slice, whole) = (nested.new_slice(), put.results[0]);
        if uses[slice.index()] == 1 && uses[put.operands[1].index()] == 1 {
            return Some((whole, nested));
        }
        // Those readers will read the whole, so they must be done before that is updated again.
        let is_in_time = !updated.contains(&whole) || last_use[slice.index()] < first_use[whole.index()];
        (is_in_time && is_slice_update(graph, put)).then_some((slice, nested))
    };
    graph.nodes().iter().filter_map(positioned).collect()
}

fn scalar_of(graph: &Graph, uniform: Value) -> Value {
    as_plain_view(graph, uniform).filter(|(source, _)| graph.ty(*source).elements() == 1).map_or(uniform, |view| view.0)
}
