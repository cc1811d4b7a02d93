//! Cholesky factors, and solves with triangular matrices.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj, solve_unit_lower_triangular_in_place_with_conj,
    solve_unit_upper_triangular_in_place_with_conj, solve_upper_triangular_in_place_with_conj,
};
use faer::{Conj, Mat, MatRef};

use crate::batch::Batch;
use crate::dense::{axpy, column, copy, dot, keep_lower, vectorised};
use crate::scalar::Scalar;

pub fn cholesky<T: Scalar>(batch: &Batch, lower: bool) {
    let (n, _) = batch.size(0);
    let mut work = Mat::<T>::zeros(n, n);
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<T>(n, batch.par, Default::default()));
    for item in batch.items() {
        // The transpose of the upper factor is the lower factor of the transpose.
        let (a, factor) = (batch.matrix(0, item), batch.matrix_mut(1, item));
        let (a, factor) = if lower { (a, factor) } else { (a.transpose(), factor.transpose_mut()) };
        copy(work.as_mut(), a);
        (0..n).for_each(|i| work[(i, i)] = T::of(work[(i, i)].re()));
        let stack = MemStack::new(&mut memory);
        if cholesky_in_place(work.as_mut(), Default::default(), batch.par, stack, Default::default()).is_err() {
            work.fill(T::NAN);
        }
        keep_lower(work.as_mut());
        copy(factor, work.as_ref());
    }
}

/// A Givens rotation folds each element of `w` into its row of the factor.
pub fn cholesky_update<T: Scalar>(batch: &Batch) {
    let (n, _) = batch.size(0);
    let mut w = vec![T::ZERO; n];
    for item in batch.items() {
        let factor = batch.slice_mut::<T>(2, item);
        factor.copy_from_slice(batch.slice(0, item));
        w.copy_from_slice(batch.slice(1, item));
        for k in 0..n {
            let (row, w) = (&mut factor[k * n..][k..n], &mut w[k..]);
            if w[0] != T::ZERO {
                let length = row[0].re().hypot(w[0].re());
                let (c, s) = (T::of(row[0].re() / length), T::of(w[0].re() / length));
                row.iter_mut().zip(w).for_each(|(r, w)| (*r, *w) = (c * *r + s * *w, c * *w - s * *r));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct System {
    pub lower: bool,
    pub left_side: bool,
    pub unit_diagonal: bool,
    pub transpose: bool,
    pub conjugate: bool,
}

pub fn solve<T: Scalar>(batch: &Batch, system: System) {
    // `x · a = b` is `aᵀ · xᵀ = bᵀ`.
    let transposed = system.transpose == system.left_side;
    let (lower, unit, par) = (system.lower != transposed, system.unit_diagonal, batch.par);
    let conj = if system.conjugate { Conj::Yes } else { Conj::No };
    for item in batch.items() {
        let (stored, x) = (batch.matrix::<T>(0, item), batch.slice_mut::<T>(2, item));
        x.copy_from_slice(batch.slice(1, item));
        if x.len() == stored.nrows() {
            vectorised!(substitute(stored.transpose(), x, system, transposed));
            continue;
        }
        let (a, x) = (if transposed { stored.transpose() } else { stored }, batch.matrix_mut::<T>(2, item));
        let x = if system.left_side { x } else { x.transpose_mut() };
        match (lower, unit) {
            (true, false) => solve_lower_triangular_in_place_with_conj(a, conj, x, par),
            (true, true) => solve_unit_lower_triangular_in_place_with_conj(a, conj, x, par),
            (false, false) => solve_upper_triangular_in_place_with_conj(a, conj, x, par),
            (false, true) => solve_unit_upper_triangular_in_place_with_conj(a, conj, x, par),
        }
    }
}

/// Solves for one vector, reading each stored row once. The columns of `rows` are those rows.
#[inline(always)]
fn substitute<T: Scalar>(rows: MatRef<T>, x: &mut [T], system: System, transposed: bool) {
    // `dot` conjugates the row and `axpy` does not. Where the other is wanted, the conjugate system is solved.
    let conjugate = |x: &mut [T]| {
        if system.conjugate == transposed {
            x.iter_mut().for_each(|x| *x = x.conjugate());
        }
    };
    conjugate(x);
    let n = x.len();
    for step in 0..n {
        let i = if system.lower != transposed { step } else { n - 1 - step };
        let (row, others) = (column(rows, i), if system.lower { 0..i } else { i + 1..n });
        let mut unknown = x[i];
        if !transposed {
            unknown -= dot(&row[others.clone()], &x[others.clone()]);
        }
        if !system.unit_diagonal {
            unknown = unknown.over(if transposed { row[i] } else { row[i].conjugate() });
        }
        x[i] = unknown;
        if transposed {
            axpy(&mut x[others.clone()], -unknown, &row[others]);
        }
    }
    conjugate(x);
}
