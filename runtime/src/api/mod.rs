//! The safe API, written once over [`Driver`](crate::driver::Driver).

mod backlog;
mod buffer;
mod client;
mod cluster;
mod device;
mod event;
mod executable;
mod execute;
mod handlers;
mod multi_device;
mod select;
mod transfer;

pub use buffer::{Buffer, ExternalReference, Promise};
pub use client::{Client, ClientOptions, Graphs};
pub use cluster::{Cluster, KeyValueStore};
pub use device::{Device, DeviceDescription, MemoryKind};
pub use event::Event;
pub use executable::{Executable, LoadedExecutable};
pub use execute::{ExecuteOptions, Execution, Profile, Span};
pub(crate) use handlers::CustomCalls;
pub use handlers::{CustomCallFrame, CustomCallHandler, HostHandler};
pub use multi_device::MultiDeviceExecutable;
pub use select::Selection;
