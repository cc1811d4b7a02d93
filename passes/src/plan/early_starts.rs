//! Lets a kernel that streams weights read them while the launches before it still run. In decoding those are short, and
//! leave memory idle.

use std::sync::Arc;

use xlac_ir::Target;
use xlac_ir::kernel::{AxisSet, BufferId, FEW_ROWS, Form, Kernel, Op, Step};

use super::{Action, Command, Home, Routine, Slot, SlotId};
use crate::analysis::library::LARGE_WEIGHTS;

/// `routine` is the program's own. Another's parameters may just have been written.
pub fn mark(Routine { slots, commands }: &mut Routine, target: &Target) {
    Marker { slots, target }.mark(commands, false);
}

struct Marker<'a> {
    slots: &'a [Slot],
    target: &'a Target,
}

impl Marker<'_> {
    /// The program before this one may still be writing the parameters, until a launch has waited for it. That one is
    /// left as it is, unless `has_waited` already.
    fn mark(&self, commands: &mut [Command], has_waited: bool) {
        let is_launch = |command: &Command| matches!(command.action, Action::Launch { .. });
        let first = if has_waited { 0 } else { commands.iter().position(is_launch).unwrap_or(commands.len()) + 1 };
        let mut precedes_stream = false;
        for (place, command) in commands.iter_mut().enumerate().rev() {
            command.action.bodies_mut().into_iter().for_each(|body| self.mark(body, place >= first));
            precedes_stream = match &mut command.action {
                Action::Launch { kernel, arguments } if place >= first => {
                    let settled = self.settled(arguments);
                    let streams = settled.iter().any(|&buffer| streams(kernel, buffer));
                    let makes_way = precedes_stream && !streams && self.is_short(kernel);
                    if streams {
                        Arc::make_mut(kernel).overlap.settled = settled;
                    } else if makes_way {
                        Arc::make_mut(kernel).overlap.makes_way = true;
                    }
                    streams || makes_way
                }
                _ => false,
            };
        }
    }

    fn settled(&self, arguments: &[SlotId]) -> Vec<BufferId> {
        let is_given = |slot: SlotId| matches!(self.slots[slot.index()].home, Home::Parameter(_) | Home::Constant(_));
        (0..).map(BufferId).zip(arguments).filter(|(_, slot)| is_given(**slot)).map(|(buffer, _)| buffer).collect()
    }

    fn is_short(&self, kernel: &Kernel) -> bool {
        let is_short = |nest| kernel.least_ns(nest, self.target) <= self.target.launch_ns.into();
        kernel.steps.iter().all(|step| matches!(step, Step::Nest(nest) if is_short(nest)))
    }
}

/// Whether `buffer` is large, and the weights of a matmul with few rows.
fn streams(kernel: &Kernel, buffer: BufferId) -> bool {
    let streams = |step: &Step| {
        let (Step::Nest(nest), weights) = (step, kernel.buffer(buffer)) else { return false };
        let (dependence, k) = (nest.dependence(), nest.inner_axes());
        let has_few_uses = |axes: AxisSet| axes & k != 0 && nest.points(!axes) <= FEW_ROWS;
        matches!(nest.form, Form::Contraction { .. })
            && weights.elements * weights.dtype.bytes() >= LARGE_WEIGHTS
            && nest.nodes.iter().zip(&dependence).any(|(node, &axes)| {
                matches!(node.op, Op::Load { buffer: read, .. } if read == buffer) && has_few_uses(axes)
            })
    };
    kernel.steps.iter().any(streams)
}
