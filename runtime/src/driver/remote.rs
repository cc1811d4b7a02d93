//! A device of another process, which can be described and named but not used.

use std::sync::Arc;

use super::{Driver, Runner};
use crate::allocator::Allocator;
use crate::error::error;
use crate::format::Pjx;
use crate::{DeviceDescription, Error, MemoryKind, Result};

pub struct RemoteDevice(pub DeviceDescription);

fn refusal() -> Error {
    error!(InvalidArgument, "the device belongs to another process")
}

impl Driver for RemoteDevice {
    fn description(&self) -> &DeviceDescription {
        &self.0
    }

    fn allocate(&self, _: MemoryKind, _: u64) -> Result<Option<usize>> {
        Err(refusal())
    }

    unsafe fn release(&self, _: MemoryKind, _: usize, _: u64) {}

    fn load(&self, _: &Pjx, _: &[usize], _: &Arc<Allocator>) -> Result<Vec<Box<dyn Runner>>> {
        Err(refusal())
    }
}
