//! Changes to the program that would save time, each with the time that it bears on.

use std::collections::BTreeMap;

use xlac_ir::graph::Op;
use xlac_ir::{DType, Target};
use xlac_passes::plan::{Action, Command, Home, Routine, walk};
use xlac_passes::remarks::Reason;

use super::is_short;
use super::steps::Step;
use crate::stages::Planned;

/// Advice on a smaller part of the whole is left out.
const LEAST_SHARE: f64 = 0.05;
const MAX_PLACES: usize = 3;
/// Fewer launches than this cost less than the call itself.
const MANY_LAUNCHES: f64 = 20.0;

pub struct Advice {
    pub text: String,
    pub ns: f64,
    /// The lines that it applies to most.
    pub places: String,
}

/// The weightiest first.
pub fn of(planned: &Planned, steps: &[Step], total_ns: f64, target: &Target) -> Vec<Advice> {
    let routines = &planned.plan.routines;
    let commands = Vec::from_iter(routines.iter().map(|routine| walk(&routine.commands)));
    let launches: f64 = steps.iter().filter(|step| step.own_ns > 0.0).map(|step| step.runs).sum();
    let (mut found, mut loops) = (BTreeMap::<String, Vec<&Step>>::new(), Vec::<(usize, &Command)>::new());
    for step in steps {
        let (routine, command) = (&routines[step.command.0], commands[step.command.0][step.command.1]);
        loops.retain(|&(depth, _)| depth < step.depth);
        if let Action::Loop { .. } = command.action {
            loops.push((step.depth, command));
        }
        let is_main = step.command.0 + 1 == routines.len();
        let text = for_movement(planned, routine, command, is_main).or_else(|| match loops.last() {
            _ if !is_short(step.roofline_ns, target) => for_arithmetic(step, command, routine, target),
            Some((_, inner)) => Some(for_loop(planned, inner)),
            None => (launches >= MANY_LAUNCHES).then(|| SMALL_ARRAYS.into()),
        });
        text.into_iter().filter(|_| step.own_ns > 0.0).for_each(|text| found.entry(text).or_default().push(step));
    }
    let advice = |(text, mut steps): (String, Vec<&Step>)| {
        steps.sort_by(|a, b| b.own_ns.total_cmp(&a.own_ns));
        let mut places = Vec::new();
        for line in steps.iter().filter_map(|step| step.place.short_line()) {
            if places.len() < MAX_PLACES && !places.contains(&line) {
                places.push(line);
            }
        }
        Advice { text, ns: steps.iter().map(|step| step.own_ns).sum(), places: places.join(", ") }
    };
    let mut all = Vec::from_iter(found.into_iter().map(advice).filter(|advice| advice.ns >= LEAST_SHARE * total_ns));
    all.sort_by(|a, b| b.ns.total_cmp(&a.ns));
    all
}

const SMALL_ARRAYS: &str = "These commands are too small to keep the device busy. Give each call more work, with a larger \
    batch or `jax.vmap`.";

fn reasons<'a>(planned: &'a Planned, command: &'a Command) -> impl Iterator<Item = &'a Reason> {
    planned.plan.remarks.iter().filter(|remark| command.origins.contains(&remark.origin)).map(|remark| &remark.reason)
}

fn for_loop(planned: &Planned, inner: &Command) -> String {
    let reason = reasons(planned, inner).find(|reason| matches!(reason, Reason::NotPersistent(_)));
    format!(
        "A loop launches short commands one by one{}. Give each iteration more work with `jax.vmap`, or move what does \
         not depend on the previous iteration out of the loop.",
        reason.map(|reason| format!(" ({reason})")).unwrap_or_default()
    )
}

fn for_movement(planned: &Planned, routine: &Routine, command: &Command, is_main: bool) -> Option<String> {
    let home = |slot: &xlac_passes::plan::SlotId| &routine.slots[slot.index()].home;
    Some(match &command.action {
        Action::Copy { from, to } => match (home(from), home(to)) {
            (&Home::Parameter(number), Home::Output(_)) if is_main => {
                let name =
                    planned.program.signature.names.parameters.get(number as usize).filter(|name| !name.is_empty());
                let name = name.map_or_else(|| format!("Argument {number}"), |name| format!("`{name}`"));
                format!(
                    "{name} is copied to a result. If the caller no longer needs it, donate it with `donate_argnames`."
                )
            }
            (Home::Temp | Home::Output(_), _) => "An array is copied because its old value is still needed after an \
                update. Read from it before updating it."
                .into(),
            _ => return None,
        },
        Action::Library { op: Op::External(call), .. } if call.has_effects => {
            "The device waits for the host. Remove `debug.print` and other callbacks, or call them less often.".into()
        }
        Action::Library { op: Op::Transfer(_), .. } => "Copies to and from the host overlap compute, but only as long \
            as there is compute. If they take longer, offload fewer values and let `jax.checkpoint` recompute the rest."
            .into(),
        Action::Library { op: Op::Collective(_), .. } => {
            let gathered = reasons(planned, command).find(|reason| matches!(reason, Reason::Gathered { .. }))?;
            format!("{gathered}. Shard it along another dimension, or use `shard_map`.")
        }
        _ => return None,
    })
}

fn for_arithmetic(step: &Step, command: &Command, routine: &Routine, target: &Target) -> Option<String> {
    let slots = command.action.slots().into_iter().map(|slot| &routine.slots[slot.index()]);
    let largest = slots.max_by_key(|slot| slot.bytes())?.dtype;
    let text = match step.matmul {
        _ if largest == DType::F64 => {
            "This computes in float64. Where float32 is accurate enough, it is twice as fast or more."
        }
        Some((DType::F32, true)) if target.multiplies(DType::F32) && !step.is_memory_bound => {
            "These float32 matmuls have the highest precision, which rules out tensor cores. The default precision is \
             several times faster."
        }
        Some((DType::F32, _)) if target.multiplies(DType::BF16) => {
            "These matmuls are in float32. With bfloat16 operands they are about twice as fast."
        }
        None if step.is_memory_bound && largest == DType::F32 && target.has_threads() => {
            "These kernels wait for memory. Keeping their arrays in bfloat16 would halve the traffic."
        }
        _ => return None,
    };
    Some(text.into())
}
