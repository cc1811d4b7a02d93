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

/// A shorter vector does not repay a call.
const LONG: usize = 12;

/// `y += factor · x`.
#[inline(always)]
pub fn axpy<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    let length = y.len().min(x.len());
    if length >= LONG {
        return T::axpy_in_registers(&mut y[..length], factor, &x[..length]);
    }
    for (y, &x) in y.iter_mut().zip(x) {
        *y += factor * x;
    }
}

/// `xᴴ · y`. Blocks are summed on their own, so that a long sum does not drift.
#[inline(always)]
pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    const BLOCK: usize = 1024;
    let y = &y[..x.len()];
    match x.len() {
        ..LONG => x.iter().zip(y).fold(T::ZERO, |sum, (&x, &y)| sum + x.conjugate() * y),
        LONG..=BLOCK => T::dot_in_registers(x, y),
        _ => T::narrow(x.chunks(BLOCK).zip(y.chunks(BLOCK)).map(|(x, y)| T::dot_in_registers(x, y).widen()).sum()),
    }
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

/// Copies between matrices that each have contiguous rows or columns. A transposition goes by squares of registers.
pub fn copy_with<T: Copy, U: Copy>(to: MatMut<U>, from: MatRef<T>, change: impl Fn(T) -> U) {
    const SIDE: usize = 4;
    /// The rows that are done across all columns, so that the cache lines of both matrices are used whole.
    const BAND: usize = 64;
    assert_eq!(to.shape(), from.shape());
    let (mut to, from) = if to.row_stride() == 1 { (to, from) } else { (to.transpose_mut(), from.transpose()) };
    let (rows, columns) = from.shape();
    if to.row_stride() == 1 && from.row_stride() == 1 {
        return (0..columns).for_each(|j| {
            column_mut(to.rb_mut(), j).iter_mut().zip(column(from, j)).for_each(|(to, &from)| *to = change(from));
        });
    }
    let is_transposition = to.row_stride() == 1 && from.col_stride() == 1;
    let [tiled_rows, tiled_columns] = [rows, columns].map(|size| if is_transposition { size / SIDE * SIDE } else { 0 });
    // SAFETY: every place lies in both matrices, and a square's rows and columns are contiguous where they are moved whole.
    unsafe {
        for top in (0..tiled_rows).step_by(BAND) {
            for j in (0..tiled_columns).step_by(SIDE) {
                for i in (top..tiled_rows.min(top + BAND)).step_by(SIDE) {
                    let square: [[T; SIDE]; SIDE] = std::array::from_fn(|k| *from.ptr_inbounds_at(i + k, j).cast());
                    for k in 0..SIDE {
                        *to.rb_mut().ptr_inbounds_at_mut(i, j + k).cast() = square.map(|row| change(row[k]));
                    }
                }
            }
        }
        for j in 0..columns {
            for i in if j < tiled_columns { tiled_rows } else { 0 }..rows {
                *to.rb_mut().get_mut_unchecked(i, j) = change(*from.get_unchecked(i, j));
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
