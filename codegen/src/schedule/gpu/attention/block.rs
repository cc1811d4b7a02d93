//! A block takes one tile of rows through its steps. All its threads copy and compute.
//!
//! Two warpgroups meet once in each step, but at different points of it, so that one works out its weights while the
//! other has the matrix units.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::{DType, Target};

use super::memory::Memory;
use super::steps::Steps;
use super::tiling::Tiling;
use super::warpgroup::Warpgroup;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::Site;
use crate::schedule::common::evaluate::{Indexing, Place, thread, variable};
use crate::schedule::common::phase::Phase;
use crate::schedule::gpu::mma::{WARP, WARPGROUP_ROWS, any_in_warp};
use crate::schedule::gpu::queue::emit;

pub fn phase<'a>(tiling: Tiling<'a>, target: &Target) -> Phase<'a> {
    let (blocks, threads, resident_blocks) = (tiling.blocks(), tiling.threads() as u32, tiling.resident_blocks as u32);
    // In decoding all blocks run at once, and their time is mostly the wait for their first copies.
    // An index is not known until earlier launches have ended.
    let prefetches = (target.tile_pipelines && target.dependent_launch && tiling.attention.indices.is_empty())
        && blocks <= i64::from(target.cores * resident_blocks);
    let body = move |b: &mut Builder, places: &[Place], block: Expr| {
        let (tiling, memory) = (&tiling, &Memory::new(b, &tiling, places));
        let site = Site::new(b, tiling.attention, places, tiling.origin(&block));
        if prefetches {
            memory.prefetch(b, &site);
            b.program.dependent_launch = true;
            emit(b, Pipeline::AwaitEarlierLaunches);
        }
        memory.fetch_rows(b, &site);
        let own = Warpgroup::new(b, tiling, memory, site.clone());
        Block { tiling, memory, site, own }.run(b);
    };
    Phase { resident_blocks, ..Phase::new(blocks, threads, body) }
}

struct Block<'a> {
    tiling: &'a Tiling<'a>,
    memory: &'a Memory<'a>,
    /// At the block's first row.
    site: Site<'a>,
    own: Warpgroup<'a>,
}

impl Block<'_> {
    fn run(&self, b: &mut Builder) {
        let all = Steps::all(b, self.tiling);
        let [needed, mut plain] = Steps::of_rows(b, self.tiling, &self.site, self.tiling.rows);
        // A step may be narrower than the block's rows, and so lie wholly outside the mask for one of two warpgroups.
        let (attention, mut own) = (self.site.attention, None);
        if attention.mask.is_some() && !attention.must_revisit() && self.tiling.columns < self.tiling.rows {
            let axis = attention.row_axis();
            let site = self.site.moved(axis, self.site.coords[axis].clone() + self.own.number.clone() * WARPGROUP_ROWS);
            let steps = Steps::of_rows(b, self.tiling, &site, WARPGROUP_ROWS);
            (own, plain) = (Some(steps[0].within(b, needed)), steps[1]);
        }
        let [first, end] = [needed.first, needed.end].map(|step| b.var(step));
        // Rows that give weight to dropped elements are rare, so the block simply starts again and leaves nothing out.
        let attempt = |b: &mut Builder| {
            let steps = Steps { first: b.get(first), end: b.get(end) };
            self.walk(b, steps, None, plain);
            let (again, is_partial) = (self.needs_dropped(b), steps.is_partial(b, self.tiling));
            (b.and(again, is_partial), ())
        };
        if attention.must_revisit() {
            b.while_loop(attempt, |b, ()| {
                b.set(first, all.first);
                b.set(end, all.end);
            });
        } else {
            self.walk(b, needed, own, plain);
        }
        self.own.finish(b);
    }

    /// Whether any row of the block gives weight to dropped elements.
    fn needs_dropped(&self, b: &mut Builder) -> Reg {
        let (thread, warps) = (thread(b), self.tiling.threads() / WARP);
        let (votes, any) = (Place::shared(b, DType::U32, warps), self.own.needs_dropped(b));
        let leads = b.holds(&Guard::within(&thread.modulo(WARP), 1));
        votes.store(b, &thread.floor_div(WARP), leads, any, 1);
        b.stmt(Stmt::Barrier);
        let vote = votes.load(b, &thread.modulo(warps), &Guard::default(), 1);
        let needs = b.unequal(vote, 0);
        any_in_warp(b, needs)
    }

    /// If the warpgroup has its `own` part of the `steps`, it only copies in the others.
    fn walk(&self, b: &mut Builder, steps: Steps, own: Option<Steps>, plain: Steps) {
        let (extra_stages, count) = (self.tiling.extra_stages, self.tiling.column_tiles());
        let fetch = |b: &mut Builder, late: Expr| {
            self.memory.fetch(b, &self.site, &(late.clone() + 1), Some(&late), steps.end);
        };
        let first = variable(steps.first, count + 1);
        self.memory.fetch(b, &self.site, &first, None, steps.end);
        (0..=extra_stages).for_each(|ahead| fetch(b, first.clone() + ahead));
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(extra_stages as u32 + 1)));
        b.stmt(Stmt::Barrier);
        let rows = self.own.rows(b);
        let idle = |b: &mut Builder, first: Reg, end: Reg| {
            b.for_range(first, end, 1, |b, step| {
                self.meet(b, 1);
                self.meet(b, 0);
                fetch(b, variable(step, count) + extra_stages + 1);
            });
        };
        own.into_iter().for_each(|own| idle(b, steps.first, own.first));
        self.own.walk(b, own.unwrap_or(steps), |b, extent| {
            let products = self.own.multiply(b, &rows, extent);
            self.meet(b, 1);
            let weights = self.own.weigh(b, extent, &products, plain);
            self.meet(b, 0);
            self.own.accumulate(b, extent, &weights, |b| fetch(b, extent.step.clone() + extra_stages + 1));
        });
        own.into_iter().for_each(|own| idle(b, own.end, steps.end));
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(0)));
        b.stmt(Stmt::Barrier);
    }

    /// The point of a step at which one `warpgroup` meets the other. By then both have finished the step's products and
    /// the outputs before, and afterwards they have what this step's outputs and the next products read.
    fn meet(&self, b: &mut Builder, warpgroup: i64) {
        let turn = Guard::within(&(self.own.number.clone() - warpgroup), 1);
        if !turn.is_never() {
            let turn = b.holds(&turn);
            b.masked(turn, |b| {
                b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.tiling.extra_stages as u32)));
                b.stmt(Stmt::Matrix(Matrix::Rendezvous));
            });
        }
    }
}
