//! Moves to after a counted loop the matmuls that no later iteration waits for.
//!
//! The backward pass of a recurrent layer adds a thin product to the weights' gradient in each step, and stacks another as its
//! input's gradient. The loop stacks their operands instead, and one large matmul then does each for all steps.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Loop, Op, Scatter, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{Dims, TensorType};

use super::{Counter, MAX_ROWS, MIN_WEIGHTS, budget, rewrite_loops, stacked_matmul};
use crate::analysis::induction::trip_count;
use crate::analysis::stacking::{Stacking, stackings};
use crate::analysis::storage::through_views;
use crate::rewrite::{copy_node, dce, replay, with_parameters};

/// The graph with such matmuls sunk, which needs simplifying. `None` if it has none.
pub fn sink(graph: &Graph) -> Option<Graph> {
    rewrite_loops(graph, &sink_from)
}

/// A slot of the state that only gathers a view of a matmul.
struct Gathered<'a> {
    slot: usize,
    matmul: Value,
    dot: &'a Dot,
    /// Of the matmul's element, for each of the view's.
    coords: Coords,
    /// Without this the slot is a sum. With it, the other operand is invariant.
    stacked: Option<(Stacking, usize)>,
}

impl<'a> Gathered<'a> {
    fn of(Loop { condition, body }: &'a Loop, slot: usize, stacking: Option<Stacking>, uses: &[u32]) -> Option<Self> {
        let (old, new) = (body.parameters()[slot], body.results[slot]);
        let term = match (&body.definition(new).op, &body.definition(new).operands[..]) {
            (Op::Scatter(_), &[_, update, ..]) if stacking.is_some() => update,
            (Op::Map(ScalarOp::Add), &[a, b]) if a == old || b == old => {
                if a == old {
                    b
                } else {
                    a
                }
            }
            _ => return None,
        };
        let (matmul, coords) = through_views(body, term, axes_of(body.dims(term)));
        let (Op::Dot(dot), &[left, right]) = (&body.definition(matmul).op, &body.definition(matmul).operands[..])
        else {
            return None;
        };
        let extents = |operand, dims: Vec<usize>| dims.into_iter().map(|dim| body.dims(operand)[dim]).product::<i64>();
        let (is_thin, stacked) = match stacking {
            Some(stacking) => {
                let side = [right, left].iter().position(|&other| invariant(body, other).is_some())?;
                let ([rows, weights], rank) =
                    (if side == 0 { [left, right] } else { [right, left] }, |value| body.ty(value).rank());
                (
                    extents(rows, dot.free_dims(side, rank(rows))) <= MAX_ROWS
                        && body.ty(weights).elements() >= MIN_WEIGHTS,
                    Some((stacking, side)),
                )
            }
            None => {
                let [stacked, summed] = [body.ty(left).bytes() + body.ty(right).bytes(), body.ty(matmul).bytes()];
                let terms = extents(left, dot.contracting.iter().map(|pair| pair.0).collect());
                (terms <= MAX_ROWS && stacked <= summed && body.ty(matmul).elements() >= MIN_WEIGHTS, None)
            }
        };
        let is_alone =
            [uses[old.index()], uses[new.index()], condition.use_counts()[condition.parameters()[slot].index()]]
                == [1, 1, 0];
        (is_thin && is_alone && body.dtype(matmul).is_float()).then_some(Self { slot, matmul, dot, coords, stacked })
    }

    /// The operands that are needed from every iteration.
    fn varying(&self, body: &Graph) -> Values {
        let operands = &body.definition(self.matmul).operands;
        self.stacked.map_or(operands.clone(), |(_, side)| operands[side..=side].into())
    }
}

/// The number of the loop's operand that `value` is a view of, if that is invariant, and the view's coordinates.
fn invariant(body: &Graph, value: Value) -> Option<(usize, Coords)> {
    let (source, coords) = through_views(body, value, axes_of(body.dims(value)));
    let Op::Parameter(slot) = body.definition(source).op else { return None };
    (slot as usize >= body.results.len()).then_some((slot as usize, coords))
}

fn sink_from(out: &mut Graph, inner: &Loop, operands: &[Value]) -> Option<Values> {
    let (body, trips, uses) = (&inner.body, trip_count(out, inner, operands)?, inner.body.use_counts());
    let counter = (0..operands.len()).find_map(|slot| Counter::of(out, inner, operands, slot, trips))?;
    let slots = stackings(out, inner, operands).into_iter().enumerate();
    let mut sunk: Vec<_> = slots.filter_map(|(slot, stacking)| Gathered::of(inner, slot, stacking, &uses)).collect();
    // A matmul that the recurrence needs too stays where it is.
    let needed = needed_values(body, &sunk);
    sunk.retain(|gathered| !needed[gathered.matmul.index()]);
    let mut kept: Vec<Value> = sunk.iter().flat_map(|gathered| gathered.varying(body)).collect();
    kept.sort_unstable();
    kept.dedup();
    if sunk.is_empty() || kept.iter().map(|&value| body.ty(value).bytes()).sum::<i64>() > budget(out, operands, trips) {
        return None;
    }

    let count = body.results.len();
    let stack = |&value: &Value| out.splat(Scalar::zero(body.dtype(value)), &[&[trips], body.dims(value)].concat());
    let all = [&operands[..count], &kept.iter().map(stack).collect::<Vec<_>>(), &operands[count..]].concat();
    let stacking = stacking_loop(inner, out.types(&all), &counter, &sunk, &kept);
    let mut results = out.add(Op::While(Arc::new(stacking)), &all, out.types(&all[..count + kept.len()]));
    let stacks = results.drain(count..).collect::<Values>();
    for Gathered { slot, matmul, dot, coords, stacked } in sunk {
        let (node, ty, dims) = (body.definition(matmul), body.ty(matmul), body.dims(body.results[slot]));
        out.origin = Some(node.origin);
        let mut factor = |number: usize| match invariant(body, node.operands[number])
            .filter(|_| stacked.is_some_and(|(_, side)| side != number))
        {
            Some((operand, coords)) => out.view(operands[operand], coords, body.dims(node.operands[number])),
            None => stacks[kept.partition_point(|&value| value < node.operands[number])],
        };
        let factors = [0, 1].map(&mut factor);
        results[slot] = match stacked {
            Some((Stacking { dim, reversed }, side)) => {
                let all = stacked_matmul(
                    out,
                    dot,
                    &factors,
                    side,
                    &TensorType::new(ty.dtype, &[&[trips], &ty.dims[..]].concat()),
                );
                let place = Expr::axis(dim as u32, trips);
                out.view(all, [vec![if reversed { -place + (trips - 1) } else { place }], coords].concat(), dims)
            }
            None => {
                let shifted = |pairs: &[(usize, usize)]| {
                    pairs.iter().map(|&(left, right)| (left + 1, right + 1)).collect::<Vec<_>>()
                };
                let over_steps =
                    Dot::new(shifted(&dot.batch), [vec![(0, 0)], shifted(&dot.contracting)].concat(), dot.exact);
                let sum = out.push(Op::Dot(Arc::new(over_steps)), &factors, ty.clone());
                let sum = out.view(sum, coords, dims);
                out.map(ScalarOp::Add, &[operands[slot], sum])
            }
        };
    }
    Some(results)
}

/// The values that the body computes for its other slots.
fn needed_values(body: &Graph, sunk: &[Gathered]) -> Vec<bool> {
    let mut needed = vec![false; body.value_count()];
    let others = body.results.iter().enumerate().filter(|(slot, _)| sunk.iter().all(|gathered| gathered.slot != *slot));
    others.for_each(|(_, result)| needed[result.index()] = true);
    for node in body.nodes().iter().rev() {
        if node.op.has_effects() || node.results.iter().any(|result| needed[result.index()]) {
            node.operands.iter().for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}

/// The loop with the `sunk` slots left as they are, and after its own state a stack for each of `kept`.
fn stacking_loop(inner: &Loop, types: Vec<TensorType>, counter: &Counter, sunk: &[Gathered], kept: &[Value]) -> Loop {
    let (count, mut exposed) = (inner.body.results.len(), inner.body.clone());
    sunk.iter().for_each(|gathered| exposed.results[gathered.slot] = exposed.parameters()[gathered.slot]);
    exposed.results.extend(kept);
    let [condition, mut body] = [&inner.condition, &exposed].map(|old| {
        let (mut new, mut own) = with_parameters(types.clone());
        own.drain(count..count + kept.len());
        new.results = replay(old, &own, |node, operands| copy_node(&mut new, old, node, operands)).into_vec();
        new
    });
    let iteration = counter.iteration(&mut body);
    for slot in count..count + kept.len() {
        let (value, stack) = (body.results[slot], body.parameters()[slot]);
        let dims: Dims = body.ty(stack).with_extent(0, 1).dims;
        let mut map = IndexMap::identity(&dims);
        map.coords[0] = Expr::symbol(0, 0, body.dims(stack)[0] - 1);
        let operands = [
            stack,
            body.reshape(value, &dims),
            body.splat(Scalar::bool(true), &dims),
            body.broadcast(iteration, &dims, &[]),
        ];
        body.results[slot] = body.push(
            Op::Scatter(Arc::new(Scatter { map, combiner: None, unique: true })),
            &operands,
            body.ty(stack).clone(),
        );
    }
    Loop { condition, body: dce(&body) }
}
