//! NVIDIA GPUs, through the driver API and libraries that are loaded at run time.

mod communicator;
mod context;
mod graph;
mod kernel;
mod library;
mod nvtx;
mod runner;
mod staging;
mod tensor_map;
mod transfers;
mod work;

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute::*};

use self::communicator::{GpuCommunicator, NcclState};
use self::context::{Context, Entered, call};
use super::{Driver, Fence, Runner};
use crate::allocator::Allocator;
use crate::collective::{Communicator, Participant};
use crate::error::{ensure, error};
use crate::format::{Kernel, KernelCode, Pjx, Platform, Target};
use crate::{ClientOptions, DeviceDescription, Graphs, MemoryKind, Result, fork};

/// Turing.
const OLDEST_CARD: u32 = 75;

/// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct DriverVersion(i32);

// Checking first matters, as cudarc panics on a missing symbol.
impl DriverVersion {
    /// Driver 535.
    const OLDEST: Self = Self(12020);
    /// Driver 545, which captures a stream into a graph of any shape.
    const GRAPHS: Self = Self(12030);
    /// Driver 570, whose graphs have both loops and switches.
    const CONDITIONAL_NODES: Self = Self(12080);

    fn get() -> Result<Self> {
        let mut version = 0;
        // SAFETY: the pointer is to a local variable.
        unsafe { call!(cuDriverGetVersion(&mut version)) }.map(|()| Self(version))
    }

    /// Whether it can run a library that was built for this major version of CUDA.
    fn require(self, major: i32, library: &str) -> Result<()> {
        ensure!(
            self.0 / 1000 >= major,
            Unavailable,
            "NVIDIA's driver supports CUDA {self}, which is too old for CUDA {major}'s {library}. Upgrade the driver \
             (CUDA 13 needs 580 or later), or install CUDA {}'s {library} instead",
            self.0 / 1000
        );
        Ok(())
    }
}

impl std::fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// The error's code is `NotFound` only if there is no driver or no card.
pub fn open(options: &ClientOptions) -> Result<Vec<Arc<dyn Driver>>> {
    use sys::CUresult::*;
    let unusable = |why: &dyn std::fmt::Display| error!(Unavailable, "NVIDIA's driver is installed, but {why}");
    // SAFETY: the function only tries to load the library.
    let is_installed = unsafe { sys::is_culib_present() };
    ensure!(is_installed, NotFound, "no NVIDIA GPU can be used: the driver, libcuda.so.1, is not installed");
    // SAFETY: the library is present.
    let status = unsafe { sys::cuInit(0) };
    let advice = match status {
        CUDA_ERROR_STUB_LIBRARY => "The library that was found is a toolkit's stub: take `stubs` off LD_LIBRARY_PATH",
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => "Its library and its kernel module differ, as after an upgrade: reboot",
        CUDA_ERROR_NOT_INITIALIZED => "A forked process cannot use it: start processes with `spawn` or `forkserver`",
        _ => "See whether `nvidia-smi` works, and if not, reboot or reinstall the driver",
    };
    let mut count = 0;
    if status != CUDA_ERROR_NO_DEVICE {
        context::check(status, "cuInit")
            .map_err(|error| unusable(&format_args!("does not start: {error}. {advice}")))?;
        // SAFETY: the pointer is to a local variable.
        unsafe { call!(cuDeviceGetCount(&mut count)) }.map_err(|error| unusable(&format_args!("fails: {error}")))?;
    }
    ensure!(count > 0, NotFound, "no NVIDIA GPU can be used: the driver sees none");
    let version = DriverVersion::get()?;
    if version < DriverVersion::OLDEST {
        return Err(unusable(&format_args!(
            "supports only CUDA {version}, older than 12.2. Upgrade it to 535 or later"
        )));
    }
    let graphs = if version < DriverVersion::GRAPHS { Graphs::Off } else { options.graphs };
    let cards = (0..count).map(|ordinal| Gpu::new(ordinal, graphs)).collect::<Result<Vec<_>>>()?;
    let DeviceDescription { name, target, .. } = &cards[0].description;
    let is_supported = |card: &Gpu| capability(&card.description.target.architecture) >= Some(OLDEST_CARD);
    let too_old = format_args!("{name} is {}, and xlac needs sm_{OLDEST_CARD} or later", target.architecture);
    ensure!(cards.iter().any(is_supported), Unavailable, "no NVIDIA GPU can be used: {too_old}");
    Ok(cards.into_iter().map(|card| Arc::new(card) as Arc<dyn Driver>).collect())
}

fn check_not_forked() -> Result<()> {
    if fork::is_child() { Err(fork::lost("the GPU that its parent opened")) } else { Ok(()) }
}

struct Gpu {
    description: DeviceDescription,
    device: sys::CUdevice,
    /// The most that a block may have.
    shared_bytes: u32,
    graphs: Graphs,
    /// Made on first use: a context takes hundreds of megabytes on each card.
    context: OnceLock<Result<Arc<Context>>>,
    state: OnceLock<Result<Arc<NcclState>>>,
}

impl Gpu {
    fn new(ordinal: i32, graphs: Graphs) -> Result<Self> {
        let (mut device, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
        // SAFETY: the pointers are to local variables, and the name's last byte is left 0.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local variable.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
        };
        let (major, minor) = (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        let description = DeviceDescription {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            target: Target::new(Platform::Cuda, format!("sm_{major}{minor}")),
            cores: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory_bytes: memory_bytes as u64,
            ordinal: ordinal as usize,
        };
        let shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        Ok(Self { description, device, shared_bytes, graphs, context: OnceLock::new(), state: OnceLock::new() })
    }

    fn context(&self) -> Result<&Arc<Context>> {
        check_not_forked()?;
        self.context
            .get_or_init(|| Context::new(self.device, self.description.cores).map(Arc::new))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn enter(&self) -> Result<Entered<'_>> {
        self.context()?.enter()
    }
}

fn capability(architecture: &str) -> Option<u32> {
    architecture.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

/// Code for `sm_80` runs on later cards too, and code for `sm_90a` only on `sm_90`.
fn has_instructions(card: &str, needed: &str) -> bool {
    let exact = needed.ends_with(char::is_alphabetic);
    capability(needed).zip(capability(card)).is_some_and(|(needed, card)| card == needed || (card > needed && !exact))
}

impl Driver for Gpu {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>> {
        let _entered = self.enter()?;
        match context::allocate(kind, size) {
            Err(error) if error.code == crate::ErrorCode::ResourceExhausted => Ok(None),
            result => result.map(Some),
        }
    }

    unsafe fn release(&self, kind: MemoryKind, address: usize, _: u64) {
        // SAFETY: passed on from the caller.
        _ = self.enter().map(|_entered| unsafe { context::release(kind, address) });
    }

    fn load(&self, pjx: &Pjx, constants: &[usize], allocator: &Arc<Allocator>) -> Result<Vec<Box<dyn Runner>>> {
        let (needed, card) = (&pjx.program.target.architecture, &self.description.target.architecture);
        let fits = |kernel: &Kernel| !matches!(&kernel.code, Some(KernelCode::Gpu(code)) if code.shared_bytes > self.shared_bytes);
        let runs = has_instructions(card, needed) && pjx.program.kernels.iter().all(fits);
        ensure!(
            runs,
            FailedPrecondition,
            "the .pjx is for {needed}, but this GPU is {card}; compile it with --target {card}"
        );
        runner::load(self.context()?, pjx, constants, allocator, self.graphs)
    }

    fn communicator(&self, participant: &Participant, _: &Arc<Allocator>) -> Result<Box<dyn Communicator>> {
        let state = self.state.get_or_init(|| NcclState::new(self.context()?).map(Arc::new)).clone()?;
        Ok(Box::new(GpuCommunicator::new(state, participant.clone())))
    }

    unsafe fn upload(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.enter()?.uploads.lock().upload(to, from, size as usize) }
    }

    unsafe fn download(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.enter()?.downloads.lock().download(to, from, size as usize) }
    }

    unsafe fn enqueue_upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.enter()?.enqueue_upload(to, bytes) }
    }

    unsafe fn enqueue_copy(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.enter()?.compute.copy(to, from, size) }
    }

    fn fence(&self) -> Result<Fence> {
        let context = self.context()?.clone();
        let event = context.enter()?.record(context.compute.raw())?;
        Ok(Box::new(move || {
            let entered = context.enter()?;
            let finished = event.synchronize();
            entered.recycle(event);
            finished
        }))
    }

    fn synchronize(&self) -> Result<()> {
        if self.context.get().is_none() { Ok(()) } else { self.enter()?.compute.synchronize() }
    }

    fn stream(&self) -> Option<usize> {
        self.context().ok().map(|context| context.compute.raw() as usize)
    }

    unsafe fn wait_for_stream(&self, stream: usize) -> Result<()> {
        let context = self.enter()?;
        // SAFETY: the caller vouches for the stream.
        unsafe { context.order(stream as sys::CUstream, context.compute.raw()) }
    }

    unsafe fn make_stream_wait(&self, stream: usize) -> Result<()> {
        let context = self.enter()?;
        // SAFETY: the caller vouches for the stream.
        unsafe { context.order(context.compute.raw(), stream as sys::CUstream) }
    }
}

/// A vendor's handle, which any thread may use, and which is destroyed when dropped.
struct Handle<T>(*mut T, unsafe fn(*mut T));

// SAFETY: CUDA and its libraries tie no handle to a thread. Those that must not be used by two at once sit in a mutex.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// `create` stores a new handle through its argument.
    fn new(create: impl FnOnce(*mut *mut T) -> Result<()>, destroy: unsafe fn(*mut T)) -> Result<Self> {
        let mut raw = null_mut();
        create(&mut raw).map(|()| Self(raw, destroy))
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if !fork::is_child() {
            // SAFETY: this is the handle's one owner, and the function is the one for its kind.
            unsafe { (self.1)(self.0) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::has_instructions;

    #[test]
    fn portable_code_runs_on_later_cards_and_specific_code_does_not() {
        for (needed, card) in [("sm_75", "sm_75"), ("sm_80", "sm_120"), ("sm_90a", "sm_90")] {
            assert!(has_instructions(card, needed));
        }
        for (needed, card) in [("sm_80", "sm_75"), ("sm_90a", "sm_100"), ("gfx942", "sm_86")] {
            assert!(!has_instructions(card, needed));
        }
    }
}
