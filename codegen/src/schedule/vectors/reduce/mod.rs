//! Reductions. Vectors run along a row or across rows, whichever the strides favour.

mod emit;
mod partials;
mod passes;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use xlac_ir::index::{Access, Expr};
use xlac_ir::kernel::{Nest, NestBuilder, NodeId, Op, Span};

use self::emit::Emitter;
use self::partials::Partials;
use self::passes::Passes;
use super::cost::{Costs, blocks_for, interleaved};
use super::hints::{Bypass, Stream, streams};
use super::timed;
use super::walk::{Grid, Walk};
use crate::schedule::evaluate::{Cascade, Place, cascade, members, reductions};
use crate::schedule::phase::{Context, Phase};

/// The width of the strip of columns whose sums a block keeps in its nearest cache.
const STRIP_ELEMENTS: i64 = 4096;
/// Rows that are added to a strip at once.
const STRIP_ROWS: i64 = 4;
/// The fewest points that are worth a partial result of their own.
const POINTS_PER_PARTIAL: i64 = 32;

struct Plan {
    nest: Nest,
    passes: Passes,
    lanes: u32,
    rows: (Walk, Grid),
    along: (Walk, Grid),
    partials: FxHashMap<NodeId, Partials>,
    /// For the sums that are kept in `partials` while they grow.
    in_memory: Cascade,
    /// Where the values are that one pass leaves for later ones, if each pass is a launch.
    kept: FxHashMap<NodeId, Place>,
    bypass: Bypass,
    /// What the second pass over a row asks for: the next row's loads, and its own stores.
    ahead: [Vec<Stream>; 2],
}

pub fn phases<'a>(nest: &Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let only_columns = reductions(nest).iter().all(|reduction| reduction.span == Span::Column);
    let nest = if only_columns { turned(nest) } else { nest.clone() };
    let (target, mut passes) = (context.target, Passes::new(&nest));
    let (costs, has_columns) = (Costs::new(&nest, target), !passes.columns.is_empty());
    let choice = costs.choose(if has_columns { nest.outer } else { 0 }..nest.extents.len(), false);
    let across = choice.axis.filter(|&axis| axis < nest.outer);
    let (serial_ns, length) = (choice.serial_ns, nest.points(nest.inner_axes()));

    let accumulators = reductions(&nest).iter().map(|reduction| reduction.inputs.len() as u32).sum::<u32>();
    let registers =
        (120 * passes.passes.len() as u32 / costs.body().max(1)).min(target.registers / 2 / accumulators.max(1));
    let registers = if nest.points(!0) < 1024 { 1 } else { registers.clamp(1, 4) };
    // Copies of the body that are rid of their guards gain more than a wider one does.
    let registers = if costs.has_guards(nest.inner_axes()) { registers.min(2) } else { registers };
    // Lanes that run along the row are merged at its end, which only a long row repays.
    let widen = |axis: usize| {
        let most = if across.is_some() { length } else { length / i64::from(4 * choice.lanes) };
        interleaved(choice.lanes, most.min(registers.into()) as u32, nest.extents[axis])
    };
    let lanes = choice.axis.map_or(1, widen);
    let streamed = across.is_some_and(|axis| passes.passes.len() == 1 && is_tall(&nest, &costs, axis, lanes));
    let lanes = if streamed { choice.lanes } else { lanes };

    let mut copies = costs.copies(if streamed { STRIP_ROWS as u32 } else { lanes / choice.lanes }).max(2);
    let along = Walk::new(&nest, members(nest.inner_axes()), choice.axis, lanes);
    let along = if streamed { along.unrolled(&nest, STRIP_ROWS) } else { along }.specialised(&nest, &mut copies);
    let rows = Walk::new(&nest, 0..nest.outer, choice.axis, lanes).specialised(&nest, &mut copies);

    let mut blocks = blocks_for(serial_ns, target);
    if has_columns {
        blocks = blocks.min(target.cores.into()).min((rows.steps() / 8).max(2));
    }
    let strip = STRIP_ELEMENTS / i64::from(lanes);
    let mut row_grid = Grid::new(&rows, blocks, |level| if streamed && level.step > 1 { strip / 2 } else { 1 });
    if streamed {
        row_grid.limit(rows.levels.len() - 1, strip);
    }
    // Several passes over a split row take a launch each, and go to memory each time.
    let splits = !has_columns && row_grid.blocks() < if passes.passes.len() == 1 { target.cores.into() } else { 2 };
    let parts = (blocks.min(target.cores.into()) / row_grid.blocks()).min(length / POINTS_PER_PARTIAL);
    let along_grid = Grid::new(&along, if splits { parts.max(1) } else { 1 }, |_| 1);
    let in_parts = streamed || along_grid.blocks() > 1;
    let mut kept = FxHashMap::default();
    if !in_parts {
        let points = along.size() * i64::from(rows.lanes());
        passes.keep(&costs, choice, i64::from(target.scratch_bytes) / 2 / points);
    } else if across.is_none() {
        let points = rows.size() * along.size();
        passes.keep(&costs, choice, i64::from(target.scratch_bytes * target.cores) / 2 / points);
        kept.extend(passes.saved().map(|node| (node, context.reserve(nest.node(node).dtype, points))));
    }

    let all = reductions(&nest);
    let in_memory = match streamed {
        true => cascade(&all, along_grid.steps(), STRIP_ROWS),
        false => cascade(all.iter().filter(|reduction| reduction.span == Span::Column), row_grid.steps(), 1),
    };
    let mut partials = FxHashMap::default();
    for reduction in all {
        let shape = match reduction.span {
            Span::Column => [row_grid.blocks(), along.size()],
            Span::Row if in_parts => [along_grid.blocks(), rows.size()],
            Span::Row => continue,
        };
        partials.insert(reduction.node, Partials::new(&nest, &reduction, shape, &in_memory, context));
    }
    let bypass = Bypass::choose(&costs, choice.axis);
    let is_staged =
        passes.passes.len() > 1 && !in_parts && nest.outer > 0 && costs.bytes() > target.scratch_bytes.into();
    let ahead = choice.axis.filter(|_| is_staged && across.is_none()).map_or_else(Default::default, |axis| {
        let loads: Vec<NodeId> = (0..nest.nodes.len()).map(NodeId::new).collect();
        let mut stores = streams(&costs, axis, &[], &passes.stores_along);
        stores.retain(|stream| !bypass.covers(stream.buffer));
        [streams(&costs, axis, &loads, &[]), stores]
    });
    let (rows, along) = ((rows, row_grid), (along, along_grid));
    let plan = Rc::new(Plan { nest, passes, lanes, rows, along, partials, in_memory, kept, bypass, ahead });
    let (blocks, count) = (plan.rows.1.blocks() * plan.along.1.blocks(), plan.passes.passes.len());
    let pass_ns = serial_ns / if in_parts { count as i64 } else { 1 };
    let phase = |number: usize| {
        let plan = plan.clone();
        timed(blocks, pass_ns, move |b, places, block| {
            let places = plan.bypass.apply(places);
            let emitter = Emitter::new(b, &plan, &places);
            match (streamed, in_parts) {
                (true, _) => emitter.strip(b, &block),
                (_, true) => emitter.part_of_rows(b, &block, number),
                _ => emitter.whole_rows(b, &block),
            }
        })
    };
    let mut phases: Vec<Phase> = (0..if in_parts { count } else { 1 }).map(phase).collect();
    if has_columns || in_parts && !plan.passes.row_stores.is_empty() {
        phases.push(finish(plan, if has_columns { Span::Column } else { Span::Row }, context));
    }
    phases
}

/// Merges the partial results, and does the stores that wait for them.
fn finish<'a>(plan: Rc<Plan>, span: Span, context: &Context) -> Phase<'a> {
    let (kept, reduced) = plan.kept_and_reduced(span);
    let serial_ns = kept.0.steps() * (reduced.1.blocks() + 4) * plan.partials.len() as i64;
    let grid = Grid::new(&kept.0, blocks_for(serial_ns, context.target), |_| 1);
    timed(grid.blocks(), serial_ns, move |b, places, block| {
        let shares = grid.shares(b, &block);
        Emitter::new(b, &plan, places).finish(b, &shares, span);
    })
}

impl Plan {
    fn kept_and_reduced(&self, span: Span) -> (&(Walk, Grid), &(Walk, Grid)) {
        if span == Span::Row { (&self.rows, &self.along) } else { (&self.along, &self.rows) }
    }
}

/// Whether a large matrix is summed down its columns. A few columns at a time would jump through memory, so whole
/// rows are read in order and the sums are kept in memory instead.
fn is_tall(nest: &Nest, costs: &Costs, axis: usize, lanes: u32) -> bool {
    let is_matrix = |offset: &Expr| {
        let axes = Nest::axes_in(offset, &costs.dependence);
        let rows = nest.points(axes & nest.inner_axes());
        costs.access(offset, axis) == Access::Contiguous && rows > 16 && rows * nest.extents[axis] > 16 << 10
    };
    nest.extents[axis] > lanes.into() && nest.loads().any(|(_, offset)| is_matrix(offset))
}

/// The same nest with its outer and inner axes exchanged, so that its columns are rows.
fn turned(nest: &Nest) -> Nest {
    let (count, inner) = (nest.extents.len(), nest.extents.len() - nest.outer);
    let axes: Vec<Expr> = (0..count).map(|at| Expr::axis(((at + inner) % count) as u32, nest.extents[at])).collect();
    let mut builder = NestBuilder::default();
    let stores = builder.splice(nest, &axes, &mut |buffer| buffer);
    let mut nodes = builder.finish();
    for node in &mut nodes {
        if let Op::Reduce { span, .. } = &mut node.op {
            *span = Span::Row;
        }
    }
    let extents = [&nest.extents[nest.outer..], &nest.extents[..nest.outer]].concat();
    Nest { extents, outer: inner, form: nest.form, nodes, stores }
}
