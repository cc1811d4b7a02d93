//! What collectives have in common on every kind of device. A driver supplies the [`Communicator`] that moves bytes.

mod in_flight;
mod launch;
mod task;
mod world;

pub use in_flight::InFlightCollectives;
pub use launch::{Launch, Participant};
pub use task::{Task, Transfer};
pub use world::{Location, World};

use crate::Result;

/// Makes the device's later work follow a collective that was started.
pub type Pending = Box<dyn FnOnce() -> Result<()> + Send>;

/// One device's transport to the others. It runs collectives in the order in which they are started.
pub trait Communicator: Send + Sync {
    /// Starts `task` after the device's work so far.
    ///
    /// # Safety
    /// The task's memory is valid, and other work leaves it alone until what this returns has been called.
    unsafe fn start(&self, task: Task) -> Result<Pending>;

    /// Waits until every task has ended, and says whether one failed.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}
