//! Scatters of many updates into few elements. Each block gathers its own totals in shared memory, where atomics are
//! far less contended, and merges them into the target once.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{Nest, Store, Write};
use xlac_ir::lir::Stmt;
use xlac_ir::scalar::{Scalar, ScalarFn};

use super::budget::{Budget, MODEST_SHARED_BYTES, USUAL_THREADS};
use super::map::Map;
use super::traffic::Traffic;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Update};
use crate::schedule::common::phase::Phase;
use std::fmt;

/// A block repays totals of its own if it has this many updates for each.
const UPDATES_FOR_EACH_TOTAL: i64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    pub map: Map,
    pub blocks: i64,
    pub identity: Scalar,
}

/// The combiner of the only store of a nest, whose updates may collide.
fn combiner(nest: &Nest) -> Option<&ScalarFn> {
    let [Store { write: Write::Combine { combiner, unique: false }, .. }] = &nest.stores[..] else { return None };
    Some(combiner)
}

impl Histogram {
    pub fn candidate(traffic: &Traffic, places: &[Place], budget: Budget) -> Option<Candidate<Self>> {
        let (nest, identity) = (traffic.nest, combiner(traffic.nest)?.identity()?);
        let target = places[nest.stores[0].buffers[0].index()];
        let threads = budget.threads_or(2 * USUAL_THREADS);
        let most = nest.points(!0) / (UPDATES_FOR_EACH_TOTAL * target.elements.max(threads));
        let blocks = most.min(2 * budget.busy_threads() / threads);
        let fits = target.elements * target.dtype.bytes() <= budget.shared_bytes.min(MODEST_SHARED_BYTES);
        (fits && target.dtype.bits() >= 32 && !budget.persistent && blocks > budget.cores / 8).then(|| {
            let map = Map { threads: threads as u32, lanes: 1, unroll: 4, ..Map::choose(traffic, budget) };
            let work = WorkEstimate {
                scratch_bytes: nest.points(!0) as f64 * target.dtype.bytes() as f64,
                ..traffic.work(blocks, threads)
            };
            Candidate::new(Self { map, blocks, identity }, &work, traffic.target)
        })
    }

    pub fn phase<'a>(&'a self, nest: &'a Nest) -> Phase<'a> {
        let &Self { ref map, blocks, identity } = self;
        let width = i64::from(map.threads);
        Phase::new(blocks, map.threads, move |b, places, block| {
            let (buffer, member) = (nest.stores[0].buffers[0].index(), thread(b));
            let (target, mut private) = (places[buffer], places.to_vec());
            let totals = Place::shared(b, target.dtype, target.elements);
            private[buffer] = totals;

            let identity = b.constant(identity, 1);
            b.stride(&member, totals.elements, width, |b, bin| totals.store(b, &bin, None, identity, 1));
            b.stmt(Stmt::Barrier);
            let evaluator = Evaluator::new(nest, &private);
            b.stride(&block, map.tiles(), blocks, |b, tile| {
                map.run_from(b, &evaluator, &map.first_vector(tile, member.clone()));
            });
            b.stmt(Stmt::Barrier);
            b.stride(&member, totals.elements, width, |b, bin| {
                let values = &[totals.load(b, &bin, &Guard::default(), 1)];
                let combiner = combiner(nest).expect("the schedule is of this nest");
                Update { places: &[target], combiner, offset: &bin, mask: None, values, lanes: 1 }.atomically(b);
            });
        })
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "histogram in shared memory blocks={} {}", self.blocks, self.map)
    }
}
