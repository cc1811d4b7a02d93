//! Windowed reductions: a scan when the window spans its whole dimension, and otherwise a reduction of a view.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Op, Value, Values, Window};
use xlac_ir::scalar::{Scalar, ScalarFn};

use super::reduce::initial_value_once;
use crate::rewrite::{as_splat, one};

pub fn expand(graph: &mut Graph, window: &[Window], combiner: &Arc<ScalarFn>, operands: &[Value]) -> Values {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    if let Some((dim, reverse)) = as_scan(graph, window, combiner, operands) {
        let types: Vec<_> = inits.iter().map(|&init| graph.ty(inputs[0]).with_dtype(graph.dtype(init))).collect();
        return graph.add(Op::Scan { dim, reverse, combiner: combiner.clone() }, operands, types);
    }
    let placed = |(&input, &init): (&Value, &Value)| {
        let input = graph.convert(input, graph.dtype(init));
        graph.windows(input, init, window)
    };
    let placed: Values = inputs.iter().zip(inits).map(placed).collect();
    let within: Vec<_> = (window.len()..2 * window.len()).collect();
    let once = initial_value_once(graph, &within, combiner, &[&placed[..], inits].concat());
    once.map_or_else(|| graph.reduce(&placed, inits, &within, combiner.clone()), one)
}

/// The dimension and direction, if each position's window is all that lies before it, or all that lies after, and the
/// initial values change nothing.
pub fn as_scan(graph: &Graph, window: &[Window], combiner: &ScalarFn, operands: &[Value]) -> Option<(usize, bool)> {
    let (dims, inits) = (graph.dims(operands[0]), &operands[operands.len() / 2..]);
    let mut moving = window.iter().enumerate().filter(|(_, window)| **window != Window::UNIT);
    let ((dim, found), None) = (moving.next()?, moving.next()) else { return None };
    let padded = |padding| Window { size: dims[dim], padding, ..Window::UNIT };
    let reverse = *found == padded((0, dims[dim] - 1));
    let is_running = reverse || *found == padded((dims[dim] - 1, 0));
    (is_running && are_identities(graph, combiner, inits)).then_some((dim, reverse))
}

/// The padding is combined in too, so a scan gives the same only if the initial values change nothing.
fn are_identities(graph: &Graph, combiner: &ScalarFn, inits: &[Value]) -> bool {
    let Some(inits) = inits.iter().map(|&init| as_splat(graph, init)).collect::<Option<Vec<_>>>() else { return false };
    let probes: [fn(xlac_ir::DType) -> Scalar; 5] = [
        Scalar::zero,
        Scalar::lowest,
        Scalar::highest,
        |dtype| Scalar::from_int(dtype, 1),
        |dtype| Scalar::from_int(dtype, -3),
    ];
    probes.iter().all(|probe| {
        let values: Vec<_> = inits.iter().map(|init| probe(init.dtype())).collect();
        combiner.eval(&[&inits[..], &values].concat())[..] == values[..]
    })
}
