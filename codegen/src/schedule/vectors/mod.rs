//! Schedules for a CPU: a block is one thread that works through its share of a nest in SIMD vectors.

mod contraction;
mod cost;
mod hints;
mod map;
mod reduce;
mod scatter;
mod superword;
mod transpose;
pub(super) mod walk;

use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{BufferId, Form, Kernel, Nest, NodeId, Op, Repeat, Step, StepLoop};
use xlac_ir::lir::{Builder, Module};
use xlac_ir::{DType, Target};

pub(super) use self::hints::LINE_BYTES;
pub(super) use self::transpose::transpose;
use super::arithmetic::{ceil_div, power_below};
use super::evaluate::{Evaluator, Indexing, Place, Point, lane};
use super::phase::{Context, Phase};
use super::{attention, scan, sort};

pub fn schedule(kernel: &Kernel, target: &Target) -> Module {
    let mut context = Context::new(kernel, target);
    let phases = steps(&kernel.steps, &mut context);
    let mut scheduled = context.launch(&phases);
    if kernel.nests().iter().any(|nest| nest.form == Form::Loop && nest.extents.is_empty()) {
        scheduled.launches.iter_mut().for_each(|program| superword::pack_loops(program, target.vector_bytes));
    }
    scheduled
}

fn nest_phases<'a>(nest: &'a Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    match nest.form {
        Form::Map if let Some(phases) = scatter::in_copies(nest, context) => phases,
        Form::Map | Form::Loop => vec![map::phase(nest.clone(), context.target)],
        Form::Contraction { .. } => contraction::phases(nest, context).unwrap_or_else(|| reduce::phases(nest, context)),
        Form::Reduce => reduce::phases(nest, context),
        Form::Scan => scan::phases(nest, context),
        Form::Sort => sort::phases(nest, context),
    }
}

/// Neighbours that do not depend on each other share their launches.
fn steps<'a>(steps: &'a [Step], context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let mut rounds: Vec<Vec<Phase>> = Vec::new();
    // For each buffer, how many rounds it takes to finish the reads and the writes so far.
    let (mut read, mut written) = (vec![0; context.places.len()], vec![0; context.places.len()]);
    for step in steps {
        let (phases, loads, stores): (_, Vec<usize>, Vec<usize>) = match step {
            Step::Nest(nest) => (
                nest_phases(nest, context),
                nest.loads().map(|(buffer, _)| buffer.index()).collect(),
                nest.all_stores().flat_map(|store| &store.buffers).map(|buffer| buffer.index()).collect(),
            ),
            Step::Attention(inner) => (vec![attention::phase(inner, context.target)], Vec::new(), Vec::new()),
            Step::Loop(inner) => (vec![serial_loop(inner, context)], Vec::new(), (0..read.len()).collect()),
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

/// The whole loop as one block, which runs the blocks of its body in turn.
fn serial_loop<'a>(inner: &'a StepLoop, context: &mut Context<'a>) -> Phase<'a> {
    let (trips, condition) = match &inner.repeat {
        Repeat::Times(count) => (*count, Vec::new()),
        Repeat::While { condition, .. } => (cost::USUAL_TRIPS, steps(condition, context)),
    };
    let (body, vector_bytes) = (steps(&inner.body, context), i64::from(context.target.vector_bytes));
    timed(1, total_ns(&body).saturating_mul(trips), move |b, places, _| {
        let run = |b: &mut Builder, phases: &[Phase]| {
            phases.iter().for_each(|phase| b.repeat(phase.blocks, |b, block| (phase.body)(b, places, block)));
        };
        let iterate = |b: &mut Builder| {
            run(b, &body);
            inner.swaps.iter().for_each(|&(current, next)| copy(b, places, next, current, vector_bytes));
        };
        match &inner.repeat {
            Repeat::Times(count) => b.repeat(*count, |b, _| iterate(b)),
            Repeat::While { predicate, .. } => {
                let head = |b: &mut Builder| {
                    run(b, &condition);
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

fn timed<'a>(blocks: i64, serial_ns: i64, body: impl Fn(&mut Builder, &[Place], Expr) + 'a) -> Phase<'a> {
    Phase { serial_ns, ..Phase::new(blocks, 1, body) }
}

/// Lets a phase name `place` as one more buffer.
fn with_place(phase: Phase, place: Place) -> Phase {
    let Phase { blocks, serial_ns, body, .. } = phase;
    timed(blocks, serial_ns, move |b, places, block| body(b, &[places, &[place]].concat(), block))
}

/// A new array that only this block sees.
pub(super) fn scratch(b: &mut Builder, dtype: DType, elements: i64) -> Place {
    Place { strict: false, ..Place::shared(b, dtype, elements) }
}

/// The first point of a nest, with the loads done that no axis changes, so that they stay out of every loop.
fn origin(b: &mut Builder, evaluator: &Evaluator) -> Point {
    let nest = evaluator.nest;
    let is_fixed = |&id: &usize| {
        let op = &nest.nodes[id].op;
        matches!(op, Op::Load { .. }) && op.exprs().iter().all(|expr| expr.as_constant().is_some())
    };
    let loads: Vec<NodeId> = (0..nest.nodes.len()).filter(is_fixed).map(NodeId::new).collect();
    let mut point = Point::new(vec![0.into(); nest.extents.len()], 1);
    evaluator.values(b, &mut point, &loads);
    point
}

/// The digits of a scalar `number` in the given bases, each in a register of its own.
fn digits(b: &mut Builder, number: &Expr, bases: &[i64]) -> Vec<Expr> {
    let plain = |digit: Expr| if digit.is_affine() { digit } else { b.opaque(&digit, digit.bounds().1 + 1) };
    delinearize(number, bases).into_iter().map(plain).collect()
}
