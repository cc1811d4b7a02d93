//! What the caches are told: which lines are needed soon, and which stores should go past them.

use xlac_ir::index::{Access, Expr};
use xlac_ir::kernel::{BufferId, Nest, NodeId, Op, Store, Write};
use xlac_ir::lir::Builder;

use super::estimate::Estimator;
use crate::schedule::common::evaluate::{Evaluator, Place, Point};

/// Shorter runs of stores would leave many lines half written.
const MIN_STREAMED_BYTES: i64 = 1024;

/// A load or store that runs along the vectors, through an array too large to stay near the core.
#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    pub buffer: BufferId,
    pub offset: Expr,
    line_bytes: i64,
}

/// Those of `loads` and `stores` that are streams along `axis`.
pub fn streams(estimator: &Estimator, axis: usize, loads: &[NodeId], stores: &[Store]) -> Vec<Stream> {
    let nest = estimator.nest;
    let loaded = loads.iter().filter_map(|&load| match &nest.node(load).op {
        Op::Load { buffer, offset, .. } => Some((*buffer, offset, load)),
        _ => None,
    });
    let stored = stores.iter().map(|store| (store.buffers[0], &store.offset, store.values[0]));
    let mut found: Vec<Stream> = Vec::new();
    for (buffer, offset, value) in loaded.chain(stored) {
        let bytes = (offset.bounds().1 - offset.bounds().0).saturating_mul(nest.node(value).dtype.bytes());
        let is_large = bytes > i64::from(estimator.target.scratch_bytes) / 4;
        let is_new = found.iter().all(|known| known.buffer != buffer);
        if is_large && is_new && !awaits_reduction(nest, offset) && estimator.access(offset, axis) == Access::Contiguous
        {
            found.push(Stream { buffer, offset: offset.clone(), line_bytes: estimator.target.line_bytes.into() });
        }
    }
    found
}

/// Whether `offset` is computed from a reduction, as from an argmax, and so is not known ahead.
fn awaits_reduction(nest: &Nest, offset: &Expr) -> bool {
    if !offset.has_symbols() {
        return false;
    }
    let mut awaits = Vec::with_capacity(nest.nodes.len());
    let reads_any = |op: &Op, marked: &[bool]| {
        let mut found = false;
        op.for_each_operand(&mut |operand| found |= marked.get(operand.index()) == Some(&true));
        found
    };
    for node in &nest.nodes {
        awaits.push(matches!(node.op, Op::Reduce { .. }) || reads_any(&node.op, &awaits));
    }
    reads_any(&Op::Index(offset.clone()), &awaits)
}

/// Asks for `count` elements of each stream, from a scalar `point` on.
pub fn prefetch(b: &mut Builder, evaluator: &Evaluator, streams: &[Stream], mut point: Point, count: i64) {
    for stream in streams {
        let (place, first) = (evaluator.places[stream.buffer.index()], evaluator.locate(b, &mut point, &stream.offset));
        for skipped in (0..count).step_by((stream.line_bytes / place.dtype.bytes()) as usize) {
            place.prefetch(b, &(first.clone() + skipped));
        }
    }
}

/// The buffers that get non-temporal stores. These go past the caches, which spares reading their old contents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NonTemporal(Vec<BufferId>);

impl NonTemporal {
    pub fn choose(estimator: &Estimator, vector: Option<usize>) -> Self {
        let nest = estimator.nest;
        // A nest that moves more than this has pushed its first results out of the cache by the time it ends.
        let cache_bytes = i64::from(estimator.target.cache_bytes);
        let Some(axis) = vector.filter(|_| estimator.bytes() > cache_bytes) else { return Self::default() };
        let fills_lines = |store: &&Store| {
            let (axes, bytes) =
                (Nest::axes_in(&store.offset, &estimator.dependence), nest.node(store.values[0]).dtype.bytes());
            let row_start = store.offset.clone() - Expr::axis(axis as u32, nest.extents[axis]);
            store.write == Write::Replace
                && store.guard.is_always()
                && store.mask.is_none()
                && estimator.access(&store.offset, axis) == Access::Contiguous
                && row_start.divisor() * bytes % 16 == 0
                && nest.extents[axis] * bytes >= MIN_STREAMED_BYTES
                && nest.points(axes) * bytes > cache_bytes / 8
        };
        Self(nest.stores.iter().filter(fills_lines).map(|store| store.buffers[0]).collect())
    }

    /// Leaves out the buffers that may be updated in place, whose lines are in the cache anyway.
    pub fn unless_in_place(mut self, nest: &Nest) -> Self {
        for store in nest.stores.iter().filter(|store| nest.loads().any(|(_, offset)| *offset == store.offset)) {
            self.0.retain(|&buffer| buffer != store.buffers[0]);
        }
        self
    }

    pub fn covers(&self, buffer: BufferId) -> bool {
        self.0.contains(&buffer)
    }

    pub fn apply(&self, places: &[Place]) -> Vec<Place> {
        let mut places = places.to_vec();
        self.0.iter().for_each(|buffer| places[buffer.index()].nontemporal = true);
        places
    }
}
