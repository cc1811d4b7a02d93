//! Views and scatters: the factors that an index map has, and the map that is left for one device.

use std::sync::Arc;

use xlac_ir::graph::{Graph, MeshAxis, Op, Scatter, Value, Values};
use xlac_ir::index::{Expr, Guard, IndexMap, axes_of};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::collectives::{block_number, is_summed_natively};
use super::rule::{Cuts, Role, Rule};
use crate::analysis::operands::ScatterOperands;

fn is_reshape(map: &IndexMap, source: &[i64], result: &[i64]) -> bool {
    source.iter().product::<i64>() == result.iter().product() && *map == IndexMap::reshape(source, result)
}

/// The dimension of the domain that dimension `dim` of the range simply is.
fn passes_through(map: &IndexMap, dim: usize, domain: &[i64], range: &[i64]) -> Option<usize> {
    let axis = map.coords[dim].as_axis()?;
    let used_once = map.exprs().filter(|expr| expr.uses_axis(axis)).count() == 1;
    (used_once && domain[axis as usize] == range[dim]).then_some(axis as usize)
}

/// Adds the factors of a map from the tensors `in_domain` to those `in_range`. `unused` is the role of a dimension of
/// the domain that the map ignores, and `indexed` of one of the range that it points into; either may have none.
fn map_rule(rule: &mut Rule, map: &IndexMap, shapes: &[&[i64]], sides: [&[usize]; 2], roles: [Option<Role>; 2]) {
    let ([in_domain, in_range], [unused, indexed]) = (sides, roles);
    let (domain, range) = (shapes[in_domain[0]], shapes[in_range[0]]);
    let places = |tensors: &[usize], dim: usize| tensors.iter().map(|&tensor| (tensor, dim)).collect::<Vec<_>>();
    for (dim, &extent) in range.iter().enumerate() {
        match (passes_through(map, dim, domain, range), indexed) {
            (Some(axis), _) => {
                rule.add(extent, Role::Parallel, [places(in_domain, axis), places(in_range, dim)].concat())
            }
            (None, Some(role)) => rule.add(extent, role, places(in_range, dim)),
            (None, None) => {}
        }
    }
    for (axis, &extent) in domain.iter().enumerate() {
        if let Some(role) = unused.filter(|_| !map.uses_axis(axis as u32)) {
            rule.add(extent, role, places(in_domain, axis));
        }
    }
}

pub fn view_rule(rule: &mut Rule, map: &IndexMap, shapes: &[&[i64]], dtype: DType) {
    let (source, result) = (shapes[0], shapes[shapes.len() - 1]);
    if is_reshape(map, source, result) {
        return reshape_rule(rule, source, result);
    }
    // Summing what each device finds moves twice the result, and gathering moves the source.
    let is_small = 2 * result.iter().product::<i64>() <= source.iter().product();
    let selects = is_small && map.guard.is_always() && is_summed_natively(dtype);
    let in_domain: Vec<_> = (1..shapes.len()).collect();
    map_rule(rule, map, shapes, [&in_domain, &[0]], [Some(Role::Parallel), selects.then_some(Role::Indexed)]);
}

pub fn scatter_rule(rule: &mut Rule, scatter: &Scatter, shapes: &[&[i64]], count: usize) {
    let first_result = shapes.len() - count;
    let in_range: Vec<_> = (0..count).chain(first_result..shapes.len()).collect();
    let accumulates = scatter.combiner.as_deref().and_then(ScalarFn::identity).is_some();
    let roles = [accumulates.then_some(Role::Reduced), Some(Role::Indexed)];
    map_rule(rule, &scatter.map, shapes, [&Vec::from_iter(count..first_result), &in_range], roles);
}

/// Walks both shapes from the slowest dimension, and takes off what they have in common.
fn reshape_rule(rule: &mut Rule, source: &[i64], result: &[i64]) {
    let mut sides = [source, result].map(|dims| dims.iter().copied().enumerate());
    // For each side, a dimension and what is left of it.
    let mut heads = [(0, 1); 2];
    loop {
        for (head, side) in heads.iter_mut().zip(&mut sides) {
            while head.1 == 1 {
                let Some(next) = side.next() else { return };
                *head = next;
            }
        }
        let common = greatest_common_divisor(heads[0].1, heads[1].1);
        rule.add(common, Role::Parallel, [(0, heads[0].0), (1, heads[1].0)]);
        heads.iter_mut().for_each(|head| head.1 /= common);
        if heads.iter().all(|head| head.1 > 1) {
            // The two part ways here, and meet again where both end a dimension.
            while heads[0].1 != heads[1].1 {
                let behind = usize::from(heads[1].1 < heads[0].1);
                heads[behind].1 *= sides[behind].next().expect("both sides have equally many elements").1;
            }
            heads = [(0, 1); 2];
        }
    }
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The operation of one device, whose first operand is the range of its map.
pub struct Blocks<'a> {
    pub graph: &'a mut Graph,
    pub rule: &'a Rule,
    pub cuts: &'a Cuts,
}

impl Blocks<'_> {
    /// The map between this device's blocks. It is guarded where the range's block holds only some of the indices, by
    /// further symbols that say which block that is.
    fn map(&mut self, map: &IndexMap, domain: &[i64], range: &[i64], symbols: &mut Vec<Value>) -> IndexMap {
        let mut map = map.at(&axes_of(domain));
        for (dim, factors) in self.rule.tensors[0].iter().enumerate() {
            let is_indexed = |factor: &&usize| self.rule.factors[**factor].role == Role::Indexed;
            let axes = factors.iter().find(is_indexed).map_or(&[][..], |&factor| &self.cuts[factor]);
            if !axes.is_empty() {
                let block = Expr::symbol(symbols.len() as u32, 0, MeshAxis::blocks(axes) - 1);
                map.coords[dim] = map.coords[dim].clone() - block * range[dim];
                map.guard = map.guard.and(&Guard::within(&map.coords[dim], range[dim]));
                let number = block_number(self.graph, axes);
                symbols.push(self.graph.broadcast(number, domain, &[]));
            }
        }
        map
    }

    /// `whole` has the shapes of the source and the result before they were cut.
    pub fn view(&mut self, map: &IndexMap, whole: [&[i64]; 2], operands: &[Value], ty: &TensorType) -> Value {
        let source = operands[0];
        if is_reshape(map, whole[0], whole[1]) {
            return self.graph.reshape(source, &ty.dims);
        }
        let (range, mut rest) = (self.graph.ty(source).dims.clone(), operands[1..].to_vec());
        let local = self.map(map, &ty.dims, &range, &mut rest);
        if rest.len() >= operands.len() {
            let nothing = self.graph.splat(nothing_to_add(ty), &ty.dims);
            return self.graph.guarded_view(source, local, &rest, nothing);
        }
        self.graph.push(Op::View(local), operands, ty.clone())
    }

    /// Where `is_partial`, the updates land on the combiner's identity, and the destinations are left to the caller.
    pub fn scatter(&mut self, scatter: &Scatter, operands: &[Value], types: &[TensorType], is_partial: bool) -> Values {
        let ScatterOperands { destinations, updates, mask, symbols } = ScatterOperands::of(types.len(), operands);
        let (domain, mut symbols) = (self.graph.ty(mask).dims.clone(), symbols.to_vec());
        let map = self.map(&scatter.map, &domain, &types[0].dims, &mut symbols);
        let destinations = match scatter.combiner.as_deref().and_then(ScalarFn::identity).filter(|_| is_partial) {
            Some(identity) => vec![self.graph.splat(identity, &types[0].dims)],
            None => destinations.to_vec(),
        };
        let operands = [&destinations, updates, &[mask], &symbols].concat();
        self.graph.add(Op::Scatter(Arc::new(Scatter { map, ..scatter.clone() })), &operands, types.to_vec())
    }
}

/// The term that leaves every sum as it is, even one of negative zero.
fn nothing_to_add(ty: &TensorType) -> Scalar {
    ScalarFn::binary(ScalarOp::Add, ty.dtype).identity().unwrap_or(Scalar::zero(ty.dtype))
}
