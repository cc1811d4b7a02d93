//! The cost model for storing a value against recomputing it in each of its users.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::index::IndexMap;
use xlac_ir::{Target, TensorType};

use super::materialize::{Demand, UNROLLED, reduced_elements};
use crate::analysis::library;
use crate::analysis::operands::{ViewOperands, has_overlapping_windows, varies_along};
use crate::remarks::Materialized;

/// The most nodes that an estimate visits. A value that needs more is stored.
const MAX_CONE: usize = 64;

/// The most operations that recomputing one value may add to the generated code.
const MAX_DUPLICATED: usize = 160;

/// Arithmetic mostly hides behind the memory traffic of its kernel.
const EXPOSED_ARITHMETIC: f64 = 0.5;

/// A load from the cache, in simple operations.
const LOAD_COST: f64 = 2.0;

/// One with a guard, which neighbouring windows repeat.
const WINDOW_LOAD_COST: u32 = 5;

/// A load that brings a whole sector from beyond the nearest cache, which holds about this many bytes.
const FAR_GATHER_COST: u32 = 100;
const NEAR_BYTES: i64 = 256 << 10;

/// The fan-in cone of a value: all that is computed for it from stored values.
pub struct Cone {
    nodes: usize,
    operations: f64,
    /// The stored values, with the bytes read of each.
    pub leaves: Vec<(Value, i64)>,
}

impl Cone {
    pub fn of(graph: &Graph, apex: Value, is_stored: impl Fn(Value) -> bool) -> Option<Self> {
        let mut cone = Cone { nodes: 0, operations: 0.0, leaves: Vec::new() };
        let (mut seen, mut pending) = (vec![apex], vec![(apex, graph.ty(apex).elements())]);
        while let Some((value, elements)) = pending.pop() {
            if is_stored(value) {
                cone.leaves.push((value, elements * graph.dtype(value).bytes()));
                cone.operations += LOAD_COST * elements as f64;
                continue;
            }
            let node = graph.definition(value);
            let fan = reduced_elements(graph, node);
            let cost = match &node.op {
                Op::Map(op) => op.cost(),
                Op::Reduce { combiner, .. } => combiner.cost() * fan as u32,
                Op::View(map) if is_far_gather(graph, map, &node.operands) => FAR_GATHER_COST,
                Op::View(_) if has_overlapping_windows(graph, node) => WINDOW_LOAD_COST,
                Op::View(_) | Op::Concatenate(_) => 2 * (node.operands.len() as u32 - 1),
                _ => 0,
            };
            cone.nodes += usize::from(cost > 0) * fan as usize;
            cone.operations += f64::from(cost) * elements as f64;
            for &operand in &node.operands {
                if !matches!(graph.definition(operand).op, Op::Splat(_)) && !seen.contains(&operand) {
                    seen.push(operand);
                    pending.push((operand, graph.ty(operand).elements().min(elements.saturating_mul(fan))));
                }
                if seen.len() > MAX_CONE {
                    return None;
                }
            }
        }
        Some(cone)
    }
}

/// Whether a view looks up each element by itself, in a large source.
fn is_far_gather(graph: &Graph, map: &IndexMap, operands: &[Value]) -> bool {
    let ViewOperands { source, symbols, .. } = ViewOperands::of(map, operands);
    let varies = |&symbol: &Value| {
        let fastest = graph.dims(symbol).iter().rposition(|&extent| extent > 1);
        fastest.is_some_and(|dim| varies_along(graph, symbol, dim))
    };
    graph.ty(source).bytes() > NEAR_BYTES && symbols.iter().any(varies)
}

/// How many neighbouring elements of a view share one evaluation of its source, by being in one vector or one thread.
pub fn sharing(graph: &Graph, map: &IndexMap, view: &Node) -> i64 {
    let (dims, symbols) = (graph.dims(view.results[0]), ViewOperands::of(map, &view.operands).symbols);
    let moves =
        |dim: usize| map.uses_axis(dim as u32) || symbols.iter().any(|&symbol| varies_along(graph, symbol, dim));
    let repeats = (0..dims.len()).rev().take_while(|&dim| !moves(dim)).map(|dim| dims[dim]);
    repeats.product::<i64>().clamp(1, 8)
}

pub fn reason_to_store(
    graph: &Graph,
    ty: &TensorType,
    cone: Option<Cone>,
    demands: &[Demand],
    target: &Target,
) -> Option<Materialized> {
    let Some(cone) = cone.filter(|cone| cone.nodes * (demands.len() - 1) <= MAX_DUPLICATED) else {
        return Some(Materialized::TooMuchCode);
    };
    let users = demands.chunk_by(|a, b| a.root == b.root).count() as f64;
    let repeats = demands.iter().map(|demand| demand.evaluations as f64).sum::<f64>() / ty.elements() as f64;
    let compute = EXPOSED_ARITHMETIC * cone.operations / f64::from(target.ops_per_ns);
    let transfer = |bytes: i64| bytes as f64 / f64::from(target.bytes_per_ns);
    let read = transfer(cone.leaves.iter().map(|leaf| leaf.1).sum());
    let recomputed = repeats * compute + users.min(repeats) * read;
    let loading = repeats * EXPOSED_ARITHMETIC * LOAD_COST * ty.elements() as f64 / f64::from(target.ops_per_ns);
    // As the last step of a generated reduction, the value needs no launch and takes the place of that result.
    let is_generated = |leaf: Value| match graph.definition(leaf).op {
        Op::Dot(_) => library::operands(graph, graph.definition(leaf), target).is_none(),
        ref op => matches!(op, Op::Reduce { .. }),
    };
    // What a sum in a few parts is added to counts as its last step too, or a chain of such would never be stored.
    let is_whole_or_parts = |dims: &[i64]| match dims {
        [..=UNROLLED, part @ ..] if part.iter().product::<i64>() == ty.elements() => cone.leaves.len() > 1,
        _ => dims.iter().product::<i64>() == ty.elements(),
    };
    let host = cone.leaves.iter().find(|leaf| is_generated(leaf.0) && is_whole_or_parts(graph.dims(leaf.0)));
    let overhead = host.map_or(f64::from(target.launch_ns), |leaf| -transfer(leaf.1));
    let stored = compute + read + loading + (1.0 + users) * transfer(ty.bytes()) + overhead;
    (stored <= recomputed).then_some(Materialized::Cheaper)
}
