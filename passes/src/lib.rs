//! From a graph to fused kernels and a plan of buffers, as plain functions.
//!
//! Lowering recurses over the nodes of one kernel, so call [`plan`] on a thread with a large stack.

pub mod partition;
pub mod plan;

mod accumulate;
mod attention;
mod dag;
mod deterministic;
mod expand;
mod fma;
mod fuse;
mod induction;
mod inline;
mod layout;
mod library;
mod loop_products;
mod opaque;
mod prune;
mod rewrite;
mod simplify;
mod split_reductions;
mod stacking;
mod strides;
mod unshare;

pub use expand::as_scan;
use plan::{Plan, Planner};
use simplify::{Constants, simplify};
use xlac_ir::graph::Graph;
use xlac_ir::{Execution, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without this, kernels compute everything, even from constants.
    pub fold_constants: bool,
    /// Whether f32 products of default precision may round their operands to TF32.
    pub tf32: bool,
    /// Whether colliding updates of a scatter must be applied in one order.
    pub deterministic: bool,
    /// Whether commands keep their [`plan::Meaning`].
    pub meanings: bool,
}

/// Compiles `graph`. Each of `donated` is a result and the parameter whose buffer it takes.
pub fn plan(graph: &Graph, donated: &[(usize, usize)], options: &Options) -> Plan {
    let mut planner = Planner::new(options);
    planner.routine(&optimize(&inline::inline(graph), options), donated);
    planner.finish()
}

/// The graph-to-graph passes, on a graph whose calls have been inlined as far as they will be.
fn optimize(graph: &Graph, options: &Options) -> Graph {
    let Options { target, fold_constants, .. } = options;
    let constants = if *fold_constants { Constants::Fold } else { Constants::Opaque };
    let graph =
        if *fold_constants { simplify(graph, constants) } else { simplify(&opaque::hide_constants(graph), constants) };
    let graph = attention::find(&graph, target, options.tf32).map_or(graph, |fused| simplify(&fused, constants));
    // A CPU's schedules give each element's updates to one thread.
    let graph =
        if options.deterministic && target.has_threads() { deterministic::order_scatters(&graph) } else { graph };
    let graph = accumulate::widen_scatters(&graph, target);
    let graph = loop_products::hoist(&graph).map_or(graph, |hoisted| simplify(&hoisted, constants));
    let graph = expand::expand(&graph, target);
    let mut graph = split_reductions::split(&layout::assign(&graph, constants));
    if target.matrix_library {
        let prepared = library::prepare(&library::turn_loop_weights(&graph), target, options.tf32);
        graph = library::attach(&simplify(&prepared, constants), target);
    }
    let graph = simplify(&graph, constants);
    // No call on strips rounds a product and a sum only once.
    unshare::unshare_splats(&if target.execution == Execution::Npu { graph } else { fma::contract(&graph) })
}
