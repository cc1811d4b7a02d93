//! QR, and products with its Q. The libraries have no batched product, so that is a kernel of `floats.ptx`.

use cudarc::{cublas, cusolver};

use super::call::{Call, Matrices, typed};
use crate::Result;
use crate::format::Transpose;

/// The kernel's threads each take about as long over this many elements of the reflectors as a library call takes.
const ELEMENTS_PER_CALL: usize = 1024;

impl Call<'_> {
    pub fn qr(&mut self, a: Matrices, reflectors: Matrices, scales: Matrices) -> Result<()> {
        let (packed, element, m, n) = (self.column_major(a)?, self.element, a.rows, a.columns);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if self.is_batched(m.max(n)) {
                use cublas::sys;
                let (handle, all, scales, mut status) =
                    (self.solver.blas.0, self.pointers(packed)?, self.pointers(scales)?, 0);
                typed!(element, cublasSgeqrfBatched(handle, m, n, all, m, scales, &raw mut status, self.batch))?;
            } else {
                use cusolver::sys;
                let handle = self.solver.dense.0;
                let ask = |size| typed!(element, cusolverDnSgeqrf_bufferSize(handle, m, n, packed.address, m, size));
                let (work, size) = self.workspace(ask)?;
                self.each(|i, status| {
                    typed!(element, cusolverDnSgeqrf(handle, m, n, packed.at(i), m, scales.at(i), work, size, status))
                })?;
            }
        }
        self.gather(reflectors, packed.transposed())
    }

    pub fn householder_product(&mut self, reflectors: Matrices, scales: Matrices, q: Matrices) -> Result<()> {
        use cusolver::sys;
        let (handle, element, m, n, k) = (self.solver.dense.0, self.element, q.rows, q.columns, scales.rows);
        if m * k <= ELEMENTS_PER_CALL * self.batch {
            return self.reflect(reflectors, scales, q, None);
        }
        let a = self.column_major(reflectors)?;
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) = self.workspace(|size| {
                typed!(element, cusolverDnSorgqr_bufferSize(handle, m, n, k, a.address, m, scales.address, size))
            })?;
            self.each(|i, status| {
                typed!(element, cusolverDnSorgqr(handle, m, n, k, a.at(i), m, scales.at(i), work, size, status))
            })?;
        }
        self.gather(q, a.transposed())
    }

    pub fn householder_multiply(
        &mut self,
        reflectors: Matrices,
        scales: Matrices,
        c: Matrices,
        product: Matrices,
    ) -> Result<()> {
        use cusolver::sys::{self, cublasOperation_t::*, cublasSideMode_t::*};
        let (left_side, adjoint) = (self.command.left_side, self.command.transpose() != Transpose::None);
        let (handle, element, order, k) = (self.solver.dense.0, self.element, reflectors.rows, scales.rows);
        if order * k <= ELEMENTS_PER_CALL * self.batch {
            self.copy(product, c)?;
            return self.reflect(reflectors, scales, product, Some((left_side, adjoint)));
        }
        let (a, packed, m, n) = (self.column_major(reflectors)?, self.column_major(c)?, c.rows, c.columns);
        let side = if left_side { CUBLAS_SIDE_LEFT } else { CUBLAS_SIDE_RIGHT };
        let op = match (adjoint, element.is_complex()) {
            (false, _) => CUBLAS_OP_N,
            (true, false) => CUBLAS_OP_T,
            (true, true) => CUBLAS_OP_C,
        };
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) = self.workspace(|size| {
                let [a, tau, c] = [a, scales, packed].map(|matrices| matrices.address);
                typed!(element, cusolverDnSormqr_bufferSize(handle, side, op, m, n, k, a, order, tau, c, m, size))
            })?;
            self.each(|i, status| {
                let [a, tau, c] = [a, scales, packed].map(|matrices| matrices.at(i));
                typed!(element, cusolverDnSormqr(handle, side, op, m, n, k, a, order, tau, c, m, work, size, status))
            })?;
        }
        self.gather(product, packed.transposed())
    }

    /// Multiplies `c` in place, given the side and whether to take the adjoint of Q. Without those, `c` becomes Q.
    fn reflect(
        &self,
        reflectors: Matrices,
        scales: Matrices,
        c: Matrices,
        product: Option<(bool, bool)>,
    ) -> Result<()> {
        let (left_side, adjoint) = product.unwrap_or((true, false));
        let (bytes, row_bytes) = (c.element_bytes, c.columns * c.element_bytes);
        // From the right, the rows are reflected, by the transposes of the reflectors.
        let (lines, strides) = if left_side { (c.columns, [bytes, row_bytes]) } else { (c.rows, [row_bytes, bytes]) };
        let sizes =
            [self.batch * lines, lines, reflectors.rows, scales.rows, 1 + usize::from(self.element.is_complex())];
        let arrays = [c.address, strides[0], strides[1], reflectors.address, reflectors.columns, scales.address];
        let flags = [product.is_none(), left_side == adjoint, !left_side, adjoint].map(usize::from);
        self.launch_typed("reflect", &[&sizes[..], &arrays, &flags].concat())
    }
}
