//! Collectives along any dimension and with any combiner, built from the few that devices have. The importer uses
//! these too. They trust their arguments.

use std::sync::Arc;

use xlac_ir::graph::{Collective, Graph, Groups, MeshAxis, Op, Value};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use crate::rewrite::apply_elementwise;

/// The types that communication libraries add. Their maxima and minima are of no use: they do not let NaN win.
pub fn is_summed_natively(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, I32 | U32 | I64 | U64 | BF16 | F16 | F32 | F64)
}

pub fn is_native_sum(combiner: &ScalarFn) -> bool {
    combiner.as_binary() == Some(ScalarOp::Add) && is_summed_natively(combiner.parameters[0])
}

pub fn exchange(graph: &mut Graph, collective: Collective, operand: Value) -> Value {
    let dims = collective.result_dims(graph.dims(operand)).expect("the operand suits the groups");
    let ty = TensorType::new(graph.dtype(operand), &dims);
    graph.push(Op::Collective(Arc::new(collective)), &[operand], ty)
}

/// An i32 scalar: which of the blocks that `axes` make is this device's.
pub fn block_number(graph: &mut Graph, axes: &[MeshAxis]) -> Value {
    let mut block = graph.splat(Scalar::zero(DType::U32), &[]);
    for axis in axes {
        let number = graph.push(Op::Collective(Arc::new(Collective::DeviceNumber)), &[], graph.ty(block).clone());
        let [stride, size] = [axis.stride, axis.size].map(|count| graph.splat_like(count.into(), number));
        let above = graph.map(ScalarOp::Div, &[number, stride]);
        let digit = graph.map(ScalarOp::Rem, &[above, size]);
        let shifted = graph.map(ScalarOp::Mul, &[block, size]);
        block = graph.map(ScalarOp::Add, &[shifted, digit]);
    }
    graph.convert(block, DType::I32)
}

/// `value` where the integer scalar `number` is 0, and zeros elsewhere.
pub fn only_at_zero(graph: &mut Graph, number: Value, value: Value) -> Value {
    let (zero, dims) = (graph.splat_like(0.0, number), graph.ty(value).dims.clone());
    let is_zero = graph.map(ScalarOp::Compare(Comparison::Eq), &[number, zero]);
    let (is_zero, zeros) = (graph.broadcast(is_zero, &dims, &[]), graph.splat_like(0.0, value));
    graph.map(ScalarOp::Select, &[is_zero, value, zeros])
}

/// One of `count` equal blocks along `dim`. `number` is an integer scalar.
pub fn take_block(graph: &mut Graph, value: Value, dim: usize, count: i64, number: Value) -> Value {
    let mut ty = graph.ty(value).clone();
    ty.dims[dim] /= count;
    let mut coords = axes_of(&ty.dims);
    coords[dim] = coords[dim].clone() + Expr::symbol(0, 0, count - 1) * ty.dims[dim];
    let number = graph.broadcast(number, &ty.dims, &[]);
    graph.push(Op::View(IndexMap::new(coords)), &[value, number], ty)
}

/// Cuts `dim` into `count` parts, and stacks them along a new first dimension.
fn stack_parts(graph: &mut Graph, value: Value, dim: usize, count: usize) -> Value {
    let mut dims = graph.dims(value).to_vec();
    dims.splice(dim..=dim, [count as i64, graph.dims(value)[dim] / count as i64]);
    let parted = graph.reshape(value, &dims);
    graph.transpose(parted, &Vec::from_iter([dim].into_iter().chain(0..dim).chain(dim + 1..dims.len())))
}

/// The inverse of [`stack_parts`].
fn join_parts(graph: &mut Graph, stacked: Value, dim: usize) -> Value {
    let mut dims = graph.dims(stacked)[1..].to_vec();
    dims[dim] *= graph.dims(stacked)[0];
    let parted = graph.transpose(stacked, &Vec::from_iter((1..=dim).chain([0]).chain(dim + 1..=dims.len())));
    graph.reshape(parted, &dims)
}

/// Combines along the first dimension, in its order.
fn combine_stacked(graph: &mut Graph, stacked: &[Value], combiner: &ScalarFn) -> Vec<Value> {
    if let Some(identity) = combiner.identity() {
        let init = graph.splat(identity, &[]);
        return graph.reduce(stacked, &[init], &[0], Arc::new(combiner.clone())).to_vec();
    }
    let (count, dims) = (graph.dims(stacked[0])[0], graph.dims(stacked[0])[1..].to_vec());
    let layer = |graph: &mut Graph, place: i64| -> Vec<_> {
        let coords = [vec![place.into()], axes_of(&dims)].concat();
        stacked.iter().map(|&value| graph.view(value, coords.clone(), &dims)).collect()
    };
    (1..count).fold(layer(graph, 0), |so_far, place| {
        let arguments = [so_far, layer(graph, place)].concat();
        apply_elementwise(graph, combiner, &arguments).to_vec()
    })
}

pub fn all_gather(graph: &mut Graph, value: Value, dim: usize, groups: &Groups) -> Value {
    let stacked = exchange(graph, Collective::Gather(groups.clone()), value);
    join_parts(graph, stacked, dim)
}

/// Afterwards `split` is cut over the group, and `joined` no longer is.
pub fn all_to_all(graph: &mut Graph, value: Value, split: usize, joined: usize, groups: &Groups) -> Value {
    let parts = stack_parts(graph, value, split, groups[0].len());
    let stacked = exchange(graph, Collective::AllToAll(groups.clone()), parts);
    join_parts(graph, stacked, joined)
}

/// `values` are the combiner's several parts. Only a native sum may have groups of different sizes.
pub fn all_reduce(graph: &mut Graph, values: &[Value], combiner: &ScalarFn, groups: &Groups) -> Vec<Value> {
    if is_native_sum(combiner) {
        return vec![exchange(graph, Collective::Sum(groups.clone()), values[0])];
    }
    let stacked: Vec<_> =
        values.iter().map(|&value| exchange(graph, Collective::Gather(groups.clone()), value)).collect();
    combine_stacked(graph, &stacked, combiner)
}

pub fn reduce_scatter(
    graph: &mut Graph,
    values: &[Value],
    dim: usize,
    combiner: &ScalarFn,
    groups: &Groups,
) -> Vec<Value> {
    let parts: Vec<_> = values.iter().map(|&value| stack_parts(graph, value, dim, groups[0].len())).collect();
    if is_native_sum(combiner) {
        return vec![exchange(graph, Collective::SumScatter(groups.clone()), parts[0])];
    }
    let stacked: Vec<_> =
        parts.iter().map(|&part| exchange(graph, Collective::AllToAll(groups.clone()), part)).collect();
    combine_stacked(graph, &stacked, combiner)
}
