//! Rules for data movement: views compose, and broadcasts move past the work that they would multiply.

use std::sync::Arc;

use xlac_ir::graph::{Op, Scatter, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, Variable, axes_of, linearize};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{Dims, TensorType};

use super::Simplifier;
use crate::analysis::affine;
use crate::analysis::operands::{ScatterOperands, ViewOperands, as_plain_view, as_splat, varies_along};

/// Views are left apart when composing them would need more atoms than this.
const MAX_COMPOSED: usize = 40;

/// More parts than this are joined as a tree, which bounds the arguments of a kernel.
pub const MAX_PARTS: usize = 64;

impl Simplifier {
    pub(super) fn simplify_view(&mut self, map: &IndexMap, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let ViewOperands { source, symbols, otherwise } = ViewOperands::of(map, operands);
        if let Some((map, symbols)) = self.settle_symbols(map, symbols) {
            return Some(self.general_view(source, map, &symbols, otherwise, ty));
        }
        if operands.len() == 1 && self.graph.ty(source) == ty && map.coords == axes_of(&ty.dims) {
            return Some(source);
        }
        let inner = self.graph.definition(source).clone();
        match &inner.op {
            Op::Splat(value) if otherwise.is_none_or(|fill| as_splat(&self.graph, fill) == Some(*value)) => {
                Some(self.splat(*value, &ty.dims))
            }
            Op::Iota(dim) if operands.len() == 1 => {
                match (map.coords[*dim].as_axis(), map.coords[*dim].as_constant()) {
                    (Some(axis), _) => Some(self.push(Op::Iota(axis as usize), &[], ty.clone())),
                    (_, place) => Some(self.splat(Scalar::from_int(ty.dtype, place?.into()), &ty.dims)),
                }
            }
            Op::View(first) if !first.has_symbols() => {
                let mut composed = first.at(&map.coords);
                composed.guard = composed.guard.and(&map.guard);
                if composed.exprs().map(Expr::size).sum::<usize>() > MAX_COMPOSED {
                    return None;
                }
                let otherwise = match ViewOperands::of(first, &inner.operands).otherwise {
                    None => otherwise,
                    Some(first_fill) => {
                        let fill = as_splat(&self.graph, first_fill)?;
                        let agrees = otherwise.is_none_or(|second| as_splat(&self.graph, second) == Some(fill));
                        Some(agrees.then(|| self.splat(fill, &ty.dims))?)
                    }
                };
                Some(self.general_view(inner.operands[0], composed, symbols, otherwise, ty))
            }
            Op::Concatenate(dim) => {
                let (first, last) = map.coords[*dim].bounds();
                let mut start = 0;
                for &part in &inner.operands {
                    let end = start + self.graph.dims(part)[*dim];
                    if start <= first && last < end {
                        let mut map = map.clone();
                        map.coords[*dim] = map.coords[*dim].clone() - start;
                        return Some(self.general_view(part, map, symbols, otherwise, ty));
                    }
                    start = end;
                }
                None
            }
            _ => None,
        }
    }

    fn general_view(
        &mut self,
        source: Value,
        map: IndexMap,
        symbols: &[Value],
        otherwise: Option<Value>,
        ty: &TensorType,
    ) -> Value {
        let otherwise = otherwise.filter(|_| !map.guard.is_always());
        if let Some(fill) = otherwise.filter(|_| map.guard.is_never()) {
            return fill;
        }
        let operands: Values = [source].into_iter().chain(symbols.iter().copied()).chain(otherwise).collect();
        self.push(Op::View(map), &operands, ty.clone())
    }

    /// Writes the symbols that are known into the map and drops the unused ones, if there are any such.
    fn settle_symbols(&self, map: &IndexMap, symbols: &[Value]) -> Option<(IndexMap, Values)> {
        let mut unknown = vec![false; symbols.len()];
        for expr in map.exprs().filter(|_| !symbols.is_empty()) {
            expr.for_each_variable(|variable| {
                if let Variable::Symbol { id, min, max } = variable {
                    unknown[id as usize] |= self.known_index(symbols[id as usize], min, max).is_none();
                }
            });
        }
        let staying: Vec<usize> = (0..symbols.len()).filter(|&number| unknown[number]).collect();
        if staying.len() == symbols.len() {
            return None;
        }
        let map = map.substitute(&mut |variable| {
            let Variable::Symbol { id, min, max } = variable else { return None };
            let renumbered = || Expr::symbol(staying.partition_point(|&number| number < id as usize) as u32, min, max);
            Some(self.known_index(symbols[id as usize], min, max).unwrap_or_else(renumbered))
        });
        Some((map, staying.into_iter().map(|number| symbols[number]).collect()))
    }

    /// The elements of `indices`, clamped to `min..=max`, as an expression over its own dimensions.
    fn known_index(&self, indices: Value, min: i64, max: i64) -> Option<Expr> {
        if let Some(known) = as_splat(&self.graph, indices) {
            return Some(Expr::from(known.to_int().clamp(min.into(), max.into()) as i64));
        }
        affine::of(&self.graph, indices).filter(|index| min <= index.bounds().0 && index.bounds().1 <= max)
    }

    pub(super) fn simplify_scatter(
        &mut self,
        scatter: &Scatter,
        operands: &[Value],
        types: &[TensorType],
    ) -> Option<Values> {
        let ScatterOperands { destinations, mask, symbols, .. } = ScatterOperands::of(types.len(), operands);
        if scatter.map.guard.is_never() || as_splat(&self.graph, mask).is_some_and(|mask| !mask.is_true()) {
            return Some(destinations.into());
        }
        let (map, staying) = self.settle_symbols(&scatter.map, symbols)?;
        let operands = [&operands[..operands.len() - symbols.len()], &staying].concat();
        Some(self.add(Op::Scatter(Arc::new(Scatter { map, ..scatter.clone() })), &operands, types.to_vec()))
    }

    pub(super) fn simplify_concatenate(&mut self, dim: usize, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let mut parts: Vec<_> = operands.iter().copied().filter(|&part| self.graph.dims(part)[dim] > 0).collect();
        if let Some(whole) = self.rejoined(dim, &parts, ty) {
            return Some(whole);
        }
        if parts.len() > MAX_PARTS {
            let join = |some: &[Value]| {
                let mut ty = ty.clone();
                ty.dims[dim] = some.iter().map(|&part| self.graph.dims(part)[dim]).sum();
                self.push(Op::Concatenate(dim), some, ty)
            };
            parts = parts.chunks(MAX_PARTS).map(join).collect();
        }
        match parts[..] {
            [only] => Some(only),
            _ => (parts.len() != operands.len()).then(|| self.push(Op::Concatenate(dim), &parts, ty.clone())),
        }
    }

    /// The tensor that `parts` were cut from, if they put it together again, as the parts of a complex array often do.
    fn rejoined(&mut self, dim: usize, parts: &[Value], ty: &TensorType) -> Option<Value> {
        let (source, _) = as_plain_view(&self.graph, *parts.first()?)?;
        let (dims, mut start) = (self.graph.dims(source).to_vec(), 0);
        let is_in_its_place = |&part: &Value| {
            let mut place = axes_of(self.graph.dims(part));
            place[dim] = place[dim].clone() + start;
            start += self.graph.dims(part)[dim];
            as_plain_view(&self.graph, part).is_some_and(|(from, map)| {
                from == source && linearize(&map.coords, &dims) == linearize(&place, &ty.dims)
            })
        };
        (self.graph.ty(source).elements() == ty.elements() && parts.iter().all(is_in_its_place))
            .then(|| self.view(source, IndexMap::reshape(&dims, &ty.dims).coords, &ty.dims))
    }

    /// A barrier's operands are stored, so it takes the source of a broadcast or transpose instead of a copy.
    pub(super) fn sink_views_past_barrier(&mut self, operands: &[Value]) -> Option<Values> {
        let source_of = |&operand: &Value| {
            let ty = self.graph.ty(operand).clone();
            match (as_splat(&self.graph, operand), as_plain_view(&self.graph, operand)) {
                (Some(value), _) if ty.elements() > 1 => (self.splat(value, &[]), Some(Coords::new())),
                (_, Some((source, map))) if self.graph.ty(source).elements() <= ty.elements() => {
                    (source, Some(map.coords.clone()))
                }
                _ => (operand, None),
            }
        };
        let (sources, views): (Values, Vec<_>) = operands.iter().map(source_of).unzip();
        if sources[..] == *operands {
            return None;
        }
        let results = self.add(Op::Barrier, &sources, self.graph.types(&sources));
        let restore = |((result, view), &operand): ((Value, Option<Coords>), &Value)| {
            view.map_or(result, |coords| self.view(result, coords, &self.graph.ty(operand).dims.clone()))
        };
        Some(results.into_iter().zip(views).zip(operands).map(restore).collect())
    }

    /// Does a map of broadcasts on the smaller shape, and broadcasts its result.
    pub(super) fn sink_broadcast(&mut self, op: ScalarOp, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let varies = |&dim: &usize| operands.iter().any(|&operand| varies_along(&self.graph, operand, dim));
        let varying: Vec<usize> = (0..ty.rank()).filter(varies).collect();
        let dims: Dims = varying.iter().map(|&dim| ty.dims[dim]).collect();
        let is_view = |&operand: &Value| {
            as_plain_view(&self.graph, operand).is_some()
                || matches!(self.graph.definition(operand).op, Op::Splat(_) | Op::Iota(_))
        };
        if dims.iter().product::<i64>() == ty.elements() || !operands.iter().all(is_view) {
            return None;
        }
        let mut within = vec![Expr::default(); ty.rank()];
        for (&dim, axis) in varying.iter().zip(axes_of(&dims)) {
            within[dim] = axis;
        }
        let smaller: Values = operands.iter().map(|&operand| self.view(operand, within.clone(), &dims)).collect();
        let result = self.push(Op::Map(op), &smaller, TensorType::new(ty.dtype, &dims));
        let back: Coords = varying.iter().map(|&dim| Expr::axis(dim as u32, ty.dims[dim])).collect();
        Some(self.view(result, back, &ty.dims))
    }
}
