//! Leaves out the blocks of a large matmul that a mask discards, as `tril` does in the derivatives of factorisations.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::scalar::{Scalar, ScalarOp};

use crate::analysis::affine;
use crate::rewrite::{one, try_map_regions, try_rebuild};

/// The rows are cut into so many strips, and the columns into as many blocks. A triangle then takes five eighths of the work.
const STRIPS: i64 = 4;

/// Smaller blocks would not fill a device, and with a shorter K the time goes into storing the result.
const MIN_BLOCK: i64 = 512;
const MIN_K: i64 = 512;

/// Blocks start at multiples of this, which keeps them aligned.
const GRANULE: i64 = 128;

/// Nothing if no matmul changes.
pub fn trim(graph: &Graph) -> Option<Graph> {
    let has_matmul = |node: &Node| is_large(graph, node) || matches!(node.op, Op::While(_) | Op::Case(_));
    graph.nodes().iter().find(|node| has_matmul(node))?;
    let uses = graph.use_counts();
    let users = graph.nodes().iter().flat_map(|node| node.operands.iter().map(move |&operand| (operand, node)));
    let only_user: FxHashMap<Value, &Node> = users.filter(|(operand, _)| uses[operand.index()] == 1).collect();
    try_rebuild(graph, |out, node, operands| {
        if let Some(op) = try_map_regions(&node.op, trim) {
            return Some(out.add(op, operands, graph.types(&node.results)));
        }
        let kept = is_large(graph, node).then(|| kept_elements(graph, &only_user, node.results[0]))??;
        in_strips(out, graph, node, operands, &kept).map(one)
    })
}

/// Whether it is a batch of large matrices' products. Their rows and columns are then its last two dimensions.
fn is_large(graph: &Graph, node: &Node) -> bool {
    let Op::Dot(dot) = &node.op else { return false };
    let shapes = [0, 1].map(|side| graph.dims(node.operands[side]));
    let is_long = |side: usize| matches!(dot.free_dims(side, shapes[side].len())[..], [dim] if shapes[side][dim] >= STRIPS * MIN_BLOCK);
    is_long(0) && is_long(1) && dot.contracting.iter().map(|pair| shapes[0][pair.0]).product::<i64>() >= MIN_K
}

/// Follows `value` through maps and transposes to a select. Gives what is at least zero at the elements that the select takes.
fn kept_elements(graph: &Graph, only_user: &FxHashMap<Value, &Node>, mut value: Value) -> Option<Expr> {
    // The coordinates of the value at hand, in terms of the first one's.
    let mut coords = axes_of(graph.dims(value));
    loop {
        let user = only_user.get(&value)?;
        match &user.op {
            Op::Map(ScalarOp::Select) if let Some(holds) = affine::of_condition(graph, user.operands[0]) => {
                return Some(if user.operands[1] == value { holds } else { -holds - 1 }.at(&coords));
            }
            Op::Map(_) => {}
            Op::View(map) if user.operands.len() == 1 && graph.ty(user.results[0]).rank() == coords.len() => {
                let source = |dim: usize| map.coords.iter().position(|place| place.as_axis() == Some(dim as u32));
                coords = (0..coords.len()).map(|dim| Some(coords[source(dim)?].clone())).collect::<Option<_>>()?;
            }
            _ => return None,
        }
        value = user.results[0];
    }
}

/// The matmul, with zeros in the blocks where nothing is `kept`. Nothing if there is no such block.
fn in_strips(out: &mut Graph, graph: &Graph, node: &Node, operands: &[Value], kept: &Expr) -> Option<Value> {
    let (Op::Dot(dot), ty) = (&node.op, graph.ty(node.results[0])) else { return None };
    let first = ty.rank() - 2;
    let edge = |side: usize, block: i64| {
        let extent = ty.dims[first + side];
        if block == STRIPS { extent } else { extent * block / STRIPS / GRANULE * GRANULE }
    };
    let is_kept = |blocks: [i64; 2]| {
        let mut coords = axes_of(&ty.dims);
        for (side, block) in blocks.into_iter().enumerate() {
            let start = edge(side, block);
            coords[first + side] = Expr::axis((first + side) as u32, edge(side, block + 1) - start) + start;
        }
        kept.at(&coords).bounds().1 >= 0
    };
    let span = |strip: i64| {
        let blocks = || (0..STRIPS).filter(move |&block| is_kept([strip, block]));
        [blocks().next().unwrap_or(0), blocks().next_back().unwrap_or(0) + 1]
    };
    (0..STRIPS).find(|&strip| span(strip) != [0, STRIPS])?;
    let strip = |strip: i64| {
        let ranges = [[strip, strip + 1].map(|block| edge(0, block)), span(strip).map(|block| edge(1, block))];
        let factors = [0, 1].map(|side| part(out, dot, side, operands[side], ranges[side]));
        let dims = dot.result_dims(out.dims(factors[0]), out.dims(factors[1]));
        let product = out.push(node.op.clone(), &factors, xlac_ir::TensorType::new(ty.dtype, &dims));
        let (zero, mut padding) = (out.splat(Scalar::zero(ty.dtype), &[]), vec![(0, 0, 0); ty.rank()]);
        padding[first + 1] = (ranges[1][0], ty.dims[first + 1] - ranges[1][1], 0);
        out.pad(product, zero, &padding)
    };
    let strips: Vec<Value> = (0..STRIPS).map(strip).collect();
    Some(out.concatenate(&strips, first))
}

/// A range of an operand's free dimension.
fn part(out: &mut Graph, dot: &Dot, side: usize, operand: Value, [start, end]: [i64; 2]) -> Value {
    let mut dims = out.dims(operand).to_vec();
    let (free, mut starts) = (dot.free_dims(side, dims.len())[0], vec![0; dims.len()]);
    (starts[free], dims[free]) = (start, end - start);
    out.slice(operand, &starts, &vec![1; dims.len()], &dims)
}
