//! Householder reflectors in LAPACK's form: `I - scale · v · vᴴ`, where `v` starts with a 1 that is not stored.

use faer::linalg::matmul::matmul;
use faer::reborrow::{IntoConst, Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::dense::{axpy, column, column_mut, copy, divide, dot, keep_lower, norm, set_identity, vectorised};
use crate::scalar::Scalar;
use crate::threads::Threads;

/// This many reflectors are applied together, as matmuls.
const BLOCK: usize = 32;

/// Finds the reflector whose adjoint takes `x` to a real multiple of the first unit vector, and gives its scale.
/// That multiple replaces the first element of `x`, and the rest of `v` the others.
#[inline(always)]
pub fn reflector<T: Scalar>(x: &mut [T]) -> T {
    let (mut unit, mut tail_norm) = (1.0, norm(&x[1..]));
    if tail_norm == 0.0 && x[0].widen().im == 0.0 {
        return T::ZERO;
    }
    // Subnormal numbers have too few digits to give an orthogonal reflector.
    if tail_norm + x[0].norm1() < T::TINY {
        unit = T::TINY;
        divide(x, unit.into());
        tail_norm = norm(&x[1..]);
    }
    let head = x[0].widen();
    let length = -x[0].modulus().hypot(tail_norm).copysign(head.re);
    divide(&mut x[1..], head - length);
    x[0] = T::of(length * unit);
    T::narrow((length - head) / length)
}

/// `a = H · a`, where `tail` is `v` without its 1.
#[inline(always)]
pub fn reflect<T: Scalar>(mut a: MatMut<T>, tail: &[T], scale: T) {
    if scale == T::ZERO {
        return;
    }
    for j in 0..a.ncols() {
        let (head, rest) = column_mut(a.rb_mut(), j).split_at_mut(1);
        let factor = -(scale * (head[0] + dot(tail, rest)));
        head[0] += factor;
        axpy(rest, factor, tail);
    }
}

/// `a = a · H`. `work` has room for a column.
#[inline(always)]
pub fn reflect_from_right<T: Scalar>(mut a: MatMut<T>, tail: &[T], scale: T, work: &mut [T]) {
    let product = &mut work[..a.nrows()];
    product.copy_from_slice(column(a.rb(), 0));
    for (j, &v) in tail.iter().enumerate() {
        axpy(product, v, column(a.rb(), j + 1));
    }
    axpy(column_mut(a.rb_mut(), 0), -scale, product);
    for (j, &v) in tail.iter().enumerate() {
        axpy(column_mut(a.rb_mut(), j + 1), -(scale * v.conjugate()), product);
    }
}

/// Zeroes column `j` below the diagonal, stores the reflector there, and gives its scale.
pub fn eliminate_column<T: Scalar>(mut a: MatMut<T>, j: usize) -> T {
    vectorised!({
        let (left, right) = a.rb_mut().get_mut(j.., j..).split_at_col_mut(1);
        let x = column_mut(left, 0);
        let scale = reflector(x);
        reflect(right, &x[1..], scale.conjugate());
        scale
    })
}

/// The workspace for sequences of reflectors, which lie below a matrix's diagonal. Their product is called Q.
pub struct Reflectors<'a, T> {
    /// A block's product is `I - v · t · vᴴ`.
    v: Mat<T>,
    t: Mat<T>,
    /// `vᴴ · c`, above `t` times that.
    products: Mat<T>,
    threads: Threads<'a>,
}

impl<'a, T: Scalar> Reflectors<'a, T> {
    /// For matrices of up to this size.
    pub fn new(rows: usize, columns: usize, threads: Threads<'a>) -> Self {
        let block = if Self::is_blocked(rows, columns) { BLOCK } else { 0 };
        let products = Mat::zeros(2 * block, columns);
        Self { v: Mat::zeros(rows, block), t: Mat::zeros(block, block), products, threads }
    }

    fn is_blocked(rows: usize, columns: usize) -> bool {
        rows > BLOCK && columns >= BLOCK / 2
    }

    /// QR, in place.
    pub fn factorise(&mut self, mut a: MatMut<T>, scales: &mut [T]) {
        for (block, scales) in scales.chunks_mut(BLOCK).enumerate() {
            let (mut panel, rest) = a.rb_mut().get_mut(block * BLOCK.., block * BLOCK..).split_at_col_mut(scales.len());
            scales.iter_mut().enumerate().for_each(|(j, scale)| *scale = eliminate_column(panel.rb_mut(), j));
            self.apply_block(panel.rb(), scales, rest, true);
        }
    }

    /// Fills `q` with the first columns of Q.
    pub fn form(&mut self, reflectors: MatRef<T>, scales: &[T], mut q: MatMut<T>) {
        set_identity(q.rb_mut());
        // A block leaves the columns before its own as they are.
        let size = if Self::is_blocked(q.nrows(), q.ncols()) { BLOCK } else { 1 };
        for (block, scales) in scales.chunks(size).enumerate().rev() {
            let start = block * size;
            self.apply_block(reflectors.get(start.., start..), scales, q.rb_mut().get_mut(start.., start..), false);
        }
    }

    /// `c = Q · c`, or `c = Qᴴ · c`.
    pub fn apply(&mut self, reflectors: MatRef<T>, scales: &[T], mut c: MatMut<T>, adjoint: bool) {
        for block in in_order(scales.len().div_ceil(BLOCK), adjoint) {
            let start = block * BLOCK;
            let scales = &scales[start..scales.len().min(start + BLOCK)];
            self.apply_block(reflectors.get(start.., start..), scales, c.rb_mut().get_mut(start.., ..), adjoint);
        }
    }

    fn apply_block(&mut self, reflectors: MatRef<T>, scales: &[T], mut c: MatMut<T>, adjoint: bool) {
        let ((rows, columns), count) = (c.shape(), scales.len());
        if !Self::is_blocked(rows, columns) {
            return vectorised!(for j in in_order(count, adjoint) {
                let scale = if adjoint { scales[j].conjugate() } else { scales[j] };
                reflect(c.rb_mut().get_mut(j.., ..), &column(reflectors, j)[j + 1..], scale);
            });
        }
        let (mut v, mut t) = (self.v.get_mut(..rows, ..count), self.t.get_mut(..count, ..count));
        copy(v.rb_mut(), reflectors.get(.., ..count));
        keep_lower(v.rb_mut());
        v.rb_mut().diagonal_mut().fill(T::ONE);

        // Column `j` of `t` is `-scale · t · vᴴ · v[j]` above the diagonal, which is computed in place from `vᴴ · v`.
        matmul(t.rb_mut(), Accum::Replace, v.rb().adjoint(), v.rb(), T::ONE, Par::Seq);
        for (j, &scale) in scales.iter().enumerate() {
            let (known, rest) = t.rb_mut().split_at_col_mut(j);
            let new = column_mut(rest, 0);
            new[j..].fill(T::ZERO);
            for k in 0..j {
                let factor = -(scale * std::mem::replace(&mut new[k], T::ZERO));
                axpy(&mut new[..=k], factor, column(known.rb(), k));
            }
            new[j] = scale;
        }

        let (v, t, products) = (v.rb(), t.rb(), self.products.get_mut(..2 * count, ..columns).into_const());
        self.threads.by_columns(c, 2 * count, |strip, c| {
            // SAFETY: the products were borrowed mutably, and each strip has other columns of them.
            let (mut first, mut second) = unsafe { products.get(.., strip).const_cast() }.split_at_row_mut(count);
            matmul(first.rb_mut(), Accum::Replace, v.adjoint(), c.rb(), T::ONE, Par::Seq);
            if adjoint {
                matmul(second.rb_mut(), Accum::Replace, t.adjoint(), first.rb(), T::ONE, Par::Seq);
            } else {
                matmul(second.rb_mut(), Accum::Replace, t, first.rb(), T::ONE, Par::Seq);
            }
            matmul(c, Accum::Add, v, second.rb(), -T::ONE, Par::Seq);
        });
    }
}

#[inline(always)]
fn in_order(count: usize, rising: bool) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| if rising { step } else { count - 1 - step })
}
