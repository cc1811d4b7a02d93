//! Devices whose API is plain streams, events and launches. Each vendor supplies a [`Vendor`], and no more.

pub mod ascend;
pub mod hip;
pub mod opencl;
mod runner;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Driver, Fence, Runner, host_copy};
use crate::allocator::Allocator;
use crate::error::{ensure, error};
use crate::format::{GpuKernel, Pjx};
use crate::{DeviceDescription, MemoryKind, Result, fork};

const STAGING_BYTES: u64 = 4 << 20;

/// A stream, event, module or function, as the vendor's library names it.
type Handle = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToDevice,
    ToHost,
    Within,
}

/// What `create` stores through its argument.
fn created<T: Default>(create: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    create(&mut value).map(|()| value)
}

/// A vendor's runtime library. Calls act on the device that the thread last activated.
///
/// The unsafe methods need live handles of that device, and memory that stays valid until the stream has done the work.
pub trait Vendor: Send + Sync + 'static {
    fn device_count(&self) -> Result<usize>;
    fn activate(&self, ordinal: usize) -> Result<()>;
    fn describe(&self, ordinal: usize) -> Result<DeviceDescription>;

    /// `None` if there is not enough memory.
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>>;
    unsafe fn release(&self, kind: MemoryKind, address: usize);

    fn create_stream(&self) -> Result<Handle>;
    unsafe fn destroy_stream(&self, stream: Handle);
    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()>;
    /// The host's side of a copy is pinned memory.
    unsafe fn copy(&self, stream: Handle, direction: Direction, to: usize, from: usize, size: u64) -> Result<()>;
    unsafe fn fill_bytes(&self, stream: Handle, to: usize, byte: u8, size: u64) -> Result<()>;

    /// A new event that completes with the work that the stream has so far.
    unsafe fn record(&self, stream: Handle) -> Result<Handle>;
    unsafe fn make_wait(&self, stream: Handle, event: Handle) -> Result<()>;
    /// Waits for the event, and destroys it.
    unsafe fn finish_event(&self, event: Handle) -> Result<()>;

    /// Whether a device of the architecture `present` runs code for `needed`.
    fn runs(&self, needed: &str, present: &str) -> bool {
        needed == present
    }
    /// Machine code for a kernel that came only as source. A vendor whose driver takes source makes none.
    fn compile(&self, source: &[u8], architecture: &str) -> Result<Vec<u8>>;
    /// `binary` outlives the module.
    unsafe fn load_module(&self, source: &[u8], binary: &[u8]) -> Result<Handle>;
    unsafe fn unload_module(&self, module: Handle);
    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle>;
    unsafe fn launch(&self, stream: Handle, function: Handle, kernel: &GpuKernel, arguments: &[usize]) -> Result<()>;
}

pub fn open(vendor: impl Vendor) -> Result<Vec<Arc<dyn Driver>>> {
    let (count, vendor) = (vendor.device_count()?, Arc::new(vendor) as Arc<dyn Vendor>);
    let device = |ordinal| {
        let description = vendor.describe(ordinal)?;
        Ok(Arc::new(StreamDevice { vendor: vendor.clone(), description, streams: OnceLock::new() }) as Arc<dyn Driver>)
    };
    (0..count).map(device).collect()
}

struct StreamDevice {
    vendor: Arc<dyn Vendor>,
    description: DeviceDescription,
    streams: OnceLock<Result<Arc<Streams>>>,
}

struct Streams {
    vendor: Arc<dyn Vendor>,
    ordinal: usize,
    compute: Handle,
    uploads: Mutex<Transfers>,
    downloads: Mutex<Transfers>,
    /// Staging for small uploads on the compute stream, and how much of it is used.
    ring: Mutex<(usize, u64)>,
}

/// A stream for copies in one direction, with its pinned staging memory.
#[derive(Clone, Copy)]
struct Transfers {
    stream: Handle,
    pinned: usize,
}

fn activate(vendor: &dyn Vendor, ordinal: usize) -> Result<()> {
    if fork::is_child() { Err(fork::lost("the accelerator that its parent opened")) } else { vendor.activate(ordinal) }
}

impl Streams {
    fn new(vendor: Arc<dyn Vendor>, ordinal: usize) -> Result<Self> {
        activate(&*vendor, ordinal)?;
        let pinned = || {
            vendor
                .allocate(MemoryKind::PinnedHost, STAGING_BYTES)?
                .ok_or_else(|| error!(ResourceExhausted, "out of pinned host memory"))
        };
        let transfers =
            || -> Result<_> { Ok(Mutex::new(Transfers { stream: vendor.create_stream()?, pinned: pinned()? })) };
        let (compute, uploads, downloads, ring) =
            (vendor.create_stream()?, transfers()?, transfers()?, (pinned()?, 0).into());
        Ok(Self { vendor, ordinal, compute, uploads, downloads, ring })
    }

    fn activate(&self) -> Result<&dyn Vendor> {
        activate(&*self.vendor, self.ordinal).map(|()| &*self.vendor)
    }

    /// # Safety
    /// As for [`Driver::upload`] and [`Driver::download`].
    unsafe fn transfer(&self, direction: Direction, to: usize, from: usize, size: u64) -> Result<()> {
        let (vendor, is_upload) = (self.activate()?, direction == Direction::ToDevice);
        let transfers = if is_upload { self.uploads.lock() } else { self.downloads.lock() };
        let Transfers { stream, pinned } = *transfers;
        for offset in (0..size as usize).step_by(STAGING_BYTES as usize) {
            let (to, from, size) = (to + offset, from + offset, STAGING_BYTES.min(size - offset as u64));
            // SAFETY: the piece lies in the caller's ranges, and the staging memory is idle between pieces.
            unsafe {
                let (device_to, device_from) = if is_upload { (to, pinned) } else { (pinned, from) };
                host_copy(pinned, from, if is_upload { size } else { 0 })?;
                vendor.copy(stream, direction, device_to, device_from, size)?;
                vendor.synchronize_stream(stream)?;
                host_copy(to, pinned, if is_upload { 0 } else { size })?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Driver::enqueue_upload`].
    unsafe fn enqueue_upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        let (vendor, (pinned, used)) = (self.activate()?, &mut *self.ring.lock());
        for (piece, to) in bytes.chunks(STAGING_BYTES as usize).zip((to..).step_by(STAGING_BYTES as usize)) {
            let size = piece.len() as u64;
            // SAFETY: staging memory is used again only after the stream has read it.
            unsafe {
                if *used + size > STAGING_BYTES {
                    vendor.synchronize_stream(self.compute)?;
                    *used = 0;
                }
                host_copy(*pinned + *used as usize, piece.as_ptr() as usize, size)?;
                vendor.copy(self.compute, Direction::ToDevice, to, *pinned + *used as usize, size)?;
            }
            *used += size.next_multiple_of(64);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Driver::enqueue_copy`], but the ranges may also be the same.
    unsafe fn enqueue_copy(&self, to: usize, from: usize, size: u64) -> Result<()> {
        if size == 0 || to == from {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { self.activate()?.copy(self.compute, Direction::Within, to, from, size) }
    }

    /// # Safety
    /// Both are streams of this device.
    unsafe fn order(&self, first: Handle, second: Handle) -> Result<()> {
        let vendor = self.activate()?;
        // SAFETY: the event is destroyed only once it is complete, as ACL asks.
        unsafe {
            let event = vendor.record(first)?;
            vendor.make_wait(second, event).and(vendor.finish_event(event))
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        let compute = Transfers { stream: self.compute, pinned: self.ring.get_mut().0 };
        let all = [compute, *self.uploads.get_mut(), *self.downloads.get_mut()];
        let Ok(vendor) = self.activate() else { return };
        for Transfers { stream, pinned } in all {
            // SAFETY: these were made in `new`, and the stream is drained first.
            unsafe {
                _ = vendor.synchronize_stream(stream);
                vendor.destroy_stream(stream);
                vendor.release(MemoryKind::PinnedHost, pinned);
            }
        }
    }
}

impl StreamDevice {
    fn streams(&self) -> Result<&Arc<Streams>> {
        let create = || Streams::new(self.vendor.clone(), self.description.ordinal).map(Arc::new);
        self.streams.get_or_init(create).as_ref().map_err(Clone::clone)
    }
}

impl Driver for StreamDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>> {
        self.streams()?.activate()?.allocate(kind, size)
    }

    unsafe fn release(&self, kind: MemoryKind, address: usize, _: u64) {
        // SAFETY: passed on from the caller.
        _ = self
            .streams()
            .and_then(|streams| streams.activate())
            .map(|vendor| unsafe { vendor.release(kind, address) });
    }

    fn load(&self, pjx: &Pjx, constants: &[usize], _: &Arc<Allocator>) -> Result<Vec<Box<dyn Runner>>> {
        let (needed, present) = (&pjx.program.target.architecture, &self.description.target.architecture);
        let runs = self.vendor.runs(needed, present);
        ensure!(runs, FailedPrecondition, "the .pjx is for {needed}; compile it with --target {present}");
        runner::load(self.streams()?, self.description.cores, pjx, constants)
    }

    unsafe fn upload(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.streams()?.transfer(Direction::ToDevice, to, from, size) }
    }

    unsafe fn download(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.streams()?.transfer(Direction::ToHost, to, from, size) }
    }

    unsafe fn enqueue_upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.streams()?.enqueue_upload(to, bytes) }
    }

    unsafe fn enqueue_copy(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.streams()?.enqueue_copy(to, from, size) }
    }

    fn fence(&self) -> Result<Fence> {
        let streams = self.streams()?.clone();
        // SAFETY: the stream is alive.
        let event = unsafe { streams.activate()?.record(streams.compute) }?;
        // SAFETY: a fence is called once.
        Ok(Box::new(move || unsafe { streams.activate()?.finish_event(event) }))
    }

    fn synchronize(&self) -> Result<()> {
        if self.streams.get().is_none() { Ok(()) } else { self.fence()?() }
    }

    fn stream(&self) -> Option<usize> {
        self.streams().ok().map(|streams| streams.compute)
    }

    unsafe fn wait_for_stream(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.streams().and_then(|streams| unsafe { streams.order(stream, streams.compute) })
    }

    unsafe fn make_stream_wait(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.streams().and_then(|streams| unsafe { streams.order(streams.compute, stream) })
    }
}
