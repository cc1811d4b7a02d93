//! Schedules kernels for a target and turns the resulting lane programs into code.

pub mod emulate;
pub mod schedule;

mod c_like;
mod legalize;
mod llvm;
mod machine;
mod math;
mod vendor;

pub use legalize::legalize;
pub use machine::{Amd, Cpu, Machine};
pub use vendor::{LibraryFinder, find_tools_with};
use xlac_ir::DType;
use xlac_ir::lane::Program;

/// The code of one lane program. It needs `Program::shared_layout` bytes of scratch or dynamic shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Position-independent code and data, with `fn(args, begin, end, scratch)` at offset `entry`.
    Cpu { image: Vec<u8>, entry: u64 },
    /// Text that defines a function of the program's name, and machine code if the vendor's tools are installed.
    Gpu { source: String, binary: Option<Vec<u8>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Llvm,
    /// PTX, or a CPU's assembly language.
    Assembly,
    Cuda,
    Hip,
    Ascend,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    #[error("{0} has no {1:?} code")]
    NoSuchLanguage(Machine, Language),
    #[error("{tool} failed: {log}")]
    Tool { tool: &'static str, log: String },
    #[error("{0}")]
    Refused(String),
}

/// May be called from many threads at once.
pub fn compile(program: &Program, machine: &Machine) -> Result<Binary, Error> {
    let program = legalize(program, machine);
    match machine {
        Machine::Cpu(_) => llvm::image(&program, machine),
        Machine::Nvidia { .. } => {
            let source = ptx(&program, machine)?;
            Ok(Binary::Gpu { binary: vendor::jit_link::assemble(&source, &machine.architecture())?, source })
        }
        _ => Ok(Binary::Gpu { source: source(&program, machine)?, binary: None }),
    }
}

pub fn emit(program: &Program, machine: &Machine, language: Language) -> Result<String, Error> {
    let program = legalize(program, machine);
    match (language, machine) {
        (Language::Llvm, Machine::Cpu(_) | Machine::Nvidia { .. }) => llvm::ir(&program, machine),
        (Language::Assembly, Machine::Cpu(_)) => llvm::assembly(&program, machine),
        (Language::Assembly, Machine::Nvidia { .. }) => ptx(&program, machine),
        (Language::Cuda, Machine::Nvidia { .. } | Machine::Nvrtc { .. })
        | (Language::Hip, Machine::Amd(_))
        | (Language::Ascend, Machine::Ascend) => source(&program, machine),
        _ => Err(Error::NoSuchLanguage(*machine, language)),
    }
}

fn ptx(program: &Program, machine: &Machine) -> Result<String, Error> {
    llvm::assembly(program, machine).map(|ptx| vendor::short_integers::widen(&ptx).unwrap_or(ptx))
}

/// NVRTC's PTX and machine code, or others in their place if its assembler cannot be trusted with that PTX.
pub fn mend(ptx: String, cubin: Vec<u8>, machine: &Machine) -> Result<(String, Option<Vec<u8>>), Error> {
    let Some(mended) = vendor::short_integers::widen(&ptx) else { return Ok((ptx, Some(cubin))) };
    vendor::jit_link::assemble(&mended, &machine.architecture()).map(|cubin| (mended, cubin))
}

/// A legal program in the C++ of its machine.
fn source(program: &Program, machine: &Machine) -> Result<String, Error> {
    if program.shared_layout().1 > machine.target().scratch_bytes.into() {
        return Err(Error::Refused(format!("it needs more on-chip memory than {machine} has")));
    }
    match *machine {
        Machine::Nvidia { sm } | Machine::Nvrtc { sm } => c_like::print(program, &c_like::Cuda { sm }),
        Machine::Amd(_) => c_like::print(program, &c_like::Hip),
        Machine::Ascend if program.regs.iter().any(|ty| ty.dtype == DType::F64) => {
            Err(Error::Refused(format!("{machine} has no f64; use f32")))
        }

        Machine::Ascend => c_like::print(program, &c_like::Ascend::new(program)),
        Machine::Cpu(_) => Err(Error::NoSuchLanguage(*machine, Language::Cuda)),
    }
}

/// The version of the vendor's tool that has a part in this machine's code, if there is one and it is installed.
pub fn tool_version(machine: &Machine) -> Option<String> {
    if let Machine::Nvidia { .. } = machine { vendor::jit_link::version() } else { None }
}
