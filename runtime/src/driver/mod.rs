//! What the runtime needs from a kind of device. Each kind is a folder here.

mod cpu;
mod cuda;
mod functions;
mod host_calls;
mod plan;
mod remote;
mod streams;
mod transfer;
mod walk;

use std::any::Any;
use std::sync::Arc;

pub use cpu::host_memory_bytes;
pub use plan::Bindings;
pub use remote::RemoteDevice;

use crate::allocator::Allocator;
use crate::collective::{Communicator, InFlightCollectives, Participant};
use crate::error::error;
use crate::format::{Pjx, Platform};
use crate::{ClientOptions, CustomCalls, DeviceDescription, HostHandler, MemoryKind, Profile, Result};

/// A driver for each device of the platform; at least one.
pub fn open(platform: Platform, options: &ClientOptions) -> Result<Vec<Arc<dyn Driver>>> {
    match platform {
        Platform::Cpu => Ok(cpu::open(options)),
        Platform::Cuda => cuda::open(options),
        Platform::Hip => open_library(platform, streams::hip::library()?),
        Platform::Ascend => open_library(platform, streams::ascend::library()?),
        Platform::Intel => streams::open(streams::opencl::bind()?),
    }
}

/// The devices of HIP's or ACL's runtime library.
pub fn open_library(platform: Platform, library: libloading::Library) -> Result<Vec<Arc<dyn Driver>>> {
    if platform == Platform::Hip {
        streams::open(streams::hip::bind(library)?)
    } else {
        streams::open(streams::ascend::bind(library)?)
    }
}

/// Blocks until the device has finished the work that was enqueued before the fence was made.
pub type Fence = Box<dyn FnOnce() -> Result<()> + Send>;

/// One device, with one compute stream. The provided methods suit a device that has finished its work on returning.
pub trait Driver: Send + Sync {
    fn description(&self) -> &DeviceDescription;

    /// `None` if there is not enough memory. `size` is not 0.
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>>;

    /// # Safety
    /// The block came from `allocate` with this kind and size, and nothing uses it.
    unsafe fn release(&self, kind: MemoryKind, address: usize, size: u64);

    /// Returns a runner for each specialisation. `constants` has the device address of each blob that plans read.
    fn load(&self, pjx: &Pjx, constants: &[usize], allocator: &Arc<Allocator>) -> Result<Vec<Box<dyn Runner>>>;

    /// Starts the transport, which all `processes` do together, and gives this one's address in it (its MPI rank).
    fn join(&self, _processes: usize) -> Option<u64> {
        None
    }

    /// The device's transport to the others of a launch.
    fn communicator(&self, _participant: &Participant, _allocator: &Arc<Allocator>) -> Result<Box<dyn Communicator>> {
        Err(error!(Unimplemented, "there are no collectives on {}", self.description().target))
    }

    /// Copies from the host, apart from the compute stream, and waits for the copy.
    ///
    /// # Safety
    /// Both ranges are valid, and the compute stream is not using the device's.
    unsafe fn upload(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { host_copy(to, from, size) }
    }

    /// Copies to the host, apart from the compute stream, and waits for the copy.
    ///
    /// # Safety
    /// Both ranges are valid, and the compute stream is not writing the device's.
    unsafe fn download(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { host_copy(to, from, size) }
    }

    /// Copies on the compute stream. `bytes` has been read when this returns.
    ///
    /// # Safety
    /// `to` has room for `bytes` until the stream has made the copy.
    unsafe fn enqueue_upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { host_copy(to, bytes.as_ptr() as usize, bytes.len() as u64) }
    }

    /// # Safety
    /// The ranges are disjoint, and valid until the compute stream has made the copy.
    unsafe fn enqueue_copy(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { host_copy(to, from, size) }
    }

    fn fence(&self) -> Result<Fence> {
        Ok(Box::new(|| Ok(())))
    }

    /// Waits for the compute stream.
    fn synchronize(&self) -> Result<()> {
        self.fence()?()
    }

    /// The vendor's handle of the compute stream.
    fn stream(&self) -> Option<usize> {
        None
    }

    /// Makes the compute stream wait for what `stream` has been given so far.
    ///
    /// # Safety
    /// `stream` is a stream of this device.
    unsafe fn wait_for_stream(&self, _stream: usize) -> Result<()> {
        Ok(())
    }

    /// Makes `stream` wait for what the compute stream has been given so far.
    ///
    /// # Safety
    /// `stream` is a stream of this device.
    unsafe fn make_stream_wait(&self, _stream: usize) -> Result<()> {
        Ok(())
    }
}

/// A plan that is ready to run on one device.
pub trait Runner: Send + Sync {
    /// `run` returns soon, so the caller's own thread may call it.
    fn is_quick(&self) -> bool;

    /// Runs the plan, or enqueues it on the compute stream.
    ///
    /// # Safety
    /// Each allocation is bound to memory of its size, which nothing else writes until the plan is done.
    unsafe fn run(&self, bindings: Bindings, context: &RunContext) -> Result<()>;
}

pub struct RunContext<'a> {
    pub driver: &'a dyn Driver,
    pub allocator: &'a Arc<Allocator>,
    pub custom_calls: &'a CustomCalls,
    /// For a plan with collectives.
    pub collectives: Option<&'a InFlightCollectives>,
    pub host: Option<&'a dyn HostHandler>,
    pub user: Option<&'a (dyn Any + Send + Sync)>,
    pub profile: Option<&'a Profile>,
}

/// # Safety
/// Unless `size` is 0, the ranges are valid host memory, and disjoint.
pub unsafe fn host_copy(to: usize, from: usize, size: u64) -> Result<()> {
    if size > 0 {
        // SAFETY: passed on from the caller.
        unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, size as usize) };
    }
    Ok(())
}

/// Host bytes, or an error where `vec!` would abort.
pub fn try_zeroed(size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(size as usize)
        .map_err(|_| error!(ResourceExhausted, "out of host memory: {size} bytes wanted"))?;
    bytes.resize(size as usize, 0);
    Ok(bytes)
}
