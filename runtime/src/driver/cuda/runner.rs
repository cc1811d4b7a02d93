//! Runs a plan on the compute stream: as a graph where one pays, and otherwise command by command.

use std::sync::Arc;

use super::context::{Context, Event};
use super::graph::{self, Cutter};
use super::transfers::InFlightTransfers;
use super::work::{Preparer, Work, may_wait};
use super::{DriverVersion, nvtx};
use crate::allocator::Allocator;
use crate::driver::host_calls::HostWork;
use crate::driver::plan::{Action, Plan};
use crate::driver::walk::{self, Machine};
use crate::driver::{Bindings, RunContext, Runner};
use crate::format::{Operation, Pjx, Specialisation};
use crate::{Graphs, Profile, Result, Span};

/// More commands may fill the driver's queue, and then launching them waits for the card.
const MAX_QUEUED: u64 = 1024;
/// A profile waits for the card after this many commands, which bounds its number of events.
const MAX_TIMED_AT_ONCE: usize = 4096;

pub fn load(
    context: &Arc<Context>,
    pjx: &Pjx,
    constants: &[usize],
    allocator: &Arc<Allocator>,
    graphs: Graphs,
) -> Result<Vec<Box<dyn Runner>>> {
    let _entered = context.enter()?;
    let mut preparer = Preparer::new(context, pjx, allocator)?;
    let has_conditional_nodes = DriverVersion::get()? >= DriverVersion::CONDITIONAL_NODES;
    let runner = |specialisation: &Specialisation| {
        let mut plan = Plan::new(pjx, specialisation, constants, &mut |operation| preparer.prepare(operation))?;
        // A collective or a transfer overlaps each later command until that touches its memory, which a graph would hide.
        let overlaps = |operation| matches!(operation, &Operation::Collective(_) | &Operation::Transfer(_));
        let communicates = specialisation.operations().any(overlaps);
        let is_long = !graph::branches(&plan.steps) && graph::size(&plan.steps, MAX_QUEUED) == MAX_QUEUED;
        if graphs != Graphs::Off && !communicates {
            plan.steps = Cutter { mode: graphs, has_conditional_nodes }.cut(plan.steps);
        }
        Ok(Box::new(GpuRunner {
            name: pjx.program.name.clone(),
            waits_for_card: specialisation.operations().any(may_wait) || is_long || graph::branches(&plan.steps),
            plan,
            context: context.clone(),
        }) as Box<dyn Runner>)
    };
    pjx.program.specialisations.iter().map(runner).collect()
}

struct GpuRunner {
    name: String,
    waits_for_card: bool,
    plan: Plan<Work>,
    context: Arc<Context>,
}

impl Drop for GpuRunner {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        self.plan.steps.clear();
    }
}

impl Runner for GpuRunner {
    fn is_quick(&self) -> bool {
        !self.waits_for_card
    }

    unsafe fn run(&self, mut bindings: Bindings, run: &RunContext) -> Result<()> {
        let (context, _range) = (self.context.enter()?, nvtx::range(&self.name));
        bindings.bases.resize(self.plan.bases, 0);
        let timer = run.profile.map(|profile| Timer::start(profile, &context)).transpose()?;
        let mut machine = StreamMachine { context: &context, run, timer, transfers: InFlightTransfers::new(&context) };
        walk::run(&mut machine, &self.plan.steps, &mut bindings.bases, run)?;
        machine.transfers.finish()?;
        machine.timer.map_or(Ok(()), |mut timer| timer.collect())
    }
}

struct StreamMachine<'a> {
    context: &'a Context,
    run: &'a RunContext<'a>,
    timer: Option<Timer<'a>>,
    transfers: InFlightTransfers<'a>,
}

impl Machine for StreamMachine<'_> {
    type Work = Work;

    fn perform(&mut self, action: &Action<Work>, bases: &[usize]) -> Result<()> {
        if let Work::Segment(segment) = &action.work {
            // SAFETY: `Runner::run` bound the bases.
            let is_launched = self.timer.is_none() && unsafe { segment.launch(self.context, bases, self.run) }?;
            return if is_launched { Ok(()) } else { walk::walk(self, &segment.steps, &mut bases.to_vec()) };
        }
        if let (Work::Host(HostWork::Transfer(command)), None) = (&action.work, &self.timer) {
            let addresses = Vec::from_iter(action.places.iter().map(|place| place.address(bases)));
            // SAFETY: `Runner::run` bound the bases.
            return unsafe { self.transfers.start(command, &addresses) };
        }
        for place in &action.places {
            self.transfers.before_touching(place.address(bases), place.size, place.written)?;
        }
        // SAFETY: `Runner::run` bound the bases, and this is the compute stream.
        let enqueue = || unsafe { action.enqueue(bases, &self.context.compute, self.context, self.run) };
        match &mut self.timer {
            Some(timer) => timer.time(action, self.context, enqueue),
            None => enqueue(),
        }
    }

    fn copy(&mut self, to: usize, from: usize, size: u64) -> Result<()> {
        self.transfers.before_touching(from, size, false)?;
        self.transfers.before_touching(to, size, true)?;
        // SAFETY: a valid plan copies between slices that are the same or disjoint.
        unsafe { self.context.compute.copy(to, from, size) }
    }

    fn read(&mut self, address: usize, size: u64) -> Result<u32> {
        self.transfers.before_touching(address, size, false)?;
        let mut value = 0u32;
        // SAFETY: the slice has at most 4 bytes, and the copy is done before `value` is read.
        unsafe { self.context.compute.copy(&raw mut value as usize, address, size) }?;
        self.context.compute.synchronize().map(|()| value)
    }
}

/// Times commands by events on the stream.
struct Timer<'a> {
    profile: &'a Profile,
    origin: Event,
    pending: Vec<(Span, [Event; 2])>,
}

impl<'a> Timer<'a> {
    fn start(profile: &'a Profile, context: &Context) -> Result<Self> {
        let origin = Event::timed()?;
        origin.record(context.compute.raw())?;
        Ok(Self { profile, origin, pending: Vec::new() })
    }

    fn time(&mut self, action: &Action<Work>, context: &Context, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        let events = [Event::timed()?, Event::timed()?];
        events[0].record(context.compute.raw())?;
        enqueue()?;
        events[1].record(context.compute.raw())?;
        self.pending.push((action.span(Default::default(), Default::default()), events));
        if self.pending.len() < MAX_TIMED_AT_ONCE { Ok(()) } else { self.collect() }
    }

    fn collect(&mut self) -> Result<()> {
        for (span, [before, after]) in self.pending.drain(..) {
            after.synchronize()?;
            self.profile.0.lock().push(Span {
                start: before.since(&self.origin)?,
                duration: after.since(&before)?,
                ..span
            });
        }
        Ok(())
    }
}
