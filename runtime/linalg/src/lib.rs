//! Dense linear algebra on the CPU, with LAPACK's conventions.
//!
//! faer supplies matmul, Cholesky, triangular solves, the Hermitian eigensolver and the SVD. The rest is written here,
//! because faer's versions differ from LAPACK's in ways that callers see: its LU divides by a zero pivot, its QR skips
//! columns that look dependent, its reflectors have another form, and its Schur form is private.
//!
//! The interface has no generics, so that all of this is compiled once, and optimised even in a debug build.

mod batch;
mod bisection;
mod dense;
mod eig;
mod householder;
mod lu;
mod qr;
mod reductions;
mod scalar;
mod schur;
mod spectral;
mod threads;
mod triangular;
mod tridiagonal;
mod vectors;

use std::ops::Range;

use faer::{c32, c64};

use crate::batch::Batch;
use crate::scalar::Scalar;
pub use crate::threads::{Share, Threads};

#[derive(Clone, Copy, Debug)]
pub enum Element {
    F32,
    F64,
    C64,
    C128,
}

/// Each routine lists its arrays, operands first. A matrix that cannot be factorised gives NaNs.
#[derive(Clone, Copy, Debug)]
pub enum Routine {
    /// `potrf`: `a`, the factor.
    Cholesky { lower: bool },
    /// `r`, `w`, and the upper Cholesky factor of `rᵀ·r + w·wᵀ`. All are real.
    CholeskyUpdate,
    /// `trsm`: `a`, `b`, `x`.
    TriangularSolve { lower: bool, left_side: bool, unit_diagonal: bool, transpose: bool, conjugate: bool },
    /// `gtsv`: `b`, the lower, main and upper diagonals, `x`. With `perturb`, tiny pivots are enlarged.
    TridiagonalSolve { perturb: bool },
    /// `getrf`: `a`, L and U, pivots from 0, and optionally the permutation.
    Lu,
    /// `geqrf`: `a`, R with the reflectors, their scales.
    Qr,
    /// `geqp3`: `a`, which columns go first, R with the reflectors, the columns' numbers from 1, the scales.
    PivotedQr,
    /// `orgqr`: reflectors, scales, Q.
    HouseholderProduct,
    /// `ormqr`: reflectors, scales, `c`, the product.
    HouseholderMultiply { left_side: bool, adjoint: bool },
    /// `gehrd`: `a`, H with the reflectors, their scales.
    Hessenberg,
    /// `sytrd`: `a`, the reflectors, the diagonal, the off-diagonal, the scales.
    Tridiagonal { lower: bool },
    /// `syevd`: `a`, optionally eigenvectors, eigenvalues.
    Eigh { lower: bool },
    /// `gesdd`: `a`, singular values, and optionally U and Vᴴ.
    Svd,
    /// `gees`: `a`, the Schur form, and optionally the Schur vectors.
    Schur,
    /// `geev`: `a`, eigenvalues, and the left and the right eigenvectors that are asked for. Results are complex.
    Eig { left: bool, right: bool },
}

/// A batch of row-major matrices, one after another. A vector is one column.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    pub address: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Runs the routine on these matrices of the batch. The `threads` share the work on each matrix.
///
/// # Safety
/// The arrays have the types and sizes that the routine needs. Nothing else uses these matrices of the results.
pub unsafe fn run(routine: Routine, element: Element, arrays: &[Array], items: Range<usize>, threads: Threads) {
    // SAFETY: passed on from the caller.
    let batch = unsafe { Batch::new(arrays, items) };
    match element {
        Element::F32 => run_typed::<f32>(routine, &batch, threads),
        Element::F64 => run_typed::<f64>(routine, &batch, threads),
        Element::C64 => run_typed::<c32>(routine, &batch, threads),
        Element::C128 => run_typed::<c64>(routine, &batch, threads),
    }
}

fn run_typed<T: Scalar>(routine: Routine, batch: &Batch, threads: Threads) {
    match routine {
        Routine::Cholesky { lower } => triangular::cholesky::<T>(batch, threads, lower),
        Routine::CholeskyUpdate => triangular::cholesky_update::<T::Re>(batch),
        Routine::TriangularSolve { lower, left_side, unit_diagonal, transpose, conjugate } => triangular::solve::<T>(
            batch,
            threads,
            triangular::System { lower, left_side, unit_diagonal, transpose, conjugate },
        ),
        Routine::TridiagonalSolve { perturb } => tridiagonal::solve::<T>(batch, perturb),
        Routine::Lu => lu::lu::<T>(batch, threads),
        Routine::Qr => qr::qr::<T>(batch, threads),
        Routine::PivotedQr => qr::pivoted_qr::<T>(batch),
        Routine::HouseholderProduct => qr::product::<T>(batch, threads),
        Routine::HouseholderMultiply { left_side, adjoint } => qr::multiply::<T>(batch, threads, left_side, adjoint),
        Routine::Hessenberg => reductions::hessenberg::<T>(batch),
        Routine::Tridiagonal { lower } => reductions::tridiagonal::<T>(batch, lower),
        Routine::Eigh { lower } => spectral::eigh::<T>(batch, threads, lower),
        Routine::Svd => spectral::svd::<T>(batch, threads),
        Routine::Schur => schur::schur::<T>(batch, threads),
        Routine::Eig { left, right } => eig::eig::<T>(batch, threads, left, right),
    }
}
