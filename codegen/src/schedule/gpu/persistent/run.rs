//! The code of a script: its tasks, loops, branches and barriers.

use std::collections::BTreeSet;

use xlac_ir::DType;
use xlac_ir::index::Guard;
use xlac_ir::lir::{Builder, Inst, Reg, Stmt, Type, Var};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::effects::{Resource, Wait};
use super::script::{Action, Loop, Script, Task, Until};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Place, thread, variable};
use crate::schedule::common::program::switch;
use crate::schedule::gpu::horizontal::overlay_shared_memory;

fn launched_blocks(b: &mut Builder) -> Reg {
    b.inst(Inst::Blocks, Type::scalar(DType::I32))
}

pub fn is_first_thread(b: &mut Builder) -> Option<Reg> {
    let thread = thread(b);
    b.holds(&Guard::within(&thread, 1))
}

/// By the threads of one block.
pub fn copy(b: &mut Builder, from: Place, to: Place) {
    let (first, threads) = (thread(b), b.program.threads.into());
    b.stride(&first, from.elements, threads, |b, element| {
        let value = from.load(b, &element, &Guard::default(), 1);
        to.store(b, &element, None, value, 1);
    });
}

/// The blocks that run a script together.
pub struct Grid<'g> {
    /// The most that are launched.
    pub blocks: i64,
    pub is_one_warp: bool,
    pub private: &'g BTreeSet<Resource>,
    /// The shared arrays that outlast a task.
    pub kept_arrays: usize,
    /// How many blocks have reached a barrier, in all, and how many will have once the last barrier is complete.
    pub arrivals: Option<(Place, Var)>,
}

impl Grid<'_> {
    pub fn actions(&self, b: &mut Builder, script: &Script, places: &[Place]) {
        for action in &script.actions {
            let run = |b: &mut Builder| match action {
                Action::Task(task) => self.task(b, task, places),
                Action::Loop(inner) => self.looping(b, inner, places),
                Action::Branch { index, branches } => {
                    self.wait(b, index.wait);
                    switch(b, places[index.buffer], branches, &|b, branch| self.actions(b, branch, places));
                }
            };
            if script.is_long { b.apart(run) } else { run(b) }
        }
    }

    fn task(&self, b: &mut Builder, task: &Task, places: &[Place]) {
        self.wait(b, task.wait);
        let (threads, all) = (task.phase.threads, i64::from(b.program.threads));
        if threads < b.program.threads {
            let member = (thread(b) + (all - task.first_thread)).modulo(all);
            let (takes_part, member) = (b.holds(&Guard::within(&member, threads.into())), b.index(&member));
            let run = |b: &mut Builder| b.repeat(task.phase.blocks, |b, block| (task.phase.body)(b, places, block));
            return b.masked(takes_part, |b| b.as_block(member, threads, run));
        }
        let run = |b: &mut Builder, block| {
            if overlay_shared_memory(b, self.kept_arrays, |b| (task.phase.body)(b, places, block)) {
                b.stmt(Stmt::Barrier);
            }
        };
        if task.phase.blocks == 1 && task.effects.written.is_subset(self.private) {
            return run(b, 0.into());
        }
        let (mut first, count, start) = (b.block_id(), task.phase.blocks, task.first_block.unwrap_or(0));
        if self.blocks == 1 || count == 1 && start == 0 {
            return b.stride(&variable(first, self.blocks), count, self.blocks, run);
        }
        let step = launched_blocks(b);
        if start > 0 {
            // This many is no less than `start`, and a multiple of however many blocks there are.
            let turns = b.mul(step, start);
            let shifted = b.add(first, turns);
            let shifted = b.sub(shifted, start);
            first = b.map(ScalarOp::Rem, &[shifted, step]);
        }
        let next = b.var(first);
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
            Until::False { condition, predicate } => {
                let goes_on = b.var(no);
                let head = |b: &mut Builder| {
                    either(b, &|b, places| {
                        self.actions(b, condition, places);
                        self.wait(b, predicate.wait);
                        let holds = places[predicate.buffer].load(b, &0.into(), &Guard::default(), 1);
                        b.set(goes_on, holds);
                    });
                    (b.get(goes_on), ())
                };
                b.while_loop(head, |b, ()| iterate(b));
            }
        }
        if !inner.unswap.actions.is_empty() {
            let odd = b.get(odd);
            b.when(odd, |b| self.actions(b, &inner.unswap, places));
        }
    }

    pub fn wait(&self, b: &mut Builder, wait: Wait) {
        if wait > Wait::Nobody {
            b.stmt(if self.is_one_warp { Stmt::WarpBarrier } else { Stmt::Barrier });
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
