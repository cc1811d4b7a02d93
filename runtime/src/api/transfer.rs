//! Copies between the host, devices and memories.

use std::sync::Arc;

use super::buffer::{Value, checked_bytes};
use super::{Buffer, Device, Event, MemoryKind};
use crate::allocator::{Contents, Writer};
use crate::driver::{host_copy, try_zeroed};
use crate::error::ensure;
use crate::format::Shape;
use crate::{Result, strided};

/// Up to this size, a copy costs less than handing it to another thread or stream.
const SMALL_BYTES: u64 = 64 << 10;

impl Buffer {
    /// Copies a dense row-major array to the device.
    pub fn from_bytes(device: &Device, shape: Shape, bytes: &[u8]) -> Result<Self> {
        let size = checked_bytes(&shape)?;
        ensure!(size == bytes.len() as u64, InvalidArgument, "{shape} has {size} bytes, not {}", bytes.len());
        // SAFETY: `bytes` holds the array.
        unsafe { Self::from_host(device, MemoryKind::Device, shape, bytes.as_ptr(), None) }
    }

    /// Copies a host array, which is dense and row-major unless it has strides. Once this returns, the array may change.
    /// [`view`](Self::view) uses memory without a copy.
    ///
    /// # Safety
    /// `data` and the strides describe valid memory of this shape.
    pub unsafe fn from_host(
        device: &Device,
        kind: MemoryKind,
        shape: Shape,
        data: *const u8,
        byte_strides: Option<&[i64]>,
    ) -> Result<Self> {
        let (size, shape) = (checked_bytes(&shape)?, Arc::new(shape));
        ensure!(!data.is_null() || size == 0, InvalidArgument, "the data of {shape} is null");
        let is_dense = byte_strides.map_or(Ok(true), |strides| strided::is_dense(&shape, strides))?;
        // SAFETY: the caller vouches for the source, and each `to` below is a new array of this shape.
        let pack = |to: *mut u8| unsafe {
            match byte_strides.filter(|_| !is_dense) {
                Some(strides) => strided::copy(&shape, to, &strided::dense(&shape), data, strides),
                None => to.copy_from_nonoverlapping(data, size as usize),
            }
        };
        let packed = || -> Result<_> {
            let mut bytes = try_zeroed(size)?;
            pack(bytes.as_mut_ptr());
            Ok(bytes)
        };
        let (contents, on_device) = (Contents::Array(shape.clone()), !device.host_can_address(kind));
        device.0.backlog.note_upload(size);

        if on_device && (1..=SMALL_BYTES).contains(&size) {
            let (bytes, progress) = (packed()?, device.new_progress());
            let value = Value::pending(progress.clone());
            let buffer = Self::new(device, kind, shape, value.clone());
            device.submit(Event::ready(), true, progress, move |device, _| {
                let memory = device.allocator(kind).allocate(size, Writer::ComputeStream, contents)?;
                // SAFETY: the memory is new, and as large as `bytes`.
                unsafe { device.0.driver.enqueue_upload(memory.address, &bytes) }?;
                value.set(memory.into());
                Ok(())
            });
            return Ok(buffer);
        }

        let memory = device.allocator(kind).allocate(size, Writer::Other, contents)?;
        // SAFETY: the memory is new and idle, and each source is a dense array of its size.
        unsafe {
            match (is_dense, on_device) {
                _ if size == 0 => {}
                (true, _) => device.upload(kind, memory.address, data as usize, size)?,
                (false, true) => device.upload(kind, memory.address, packed()?.as_ptr() as usize, size)?,
                (false, false) => pack(memory.address as *mut u8),
            }
        }
        Ok(Self::new(device, kind, shape, Value::new(Event::ready().into(), memory)))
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
        // The CPU's driver copies with the threads of its kernels, which a running program must keep.
        let by_driver =
            if self.0.is_host { size > SMALL_BYTES && !self.is_working() } else { kind == MemoryKind::Device };
        // SAFETY: passed on from the caller.
        unsafe { if by_driver { self.0.driver.upload(to, from, size) } else { host_copy(to, from, size) } }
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
