//! Finds the counters of a loop, and from them how often it runs.

use xlac_ir::graph::{Graph, Loop, Op, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use crate::analysis::operands::as_splat;

/// What each iteration adds to this slot of the state, if that is a constant integer.
pub fn step(inner: &Loop, slot: usize) -> Option<Scalar> {
    let body = &inner.body;
    let (node, counter) = (body.definition(*body.results.get(slot)?), body.parameters()[slot]);
    let dtype = body.dtype(counter);
    match (&node.op, &node.operands[..]) {
        _ if !dtype.is_integer() => None,
        (Op::Map(ScalarOp::Add), &[a, b]) if a == counter || b == counter => {
            as_splat(body, if a == counter { b } else { a })
        }
        (Op::Map(ScalarOp::Sub), &[a, b]) if a == counter => {
            Some(Scalar::from_int(dtype, -as_splat(body, b)?.to_int()))
        }
        _ => None,
    }
}

/// How often a loop of `graph` runs, if constants settle that and its counter does not wrap around.
pub fn trip_count(graph: &Graph, inner: &Loop, operands: &[Value]) -> Option<i64> {
    let condition = &inner.condition;
    let test = condition.definition(condition.results[0]);
    let (how, counter, limit) = match (&test.op, &test.operands[..]) {
        _ if condition.has_effects() => return None,
        (Op::Splat(holds), _) if !holds.is_true() => return Some(0),
        (&Op::Map(ScalarOp::Compare(how)), &[a, b]) if as_splat(condition, a).is_some() => (how.mirrored(), b, a),
        (&Op::Map(ScalarOp::Compare(how)), &[a, b]) => (how, a, b),
        _ => return None,
    };
    let Op::Parameter(slot) = condition.definition(counter).op else { return None };
    let step = step(inner, slot as usize)?;
    let (start, limit) = (as_splat(graph, operands[slot as usize])?.to_int(), as_splat(condition, limit)?.to_int());
    let (distance, pace) = match how {
        Comparison::Lt => (limit - start, step.to_int()),
        Comparison::Le => (limit - start + 1, step.to_int()),
        Comparison::Gt => (start - limit, -step.to_int()),
        Comparison::Ge => (start - limit + 1, -step.to_int()),
        Comparison::Eq | Comparison::Ne => return None,
    };
    let count = (pace > 0).then(|| (distance.max(0) + pace - 1) / pace)?;
    let (least, greatest) = step.dtype().integer_range();
    let in_range = (least..=greatest).contains(&(start + count * step.to_int()));
    i32::try_from(count).ok().filter(|_| in_range).map(i64::from)
}

/// Whether a counter ends a loop, if nothing else does sooner.
pub fn is_bounded(inner: &Loop) -> bool {
    let (condition, mut tests) = (&inner.condition, inner.condition.results.clone());
    while let Some(test) = tests.pop().map(|test| condition.definition(test)) {
        match (&test.op, &test.operands[..]) {
            (Op::Map(ScalarOp::And), both) => tests.extend(both),
            (Op::Map(ScalarOp::Compare(Comparison::Lt)), &[counter, limit]) if as_splat(condition, limit).is_some() => {
                if let Op::Parameter(slot) = condition.definition(counter).op
                    && step(inner, slot as usize).is_some_and(|step| step.to_int() == 1)
                {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}
