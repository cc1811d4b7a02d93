//! NVIDIA's libraries. Each is loaded when a plan first needs it.

mod convolution;
mod cudnn;
mod fft;
mod linalg;
mod matmul;
pub mod nccl;

use std::sync::{Arc, OnceLock};

use cudarc::{cublas, cublaslt, cufft, cusolver};
use parking_lot::Mutex;

pub use self::convolution::ConvolutionPlan;
pub use self::fft::FftPlan;
pub use self::linalg::run_linalg;
pub use self::matmul::MatmulPlan;
use super::Handle;
use crate::allocator::{Allocator, Contents, Memory, Writer};
use crate::error::ensure;
use crate::format::{ALIGNMENT, Allocation, LEAST_ALIGNMENT, Slice};
use crate::{Result, find_library};

/// Calls a function of the `sys` module in scope, and turns its status into a `Result`. Every library's success is 0.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::cuda::library::check(sys::$function($($argument),*) as u32, stringify!($function))
    };
}
use status;

fn check(status: u32, function: &str) -> Result<()> {
    use cublas::sys::cublasStatus_t::{CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED};
    if function.starts_with("cublas") {
        ensure!(status != CUBLAS_STATUS_ALLOC_FAILED as u32, ResourceExhausted, "{function} ran out of memory");
        ensure!(status != CUBLAS_STATUS_NOT_SUPPORTED as u32, Unimplemented, "{function} does not support this call");
    }
    ensure!(status == 0, Internal, "{function} failed with status {status}");
    Ok(())
}

/// Loads a library for good, so that cudarc finds it by name. Another version on the system will do instead.
fn require(name: &str, is_present: unsafe fn() -> bool) -> Result<()> {
    // SAFETY: the function only tries to load the library.
    find_library(name).map(std::mem::forget).or_else(|error| if unsafe { is_present() } { Ok(()) } else { Err(error) })
}

fn get<T>(cell: &OnceLock<Result<T>>, create: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(create).as_ref().map_err(Clone::clone)
}

pub struct Solver {
    blas: Handle<cublas::sys::cublasContext>,
    dense: Handle<cusolver::sys::cusolverDnContext>,
}

#[derive(Default)]
pub struct Libraries {
    matmul: OnceLock<Result<Handle<cublaslt::sys::cublasLtContext>>>,
    convolution: OnceLock<Result<Mutex<cudnn::Cudnn>>>,
    fft: OnceLock<Result<()>>,
    solver: OnceLock<Result<Mutex<Solver>>>,
}

impl Libraries {
    fn matmul(&self) -> Result<&Handle<cublaslt::sys::cublasLtContext>> {
        use cublaslt::sys;
        get(&self.matmul, || {
            require("libcublasLt.so.13", sys::is_culib_present)?;
            // SAFETY: the library is loaded; `Handle` passes a valid pointer, and later the handle that was made.
            unsafe { Handle::new(|raw| status!(cublasLtCreate(raw)), |raw| _ = sys::cublasLtDestroy(raw)) }
        })
    }

    fn convolution(&self) -> Result<&Mutex<cudnn::Cudnn>> {
        get(&self.convolution, || {
            // Some of cuDNN's engines open these by name.
            ["libcublasLt.so.13", "libnvrtc.so.13"].map(find_library).into_iter().for_each(std::mem::forget);

            cudnn::Cudnn::new().map(Mutex::new)
        })
    }

    fn fft(&self) -> Result<()> {
        get(&self.fft, || require("libcufft.so.12", cufft::sys::is_culib_present)).copied()
    }

    pub fn solver(&self) -> Result<&Mutex<Solver>> {
        get(&self.solver, || {
            require("libcublas.so.13", cublas::sys::is_culib_present)?;
            require("libcusolver.so.12", cusolver::sys::is_culib_present)?;
            // SAFETY: the library is loaded; `Handle` passes a valid pointer, and later the handle that was made.
            let blas = unsafe {
                use cublas::sys;
                Handle::new(|raw| status!(cublasCreate_v2(raw)), |raw| _ = sys::cublasDestroy_v2(raw))?
            };
            // SAFETY: as above.
            let dense = unsafe {
                use cusolver::sys;
                Handle::new(|raw| status!(cusolverDnCreate(raw)), |raw| _ = sys::cusolverDnDestroy(raw))?
            };
            Ok(Mutex::new(Solver { blas, dense }))
        })
    }
}

fn alignment(offset: u64) -> u64 {
    1 << (offset | LEAST_ALIGNMENT).trailing_zeros()
}

/// Keeps only what planning depends on, so that equal calls on different memory share a plan.
fn anonymise(slice: &mut Slice) {
    *slice = Slice::new(Allocation::Temp, alignment(slice.offset), slice.size);
}

/// Like [`anonymise`]. A workspace that is not aligned counts as empty.
fn anonymise_workspace(slice: &mut Slice) {
    *slice = Slice::new(Allocation::Temp, 0, if slice.offset.is_multiple_of(ALIGNMENT) { slice.size } else { 0 });
}

/// Temporary memory of one call on the compute stream: first the plan's workspace, then the allocator's.
pub struct Scratch<'a> {
    allocator: &'a Arc<Allocator>,
    free: std::ops::Range<usize>,
    extra: Vec<Memory>,
}

impl<'a> Scratch<'a> {
    pub fn new(allocator: &'a Arc<Allocator>, workspace: usize, size: u64) -> Self {
        Self { allocator, free: workspace..workspace + size as usize, extra: Vec::new() }
    }

    fn take(&mut self, size: usize) -> Result<usize> {
        let (start, size) = (self.free.start.next_multiple_of(ALIGNMENT as usize), size.max(1));
        if start + size <= self.free.end {
            self.free.start = start + size;
            return Ok(start);
        }
        let memory =
            self.allocator.allocate(size as u64, Writer::ComputeStream, Contents::Other("a library's workspace"))?;
        let address = memory.address;
        self.extra.push(memory);
        Ok(address)
    }
}
