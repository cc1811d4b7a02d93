//! Chooses the form in which each reducing, scattering, sorting, joining or contracting operation is computed.

mod arg_reduce;
mod concatenate;
mod convolution;
mod dot;
mod fold;
mod phases;
mod reduce;
mod replace;
mod scatter;
mod sort;
mod streamed;
mod window;

pub use reduce::make_reorderable;
pub use window::as_scan;
use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::{DType, Execution, Target, TensorType};

use crate::analysis::library::needs_widening;
use crate::rewrite::{one, rebuild_nested};

pub fn expand(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let (places_read, uses) = (sort::places_read(graph), graph.use_counts());
    let streamed = streamed::products(graph, target);
    let rule = |out: &mut Graph, node: &xlac_ir::graph::Node, operands: &[_]| {
        let types = graph.types(&node.results);
        match &node.op {
            Op::Reduce { dims, combiner } => make_reorderable(out, dims, combiner, operands),
            Op::ReduceWindow { window, combiner } => Some(window::expand(out, window, combiner, operands)),
            Op::Scatter(scatter) if types.len() == 1 => scatter::as_select(out, scatter, operands).map(one),
            Op::Scatter(scatter) if target.has_threads() => replace::one_by_one(out, scatter, types.len(), operands),
            Op::Scatter(scatter) if target.execution == Execution::Cpu => {
                replace::side_by_side(out, scatter, types.len(), operands)
            }
            Op::Sort { dim, order, keep } => {
                let read = node.results.iter().map(|result| places_read[result.index()]).max()?;
                Some(sort::expand(out, *dim, order, (*keep, read), operands, target))
            }
            Op::Concatenate(_) => concatenate::flatten(out, (graph, &uses), node, operands).map(one),
            Op::Dot(_) if streamed.contains(&node.results[0]) => None,
            Op::Dot(dot) => Some(one(in_library_types(out, operands, &types[0], target, |out, factors, ty| {
                dot::expand(out, dot, factors, ty.dtype, target)
            }))),
            Op::Convolution(windows) => {
                Some(one(in_library_types(out, operands, &types[0], target, |out, factors, ty| {
                    convolution::expand(out, windows, factors, ty, target, tf32)
                })))
            }
            _ => None,
        }
    };
    rebuild_nested(graph, |region| expand(region, target, tf32), rule)
}

/// The result of `contract`, which is given f32 in place of a type that the target's libraries lack.
fn in_library_types(
    graph: &mut Graph,
    operands: &[Value],
    ty: &TensorType,
    target: &Target,
    contract: impl FnOnce(&mut Graph, [Value; 2], &TensorType) -> Value,
) -> Value {
    let factors = [operands[0], operands[1]];
    if !needs_widening(target, graph.dtype(factors[0])) || ty.dtype.arithmetic() != DType::F32 {
        return contract(graph, factors, ty);
    }
    let factors = factors.map(|factor| graph.convert(factor, DType::F32));
    let result = contract(graph, factors, &TensorType::new(DType::F32, &ty.dims));
    graph.convert(result, ty.dtype)
}
