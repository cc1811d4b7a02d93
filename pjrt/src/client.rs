//! The plugin's attributes, and `PJRT_Client`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use xlac_runtime::format::Platform;
use xlac_runtime::{self as runtime, ClientOptions, Cluster, Result};

use crate::abi::named_value::NamedValue;
use crate::abi::{Out, Ptr};
use crate::device::{Device, Memory};
use crate::error::{ensure, error};
use crate::key_value::Callbacks;
use crate::topology::Topology;

pub const PLATFORM: &str = "xlac";

pub fn plugin_attributes() -> &'static [NamedValue] {
    static ATTRIBUTES: [NamedValue; 3] = [
        NamedValue::integer("xla_version", 2),
        NamedValue::integers("stablehlo_current_version", &[1, 24, 0]),
        NamedValue::integers("stablehlo_minimum_version", &[0, 9, 0]),
    ];
    &ATTRIBUTES
}

pub struct Client {
    pub runtime: runtime::Client,
    /// Those of every process.
    pub devices: Vec<Arc<Device>>,
    device_list: Vec<Ptr<Device>>,
    own_device_list: Vec<Ptr<Device>>,
    memory_list: Vec<Ptr<Memory>>,
    pub topology: Topology,
}

impl Client {
    pub fn new(options: ClientOptions) -> Result<Self> {
        let runtime = runtime::Client::new(options)?;
        let topology = Topology::of(runtime.all_devices());
        let device = |device: &runtime::Device| Device::new(device, device.process() == runtime.process());
        let devices: Vec<_> = runtime.all_devices().iter().map(device).collect();
        let own = || devices.iter().filter(|device| device.is_addressable);
        let device_list = devices.iter().map(|device| Ptr(Arc::as_ptr(device))).collect();
        let own_device_list = own().map(|device| Ptr(Arc::as_ptr(device))).collect();
        let memory_list = own().flat_map(|device| &device.memories).map(|memory| Ptr(memory)).collect();
        Ok(Self { runtime, devices, device_list, own_device_list, memory_list, topology })
    }

    pub fn device(&self, id: i64) -> Result<&Arc<Device>> {
        let device = usize::try_from(id).ok().and_then(|index| self.devices.get(index));
        device.ok_or_else(|| error!(InvalidArgument, "there is no device {id}: there are {}", self.devices.len()))
    }
}

pub fn create(named: &[NamedValue], store: Callbacks, client: Out<Box<Client>>) -> Result<()> {
    let mut options = ClientOptions::from_env()?;
    let (mut process, mut processes) = (0, 1);
    for option in named {
        match (&*option.name(), option.as_bytes(), option.as_integer()) {
            ("device", Some(b"cpu"), _) => options.platform = Some(Platform::Cpu),
            ("device", Some(b"cuda"), _) => options.platform = Some(Platform::Cuda),
            ("library_path", Some(folders), _) => {
                std::env::split_paths(OsStr::from_bytes(folders)).for_each(runtime::add_library_folder);
            }
            ("visible_devices", ..) if let Some(cards) = option.as_integers() => {
                options.visible_cards = Some(cards.iter().map(|&card| card as usize).collect());
            }
            ("cpu_devices", _, Some(count @ 1..=4096)) => options.cpu_devices = count as _,
            ("node_id", _, Some(number @ 0..)) => process = number as usize,
            ("num_nodes", _, Some(count @ 1..)) => processes = count as usize,
            (name @ ("device" | "library_path" | "visible_devices" | "cpu_devices" | "node_id" | "num_nodes"), ..) => {
                return Err(error!(InvalidArgument, "bad value for `{name}`"));
            }
            // Frameworks hand the same options to all of their plugins.
            _ => {}
        }
    }
    options.cluster = (processes > 1).then(|| Cluster { process, processes, store: Arc::new(store) });
    client.set(Box::new(Client::new(options)?));
    Ok(())
}

pub fn platform_version(client: &Client) -> &str {
    &client.topology.version
}

pub fn devices(client: &Client) -> &[Ptr<Device>] {
    &client.device_list
}

pub fn own_devices(client: &Client) -> &[Ptr<Device>] {
    &client.own_device_list
}

pub fn own_device(client: &Client, ordinal: i32) -> Result<&Device> {
    let device = client.runtime.devices().iter().find(|device| device.description().ordinal as i32 == ordinal);
    let device = device.ok_or_else(|| error!(InvalidArgument, "this process has no device {ordinal}"))?;
    Ok(&client.devices[device.id()])
}

pub fn memories(client: &Client) -> &[Ptr<Memory>] {
    &client.memory_list
}

pub fn device(client: &Client, id: i32) -> Result<&Device> {
    Ok(client.device(id.into())?)
}

pub fn topology(client: &Client) -> &Topology {
    &client.topology
}

pub fn default_assignment(client: &Client, replicas: i32, partitions: i32, size: usize, to: Ptr<i32>) -> Result<()> {
    let count = i64::from(replicas) * i64::from(partitions);
    ensure!(replicas > 0 && partitions > 0, InvalidArgument, "the counts of replicas and partitions must be positive");
    client.device(count - 1)?;
    ensure!(count as usize <= size && !to.0.is_null(), InvalidArgument, "the assignment needs {count} entries");
    for id in 0..count as usize {
        // SAFETY: the caller's array has `size` entries.
        unsafe { to.to::<i32>().add(id).write(id as i32) };
    }
    Ok(())
}
