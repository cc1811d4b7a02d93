//! Names and costs of operations, for profiles, traces and errors.

use super::*;

impl Pjx {
    pub(crate) fn label(&self, operation: &Operation) -> String {
        match operation {
            Operation::Launch(launch) => self.program.kernels[launch.kernel as usize].label.clone(),
            Operation::Copy(_) => "copy".into(),
            Operation::Fill(_) => "fill".into(),
            Operation::Transfer(copy) => if copy.to_host { "copy to host" } else { "copy from host" }.into(),
            Operation::Repeat(repeat) => format!("repeat {}", repeat.count),
            Operation::While(_) => "while".into(),
            Operation::Case(_) => "case".into(),
            Operation::Call(call) => format!("call {}", call.subplan),
            Operation::Matmul(Matmul { batch, m, n, k, lhs, .. }) => {
                format!("matmul {} b{batch} m{m} n{n} k{k}", lhs.element())
            }
            Operation::Convolution(call) => {
                format!("convolution {:?} {} * {}", call.kind(), call.input.shape, call.filter.shape)
            }
            Operation::Fft(fft) => format!("{:?} {}", fft.kind(), fft.operand.shape),
            Operation::LinAlg(call) => format!("{:?} {}", call.routine(), call.operands[0].shape),
            Operation::Host(host) => format!("host {:?} {}", host.kind(), host.channel),
            Operation::CustomCall(call) => format!("custom call {}", call.target),
            Operation::Collective(call) => match &call.operands[..] {
                [only] => format!("{:?} {}", call.kind(), only.shape),
                [] => format!("{:?}", call.kind()),
                several => format!("{:?} of {} arrays", call.kind(), several.len()),
            },
        }
    }

    pub(crate) fn cost(&self, operation: &Operation) -> Cost {
        let (flops, workspace) = match operation {
            Operation::Launch(launch) => match self.program.kernels[launch.kernel as usize].cost {
                cost if cost.bytes > 0.0 => return cost,
                cost => (cost.flops, 0),
            },
            Operation::Matmul(Matmul { batch, m, n, k, workspace, .. }) => {
                ([2, *batch, *m, *n, *k].iter().map(|&factor| factor as f64).product(), workspace.size)
            }
            Operation::Convolution(Convolution { filter, output, workspace, .. }) => {
                let window = filter.shape.elements() as f64 / filter.shape.dims[0] as f64;
                (2.0 * output.shape.elements() as f64 * window, workspace.size)
            }
            Operation::LinAlg(call) => {
                let a = &call.operands[0].shape;
                (a.elements() as f64 * a.dims[a.dims.len() - 1] as f64, call.workspace.size)
            }
            Operation::Transfer(copy) => return Cost { bytes: copy.size() as f64, ..Cost::default() },
            _ => (0.0, 0),
        };
        let touched: f64 = operation.accesses().iter().map(|access| access.slice.size as f64).sum();
        Cost { flops, bytes: touched - workspace as f64, transcendentals: 0.0 }
    }

    /// Empty work, which drivers would refuse.
    pub(crate) fn does_nothing(&self, operation: &Operation) -> bool {
        match operation {
            Operation::Launch(launch) => match &self.program.kernels[launch.kernel as usize].code {
                Some(KernelCode::Cpu(kernel)) => kernel.blocks == 0,
                Some(KernelCode::Gpu(kernel)) => kernel.grid == 0,
                None => true,
            },
            Operation::Copy(CopySlice { to, .. }) | Operation::Fill(Fill { to, .. }) => to.size == 0,
            Operation::Repeat(repeat) => repeat.count == 0,
            Operation::Fft(fft) => fft.result.shape.bytes() == 0,
            Operation::LinAlg(call) => call.results.iter().all(|result| result.shape.bytes() == 0),
            _ => false,
        }
    }
}
