//! The four element types. Work on single numbers is done in f64, which keeps it in one form for all of them.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use faer::traits::ComplexField;
use faer::{c32, c64};

use crate::bisection::Sturm;
use crate::vectors::Vectors;

pub trait Scalar:
    ComplexField
    + Vectors
    + Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    type Re: Real;
    type Complex: Scalar;
    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;
    const EPSILON: f64;
    /// The least magnitude whose rounding errors are still normal numbers.
    const TINY: f64;

    fn widen(self) -> c64;

    /// A real type drops the imaginary part.
    fn narrow(value: c64) -> Self;

    fn conjugate(self) -> Self;

    #[inline(always)]
    fn of(real: f64) -> Self {
        Self::narrow(c64::new(real, 0.0))
    }

    #[inline(always)]
    fn re(self) -> f64 {
        self.widen().re
    }

    /// |re| + |im|, by which LAPACK compares magnitudes.
    #[inline(always)]
    fn norm1(self) -> f64 {
        if Self::IS_REAL { self.re().abs() } else { self.widen().l1_norm() }
    }

    #[inline(always)]
    fn modulus(self) -> f64 {
        if Self::IS_REAL { self.re().abs() } else { self.widen().norm() }
    }

    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        Self::narrow(self.widen() * factor)
    }

    /// Division that does not square a complex divisor, and so overflows only if the quotient does.
    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        let (dividend, divisor) = (self.widen(), divisor.widen());
        if Self::IS_REAL || divisor.im == 0.0 {
            return Self::narrow(dividend / divisor.re);
        }
        let size = divisor.re.abs().max(divisor.im.abs());
        Self::narrow(dividend / size / (divisor / size))
    }
}

pub trait Real: Scalar + Sturm + Div<Output = Self> {
    /// The number at this place among all bit patterns, in rising order. The NaNs at both ends give infinities.
    fn of_rank(rank: u64) -> Self;
}

macro_rules! scalars {
    ($real:ident, $complex:ident, $bits:ident) => {
        impl Real for $real {
            #[inline(always)]
            fn of_rank(rank: u64) -> Self {
                let (rank, sign) = (rank as $bits, (-0.0 as $real).to_bits());
                let size = Self::from_bits(
                    if rank >= sign { rank - sign } else { sign - 1 - rank }.min(Self::INFINITY.to_bits()),
                );
                if rank >= sign { size } else { -size }
            }
        }

        impl Scalar for $real {
            type Re = $real;
            type Complex = $complex;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NAN: Self = $real::NAN;
            const EPSILON: f64 = $real::EPSILON as f64;
            const TINY: f64 = ($real::MIN_POSITIVE / $real::EPSILON) as f64;

            #[inline(always)]
            fn widen(self) -> c64 {
                c64::new(self.into(), 0.0)
            }

            #[inline(always)]
            fn narrow(value: c64) -> Self {
                value.re as $real
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }
        }

        impl Scalar for $complex {
            type Re = $real;
            type Complex = $complex;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const NAN: Self = Self::new($real::NAN, $real::NAN);
            const EPSILON: f64 = <$real as Scalar>::EPSILON;
            const TINY: f64 = <$real as Scalar>::TINY;

            #[inline(always)]
            fn widen(self) -> c64 {
                c64::new(self.re.into(), self.im.into())
            }

            #[inline(always)]
            fn narrow(value: c64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                Self::new(self.re, -self.im)
            }
        }
    };
}

scalars!(f32, c32, u32);
scalars!(f64, c64, u64);
