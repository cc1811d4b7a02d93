//! Other schedules of a kernel than the one that the model prefers, for a tuner to measure.

use xlac_ir::kernel::{Form, Kernel, Nest, Step};
use xlac_ir::lir::Module;
use xlac_ir::{Execution, Target};

use super::phase::Context;
use super::{Schedule, attention, schedule, threads};

const BLOCK_SIZES: [i64; 3] = [128, 256, 512];

/// All differ, and the first is what [`schedule`] gives. There are no others for a kernel whose time depends on its
/// data, which a tuner does not have.
pub fn alternatives(kernel: &Kernel, target: &Target) -> Vec<Schedule> {
    let is_regular = |nest: &Nest| {
        matches!(nest.form, Form::Map | Form::Reduce | Form::Contraction { .. })
            && nest.stores.iter().all(|store| !store.offset.has_symbols())
    };
    let others = match &kernel.steps[..] {
        [Step::Attention(inner)] if target.has_threads() => {
            let launch = |phase| Context::new(kernel, target).launch(&[phase]);
            attention::alternatives(inner, target).into_iter().map(launch).collect()
        }
        steps if steps.iter().all(|step| matches!(step, Step::Nest(nest) if is_regular(nest))) => {
            of_nests(kernel, target)
        }
        _ => Vec::new(),
    };
    let mut distinct = vec![schedule(kernel, target)];
    for other in others {
        if !distinct.contains(&other) && other.launches.iter().all(|launch| !launch.cooperative) {
            distinct.push(other);
        }
    }
    distinct.into_iter().map(Schedule).collect()
}

/// The model's choices for a device of another size, and for blocks of a given size.
fn of_nests(kernel: &Kernel, target: &Target) -> Vec<Module> {
    let mut cores = vec![target.cores.div_ceil(2)];
    // With strips, a block is a core, and a launch cannot have more than the chip.
    if target.execution != Execution::Npu {
        cores.extend([2 * target.cores, 4 * target.cores]);
    }
    let resized = cores.into_iter().map(|cores| Target { cores, ..target.clone() });
    let cramped = Target { scratch_bytes: target.scratch_bytes / 2, ..target.clone() };
    let mut all: Vec<Module> = resized.chain([cramped]).map(|other| schedule(kernel, &other)).collect();
    if let Execution::Gpu { warp } = target.execution {
        all.extend(BLOCK_SIZES.map(|size| threads::schedule(kernel, target, warp, Some(size))));
    }
    all
}
