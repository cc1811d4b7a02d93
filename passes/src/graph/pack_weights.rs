//! Stores each constant that a matmul reads in the layout that its kernel wants, so that no call has to repack it.
//!
//! A CPU reads *panels*: for a few vectors' worth of columns, all the steps of K in a row. TF32 tensor cores read a
//! matrix whose K is fastest. The choice does not depend on the other operand, so all specialisations share one copy.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Dot, Graph, Op, Value};
use xlac_ir::index::{Coords, axes_of};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Execution, Literal, Target, row_major_strides};

use crate::analysis::storage::through_views;
use crate::rewrite::{one, rebuild};

/// A smaller matrix takes a few cache lines in any layout.
const MIN_ELEMENTS: i64 = 512;
const MAX_RANK: usize = 8;
/// The vectors of f32 that a panel is wide, as most register tiles are.
const PANEL_VECTORS: i64 = 2;

/// The roles of a constant's dimensions.
struct Layout {
    contracted: Vec<usize>,
    /// The one that is cut into panels of `width`.
    columns: usize,
    width: i64,
}

/// The graph with its weights packed, if it has any to pack.
pub fn pack(graph: &Graph, target: &Target) -> Option<Graph> {
    let mut layouts = FxHashMap::default();
    for node in graph.nodes() {
        let Op::Dot(dot) = &node.op else { continue };
        for (weight, layout) in (0..2).filter_map(|side| layout(graph, dot, side, node.operands[side], target)) {
            layouts.entry(weight).or_insert(layout);
        }
    }
    let packed = |out: &mut Graph, literal: &Literal, Layout { contracted, columns, width }: &Layout| {
        let (dims, strides) = (&literal.ty.dims, row_major_strides(&literal.ty.dims));
        let axes = axes_of(dims);
        let whole = |dim: usize| (dims[dim], strides[dim], axes[dim].clone());
        let others = (0..dims.len()).filter(|dim| dim != columns && !contracted.contains(dim)).map(whole);
        let panel = (dims[*columns] / width, strides[*columns] * width, axes[*columns].floor_div(*width));
        let within = (*width, strides[*columns], axes[*columns].modulo(*width));
        let stored = others.chain([panel]).chain(contracted.iter().map(|&dim| whole(dim))).chain([within]);
        let (extents, steps, coords): (Vec<_>, Vec<_>, Coords) = stored.collect();
        let constant = literal.strided(&extents, &steps);
        let constant = out.push(Op::Constant(constant.clone()), &[], constant.ty);
        one(out.view(constant, coords, dims))
    };
    (!layouts.is_empty()).then(|| {
        rebuild(graph, |out, node, _| match &node.op {
            Op::Constant(literal) => Some(packed(out, literal, layouts.get(&node.results[0])?)),
            _ => None,
        })
    })
}

/// The constant that a dot's operand is, but for views and conversions, and the layout that suits the dot.
fn layout(graph: &Graph, dot: &Dot, side: usize, operand: Value, target: &Target) -> Option<(Value, Layout)> {
    let (mut value, mut coords) = (operand, axes_of(graph.dims(operand)));
    loop {
        (value, coords) = through_views(graph, value, coords);
        let node = graph.definition(value);
        match node.op {
            Op::Map(ScalarOp::Convert) => value = node.operands[0],
            Op::Constant(_) => break,
            _ => return None,
        }
    }
    let ty = graph.ty(value);
    let width = match target.execution {
        Execution::Cpu => PANEL_VECTORS * i64::from(target.vector_bytes) / 4,
        _ if target.matrix_library && ty.dtype == DType::F32 => 1,
        _ => return None,
    };
    let along = |axis: usize| (0..ty.rank()).rfind(|&dim| coords[dim].stride(axis as u32) == Some(1));
    let contracted = dot.contracting.iter().map(|pair| along([pair.0, pair.1][side])).collect::<Option<Vec<_>>>()?;
    let columns = along(*dot.free_dims(side, graph.ty(operand).rank()).last()?)?;
    let is_distinct =
        (0..contracted.len()).all(|at| contracted[at] != columns && !contracted[..at].contains(&contracted[at]));
    let is_packed = width == 1 && contracted.last() == Some(&(ty.rank() - 1));
    let suits = ty.elements() >= MIN_ELEMENTS && ty.rank() <= MAX_RANK && ty.dims[columns] % width == 0;
    (suits && is_distinct && !is_packed && !contracted.is_empty())
        .then_some((value, Layout { contracted, columns, width }))
}
