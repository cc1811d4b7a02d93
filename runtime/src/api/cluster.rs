//! Several processes as one client. They learn of each other's devices through a store that the caller provides.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use prost::Message;

use super::DeviceDescription;
use crate::Result;
use crate::collective::{Location, World};
use crate::driver::{Driver, RemoteDevice};
use crate::error::{ensure, error};
use crate::format::Target;

/// Small values that every process can read, as `jax.distributed` keeps them.
pub trait KeyValueStore: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits until the key has a value.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;
}

/// This process's place among several, each of which makes its clients in the same order.
#[derive(Clone)]
pub struct Cluster {
    pub process: usize,
    pub processes: usize,
    pub store: Arc<dyn KeyValueStore>,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "process {} of {}", self.process, self.processes)
    }
}

/// Processes start far less evenly than they run, so a short timeout for collectives does not apply to start-up.
const MIN_RENDEZVOUS_TIMEOUT: Duration = Duration::from_secs(300);

/// What a process tells the others.
#[derive(Message)]
struct ProcessTopology {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<DeviceEntry>,
    #[prost(uint64, optional, tag = "2")]
    address: Option<u64>,
}

#[derive(Message)]
struct DeviceEntry {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    target: Target,
    #[prost(uint32, tag = "3")]
    cores: u32,
    #[prost(uint64, tag = "4")]
    memory_bytes: u64,
}

type Drivers = Vec<Arc<dyn Driver>>;

impl Cluster {
    pub(crate) fn key(generation: usize, name: &str) -> String {
        format!("xlac/{generation}/{name}")
    }

    /// Every process's topology.
    fn rendezvous(&self, generation: usize, own: &Drivers, timeout: Duration) -> Result<Vec<ProcessTopology>> {
        ensure!(self.process < self.processes, InvalidArgument, "there is no {self:?}");
        let entry = |driver: &Arc<dyn Driver>| {
            let DeviceDescription { name, target, cores, memory_bytes, .. } = driver.description().clone();
            DeviceEntry { name, target, cores, memory_bytes }
        };
        let topology =
            ProcessTopology { devices: own.iter().map(entry).collect(), address: own[0].join(self.processes) };
        let key = |process| Self::key(generation, &format!("process/{process}"));
        self.store.put(&key(self.process), &topology.encode_to_vec())?;
        let read = |process| {
            let bytes = self.store.get(&key(process), timeout.max(MIN_RENDEZVOUS_TIMEOUT))?;
            let other = ProcessTopology::decode(&bytes[..]).map_err(|why| error!(DataLoss, "{why}"))?;
            let platform = topology.devices[0].target.platform();
            let alike = other.devices.iter().all(|device| device.target.platform() == platform);
            ensure!(alike, FailedPrecondition, "its devices are not of the platform {}", platform.name());
            Ok(other)
        };
        let located =
            |process| read(process).map_err(|error: crate::Error| error.context(format!("process {process}")));
        (0..self.processes).map(located).collect()
    }
}

/// The world of a process with the drivers `own`, and a driver for each of its devices.
pub(super) fn assemble(own: Drivers, cluster: Option<Cluster>, timeout: Duration) -> Result<(World, Drivers)> {
    static GENERATION: AtomicUsize = AtomicUsize::new(0);
    let mut world = World {
        locations: Vec::new(),
        addresses: Vec::new(),
        timeout,
        generation: cluster.as_ref().map_or(0, |_| GENERATION.fetch_add(1, Ordering::Relaxed)),
        cluster,
        published: Default::default(),
        launches: Default::default(),
    };
    let Some(cluster) = &world.cluster else {
        world.locations.extend((0..own.len()).map(|ordinal| Location { process: 0, ordinal }));
        return Ok((world, own));
    };
    let mut drivers = Drivers::new();
    for (process, topology) in cluster.rendezvous(world.generation, &own, timeout)?.into_iter().enumerate() {
        world.addresses.push(topology.address);
        for (ordinal, DeviceEntry { name, target, cores, memory_bytes }) in topology.devices.into_iter().enumerate() {
            world.locations.push(Location { process, ordinal });
            drivers.push(match own.get(ordinal).filter(|_| process == cluster.process) {
                Some(driver) => driver.clone(),
                None => Arc::new(RemoteDevice(DeviceDescription { name, target, cores, memory_bytes, ordinal })),
            });
        }
    }
    Ok((world, drivers))
}
