//! Eigenvalues of a real symmetric tridiagonal matrix, by bisection on Sturm counts, with an eigenvalue in each lane.
//!
//! The search is over the bits of a float, so it ends at a neighbour of each eigenvalue however small that is.

use pulp::{Arch, Simd, WithSimd};

use crate::scalar::Real;

/// Enough to hide the latency of a division.
const REGISTERS: usize = 4;
/// Shifts are padded to a multiple of this, which fills the widest register.
const MAX_LANES: usize = 16;

/// Fills `values` with the eigenvalues from the `first` on, in rising order. The matrix's norm is far from overflow.
///
/// Eigenvalue `k` is the greatest number that has at most `k` eigenvalues below it. Its bits are found one by one.
pub fn eigenvalues<R: Real>(diagonal: &[R], off_diagonal: &[R], first: usize, values: &mut [R]) {
    let (mut ranks, mut shifts) = (vec![0; values.len()], vec![R::ONE; values.len().next_multiple_of(MAX_LANES)]);
    let mut signs = shifts.clone();
    for bit in (0..8 * size_of::<R>()).rev() {
        shifts.iter_mut().zip(&ranks).for_each(|(shift, rank)| *shift = R::of_rank(rank | 1 << bit));
        R::sum_signs(Pivots { diagonal, off_diagonal, shifts: &shifts, signs: &mut signs });
        for ((rank, signs), k) in ranks.iter_mut().zip(&signs).zip(first..) {
            let below = (diagonal.len() as f64 - signs.re()) / 2.0;
            *rank |= u64::from(below <= k as f64) << bit;
        }
    }
    values.iter_mut().zip(ranks).for_each(|(value, rank)| *value = R::of_rank(rank));
}

/// The pivots of the matrix less each shift. After a zero pivot, IEEE arithmetic goes on through infinity.
pub struct Pivots<'a, R> {
    diagonal: &'a [R],
    off_diagonal: &'a [R],
    shifts: &'a [R],
    /// For each shift, the sum of its pivots' signs.
    signs: &'a mut [R],
}

pub trait Sturm: Sized {
    fn sum_signs(pivots: Pivots<Self>);
}

macro_rules! sturm {
    ($real:ty: $split:ident $split_mut:ident $splat:ident $add:ident $sub:ident $mul:ident $div:ident $and:ident $or:ident) => {
        impl Sturm for $real {
            fn sum_signs(pivots: Pivots<Self>) {
                Arch::new().dispatch(pivots);
            }
        }

        impl WithSimd for Pivots<'_, $real> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                let (zero, sign_bit, one) = (simd.$splat(0.0), simd.$splat(-0.0), simd.$splat(1.0));
                let (shifts, signs) = (S::$split(self.shifts).0, S::$split_mut(self.signs).0);
                for (given, signs) in shifts.chunks(REGISTERS).zip(signs.chunks_mut(REGISTERS)) {
                    let (mut shifts, mut pivots, mut sums) = ([one; REGISTERS], [one; REGISTERS], [zero; REGISTERS]);
                    shifts[..given.len()].copy_from_slice(given);
                    for (row, &own) in self.diagonal.iter().enumerate() {
                        let coupling = if row == 0 { 0.0 } else { self.off_diagonal[row - 1] };
                        if coupling == 0.0 {
                            pivots = [one; REGISTERS];
                        }
                        let (own, coupling) = (simd.$splat(own), simd.$splat(coupling));
                        for at in 0..REGISTERS {
                            let eliminated = simd.$mul(coupling, simd.$div(coupling, pivots[at]));
                            pivots[at] = simd.$sub(simd.$sub(own, shifts[at]), eliminated);
                            sums[at] = simd.$add(sums[at], simd.$or(simd.$and(pivots[at], sign_bit), one));
                        }
                    }
                    signs.copy_from_slice(&sums[..given.len()]);
                }
            }
        }
    };
}

sturm!(f32: as_simd_f32s as_mut_simd_f32s splat_f32s add_f32s sub_f32s mul_f32s div_f32s and_f32s or_f32s);
sturm!(f64: as_simd_f64s as_mut_simd_f64s splat_f64s add_f64s sub_f64s mul_f64s div_f64s and_f64s or_f64s);
