//! The devices of one platform.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Cluster, CustomCallHandler, CustomCalls, Device, Event, cluster};
use crate::collective::World;
use crate::error::{ensure, error};
use crate::format::Platform;
use crate::{ErrorCode, Result, driver, fork};

#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// `None` takes the NVIDIA GPUs if there are any, else the CPU. A GPU whose driver does not work is an error.
    pub platform: Option<Platform>,
    /// How many devices the CPU appears as.
    pub cpu_devices: usize,
    /// The cards that this process takes, where several processes share a machine. `None` takes all.
    pub visible_cards: Option<Vec<usize>>,
    pub graphs: Graphs,
    /// The other processes, if there are any.
    pub cluster: Option<Cluster>,
    /// How long a collective waits for another device.
    pub collective_timeout: Duration,
}

const COLLECTIVE_TIMEOUT: Duration = Duration::from_secs(300);

/// How a GPU replays a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Graphs {
    /// As a graph in which independent commands overlap.
    #[default]
    Overlapped,
    /// As a graph that runs one command at a time.
    Serial,
    /// Command by command, on a stream.
    Off,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            platform: None,
            cpu_devices: 1,
            graphs: Graphs::default(),
            visible_cards: None,
            cluster: None,
            collective_timeout: COLLECTIVE_TIMEOUT,
        }
    }
}

impl ClientOptions {
    /// Reads `XLAC_DEVICE`, `XLAC_CPU_DEVICES`, `XLAC_GRAPHS` and `XLAC_COLLECTIVE_TIMEOUT`.
    pub fn from_env() -> Result<Self> {
        let count = |text: &str| text.parse().ok().filter(|count| (1..=4096).contains(count));
        let graphs = |text: &str| match text {
            "overlapped" => Some(Graphs::Overlapped),
            "serial" => Some(Graphs::Serial),
            "off" => Some(Graphs::Off),
            _ => None,
        };
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero());
        Ok(Self {
            platform: variable("XLAC_DEVICE", "cpu, cuda, hip, intel or ascend", Platform::from_name)?,
            cpu_devices: variable("XLAC_CPU_DEVICES", "a number from 1 to 4096", count)?.unwrap_or(1),
            graphs: variable("XLAC_GRAPHS", "overlapped, serial or off", graphs)?.unwrap_or_default(),
            visible_cards: None,
            cluster: None,
            collective_timeout: variable("XLAC_COLLECTIVE_TIMEOUT", "a positive number of seconds", seconds)?
                .unwrap_or(COLLECTIVE_TIMEOUT),
        })
    }
}

fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = value.to_str().and_then(parse);
    parsed.map(Some).ok_or_else(|| error!(InvalidArgument, "{name} is {value:?}, but must be {expected}"))
}

#[derive(Clone)]
pub struct Client {
    devices: Arc<[Device]>,
    all_devices: Arc<[Device]>,
    custom_calls: Arc<CustomCalls>,
    pub(super) world: Arc<World>,
    /// For each device, what completes once its latest launch with collectives has been issued.
    pub(super) latest_launches: Arc<Mutex<HashMap<usize, Event>>>,
}

impl Client {
    pub fn new(options: ClientOptions) -> Result<Self> {
        let mut drivers = match options.platform {
            Some(platform) => driver::open(platform, &options)?,
            None => match driver::open(Platform::Cuda, &options) {
                Err(error) if error.code == ErrorCode::NotFound => driver::open(Platform::Cpu, &options)?,
                Err(error) => Err(error!(Unavailable, "{error}. To use the CPU instead, set XLAC_DEVICE=cpu"))?,
                Ok(cards) => cards,
            },
        };
        if let Some(visible) = &options.visible_cards
            && drivers[0].description().target.platform() != Platform::Cpu
        {
            let count = drivers.len();
            let exist = !visible.is_empty() && visible.iter().all(|&card| card < count);
            ensure!(exist, InvalidArgument, "the cards {visible:?} are wanted, and there are {count}");
            drivers.retain(|driver| visible.contains(&driver.description().ordinal));
        }
        Self::with_drivers(drivers, options)
    }

    pub(crate) fn with_drivers(drivers: Vec<Arc<dyn driver::Driver>>, options: ClientOptions) -> Result<Self> {
        fork::watch();
        let (world, drivers) = cluster::assemble(drivers, options.cluster, options.collective_timeout)?;
        let custom_calls = Arc::<CustomCalls>::default();
        let device = |(id, driver)| Device::new(driver, id, world.locations[id].process, custom_calls.clone());
        let all_devices: Arc<[_]> = drivers.into_iter().enumerate().map(device).collect();
        let devices = all_devices.iter().filter(|device| world.is_local(device.id())).cloned().collect();
        Ok(Self { devices, all_devices, custom_calls, world: world.into(), latest_launches: Arc::default() })
    }

    /// This process's number in its cluster.
    pub fn process(&self) -> usize {
        self.world.process()
    }

    /// The devices of every process, by their ids.
    pub fn all_devices(&self) -> &[Device] {
        &self.all_devices
    }

    pub fn platform(&self) -> Platform {
        self.devices[0].description().target.platform()
    }

    /// The devices of this process: at least one.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Makes `handler` serve the custom calls to `target`, also in executables that are already loaded.
    pub fn register_custom_call(&self, target: impl Into<String>, handler: Arc<dyn CustomCallHandler>) {
        self.custom_calls.write().insert(target.into(), handler);
    }
}
