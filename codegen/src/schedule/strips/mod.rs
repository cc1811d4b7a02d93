//! Schedules for cores that copy strips into scratch memory and call vector instructions on them.
//!
//! A nest is cut into strips along one axis, and the cores take the strips in turn. What no vector instruction does is
//! a scalar loop over the strip.

mod allocate;
mod cube;
mod emitter;
mod plan;
mod reduce;
mod scalar;
mod store;
mod vector;

use plan::Plan;
use xlac_ir::Target;
use xlac_ir::kernel::{Form, Kernel, Nest, Step, Write};
use xlac_ir::lir::Module;

use super::phase::{Context, Phase};
use super::product::Product;
use super::sort;

/// In elements. A comparison works on multiples of the shortest.
const SHORTEST: i64 = 128;
const LONGEST: i64 = 4096;

/// Strips are as long as scratch memory allows.
pub fn schedule(kernel: &Kernel, target: &Target) -> Module {
    let mut longest = LONGEST;
    loop {
        let mut context = Context::new(kernel, target);
        // Offsets take 32 bits where they fit.
        context.places.iter_mut().for_each(|place| place.strict = true);
        let nests = kernel.steps.iter().map(|step| match step {
            Step::Nest(nest) => nest,
            _ => unreachable!("passes give such a target only nests"),
        });
        let phases: Vec<Phase> = nests.flat_map(|nest| nest_phases(nest, &mut context, longest)).collect();
        let mut scheduled = context.launch(&phases);
        scheduled.launches.iter_mut().for_each(allocate::share_strips);
        let fits = scheduled.launches.iter().all(|program| program.shared_layout().1 <= target.scratch_bytes.into());
        if fits || longest == SHORTEST {
            return scheduled;
        }
        longest /= 2;
    }
}

fn nest_phases<'a>(nest: &'a Nest, context: &mut Context<'a>, longest: i64) -> Vec<Phase<'a>> {
    let cores = i64::from(context.target.cores);
    let collides = nest.all_stores().any(|store| store.write != Write::Replace || store.buffers.len() > 1);
    match nest.form {
        Form::Sort => sort::phases(nest, context).into_iter().map(scalar::on_one_core).collect(),
        Form::Scan => vec![scalar::scan(nest, cores)],
        _ if collides => vec![scalar::point_by_point(nest, 1)],
        Form::Loop => vec![scalar::point_by_point(nest, cores)],
        _ => match Product::of(nest).and_then(|product| cube::phases(&product, context, longest)) {
            Some(phases) => phases,
            None => Plan::all(nest, longest).into_iter().map(|plan| plan.phase(cores, Vec::new())).collect(),
        },
    }
}
