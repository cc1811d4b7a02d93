//! Steps as a tree of tasks, with the barriers between them.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{BufferId, Nest, Repeat, Step, StepLoop};

use super::effects::{Effects, Pending, Resource, Wait};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Indexing, thread};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::program::is_long;
use crate::schedule::common::space::position;

pub struct Script<'a> {
    pub actions: Vec<Action<'a>>,
    pub is_long: bool,
}

pub enum Action<'a> {
    Task(Task<'a>),
    Loop(Box<Loop<'a>>),
    Branch { index: Test, branches: Vec<Script<'a>> },
}

pub struct Task<'a> {
    pub phase: Phase<'a>,
    pub effects: Effects,
    pub wait: Wait,
    /// Where its threads start, if it has fewer than the block. Such a phase has no barrier.
    pub first_thread: i64,
    /// Where its blocks start in the grid, if that has been chosen.
    pub first_block: Option<i64>,
}

/// The load of a scalar that decides where all threads go next.
pub struct Test {
    pub buffer: usize,
    effects: Effects,
    pub wait: Wait,
}

pub enum Until<'a> {
    Count(i64),
    False { condition: Script<'a>, predicate: Test },
}

pub struct Loop<'a> {
    pub until: Until<'a>,
    pub body: Script<'a>,
    pub swaps: Vec<(Resource, Resource)>,
    /// Copies the state back after an odd number of swaps.
    pub unswap: Script<'a>,
}

impl<'a> Task<'a> {
    pub fn new(effects: Effects, phase: Phase<'a>) -> Self {
        Self { phase, effects, wait: Wait::Nobody, first_thread: 0, first_block: None }
    }
}

pub struct Writer<'c, 'a> {
    pub context: &'c mut Context<'a>,
    pub cores: i64,
    pub threads: i64,
    /// It is given the nests in the order of [`Step::nests`].
    pub tasks_of: &'c mut dyn FnMut(&'a Nest, &mut Context<'a>) -> Vec<Task<'a>>,
    /// The effects of reading a buffer.
    pub reading: &'c dyn Fn(usize) -> Effects,
}

impl<'a> Writer<'_, 'a> {
    pub fn steps(&mut self, steps: &'a [Step]) -> Script<'a> {
        let mut actions = Vec::new();
        for step in steps {
            match step {
                Step::Nest(nest) => actions.extend((self.tasks_of)(nest, self.context).into_iter().map(Action::Task)),
                Step::Loop(inner) => actions.push(self.looping(inner)),
                Step::Branch(inner) => {
                    let branches = inner.branches.iter().map(|branch| self.steps(branch)).collect();
                    actions.push(Action::Branch { index: self.test(inner.index), branches });
                }
                Step::Attention(_) | Step::Parallel(_) => unreachable!("it is a kernel by itself"),
            }
        }
        Script { actions, is_long: is_long(steps) }
    }

    fn test(&self, buffer: BufferId) -> Test {
        Test { buffer: buffer.index(), effects: (self.reading)(buffer.index()), wait: Wait::Nobody }
    }

    fn looping(&mut self, step: &'a StepLoop) -> Action<'a> {
        let until = match &step.repeat {
            Repeat::Times(count) => Until::Count(*count),
            Repeat::While { condition, predicate } => {
                Until::False { condition: self.steps(condition), predicate: self.test(*predicate) }
            }
        };
        let swaps: Vec<_> = step.swaps.iter().map(|(current, next)| (current.index(), next.index())).collect();
        let even = matches!(until, Until::Count(count) if count % 2 == 0);
        let actions = swaps.iter().filter(|_| !even).map(|&(current, next)| self.copy(next, current)).collect();
        Action::Loop(Box::new(Loop {
            until,
            body: self.steps(&step.body),
            swaps,
            unswap: Script { actions, is_long: false },
        }))
    }

    fn copy(&self, from: Resource, to: Resource) -> Action<'a> {
        let (place, threads) = (self.context.places[from], self.threads);
        let lanes = 1
            << (place.elements | (i64::from(self.context.target.vector_bytes) / place.dtype.bytes())).trailing_zeros();
        let units = place.elements / i64::from(lanes);
        let blocks = ceil_div(units, threads).clamp(1, self.cores);
        let phase = Phase::new(blocks, threads as u32, move |b, places, block| {
            let first = block * threads + thread(b);
            b.stride(&first, units, blocks * threads, |b, unit| {
                let value = places[from].load(b, &position(&unit, lanes), &Guard::default(), lanes);
                places[to].store(b, &position(&unit, lanes), None, value, lanes);
            });
        });
        Action::Task(Task::new(Effects { written: [to].into(), ..Effects::reading(from) }, phase))
    }
}

/// Every task and every loop, at any depth.
pub fn flatten<'s, 'a>(script: &'s Script<'a>) -> (Vec<&'s Task<'a>>, Vec<&'s Loop<'a>>) {
    let (mut tasks, mut loops, mut stack) = (Vec::new(), Vec::new(), Vec::from_iter(&script.actions));
    while let Some(action) = stack.pop() {
        match action {
            Action::Task(task) => tasks.push(task),
            Action::Loop(inner) => {
                loops.push(&**inner);
                stack.extend(inner.body.actions.iter().chain(&inner.unswap.actions));
                if let Until::False { condition, .. } = &inner.until {
                    stack.extend(&condition.actions);
                }
            }
            Action::Branch { branches, .. } => stack.extend(branches.iter().flat_map(|branch| &branch.actions)),
        }
    }
    (tasks, loops)
}

/// Sorts consecutive tasks into waves, within which none needs a barrier of the grid for another. The tasks of a wave take the
/// grid's `blocks` in turn, and so run side by side.
pub fn order_in_waves(script: &mut Script, blocks: i64, private: &dyn Fn(Resource) -> bool) {
    let (mut waves, mut tasks) = (Vec::<Vec<Task>>::new(), std::mem::take(&mut script.actions).into_iter().peekable());
    while let Some(action) = tasks.next() {
        match action {
            Action::Task(task) => {
                let after = |(number, wave): (usize, &Vec<Task>)| {
                    let conflicts = wave.iter().flat_map(|earlier| earlier.effects.conflicts(&task.effects));
                    conflicts.map(|resource| number + usize::from(!private(resource))).max()
                };
                let number = waves.iter().enumerate().filter_map(after).max().unwrap_or(0);
                waves.resize_with(waves.len().max(number + 1), Vec::new);
                waves[number].push(task);
            }
            mut other => {
                other.scripts().into_iter().for_each(|inner| order_in_waves(inner, blocks, private));
                script.actions.push(other);
            }
        }
        if !matches!(tasks.peek(), Some(Action::Task(_))) {
            script.actions.extend(waves.drain(..).flat_map(|wave| spread(wave, blocks, private)).map(Action::Task));
        }
    }
}

/// A task that fills the grid, or that every block repeats, stays where it is.
fn spread<'a>(mut wave: Vec<Task<'a>>, blocks: i64, private: &dyn Fn(Resource) -> bool) -> Vec<Task<'a>> {
    let mut next = wave.iter().filter_map(|task| Some(task.first_block? + task.phase.blocks)).max().unwrap_or(0);
    for task in wave.iter_mut().filter(|task| task.first_block.is_none() && task.phase.blocks < blocks) {
        if !task.effects.written.iter().all(|&resource| private(resource)) {
            (task.first_block, next) = (Some(next % blocks), next + task.phase.blocks);
        }
    }
    wave
}

impl<'a> Action<'a> {
    fn scripts(&mut self) -> Vec<&mut Script<'a>> {
        match self {
            Self::Task(_) => Vec::new(),
            Self::Loop(inner) => match &mut **inner {
                Loop { until: Until::False { condition, .. }, body, .. } => vec![condition, body],
                Loop { body, .. } => vec![body],
            },
            Self::Branch { branches, .. } => branches.iter_mut().collect(),
        }
    }
}

/// Decides who waits before each task of `script`, given what is pending on the way in.
pub fn place_barriers(script: &mut Script, pending: &mut Pending, private: &dyn Fn(Resource) -> bool) {
    for action in &mut script.actions {
        match action {
            Action::Task(task) => pending.pass(&mut task.wait, &task.effects, private),
            Action::Loop(inner) => inner.place_barriers(pending, private),
            Action::Branch { index, branches } => {
                pending.pass(&mut index.wait, &index.effects, private);
                let entry = std::mem::take(pending);
                for branch in branches {
                    let mut state = entry.clone();
                    place_barriers(branch, &mut state, private);
                    pending.add(&state);
                }
            }
        }
    }
}

impl Loop<'_> {
    fn place_barriers(&mut self, pending: &mut Pending, private: &dyn Fn(Resource) -> bool) {
        // The effects that one iteration leaves pending reach the next. This repeats until a fixed point.
        let mut entry = pending.clone();
        loop {
            let mut state = entry.clone();
            if let Until::False { condition, predicate } = &mut self.until {
                place_barriers(condition, &mut state, private);
                state.pass(&mut predicate.wait, &predicate.effects, private);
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
