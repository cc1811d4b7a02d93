//! NVIDIA's libraries. Each is loaded when a plan first needs it.

mod binding;
mod convolution;
mod cudnn;
mod fft;
mod helpers;
mod linalg;
mod matmul;
pub mod nccl;

use std::sync::{Arc, OnceLock};

use cudarc::{cublas, cublaslt, cusolver};
use parking_lot::Mutex;

use self::binding::{library_of, status};
pub use self::convolution::ConvolutionPlan;
pub use self::fft::FftPlan;
pub use self::linalg::{run_linalg, runs_on_card};
pub use self::matmul::MatmulPlan;
use super::Handle;
use super::context::Stream;
use crate::allocator::{Allocator, Contents, Memory, Writer};
use crate::format::{ALIGNMENT, Allocation, ElementType, MIN_ALIGNMENT, Slice};
use crate::{Result, find_library};

fn get<T>(cell: &OnceLock<Result<T>>, create: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(create).as_ref().map_err(Clone::clone)
}

pub struct Solver {
    blas: Handle<cublas::sys::cublasContext>,
    dense: Handle<cusolver::sys::cusolverDnContext>,
    /// The default options of the generic routines.
    options: Handle<cusolver::sys::cusolverDnParams>,
}

/// A handle that one function of the `sys` module in scope makes, and another destroys.
macro_rules! handle {
    ($create:ident, $destroy:ident) => {
        // SAFETY: `Handle` passes a valid pointer, and later the handle that was made.
        unsafe { Handle::new(|raw| status!($create(raw)), |raw| _ = status!($destroy(raw))) }
    };
}

impl Solver {
    fn new() -> Result<Self> {
        use cusolver::sys;
        Ok(Self {
            blas: {
                use cublas::sys;
                handle!(cublasCreate_v2, cublasDestroy_v2)?
            },
            dense: handle!(cusolverDnCreate, cusolverDnDestroy)?,
            options: handle!(cusolverDnCreateParams, cusolverDnDestroyParams)?,
        })
    }

    fn set_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the handles and the stream are alive.
        unsafe {
            {
                use cublas::sys;
                status!(cublasSetStream_v2(self.blas.0, stream.raw().cast()))?;
            }
            use cusolver::sys;
            status!(cusolverDnSetStream(self.dense.0, stream.raw().cast()))
        }
    }
}

#[derive(Default)]
pub struct Libraries {
    helpers: helpers::Helpers,
    matmul: OnceLock<Result<Handle<cublaslt::sys::cublasLtContext>>>,
    convolution: OnceLock<Result<Mutex<cudnn::Cudnn>>>,
    solver: OnceLock<Result<Mutex<Solver>>>,
}

impl Libraries {
    fn matmul(&self) -> Result<&Handle<cublaslt::sys::cublasLtContext>> {
        use cublaslt::sys;
        get(&self.matmul, || handle!(cublasLtCreate, cublasLtDestroy))
    }

    fn convolution(&self) -> Result<&Mutex<cudnn::Cudnn>> {
        get(&self.convolution, || {
            // Some of cuDNN's engines open these by name.
            std::mem::forget((library_of("cublasLt"), find_library("libnvrtc.so.13")));
            cudnn::Cudnn::new().map(Mutex::new)
        })
    }

    pub fn solver(&self) -> Result<&Mutex<Solver>> {
        get(&self.solver, || Solver::new().map(Mutex::new))
    }
}

/// The type's place among the letters S, D, C and Z.
fn type_index(element: ElementType) -> usize {
    2 * usize::from(element.is_complex()) + usize::from(element.real() == ElementType::F64)
}

fn alignment(offset: u64) -> u64 {
    1 << (offset | MIN_ALIGNMENT).trailing_zeros()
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
