//! Adds partial sums before they travel, so that a weight that is used twice has its gradient summed once.
//!
//! A partial sum is completed at once, and its terms are remembered. If an addition then takes the terms instead, the
//! first completion is left unused, and is dropped. A program may also ask for terms, by calling a value unreduced.

use xlac_ir::graph::{Annotation, Graph, MeshAxis, Node, Op, Placement, Sharding, Value};
use xlac_ir::index::{Expr, Guard, IndexMap};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::choose;
use super::collectives::{block_number, only_at_zero};
use super::rule::{Cuts, Rule};
use crate::analysis::operands::as_splat;

/// This device's term of a block that has yet to be summed.
#[derive(Clone)]
pub struct Term {
    pub placement: Placement,
    pub block: Value,
}

/// Whether the sum of the node's results on terms is its result on their sums, rounding apart.
pub fn is_linear(graph: &Graph, node: &Node) -> bool {
    let (&[from, ..], &[to]) = (&node.operands[..], &node.results[..]) else { return false };
    let (from, to) = (graph.ty(from), graph.ty(to));
    match node.op {
        Op::Map(ScalarOp::Add) => true,
        Op::Map(ScalarOp::Convert) => from.dtype.is_float() && to.dtype == from.dtype.arithmetic(),
        Op::View(_) => node.operands.len() == 1 && from.elements() == to.elements(),
        _ => false,
    }
}

/// The cuts with which a linear node takes all of `terms` as they are, if there are any.
pub fn cuts_for(rule: &Rule, op: &Op, terms: &[Term]) -> Option<Cuts> {
    let cuts = choose::as_asked(rule, 0, &[&terms[0].placement.sharding]);
    let fits = |(tensor, Term { placement, .. }): (usize, &Term)| {
        placement.unreduced == terms[0].placement.unreduced && placement.sharding == rule.sharding(tensor, &cuts)
    };
    (terms.iter().enumerate().all(fits) && rule.partial_axes(op, &cuts).is_empty()).then_some(cuts)
}

pub fn is_zero(graph: &Graph, mut value: Value) -> bool {
    loop {
        match (&graph.definition(value).op, &graph.definition(value).operands[..]) {
            (Op::View(_), &[source]) => value = source,
            (Op::Shard(annotation), &[source]) if matches!(**annotation, Annotation::Constrain(_)) => value = source,
            _ => return as_splat(graph, value).is_some_and(|scalar| scalar.to_f64() == 0.0),
        }
    }
}

/// Whether a tensor that is sharded as `from` becomes `to` if each device puts zeros around its block.
pub fn can_be_spread(from: &Sharding, to: &Placement) -> bool {
    let only_unreduced = |surplus: &[MeshAxis]| surplus.iter().all(|axis| to.unreduced.contains(axis));
    from.0.iter().zip(&to.sharding.0).all(|(has, wants)| has.strip_prefix(&wants[..]).is_some_and(only_unreduced))
}

/// This device's term, from its `block`. Of devices with the same block, the first gets all.
pub fn spread(graph: &mut Graph, mut block: Value, from: &Sharding, to: &Placement) -> Value {
    for (dim, (has, wants)) in from.0.iter().zip(&to.sharding.0).enumerate().filter(|(_, (has, wants))| has != wants) {
        let (axes, mut dims) = (&has[wants.len()..], graph.ty(block).dims.clone());
        let (extent, count) = (dims[dim], MeshAxis::blocks(axes));
        dims[dim] *= count;
        let mut map = IndexMap::identity(&dims);
        map.coords[dim] = map.coords[dim].clone() - Expr::symbol(0, 0, count - 1) * extent;
        map.guard = Guard::within(&map.coords[dim], extent);
        let (number, zeros) = (block_number(graph, axes), graph.splat(Scalar::zero(graph.dtype(block)), &dims));
        let number = graph.broadcast(number, &dims, &[]);
        block = graph.guarded_view(block, map, &[number], zeros);
    }
    let copies: Vec<_> = to.unreduced.iter().copied().filter(|&axis| from.admits(axis)).collect();
    let copy = block_number(graph, &copies);
    only_at_zero(graph, copy, block)
}
