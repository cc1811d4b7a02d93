//! From a fused kernel to code. [`Stage`] lists the steps, and each has a folder.

pub mod emulate;

mod emit;
mod error;
mod legalize;
mod machine;
mod pipeline;
mod schedule;

pub use emit::ptx::short_integers::widen_short_integers;
pub use emit::{Code, Language};
pub use error::Error;
pub use machine::{Amd, Cpu, Machine};
pub use pipeline::{Stage, compile, dump_after, legalize, listing, lower, schedule};
pub use schedule::{Schedule, alternatives};
