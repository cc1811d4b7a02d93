//! Arrays on a device.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::device::Progress;
use super::{Device, Event, MemoryKind};
use crate::allocator::{Contents, Memory, Writer};
use crate::error::{ensure, error};
use crate::format::Shape;
use crate::{Error, Result};

/// A dense row-major array, which may not have been computed yet.
#[derive(Clone)]
pub struct Buffer(Arc<BufferState>);

struct BufferState {
    device: Device,
    kind: MemoryKind,
    shape: Arc<Shape>,
    /// `None` once deleted or donated.
    value: Mutex<Option<Arc<Value>>>,
}

/// The contents of a buffer. Every job that will read them holds this, so its one holder may overwrite them.
pub(super) struct Value {
    pub progress: Progress,
    /// Set before the job that writes it is issued. Allocating that late lets queued calls reuse each other's memory.
    memory: OnceLock<Arc<Memory>>,
}

impl Value {
    pub fn pending(progress: Progress) -> Arc<Self> {
        Arc::new(Self { progress, memory: OnceLock::new() })
    }

    pub fn new(progress: Progress, memory: Memory) -> Arc<Self> {
        Arc::new(Self { progress, memory: Arc::new(memory).into() })
    }

    /// A token that is ready once `progress` is, even if that fails. It orders effects, and later ones may still work.
    pub fn token(progress: &Progress) -> Arc<Self> {
        let [issued, done] = [&progress.issued, &progress.done].map(|event| {
            let ended = Event::pending();
            let completed = ended.clone();
            event.on_ready(move |_| completed.complete(Ok(())));
            ended
        });
        Self::new(Progress { issued, done }, Memory::empty())
    }

    pub fn set(&self, memory: Arc<Memory>) {
        self.memory.get_or_init(|| memory);
    }

    /// Waits until the value is issued.
    pub fn memory(&self) -> Result<&Arc<Memory>> {
        self.progress.issued.wait_interruptibly()?;
        self.memory.get().ok_or_else(|| error!(Internal, "a buffer was issued without memory"))
    }
}

pub(super) fn checked_bytes(shape: &Shape) -> Result<u64> {
    shape.checked_bytes().ok_or_else(|| error!(InvalidArgument, "{shape} is not a valid shape"))
}

fn deleted() -> Error {
    error!(InvalidArgument, "the buffer has been deleted or donated")
}

impl Buffer {
    pub(super) fn new(device: &Device, kind: MemoryKind, shape: Arc<Shape>, value: Arc<Value>) -> Self {
        Self(Arc::new(BufferState { device: device.clone(), kind, shape, value: Mutex::new(Some(value)) }))
    }

    pub fn uninitialised(device: &Device, kind: MemoryKind, shape: Shape) -> Result<Self> {
        let (size, shape) = (checked_bytes(&shape)?, Arc::new(shape));
        let memory = device.allocator(kind).allocate(size, Writer::Other, Contents::Array(shape.clone()))?;
        Ok(Self::new(device, kind, shape, Value::new(Event::ready().into(), memory)))
    }

    /// A buffer whose every use fails with `error`.
    pub fn failed(device: &Device, kind: MemoryKind, shape: Shape, error: Error) -> Self {
        Self::new(device, kind, shape.into(), Value::pending(Event::failed(error).into()))
    }

    /// A buffer whose contents come later. Work that uses it waits.
    pub fn promised(device: &Device, kind: MemoryKind, shape: Shape) -> Result<(Self, Promise)> {
        checked_bytes(&shape)?;
        let value = Value::pending(Progress { issued: Event::pending(), done: Event::pending() });
        let buffer = Self::new(device, kind, shape.into(), value.clone());
        let promise = Promise { device: device.clone(), kind, shape: buffer.0.shape.clone(), value: Some(value) };
        Ok((buffer, promise))
    }

    /// A buffer over memory that someone else owns. It is never written: donating it makes a copy.
    ///
    /// # Safety
    /// `address` is memory of this kind that holds `shape` until `on_release` is called.
    /// `stream`, if any, is a stream of this device whose work so far produces the contents.
    pub unsafe fn view(
        device: &Device,
        kind: MemoryKind,
        shape: Shape,
        address: usize,
        stream: Option<usize>,
        on_release: Box<dyn FnOnce() + Send>,
    ) -> Result<Self> {
        let size = checked_bytes(&shape)?;
        ensure!(address != 0 || size == 0, InvalidArgument, "a view of {shape} has a null address");
        let mut progress = Progress::from(Event::ready());
        if let Some(stream) = stream.filter(|_| !device.0.is_host) {
            // SAFETY: the caller vouches for the stream.
            unsafe { device.0.driver.wait_for_stream(stream) }?;
            progress = device.new_progress();
            device.submit(Event::ready(), true, progress.clone(), |_, _| Ok(()));
        }
        Ok(Self::new(device, kind, shape.into(), Value::new(progress, Memory::foreign(address, size, on_release))))
    }

    pub fn shape(&self) -> &Shape {
        &self.0.shape
    }

    pub(super) fn shared_shape(&self) -> &Arc<Shape> {
        &self.0.shape
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub fn memory_kind(&self) -> MemoryKind {
        self.0.kind
    }

    /// Completes when the contents have been computed.
    pub fn ready(&self) -> Event {
        self.0.value.lock().as_ref().map_or_else(|| Event::failed(deleted()), |value| value.progress.done.clone())
    }

    pub fn is_deleted(&self) -> bool {
        self.0.value.lock().is_none()
    }

    /// Lets go of the memory. Work that already uses it is not affected.
    pub fn delete(&self) {
        drop(self.take_value());
    }

    /// The same bytes under another shape. This buffer is deleted.
    pub fn bitcast(&self, shape: Shape) -> Result<Self> {
        let same_size = checked_bytes(&shape)? == self.shape().bytes();
        ensure!(same_size, InvalidArgument, "{} and {shape} differ in size", self.shape());
        Ok(Self::new(self.device(), self.0.kind, shape.into(), self.take_value()?))
    }

    /// Where the contents are or will be. It waits until their memory has been allocated.
    pub fn address(&self) -> Result<usize> {
        Ok(self.value()?.memory()?.address)
    }

    /// Keeps the memory alive and unchanged, even if the buffer is deleted or donated.
    pub fn external_reference(&self) -> Result<ExternalReference> {
        Ok(ExternalReference(self.value()?.memory()?.clone()))
    }

    /// Makes later work on another library's stream wait for the contents.
    ///
    /// # Safety
    /// `stream` is a stream of this device.
    pub unsafe fn order_stream_after(&self, stream: usize) -> Result<()> {
        let value = self.value()?;
        value.progress.issued.wait_interruptibly()?;
        if value.progress.done.is_ready() {
            return value.progress.done.wait();
        }
        // SAFETY: the caller vouches for the stream.
        unsafe { self.device().0.driver.make_stream_wait(stream) }
    }

    pub(super) fn value(&self) -> Result<Arc<Value>> {
        self.0.value.lock().clone().ok_or_else(deleted)
    }

    pub(super) fn take_value(&self) -> Result<Arc<Value>> {
        self.0.value.lock().take().ok_or_else(deleted)
    }

    /// Puts `value` in the place of the present one, which it returns.
    pub(super) fn replace_value(&self, value: Arc<Value>) -> Result<Arc<Value>> {
        self.0.value.lock().as_mut().map(|present| std::mem::replace(present, value)).ok_or_else(deleted)
    }
}

pub struct ExternalReference(Arc<Memory>);

impl ExternalReference {
    pub fn address(&self) -> usize {
        self.0.address
    }
}

/// The duty to give a [promised](Buffer::promised) buffer its contents. Dropping it fails the buffer.
pub struct Promise {
    device: Device,
    kind: MemoryKind,
    shape: Arc<Shape>,
    value: Option<Arc<Value>>,
}

impl Promise {
    /// Makes the promised buffer share the memory of `source`, or fail. An unsuitable source fails it too.
    pub fn fulfil(mut self, source: Result<&Buffer>) -> Result<()> {
        let source = match source {
            Ok(source) => self.check(source),
            Err(error) => {
                self.fail(error);
                return Ok(());
            }
        };
        let source = source.inspect_err(|error| self.fail(error.clone()))?;
        let value = self.value.take().expect("a promise is fulfilled once");
        source.progress.issued.clone().on_ready(move |_| {
            let (Progress { issued, done }, source_done) = (value.progress.clone(), source.progress.done.clone());
            issued.complete(source.memory().map(|memory| value.set(memory.clone())));
            source_done.forward_to(done);
        });
        Ok(())
    }

    fn check(&self, source: &Buffer) -> Result<Arc<Value>> {
        let suits = *source.device() == self.device && source.0.kind == self.kind && source.0.shape == self.shape;
        ensure!(suits, InvalidArgument, "{} in the same memory was promised, not {}", self.shape, source.shape());
        source.value()
    }

    fn fail(&mut self, error: Error) {
        if let Some(value) = self.value.take() {
            value.progress.issued.complete(Err(error.clone()));
            value.progress.done.complete(Err(error));
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.fail(error!(Cancelled, "the buffer's contents were promised but never given"));
    }
}
