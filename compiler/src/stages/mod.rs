//! The stages of a compilation as plain functions: import, the passes, and code generation. They know of no cache.

pub mod code;
mod partition;
mod plan;

use bytes::Bytes;
pub use code::{KernelCode, LaunchCode};
pub use partition::PARTITION;
pub use plan::{Planned, distinct_kernels};
use rustc_hash::{FxHashMap, FxHashSet};
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_frontend::module::Type;
use xlac_frontend::{Argument, Module, Program, Specialization};

use crate::Options;
use crate::workers::map_within_query;

/// Reads a module, and binds what `options` says of its platform, devices and weights.
pub fn read(name: &str, source: Bytes, options: &Options) -> Result<Module, Diagnostics> {
    let mut module = xlac_frontend::read(name, source)?;
    options.devices.inspect(|grid| module.set_devices(grid.replicas, grid.partitions));
    match &options.weights {
        Some(weights) => xlac_frontend::bind_weights(module, weights.files()),
        None => Ok(module),
    }
}

/// Reads a module, and gives a program for each of its specialisations. `name` is for diagnostics.
pub fn import(name: &str, source: Bytes, options: &Options) -> Result<Vec<Program>, Diagnostics> {
    let mut module = read(name, source, options)?;
    // With an entry for every argument, `--shapes` gives the platform index too.
    let count = module.entry()?.body().arguments().len();
    if options.shapes.first().is_none_or(|shapes| shapes.len() != count) {
        module = xlac_frontend::select_platform(module, options.platform_names())?;
    }
    if let Some(fft) = module.all_ops().find(|op| op.name() == "stablehlo.fft" && !options.target().fft_library) {
        return Err(fft.error(format!("{} has no FFTs", options.machine)).into());
    }
    let body = module.entry()?.body();
    let is_static = || body.arguments().chain(body.results()).all(|value| value.ty().is_static());
    let is_bounded = |ty: &Type| ty.is_static() || ty.as_tensor().is_some_and(|tensor| !tensor.bounds.is_empty());
    let needs_no_shapes = body.arguments().all(|argument| is_bounded(argument.ty()));
    let shapes = match &options.shapes[..] {
        [] if is_static() || !needs_no_shapes => return Ok(vec![xlac_frontend::import(&module)?]),
        [] => &[Vec::new()],
        shapes => shapes,
    };
    let mut groups =
        shapes.iter().map(|arguments| buckets(&module, arguments, options)).collect::<Result<Vec<_>, _>>()?;
    // The runtime picks a specialisation by the types of its arguments alone.
    let mut by_types = FxHashMap::default();
    for (program, arguments) in groups.iter().filter_map(|group| group.last()).zip(shapes) {
        let types = Vec::from_iter(program.signature.parameters.iter().map(|parameter| &parameter.shape));
        let values = arguments.iter().enumerate().filter(|(_, given)| matches!(given.unnamed(), Argument::Value(_)));
        let values =
            FxHashSet::from_iter(values.map(|(position, given)| ((!given.is_named()).then_some(position), given)));
        if *by_types.entry((types, &program.signature.dynamic)).or_insert_with(|| values.clone()) != values {
            return Err(Diagnostic::new(
                "two --shapes differ only in an integer's value, so one could never be chosen",
            )
            .with_note("compile a separate .pjx for each value")
            .into());
        }
    }
    // It takes the first that fits, and fixed shapes are faster than ranges.
    groups.sort_by_key(|group| group.iter().any(|program| program.signature.dynamic.is_some()));
    Ok(groups.into_iter().flatten().collect())
}

/// The programs of one `--shapes`. The last is for the bounds, and any others are for smaller capacities.
fn buckets(module: &Module, arguments: &[Argument], options: &Options) -> Result<Vec<Program>, Diagnostics> {
    let specialization = Specialization::new(module, arguments)?;
    let import = |capacities: &Vec<i64>| xlac_frontend::import(&specialization.module(capacities)?);
    let (widest, mut smaller) = (import(&specialization.bounds())?, specialization.buckets(options.buckets));
    if widest.signature.dynamic.is_some() && widest.distribution.is_some() {
        return Err(Diagnostic::new("a program for several devices cannot have dynamic sizes").into());
    }
    smaller.pop();
    // The module may refuse all the sizes of a small bucket. A larger one then says why, when it is called with them.
    let mut programs: Vec<_> = map_within_query(&smaller, import).into_iter().flatten().collect();
    programs.iter_mut().for_each(|program| program.signature.is_bucket = true);
    programs.push(widest);
    Ok(programs)
}
