//! Makes constants of a compiled program's first parameters.

use bytes::Bytes;

use super::*;
use crate::Result;
use crate::error::ensure;

impl Pjx {
    /// Stores `values` for the first parameters, which the program then no longer takes.
    pub fn bind_parameters(mut self, values: Vec<Bytes>) -> Result<Self> {
        let count = values.len();
        let blobs = Vec::from_iter(values.iter().map(|value| self.add_blob(value.clone())));
        for Specialisation { signature, memory, commands, dynamic, .. } in &mut self.program.specialisations {
            let sizes = signature.parameters.iter().map(Shape::bytes).take(count);
            let fits = dynamic.is_none()
                && sizes.eq(values.iter().map(|value| value.len() as u64))
                && signature.aliases.iter().all(|alias| alias.parameter as usize >= count);
            ensure!(fits || count == 0, InvalidArgument, "only whole arrays that are not donated can be stored");
            signature.parameters.drain(..count);
            signature.parameter_names.drain(..count.min(signature.parameter_names.len()));
            signature.parameter_tilings.drain(..count.min(signature.parameter_tilings.len()));
            signature.aliases.iter_mut().for_each(|alias| alias.parameter -= count as u32);
            signature.host_parameters.retain_mut(|it| it.checked_sub(count as u32).map(|left| *it = left).is_some());
            *memory = MemoryStatistics {
                host_temp: memory.host_temp,
                ..MemoryStatistics::new(signature, memory.temp, memory.code)
            };
            for_each_read(commands, &|slice| {
                if let Allocation::Parameter(number) = slice.allocation() {
                    let stored = blobs.get(number as usize).map(|&blob| Allocation::Constant(blob));
                    let allocation = stored.unwrap_or_else(|| Allocation::Parameter(number - count as u32));
                    *slice = Slice::new(allocation, slice.offset, slice.size);
                }
            });
        }
        self.validate().map(|()| self)
    }
}

/// Visits each slice that may lie in a parameter. The compiler writes to a donated one under its output's name.
fn for_each_read(commands: &mut [Command], visit: &dyn Fn(&mut Slice)) {
    fn slices(tensors: &mut [Tensor]) -> Vec<&mut Slice> {
        tensors.iter_mut().map(|tensor| &mut tensor.slice).collect()
    }
    for operation in commands.iter_mut().flat_map(|command| &mut command.operation) {
        let read = match operation {
            Operation::Launch(launch) => launch.arguments.iter_mut().map(|argument| &mut argument.slice).collect(),
            Operation::Copy(copy) => vec![&mut copy.from],
            Operation::Fill(_) => Vec::new(),
            Operation::Transfer(it) => {
                [&mut it.from].into_iter().chain(&mut it.index).chain(&mut it.condition).collect()
            }
            Operation::Repeat(repeat) => {
                for_each_read(&mut repeat.body, visit);
                Vec::new()
            }
            Operation::While(looped) => {
                for_each_read(&mut looped.condition, visit);
                for_each_read(&mut looped.body, visit);
                vec![&mut looped.predicate]
            }
            Operation::Case(case) => {
                case.branches.iter_mut().for_each(|branch| for_each_read(&mut branch.commands, visit));
                vec![&mut case.index]
            }
            Operation::Call(call) => call.parameters.iter_mut().collect(),
            Operation::Matmul(Matmul { lhs, rhs, addend, bias, .. }) => {
                [lhs, rhs].into_iter().chain(addend).map(|matrix| &mut matrix.slice).chain(bias).collect()
            }
            Operation::Convolution(Convolution { input, filter, output, bias, addend, .. }) => {
                [input, filter, output].into_iter().map(|tensor| &mut tensor.slice).chain(bias).chain(addend).collect()
            }
            Operation::Fft(fft) => vec![&mut fft.operand.slice],
            Operation::LinAlg(call) => slices(&mut call.operands),
            Operation::Host(host) => slices(&mut host.operands),
            Operation::CustomCall(call) => slices(&mut call.operands),
            Operation::Collective(call) => slices(&mut call.operands),
        };
        read.into_iter().for_each(visit);
    }
}
