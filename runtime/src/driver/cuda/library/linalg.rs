//! Dense linear algebra through cuSOLVER and cuBLAS.
//!
//! They are column-major, so they see each of our matrices as its transpose. Where the routine is symmetric under
//! that, the flags are flipped; elsewhere the matrices are transposed on the way in and out.

use super::{Scratch, Solver, status};
use crate::Result;
use crate::driver::cuda::context::Context;
use crate::driver::factor_of_nothing;
use crate::format::{ElementType, LinAlg, Routine, Transpose};

/// Below this order, one batched call beats a call for each matrix.
const MOST_BATCHED_ORDER: usize = 256;

/// Calls the S, D, C or Z function of the `sys` module in scope, as `$element` says, casting each argument.
macro_rules! typed {
    ($element:expr, [$s:ident, $d:ident, $c:ident, $z:ident]($($argument:expr),* $(,)?)) => {
        match $element {
            ElementType::F32 => status!($s($($argument as _),*)),
            ElementType::F64 => status!($d($($argument as _),*)),
            ElementType::C64 => status!($c($($argument as _),*)),
            _ => status!($z($($argument as _),*)),
        }
    };
}

/// A batch of row-major matrices on the card.
#[derive(Clone, Copy)]
struct Matrices {
    address: usize,
    rows: usize,
    columns: usize,
    element_bytes: usize,
}

impl Matrices {
    fn bytes(self) -> usize {
        self.rows * self.columns * self.element_bytes
    }

    fn at(self, index: usize) -> usize {
        self.address + index * self.bytes()
    }
}

/// What the `finish` kernel zeroes.
#[derive(Clone, Copy)]
enum Clear {
    Nothing,
    AboveDiagonal,
    BelowDiagonal,
}

/// One call. Its methods trust the matrices, which [`run_linalg`] makes from a valid command.
struct Call<'a> {
    context: &'a Context,
    solver: &'a Solver,
    command: &'a LinAlg,
    scratch: Scratch<'a>,
    element: ElementType,
    batch: usize,
    /// An i32 for each matrix, 0 on success.
    statuses: usize,
}

/// # Safety
/// `addresses` are those of the command's accesses.
pub unsafe fn run_linalg(context: &Context, command: &LinAlg, addresses: &[usize], mut scratch: Scratch) -> Result<()> {
    let (solver, stream) = (context.libraries.solver()?.lock(), context.compute.raw());
    let first = &command.operands[0].shape;
    let batch_rank = first.dims.len() - 2;
    let batch = first.dims[..batch_rank].iter().product::<i64>() as usize;
    let matrices = command.operands.iter().chain(&command.results).zip(addresses).map(|(tensor, &address)| {
        let [rows, columns] = tensor.shape.matrix_size(batch_rank);
        Matrices { address, rows, columns, element_bytes: tensor.shape.element().bytes() as usize }
    });
    let matrices: Vec<_> = matrices.collect();
    if matrices[0].bytes() == 0 {
        let mut results = command.results.iter().zip(&matrices[command.operands.len()..]);
        // SAFETY: each result is as large as its bytes.
        return results.try_for_each(|(tensor, result)| unsafe {
            context.enqueue_upload(result.address, &factor_of_nothing(&tensor.shape))
        });
    }
    // SAFETY: the handles and the stream are alive.
    unsafe {
        use cudarc::{cublas::sys::cublasSetStream_v2, cusolver::sys::cusolverDnSetStream};
        super::check(cublasSetStream_v2(solver.blas.0, stream.cast()) as u32, "cublasSetStream")?;
        super::check(cusolverDnSetStream(solver.dense.0, stream.cast()) as u32, "cusolverDnSetStream")?;
    }
    let statuses = scratch.take(4 * batch)?;
    let mut call = Call { context, solver: &solver, command, scratch, element: first.element(), batch, statuses };
    match (command.routine(), &matrices[..]) {
        (Routine::Cholesky, &[a, factor]) => call.cholesky(a, factor),
        (Routine::TriangularSolve, &[a, b, x]) => call.triangular_solve(a, b, x),
        (Routine::Lu, &[a, lu, pivots, ref permutation @ ..]) => call.lu(a, lu, pivots, permutation.first()),
        (Routine::Qr, &[a, reflectors, scales]) => call.qr(a, reflectors, scales),
        (Routine::HouseholderProduct, &[reflectors, scales, q]) => call.householder_product(reflectors, scales, q),
        (Routine::Eigh, &[a, vectors, values]) => call.eigh(a, vectors, values),
        (Routine::Svd, &[a, values]) => call.svd(a, values, None),
        (Routine::Svd, &[a, values, u, vh]) => call.svd(a, values, Some([u, vh])),
        _ => unreachable!("the loader checked the number of tensors"),
    }
}

impl Call<'_> {
    fn cholesky(&mut self, a: Matrices, result: Matrices) -> Result<()> {
        use cudarc::cusolver::sys::{self, cublasFillMode_t::*};
        let (handle, n, lower) = (self.solver.dense.0, a.rows, self.command.lower);
        // The library is much quicker on what it sees as the lower triangle.
        let factor = if lower { self.column_major(a)? } else { self.copy(result, a).map(|()| result)? };
        let fill = CUBLAS_FILL_MODE_LOWER;
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if self.is_batched(n) {
                let pointers = self.pointers(factor)?;
                typed!(
                    self.element,
                    [
                        cusolverDnSpotrfBatched,
                        cusolverDnDpotrfBatched,
                        cusolverDnCpotrfBatched,
                        cusolverDnZpotrfBatched
                    ](handle, fill, n, pointers, n, self.statuses, self.batch)
                )?;
            } else {
                let (work, size) = self.workspace(|element, size| {
                    typed!(
                        element,
                        [
                            cusolverDnSpotrf_bufferSize,
                            cusolverDnDpotrf_bufferSize,
                            cusolverDnCpotrf_bufferSize,
                            cusolverDnZpotrf_bufferSize
                        ](handle, fill, n, factor.address, n, size)
                    )
                })?;
                self.each(|index, status| {
                    typed!(
                        self.element,
                        [cusolverDnSpotrf, cusolverDnDpotrf, cusolverDnCpotrf, cusolverDnZpotrf](
                            handle,
                            fill,
                            n,
                            factor.at(index),
                            n,
                            work,
                            size,
                            status
                        )
                    )
                })?;
            }
        }
        if lower {
            self.transpose(result, factor)?;
        }
        self.finish(result, if lower { Clear::AboveDiagonal } else { Clear::BelowDiagonal })
    }

    fn triangular_solve(&mut self, a: Matrices, b: Matrices, x: Matrices) -> Result<()> {
        use cudarc::cublas::sys::{
            self, cublasDiagType_t::*, cublasFillMode_t::*, cublasOperation_t::*, cublasSideMode_t::*,
        };
        self.copy(x, b)?;
        let (handle, command) = (self.solver.blas.0, self.command);
        let side = if command.left_side { CUBLAS_SIDE_RIGHT } else { CUBLAS_SIDE_LEFT };
        let fill = if command.lower { CUBLAS_FILL_MODE_UPPER } else { CUBLAS_FILL_MODE_LOWER };
        let diagonal = if command.unit_diagonal { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT };
        let operation = match command.transpose() {
            Transpose::None => CUBLAS_OP_N,
            Transpose::Transpose => CUBLAS_OP_T,
            Transpose::Adjoint => CUBLAS_OP_C,
        };
        let one = crate::driver::one(self.element);
        let (one, m, n) = (&raw const one, x.columns, x.rows);
        // SAFETY: the sizes are those of the matrices.
        unsafe {
            if self.is_batched(a.rows) {
                let (all_a, all_x) = (self.pointers(a)?, self.pointers(x)?);
                return typed!(
                    self.element,
                    [cublasStrsmBatched, cublasDtrsmBatched, cublasCtrsmBatched, cublasZtrsmBatched](
                        handle, side, fill, operation, diagonal, m, n, one, all_a, a.rows, all_x, m, self.batch
                    )
                );
            }
            if command.left_side && x.columns == 1 && !self.element.is_complex() {
                // To the library the vector is a row, so as a column it meets the transpose.
                let operation = if operation == CUBLAS_OP_N { CUBLAS_OP_T } else { CUBLAS_OP_N };
                return self.each(|index, _| {
                    typed!(
                        self.element,
                        [cublasStrsv_v2, cublasDtrsv_v2, cublasCtrsv_v2, cublasZtrsv_v2](
                            handle,
                            fill,
                            operation,
                            diagonal,
                            n,
                            a.at(index),
                            n,
                            x.at(index),
                            1
                        )
                    )
                });
            }
            self.each(|index, _| {
                typed!(
                    self.element,
                    [cublasStrsm_v2, cublasDtrsm_v2, cublasCtrsm_v2, cublasZtrsm_v2](
                        handle,
                        side,
                        fill,
                        operation,
                        diagonal,
                        m,
                        n,
                        one,
                        a.at(index),
                        a.rows,
                        x.at(index),
                        m
                    )
                )
            })
        }
    }

    fn lu(&mut self, a: Matrices, lu: Matrices, pivots: Matrices, permutation: Option<&Matrices>) -> Result<()> {
        let (packed, m, n) = (self.column_major(a)?, a.rows, a.columns);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            if m == n && self.is_batched(n) {
                use cudarc::cublas::sys;
                let pointers = self.pointers(packed)?;
                typed!(
                    self.element,
                    [cublasSgetrfBatched, cublasDgetrfBatched, cublasCgetrfBatched, cublasZgetrfBatched](
                        self.solver.blas.0,
                        n,
                        pointers,
                        n,
                        pivots.address,
                        self.statuses,
                        self.batch
                    )
                )?;
            } else {
                use cudarc::cusolver::sys;
                let handle = self.solver.dense.0;
                let (work, _) = self.workspace(|element, size| {
                    typed!(
                        element,
                        [
                            cusolverDnSgetrf_bufferSize,
                            cusolverDnDgetrf_bufferSize,
                            cusolverDnCgetrf_bufferSize,
                            cusolverDnZgetrf_bufferSize
                        ](handle, m, n, packed.address, m, size)
                    )
                })?;
                self.each(|index, status| {
                    typed!(
                        self.element,
                        [cusolverDnSgetrf, cusolverDnDgetrf, cusolverDnCgetrf, cusolverDnZgetrf](
                            handle,
                            m,
                            n,
                            packed.at(index),
                            m,
                            work,
                            pivots.at(index),
                            status
                        )
                    )
                })?;
            }
        }
        let permutation =
            permutation.map_or_else(|| self.scratch.take(4 * m * self.batch), |given| Ok(given.address))?;
        self.launch("pivot", &[self.batch, m, pivots.rows, pivots.address, permutation])?;
        self.transpose(lu, packed)
    }

    fn qr(&mut self, a: Matrices, reflectors: Matrices, scales: Matrices) -> Result<()> {
        use cudarc::cusolver::sys;
        let (handle, packed, m, n) = (self.solver.dense.0, self.column_major(a)?, a.rows, a.columns);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) = self.workspace(|element, size| {
                typed!(
                    element,
                    [
                        cusolverDnSgeqrf_bufferSize,
                        cusolverDnDgeqrf_bufferSize,
                        cusolverDnCgeqrf_bufferSize,
                        cusolverDnZgeqrf_bufferSize
                    ](handle, m, n, packed.address, m, size)
                )
            })?;
            self.each(|index, status| {
                typed!(
                    self.element,
                    [cusolverDnSgeqrf, cusolverDnDgeqrf, cusolverDnCgeqrf, cusolverDnZgeqrf](
                        handle,
                        m,
                        n,
                        packed.at(index),
                        m,
                        scales.at(index),
                        work,
                        size,
                        status
                    )
                )
            })?;
        }
        self.transpose(reflectors, packed)
    }

    fn householder_product(&mut self, reflectors: Matrices, scales: Matrices, q: Matrices) -> Result<()> {
        use cudarc::cusolver::sys;
        let (handle, packed, m, n, k) =
            (self.solver.dense.0, self.column_major(reflectors)?, q.rows, q.columns, scales.rows);
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) = self.workspace(|element, size| {
                typed!(
                    element,
                    [
                        cusolverDnSorgqr_bufferSize,
                        cusolverDnDorgqr_bufferSize,
                        cusolverDnCungqr_bufferSize,
                        cusolverDnZungqr_bufferSize
                    ](handle, m, n, k, packed.address, m, scales.address, size)
                )
            })?;
            self.each(|index, status| {
                typed!(
                    self.element,
                    [cusolverDnSorgqr, cusolverDnDorgqr, cusolverDnCungqr, cusolverDnZungqr](
                        handle,
                        m,
                        n,
                        k,
                        packed.at(index),
                        m,
                        scales.at(index),
                        work,
                        size,
                        status
                    )
                )
            })?;
        }
        self.transpose(q, packed)
    }

    fn eigh(&mut self, a: Matrices, vectors: Matrices, values: Matrices) -> Result<()> {
        use cudarc::cusolver::sys::{
            self, cublasFillMode_t::*, cusolverEigMode_t::CUSOLVER_EIG_MODE_VECTOR as VECTORS,
        };
        let (handle, packed, n) = (self.solver.dense.0, self.column_major(a)?, a.rows);
        let fill = if self.command.lower { CUBLAS_FILL_MODE_LOWER } else { CUBLAS_FILL_MODE_UPPER };
        // SAFETY: the sizes are those of the matrices, and the workspace is as large as the library asks.
        unsafe {
            let (work, size) = self.workspace(|element, size| {
                typed!(
                    element,
                    [
                        cusolverDnSsyevd_bufferSize,
                        cusolverDnDsyevd_bufferSize,
                        cusolverDnCheevd_bufferSize,
                        cusolverDnZheevd_bufferSize
                    ](handle, VECTORS, fill, n, packed.address, n, values.address, size)
                )
            })?;
            self.each(|index, status| {
                typed!(
                    self.element,
                    [cusolverDnSsyevd, cusolverDnDsyevd, cusolverDnCheevd, cusolverDnZheevd](
                        handle,
                        VECTORS,
                        fill,
                        n,
                        packed.at(index),
                        n,
                        values.at(index),
                        work,
                        size,
                        status
                    )
                )
            })?;
        }
        self.transpose(vectors, packed)?;
        [vectors, values].into_iter().try_for_each(|result| self.finish(result, Clear::Nothing))
    }

    /// The library takes only tall matrices. A wide one is tall as the library sees it, and the factors of that
    /// transpose, read row-major, are ours in the other order.
    fn svd(&mut self, a: Matrices, values: Matrices, vectors: Option<[Matrices; 2]>) -> Result<()> {
        use cudarc::cusolver::sys;
        let (handle, tall) = (self.solver.dense.0, a.rows > a.columns);
        let (m, n) = (a.rows.max(a.columns), a.rows.min(a.columns));
        let packed = self.temporary(a.columns, a.rows)?;
        if tall { self.transpose(packed, a) } else { self.copy(packed, a) }?;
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
            let (work, size) = self.workspace(|element, size| {
                typed!(
                    element,
                    [
                        cusolverDnSgesvd_bufferSize,
                        cusolverDnDgesvd_bufferSize,
                        cusolverDnCgesvd_bufferSize,
                        cusolverDnZgesvd_bufferSize
                    ](handle, m, n, size)
                )
            })?;
            self.each(|index, status| {
                let [left, right] = [left, right].map(|factor| vectors.map_or(0, |_| factor.at(index)));
                typed!(
                    self.element,
                    [cusolverDnSgesvd, cusolverDnDgesvd, cusolverDnCgesvd, cusolverDnZgesvd](
                        handle,
                        job,
                        job,
                        m,
                        n,
                        packed.at(index),
                        m,
                        values.at(index),
                        left,
                        m,
                        right,
                        n,
                        work,
                        size,
                        unconverged,
                        status
                    )
                )
            })?;
        }
        if let (Some([u, vh]), true) = (vectors, tall) {
            self.transpose(u, left)?;
            self.transpose(vh, right)?;
        }
        vectors.into_iter().flatten().chain([values]).try_for_each(|result| self.finish(result, Clear::Nothing))
    }

    fn is_batched(&self, order: usize) -> bool {
        self.batch > 1 && order <= MOST_BATCHED_ORDER
    }

    /// Calls `routine` with each matrix's index and the address of its status.
    fn each(&self, routine: impl Fn(usize, usize) -> Result<()>) -> Result<()> {
        (0..self.batch).try_for_each(|index| routine(index, self.statuses + 4 * index))
    }

    /// Memory for as many elements as `ask` stores, and that number.
    fn workspace(&mut self, ask: impl FnOnce(ElementType, *mut i32) -> Result<()>) -> Result<(usize, i32)> {
        let mut size = 0;
        ask(self.element, &mut size)?;
        Ok((self.scratch.take(size as usize * self.element.bytes() as usize)?, size))
    }

    fn temporary(&mut self, rows: usize, columns: usize) -> Result<Matrices> {
        let matrices = Matrices { address: 0, rows, columns, element_bytes: self.element.bytes() as usize };
        Ok(Matrices { address: self.scratch.take(self.batch * matrices.bytes())?, ..matrices })
    }

    fn column_major(&mut self, matrices: Matrices) -> Result<Matrices> {
        let transposed = self.temporary(matrices.columns, matrices.rows)?;
        self.transpose(transposed, matrices).map(|()| transposed)
    }

    /// An array on the card with each matrix's address.
    fn pointers(&mut self, matrices: Matrices) -> Result<usize> {
        let pointers: Vec<_> = (0..self.batch).map(|index| matrices.at(index)).collect();
        let address = self.scratch.take(size_of_val(&pointers[..]))?;
        // SAFETY: the scratch memory is as large as the array.
        unsafe { self.context.enqueue_upload(address, bytemuck::cast_slice(&pointers)) }.map(|()| address)
    }

    fn copy(&self, to: Matrices, from: Matrices) -> Result<()> {
        // SAFETY: the two are equally large.
        unsafe { self.context.compute.copy(to.address, from.address, (self.batch * from.bytes()) as u64) }
    }

    fn transpose(&self, to: Matrices, from: Matrices) -> Result<()> {
        self.launch("transpose", &[&self.words(from)[..], &[to.address, from.address]].concat())
    }

    fn finish(&self, matrices: Matrices, clear: Clear) -> Result<()> {
        self.launch("finish", &[&self.words(matrices)[..], &[matrices.address, self.statuses, clear as usize]].concat())
    }

    /// The parameters that describe matrices to a kernel of `arrays.ptx`.
    fn words(&self, matrices: Matrices) -> [usize; 4] {
        [self.batch * matrices.bytes() / 4, matrices.rows, matrices.columns, matrices.element_bytes / 4]
    }

    fn launch(&self, kernel: &str, parameters: &[usize]) -> Result<()> {
        // SAFETY: the callers pass the parameters that `arrays.ptx` declares, of which the first counts the threads.
        unsafe { self.context.helpers.array(kernel, parameters[0])?.launch(&self.context.compute, parameters) }
    }
}
