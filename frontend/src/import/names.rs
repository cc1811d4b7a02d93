//! The names of the entry function's arguments and results, which input files are matched against.

use rustc_hash::FxHashMap;

use super::types::leaves;
use crate::module::{Attr, Function, Value};

/// One for each parameter and each output of a [`Signature`](super::Signature), and empty where the module has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Names {
    pub parameters: Vec<String>,
    pub outputs: Vec<String>,
}

impl Names {
    pub fn of(function: Function) -> Self {
        let result_name =
            |index| function.result_attr(index, "jax.result_info").and_then(Attr::as_str).unwrap_or_default();
        let (arguments, results) = (function.body().arguments(), function.body().results());
        Self {
            parameters: arguments
                .zip(argument_names(function))
                .flat_map(|(value, name)| of_leaves(value, &name))
                .collect(),
            outputs: results.enumerate().flat_map(|(index, value)| of_leaves(value, result_name(index))).collect(),
        }
    }
}

/// The name of each argument, or an empty string.
///
/// A JAX export with symbolic shapes or effects wraps its function in a `main` whose own arguments have no names.
pub fn argument_names(function: Function) -> Vec<String> {
    let mut wrapped = FxHashMap::default();
    for call in function.body().ops() {
        let Some(callee) = call.callees().find(|callee| callee.name().starts_with("_wrapped_jax_export_main")) else {
            continue;
        };
        for (index, operand) in call.operands().enumerate() {
            let converted = operand.definition().filter(|op| op.name() == "stablehlo.convert");
            wrapped.insert(converted.map_or(operand, |op| op.operand(0)).id, (callee, index));
        }
    }
    let name = |(index, argument): (usize, Value)| {
        let inner = || wrapped.get(&argument.id).and_then(|&(callee, index)| own_name(callee, index));
        own_name(function, index).or_else(inner).unwrap_or_default().to_owned()
    };
    function.body().arguments().enumerate().map(name).collect()
}

fn own_name(function: Function<'_>, index: usize) -> Option<&str> {
    let attribute = |name| function.argument_attr(index, name).and_then(Attr::as_str).filter(|name| !name.is_empty());
    ["jax.arg_info", "jax.global_constant"]
        .into_iter()
        .find_map(attribute)
        .or_else(|| function.body().arguments().nth(index)?.name())
}

/// The members of a tuple are `name[0]`, `name[1]` and so on.
fn of_leaves(value: Value, name: &str) -> Vec<String> {
    match leaves(value.ty()).len() {
        count if count == 1 || name.is_empty() => vec![name.into(); count],
        count => (0..count).map(|leaf| format!("{name}[{leaf}]")).collect(),
    }
}
