//! One band of rows against one tile of columns: the products, the weights, and the weighted sums.

use xlac_ir::DType;
use xlac_ir::attention::{Formula, Vectors};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::lines::Rows;
use super::{Block, COLUMNS, MAXIMUM, RESCALE, Reach, SUM, UNROLL, fold_into};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::{Accuracy, Values};
use crate::schedule::common::evaluate::{Indexing, variable};
use crate::schedule::cpu::walk::count;

/// The first `count` columns of the tile that begins at `start`.
struct Tile {
    start: Expr,
    count: Expr,
}

impl Tile {
    fn each_line(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Expr)) {
        count(b, &(0.into()..self.count.clone()), 0..COLUMNS, body);
    }
}

impl Block<'_> {
    pub(super) fn take_band(&self, b: &mut Builder, rows: Rows, start: Reg, [first, end, dense_from, dense_to]: Reach) {
        let (attention, after) = (self.site.attention, b.add(start, COLUMNS));
        let stop = b.least(after, end);
        let (has_begun, goes_on) = (b.below(first, stop), b.below(start, stop));
        let is_needed = b.and(has_begun, goes_on);
        b.when(is_needed, |b| {
            let tile =
                Tile { start: variable(start, self.columns()), count: variable(b.sub(stop, start), COLUMNS + 1) };
            (0..attention.products.len()).for_each(|number| self.multiply(b, &tile, &rows, number));
            let weigh = |formula| {
                let (tile, rows) = (&tile, &rows);
                move |b: &mut Builder| self.weigh(b, tile, rows, formula)
            };
            match &attention.mask {
                None => weigh(&attention.formula)(b),
                Some(mask) => {
                    let (from_start, to_stop) = (b.at_least(start, dense_from), b.at_least(dense_to, stop));
                    let keeps_all = b.and(from_start, to_stop);
                    b.branch(keeps_all, weigh(&mask.kept), weigh(&attention.formula));
                }
            }
            (0..attention.outputs.len()).for_each(|number| self.accumulate(b, &tile, &rows, number));
        });
    }

    /// Adds `lanes` times element `step` of a column's vector to a sum.
    fn multiply_into(&self, b: &mut Builder, sum: Var, lanes: Reg, vectors: &Vectors, [line, step]: [Expr; 2]) {
        let (_, tile) = self.tiles.iter().find(|tile| tile.0 == vectors).expect("all the columns' vectors have a tile");
        let (element, old) = (tile.load(b, &(line * vectors.width + step), &Guard::default(), 1), b.get(sum));
        let new = b.map(ScalarOp::Fma, &[lanes, element, old]);
        b.set(sum, new);
    }

    fn multiply(&self, b: &mut Builder, tile: &Tile, rows: &Rows, number: usize) {
        let vectors = &self.site.attention.products[number][1];
        let groups = (tile.count.clone() + (UNROLL - 1)).floor_div(UNROLL);
        count(b, &(0.into()..groups), 0..COLUMNS / UNROLL, |b, group| {
            let nothing = b.constant(Scalar::zero(DType::F32), rows.count);
            let sums: Vec<(Expr, Var)> =
                (0..UNROLL).map(|turn| (group.clone() * UNROLL + turn, b.var(nothing))).collect();
            b.repeat(vectors.width, |b, step| {
                let lanes = self.rows[number].get(b, step.clone(), rows);
                sums.iter()
                    .for_each(|(line, sum)| self.multiply_into(b, *sum, lanes, vectors, [line.clone(), step.clone()]));
            });
            for (line, sum) in sums {
                let sum = b.get(sum);
                self.products[number].set(b, line, rows, sum);
            }
        });
    }

    /// Turns a tile's products into weights, and brings the statistics up to date.
    fn weigh(&self, b: &mut Builder, tile: &Tile, rows: &Rows, formula: &Formula) {
        let site = self.site_of(rows);
        let values = |b: &mut Builder, line: &Expr| {
            let products = self.products.iter().map(|lines| lines.get(b, line.clone(), rows)).collect();
            let column = b.opaque(&(tile.start.clone() + line.clone()), self.columns());
            Values::new(site.moved(site.attention.column_axis(), column), formula, Accuracy::Full, products)
        };
        let softmax = formula.score.map(|score| {
            let old = self.statistics.get(b, MAXIMUM.into(), rows);
            let maximum = b.var(old);
            tile.each_line(b, |b, line| {
                let score = values(b, &line).get(b, score);
                self.scores.set(b, line, rows, score);
                fold_into(b, maximum, ScalarOp::Max, score);
            });
            let (new, sum) = (b.get(maximum), self.statistics.get(b, SUM.into(), rows));
            let (base, factor) = Accuracy::Full.rebase(b, old, new);
            self.statistics.set(b, MAXIMUM.into(), rows, new);
            self.statistics.set(b, RESCALE.into(), rows, factor);
            let sum = b.mul(sum, factor);
            let (start, earlier) = if self.is_long() {
                (b.constant(Scalar::zero(DType::F32), rows.count), Some(sum))
            } else {
                (sum, None)
            };
            (base, b.var(start), earlier)
        });
        tile.each_line(b, |b, line| {
            let mut values = values(b, &line);
            values.exponential = softmax.map(|(base, sum, _)| {
                let score = self.scores.get(b, line.clone(), rows);
                let fall = b.sub(score, base);
                let exponential = Accuracy::Full.exp(b, fall);
                fold_into(b, sum, ScalarOp::Add, exponential);
                exponential
            });
            for (&weight, lines) in formula.weights.iter().zip(&self.weights) {
                let weight = values.get(b, weight);
                lines.set(b, line.clone(), rows, weight);
            }
        });
        if let Some((_, sum, earlier)) = softmax {
            let sum = b.get(sum);
            let sum = earlier.map_or(sum, |earlier| b.add(earlier, sum));
            self.statistics.set(b, SUM.into(), rows, sum);
        }
    }

    fn accumulate(&self, b: &mut Builder, tile: &Tile, rows: &Rows, number: usize) {
        let vectors = &self.site.attention.outputs[number].values;
        // Groups of two would wait for their own sums, so the rest is made up of groups of four.
        let short_groups = (0..3).find(|short| (vectors.width - 4 * short) % UNROLL == 0).unwrap_or(0);
        let whole = vectors.width - 4 * short_groups;
        for (first, groups, size) in [(0, whole / UNROLL, UNROLL), (whole, short_groups, 4)] {
            b.repeat(groups, |b, group| {
                let earlier = |b: &mut Builder, step: &Expr| {
                    let sum = self.sums[number].get(b, step.clone(), rows);
                    self.scaled(b, sum, rows)
                };
                let start = |turn: i64| {
                    let step = group.clone() * size + first + turn;
                    let sum = if self.is_long() {
                        b.constant(Scalar::zero(DType::F32), rows.count)
                    } else {
                        earlier(b, &step)
                    };
                    (step, b.var(sum))
                };
                let sums: Vec<(Expr, Var)> = (0..size).map(start).collect();
                tile.each_line(b, |b, line| {
                    let weights = self.weights[number].get(b, line.clone(), rows);
                    sums.iter().for_each(|(step, sum)| {
                        self.multiply_into(b, *sum, weights, vectors, [line.clone(), step.clone()])
                    });
                });
                for (step, sum) in sums {
                    let mut sum = b.get(sum);
                    if self.is_long() {
                        let earlier = earlier(b, &step);
                        sum = b.add(earlier, sum);
                    }
                    self.sums[number].set(b, step, rows, sum);
                }
            });
        }
    }
}
