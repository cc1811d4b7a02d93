//! Counts the arithmetic and the least memory traffic of commands.

use std::collections::BTreeMap;

use xlac_ir::graph::{ConvOperand, Op as GraphOp, Transfer};
use xlac_ir::kernel::{self, BufferId, Kernel, Nest, Op, Step, Trip};
use xlac_passes::plan::{Action, Command, Plan, Repeat, Routine};
use xlac_runtime::format::Cost;

/// An operation that takes at least this many instructions is counted as transcendental.
const TRANSCENDENTAL: u32 = 10;

fn sum(costs: impl IntoIterator<Item = Cost>) -> Cost {
    let add = |a: Cost, b: Cost| Cost {
        flops: a.flops + b.flops,
        bytes: a.bytes + b.bytes,
        transcendentals: a.transcendentals + b.transcendentals,
    };
    costs.into_iter().fold(Cost::default(), add)
}

fn times(count: i64, cost: Cost) -> Cost {
    let count = count as f64;
    Cost { flops: count * cost.flops, bytes: count * cost.bytes, transcendentals: count * cost.transcendentals }
}

/// A loop of unknown length counts once, and every branch counts.
pub fn of_plan(plan: &Plan) -> Cost {
    let mut callees = Vec::new();
    for routine in &plan.routines {
        callees.push(of_routine(routine, &callees));
    }
    callees.pop().unwrap_or_default()
}

/// `callees` holds the costs of the routines before `routine`.
pub fn of_routine(routine: &Routine, callees: &[Cost]) -> Cost {
    sum(routine.commands.iter().map(|command| of_command(command, routine, callees)))
}

pub fn of_command(command: &Command, routine: &Routine, callees: &[Cost]) -> Cost {
    let nested =
        sum(command.action.bodies().into_iter().flatten().map(|command| of_command(command, routine, callees)));
    match &command.action {
        Action::Launch { kernel, .. } => of_kernel(kernel),
        Action::Copy { to, .. } => Cost { bytes: 2.0 * routine.slots[to.index()].bytes() as f64, ..Cost::default() },
        Action::Library { op: GraphOp::Transfer(transfer), operands, results } => {
            let moved = match transfer {
                Transfer::InHost => 0,
                Transfer::WriteSlice => operands[2].ty.bytes(),
                _ => results[0].ty.bytes(),
            };
            Cost { bytes: moved as f64, ..Cost::default() }
        }
        Action::Library { op, operands, results } => {
            let of_convolution = |gradient| {
                let [_, kernel, output] =
                    ConvOperand::forward_order(gradient, [&operands[0], &operands[1], &results[0]]);
                (output.ty.elements(), kernel.ty.dims[1..].iter().product())
            };
            let (outputs, k) = match op.split_epilogue().0 {
                GraphOp::Dot(dot) => (results[0].ty.elements(), operands[0].ty.dims[dot.contracting[0].0]),
                GraphOp::Convolution(_) => of_convolution(None),
                GraphOp::ConvolutionGradient(_, factor) => of_convolution(Some(*factor)),
                _ => (0, 0),
            };
            let flops = 2.0 * outputs as f64 * k as f64;
            Cost {
                flops,
                bytes: operands.iter().chain(results).map(|operand| operand.ty.bytes() as f64).sum(),
                transcendentals: 0.0,
            }
        }
        Action::Loop { repeat: Repeat::Times(count), .. } => times(*count, nested),
        Action::Loop { .. } | Action::Case { .. } => nested,
        Action::Call { routine, .. } => callees.get(*routine).copied().unwrap_or_default(),
    }
}

pub fn of_kernel(kernel: &Kernel) -> Cost {
    of_steps(kernel, &kernel.steps)
}

fn of_steps(kernel: &Kernel, steps: &[Step]) -> Cost {
    sum(steps.iter().map(|step| match step {
        Step::Nest(nest) => of_nest(kernel, nest),
        Step::Attention(inner) => Cost {
            flops: inner.operations() as f64,
            bytes: (0..)
                .map(BufferId)
                .zip(&kernel.buffers)
                .map(|(id, buffer)| {
                    let elements =
                        inner.elements_of(id).map_or(buffer.elements, |touched| touched.min(buffer.elements));
                    (elements * buffer.dtype.bytes()) as f64
                })
                .sum(),
            transcendentals: inner.extents.iter().map(|&extent| extent as f64).product(),
        },
        Step::Parallel(region) => times(region.instances, of_kernel(&region.body)),
        Step::Branch(inner) => sum(inner.branches.iter().map(|branch| of_steps(kernel, branch))),
        Step::Loop(inner) => match &inner.repeat {
            kernel::Repeat::Times(count) => times(*count, of_steps(kernel, &inner.body)),
            kernel::Repeat::While { condition, .. } => {
                sum([of_steps(kernel, condition), of_steps(kernel, &inner.body)])
            }
        },
    }))
}

fn of_nest(kernel: &Kernel, nest: &Nest) -> Cost {
    let (dependence, loops) = (nest.dependence(), nest.enclosing_loops());
    let counted = |node: &kernel::Node| match &node.op {
        Op::Loop(inner) => {
            if let Trip::Times(count) = inner.trip {
                Some((inner.id, count))
            } else {
                None
            }
        }
        _ => None,
    };
    let trips: Vec<_> = nest.nodes.iter().filter_map(counted).collect();
    let repeats = |within: u64| {
        trips.iter().filter(|(id, _)| within >> id & 1 == 1).map(|(_, count)| *count as f64).product::<f64>()
    };

    let (mut cost, mut touched) = (Cost::default(), BTreeMap::<_, f64>::new());
    for (number, node) in nest.nodes.iter().enumerate() {
        let count = nest.points(dependence[number]) as f64 * repeats(loops[number]);
        match &node.op {
            Op::Map(op, _) if op.cost() >= TRANSCENDENTAL => cost.transcendentals += count,
            Op::Map(op, _) => cost.flops += count * if op.arity() == 3 { 2.0 } else { 1.0 },
            Op::Reduce { .. } | Op::Scan { .. } => cost.flops += nest.points(!0) as f64,
            Op::Load { buffer, .. } => *touched.entry((*buffer, false)).or_default() += count,
            _ => {}
        }
    }
    for store in nest.all_stores() {
        let count = nest.points(Nest::axes_in(&store.offset, &dependence)) as f64 * repeats(!0);
        store.buffers.iter().for_each(|&buffer| *touched.entry((buffer, true)).or_default() += count);
    }
    let bytes = |((buffer, _), count): ((kernel::BufferId, bool), f64)| {
        let buffer = kernel.buffers.get(buffer.index())?;
        Some(count.min(buffer.elements as f64) * buffer.dtype.bytes() as f64)
    };
    Cost { bytes: touched.into_iter().filter_map(bytes).sum(), ..cost }
}
