//! Windowed reductions: a scan when the operation is cumulative, and otherwise a reduction of a view.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Op, Value, Values, Window};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarInst, ScalarOp};

use super::reduce::make_reorderable;
use crate::analysis::laws::{Laws, is_identity};
use crate::analysis::operands::as_splat;
use crate::rewrite::apply_elementwise;

pub fn expand(graph: &mut Graph, window: &[Window], combiner: &Arc<ScalarFn>, operands: &[Value]) -> Values {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    if let Some(running) = as_scan(graph, window, combiner, operands) {
        return running.expand(graph, combiner, inputs, inits);
    }
    let placed = |(&input, &init): (&Value, &Value)| {
        let input = graph.convert(input, graph.dtype(init));
        graph.windows(input, init, window)
    };
    let placed: Values = inputs.iter().zip(inits).map(placed).collect();
    let within: Vec<_> = (window.len()..2 * window.len()).collect();
    let replaced = make_reorderable(graph, &within, combiner, &[&placed[..], inits].concat());
    replaced.unwrap_or_else(|| graph.reduce(&placed, inits, &within, combiner.clone()))
}

/// A window that reaches back to the start of its dimension from every position, or with `reverse` to its end.
#[derive(Clone, Copy)]
pub struct RunningWindow {
    dim: usize,
    reverse: bool,
    size: i64,
    /// The padding on the side where the scan starts, and on the other.
    padding: (i64, i64),
    /// Whether any count of the initial value gives the same result.
    is_idempotent: bool,
}

/// Recognises a cumulative operation, inclusive or exclusive.
pub fn as_scan(graph: &Graph, window: &[Window], combiner: &ScalarFn, operands: &[Value]) -> Option<RunningWindow> {
    let mut moving = window.iter().enumerate().filter(|(_, window)| **window != Window::UNIT);
    let ((dim, &found), None) = (moving.next()?, moving.next()) else { return None };
    let Window { size, padding: (low, high), .. } = found;
    if found != (Window { size, padding: (low, high), ..Window::UNIT }) {
        return None;
    }
    let extent = graph.dims(operands[0])[dim];
    let inits: Option<Vec<_>> = operands[operands.len() / 2..].iter().map(|&init| as_splat(graph, init)).collect();
    // A scan regroups the elements, and may combine the initial values in anywhere.
    let laws = Laws::of(combiner);
    if !laws.associative || !laws.commutative && !inits.as_ref().is_some_and(|inits| is_identity(combiner, inits)) {
        return None;
    }
    let is_idempotent = inits.is_some_and(|inits| combiner.eval(&inits.repeat(2))[..] == inits[..]);
    let is_running = |&(_, (start, end)): &(bool, (i64, i64))| {
        start >= size - 1 && extent + end <= size && (is_idempotent || found.positions(extent) <= size)
    };
    let (reverse, padding) = [(false, (low, high)), (true, (high, low))].into_iter().find(is_running)?;
    Some(RunningWindow { dim, reverse, size, padding, is_idempotent })
}

impl RunningWindow {
    /// A scan may start from an idempotent initial value. Any other also counts once for each padded element of a
    /// window, and those powers of it are a second scan, in the other direction.
    fn expand(self, graph: &mut Graph, combiner: &Arc<ScalarFn>, inputs: &[Value], inits: &[Value]) -> Values {
        let Self { dim, reverse, size, padding: (start, end), is_idempotent } = self;
        let (before, mut padding) = (start - (size - 1), vec![(0, 0, 0); graph.dims(inputs[0]).len()]);
        padding[dim] = if reverse { (end, before, 0) } else { (before, end, 0) };
        let pad = |(&input, &init): (&Value, &Value)| {
            let input = graph.convert(input, graph.dtype(init));
            if (before, end) == (0, 0) { input } else { graph.pad(input, init, &padding) }
        };
        let inputs: Values = inputs.iter().zip(inits).map(pad).collect();
        if is_idempotent {
            // A reverse scan hands its combiner the later elements first, and a window the earlier.
            let flips = reverse && combiner.as_binary().is_none();
            let combiner = if flips { Arc::new(combiner.flipped()) } else { combiner.clone() };
            return scan(graph, dim, reverse, &combiner, &inputs, inits);
        }
        let dims = graph.dims(inputs[0]).to_vec();
        let totals = scan_without_init(graph, dim, reverse, combiner, &inputs);
        let repeated: Values = inits.iter().map(|&init| graph.broadcast(init, &[size], &[])).collect();
        let powers = scan_without_init(graph, 0, !reverse, combiner, &repeated);
        let first = if reverse { size - dims[dim] } else { 0 };
        let place = |&power: &Value| {
            let line = graph.slice(power, &[first], &[1], &[dims[dim]]);
            graph.broadcast(line, &dims, &[dim])
        };
        let powers: Values = powers.iter().map(place).collect();
        apply_elementwise(graph, combiner, &[&powers[..], &totals].concat())
    }
}

fn scan(
    graph: &mut Graph,
    dim: usize,
    reverse: bool,
    combiner: &Arc<ScalarFn>,
    inputs: &[Value],
    inits: &[Value],
) -> Values {
    let dims = graph.dims(inputs[0]).to_vec();
    if dims[dim] == 1 {
        // A nest has no axis of one point to scan along.
        let starts: Values = inits.iter().map(|&init| graph.broadcast(init, &dims, &[])).collect();
        return apply_elementwise(graph, combiner, &[&starts[..], inputs].concat());
    }
    let types = graph.types(inputs);
    graph.add(Op::Scan { dim, reverse, combiner: combiner.clone() }, &[inputs, inits].concat(), types)
}

/// A scan needs an identity. Where none is known, each value gets a flag that says whether it is present.
fn scan_without_init(
    graph: &mut Graph,
    dim: usize,
    reverse: bool,
    combiner: &Arc<ScalarFn>,
    inputs: &[Value],
) -> Values {
    if let Some(identity) = combiner.identity() {
        let identity = graph.splat(identity, &[]);
        return scan(graph, dim, reverse, combiner, inputs, &[identity]);
    }
    let dims = graph.dims(inputs[0]).to_vec();
    let flagged = [inputs, &[graph.splat(Scalar::bool(true), &dims)]].concat();
    let absent: Values = flagged.iter().map(|&input| graph.splat(Scalar::zero(graph.dtype(input)), &[])).collect();
    scan(graph, dim, reverse, &Arc::new(with_presence(combiner)), &flagged, &absent)[..inputs.len()].into()
}

/// `combiner` on optional values, whose flag comes last. An absent value is its identity.
fn with_presence(combiner: &ScalarFn) -> ScalarFn {
    let count = combiner.results.len() as u32;
    let dtypes = &combiner.parameters[..count as usize];
    let parameters = [dtypes, &[DType::Bool]].concat().repeat(2);
    let (has_left, has_right, mut body) = (count, 2 * count + 1, Vec::new());
    let mut push = |inst| {
        body.push(inst);
        has_right + body.len() as u32
    };
    let map = |op, operands: &[u32], dtype| ScalarInst::Map { op, operands: operands.into(), dtype };
    let arguments = Vec::from_iter((0..has_left).chain(has_left + 1..has_right));
    let combined = combiner.apply(&arguments, |inst, operands| match *inst {
        ScalarInst::Constant(value) => push(ScalarInst::Constant(value)),
        ScalarInst::Map { op, dtype, .. } => push(map(op, operands, dtype)),
    });
    let mut results = Vec::new();
    for ((left, both), &dtype) in (0..).zip(combined).zip(dtypes) {
        let with_left = push(map(ScalarOp::Select, &[has_right, both, left], dtype));
        results.push(push(map(ScalarOp::Select, &[has_left, with_left, has_left + 1 + left], dtype)));
    }
    results.push(push(map(ScalarOp::Or, &[has_left, has_right], DType::Bool)));
    ScalarFn { parameters, body, results }
}
