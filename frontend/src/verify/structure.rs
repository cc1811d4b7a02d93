//! The shape of a module: functions at the top, regions that end in a return, and calls that do not recurse.

use rustc_hash::FxHashMap;

use super::shapes::{expect_region, expect_types};
use super::{Inferred, Result};
use crate::diagnostics::Diagnostic;
use crate::limits;
use crate::module::{Attr, Attributes, Module, Op, OpId, Type};

fn is_terminator(op: Op<'_>) -> bool {
    matches!(op.name(), "func.return" | "stablehlo.return" | "sdy.return")
}

pub fn check_top_level(module: &Module) -> impl Iterator<Item = Diagnostic> {
    let misplaced = module.body().filter(|op| op.attr("sym_name").is_none() || op.results().len() > 0);
    misplaced.map(|op| op.error("must be inside a function"))
}

pub fn check_regions(op: Op<'_>) -> Result<()> {
    for region in op.regions() {
        let ends = region.terminator().map_or(op.name() == "func.func", is_terminator);
        require!(op, ends, "each of its regions must end in a return");
        for inner in region.ops() {
            require!(inner, !is_terminator(inner), "must be the last op of its region");
            require!(inner, inner.name() != "func.func", "must be at the top level of the module");
        }
    }
    Ok(())
}

pub fn function(op: Op<'_>) -> Inferred {
    let name = op.string("sym_name")?;
    let types = |list: &str| {
        let as_types =
            |attr: &Attr| attr.as_array()?.iter().map(|ty| ty.as_type().cloned()).collect::<Option<Vec<Type>>>();
        op.fields("function_type")?.typed(list, "a list of types", as_types)
    };
    let (inputs, results, body) = (types("inputs")?, types("results")?, op.region(0));
    if let Some(terminator) = body.terminator() {
        expect_types(terminator, &format!("`{name}` must return"), body.results(), &results)?;
        expect_region(op, "the body", body, &inputs, &results)?;
    }
    Ok(Vec::new())
}

/// The ops that running `op` leads to: those of its regions, and the functions that it calls.
fn successors(op: Op<'_>) -> Vec<Op<'_>> {
    op.regions().flat_map(|region| region.ops()).chain(op.callees().map(|callee| callee.op)).collect()
}

/// Later stages recurse through calls and regions, so the two together must not nest without bound.
pub fn check_calls(module: &Module) -> Result<()> {
    let mut heights = FxHashMap::default();
    module.functions().try_for_each(|function| height(function.op, 0, &mut heights).map(drop))
}

/// How deep regions and calls nest below `op`. `heights` holds `None` for the ops on the way here.
fn height(op: Op<'_>, depth: usize, heights: &mut FxHashMap<OpId, Option<usize>>) -> Result<usize> {
    let too_deep =
        || op.error(format!("calls and regions nest deeper than {} levels, which is the limit", limits::CALLS));
    let below = match heights.get(&op.id) {
        Some(Some(known)) => *known,
        Some(None) => {
            return Err(op.error(format!("`{}` calls itself, which StableHLO cannot run", op.string("sym_name")?)));
        }
        None if depth > limits::CALLS => return Err(too_deep()),
        None => {
            let successors = successors(op);
            if successors.is_empty() {
                return Ok(0);
            }
            heights.insert(op.id, None);
            // A call and the function that it enters are one level.
            let step = usize::from(op.regions().len() > 0);
            let mut below = 0;
            for next in successors {
                below = below.max(step + height(next, depth + step, heights)?);
            }
            heights.insert(op.id, Some(below));
            below
        }
    };
    if depth + below > limits::CALLS { Err(too_deep()) } else { Ok(below) }
}
