//! From a checked [`Module`] of static shapes to a [`Graph`].
//!
//! The graph knows only real tensors. A complex value becomes two of them, a tuple its members, a quantized tensor
//! its stored integers, and a token none: effects keep their order by themselves.

mod batch_norm;
mod bitcast;
mod builder;
mod checks;
mod collective;
mod constant;
mod contraction;
mod control;
mod custom_call;
mod dispatch;
mod einsum;
mod elementwise;
mod external;
mod ffi;
mod indexing;
mod linalg;
mod math;
mod mesh;
mod movement;
mod names;
mod parallel;
mod precision;
mod quantized;
mod ragged_dot;
mod random;
mod reduction;
mod scalar_fn;
mod scan;
mod sharding;
mod signature;
mod size;
mod small_matrices;
mod sort;
mod types;

use std::sync::Arc;

use xlac_ir::graph::Graph;
use xlac_runtime::format::Shape;

use self::builder::{Builder, Context};
pub use self::checks::{Check, Tolerance};
pub use self::external::command;
pub use self::names::{Names, argument_names};
pub use self::sharding::Distribution;
pub use self::signature::{Donation, Output, Parameter, Signature};
pub use self::types::element_type;
pub(crate) use self::types::leaves;
use super::module::{Function, Module};
use crate::diagnostics::{Diagnostic, Diagnostics, Location};

type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// A module's entry function.
///
/// The graph has a parameter and a result for each of the signature's. A complex one has a last dimension of 2, and a
/// token is an empty `Bool` tensor.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub graph: Graph,
    pub signature: Signature,
    /// Indexed by [`xlac_ir::graph::Origin`]. The first is the function itself.
    pub origins: Vec<SourceOp>,
    /// If it has several devices.
    pub distribution: Option<Distribution>,
}

/// The StableHLO op that a node came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceOp {
    pub name: Arc<str>,
    pub location: Location,
}

/// Imports the entry function. `check` ops are left out.
pub fn import(module: &Module) -> Result<Program, Diagnostics> {
    Ok(import_function(module.entry()?, false)?.0)
}

/// Imports `function` as if it were the entry. When `checking`, the two values that each check compares are added to
/// the outputs, in the order of the checks.
pub fn import_function(function: Function, checking: bool) -> Result<(Program, Vec<Check>), Diagnostics> {
    let mut context = Context::new(checking, Distribution::read(function.op)?);
    let mut builder = Builder::new(&mut context, function.op);
    builder.checks = Some(Vec::new());
    let signature = builder.entry(function);
    let Builder { mut graph, checks, .. } = builder;
    let signature = signature.map_err(|error| context.errors.push(error)).ok();
    let Some(mut signature) = signature.filter(|_| context.errors.is_empty()) else {
        return Err(Diagnostics(context.errors));
    };
    if let Some((origin, excess)) = size::first_excess(&graph) {
        let SourceOp { name, location } = &context.origins[origin.index()];
        return Err(Diagnostic::new(format!("`{name}`: {excess}"))
            .at(&function.op.module.source, location.clone())
            .into());
    }
    let (checks, compared): (Vec<_>, Vec<_>) = checks.into_iter().flatten().unzip();
    for value in compared.into_iter().flatten() {
        let ty = graph.ty(value);
        let shape = Shape::new(types::element_type(ty.dtype, 1), ty.dims.to_vec());
        signature.outputs.push(Output { shape, on_host: false });
        graph.results.push(value);
    }
    let name = function.op.module.name().unwrap_or(function.name()).into();
    Ok((Program { name, graph, signature, origins: context.origins, distribution: context.distribution }, checks))
}
