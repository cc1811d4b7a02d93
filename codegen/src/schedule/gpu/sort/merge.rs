//! Sorts long rows by any comparator.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::Builder;

use super::tiles::sort_tiles;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Indexing, Place, variable};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::sort::merge::Runs;
use crate::schedule::common::sort::record::{Sort, Table};

const THREADS: i64 = 128;
/// How many records of a merge one thread gives.
const SHARE: i64 = 4;

/// Sorts tiles in shared memory, and then doubles the sorted runs in each launch.
pub fn phases<'a>(context: &mut Context<'a>, sort: Sort<'a>, tile: i64) -> Vec<Phase<'a>> {
    let (records, shares) = (sort.rows * sort.length, ceil_div(sort.length, SHARE));
    let (table, blocks) = (Table::reserve(context, &sort, 2 * records), ceil_div(sort.rows * shares, THREADS));
    let widths = std::iter::successors(Some(tile), |width| Some(2 * width)).take_while(|&width| width < sort.length);
    let merges = (0..).zip(widths).map(|(pass, width)| {
        let (sort, table) = (sort.clone(), table.clone());
        let body = move |b: &mut Builder, places: &[Place], block: Expr| {
            let thread = block * THREADS + variable(b.thread_id(), THREADS);
            let (row, from) = (thread.floor_div(shares), thread.modulo(shares) * SHARE);
            let base = |pass: i64| row.clone() * sort.length + pass % 2 * records;
            let exists = b.holds(&Guard::within(&row, sort.rows));
            b.masked(exists, |b| {
                let start = b.index(&(from.floor_div(2 * width) * (2 * width)));
                let (from, run) = (b.index(&from), b.i32(width));
                Runs::new(b, &sort, &table, base(pass), start, run).merge(
                    b,
                    Some((from, SHARE)),
                    |b, place, record| {
                        if 2 * width < sort.length {
                            table.set(b, &(base(pass + 1) + place), None, &record);
                        } else {
                            sort.finish(b, places, &row, &place, &record);
                        }
                    },
                );
            });
        };
        Phase::new(blocks, THREADS as u32, body)
    });
    [sort_tiles(sort.clone(), tile, Some(table.clone()))].into_iter().chain(merges).collect()
}
