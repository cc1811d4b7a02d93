//! One device: its memory, and the order in which work reaches it.
//!
//! A job is *issued* once the driver has it, and *done* once the device has finished it. A job waits only until its
//! inputs are issued, because the compute stream keeps the order from there on. On the CPU the two are one moment.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::backlog::Backlog;
use super::{CustomCalls, Event};
use crate::allocator::{Allocator, StreamClock};
use crate::driver::{Driver, host_memory_bytes};
use crate::error::error;
use crate::format::{Platform, Target};
use crate::queue::{self, Queue};
use crate::{Error, MemoryUsage, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceDescription {
    pub name: String,
    /// What to compile for, to use all of the device.
    pub target: Target,
    /// Multiprocessors of a GPU, or threads of the CPU.
    pub cores: u32,
    pub memory_bytes: u64,
    /// Among the platform's devices in its process.
    pub ordinal: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    Device,
    /// Host memory that the device can address.
    PinnedHost,
}

#[derive(Clone)]
pub struct Device(pub(super) Arc<DeviceState>);

pub(super) struct DeviceState {
    id: usize,
    process: usize,
    pub driver: Arc<dyn Driver>,
    pub custom_calls: Arc<CustomCalls>,
    /// The device's memory is the host's, and its driver finishes work before returning.
    pub is_host: bool,
    pub uploads: Queue,
    pub downloads: Queue,
    pub backlog: Backlog,
    compute: Queue,
    /// Waits for the compute stream, job by job.
    completions: Queue,
    clock: Arc<StreamClock>,
    device_memory: Arc<Allocator>,
    host_memory: Arc<Allocator>,
    /// Executions that have not started, by launch id, so that they can be poisoned.
    waiting: Mutex<Vec<(i32, Progress)>>,
}

#[derive(Clone)]
pub(super) struct Progress {
    pub issued: Event,
    pub done: Event,
}

impl From<Event> for Progress {
    fn from(event: Event) -> Self {
        Self { issued: event.clone(), done: event }
    }
}

/// What must outlive a job's work on the device.
pub(super) type Retained = Vec<Arc<dyn Any + Send + Sync>>;

impl Device {
    pub(super) fn new(driver: Arc<dyn Driver>, id: usize, process: usize, custom_calls: Arc<CustomCalls>) -> Self {
        let clock = Arc::<StreamClock>::default();
        let allocator = |kind, limit| Allocator::new(driver.clone(), kind, clock.clone(), limit);
        let is_host = driver.description().target.platform() == Platform::Cpu;
        let device_memory = allocator(MemoryKind::Device, driver.description().memory_bytes);
        let host_memory =
            if is_host { device_memory.clone() } else { allocator(MemoryKind::PinnedHost, host_memory_bytes()) };
        let queue = |name, microseconds| Queue::new(name, Duration::from_micros(microseconds));
        Self(Arc::new(DeviceState {
            id,
            process,
            driver,
            custom_calls,
            is_host,
            uploads: queue("xlac-upload", 0),
            downloads: queue("xlac-download", 0),
            backlog: Backlog::default(),
            compute: queue("xlac-compute", 30),
            completions: queue("xlac-completion", 200),
            clock,
            device_memory,
            host_memory,
            waiting: Mutex::default(),
        }))
    }

    /// Among the devices of all processes.
    pub fn id(&self) -> usize {
        self.0.id
    }

    /// The process that it belongs to, and that alone can use it.
    pub fn process(&self) -> usize {
        self.0.process
    }

    pub fn description(&self) -> &DeviceDescription {
        self.0.driver.description()
    }

    pub fn memory_usage(&self) -> MemoryUsage {
        self.0.device_memory.usage()
    }

    pub fn reset_peak(&self) {
        self.0.device_memory.reset_peak();
    }

    /// The vendor's handle of the compute stream, if the device has streams.
    pub fn stream(&self) -> Option<usize> {
        self.0.driver.stream()
    }

    /// Fails the earliest unfinished execution with this launch id, and says whether there was one.
    pub fn poison(&self, launch_id: i32, error: Error) -> bool {
        let unfinished = |(id, progress): &&(i32, Progress)| *id == launch_id && !progress.issued.is_ready();
        let Some((_, progress)) = self.0.waiting.lock().iter().find(unfinished).cloned() else { return false };
        progress.issued.complete(Err(error.clone()));
        progress.done.complete(Err(error));
        true
    }

    pub(super) fn allow_poisoning(&self, launch_id: i32, progress: &Progress) {
        let mut waiting = self.0.waiting.lock();
        if waiting.len() == waiting.capacity() {
            waiting.retain(|(_, progress)| !progress.issued.is_ready());
        }
        waiting.push((launch_id, progress.clone()));
    }

    /// Whether any work is running, as opposed to finished or waiting for its inputs.
    pub(super) fn is_working(&self) -> bool {
        self.0.compute.is_busy() || self.0.completions.is_busy()
    }

    /// Holds the caller back while the backlog is full. It does not if the backlog may be waiting for the caller: when
    /// that is a callback, or the device is idle for want of a promised input.
    pub(super) fn wait_for_room(&self) {
        while let Some(oldest) = self.0.backlog.excess()
            && !queue::is_runtime_thread()
            && self.is_working()
            && oldest.wait_unless(|| !self.is_working() || Event::is_interrupted())
        {}
    }

    /// Vendors' calls that unload code wait for the device. While it works, they are left to a thread that waits anyway.
    pub(super) fn drop_without_waiting(&self, value: impl Send + 'static) {
        if !self.0.is_host && self.is_working() {
            let device = self.clone();
            self.0.compute.push(move || device.0.completions.push(move || drop(value)));
        }
    }

    pub(super) fn allocator(&self, kind: MemoryKind) -> &Arc<Allocator> {
        if kind == MemoryKind::Device { &self.0.device_memory } else { &self.0.host_memory }
    }

    pub(super) fn new_progress(&self) -> Progress {
        if self.0.is_host {
            Event::pending().into()
        } else {
            Progress { issued: Event::pending(), done: Event::pending() }
        }
    }

    /// Gives `work` the compute stream once `inputs` is ready. `quick` work may run on this thread.
    pub(super) fn submit(
        &self,
        inputs: Event,
        quick: bool,
        progress: Progress,
        work: impl FnOnce(&Device, &mut Retained) -> Result<()> + Send + 'static,
    ) {
        let (device, ready) = (self.clone(), inputs.clone());
        let job = move || device.issue(ready, progress, work);
        if !inputs.is_ready() {
            let device = self.clone();
            inputs.on_ready(move |_| device.0.compute.push(job));
        } else if !quick {
            self.0.compute.push(job);
        } else if self.0.is_host {
            job();
        } else {
            self.0.compute.run_or_push(job);
        }
    }

    fn issue(&self, inputs: Event, progress: Progress, work: impl FnOnce(&Device, &mut Retained) -> Result<()>) {
        let poisoned = progress.issued.is_ready();
        if poisoned {
            return;
        }
        let state = &self.0;
        let job = if state.is_host { 0 } else { state.clock.submitted.fetch_add(1, Ordering::AcqRel) + 1 };
        let mut retained = Retained::new();
        let guarded = AssertUnwindSafe(|| inputs.wait().and_then(|()| work(self, &mut retained)));
        let result = catch_unwind(guarded).unwrap_or_else(|_| Err(error!(Internal, "a job panicked")));
        if state.is_host {
            drop(retained);
            return progress.done.complete(result);
        }
        let (fence, clock) = (state.driver.fence(), state.clock.clone());
        progress.issued.complete(result.clone());
        state.completions.push(move || {
            let finished = fence.and_then(|fence| fence());
            clock.finished.fetch_max(job, Ordering::AcqRel);
            drop(retained);
            progress.done.complete(result.and(finished));
        });
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
