//! Records a plan into a graph. Libraries can only be captured from a stream, so everything is; the stream's
//! dependencies are set before each command, which gives the graph its true shape.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraph, CUgraphConditionalNodeType as Conditional, CUgraphNode};

use super::order::{Commands, Order};
use crate::driver::RunContext;
use crate::driver::cuda::Handle;
use crate::driver::cuda::context::{Context, Stream, call};
use crate::driver::cuda::work::Work;
use crate::driver::plan::{Place, Step, Swaps};
use crate::{Graphs, Result};

/// A counted loop is written out in full up to this many commands.
pub const MAX_UNROLLED: u64 = 1024;
/// A longer one repeats a body of about this many, over which the cost of a trip is spread.
const COMMANDS_PER_TRIP: u64 = 128;

/// About how many commands the steps run, counting no further than `enough`.
pub fn size(steps: &[Step<Work>], enough: u64) -> u64 {
    let mut total = 0;
    for step in steps {
        let rest = enough - total;
        total += rest.min(match step {
            Step::Action(_) => 1,
            Step::Repeat { count, body, .. } => size(body, rest).max(1).saturating_mul(*count),
            Step::Call { body, .. } => size(body, rest).max(1),
            Step::While { .. } | Step::Case { .. } => rest,
        });
        if total == enough {
            break;
        }
    }
    total
}

pub fn capture(
    context: &Context,
    run: &RunContext,
    mode: Graphs,
    steps: &[Step<Work>],
    bases: &mut [usize],
) -> Result<Handle<sys::CUgraph_st>> {
    // SAFETY: `Handle` passes a valid pointer, and later the handle that was made.
    let graph = unsafe { Handle::new(|raw| call!(cuGraphCreate(raw, 0)), |raw| _ = sys::cuGraphDestroy(raw)) }?;
    match (Setting { context, run, mode, depth: 0 }).fill(graph.0, |recorder| recorder.steps(steps, bases)) {
        Ok(()) => Ok(graph),
        Err(error) => {
            // The driver may have destroyed the graph of a failed capture.
            std::mem::forget(graph);
            Err(error)
        }
    }
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    context: &'a Context,
    run: &'a RunContext<'a>,
    mode: Graphs,
    /// How many conditional nodes enclose the graph.
    depth: usize,
}

/// Records into one graph: the whole, or the body of a conditional node.
struct Recorder<'a> {
    setting: Setting<'a>,
    graph: CUgraph,
    stream: Stream,
    order: Order,
    /// The last nodes of each command.
    ends: Vec<Vec<CUgraphNode>>,
}

impl<'a> Setting<'a> {
    fn fill(self, graph: CUgraph, record: impl FnOnce(&mut Recorder<'a>) -> Result<()>) -> Result<()> {
        let mut recorder =
            Recorder { setting: self, graph, stream: Stream::new()?, order: Order::default(), ends: Vec::new() };
        // Relaxed, because libraries load their kernels, and other threads allocate, while this goes on.
        let (stream, mode) = (recorder.stream.raw(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the graph and the stream are alive, and the capture is ended whatever happens in it.
        unsafe {
            call!(cuStreamBeginCaptureToGraph(stream, graph, null(), null(), 0, mode))?;
            let recorded = record(&mut recorder).and_then(|()| recorder.follow(recorder.order.last()));
            recorded.and(call!(cuStreamEndCapture(stream, &mut null_mut())))?;
            if recorder.ends.is_empty() {
                call!(cuGraphAddEmptyNode(&mut null_mut(), graph, null(), 0))
            } else {
                Ok(())
            }
        }
    }
}

impl<'a> Recorder<'a> {
    fn steps(&mut self, steps: &[Step<Work>], bases: &mut [usize]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step, bases))
    }

    fn step(&mut self, step: &Step<Work>, bases: &mut [usize]) -> Result<()> {
        let Setting { context, run, .. } = self.setting;
        match step {
            Step::Action(action) => {
                let touched = (!action.runs_alone()).then(|| action.touched(bases));
                // SAFETY: a capture only records; the graph is launched for these bases alone.
                let recorded = self.command(touched, |stream| unsafe { action.enqueue(bases, stream, context, run) });
                recorded.map_err(|error| error.context(&action.label))
            }
            Step::Repeat { count, body, swaps } => self.repeat(*count, body, swaps, bases),
            Step::While { condition, predicate, body, swaps } => {
                self.repeat_while(condition, predicate, body, swaps, bases)
            }
            Step::Case { index, branches } => {
                let handle = self.new_condition()?;
                self.choose(handle, index, branches.len() - 1, bases)?;
                let graphs = self.conditional(Conditional::CU_GRAPH_COND_TYPE_SWITCH, handle, branches.len())?;
                graphs
                    .into_iter()
                    .zip(branches)
                    .try_for_each(|(graph, branch)| self.inside(graph, |inner| inner.steps(branch, bases)))
            }
            Step::Call { arguments, body } => {
                arguments.apply(bases);
                self.steps(body, bases)
            }
        }
    }

    fn repeat(&mut self, count: u64, body: &[Step<Work>], swaps: &Swaps, bases: &mut [usize]) -> Result<()> {
        let iterate = |recorder: &mut Self, times, bases: &mut [usize]| {
            (0..times).try_for_each(|_| recorder.steps(body, bases).map(|()| swaps.exchange(bases)))
        };
        swaps.enter(bases);
        let commands = size(body, MAX_UNROLLED).max(1);
        // After an even number of iterations, swapped state is back at the addresses that the body was recorded for.
        let per_trip = (COMMANDS_PER_TRIP / commands).max(1).next_multiple_of(if swaps.is_empty() { 1 } else { 2 });
        let mut left = count;
        if count.saturating_mul(commands) > MAX_UNROLLED && count / per_trip > 1 {
            let (handle, depth) = (self.new_condition()?, self.setting.depth);
            self.control("count", [handle, depth, (count / per_trip) as usize])?;
            let graph = self.conditional(Conditional::CU_GRAPH_COND_TYPE_WHILE, handle, 1)?[0];
            self.inside(graph, |inner| {
                iterate(inner, per_trip, bases).and_then(|()| inner.control("count", [handle, depth, 0]))
            })?;
            left %= per_trip;
        }
        iterate(self, left, bases)?;
        self.bring_home(swaps, bases)
    }

    fn repeat_while(
        &mut self,
        condition: &[Step<Work>],
        predicate: &Place,
        body: &[Step<Work>],
        swaps: &Swaps,
        bases: &mut [usize],
    ) -> Result<()> {
        let handle = self.new_condition()?;
        let test = |recorder: &mut Self, bases: &mut [usize]| {
            recorder.steps(condition, bases)?;
            recorder.choose(handle, predicate, 1, bases)
        };
        let iterate = |recorder: &mut Self, bases: &mut [usize]| {
            recorder.steps(body, bases)?;
            swaps.exchange(bases);
            test(recorder, bases)
        };
        swaps.enter(bases);
        test(self, bases)?;
        let graph = self.conditional(Conditional::CU_GRAPH_COND_TYPE_WHILE, handle, 1)?[0];
        self.inside(graph, |trip| {
            iterate(trip, bases)?;
            if swaps.is_empty() {
                return Ok(());
            }
            // The state is in its other buffer: either a second iteration swaps it back, or the loop ends and it is copied.
            let again = trip.new_condition()?;
            trip.choose(again, predicate, 1, bases)?;
            let graphs = trip.conditional(Conditional::CU_GRAPH_COND_TYPE_SWITCH, again, 2)?;
            trip.inside(graphs[0], |end| end.bring_home(swaps, bases))?;
            trip.inside(graphs[1], |second| iterate(second, bases))
        })
    }

    fn bring_home(&mut self, swaps: &Swaps, bases: &[usize]) -> Result<()> {
        swaps.copies_back(bases).try_for_each(|(to, from, size)| {
            // SAFETY: the two halves of a swap are disjoint and equally large.
            self.command(Some([(from, size, false), (to, size, true)].into_iter()), |stream| unsafe {
                stream.copy(to, from, size)
            })
        })
    }

    /// Records what `enqueue` does, after the commands that conflict with `touched`, or after all if that is `None`.
    fn command(
        &mut self,
        touched: Option<impl Iterator<Item = (usize, u64, bool)>>,
        enqueue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let follows = match touched.filter(|_| self.setting.mode == Graphs::Overlapped) {
            Some(touched) => self.order.add(touched),
            None => self.order.add_alone(),
        };
        self.follow(follows)?;
        enqueue(&self.stream)?;
        let (mut nodes, mut edges, mut count) = (null(), null(), 0);
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the pointers are to local variables, and the driver's array is copied before the stream is used again.
        unsafe {
            call!(cuStreamGetCaptureInfo_v3(
                self.stream.raw(),
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut edges,
                &mut count
            ))?;
            let valid = status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE && count > 0;
            self.ends.push(if valid { std::slice::from_raw_parts(nodes, count).to_vec() } else { Vec::new() });
        }
        Ok(())
    }

    fn last_nodes(&self, commands: Commands) -> Vec<CUgraphNode> {
        // A command that recorded nothing ends where those before it did, and a node may not be named twice.
        let mut nodes = Vec::new();
        for &node in commands.iter().flat_map(|&command| &self.ends[command]) {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        nodes
    }

    /// Makes the stream's next node depend on exactly these commands.
    fn follow(&self, commands: Commands) -> Result<()> {
        let mut nodes = self.last_nodes(commands);
        let start = if nodes.is_empty() { null_mut() } else { nodes.as_mut_ptr() };
        let replace = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        // SAFETY: the nodes are in the graph that the stream is capturing into.
        unsafe { call!(cuStreamUpdateCaptureDependencies_v2(self.stream.raw(), start, null(), nodes.len(), replace)) }
    }

    fn new_condition(&self) -> Result<usize> {
        let mut handle = 0;
        // SAFETY: the graph and the context are alive, and the pointer is to a local variable.
        unsafe { call!(cuGraphConditionalHandleCreate(&mut handle, self.graph, self.setting.context.raw(), 0, 0)) }?;
        Ok(handle as usize)
    }

    fn choose(&mut self, handle: usize, value: &Place, last: usize, bases: &[usize]) -> Result<()> {
        self.control("choose", [handle, value.address(bases), value.size as usize, last])
    }

    fn control<const N: usize>(&mut self, kernel: &str, parameters: [usize; N]) -> Result<()> {
        let kernel = self.setting.context.control.get(kernel)?;
        // SAFETY: the callers pass the parameters that `control.ptx` declares.
        self.command(None::<std::iter::Empty<_>>, |stream| unsafe { kernel.launch(stream, &parameters) })
    }

    /// Adds a node that nothing overlaps, and returns its `size` empty bodies.
    fn conditional(&mut self, kind: Conditional, handle: usize, size: usize) -> Result<Vec<CUgraph>> {
        let follows = self.order.add_alone();
        let (follows, mut node) = (self.last_nodes(follows), null_mut());
        // SAFETY: the reserved fields must be zero, the nodes are in this graph, and the driver stores `size` bodies.
        unsafe {
            let mut parameters: sys::CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            let conditional = &mut parameters.__bindgen_anon_1.conditional;
            (conditional.handle, conditional.type_) = (handle as u64, kind);
            (conditional.size, conditional.ctx) = (size as u32, self.setting.context.raw());
            call!(cuGraphAddNode_v2(&mut node, self.graph, follows.as_ptr(), null(), follows.len(), &mut parameters))?;
            self.ends.push(vec![node]);
            Ok(std::slice::from_raw_parts(parameters.__bindgen_anon_1.conditional.phGraph_out, size).to_vec())
        }
    }

    fn inside(&self, body: CUgraph, record: impl FnOnce(&mut Recorder<'a>) -> Result<()>) -> Result<()> {
        Setting { depth: self.setting.depth + 1, ..self.setting }.fill(body, record)
    }
}
