//! Flash attention on tensor cores. Each warp owns 16 rows, whose sums stay in its registers, and the block copies the
//! columns' vectors into shared memory a few steps ahead.
//!
//! A step multiplies the scores (Q K^T), turns them into weights, and adds the weighted values (P V). The block's two
//! warpgroups meet once in each step, but at different points of it, so that one warpgroup works out its weights while
//! the other has the matrix units.

mod level;
mod memory;
mod mfma;
mod tiling;
mod weights;

use level::Level;
use memory::{Memory, places};
use tiling::Tiling;
pub use tiling::{Tile, candidates};
use weights::{Row, Step};
use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::attention::Attention;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::{Left, Matrix, Mma, WARP_ROWS};
use xlac_ir::lir::{Builder, Inst, Reg, Shuffle, Stmt, Type, Var};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::mma::{QUAD, WARP, WARPGROUP_ROWS, pair, pair_position, variables, warpgroup};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::attention::{Accuracy, Site, float};
use crate::schedule::common::evaluate::{Cascade, Indexing, Place, variable};
use crate::schedule::common::phase::Phase;

pub fn phase<'a>(attention: &'a Attention, tile: Tile, target: &Target) -> Phase<'a> {
    let tiling = Tiling::new(attention, tile, target);
    if !target.has_mma() {
        return mfma::phase(tiling);
    }
    let (blocks, threads, resident_blocks) = (tiling.blocks(), tiling.threads() as u32, tiling.resident_blocks as u32);
    let body = move |b: &mut Builder, places: &[Place], block: Expr| {
        let site = Site { attention, places, coords: tiling.origin(&block), lanes: 1 };
        Block::new(b, &tiling, site).run(b);
    };
    Phase { resident_blocks, ..Phase::new(blocks, threads, body) }
}

/// The steps from `first` and before `end`.
#[derive(Clone, Copy)]
struct Steps {
    first: Reg,
    end: Reg,
}

struct Block<'a> {
    tiling: &'a Tiling<'a>,
    /// At the block's first row.
    site: Site<'a>,
    memory: Memory<'a>,
    rows: [Row<'a>; 2],
    /// The thread's warpgroup.
    warpgroup: Expr,
    /// For each output, its accumulators.
    sums: Vec<Vec<Var>>,
}

impl<'a> Block<'a> {
    fn new(b: &mut Builder, tiling: &'a Tiling<'a>, site: Site<'a>) -> Self {
        let (memory, axis) = (Memory::new(b, tiling, site.clone()), site.attention.row_axis());
        memory.fetch_rows(b);
        let rows = [0, 1].map(|number| {
            let row = site.coords[axis].clone() + pair_position(b, number).0;
            Row::new(b, site.moved(axis, row))
        });
        let warpgroup = warpgroup(b);
        let sums = site.attention.outputs.iter().map(|output| variables(b, DType::F32, output.values.padded() / 2));
        Self { tiling, memory, rows, warpgroup, sums: sums.collect(), site }
    }

    fn run(&self, b: &mut Builder) {
        let (attention, all) = (self.site.attention, Steps { first: b.i32(0), end: b.i32(self.tiling.column_tiles()) });
        let (needed, plain) = self.steps(b, all);
        let [first, end] = [needed.first, needed.end].map(|step| b.var(step));
        // Rows that give weight to dropped elements are rare, so the block simply starts again and leaves nothing out.
        let attempt = |b: &mut Builder| {
            let steps = Steps { first: b.get(first), end: b.get(end) };
            self.walk(b, steps, plain);
            let (taken, again) = (b.sub(steps.end, steps.first), self.needs_dropped(b));
            let partial = b.below(taken, all.end);
            (b.and(again, partial), ())
        };
        if attention.must_revisit() {
            b.while_loop(attempt, |b, ()| {
                b.set(first, all.first);
                b.set(end, all.end);
            });
        } else {
            self.walk(b, needed, plain);
        }

        let leads = Guard::within(&variable(b.thread_id(), self.tiling.threads()).modulo(QUAD), 1);
        let scales = self.rows.each_ref().map(|row| {
            attention.softmax.as_ref()?;
            let (maximum, own) = (b.get(row.maximum), b.get(row.sum));
            let sum = b.across_group(ScalarOp::Add, own, QUAD);
            row.site.finish_softmax(b, maximum, sum, &leads)
        });
        for (output, sums) in attention.outputs.iter().zip(&self.sums) {
            let result = |number: usize| {
                let sum = pair(b, sums, number);
                scales[number % 2].map_or(sum, |scale| b.mul(sum, scale))
            };
            let pairs: Vec<Reg> = (0..sums.len() / 2).map(result).collect();
            self.memory.store(b, output, &pairs);
        }
    }

    /// The steps in which the mask keeps something, and those in which every element exists and is kept.
    fn steps(&self, b: &mut Builder, all: Steps) -> (Steps, Steps) {
        let (attention, columns) = (self.site.attention, self.tiling.columns);
        let (axis, length) = (attention.row_axis(), b.i32(attention.extents[attention.column_axis()]));
        let member = variable(b.thread_id(), self.tiling.threads()).modulo(WARP);
        let zero = all.first;
        let mut bounds =
            [(ScalarOp::Min, length), (ScalarOp::Max, zero), (ScalarOp::Max, zero), (ScalarOp::Min, length)];
        for first in (0..self.tiling.rows).step_by(WARP as usize) {
            let site = self.site.moved(axis, self.site.coords[axis].clone() + member.clone() + first);
            let Some([first, end, unbroken]) = site.kept_columns(b) else {
                return (all, Steps { first: zero, end: b.shift_right(length, i64::from(columns.ilog2())) });
            };
            let mut plain = b.select_all(unbroken, &[first, end], &[length, zero]);
            if let Some(exists) = b.holds(&site.within(axis)) {
                plain = b.select_all(exists, &plain, &[zero, length]);
            }
            for ((op, bound), value) in bounds.iter_mut().zip([first, end, plain[0], plain[1]]) {
                *bound = b.map(*op, &[*bound, value]);
            }
        }
        let [first, end, plain_first, plain_end] = bounds.map(|(op, bound)| {
            let bound = b.across_group(op, bound, WARP);
            let bound = b.shuffled(Shuffle::From, bound, 0);
            let rounded = b.add(bound, if op == ScalarOp::Max { columns - 1 } else { 0 });
            b.shift_right(rounded, i64::from(columns.ilog2()))
        });
        (Steps { first, end }, Steps { first: plain_first, end: plain_end })
    }

    /// Whether any row of the block gives weight to dropped elements.
    fn needs_dropped(&self, b: &mut Builder) -> Reg {
        let (thread, warps) = (variable(b.thread_id(), self.tiling.threads()), self.tiling.threads() / WARP);
        let votes = Place::shared(b, DType::U32, warps);
        let mut any = b.int(DType::U32, 0);
        for row in &self.rows {
            let maximum = b.get(row.maximum);
            if let Some(needs) = row.site.needs_dropped(b, maximum) {
                let ballot = b.inst(Inst::Ballot(needs), Type::scalar(DType::U32));
                any = b.or(any, ballot);
            }
        }
        let leads = b.holds(&Guard::within(&thread.modulo(WARP), 1));
        votes.store(b, &thread.floor_div(WARP), leads, any, 1);
        b.stmt(Stmt::Barrier);
        let vote = votes.load(b, &thread.modulo(warps), &Guard::default(), 1);
        let needs = b.unequal(vote, 0);
        let ballot = b.inst(Inst::Ballot(needs), Type::scalar(DType::U32));
        b.unequal(ballot, 0)
    }

    fn walk(&self, b: &mut Builder, steps: Steps, plain: Steps) {
        let (extra_stages, count) = (self.tiling.extra_stages, self.tiling.column_tiles());
        let first = variable(steps.first, count + 1);
        self.memory.fetch(b, &first, None, steps.end);
        for ahead in 0..=extra_stages {
            self.memory.fetch(b, &(first.clone() + ahead + 1), Some(&(first.clone() + ahead)), steps.end);
        }
        let (zero, lowest) = (float(b, 0.0), float(b, f64::NEG_INFINITY));
        self.sums.iter().flatten().chain(self.rows.iter().map(|row| &row.sum)).for_each(|&sum| b.set(sum, zero));
        self.rows.iter().for_each(|row| b.set(row.maximum, lowest));
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(extra_stages as u32 + 1)));
        b.stmt(Stmt::Barrier);
        // Weights are rounded to 11 bits or fewer, so the sums need no more accuracy than a 16-bit result does.
        let run = matrix_unit_run(self.site.attention.dtype, true) / self.tiling.columns;
        let counter = Cascade::with_period(count, run).start(b);
        let levels = self.levels(b, counter.cascade.levels());
        let carry = &mut |b: &mut Builder, level: usize| {
            levels[level]
                .iter()
                .zip(&levels[level + 1])
                .for_each(|(lower, upper)| lower.carry(b, upper, self.site.attention, Accuracy::Estimate));
        };
        b.for_range(steps.first, steps.end, 1, |b, number| {
            let step = variable(number, count);
            let products = self.multiply(b, &step);
            self.meet(b, 1);
            let (begun, unfinished) = (b.at_least(number, plain.first), b.below(number, plain.end));
            let is_plain = b.and(begun, unfinished);
            let weights = self.weigh(b, &step, &products, is_plain);
            self.meet(b, 0);
            self.accumulate(b, &step, &weights);
            self.memory.fetch(b, &(step.clone() + extra_stages + 2), Some(&(step + extra_stages + 1)), steps.end);
            b.stmt(Stmt::Matrix(Matrix::AwaitMma(self.sums.concat())));
            counter.step_with(b, carry);
        });
        counter.cascade.carry_all(b, carry);
        if let [lowest, .., top] = &levels[..] {
            for (&to, &from) in lowest.iter().zip(top).flat_map(|(lowest, top)| lowest.sums.iter().zip(&top.sums)) {
                let total = b.get(from);
                b.set(to, total);
            }
        }
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(0)));
        b.stmt(Stmt::Barrier);
    }

    /// The levels of the cascade for the thread's two rows. The lowest is the accumulators, and the others start empty.
    fn levels(&self, b: &mut Builder, count: usize) -> Vec<[Level; 2]> {
        let lowest = [0, 1].map(|half| {
            let outputs = self.sums.iter().flatten().enumerate().filter(|(number, _)| number / 2 % 2 == half);
            let sums = outputs.map(|(_, &var)| var).chain([self.rows[half].sum]).collect();
            Level { maximum: self.rows[half].maximum, sums }
        });
        let upper: Vec<_> = (1..count).map(|_| lowest.each_ref().map(|row| Level::empty(b, row.sums.len()))).collect();
        [lowest].into_iter().chain(upper).collect()
    }

    /// The point of a step at which one `warpgroup` meets the other. By then both have finished the step's products and
    /// the outputs before, and afterwards they have what this step's outputs and the next products read.
    fn meet(&self, b: &mut Builder, warpgroup: i64) {
        let turn = Guard::within(&(self.warpgroup.clone() - warpgroup), 1);
        if !turn.is_never() {
            let turn = b.holds(&turn);
            b.masked(turn, |b| {
                b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.tiling.extra_stages as u32)));
                b.stmt(Stmt::Matrix(Matrix::Rendezvous));
            });
        }
    }

    fn multiply(&self, b: &mut Builder, step: &Expr) -> Vec<Vec<Var>> {
        let attention = self.site.attention;
        let products = attention.products.iter().zip(&self.memory.rows).map(|([_, columns], rows)| Mma {
            dtypes: [attention.dtype; 2],
            accumulators: variables(b, DType::F32, self.tiling.columns / 2),
            accumulate: false,
            left: Left::Shared(rows.tile(b, &0.into(), self.warpgroup.clone() * WARPGROUP_ROWS)),
            right: self.memory.stream(columns, false).tile(b, step, 0.into()),
            transposed: true,
            k: ceil_div(columns.width * places(attention.dtype), WARP_ROWS) * WARP_ROWS,
        });
        let products: Vec<Mma> = products.collect();
        let sums: Vec<Vec<Var>> = products.iter().map(|product| product.accumulators.clone()).collect();
        b.stmt(Stmt::Matrix(Matrix::Multiply(products)));
        b.stmt(Stmt::Matrix(Matrix::AwaitMma(sums.concat())));
        sums
    }

    /// Gives the pairs of each output's weights, and rescales the sums to match them.
    fn weigh(&self, b: &mut Builder, number: &Expr, products: &[Vec<Var>], is_plain: Reg) -> Vec<Vec<Var>> {
        let Self { tiling, memory, rows, .. } = self;
        let attention = self.site.attention;
        let words = tiling.columns * places(attention.dtype) / 4;
        let weights: Vec<Vec<Var>> = self.sums.iter().map(|_| variables(b, DType::U32, words)).collect();
        let step = Step { tiling, memory, rows, number: number.clone(), products, weights: &weights };
        let whole = attention.extents[attention.column_axis()] % tiling.columns == 0;
        let kept = attention.mask.as_ref().map_or(&attention.formula, |mask| &mask.kept);
        if whole && attention.mask.is_none() {
            step.weigh(b, kept, true);
        } else {
            b.branch(is_plain, |b| step.weigh(b, kept, true), |b| step.weigh(b, &attention.formula, whole));
        }
        if attention.softmax.is_some() {
            let factors = rows.each_ref().map(|row| b.get(row.rescale));
            for (number, &var) in self.sums.iter().flatten().enumerate() {
                let sum = b.get(var);
                let sum = b.mul(sum, factors[number / 2 % 2]);
                b.set(var, sum);
            }
        }
        weights
    }

    fn accumulate(&self, b: &mut Builder, step: &Expr, weights: &[Vec<Var>]) {
        let attention = self.site.attention;
        let turned = attention.dtype == DType::F32;
        let products = attention.outputs.iter().zip(&self.sums).zip(weights).map(|((output, sums), weights)| Mma {
            dtypes: [attention.dtype; 2],
            accumulators: sums.clone(),
            accumulate: true,
            left: Left::Pairs(weights.iter().map(|&pair| b.get(pair)).collect()),
            right: self.memory.stream(&output.values, turned).tile(b, step, 0.into()),
            transposed: turned,
            k: self.tiling.columns * places(attention.dtype),
        });
        let products = products.collect();
        b.stmt(Stmt::Matrix(Matrix::Multiply(products)));
    }
}
