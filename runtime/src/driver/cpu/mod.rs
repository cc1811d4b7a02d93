//! The CPU as a device.

mod communicator;
mod library;
mod machine;
mod memory;
mod placement;
mod pool;
mod runner;

use std::sync::Arc;
use std::time::Duration;

pub use library::run_linalg;
pub use machine::host_memory_bytes;

use self::communicator::{CpuCommunicator, mpi};
use super::{Driver, Runner};
use crate::allocator::Allocator;
use crate::collective::{Communicator, Participant};
use crate::format::Pjx;
use crate::queue::Queue;
use crate::{ClientOptions, DeviceDescription, MemoryKind, Result};

pub fn open(options: &ClientOptions) -> Vec<Arc<dyn Driver>> {
    let first = machine::describe();
    let device = |ordinal| {
        let collectives = Queue::new("xlac-collective", Duration::from_micros(30)).into();
        Arc::new(Cpu { description: DeviceDescription { ordinal, ..first.clone() }, collectives }) as Arc<dyn Driver>
    };
    (0..options.cpu_devices.max(1)).map(device).collect()
}

struct Cpu {
    description: DeviceDescription,
    collectives: Arc<Queue>,
}

impl Driver for Cpu {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> Result<Option<usize>> {
        Ok(memory::allocate(size as usize))
    }

    unsafe fn release(&self, _: MemoryKind, address: usize, size: u64) {
        // SAFETY: passed on from the caller.
        unsafe { memory::release(address, size as usize) }
    }

    fn load(&self, pjx: &Pjx, constants: &[usize], _: &Arc<Allocator>) -> Result<Vec<Box<dyn Runner>>> {
        machine::check_target(&pjx.program.target)?;
        runner::load(pjx, constants)
    }

    unsafe fn upload(&self, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { runner::copy(to, from, size) };
        Ok(())
    }

    /// A failure is kept for the first collective, so that processes that never talk need no MPI.
    fn join(&self, processes: usize) -> Option<u64> {
        mpi::join(processes).ok()
    }

    fn communicator(&self, participant: &Participant, allocator: &Arc<Allocator>) -> Result<Box<dyn Communicator>> {
        Ok(Box::new(CpuCommunicator::new(participant, allocator, &self.collectives)))
    }
}
