//! Flash attention on AMD's matrix units. Each wavefront owns 16 rows, and the block stages the columns' vectors.
//!
//! Products are taken transposed. A thread then has four neighbouring columns of one row, which is just what it needs as
//! the right operand of the outputs' products. So weights never leave its registers.

use xlac_ir::DType;
use xlac_ir::attention::{Attention, Vectors};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Builder, Reg, Shuffle, Stmt, Var};
use xlac_ir::scalar::ScalarOp;

use super::level::Level;
use super::tiling::Tiling;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::attention::{Accuracy, Site, Values, float};
use crate::schedule::common::evaluate::{Cascade, Indexing, Place, lane, thread, variable};
use crate::schedule::common::phase::Phase;
use crate::schedule::gpu::mfma::{UNIT, WARP};

/// The elements that a thread has of each operand of an instruction, and of its result.
const OWN: i64 = 4;

pub fn phase(tiling: Tiling) -> Phase {
    Phase::new(tiling.blocks(), (tiling.rows / UNIT) as u32 * WARP, move |b, places, block| {
        let origin = Site::new(b, tiling.attention, places, tiling.origin(&block));
        Block::new(b, &tiling, origin).run(b);
    })
}

struct Block<'a> {
    tiling: &'a Tiling<'a>,
    attention: &'a Attention,
    /// At the block's first row, and at the thread's own.
    origin: Site<'a>,
    row: Site<'a>,
    /// The thread's place among 16, and the first of its four among 16.
    line: Expr,
    quarter: Expr,
    /// The columns' vectors of one step.
    staged: Vec<(&'a Vectors, Place)>,
}

/// How many instructions cover the vectors.
fn units(vectors: &Vectors) -> i64 {
    ceil_div(vectors.width, UNIT)
}

/// The padding keeps staged vectors out of each other's banks.
fn pitch(vectors: &Vectors) -> i64 {
    units(vectors) * UNIT + OWN
}

fn elements(b: &mut Builder, vector: Reg) -> [Reg; 4] {
    [0, 1, 2, 3].map(|lane| b.extract(vector, lane))
}

/// Four elements of the vector at `site` from `first` on, or zeros.
fn load(b: &mut Builder, site: &Site, vectors: &Vectors, first: &Expr) -> Reg {
    let (place, start, exists) = site.locate(&vectors.start);
    let exists = exists.and(&Guard::within(first, vectors.width));
    place.load(b, &(start + first.clone() + lane(OWN as u32)), &exists, OWN as u32)
}

/// Combines the values of the four threads that share a row.
fn across_row(b: &mut Builder, op: ScalarOp, value: Reg) -> Reg {
    [UNIT, 2 * UNIT].into_iter().fold(value, |value, distance| {
        let other = b.shuffled(Shuffle::Xor, value, distance);
        b.map(op, &[value, other])
    })
}

impl<'a> Block<'a> {
    fn new(b: &mut Builder, tiling: &'a Tiling<'a>, origin: Site<'a>) -> Self {
        let (attention, own, mut staged) = (tiling.attention, thread(b), Vec::<(&Vectors, Place)>::new());
        for vectors in tiling.streams.iter().map(|stream| stream.vectors) {
            if staged.iter().all(|known| known.0 != vectors) {
                staged.push((vectors, Place::shared(b, attention.dtype, tiling.columns * pitch(vectors))));
            }
        }
        let (line, quarter) = (own.modulo(UNIT), own.floor_div(UNIT).modulo(OWN) * OWN);
        let within = own.floor_div(WARP.into()) * UNIT + line.clone();
        let row = origin.moved(attention.row_axis(), origin.coords[attention.row_axis()].clone() + within);
        Self { tiling, attention, origin, row, line, quarter, staged }
    }

    fn run(&self, b: &mut Builder) {
        let (attention, all) = (self.attention, b.i32(self.tiling.column_tiles()));
        let count = attention.outputs.iter().map(|output| units(&output.values) * OWN).sum::<i64>() as usize;
        let (totals, [first, end]) = (Level::empty(b, count + 1), self.steps(b).map(|step| b.var(step)));
        // Rows that give weight to dropped elements are rare, so the block simply starts again and leaves nothing out.
        let attempt = |b: &mut Builder| {
            let steps = [first, end].map(|step| b.get(step));
            self.walk(b, steps, &totals);
            let (taken, again) = (b.sub(steps[1], steps[0]), self.needs_dropped(b, totals.maximum));
            let partial = b.below(taken, all);
            (b.and(again, partial), ())
        };
        if attention.must_revisit() {
            b.while_loop(attempt, |b, ()| {
                let zero = b.i32(0);
                b.set(first, zero);
                b.set(end, all);
            });
        } else {
            let steps = [first, end].map(|step| b.get(step));
            self.walk(b, steps, &totals);
        }

        let (maximum, own) = (b.get(totals.maximum), b.get(totals.sums[count]));
        let sum = across_row(b, ScalarOp::Add, own);
        let scale = self.row.finish_softmax(b, maximum, sum, &Guard::within(&self.quarter, 1));
        let places = attention.outputs.iter().flat_map(|to| (0..units(&to.values)).map(move |unit| (&to.result, unit)));
        for ((result, unit), sums) in places.zip(totals.sums.chunks(OWN as usize)) {
            let sums: Vec<Reg> = sums.iter().map(|&sum| b.get(sum)).collect();
            let (sums, first) = (b.pack(&sums), self.quarter.clone() + unit * UNIT);
            let (value, exists) = (scale.map_or(sums, |scale| b.mul(sums, scale)), Guard::within(&first, result.width));
            self.row.store(b, &result.start, first + lane(OWN as u32), &exists, value);
        }
    }

    /// The first step in which the mask keeps something, and the one after the last. Each lane asks for one row.
    fn steps(&self, b: &mut Builder) -> [Reg; 2] {
        let (axis, columns) = (self.attention.row_axis(), self.tiling.columns);
        let row = self.origin.coords[axis].clone() + thread(b).modulo(self.tiling.rows);
        let Some([first, end, _]) = self.origin.moved(axis, row).kept_columns(b) else {
            return [0, self.tiling.column_tiles()].map(|step| b.i32(step));
        };
        [(ScalarOp::Min, first, 0), (ScalarOp::Max, end, columns - 1)].map(|(op, bound, up)| {
            let bound = b.across_group(op, bound, self.tiling.rows);
            let rounded = b.add(bound, up);
            b.shift_right(rounded, i64::from(columns.ilog2()))
        })
    }

    /// Whether any row of the block gives weight to dropped elements.
    fn needs_dropped(&self, b: &mut Builder, maximum: Var) -> Reg {
        let (maximum, own, rows) = (b.get(maximum), thread(b), self.tiling.rows);
        let needs = self.row.needs_dropped(b, maximum).expect("the attention may revisit");
        let (votes, vote) = (Place::shared(b, DType::I32, rows), b.convert(needs, DType::I32));
        let leads = b.holds(&Guard::within(&self.quarter, 1));
        votes.store(b, &(own.floor_div(WARP.into()) * UNIT + self.line.clone()), leads, vote, 1);
        b.stmt(Stmt::Barrier);
        let vote = votes.load(b, &own.modulo(rows), &Guard::default(), 1);
        let any = b.across_group(ScalarOp::Max, vote, rows);
        b.unequal(any, 0)
    }

    /// Leaves the sums over some steps in `totals`.
    fn walk(&self, b: &mut Builder, [first, end]: [Reg; 2], totals: &Level) {
        let (attention, count) = (self.attention, self.tiling.column_tiles());
        let counter = Cascade::new(count, self.tiling.columns).start(b);
        let levels: Vec<Level> = (0..counter.cascade.levels()).map(|_| Level::empty(b, totals.sums.len())).collect();
        let carry = &mut |b: &mut Builder, at: usize| levels[at].carry(b, &levels[at + 1], attention, Accuracy::Full);
        b.for_range(first, end, 1, |b, step| {
            let first_column = variable(step, count) * self.tiling.columns;
            self.stage(b, &first_column);
            b.stmt(Stmt::Barrier);
            for within in (0..self.tiling.columns).step_by(UNIT as usize) {
                let weights = self.weigh(b, &first_column, within, &levels[0]);
                self.accumulate(b, within, &weights, &levels[0].sums);
            }
            b.stmt(Stmt::Barrier);
            counter.step_with(b, carry);
        });
        counter.cascade.carry_all(b, carry);
        let top = &levels[levels.len() - 1];
        for (&to, &from) in totals.sums.iter().zip(&top.sums).chain([(&totals.maximum, &top.maximum)]) {
            let total = b.get(from);
            b.set(to, total);
        }
    }

    fn stage(&self, b: &mut Builder, first_column: &Expr) {
        let (own, threads) = (thread(b), b.program.threads.into());
        for (vectors, place) in &self.staged {
            let across = units(vectors) * UNIT / OWN;
            b.stride(&own, self.tiling.columns * across, threads, |b, number| {
                let (column, first) = (number.floor_div(across), number.modulo(across) * OWN);
                let site = self.origin.moved(self.attention.column_axis(), first_column.clone() + column.clone());
                let four = load(b, &site, vectors, &first);
                place.store(b, &(column * pitch(vectors) + first + lane(OWN as u32)), None, four, OWN as u32);
            });
        }
    }

    /// The staged element at a `column` of the step and a `place` of its vector, for each of four lanes.
    fn read(&self, b: &mut Builder, vectors: &Vectors, column: Expr, place: Expr) -> [Reg; 4] {
        let (_, staged) = self.staged.iter().find(|known| known.0 == vectors).expect("all are staged");
        let four = staged.load(b, &(column * pitch(vectors) + place), &Guard::default(), OWN as u32);
        elements(b, four)
    }

    /// The thread's weights of each output, among 16 columns `within` a step. It rescales the sums of `level` to match.
    fn weigh(&self, b: &mut Builder, first_column: &Expr, within: i64, level: &Level) -> Vec<[Reg; 4]> {
        let (Attention { dtype, formula, products, .. }, axis) = (self.attention, self.attention.column_axis());
        let zero = float(b, 0.0);
        let product = |[rows, columns]: &[Vectors; 2]| {
            let accumulators = [0; 4].map(|_| b.var(zero));
            for first in (0..units(rows)).map(|unit| self.quarter.clone() + unit * UNIT) {
                let left = self.read(b, columns, self.line.clone() + within, first.clone() + lane(OWN as u32));
                let right = load(b, &self.row, rows, &first);
                let operands = [left, elements(b, right)];
                b.stmt(Stmt::Matrix(Matrix::Mfma { dtype: *dtype, operands, accumulators }));
            }
            let sums = accumulators.map(|sum| b.get(sum));
            b.pack(&sums)
        };
        let products = products.iter().map(product).collect();
        let column = first_column.clone() + self.quarter.clone() + within + lane(OWN as u32);
        let site = Site { lanes: OWN as u32, ..self.row.moved(axis, column) };
        let (exists, mut values) = (b.holds(&site.within(axis)), Values::new(site, formula, Accuracy::Full, products));
        if let Some(score) = formula.score {
            let (score, lowest) = (values.get(b, score), float(b, f64::NEG_INFINITY));
            let score = exists.map_or(score, |exists| b.select(exists, score, lowest));
            values.exponential = Some(softmax(b, score, level));
        }
        let weight = |&weight| {
            let weight = values.get(b, weight);
            let weight = exists.map_or(weight, |exists| b.select(exists, weight, zero));
            let rounded = b.convert(weight, *dtype);
            elements(b, rounded)
        };
        formula.weights.iter().map(weight).collect()
    }

    fn accumulate(&self, b: &mut Builder, within: i64, weights: &[[Reg; 4]], sums: &[Var]) {
        let outputs = self.attention.outputs.iter().zip(weights);
        let parts =
            outputs.flat_map(|(to, weights)| (0..units(&to.values)).map(move |unit| (&to.values, *weights, unit)));
        for ((values, weights, unit), &accumulators) in parts.zip(sums.as_chunks().0) {
            let column = self.quarter.clone() + within + lane(OWN as u32);
            let operands = [self.read(b, values, column, self.line.clone() + unit * UNIT), weights];
            b.stmt(Stmt::Matrix(Matrix::Mfma { dtype: self.attention.dtype, operands, accumulators }));
        }
    }
}

/// Brings a row's statistics and sums up to date, and gives the exponentials of its `scores`.
fn softmax(b: &mut Builder, scores: Reg, level: &Level) -> Reg {
    let fold = |b: &mut Builder, op: ScalarOp, vector: Reg, start: Reg| {
        elements(b, vector).into_iter().fold(start, |so_far, element| b.map(op, &[so_far, element]))
    };
    let old = b.get(level.maximum);
    let own = fold(b, ScalarOp::Max, scores, old);
    let new = across_row(b, ScalarOp::Max, own);
    b.set(level.maximum, new);
    let (base, factor) = Accuracy::Full.rebase(b, old, new);
    let fall = b.sub(scores, base);
    let exponentials = Accuracy::Full.exp(b, fall);
    for (number, &var) in level.sums.iter().enumerate() {
        let sum = b.get(var);
        let sum = b.mul(sum, factor);
        let sum = if number + 1 == level.sums.len() { fold(b, ScalarOp::Add, exponentials, sum) } else { sum };
        b.set(var, sum);
    }
    exponentials
}
