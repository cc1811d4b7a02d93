//! The simple commands, prepared for a stream.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use super::context::{Context, Stream, call};
use super::graph::Segment;
use super::kernel::{Kernel, Module};
use super::library::{ConvolutionPlan, FftPlan, MatmulPlan, Scratch, run_linalg, runs_on_card};
use super::nvtx;
use crate::allocator::Allocator;
use crate::driver::RunContext;
use crate::driver::host_calls::HostWork;
use crate::driver::plan::Action;
use crate::format::{BlobId, GpuKernel, KernelCode, LinAlg, Operation, Pjx, Routine};
use crate::{Error, Result};

#[derive(Clone)]
pub enum Work {
    Launch(Kernel),
    Copy,
    Fill {
        word: u32,
        width: usize,
    },
    Matmul(Arc<MatmulPlan>),
    Convolution(Arc<ConvolutionPlan>),
    Fft(Arc<FftPlan>),
    LinAlg(Arc<LinAlg>),
    Host(HostWork),
    /// Steps that run as a graph. The runner handles it.
    Segment(Arc<Segment>),
}

impl Work {
    /// A graph can hold the work: it neither waits for the card nor allocates.
    pub fn can_be_captured(&self) -> bool {
        matches!(self, Self::Launch(_) | Self::Copy | Self::Fill { .. } | Self::Matmul(_) | Self::Convolution(_))
    }
}

/// Enqueueing the operation may wait for the card.
pub fn may_wait(operation: &Operation) -> bool {
    match operation {
        Operation::LinAlg(call) => !runs_on_card(call) || matches!(call.routine(), Routine::Eigh | Routine::Svd),
        other => other.calls_host(),
    }
}

/// Loads each module, and plans each distinct library call, once.
pub struct Preparer<'a> {
    context: &'a Context,
    allocator: &'a Arc<Allocator>,
    kernels: Vec<Kernel>,
    planned: HashMap<Vec<u8>, Work>,
}

impl<'a> Preparer<'a> {
    pub fn new(context: &'a Context, pjx: &Pjx, allocator: &'a Arc<Allocator>) -> Result<Self> {
        let mut modules = HashMap::<(BlobId, Option<BlobId>), Arc<Module>>::new();
        let mut load = |code: &GpuKernel| {
            let module = match modules.entry((code.source, code.binary)) {
                Entry::Occupied(loaded) => loaded.get().clone(),
                Entry::Vacant(vacant) => {
                    // A cubin for an older card does not load, and the driver then compiles the PTX.
                    let binary = code.binary.and_then(|binary| Module::load(&pjx.blobs[binary as usize]).ok());
                    vacant.insert(binary.map_or_else(|| Module::load(&pjx.blobs[code.source as usize]), Ok)?).clone()
                }
            };
            Kernel::new(module, &code.fitted(context.multiprocessors))
        };
        let kernels = pjx.program.kernels.iter().map(|kernel| match &kernel.code {
            Some(KernelCode::Gpu(code)) => load(code).map_err(|error: Error| error.context(&kernel.label)),
            _ => unreachable!("a valid .pjx for a GPU has only GPU kernels"),
        });
        Ok(Self { context, allocator, kernels: kernels.collect::<Result<_>>()?, planned: HashMap::new() })
    }

    pub fn prepare(&mut self, operation: &Operation) -> Result<Work> {
        let (libraries, allocator) = (&self.context.libraries, self.allocator);
        let mut planned = |key: Operation, plan: &dyn Fn() -> Result<Work>| {
            let mut bytes = Vec::new();
            key.encode(&mut bytes);
            match self.planned.entry(bytes) {
                Entry::Occupied(known) => Ok(known.get().clone()),
                Entry::Vacant(vacant) => Ok(vacant.insert(plan()?).clone()),
            }
        };
        match operation {
            Operation::Launch(launch) => Ok(Work::Launch(self.kernels[launch.kernel as usize].clone())),
            Operation::Copy(_) => Ok(Work::Copy),
            Operation::Fill(fill) => {
                Ok(Work::Fill { word: u32::from_le_bytes(fill.word()), width: fill.pattern.len() })
            }
            Operation::Matmul(matmul) => {
                let matmul = MatmulPlan::key(matmul);
                planned(Operation::Matmul(matmul), &|| Ok(Work::Matmul(MatmulPlan::new(libraries, &matmul)?.into())))
            }
            Operation::Convolution(convolution) => {
                let key = ConvolutionPlan::key(convolution);
                let plan = || Ok(Work::Convolution(ConvolutionPlan::new(libraries, &key, allocator)?.into()));
                planned(Operation::Convolution(key.clone()), &plan)
            }
            Operation::Fft(fft) => {
                let key = FftPlan::key(fft);
                planned(Operation::Fft(key.clone()), &|| Ok(Work::Fft(FftPlan::new(&key)?.into())))
            }
            Operation::LinAlg(call) if runs_on_card(call) => {
                libraries.solver().map(|_| Work::LinAlg(call.clone().into()))
            }
            _ => Ok(Work::Host(HostWork::new(operation).expect("control flow is not simple work"))),
        }
    }
}

impl Action<Work> {
    /// # Safety
    /// The bases are bound to memory that stays valid until the stream has done the work.
    /// Work that cannot be captured goes to the compute stream.
    pub(super) unsafe fn enqueue(
        &self,
        bases: &[usize],
        stream: &Stream,
        context: &Context,
        run: &RunContext,
    ) -> Result<()> {
        let _range = nvtx::range(&self.label);
        let addresses: SmallVec<[usize; 16]> = self.places.iter().map(|place| place.address(bases)).collect();
        let last_size = self.places.last().map_or(0, |place| place.size);
        let scratch = || Scratch::new(run.allocator, addresses[addresses.len() - 1], last_size);
        // SAFETY: the addresses are those of the command's accesses, in order, and the loader checked their sizes.
        unsafe {
            match &self.work {
                Work::Launch(kernel) => kernel.launch(stream, &addresses),
                Work::Copy => stream.copy(addresses[1], addresses[0], last_size),
                &Work::Fill { word, width } => {
                    let (to, size, stream) = (addresses[0] as u64, last_size as usize, stream.raw());
                    match width {
                        1 => call!(cuMemsetD8Async(to, word as u8, size, stream)),
                        2 => call!(cuMemsetD16Async(to, word as u16, size / 2, stream)),
                        _ => call!(cuMemsetD32Async(to, word, size / 4, stream)),
                    }
                }
                Work::Matmul(plan) => plan.enqueue(&context.libraries, stream, &addresses),
                Work::Convolution(plan) => plan.enqueue(&context.libraries, stream, &addresses),
                Work::Fft(plan) => plan.enqueue(context, &addresses, scratch()),
                Work::LinAlg(call) => run_linalg(context, call, &addresses, scratch()),
                Work::Host(work) => work.run(run, &addresses),
                Work::Segment(_) => unreachable!("a segment is not one command"),
            }
        }
    }

    /// What the work touches, as (address, size, written). A library touches only the workspace that it needs.
    pub(super) fn touched(&self, bases: &[usize]) -> impl Iterator<Item = (usize, u64, bool)> {
        let workspace = match &self.work {
            Work::Matmul(plan) => plan.workspace_bytes,
            Work::Convolution(plan) => plan.workspace_bytes,
            _ => u64::MAX,
        };
        let limit = move |index| if index + 1 == self.places.len() { workspace } else { u64::MAX };
        let range = move |(index, place): (usize, &crate::driver::plan::Place)| {
            (place.address(bases), place.size.min(limit(index)), place.written)
        };
        self.places.iter().enumerate().map(range)
    }

    /// The work needs the whole card, or memory that the plan does not name, so nothing may overlap it.
    pub(super) fn runs_alone(&self) -> bool {
        match &self.work {
            Work::Launch(kernel) => kernel.cooperative,
            Work::Convolution(plan) => plan.has_own_workspace(),
            _ => false,
        }
    }
}
