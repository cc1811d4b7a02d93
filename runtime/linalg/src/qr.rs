//! QR factorisations, and products with their Q.

use faer::perm::swap_cols_idx;

use crate::batch::Batch;
use crate::dense::{column, copy, copy_with, norm, workspace};
use crate::householder::{Reflectors, eliminate_column};
use crate::scalar::Scalar;
use crate::threads::Threads;

pub fn qr<T: Scalar>(batch: &Batch, threads: Threads) {
    let (m, n) = batch.size(0);
    let (mut a, mut reflectors) = (workspace::<T>(m, n), Reflectors::new(m, n, threads));
    for item in batch.items() {
        threads.copy(a.as_mut(), batch.matrix(0, item));
        reflectors.factorise(a.as_mut(), batch.slice_mut(2, item));
        threads.copy(batch.matrix_mut(1, item), a.as_ref());
    }
}

/// Each step takes the column with the largest remaining norm, after those that the caller marked.
pub fn pivoted_qr<T: Scalar>(batch: &Batch) {
    let (m, n) = batch.size(0);
    // Each column's remaining norm, and what that was when last computed in full.
    let (mut a, mut norms) = (workspace::<T>(m, n), vec![(0.0, 0.0); n]);
    for item in batch.items() {
        let (marks, order) = (batch.slice::<i32>(1, item), batch.slice_mut::<i32>(3, item));
        copy(a.as_mut(), batch.matrix(0, item));
        order.iter_mut().zip(1..).for_each(|(place, number)| *place = number);
        let mut marked = 0;
        for j in (0..n).filter(|&j| marks[j] != 0) {
            swap_cols_idx(a.as_mut(), marked, j);
            order.swap(marked, j);
            marked += 1;
        }
        norms.iter_mut().enumerate().for_each(|(j, norms)| *norms = [norm(column(a.as_ref(), j)); 2].into());

        for (j, scale) in batch.slice_mut::<T>(4, item).iter_mut().enumerate() {
            if j >= marked {
                let pivot = (j..n).fold(j, |best, k| if norms[k].0 > norms[best].0 { k } else { best });
                swap_cols_idx(a.as_mut(), j, pivot);
                order.swap(j, pivot);
                norms.swap(j, pivot);
            }
            *scale = eliminate_column(a.as_mut(), j);
            for (k, (remaining, computed)) in
                norms.iter_mut().enumerate().skip(j + 1).filter(|(_, norms)| norms.0 != 0.0)
            {
                *remaining *= (1.0 - (a[(j, k)].modulus() / *remaining).powi(2)).max(0.0).sqrt();
                // Too many digits have cancelled.
                if (*remaining / *computed).powi(2) <= T::EPSILON.sqrt() {
                    *computed = norm(&column(a.as_ref(), k)[j + 1..]);
                    *remaining = *computed;
                }
            }
        }
        copy(batch.matrix_mut(2, item), a.as_ref());
    }
}

pub fn product<T: Scalar>(batch: &Batch, threads: Threads) {
    let (m, n) = batch.size(0);
    let (mut a, mut q, mut reflectors) = (workspace::<T>(m, n), workspace(m, n), Reflectors::new(m, n, threads));
    for item in batch.items() {
        threads.copy(a.as_mut(), batch.matrix(0, item));
        reflectors.form(a.as_ref(), batch.slice(1, item), q.as_mut());
        threads.copy(batch.matrix_mut(2, item), q.as_ref());
    }
}

pub fn multiply<T: Scalar>(batch: &Batch, threads: Threads, left_side: bool, adjoint: bool) {
    let ((m, n), (rows, columns)) = (batch.size(0), batch.size(2));
    let width = if left_side { columns } else { rows };
    let (mut a, mut c) = (workspace::<T>(m, n), workspace::<T>(m, width));
    let mut reflectors = Reflectors::new(m, width, threads);
    for item in batch.items() {
        let (scales, from, to) = (batch.slice(1, item), batch.matrix(2, item), batch.matrix_mut(3, item));
        threads.copy(a.as_mut(), batch.matrix(0, item));
        if left_side {
            threads.copy(c.as_mut(), from);
            reflectors.apply(a.as_ref(), scales, c.as_mut(), adjoint);
            threads.copy(to, c.as_ref());
        } else {
            // `c · Q` is `(Qᴴ · cᴴ)ᴴ`.
            copy_with(c.as_mut(), from.transpose(), T::conjugate);
            reflectors.apply(a.as_ref(), scales, c.as_mut(), !adjoint);
            copy_with(to, c.transpose(), T::conjugate);
        }
    }
}
