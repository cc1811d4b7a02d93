//! The MemoryDescriptions extension. Without it, a device that is only compiled for would have no host memory.

use xlac_runtime::MemoryKind;

use crate::abi::Ptr;
use crate::device::{MEMORY_KINDS, kind_name};

/// A `PJRT_MemoryDescription` is a kind of memory.
static DESCRIPTIONS: [Ptr<MemoryKind>; 2] = [Ptr(&MEMORY_KINDS[0]), Ptr(&MEMORY_KINDS[1])];

/// Those of any device, and the place of the default one.
pub fn descriptions(_: Ptr) -> (&'static [Ptr<MemoryKind>], usize) {
    (&DESCRIPTIONS, 0)
}

pub fn kind(description: &MemoryKind) -> (&'static str, i32) {
    (kind_name(*description), *description as i32)
}
