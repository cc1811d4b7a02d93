//! Cholesky and LU factorisations, and solves with their factors.

use cudarc::{cublas, cusolver};

use super::call::{Call, Matrices, typed};
use crate::Result;
use crate::format::{ElementType, Transpose};

/// Up to this order, the runtime's kernels are used, which need no transposed copies. `helpers.cu` has the same limit.
pub const MAX_SMALL_ORDER: usize = 64;

impl Call<'_> {
    pub fn cholesky(&mut self, a: Matrices, result: Matrices) -> Result<()> {
        use cusolver::sys::{self, cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER};
        let (handle, element, n, lower) = (self.solver.dense.0, self.element, a.rows, self.command.lower);
        if n <= MAX_SMALL_ORDER {
            return self.launch_blocks("cholesky", a, &[n, result.address, a.address, lower.into()]);
        }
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
        let (handle, element, command) = (self.solver.blas.0, self.element, self.command);
        if a.rows <= MAX_SMALL_ORDER && self.batch > 1 {
            // `x · a = b` is `aᵀ · xᵀ = bᵀ`.
            let (left_side, transpose) = (command.left_side, command.transpose());
            let (lines, transposed) =
                (if left_side { x.columns } else { x.rows }, (transpose != Transpose::None) == left_side);
            let flags = [
                left_side,
                command.lower != transposed,
                transposed,
                transpose == Transpose::Adjoint,
                command.unit_diagonal,
            ];
            let arrays = [self.batch * lines, lines, a.rows, x.address, a.address, b.address];
            return self.launch("substitute", &[&arrays[..], &flags.map(usize::from)].concat());
        }
        self.copy(x, b)?;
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
        let (m, steps, from_one) = (a.rows, pivots.rows, self.scratch.take(self.batch * pivots.bytes())?);
        let from_one = Matrices { address: from_one, ..pivots };
        let kernel = [m, a.columns, lu.address, a.address, from_one.address];
        if m.max(a.columns) <= MAX_SMALL_ORDER {
            self.launch_blocks("lu", a, &[&kernel[..], &[0]].concat())?;
        } else {
            let (packed, is_batched) = (self.column_major(a)?, m == a.columns && self.is_batched(m));
            self.library_lu(packed, from_one, is_batched)?;
            self.gather(lu, packed.transposed())?;
            // The batched routine's factors are wrong from a zero pivot on.
            if is_batched {
                self.launch_blocks("lu", a, &[&kernel[..], &[self.statuses]].concat())?;
            }
        }
        let permutation = permutation.map_or(0, |permutation| permutation.address);
        self.launch("pivot", &[self.batch * m, m, steps, from_one.address, pivots.address, permutation])
    }

    fn library_lu(&mut self, packed: Matrices, pivots: Matrices, is_batched: bool) -> Result<()> {
        let (element, m, n) = (self.element, packed.columns, packed.rows);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if is_batched {
                use cublas::sys;
                let (handle, all) = (self.solver.blas.0, self.pointers(packed)?);
                return typed!(
                    element,
                    cublasSgetrfBatched(handle, n, all, n, pivots.address, self.statuses, self.batch)
                );
            }
            use cusolver::sys;
            let handle = self.solver.dense.0;
            let ask = |size| typed!(element, cusolverDnSgetrf_bufferSize(handle, m, n, packed.address, m, size));
            let (work, _) = self.workspace(ask)?;
            self.each(|i, status| {
                typed!(element, cusolverDnSgetrf(handle, m, n, packed.at(i), m, work, pivots.at(i), status))
            })
        }
    }
}
