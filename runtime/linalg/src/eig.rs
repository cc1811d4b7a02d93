//! Eigenvalues and eigenvectors of general matrices, from the Schur form of the balanced matrix.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatRef, Par, c64};

use crate::batch::Batch;
use crate::dense::{axpy, column, column_mut, copy_with, divide, norm, normalise, vectorised, workspace};
use crate::scalar::Scalar;
use crate::schur::{Schur, rotate};
use crate::threads::Threads;

pub fn eig<T: Scalar>(batch: &Batch, threads: Threads, left: bool, right: bool) {
    let (n, _) = batch.size(0);
    let sides = || [(left, Side::Left), (right, Side::Right)].into_iter().filter(|side| side.0).map(|side| side.1);
    let (mut schur, mut scales) = (Schur::<T>::new(n, left || right, threads), vec![1.0; n]);
    let [mut t, mut z, mut x, mut vectors] = [(); 4].map(|()| workspace::<T::Complex>(schur.z.nrows(), n));
    let mut values = vec![c64::ZERO; n];
    for item in batch.items() {
        let unit = schur.load(batch.matrix(0, item)).and_then(|unit| Some(unit * balance(&mut schur, &mut scales)?));
        let Some(unit) = unit.filter(|_| schur.decompose()) else {
            (1..2 + sides().count()).for_each(|array| batch.slice_mut(array, item).fill(<T::Complex>::NAN));
            continue;
        };
        // Each real 2×2 block holds a conjugate pair, of which the one above the real axis comes first.
        let pairs = || (1..n).filter(|&row| schur.t[(row, row - 1)] != T::ZERO).map(|row| row - 1);
        values.iter_mut().enumerate().for_each(|(i, value)| *value = schur.t[(i, i)].widen());
        for i in pairs() {
            values[i].im = schur.t[(i, i + 1)].modulus().sqrt() * schur.t[(i + 1, i)].modulus().sqrt();
            values[i + 1] = values[i].conj();
        }
        batch
            .slice_mut(1, item)
            .iter_mut()
            .zip(&values)
            .for_each(|(to, value)| *to = <T::Complex>::narrow(value * unit));
        if !left && !right {
            continue;
        }

        copy_with(t.as_mut(), schur.t.as_ref(), |x| Scalar::narrow(x.widen()));
        copy_with(z.as_mut(), schur.z.as_ref(), |x| Scalar::narrow(x.widen()));
        for i in pairs() {
            let eigenvector = [c64::new(0.0, values[i].im), t[(i + 1, i)].widen()];
            let [c, s] = eigenvector.map(|part| Scalar::narrow(part / norm(&eigenvector)));
            rotate(t.as_mut(), z.as_mut(), i, (c, s));
        }
        for (side, array) in sides().zip(2..) {
            // Left eigenvectors are the right ones of the adjoint, which is upper triangular with its indices reversed.
            if side == Side::Left {
                copy_with(vectors.as_mut(), t.transpose().reverse_rows_and_cols(), Scalar::conjugate);
            }
            let triangle = if side == Side::Left { vectors.as_ref() } else { t.as_ref() };
            (0..n).for_each(|k| vectorised!(back_substitute(triangle, k, column_mut(x.as_mut(), k))));
            let x = if side == Side::Left { x.reverse_rows_and_cols() } else { x.as_ref() };
            threads.by_columns(vectors.as_mut(), n, |columns, strip| {
                matmul(strip, Accum::Replace, z.as_ref(), x.get(.., columns), Scalar::ONE, Par::Seq)
            });

            let mut result = batch.matrix_mut::<T::Complex>(array, item);
            for (k, value) in values.iter().enumerate() {
                if T::IS_REAL && value.im < 0.0 {
                    (0..n).for_each(|i| result[(i, k)] = result[(i, k - 1)].conjugate());
                    continue;
                }
                let vector = column_mut(vectors.as_mut(), k);
                let unbalance = |scale: f64| if side == Side::Left { 1.0 / scale } else { scale };
                vector.iter_mut().zip(&scales).for_each(|(x, &scale)| *x = x.scaled(unbalance(scale)));
                make_unit(vector, T::IS_REAL && value.im == 0.0);
                schur.order.iter().zip(vector).for_each(|(&row, x)| result[(row, k)] = *x);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

/// Divides each row and multiplies its column by a power of two until their norms are alike, as `gebal` does. That
/// keeps the eigenvalues and shrinks the matrix, and with it their errors. Gives what [`normalise`] then does.
fn balance<T: Scalar>(schur: &mut Schur<T>, scales: &mut [f64]) -> Option<f64> {
    let (t, coupled) = (&mut schur.t, schur.coupled.clone());
    let limit = T::TINY.sqrt();
    scales.fill(1.0);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for i in coupled.clone() {
            let squares = coupled.clone().map(|j| t[(i, j)].widen().norm_sqr());
            let (row, column) = (squares.sum::<f64>().sqrt(), norm(&column(t.as_ref(), i)[coupled.clone()]));
            let factor = ((row / column).log2() / 2.0).round().exp2();
            if column * factor + row / factor < 0.95 * (column + row)
                && (limit..1.0 / limit).contains(&(scales[i] * factor))
            {
                for j in (0..t.nrows()).filter(|&j| j != i) {
                    (t[(i, j)], t[(j, i)]) = (t[(i, j)].scaled(1.0 / factor), t[(j, i)].scaled(factor));
                }
                scales[i] *= factor;
                changed = true;
            }
        }
    }
    normalise(t.as_mut())
}

/// The eigenvector of an upper triangular matrix for its `k`th diagonal element.
#[inline(always)]
fn back_substitute<T: Scalar>(t: MatRef<T>, k: usize, x: &mut [T]) {
    const LARGEST: f64 = 1e8;
    let value = t[(k, k)];
    let least_gap = T::TINY.max(T::EPSILON * value.norm1());
    x.fill(T::ZERO);
    x[k] = T::ONE;
    axpy(&mut x[..k], -T::ONE, column(t, k));
    for i in (0..k).rev() {
        // A repeated eigenvalue is moved by a rounding error.
        let gap = Some(t[(i, i)] - value).filter(|gap| gap.norm1() >= least_gap).unwrap_or(T::of(least_gap));
        if x[i].norm1() > LARGEST * gap.norm1() {
            let shrink = gap.norm1() / x[i].norm1();
            x[..=k].iter_mut().for_each(|x| *x = x.scaled(shrink));
        }
        x[i] = x[i].over(gap);
        let factor = -x[i];
        axpy(&mut x[..i], factor, column(t, i));
    }
}

/// Scales a vector to norm 1, with its largest element real and positive.
fn make_unit<T: Scalar>(x: &mut [T], is_real: bool) {
    let largest = (0..x.len()).fold(0, |best, i| if x[i].modulus() > x[best].modulus() { i } else { best });
    divide(x, x[largest].widen());
    x[largest] = T::ONE;
    if is_real {
        x.iter_mut().for_each(|x| *x = T::of(x.re()));
    }
    divide(x, norm(x).into());
}
