//! Eigenvalues of a real symmetric tridiagonal matrix, by bisection on Sturm counts, with an eigenvalue in each lane.
//!
//! The search is over the bits of a float, so it ends at a neighbour of each eigenvalue however small that is.

use crate::dense::vectorised;
use crate::scalar::Real;

/// Enough registers to hide the latency of a division.
const LANES: usize = 32;

/// Fills `values` with the eigenvalues from the `first` on, in rising order. The matrix's norm is far from overflow.
pub fn eigenvalues<R: Real>(diagonal: &[R], off_diagonal: &[R], first: usize, values: &mut [R]) {
    for (values, first) in values.chunks_mut(LANES).zip((first..).step_by(LANES)) {
        match values.len() {
            ..=8 => vectorised!(search::<R, 8>(diagonal, off_diagonal, first, values)),
            _ => vectorised!(search::<R, LANES>(diagonal, off_diagonal, first, values)),
        }
    }
}

/// Eigenvalue `k` is the greatest number that has at most `k` eigenvalues below it. Its bits are found one by one.
#[inline(always)]
fn search<R: Real, const N: usize>(diagonal: &[R], off_diagonal: &[R], first: usize, values: &mut [R]) {
    let mut ranks = [0; N];
    for bit in (0..8 * size_of::<R>()).rev() {
        let trials: [R; N] = std::array::from_fn(|lane| R::of_rank(ranks[lane] | 1 << bit));
        let counts = count_below(diagonal, off_diagonal, &trials);
        for lane in 0..N {
            ranks[lane] |= u64::from(counts[lane] as usize <= first + lane) << bit;
        }
    }
    values.iter_mut().zip(ranks).for_each(|(value, rank)| *value = R::of_rank(rank));
}

/// The negative pivots of the matrix less each shift. After a zero pivot, IEEE arithmetic goes on through infinity.
#[inline(always)]
fn count_below<R: Real, const N: usize>(diagonal: &[R], off_diagonal: &[R], shifts: &[R; N]) -> [u32; N] {
    let (mut pivots, mut counts) = ([R::ONE; N], [0; N]);
    for (&own, &coupling) in diagonal.iter().zip([R::ZERO].iter().chain(off_diagonal)) {
        if coupling == R::ZERO {
            pivots = [R::ONE; N];
        }
        for lane in 0..N {
            pivots[lane] = own - shifts[lane] - coupling * (coupling / pivots[lane]);
            counts[lane] += u32::from(pivots[lane].has_sign());
        }
    }
    counts
}
