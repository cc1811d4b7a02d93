//! What the devices of this process share during one call of a program.

use std::any::Any;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::World;
use crate::error::error;
use crate::{Error, Event, Result};

/// A wait polls without a pause for this long.
const EAGER: Duration = Duration::from_micros(300);
const MAX_PAUSE: Duration = Duration::from_micros(500);

pub struct Launch {
    pub world: Arc<World>,
    /// The id of each of the program's devices.
    pub assignment: Arc<[usize]>,
    /// Completes when every device of this process may start.
    pub start: Event,
    /// Equal in every process, unless they disagree on what they are running.
    identity: u64,
    failure: OnceLock<Error>,
    shared: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// One of the devices of a launch.
#[derive(Clone)]
pub struct Participant {
    pub launch: Arc<Launch>,
    /// Among the program's devices.
    pub number: usize,
}

impl Participant {
    pub fn device(&self) -> usize {
        self.launch.assignment[self.number]
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Launch {
    pub fn new(world: &Arc<World>, assignment: &Arc<[usize]>, program: &str, start: Event) -> Self {
        let count = *world.launches.lock().entry(assignment.clone()).and_modify(|count| *count += 1).or_default();
        Self {
            world: world.clone(),
            assignment: assignment.clone(),
            start,
            identity: hash((program, count)),
            failure: OnceLock::new(),
            shared: OnceLock::new(),
        }
    }

    /// A number that two devices agree on if they are in the same launch and `step` is equal.
    pub fn signature(&self, step: impl Hash) -> u64 {
        hash((self.identity, step))
    }

    /// What the driver keeps for all the devices of the launch. The first to ask makes it.
    pub fn shared<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        self.shared.get_or_init(|| Arc::new(make())).clone().downcast().expect("a launch has one kind of driver")
    }

    /// Ends every wait of the launch with `error`, unless it has failed before.
    pub fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Polls until `is_done`, for as long as it takes.
    pub fn poll(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            self.check()?;
            match start.elapsed() {
                waited if waited < EAGER => std::thread::yield_now(),
                waited => std::thread::sleep((waited / 16).min(MAX_PAUSE)),
            }
        }
        Ok(())
    }

    /// Polls until `is_done`, or until `peers` have had the time that they are allowed.
    pub fn wait_for(&self, peers: impl Fn() -> String, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let (start, timeout) = (Instant::now(), self.world.timeout);
        self.poll(|| match is_done()? {
            false if start.elapsed() > timeout => Err(error!(
                DeadlineExceeded,
                "no answer from {} within {timeout:?} (XLAC_COLLECTIVE_TIMEOUT): a process has died, or runs another \
                 program",
                peers()
            )),
            done => Ok(done),
        })
    }
}
