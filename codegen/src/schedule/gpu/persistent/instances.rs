//! A parallel region: each block runs the whole script by itself, and may be as small as a warp.
//!
//! Every thread computes the scalars for itself and keeps them in registers, so counters and conditions need no barrier.

use std::collections::BTreeSet;
use std::fmt;

use xlac_ir::Target;
use xlac_ir::kernel::{Buffer, Form, Kernel, Nest, Parallel, Repeat, Step, Storage, Write};

use super::effects::{Effects, Pending, Resource};
use super::run::{Grid, is_first_thread};
use super::script::{self, Task, Writer};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Evaluator, Point, operands};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::program::enter;
use crate::schedule::gpu::in_block::{Block, Layout};
use crate::schedule::gpu::nest::NestSchedule;

/// The iterations of a loop that depends on its data.
const USUAL_TRIPS: f64 = 16.0;

/// What the hardware keeps of a core's scratch memory for each block, and the most blocks that it holds.
const RESERVED_BYTES: i64 = 1024;
const MAX_RESIDENT: i64 = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Instances {
    /// That of one block.
    target: Target,
    block: Block,
    /// For each buffer of the body.
    in_registers: Vec<bool>,
    /// In the order of `Kernel::nests`. Every thread runs a nest that has none.
    nests: Vec<Option<NestSchedule>>,
}

impl Instances {
    pub fn choose(region: &Parallel, kernel: &Kernel, device: &Target) -> Self {
        let (target, in_registers) = (device.for_one_of(region.instances), scalars_in_registers(region));
        let (block, nests) = Context::new(kernel, device).within(region, &target, |context| {
            let layouts: Vec<_> = region.body.nests().into_iter().map(|nest| Layout::all(nest, context)).collect();
            let block = block_size(region, &layouts, device);
            let schedule = |(nest, layouts): (&Nest, &Vec<Layout>)| {
                let is_repeated = nest.stores.iter().any(|store| in_registers[store.buffers[0].index()]);
                (!is_repeated).then(|| block.best(layouts).0.schedule(nest, context, block))
            };
            (block, region.body.nests().into_iter().zip(&layouts).map(schedule).collect())
        });
        Self { target, block, in_registers, nests }
    }

    pub fn phase<'a>(&'a self, region: &'a Parallel, context: &mut Context<'a>) -> Phase<'a> {
        let (resources, mut nests) = (resources(region, &self.in_registers), self.nests.iter());
        let mut next_thread = 0;
        let mut tasks_of = |nest: &'a Nest, context: &mut Context<'a>| {
            let phases = match nests.next().expect("the schedule is of this region") {
                Some(chosen) => chosen.phases(nest, context),
                None => vec![in_every_thread(nest, self.block.threads)],
            };
            let touched = |buffers: &mut dyn Iterator<Item = usize>| {
                buffers.flat_map(|buffer| resources[buffer].iter().copied()).collect()
            };
            let read = touched(&mut nest.loads().map(|load| load.0.index()));
            let mut written: BTreeSet<_> =
                touched(&mut nest.all_stores().flat_map(|store| &store.buffers).map(|buffer| buffer.index()));
            written.extend((phases.len() > 1).then_some(WORKSPACE));
            let effects = Effects { read, written, atomic: false };
            // Small nests take the warps in turn, so that independent ones run side by side.
            let first_thread = next_thread;
            next_thread = (next_thread + i64::from(phases[0].threads)) % self.block.threads;
            phases.into_iter().map(|phase| Task { first_thread, ..Task::new(effects.clone(), phase) }).collect()
        };
        let reading =
            |buffer: usize| Effects { read: resources[buffer].iter().copied().collect(), ..Effects::default() };
        let (mut script, places) = context.within(region, &self.target, |context| {
            let mut writer =
                Writer { context, cores: 1, threads: self.block.threads, tasks_of: &mut tasks_of, reading: &reading };
            (writer.steps(&region.body.steps), context.places.clone())
        });
        script::place_barriers(&mut script, &mut Pending::default(), &|_| true);
        let phase = Phase::new(region.instances, self.block.threads as u32, move |b, _, _| {
            let places = enter(b, region, &places, &|buffer| self.in_registers[buffer]);
            let (is_one_warp, private) = (self.block.threads == self.block.warp, &BTreeSet::new());
            Grid { blocks: 1, is_one_warp, private, kept_arrays: 1, arrivals: None }.actions(b, &script, &places);
        });
        Phase { resident_blocks: self.block.resident as u32, ..phase }
    }
}

impl fmt::Display for Instances {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "parallel region threads={} resident={}:", self.block.threads, self.block.resident)?;
        self.nests.iter().try_for_each(|nest| match nest {
            Some(chosen) => write!(f, "\n  {}", chosen),
            None => f.write_str("\n  scalars in every thread"),
        })
    }
}

/// How often each nest runs, in the order of `Kernel::nests`.
fn count_runs(steps: &[Step], runs: f64, all: &mut Vec<f64>) {
    for step in steps {
        let inner = match step {
            Step::Nest(_) => {
                all.push(runs);
                continue;
            }
            Step::Loop(inner) => {
                if let Repeat::Times(count) = inner.repeat {
                    count as f64
                } else {
                    USUAL_TRIPS
                }
            }
            _ => 1.0 / step.bodies().len() as f64,
        };
        step.bodies().into_iter().for_each(|body| count_runs(body, runs * inner, all));
    }
}

/// The size of block with which the region ends soonest. More threads shorten the steps, but leave room for fewer blocks.
fn block_size(region: &Parallel, layouts: &[Vec<Layout>], target: &Target) -> Block {
    let (warp, each_core) = (i64::from(target.warp()), ceil_div(region.instances, target.cores.into()));
    let fitting = (i64::from(target.scratch_bytes) / (region.on_chip_bytes + RESERVED_BYTES)).min(MAX_RESIDENT);
    let (spare_bytes, mut runs) = (i64::from(target.scratch_bytes) - region.on_chip_bytes - RESERVED_BYTES, Vec::new());
    count_runs(&region.body.steps, 1.0, &mut runs);
    let rated = |power: u32| {
        let threads = 1 << power;
        let block = Block {
            threads,
            spare_bytes,
            warp,
            resident: each_core.min(fitting).min(i64::from(target.busy_threads) / threads).max(1),
        };
        let cycles: f64 = layouts.iter().zip(&runs).map(|(layouts, runs)| runs * block.best(layouts).1).sum();
        (block, ceil_div(each_core, block.resident) as f64 * cycles)
    };
    let sizes = warp.ilog2()..=target.block_threads.ilog2();
    sizes.map(rated).min_by(|a, b| a.1.total_cmp(&b.1)).expect("a block may be one warp").0
}

/// The scalars on the chip that only nests without axes write. Such a nest must not also update memory in place, since the first
/// thread could store before the others have loaded.
fn scalars_in_registers(region: &Parallel) -> Vec<bool> {
    let is_scalar =
        |(buffer, storage): (&Buffer, &Storage)| buffer.elements == 1 && !matches!(storage, Storage::Outer { .. });
    let (mut held, nests) =
        (Vec::from_iter(region.body.buffers.iter().zip(&region.storage).map(is_scalar)), region.body.nests());
    loop {
        let before = held.clone();
        for nest in &nests {
            let stored = || nest.all_stores().flat_map(|store| &store.buffers);
            let is_plain = nest.extents.is_empty()
                && matches!(nest.form, Form::Map | Form::Loop)
                && nest.all_stores().count() == nest.stores.len()
                && nest.stores.iter().all(|store| store.write == Write::Replace && store.buffers.len() == 1);
            if !is_plain || stored().any(|stored| !held[stored.index()] && nest.loads().any(|load| load.0 == *stored)) {
                stored().for_each(|buffer| held[buffer.index()] = false);
            }
        }
        if held == before {
            return held;
        }
    }
}

/// Only the first thread does the stores to memory.
fn in_every_thread(nest: &Nest, threads: i64) -> Phase<'_> {
    Phase::new(1, threads as u32, move |b, places, _| {
        let (evaluator, mut point, first) =
            (Evaluator::new(nest, places), Point::new(Vec::new(), 1), is_first_thread(b));
        evaluator.values(b, &mut point, &operands(&nest.stores));
        for store in &nest.stores {
            point.mask = first.filter(|_| places[store.buffers[0].index()].register.is_none());
            evaluator.store(b, &mut point, store);
        }
    })
}

/// What the phases of one nest leave for each other.
const WORKSPACE: Resource = Resource::MAX;

/// For each buffer, the resources that stand for its memory. A resource is the start of a buffer, so two that overlap share one.
fn resources(region: &Parallel, in_registers: &[bool]) -> Vec<Vec<Resource>> {
    let range = |(id, (buffer, storage)): (usize, (&Buffer, &Storage))| {
        let (memory, start) = match *storage {
            Storage::Outer { buffer, start, .. } => (Some(buffer), start),
            Storage::OnChip { start } if !in_registers[id] => (None, start),
            _ => return None,
        };
        Some((memory, start * buffer.dtype.bytes())..(memory, (start + buffer.elements) * buffer.dtype.bytes()))
    };
    let ranges = Vec::from_iter(region.body.buffers.iter().zip(&region.storage).enumerate().map(range));
    let starts = Vec::from_iter(BTreeSet::from_iter(ranges.iter().flatten().map(|range| range.start)));
    let number = |place| starts.partition_point(|start| *start < place);
    ranges
        .into_iter()
        .map(|range| range.map_or(Vec::new(), |range| (number(range.start)..number(range.end)).collect()))
        .collect()
}
