//! A card's primary context, with its streams and events.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use parking_lot::Mutex;

use super::kernel::ControlKernels;
use super::library::Libraries;
use super::staging::{DIRECT_BYTES, Staging, StagingQueue};
use super::transfers::TransferStreams;
use super::{Handle, check_not_forked};
use crate::{Error, ErrorCode, MemoryKind, Result};

/// Calls a function of the driver API, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::cuda::context::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
pub(super) use call;

pub fn check(status: CUresult, function: &str) -> Result<()> {
    let code = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorCode::ResourceExhausted,
        _ => ErrorCode::Internal,
    };
    let mut text = null();
    // SAFETY: the driver stores a static string, or null for a status that it does not know.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::new(code, format!("{function}: {} (CUDA error {})", text.to_string_lossy(), status as u32)))
}

pub struct Context {
    pub multiprocessors: u32,
    pub compute: Stream,
    pub uploads: Mutex<Staging>,
    pub downloads: Mutex<Staging>,
    pub libraries: Libraries,
    pub control: ControlKernels,
    staging_queue: Mutex<StagingQueue>,
    spare_events: Mutex<Vec<Event>>,
    transfer_streams: OnceLock<Result<TransferStreams>>,
    /// Last, so that it outlives what was made in it.
    primary: Primary,
}

/// The context that PyTorch, CuPy and the CUDA runtime use too, so that their pointers and streams are valid here.
struct Primary(usize, sys::CUdevice);

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that `Context::new` took.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.1) };
    }
}

/// Makes a context current, and restores the thread's own when dropped.
struct Current(sys::CUcontext);

impl Current {
    fn set(context: usize) -> Result<Self> {
        let (mut before, context) = (null_mut(), context as sys::CUcontext);
        // SAFETY: the context is retained, and the pointer is to a local variable.
        unsafe {
            call!(cuCtxGetCurrent(&mut before))?;
            if before != context {
                call!(cuCtxSetCurrent(context))?;
            }
        }
        Ok(Self(if before == context { null_mut() } else { before }))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: that context was current on this thread a moment ago.
            unsafe { sys::cuCtxSetCurrent(self.0) };
        }
    }
}

/// Proof that the context is current on this thread.
pub struct Entered<'a>(&'a Context, #[expect(dead_code, reason = "acts when dropped")] Current);

impl Deref for Entered<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.0
    }
}

impl Context {
    pub fn new(device: sys::CUdevice, multiprocessors: u32) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local variable.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        let primary = Primary(raw as usize, device);
        let _current = Current::set(primary.0)?;
        Ok(Self {
            multiprocessors,
            compute: Stream::new()?,
            uploads: Staging::new()?.into(),
            downloads: Staging::new()?.into(),
            libraries: Libraries::default(),
            control: ControlKernels::default(),
            staging_queue: StagingQueue::new()?.into(),
            spare_events: Mutex::default(),
            transfer_streams: OnceLock::new(),
            primary,
        })
    }

    /// Copies `bytes` to the card, in order with the work of the compute stream.
    ///
    /// # Safety
    /// The context is current, and `to` has room until the stream has made the copy.
    pub unsafe fn enqueue_upload(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`, and a large copy is done before `bytes` is given back.
        unsafe {
            if bytes.len() <= DIRECT_BYTES {
                return self.staging_queue.lock().send(&self.compute, to, bytes);
            }
            self.compute.copy(to, bytes.as_ptr() as usize, bytes.len() as u64).and(self.compute.synchronize())
        }
    }

    pub fn transfer_streams(&self) -> Result<&TransferStreams> {
        self.transfer_streams.get_or_init(TransferStreams::new).as_ref().map_err(Clone::clone)
    }

    pub fn raw(&self) -> sys::CUcontext {
        self.primary.0 as sys::CUcontext
    }

    pub fn enter(&self) -> Result<Entered<'_>> {
        check_not_forked()?;
        Ok(Entered(self, Current::set(self.primary.0)?))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The fields are destroyed in the context that made them.
        std::mem::forget(self.enter());
    }
}

impl Entered<'_> {
    /// An event that completes with the work that `stream` has so far.
    pub fn record(&self, stream: sys::CUstream) -> Result<Event> {
        let event = self.spare_events.lock().pop().map_or_else(Event::new, Ok)?;
        event.record(stream).map(|()| event)
    }

    pub fn recycle(&self, event: Event) {
        self.spare_events.lock().push(event);
    }

    /// Makes later work on `second` wait for the work that `first` has so far.
    ///
    /// # Safety
    /// Both are streams of this context.
    pub unsafe fn order(&self, first: sys::CUstream, second: sys::CUstream) -> Result<()> {
        let event = self.record(first)?;
        // SAFETY: the wait is for the event's present recording, so the event is free again at once.
        unsafe { event.make_wait(second) }.map(|()| self.recycle(event))
    }
}

pub fn is_pinned(address: usize) -> bool {
    let mut flags = 0;
    // SAFETY: the driver only looks the address up.
    unsafe { call!(cuMemHostGetFlags(&mut flags, address as *mut _)) }.is_ok()
}

/// Pinned memory has the same address on the host and on every card.
pub fn allocate(kind: MemoryKind, size: u64) -> Result<usize> {
    let (mut on_device, mut on_host) = (0, null_mut());
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the pointers are to local variables.
    unsafe {
        match kind {
            MemoryKind::Device => call!(cuMemAlloc_v2(&mut on_device, size as usize)).map(|()| on_device as usize),
            MemoryKind::PinnedHost => {
                call!(cuMemHostAlloc(&mut on_host, size as usize, flags)).map(|()| on_host as usize)
            }
        }
    }
}

/// # Safety
/// The block came from [`allocate`] with this kind, and nothing uses it.
pub unsafe fn release(kind: MemoryKind, address: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        match kind {
            MemoryKind::Device => sys::cuMemFree_v2(address as u64),
            MemoryKind::PinnedHost => sys::cuMemFreeHost(address as *mut _),
        }
    };
}

pub struct Stream(Handle<sys::CUstream_st>);

impl Stream {
    /// A stream that does not wait for the default stream.
    pub fn new() -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `Handle` passes a valid pointer, and later the handle that was made.
        unsafe { Handle::new(|raw| call!(cuStreamCreate(raw, flags)), |raw| _ = sys::cuStreamDestroy_v2(raw)) }
            .map(Self)
    }

    pub fn raw(&self) -> sys::CUstream {
        self.0.0
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.raw())) }
    }

    /// Copies between any two kinds of memory.
    ///
    /// # Safety
    /// The ranges are the same or disjoint, and valid until the stream has made the copy.
    pub unsafe fn copy(&self, to: usize, from: usize, size: u64) -> Result<()> {
        if size == 0 || to == from {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { call!(cuMemcpyAsync(to as u64, from as u64, size as usize, self.raw())) }
    }
}

pub struct Event(Handle<sys::CUevent_st>);

impl Event {
    pub fn new() -> Result<Self> {
        Self::with(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn timed() -> Result<Self> {
        Self::with(CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with(flags: CUevent_flags) -> Result<Self> {
        // SAFETY: `Handle` passes a valid pointer, and later the handle that was made.
        unsafe { Handle::new(|raw| call!(cuEventCreate(raw, flags as u32)), |raw| _ = sys::cuEventDestroy_v2(raw)) }
            .map(Self)
    }

    pub fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the event is alive, and so is the stream of every caller.
        unsafe { call!(cuEventRecord(self.0.0, stream)) }
    }

    /// # Safety
    /// `stream` is alive.
    pub unsafe fn make_wait(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the event is alive, and the caller vouches for the stream.
        unsafe { call!(cuStreamWaitEvent(stream, self.0.0, 0)) }
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.0.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check(status, "cuEventQuery").map(|()| true),
        }
    }

    /// Returns at once if the event was never recorded.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.0.0)) }
    }

    /// Both events are timed, and complete.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // cudarc binds only this function's second version, which drivers before 570 lack.
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        // SAFETY: that is its type in `cuda.h`, the events are alive, and the pointer is to a local variable.
        let status = unsafe {
            let elapsed = sys::culib().get::<Elapsed>(b"cuEventElapsedTime");
            elapsed.map_or(CUresult::CUDA_ERROR_NOT_FOUND, |elapsed| elapsed(&mut milliseconds, earlier.0.0, self.0.0))
        };
        check(status, "cuEventElapsedTime")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
