//! Decides for each loop whether it is a region, an attempt, or a loop with regions within it.

use std::cell::OnceCell;
use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::graph::{Graph, Loop, NodeId, Op};

use super::axes::{Axis, Frame};
use super::cost::{self, Profile};
use super::guess::Guess;
use super::independence::Prover;
use super::tile::is_free;
use super::{has_loop, runs};
use crate::analysis::induction::trip_count;
use crate::graph::speculate::{attempt_at, might_guess, repays, retry};
use crate::remarks::{NotParallel, Remark};
use crate::rewrite::with_parameters;
use crate::tasks::register_loops;

/// Estimates are rough, and a register loop has the least to go wrong. So a region must promise to be this much faster, except
/// against a CPU's scalar code for one row.
const REGISTER_LOOP_BIAS: f64 = 2.0;

/// An attempt may be wasted, and has the loop compiled twice. So it must promise to be this much faster.
const ATTEMPT_BIAS: f64 = 2.0;

/// The axis of a region, the rows of its tiles, and its time.
#[derive(Clone, Copy)]
pub struct Seed {
    pub axis: Option<Axis>,
    pub tile: i64,
    ns: f64,
}

/// What a node becomes, unless it joins the region of a neighbour.
pub enum Choice {
    Keep,
    /// A region grows around it.
    Seed(Seed),
    /// A graph of its operands, which has regions within it.
    Replace(Graph),
}

impl Choice {
    pub fn seed(&self) -> Option<Seed> {
        if let Self::Seed(seed) = self { Some(*seed) } else { None }
    }
}

pub struct Chooser<'a> {
    pub frame: &'a Frame<'a>,
    pub target: &'a Target,
    pub uses: Vec<u32>,
    prover: Prover,
    /// Whether loops may become attempts.
    may_guess: bool,
    /// What `register_loop_rows` has found for each node, since that takes a while.
    register_loops: Vec<OnceCell<Option<i64>>>,
}

impl<'a> Chooser<'a> {
    pub fn new(frame: &'a Frame<'a>, target: &'a Target, prover: Prover, may_guess: bool) -> Self {
        let register_loops = vec![OnceCell::new(); frame.graph.nodes().len()];
        Self { frame, target, uses: frame.graph.use_counts(), prover, may_guess, register_loops }
    }

    /// The graph with its regions, or nothing if it has none.
    pub fn form(&self, remarks: &mut Vec<Remark>) -> Option<Graph> {
        let ids = (0..self.frame.graph.nodes().len()).map(NodeId::new);
        let choices: Vec<_> = ids.map(|id| self.choose(id, remarks)).collect();
        choices.iter().any(|choice| !matches!(choice, Choice::Keep)).then(|| runs::form(self, &choices))
    }

    fn choose(&self, id: NodeId, remarks: &mut Vec<Remark>) -> Choice {
        let seed = self.seed(id);
        if let Some(attempt) = self.attempt(id, seed.ok().flatten(), remarks) {
            return Choice::Replace(attempt);
        }
        match seed {
            Ok(Some(seed)) => return Choice::Seed(seed),
            Ok(None) => {}
            Err(reason) => remarks.push(Remark::new(self.frame.graph.node(id).origin, reason)),
        }
        self.within(id, remarks).map_or(Choice::Keep, Choice::Replace)
    }

    pub fn prover_for(&self, axis: Option<Axis>) -> Prover {
        Prover { axis, ..self.prover }
    }

    pub fn is_row_wise(&self, id: NodeId, axis: Option<Axis>) -> bool {
        self.prover_for(axis).is_row_wise(self.frame, id, &self.uses)
    }

    /// The best region for a loop by itself, or nothing if it is faster as a register loop.
    fn seed(&self, id: NodeId) -> Result<Option<Seed>, NotParallel> {
        let node = self.frame.graph.node(id);
        if !matches!(node.op, Op::While(_)) {
            return Ok(None);
        } else if node.op.has_effects() {
            return Err(NotParallel::SideEffects);
        }
        let axes = self.row_wise_axes(id);
        let profiles: Vec<_> = axes.iter().map(|&axis| Profile::of(self.frame, &[id], axis, self.target)).collect();
        let tiles = profiles.iter().map(Profile::best_tile).enumerate();
        let (best, (tile, ns)) = tiles.min_by(|a, b| a.1.1.total_cmp(&b.1.1)).ok_or(NotParallel::NeedsTheDevice)?;
        let (axis, mut launches_ns) = (axes[best], profiles[best].launches_ns());
        // A region of few instances leaves cores idle that the loops within it might use.
        if axis.map_or(1, |axis| axis.extent) / tile < i64::from(self.target.cores / 2) {
            launches_ns -= self.saving_within(id);
        }
        // A loop that is no region becomes a register loop if it can, and launches otherwise.
        let register_loop_ns = self.register_loop_rows(id).map(|rows| {
            let own = axes.iter().position(|axis| axis.is_some_and(|axis| axis.extent == rows));
            let bias = if rows > 1 || self.target.has_threads() { REGISTER_LOOP_BIAS } else { 1.0 };
            profiles[own.unwrap_or(0)].register_loop_ns(rows) / bias
        });
        let rows = axis.map(|axis| axis.extent);
        tracing::debug!(rows, tile, ns, launches_ns, register_loop_ns, "a loop as a region");
        match register_loop_ns {
            _ if ns < register_loop_ns.unwrap_or(launches_ns) => Ok(Some(Seed { axis, tile, ns })),
            Some(_) => Ok(None),
            None if axes.len() == 1 => Err(NotParallel::RowsDepend),
            None => Err(NotParallel::LongSteps),
        }
    }

    /// The axes of a loop's state.
    fn axes(&self, id: NodeId) -> Vec<Axis> {
        let mut axes = Vec::new();
        for axis in self.frame.graph.node(id).results.iter().flat_map(|&result| self.frame.axes(result)) {
            if (2..=i32::MAX.into()).contains(&axis.extent) && !axes.contains(&axis) {
                axes.push(axis);
            }
        }
        axes
    }

    fn row_wise_axes(&self, id: NodeId) -> Vec<Option<Axis>> {
        let all = [None].into_iter().chain(self.axes(id).into_iter().map(Some));
        all.filter(|&axis| self.is_row_wise(id, axis)).collect()
    }

    /// How much sooner a loop or branch ends as launches, if the loops within it are regions.
    fn saving_within(&self, id: NodeId) -> f64 {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let runs = match &node.op {
            Op::While(inner) => {
                trip_count(graph, inner, &node.operands).map_or(cost::USUAL_TRIPS, |count| count as f64)
            }
            op => 1.0 / op.subgraphs().len() as f64,
        };
        let of_frame = |frame: &Frame| {
            let inner = Chooser::new(frame, self.target, self.prover, false);
            let with_graphs =
                (0..frame.graph.nodes().len()).map(NodeId::new).filter(|&id| !frame.nested(id).is_empty());
            with_graphs.map(|id| inner.saving(id)).sum::<f64>()
        };
        runs * self.frame.nested(id).iter().map(of_frame).sum::<f64>()
    }

    fn saving(&self, id: NodeId) -> f64 {
        let is_loop = matches!(self.frame.graph.node(id).op, Op::While(_));
        let axes = self.axes(id).into_iter().map(Some).filter(|_| is_loop);
        let profile = |axis| Profile::of(self.frame, &[id], axis, self.target);
        let as_region = |axis| profile(None).launches_ns() - profile(axis).best_tile().1;
        let savings = axes.filter(|&axis| self.is_row_wise(id, axis)).map(as_region);
        savings.fold(self.saving_within(id), f64::max)
    }

    /// A loop whose rows are tied only by votes in its body, as attempts that are regions. Nothing unless that beats its `own` seed.
    fn attempt(&self, id: NodeId, own: Option<Seed>, remarks: &mut Vec<Remark>) -> Option<Graph> {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let Op::While(inner) = &node.op else { return None };
        if !self.may_guess || own.is_some_and(|seed| seed.axis.is_some()) || !might_guess(node) {
            return None;
        }
        let observed = Vec::from_iter(node.results.iter().map(|result| self.uses[result.index()] > 0));
        let with_trial = |guess: &Guess, inner: &Loop, ask: &dyn Fn(&Chooser, NodeId) -> bool| {
            let trial = guess.alone(inner, &observed);
            ask(
                &Chooser::new(&Frame::new(&trial), self.target, self.prover, false),
                NodeId::new(trial.nodes().len() - 1),
            )
        };
        let is_row_wise = |trial: &Chooser, id| trial.row_wise_axes(id).contains(&trial.axes(id).first().copied());
        let is_faster = |trial: &Chooser, id| {
            let launches =
                || Profile::of(trial.frame, &[id], None, self.target).launches_ns() - trial.saving_within(id);
            let as_one_block = own.map(|_| Profile::of(trial.frame, &[id], None, self.target).best_tile().1);
            let seed = trial.seed(id).ok().flatten().filter(|seed| seed.axis.is_some());
            seed.is_some_and(|seed| ATTEMPT_BIAS * seed.ns < as_one_block.unwrap_or_else(launches))
        };
        let axes = self.axes(id).into_iter().filter(|axis| repays(axis.extent, self.target));
        let mut guesses = axes.filter_map(|axis| Guess::new(self.frame, id, axis, self.prover.constants));
        let guess = guesses.find(|guess| with_trial(guess, &guess.untested, &is_row_wise));
        let guess = guess.filter(|guess| !self.is_register_loop(id) && with_trial(guess, &guess.tested, &is_faster))?;

        // A solver's first step is often a special one.
        let (mut out, operands) = with_parameters(graph.types(&node.operands));
        out.origin = Some(node.origin);
        out.results =
            retry(&mut out, inner, &operands, 1, |body, state| guess.add(body, &guess.tested, state, &observed))
                .into_vec();
        Chooser::new(&Frame::new(&out), self.target, self.prover, false).form(remarks)
    }

    /// The rows of the register loop that a loop can be, by itself or as an attempt.
    fn register_loop_rows(&self, id: NodeId) -> Option<i64> {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let attempt = || Some(attempt_at(graph, node, &self.uses, self.target)?.1);
        *self.register_loops[id.index()]
            .get_or_init(|| register_loops::rows(graph, node, &self.uses, self.target).ok().or_else(attempt))
    }

    fn is_register_loop(&self, id: NodeId) -> bool {
        self.register_loop_rows(id).is_some()
    }

    /// A loop or branch with regions within it, if it gains by any.
    fn within(&self, id: NodeId, remarks: &mut Vec<Remark>) -> Option<Graph> {
        let frames = self.frame.nested(id);
        let formed = frames.iter().map(|inner| {
            has_loop(inner.graph)
                .then(|| Chooser::new(inner, self.target, self.prover, self.may_guess).form(remarks))?
        });
        let formed: Vec<_> = formed.collect();
        if formed.iter().all(Option::is_none) || self.is_register_loop(id) {
            return None;
        }
        let mut graphs = formed.into_iter().zip(frames).map(|(new, old)| new.unwrap_or_else(|| old.graph.clone()));
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let op = match node.op {
            Op::While(_) => Op::While(Arc::new(Loop { condition: graphs.next()?, body: graphs.next()? })),
            _ => Op::Case(graphs.map(Arc::new).collect()),
        };
        let (mut out, operands) = with_parameters(graph.types(&node.operands));
        out.origin = Some(node.origin);
        out.results = out.add(op, &operands, graph.types(&node.results)).into_vec();
        Some(out)
    }

    /// Whether a node that is no seed is as fast in a region as outside it.
    pub fn joins(&self, id: NodeId, Seed { axis, tile, .. }: Seed) -> bool {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let has_rows = node.results.iter().any(|&result| self.frame.dim(result, axis).is_some());
        if !has_rows || matches!(node.op, Op::Constant(_)) || is_free(graph, node) {
            return false;
        }
        self.is_row_wise(id, axis) && {
            let profile = Profile::of(self.frame, &[id], axis, self.target);
            let outside = if let Op::While(_) = node.op {
                profile.register_loop_ns(axis.map_or(1, |axis| axis.extent))
            } else {
                f64::INFINITY
            };
            profile.added_ns(tile) <= 2.0 * outside.min(profile.launches_ns()) + f64::from(self.target.launch_ns)
        }
    }
}
