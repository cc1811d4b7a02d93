//! A persistent kernel: a loop around nests as one launch, whose blocks run until the loop ends and meet at barriers.
//!
//! Small buffers live in shared memory. In a grid each block has its own copy of them and repeats the work that
//! writes them, so that a total or a loop's condition reaches all blocks without a further barrier. Each matmul has blocks of
//! its own, which keep its weights.

mod effects;
mod instances;
mod run;
mod script;

use std::collections::BTreeSet;
use std::fmt;

use effects::{Effects, Pending, Resource, Wait};
pub use instances::Instances;
use run::{Grid, copy, is_first_thread};
use script::{Loop, Task, Writer};
use xlac_ir::DType;
use xlac_ir::index::Guard;
use xlac_ir::kernel::{Form, Nest, Step};
use xlac_ir::lir::Stmt;

use super::budget::{Budget, operations_per_point};
use super::nest::{self, NestSchedule};
use super::stationary::Stationary;
use crate::schedule::common::cost::Candidate;
use crate::schedule::common::evaluate::{Indexing, Place, variable};
use crate::schedule::common::phase::{Context, Phase};

#[derive(Clone, Debug, PartialEq)]
pub struct Persistent {
    /// The most blocks, each of which has a core to itself.
    cores: i64,
    threads: i64,
    /// The largest buffer of the loop's state that is held in shared memory, and the most bytes for all of them.
    state_bytes: (i64, i64),
    /// In the order of `Step::nests`.
    nests: Vec<Candidate<NestSchedule>>,
}

impl Persistent {
    pub fn choose(step: &Step, context: &Context, budget: Budget) -> Self {
        let nests: Vec<&Nest> = step.nests();
        let budget = budget.for_loop(&nests);
        let (all_terms, mut tiles) = (nests.iter().map(|nest| terms(nest)).sum(), 0);
        let schedule = |nest: &&Nest| {
            let cores = share_of_cores(nest, all_terms, budget.cores);
            let mut best = nest::best(nest, context, Budget { cores, ..budget });
            if let NestSchedule::Stationary(tiling) = &mut best.schedule {
                (tiling.first_tile, tiles) = (tiles, tiles + tiling.tiles);
            }
            best
        };
        Self {
            cores: budget.cores,
            threads: budget.threads.unwrap_or(budget.warp),
            state_bytes: budget.state_bytes(context.target),
            nests: nests.iter().map(schedule).collect(),
        }
    }

    fn matmuls(&self) -> impl Iterator<Item = Stationary> {
        self.nests
            .iter()
            .filter_map(|nest| if let NestSchedule::Stationary(tiling) = nest.schedule { Some(tiling) } else { None })
    }

    pub fn phases<'a>(&'a self, step: &'a Step, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        phases(self, step, context)
    }
}

/// The multiplications of a matmul.
fn terms(nest: &Nest) -> i64 {
    if matches!(nest.form, Form::Contraction { .. }) { nest.points(!0) } else { 0 }
}

/// Matmuls share out the blocks. The copies beside them take few blocks and wide vectors, since a block does its tasks in turn.
fn share_of_cores(nest: &Nest, all_terms: i64, cores: i64) -> i64 {
    const COPY_OPERATIONS: i64 = 16;
    const COPY_SHARE: i64 = 8;
    let share = match nest.form {
        Form::Contraction { .. } => cores * terms(nest) / all_terms,
        Form::Map if all_terms > 0 && operations_per_point(nest) <= COPY_OPERATIONS => cores / COPY_SHARE,
        _ => cores,
    };
    // A budget of one core would stand for a grid of one block, which has less room for weights.
    share.max(2).min(cores)
}

impl fmt::Display for Persistent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "persistent loop blocks={} threads={}:", self.cores, self.threads)?;
        self.nests.iter().try_for_each(|nest| write!(f, "\n  {}", nest.schedule))
    }
}

fn phases<'a>(schedule: &'a Persistent, step: &'a Step, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let &Persistent { cores, threads, state_bytes, ref nests } = schedule;
    let (mut workspace, mut nests) = (context.places.len(), nests.iter());
    let mut tasks_of = |nest, context: &mut Context<'a>| {
        workspace += 1;
        let chosen = &nests.next().expect("the schedule is of this loop").schedule;
        let first_block = if let NestSchedule::Stationary(tiling) = chosen { Some(tiling.first_tile) } else { None };
        let phases = chosen.phases(nest, context);
        let task = |phase| Task { first_block, ..Task::new(Effects::of(&phase, &context.places, workspace), phase) };
        phases.into_iter().map(task).collect()
    };
    let mut writer = Writer { context, cores, threads, tasks_of: &mut tasks_of, reading: &Effects::reading };
    let mut root = writer.steps(std::slice::from_ref(step));
    let (tasks, loops) = script::flatten(&root);
    let wanted = tasks.iter().map(|task| task.first_block.unwrap_or(0) + task.phase.blocks).max();
    let (blocks, threads) = (wanted.unwrap_or(1).min(cores), threads as u32);
    let private = private_buffers(&tasks, &loops, context, state_bytes, blocks);
    let is_private = |resource| blocks == 1 || private.contains(&resource);
    script::order_in_waves(&mut root, blocks, &is_private);
    script::place_barriers(&mut root, &mut Pending::default(), &is_private);

    let arrivals = (blocks > 1).then(|| context.reserve(DType::I32, 1));
    let clear = arrivals.map(|arrivals| {
        Phase::new(1, context.target.warp(), move |b, _, _| {
            let (zero, first) = (b.int(DType::I32, 0), is_first_thread(b));
            arrivals.store(b, &0.into(), first, zero, 1);
        })
    });
    let run = Phase::new(blocks, threads, move |b, homes, _| {
        let (mut places, weights) = (homes.to_vec(), schedule.matmuls().map(Stationary::kept_words).max());
        weights.into_iter().for_each(|words| Stationary::reserve(b, words));
        for &buffer in &private {
            places[buffer] = Place::shared(b, homes[buffer].dtype, homes[buffer].elements);
            copy(b, homes[buffer], places[buffer]);
        }
        let zero = b.int(DType::I32, 0);
        let arrivals = arrivals.map(|place| (place, b.var(zero)));
        let grid =
            Grid { blocks, is_one_warp: false, private: &private, kept_arrays: b.program.shared.len(), arrivals };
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
