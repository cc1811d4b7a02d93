//! Matrix products on the matrix units of warps of 64 threads.
//!
//! A block computes a square of the result, a quarter in each warp. For each step of the sum all threads evaluate the
//! factors into shared memory, so any element-wise work may come before the product, and any after it.

use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, MatrixUnit, Target};

use super::thread;
use crate::schedule::arithmetic::ceil_div;
use crate::schedule::evaluate::{Cascade, Evaluator, Indexing, Place, Point, lane};
use crate::schedule::phase::Phase;
use crate::schedule::product::Product;

const WARP: u32 = 64;
const THREADS: i64 = 4 * WARP as i64;
/// Of the square that one instruction computes, and of that which a block does.
const UNIT: i64 = 16;
const SIDE: i64 = 4 * UNIT;
const DEPTH: i64 = 2 * UNIT;
/// The padding keeps the rows of a staged factor out of each other's banks.
const PITCH: i64 = DEPTH + 4;

/// Nothing if the nest is no product that the target's units compute.
pub fn product<'a>(nest: &'a Nest, target: &Target) -> Option<Product<'a>> {
    (target.matrix_unit == Some(MatrixUnit::Mfma)).then(|| Product::of(nest))?
}

pub fn phase(product: Product<'_>) -> Phase<'_> {
    let [rows, columns] = [0, 1].map(|side| ceil_div(product.own[side].points(), SIDE));
    let grid = [product.batch.points(), rows, columns];
    Phase::new(grid.iter().product(), THREADS as u32, move |b, places, block| {
        let (square, mut origin) = (delinearize(&block, &grid), vec![Expr::from(0); product.nest.extents.len()]);
        product.batch.place(&square[0], &mut origin);
        let block = Block {
            product: &product,
            evaluator: Evaluator::new(product.nest, places),
            first: [1, 2].map(|digit| square[digit].clone() * SIDE),
            staged: [0, 1].map(|_| Place::shared(b, product.dtype, SIDE * PITCH)),
            origin,
        };
        block.run(b);
    })
}

struct Block<'a> {
    product: &'a Product<'a>,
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
        let steps = ceil_div(self.product.depth.points(), DEPTH);
        let counter = Cascade::new(steps, DEPTH).start(b);
        let totals = units.map(|_| [0; 4].map(|_| counter.accumulator(b, self.product.sum.combiner, &[zero])));
        let sums = totals.each_ref().map(|unit| unit.each_ref().map(|total| total.variables()[0]));

        b.repeat(steps, |b, step| {
            (0..2).for_each(|side| self.stage(b, side, &(step.clone() * DEPTH)));
            b.stmt(Stmt::Barrier);
            for depth in (0..DEPTH).step_by(UNIT as usize) {
                let mut read = |side: usize, unit: i64| -> [Reg; 4] {
                    let offset = (corner(side, unit) + line.clone()) * PITCH + quarter.clone() + depth + lane(4);
                    let four = self.staged[side].load(b, &offset, &Guard::default(), 4);
                    [0, 1, 2, 3].map(|lane| b.extract(four, lane))
                };
                let [lefts, rights] = [0, 1].map(|side| [0, 1].map(|unit| read(side, unit)));
                for ([down, across], sums) in units.into_iter().zip(sums) {
                    let factors = [lefts[down as usize], rights[across as usize]];
                    b.stmt(Stmt::Matrix(Matrix::Mfma { dtype: self.product.dtype, factors, sums }));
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

    /// Evaluates a step of one factor. Neighbouring threads take neighbours in memory.
    fn stage(&self, b: &mut Builder, side: usize, first_depth: &Expr) {
        let (product, thread, zero) = (self.product, thread(b), b.constant(Scalar::zero(self.product.dtype), 1));
        b.repeat(SIDE * DEPTH / THREADS, |b, turn| {
            let number = turn * THREADS + thread;
            let (line, depth) = match product.runs_along_depth(side) {
                true => (number.floor_div(DEPTH), number.modulo(DEPTH)),
                false => (number.modulo(SIDE), number.floor_div(SIDE)),
            };
            let (mut coords, whole_depth) = (self.origin.clone(), first_depth.clone() + depth.clone());
            product.own[side].place(&(self.first[side].clone() + line.clone()), &mut coords);
            product.depth.place(&whole_depth, &mut coords);
            let value = self.evaluator.value(b, &mut Point::new(coords, 1), product.factors[side]);
            let exists = b.holds(&Guard::within(&whole_depth, product.depth.points()));
            let value = exists.map_or(value, |exists| b.select(exists, value, zero));
            self.staged[side].store(b, &(line * PITCH + depth), None, value, 1);
        });
    }

    /// Evaluates the rest of the nest at a row and a column of the square.
    fn finish(&self, b: &mut Builder, within: [Expr; 2], total: Reg) {
        let (Product { nest, sum, own, .. }, mut coords) = (self.product, self.origin.clone());
        (0..2).for_each(|side| own[side].place(&(self.first[side].clone() + within[side].clone()), &mut coords));
        let mut point = Point::new(coords, 1);
        let initial = sum.start(b, &self.evaluator, &mut point, 1);
        point.set_results(sum.node, &sum.merge(b, &initial, &[total]));
        self.evaluator.run(b, &mut [point], &nest.stores);
    }
}
