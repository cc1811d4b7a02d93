//! Scatters of many updates into few elements. Each block gathers its own totals in shared memory, where atomics are
//! far less contended, and merges them into the target once.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{Nest, Store, Write};
use xlac_ir::lir::{Inst, Stmt, Type};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::map::MapPlan;
use super::thread;
use crate::schedule::evaluate::{Evaluator, Indexing, Place, native_atomic};
use crate::schedule::phase::Phase;

pub struct HistogramPlan {
    pub map: MapPlan,
    pub blocks: i64,
    pub merge: Merge,
}

/// How the only store of a nest combines its updates.
#[derive(Clone, Copy)]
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

impl HistogramPlan {
    pub fn phase(self, nest: &Nest) -> Phase<'_> {
        let Self { map, blocks, merge } = self;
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
