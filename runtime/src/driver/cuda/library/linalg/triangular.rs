//! Cholesky and LU factorisations, and solves with their factors.

use cudarc::{cublas, cusolver};

use super::call::{Call, Matrices, typed};
use crate::Result;
use crate::format::{ElementType, Transpose};

impl Call<'_> {
    pub fn cholesky(&mut self, a: Matrices, result: Matrices) -> Result<()> {
        use cusolver::sys::{self, cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER};
        let (handle, element, n, lower) = (self.solver.dense.0, self.element, a.rows, self.command.lower);
        // The library is much quicker on what it sees as the lower triangle.
        let factor = if lower { self.column_major(a)? } else { self.copy(result, a).map(|()| result)? };
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if self.is_batched(n) {
                let all = self.pointers(factor)?;
                typed!(element, cusolverDnSpotrfBatched(handle, LOWER, n, all, n, self.statuses, self.batch))?;
            } else {
                let ask =
                    |size| typed!(element, cusolverDnSpotrf_bufferSize(handle, LOWER, n, factor.address, n, size));
                let (work, size) = self.workspace(ask)?;
                self.each(|i, status| {
                    typed!(element, cusolverDnSpotrf(handle, LOWER, n, factor.at(i), n, work, size, status))
                })?;
            }
        }
        self.gather(result, if lower { factor.transposed() } else { factor.view() }.checked().triangle(lower))
    }

    pub fn triangular_solve(&mut self, a: Matrices, b: Matrices, x: Matrices) -> Result<()> {
        use cublas::sys::{self, cublasDiagType_t::*, cublasFillMode_t::*, cublasOperation_t::*, cublasSideMode_t::*};
        self.copy(x, b)?;
        let (handle, element, command) = (self.solver.blas.0, self.element, self.command);
        let side = if command.left_side { CUBLAS_SIDE_RIGHT } else { CUBLAS_SIDE_LEFT };
        let fill = if command.lower { CUBLAS_FILL_MODE_UPPER } else { CUBLAS_FILL_MODE_LOWER };
        let unit = if command.unit_diagonal { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT };
        let op = match command.transpose() {
            Transpose::None => CUBLAS_OP_N,
            Transpose::Transpose => CUBLAS_OP_T,
            Transpose::Adjoint => CUBLAS_OP_C,
        };
        // The bits of 1 in the element type, whether real or complex.
        let one: u128 = if element.real() == ElementType::F32 { 1f32.to_bits().into() } else { 1f64.to_bits().into() };
        let (one, m, n, k, batch) = (&raw const one, x.columns, x.rows, a.rows, self.batch);
        // SAFETY: the sizes are those of the matrices.
        unsafe {
            if self.is_batched(k) {
                let (a, x) = (self.pointers(a)?, self.pointers(x)?);
                typed!(element, cublasStrsmBatched(handle, side, fill, op, unit, m, n, one, a, k, x, m, batch))
            } else if command.left_side && m == 1 && !element.is_complex() {
                // To the library the vector is a row, so as a column it meets the transpose.
                let op = if op == CUBLAS_OP_N { CUBLAS_OP_T } else { CUBLAS_OP_N };
                self.each(|i, _| typed!(element, cublasStrsv_v2(handle, fill, op, unit, n, a.at(i), n, x.at(i), 1)))
            } else {
                self.each(|i, _| {
                    typed!(element, cublasStrsm_v2(handle, side, fill, op, unit, m, n, one, a.at(i), k, x.at(i), m))
                })
            }
        }
    }

    pub fn lu(&mut self, a: Matrices, lu: Matrices, pivots: Matrices, permutation: Option<&Matrices>) -> Result<()> {
        let (packed, element, m, n, batch) = (self.column_major(a)?, self.element, a.rows, a.columns, self.batch);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if m == n && self.is_batched(n) {
                use cublas::sys;
                let (handle, all) = (self.solver.blas.0, self.pointers(packed)?);
                typed!(element, cublasSgetrfBatched(handle, n, all, n, pivots.address, self.statuses, batch))?;
            } else {
                use cusolver::sys;
                let handle = self.solver.dense.0;
                let ask = |size| typed!(element, cusolverDnSgetrf_bufferSize(handle, m, n, packed.address, m, size));
                let (work, _) = self.workspace(ask)?;
                self.each(|i, status| {
                    typed!(element, cusolverDnSgetrf(handle, m, n, packed.at(i), m, work, pivots.at(i), status))
                })?;
            }
        }
        let permutation = permutation.map_or_else(|| self.scratch.take(4 * m * batch), |given| Ok(given.address))?;
        self.launch("pivot", &[batch, m, pivots.rows, pivots.address, permutation])?;
        self.gather(lu, packed.transposed())
    }
}
