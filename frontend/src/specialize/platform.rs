//! A JAX export for several platforms takes the index of one as its first argument, and branches on it.

use rustc_hash::FxHashSet;

use super::{Argument, specialize};
use crate::diagnostics::Diagnostics;
use crate::module::{Attr, Dense, Function, Module, Region, Value};

/// Fixes the platform index to that of the first of `wanted` that the export has, and removes the argument.
/// Any other module comes back as it is.
pub fn select_platform(mut module: Module, wanted: &[&str]) -> Result<Module, Diagnostics> {
    let entry = module.entry()?;
    let is_index = entry.argument_attr(0, "jax.global_constant").and_then(Attr::as_str) == Some("_platform_index");
    let Some(argument) = entry.body().arguments().next().filter(|_| is_index) else { return Ok(module) };
    let index = wanted.iter().find_map(|wanted| module.platforms.iter().position(|platform| platform == wanted));
    if index.is_none() && is_read(argument, entry.body()) {
        return Err(undecided(entry, wanted));
    }
    let (function, is_static) = (entry.op.id, entry.body().arguments().all(|argument| argument.ty().is_static()));
    let rest = vec![Argument::Declared; entry.body().arguments().len() - 1];
    let index = Dense::from_ints(argument.ty(), &[index.unwrap_or(0) as i64]).map_err(|why| entry.op.error(why))?;
    module.fix_arguments(function, vec![(0, index)]);
    // Specialising drops the other platforms' branches, which may hold calls that only those platforms have.
    let specialized = if is_static { Some(specialize(&module, &rest)?) } else { None };
    Ok(specialized.filter(|specialized| specialized.dynamic.is_none()).unwrap_or(module))
}

/// Whether `body` does more with `value` than hand it to functions that ignore it.
fn is_read(value: Value, body: Region) -> bool {
    let (mut pending, mut seen) = (vec![(body, value.id)], FxHashSet::default());
    while let Some((region, id)) = pending.pop() {
        for op in region.ops().chain(region.terminator()) {
            pending.extend(op.regions().map(|inner| (inner, id)));
            for (position, _) in op.operands().enumerate().filter(|(_, operand)| operand.id == id) {
                let Ok(callee) = op.callee("callee").map(Function::body) else { return true };
                let argument = callee.arguments().nth(position).filter(|argument| seen.insert(argument.id));
                pending.extend(argument.map(|argument| (callee, argument.id)));
            }
        }
    }
    false
}

fn undecided(entry: Function, wanted: &[&str]) -> Diagnostics {
    let (platforms, own) = (&entry.op.module.platforms, wanted[wanted.len() - 1]);
    let (cause, remedy) = if platforms.is_empty() {
        (
            "the module is an export for several platforms, and does not say which they are".to_owned(),
            "give xlac the bytes of `Exported.serialize()`, which lists them".to_owned(),
        )
    } else {
        (
            format!("the export is for the platforms {platforms:?}, and the target needs {own:?}"),
            format!("export it again with {own:?} among its `platforms`, or choose another --target"),
        )
    };
    let by_hand = "or give the platform index yourself, as the first entry of --shapes, as in `--shapes 0,_,_`";
    entry.op.error(cause).with_note(remedy).with_note(by_hand).into()
}
