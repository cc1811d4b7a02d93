//! Runs one LIR program, wherever it can.

use xlac_codegen::{Code, Cpu, Machine, emulate};
use xlac_ir::lir::{Module, Program};
use xlac_runtime::format::{self, Allocation, ElementType, KernelCode, Pjx, Platform, Shape, Slice};
use xlac_runtime::toolchain::Toolchain;
use xlac_runtime::{Buffer, Executable};

use crate::support;

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Real(Machine),
    /// The program as it is legal for the machine, in the emulator.
    Emulated(Machine),
}

pub const GPU: Machine = Machine::Nvidia { sm: 80 };

impl Device {
    /// The instruction sets that this host has, the best first.
    pub fn cpus() -> Vec<Self> {
        let host = Machine::host_cpu().features();
        let all = [Cpu::Avx512, Cpu::Avx2, Cpu::Sse4, Cpu::Neon].map(Machine::Cpu);
        all.into_iter()
            .filter(|cpu| cpu.features().iter().all(|feature| host.contains(feature)))
            .map(Self::Real)
            .collect()
    }

    pub fn gpus() -> Vec<Self> {
        support::GPU.iter().map(|_| Self::Real(GPU)).collect()
    }

    pub fn foreign() -> Vec<Self> {
        [Machine::Cpu(Cpu::Neon), GPU].map(Self::Real).into()
    }

    fn machine(self) -> Machine {
        let (Self::Real(machine) | Self::Emulated(machine)) = self;
        machine
    }

    pub fn threads(self) -> u32 {
        if self.machine().target().has_threads() { 64 } else { 1 }
    }

    pub fn lanes(self) -> u32 {
        self.machine().target().vector_bytes / 4
    }

    /// The program's code, and for PTX its cubin if nvJitLink is installed.
    pub fn compile(self, program: &Program) -> (Code, Option<Vec<u8>>) {
        let code = xlac_codegen::compile(program, &self.machine()).unwrap_or_else(|error| panic!("{error}"));
        let cubin = match &code {
            Code::Source(ptx) if Toolchain::NvJitLink.version().is_some() => {
                Some(Toolchain::NvJitLink.compile(ptx.as_bytes(), &self.machine().architecture()).unwrap().binary)
            }
            _ => None,
        };
        (code, cubin)
    }

    /// Gives the arguments that follow the `inputs`.
    pub fn run(self, program: Program, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let Self::Real(machine) = self else {
            return emulated(xlac_codegen::legalize(&program, &self.machine()), inputs);
        };
        let platform = if let Machine::Cpu(_) = machine { Platform::Cpu } else { Platform::Cuda };
        let device = if platform == Platform::Cpu { &*support::CPU } else { support::GPU.as_ref().unwrap() };
        let mut pjx = self.package(&program, inputs.len());
        pjx.program.target = format::Target::new(platform, machine.architecture());
        let upload = |bytes: &Vec<u8>| Buffer::from_bytes(device, shape(bytes.len() as i64), bytes).unwrap();
        let buffers: Vec<_> = inputs.iter().map(upload).collect();
        let loaded = Executable::new(pjx).unwrap().load(device).unwrap();
        let execution = loaded.execute(&buffers.iter().collect::<Vec<_>>(), &Default::default()).unwrap();
        execution.outputs.iter().map(|output| output.to_vec().unwrap()).collect()
    }

    fn package(self, program: &Program, inputs: usize) -> Pjx {
        let (mut pjx, shared_bytes) = (Pjx::default(), program.shared_layout().1);
        let code = match self.compile(program) {
            (Code::Cpu { image, entry }, _) => KernelCode::Cpu(format::CpuKernel {
                image: pjx.add_blob(image),
                entry,
                blocks: program.blocks as u64,
                scratch_bytes: shared_bytes as u64,
                estimated_ns: 0,
                has_while_loop: false,
            }),
            (Code::Source(source), binary) => KernelCode::Gpu(format::GpuKernel {
                source: pjx.add_blob(source),
                binary: binary.map(|binary| pjx.add_blob(binary)),
                entry: program.name.clone(),
                grid: program.blocks as u32,
                block: program.threads,
                shared_bytes: shared_bytes as u32,
                ..Default::default()
            }),
        };
        pjx.program.kernels.push(format::Kernel { code: Some(code), ..Default::default() });
        let (mut signature, mut arguments) = (format::Signature::default(), Vec::new());
        for (index, argument) in program.arguments.iter().enumerate() {
            let (shapes, allocation) = match index.checked_sub(inputs) {
                None => (&mut signature.parameters, Allocation::Parameter(index as u32)),
                Some(output) => (&mut signature.outputs, Allocation::Output(output as u32)),
            };
            shapes.push(shape(argument.bytes));
            let slice = Slice::new(allocation, 0, argument.bytes as u64);
            arguments.push(format::Argument { slice, written: argument.written });
        }
        let memory = format::MemoryStatistics::new(&signature, 0, 0);
        let commands = vec![format::Launch { kernel: 0, arguments }.into()];
        pjx.program.specialisations.push(format::Specialisation { signature, memory, commands, ..Default::default() });
        pjx
    }
}

fn shape(bytes: i64) -> Shape {
    Shape::new(ElementType::U8, [bytes as _])
}

pub fn emulated(program: Program, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let outputs = program.arguments[inputs.len()..].iter().map(|argument| vec![0; argument.bytes as usize]);
    let mut buffers: Vec<_> = inputs.iter().cloned().chain(outputs).collect();
    emulate::run(&Module { launches: vec![program], workspace_bytes: 0 }, 32, &mut buffers).unwrap();
    buffers.split_off(inputs.len())
}
