//! Sorts and top-k.
//!
//! Every algorithm orders *records*: the values that are compared, and last the position that they came from. The
//! stored inputs are then evaluated at those positions, so no algorithm moves a payload.

mod across;
mod bitonic;
mod merge;
mod radix;
mod record;
mod select;
mod serial;
#[cfg(test)]
mod tests;
mod tiles;

use across::Across;
use record::Sort;
use xlac_ir::Execution;
use xlac_ir::kernel::Nest;

use super::phase::{Context, Phase};

/// Selection pays when it keeps at most one element in this many.
const SPARSE: i64 = 8;

pub(super) fn phases<'a>(nest: &'a Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let sort = Sort::of(nest);
    let by_key = sort.comparator.is_none();
    let sparse = by_key && sort.keep * SPARSE <= sort.length;
    let Execution::Gpu { warp } = context.target.execution else {
        return vec![on_cores(context, sort, sparse)];
    };
    let tile = tiles::capacity(&sort, context.target);
    match () {
        _ if sparse && sort.length > 1024 && sort.keep <= tile / 4 => select::phases(context, sort, tile, warp.into()),
        _ if sort.length <= tile => vec![tiles::sort_tiles(sort, tile, None)],
        _ if by_key => radix::phases(context, sort, warp.into()),
        _ => merge::phases(context, sort, tile),
    }
}

/// The method that is expected to take the least time for a row.
fn on_cores<'a>(context: &mut Context, sort: Sort<'a>, sparse: bool) -> Phase<'a> {
    let (length, keep) = (sort.length, sort.keep.max(1));
    let (method, row_ns): (fn(&mut Context, Sort<'a>) -> Phase<'a>, i64) = match () {
        _ if sparse => (serial::heap_select, length / 4 + 30 * keep * i64::from((length / keep).ilog2() + 1)),
        _ if sort.comparator.is_none() && length >= 32 * sort.digits() => {
            (serial::radix_sort, sort.digits() * (3 * length + 250))
        }
        _ => (serial::merge_sort, 10 * length * i64::from(length.ilog2())),
    };
    match Across::plan(&sort, context.target) {
        Some(across) if across.row_ns() < row_ns => across.phase(),
        _ => method(context, sort),
    }
}
