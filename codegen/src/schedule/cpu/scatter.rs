//! A scatter of many updates into a small target, such as a histogram or a sum by segments.
//!
//! Each block combines its share of the updates into a copy of its own, and the copies are merged in a fixed order.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{BufferId, Form, Nest, NestBuilder, NodeId, Op, Store, Write};

use super::block::{origin, timed, with_place};
use super::estimate::Estimator;
use super::map;
use super::walk::{Grid, Walk};
use crate::schedule::common::arithmetic::{ceil_div, power_below};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::phase::{Context, Phase};
use std::fmt;
use xlac_ir::kernel::Kernel;

const MAX_COPIES: i64 = 8;
/// The fewest updates for each element of a copy that repay clearing and merging it.
const UPDATES_PER_ELEMENT: i64 = 4;
/// The least work that repays two more launches, and compiling them.
const MIN_NS: i64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// Each block has a copy of the target.
    walk: Walk,
    grid: Grid,
    serial_ns: i64,
}

impl fmt::Display for Scatter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scatter into copies blocks={} over={}", self.grid.blocks(), self.walk.describe(&self.grid))
    }
}

impl Scatter {
    /// Nothing if the nest is some other map, or if copies give it no more blocks than the `plain_blocks` that it has
    /// without.
    pub fn candidate(estimator: &Estimator, kernel: &Kernel, plain_blocks: i64) -> Option<Candidate<Self>> {
        let nest = estimator.nest;
        let [store @ Store { write: Write::Combine { combiner, unique: false }, .. }] = &nest.stores[..] else {
            return None;
        };
        let (target, choice) = (kernel.buffers[store.buffers[0].index()], estimator.choose(0..nest.outer, false));
        let is_simple =
            nest.form == Form::Map && combiner.identity().is_some() && target.dtype.arithmetic() == target.dtype;
        let affordable = nest.points(!0) / (UPDATES_PER_ELEMENT * target.elements.max(1));
        let walk =
            Walk::new(nest, 0..nest.outer, choice.axis, choice.lanes).specialised(nest, &mut estimator.copies(1));
        let grid = Grid::new(&walk, power_below(affordable.min(MAX_COPIES)), |_| 1);
        let blocks = grid.blocks();
        let merging = 2.0 * (blocks * target.elements) as f64 / f64::from(estimator.native_lanes());
        let work = WorkEstimate { launches: 3, blocks, shared_instructions: merging, ..choice.work };
        (is_simple && choice.serial_ns >= MIN_NS && blocks > plain_blocks)
            .then(|| Candidate::new(Self { walk, grid, serial_ns: choice.serial_ns }, &work, estimator.target))
    }

    pub fn phases<'a>(&'a self, nest: &Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        let (Self { walk, grid, serial_ns }, store) = (self, &nest.stores[0]);
        let Write::Combine { combiner, .. } = &store.write else { unreachable!("the schedule is of this nest") };
        let (op, identity) = combiner.as_binary().zip(combiner.identity()).expect("the schedule is of this nest");
        let (target, copies, line) =
            (context.places[store.buffers[0].index()], grid.blocks(), context.target.line_bytes.into());
        // Whole cache lines, so that two blocks never write to one.
        let (buffer, pitch) = (BufferId::new(context.places.len()), ceil_div(target.elements, line) * line);
        let place = context.reserve(target.dtype, copies * pitch);
        let clear = along(copies * pitch, |b, at| Store::new(buffer, at, b.constant(identity)));

        // One more axis, which no loop walks, names the block's copy.
        let mut spread =
            Nest { extents: [&nest.extents[..], &[copies]].concat(), outer: nest.outer + 1, ..nest.clone() };
        spread.stores[0].buffers[0] = buffer;
        spread.stores[0].offset = store.offset.clone() + Expr::axis(nest.outer as u32, copies) * pitch;
        let spread = timed(copies, *serial_ns, move |b, places, block| {
            let evaluator = map::evaluator(&spread, places);
            let (origin, shares) = (origin(b, &evaluator), grid.shares(b, &block));
            walk.run(b, &shares, &[&origin.coords[1..], &[block]].concat(), &mut |b, coords| {
                evaluator.run(b, &mut [evaluator.moved(&origin, coords, walk.lanes())], &spread.stores);
            });
        });

        let merge = along(target.elements, |b, at| {
            let load = |copy: i64| {
                b.push(Op::Load { buffer, offset: at.clone() + copy * pitch, guard: Guard::default() }, target.dtype)
            };
            let parts: Vec<NodeId> = (0..copies).map(load).collect();
            let total = parts[1..].iter().fold(parts[0], |total, &part| b.map(op, &[total, part], target.dtype));
            Store {
                write: Write::Combine { combiner: combiner.clone(), unique: true },
                ..Store::new(store.buffers[0], at, total)
            }
        });
        let phases = [map::helper(clear, context.target), spread, map::helper(merge, context.target)];
        phases.into_iter().map(|phase| with_place(phase, place)).collect()
    }
}

/// A map over `count` points, with one store.
fn along(count: i64, store: impl FnOnce(&mut NestBuilder, Expr) -> Store) -> Nest {
    let (mut builder, extents) = (NestBuilder::default(), Vec::from_iter((count > 1).then_some(count)));
    let stores = vec![store(&mut builder, Expr::axis(0, count))];
    Nest { outer: extents.len(), extents, form: Form::Map, nodes: builder.finish(), stores }
}
