//! Horizontal fusion: independent nests that share launches, each with its own range of blocks.

use rustc_hash::FxHashSet;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{BufferId, Nest};
use xlac_ir::lir::Builder;

use crate::schedule::common::evaluate::{Indexing, Place};
use crate::schedule::common::phase::Phase;

/// The buffers that some nests read and write.
#[derive(Default)]
pub struct Footprint {
    read: FxHashSet<BufferId>,
    written: FxHashSet<BufferId>,
}

impl Footprint {
    /// Adds `nest`, unless it has to wait for one that was added before.
    pub fn admits(&mut self, nest: &Nest) -> bool {
        let read = || nest.loads().map(|load| load.0);
        let written = || nest.all_stores().flat_map(|store| store.buffers.iter().copied());
        let waits = read().chain(written()).any(|buffer| self.written.contains(&buffer))
            || written().any(|buffer| self.read.contains(&buffer));
        if !waits {
            self.read.extend(read());
            self.written.extend(written());
        }
        !waits
    }
}

/// Joins the first phases of all nests, then the second ones, and so on. All have blocks of one size.
pub fn join(mut nests: Vec<Vec<Phase>>) -> Vec<Phase> {
    if nests.len() == 1 {
        return nests.remove(0);
    }
    let mut nests: Vec<_> = nests.into_iter().map(Vec::into_iter).collect();
    let next = || {
        let phases: Vec<Phase> = nests.iter_mut().filter_map(Iterator::next).collect();
        let (blocks, threads) = (phases.iter().map(|phase| phase.blocks).sum(), phases.first()?.threads);
        let resident_blocks = phases.iter().map(|phase| phase.resident_blocks).max()?;
        let joined = Phase::new(blocks, threads, move |b, places, block| dispatch(b, &phases, places, &block));
        Some(Phase { resident_blocks, ..joined })
    };
    std::iter::from_fn(next).collect()
}

/// Finds a block's phase by bisection.
fn dispatch(b: &mut Builder, phases: &[Phase], places: &[Place], block: &Expr) {
    if let [phase] = phases {
        let block = b.opaque(block, phase.blocks);
        overlay_shared_memory(b, 0, |b| (phase.body)(b, places, block));
        return;
    }
    let (first, second) = phases.split_at(phases.len() / 2);
    let boundary: i64 = first.iter().map(|phase| phase.blocks).sum();
    let early = b.holds(&Guard::default().and_at_least_zero(-block.clone() + (boundary - 1)));
    let early = early.expect("the second half has a block");
    let late = block.clone() - boundary;
    b.branch(early, |b| dispatch(b, first, places, block), |b| dispatch(b, second, places, &late));
}

/// Lets `body` lay its shared arrays over all but the first `kept` of the earlier ones, which no thread of the block
/// is using by then. Tells whether it has any.
pub fn overlay_shared_memory(b: &mut Builder, kept: usize, body: impl FnOnce(&mut Builder)) -> bool {
    let earlier = b.program.shared.split_off(kept);
    body(b);
    let sizes = &mut b.program.shared;
    let used = sizes.len() > kept;
    sizes.resize(sizes.len().max(kept + earlier.len()), 0);
    sizes[kept..].iter_mut().zip(earlier).for_each(|(size, earlier)| *size = earlier.max(*size));
    used
}
