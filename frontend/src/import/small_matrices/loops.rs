//! Factorisations and solves as loops that finish one row or column in each step.
//!
//! Their shapes are static, so a step also goes over parts that are done or not yet begun. Stages with narrower bounds save most of that.

use std::ops::Range;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::scalar::ScalarOp::{Add, Max, Min};
use xlac_runtime::format::{LinAlg, Transpose};

use super::lines::Lines;
use super::lines::Side::{Columns, Rows};
use crate::import::builder::Builder;
use crate::module::Op;

const STAGE_STEPS: i64 = 16;

/// A tall matrix has at least this many rows for each column.
const TALL: i64 = 4;

/// A pivot's key has the row's place above this many bits, which hold its first number.
const ROW_BITS: f64 = 16.0;

fn stages(steps: i64) -> impl Iterator<Item = Range<i64>> {
    let count = (steps + STAGE_STEPS - 1) / STAGE_STEPS;
    (0..count).map(move |stage| stage * steps / count..(stage + 1) * steps / count)
}

pub struct Loops<'b, 'a, 'o> {
    pub builder: &'b mut Builder<'a>,
    pub op: Op<'o>,
}

impl Loops<'_, '_, '_> {
    pub fn graph(&mut self) -> &mut Graph {
        &mut self.builder.graph
    }

    /// `step` is given its number as an i32 scalar.
    pub fn repeat<const N: usize, const M: usize>(
        &mut self,
        steps: Range<i64>,
        state: [Value; N],
        invariants: [Value; M],
        step: impl FnOnce(&mut Graph, Value, [Value; N], [Value; M]) -> [Value; N],
    ) -> Option<[Value; N]> {
        let body = |inner: &mut Builder, counter, state: &[Value], invariants: &[Value]| {
            let k = inner.graph.each([counter], |[counter]| counter.convert(DType::I32) + steps.start as f64);
            Ok(step(&mut inner.graph, k, std::array::from_fn(|at| state[at]), std::array::from_fn(|at| invariants[at]))
                .to_vec())
        };
        self.builder.counted_loop(self.op, steps.end - steps.start, &state, &invariants, body).ok()?.try_into().ok()
    }

    /// As [`Self::repeat`], for steps that go along the columns of the first state. If that is tall, it is kept transposed.
    fn repeat_along_columns<const N: usize, const M: usize>(
        &mut self,
        steps: Range<i64>,
        state: [Value; N],
        invariants: [Value; M],
        step: impl FnOnce(&mut Graph, Value, [Value; N], [Value; M]) -> [Value; N],
    ) -> Option<[Value; N]> {
        let g = self.graph();
        let is_tall = g.extent(state[0], Rows) >= TALL * g.extent(state[0], Columns);
        let turn = |g: &mut Graph, mut state: [Value; N]| {
            state[0] = if is_tall { g.transposed(state[0]) } else { state[0] };
            state
        };
        let state = turn(g, state);
        let state = self.repeat(steps, state, invariants, |g, k, state, invariants| {
            let state = turn(g, state);
            let next = step(g, k, state, invariants);
            turn(g, next)
        })?;
        Some(turn(self.graph(), state))
    }

    /// Takes `steps` steps on `a`, each of which finishes a column. `step` sees only the columns from the given one on.
    fn by_columns<const N: usize>(
        &mut self,
        steps: i64,
        mut state: [Value; N],
        step: impl Fn(&mut Graph, Value, i64, [Value; N]) -> [Value; N],
    ) -> Option<[Value; N]> {
        let mut finished = Vec::new();
        for stage in stages(steps) {
            state =
                self.repeat_along_columns(stage.clone(), state, [], |g, k, state, []| step(g, k, stage.start, state))?;
            let (g, width) = (self.graph(), stage.end - stage.start);
            if stage.end < steps {
                finished.push(g.part(state[0], Columns, 0..width));
                state[0] = g.part(state[0], Columns, width..g.extent(state[0], Columns));
            }
        }
        finished.push(state[0]);
        let last = self.graph().ty(state[0]).rank() - 1;
        state[0] = self.graph().concatenate(&finished, last);
        Some(state)
    }

    fn zeros_like(&mut self, matrices: Value) -> Value {
        self.graph().splat_like(0.0, matrices)
    }

    /// Finds the upper factor row by row. A matrix that is not positive definite gives a triangle of NaNs.
    pub fn cholesky(&mut self, a: Value, lower: bool) -> Option<Value> {
        let (order, mut u) = (self.graph().extent(a, Rows), self.zeros_like(a));
        for Range { start, end } in stages(order) {
            [u] = self.repeat(start..end, [u], [a], |g, k, [u], [a]| {
                let a = if lower { g.transposed(a) } else { a };
                let (above, own) = (g.part(u, Rows, 0..end), g.part(a, Columns, start..order));
                let (column, right, own) =
                    (g.lines(above, Columns, k), g.part(above, Columns, start..order), g.lines(own, Rows, k));
                let products = g.each([column, right], |[column, right]| column * right);
                let known = g.combined(Add, products, Rows);
                let rest = g.each([own, known], |[own, known]| own - known);
                let (diagonal, j) = (g.each([k], |[k]| k - start as f64), g.numbers(rest, Columns, start));
                let pivot = g.lines(rest, Columns, diagonal);
                let row = g.each([rest, pivot, j, k], |[rest, pivot, j, k]| {
                    (rest / pivot.sqrt()).unless(j.eq(k), pivot.sqrt()).unless(j.lt(k), 0.0)
                });
                [g.with_lines(u, Rows, k, row)]
            })?;
        }
        // A pivot that is zero, negative or NaN spoils every later one.
        let g = self.graph();
        let (last, i, j) = (g.part(u, Rows, order - 1..order), g.numbers(u, Rows, 0), g.numbers(u, Columns, 0));
        let last = g.part(last, Columns, order - 1..order);
        let u = g.each([u, last, i, j], |[u, last, i, j]| u.unless(!last.gt(0.0) & i.le(j), f64::NAN));
        Some(if lower { g.transposed(u) } else { u })
    }

    /// Substitutes row by row. From the right, that is done to the transposes.
    pub fn triangular_solve(&mut self, command: &LinAlg, a: Value, b: Value) -> Option<Value> {
        let transposed = (command.transpose() == Transpose::None) != command.left_side;
        let (order, is_forward) = (self.graph().extent(a, Rows), command.lower != transposed);
        let turn = |g: &mut Graph, matrices, turns: bool| if turns { g.transposed(matrices) } else { matrices };
        let turned = turn(self.graph(), b, !command.left_side);
        let mut x = self.zeros_like(turned);
        for stage in stages(order) {
            let found = if is_forward { 0..stage.end } else { order - stage.end..order };
            [x] = self.repeat(stage, [x], [a, b], |g, step, [x], [a, b]| {
                let k = g.each([step], |[step]| if is_forward { step } else { (order - 1) as f64 - step });
                let (a, b) = (turn(g, a, !transposed), turn(g, b, !command.left_side));
                let (row, own) = (g.lines(a, Columns, k), g.lines(b, Rows, k));
                let (factors, solved, diagonal) =
                    (g.part(row, Rows, found.clone()), g.part(x, Rows, found.clone()), g.lines(row, Rows, k));
                let i = g.numbers(factors, Rows, found.start);
                let factors = g.each([factors, i, k], |[factor, i, k]| {
                    factor.unless(if is_forward { i.ge(k) } else { i.le(k) }, 0.0)
                });
                let products = g.each([factors, solved], |[factor, solved]| factor * solved);
                let known = g.combined(Add, products, Rows);
                let line = g.each([own, known, diagonal], |[own, known, diagonal]| {
                    if command.unit_diagonal { own - known } else { (own - known) / diagonal }
                });
                [g.with_lines(x, Rows, k, line)]
            })?;
        }
        Some(turn(self.graph(), x, !command.left_side))
    }

    /// With partial pivoting: both factors, the pivots as a row, and the permutation as a column. Rows only note their `places`, and
    /// move at the end. The lower factor's columns are scaled then too.
    pub fn lu(&mut self, a: Value) -> Option<[Value; 3]> {
        let (g, zero) = (self.graph(), Scalar::zero(DType::I32));
        let (rows, steps) = (g.extent(a, Rows), g.extent(a, Rows).min(g.extent(a, Columns)));
        let (no_rows, pivots, i) = (g.filled(zero, a, [rows, 1]), g.filled(zero, a, [1, steps]), g.numbers(a, Rows, 0));
        let numbers = g.each([i, no_rows], |[i, _]| i);
        let [a, places, pivots] =
            self.by_columns(steps, [a, numbers, pivots], |g, k, first, [a, places, pivots]| {
                let (here, i, j) =
                    (g.each([k], |[k]| k - first as f64), g.numbers(a, Rows, 0), g.numbers(a, Columns, first));
                let column = g.lines(a, Columns, here);
                let sizes = g.each([column, places, k], |[x, place, k]| {
                    x.abs().unless(x.nan(), f64::INFINITY).unless(place.lt(k), -1.0)
                });
                let largest = g.combined(Max, sizes, Rows);
                let keys = g.each([sizes, largest, places, i], |[size, largest, place, i]| {
                    (place << ROW_BITS | i).unless(size.lt(largest), f64::from(i32::MAX))
                });
                let key = g.combined(Min, keys, Rows);
                let (chosen, its_place) =
                    (g.each([key], |[key]| key & (ROW_BITS.exp2() - 1.0)), g.each([key], |[key]| key >> ROW_BITS));
                let (top, pivot) = (g.lines(a, Rows, chosen), g.lines(column, Rows, chosen));
                let places = g.each([places, i, k, chosen, its_place], |[place, i, k, chosen, its_place]| {
                    place.unless(place.eq(k), its_place).unless(i.eq(chosen), k)
                });
                let factors = g.each([column, pivot, places, k], |[x, pivot, place, k]| {
                    (-x / pivot.unless(pivot.eq(0.0), 1.0)).unless(place.le(k), 0.0)
                });
                let top = g.each([top, j, k], |[top, j, k]| top.unless(j.le(k), 0.0));
                [add_outer_product(g, a, factors, top), places, g.with_lines(pivots, Columns, k, its_place)]
            })?;
        let g = self.graph();
        let permutation = g.with_lines(no_rows, Rows, places, numbers);
        let (a, j) = (g.lines(a, Rows, permutation), g.numbers(a, Columns, 0));
        let diagonal = g.lines(a, Rows, j);
        let factors = g.each([a, diagonal, i, j], |[x, pivot, i, j]| x.unless(i.gt(j) & pivot.ne(0.0), x / pivot));
        Some([factors, pivots, permutation])
    }

    /// Householder's QR in LAPACK's form: the reflectors below the triangle, and their scales as a row.
    pub fn qr(&mut self, a: Value) -> Option<[Value; 2]> {
        let g = self.graph();
        let steps = g.extent(a, Rows).min(g.extent(a, Columns));
        let scales = g.filled(Scalar::zero(g.dtype(a)), a, [1, steps]);
        self.by_columns(steps, [a, scales], |g, k, first, [a, scales]| {
            let (here, i, j) =
                (g.each([k], |[k]| k - first as f64), g.numbers(a, Rows, 0), g.numbers(a, Columns, first));
            let column = g.lines(a, Columns, here);
            let (head, tail) = (g.lines(column, Rows, k), g.each([column, i, k], |[x, i, k]| x.unless(i.le(k), 0.0)));
            let sizes = g.each([tail], |[x]| x.abs());
            let largest = g.combined(Max, sizes, Rows);
            // The column is scaled so that its squares neither overflow nor vanish.
            let unit =
                g.each([largest, head], |[largest, head]| 1.0 / largest.max(head.abs()).max(16.0 / head.largest()));
            let squares = g.each([tail, unit], |[x, unit]| (x * unit) * (x * unit));
            let (sum, alpha) = (g.combined(Add, squares, Rows), g.each([head, unit], |[head, unit]| head * unit));
            let beta = g.each([alpha, sum], |[alpha, sum]| -alpha.fma(alpha, sum).sqrt().times_sign_of(alpha));
            let scale = g.each([alpha, beta, largest], |[alpha, beta, largest]| {
                ((beta - alpha) / beta).unless(largest.eq(0.0), 0.0)
            });
            let diagonal = g.each([beta, unit, head, largest], |[beta, unit, head, largest]| {
                (beta / unit).unless(largest.eq(0.0), head)
            });
            let v = g.each([tail, unit, alpha, beta, i, k], |[x, unit, alpha, beta, i, k]| {
                (x * unit / (alpha - beta)).unless(x.eq(0.0), 0.0).unless(i.eq(k), 1.0)
            });
            let finished = g.each([column, v, diagonal, i, k], |[x, v, diagonal, i, k]| {
                x.unless(i.gt(k), v).unless(i.eq(k), diagonal)
            });
            let [v, finished, scale] =
                g.barrier(&[v, finished, scale])[..].try_into().expect("a barrier gives its operands");
            let reflected = reflect(g, a, v, scale);
            let a = g.each([a, reflected, finished, j, k], |[x, reflected, finished, j, k]| {
                x.unless(j.gt(k), reflected).unless(j.eq(k), finished)
            });
            [a, g.with_lines(scales, Columns, k, scale)]
        })
    }

    /// `Q·c` or `Qᵀ·c`, where `Q` is the product of `reflectors`, whose `scales` are a row.
    pub fn apply_q(&mut self, reflectors: Value, scales: Value, c: Value, transposed: bool) -> Option<Value> {
        let steps = self.graph().extent(scales, Columns);
        let [c] =
            self.repeat_along_columns(0..steps, [c], [reflectors, scales], |g, step, [c], [reflectors, scales]| {
                let k = g.each([step], |[step]| if transposed { step } else { (steps - 1) as f64 - step });
                let (column, scale, i) =
                    (g.lines(reflectors, Columns, k), g.lines(scales, Columns, k), g.numbers(c, Rows, 0));
                let v = g.each([column, i, k], |[x, i, k]| x.unless(i.eq(k), 1.0).unless(i.lt(k), 0.0));
                [reflect(g, c, v, scale)]
            })?;
        Some(c)
    }
}

/// `(I - scale·v·vᵀ)·a`
fn reflect(g: &mut Graph, a: Value, v: Value, scale: Value) -> Value {
    let products = g.each([v, a], |[v, x]| v * x);
    let projections = g.combined(Add, products, Rows);
    let row = g.each([projections, scale], |[projection, scale]| -projection * scale);
    add_outer_product(g, a, v, row)
}

/// The barrier has `column` and `row` stored first, so that `a` can be updated in place.
fn add_outer_product(g: &mut Graph, a: Value, column: Value, row: Value) -> Value {
    let stored = g.barrier(&[column, row]);
    g.each([a, stored[0], stored[1]], |[x, column, row]| column.fma(row, x))
}
