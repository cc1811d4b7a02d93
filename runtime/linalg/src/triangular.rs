//! Cholesky factors, and solves with triangular matrices.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj, solve_unit_lower_triangular_in_place_with_conj,
    solve_unit_upper_triangular_in_place_with_conj, solve_upper_triangular_in_place_with_conj,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, Mat, MatMut, MatRef, Par};

use crate::batch::Batch;
use crate::dense::{axpy, column, copy, dot, vectorised};
use crate::scalar::Scalar;
use crate::threads::Threads;

/// Up to this order, a diagonal block is factorised by one thread.
const BLOCK: usize = 96;

pub fn cholesky<T: Scalar>(batch: &Batch, threads: Threads, lower: bool) {
    let (n, _) = batch.size(0);
    let mut work = Mat::<T>::zeros(n.min(BLOCK), n.min(BLOCK));
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<T>(work.nrows(), Par::Seq, Default::default()));
    let mut factorise_block = |a: MatMut<T>| {
        let mut work = work.get_mut(..a.nrows(), ..a.nrows());
        copy(work.rb_mut(), a.rb());
        (0..a.nrows()).for_each(|i| work[(i, i)] = T::of(work[(i, i)].re()));
        let stack = MemStack::new(&mut memory);
        let outcome = cholesky_in_place(work.rb_mut(), Default::default(), Par::Seq, stack, Default::default());
        copy(a, work.rb());
        outcome.is_ok()
    };
    for item in batch.items() {
        batch.slice_mut::<T>(1, item).copy_from_slice(batch.slice(0, item));
        // The transpose of the upper factor is the lower factor of the transpose.
        let factor = if lower { batch.matrix_mut(1, item) } else { batch.matrix_mut(1, item).transpose_mut() };
        let succeeded = factorise(factor, threads, &mut factorise_block);
        for (i, row) in batch.slice_mut::<T>(1, item).chunks_mut(n.max(1)).enumerate() {
            if !succeeded {
                row.fill(T::NAN);
            }
            row[if lower { i + 1..n } else { 0..i }].fill(T::ZERO);
        }
    }
}

/// Factorises the lower triangle by halves, and says whether it is positive definite. It may write above the diagonal.
fn factorise<T: Scalar>(a: MatMut<T>, threads: Threads, block: &mut impl FnMut(MatMut<T>) -> bool) -> bool {
    if a.nrows() <= BLOCK {
        return block(a);
    }
    let half = (a.nrows() / 2).next_multiple_of(16);
    let (mut top, _, mut below, mut rest) = a.split_at_mut(half, half);
    if !factorise(top.rb_mut(), threads, block) {
        return false;
    }
    let top = top.rb();
    threads.by_columns(below.rb_mut().transpose_mut(), half / 2, |_, strip| {
        solve_lower_triangular_in_place_with_conj(top, Conj::Yes, strip, Par::Seq);
    });
    // Strips of a triangle differ in size, so there are several for each thread.
    let (below, threads_of_strips) = (below.rb(), Threads { count: 4 * threads.count, ..threads });
    threads_of_strips.by_columns(rest.rb_mut(), half / 2, |columns, strip| {
        let (left, right) = (below.get(columns.start.., ..), below.get(columns.clone(), ..).adjoint());
        matmul(strip.get_mut(columns.start.., ..), Accum::Add, left, right, -T::ONE, Par::Seq);
    });
    factorise(rest, threads, block)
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

pub fn solve<T: Scalar>(batch: &Batch, threads: Threads, system: System) {
    // `x · a = b` is `aᵀ · xᵀ = bᵀ`.
    let transposed = system.transpose == system.left_side;
    let (lower, unit, par) = (system.lower != transposed, system.unit_diagonal, Par::Seq);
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
        threads.by_columns(x, a.nrows() / 2, |_, x| match (lower, unit) {
            (true, false) => solve_lower_triangular_in_place_with_conj(a, conj, x, par),
            (true, true) => solve_unit_lower_triangular_in_place_with_conj(a, conj, x, par),
            (false, false) => solve_upper_triangular_in_place_with_conj(a, conj, x, par),
            (false, true) => solve_unit_upper_triangular_in_place_with_conj(a, conj, x, par),
        });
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
