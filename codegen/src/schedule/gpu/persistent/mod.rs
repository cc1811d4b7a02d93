//! A persistent kernel: a loop around nests as one launch, whose blocks run until the loop ends and meet at barriers.
//!
//! Small buffers live in shared memory. In a grid each block has its own copy of them and repeats the work that
//! writes them, so that a total or a loop's condition reaches all blocks without a further barrier.

mod effects;
mod script;

use std::collections::BTreeSet;

use effects::{Pending, Resource, Wait};
use script::{Action, Loop, Task, Until, Writer};
use xlac_ir::DType;
use xlac_ir::index::Guard;
use xlac_ir::kernel::{Nest, StepLoop};
use xlac_ir::lir::{Builder, Inst, Reg, Stmt, Type, Var};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::budget::Budget;
use super::horizontal::overlay_shared_memory;
use super::nest::{self, NestSchedule};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::cost::Candidate;
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Indexing, Place, variable};
use crate::schedule::common::phase::{Context, Phase};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Persistent {
    /// The most blocks, each of which has a core to itself.
    cores: i64,
    threads: i64,
    /// The largest buffer of the loop's state that is held in shared memory, and the most bytes for all of them.
    state_bytes: (i64, i64),
    /// In the order of `StepLoop::nests`.
    nests: Vec<Candidate<NestSchedule>>,
}

impl Persistent {
    pub fn choose(step: &StepLoop, context: &Context, budget: Budget) -> Self {
        let nests: Vec<&Nest> = step.nests();
        let budget = budget.for_loop(&nests);
        Self {
            cores: budget.cores,
            threads: budget.threads.unwrap_or(budget.warp),
            state_bytes: budget.state_bytes(context.target),
            nests: nests.iter().map(|nest| nest::best(nest, context, budget)).collect(),
        }
    }

    pub fn phases<'a>(&'a self, step: &'a StepLoop, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        phases(self, step, context)
    }
}

impl fmt::Display for Persistent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "persistent loop blocks={} threads={}:", self.cores, self.threads)?;
        self.nests.iter().try_for_each(|nest| write!(f, "\n  {}", nest.schedule))
    }
}

fn phases<'a>(schedule: &'a Persistent, step: &'a StepLoop, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let &Persistent { cores, threads, state_bytes, ref nests } = schedule;
    let (workspace, nests) = (context.places.len(), nests.iter());
    let mut root = [Writer { context, cores, threads, nests, workspace }.looping(step)];
    let (tasks, loops) = script::flatten(&root[0]);
    let (blocks, threads) = (tasks.iter().map(|task| task.phase.blocks).max().unwrap_or(1).min(cores), threads as u32);
    let private = private_buffers(&tasks, &loops, context, state_bytes, blocks);
    script::place_barriers(&mut root, &mut Pending::default(), &|resource| blocks == 1 || private.contains(&resource));

    let arrivals = (blocks > 1).then(|| context.reserve(DType::I32, 1));
    let clear = arrivals.map(|arrivals| {
        Phase::new(1, context.target.warp(), move |b, _, _| {
            let (zero, first) = (b.int(DType::I32, 0), is_first_thread(b));
            arrivals.store(b, &0.into(), first, zero, 1);
        })
    });
    let run = Phase::new(blocks, threads, move |b, homes, _| {
        let mut places = homes.to_vec();
        for &buffer in &private {
            places[buffer] = Place::shared(b, homes[buffer].dtype, homes[buffer].elements);
            copy(b, homes[buffer], places[buffer]);
        }
        let zero = b.int(DType::I32, 0);
        let grid = Grid { blocks, private: &private, arrivals: arrivals.map(|place| (place, b.var(zero))) };
        // No block may write a buffer back before all have read it.
        grid.wait(b, if private.is_empty() { Wait::Nobody } else { Wait::Grid });
        grid.actions(b, &root, &places);
        b.stmt(Stmt::Barrier);
        let block = variable(b.block_id(), blocks);
        let first = b.holds(&Guard::within(&block, 1));
        b.masked(first, |b| private.iter().for_each(|&buffer| copy(b, places[buffer], homes[buffer])));
    });
    clear.into_iter().chain([Phase { cooperative: blocks > 1, ..run }]).collect()
}

/// The written buffers that live in shared memory.
fn private_buffers(
    tasks: &[&Task],
    loops: &[&Loop],
    context: &Context,
    (largest, mut spare): (i64, i64),
    blocks: i64,
) -> BTreeSet<Resource> {
    let bytes = |&buffer: &Resource| context.places[buffer].elements * context.places[buffer].dtype.bytes();
    let written = tasks.iter().flat_map(|task| &task.effects.written).copied();
    let written: BTreeSet<Resource> = written.filter(|&resource| resource < context.places.len()).collect();
    let mut small = Vec::from_iter(written);
    small.sort_by_key(bytes);
    let fits = |buffer: &Resource| {
        spare -= bytes(buffer) + 128;
        bytes(buffer) <= largest && spare >= 0
    };
    let mut private: BTreeSet<Resource> = small.into_iter().take_while(fits).collect();
    loop {
        let before = private.len();
        for task in tasks {
            let repeatable = task.phase.blocks == 1 && task.effects.written.is_subset(&private);
            if task.effects.atomic || blocks > 1 && !repeatable {
                private.retain(|buffer| !task.effects.written.contains(buffer));
            }
        }
        for (current, next) in loops.iter().flat_map(|inner| &inner.swaps) {
            if private.contains(current) != private.contains(next) {
                private.retain(|buffer| buffer != current && buffer != next);
            }
        }
        if private.len() == before {
            return private;
        }
    }
}

fn launched_blocks(b: &mut Builder) -> Reg {
    b.inst(Inst::Blocks, Type::scalar(DType::I32))
}

fn is_first_thread(b: &mut Builder) -> Option<Reg> {
    let thread = thread(b);
    b.holds(&Guard::within(&thread, 1))
}

/// By the threads of one block.
fn copy(b: &mut Builder, from: Place, to: Place) {
    let (first, threads) = (thread(b), b.program.threads.into());
    b.stride(&first, from.elements, threads, |b, element| {
        let value = from.load(b, &element, &Guard::default(), 1);
        to.store(b, &element, None, value, 1);
    });
}

struct Grid<'g> {
    /// The most that are launched.
    blocks: i64,
    private: &'g BTreeSet<Resource>,
    /// How many blocks have reached a barrier, in all, and how many will have once the last barrier is complete.
    arrivals: Option<(Place, Var)>,
}

impl Grid<'_> {
    fn actions(&self, b: &mut Builder, actions: &[Action], places: &[Place]) {
        for action in actions {
            match action {
                Action::Task(task) => self.task(b, task, places),
                Action::Loop(inner) => self.looping(b, inner, places),
            }
        }
    }

    fn task(&self, b: &mut Builder, task: &Task, places: &[Place]) {
        self.wait(b, task.wait);
        let run = |b: &mut Builder, block| {
            if overlay_shared_memory(b, self.private.len(), |b| (task.phase.body)(b, places, block)) {
                b.stmt(Stmt::Barrier);
            }
        };
        if task.phase.blocks == 1 && task.effects.written.is_subset(self.private) {
            return run(b, 0.into());
        }
        let (first, count) = (b.block_id(), task.phase.blocks);
        if self.blocks == 1 || count == 1 {
            return b.stride(&variable(first, self.blocks), count, self.blocks, run);
        }
        let (next, step) = (b.var(first), launched_blocks(b));
        let any_left = |b: &mut Builder| {
            let block = b.get(next);
            (b.below(block, count), block)
        };
        b.while_loop(any_left, |b, block| {
            run(b, variable(block, count));
            let later = b.add(block, step);
            b.set(next, later);
        });
    }

    fn looping(&self, b: &mut Builder, inner: &Loop, places: &[Place]) {
        let mut swapped = places.to_vec();
        inner.swaps.iter().for_each(|&(current, next)| swapped.swap(current, next));
        let no = b.constant(Scalar::bool(false), 1);
        let odd = b.var(no);
        // Arguments cannot change places, so there is a copy of the code for each parity.
        let either = |b: &mut Builder, emit: &dyn Fn(&mut Builder, &[Place])| {
            let odd = if inner.swaps.is_empty() { no } else { b.get(odd) };
            b.branch(odd, |b| emit(b, &swapped), |b| emit(b, places));
        };
        let iterate = |b: &mut Builder| {
            either(b, &|b, places| self.actions(b, &inner.body, places));
            let was = b.get(odd);
            let flipped = b.map(ScalarOp::Not, &[was]);
            b.set(odd, flipped);
        };
        match &inner.until {
            Until::Count(count) => b.repeat(*count, |b, _| iterate(b)),
            Until::False { condition, predicate, wait } => {
                let goes_on = b.var(no);
                let head = |b: &mut Builder| {
                    either(b, &|b, places| {
                        self.actions(b, condition, places);
                        self.wait(b, *wait);
                        let holds = places[*predicate].load(b, &0.into(), &Guard::default(), 1);
                        b.set(goes_on, holds);
                    });
                    (b.get(goes_on), ())
                };
                b.while_loop(head, |b, ()| iterate(b));
            }
        }
        let odd = b.get(odd);
        b.when(odd, |b| self.actions(b, &inner.unswap, places));
    }

    fn wait(&self, b: &mut Builder, wait: Wait) {
        if wait > Wait::Nobody {
            b.stmt(Stmt::Barrier);
        }
        let (Wait::Grid, Some((arrivals, expected))) = (wait, self.arrivals) else { return };
        let first = is_first_thread(b);
        b.masked(first, |b| {
            let (address, one) = (arrivals.address(b, &0.into(), 1), b.int(DType::I32, 1));
            let (before, blocks) = (b.get(expected), launched_blocks(b));
            let all = b.map(ScalarOp::Add, &[before, blocks]);
            b.set(expected, all);
            b.stmt(Stmt::Fence);
            b.inst(Inst::Atomic { op: Some(ScalarOp::Add), address, value: one }, Type::scalar(DType::I32));
            let some_missing = |b: &mut Builder| {
                let arrived = b.inst(Inst::LoadFresh(address), Type::scalar(DType::I32));
                // A difference stays right when the count wraps around.
                let ahead = b.map(ScalarOp::Sub, &[arrived, all]);
                (b.map_int(ScalarOp::Compare(Comparison::Lt), ahead, 0), ())
            };
            b.while_loop(some_missing, |_, ()| {});
            b.stmt(Stmt::Fence);
        });
        b.stmt(Stmt::Barrier);
    }
}
