//! Matrix products on matrix units, with any element-wise work before and after.
//!
//! A block keeps a tile of sums in registers. While the units multiply the tiles of one step, the threads compute
//! those of the next and start copies for later ones.

mod epilogue;
mod feed;
mod shape;

use epilogue::Epilogue;
use feed::{Carver, Feed};
pub use shape::Shape;
use shape::{DEPTH, Origin};
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::{Left, Matrix, Product};
use xlac_ir::lir::{Builder, Memory, Stmt, Var};
use xlac_ir::scalar::Scalar;

use super::heuristics::{Room, finishers};
use super::reduce::{Partials, finish};
use crate::schedule::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::evaluate::{Accumulator, Cascade, Evaluator, Indexing, variable};
use crate::schedule::phase::{Context, Phase};
use crate::schedule::tiles::{GROUP_ROWS, group, variables};

pub fn phases<'a>(shape: Shape<'a>, context: &mut Context, room: Room) -> Vec<Phase<'a>> {
    let (nest, results) = (shape.nest, epilogue::results(&shape));
    let partials =
        (shape.splits > 1).then(|| Partials::new(context, nest, vec![shape.sum], shape.splits, results.points()));
    let merge = partials.clone().map(|partials| {
        let teams = finishers(room, results.points(), shape.splits);
        finish(nest, results, teams, vec![partials], nest.stores.iter().collect())
    });
    let resident_blocks = shape.resident_blocks as u32;
    let product = Phase::new(shape.blocks(), shape.threads() as u32, move |b, places, block| {
        let (evaluator, origin) = (Evaluator::new(nest, places), shape.origin(&block));
        let memory = b.shared(shape.shared_bytes());
        let sums = Block::new(b, &shape, &origin, &evaluator, memory).run(b);
        let epilogue = Epilogue::stage(b, &shape, &origin, memory, &sums);
        match &partials {
            Some(partials) => epilogue.leave(b, partials),
            None => epilogue.store(b, &evaluator),
        }
    });
    [Phase { resident_blocks, ..product }].into_iter().chain(merge).collect()
}

struct Block<'a> {
    shape: &'a Shape<'a>,
    feeds: [Feed<'a>; 2],
    group: Expr,
    sums: Vec<Var>,
}

fn clear(b: &mut Builder, matrix: &[Var]) {
    for &var in matrix {
        let zero = b.constant(Scalar::zero(b.program.vars[var.index()].dtype), 1);
        b.set(var, zero);
    }
}

impl<'a> Block<'a> {
    fn new(b: &mut Builder, shape: &'a Shape, origin: &'a Origin, evaluator: &'a Evaluator, memory: Memory) -> Self {
        let mut carver = Carver { memory, used_bytes: 0 };
        let feeds = [0, 1].map(|side| Feed::new(b, shape, origin, evaluator, side, &mut carver));
        Self { shape, feeds, group: group(b), sums: variables(b, DType::F32, shape.factors[1].count / 2) }
    }

    /// Gives the thread's sums, once no thread needs shared memory.
    fn run(&self, b: &mut Builder) -> Vec<Var> {
        self.computed().for_each(|feed| feed.fetch(b, &0.into()));
        b.stmt(Stmt::Matrix(Matrix::CommitCopies));
        (0..self.shape.ahead).for_each(|step| self.fetch(b, &step.into()));
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.shape.ahead as u32)));
        self.compute(b, &0.into());
        let sums = match self.shape.has_totals() {
            true => self.sum_in_runs(b),
            false => {
                self.sum(b, &0.into(), self.shape.steps());
                self.sums.clone()
            }
        };
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(0)));
        b.stmt(Stmt::Barrier);
        sums
    }

    /// Adds the accumulators to totals after each run: before an f32 could lose a digit of an integer, or drift.
    fn sum_in_runs(&self, b: &mut Builder) -> Vec<Var> {
        let Shape { nest, sum, run_steps, .. } = self.shape;
        let (dtype, runs) = (nest.node(sum.node).dtype, ceil_div(self.shape.steps(), *run_steps));
        let counter = if dtype.is_float() { Cascade::of_subtotals(runs) } else { Cascade::default() }.start(b);
        let zero = b.constant(Scalar::zero(dtype), 1);
        let totals: Vec<_> = self.sums.iter().map(|_| counter.accumulator(b, sum.combiner, &[zero])).collect();
        b.repeat(runs, |b, run| {
            self.sum(b, &(run * *run_steps), *run_steps);
            for (total, &sum) in totals.iter().zip(&self.sums) {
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
        clear(b, &self.sums);
        let (start, end) = (b.index(first), b.index(&(first.clone() + count)));
        let end = b.least(end, self.shape.steps());
        b.for_range(start, end, 1, |b, number| self.step(b, &variable(number, self.shape.steps())));
        b.stmt(Stmt::Matrix(Matrix::AwaitProducts(self.sums.clone())));
    }

    /// After the barrier the step's tiles are whole, and those of the step before the last are free. One group
    /// computes before it multiplies and the other afterwards, so that they take turns at the matrix units.
    fn step(&self, b: &mut Builder, step: &Expr) {
        b.stmt(Stmt::Matrix(Matrix::AwaitCopies(self.shape.ahead as u32 - 1)));
        b.stmt(Stmt::Barrier);
        let prepare = |b: &mut Builder, turn: Guard| {
            if !turn.is_never() {
                let turn = b.holds(&turn);
                b.masked(turn, |b| {
                    self.fetch(b, &(step.clone() + self.shape.ahead));
                    self.compute(b, &(step.clone() + 1));
                });
            }
        };
        let turns = [1, 0].map(|group| Guard::within(&(self.group.clone() - group), 1));
        let [early, late] = turns;
        prepare(b, early);
        self.multiply(b, step);
        prepare(b, late);
        b.stmt(Stmt::Matrix(Matrix::AwaitEarlierProducts));
    }

    fn computed(&self) -> impl Iterator<Item = &Feed<'a>> {
        self.feeds.iter().filter(|feed| feed.factor().computed)
    }

    fn compute(&self, b: &mut Builder, step: &Expr) {
        self.computed().for_each(|feed| feed.compute(b, step));
    }

    /// Starts a batch of the copies that are used in a `step`: to multiply, or to compute the next tiles from.
    fn fetch(&self, b: &mut Builder, step: &Expr) {
        self.feeds.iter().for_each(|feed| feed.fetch(b, &(step.clone() + i64::from(feed.factor().computed))));
        b.stmt(Stmt::Matrix(Matrix::CommitCopies));
    }

    fn multiply(&self, b: &mut Builder, step: &Expr) {
        let [left, right] = &self.feeds;
        // A group's part is its rows of the one panel, or the panel of its columns.
        let own = left.tiles.tile(b, step, self.group.clone() * GROUP_ROWS);
        let product = Product {
            dtype: self.shape.dtype,
            sums: self.sums.clone(),
            accumulate: true,
            left: if left.factor().along_depth { Left::Shared(own) } else { Left::Transposed(own) },
            right: right.tiles.tile(b, step, 0.into()),
            transposed: right.factor().along_depth,
            depth: DEPTH,
        };
        b.stmt(Stmt::Matrix(Matrix::Multiply(vec![product])));
    }
}
