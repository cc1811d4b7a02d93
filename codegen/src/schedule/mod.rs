//! Schedules: how the axes of a kernel are spread over a device.
//!
//! A schedule is a plain value. For each nest, every family of schedules that applies proposes candidates, the cost
//! model in `common/cost.rs` ranks them, and lowering builds LIR from the one that was chosen.
//!
//! There is a folder for each kind of device, and within it a file or folder for each family. The devices share
//! `common`, and never use each other.

mod common;
mod cpu;
mod gpu;
mod npu;
#[cfg(test)]
mod tests;

use std::fmt;

use common::cost::{Candidate, Search};
use xlac_ir::index::Variable;
use xlac_ir::kernel::{Form, Kernel, Nest, Step};
use xlac_ir::lir::Module;
use xlac_ir::{Execution, Target};

/// The most schedules of one kernel that a tuner is given.
const MAX_ALTERNATIVES: usize = 9;

/// Every decision between a kernel and its LIR. It prints as a line for each nest, with the time that is expected.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule(Steps);

#[derive(Clone, Debug, PartialEq)]
enum Steps {
    /// One for each nest, those in loops included, or one for an attention.
    Cpu(Vec<Candidate<cpu::NestSchedule>>),
    Gpu(Vec<gpu::StepSchedule>),
    Npu(Vec<Candidate<npu::NestSchedule>>),
}

/// The schedules for a tuner to measure. All differ, and the first is the one that [`crate::schedule`] gives. There are
/// no others for a kernel whose time depends on its data, which a tuner does not have.
pub fn alternatives(kernel: &Kernel, target: &Target) -> Vec<Schedule> {
    let is_regular = |nest: &Nest| {
        let (dependence, mut scatters) = (nest.dependence(), false);
        for store in &nest.stores {
            store.offset.for_each_variable(|variable| {
                scatters |= matches!(variable, Variable::Symbol { id, .. } if dependence[id as usize] != 0);
            });
        }
        matches!(nest.form, Form::Map | Form::Reduce | Form::Contraction { .. }) && !scatters
    };
    let is_tunable = |step: &Step| match step {
        Step::Nest(nest) => is_regular(nest),
        Step::Attention(_) => true,
        _ => false,
    };
    let mut distinct = vec![Schedule::choose(kernel, target)];
    if kernel.steps.iter().all(is_tunable) {
        for other in Schedule::search(kernel, target, Search::Wide) {
            if !distinct.contains(&other) && distinct.len() < MAX_ALTERNATIVES {
                distinct.push(other);
            }
        }
    }
    distinct
}

impl Schedule {
    pub(crate) fn choose(kernel: &Kernel, target: &Target) -> Self {
        Self::search(kernel, target, Search::Usual).swap_remove(0)
    }

    /// At least one, and the best first.
    fn search(kernel: &Kernel, target: &Target, search: Search) -> Vec<Self> {
        let all = match target.execution {
            Execution::Cpu => by_rank(cpu::candidates(kernel, target, search), Steps::Cpu),
            Execution::Gpu { .. } => by_rank(gpu::candidates(kernel, target, search), Steps::Gpu),
            Execution::Npu => by_rank(npu::candidates(kernel, target, search), Steps::Npu),
        };
        all.into_iter().map(Self).collect()
    }

    pub(crate) fn lower(&self, kernel: &Kernel, target: &Target) -> Module {
        match &self.0 {
            Steps::Cpu(nests) => cpu::lower(kernel, target, nests),
            Steps::Gpu(steps) => gpu::lower(kernel, target, steps),
            Steps::Npu(nests) => npu::lower(kernel, target, nests),
        }
    }
}

/// Given the ranked candidates of each step: the best of all steps, then the second best of all, and so on.
fn by_rank<T: Clone>(steps: Vec<Vec<T>>, wrap: fn(Vec<T>) -> Steps) -> Vec<Steps> {
    let of_rank = |rank| wrap(steps.iter().map(|ranked| ranked.get(rank).unwrap_or(&ranked[0]).clone()).collect());
    (0..steps.iter().map(Vec::len).max().unwrap_or(1)).map(of_rank).collect()
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Steps::Cpu(nests) => nests.iter().try_for_each(|nest| writeln!(f, "{nest}")),
            Steps::Gpu(steps) => steps.iter().try_for_each(|step| writeln!(f, "{step}")),
            Steps::Npu(nests) => nests.iter().try_for_each(|nest| writeln!(f, "{nest}")),
        }
    }
}
