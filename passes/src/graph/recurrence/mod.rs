//! Counted loops of thin matmuls, as recurrent layers are. Their time is that of a chain of launches, which these passes shorten.

pub mod fuse;
pub mod hoist;
pub mod sink;
pub mod stationary;

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, Loop, Node, Op, Value, Values};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{Target, TensorType};

use crate::analysis::induction::step;
use crate::analysis::operands::as_splat;
use crate::rewrite::{try_map_regions, try_rebuild};

/// A matmul with more rows is efficient where it is.
const MAX_ROWS: i64 = 256;

/// A matmul with fewer weights is unrolled into the loop's own kernel.
const MIN_WEIGHTS: i64 = 1 << 12;

/// What is kept for all iterations takes at most this many times the memory of the loop's operands.
const MAX_GROWTH: i64 = 4;

/// A matmul leaves most of the device idle if its matrix units could do it in this share of a launch.
const LAUNCH_SHARE: i64 = 8;

fn is_thin(graph: &Graph, node: &Node, dot: &Dot, target: &Target) -> bool {
    let k: i64 = dot.contracting.iter().map(|pair| graph.dims(node.operands[0])[pair.0]).product();
    let most = i64::from(target.matrix_flops_per_ns) * i64::from(target.launch_ns) / (2 * LAUNCH_SHARE);
    graph.ty(node.results[0]).elements().saturating_mul(k) <= most
}

/// The most bytes of one iteration's value, if it is to be kept for all.
fn budget(graph: &Graph, operands: &[Value], trips: i64) -> i64 {
    MAX_GROWTH * operands.iter().map(|&operand| graph.ty(operand).bytes()).sum::<i64>() / trips.max(1)
}

/// Builds what replaces a loop that has these operands, and gives its results.
type LoopRule<'a> = dyn Fn(&mut Graph, &Loop, &[Value]) -> Option<Values> + 'a;

/// Applies `rule` to each loop, inner ones first. Nothing if it replaces none.
fn rewrite_loops(graph: &Graph, rule: &LoopRule) -> Option<Graph> {
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::While(_) | Op::Case(_))) {
        return None;
    }
    try_rebuild(graph, |out, node, operands| {
        let op = try_map_regions(&node.op, |region| rewrite_loops(region, rule));
        let replaced = match op.as_ref().unwrap_or(&node.op) {
            Op::While(inner) => rule(out, inner, operands),
            _ => None,
        };
        out.origin = Some(node.origin);
        replaced.or_else(|| Some(out.add(op?, operands, graph.types(&node.results))))
    })
}

/// A scalar of the state that holds `start + step * iteration`.
struct Counter {
    slot: usize,
    start: Scalar,
    step: Scalar,
}

impl Counter {
    fn of(graph: &Graph, inner: &Loop, operands: &[Value], slot: usize, trips: i64) -> Option<Self> {
        let (step, start) = (step(inner, slot)?, as_splat(graph, operands[slot])?);
        let (least, greatest) = step.dtype().integer_range();
        let distance = step.to_int() * i128::from(trips);
        let fits = [trips.into(), distance, start.to_int() + distance].iter().all(|n| (least..=greatest).contains(n));
        (fits && distance != 0 && graph.ty(operands[slot]).rank() == 0).then_some(Self { slot, start, step })
    }

    /// Its value in each iteration.
    fn values(&self, graph: &mut Graph, trips: i64) -> Value {
        let [start, step] = [self.start, self.step].map(|scalar| graph.splat(scalar, &[trips]));
        let iterations = graph.iota(self.step.dtype(), &[trips], 0);
        let distances = graph.map(ScalarOp::Mul, &[iterations, step]);
        graph.map(ScalarOp::Add, &[distances, start])
    }

    /// The number of the current iteration.
    fn iteration(&self, body: &mut Graph) -> Value {
        let [start, step] = [self.start, self.step].map(|scalar| body.splat(scalar, &[]));
        let distance = body.map(ScalarOp::Sub, &[body.parameters()[self.slot], start]);
        body.map(ScalarOp::Div, &[distance, step])
    }

    /// The current iteration's part of `all`.
    fn pick(&self, body: &mut Graph, all: Value) -> Value {
        let iteration = self.iteration(body);
        let (trips, part) = (body.dims(all)[0], TensorType::new(body.dtype(all), &body.dims(all)[1..]));
        let iteration = body.broadcast(iteration, &part.dims, &[]);
        let coords = [Expr::symbol(0, 0, trips - 1)].into_iter().chain(axes_of(&part.dims)).collect();
        body.push(Op::View(IndexMap::new(coords)), &[all, iteration], part)
    }
}

/// The matmul when its operand on `side` has a further first dimension, which comes first in the result `ty` too.
fn stacked_matmul(out: &mut Graph, dot: &Dot, factors: &[Value], side: usize, ty: &TensorType) -> Value {
    let shift = |pairs: &[(usize, usize)]| pairs.iter().map(|&(left, right)| (left + 1 - side, right + side)).collect();
    let dot = Dot::new(shift(&dot.batch), shift(&dot.contracting), dot.exact);
    let place = dot.batch.len() + side * dot.free_dims(0, out.ty(factors[0]).rank()).len();
    let dims = dot.result_dims(out.dims(factors[0]), out.dims(factors[1]));
    let matmul = out.push(Op::Dot(Arc::new(dot)), factors, TensorType::new(ty.dtype, &dims));
    let mut order = Vec::from_iter(0..dims.len());
    order[..=place].rotate_right(1);
    out.transpose(matmul, &order)
}
