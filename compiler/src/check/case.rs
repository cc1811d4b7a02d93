//! One self-checking module.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use xlac_frontend::import::import_function;
use xlac_frontend::module::{Attr, Attributes, Function, Op};
use xlac_frontend::{Module, Program};
use xlac_ir::Literal;
use xlac_runtime::HostHandler;

use super::compare::{Verdict, compare};
use super::feeds::Feeds;

/// Compiles a program that has no parameters, runs it with a handler of its feeds, and gives each output's bytes.
/// Of several devices, the first gives the outputs.
pub type Run<'a> = dyn Fn(&Program, Arc<dyn HostHandler>) -> Result<Vec<Vec<u8>>, String> + Sync + 'a;

/// Where cases run.
pub struct Runner<'a> {
    pub run: &'a Run<'a>,
    /// A case that needs more is skipped.
    pub devices: usize,
}

pub enum Outcome {
    Passed { reordered: bool },
    Failed(String),
    Skipped(&'static str),
}

/// A fault in the compiler fails its case, and the others still run.
pub fn check(name: &str, bytes: Vec<u8>, runner: &Runner) -> Outcome {
    let attempt = || check_module(&xlac_frontend::read(name, bytes).map_err(|errors| errors.to_string())?, runner);
    catch_unwind(AssertUnwindSafe(attempt)).unwrap_or(Err("internal error".into())).unwrap_or_else(Outcome::Failed)
}

fn check_module(module: &Module, &Runner { run, devices }: &Runner) -> Result<Outcome, String> {
    if let Some(reason) = module.all_ops().find_map(reason_to_skip) {
        return Ok(Outcome::Skipped(reason));
    }
    // The reference interpreter's cases often have no `main`.
    let mut functions: Vec<_> = module.entry().map_or_else(|_| module.functions().collect(), |entry| vec![entry]);
    functions.retain(|function| function.body().arguments().len() == 0);
    if functions.is_empty() {
        return Ok(Outcome::Skipped("it needs arguments"));
    }

    let may_reorder = module.all_ops().any(sums);
    let (mut checked, mut reordered) = (false, false);
    for function in functions {
        let (program, checks) = import_function(function, true).map_err(|errors| errors.to_string())?;
        if program.distribution.as_ref().is_some_and(|distribution| distribution.grid.devices() as usize > devices) {
            return Ok(Outcome::Skipped("it needs more devices"));
        }
        let outputs = run(&program, Arc::new(Feeds::new(infeed(module, run)?)))?;
        let literal = |(&value, data): (_, Vec<u8>)| Literal { ty: program.graph.ty(value).clone(), data: data.into() };
        let outputs: Vec<_> = program.graph.results.iter().zip(outputs).map(literal).collect();
        for (check, pair) in checks.iter().zip(outputs[outputs.len() - 2 * checks.len()..].chunks(2)) {
            checked = true;
            match compare(&pair[0], &pair[1], check.tolerance, may_reorder) {
                Verdict::Agree => {}
                Verdict::Reordered => reordered = true,
                Verdict::Differ(how) => return Err(check.failure.clone().with_note(how).to_string()),
            }
        }
    }
    Ok(if checked { Outcome::Passed { reordered } } else { Outcome::Skipped("it ran, but checks nothing") })
}

fn reason_to_skip(op: Op) -> Option<&'static str> {
    match op.name() {
        "interpreter.probe" | "interpreter.print" | "check.expect_serialized_eq" => {
            Some("it tests the reference interpreter's probes or printing")
        }
        _ => None,
    }
}

/// Whether `op` rounds differently for each order of its terms, when they are floats.
fn sums(op: Op) -> bool {
    let rounds = |inner: Op| {
        !["maximum", "minimum", "compare", "select", "and", "or"].iter().any(|name| inner.name().ends_with(name))
    };
    match op.name().split_once('.').unwrap_or_default().1 {
        "dot" | "dot_general" | "ragged_dot" | "einsum" | "convolution" | "fft" | "cholesky" | "triangular_solve" => {
            true
        }
        "reduce" | "reduce_window" | "scan" | "scatter" | "select_and_scatter" => {
            op.regions().any(|region| region.ops().any(rounds))
        }
        _ => false,
    }
}

/// The results of the functions that an `interpreter.run_parallel` names as its infeed.
fn infeed(module: &Module, run: &Run) -> Result<VecDeque<Vec<u8>>, String> {
    let names = module.all_ops().filter_map(|op| op.attr("infeed")?.as_array()).flatten().filter_map(Attr::as_str);
    let evaluate = |function: Function| {
        run(&import_function(function, false).map_err(|errors| errors.to_string())?.0, Arc::new(Feeds::default()))
    };
    let tensors = names.filter_map(|name| module.function(name)).map(evaluate).collect::<Result<Vec<_>, _>>()?;
    Ok(tensors.into_iter().flatten().collect())
}
