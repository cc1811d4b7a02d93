//! Does several iterations of a stencil in one pass over memory. Each point recomputes what it needs of its neighbours'
//! earlier steps, by the same operations, so the results keep their bits.

mod grid;
mod history;

use std::collections::BTreeMap;
use std::sync::Arc;

use grid::Grid;
use history::History;
use xlac_ir::Target;
use xlac_ir::kernel::{BufferId, Nest, Step};

use super::outline::Outliner;
use super::{Action, Command, Slot, SlotId};

const MOST_STEPS: i64 = 8;

/// Of all nests together. Beyond this, compiling takes long and registers run out.
const MOST_NODES: usize = 1500;

/// How much dearer an operation is on an edge, for its guards and its scattered loads.
const EDGE_COST: f64 = 12.0;

/// What one more step must save of the time for each, to be worth the longer code.
const LEAST_SAVING: f64 = 0.1;

/// A launch that does several iterations.
pub struct Leap {
    pub steps: i64,
    pub launch: Action,
    /// The slots of the state that change. Their new values go to as many slots after the existing ones.
    pub changed: Vec<SlotId>,
    nodes: usize,
    step_ns: f64,
}

/// A loop whose body runs `count` times.
pub struct Iterations<'a> {
    pub count: i64,
    pub body: &'a [Command],
    pub swaps: &'a [(SlotId, SlotId)],
    pub state: &'a [SlotId],
    pub slots: &'a [Slot],
    pub target: &'a Target,
}

impl Iterations<'_> {
    /// Only threads share the recomputed values of neighbouring points.
    pub fn best_leap(&self) -> Option<Leap> {
        self.target.has_threads().then_some(())?;
        let mut history = History::new(self.slots).and(self.body, self.swaps)?;
        let (mut best, mut step_ns) = (None, self.step_ns());
        for steps in 2..=MOST_STEPS.min(self.count / 2) {
            let Some(longer) = history.and(self.body, self.swaps) else { break };
            history = longer;
            let gains = |leap: &Leap| leap.step_ns < (1.0 - LEAST_SAVING) * step_ns;
            let Some(leap) = self.leap(&history, steps).filter(gains) else { break };
            step_ns = leap.step_ns;
            // A further step would not fit, and is slow to try.
            if 2 * best.insert(leap).nodes > MOST_NODES {
                break;
            }
        }
        best
    }

    /// The least time of one iteration as it is.
    fn step_ns(&self) -> f64 {
        let ns = |command: &Command| match &command.action {
            Action::Launch { kernel, .. } => kernel.nests().iter().map(|nest| kernel.least_ns(nest, self.target)).sum(),
            copy => {
                let bytes: i64 = copy.slots().iter().map(|slot| self.slots[slot.index()].bytes()).sum();
                bytes / i64::from(self.target.bytes_per_ns)
            }
        };
        self.body.iter().map(ns).sum::<i64>() as f64
    }

    fn leap(&self, history: &History, steps: i64) -> Option<Leap> {
        let Self { slots, target, .. } = *self;
        let changed: Vec<SlotId> = self.state.iter().copied().filter(|&slot| history.changes(slot)).collect();
        let mut by_size = BTreeMap::<i64, Vec<_>>::new();
        for (new, &slot) in (slots.len()..).zip(&changed) {
            by_size.entry(slots[slot.index()].elements).or_default().push((slot, BufferId::new(new)));
        }
        let (mut edges, mut interiors) = (Vec::new(), Vec::new());
        for (&points, results) in &by_size {
            let narrowest = results.iter().map(|(slot, _)| slots[slot.index()].dtype.bytes()).min()?;
            let grid = Grid { history, results, shape: history.shape(points) };
            let nests = grid.nests((i64::from(target.vector_bytes) / narrowest).max(1))?;
            edges.extend(nests.0);
            interiors.push(nests.1);
        }
        let nodes: usize = edges.iter().chain(&interiors).map(|nest| nest.nodes.len()).sum();
        (1..=MOST_NODES).contains(&nodes).then_some(())?;

        let arithmetic_ns = |nests: &[Nest]| {
            nests.iter().map(|nest| nest.operations() as f64).sum::<f64>() / f64::from(target.ops_per_ns)
        };
        let edges_ns = EDGE_COST * arithmetic_ns(&edges) + edges.len() as f64 * f64::from(target.launch_ns);
        // A thread's points have most of their earlier steps in common, and more with each step.
        let interior_ns = arithmetic_ns(&interiors) / steps as f64;

        let slots: Vec<_> = slots.iter().chain(changed.iter().map(|slot| &slots[slot.index()])).cloned().collect();
        let mut outliner = Outliner::new(&slots);
        let outline = |nest| Step::Nest(outliner.nest(nest, &|buffer| SlotId(buffer.0)));
        let nests = edges.into_iter().chain(interiors).map(outline).collect();
        let (kernel, arguments) = outliner.finish(nests);
        let bytes: f64 = kernel.buffers.iter().map(|buffer| (buffer.elements * buffer.dtype.bytes()) as f64).sum();
        let step_ns = (edges_ns + interior_ns.max(bytes / f64::from(target.bytes_per_ns))) / steps as f64;
        Some(Leap { steps, launch: Action::Launch { kernel: Arc::new(kernel), arguments }, changed, nodes, step_ns })
    }
}
