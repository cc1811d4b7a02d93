//! Keeps a small update of a large array small, where the program wraps it in work on the whole array.
//!
//! A `while` under `vmap` selects between an updated array and the old one, and the gradient of `x[i]` adds an array that
//! is zero but for one row. Both become one scatter, which can work in place. The gradient of a cross-entropy sums rows
//! that are zero but for one element, which needs no scatter at all.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use xlac_ir::TensorType;
use xlac_ir::graph::{Graph, Node, Op, Scatter, Value};
use xlac_ir::index::{axes_of, linearize};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};

use crate::analysis::affine;
use crate::analysis::operands::{ScatterOperands, as_splat, is_sparse};
use crate::analysis::signed_zeros::{lack_negative_zero, pick, throughout};
use crate::rewrite::{one, rebuild, try_map_regions};

/// The result needs simplifying.
pub fn sink(graph: &Graph) -> Option<Graph> {
    sink_within(graph, &[], false)
}

/// `parameters` says which of them hold no negative zero.
fn sink_within(graph: &Graph, parameters: &[bool], is_in_loop: bool) -> Option<Graph> {
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::Scatter(_) | Op::While(_) | Op::Case(_))) {
        return None;
    }
    let (uses, mut changed) = (graph.use_counts(), false);
    let ignores_zeros = lack_negative_zero(graph, parameters);
    // The sparse scatters of the new graph that have only one user.
    let mut is_private = FxHashSet::default();
    let sunk = rebuild(graph, |out, node, operands| {
        let known = pick(&ignores_zeros, &node.operands);
        let (inside, repeats) = match &node.op {
            Op::While(inner) => (throughout(inner, known.clone()), true),
            Op::Case(_) => (known[1..].to_vec(), is_in_loop),
            _ => (Vec::new(), is_in_loop),
        };
        if let Some(op) = try_map_regions(&node.op, |region| sink_within(region, &inside, repeats)) {
            changed = true;
            return Some(out.add(op, operands, graph.types(&node.results)));
        }
        let mut sinker = Sinker { out, is_private: &is_private };
        let result = match (&node.op, operands) {
            (Op::Map(ScalarOp::Select), &[condition, first, second]) => sinker.select(condition, first, second),
            // Outside a loop, one pass over the array is needed anyway.
            (Op::Map(ScalarOp::Add), &[a, b]) if is_in_loop => {
                let is_exact = |side: usize| known[side] || !graph.dtype(node.results[0]).is_float();
                [(0, a, b), (1, b, a)]
                    .into_iter()
                    .filter(|&(side, ..)| is_exact(side))
                    .find_map(|(_, total, term)| sinker.add(total, term))
            }
            (Op::Reduce { dims, combiner }, &[terms, start]) if combiner.as_binary() == Some(ScalarOp::Add) => {
                sinker.sum_of_one(terms, start, dims, graph.ty(node.results[0]))
            }
            (Op::Scatter(scatter), _)
                if node.results.len() == 1
                    && let Some(masked) = sinker.without_write_back(scatter, operands) =>
            {
                changed = true;
                Some(masked)
            }
            (Op::Scatter(_), _) if is_sparse_scatter(graph, node) => {
                Some(sinker.out.push(node.op.clone(), operands, graph.ty(node.results[0]).clone()))
            }
            _ => None,
        }?;
        changed |= !matches!(node.op, Op::Scatter(_));
        is_private.extend((uses[node.results[0].index()] == 1).then_some(result));
        Some(one(result))
    });
    changed.then_some(sunk)
}

fn is_sparse_scatter(graph: &Graph, scatter: &Node) -> bool {
    let [destination, updates] = [0, 1].map(|operand| graph.ty(scatter.operands[operand]).elements());
    scatter.results.len() == 1 && is_sparse(updates, destination)
}

struct Sinker<'a> {
    out: &'a mut Graph,
    is_private: &'a FxHashSet<Value>,
}

impl Sinker<'_> {
    /// The private scatters that lead to `value` from the first value that `is_start`, in order.
    fn chain(&self, mut value: Value, is_start: impl Fn(Value) -> bool) -> Option<Vec<(Arc<Scatter>, Vec<Value>)>> {
        let mut chain = Vec::new();
        while !is_start(value) {
            let Node { op: Op::Scatter(scatter), operands, .. } = self.out.definition(value) else { return None };
            self.is_private.get(&value)?;
            chain.push((scatter.clone(), operands.to_vec()));
            value = operands[0];
        }
        chain.reverse();
        (!chain.is_empty()).then_some(chain)
    }

    /// `select(c, scatter(x), x)` is a scatter of only the updates that land where `c` holds.
    fn select(&mut self, mut condition: Value, first: Value, second: Value) -> Option<Value> {
        let (chain, old) = match self.chain(first, |value| value == second) {
            Some(chain) => (chain, second),
            None => {
                let chain = self.chain(second, |value| value == first)?;
                condition = self.out.map(ScalarOp::Not, &[condition]);
                (chain, first)
            }
        };
        Some(chain.into_iter().fold(old, |destination, (scatter, mut operands)| {
            let ScatterOperands { mask, symbols, .. } = ScatterOperands::of(1, &operands);
            let nowhere = self.out.splat(Scalar::bool(false), &self.out.ty(mask).dims.clone());
            let chosen = self.out.guarded_view(condition, scatter.map.clone(), symbols, nowhere);
            (operands[0], operands[2]) = (destination, self.out.map(ScalarOp::And, &[mask, chosen]));
            self.out.push(Op::Scatter(scatter), &operands, self.out.ty(old).clone())
        }))
    }

    /// `x.at[i].set(where(p, new, x[i]))` is a scatter of only the updates for which `p` holds.
    fn without_write_back(&mut self, scatter: &Arc<Scatter>, operands: &[Value]) -> Option<Value> {
        let (ScatterOperands { mask, symbols, .. }, update) =
            (ScatterOperands::of(1, operands), self.out.definition(operands[1]));
        let (Op::Map(ScalarOp::Select), &[condition, new, old]) = (&update.op, &update.operands[..]) else {
            return None;
        };
        let axes = axes_of(self.out.dims(old));
        let (gathered, coords) = affine::source(self.out, old, &axes)?;
        let Node { op: Op::View(map), operands: read, .. } = self.out.definition(gathered) else { return None };
        let is_same = |(&read, &written)| {
            affine::source(self.out, read, &coords)
                .is_some_and(|read| Some(read) == affine::source(self.out, written, &axes))
        };
        let is_plain =
            scatter.unique && scatter.combiner.is_none() && read.len() == 1 + symbols.len() && read[0] == operands[0];
        (is_plain && map.at(&coords) == scatter.map && read[1..].iter().zip(symbols).all(is_same)).then(|| {
            let operands = [&[operands[0], new, self.out.map(ScalarOp::And, &[mask, condition])], symbols].concat();
            self.out.push(Op::Scatter(scatter.clone()), &operands, self.out.ty(operands[0]).clone())
        })
    }

    /// A sum along `dims` of `scatter(zeros)`, or of its negative, if just one update goes into each result.
    fn sum_of_one(&mut self, terms: Value, start: Value, dims: &[usize], ty: &TensorType) -> Option<Value> {
        let outer = self.out.definition(terms);
        let is_negated = outer.op == Op::Map(ScalarOp::Neg);
        let node = if is_negated { self.out.definition(outer.operands[0]) } else { outer };
        let (Op::Scatter(scatter), &[destination, updates, mask, ..]) = (&node.op, &node.operands[..]) else {
            return None;
        };
        let is_zero = |value: Value| as_splat(self.out, value).is_some_and(|fill| fill.bits() == 0);
        let adds = scatter.combiner.as_ref().is_none_or(|combiner| combiner.as_binary() == Some(ScalarOp::Add));
        let kept = scatter.map.coords.iter().enumerate().filter(|(dim, _)| !dims.contains(dim));
        let (kept, shape): (Vec<_>, _) = (kept.map(|(_, coord)| coord.clone()).collect(), self.out.dims(updates));
        let is_one_to_one = self.out.ty(updates).elements() == ty.elements()
            && linearize(&kept, &ty.dims) == linearize(&axes_of(shape), shape);
        let is_plain = node.results.len() == 1 && scatter.map.guard.is_always() && self.out.dtype(updates) == ty.dtype;
        (is_plain && is_zero(destination) && is_zero(start) && adds && is_one_to_one).then(|| {
            let zeros = self.out.splat_like(0.0, updates);
            let landed = self.out.map(ScalarOp::Select, &[mask, updates, zeros]);
            let sums = self.out.map(if is_negated { ScalarOp::Sub } else { ScalarOp::Add }, &[zeros, landed]);
            self.out.reshape(sums, &ty.dims)
        })
    }

    /// `total + scatter(zeros)` is a scatter-add into `total`, if that holds no negative zero.
    fn add(&mut self, total: Value, term: Value) -> Option<Value> {
        let ty = self.out.ty(total).clone();
        let chain = self.chain(term, |value| as_splat(self.out, value).is_some_and(|fill| fill.bits() == 0))?;
        let sum = Arc::new(ScalarFn::binary(ScalarOp::Add, ty.dtype));
        // Overwriting zeros is adding to them.
        let adds = |(place, (scatter, _)): (usize, &(Arc<Scatter>, _))| match &scatter.combiner {
            Some(combiner) => combiner.as_binary() == Some(ScalarOp::Add),
            None => place == 0 && scatter.unique,
        };
        chain.iter().enumerate().all(adds).then(|| {
            chain.into_iter().fold(total, |destination, (scatter, mut operands)| {
                operands[0] = destination;
                let scatter = Scatter { combiner: Some(sum.clone()), ..Scatter::clone(&scatter) };
                self.out.push(Op::Scatter(Arc::new(scatter)), &operands, ty.clone())
            })
        })
    }
}
