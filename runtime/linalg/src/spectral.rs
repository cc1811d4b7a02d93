//! Hermitian eigenproblems and singular values, by faer's solvers on a normalised copy of each matrix.
//!
//! Without vectors, faer only reduces the matrix to a band, and bisection finds the values.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams, svd_scratch};
use faer::perm::swap_cols_idx;
use faer::reborrow::ReborrowMut;
use faer::{Auto, Col, Mat, MatMut, Par};

use crate::batch::Batch;
use crate::bisection;
use crate::dense::{column_mut, copy, copy_with, keep_lower, normalise, set_identity, workspace};
use crate::householder::Reflectors;
use crate::scalar::Scalar;
use crate::threads::Threads;

pub fn eigh<T: Scalar>(batch: &Batch, threads: Threads, lower: bool) {
    threads.with_rayon(batch.size(0).0, |par| solve_eigh::<T>(batch, par, lower));
}

fn solve_eigh<T: Scalar>(batch: &Batch, par: Par, lower: bool) {
    let (n, _) = batch.size(0);
    if n == 0 {
        return;
    }
    let has_vectors = batch.has(2);
    let (mut a, mut values) = (workspace::<T>(n, n), Diag::<T>::zeros(n));
    let mut vectors = workspace::<T>(n, if has_vectors { n } else { 0 });
    let mut memory = MemBuffer::new(match has_vectors {
        true => self_adjoint_evd_scratch::<T>(n, ComputeEigenvectors::Yes, par, Default::default()),
        false => tridiag_in_place_scratch::<T>(n, par, Default::default()),
    });
    for item in batch.items() {
        if lower {
            copy(a.as_mut(), batch.matrix(0, item));
        } else {
            copy_with(a.as_mut(), batch.matrix(0, item).transpose(), T::conjugate);
        }
        keep_lower(a.as_mut());
        (0..n).for_each(|i| a[(i, i)] = T::of(a[(i, i)].re()));
        let unit = normalise(a.as_mut()).filter(|_| {
            let stack = MemStack::new(&mut memory);
            if !has_vectors {
                values = eigenvalues(a.as_mut(), par, stack);
                return true;
            }
            self_adjoint_evd(a.as_ref(), values.as_mut(), Some(vectors.as_mut()), par, stack, Default::default())
                .is_ok()
        });
        if unit.is_none() {
            vectors.fill(T::NAN);
        }
        if has_vectors {
            copy(batch.matrix_mut(1, item), vectors.as_ref());
        }
        store_values(batch.slice_mut(1 + usize::from(has_vectors), item), &values, unit);
    }
}

/// Of the lower triangle, which is overwritten.
fn eigenvalues<T: Scalar>(mut a: MatMut<T>, par: Par, stack: &mut MemStack) -> Diag<T> {
    let n = a.nrows();
    tridiag_in_place(a.rb_mut(), Mat::zeros(1, n - 1).as_mut(), par, stack, Default::default());
    let diagonal = Vec::from_iter((0..n).map(|i| T::Re::of(a[(i, i)].re())));
    let off_diagonal = Vec::from_iter((1..n).map(|i| T::Re::of(a[(i, i - 1)].modulus())));
    let mut values = vec![T::Re::ZERO; n];
    bisection::eigenvalues(&diagonal, &off_diagonal, 0, &mut values);
    Col::from_fn(n, |i| T::of(values[i].re())).into_diagonal()
}

/// Of a tall matrix, which is overwritten. They are the upper half of the eigenvalues of Golub and Kahan's matrix, which
/// has zeros on its diagonal, and the elements of the bidiagonal form beside it.
fn singular_values<T: Scalar>(mut a: MatMut<T>, par: Par, stack: &mut MemStack) -> Diag<T> {
    let n = a.ncols();
    let [mut left, mut right] = [n, n - 1].map(|count| Mat::zeros(1, count));
    bidiag_in_place(a.rb_mut(), left.as_mut(), right.as_mut(), par, stack, Default::default());
    let band = Vec::from_iter((0..2 * n - 1).map(|at| T::Re::of(a[(at / 2, at.div_ceil(2))].modulus())));
    let mut values = vec![T::Re::ZERO; n];
    bisection::eigenvalues(&vec![T::Re::ZERO; 2 * n], &band, n, &mut values);
    Col::from_fn(n, |i| T::of(values[n - 1 - i].modulus())).into_diagonal()
}

pub fn svd<T: Scalar>(batch: &Batch, threads: Threads) {
    let (rows, columns) = batch.size(0);
    threads.with_rayon(rows.min(columns), |par| solve_svd::<T>(batch, par));
}

/// The solver sees a tall matrix: the transpose of a wide one, and the R of a very tall one.
fn solve_svd<T: Scalar>(batch: &Batch, par: Par) {
    let ((rows, columns), has_vectors) = (batch.size(0), batch.has(2));
    let (wide, m, n) = (rows < columns, rows.max(columns), rows.min(columns));
    if n == 0 {
        let arrays = (2..4).filter(|_| has_vectors);
        return arrays
            .for_each(|array| batch.items().for_each(|item| set_identity(batch.matrix_mut::<T>(array, item))));
    }
    let (u_columns, v_columns) = if has_vectors { (batch.size(2).1.max(batch.size(3).0), n) } else { (0, 0) };
    let (mut a, mut values) = (workspace::<T>(m, n), Diag::<T>::zeros(n));
    let (mut u, mut v) = (workspace::<T>(m, u_columns), workspace::<T>(n, v_columns));
    let mut qr = (m >= 2 * n)
        .then(|| (Reflectors::new(m, n.max(u_columns), Threads::ONE), vec![T::ZERO; n], workspace::<T>(n, n)));
    let (solved_rows, solved_columns) = if qr.is_some() { (n, v_columns) } else { (m, u_columns) };

    // faer's own QR would round small singular values to zero.
    let params = SvdParams { qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() };
    let mut memory = MemBuffer::new(match has_vectors {
        true => svd_scratch::<T>(solved_rows, n, ComputeSvdVectors::Full, ComputeSvdVectors::Full, par, params.into()),
        false => bidiag_in_place_scratch::<T>(solved_rows, n, par, Default::default()),
    });
    for item in batch.items() {
        copy(a.as_mut(), if wide { batch.matrix(0, item).transpose() } else { batch.matrix(0, item) });
        let unit = normalise(a.as_mut()).filter(|_| {
            if let Some((reflectors, scales, r)) = &mut qr {
                reflectors.factorise(a.as_mut(), scales);
                copy(r.as_mut(), a.get(..n, ..));
                (0..n).for_each(|j| column_mut(r.as_mut(), j)[j + 1..].fill(T::ZERO));
                set_identity(u.as_mut());
            }
            let (matrix, stack) = (qr.as_mut().map_or(&mut a, |(_, _, r)| r), MemStack::new(&mut memory));
            if !has_vectors {
                values = singular_values(matrix.as_mut(), par, stack);
                return true;
            }
            let (left, right) = (u.get_mut(..solved_rows, ..solved_columns), v.as_mut());
            svd::svd(matrix.as_ref(), values.as_mut(), Some(left), Some(right), par, stack, params.into()).is_ok()
        });
        // The solver may leave values that are only rounding errors out of order.
        for i in 1..n {
            let mut j = i;
            while j > 0 && values[j].re() > values[j - 1].re() {
                (values[j - 1], values[j]) = (values[j], values[j - 1]);
                [&mut u, &mut v]
                    .into_iter()
                    .filter(|_| has_vectors)
                    .for_each(|vectors| swap_cols_idx(vectors.as_mut(), j - 1, j));
                j -= 1;
            }
        }
        store_values(batch.slice_mut(1, item), &values, unit);
        if !has_vectors {
            continue;
        }
        if unit.is_none() {
            u.fill(T::NAN);
            v.fill(T::NAN);
        } else if let Some((reflectors, scales, _)) = &mut qr {
            reflectors.apply(a.as_ref(), scales, u.as_mut(), false);
        }
        let (left, right) = (batch.matrix_mut(2, item), batch.matrix_mut(3, item));
        let (left, right) = if wide { (right.transpose_mut(), left.transpose_mut()) } else { (left, right) };
        copy(left, u.as_ref());
        copy_with(right, v.transpose(), T::conjugate);
    }
}

/// Undoes the normalisation. Without a unit, the solver failed.
fn store_values<T: Scalar>(to: &mut [T::Re], values: &Diag<T>, unit: Option<f64>) {
    to.iter_mut().enumerate().for_each(|(i, to)| *to = Scalar::of(values[i].re() * unit.unwrap_or(f64::NAN)));
}
