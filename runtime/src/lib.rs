//! Loads and runs `.pjx` executables. This crate knows nothing of how they are compiled.
//!
//! [`Client`], [`Device`], [`Buffer`], [`Event`], [`Executable`] and [`LoadedExecutable`] have the shape of PJRT's
//! types. They are handles: cheap to clone, and usable from any thread.

mod allocator;
mod api;
pub mod cli;
mod collective;
mod driver;
mod error;
#[doc(hidden)]
pub mod files;
mod fork;
pub mod format;
mod libraries;
mod queue;
mod strided;
pub mod tensor_file;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod toolchain;

pub use allocator::MemoryUsage;
pub use api::*;
pub use error::{Error, ErrorCode, Result};
pub use libraries::{add_library_folder, find_library};
