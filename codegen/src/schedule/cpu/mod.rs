//! Schedules for a CPU: a block is one thread that works through its share of a nest in SIMD vectors.
//!
//! `nest.rs` lists the families of schedules for one nest.

mod attention;
mod block;
mod estimate;
mod gemm;
mod hints;
mod launches;
mod map;
mod nest;
mod reduce;
mod scatter;
mod slp;
mod sort;
mod transpose;
mod walk;

pub use nest::NestSchedule;
use xlac_ir::Target;
use xlac_ir::kernel::{Form, Kernel, Step};
use xlac_ir::lir::Module;

use super::common::cost::{Candidate, Search};
use super::common::phase::Context;

/// For each nest, or for an attention, its candidates with the best first.
pub fn candidates(kernel: &Kernel, target: &Target, search: Search) -> Vec<Vec<Candidate<NestSchedule>>> {
    match &kernel.steps[..] {
        [Step::Attention(inner)] => vec![vec![attention::candidate(inner, target).map(NestSchedule::Attention)]],
        [Step::Parallel(region)] => candidates(&region.body, &target.for_one_of(region.instances), search),
        _ => kernel.nests().into_iter().map(|nest| nest::candidates(nest, kernel, target, search)).collect(),
    }
}

pub fn lower(kernel: &Kernel, target: &Target, schedules: &[Candidate<NestSchedule>]) -> Module {
    let (one_core, mut context) = (target.for_one_of(1), Context::new(kernel, target));
    let phases = match &kernel.steps[..] {
        [Step::Parallel(region)] => {
            vec![
                context.within(region, &one_core, |context| launches::parallel(region, &mut schedules.iter(), context)),
            ]
        }
        steps => launches::steps(steps, &mut schedules.iter(), &mut context),
    };
    let mut module = context.launch(&phases);
    if kernel.nests().iter().any(|nest| nest.form == Form::Loop && nest.extents.is_empty()) {
        module.launches.iter_mut().for_each(|program| slp::pack_loops(program, target.vector_bytes));
    }
    module
}
