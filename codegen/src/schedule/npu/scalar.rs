//! Nests that only the scalar units run: loops, scans, sorts, and scatters that combine.

use xlac_ir::index::Expr;
use xlac_ir::kernel::{Nest, NodeId, Op};
use xlac_ir::lir::Builder;

use crate::schedule::common::evaluate::{Cascade, Evaluator, Indexing, Point};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::space::Space;

/// The cores take the rows in turn.
fn each_row<'a>(nest: &'a Nest, cores: i64, work: impl Fn(&mut Builder, &Evaluator, Point) + 'a) -> Phase<'a> {
    let rows = Space::of(nest, nest.outer_axes());
    let blocks = rows.points().min(cores);
    Phase::new(blocks, 1, move |b, places, block| {
        let mut evaluator = Evaluator::new(nest, places);
        evaluator.concurrent = false;
        b.stride(&block, rows.points(), blocks, |b, row| {
            let mut coords = vec![Expr::from(0); nest.extents.len()];
            rows.place(&row, &mut coords);
            work(b, &evaluator, Point::new(coords, 1));
        });
    })
}

pub fn point_by_point(nest: &Nest, cores: i64) -> Phase<'_> {
    each_row(nest, cores, |b, evaluator, point| evaluator.run(b, &mut [point], &nest.stores))
}

pub fn scan(nest: &Nest, cores: i64) -> Phase<'_> {
    each_row(nest, cores, |b, evaluator, mut row| {
        let scans = nest.nodes.iter().enumerate().filter_map(|(id, node)| match &node.op {
            Op::Scan { reverse, combiner, inputs, inits } => Some((NodeId::new(id), *reverse, combiner, inputs, inits)),
            _ => None,
        });
        for (node, reverse, combiner, inputs, inits) in scans {
            let length = nest.points(nest.inner_axes());
            let (counter, inits) =
                (Cascade::of([&**combiner], length, 1).start(b), evaluator.values(b, &mut row, inits));
            let carry = counter.accumulator(b, combiner, &inits);
            b.repeat(length, |b, step| {
                let mut coords = row.coords.clone();
                coords[nest.outer..].fill(if reverse { -step + (length - 1) } else { step });
                let mut point = evaluator.moved(&row, coords, 1);
                let (before, inputs) = (carry.get(b), evaluator.values(b, &mut point, inputs));
                let recent = b.call(combiner, &[&before[..], &inputs].concat());
                carry.set(b, &recent);
                point.set_results(node, &carry.total_with(b, &recent));
                evaluator.run(b, &mut [point], &nest.stores);
                counter.step(b, [&carry]);
            });
        }
    })
}

/// For blocks that read back what they write: a scalar unit's cache does not see another's.
pub fn on_one_core(phase: Phase<'_>) -> Phase<'_> {
    Phase::new(1, 1, move |b, places, _| b.repeat(phase.blocks, |b, block| (phase.body)(b, places, block)))
}
