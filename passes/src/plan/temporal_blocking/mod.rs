//! Temporal blocking: several iterations of a stencil in one pass over memory. Each point recomputes what it needs of its
//! neighbours' earlier steps, by the same operations, so the results keep their bits.

mod grid;
mod history;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grid::Grid;
use history::History;
use xlac_ir::Target;
use xlac_ir::kernel::{BufferId, Nest, Step};

use super::outline::Outliner;
use super::{Action, Command, Repeat, Routine, Slot, SlotId, reference};

const MAX_STEPS: i64 = 8;

/// Of all nests together. Beyond this, compiling takes long and registers run out.
const MAX_NODES: usize = 1500;

/// How much more an operation costs on an edge, for its guards and its scattered loads.
const EDGE_COST: f64 = 12.0;

/// What one more step must save of the time for each, to be worth the longer code.
const MIN_SAVING: f64 = 0.1;

/// A launch that does several iterations.
struct TimeBlock {
    steps: i64,
    launch: Action,
    /// The slots of the state that change. Their new values go to as many slots after the existing ones.
    changed: Vec<SlotId>,
    nodes: usize,
    step_ns: f64,
}

/// A loop whose body runs `count` times.
struct Iterations<'a> {
    count: i64,
    body: &'a [Command],
    swaps: &'a [(SlotId, SlotId)],
    state: &'a [SlotId],
    slots: &'a [Slot],
    target: &'a Target,
}

pub fn block_stencils(routine: &mut Routine, target: &Target) {
    routine.rewrite_loops(|mut command, slots| {
        let blocked = blocked_loop(&mut command, slots, target);
        let is_left = blocked.is_none() || !matches!(command.action, Action::Loop { repeat: Repeat::Times(0), .. });
        blocked.into_iter().chain(is_left.then_some(command)).collect()
    });
}

/// If `command` repeats a stencil, a loop that does its iterations several at a time. `command` keeps the remainder.
fn blocked_loop(command: &mut Command, slots: &mut Vec<Slot>, target: &Target) -> Option<Command> {
    let Action::Loop { repeat: Repeat::Times(count), body, swaps, state } = &mut command.action else { return None };
    let TimeBlock { steps, launch, changed, .. } =
        Iterations { count: *count, body, swaps, state, slots, target }.best_block()?;
    let with_next = |slot: SlotId| {
        let Slot { dtype, elements, .. } = slots[slot.index()];
        (slot, Slot::temporary(dtype, elements).add_to(slots))
    };
    let outputs: Vec<_> = changed.into_iter().map(with_next).collect();
    let reference = command.reference.is_some().then(|| reference::iterations(body, swaps, steps, slots, &outputs));
    let origins = BTreeSet::from_iter(body.iter().flat_map(|command| command.origins.iter().copied()));
    let launch = Command { reference: reference.map(Box::new), ..Command::new(launch, Vec::from_iter(origins), slots) };
    let action = Action::Loop {
        repeat: Repeat::Times(*count / steps),
        body: vec![launch],
        swaps: outputs,
        state: state.clone(),
    };
    *count %= steps;
    Some(Command::new(action, command.origins.clone(), slots))
}

impl Iterations<'_> {
    /// Only threads share the recomputed values of neighbouring points.
    fn best_block(&self) -> Option<TimeBlock> {
        self.target.has_threads().then_some(())?;
        let mut history = History::new(self.slots).and(self.body, self.swaps)?;
        let (mut best, mut step_ns) = (None, self.step_ns());
        for steps in 2..=MAX_STEPS.min(self.count / 2) {
            let Some(longer) = history.and(self.body, self.swaps) else { break };
            history = longer;
            let gains = |block: &TimeBlock| block.step_ns < (1.0 - MIN_SAVING) * step_ns;
            let Some(block) = self.block(&history, steps).filter(gains) else { break };
            step_ns = block.step_ns;
            // A further step would not fit, and is slow to try.
            if 2 * best.insert(block).nodes > MAX_NODES {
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

    fn block(&self, history: &History, steps: i64) -> Option<TimeBlock> {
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
        (1..=MAX_NODES).contains(&nodes).then_some(())?;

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
        Some(TimeBlock {
            steps,
            launch: Action::Launch { kernel: Arc::new(kernel), arguments },
            changed,
            nodes,
            step_ns,
        })
    }
}
