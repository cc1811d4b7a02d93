//! The stages of a compilation as plain functions: import, the passes, and code generation. They know of no cache.

pub mod code;
mod partition;
mod plan;

use bytes::Bytes;
pub use code::{KernelCode, LaunchCode};
pub use plan::{Planned, distinct_kernels};
use xlac_frontend::Program;
use xlac_frontend::diagnostics::Diagnostics;

use crate::Options;

/// Reads a module, and gives a program for each of its specialisations. `name` is for diagnostics.
pub fn import(name: &str, source: Bytes, options: &Options) -> Result<Vec<Program>, Diagnostics> {
    let mut module = xlac_frontend::read(name, source)?;
    options.devices.inspect(|grid| module.set_devices(grid.replicas, grid.partitions));
    // With an entry for every argument, `--shapes` gives the platform index too.
    let count = module.entry()?.body().arguments().len();
    if options.shapes.first().is_none_or(|shapes| shapes.len() != count) {
        module = xlac_frontend::select_platform(module, options.platform_names())?;
    }
    if options.shapes.is_empty() {
        return Ok(vec![xlac_frontend::import(&module)?]);
    }
    let specialised = |arguments: &Vec<_>| xlac_frontend::import(&xlac_frontend::specialize(&module, arguments)?);
    options.shapes.iter().map(specialised).collect()
}
