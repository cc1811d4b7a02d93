//! Fourier transforms through cuFFT.

use std::ptr::null_mut;

use cudarc::cufft::sys::{self, cufftType_t, cufftType_t::*};

use super::helpers::Grid;
use super::{Scratch, status};
use crate::Result;
use crate::driver::cuda::context::Context;
use crate::format::{ElementType, Fft, FftKind, Slice};

const FORWARD: i32 = -1;
const INVERSE: i32 = 1;

pub struct FftPlan {
    fft: Fft,
    kind: cufftType_t,
    /// Only the thread that has the compute stream uses it.
    handle: sys::cufftHandle,
    workspace_bytes: usize,
}

impl FftPlan {
    pub fn key(fft: &Fft) -> Fft {
        let mut key = fft.clone();
        [key.operand.slice, key.result.slice, key.workspace] = [Slice::default(); 3];
        key
    }

    pub fn new(fft: &Fft) -> Result<Self> {
        let single = fft.operand.shape.element().real() == ElementType::F32;
        let [narrow, wide] = match fft.kind() {
            FftKind::Fft | FftKind::Ifft => [CUFFT_C2C, CUFFT_Z2Z],
            FftKind::Rfft => [CUFFT_R2C, CUFFT_D2Z],
            FftKind::Irfft => [CUFFT_C2R, CUFFT_Z2D],
        };
        let (mut lengths, dims) = (fft.lengths.clone(), &fft.operand.shape.dims);
        let (rank, batch) = (lengths.len() as i32, dims[..dims.len() - lengths.len()].iter().product());
        let mut handle = 0;
        // SAFETY: the pointers are to local variables; null layouts mean dense arrays.
        unsafe {
            status!(cufftCreate(&mut handle))?;
            let mut plan =
                Self { fft: fft.clone(), kind: if single { narrow } else { wide }, handle, workspace_bytes: 0 };
            status!(cufftSetAutoAllocation(handle, 0))?;
            let (lengths, dense) = (lengths.as_mut_ptr(), null_mut());
            status!(cufftMakePlanMany64(
                handle,
                rank,
                lengths,
                dense,
                1,
                0,
                dense,
                1,
                0,
                plan.kind,
                batch,
                &mut plan.workspace_bytes
            ))?;
            Ok(plan)
        }
    }

    /// # Safety
    /// `addresses` are those of the accesses of a command with this plan's key.
    pub unsafe fn enqueue(&self, context: &Context, addresses: &[usize], mut scratch: Scratch) -> Result<()> {
        let (Fft { operand, result, lengths, .. }, stream, handle) = (&self.fft, &context.compute, self.handle);
        let (mut from, mut to) = (addresses[0], addresses[1]);
        let inverse = matches!(self.fft.kind(), FftKind::Ifft | FftKind::Irfft);
        let direction = if inverse { INVERSE } else { FORWARD };
        // The library wants even real arrays aligned as complex numbers are.
        let misaligned = |address: usize| !address.is_multiple_of(2 * operand.shape.element().real().bytes() as usize);
        // SAFETY: the plan was made for arrays of these shapes, and the scratch memory is as large as is asked.
        unsafe {
            // A transform to real numbers overwrites its input.
            if self.fft.kind() == FftKind::Irfft || misaligned(from) {
                from = scratch.take(operand.shape.bytes() as usize)?;
                stream.copy(from, addresses[0], operand.shape.bytes())?;
            }
            if self.fft.kind() == FftKind::Irfft {
                self.make_hermitian(context, from, addresses[0])?;
            }
            if misaligned(to) {
                to = scratch.take(result.shape.bytes() as usize)?;
            }
            status!(cufftSetStream(handle, stream.raw().cast()))?;
            status!(cufftSetWorkArea(handle, scratch.take(self.workspace_bytes)? as _))?;
            match self.kind {
                CUFFT_C2C => status!(cufftExecC2C(handle, from as _, to as _, direction)),
                CUFFT_Z2Z => status!(cufftExecZ2Z(handle, from as _, to as _, direction)),
                CUFFT_R2C => status!(cufftExecR2C(handle, from as _, to as _)),
                CUFFT_D2Z => status!(cufftExecD2Z(handle, from as _, to as _)),
                CUFFT_C2R => status!(cufftExecC2R(handle, from as _, to as _)),
                CUFFT_Z2D => status!(cufftExecZ2D(handle, from as _, to as _)),
            }?;
            if inverse {
                let (element, count) = (result.shape.element(), result.shape.elements() as usize);
                let kernel = context.libraries.helpers.kernel("divide", element, Grid::of_threads(count))?;
                kernel.launch(stream, &[count, to, lengths.iter().product::<i64>() as usize])?;
            }
            stream.copy(addresses[1], to, result.shape.bytes())
        }
    }

    /// cuFFT assumes the spectrum of a real signal, in which the frequencies 0 and n/2 of the last axis are Hermitian
    /// along the others. NumPy takes any spectrum, and its result depends only on the Hermitian part of those two.
    ///
    /// # Safety
    /// `from` is the operand, and `to` a copy of it.
    unsafe fn make_hermitian(&self, context: &Context, to: usize, from: usize) -> Result<()> {
        let (shape, mut lengths) = (&self.fft.operand.shape, self.fft.lengths.iter().rev());
        let [last, rows, planes] = [(); 3].map(|()| lengths.next().map_or(1, |&length| length as usize));
        let (width, columns) = (last / 2 + 1, 2 - last % 2);
        let count = shape.elements() as usize / width * columns;
        let kernel = context.libraries.helpers.kernel("hermitian", shape.element(), Grid::of_threads(count))?;
        // SAFETY: passed on from the caller.
        unsafe { kernel.launch(&context.compute, &[count, to, from, planes, rows, width, columns]) }
    }
}

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: this is the plan's one owner, and executables outlive their work.
        _ = unsafe { status!(cufftDestroy(self.handle)) };
    }
}
