//! Gives a nest the axes that make its offsets simplest: split where they divide, joined where they run on, and
//! unrolled where that shares work.

use xlac_ir::index::{Atom, Coords, Expr, Variable, axes_of};
use xlac_ir::kernel::{AxisSet, Form, Nest, NestBuilder, Node, Op, Span, Store, Write};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{Execution, Target};

use super::{Region, Task, Work};

pub const UNROLLED_AXIS: i64 = 4;
const MAX_UNROLLED: usize = 800;
/// Shuffling one element of each of a vector of rows into a register takes about so many operations.
const SHUFFLE_COST: i64 = 4;
/// The longest rows, and the fewest, that are unrolled so that vectors can run across them.
const MAX_SHORT_ROW: i64 = 9;
const MIN_SHORT_ROWS: i64 = 256;
/// In elements.
const LARGE_TABLE: i64 = 1 << 21;
const MAX_AXES: usize = 12;

pub fn normalize_axes(region: &mut Region, target: &Target) {
    let rewrite = |mut task: Task| {
        let Work::Nests(nests) = &mut task.work else { return task };
        Task::of_nest(normalize(nests.remove(0), target), task.footprint.updates, task.origins, task.writes)
    };
    region.tasks = std::mem::take(&mut region.tasks).into_iter().map(rewrite).collect();
}

fn normalize(nest: Nest, target: &Target) -> Nest {
    let mut nest = with_axes(&nest, nest.extents.clone(), nest.outer, &[axes_of(&nest.extents)]);
    while let Some(next) = split(&nest) {
        nest = next;
    }
    while let Some(next) = unroll(&nest, target).or_else(|| join(&nest)) {
        nest = next;
    }
    share_loads(nest)
}

/// The axes that `offset` numbers without gaps or repeats from 0, if it does that.
pub fn dense_axes(offset: &Expr) -> Option<AxisSet> {
    let mut terms: Vec<_> = offset.terms().iter().collect();
    terms.sort_by_key(|term| term.1);
    let (mut axes, mut count) = (0, 1);
    for (atom, stride) in terms {
        let Atom::Variable(Variable::Axis { id, extent }) = *atom else { return None };
        (axes, count) = (axes | 1 << id, (*stride == count).then(|| count * extent)?);
    }
    (offset.constant_term() == 0).then_some(axes)
}

/// Whether `offset` gives each point of `nest` an element of its own.
pub fn is_dense(nest: &Nest, offset: &Expr) -> bool {
    dense_axes(offset) == Some(nest.outer_axes() | nest.inner_axes())
}

/// The values of `count` axes at which `numbering`, a dense numbering of them, gives `number`.
pub fn axes_at(numbering: &Expr, number: &Expr, count: usize) -> Coords {
    let mut axes = vec![Expr::default(); count];
    for (atom, stride) in numbering.terms() {
        if let Atom::Variable(Variable::Axis { id, extent }) = *atom {
            axes[id as usize] = number.floor_div(*stride).modulo(extent);
        }
    }
    axes
}

fn exprs(nest: &Nest) -> impl Iterator<Item = &Expr> {
    nest.nodes.iter().flat_map(|node| node.op.exprs()).chain(nest.stores.iter().flat_map(Store::exprs))
}

/// The nest over new axes, once for each way given to read its old ones.
fn with_axes(nest: &Nest, extents: Vec<i64>, outer: usize, readings: &[Coords]) -> Nest {
    let (mut builder, mut stores) = (NestBuilder::default(), Vec::new());
    for store in readings.iter().flat_map(|axes| builder.splice(nest, axes, &mut |buffer| buffer)) {
        if !stores.contains(&store) {
            stores.push(store);
        }
    }
    let nodes = builder.finish();
    // Folding can leave a matmul with a constant operand, or drop the only reduction.
    let reduces = nodes.iter().any(|node| matches!(node.op, Op::Reduce { .. }));
    let mut nest = Nest { extents, outer, form: nest.form, nodes, stores };
    if matches!(nest.form, Form::Reduce | Form::Contraction { .. }) && !reduces {
        (nest.form, nest.outer) = (Form::Map, nest.extents.len());
    } else if matches!(nest.form, Form::Contraction { .. }) && !is_matmul(&nest) {
        nest.form = Form::Reduce;
    }
    nest
}

/// Whether the sum is of two factors that each vary along the row, and along some outer axis that the other ignores.
/// A matmul of one row has no such axis, and its matrix has them all.
fn is_matmul(nest: &Nest) -> bool {
    let dependence = nest.dependence();
    nest.nodes.iter().any(|node| {
        let Op::Reduce { inputs, .. } = &node.op else { return false };
        let Op::Map(ScalarOp::Mul, factors) = &nest.node(inputs[0]).op else { return false };
        let [left, right] = [0, 1].map(|side| dependence[factors[side].index()]);
        let own = [left & !right, right & !left].map(|own| own & nest.outer_axes());
        (!own.contains(&0) || own.contains(&nest.outer_axes())) && left & right & nest.inner_axes() != 0
    })
}

/// Replaces `count` axes from `first` by `extents`; `old` reads the replaced axes from the new ones.
fn replace_axes(
    nest: &Nest,
    first: usize,
    count: usize,
    extents: &[i64],
    old: impl Fn(&[Expr]) -> Vec<Coords>,
) -> Nest {
    let all = [&nest.extents[..first], extents, &nest.extents[first + count..]].concat();
    let outer = if first < nest.outer { nest.outer + extents.len() - count } else { nest.outer };
    let axes = axes_of(&all);
    let (before, new, after) = (&axes[..first], &axes[first..first + extents.len()], &axes[first + extents.len()..]);
    let readings: Vec<_> = old(new).iter().map(|replaced| [before, replaced, after].concat()).collect();
    with_axes(nest, all, outer, &readings)
}

fn split(nest: &Nest) -> Option<Nest> {
    let splittable = if matches!(nest.form, Form::Scan | Form::Sort) { nest.outer } else { nest.extents.len() };
    let (axis, low) =
        exprs(nest).find_map(|expr| digit_boundary(expr, splittable)).filter(|_| nest.extents.len() < MAX_AXES)?;
    Some(replace_axes(nest, axis, 1, &[nest.extents[axis] / low, low], |new| {
        vec![vec![new[0].clone() * low + new[1].clone()]]
    }))
}

/// An axis, and a factor of its extent at which a division in `expr` cuts it.
fn digit_boundary(expr: &Expr, splittable: usize) -> Option<(usize, i64)> {
    expr.terms().iter().find_map(|(atom, _)| {
        let (Atom::Div(inner, by) | Atom::Mod(inner, by)) = atom else { return None };
        let cut = inner.terms().iter().find_map(|(atom, stride)| {
            let Atom::Variable(Variable::Axis { id, extent }) = *atom else { return None };
            let low = (by % stride == 0).then(|| by / stride.abs())?;
            ((id as usize) < splittable && 1 < low && low < extent && extent % low == 0).then_some((id as usize, low))
        });
        cut.or_else(|| digit_boundary(inner, splittable))
    })
}

fn join(nest: &Nest) -> Option<Nest> {
    let dependence = nest.dependence();
    let runs_on = |&high: &usize| {
        let (extent, pair) = (nest.extents[high + 1], 3 << high);
        let agrees = |expr: &Expr| match (expr.stride(high as u32), expr.stride(high as u32 + 1)) {
            (Some(slow), Some(fast)) => slow == fast * extent,
            _ => false,
        };
        high + 1 != nest.outer
            && exprs(nest).all(agrees)
            && dependence.iter().all(|axes| axes & pair == 0 || axes & pair == pair)
    };
    let high = (0..nest.extents.len().saturating_sub(1)).find(runs_on)?;
    let low = nest.extents[high + 1];
    Some(replace_axes(nest, high, 2, &[nest.extents[high] * low], |new| {
        vec![vec![new[0].floor_div(low), new[0].modulo(low)]]
    }))
}

/// Unrolls a short outer axis if that settles guards, lets its points share what does not depend on it, or fills a CPU's vectors.
fn unroll(nest: &Nest, target: &Target) -> Option<Nest> {
    // The threads of a block are better used side by side.
    let shares_work = !(target.is_block && target.has_threads());
    let across = nest.nodes.iter().any(|node| matches!(node.op, Op::Reduce { span: Span::Column, .. }));
    if !matches!(nest.form, Form::Map | Form::Reduce)
        || across
        || nest.stores.iter().any(|store| store.write != Write::Replace)
    {
        return None;
    }
    let (dependence, all) = (nest.dependence(), nest.outer_axes() | nest.inner_axes());
    let pays = |&axis: &usize| {
        let gains = nest.nodes.iter().zip(&dependence).any(|(node, &axes)| match &node.op {
            Op::Holds(guard) => guard.constraints().iter().any(|bound| Nest::axes_in(bound, &dependence) == 1 << axis),
            Op::Map(..) | Op::Load { .. } => shares_work && axes == all & !(1 << axis) && axes != 0,
            _ => false,
        });
        let gains = gains && nest.extents[axis] <= UNROLLED_AXIS
            || target.execution == Execution::Cpu && is_faster_across_rows(nest, &dependence, axis);
        gains && nest.nodes.len() * nest.extents[axis] as usize <= MAX_UNROLLED && !has_tables(nest, axis)
    };
    let axis = (0..nest.outer).rfind(pays)?;
    Some(replace_axes(nest, axis, 1, &[], |_| (0..nest.extents[axis]).map(|place| vec![place.into()]).collect()))
}

/// Whether a map has many short rows along `axis`, and vectors along them would leave much to scalars: the work for a whole
/// row, or loads that are not consecutive.
fn is_faster_across_rows(nest: &Nest, dependence: &[AxisSet], axis: usize) -> bool {
    let (length, rows) = (nest.extents[axis], nest.outer_axes() & !(1 << axis));
    let has_short_rows = nest.form == Form::Map
        && axis + 1 == nest.outer
        && length <= MAX_SHORT_ROW
        && nest.extents[..axis].last() >= Some(&MIN_SHORT_ROWS);
    if !has_short_rows || nest.loads().any(|(_, offset)| offset.has_symbols()) {
        return false;
    }
    let cost = |(node, &axes): (&Node, &AxisSet)| match node.op {
        Op::Map(op, _) if axes == rows => i64::from(op.cost()),
        _ => 0,
    };
    nest.nodes.iter().zip(dependence).map(cost).sum::<i64>() >= SHUFFLE_COST * length
        || length <= UNROLLED_AXIS && nest.loads().any(|(_, offset)| offset.stride(axis as u32) > Some(1))
}

/// Whether each point of `axis` gathers from a large table of its own. A cache holds those better one after another.
fn has_tables(nest: &Nest, axis: usize) -> bool {
    nest.nodes.iter().any(|node| match &node.op {
        Op::Load { offset, .. } => offset.has_symbols() && offset.stride(axis as u32) >= Some(LARGE_TABLE),
        _ => false,
    })
}

/// Shares the load of an element that is loaded anyway with its guarded loads, and drops the nodes that nothing reads.
fn share_loads(nest: Nest) -> Nest {
    let (mut builder, axes) = (NestBuilder::default(), axes_of(&nest.extents));
    for node in &nest.nodes {
        // Symbols are numbered afresh in the copy.
        if let Op::Load { buffer, offset, guard } = &node.op
            && guard.is_always()
            && !offset.has_symbols()
        {
            builder.share(*buffer, offset.clone());
        }
    }
    let stores = builder.splice(&nest, &axes, &mut |buffer| buffer);
    let shared = Nest { nodes: builder.finish(), stores, ..nest };
    with_axes(&shared, shared.extents.clone(), shared.outer, &[axes])
}
