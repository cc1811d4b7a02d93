//! Folds the comparisons that the range of a loop's counter decides.
//!
//! JAX wraps each index around in case it is negative, and masks each update in case it is out of bounds. Without those,
//! `x.at[i].set(v)` is a plain update of a slice, which other passes know.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Loop, Node, Op, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use crate::analysis::induction::{step, trip_count};
use crate::analysis::operands::{ViewOperands, as_splat};
use crate::rewrite::{one, try_map_regions, try_rebuild};

/// The least and the greatest element of a tensor of integers, or of `Bool`s as 0 and 1.
type Range = (i128, i128);

/// Nothing if no comparison is decided. The result needs simplifying.
pub fn fold(graph: &Graph) -> Option<Graph> {
    fold_within(graph, &[], false)
}

fn fold_within(graph: &Graph, parameters: &[Option<Range>], is_in_loop: bool) -> Option<Graph> {
    if !is_in_loop && !graph.nodes().iter().any(|node| matches!(node.op, Op::While(_) | Op::Case(_))) {
        return None;
    }
    let ranges = ranges(graph, parameters);
    try_rebuild(graph, |out, node, operands| {
        let mut known: Vec<_> = node.operands.iter().map(|operand| ranges[operand.index()]).collect();
        let op = match &node.op {
            Op::Map(ScalarOp::Compare(_)) if is_in_loop => {
                let (holds, _) = ranges[node.results[0].index()].filter(|(least, greatest)| least == greatest)?;
                return Some(one(out.splat(Scalar::bool(holds == 1), graph.dims(node.results[0]))));
            }
            Op::While(inner) => {
                let trips = trip_count(graph, inner, &node.operands);
                (0..node.results.len())
                    .for_each(|slot| known[slot] = counter(graph, inner, slot, node.operands[slot], trips));
                let body = fold_within(&inner.body, &known, true)?;
                Op::While(Arc::new(Loop { condition: inner.condition.clone(), body }))
            }
            op => try_map_regions(op, |branch| fold_within(branch, &known[1..], is_in_loop))?,
        };
        Some(out.add(op, operands, graph.types(&node.results)))
    })
}

/// The range of a `slot` of the state in the loop's body, if it is a counter.
fn counter(graph: &Graph, inner: &Loop, slot: usize, start: Value, trips: Option<i64>) -> Option<Range> {
    let (step, first) = (step(inner, slot)?.to_int(), as_splat(graph, start)?.to_int());
    let last = first + step * i128::from(trips? - 1);
    Some((first.min(last), first.max(last)))
}

fn ranges(graph: &Graph, parameters: &[Option<Range>]) -> Vec<Option<Range>> {
    let mut ranges = vec![None; graph.value_count()];
    for node in graph.nodes() {
        let &[result] = &node.results[..] else { continue };
        let all = match graph.dtype(result) {
            DType::Bool => (0, 1),
            dtype if dtype.is_integer() => dtype.integer_range(),
            _ => continue,
        };
        // What leaves the type's range wraps around.
        let range = of_node(graph, node, parameters, &ranges).filter(|range| all.0 <= range.0 && range.1 <= all.1);
        ranges[result.index()] = range.or(Some(all));
    }
    ranges
}

fn of_node(graph: &Graph, node: &Node, parameters: &[Option<Range>], ranges: &[Option<Range>]) -> Option<Range> {
    let operand = |number: usize| ranges[node.operands[number].index()];
    match &node.op {
        Op::Parameter(number) => *parameters.get(*number as usize)?,
        Op::Splat(value) => Some((value.to_int(), value.to_int())),
        Op::Iota(dim) => Some((0, (graph.dims(node.results[0])[*dim] - 1).max(0).into())),
        Op::View(map) if ViewOperands::of(map, &node.operands).otherwise.is_none() => operand(0),
        Op::Map(ScalarOp::Convert) if graph.dtype(node.results[0]) != DType::Bool => operand(0),
        Op::Map(ScalarOp::Select) => match (operand(0)?, operand(1)?, operand(2)?) {
            ((1, 1), chosen, _) | ((0, 0), _, chosen) => Some(chosen),
            (_, a, b) => Some((a.0.min(b.0), a.1.max(b.1))),
        },
        Op::Map(op) if node.operands.len() == 2 => of_binary(*op, operand(0)?, operand(1)?),
        _ => None,
    }
}

fn of_binary(op: ScalarOp, a: Range, b: Range) -> Option<Range> {
    let (low, high) = (a.0 - b.1, a.1 - b.0);
    let are_bits = a.0.min(b.0) >= 0 && a.1.max(b.1) <= 1;
    let (is_natural, is_divisor) = (a.0 >= 0 && b.0 >= 0, a.0 >= 0 && b.0 > 0);
    Some(match op {
        ScalarOp::Add => (a.0 + b.0, a.1 + b.1),
        ScalarOp::Sub => (low, high),
        ScalarOp::Mul if is_natural => (a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?),
        ScalarOp::Div if is_divisor => (a.0 / b.1, a.1 / b.0),
        ScalarOp::Rem if is_divisor => (0, a.1.min(b.1 - 1)),
        ScalarOp::Min => (a.0.min(b.0), a.1.min(b.1)),
        ScalarOp::Max => (a.0.max(b.0), a.1.max(b.1)),
        ScalarOp::And if are_bits => (a.0 & b.0, a.1 & b.1),
        ScalarOp::Or if are_bits => (a.0 | b.0, a.1 | b.1),
        ScalarOp::Compare(how) => {
            let (always, ever) = match how {
                Comparison::Lt => (high < 0, low < 0),
                Comparison::Le => (high <= 0, low <= 0),
                Comparison::Gt => (low > 0, high > 0),
                Comparison::Ge => (low >= 0, high >= 0),
                Comparison::Eq => (low == 0 && high == 0, low <= 0 && 0 <= high),
                Comparison::Ne => (low > 0 || high < 0, low != 0 || high != 0),
            };
            (always.into(), ever.into())
        }
        _ => return None,
    })
}
