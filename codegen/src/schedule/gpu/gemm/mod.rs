//! GEMMs on NVIDIA's tensor cores, with any element-wise work before and after.
//!
//! A block keeps a tile of accumulators in registers. The loop over K is software-pipelined: while the tensor cores
//! multiply the tiles of one step, the threads compute those of the next and start copies for later ones.

mod epilogue;
mod feed;
mod shape;

use epilogue::Epilogue;
use feed::{Carver, Feed};
use shape::Gemm;
use shape::{Origin, TILE_K};
pub use shape::{Tiling, candidates};
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::{Left, Matrix, Mma};
use xlac_ir::lir::{Builder, Memory, Stmt, Var};
use xlac_ir::scalar::Scalar;

use super::mma::{WARPGROUP_ROWS, variables, warpgroup};
use super::reduce::{Partials, finish};
use super::traffic::Traffic;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Accumulator, Cascade, Evaluator, Indexing, variable};
use crate::schedule::common::phase::{Context, Phase};
use xlac_ir::kernel::Nest;

pub fn phases<'a>(nest: &'a Nest, tiling: Tiling, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let gemm = Gemm::new(&Traffic::new(nest, context), tiling);
    let results = epilogue::results(&gemm);
    let partials =
        (gemm.split_k > 1).then(|| Partials::new(context, nest, vec![gemm.sum], gemm.split_k, results.points()));
    let merge = partials
        .clone()
        .map(|partials| finish(nest, results, tiling.finishers, vec![partials], nest.stores.iter().collect()));
    let resident_blocks = gemm.resident_blocks as u32;
    let product = Phase::new(gemm.blocks(), gemm.threads() as u32, move |b, places, block| {
        let (evaluator, origin) = (Evaluator::new(nest, places), gemm.origin(&block));
        let memory = b.shared(gemm.shared_bytes());
        let accumulators = Block::new(b, &gemm, &origin, &evaluator, memory).run(b);
        let epilogue = Epilogue::stage(b, &gemm, &origin, memory, &accumulators);
        match &partials {
            Some(partials) => epilogue.leave(b, partials),
            None => epilogue.store(b, &evaluator),
        }
    });
    [Phase { resident_blocks, ..product }].into_iter().chain(merge).collect()
}

struct Block<'a> {
    gemm: &'a Gemm<'a>,
    feeds: [Feed<'a>; 2],
    warpgroup: Expr,
    accumulators: Vec<Var>,
}

fn clear(b: &mut Builder, matrix: &[Var]) {
    for &var in matrix {
        let zero = b.constant(Scalar::zero(b.program.vars[var.index()].dtype), 1);
        b.set(var, zero);
    }
}

impl<'a> Block<'a> {
    fn new(b: &mut Builder, gemm: &'a Gemm, origin: &'a Origin, evaluator: &'a Evaluator, memory: Memory) -> Self {
        let mut carver = Carver { memory, used_bytes: 0 };
        let feeds = [0, 1].map(|side| Feed::new(gemm, origin, evaluator, side, &mut carver));
        Self {
            gemm,
            feeds,
            warpgroup: warpgroup(b),
            accumulators: variables(b, DType::F32, gemm.operands[1].count / 2),
        }
    }

    /// Gives the thread's accumulators, once no thread needs shared memory.
    fn run(&self, b: &mut Builder) -> Vec<Var> {
        self.computed().for_each(|feed| feed.fetch(b, &0.into()));
        b.stmt(Stmt::Matrix(Matrix::CommitCopies));
        (0..self.gemm.stages).for_each(|step| self.fetch(b, &step.into()));
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.gemm.stages as u32)));
        self.compute(b, &0.into());
        let accumulators = match self.gemm.has_totals() {
            true => self.sum_in_runs(b),
            false => {
                self.sum(b, &0.into(), self.gemm.steps());
                self.accumulators.clone()
            }
        };
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(0)));
        b.stmt(Stmt::Barrier);
        accumulators
    }

    /// Flushes the f32 accumulators to totals after each run of K. Int8 products are flushed to i32 before they can
    /// exceed 2^24, and floats before their rounding error can grow.
    fn sum_in_runs(&self, b: &mut Builder) -> Vec<Var> {
        let Gemm { nest, sum, run_steps, .. } = self.gemm;
        let (dtype, runs) = (nest.node(sum.node).dtype, ceil_div(self.gemm.steps(), *run_steps));
        let counter = if dtype.is_float() { Cascade::of_subtotals(runs) } else { Cascade::default() }.start(b);
        let zero = b.constant(Scalar::zero(dtype), 1);
        let totals: Vec<_> = self.accumulators.iter().map(|_| counter.accumulator(b, sum.combiner, &[zero])).collect();
        b.repeat(runs, |b, run| {
            self.sum(b, &(run * *run_steps), *run_steps);
            for (total, &sum) in totals.iter().zip(&self.accumulators) {
                let sum = b.get(sum);
                let sum = if dtype.is_float() { sum } else { b.convert(sum, DType::I32) };
                let sum = b.convert(sum, dtype);
                total.add(b, &[sum]);
            }
            counter.step(b, &totals);
        });
        let result = |total: &Accumulator| {
            let total = total.total(b)[0];
            b.var(total)
        };
        totals.iter().map(result).collect()
    }

    /// Sums up to `count` steps from `first` on.
    fn sum(&self, b: &mut Builder, first: &Expr, count: i64) {
        clear(b, &self.accumulators);
        let (start, end) = (b.index(first), b.index(&(first.clone() + count)));
        let end = b.least(end, self.gemm.steps());
        b.for_range(start, end, 1, |b, number| self.step(b, &variable(number, self.gemm.steps())));
        b.stmt(Stmt::Matrix(Matrix::AwaitMma(self.accumulators.clone())));
    }

    /// After the barrier the step's tiles are whole, and those of the step before the last are free. One warpgroup
    /// computes before it multiplies and the other afterwards, so that they take turns at the matrix units.
    fn step(&self, b: &mut Builder, step: &Expr) {
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.gemm.stages as u32 - 1)));
        b.stmt(Stmt::Barrier);
        let prepare = |b: &mut Builder, turn: Guard| {
            if !turn.is_never() {
                let turn = b.holds(&turn);
                b.masked(turn, |b| {
                    self.fetch(b, &(step.clone() + self.gemm.stages));
                    self.compute(b, &(step.clone() + 1));
                });
            }
        };
        let turns = [1, 0].map(|warpgroup| Guard::within(&(self.warpgroup.clone() - warpgroup), 1));
        let [early, late] = turns;
        prepare(b, early);
        self.multiply(b, step);
        prepare(b, late);
        b.stmt(Stmt::Matrix(Matrix::AwaitEarlierMma));
    }

    fn computed(&self) -> impl Iterator<Item = &Feed<'a>> {
        self.feeds.iter().filter(|feed| feed.operand().computed)
    }

    fn compute(&self, b: &mut Builder, step: &Expr) {
        self.computed().for_each(|feed| feed.compute(b, step));
    }

    /// Starts a batch of the copies that are used in a `step`: to multiply, or to compute the next tiles from.
    fn fetch(&self, b: &mut Builder, step: &Expr) {
        self.feeds.iter().for_each(|feed| feed.fetch(b, &(step.clone() + i64::from(feed.operand().computed))));
        b.stmt(Stmt::Matrix(Matrix::CommitCopies));
    }

    fn multiply(&self, b: &mut Builder, step: &Expr) {
        let [left, right] = &self.feeds;
        // A warpgroup's part is its rows of the one panel, or the panel of its columns.
        let own = left.tiles.tile(b, step, self.warpgroup.clone() * WARPGROUP_ROWS);
        let product = Mma {
            dtypes: [self.gemm.dtype; 2],
            accumulators: self.accumulators.clone(),
            accumulate: true,
            left: if left.operand().k_major { Left::Shared(own) } else { Left::Transposed(own) },
            right: right.tiles.tile(b, step, 0.into()),
            transposed: right.operand().k_major,
            k: TILE_K,
        };
        b.stmt(Stmt::Matrix(Matrix::Multiply(vec![product])));
    }
}
