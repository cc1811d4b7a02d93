//! Rewrites a scatter as a gather, in which each element of the destination looks for its update. That form fuses.

use xlac_ir::graph::{Graph, Scatter, Value};
use xlac_ir::index::{Atom, Expr, Guard, IndexMap, Variable, axes_of};
use xlac_ir::scalar::{Scalar, ScalarOp};

use crate::analysis::operands::{ScatterOperands, as_splat, varies_along};
use crate::rewrite::apply_elementwise;

/// A destination this small is as cheap to rewrite as to update, and can then live in registers.
const SMALL_DESTINATION: i64 = 32;

pub fn as_select(graph: &mut Graph, scatter: &Scatter, operands: &[Value]) -> Option<Value> {
    let ScatterOperands { destinations: &[destination], updates: &[updates], mask, symbols } =
        ScatterOperands::of(1, operands)
    else {
        return None;
    };
    let (ty, update_dims) = (graph.ty(destination).clone(), graph.ty(updates).dims.clone());
    let rewritten_anyway = as_splat(graph, destination).is_some() || 2 * graph.ty(updates).elements() > ty.elements();
    if !rewritten_anyway && ty.elements() > SMALL_DESTINATION {
        return None;
    }
    let inverse = invert(&scatter.map, &update_dims, &ty.dims)?;

    // A symbol is read where the update is, so it may vary only along dimensions that need no symbol to find.
    let mut where_read = vec![Expr::default(); update_dims.len()];
    for (dim, coordinate) in inverse.coords.iter().enumerate() {
        if symbols.iter().any(|&symbol| varies_along(graph, symbol, dim)) {
            let always_there = coordinate.as_axis().is_some_and(|axis| ty.dims[axis as usize] == update_dims[dim]);
            where_read[dim] = always_there.then(|| coordinate.clone())?;
        }
    }
    let symbols: Vec<_> = symbols.iter().map(|&symbol| graph.view(symbol, where_read.clone(), &ty.dims)).collect();

    if scatter.combiner.is_none() && as_splat(graph, mask).is_some_and(Scalar::is_true) {
        return Some(graph.guarded_view(updates, inverse, &symbols, destination));
    }
    let mut fetch = |source| {
        let nothing = graph.splat(Scalar::zero(graph.dtype(source)), &ty.dims);
        graph.guarded_view(source, inverse.clone(), &symbols, nothing)
    };
    let (lands, update) = (fetch(mask), fetch(updates));
    let new = scatter
        .combiner
        .as_ref()
        .map_or(update, |combiner| apply_elementwise(graph, combiner, &[destination, update])[0]);
    Some(graph.map(ScalarOp::Select, &[lands, new, destination]))
}

/// From a destination's element to the one update that may land there, if each update axis shifts one destination dimension.
fn invert(map: &IndexMap, update_dims: &[i64], destination_dims: &[i64]) -> Option<IndexMap> {
    let mut coords: Vec<_> = update_dims.iter().map(|&extent| (extent == 1).then(Expr::default)).collect();
    let mut guard = Guard::default();
    for (coordinate, here) in map.coords.iter().zip(axes_of(destination_dims)) {
        let mut axes =
            coordinate.terms().iter().filter(|term| !matches!(term.0, Atom::Variable(Variable::Symbol { .. })));
        guard = guard.and(&match (axes.next(), axes.next()) {
            (None, _) => Guard::within(&(here - coordinate.clone()), 1),
            (Some(&(Atom::Variable(Variable::Axis { id, extent }), 1)), None) if coords[id as usize].is_none() => {
                let shift = coordinate.clone() - Expr::axis(id, extent);
                Guard::within(coords[id as usize].insert(here - shift), extent)
            }
            _ => return None,
        });
    }
    let coords: Vec<Expr> = coords.into_iter().collect::<Option<_>>()?;
    Some(IndexMap { guard: guard.and(&map.at(&coords).guard), coords })
}
