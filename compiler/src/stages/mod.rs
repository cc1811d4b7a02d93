//! The stages of a compilation as plain functions: import, the passes, and code generation. They know of no cache.

pub mod code;
mod partition;
mod plan;

use bytes::Bytes;
pub use code::{KernelCode, LaunchCode};
pub use partition::PARTITION;
pub use plan::{Planned, distinct_kernels};
use rustc_hash::FxHashMap;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_frontend::{Argument, Program};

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
    if let Some(fft) = module.all_ops().find(|op| op.name() == "stablehlo.fft" && !options.target().fft_library) {
        return Err(fft.error(format!("{} has no FFTs", options.machine)).into());
    }
    if options.shapes.is_empty() {
        return Ok(vec![xlac_frontend::import(&module)?]);
    }
    let specialised = |arguments: &Vec<_>| xlac_frontend::import(&xlac_frontend::specialize(&module, arguments)?);
    let programs = options.shapes.iter().map(specialised).collect::<Result<Vec<_>, _>>()?;
    // The runtime picks a specialisation by the types of its arguments alone.
    let mut by_types = FxHashMap::default();
    for (program, arguments) in programs.iter().zip(&options.shapes) {
        let types = Vec::from_iter(program.signature.parameters.iter().map(|parameter| &parameter.shape));
        let values =
            Vec::from_iter(arguments.iter().enumerate().filter(|(_, given)| matches!(given, Argument::Value(_))));
        if *by_types.entry(types).or_insert_with(|| values.clone()) != values {
            return Err(Diagnostic::new(
                "two --shapes differ only in an integer's value, so one could never be chosen",
            )
            .with_note("compile a separate .pjx for each value")
            .into());
        }
    }
    Ok(programs)
}
