//! The outputs that a loop stacks slice by slice, as `scan` does.

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Loop, Op, Transfer, Value};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::scalar::ScalarOp;

use crate::analysis::induction::{step, trip_count};
use crate::analysis::operands::{ScatterOperands, as_plain_view, as_splat};

/// For each slot of the state, whether the body only writes a slice of it.
fn stacked_outputs(inner: &Loop) -> Vec<bool> {
    let Loop { condition, body } = inner;
    let (tested, uses) = (condition.use_counts(), body.use_counts());
    let is_stacked = |(slot, &result): (usize, &Value)| {
        let (node, old) = (body.definition(result), body.parameters()[slot]);
        (matches!(&node.op, Op::Scatter(scatter) if scatter.unique) || node.op == Op::Transfer(Transfer::WriteSlice))
            && node.results.len() == 1
            && node.operands[0] == old
            && [uses[old.index()], uses[result.index()], tested[condition.parameters()[slot].index()]] == [1, 1, 0]
    };
    body.results.iter().enumerate().map(is_stacked).collect()
}

/// How the iterations replace each slice of an output once.
#[derive(Clone, Copy)]
pub struct Stacking {
    pub dim: usize,
    pub reversed: bool,
}

/// For each slot of a loop of `graph`, its stacking if the loop only writes it, and writes all of it.
pub fn stackings(graph: &Graph, inner: &Loop, operands: &[Value]) -> Vec<Option<Stacking>> {
    let counted = trip_count(graph, inner, operands).map(|trips| Counted { graph, operands, inner, trips });
    let of_slot = |(slot, stacked): (usize, bool)| counted.as_ref().filter(|_| stacked)?.covers(slot);
    stacked_outputs(inner).into_iter().enumerate().map(of_slot).collect()
}

/// The constants that only start such an output. Nothing needs to store them.
pub fn unread_fills(graph: &Graph) -> FxHashSet<Value> {
    let (mut unread, mut uses) = (FxHashSet::default(), None);
    for node in graph.nodes() {
        let Op::While(inner) = &node.op else { continue };
        let uses = uses.get_or_insert_with(|| graph.use_counts());
        let starts = node
            .operands
            .iter()
            .zip(stackings(graph, inner, &node.operands))
            .filter_map(|(&start, stacking)| stacking.map(|_| start));
        unread.extend(starts.filter(|&start| as_splat(graph, start).is_some() && uses[start.index()] == 1));
    }
    unread
}

/// How deep in the body an index may be made from a counter.
const MAX_STEPS: usize = 8;

struct Counted<'a> {
    graph: &'a Graph,
    operands: &'a [Value],
    inner: &'a Loop,
    trips: i64,
}

impl Counted<'_> {
    fn covers(&self, slot: usize) -> Option<Stacking> {
        let body = &self.inner.body;
        let write = body.definition(body.results[slot]);
        let Op::Scatter(scatter) = &write.op else {
            let &[whole, number, slice] = &write.operands[..] else { return None };
            return self
                .along(0, number)
                .filter(|_| body.ty(whole).elements() == self.trips * body.ty(slice).elements());
        };
        let ScatterOperands { destinations, updates, mask, symbols: &[index] } =
            ScatterOperands::of(1, &write.operands)
        else {
            return None;
        };
        let dim = scatter.map.coords.iter().position(Expr::has_symbols)?;
        let (mut slice, last) = (body.ty(destinations[0]).dims.clone(), self.trips - 1);
        let slices = std::mem::replace(&mut slice[dim], 1);
        let mut coords = axes_of(&slice);
        coords[dim] = Expr::symbol(0, 0, last);
        let replaces = scatter.combiner.is_none() && as_splat(body, mask).is_some_and(|mask| mask.is_true());
        let is_whole_slice =
            scatter.map.guard.is_always() && scatter.map.coords == coords && body.ty(updates[0]).dims == slice;
        self.along(dim, index).filter(|_| replaces && is_whole_slice && slices == self.trips)
    }

    /// The stacking along `dim`, if `index` names each slice once.
    fn along(&self, dim: usize, index: Value) -> Option<Stacking> {
        let (last, found) = (i128::from(self.trips - 1), self.progression(index, MAX_STEPS)?);
        let fits = last <= self.inner.body.dtype(index).integer_range().1;
        (fits && [(0, 1), (last, -1)].contains(&found)).then_some(Stacking { dim, reversed: found.1 < 0 })
    }

    /// The first value of a uniform integer, and what each iteration adds to it.
    fn progression(&self, value: Value, steps: usize) -> Option<(i128, i128)> {
        let (body, steps) = (&self.inner.body, steps.checked_sub(1)?);
        let node = body.definition(value);
        match node.op {
            Op::Splat(constant) => Some((constant.to_int(), 0)),
            Op::Parameter(slot) => {
                let start = as_splat(self.graph, self.operands[slot as usize])?;
                Some((start.to_int(), step(self.inner, slot as usize)?.to_int()))
            }
            Op::Map(op @ (ScalarOp::Add | ScalarOp::Sub)) => {
                let sign = if op == ScalarOp::Add { 1 } else { -1 };
                let (a, b) = (self.progression(node.operands[0], steps)?, self.progression(node.operands[1], steps)?);
                Some((a.0 + sign * b.0, a.1 + sign * b.1))
            }
            _ => self.progression(as_plain_view(body, value)?.0, steps),
        }
    }
}
