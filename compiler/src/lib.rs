//! The compile pipeline, its caches, and the xlac command.

pub mod cache;
pub mod check;
pub mod cli;
#[doc(hidden)]
pub mod emulate;
pub mod explain;
#[doc(hidden)]
pub mod verify;

mod attribution;
mod log;
mod options;
mod package;
mod pipeline;
mod progress_bar;
mod stages;
mod weights;
mod workers;

pub use log::log_from_env;
pub use options::Options;
pub use pipeline::{Compilation, Compiler, Dump, Listing, Progress, Stats};
pub use weights::Weights;
pub use xlac_codegen::{Language, Machine};
