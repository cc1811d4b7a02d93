//! What a running plan may call in the host program.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use crate::Result;
use crate::format::{CustomCall, Host};

/// Serves an execution's sends, receives, feeds and callbacks. It may block: it never runs on the caller's thread.
pub trait HostHandler: Send + Sync {
    /// The slices are in host memory, one for each tensor of the command.
    fn call(&self, command: &Host, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()>;
}

pub trait CustomCallHandler: Send + Sync {
    fn call(&self, frame: &CustomCallFrame) -> Result<()>;
}

pub struct CustomCallFrame<'a> {
    pub call: &'a CustomCall,
    /// Device addresses.
    pub operands: &'a [usize],
    pub results: &'a [usize],
    /// On a GPU, the stream that the handler must order its work on.
    pub stream: Option<usize>,
    /// From [`ExecuteOptions`](super::ExecuteOptions).
    pub context: Option<&'a (dyn Any + Send + Sync)>,
    /// The vendor's number for the device.
    pub ordinal: usize,
    /// Gives the address of so many bytes on the device, which last for the call and the work that it puts on `stream`.
    pub scratch: &'a (dyn Fn(u64) -> Result<usize> + Sync),
}

pub(crate) type CustomCalls = parking_lot::RwLock<HashMap<String, Arc<dyn CustomCallHandler>>>;
