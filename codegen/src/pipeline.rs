//! The stages from a kernel to its code. Each is a `tracing` span of its name, and may run on many threads at once.

use tracing::debug_span;
use xlac_ir::Target;
use xlac_ir::kernel::Kernel;
use xlac_ir::lir::{Module, Program};

use crate::emit::{self, Code, Language};
use crate::error::Error;
use crate::machine::Machine;
use crate::schedule::Schedule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// Chooses how the kernel's axes are spread over the device. Gives a [`Schedule`].
    Schedule,
    /// Builds the LIR of each launch, as the schedule says.
    Lower,
    /// Rewrites the operations and types that the machine lacks.
    Legalize,
    /// Prints the LIR as machine code, PTX or C++.
    Emit,
}

impl Stage {
    /// In the order in which they run.
    pub const ALL: [Self; 4] = [Self::Schedule, Self::Lower, Self::Legalize, Self::Emit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Lower => "lower",
            Self::Legalize => "legalize",
            Self::Emit => "emit",
        }
    }
}

pub fn schedule(kernel: &Kernel, target: &Target) -> Schedule {
    debug_span!("schedule", kernel = kernel.label()).in_scope(|| Schedule::choose(kernel, target))
}

/// `schedule` must have been made for this kernel and target.
pub fn lower(kernel: &Kernel, target: &Target, schedule: &Schedule) -> Module {
    debug_span!("lower", kernel = kernel.label()).in_scope(|| schedule.lower(kernel, target))
}

pub fn legalize(program: &Program, machine: &Machine) -> Program {
    debug_span!("legalize", launch = program.name).in_scope(|| crate::legalize::legalize(program, machine))
}

/// Legalizes and emits one launch.
pub fn compile(program: &Program, machine: &Machine) -> Result<Code, Error> {
    let program = legalize(program, machine);
    debug_span!("emit", launch = program.name).in_scope(|| emit::code(&program, machine))
}

/// As [`compile`], but gives text in any language that the machine has.
pub fn listing(program: &Program, machine: &Machine, language: Language) -> Result<String, Error> {
    let program = legalize(program, machine);
    debug_span!("emit", launch = program.name).in_scope(|| emit::text(&program, machine, language))
}

/// Runs the stages up to `stage`, and prints its result. Only [`Stage::Emit`] can fail.
pub fn dump_after(stage: Stage, kernel: &Kernel, target: &Target, machine: &Machine) -> Result<String, Error> {
    let schedule = schedule(kernel, target);
    let lowered = || lower(kernel, target, &schedule);
    match stage {
        Stage::Schedule => Ok(schedule.to_string()),
        Stage::Lower => Ok(lowered().to_string()),
        Stage::Legalize => {
            let mut module = lowered();
            module.launches.iter_mut().for_each(|program| *program = legalize(program, machine));
            Ok(module.to_string())
        }
        Stage::Emit => {
            lowered().launches.iter().map(|program| listing(program, machine, Language::of(machine))).collect()
        }
    }
}
