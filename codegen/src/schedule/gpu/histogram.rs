//! Scatters of many updates into few elements. Each block gathers its own totals in shared memory, where atomics are
//! far less contended, and merges them into the target once.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{Nest, Store, Write};
use xlac_ir::lir::{Inst, Stmt, Type};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::budget::{Budget, MODEST_SHARED_BYTES, USUAL_THREADS};
use super::map::Map;
use super::traffic::Traffic;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, native_atomic};
use crate::schedule::common::phase::Phase;
use std::fmt;

/// A block repays totals of its own if it has this many updates for each.
const UPDATES_FOR_EACH_TOTAL: i64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    pub map: Map,
    pub blocks: i64,
    pub merge: Merge,
}

/// How the only store of a nest combines its updates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Merge {
    op: ScalarOp,
    identity: Scalar,
}

impl Merge {
    pub fn of(nest: &Nest) -> Option<Self> {
        let [Store { write: Write::Combine { combiner, unique: false }, .. }] = &nest.stores[..] else { return None };
        Some(Self { op: native_atomic(combiner)?, identity: combiner.identity()? })
    }
}

impl Histogram {
    pub fn candidate(traffic: &Traffic, places: &[Place], budget: Budget) -> Option<Candidate<Self>> {
        let (nest, merge) = (traffic.nest, Merge::of(traffic.nest)?);
        let target = places[nest.stores[0].buffers[0].index()];
        let threads = budget.threads_or(2 * USUAL_THREADS);
        let most = nest.points(!0) / (UPDATES_FOR_EACH_TOTAL * target.elements.max(threads));
        let blocks = most.min(2 * budget.busy_threads() / threads);
        let fits = target.elements * target.dtype.bytes() <= budget.shared_bytes.min(MODEST_SHARED_BYTES);
        (fits && !budget.persistent && blocks > budget.cores / 8).then(|| {
            let map = Map { threads: threads as u32, lanes: 1, unroll: 4, ..Map::choose(traffic, budget) };
            let work = WorkEstimate {
                scratch_bytes: nest.points(!0) as f64 * target.dtype.bytes() as f64,
                ..traffic.work(blocks, threads)
            };
            Candidate::new(Self { map, blocks, merge }, &work, traffic.target)
        })
    }

    pub fn phase<'a>(&'a self, nest: &'a Nest) -> Phase<'a> {
        let &Self { ref map, blocks, merge } = self;
        let width = i64::from(map.threads);
        Phase::new(blocks, map.threads, move |b, places, block| {
            let (buffer, member) = (nest.stores[0].buffers[0].index(), thread(b));
            let (target, mut private) = (places[buffer], places.to_vec());
            let totals = Place::shared(b, target.dtype, target.elements);
            private[buffer] = totals;

            let identity = b.constant(merge.identity, 1);
            b.stride(&member, totals.elements, width, |b, bin| totals.store(b, &bin, None, identity, 1));
            b.stmt(Stmt::Barrier);
            let evaluator = Evaluator::new(nest, &private);
            b.stride(&block, map.tiles(), blocks, |b, tile| {
                map.run_from(b, &evaluator, &map.first_vector(tile, member.clone()));
            });
            b.stmt(Stmt::Barrier);
            b.stride(&member, totals.elements, width, |b, bin| {
                let (value, address) = (totals.load(b, &bin, &Guard::default(), 1), target.address(b, &bin, 1));
                b.inst(Inst::Atomic { op: Some(merge.op), address, value }, Type::scalar(target.dtype));
            });
        })
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "histogram in shared memory blocks={} {}", self.blocks, self.map)
    }
}
