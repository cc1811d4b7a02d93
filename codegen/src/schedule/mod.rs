//! Spreads the nests of a kernel over threads, SIMD lanes or strips.

mod alternatives;
mod arithmetic;
mod attention;
mod evaluate;
mod phase;
mod product;
mod scan;
mod sort;
mod space;
mod strips;
#[cfg(test)]
mod tests;
mod threads;
mod tiles;
mod vectors;

pub use alternatives::alternatives;
use xlac_ir::kernel::Kernel;
use xlac_ir::lir::Module;
use xlac_ir::{Execution, Target};

/// Every decision between a kernel and its LIR.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule(Module);

impl Schedule {
    pub(crate) fn choose(kernel: &Kernel, target: &Target) -> Self {
        Self(schedule(kernel, target))
    }

    pub(crate) fn lower(&self, _: &Kernel, _: &Target) -> Module {
        self.0.clone()
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut launches = self.0.launches.iter();
        launches
            .try_for_each(|launch| writeln!(f, "{}: blocks={} threads={}", launch.name, launch.blocks, launch.threads))
    }
}

fn schedule(kernel: &Kernel, target: &Target) -> Module {
    match target.execution {
        Execution::Npu => strips::schedule(kernel, target),
        Execution::Cpu => vectors::schedule(kernel, target),
        Execution::Gpu { warp } => threads::schedule(kernel, target, warp, None),
    }
}
