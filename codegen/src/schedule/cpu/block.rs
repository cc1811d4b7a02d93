//! Small helpers for the code of one block.

use xlac_ir::DType;
use xlac_ir::index::{Expr, delinearize};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::Builder;

use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point};
use crate::schedule::common::phase::Phase;

/// A phase that takes one core about `serial_ns`.
pub fn timed<'a>(blocks: i64, serial_ns: i64, body: impl Fn(&mut Builder, &[Place], Expr) + 'a) -> Phase<'a> {
    Phase { serial_ns, ..Phase::new(blocks, 1, body) }
}

/// Lets a phase name `place` as one more buffer.
pub fn with_place(phase: Phase, place: Place) -> Phase {
    let Phase { blocks, serial_ns, body, .. } = phase;
    timed(blocks, serial_ns, move |b, places, block| body(b, &[places, &[place]].concat(), block))
}

/// A new array that only this block sees.
pub fn scratch(b: &mut Builder, dtype: DType, elements: i64) -> Place {
    Place { strict: false, ..Place::shared(b, dtype, elements) }
}

/// The first point of a nest, with the loads done that no axis changes, so that they stay out of every loop.
pub fn origin(b: &mut Builder, evaluator: &Evaluator) -> Point {
    let nest = evaluator.nest;
    let is_fixed = |&id: &usize| {
        let op = &nest.nodes[id].op;
        matches!(op, Op::Load { .. }) && op.exprs().iter().all(|expr| expr.as_constant().is_some())
    };
    let loads: Vec<NodeId> = (0..nest.nodes.len()).filter(is_fixed).map(NodeId::new).collect();
    let mut point = Point::new(vec![0.into(); nest.extents.len()], 1);
    evaluator.values(b, &mut point, &loads);
    point
}

/// The digits of a scalar `number` in the given bases, each in a register of its own.
pub fn digits(b: &mut Builder, number: &Expr, bases: &[i64]) -> Vec<Expr> {
    let plain = |digit: Expr| if digit.is_affine() { digit } else { b.opaque(&digit, digit.bounds().1 + 1) };
    delinearize(number, bases).into_iter().map(plain).collect()
}
