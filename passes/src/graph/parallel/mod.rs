//! Parallel regions: moves an axis of independent rows out of loops and branches, so that each block takes a tile of rows through
//! all of them, with its state on the chip.
//!
//! A region grows around each loop that is fastest so, and takes in the row-wise work beside it. A loop that has no such axis may
//! still be a region of one instance. Within a loop that cannot be a region, the longest runs that can are.

mod axes;
mod cost;
mod guess;
mod independence;
mod tile;

use std::cell::RefCell;
use std::sync::Arc;

use axes::{Axis, Frame};
use cost::Profile;
use guess::Guess;
use independence::Prover;
use tile::{Slice, Tiler, Tiling, is_free};
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Loop, NodeId, Op, Parallel, Value, Values};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::Scalar;

use crate::analysis::induction::trip_count;
use crate::graph::speculate::{attempt_at, might_guess, repays, retry};
use crate::pipeline::Context;
use crate::remarks::{NotParallel, Remark};
use crate::rewrite::{copy_node, map_functions, replay, with_parameters};
use crate::tasks::register_loops;

/// A kernel has room for 512 pointers. This leaves some for the constants that later passes make.
const MAX_ARGUMENTS: usize = 400;

/// Estimates are rough, and a register loop of many rows has the least to go wrong. So a region must promise to be this much faster.
const REGISTER_LOOP_BIAS: f64 = 2.0;

/// An attempt may be wasted, and has the loop compiled twice. So it must promise to be this much faster.
const ATTEMPT_BIAS: f64 = 2.0;

pub fn form(graph: &Graph, context: &mut Context) -> Graph {
    let (options, remarks) = (context.options, RefCell::new(&mut context.remarks));
    let (target, constants) = (&options.target, options.constants());
    // A GPU's atomics take whole words, and its deterministic scatters are sorted first.
    let least_colliding_bits = match (target.has_threads(), options.deterministic) {
        (false, _) => 0,
        (true, false) => 32,
        (true, true) => u32::MAX,
    };
    let prover = Prover { axis: None, least_colliding_bits, constants };
    map_functions(graph, &|function, _| {
        let formed = || Former::new(&Frame::new(function), target, prover, true).form(&mut remarks.borrow_mut());
        options.tidy(has_loop(function).then(formed).flatten(), function)
    })
}

fn has_loop(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::Case(branches) => branches.iter().any(|branch| has_loop(branch)),
        op => matches!(op, Op::While(_)),
    })
}

fn constants_in(graph: &Graph) -> usize {
    let within = |op: &Op| op.subgraphs().into_iter().map(constants_in).sum::<usize>();
    graph.nodes().iter().map(|node| usize::from(matches!(node.op, Op::Constant(_))) + within(&node.op)).sum()
}

/// The axis of a region, the rows of its tiles, and its time.
#[derive(Clone, Copy)]
struct Seed {
    axis: Option<Axis>,
    tile: i64,
    ns: f64,
}

/// The nodes that are waiting to become a region, in order and with the views of their results.
#[derive(Default)]
struct Run {
    axis: Option<Axis>,
    nodes: Vec<NodeId>,
}

struct Former<'a> {
    frame: &'a Frame<'a>,
    target: &'a Target,
    prover: Prover,
    /// Whether loops may become attempts.
    may_guess: bool,
    uses: Vec<u32>,
    seeds: Vec<Option<Seed>>,
    /// What each loop or branch with regions within it becomes, unless it joins one itself: a graph of its operands.
    nested: Vec<Option<Graph>>,
    out: Graph,
    /// What each value has become, unless it is waiting in the run.
    copies: Vec<Option<Value>>,
    run: Run,
}

impl<'a> Former<'a> {
    fn new(frame: &'a Frame<'a>, target: &'a Target, prover: Prover, may_guess: bool) -> Self {
        let graph = frame.graph;
        let ((out, parameters), mut copies) =
            (with_parameters(graph.types(graph.parameters())), vec![None; graph.value_count()]);
        graph.parameters().iter().zip(parameters).for_each(|(old, new)| copies[old.index()] = Some(new));
        Self {
            frame,
            target,
            prover,
            may_guess,
            uses: graph.use_counts(),
            seeds: Vec::new(),
            nested: Vec::new(),
            out,
            copies,
            run: Run::default(),
        }
    }

    /// Nothing if the graph has no region.
    fn form(mut self, remarks: &mut Vec<Remark>) -> Option<Graph> {
        let graph = self.frame.graph;
        let ids = || (0..graph.nodes().len()).map(NodeId::new);
        for id in ids() {
            let seed = self.seed(id);
            let attempt = self.attempt(id, seed.ok().flatten(), remarks);
            let seed = seed.map_err(|reason| {
                remarks.extend(attempt.is_none().then(|| Remark::new(graph.node(id).origin, reason)))
            });
            let seed = seed.ok().flatten().filter(|_| attempt.is_none());
            let nested = attempt.or_else(|| seed.is_none().then(|| self.within(id, remarks))?);
            self.seeds.push(seed);
            self.nested.push(nested);
        }
        let seeds = self.seeds.clone();
        if seeds.iter().all(Option::is_none) && self.nested.iter().all(Option::is_none) {
            return None;
        }
        let mut kinds: Vec<Seed> = seeds.iter().flatten().copied().filter(|seed| seed.axis.is_some()).collect();
        kinds.dedup_by_key(|seed| seed.axis);
        for (id, node) in ids().zip(graph.nodes()).filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
            let is_ready = node.operands.iter().all(|operand| self.copies[operand.index()].is_some());
            if is_free(graph, node)
                && !is_ready
                && self.prover_for(self.run.axis).is_row_wise(self.frame, id, &self.uses)
            {
                self.run.nodes.push(id);
            } else if let Some(seed) =
                seeds[id.index()].or_else(|| kinds.iter().copied().find(|&seed| self.joins(id, seed)))
            {
                if self.run.axis != seed.axis || seed.axis.is_none() {
                    self.finish_run();
                }
                self.run.axis = seed.axis;
                self.run.nodes.push(id);
            } else {
                if !is_ready {
                    self.finish_run();
                }
                self.copy(id);
            }
        }
        self.finish_run();
        self.out.results = self.copies_of(&graph.results).into_vec();
        Some(self.out)
    }

    fn prover_for(&self, axis: Option<Axis>) -> Prover {
        Prover { axis, ..self.prover }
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
        let tiles = axes.iter().zip(&profiles).map(|(&axis, profile)| (axis, profile.best_tile()));
        let (axis, (tile, ns)) = tiles.min_by(|a, b| a.1.1.total_cmp(&b.1.1)).ok_or(NotParallel::NeedsTheDevice)?;
        let least = |of: fn(&Profile<'a>) -> f64| profiles.iter().map(of).fold(f64::INFINITY, f64::min);
        let (mut launches_ns, register_loop_ns) = (least(Profile::launches_ns), least(Profile::register_loop_ns));
        // A region of few instances leaves cores idle that the loops within it might use.
        if axis.map_or(1, |axis| axis.extent) / tile < i64::from(self.target.cores / 2) {
            launches_ns -= self.saving_within(id);
        }
        tracing::debug!(
            rows = axis.map(|axis| axis.extent),
            tile,
            ns,
            launches_ns,
            register_loop_ns,
            "a loop as a region"
        );
        let bias = if axes.len() > 1 { REGISTER_LOOP_BIAS } else { 1.0 };
        let (beats_launches, beats_registers) = (ns < launches_ns, bias * ns <= register_loop_ns);
        // A loop that is no region becomes a register loop if it can. Finding that out takes a while.
        let wins = if beats_launches != beats_registers && self.is_register_loop(id) {
            beats_registers
        } else {
            beats_launches
        };
        match (wins, beats_launches) {
            (false, false) => Err(if axes.len() == 1 { NotParallel::RowsDepend } else { NotParallel::LongSteps }),
            _ => Ok(wins.then_some(Seed { axis, tile, ns })),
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
        all.filter(|&axis| self.prover_for(axis).is_row_wise(self.frame, id, &self.uses)).collect()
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
            let inner = Former::new(frame, self.target, self.prover, false);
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
        let savings = axes.filter(|&axis| self.prover_for(axis).is_row_wise(self.frame, id, &self.uses)).map(as_region);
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
        let with_trial = |guess: &Guess, inner: &Loop, ask: &dyn Fn(&Former, NodeId) -> bool| {
            let trial = guess.alone(inner, &observed);
            ask(
                &Former::new(&Frame::new(&trial), self.target, self.prover, false),
                NodeId::new(trial.nodes().len() - 1),
            )
        };
        let is_row_wise = |trial: &Former, id| trial.row_wise_axes(id).contains(&trial.axes(id).first().copied());
        let is_faster = |trial: &Former, id| {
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
        Former::new(&Frame::new(&out), self.target, self.prover, false).form(remarks)
    }

    fn is_register_loop(&self, id: NodeId) -> bool {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        register_loops::lower(graph, node, &self.uses, self.target).is_ok()
            || attempt_at(graph, node, &self.uses, self.target).is_some()
    }

    /// A loop or branch with regions within it, if it gains by any.
    fn within(&self, id: NodeId, remarks: &mut Vec<Remark>) -> Option<Graph> {
        let frames = self.frame.nested(id);
        let formed = frames.iter().map(|inner| {
            has_loop(inner.graph).then(|| Former::new(inner, self.target, self.prover, self.may_guess).form(remarks))?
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
    fn joins(&self, id: NodeId, Seed { axis, tile, .. }: Seed) -> bool {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let has_rows = node.results.iter().any(|&result| self.frame.dim(result, axis).is_some());
        if !has_rows || matches!(node.op, Op::Constant(_)) || is_free(graph, node) {
            return false;
        }
        self.prover_for(axis).is_row_wise(self.frame, id, &self.uses) && {
            let profile = Profile::of(self.frame, &[id], axis, self.target);
            let outside = if let Op::While(_) = node.op { profile.register_loop_ns() } else { f64::INFINITY };
            profile.added_ns(tile) <= 2.0 * outside.min(profile.launches_ns()) + f64::from(self.target.launch_ns)
        }
    }

    fn copies_of(&self, values: &[Value]) -> Values {
        values.iter().map(|value| self.copies[value.index()].expect("the run that made it is finished")).collect()
    }

    fn copy(&mut self, id: NodeId) {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let operands = self.copies_of(&node.operands);
        let copies = match self.nested[id.index()].take() {
            Some(formed) => {
                replay(&formed, &operands, |node, operands| copy_node(&mut self.out, &formed, node, operands))
            }
            None => copy_node(&mut self.out, graph, node, &operands),
        };
        node.results.iter().zip(copies).for_each(|(old, new)| self.copies[old.index()] = Some(new));
    }

    fn finish_run(&mut self) {
        let Run { axis, nodes } = std::mem::take(&mut self.run);
        self.add_run(&nodes, axis);
    }

    /// A run that would have too many arguments is cut in two.
    fn add_run(&mut self, run: &[NodeId], axis: Option<Axis>) {
        let (graph, has_seed) = (self.frame.graph, run.iter().any(|id| self.seeds[id.index()].is_some()));
        let (views, members): (Vec<_>, Vec<_>) = run.iter().partition(|&&id| is_free(graph, graph.node(id)));
        if has_seed && self.add_region(&members, run, axis) {
            views.into_iter().for_each(|id| self.copy(id));
        } else if has_seed && run.len() > 1 {
            run.chunks(run.len().div_ceil(2)).for_each(|half| self.add_run(half, axis));
        } else {
            run.iter().for_each(|&id| self.copy(id));
        }
    }

    /// The results of a run's members that something else reads, directly or through the run's views.
    fn escaping(&self, run: &[NodeId]) -> Vec<Value> {
        let (graph, mut outside, mut escaping) = (self.frame.graph, self.uses.clone(), Vec::new());
        for node in run.iter().rev().map(|&id| graph.node(id)) {
            let read = Vec::from_iter(node.results.iter().copied().rev().filter(|result| outside[result.index()] > 0));
            if !is_free(graph, node) || read.is_empty() {
                node.operands.iter().for_each(|operand| outside[operand.index()] -= 1);
                escaping.extend(read);
            }
        }
        escaping.reverse();
        escaping
    }

    /// Makes a region of the `members` of a run, unless it has too many arguments.
    fn add_region(&mut self, members: &[NodeId], run: &[NodeId], axis: Option<Axis>) -> bool {
        let (graph, (rows, _)) = (self.frame.graph, Profile::of(self.frame, members, axis, self.target).best_tile());
        let on_chip_bytes = i64::from(self.target.scratch_bytes) / 2;
        let mut tiler = Tiler::new(self.frame, Tiling { prover: self.prover_for(axis), rows, on_chip_bytes });
        members.iter().for_each(|&id| tiler.add(id));
        let results: Vec<Slice> =
            self.escaping(run).into_iter().map(|value| (value, self.frame.dim(value, axis))).collect();
        let mut tiles: Vec<_> = results.iter().map(|&result| tiler.tile(result)).collect();
        // Every instance gives its own copy of a result that has no rows.
        for (tile, _) in tiles.iter_mut().zip(&results).filter(|(_, result)| result.1.is_none()) {
            *tile = tiler.out.graph.reshape(*tile, &[&[1], tiler.out.graph.dims(*tile)].concat());
        }
        let (inputs, body) = (tiler.inputs, tiler.out.finish(&tiles));
        if inputs.len() + results.len() + constants_in(&body) > MAX_ARGUMENTS {
            return false;
        }

        let instances = (axis.map_or(1, |axis| axis.extent) + rows - 1) / rows;
        self.out.origin = members
            .iter()
            .map(|&id| graph.node(id))
            .find(|node| matches!(node.op, Op::While(_)))
            .map(|node| node.origin);
        let operands: Vec<_> = inputs.iter().map(|&input| self.with_rows(input, instances * rows)).collect();
        let result_dims: Vec<_> = results.iter().map(|result| result.1.unwrap_or(0)).collect();
        let joined = |(&tile, &dim): (&Value, &usize)| body.ty(tile).with_extent(dim, instances * body.dims(tile)[dim]);
        let types: Vec<_> = body.results.iter().zip(&result_dims).map(joined).collect();
        let region =
            Parallel { instances, body, operand_dims: inputs.iter().map(|input| input.1).collect(), result_dims };
        for (&(value, dim), joined) in
            results.iter().zip(self.out.add(Op::Parallel(Arc::new(region)), &operands, types))
        {
            let coords = dim.map_or(vec![0.into()], |_| Vec::new()).into_iter().chain(axes_of(graph.dims(value)));
            self.copies[value.index()] = Some(self.out.view(joined, coords.collect(), graph.dims(value)));
        }
        // Only dead views read the other results.
        for &value in members.iter().flat_map(|&id| &graph.node(id).results) {
            let zero = Scalar::zero(graph.dtype(value));
            self.copies[value.index()].get_or_insert_with(|| self.out.splat(zero, graph.dims(value)));
        }
        true
    }

    /// The copy of an input, with its first rows repeated until it has `count`.
    fn with_rows(&mut self, (value, dim): Slice, count: i64) -> Value {
        let (whole, ty) = (self.copies_of(&[value])[0], self.frame.graph.ty(value));
        let Some(dim) = dim else { return whole };
        let padded = ty.with_extent(dim, count).dims;
        let mut coords = axes_of(&padded);
        coords[dim] = coords[dim].modulo(ty.dims[dim]);
        self.out.view(whole, coords, &padded)
    }
}
