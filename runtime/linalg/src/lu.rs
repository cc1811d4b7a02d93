//! LU with partial pivoting. It recurses on halves of the columns, so that most of the work is matmuls.

use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, Par};

use crate::batch::Batch;
use crate::dense::{axpy, column_mut, divide, vectorised, workspace};
use crate::scalar::Scalar;
use crate::threads::Threads;

/// Up to this many columns are eliminated one by one.
const PANEL: usize = 16;

pub fn lu<T: Scalar>(batch: &Batch, threads: Threads) {
    let (m, n) = batch.size(0);
    let mut work = workspace::<T>(m, n);
    for item in batch.items() {
        let pivots = batch.slice_mut::<u32>(2, item);
        threads.copy(work.as_mut(), batch.matrix(0, item));
        let (mut tall, rest) = work.as_mut().split_at_col_mut(m.min(n));
        factorise(tall.rb_mut(), pivots, threads);
        eliminate(tall, pivots, rest, threads);
        threads.copy(batch.matrix_mut(1, item), work.as_ref());
        if batch.has(3) {
            let rows = batch.slice_mut::<u32>(3, item);
            rows.iter_mut().zip(0..).for_each(|(row, index)| *row = index);
            exchange(rows, pivots);
        }
    }
}

/// `a` has no more columns than rows.
fn factorise<T: Scalar>(mut a: MatMut<T>, pivots: &mut [u32], threads: Threads) {
    if a.ncols() <= PANEL {
        return vectorised!(factorise_panel(a.rb_mut(), pivots));
    }
    let half = (a.ncols() / 2).next_multiple_of(8);
    let ((mut left, mut right), (first, second)) = (a.split_at_col_mut(half), pivots.split_at_mut(half));
    factorise(left.rb_mut(), first, threads);
    eliminate(left.rb_mut(), first, right.rb_mut(), threads);
    factorise(right.get_mut(half.., ..), second, threads);
    exchange_rows(left.get_mut(half.., ..), second);
    second.iter_mut().for_each(|pivot| *pivot += half as u32);
}

/// Applies the row exchanges and the eliminations of the columns in `done` to `rest`.
fn eliminate<T: Scalar>(done: MatMut<T>, pivots: &[u32], mut rest: MatMut<T>, threads: Threads) {
    if rest.ncols() == 0 {
        return;
    }
    let (triangle, below) = done.rb().split_at_row(pivots.len());
    let work = pivots.len().pow(2) / done.nrows().max(1) + 8;
    threads.by_columns(rest.rb_mut(), work, |_, mut strip| {
        exchange_rows(strip.rb_mut(), pivots);
        solve_unit_lower_triangular_in_place(triangle, strip.get_mut(..pivots.len(), ..), Par::Seq);
    });
    let (top, bottom) = rest.split_at_row_mut(pivots.len());
    threads.subtract_product(bottom, below, top.rb());
}

#[inline(always)]
fn factorise_panel<T: Scalar>(mut a: MatMut<T>, pivots: &mut [u32]) {
    for (j, chosen) in pivots.iter_mut().enumerate() {
        let (mut pivot, mut largest) = (j, 0.0);
        for (i, x) in column_mut(a.rb_mut(), j).iter().enumerate().skip(j) {
            if x.norm1() > largest {
                (pivot, largest) = (i, x.norm1());
            }
        }
        *chosen = pivot as u32;
        for k in 0..a.ncols() {
            column_mut(a.rb_mut(), k).swap(j, pivot);
        }
        let (left, mut right) = a.rb_mut().split_at_col_mut(j + 1);
        let (head, multipliers) = column_mut(left, j).split_at_mut(j + 1);
        // A singular matrix has a factorisation too: below a zero pivot there is nothing to eliminate.
        if head[j] != T::ZERO {
            divide(multipliers, head[j].widen());
        }
        for k in 0..right.ncols() {
            let (head, tail) = column_mut(right.rb_mut(), k).split_at_mut(j + 1);
            axpy(tail, -head[j], multipliers);
        }
    }
}

fn exchange<T>(values: &mut [T], pivots: &[u32]) {
    pivots.iter().enumerate().for_each(|(step, &pivot)| values.swap(step, pivot as usize));
}

fn exchange_rows<T>(mut a: MatMut<T>, pivots: &[u32]) {
    (0..a.ncols()).for_each(|j| exchange(column_mut(a.rb_mut(), j), pivots));
}
