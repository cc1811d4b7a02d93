//! QR, and products with its Q. Batches use `helpers.cu`: the libraries have no batched product, and cuBLAS's batched QR
//! squares numbers without scaling them.

use cudarc::cusolver::sys;

use super::call::{Call, Matrices, typed};
use crate::Result;
use crate::format::Transpose;

/// The kernels' threads each take about as long over this many elements of the reflectors as a library call takes.
const ELEMENTS_PER_CALL: usize = 1024;

impl Call<'_> {
    pub fn qr(&mut self, a: Matrices, reflectors: Matrices, scales: Matrices) -> Result<()> {
        let (handle, element, m, n) = (self.solver.dense.0, self.element, a.rows, a.columns);
        if m * n <= ELEMENTS_PER_CALL * self.batch {
            return self.launch_blocks("qr", a, &[m, n, reflectors.address, a.address, scales.address]);
        }
        let packed = self.column_major(a)?;
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let ask = |size| typed!(element, cusolverDnSgeqrf_bufferSize(handle, m, n, packed.address, m, size));
            let (work, size) = self.workspace(ask)?;
            self.each(|i, status| {
                typed!(element, cusolverDnSgeqrf(handle, m, n, packed.at(i), m, scales.at(i), work, size, status))
            })?;
        }
        self.gather(reflectors, packed.transposed())
    }

    pub fn householder_product(&mut self, reflectors: Matrices, scales: Matrices, q: Matrices) -> Result<()> {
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
        use sys::{cublasOperation_t::*, cublasSideMode_t::*};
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
    pub fn reflect(
        &self,
        reflectors: Matrices,
        scales: Matrices,
        c: Matrices,
        product: Option<(bool, bool)>,
    ) -> Result<()> {
        let (left_side, adjoint) = product.unwrap_or((true, false));
        let lines = if left_side { c.columns } else { c.rows };
        let matrices = [self.batch * lines, lines, reflectors.rows, c.address];
        let factors = [reflectors.address, reflectors.columns, scales.address, scales.rows];
        let flags = [left_side, adjoint, product.is_none()].map(usize::from);
        self.launch("reflect", &[&matrices[..], &factors, &flags].concat())
    }
}
