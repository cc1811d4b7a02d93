//! `PJRT_TopologyDescription` and `PJRT_DeviceDescription`: devices that need not be in this machine.

use std::borrow::Cow;

use prost::Message;
use xlac_runtime::format::{Platform, Target};
use xlac_runtime::{self as runtime, ClientOptions, Result};

use crate::abi::named_value::NamedValue;
use crate::abi::{Ptr, Serialized};
use crate::client::PLATFORM;
use crate::error::{ensure, error};

/// One kind of device, in one process.
#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub target: Target,
    /// Zero if it is not known.
    #[prost(uint32, tag = "3")]
    pub cores: u32,
    #[prost(int32, tag = "4")]
    pub process: i32,
}

impl From<&runtime::Device> for Model {
    fn from(device: &runtime::Device) -> Self {
        let runtime::DeviceDescription { name, target, cores, .. } = device.description().clone();
        Self { name, target, cores, process: device.process() as i32 }
    }
}

pub struct Description {
    pub id: i32,
    pub model: Model,
    pub text: String,
    pub attributes: Vec<NamedValue>,
    /// An attribute points into it.
    _compute_capability: Option<String>,
}

impl Description {
    pub fn new(id: i32, model: &Model) -> Self {
        let model = model.clone();
        let mut attributes = vec![
            NamedValue::text("backend", model.target.platform().name()),
            NamedValue::text("architecture", &model.target.architecture),
            NamedValue::integer("core_count", model.cores.into()),
        ];
        let capability = compute_capability(&model.target.architecture);
        attributes.extend(capability.iter().map(|text| NamedValue::text("compute_capability", text)));
        Self { id, model, text: format!("XlacDevice(id={id})"), attributes, _compute_capability: capability }
    }

    pub fn kind(&self) -> &str {
        &self.model.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn attributes(&self) -> (usize, Ptr<NamedValue>) {
        (self.attributes.len(), Ptr(self.attributes.as_ptr()))
    }
}

/// `9.0` for `sm_90` or `sm_90a`, and nothing for other makers' architectures.
fn compute_capability(architecture: &str) -> Option<String> {
    let number: u32 = architecture.strip_prefix("sm_")?.trim_end_matches('a').parse().ok()?;
    Some(format!("{}.{}", number / 10, number % 10))
}

pub struct Topology {
    pub version: String,
    /// At least one.
    descriptions: Vec<Description>,
    description_list: Vec<Ptr<Description>>,
}

/// XLA's `PjRtTopologyDescriptionProto`, with the devices in its `Any`.
#[derive(Message)]
struct TopologyProto {
    #[prost(string, tag = "2")]
    platform: String,
    #[prost(string, tag = "3")]
    version: String,
    #[prost(message, required, tag = "9")]
    details: Details,
}

#[derive(Message)]
struct Details {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(message, required, tag = "2")]
    devices: Devices,
}

#[derive(Message)]
struct Devices {
    #[prost(message, repeated, tag = "1")]
    models: Vec<Model>,
}

impl Topology {
    fn new(models: &[Model]) -> Self {
        let descriptions: Vec<_> = (0..).zip(models).map(|(id, model)| Description::new(id, model)).collect();
        let description_list = descriptions.iter().map(|description| Ptr(description)).collect();
        let mut version = format!("xlac {} on {}", env!("CARGO_PKG_VERSION"), models[0].target);
        if models[0].target.platform() == Platform::Cuda {
            // XLA's ends with the CUDA version that it needs, and programs parse that. This one is driver 535's.
            version += ", cuda 12020";
        }
        Self { version, descriptions, description_list }
    }

    pub fn of(devices: &[runtime::Device]) -> Self {
        Self::new(&devices.iter().map(Model::from).collect::<Vec<_>>())
    }

    pub fn model(&self) -> &Model {
        &self.descriptions[0].model
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn descriptions(&self) -> &[Ptr<Description>] {
        &self.description_list
    }

    pub fn serialize(&self) -> Serialized {
        let devices = Devices { models: self.descriptions.iter().map(|device| device.model.clone()).collect() };
        let details = Details { type_url: "type.googleapis.com/xlac.Devices".into(), devices };
        Serialized(TopologyProto { platform: PLATFORM.into(), version: self.version.clone(), details }.encode_to_vec())
    }

    pub fn fingerprint(&self) -> u64 {
        let hash = blake3::hash(&self.serialize().0);
        u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

/// The name is `cpu`, a GPU's such as `sm_90`, or empty for the devices that a client would have.
pub fn create(name: Cow<str>, _options: &[NamedValue]) -> Result<Box<Topology>> {
    let mut options = ClientOptions::from_env()?;
    if compute_capability(&name).is_some() {
        let model =
            Model { name: format!("NVIDIA {name}"), target: Target::new(Platform::Cuda, name), cores: 0, process: 0 };
        return Ok(Box::new(Topology::new(&[model])));
    } else if name == "cpu" {
        options.platform = Some(Platform::Cpu);
    } else {
        ensure!(name.is_empty(), InvalidArgument, "unknown topology `{name}`: use `cpu`, or a GPU such as `sm_90`");
    }
    Ok(Box::new(Topology::of(runtime::Client::new(options)?.devices())))
}

pub fn deserialize(bytes: &[u8]) -> Result<Box<Topology>> {
    let proto = TopologyProto::decode(bytes).map_err(|why| error!(InvalidArgument, "not a topology: {why}"))?;
    let models = proto.details.devices.models;
    ensure!(proto.platform == PLATFORM && !models.is_empty(), InvalidArgument, "not a topology of xlac");
    Ok(Box::new(Topology::new(&models)))
}
