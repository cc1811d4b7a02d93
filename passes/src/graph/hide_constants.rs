//! Hides the value of every constant, so that generated kernels compute what folding would. Conformance runs use this.

use xlac_ir::graph::{Graph, Op};
use xlac_ir::{Literal, TensorType};

use crate::rewrite::{one, rebuild_nested};

pub fn hide_constants(graph: &Graph) -> Graph {
    rebuild_nested(graph, hide_constants, |out, node, _| {
        let Op::Splat(value) = node.op else { return None };
        let ty = TensorType::new(value.dtype(), &[]);
        let scalar = out.push(Op::Constant(Literal::from_scalars(ty.clone(), [value])), &[], ty);
        Some(one(out.broadcast(scalar, graph.dims(node.results[0]), &[])))
    })
}
