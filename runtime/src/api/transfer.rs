//! Copies between the host, devices and memories.

use std::sync::Arc;

use super::buffer::{Value, checked_bytes};
use super::{Buffer, Device, Event, MemoryKind};
use crate::allocator::{Contents, Writer};
use crate::driver::{host_copy, try_zeroed};
use crate::error::ensure;
use crate::format::{LEAST_ALIGNMENT, Shape};
use crate::{Result, strided};

/// Up to this size, a copy costs less than handing it to another thread or stream.
const SMALL_BYTES: u64 = 64 << 10;

/// For how long the runtime may use a host array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostSemantics {
    OnlyDuringCall,
    UntilTransferCompletes,
    /// For the buffer's life. The CPU then uses a dense, aligned array where it lies.
    ImmutableZeroCopy,
    MutableZeroCopy,
}

#[derive(Clone, Copy)]
pub struct HostArray<'a> {
    pub data: *const u8,
    /// `None` means dense and row-major.
    pub byte_strides: Option<&'a [i64]>,
    pub semantics: HostSemantics,
}

impl Buffer {
    /// Copies a dense row-major array to the device.
    pub fn from_bytes(device: &Device, shape: Shape, bytes: &[u8]) -> Result<Self> {
        let size = checked_bytes(&shape)?;
        ensure!(size == bytes.len() as u64, InvalidArgument, "{shape} has {size} bytes, not {}", bytes.len());
        let array = HostArray { data: bytes.as_ptr(), byte_strides: None, semantics: HostSemantics::OnlyDuringCall };
        // SAFETY: `bytes` holds the array for the whole call.
        Ok(unsafe { Self::from_host(device, MemoryKind::Device, shape, array) }?.0)
    }

    /// Also returns the event that says when the runtime is done with the host array.
    ///
    /// # Safety
    /// `array` describes valid memory of this shape, which does not change for as long as its semantics say.
    pub unsafe fn from_host(
        device: &Device,
        kind: MemoryKind,
        shape: Shape,
        array: HostArray,
    ) -> Result<(Self, Event)> {
        let size = checked_bytes(&shape)?;
        ensure!(!array.data.is_null() || size == 0, InvalidArgument, "the data of {shape} is null");
        if let Some(strides) = array.byte_strides
            && !strided::is_dense(&shape, strides)?
        {
            let mut dense = try_zeroed(size)?;
            // SAFETY: the caller vouches for the source, and `dense` is a new array of this shape.
            unsafe { strided::copy(&shape, dense.as_mut_ptr(), &strided::dense(&shape), array.data, strides) };
            let array =
                HostArray { data: dense.as_ptr(), byte_strides: None, semantics: HostSemantics::OnlyDuringCall };
            // SAFETY: `dense` outlives the call.
            return unsafe { Self::from_host(device, kind, shape, array) };
        }

        let from = array.data as usize;
        let lent = matches!(array.semantics, HostSemantics::ImmutableZeroCopy | HostSemantics::MutableZeroCopy);
        if lent && device.0.is_host && size > 0 && from.is_multiple_of(LEAST_ALIGNMENT as usize) {
            let released = Event::pending();
            let event = released.clone();
            // SAFETY: the caller keeps the array until the event completes.
            let buffer =
                unsafe { Self::view(device, kind, shape, from, None, Box::new(move || event.complete(Ok(())))) };
            return Ok((buffer?, released));
        }

        let shape = Arc::new(shape);
        let allocate = |writer| device.allocator(kind).allocate(size, writer, Contents::Array(shape.clone()));
        let buffer = |value| Self::new(device, kind, shape.clone(), value);
        let on_device = !device.0.is_host && kind == MemoryKind::Device && size > 0;
        if on_device && size <= SMALL_BYTES {
            // SAFETY: the caller vouches for `size` bytes.
            let bytes = unsafe { std::slice::from_raw_parts(array.data, size as usize) }.to_vec();
            let (progress, contents) = (device.new_progress(), Contents::Array(shape.clone()));
            let value = Value::pending(progress.clone());
            let buffer = buffer(value.clone());
            device.submit(Event::ready(), true, progress, move |device, _| {
                let memory = device.allocator(kind).allocate(size, Writer::ComputeStream, contents)?;
                // SAFETY: the memory is new, and as large as `bytes`.
                unsafe { device.0.driver.enqueue_upload(memory.address, &bytes) }?;
                value.set(memory.into());
                Ok(())
            });
            return Ok((buffer, Event::ready()));
        }

        let memory = allocate(Writer::Other)?;
        let (to, owner) = (memory.address, device.clone());
        // SAFETY: the memory is new and idle, and the host array lasts until this has run.
        let copy = move || unsafe { owner.upload(kind, to, from, size) };
        if !on_device || array.semantics == HostSemantics::OnlyDuringCall {
            copy()?;
            return Ok((buffer(Value::new(Event::ready().into(), memory)), Event::ready()));
        }
        let done = Event::pending();
        let value = Value::new(done.clone().into(), memory);
        let (buffer, event) = (buffer(value.clone()), done.clone());
        device.0.uploads.push(move || {
            let result = copy();
            drop(value);
            event.complete(result);
        });
        Ok((buffer, done))
    }

    /// Waits for the contents and copies them to the host.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = try_zeroed(self.shape().bytes())?;
        self.ready().wait()?;
        // SAFETY: `bytes` has room, and is not touched until the copy is done.
        unsafe { self.copy_to_host(0, bytes.as_mut_ptr(), bytes.len() as u64) }?.wait()?;
        Ok(bytes)
    }

    /// Copies `size` bytes, starting `offset` bytes into the buffer.
    ///
    /// # Safety
    /// `to` may be written for `size` bytes until the event completes.
    pub unsafe fn copy_to_host(&self, offset: u64, to: *mut u8, size: u64) -> Result<Event> {
        self.check_range(offset, size)?;
        let (device, kind, to) = (self.device().clone(), self.memory_kind(), to as usize);
        // SAFETY: the range is inside the buffer, and the caller vouches for `to`.
        self.read(size, move |address| unsafe { device.download(kind, to, address + offset as usize, size) })
    }

    /// # Safety
    /// The array that `to` and `byte_strides` describe may be written until the event completes.
    pub unsafe fn copy_to_host_strided(&self, to: *mut u8, byte_strides: &[i64]) -> Result<Event> {
        let (shape, size) = (self.shared_shape().clone(), self.shape().bytes());
        if strided::is_dense(&shape, byte_strides)? {
            // SAFETY: a dense array is `size` bytes.
            return unsafe { self.copy_to_host(0, to, size) };
        }
        let (device, kind, to, strides) =
            (self.device().clone(), self.memory_kind(), to as usize, byte_strides.to_vec());
        self.read(size, move |address| {
            let mut dense = try_zeroed(size)?;
            // SAFETY: `dense` is as large as the buffer, and the caller vouches for `to`.
            unsafe {
                device.download(kind, dense.as_mut_ptr() as usize, address, size)?;
                strided::copy(&shape, to as *mut u8, &strides, dense.as_ptr(), &strided::dense(&shape));
            }
            Ok(())
        })
    }

    /// Overwrites `size` bytes in place, starting `offset` bytes into the buffer. Later uses see the new bytes.
    ///
    /// # Safety
    /// `from` holds `size` bytes until the event completes, and no unfinished work reads that part of the buffer.
    pub unsafe fn copy_from_host(&self, offset: u64, from: *const u8, size: u64) -> Result<Event> {
        self.check_range(offset, size)?;
        let (device, kind, from) = (self.device().clone(), self.memory_kind(), from as usize);
        let done = Event::pending();
        let new = Value::pending(done.clone().into());
        let (old, event) = (self.replace_value(new.clone())?, done.clone());
        old.progress.done.clone().on_ready(move |result| {
            device.clone().0.uploads.push(move || {
                let written = result.and_then(|()| {
                    let memory = old.memory()?;
                    new.set(memory.clone());
                    // SAFETY: the range is inside the buffer, and the caller vouches for the rest.
                    unsafe { device.upload(kind, memory.address + offset as usize, from, size) }
                });
                drop((old, new));
                event.complete(written);
            });
        });
        Ok(done)
    }

    /// A copy in any memory of any device.
    pub fn copy_to(&self, device: &Device, kind: MemoryKind) -> Result<Self> {
        let (shape, size) = (self.shared_shape().clone(), self.shape().bytes());
        let contents = Contents::Array(shape.clone());
        if device == self.device() && kind == self.memory_kind() {
            let (source, progress) = (self.value()?, device.new_progress());
            let value = Value::pending(progress.clone());
            let buffer = Self::new(device, kind, shape, value.clone());
            let quick = !device.0.is_host || size <= SMALL_BYTES;
            device.submit(source.progress.issued.clone(), quick, progress, move |device, retained| {
                let (from, to) =
                    (source.memory()?, device.allocator(kind).allocate(size, Writer::ComputeStream, contents)?);
                retained.extend(from.is_foreign().then(|| from.clone() as _));
                // SAFETY: both blocks have `size` bytes, and the second is new.
                unsafe { device.0.driver.enqueue_copy(to.address, from.address, size) }?;
                value.set(to.into());
                Ok(())
            });
            return Ok(buffer);
        }

        let memory = Arc::new(device.allocator(kind).allocate(size, Writer::Other, contents)?);
        let (source, source_kind, target, to) =
            (self.device().clone(), self.memory_kind(), device.clone(), memory.clone());
        // SAFETY: every block here has `size` bytes, and the one written is new and idle.
        let done = self.read(size, move |from| unsafe {
            if source.host_can_address(source_kind) {
                return target.upload(kind, to.address, from, size);
            } else if target.host_can_address(kind) {
                return source.download(source_kind, to.address, from, size);
            }
            let mut staged = try_zeroed(size)?;
            source.download(source_kind, staged.as_mut_ptr() as usize, from, size)?;
            target.upload(kind, to.address, staged.as_ptr() as usize, size)
        })?;
        let value = Value::pending(done.into());
        value.set(memory);
        Ok(Self::new(device, kind, shape, value))
    }

    fn check_range(&self, offset: u64, size: u64) -> Result<()> {
        let inside = offset.checked_add(size).is_some_and(|end| end <= self.shape().bytes());
        ensure!(inside, OutOfRange, "{size} bytes at offset {offset} are outside {}", self.shape());
        Ok(())
    }

    /// Calls `reader` with the address of the finished contents, on the download thread unless it is soon done.
    fn read(&self, size: u64, reader: impl FnOnce(usize) -> Result<()> + Send + 'static) -> Result<Event> {
        let value = self.value()?;
        let computed = value.progress.done.clone();
        let read = move || value.progress.done.wait().and_then(|()| reader(value.memory()?.address));
        if computed.is_ready() && (size <= SMALL_BYTES || self.device().0.is_host) {
            return Ok(read().into());
        }
        let (done, device) = (Event::pending(), self.device().clone());
        let event = done.clone();
        computed.on_ready(move |_| device.0.downloads.push(move || event.complete(read())));
        Ok(done)
    }
}

impl Device {
    fn host_can_address(&self, kind: MemoryKind) -> bool {
        self.0.is_host || kind == MemoryKind::PinnedHost
    }

    /// # Safety
    /// `to` is idle memory of this kind and `from` is host memory, both of `size` bytes.
    unsafe fn upload(&self, kind: MemoryKind, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.host_can_address(kind) { host_copy(to, from, size) } else { self.0.driver.upload(to, from, size) }
        }
    }

    /// # Safety
    /// `to` is host memory and `from` is finished memory of this kind, both of `size` bytes.
    unsafe fn download(&self, kind: MemoryKind, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.host_can_address(kind) { host_copy(to, from, size) } else { self.0.driver.download(to, from, size) }
        }
    }
}
