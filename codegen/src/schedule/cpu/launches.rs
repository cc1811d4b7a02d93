//! Puts the nests of a kernel into launches: independent ones side by side, and a loop or an instance of a parallel region as one block.

use std::slice::Iter;

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{BufferId, Parallel, Repeat, Step, StepBranch, StepLoop};
use xlac_ir::lir::Builder;

use super::block::timed;
use super::nest::NestSchedule;
use super::{estimate, walk};
use crate::schedule::common::arithmetic::{ceil_div, power_below};
use crate::schedule::common::cost::Candidate;
use crate::schedule::common::evaluate::{Indexing, Place, lane};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::program::{enter, is_long, switch};

/// The schedules of the nests that are still to come.
type Schedules<'a> = Iter<'a, Candidate<NestSchedule>>;

/// Neighbours that do not depend on each other share their launches.
pub fn steps<'a>(steps: &'a [Step], schedules: &mut Schedules<'a>, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let mut rounds: Vec<Vec<Phase>> = Vec::new();
    // For each buffer, how many rounds it takes to finish the reads and the writes so far.
    let (mut read, mut written) = (vec![0; context.places.len()], vec![0; context.places.len()]);
    for step in steps {
        let mut own = || schedules.next().expect("the schedule is of this kernel").schedule.phases(step, context);
        let (phases, loads, stores): (_, Vec<usize>, Vec<usize>) = match step {
            Step::Nest(nest) => (
                own(),
                nest.loads().map(|(buffer, _)| buffer.index()).collect(),
                nest.all_stores().flat_map(|store| &store.buffers).map(|buffer| buffer.index()).collect(),
            ),
            Step::Attention(_) => (own(), Vec::new(), Vec::new()),
            _ => (vec![serial(std::slice::from_ref(step), schedules, context)], Vec::new(), (0..read.len()).collect()),
        };
        let after_writes = loads.iter().chain(&stores).map(|&buffer| written[buffer]);
        let first = after_writes.chain(stores.iter().map(|&buffer| read[buffer])).max().unwrap_or(0);
        let end = first + phases.len();
        rounds.resize_with(rounds.len().max(end), Vec::new);
        rounds[first..].iter_mut().zip(phases).for_each(|(round, phase)| round.push(phase));
        loads.iter().for_each(|&buffer| read[buffer] = read[buffer].max(end));
        stores.iter().for_each(|&buffer| written[buffer] = end);
    }
    rounds.into_iter().map(side_by_side).collect()
}

fn side_by_side(phases: Vec<Phase>) -> Phase {
    fn choose(b: &mut Builder, places: &[Place], block: Expr, phases: &[Phase]) {
        let (low, high) = match phases {
            [] => return,
            [phase] => {
                let block = if phase.blocks == 1 { 0.into() } else { b.opaque(&block, phase.blocks) };
                return (phase.body)(b, places, block);
            }
            _ => phases.split_at(phases.len() / 2),
        };
        let middle: i64 = low.iter().map(|phase| phase.blocks).sum();
        let later = block.clone() - middle;
        match b.holds(&Guard::default().and_at_least_zero(later.clone())) {
            Some(is_later) => b.branch(is_later, |b| choose(b, places, later, high), |b| choose(b, places, block, low)),
            None => choose(b, places, later, high),
        }
    }
    let (blocks, serial_ns) = (phases.iter().map(|phase| phase.blocks).sum(), total_ns(&phases));
    timed(blocks, serial_ns, move |b, places, block| choose(b, places, block, &phases))
}

fn total_ns(phases: &[Phase]) -> i64 {
    phases.iter().map(|phase| phase.serial_ns).fold(0, i64::saturating_add)
}

pub fn parallel<'a>(region: &'a Parallel, schedules: &mut Schedules<'a>, context: &mut Context<'a>) -> Phase<'a> {
    let (instance, places) = (serial(&region.body.steps, schedules, context), context.places.clone());
    timed(region.instances, instance.serial_ns.saturating_mul(region.instances), move |b, _, _| {
        let places = enter(b, region, &places, &|_| false);
        (instance.body)(b, &places, 0.into());
    })
}

/// The steps as one block, which runs all their blocks in turn.
fn serial<'a>(steps: &'a [Step], schedules: &mut Schedules<'a>, context: &mut Context<'a>) -> Phase<'a> {
    let mut phases = Vec::new();
    for step in steps {
        match step {
            Step::Loop(inner) => phases.push(serial_loop(inner, schedules, context)),
            Step::Branch(StepBranch { index, branches }) => {
                let branches: Vec<_> = branches.iter().map(|branch| serial(branch, schedules, context)).collect();
                phases.push(timed(1, total_ns(&branches) / branches.len() as i64, move |b, places, _| {
                    switch(b, places[index.index()], &branches, &|b, branch| (branch.body)(b, places, 0.into()));
                }));
            }
            _ => {
                phases.extend(schedules.next().expect("the schedule is of this kernel").schedule.phases(step, context))
            }
        }
    }
    let is_long = is_long(steps);
    timed(1, total_ns(&phases), move |b, places, _| {
        for phase in &phases {
            let run = |b: &mut Builder| b.repeat(phase.blocks, |b, block| (phase.body)(b, places, block));
            if is_long { b.apart(run) } else { run(b) }
        }
    })
}

fn serial_loop<'a>(inner: &'a StepLoop, schedules: &mut Schedules<'a>, context: &mut Context<'a>) -> Phase<'a> {
    let (trips, condition) = match &inner.repeat {
        Repeat::Times(count) => (*count, serial(&[], schedules, context)),
        Repeat::While { condition, .. } => (estimate::USUAL_TRIPS, serial(condition, schedules, context)),
    };
    let (body, vector_bytes) = (serial(&inner.body, schedules, context), i64::from(context.target.vector_bytes));
    timed(1, body.serial_ns.saturating_mul(trips), move |b, places, _| {
        let iterate = |b: &mut Builder| {
            (body.body)(b, places, 0.into());
            inner.swaps.iter().for_each(|&(current, next)| copy(b, places, next, current, vector_bytes));
        };
        match &inner.repeat {
            Repeat::Times(count) => b.repeat(*count, |b, _| iterate(b)),
            Repeat::While { predicate, .. } => {
                let head = |b: &mut Builder| {
                    (condition.body)(b, places, 0.into());
                    (places[predicate.index()].load(b, &0.into(), &Guard::default(), 1), ())
                };
                b.while_loop(head, |b, ()| iterate(b));
            }
        }
    })
}

/// The state of a serial loop is small, so a copy costs less than a second version of the body would.
fn copy(b: &mut Builder, places: &[Place], from: BufferId, to: BufferId, vector_bytes: i64) {
    let (from, to) = (places[from.index()], places[to.index()]);
    let lanes = power_below((vector_bytes / to.dtype.bytes()).min(to.elements)) as u32;
    b.repeat(ceil_div(to.elements, lanes.into()), |b, number| {
        let offset = walk::shifted_back(b, &(number * lanes.into()), lanes.into(), to.elements) + lane(lanes);
        let value = from.load(b, &offset, &Guard::default(), lanes);
        to.store(b, &offset, None, value, lanes);
    });
}
