//! Hermitian eigenproblems and singular values, by faer's solvers on a normalised copy of each matrix.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams, svd_scratch};
use faer::perm::swap_cols_idx;
use faer::{Auto, Par};

use crate::batch::Batch;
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
    let (mut a, mut vectors, mut values) = (workspace::<T>(n, n), workspace::<T>(n, n), Diag::<T>::zeros(n));
    let mut memory =
        MemBuffer::new(self_adjoint_evd_scratch::<T>(n, ComputeEigenvectors::Yes, par, Default::default()));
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
            self_adjoint_evd(a.as_ref(), values.as_mut(), Some(vectors.as_mut()), par, stack, Default::default())
                .is_ok()
        });
        if unit.is_none() {
            vectors.fill(T::NAN);
        }
        copy(batch.matrix_mut(1, item), vectors.as_ref());
        store_values(batch.slice_mut(2, item), &values, unit);
    }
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
    let wanted = if has_vectors { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
    let mut memory = MemBuffer::new(svd_scratch::<T>(solved_rows, n, wanted, wanted, par, params.into()));
    for item in batch.items() {
        copy(a.as_mut(), if wide { batch.matrix(0, item).transpose() } else { batch.matrix(0, item) });
        let unit = normalise(a.as_mut()).filter(|_| {
            if let Some((reflectors, scales, r)) = &mut qr {
                reflectors.factorise(a.as_mut(), scales);
                copy(r.as_mut(), a.get(..n, ..));
                (0..n).for_each(|j| column_mut(r.as_mut(), j)[j + 1..].fill(T::ZERO));
                set_identity(u.as_mut());
            }
            let matrix = qr.as_ref().map_or(a.as_ref(), |(_, _, r)| r.as_ref());
            let (left, right) = has_vectors.then(|| (u.get_mut(..solved_rows, ..solved_columns), v.as_mut())).unzip();
            svd::svd(matrix, values.as_mut(), left, right, par, MemStack::new(&mut memory), params.into()).is_ok()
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
