//! The two loops over vectors that unblocked routines spend their time in, in the processor's widest registers.

use faer::{c32, c64};
use pulp::{Arch, Simd, WithSimd};

pub trait Vectors: Sized {
    /// `xᴴ · y`, of equally long vectors.
    fn dot_in_registers(x: &[Self], y: &[Self]) -> Self;

    /// `y += factor · x`, of equally long vectors.
    fn axpy_in_registers(y: &mut [Self], factor: Self, x: &[Self]);
}

struct Dot<'a, T>(&'a [T], &'a [T]);
struct Axpy<'a, T>(&'a mut [T], T, &'a [T]);

macro_rules! vectors {
    ($scalar:ty: $split:ident $split_mut:ident $splat:ident $load:ident $add:ident $fma:ident $conj_fma:ident $sum:ident) => {
        impl Vectors for $scalar {
            fn dot_in_registers(x: &[Self], y: &[Self]) -> Self {
                Arch::new().dispatch(Dot(x, y))
            }

            fn axpy_in_registers(y: &mut [Self], factor: Self, x: &[Self]) {
                Arch::new().dispatch(Axpy(y, factor, x));
            }
        }

        impl WithSimd for Dot<'_, $scalar> {
            type Output = $scalar;

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> $scalar {
                let ((x, x_rest), (y, y_rest)) = (S::$split(self.0), S::$split(self.1));
                let ((x_fours, x), (y_fours, y)) = (x.as_chunks::<4>(), y.as_chunks::<4>());
                let mut sums = [simd.$splat(Default::default()); 4];
                for (x, y) in x_fours.iter().zip(y_fours) {
                    for at in 0..4 {
                        sums[at] = simd.$conj_fma(x[at], y[at], sums[at]);
                    }
                }
                for (&x, &y) in x.iter().zip(y) {
                    sums[0] = simd.$conj_fma(x, y, sums[0]);
                }
                sums[1] = simd.$conj_fma(simd.$load(x_rest), simd.$load(y_rest), sums[1]);
                simd.$sum(simd.$add(simd.$add(sums[0], sums[1]), simd.$add(sums[2], sums[3])))
            }
        }

        impl WithSimd for Axpy<'_, $scalar> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                let ((y, y_rest), factor, (x, x_rest)) = (S::$split_mut(self.0), self.1, S::$split(self.2));
                for (y, &x) in y.iter_mut().zip(x) {
                    *y = simd.$fma(simd.$splat(factor), x, *y);
                }
                for (y, &x) in y_rest.iter_mut().zip(x_rest) {
                    *y += factor * x;
                }
            }
        }
    };
}

vectors!(f32: as_simd_f32s as_mut_simd_f32s splat_f32s partial_load_f32s add_f32s mul_add_e_f32s mul_add_e_f32s reduce_sum_f32s);
vectors!(f64: as_simd_f64s as_mut_simd_f64s splat_f64s partial_load_f64s add_f64s mul_add_e_f64s mul_add_e_f64s reduce_sum_f64s);
vectors!(c32: as_simd_c32s as_mut_simd_c32s splat_c32s partial_load_c32s add_c32s mul_add_e_c32s conj_mul_add_e_c32s reduce_sum_c32s);
vectors!(c64: as_simd_c64s as_mut_simd_c64s splat_c64s partial_load_c64s add_c64s mul_add_e_c64s conj_mul_add_e_c64s reduce_sum_c64s);
