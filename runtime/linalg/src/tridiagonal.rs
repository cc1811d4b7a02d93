//! Tridiagonal systems, by Gaussian elimination with partial pivoting.

use crate::batch::Batch;
use crate::dense::{axpy, divide};
use crate::scalar::Scalar;

pub fn solve<T: Scalar>(batch: &Batch, perturb: bool) {
    let (n, width) = batch.size(0);
    if n == 0 {
        return;
    }
    // Each row of U, from its diagonal on. Exchanging rows fills a second superdiagonal.
    let mut u = vec![[T::ZERO; 3]; n];
    for item in batch.items() {
        let [lower, diagonal, upper] = [1, 2, 3].map(|array| batch.slice::<T>(array, item));
        let above = |i: usize| if i + 1 < n { upper[i] } else { T::ZERO };
        let x = batch.slice_mut::<T>(4, item);
        x.copy_from_slice(batch.slice(0, item));

        u[0] = [diagonal[0], above(0), T::ZERO];
        for i in 1..n {
            let (pivot_row, mut row) = (&mut u[i - 1], [lower[i], diagonal[i], above(i)]);
            let (pivot_x, row_x) = x[(i - 1) * width..][..2 * width].split_at_mut(width);
            if row[0].norm1() > pivot_row[0].norm1() {
                std::mem::swap(pivot_row, &mut row);
                pivot_x.swap_with_slice(row_x);
            }
            let factor = if row[0] == T::ZERO { T::ZERO } else { -row[0].over(pivot_row[0]) };
            axpy(row_x, factor, pivot_x);
            u[i] = [row[1] + factor * pivot_row[1], row[2] + factor * pivot_row[2], T::ZERO];
        }

        if perturb {
            let largest = u.iter().flatten().fold(0.0, |largest, x| x.norm1().max(largest));
            let least = T::EPSILON * if largest > 0.0 { largest } else { 1.0 };
            u.iter_mut()
                .filter(|row| row[0].norm1() < least)
                .for_each(|row| row[0] = T::of(least.copysign(row[0].re())));
        } else if u.iter().any(|row| row[0] == T::ZERO) {
            x.fill(T::NAN);
            continue;
        }
        for (i, row) in u.iter().enumerate().rev() {
            let (unknown, known) = x[i * width..].split_at_mut(width);
            for distance in 1..3.min(n - i) {
                axpy(unknown, -row[distance], &known[(distance - 1) * width..]);
            }
            divide(unknown, row[0].widen());
        }
    }
}
