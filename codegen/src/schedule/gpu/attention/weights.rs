//! From the products of a step to its weights, in the registers of a thread.

use xlac_ir::DType;
use xlac_ir::attention::{Element, Formula, Term};
use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::ScalarOp;

use super::memory::Memory;
use super::tiling::Tiling;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::{Accuracy, Site, Values, float, scaled_exp, scaled_product};
use crate::schedule::common::evaluate::{Indexing, lane, variable};
use crate::schedule::gpu::mma::{QUAD, pair, rounded_pair};

/// One of the two rows in which a thread has elements.
pub struct Row<'a> {
    pub site: Site<'a>,
    /// What the formula reads once for the whole row.
    loaded: Vec<(&'a Element, Reg)>,
    pub maximum: Var,
    /// Of this thread's elements alone.
    pub sum: Var,
    /// The online softmax's correction: the latest step's new maximum rescales the earlier sums by this.
    pub rescale: Var,
}

impl<'a> Row<'a> {
    pub fn new(b: &mut Builder, site: Site<'a>) -> Self {
        let attention = site.attention;
        let load = |(term, _): &'a (Term, DType)| match term {
            Term::Load(at) if !at.offset.uses_axis(attention.column_axis() as u32) => Some((at, site.load(b, at))),
            _ => None,
        };
        let (loaded, zero) = (attention.formula.terms.iter().filter_map(load).collect(), float(b, 0.0));
        Self { site, loaded, maximum: b.var(zero), sum: b.var(zero), rescale: b.var(zero) }
    }
}

/// Combines the elements of some pairs, in two chains.
fn fold_pairs(b: &mut Builder, op: ScalarOp, pairs: &[Reg]) -> Reg {
    let both = pairs[1..].iter().fold(pairs[0], |so_far, &pair| b.map(op, &[so_far, pair]));
    let chains = [b.extract(both, 0), b.extract(both, 1)];
    b.map(op, &chains)
}

/// Sets pair `number` of the left operand of a product. Each `F32` takes a word, and a pair's two are half a step
/// apart.
fn set_pair(b: &mut Builder, matrix: &[Var], number: usize, pair: Reg, dtype: DType) {
    if dtype != DType::F32 {
        let word = rounded_pair(b, pair, 0, dtype);
        return b.set(matrix[number], word);
    }
    for half in 0..2 {
        let element = b.extract(pair, half as u32);
        let word = b.bitcast(element, DType::U32);
        b.set(matrix[number / 2 * 4 + half * 2 + number % 2], word);
    }
}

pub struct Step<'a> {
    pub tiling: &'a Tiling<'a>,
    pub memory: &'a Memory<'a>,
    pub rows: &'a [Row<'a>; 2],
    pub number: Expr,
    /// For each product, its accumulators.
    pub products: &'a [Vec<Var>],
    /// For each output, the pairs of its weights.
    pub weights: &'a [Vec<Var>],
}

impl<'a> Step<'a> {
    /// `whole` says that all the step's columns exist.
    pub fn weigh(&self, b: &mut Builder, formula: &'a Formula, whole: bool) {
        let attention = self.tiling.attention;
        let pairs = self.products[0].len() / 2;
        let zero = float(b, 0.0);
        let pack = |b: &mut Builder, number: usize, values: &mut Values| {
            let exists = self.exists(b, values).filter(|_| !whole);
            for (&weight, matrix) in formula.weights.iter().zip(self.weights) {
                let value = values.get(b, weight);
                let is_zero_outside = formula.terms[weight.index()].0 == Term::Probability;
                let value = exists.filter(|_| !is_zero_outside).map_or(value, |exists| b.select(exists, value, zero));
                set_pair(b, matrix, number, value, attention.dtype);
            }
        };
        let mut all = Vec::new();
        for first in (0..pairs).step_by(2) {
            let mut both = self.values(b, formula, first);
            if formula.score.is_none() {
                both.iter_mut().enumerate().for_each(|(half, values)| pack(b, first + half, values));
            }
            all.extend(both);
        }
        if formula.score.is_some() {
            for (half, row) in self.rows.iter().enumerate() {
                self.softmax(b, formula, row, all.iter_mut().skip(half).step_by(2).collect(), whole);
            }
            all.iter_mut().enumerate().for_each(|(number, values)| pack(b, number, values));
        }
    }

    fn exists(&self, b: &mut Builder, values: &Values) -> Option<Reg> {
        b.holds(&values.site.within(self.tiling.attention.column_axis()))
    }

    /// The terms at pair `first` and at the next, which has the same columns in the other row.
    fn values(&self, b: &mut Builder, formula: &'a Formula, first: usize) -> [Values<'a>; 2] {
        let Tiling { attention, columns, ref staged, .. } = *self.tiling;
        let axis = attention.column_axis();
        let within = variable(b.thread_id(), self.tiling.threads()).modulo(QUAD) * 2 + first as i64 * 4;
        let words: Vec<Reg> =
            self.memory.words.iter().map(|ring| ring.words(b, &self.number, within.clone())).collect();
        [0, 1].map(|half| {
            let row = &self.rows[half];
            let site =
                Site { lanes: 2, ..row.site.moved(axis, self.number.clone() * columns + within.clone() + lane(2)) };
            let products = self.products.iter().map(|matrix| pair(b, matrix, first + half)).collect();
            let mut values = Values::new(site, formula, Accuracy::Estimate, products);
            values.loaded.extend(row.loaded.iter().copied().chain(staged.iter().copied().zip(words.iter().copied())));
            values
        })
    }

    /// Brings a row's statistics up to date, and gives each of its pairs its exponential.
    fn softmax(&self, b: &mut Builder, formula: &Formula, row: &Row, mut pairs: Vec<&mut Values>, whole: bool) {
        let Some(score) = formula.score else { return };
        // For a positive scale, max(scale * x) is scale * max(x). So the scale is folded into the multiplication that
        // `exp` needs anyway.
        let scaled = scaled_product(formula, score).filter(|_| whole);
        let lowest = float(b, f64::NEG_INFINITY);
        let score_of = |values: &mut &mut Values| match scaled {
            Some((number, _)) => values.products[number],
            None => {
                let score = values.get(b, score);
                self.exists(b, values).filter(|_| !whole).map_or(score, |exists| b.select(exists, score, lowest))
            }
        };
        let scores: Vec<Reg> = pairs.iter_mut().map(score_of).collect();
        let own = fold_pairs(b, ScalarOp::Max, &scores);
        let mut greatest = b.across_group(ScalarOp::Max, own, QUAD);
        if let Some((_, factor)) = scaled {
            let factor = float(b, factor);
            greatest = b.mul(greatest, factor);
        }
        let old = b.get(row.maximum);
        let new = b.greatest(old, greatest);
        let (base, factor) = Accuracy::Estimate.rebase(b, old, new);
        let exponential = |&score: &Reg| match scaled {
            Some((_, factor)) => scaled_exp(b, score, factor, base),
            None => {
                let fall = b.sub(score, base);
                Accuracy::Estimate.exp(b, fall)
            }
        };
        let exponentials: Vec<Reg> = scores.iter().map(exponential).collect();
        let (earlier, added) = (b.get(row.sum), fold_pairs(b, ScalarOp::Add, &exponentials));
        let sum = b.map(ScalarOp::Fma, &[earlier, factor, added]);
        [(row.maximum, new), (row.sum, sum), (row.rescale, factor)]
            .into_iter()
            .for_each(|(var, value)| b.set(var, value));
        pairs.into_iter().zip(exponentials).for_each(|(values, exponential)| values.exponential = Some(exponential));
    }
}
