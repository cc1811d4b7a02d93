//! A loop as a tree of tasks, with the barriers between them.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{Repeat, Step, StepLoop};

use super::effects::{Effects, Pending, Resource, Wait};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::Candidate;
use crate::schedule::common::evaluate::Indexing;
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::space::position;
use crate::schedule::gpu::nest::NestSchedule;

pub struct Task<'a> {
    pub phase: Phase<'a>,
    pub effects: Effects,
    pub wait: Wait,
}

pub enum Action<'a> {
    Task(Task<'a>),
    Loop(Box<Loop<'a>>),
}

pub enum Until<'a> {
    Count(i64),
    False { condition: Vec<Action<'a>>, predicate: Resource, wait: Wait },
}

pub struct Loop<'a> {
    pub until: Until<'a>,
    pub body: Vec<Action<'a>>,
    pub swaps: Vec<(Resource, Resource)>,
    /// Copies the state back after an odd number of swaps.
    pub unswap: Vec<Action<'a>>,
}

pub struct Writer<'c, 'a> {
    pub context: &'c mut Context<'a>,
    pub cores: i64,
    pub threads: i64,
    /// The schedules of the nests that are still to come.
    pub nests: std::slice::Iter<'a, Candidate<NestSchedule>>,
    /// The resource that stands for the workspace of the next nest.
    pub workspace: Resource,
}

impl<'a> Writer<'_, 'a> {
    pub fn looping(&mut self, step: &'a StepLoop) -> Action<'a> {
        let until = match &step.repeat {
            Repeat::Times(count) => Until::Count(*count),
            Repeat::While { condition, predicate } => {
                Until::False { condition: self.steps(condition), predicate: predicate.index(), wait: Wait::Nobody }
            }
        };
        let swaps: Vec<_> = step.swaps.iter().map(|(current, next)| (current.index(), next.index())).collect();
        let even = matches!(until, Until::Count(count) if count % 2 == 0);
        let unswap = swaps.iter().filter(|_| !even).map(|&(current, next)| self.copy(next, current)).collect();
        Action::Loop(Box::new(Loop { until, body: self.steps(&step.body), swaps, unswap }))
    }

    fn steps(&mut self, steps: &'a [Step]) -> Vec<Action<'a>> {
        let mut actions = Vec::new();
        for step in steps {
            match step {
                Step::Loop(inner) => actions.push(self.looping(inner)),
                Step::Attention(_) => unreachable!("attention is a kernel by itself"),
                Step::Nest(nest) => {
                    self.workspace += 1;
                    let phases =
                        self.nests.next().expect("the schedule is of this loop").schedule.phases(nest, self.context);
                    actions.extend(phases.into_iter().map(|phase| self.task(phase)));
                }
            }
        }
        actions
    }

    fn task(&self, phase: Phase<'a>) -> Action<'a> {
        let effects = Effects::of(&phase, &self.context.places, self.workspace);
        Action::Task(Task { phase, effects, wait: Wait::Nobody })
    }

    fn copy(&self, from: Resource, to: Resource) -> Action<'a> {
        let (place, threads) = (self.context.places[from], self.threads);
        let lanes = 1
            << (place.elements | (i64::from(self.context.target.vector_bytes) / place.dtype.bytes())).trailing_zeros();
        let units = place.elements / i64::from(lanes);
        let blocks = ceil_div(units, threads).clamp(1, self.cores);
        self.task(Phase::new(blocks, threads as u32, move |b, places, block| {
            let first = block * threads + thread(b);
            b.stride(&first, units, blocks * threads, |b, unit| {
                let value = places[from].load(b, &position(&unit, lanes), &Guard::default(), lanes);
                places[to].store(b, &position(&unit, lanes), None, value, lanes);
            });
        }))
    }
}

/// Every task and every loop, at any depth.
pub fn flatten<'s, 'a>(action: &'s Action<'a>) -> (Vec<&'s Task<'a>>, Vec<&'s Loop<'a>>) {
    let (mut tasks, mut loops, mut stack) = (Vec::new(), Vec::new(), vec![action]);
    while let Some(action) = stack.pop() {
        match action {
            Action::Task(task) => tasks.push(task),
            Action::Loop(inner) => {
                loops.push(&**inner);
                stack.extend(inner.body.iter().chain(&inner.unswap));
                if let Until::False { condition, .. } = &inner.until {
                    stack.extend(condition);
                }
            }
        }
    }
    (tasks, loops)
}

/// Decides who waits before each task of `actions`, given what is pending on the way in.
pub fn place_barriers(actions: &mut [Action], pending: &mut Pending, private: &dyn Fn(Resource) -> bool) {
    for action in actions {
        match action {
            Action::Task(task) => pending.pass(&mut task.wait, &task.effects, private),
            Action::Loop(inner) => inner.place_barriers(pending, private),
        }
    }
}

impl Loop<'_> {
    fn place_barriers(&mut self, pending: &mut Pending, private: &dyn Fn(Resource) -> bool) {
        // The effects that one iteration leaves pending reach the next. This repeats until a fixed point.
        let mut entry = pending.clone();
        loop {
            let mut state = entry.clone();
            if let Until::False { condition, predicate, wait } = &mut self.until {
                place_barriers(condition, &mut state, private);
                state.pass(wait, &Effects { read: [*predicate].into(), ..Effects::default() }, private);
            }
            *pending = state.clone();
            place_barriers(&mut self.body, &mut state, private);
            let before = entry.clone();
            entry.add(&state.swapped(&self.swaps));
            if entry == before {
                break;
            }
        }
        let mut odd = pending.swapped(&self.swaps);
        place_barriers(&mut self.unswap, &mut odd, private);
        pending.add(&odd);
    }
}
