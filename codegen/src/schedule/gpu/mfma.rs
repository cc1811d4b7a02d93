//! GEMMs on AMD's matrix units, by MFMA instructions.
//!
//! A block computes a square of the result, a quarter in each warp. For each step of K all threads evaluate the
//! operands into shared memory, so any element-wise work may come before the product, and any after it.

use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, MatrixUnit, Target};

use super::budget::Budget;
use super::traffic::Traffic;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Cascade, Evaluator, Indexing, Place, Point, lane};
use crate::schedule::common::gemm::GemmView;
use crate::schedule::common::phase::Phase;

pub const WARP: u32 = 64;
const THREADS: i64 = 4 * WARP as i64;
/// Of the square that one instruction computes, and of that which a block does.
pub const UNIT: i64 = 16;
pub const SIDE: i64 = 4 * UNIT;
pub const TILE_K: i64 = 2 * UNIT;
/// The padding keeps the rows of a staged operand out of each other's banks.
const PITCH: i64 = TILE_K + 4;

/// Nothing if the nest is no GEMM that the target's units compute. There is one size of tile.
pub fn candidate(traffic: &Traffic, budget: Budget) -> Option<Candidate<()>> {
    let applies = traffic.target.matrix_unit == Some(MatrixUnit::Mfma) && budget.threads.is_none();
    let gemm = applies.then(|| GemmView::of(traffic.nest, traffic.target))??;
    let (blocks, steps) = (grid(&gemm).iter().product::<i64>(), ceil_div(gemm.k.points(), TILE_K) as f64);
    let staged = (blocks * 2 * SIDE * TILE_K) as f64 * steps;
    let work = WorkEstimate {
        instructions: staged,
        matrix_flops: staged * SIDE as f64,
        cached_bytes: staged * gemm.dtype.bytes() as f64,
        round_trips: steps,
        ..traffic.work(blocks, THREADS)
    };
    Some(Candidate::new((), &work, traffic.target))
}

fn grid(gemm: &GemmView) -> [i64; 3] {
    let [rows, columns] = [0, 1].map(|side| ceil_div(gemm.own[side].points(), SIDE));
    [gemm.batch.points(), rows, columns]
}

pub fn phase<'a>(nest: &'a Nest, target: &Target) -> Phase<'a> {
    let gemm = GemmView::of(nest, target).expect("the schedule is of this nest");
    let grid = grid(&gemm);
    Phase::new(grid.iter().product(), THREADS as u32, move |b, places, block| {
        let (square, mut origin) = (delinearize(&block, &grid), vec![Expr::from(0); gemm.nest.extents.len()]);
        gemm.batch.place(&square[0], &mut origin);
        let block = Block {
            gemm: &gemm,
            evaluator: Evaluator::new(gemm.nest, places),
            first: [1, 2].map(|digit| square[digit].clone() * SIDE),
            staged: [0, 1].map(|_| Place::shared(b, gemm.dtype, SIDE * PITCH)),
            origin,
        };
        block.run(b);
    })
}

struct Block<'a> {
    gemm: &'a GemmView<'a>,
    evaluator: Evaluator<'a>,
    origin: Vec<Expr>,
    /// The first row and column of the square.
    first: [Expr; 2],
    staged: [Place; 2],
}

impl Block<'_> {
    fn run(&self, b: &mut Builder) {
        let digits = delinearize(&thread(b), &[2, 2, 4, UNIT]);
        let (quarter, line) = (digits[2].clone() * 4, &digits[3]);
        let units = [[0, 0], [0, 1], [1, 0], [1, 1]];
        let corner = |side: usize, unit: i64| (digits[side].clone() * 2 + unit) * UNIT;
        let zero = b.constant(Scalar::zero(DType::F32), 1);
        let steps = ceil_div(self.gemm.k.points(), TILE_K);
        let counter = Cascade::new(steps, TILE_K).start(b);
        let totals = units.map(|_| [0; 4].map(|_| counter.accumulator(b, self.gemm.sum.combiner, &[zero])));
        let accumulators = totals.each_ref().map(|unit| unit.each_ref().map(|total| total.variables()[0]));

        b.repeat(steps, |b, step| {
            (0..2).for_each(|side| self.stage(b, side, &(step.clone() * TILE_K)));
            b.stmt(Stmt::Barrier);
            for k in (0..TILE_K).step_by(UNIT as usize) {
                let mut read = |side: usize, unit: i64| -> [Reg; 4] {
                    let offset = (corner(side, unit) + line.clone()) * PITCH + quarter.clone() + k + lane(4);
                    let four = self.staged[side].load(b, &offset, &Guard::default(), 4);
                    [0, 1, 2, 3].map(|lane| b.extract(four, lane))
                };
                let [lefts, rights] = [0, 1].map(|side| [0, 1].map(|unit| read(side, unit)));
                for ([down, across], accumulators) in units.into_iter().zip(accumulators) {
                    let operands = [lefts[down as usize], rights[across as usize]];
                    b.stmt(Stmt::Matrix(Matrix::Mfma { dtype: self.gemm.dtype, operands, accumulators }));
                }
            }
            b.stmt(Stmt::Barrier);
            counter.step(b, totals.as_flattened());
        });

        for ([down, across], totals) in units.into_iter().zip(totals) {
            for (row, total) in (0..).zip(totals) {
                let total = total.total(b)[0];
                self.finish(b, [corner(0, down) + quarter.clone() + row, corner(1, across) + line.clone()], total);
            }
        }
    }

    /// Evaluates a step of one operand. Neighbouring threads take neighbours in memory.
    fn stage(&self, b: &mut Builder, side: usize, first_k: &Expr) {
        let (gemm, thread, zero) = (self.gemm, thread(b), b.constant(Scalar::zero(self.gemm.dtype), 1));
        b.repeat(SIDE * TILE_K / THREADS, |b, turn| {
            let number = turn * THREADS + thread;
            let (line, k) = match gemm.is_k_major(side) {
                true => (number.floor_div(TILE_K), number.modulo(TILE_K)),
                false => (number.modulo(SIDE), number.floor_div(SIDE)),
            };
            let (mut coords, whole_k) = (self.origin.clone(), first_k.clone() + k.clone());
            gemm.own[side].place(&(self.first[side].clone() + line.clone()), &mut coords);
            gemm.k.place(&whole_k, &mut coords);
            let value = self.evaluator.value(b, &mut Point::new(coords, 1), gemm.operands[side]);
            let exists = b.holds(&Guard::within(&whole_k, gemm.k.points()));
            let value = exists.map_or(value, |exists| b.select(exists, value, zero));
            self.staged[side].store(b, &(line * PITCH + k), None, value, 1);
        });
    }

    /// Evaluates the rest of the nest at a row and a column of the square.
    fn finish(&self, b: &mut Builder, within: [Expr; 2], total: Reg) {
        let (GemmView { nest, sum, own, .. }, mut coords) = (self.gemm, self.origin.clone());
        (0..2).for_each(|side| own[side].place(&(self.first[side].clone() + within[side].clone()), &mut coords));
        let mut point = Point::new(coords, 1);
        let initial = sum.start(b, &self.evaluator, &mut point, 1);
        point.set_results(sum.node, &sum.merge(b, &initial, &[total]));
        self.evaluator.run(b, &mut [point], &nest.stores);
    }
}
