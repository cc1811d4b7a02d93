//! The prologue: each block of a thin matmul computes the few rows of its right operand itself, as when they are a norm's
//! results. That spares a launch.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::matrix::{self, CHUNK, PANEL};
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Builder, Stmt};
use xlac_ir::scalar::Scalar;

use super::Block;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Point, lane, operands, thread};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::groups::ReductionGroups;
use crate::schedule::gpu::mma::WARP;
use crate::schedule::gpu::queue::emit;
use crate::schedule::gpu::reduce::{Passes, supply};

const LANES: u32 = CHUNK as u32;

pub struct Prologue<'a> {
    block: &'a Block<'a>,
    evaluator: Evaluator<'a>,
    /// The first is the consumers. The producer's warp starts a second, and only keeps them company at the barriers.
    groups: ReductionGroups,
    /// The thread's vectors of all of K, and those of the block's part of K with their places in that.
    whole: Vec<Point>,
    own: Vec<(Point, Expr)>,
}

impl<'a> Prologue<'a> {
    /// Starts the loads that need not wait for earlier launches.
    pub fn start(b: &mut Builder, block: &'a Block) -> Option<Self> {
        let (tiled, nest) = (block.tiled, block.tiled.gemm.prologue?);
        let (evaluator, k) = (Evaluator::new(nest, block.walk.evaluator.places), Space::of(nest, nest.inner_axes()));
        let groups = ReductionGroups { count: 2, size: tiled.consumer_threads(), interleaved: false, warp: WARP };
        let member = &groups.member(b);
        let vectors = |length: i64| {
            (0..ceil_div(length, groups.size * CHUNK)).map(move |turn| (member.clone() + turn * groups.size) * CHUNK)
        };
        let point = |first: Expr| {
            let mut coords = vec![Expr::default(); nest.extents.len()];
            k.place(&(first + lane(LANES)), &mut coords);
            Point::new(coords, LANES)
        };
        let (whole, first) = (vectors(k.points()).map(point).collect(), block.walk.part_of_k() * tiled.block_k());
        let mut own = Vec::from_iter(vectors(tiled.block_k()).map(|at| (point(first.clone() + at.clone()), at)));

        let is_settled = |&id: &NodeId| match &nest.node(id).op {
            op @ Op::Load { buffer, .. } => {
                evaluator.places[buffer.index()].settled && !op.exprs().iter().any(|expr| expr.has_symbols())
            }
            _ => false,
        };
        let settled = Vec::from_iter((0..nest.nodes.len()).map(NodeId::new).filter(is_settled));
        own.iter_mut().for_each(|(point, _)| evaluator.load_ahead(b, point, &settled));
        Some(Self { block, evaluator, groups, whole, own })
    }

    /// The whole block takes part, and may then multiply.
    pub fn run(mut self, b: &mut Builder) {
        let (evaluator, results) = (&self.evaluator, operands(&self.evaluator.nest.stores));
        self.own.iter_mut().for_each(|(point, _)| evaluator.load_ahead(b, point, &results));
        for pass in Passes::new(evaluator.nest).passes {
            self.whole.iter_mut().for_each(|point| evaluator.load_ahead(b, point, &pass.roots()));
            let partials = pass.reductions.iter().map(|sum| {
                let start = sum.start(b, evaluator, &mut self.whole[0], LANES);
                let lanes = self.whole.iter_mut().fold(start, |partial, point| sum.add(b, evaluator, point, &partial));
                sum.across_lanes(b, &lanes)
            });
            let partials = partials.collect();
            let totals = self.groups.merge(b, &pass.reductions, partials);
            let points = self.whole.iter_mut().chain(self.own.iter_mut().map(|(point, _)| point));
            points.for_each(|point| supply(point, &pass.reductions, &totals));
        }
        self.store(b, &results);
        emit(b, Pipeline::PublishTiles);
        b.stmt(Stmt::Barrier);
    }

    /// Lays out the `results`, one for each row, as [`Tiled::prologue_layout`](super::tiling::Tiled::prologue_layout) says.
    fn store(mut self, b: &mut Builder, results: &[NodeId]) {
        let Block { tiled, memory, .. } = self.block;
        let (layout, start, rows) = (tiled.prologue_layout(), tiled.prologue_offset().into(), results.len() as i64);
        let (place, zero) = (layout.place(b, *memory), b.constant(Scalar::zero(layout.dtype), 1));
        let store = |b: &mut Builder, row: Expr, column: Expr, exists: &Guard, value| {
            let (position, exists) = (layout.position(b, &start, &row, &column), b.holds(exists));
            place.store(b, &(position + lane(LANES)), exists, value, LANES);
        };
        for (point, at) in &mut self.own {
            let exists = Guard::within(&self.groups.group(b), 1).and(&Guard::within(at, tiled.block_k()));
            for (row, value) in (0..).zip(self.evaluator.values(b, point, results)) {
                let inside = self.evaluator.inside(b, point, self.evaluator.nest.inner_axes());
                let value = inside.map_or(value, |inside| b.select(inside, value, zero));
                store(b, at.floor_div(PANEL) * rows + row, at.modulo(PANEL), &exists, value);
            }
        }
        let (used, at) = (tiled.block_k() / PANEL * rows, thread(b) * CHUNK);
        store(b, at.floor_div(PANEL) + used, at.modulo(PANEL), &Guard::within(&at, (layout.rows - used) * PANEL), zero);
    }
}

/// The right operand of the step that starts at `k` of the block's part, from a `column` on.
pub fn tile(b: &mut Builder, block: &Block, k: &Expr, column: i64) -> matrix::Tile {
    let (tiled, rows) = (block.tiled, block.tiled.gemm.sides[1].free.points());
    let offset = b.index(&(k.clone() * rows + tiled.prologue_offset() / 2));
    matrix::Tile { memory: block.memory, offset, rows, column }
}
