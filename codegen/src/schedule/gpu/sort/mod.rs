//! Sorts and top-k. The length of a row and the kind of order leave one method that suits.

mod merge;
mod radix;
mod tiles;
mod top_k;

use std::fmt;

use xlac_ir::kernel::Nest;

use super::traffic::Traffic;
use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::sort::record::Sort;

/// A shorter row is sorted whole, however few of its elements are kept.
const MIN_SELECTED: i64 = 512;

/// A `tile` is the most records that a block holds in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    TopK { tile: i64 },
    Bitonic { tile: i64 },
    Radix,
    Merge { tile: i64 },
}

pub fn candidate(traffic: &Traffic) -> Candidate<Method> {
    let sort = Sort::of(traffic.nest);
    let tile = tiles::capacity(&sort, traffic.target);
    let levels = i64::from(power_above(sort.length.min(tile)).ilog2());
    let network = levels * (levels + 1) / 2;
    let merges = i64::from(power_above(ceil_div(sort.length, tile)).ilog2());
    // With each method: its launches, its passes over memory, and the comparisons or moves of one record.
    let (method, launches, passes, steps) = match () {
        _ if sort.keeps_few() && sort.length > MIN_SELECTED && sort.keep <= tile / 4 => {
            (Method::TopK { tile }, 2, 1, 1)
        }
        _ if sort.length <= tile => (Method::Bitonic { tile }, 1, 1, network),
        _ if sort.comparator.is_none() => (Method::Radix, 3 * sort.digits(), 2 * sort.digits(), 8 * sort.digits()),
        _ => (Method::Merge { tile }, 1 + merges, 1 + merges, network + 4 * merges),
    };
    let records = sort.rows * sort.length;
    let once = traffic.work(ceil_div(records, tile), tile / 8 + 1);
    let instructions = once.instructions + 4.0 * records as f64 * steps as f64;
    let work = WorkEstimate { launches, instructions, memory_bytes: once.memory_bytes * passes as f64, ..once };
    Candidate::new(method, &work, traffic.target)
}

pub fn phases<'a>(nest: &'a Nest, method: Method, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let (sort, warp) = (Sort::of(nest), context.target.warp().into());
    match method {
        Method::TopK { tile } => top_k::phases(context, sort, tile, warp),
        Method::Bitonic { tile } => vec![tiles::sort_tiles(sort, tile, None)],
        Method::Radix => radix::phases(context, sort, warp),
        Method::Merge { tile } => merge::phases(context, sort, tile),
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TopK { tile } => write!(f, "top-k by the minima of buckets tile={tile}"),
            Self::Bitonic { tile } => write!(f, "bitonic sort tile={tile}"),
            Self::Radix => f.write_str("radix sort"),
            Self::Merge { tile } => write!(f, "merge sort tile={tile}"),
        }
    }
}
