//! Symmetric eigenproblems and SVDs by cyclic Jacobi rotations, which have no branches and so suit SIMD lanes.
//!
//! Each matrix is first scaled to about 1, so that no square overflows. One that is not finite gives NaNs. The sweeps
//! are a counted loop, which keeps the code short and becomes a register loop.

use xlac_ir::DType;
use xlac_ir::graph::Value;

use crate::import::Result;
use crate::import::builder::Builder;
use crate::import::math::{Term, formula};
use crate::module::Op;

/// A square matrix as its columns.
type Columns<'g> = Vec<Vec<Term<'g>>>;

/// Convergence is quadratic. These are two more than any of 100,000 random, graded and clustered matrices needed.
fn sweeps(order: usize, dtype: DType) -> i64 {
    match order {
        ..=2 => 2,
        _ => order as i64 + if dtype == DType::F64 { 4 } else { 3 },
    }
}

/// The eigenvalues in ascending order, and then the eigenvectors. It reads the lower triangle of the row-major `a`.
pub fn eigh(builder: &mut Builder, op: Op, a: &[Value], order: usize) -> Result<Vec<Value>> {
    let lower = Vec::from_iter((0..order).flat_map(|row| (0..=row).map(move |column| a[row * order + column])));
    let at = |i: usize, j: usize| i.max(j) * (i.max(j) + 1) / 2 + i.min(j);
    let state = iterate(builder, op, &lower, order, |a, [p, q]| {
        let off = a[at(p, q)];
        let (tangent, rotation) = Rotation::that_clears(off, a[at(q, q)] - a[at(p, p)]);
        (a[at(p, p)], a[at(q, q)]) = ((-tangent).fma(off, a[at(p, p)]), tangent.fma(off, a[at(q, q)]));
        a[at(p, q)] = off.constant(0.0);
        for k in (0..order).filter(|&k| k != p && k != q) {
            (a[at(k, p)], a[at(k, q)]) = rotation.apply(a[at(k, p)], a[at(k, q)]);
        }
        rotation
    })?;
    Ok(formula(&mut builder.graph, &state, |state| {
        let (unit, (a, vectors)) = (state[0], state[1..].split_at(lower.len()));
        let pairs = vectors.chunks(order).enumerate().map(|(k, vector)| [&[a[at(k, k)]], vector].concat());
        let sorted = sort(pairs.collect(), Term::gt);
        let values = sorted.iter().map(|pair| pair[0] * unit);
        let vectors = (1..=order).flat_map(|row| sorted.iter().map(move |pair| pair[row]));
        values.chain(vectors).map(|result| result.unless(!unit.finite(), f64::NAN)).collect()
    }))
}

/// The singular values in descending order, `U`, and the transpose of `V`.
///
/// Rotations from the right make the columns orthogonal. Their QR factorisation then gives `U`, also where some are zero.
pub fn svd(builder: &mut Builder, op: Op, a: &[Value], order: usize) -> Result<Vec<Value>> {
    let by_columns = Vec::from_iter((0..a.len()).map(|at| a[at % order * order + at / order]));
    let state = iterate(builder, op, &by_columns, order, |a, [p, q]| {
        let [left, right] = [p, q].map(|column| &a[column * order..][..order]);
        let (_, rotation) = Rotation::that_clears(dot(left, right), dot(right, right) - dot(left, left));
        rotation.apply_to_columns(a, order, [p, q]);
        rotation
    })?;
    Ok(formula(&mut builder.graph, &state, |state| {
        let (unit, (a, v)) = (state[0], state[1..].split_at(order * order));
        let triples = a.chunks(order).zip(v.chunks(order)).map(|(a, v)| [&[norm(a)], a, v].concat());
        let sorted = sort(triples.collect(), Term::lt);
        let u = orthonormal(sorted.iter().map(|triple| triple[1..=order].to_vec()).collect());
        let values = sorted.iter().map(|triple| triple[0] * unit);
        let u = (0..order).flat_map(|row| u.iter().map(move |column| column[row]));
        let v = sorted.iter().flat_map(|triple| &triple[1 + order..]).copied();
        values.chain(u).chain(v).map(|result| result.unless(!unit.finite(), f64::NAN)).collect()
    }))
}

/// Sweeps `rotate` over all pairs of columns. Gives the unit that `a` was divided by, what became of `a`, and the product
/// of the rotations by columns.
fn iterate(
    builder: &mut Builder,
    op: Op,
    a: &[Value],
    order: usize,
    rotate: impl for<'g> Fn(&mut [Term<'g>], [usize; 2]) -> Rotation<'g>,
) -> Result<Vec<Value>> {
    let start = formula(&mut builder.graph, a, |a| {
        let unit = unit_of(a);
        [unit].into_iter().chain(a.iter().map(|&element| element / unit)).chain(identity(unit, order)).collect()
    });
    let count = sweeps(order, builder.graph.dtype(a[0]));
    let state = builder.counted_loop(op, count, &start[1..], &[], |inner, _, state, _| {
        Ok(formula(&mut inner.graph, state, |state| {
            let mut state = state.to_vec();
            let (a, vectors) = state.split_at_mut(a.len());
            for pair in (0..order).flat_map(|p| (p + 1..order).map(move |q| [p, q])) {
                rotate(a, pair).apply_to_columns(vectors, order, pair);
            }
            state
        }))
    })?;
    Ok([&start[..1], &state].concat())
}

/// The tangent of the smaller rotation that clears `off` in a symmetric 2×2 whose diagonal rises by `rise`.
pub fn clearing_tangent<'g>(off: Term<'g>, rise: Term<'g>) -> Term<'g> {
    let twice = off + off;
    twice.times_sign_of(rise) / (rise.abs() + rise.fma(rise, twice * twice).sqrt())
}

#[derive(Clone, Copy)]
struct Rotation<'g> {
    cosine: Term<'g>,
    sine: Term<'g>,
}

impl<'g> Rotation<'g> {
    /// Also gives the tangent.
    fn that_clears(off: Term<'g>, rise: Term<'g>) -> (Term<'g>, Self) {
        // An element whose square would underflow is far below the rounding error.
        let tangent = clearing_tangent(off, rise).unless(off.abs().lt(smallest_normal(off).sqrt()), 0.0);
        let cosine = 1.0 / tangent.fma(tangent, 1.0).sqrt();
        (tangent, Self { cosine, sine: tangent * cosine })
    }

    fn apply(self, x: Term<'g>, y: Term<'g>) -> (Term<'g>, Term<'g>) {
        (self.cosine.fma(x, -(self.sine * y)), self.sine.fma(x, self.cosine * y))
    }

    fn apply_to_columns(self, by_columns: &mut [Term<'g>], order: usize, pair: [usize; 2]) {
        for [p, q] in (0..order).map(|row| pair.map(|column| column * order + row)) {
            (by_columns[p], by_columns[q]) = self.apply(by_columns[p], by_columns[q]);
        }
    }
}

/// The `Q` of a QR factorisation by Givens rotations, for an `R` whose diagonal is not negative.
fn orthonormal(mut a: Columns) -> Columns {
    let (order, mut q) = (a.len(), Vec::from_iter(identity(a[0][0], a.len())));
    for (top, row) in (0..order).flat_map(|top| (top + 1..order).map(move |row| (top, row))) {
        // Subnormal numbers have too few digits for a sine and a cosine, unless they are scaled first.
        let unit = unit_of(&[a[top][top], a[top][row]]);
        let [x, y] = [top, row].map(|at| a[top][at] / unit);
        let length = x.fma(x, y * y).sqrt();
        let is_zero = length.eq(0.0);
        let rotation = Rotation { cosine: (x / length).unless(is_zero, 1.0), sine: (-y / length).unless(is_zero, 0.0) };
        a.iter_mut().for_each(|column| (column[top], column[row]) = rotation.apply(column[top], column[row]));
        rotation.apply_to_columns(&mut q, order, [top, row]);
    }
    let signed = |(k, column): (usize, &[_])| column.iter().map(|x: &Term| x.times_sign_of(a[k][k])).collect();
    q.chunks(order).enumerate().map(signed).collect()
}

/// By the first element of each list, with a network of exchanges.
fn sort<'g>(mut lists: Columns<'g>, is_out_of_order: fn(Term<'g>, Term<'g>) -> Term<'g>) -> Columns<'g> {
    for first in (1..lists.len()).rev().flat_map(|end| 0..end) {
        let [left, right] = lists.get_disjoint_mut([first, first + 1]).expect("they are two of the lists");
        let swaps = is_out_of_order(left[0], right[0]);
        left.iter_mut().zip(right).for_each(|(x, y)| (*x, *y) = (x.unless(swaps, *y), y.unless(swaps, *x)));
    }
    lists
}

fn identity(like: Term, order: usize) -> impl Iterator<Item = Term> {
    (0..order * order).map(move |at| like.constant(if at % (order + 1) == 0 { 1.0 } else { 0.0 }))
}

fn dot<'g>(x: &[Term<'g>], y: &[Term<'g>]) -> Term<'g> {
    x[1..].iter().zip(&y[1..]).fold(x[0] * y[0], |sum, (&x, &y)| x.fma(y, sum))
}

fn norm<'g>(x: &[Term<'g>]) -> Term<'g> {
    let unit = unit_of(x);
    let scaled = Vec::from_iter(x.iter().map(|&element| element / unit));
    dot(&scaled, &scaled).sqrt() * unit
}

fn smallest_normal(like: Term) -> f64 {
    if like.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The greatest normal power of two that is no larger than the largest of `x`, by which they divide exactly. It is
/// infinite if one is not finite.
pub fn unit_of<'g>(x: &[Term<'g>]) -> Term<'g> {
    let largest = x.iter().fold(x[0].constant(smallest_normal(x[0])), |largest, element| largest.max(element.abs()));
    let bits = if largest.dtype() == DType::F64 { DType::U64 } else { DType::U32 };
    (largest.bitcast(bits) & largest.constant(f64::INFINITY).bitcast(bits)).bitcast(largest.dtype())
}
