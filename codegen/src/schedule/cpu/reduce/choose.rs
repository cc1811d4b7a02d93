//! Sizes a reduction's vectors and blocks.

use xlac_ir::index::{Access, Expr};
use xlac_ir::kernel::{Nest, NodeId};

use super::passes::Passes;
use super::{Order, Reduce, STREAMED_ROWS};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{members, reductions};
use crate::schedule::cpu::estimate::{Choice, Estimator, interleaved};
use crate::schedule::cpu::hints::{NonTemporal, streams};
use crate::schedule::cpu::walk::{Grid, Walk};

/// The most columns whose sums a block keeps in its nearest cache.
const CACHE_BLOCK_COLUMNS: i64 = 4096;
/// The fewest points that are worth a partial result of their own.
const POINTS_PER_PARTIAL: i64 = 32;
/// A loop of no more steps does not repay keeping its accumulators in variables.
const MAX_WRITTEN_OUT: i64 = 4;

/// With vectors as `choice` has them, and about so many `blocks`.
pub fn candidate(estimator: &Estimator, mut passes: Passes, choice: Choice, mut blocks: i64) -> Candidate<Reduce> {
    let (&Estimator { nest, target, .. }, has_columns) = (estimator, !passes.columns.is_empty());
    let across = choice.axis.filter(|&axis| axis < nest.outer);
    let (serial_ns, length) = (choice.serial_ns, nest.points(nest.inner_axes()));

    let accumulators = reductions(nest).iter().map(|reduction| reduction.inputs.len() as u32).sum::<u32>();
    let registers =
        (120 * passes.passes.len() as u32 / estimator.body().max(1)).min(target.registers / 2 / accumulators.max(1));
    let registers = if nest.points(!0) < 1024 { 1 } else { registers.clamp(1, 4) };
    // Code size is better spent on copies of the body without bounds checks than on wider vectors.
    let registers = if estimator.has_guards(nest.inner_axes()) { registers.min(2) } else { registers };
    // Lanes that run along the row must be merged at its end, so only a long row gets wide vectors.
    let widen = |axis: usize| {
        let most = if across.is_some() { length } else { length / i64::from(4 * choice.lanes) };
        interleaved(choice.lanes, most.min(registers.into()) as u32, nest.extents[axis])
    };
    let lanes = choice.axis.map_or(1, widen);
    let is_plain = passes.passes.len() == 1 && !has_columns;
    let streamed = across.is_some_and(|axis| is_plain && is_tall(nest, estimator, axis, lanes));
    let written_out = !streamed
        && estimator.has_short_rows()
        && across.is_some_and(|axis| length <= MAX_WRITTEN_OUT || estimator.shuffles_rows(axis));
    let lanes = if streamed || written_out { choice.lanes } else { lanes };

    let mut copies = estimator.copies(if streamed { STREAMED_ROWS as u32 } else { lanes / choice.lanes }).max(2);
    let along = Walk::new(nest, members(nest.inner_axes()), choice.axis, lanes);
    let along = if written_out {
        copies = 2;
        along.written_out()
    } else {
        if streamed { along.unrolled(nest, STREAMED_ROWS) } else { along }.specialised(nest, &mut copies)
    };
    let rows = Walk::new(nest, 0..nest.outer, choice.axis, lanes).specialised(nest, &mut copies);

    if has_columns {
        blocks = blocks.min(target.cores.into()).min((rows.steps() / 8).max(2));
    }
    let cache_block = CACHE_BLOCK_COLUMNS / i64::from(lanes);
    let mut row_grid = Grid::new(&rows, blocks, |level| if streamed && level.step > 1 { cache_block / 2 } else { 1 });
    if streamed {
        row_grid.limit(rows.levels.len() - 1, cache_block);
    }
    // Several passes over a split row take a launch each, and go to memory each time.
    let splits = !has_columns && row_grid.blocks() < if passes.passes.len() == 1 { target.cores.into() } else { 2 };
    let parts = (blocks.min(target.cores.into()) / row_grid.blocks()).min(length / POINTS_PER_PARTIAL);
    let along_grid = Grid::new(&along, if splits { parts.max(1) } else { 1 }, |_| 1);
    let in_parts = streamed || along_grid.blocks() > 1;
    if !in_parts {
        let points = along.size() * i64::from(rows.lanes());
        passes.keep(estimator, choice, i64::from(target.scratch_bytes) / 2 / points);
    } else if across.is_none() {
        let points = rows.size() * along.size();
        passes.keep(estimator, choice, i64::from(target.scratch_bytes * target.cores) / 2 / points);
    }

    let nontemporal = NonTemporal::choose(estimator, choice.axis);
    let is_staged =
        passes.passes.len() > 1 && !in_parts && nest.outer > 0 && estimator.bytes() > target.scratch_bytes.into();
    let prefetched = choice.axis.filter(|_| is_staged && across.is_none()).map_or_else(Default::default, |axis| {
        let loads: Vec<NodeId> = (0..nest.nodes.len()).map(NodeId::new).collect();
        let mut stores = streams(estimator, axis, &[], &passes.stores_along);
        stores.retain(|stream| !nontemporal.covers(stream.buffer));
        [streams(estimator, axis, &loads, &[]), stores]
    });
    let order = match (streamed, in_parts) {
        (true, _) => Order::Streamed,
        (_, true) => Order::SplitRows,
        _ => Order::WholeRows,
    };
    let launches = if in_parts { passes.passes.len() as i64 + 1 } else { 1 + i64::from(has_columns) };
    let work = WorkEstimate { launches, blocks: row_grid.blocks() * along_grid.blocks(), ..choice.work };
    let (rows, along) = ((rows, row_grid), (along, along_grid));
    Candidate::new(Reduce { order, passes, lanes, rows, along, nontemporal, prefetched, serial_ns }, &work, target)
}

/// Whether a large matrix is summed down its columns. A few columns at a time would jump through memory, so whole
/// rows are read in order and the sums are kept in memory instead.
fn is_tall(nest: &Nest, estimator: &Estimator, axis: usize, lanes: u32) -> bool {
    let is_matrix = |offset: &Expr| {
        let axes = Nest::axes_in(offset, &estimator.dependence);
        let rows = nest.points(axes & nest.inner_axes());
        estimator.access(offset, axis) == Access::Contiguous && rows > 16 && rows * nest.extents[axis] > 16 << 10
    };
    nest.extents[axis] > lanes.into() && nest.loads().any(|(_, offset)| is_matrix(offset))
}
