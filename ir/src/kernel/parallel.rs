//! A parallel region: a kernel whose blocks each run a whole program of their own.

use super::{BufferId, Kernel};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parallel {
    pub instances: i64,
    /// What each instance does. Its loops swap no buffers. Its buffers may overlap, if no nest uses both.
    pub body: Kernel,
    /// Where each buffer of the body is.
    pub storage: Vec<Storage>,
    pub on_chip_bytes: i64,
}

/// Positions count elements of the body's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// In a buffer of the enclosing kernel, from `start + instance * step`.
    Outer { buffer: BufferId, start: i64, step: i64 },
    /// In the scratch memory of the block.
    OnChip { start: i64 },
    /// The number of the instance, an `I32` that nothing writes.
    Instance,
}
