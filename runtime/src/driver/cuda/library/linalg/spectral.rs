//! Hermitian eigenproblems and singular values. The iterations see each matrix scaled to about 1, and zeros in place of
//! one that is not finite, so that they neither overflow nor let one matrix spoil the others.

use std::ffi::c_void;

use cudarc::cusolver::sys;
use cudarc::cusolver::sys::cublasFillMode_t::*;
use cudarc::cusolver::sys::cudaDataType_t::*;
use cudarc::cusolver::sys::cusolverEigMode_t::{CUSOLVER_EIG_MODE_NOVECTOR, CUSOLVER_EIG_MODE_VECTOR as VECTORS};

use super::call::{Call, Matrices, typed};
use crate::Result;
use crate::driver::cuda::library::binding::status;
use crate::driver::cuda::library::type_index;

/// Below this order, a polar decomposition's many calls take longer than reducing the matrix does.
const MIN_POLAR_ORDER: usize = 256;
/// The batched routines count in 32 bits, and their workspace is many times their matrices.
const MAX_BYTES_PER_CALL: usize = 32 << 20;
const MAX_MATRICES_PER_CALL: usize = 1 << 14;

impl Call<'_> {
    /// The library loses digits to underflow on some matrices of low rank, such as one of ones, where even the rounding
    /// errors of each step have low rank. Such a matrix is solved again with noise in its last bits.
    pub fn eigh(&mut self, a: Matrices, vectors: Matrices, values: Matrices) -> Result<()> {
        let failed = self.try_eigh([a, vectors, values], false)?;
        self.batch = 1;
        failed.into_iter().try_for_each(|index| {
            let held = self.scratch.extra.len();
            let matrices = [a, vectors, values].map(|matrices| matrices.skip(index));
            self.try_eigh(matrices, true).map(|_| self.scratch.extra.truncate(held))
        })
    }

    /// Gives the matrices whose results are not to be trusted, unless it `dithers`.
    fn try_eigh(&mut self, [a, vectors, values]: [Matrices; 3], dithers: bool) -> Result<Vec<usize>> {
        let (packed, units) = self.scaled_triangle(a)?;
        if dithers {
            self.launch("dither", &[self.batch * a.rows * a.rows, packed.address])?;
        }
        self.library_eigh(packed, values, VECTORS)?;
        let failed = if dithers { Vec::new() } else { self.not_orthonormal(packed)? };
        self.restore(values, units)?;
        self.gather(vectors, packed.transposed().checked()).map(|()| failed)
    }

    pub fn eigenvalues(&mut self, a: Matrices, values: Matrices) -> Result<()> {
        let (packed, units) = self.scaled_triangle(a)?;
        self.library_eigh(packed, values, CUSOLVER_EIG_MODE_NOVECTOR)?;
        self.restore(values, units)
    }

    /// A normalised, column-major copy of the triangle that the command names, and its units.
    pub fn scaled_triangle(&mut self, a: Matrices) -> Result<(Matrices, usize)> {
        let packed = self.temporary(a.rows, a.rows)?;
        self.gather(packed, a.transposed().triangle(!self.command.lower))?;
        Ok((packed, self.normalise(packed)?))
    }

    fn library_eigh(&mut self, packed: Matrices, values: Matrices, job: sys::cusolverEigMode_t) -> Result<()> {
        let (handle, element, n) = (self.solver.dense.0, self.element, packed.rows);
        let fill = if self.command.lower { CUBLAS_FILL_MODE_LOWER } else { CUBLAS_FILL_MODE_UPPER };
        // SAFETY: the sizes are those of the matrices, and the workspaces are as large as the library asks.
        unsafe {
            if self.batch > 1 {
                let [full, real] = self.data_types();
                let (options, order) = (self.solver.options.0, n as i64);
                self.in_chunks(packed, |call, first, count| {
                    let (a, w, count) =
                        (packed.at(first) as *mut c_void, values.at(first) as *mut c_void, count as i64);
                    let (mut size, mut host_size) = (0, 0);
                    status! { cusolverDnXsyevBatched_bufferSize(
                        handle, options, job, fill, order, full, a, order, real, w, full,
                        &mut size, &mut host_size, count
                    ) }?;
                    let (work, mut host) = (call.scratch.take(size)?, vec![0u8; host_size]);
                    status! { cusolverDnXsyevBatched(
                        handle, options, job, fill, order, full, a, order, real, w, full, work as _, size,
                        host.as_mut_ptr().cast(), host_size, (call.statuses + 4 * first) as _, count
                    ) }?;
                    if host.is_empty() { Ok(()) } else { call.context.compute.synchronize() }
                })
            } else {
                let (a, w) = (packed.address, values.address);
                let ask = |size| typed!(element, cusolverDnSsyevd_bufferSize(handle, job, fill, n, a, n, w, size));
                let (work, size) = self.workspace(ask)?;
                typed!(element, cusolverDnSsyevd(handle, job, fill, n, a, n, w, work, size, self.statuses))
            }
        }
    }

    /// The matrices that failed, or that have a row whose length is not 1. It waits for the card.
    fn not_orthonormal(&self, vectors: Matrices) -> Result<Vec<usize>> {
        self.launch("check_lengths", &[self.batch * vectors.rows, vectors.columns, vectors.address, self.statuses])?;
        let (mut statuses, stream) = (vec![0i32; self.batch], &self.context.compute);
        // SAFETY: there is a status for each matrix, and the copy is done before they are read.
        unsafe { stream.copy(statuses.as_mut_ptr() as usize, self.statuses, 4 * self.batch as u64) }?;
        stream.synchronize()?;
        Ok((0..self.batch).filter(|&index| statuses[index] != 0).collect())
    }

    pub fn svd(&mut self, a: Matrices, values: Matrices, vectors: Option<[Matrices; 2]>) -> Result<()> {
        if self.suits_jacobi(a) {
            return self.jacobi_svd(a, values, vectors);
        }
        if a.rows.min(a.columns) >= MIN_POLAR_ORDER && self.polar_svd(a, values, vectors)? {
            return Ok(());
        }
        self.bidiagonal_svd(a, values, vectors)
    }

    /// A normalised, column-major copy of a tall matrix or of the transpose of any other, and its units.
    pub fn scaled_tall(&mut self, a: Matrices) -> Result<(Matrices, usize)> {
        let packed = self.temporary(a.rows.min(a.columns), a.rows.max(a.columns))?;
        if a.rows > a.columns { self.gather(packed, a.transposed()) } else { self.copy(packed, a) }?;
        Ok((packed, self.normalise(packed)?))
    }

    /// Through a polar decomposition, which is mostly matmuls. The library perturbs a matrix that is nearly singular,
    /// and this then gives false.
    fn polar_svd(&mut self, a: Matrices, values: Matrices, vectors: Option<[Matrices; 2]>) -> Result<bool> {
        let (packed, units) = self.scaled_tall(a)?;
        let (handle, options, m, n) = (self.solver.dense.0, self.solver.options.0, packed.columns, packed.rows);
        let width = vectors.map_or(n, |[u, vh]| u.columns.max(vh.rows));
        let (left, right) = (self.temporary(width, m)?, self.temporary(n, n)?);
        let (job, thin) = (vectors.map_or(CUSOLVER_EIG_MODE_NOVECTOR, |_| VECTORS), i32::from(width == n));
        let ([full, real], m, n) = (self.data_types(), m as i64, n as i64);
        for index in 0..self.batch {
            let [a, s, u, v] = [packed, values, left, right].map(|matrices| matrices.at(index) as *mut c_void);
            let (mut size, mut host_size, mut perturbation, held) = (0, 0, 0.0, self.scratch.extra.len());
            // SAFETY: the sizes are those of the matrices, and the workspaces are as large as the library asks.
            unsafe {
                status! { cusolverDnXgesvdp_bufferSize(
                    handle, options, job, thin, m, n, full, a, m, real, s, full, u, m, full, v, n, full,
                    &mut size, &mut host_size
                ) }?;
                let (work, mut host) = (self.scratch.take(size)?, vec![0u8; host_size]);
                status! { cusolverDnXgesvdp(
                    handle, options, job, thin, m, n, full, a, m, real, s, full, u, m, full, v, n, full, work as _, size,
                    host.as_mut_ptr().cast(), host_size, (self.statuses + 4 * index) as _, &mut perturbation
                ) }?;
                self.context.compute.synchronize()?;
            }
            self.scratch.extra.truncate(held);
            if perturbation != 0.0 {
                return Ok(false);
            }
        }
        self.restore(values, units)?;
        let Some([u, vh]) = vectors else { return Ok(true) };
        let factors = match a.rows > a.columns {
            true => [left.transposed(), right.view().conjugated(true)],
            false => [right.transposed().conjugated(true), left.view()],
        };
        self.gather(u, factors[0].checked())?;
        self.gather(vh, factors[1].checked()).map(|()| true)
    }

    /// The library takes only tall matrices. A wide one is tall as the library sees it, and the factors of that
    /// transpose, read row-major, are ours in the other order.
    fn bidiagonal_svd(&mut self, a: Matrices, values: Matrices, vectors: Option<[Matrices; 2]>) -> Result<()> {
        let (handle, element, tall) = (self.solver.dense.0, self.element, a.rows > a.columns);
        let (packed, units) = self.scaled_tall(a)?;
        let (m, n) = (packed.columns, packed.rows);
        let (job, left, right) = match vectors {
            None => (b'N', packed, packed),
            Some([u, vh]) => {
                let job = if u.columns.max(vh.rows) == m { b'A' } else { b'S' };
                if tall { (job, self.temporary(u.columns, m)?, self.temporary(n, n)?) } else { (job, vh, u) }
            }
        };
        let unconverged = self.scratch.take(8 * n)?;
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) =
                self.workspace(|size| typed!(element, cusolverDnSgesvd_bufferSize(handle, m, n, size)))?;
            self.each(|i, status| {
                let [u, vh] = [left, right].map(|factor| vectors.map_or(0, |_| factor.at(i)));
                typed! { element, cusolverDnSgesvd(
                    handle, job, job, m, n, packed.at(i), m, values.at(i), u, m, vh, n, work, size, unconverged, status
                ) }
            })?;
        }
        self.restore(values, units)?;
        let Some([u, vh]) = vectors else { return Ok(()) };
        self.gather(u, if tall { left.transposed() } else { u.view() }.checked())?;
        self.gather(vh, if tall { right.transposed() } else { vh.view() }.checked())
    }

    /// Those of the elements, and of their real parts.
    fn data_types(&self) -> [sys::cudaDataType; 2] {
        let data_type = |element| [CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F][type_index(element)];
        [self.element, self.element.real()].map(data_type)
    }

    /// Calls `routine` with the first matrix and the count of each chunk. Their workspaces share memory.
    fn in_chunks(&mut self, a: Matrices, routine: impl Fn(&mut Self, usize, usize) -> Result<()>) -> Result<()> {
        let (batch, chunk) = (self.batch, (MAX_BYTES_PER_CALL / a.bytes()).clamp(1, MAX_MATRICES_PER_CALL));
        (0..batch).step_by(chunk).try_for_each(|first| {
            let held = self.scratch.extra.len();
            routine(self, first, chunk.min(batch - first)).map(|()| self.scratch.extra.truncate(held))
        })
    }

    /// Divides each matrix by a power of two, and gives the address of those.
    fn normalise(&mut self, matrices: Matrices) -> Result<usize> {
        let (size, units) = (matrices.rows * matrices.columns, self.scratch.take(8 * self.batch)?);
        self.clear(units, 8 * self.batch)?;
        let parameters = [self.batch * size, size, matrices.address, units];
        self.launch("measure", &parameters)?;
        self.launch("normalise", &parameters).map(|()| units)
    }

    /// Undoes that in the eigenvalues or singular values, and makes them NaNs for a matrix that failed.
    pub fn restore(&self, values: Matrices, units: usize) -> Result<()> {
        self.launch("restore", &[self.batch * values.rows, values.rows, values.address, units, self.statuses])
    }
}
