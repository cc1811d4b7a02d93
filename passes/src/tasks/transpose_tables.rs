//! Transposes a small array that a large nest reads across its rows, as a depthwise convolution does its weights. Each
//! thread of a warp would otherwise load from a cache line of its own, at every point.

use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::{Expr, Guard, axes_of, linearize};
use xlac_ir::kernel::{Form, Nest, NestBuilder, Op, Store};

use super::{Region, Task, Work, Writes, buffer_of, value_in};

/// A nest of fewer points does not repay the launch of a copy.
const MIN_POINTS: i64 = 2 << 20;

/// How often each element of the array must be read.
const MIN_READS: i64 = 64;

/// Elements no further apart than this still share their sectors.
const NEAR: i64 = 2;

pub fn transpose(Region { graph, tasks, .. }: &mut Region, target: &Target) {
    if !target.has_threads() || target.is_block {
        return;
    }
    let mut copies = FxHashMap::default();
    for mut task in std::mem::take(tasks) {
        if let Work::Nests(nests) = &mut task.work
            && let Some(axis) = fastest_axis(graph, &nests[0])
        {
            let mut nest = nests.remove(0);
            let (most, extent, inner) = (nest.points(!0) / MIN_READS, nest.extents[axis as usize], nest.inner_axes());
            for (axes, node) in nest.dependence().into_iter().zip(&mut nest.nodes) {
                if let Op::Load { buffer, offset, .. } = &mut node.op
                    && (inner == 0 || axes & inner != 0)
                    && let table = value_in(*buffer)
                    && graph.ty(table).elements() <= most
                    && let Some((dims, transposed)) = across_rows(offset, (axis, extent), graph.ty(table).elements())
                {
                    let copy = *copies.entry((table, dims)).or_insert_with(|| copy(graph, tasks, table, dims));
                    (*buffer, *offset) = (buffer_of(copy), transposed);
                }
            }
            task = Task::of_nest(nest, task.footprint.updates, task.origins, task.writes);
        }
        tasks.push(task);
    }
}

/// The axis along which a large map or reduction goes through its largest array.
fn fastest_axis(graph: &Graph, nest: &Nest) -> Option<u32> {
    let stores = nest.stores.iter().map(|store| (store.buffers[0], &store.offset));
    let (_, offset) = nest.loads().chain(stores).max_by_key(|(buffer, _)| graph.ty(value_in(*buffer)).elements())?;
    let is_large = matches!(nest.form, Form::Map | Form::Reduce) && nest.points(!0) >= MIN_POINTS;
    (0..nest.extents.len() as u32).find(|&axis| is_large && offset.stride(axis) == Some(1))
}

/// If `axis` picks the row of a stack of matrices with so many `elements`: their shape, and the offset in their transposes.
fn across_rows(offset: &Expr, (axis, rows): (u32, i64), elements: i64) -> Option<([i64; 3], Expr)> {
    let columns = offset.stride(axis).filter(|&stride| stride > NEAR && elements % (rows * stride) == 0)?;
    let row = Expr::axis(axis, rows);
    let rest = offset.clone() - row.clone() * columns;
    let (matrix, column) = (rest.floor_div(rows * columns), rest.modulo(rows * columns));
    let dims = [elements / (rows * columns), rows, columns];
    Guard::within(&column, columns).is_always().then(|| (dims, (matrix * columns + column) * rows + row))
}

/// Adds the task that transposes each matrix of `table`, and gives its result.
fn copy(graph: &mut Graph, tasks: &mut Vec<Task>, table: Value, dims: [i64; 3]) -> Value {
    let origin = graph.definition(table).origin;
    graph.origin = Some(origin);
    let matrices = graph.reshape(table, &dims);
    let transposed = graph.transpose(matrices, &[0, 2, 1]);
    let extents = &graph.dims(transposed)[usize::from(dims[0] == 1)..];
    let (mut builder, mut coords) = (NestBuilder::default(), axes_of(extents));
    let place = linearize(&coords, extents);
    coords.swap(extents.len() - 2, extents.len() - 1);
    let offset = linearize(&coords, &dims[3 - extents.len()..]);
    let element =
        builder.push(Op::Load { buffer: buffer_of(table), offset, guard: Guard::default() }, graph.dtype(table));
    let stores = vec![Store::new(buffer_of(transposed), place, element)];
    let nest = Nest { extents: extents.into(), outer: extents.len(), form: Form::Map, nodes: builder.finish(), stores };
    tasks.push(Task::of_nest(nest, Vec::new(), vec![origin], Writes::Opaque));
    transposed
}
