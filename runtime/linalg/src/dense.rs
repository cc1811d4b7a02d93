//! Small operations on vectors and matrices. Workspaces are column-major, so that a column is a slice.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef, c64};

use crate::scalar::Scalar;

/// Compiles the loops that are inlined into `body` for the widest vectors that this processor has.
macro_rules! vectorised {
    ($body:expr) => {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;

/// A matrix of zeros. Long columns are padded, so that the elements of a row do not all fall into a few cache sets.
pub fn workspace<T: Scalar>(rows: usize, columns: usize) -> Mat<T> {
    let mut matrix = Mat::zeros(if rows < 128 { rows } else { rows.next_multiple_of(32) + 16 }, columns);
    matrix.truncate(rows, columns);
    matrix
}

#[inline(always)]
pub fn column<T>(a: MatRef<'_, T>, index: usize) -> &[T] {
    a.col(index).try_as_col_major().expect("workspaces are column-major").as_slice()
}

#[inline(always)]
pub fn column_mut<T>(a: MatMut<'_, T>, index: usize) -> &mut [T] {
    a.col_mut(index).try_as_col_major_mut().expect("workspaces are column-major").as_slice_mut()
}

/// `y += factor · x`.
#[inline(always)]
pub fn axpy<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y += factor * x;
    }
}

/// `xᴴ · y`. Blocks are summed on their own, so that a long sum does not drift.
#[inline(always)]
pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    const LANES: usize = 16;
    const BLOCK: usize = 64;
    let ((x_vectors, x_rest), (y_vectors, y_rest)) = (x.as_chunks::<LANES>(), y[..x.len()].as_chunks::<LANES>());
    let mut rest = T::ZERO;
    for (&x, &y) in x_rest.iter().zip(y_rest) {
        rest += x.conjugate() * y;
    }
    let mut total = rest.widen();
    for (x, y) in x_vectors.chunks(BLOCK).zip(y_vectors.chunks(BLOCK)) {
        let mut sums = [T::ZERO; LANES];
        for (x, y) in x.iter().zip(y) {
            for lane in 0..LANES {
                sums[lane] += x[lane].conjugate() * y[lane];
            }
        }
        for lane in 0..4 {
            total += ((sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12])).widen();
        }
    }
    T::narrow(total)
}

/// The Euclidean norm, without overflow or underflow.
#[inline(always)]
pub fn norm<T: Scalar>(x: &[T]) -> f64 {
    let squares = dot(x, x).re();
    if squares.is_finite() && squares > T::TINY {
        return squares.sqrt();
    }
    let largest = x.iter().fold(f64::MIN_POSITIVE, |largest, x| x.norm1().max(largest));
    largest * x.iter().map(|x| (x.widen() / largest).norm_sqr()).sum::<f64>().sqrt()
}

/// Multiplies by the reciprocal, unless that would overflow or lose digits.
#[inline(always)]
pub fn divide<T: Scalar>(x: &mut [T], divisor: c64) {
    if (T::TINY..1.0 / T::TINY).contains(&divisor.l1_norm()) {
        let reciprocal = T::narrow(c64::ONE.over(divisor));
        for x in x {
            *x *= reciprocal;
        }
    } else {
        x.iter_mut().for_each(|x| *x = T::narrow(x.widen().over(divisor)));
    }
}

/// Copies between any two layouts in tiles, so that a transposition uses whole cache lines.
pub fn copy_with<T: Copy, U>(mut to: MatMut<U>, from: MatRef<T>, change: impl Fn(T) -> U) {
    const TILE: usize = 8;
    let (rows, columns) = from.shape();
    assert_eq!(to.shape(), (rows, columns));
    for top in (0..rows).step_by(TILE) {
        for left in (0..columns).step_by(TILE) {
            for j in left..columns.min(left + TILE) {
                for i in top..rows.min(top + TILE) {
                    // SAFETY: the place lies in both matrices.
                    unsafe { *to.rb_mut().get_mut_unchecked(i, j) = change(*from.get_unchecked(i, j)) };
                }
            }
        }
    }
}

pub fn copy<T: Copy>(to: MatMut<T>, from: MatRef<T>) {
    copy_with(to, from, |x| x);
}

pub fn set_identity<T: Scalar>(mut a: MatMut<T>) {
    a.fill(T::ZERO);
    a.diagonal_mut().fill(T::ONE);
}

/// Zeroes what lies above the diagonal.
pub fn keep_lower<T: Scalar>(mut a: MatMut<T>) {
    for j in 0..a.ncols() {
        let above = j.min(a.nrows());
        column_mut(a.rb_mut(), j)[..above].fill(T::ZERO);
    }
}

/// Scales `a` by a power of two until its largest element is near 1, and gives the factor that undoes that.
/// Gives nothing if an element is not finite. Iterations then neither overflow nor run on NaNs.
pub fn normalise<T: Scalar>(mut a: MatMut<T>) -> Option<f64> {
    // Magnitudes are ordered as their bits are, with NaN above infinity.
    let bits = |x: &T| x.widen().re.abs().to_bits().max(x.widen().im.abs().to_bits());
    let largest = vectorised!((0..a.ncols()).filter_map(|j| column(a.rb(), j).iter().map(bits).max()).max());
    let power = f64::from_bits(largest.unwrap_or(0) & f64::INFINITY.to_bits()).max(f64::MIN_POSITIVE);
    if power.is_infinite() {
        return None;
    }
    vectorised!(for j in 0..a.ncols() {
        divide(column_mut(a.rb_mut(), j), power.into());
    });
    Some(power)
}

/// Multiplies columns `first` and `first + 1` by the unitary matrix whose first column is `(c, s)`.
pub fn rotate_columns<T: Scalar>(mut a: MatMut<T>, first: usize, (c, s): (T, T)) {
    for i in 0..a.nrows() {
        let (x, y) = (a[(i, first)], a[(i, first + 1)]);
        (a[(i, first)], a[(i, first + 1)]) = (x * c + y * s, y * c.conjugate() - x * s.conjugate());
    }
}
