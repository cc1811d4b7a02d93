//! `PJRT_Buffer`: making, describing, copying and sharing one.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use xlac_runtime::format::{MIN_ALIGNMENT, Platform, Shape};
use xlac_runtime::{self as runtime, Event, ExternalReference, MemoryKind, Promise, Result};

use crate::abi::layout::{MemoryLayout, byte_strides, device_shape};
use crate::abi::named_value::NamedValue;
use crate::abi::{Out, Ptr, types};
use crate::client::Client;
use crate::device::{Device, Memory};
use crate::error::{Status, ensure, error};
use crate::extensions::profiler;

pub struct Buffer {
    pub runtime: runtime::Buffer,
    device: Arc<Device>,
    external_references: Mutex<Vec<ExternalReference>>,
}

/// Dimensions, element type and layout, which most calls give in this order.
pub type ShapeFields<'a> = (&'a [i64], u32, Option<&'a MemoryLayout>);

impl Buffer {
    pub fn new(runtime: runtime::Buffer, device: Arc<Device>) -> Box<Self> {
        Box::new(Self { runtime, device, external_references: Mutex::default() })
    }

    fn create(
        memory: &Memory,
        (dims, element, layout): ShapeFields,
        make: impl FnOnce(&runtime::Device, MemoryKind, Shape) -> Result<runtime::Buffer>,
    ) -> Result<Box<Self>> {
        let device = memory.device();
        Ok(Self::new(make(&device.runtime, memory.kind, device_shape(element, dims, layout)?)?, device))
    }

    pub fn element_type(&self) -> u32 {
        types::buffer_type(self.runtime.shape().element())
    }

    pub fn dims(&self) -> &[i64] {
        &self.runtime.shape().dims
    }

    pub fn layout(&self) -> Result<MemoryLayout> {
        MemoryLayout::row_major(self.dims().len())
    }

    pub fn size(&self) -> u64 {
        self.runtime.shape().bytes()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn memory(&self) -> &Memory {
        self.device.memory(self.runtime.memory_kind())
    }

    pub fn is_on_cpu(&self) -> bool {
        self.device.description.model.target.platform() == Platform::Cpu
    }

    pub fn ready(&self) -> Box<Event> {
        Box::new(self.runtime.ready())
    }

    pub fn address(&self) -> Result<usize> {
        crate::python::note_addressed(&self.runtime);
        self.runtime.address()
    }

    pub fn add_external_reference(&self) -> Result<()> {
        let reference = self.runtime.external_reference()?;
        self.external_references.lock().push(reference);
        Ok(())
    }

    pub fn drop_external_reference(&self) -> Result<()> {
        let reference = self.external_references.lock().pop();
        reference.map(drop).ok_or_else(|| error!(InvalidArgument, "the buffer has no external reference"))
    }

    pub fn copy_to_memory(&self, memory: &Memory) -> Result<Box<Self>> {
        let device = memory.device();
        let timed = self.time_copy(match (self.runtime.memory_kind(), memory.kind) {
            (MemoryKind::Device, MemoryKind::Device) => "MemcpyD2D",
            (MemoryKind::Device, _) => "MemcpyD2H",
            (_, MemoryKind::Device) => "MemcpyH2D",
            _ => "MemcpyH2H",
        });
        let copy = self.runtime.copy_to(&device.runtime, memory.kind)?;
        timed.into_iter().for_each(|finish| finish(copy.ready()));
        Ok(Self::new(copy, device))
    }

    fn time_copy(&self, name: &'static str) -> Option<impl FnOnce(Event)> {
        profiler::is_recording()
            .then(|| profiler::time_copy(name, &self.device.runtime, self.size(), self.runtime.ready()))
    }

    pub fn copy_to_device(&self, device: &Device) -> Result<Box<Self>> {
        self.copy_to_memory(device.memory(MemoryKind::Device))
    }

    pub fn bitcast(&self, element: u32, dims: &[i64], layout: Option<&MemoryLayout>) -> Result<Box<Self>> {
        Ok(Self::new(self.runtime.bitcast(device_shape(element, dims, layout)?)?, self.device.clone()))
    }

    /// With a null destination, this only says how large one must be.
    pub fn to_host(
        &self,
        layout: Option<&MemoryLayout>,
        to: Ptr<u8>,
        size: Out<usize>,
        done: Out<Box<Event>>,
    ) -> Result<()> {
        let shape = self.runtime.shape();
        let strides = byte_strides(layout, shape)?;
        ensure!(
            strides.iter().flatten().all(|&stride| stride >= 0),
            Unimplemented,
            "the host layout has a negative stride"
        );
        let needed = strides.as_ref().map_or(Some(shape.bytes()), |strides| extent(shape, strides));
        let needed = needed.ok_or_else(|| error!(InvalidArgument, "the host layout's strides are too large"))?;
        if to.0.is_null() && needed > 0 {
            size.set(needed as usize);
            return Ok(());
        }
        let given = if to.0.is_null() { 0 } else { size.given() as u64 };
        ensure!(given >= needed, InvalidArgument, "{shape} needs {needed} bytes, and the destination has {given}");
        size.set(needed as usize);
        let timed = self.time_copy("MemcpyD2H");
        // SAFETY: the destination is large enough, and the caller keeps it until the event is ready.
        let copied = unsafe {
            match strides {
                _ if needed == 0 => self.runtime.ready(),
                None => self.runtime.copy_to_host(0, to.to(), needed)?,
                Some(strides) => self.runtime.copy_to_host_strided(to.to(), &strides)?,
            }
        };
        timed.into_iter().for_each(|finish| finish(copied.clone()));
        done.set(Box::new(copied));
        Ok(())
    }

    pub fn raw_to_host(&self, to: Ptr<u8>, offset: i64, size: i64) -> Result<Box<Event>> {
        Ok(Box::new(copy_raw(&self.runtime, to, offset, size)?))
    }

    /// A raw copy whose destination comes later, through the callback that this returns with its context.
    pub fn raw_to_host_later(&self, offset: i64, size: i64) -> (Box<Event>, Box<Continuation>, Ptr) {
        let (buffer, done) = (self.runtime.clone(), Event::pending());
        let event = Box::new(done.clone());
        let (context, callback) =
            later(move |status, to| match status.0.and_then(|()| copy_raw(&buffer, to, offset, size)) {
                Ok(copied) => copied.on_ready(move |result| done.complete(result)),
                Err(error) => done.complete(Err(error)),
            });
        (event, context, callback)
    }

    /// Moves the memory to a new buffer, which is ready only after the callback that this returns with its context.
    pub fn donate_with_dependency(&self) -> Result<(Box<Continuation>, Ptr, Box<Self>)> {
        let shape = self.runtime.shape();
        let (buffer, promise) =
            runtime::Buffer::promised(&self.device.runtime, self.runtime.memory_kind(), shape.clone())?;
        let moved = self.runtime.bitcast(shape.clone())?;
        let (context, callback) = later(move |status, _| drop(promise.fulfil(status.0.map(|()| &moved))));
        Ok((context, callback, Self::new(buffer, self.device.clone())))
    }
}

/// The bytes from the first element to the end of the last.
fn extent(shape: &Shape, strides: &[i64]) -> Option<u64> {
    shape.dims.iter().zip(strides).try_fold(shape.element().bytes(), |bytes, (&dim, &stride)| {
        bytes.checked_add(u64::try_from(stride).ok()?.checked_mul(dim as u64 - 1)?)
    })
}

fn copy_raw(buffer: &runtime::Buffer, to: Ptr<u8>, offset: i64, size: i64) -> Result<Event> {
    ensure!(offset >= 0 && size >= 0, InvalidArgument, "the offset and the size must not be negative");
    ensure!(size == 0 || !to.0.is_null(), InvalidArgument, "the destination is null");
    // SAFETY: the caller has `size` bytes there, and keeps them until the event is ready.
    unsafe { buffer.copy_to_host(offset as u64, to.to(), size as u64) }
}

/// Work that waits for the caller to report a status, and perhaps a destination.
pub struct Continuation(Box<Resume>);
type Resume = dyn FnOnce(Status, Ptr<u8>);

fn later(resume: impl FnOnce(Status, Ptr<u8>) + 'static) -> (Box<Continuation>, Ptr) {
    type EntryError = crate::error::Error;
    fn run(later: Option<Box<Continuation>>, code: i32, message: Cow<str>, to: Ptr<u8>) {
        if let Some(later) = later {
            later.0(Status::new(code, message), to);
        }
    }
    let callback: crate::abi::Function = crate::abi::entry!(bare run);
    (Box::new(Continuation(Box::new(resume))), Ptr(callback as *const _))
}

/// Of `PJRT_HostBufferSemantics`, the one that asks for a view. The others promise that the array will not change for a
/// while, but frameworks make that promise for arrays that their users go on changing. So those are copied at once.
const MUTABLE_ZERO_COPY: u32 = 3;

pub fn from_host(
    _: &Client,
    (data, element, dims): (Ptr<u8>, u32, &[i64]),
    byte_strides: &[i64],
    semantics: u32,
    device: Option<&Device>,
    memory: Option<&Memory>,
    layout: Option<&MemoryLayout>,
) -> Result<(Box<Event>, Box<Buffer>)> {
    ensure!(semantics <= MUTABLE_ZERO_COPY, InvalidArgument, "unknown host buffer semantics");
    let (memory, shape) = (Memory::chosen(device, memory)?, device_shape(element, dims, layout)?);
    ensure!(shape.bytes() == 0 || !data.0.is_null(), InvalidArgument, "the host data is null");
    let (device, released) = (memory.device(), Event::pending());
    let (strides, release) = ((!byte_strides.is_empty()).then_some(byte_strides), released.clone());
    let release = Box::new(move || release.complete(Ok(())));
    let dense = || shape.strides().into_iter().map(|stride| stride * shape.element().bytes() as i64);
    let is_view = semantics == MUTABLE_ZERO_COPY
        && device.description.model.target.platform() == Platform::Cpu
        && (data.0 as u64).is_multiple_of(MIN_ALIGNMENT)
        && strides.is_none_or(|strides| dense().eq(strides.iter().copied()));
    let timed = (profiler::is_recording() && !is_view)
        .then(|| profiler::time_copy("MemcpyH2D", &device.runtime, shape.bytes(), Event::ready()));
    // SAFETY: the caller's array has this shape and these strides, and lives until the event completes.
    let buffer = unsafe {
        if is_view {
            runtime::Buffer::view(&device.runtime, memory.kind, shape, data.0 as usize, None, release)
        } else {
            runtime::Buffer::from_host(&device.runtime, memory.kind, shape, data.0, strides).inspect(|_| release())
        }
    }?;
    timed.into_iter().for_each(|finish| finish(buffer.ready()));
    Ok((Box::new(released), Buffer::new(buffer, device)))
}

const CU_STREAM_LEGACY: usize = 1;

pub fn view(
    _: &Client,
    (address, shape): (Ptr, ShapeFields),
    device: Option<&Device>,
    (on_delete, context): (Option<extern "C" fn(Ptr, Ptr)>, Ptr),
    stream: usize,
    view: Out<Box<Buffer>>,
    memory: Option<&Memory>,
) -> Result<()> {
    let release = Box::new(move || on_delete.into_iter().for_each(|on_delete| on_delete(address, context)));
    let memory = Memory::chosen(device, memory)?;
    // jaxlib names no stream for an array that is still being made on CUDA's default one.
    let default = (memory.device().description.model.target.platform() == Platform::Cuda).then_some(CU_STREAM_LEGACY);
    let stream = (stream != 0).then_some(stream).or(default);
    // SAFETY: the caller has an array of this shape there until `on_delete` is called.
    let make = |device: &_, kind, shape| unsafe {
        runtime::Buffer::view(device, kind, shape, address.0 as usize, stream, release)
    };
    view.set(Buffer::create(memory, shape, make)?);
    Ok(())
}

pub fn uninitialised(
    _: &Client,
    shape: ShapeFields,
    device: Option<&Device>,
    memory: Option<&Memory>,
) -> Result<Box<Buffer>> {
    Buffer::create(Memory::chosen(device, memory)?, shape, runtime::Buffer::uninitialised)
}

pub fn failed(
    _: &Client,
    status: Status,
    shape: ShapeFields,
    memory: &Memory,
    buffer: Out<Box<Buffer>>,
    payloads: &[NamedValue],
) -> Result<()> {
    let error = status.failure(payloads)?;
    buffer.set(Buffer::create(memory, shape, |device, kind, shape| {
        Ok(runtime::Buffer::failed(device, kind, shape, error))
    })?);
    Ok(())
}

pub fn alias(_: &Client, memory: &Memory, (dims, element, layout): ShapeFields) -> Result<(Box<Buffer>, Box<Promise>)> {
    let device = memory.device();
    let (buffer, promise) =
        runtime::Buffer::promised(&device.runtime, memory.kind, device_shape(element, dims, layout)?)?;
    Ok((Buffer::new(buffer, device), Box::new(promise)))
}

pub fn fulfil_alias(_: &Client, buffer: Option<&Buffer>, status: Status, promise: Option<Box<Promise>>) -> Result<()> {
    let promise = promise.ok_or_else(|| error!(InvalidArgument, "the alias buffer's callback is null"))?;
    let buffer = buffer.map(|buffer| &buffer.runtime).ok_or_else(|| error!(InvalidArgument, "the alias got no buffer"));
    promise.fulfil(status.0.and(buffer))
}
