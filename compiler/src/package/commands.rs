//! Encodes a routine's commands over byte ranges.

use xlac_frontend::import;
use xlac_ir::graph::Op;
use xlac_ir::kernel::Kernel;
use xlac_passes::plan::{Action, Arena, Command, Home, Operand, Repeat, Routine, SlotId, allocate};
use xlac_runtime::format::{self, Allocation, Argument, Branch, Slice, Subplan, Swap};

use super::{Packager, collective, library, transfer};

/// The commands, and the sizes of their arenas on the device and on the host. `callees` are the routines before this one.
pub(super) fn encode<'a>(
    packager: &mut Packager<'a>,
    routine: &'a Routine,
    callees: &[Subplan],
    first_source: Option<u32>,
) -> (Vec<format::Command>, [u64; 2]) {
    let (mut of_kernel, of_callee) =
        (|kernel| packager.code[kernel].workspace_bytes, |callee: usize| callees[callee].temp_size as i64);
    let arena = allocate(routine, |command| workspace_bytes(command, &mut of_kernel, &of_callee));
    let bytes = [arena.bytes as u64, arena.host_bytes as u64];
    (Encoder { packager, routine, arena, next_source: first_source }.commands(&routine.commands), bytes)
}

pub fn workspace_bytes<'a>(
    command: &'a Command,
    of_kernel: &mut dyn FnMut(&'a Kernel) -> i64,
    of_callee: &dyn Fn(usize) -> i64,
) -> i64 {
    match &command.action {
        Action::Launch { kernel, .. } => of_kernel(kernel),
        Action::Library { op, operands, results } => library::workspace_bytes(op, operands, results),
        Action::Call { routine, .. } => of_callee(*routine),
        _ => 0,
    }
}

struct Encoder<'a, 'p> {
    packager: &'p mut Packager<'a>,
    routine: &'a Routine,
    arena: Arena,
    /// Counts the commands in the order of `walk`, if the module says where they come from.
    next_source: Option<u32>,
}

impl<'a> Encoder<'a, '_> {
    fn slice(&mut self, slot: SlotId) -> Slice {
        let size = self.arena.sizes[slot.index()] as u64;
        match &self.routine.slots[slot.index()].home {
            _ if size == 0 => Slice::default(),
            Home::Parameter(number) => Slice::new(Allocation::Parameter(*number), 0, size),
            Home::Output(number) => Slice::new(Allocation::Output(*number), 0, size),
            Home::Constant(literal) => Slice::new(Allocation::Constant(self.packager.constant(literal)), 0, size),
            Home::Temp => Slice::new(Allocation::Temp, self.arena.offsets[slot.index()] as u64, size),
            Home::HostTemp => Slice::new(Allocation::HostTemp, self.arena.offsets[slot.index()] as u64, size),
        }
    }

    fn slices(&mut self, slots: &[SlotId]) -> Vec<Slice> {
        slots.iter().map(|&slot| self.slice(slot)).collect()
    }

    /// Each slice runs from the operand's first element to the end of its slot.
    fn operands(&mut self, operands: &[Operand]) -> Vec<Slice> {
        let rest = |operand: &Operand| {
            let (whole, skipped) = (self.slice(operand.slot), (operand.offset * operand.ty.dtype.bytes()) as u64);
            Slice::new(whole.allocation(), whole.offset + skipped, whole.size - skipped)
        };
        operands.iter().map(rest).collect()
    }

    fn commands(&mut self, commands: &'a [Command]) -> Vec<format::Command> {
        let mut encoded = Vec::new();
        for command in commands {
            let source = self.next_source;
            self.next_source = source.map(|source| source + 1);
            encoded.extend(self.command(command).into_iter().map(|command| format::Command { source, ..command }));
        }
        encoded
    }

    fn command(&mut self, command: &'a Command) -> Vec<format::Command> {
        let workspace = self.slice(command.workspace);
        vec![match &command.action {
            Action::Launch { kernel, arguments } => {
                let (first, code) = (self.packager.kernel(kernel), &self.packager.code[kernel]);
                let slices = [self.slices(arguments), vec![workspace]].concat();
                let launch = |&program: &u32| {
                    let arguments = slices.iter().zip(&code.programs[program as usize].written);
                    let arguments = arguments.map(|(&slice, &written)| Argument { slice, written }).collect();
                    format::Launch { kernel: first + program, arguments }.into()
                };
                return code.launches.iter().map(launch).collect();
            }
            Action::Copy { from, to } => format::CopySlice { from: self.slice(*from), to: self.slice(*to) }.into(),
            Action::Library { op, operands, results } => {
                let (inputs, outputs) = (self.operands(operands), self.operands(results));
                match op {
                    Op::External(call) => {
                        let batch = results.first().map_or(&[][..], |result| &result.ty.dims[..call.batch_rank]);
                        import::command(call, batch, &inputs, &outputs, workspace)
                    }
                    Op::Transfer(transfer) => return Vec::from_iter(transfer::command(*transfer, &inputs, outputs[0])),
                    Op::Collective(call) => collective::command(call, [(operands, &inputs), (results, &outputs)]),
                    _ => {
                        let tensors: Vec<_> = operands.iter().chain(results).zip([inputs, outputs].concat()).collect();
                        library::command(op, &tensors, workspace, self.packager.options.uses_tf32())
                    }
                }
            }
            Action::Loop { repeat, body, swaps, .. } => {
                let swaps = swaps
                    .iter()
                    .map(|&(current, next)| Swap { current: self.slice(current), next: self.slice(next) })
                    .collect();
                match repeat {
                    Repeat::Times(count) => {
                        format::Repeat { count: *count as u64, body: self.commands(body), swaps }.into()
                    }
                    Repeat::While { condition, predicate } => format::While {
                        condition: self.commands(condition),
                        predicate: self.slice(*predicate),
                        body: self.commands(body),
                        swaps,
                    }
                    .into(),
                }
            }
            Action::Case { index, branches } => {
                let branches = branches.iter().map(|branch| Branch { commands: self.commands(branch) }).collect();
                format::Case { index: self.slice(*index), branches }.into()
            }
            Action::Call { routine, parameters, outputs } => format::Call {
                subplan: *routine as u32,
                parameters: self.slices(parameters),
                outputs: self.slices(outputs),
                temp: workspace,
            }
            .into(),
        }]
    }
}
