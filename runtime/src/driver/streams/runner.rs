//! Runs a plan on the compute stream, command by command.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::CString;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::{Direction, Handle, Streams};
use crate::Result;
use crate::driver::host_calls::HostWork;
use crate::driver::plan::{Action, Plan};
use crate::driver::walk::{self, Machine};
use crate::driver::{Bindings, RunContext, Runner};
use crate::error::error;
use crate::format::{BlobId, GpuKernel, KernelCode, Operation, Pjx, Specialisation};

enum Work {
    Launch(Handle, GpuKernel),
    Copy,
    Fill([u8; 4]),
    Host(HostWork),
}

/// A program's loaded code, by its source and binary blobs.
struct Modules {
    streams: Arc<Streams>,
    cores: u32,
    loaded: BTreeMap<(BlobId, Option<BlobId>), (Handle, Bytes)>,
}

impl Modules {
    fn prepare(&mut self, pjx: &Pjx, operation: &Operation) -> Result<Work> {
        let launch = match operation {
            Operation::Launch(launch) => launch,
            Operation::Copy(_) => return Ok(Work::Copy),
            Operation::Fill(fill) => return Ok(Work::Fill(fill.word())),
            _ => {
                return HostWork::new(operation)
                    .map(Work::Host)
                    .ok_or_else(|| error!(Unimplemented, "this device has no library for it"));
            }
        };
        let Some(KernelCode::Gpu(code)) = &pjx.program.kernels[launch.kernel as usize].code else {
            unreachable!("a valid .pjx for a device has only device kernels")
        };
        let vendor = self.streams.activate()?;
        let (module, _) = match self.loaded.entry((code.source, code.binary)) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(vacant) => {
                let source = &pjx.blobs[code.source as usize];
                let binary = match code.binary {
                    Some(binary) => pjx.blobs[binary as usize].clone(),
                    None => vendor.compile(source, &pjx.program.target.architecture)?.into(),
                };
                // SAFETY: the binary is kept with the module.
                vacant.insert((unsafe { vendor.load_module(source, &binary) }?, binary))
            }
        };
        // SAFETY: the module is loaded.
        let function = unsafe { vendor.function(*module, &CString::new(code.entry.as_str()).unwrap_or_default()) }?;
        Ok(Work::Launch(function, code.fitted(self.cores)))
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        let Ok(vendor) = self.streams.activate() else { return };
        // SAFETY: executables outlive their work.
        self.loaded.values().for_each(|&(module, _)| unsafe { vendor.unload_module(module) });
    }
}

pub fn load(streams: &Arc<Streams>, cores: u32, pjx: &Pjx, constants: &[usize]) -> Result<Vec<Box<dyn Runner>>> {
    let runner = |specialisation: &Specialisation| {
        let mut modules = Modules { streams: streams.clone(), cores, loaded: BTreeMap::new() };
        let plan = Plan::new(pjx, specialisation, constants, &mut |operation| modules.prepare(pjx, operation))?;
        let waits_for_device =
            specialisation.operations().any(|operation| operation.calls_host() || operation.branches());
        Ok(Box::new(StreamRunner { plan, waits_for_device, modules }) as Box<dyn Runner>)
    };
    pjx.program.specialisations.iter().map(runner).collect()
}

struct StreamRunner {
    plan: Plan<Work>,
    waits_for_device: bool,
    modules: Modules,
}

impl Runner for StreamRunner {
    fn is_quick(&self) -> bool {
        !self.waits_for_device
    }

    unsafe fn run(&self, mut bindings: Bindings, run: &RunContext) -> Result<()> {
        bindings.bases.resize(self.plan.bases, 0);
        let mut machine = StreamMachine { streams: &self.modules.streams, run, start: Instant::now() };
        walk::run(&mut machine, &self.plan.steps, &mut bindings.bases, run)
    }
}

struct StreamMachine<'a> {
    streams: &'a Streams,
    run: &'a RunContext<'a>,
    start: Instant,
}

impl StreamMachine<'_> {
    fn enqueue(&self, action: &Action<Work>, bases: &[usize]) -> Result<()> {
        let addresses: Vec<_> = action.places.iter().map(|place| place.address(bases)).collect();
        let (streams, size) = (self.streams, action.places.first().map_or(0, |place| place.size));
        // SAFETY: the addresses are those of the command's accesses, in order, and the loader checked their sizes.
        unsafe {
            match &action.work {
                Work::Launch(function, kernel) => {
                    streams.activate()?.launch(streams.compute, *function, kernel, &addresses)
                }
                Work::Copy => streams.enqueue_copy(addresses[1], addresses[0], size),
                Work::Fill(word) if *word == [word[0]; 4] => {
                    streams.activate()?.fill_bytes(streams.compute, addresses[0], word[0], size)
                }
                Work::Fill(word) => {
                    // Not every vendor fills with words, so the filled part is doubled until it is the whole.
                    streams.enqueue_upload(addresses[0], &word[..size.min(4) as usize])?;
                    let mut filled = (2..).map(|power| 1 << power).take_while(|&filled| filled < size);
                    filled.try_for_each(|filled| {
                        streams.enqueue_copy(addresses[0] + filled as usize, addresses[0], filled.min(size - filled))
                    })
                }
                Work::Host(work) => work.run(self.run, &addresses),
            }
        }
    }
}

impl Machine for StreamMachine<'_> {
    type Work = Work;

    fn perform(&mut self, action: &Action<Work>, bases: &[usize]) -> Result<()> {
        let Some(profile) = self.run.profile else { return self.enqueue(action, bases) };
        let now = || self.run.driver.synchronize().map(|()| self.start.elapsed());
        let start = now()?;
        self.enqueue(action, bases)?;
        let duration = now()? - start;
        profile.0.lock().push(action.span(start, duration));
        Ok(())
    }

    fn copy(&mut self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: a valid plan copies between slices that are the same or disjoint.
        unsafe { self.streams.enqueue_copy(to, from, size) }
    }

    fn read(&mut self, address: usize, size: u64) -> Result<u32> {
        let mut value = 0u32;
        self.run.driver.synchronize()?;
        // SAFETY: the slice has at most 4 bytes, and the compute stream is idle.
        unsafe { self.streams.transfer(Direction::ToHost, &raw mut value as usize, address, size) }.map(|()| value)
    }
}
