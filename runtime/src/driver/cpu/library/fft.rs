//! Runs an `Fft` command with `xlac-fft`.

use std::sync::Arc;

use xlac_fft::{Kind, Plan};

use crate::Result;
use crate::allocator::{Allocator, Contents, Writer};
use crate::driver::cpu::pool::{self, Split};
use crate::format::{ElementType, Fft, FftKind};

pub struct FftPlan(Box<dyn Plan>);

impl FftPlan {
    pub fn new(fft: &Fft) -> Self {
        let kind = match fft.kind() {
            FftKind::Fft => Kind::Forward,
            FftKind::Ifft => Kind::Inverse,
            FftKind::Rfft => Kind::RealToComplex,
            FftKind::Irfft => Kind::ComplexToReal,
        };
        let (shape, lengths) = (&fft.operand.shape, Vec::from_iter(fft.lengths.iter().map(|&length| length as usize)));
        let batch = shape.dims[..shape.dims.len() - lengths.len()].iter().product::<i64>() as usize;
        Self(xlac_fft::plan(kind, shape.element().real() == ElementType::F64, batch, &lengths))
    }

    /// # Safety
    /// `from` and `to` are the addresses of the command's operand and result.
    pub unsafe fn run(&self, from: usize, to: usize, allocator: &Arc<Allocator>) -> Result<()> {
        let allocate = |bytes: usize| {
            allocator.allocate(bytes as u64, Writer::ComputeStream, Contents::Other("an FFT's workspace"))
        };
        let (workspace, mut result) = (allocate(self.0.workspace_bytes())?, Ok(()));
        let mut share = |tasks: xlac_fft::Tasks, body: xlac_fft::Body| match allocate(tasks.scratch_bytes) {
            Ok(scratch) => pool::run(
                Split::new(tasks.count as u64, tasks.estimated_ns),
                scratch.address as *mut u8,
                tasks.scratch_bytes,
                &|range, scratch| body(range.start as usize..range.end as usize, scratch),
            ),
            Err(error) => result = Err(error),
        };
        // SAFETY: the plan was made for the command's arrays, and the pool gives each thread its own scratch memory.
        unsafe { self.0.run(from, to, workspace.address, &mut share) };
        result
    }
}
