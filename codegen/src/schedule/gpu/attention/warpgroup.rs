//! What a warpgroup computes for its 64 rows.

use xlac_ir::DType;
use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::attention::Vectors;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::{CHUNK, Left, Matrix, Mma, PANEL, WARP_ROWS};
use xlac_ir::lir::{Builder, Inst, Reg, Stmt, Type, Var};
use xlac_ir::scalar::ScalarOp;

use super::level::Level;
use super::memory::{Memory, places};
use super::steps::Steps;
use super::tiling::Tiling;
use super::weights::{Row, Step};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::attention::{Accuracy, Site, float};
use crate::schedule::common::evaluate::{Cascade, Indexing, thread, variable};
use crate::schedule::gpu::mma::{QUAD, Ring, WARPGROUP_ROWS, pair, pair_position, variables, warpgroup};

/// Which step, and how much of it is computed.
pub struct Extent {
    pub step: Expr,
    /// A multiple of 16. The last step may have fewer than the others.
    columns: i64,
    /// Whether all of those exist.
    is_whole: bool,
}

pub struct Warpgroup<'a> {
    tiling: &'a Tiling<'a>,
    memory: &'a Memory<'a>,
    /// At the block's first row.
    site: Site<'a>,
    pub number: Expr,
    rows: [Row<'a>; 2],
    /// For each output, its accumulators.
    sums: Vec<Vec<Var>>,
}

impl<'a> Warpgroup<'a> {
    pub fn new(b: &mut Builder, tiling: &'a Tiling, memory: &'a Memory, site: Site<'a>) -> Self {
        let axis = site.attention.row_axis();
        let rows = [0, 1].map(|number| {
            let row = site.coords[axis].clone() + pair_position(b, number).0;
            Row::new(b, site.moved(axis, row))
        });
        let number = warpgroup(b);
        let sums = site.attention.outputs.iter().map(|output| variables(b, DType::F32, output.values.padded() / 2));
        Self { tiling, memory, number, rows, sums: sums.collect(), site }
    }

    /// Starts the sums afresh, and has `take` each of the `steps`.
    pub fn walk(&self, b: &mut Builder, steps: Steps, take: impl Fn(&mut Builder, &Extent)) {
        let (zero, lowest) = (float(b, 0.0), float(b, f64::NEG_INFINITY));
        self.sums.iter().flatten().chain(self.rows.iter().map(|row| &row.sum)).for_each(|&sum| b.set(sum, zero));
        self.rows.iter().flat_map(|row| [row.base, row.maximum]).for_each(|var| b.set(var, lowest));
        // Weights are rounded to 11 bits or fewer, so the sums need no more accuracy than a 16-bit result does.
        let run = matrix_unit_run(self.site.attention.dtype, true) / self.tiling.columns;
        let counter = Cascade::with_period(self.tiling.column_tiles(), run).start(b);
        let levels = self.levels(b, counter.cascade.levels());
        let carry = &mut |b: &mut Builder, level: usize| {
            levels[level]
                .iter()
                .zip(&levels[level + 1])
                .for_each(|(lower, upper)| lower.carry(b, upper, self.site.attention, Accuracy::Estimate));
        };
        let (length, columns) = (self.site.attention.extents[self.site.attention.column_axis()], self.tiling.columns);
        let (last, rest) = (b.i32(length / columns), length % columns);
        if length >= columns {
            let end = if rest > 0 { b.least(steps.end, last) } else { steps.end };
            b.for_range(steps.first, end, 1, |b, number| {
                take(b, &Extent { step: variable(number, length / columns), columns, is_whole: true });
                counter.step_with(b, carry);
            });
        }
        if rest > 0 {
            let (is_needed, step) = (steps.contains(b, last), Expr::from(length / columns));
            let columns = ceil_div(rest, WARP_ROWS) * WARP_ROWS;
            b.when(is_needed, |b| take(b, &Extent { step, columns, is_whole: columns == rest }));
        }
        counter.cascade.carry_all(b, carry);
        if let [lowest, .., top] = &levels[..] {
            for (&to, &from) in lowest.iter().zip(top).flat_map(|(lowest, top)| lowest.sums.iter().zip(&top.sums)) {
                let total = b.get(from);
                b.set(to, total);
            }
        }
    }

    /// The levels of the cascade for the thread's two rows. The lowest is the accumulators, and the others start empty.
    fn levels(&self, b: &mut Builder, count: usize) -> Vec<[Level; 2]> {
        let lowest = [0, 1].map(|half| {
            let row = &self.rows[half];
            Level { maximum: row.base, sums: row.sums(&self.sums, half) }
        });
        let upper: Vec<_> = (1..count).map(|_| lowest.each_ref().map(|row| Level::empty(b, row.sums.len()))).collect();
        [lowest].into_iter().chain(upper).collect()
    }

    /// The left operand of each product. The rows' vectors have arrived in shared memory.
    pub fn rows(&self, b: &mut Builder) -> Vec<Left> {
        let attention = self.site.attention;
        let left = |([vectors, _], ring): (&[Vectors; 2], &Ring)| {
            if !self.tiling.holds_rows() {
                return Left::Shared(ring.tile(b, &0.into(), self.number.clone() * WARPGROUP_ROWS));
            }
            let word = |number: i64| {
                let (row, column) = pair_position(b, number);
                let chunk = ring.chunk(b, column.floor_div(PANEL), &row, &column.modulo(PANEL).floor_div(CHUNK));
                let word = (chunk + column.modulo(CHUNK)).floor_div(2);
                ring.place.viewed_as(DType::U32).load(b, &word, &Guard::default(), 1)
            };
            Left::Pairs((0..depth(vectors, attention.dtype) / QUAD).map(word).collect())
        };
        attention.products.iter().zip(&self.memory.rows).map(left).collect()
    }

    /// The accumulators of each product, given its [`Self::rows`].
    pub fn multiply(&self, b: &mut Builder, rows: &[Left], extent: &Extent) -> Vec<Vec<Var>> {
        let attention = self.site.attention;
        let products = attention.products.iter().zip(rows).map(|([_, columns], rows)| Mma {
            dtypes: [attention.dtype; 2],
            accumulators: variables(b, DType::F32, extent.columns / 2),
            accumulate: false,
            left: rows.clone(),
            right: self.memory.stream(columns, false).tile(b, &extent.step, 0.into()),
            transposed: true,
            k: depth(columns, attention.dtype),
        });
        let products: Vec<Mma> = products.collect();
        let sums: Vec<Vec<Var>> = products.iter().map(|product| product.accumulators.clone()).collect();
        b.stmt(Stmt::Matrix(Matrix::Multiply(products)));
        b.stmt(Stmt::Matrix(Matrix::AwaitMma(sums.concat())));
        sums
    }

    /// Gives the pairs of each output's weights, and rescales the sums to match them.
    pub fn weigh(&self, b: &mut Builder, extent: &Extent, products: &[Vec<Var>], plain: Steps) -> Vec<Vec<Var>> {
        let Self { tiling, memory, rows, sums, .. } = self;
        let (attention, &Extent { ref step, columns, is_whole }) = (self.site.attention, extent);
        let words = columns * places(attention.dtype) / 4;
        let weights: Vec<Vec<Var>> = self.sums.iter().map(|_| variables(b, DType::U32, words)).collect();
        let (number, step) =
            (b.index(step), Step { tiling, memory, rows, number: step.clone(), products, weights: &weights, sums });
        match &attention.mask {
            Some(mask) if columns == tiling.columns && is_whole => {
                let is_plain = plain.contains(b, number);
                b.branch(is_plain, |b| step.weigh(b, &mask.kept, true), |b| step.weigh(b, &attention.formula, true));
            }
            _ => step.weigh(b, &attention.formula, is_whole),
        }
        weights
    }

    /// Adds the weighted values to the sums, and does other work `meanwhile`.
    pub fn accumulate(
        &self,
        b: &mut Builder,
        extent: &Extent,
        weights: &[Vec<Var>],
        meanwhile: impl FnOnce(&mut Builder),
    ) {
        let attention = self.site.attention;
        let turned = attention.dtype == DType::F32;
        let products = attention.outputs.iter().zip(&self.sums).zip(weights).map(|((output, sums), weights)| Mma {
            dtypes: [attention.dtype; 2],
            accumulators: sums.clone(),
            accumulate: true,
            left: Left::Pairs(weights.iter().map(|&pair| b.get(pair)).collect()),
            right: self.memory.stream(&output.values, turned).tile(b, &extent.step, 0.into()),
            transposed: turned,
            k: weights.len() as i64 * QUAD,
        });
        let products = products.collect();
        b.stmt(Stmt::Matrix(Matrix::Multiply(products)));
        meanwhile(b);
        b.stmt(Stmt::Matrix(Matrix::AwaitMma(self.sums.concat())));
    }

    /// A `U32` that is not zero if any row of the warp gives weight to the elements that the mask drops.
    pub fn needs_dropped(&self, b: &mut Builder) -> Reg {
        self.rows.iter().fold(b.int(DType::U32, 0), |any, row| {
            let base = b.get(row.base);
            row.site.needs_dropped(b, base).map_or(any, |needs| {
                let ballot = b.inst(Inst::Ballot(needs), Type::scalar(DType::U32));
                b.or(any, ballot)
            })
        })
    }

    /// Stores the outputs and the statistics. It overwrites the warp's rows in shared memory.
    pub fn finish(&self, b: &mut Builder) {
        let (attention, leads) = (self.site.attention, Guard::within(&thread(b).modulo(QUAD), 1));
        let scales = self.rows.each_ref().map(|row| {
            attention.softmax.as_ref()?;
            let ((maximum, factor), own) = (row.maximum_and_factor(b), b.get(row.sum));
            let sum = b.across_group(ScalarOp::Add, own, QUAD);
            let sum = b.mul(sum, factor);
            row.site.finish_softmax(b, maximum, sum, &leads).map(|scale| b.mul(scale, factor))
        });
        for (output, sums) in attention.outputs.iter().zip(&self.sums) {
            let result = |number: usize| {
                let sum = pair(b, sums, number);
                scales[number % 2].map_or(sum, |scale| b.mul(sum, scale))
            };
            let pairs: Vec<Reg> = (0..sums.len() / 2).map(result).collect();
            self.memory.store(b, &self.site, output, &pairs);
        }
    }
}

/// The places along K of a product of such `vectors`, in whole instructions.
fn depth(vectors: &Vectors, dtype: DType) -> i64 {
    ceil_div(vectors.width * places(dtype), WARP_ROWS) * WARP_ROWS
}
