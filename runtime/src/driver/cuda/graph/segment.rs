//! Cuts a plan into the longest runs of steps that a graph can hold. Most plans are one such segment.
//!
//! The host follows a loop or a branch that holds a host call, an FFT or linear algebra, and the runs within it are
//! segments in turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::capture::{MAX_UNROLLED, size};
use super::{GraphCache, Key};
use crate::driver::RunContext;
use crate::driver::cuda::context::Context;
use crate::driver::cuda::work::Work;
use crate::driver::plan::{Action, Step, flatten};
use crate::format::Cost;
use crate::{Graphs, Result};

/// Fewer commands are launched as quickly one by one.
const MIN_COMMANDS: u64 = 3;

pub struct Segment {
    pub steps: Vec<Step<Work>>,
    /// The entries in the table of bases that its addresses come from.
    bases: Vec<usize>,
    graphs: Mutex<GraphCache>,
}

impl Segment {
    /// Launches the segment as a graph, or returns false to leave it to the stream.
    ///
    /// # Safety
    /// The bases are bound to memory that stays valid until the compute stream has done the work.
    pub unsafe fn launch(&self, context: &Context, bases: &[usize], run: &RunContext) -> Result<bool> {
        let key: Key = self.bases.iter().map(|&entry| bases[entry]).collect();
        // SAFETY: passed on from the caller. The key has all that the graph's addresses depend on.
        unsafe { self.graphs.lock().launch(context, &self.steps, key, bases, run) }
    }
}

pub fn branches(steps: &[Step<Work>]) -> bool {
    flatten(steps).iter().any(|step| matches!(step, Step::While { .. } | Step::Case { .. }))
}

#[derive(Clone, Copy)]
pub struct Cutter {
    pub mode: Graphs,
    /// Whether the driver's graphs have loops and branches.
    pub has_conditional_nodes: bool,
}

impl Cutter {
    pub fn cut(self, steps: Vec<Step<Work>>) -> Vec<Step<Work>> {
        let (mut all, mut run) = (Vec::new(), Vec::new());
        for mut step in steps {
            if self.can_hold(std::slice::from_ref(&step)) {
                run.push(step);
                continue;
            }
            // A subplan's steps are shared by its calls, and stay on the stream.
            let bodies = match &mut step {
                Step::Action(_) | Step::Call { .. } => Vec::new(),
                Step::Repeat { body, .. } => vec![body],
                Step::While { condition, body, .. } => vec![condition, body],
                Step::Case { branches, .. } => branches.iter_mut().collect(),
            };
            bodies.into_iter().for_each(|body| *body = self.cut(std::mem::take(body)));
            all.extend(self.segment(std::mem::take(&mut run)));
            all.push(step);
        }
        all.extend(self.segment(run));
        all
    }

    fn can_hold(self, steps: &[Step<Work>]) -> bool {
        let is_captured = |step: &&Step<Work>| !matches!(step, Step::Action(action) if !action.work.can_be_captured());
        flatten(steps).iter().all(is_captured)
            && (self.has_conditional_nodes || size(steps, MAX_UNROLLED) < MAX_UNROLLED)
    }

    fn segment(self, steps: Vec<Step<Work>>) -> Vec<Step<Work>> {
        if size(&steps, MIN_COMMANDS) < MIN_COMMANDS {
            return steps;
        }
        let bases = BTreeSet::from_iter(flatten(&steps).into_iter().flat_map(Step::bases)).into_iter().collect();
        let graphs = GraphCache::new(self.mode, branches(&steps)).into();
        let work = Work::Segment(Arc::new(Segment { steps, bases, graphs }));
        vec![Step::Action(Action {
            work,
            places: Box::default(),
            label: "graph".into(),
            cost: Cost::default(),
            source: None,
        })]
    }
}
