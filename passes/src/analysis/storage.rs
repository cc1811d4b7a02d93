//! Where the elements of a value lie in memory, looking through a view to the tensor that would be stored.

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Op, Value};
use xlac_ir::index::{Coords, Expr, axes_of, is_oversized, linearize};
use xlac_ir::{Dims, row_major_strides};

use crate::analysis::operands::{as_dynamic_slice, as_plain_view};

/// A value as evenly spaced elements of `source`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    pub source: Value,
    pub offset: i64,
    pub strides: Dims,
}

impl Strided {
    pub fn dense(graph: &Graph, value: Value) -> Self {
        Self { source: value, offset: 0, strides: row_major_strides(graph.dims(value)) }
    }

    pub fn of(graph: &Graph, value: Value) -> Option<Self> {
        let (source, position) = position(graph, value);
        Self::at(source, &position, graph.ty(value).rank())
    }

    /// Symbols in the `position` are taken to be zero.
    pub fn at(source: Value, position: &Expr, rank: usize) -> Option<Self> {
        let strides = (0..rank).map(|dim| position.stride(dim as u32)).collect::<Option<_>>()?;
        Some(Self { source, offset: position.constant_term(), strides })
    }
}

/// A value as a dynamic slice of a `source` that is not a view or element-wise work, which the slice would fuse with.
pub struct Sliced<'g> {
    pub source: Value,
    /// The row-major position there of each element.
    pub position: Expr,
    pub symbols: &'g [Value],
}

impl<'g> Sliced<'g> {
    pub fn of(graph: &'g Graph, value: Value) -> Option<Self> {
        let (slice, coords) = through_views(graph, value, axes_of(graph.dims(value)));
        let (source, map, symbols) = as_dynamic_slice(graph, slice)?;
        let is_stored = !matches!(
            graph.definition(source).op,
            Op::Splat(_) | Op::Iota(_) | Op::Map(_) | Op::View(_) | Op::Concatenate(_)
        );
        is_stored.then(|| Self { source, position: linearize(&map.at(&coords).coords, graph.dims(source)), symbols })
    }
}

/// The tensor under the plain views of `value`, and the place there of the element at `coords`.
pub fn through_views(graph: &Graph, mut value: Value, mut coords: Coords) -> (Value, Coords) {
    while let Some((source, map)) = as_plain_view(graph, value) {
        let composed = map.at(&coords).coords;
        if is_oversized(&composed) {
            break;
        }
        (value, coords) = (source, composed);
    }
    (value, coords)
}

/// The tensor under the plain views of `value`, and the row-major position there of each element.
pub fn position(graph: &Graph, value: Value) -> (Value, Expr) {
    let (source, coords) = through_views(graph, value, axes_of(graph.dims(value)));
    (source, linearize(&coords, graph.dims(source)))
}

/// The dimension along which neighbours in memory lie.
pub fn fastest_dim(graph: &Graph, value: Value) -> Option<usize> {
    let (_, position) = position(graph, value);
    let adjacent = position.terms().iter().find(|term| term.1.abs() == 1)?;
    (0..graph.ty(value).rank()).rfind(|&dim| adjacent.0.uses_axis(dim as u32))
}

/// The value whose buffer holds `value`: its source if it only reshapes that, and otherwise itself.
pub fn storage(graph: &Graph, mut value: Value) -> Value {
    while let Some((source, map)) = as_plain_view(graph, value) {
        let dims = graph.dims(value);
        let same_size = graph.ty(source).elements() == graph.ty(value).elements();
        if !same_size || linearize(&map.coords, graph.dims(source)) != linearize(&axes_of(dims), dims) {
            break;
        }
        value = source;
    }
    value
}

/// Like [`storage`], but also through barriers, whose results share their operands' buffers.
pub fn owner(graph: &Graph, value: Value) -> Value {
    let mut value = storage(graph, value);
    while graph.definition(value).op == Op::Barrier {
        value = storage(graph, graph.definition(value).operands[graph.result_number(value)]);
    }
    value
}

/// The owners of the buffers that some node may update in place. A reader of one that has to run later costs a copy of it.
pub fn updated_in_place(graph: &Graph) -> FxHashSet<Value> {
    let mut updated = FxHashSet::default();
    for node in graph.nodes() {
        let is_updated = |&(position, operand): &(usize, &Value)| match &node.op {
            Op::Scatter(_) | Op::While(_) => position < node.results.len(),
            Op::Case(_) => node.results.iter().any(|&result| graph.ty(result) == graph.ty(*operand)),
            op => op.in_place().iter().any(|pair| pair.1 == position),
        };
        updated.extend(node.operands.iter().enumerate().filter(is_updated).map(|(_, &operand)| owner(graph, operand)));
    }
    updated
}
