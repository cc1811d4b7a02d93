//! Makes one persistent kernel of a loop whose steps are too short to repay launching them one by one.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::kernel::{Form, Nest, Step};

use super::outline::Outliner;
use super::{Action, Routine, Slot};
use crate::remarks::{NotPersistent, Remark};

const MAX_ARGUMENTS: usize = 200;
const MAX_EMITTED_NESTS: usize = 128;

/// A step is short if its memory traffic and arithmetic take no longer than this many launches.
pub const SHORT_STEP_LAUNCHES: i64 = 4;

pub fn form(routine: &mut Routine, target: &Target, remarks: &mut Vec<Remark>) {
    routine.rewrite_loops(|mut command, slots| {
        match as_one_kernel(&command.action, slots, target) {
            Ok(launch) => command.action = launch,
            Err(reason) => remarks.push(Remark::new(command.origins[0], reason)),
        }
        vec![command]
    });
}

fn as_one_kernel(action: &Action, slots: &[Slot], target: &Target) -> Result<Action, NotPersistent> {
    if !target.grid_barrier {
        return Err(NotPersistent::NoGridBarrier);
    }
    let mut outliner = Outliner::new(slots);
    let steps = outliner.steps_of(action)?;
    let (kernel, arguments) = outliner.finish(steps);
    let nests = kernel.nests();
    if arguments.len() > MAX_ARGUMENTS || emitted_nests(&kernel.steps) > MAX_EMITTED_NESTS {
        return Err(NotPersistent::BodyTooLarge);
    }
    let is_stationary = |nest: &Nest| matches!(nest.form, Form::Contraction { stationary: true, .. });
    let is_plain = |nest: &Nest| matches!(nest.form, Form::Map | Form::Reduce | Form::Loop);
    // The weights of an inner loop may change in an outer one.
    let inner_loops =
        kernel.steps.iter().flat_map(Step::bodies).flatten().filter(|step| !matches!(step, Step::Nest(_)));
    if !nests.iter().all(|nest| is_plain(nest) || is_stationary(nest))
        || inner_loops.flat_map(Step::nests).any(is_stationary)
    {
        return Err(NotPersistent::OwnSchedule);
    }
    let is_long = |nest: &Nest| {
        nest.has_while_loop() || kernel.least_ns(nest, target) > SHORT_STEP_LAUNCHES * i64::from(target.launch_ns)
    };
    if nests.into_iter().filter(|nest| is_plain(nest)).any(is_long) {
        return Err(NotPersistent::LongSteps);
    }
    Ok(Action::Launch { kernel: Arc::new(kernel), arguments })
}

/// A loop that swaps buffers has its code twice.
fn emitted_nests(steps: &[Step]) -> usize {
    let of_step = |step: &Step| {
        let copies = if matches!(step, Step::Loop(inner) if !inner.swaps.is_empty()) { 2 } else { 1 };
        copies * step.bodies().into_iter().map(emitted_nests).sum::<usize>().max(1)
    };
    steps.iter().map(of_step).sum()
}
