//! Reductions to Hessenberg and tridiagonal form, by a reflector for each column.

use faer::MatMut;
use faer::reborrow::{Reborrow, ReborrowMut};

use crate::batch::Batch;
use crate::dense::{axpy, column, column_mut, copy, dot, vectorised, workspace};
use crate::householder::{reflect, reflect_from_right, reflector};
use crate::scalar::Scalar;

pub fn hessenberg<T: Scalar>(batch: &Batch) {
    let (n, _) = batch.size(0);
    let (mut a, mut work) = (workspace::<T>(n, n), vec![T::ZERO; n]);
    for item in batch.items() {
        copy(a.as_mut(), batch.matrix(0, item));
        reduce_to_hessenberg(a.as_mut(), batch.slice_mut(2, item), &mut work);
        copy(batch.matrix_mut(1, item), a.as_ref());
    }
}

/// Leaves the reflectors below the subdiagonal. `work` has room for a column.
pub fn reduce_to_hessenberg<T: Scalar>(mut a: MatMut<T>, scales: &mut [T], work: &mut [T]) {
    vectorised!(for (j, scale) in scales.iter_mut().enumerate() {
        let (left, mut right) = a.rb_mut().split_at_col_mut(j + 1);
        let x = &mut column_mut(left, j)[j + 1..];
        *scale = reflector(x);
        reflect_from_right(right.rb_mut(), &x[1..], *scale, work);
        reflect(right.get_mut(j + 1.., ..), &x[1..], scale.conjugate());
    })
}

pub fn tridiagonal<T: Scalar>(batch: &Batch, lower: bool) {
    let (n, _) = batch.size(0);
    let (mut a, mut work) = (workspace::<T>(n, n), vec![T::ZERO; n]);
    for item in batch.items() {
        let (from, to, scales) = (batch.matrix(0, item), batch.matrix_mut(1, item), batch.slice_mut::<T>(4, item));
        let [diagonal, off_diagonal] = [2, 3].map(|array| batch.slice_mut::<T::Re>(array, item));
        // The upper triangle is reduced from the last column on, which is the same work with all indices reversed.
        let (from, to) =
            if lower { (from, to) } else { (from.reverse_rows_and_cols(), to.reverse_rows_and_cols_mut()) };
        copy(a.as_mut(), from);
        vectorised!(reduce_lower_triangle(a.as_mut(), scales, &mut work));
        (0..n).for_each(|i| a[(i, i)] = T::of(a[(i, i)].re()));
        copy(to, a.as_ref());
        diagonal.iter_mut().enumerate().for_each(|(i, value)| *value = Scalar::of(a[(i, i)].re()));
        off_diagonal.iter_mut().enumerate().for_each(|(i, value)| *value = Scalar::of(a[(i + 1, i)].re()));
        if !lower {
            diagonal.reverse();
            off_diagonal.reverse();
            scales.reverse();
        }
    }
}

/// `Hᴴ · a · H` is `a - v · wᴴ - w · vᴴ`, with `p = scale · a · v` and `w = p - scale · (pᴴ · v) / 2 · v`.
#[inline(always)]
fn reduce_lower_triangle<T: Scalar>(mut a: MatMut<T>, scales: &mut [T], work: &mut [T]) {
    for (j, scale) in scales.iter_mut().enumerate() {
        let (left, mut rest) = a.rb_mut().get_mut(j + 1.., j..).split_at_col_mut(1);
        let v = column_mut(left, 0);
        *scale = reflector(v);
        let (off_diagonal, w) = (std::mem::replace(&mut v[0], T::ONE), &mut work[..v.len()]);
        w.fill(T::ZERO);
        for k in 0..v.len() {
            let below = &column(rest.rb(), k)[k + 1..];
            w[k] += *scale * (v[k].scaled(rest[(k, k)].re()) + dot(below, &v[k + 1..]));
            axpy(&mut w[k + 1..], *scale * v[k], below);
        }
        let correction = (*scale * dot(w, v)).scaled(-0.5);
        axpy(w, correction, v);
        for k in 0..v.len() {
            let values = &mut column_mut(rest.rb_mut(), k)[k..];
            axpy(values, -w[k].conjugate(), &v[k..]);
            axpy(values, -v[k].conjugate(), &w[k..]);
        }
        v[0] = off_diagonal;
    }
}
