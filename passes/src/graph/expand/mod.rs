//! Chooses the form in which each reducing, scattering, sorting or contracting operation is computed.

mod arg_reduce;
mod convolution;
mod dot;
mod fold;
mod phases;
mod reduce;
mod scatter;
mod sort;
mod window;

pub use reduce::make_reorderable;
pub use window::as_scan;
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Op};

use crate::rewrite::{one, rebuild_nested};

pub fn expand(graph: &Graph, target: &Target) -> Graph {
    let places_read = sort::places_read(graph);
    let rule = |out: &mut Graph, node: &xlac_ir::graph::Node, operands: &[_]| {
        let types = graph.types(&node.results);
        match &node.op {
            Op::Reduce { dims, combiner } => make_reorderable(out, dims, combiner, operands),
            Op::ReduceWindow { window, combiner } => Some(window::expand(out, window, combiner, operands)),
            Op::Scatter(scatter) if types.len() == 1 => scatter::as_select(out, scatter, operands).map(one),
            Op::Sort { dim, order, keep } => {
                let read = node.results.iter().map(|result| places_read[result.index()]).max()?;
                Some(sort::expand(out, *dim, order, (*keep, read), operands))
            }
            Op::Dot(dot) => Some(one(dot::expand(out, dot, [operands[0], operands[1]], types[0].dtype, target))),
            Op::Convolution(windows) => {
                Some(one(convolution::expand(out, windows, [operands[0], operands[1]], &types[0], target)))
            }
            _ => None,
        }
    };
    rebuild_nested(graph, |region| expand(region, target), rule)
}
