//! Partitioning: from a graph of whole tensors with sharding annotations to the graph that each device runs.
//!
//! 1. `rule` describes each operation by *factors*: the ranges of indices that its dimensions share.
//! 2. `propagate` carries the annotated shardings along the factors, and so gives every value a sharding to aim for.
//! 3. `local` rewrites each operation for one device's blocks. `choose` decides how its factors are cut, and `reshard`
//!    brings the operands there. A dimension without a factor is gathered, so every operation stays right.
//! 4. `terms` adds partial sums before they travel, and `combine` lets small collectives travel together.

pub mod collectives;

mod choose;
mod combine;
mod indexing;
mod local;
mod propagate;
mod reshard;
pub(crate) mod rule;
mod terms;

use xlac_ir::graph::{Graph, MeshAxis, Op, Placement, Sharding};

use crate::call_sites::CallSites;
use crate::graph::expand::make_reorderable;
use crate::graph::inline::inline;
use crate::remarks::Remark;
use crate::rewrite::{dce, rebuild_nested};

/// The name of an external call that only asks for its operand's sharding. Its payload is a key for the answer.
pub const REPORT_SHARDING: &str = "xlac.report_sharding";

/// The devices of a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mesh {
    pub devices: u32,
    /// The runs of axes that the program has a name for. A result is cut only by whole ones.
    pub named: Vec<Vec<MeshAxis>>,
}

pub struct Partitioned {
    /// It takes the same parameters, and gives this device's block of each result.
    pub graph: Graph,
    pub results: Vec<Sharding>,
    /// What is gathered, and why.
    pub remarks: Vec<Remark>,
    /// See [`REPORT_SHARDING`].
    pub reported: Vec<(String, Sharding)>,
}

pub fn partition(graph: &Graph, mesh: &Mesh, sites: &mut CallSites) -> Partitioned {
    // Simplifying first would share values between regions that are on their own along different axes.
    let graph = with_reorderable_reductions(&dce(&inline(graph, sites)));
    let shardings = propagate::propagate(&graph);
    let parameters: Vec<_> = graph.parameters().iter().map(|&value| shardings.placement(&graph, value)).collect();
    let results: Vec<_> = graph.results.iter().map(|&value| mesh.nameable(shardings.of(&graph, value))).collect();
    let mut partitioner = local::Partitioner::new(&shardings, mesh.devices);
    let graph = partitioner.graph(&graph, &parameters, &Vec::from_iter(results.iter().cloned().map(Placement::from)));
    let reported = partitioner.reported.into_iter().map(|(key, sharding)| (key, mesh.nameable(&sharding))).collect();
    Partitioned { graph, results, remarks: partitioner.remarks, reported }
}

/// Devices reduce their blocks in no order, and each starts from the initial value.
fn with_reorderable_reductions(graph: &Graph) -> Graph {
    rebuild_nested(graph, with_reorderable_reductions, |out, node, operands| match &node.op {
        Op::Reduce { dims, combiner } => make_reorderable(out, dims, combiner, operands),
        _ => None,
    })
}

impl Mesh {
    /// As much of `sharding` as can be spelled in the program's own names.
    fn nameable(&self, sharding: &Sharding) -> Sharding {
        let trim = |axes: &Vec<MeshAxis>| {
            let mut length = 0;
            while let Some(run) = self.named.iter().find(|run| !run.is_empty() && axes[length..].starts_with(run)) {
                length += run.len();
            }
            axes[..length].to_vec()
        };
        Sharding(sharding.0.iter().map(trim).collect())
    }
}
