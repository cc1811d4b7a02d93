//! One device's collectives during one run. Each overlaps later commands, until one of those needs its memory.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Communicator, Participant, Pending, Task};
use crate::Result;
use crate::allocator::Allocator;
use crate::driver::Driver;
use crate::format::{Collective, CollectiveKind};

pub struct InFlightCollectives {
    participant: Participant,
    communicator: Box<dyn Communicator>,
    /// In the order in which they were started.
    running: Mutex<Vec<Running>>,
}

struct Running {
    /// Each range, and whether it is written.
    touches: Vec<(Range<usize>, bool)>,
    pending: Pending,
}

impl InFlightCollectives {
    pub fn new(participant: Participant, driver: &dyn Driver, allocator: &Arc<Allocator>) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            communicator: driver.communicator(&participant, allocator)?,
            participant,
            running: Mutex::default(),
        }))
    }

    /// # Safety
    /// `addresses` are those of the command's operands and then its results. Later work calls [`Self::before_touching`].
    pub unsafe fn start(&self, command: &Collective, addresses: &[usize], driver: &dyn Driver) -> Result<()> {
        if command.kind() == CollectiveKind::DeviceNumber {
            // SAFETY: the result is a `ui32`.
            return unsafe { driver.enqueue_upload(addresses[0], &(self.participant.number as u32).to_le_bytes()) };
        }
        let tensors = command.operands.iter().map(|operand| (operand, false));
        let tensors = tensors.chain(command.results.iter().map(|result| (result, true))).zip(addresses);
        let touches =
            tensors.map(|((tensor, written), &start)| (start..start + tensor.shape.bytes() as usize, written));
        // SAFETY: passed on from the caller.
        let pending = unsafe { self.communicator.start(Task::new(command, &self.participant, addresses)) }?;
        self.running.lock().push(Running { touches: touches.collect(), pending });
        Ok(())
    }

    /// Orders the device's later work after the collectives that it would collide with at these bytes.
    pub fn before_touching(&self, address: usize, size: u64, writes: bool) -> Result<()> {
        let collides = |(range, written): &(Range<usize>, bool)| {
            (writes || *written) && address.max(range.start) < (address + size as usize).min(range.end)
        };
        let mut running = self.running.lock();
        let Some(last) = running.iter().rposition(|running| running.touches.iter().any(collides)) else {
            return Ok(());
        };
        join(running.drain(..=last))
    }

    /// Ends a run that went as `outcome` says. After this, no collective touches the run's memory.
    pub fn finish(&self, outcome: Result<()>) -> Result<()> {
        let outcome = outcome.inspect_err(|error| self.participant.launch.fail(error));
        let joined = join(self.running.lock().drain(..));
        outcome.and(joined).and(self.communicator.finish())
    }
}

/// Waits for all, also after one has failed.
fn join(running: impl Iterator<Item = Running>) -> Result<()> {
    let outcomes: Vec<_> = running.map(|running| (running.pending)()).collect();
    outcomes.into_iter().collect()
}
