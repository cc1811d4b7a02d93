//! From the products of a step to its weights, in the registers of a thread.

use xlac_ir::DType;
use xlac_ir::attention::{Attention, Element, Formula, Term, TermId};
use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::ScalarOp;

use super::memory::Memory;
use super::tiling::Tiling;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::{Accuracy, Site, Values, float, scaled_exp, scaled_product, zero_if_empty};
use crate::schedule::common::evaluate::{Indexing, lane, variable};
use crate::schedule::gpu::mma::{QUAD, any_in_warp, pair, rounded_pair};

/// How far a score may exceed its row's base. Its exponential is then below 256.
const HEADROOM: f64 = 5.5;

/// One of the two rows in which a thread has elements.
pub struct Row<'a> {
    pub site: Site<'a>,
    /// What the formula reads once for the whole row.
    loaded: Vec<(&'a Element, Reg)>,
    /// What is taken from the scores: their maximum when the sums were last rescaled.
    pub base: Var,
    /// These two are of this thread's elements alone.
    pub maximum: Var,
    pub sum: Var,
}

impl<'a> Row<'a> {
    pub fn new(b: &mut Builder, site: Site<'a>) -> Self {
        let attention = site.attention;
        let of_row =
            attention.loads().into_iter().filter(|(at, _)| !at.offset.uses_axis(attention.column_axis() as u32));
        let (loaded, zero) = (of_row.map(|(at, _)| (at, site.load(b, at))).collect(), float(b, 0.0));
        Self { site, loaded, base: b.var(zero), maximum: b.var(zero), sum: b.var(zero) }
    }

    /// All that is scaled by its base: its `half` of the thread's `accumulators`, and its sum.
    pub fn sums(&self, accumulators: &[Vec<Var>], half: usize) -> Vec<Var> {
        let own = accumulators.iter().flatten().enumerate().filter(|(number, _)| number / 2 % 2 == half);
        own.map(|(_, &var)| var).chain([self.sum]).collect()
    }

    /// The greatest score so far, and the factor that makes it the base of the sums. The whole warp takes part.
    pub fn maximum_and_factor(&self, b: &mut Builder) -> (Reg, Reg) {
        let (base, own) = (b.get(self.base), b.get(self.maximum));
        let maximum = b.across_group(ScalarOp::Max, own, QUAD);
        (maximum, Accuracy::Estimate.rebase(b, base, maximum).1)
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
    /// For each output, its accumulators.
    pub sums: &'a [Vec<Var>],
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
        if let Some(score) = formula.score {
            self.softmax(b, scaled_product(formula, score).filter(|_| whole), score, &mut all, whole);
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

    /// Brings the rows' statistics up to date, and gives each of the `pairs` its exponential. If the `score` is a `scaled`
    /// product, the scale is folded into the multiplication that `exp` needs anyway.
    fn softmax(&self, b: &mut Builder, scaled: Option<(usize, f64)>, score: TermId, pairs: &mut [Values], whole: bool) {
        let lowest = float(b, f64::NEG_INFINITY);
        let score_of = |values: &mut Values| match scaled {
            Some((number, _)) => values.products[number],
            None => {
                let score = values.get(b, score);
                self.exists(b, values).filter(|_| !whole).map_or(score, |exists| b.select(exists, score, lowest))
            }
        };
        let scores: Vec<Reg> = pairs.iter_mut().map(score_of).collect();
        let of_row = |all: &[Reg], half: usize| Vec::from_iter(all.iter().copied().skip(half).step_by(2));
        for (half, row) in self.rows.iter().enumerate() {
            // For a positive scale, max(scale * x) is scale * max(x).
            let own = fold_pairs(b, ScalarOp::Max, &of_row(&scores, half));
            let own = scaled.map(|(_, factor)| float(b, factor)).map_or(own, |factor| b.mul(own, factor));
            let earlier = b.get(row.maximum);
            let maximum = b.greatest(earlier, own);
            b.set(row.maximum, maximum);
        }
        self.rebase_if_needed(b);

        let bases = self.rows.each_ref().map(|row| {
            let base = b.get(row.base);
            zero_if_empty(b, base)
        });
        let exponential = |(number, &score): (usize, &Reg)| match scaled {
            Some((_, factor)) => scaled_exp(b, (score, factor), (bases[number % 2], 1.0)),
            None => {
                let fall = b.sub(score, bases[number % 2]);
                Accuracy::Estimate.exp(b, fall)
            }
        };
        let exponentials: Vec<Reg> = scores.iter().enumerate().map(exponential).collect();
        for (half, row) in self.rows.iter().enumerate() {
            let (earlier, added) = (b.get(row.sum), fold_pairs(b, ScalarOp::Add, &of_row(&exponentials, half)));
            let sum = b.add(earlier, added);
            b.set(row.sum, sum);
        }
        pairs.iter_mut().zip(exponentials).for_each(|(values, exponential)| values.exponential = Some(exponential));
    }

    /// Rescales the warp's sums to their rows' maxima, if one of those is well above its base. After the first steps that is rare.
    fn rebase_if_needed(&self, b: &mut Builder) {
        // An f16 has no range to spare, if other factors multiply the exponential.
        let Attention { dtype, formula, .. } = self.tiling.attention;
        let is_bare = formula.weights.iter().all(|weight| formula.terms[weight.index()].0 == Term::Probability);
        let headroom = float(b, if *dtype != DType::F16 || is_bare { HEADROOM } else { 0.0 });
        let [first, second] = self.rows.each_ref().map(|row| {
            let (base, maximum) = (b.get(row.base), b.get(row.maximum));
            let limit = b.add(base, headroom);
            b.below(limit, maximum)
        });
        let either = b.or(first, second);
        let is_needed = any_in_warp(b, either);
        b.when(is_needed, |b| {
            for (half, row) in self.rows.iter().enumerate() {
                let (maximum, factor) = row.maximum_and_factor(b);
                for sum in row.sums(self.sums, half) {
                    let earlier = b.get(sum);
                    let rescaled = b.mul(earlier, factor);
                    b.set(sum, rescaled);
                }
                b.set(row.base, maximum);
            }
        });
    }
}
