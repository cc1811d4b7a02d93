//! The Schur form, by the implicitly shifted QR algorithm: one shift at a time for complex matrices, and Francis's
//! conjugate pair for real ones, whose complex eigenvalues stay in 2×2 blocks on the diagonal.

use std::ops::Range;

use faer::perm::{swap_cols_idx, swap_rows_idx};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef, c64};

use crate::batch::Batch;
use crate::dense::{column_mut, copy, copy_with, normalise, rotate_columns, set_identity, vectorised, workspace};
use crate::householder::{Reflectors, reflector};
use crate::reductions::reduce_to_hessenberg;
use crate::scalar::Scalar;
use crate::threads::Threads;

pub fn schur<T: Scalar>(batch: &Batch, threads: Threads) {
    let (n, _) = batch.size(0);
    let mut schur = Schur::<T>::new(n, batch.has(2), threads);
    for item in batch.items() {
        let unit = schur.load(batch.matrix(0, item)).filter(|_| schur.decompose());
        copy_with(batch.matrix_mut(1, item), schur.t.as_ref(), |x| unit.map_or(T::NAN, |unit| x.scaled(unit)));
        if batch.has(2) {
            let mut vectors = batch.matrix_mut(2, item);
            for (i, &row) in schur.order.iter().enumerate() {
                (0..n).for_each(|j| vectors[(row, j)] = unit.map_or(T::NAN, |_| schur.z[(i, j)]));
            }
        }
    }
}

/// The permuted and normalised matrix is `z · t · zᴴ`.
pub struct Schur<'a, T> {
    pub t: Mat<T>,
    /// It has no rows if vectors are not wanted.
    pub z: Mat<T>,
    /// Where each row and column came from.
    pub order: Vec<usize>,
    /// Outside of these rows and columns, the permutation alone made the matrix triangular.
    pub coupled: Range<usize>,
    scales: Vec<T>,
    work: Vec<T>,
    reflectors: Reflectors<'a, T>,
}

impl<'a, T: Scalar> Schur<'a, T> {
    pub fn new(n: usize, has_vectors: bool, threads: Threads<'a>) -> Self {
        Self {
            t: workspace(n, n),
            z: workspace(if has_vectors { n } else { 0 }, n),
            order: vec![0; n],
            coupled: 0..n,
            scales: vec![T::ZERO; n.saturating_sub(1)],
            work: vec![T::ZERO; n],
            reflectors: Reflectors::new(n, n, threads),
        }
    }

    /// Takes a matrix, and moves the eigenvalues that can be read off it to the corners, where they stay exact.
    /// Gives what [`normalise`] does.
    pub fn load(&mut self, a: MatRef<T>) -> Option<f64> {
        copy(self.t.as_mut(), a);
        self.order.iter_mut().enumerate().for_each(|(index, origin)| *origin = index);
        self.coupled = 0..a.nrows();
        loop {
            let coupled = || self.coupled.clone();
            let is_alone = |t: MatRef<T>, i: usize| coupled().all(|j| j == i || t[(i, j)] == T::ZERO);
            let (from, to) = if let Some(row) = coupled().rfind(|&i| is_alone(self.t.as_ref(), i)) {
                (row, self.coupled.next_back()?)
            } else if let Some(column) = coupled().find(|&j| is_alone(self.t.transpose(), j)) {
                (column, self.coupled.next()?)
            } else {
                return normalise(self.t.as_mut());
            };
            swap_rows_idx(self.t.as_mut(), from, to);
            swap_cols_idx(self.t.as_mut(), from, to);
            self.order.swap(from, to);
        }
    }

    /// Says whether the iteration converged.
    pub fn decompose(&mut self) -> bool {
        let n = self.t.nrows();
        reduce_to_hessenberg(self.t.as_mut(), &mut self.scales, &mut self.work);
        set_identity(self.z.as_mut());
        if self.z.nrows() > 0 {
            self.reflectors.form(self.t.get(1.., ..), &self.scales, self.z.get_mut(1.., 1..));
        }
        (2..n).for_each(|row| column_mut(self.t.as_mut(), row - 2)[row..].fill(T::ZERO));

        let (mut end, mut sweeps) = (n, 0);
        while end > 0 {
            let start = (1..end).rfind(|&row| self.is_negligible(row)).unwrap_or(0);
            if start > 0 {
                self.t[(start, start - 1)] = T::ZERO;
            }
            if end - start == 1 || (T::IS_REAL && end - start == 2) {
                if end - start == 2 {
                    self.standardise(start);
                }
                (end, sweeps) = (start, 0);
            } else if sweeps == 30 * n.max(10) {
                return false;
            } else {
                sweeps += 1;
                let shift = self.shift(end, sweeps);
                vectorised!(self.sweep(start..end, shift));
            }
        }
        true
    }

    /// Whether this row's subdiagonal element may be set to zero.
    fn is_negligible(&self, row: usize) -> bool {
        let size = |i: usize, j: usize| self.t[(i, j)].norm1();
        let mut neighbours = size(row - 1, row - 1) + size(row, row);
        if neighbours == 0.0 {
            let rows = [row - 1, row + 1].into_iter().filter(|i| (1..self.t.nrows()).contains(i));
            neighbours = rows.map(|i| size(i, i - 1)).sum();
        }
        size(row, row - 1) <= T::TINY.max(T::EPSILON * neighbours)
    }

    /// The 2×2 block that starts here, row by row, divided by the size that is returned with it.
    pub fn block(&self, start: usize) -> ([c64; 4], f64) {
        let block = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| self.t[(start + i, start + j)].widen());
        let size = block.iter().map(c64::l1_norm).sum::<f64>();
        (block.map(|x| x / size), size)
    }

    /// Wilkinson's: the last block's eigenvalue that is nearer to its corner. Every tenth is another, to break cycles.
    fn shift(&self, end: usize, sweeps: usize) -> c64 {
        let ([a, b, c, d], size) = self.block(end - 2);
        if sweeps.is_multiple_of(10) {
            let earlier = if end > 2 { self.t[(end - 2, end - 3)].norm1() } else { 0.0 };
            return d * size + c64::new(0.75, 0.66) * (c.l1_norm() * size + earlier);
        }
        let half = (a - d) / 2.0;
        let root = (half * half + b * c).sqrt();
        let farther = if (half.conj() * root).re < 0.0 { half - root } else { half + root };
        size * if farther == c64::ZERO { d } else { d - (b * c).over(farther) }
    }

    /// Makes a bulge at the top of the active rows, and chases it off their bottom.
    #[inline(always)]
    fn sweep(&mut self, active: Range<usize>, shift: c64) {
        let at = |i: usize, j: usize| self.t[(active.start + i, active.start + j)].widen();
        let shifted = at(0, 0) - shift;
        let size = shifted.l1_norm() + at(1, 0).l1_norm();
        let below = at(1, 0) / size;
        // The first column of `t - shift`, or of its product with `t - conj(shift)`.
        let first = if T::IS_REAL {
            let trace = at(0, 0) + at(1, 1) - 2.0 * shift.re;
            [shifted / size * shifted.conj() + below * at(0, 1), below * trace, below * at(2, 1)]
        } else {
            [shifted / size, below, c64::ZERO]
        };
        let mut bulge = first.map(T::narrow);
        for k in active.start..active.end - 1 {
            if T::IS_REAL && k + 2 < active.end {
                self.chase::<3>(k, &active, &mut bulge);
            } else {
                self.chase::<2>(k, &active, &mut bulge);
            }
        }
    }

    /// Reflects `N` rows and columns from `k` on. The bulge is given in the first step, and lies in `t` afterwards.
    #[inline(always)]
    fn chase<const N: usize>(&mut self, k: usize, active: &Range<usize>, first: &mut [T; 3]) {
        let x = if k == active.start { &mut first[..N] } else { &mut column_mut(self.t.as_mut(), k - 1)[k..k + N] };
        let scale = reflector(x);
        let v: [T; N] = std::array::from_fn(|i| if i == 0 { T::ONE } else { std::mem::replace(&mut x[i], T::ZERO) });
        for j in k..self.t.ncols() {
            let x = &mut column_mut(self.t.as_mut(), j)[k..k + N];
            let factor = scale.conjugate() * (1..N).fold(x[0], |sum, i| sum + v[i].conjugate() * x[i]);
            (0..N).for_each(|i| x[i] -= factor * v[i]);
        }
        reflect_columns(self.t.get_mut(..active.end.min(k + N + 1), k..), v, scale);
        reflect_columns(self.z.get_mut(.., k..), v, scale);
    }

    /// Makes a real 2×2 block triangular if its eigenvalues are real, and otherwise gives it an equal diagonal.
    fn standardise(&mut self, start: usize) {
        let (block, _) = self.block(start);
        let [a, b, c, d] = block.map(|x| x.re);
        let half = (a - d) / 2.0;
        let discriminant = half * half + b * c;
        if c == 0.0 {
        } else if discriminant >= 0.0 {
            let root = half + discriminant.sqrt().copysign(half);
            let length = root.hypot(c);
            self.rotate(start, root / length, c / length);
            self.t[(start + 1, start)] = T::ZERO;
        } else if a != d {
            let length = (b + c).hypot(a - d);
            let cos = (0.5 + 0.5 * (b + c).abs() / length).sqrt();
            self.rotate(start, cos, -half / (length * cos) * (b + c).signum());
            self.t[(start + 1, start + 1)] = self.t[(start, start)];
            // Rounding may have made the eigenvalues real.
            self.standardise(start);
        }
    }

    fn rotate(&mut self, start: usize, cos: f64, sin: f64) {
        rotate(self.t.as_mut(), self.z.as_mut(), start, (T::of(cos), T::of(sin)));
    }
}

/// Changes the basis of a 2×2 block on the diagonal of `t`, to one whose first vector is `(c, s)`.
pub fn rotate<T: Scalar>(mut t: MatMut<T>, z: MatMut<T>, start: usize, (c, s): (T, T)) {
    rotate_columns(t.rb_mut().get_mut(.., start..).transpose_mut(), start, (c.conjugate(), s.conjugate()));
    rotate_columns(t.get_mut(..start + 2, ..), start, (c, s));
    rotate_columns(z, start, (c, s));
}

/// Multiplies the first `N` columns by a reflector, in one pass.
#[inline(always)]
fn reflect_columns<T: Scalar, const N: usize>(a: MatMut<T>, v: [T; N], scale: T) {
    let rows = a.rb().nrows();
    let mut columns = a.col_iter_mut().map(|column| &mut column_mut(column.as_mat_mut(), 0)[..rows]);
    let columns: [_; N] = std::array::from_fn(|_| columns.next().expect("the reflector lies within the matrix"));
    #[expect(clippy::needless_range_loop, reason = "it indexes each of the columns")]
    for i in 0..rows {
        let factor = scale * (1..N).fold(columns[0][i], |sum, j| sum + columns[j][i] * v[j]);
        (0..N).for_each(|j| columns[j][i] -= factor * v[j].conjugate());
    }
}
