//! Prints legal LIR as code. Emitters translate statement by statement.

pub mod ptx;

mod c_like;
mod llvm;

use xlac_ir::DType;
use xlac_ir::lir::Program;

use self::ptx::short_integers::widen_short_integers;
use crate::error::Error;
use crate::machine::Machine;

/// The code of one launch. It needs `Program::shared_layout` bytes of scratch or dynamic shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// Position-independent code and data, with `fn(args, begin, end, scratch)` at offset `entry`.
    Cpu { image: Vec<u8>, entry: u64 },
    /// PTX, C or C++ for a vendor's compiler. It defines a function of the program's name.
    Source(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Llvm,
    /// PTX, or a CPU's assembly language.
    Assembly,
    Cuda,
    Hip,
    Ascend,
    OpenCl,
    Sycl,
}

impl Language {
    /// That of the machine's own [`Code`].
    pub fn of(machine: &Machine) -> Self {
        match machine {
            Machine::Cpu(_) | Machine::Nvidia { .. } => Self::Assembly,
            Machine::Nvrtc { .. } => Self::Cuda,
            Machine::Amd(_) => Self::Hip,
            Machine::Ascend => Self::Ascend,
            Machine::Intel { .. } => Self::OpenCl,
        }
    }
}

pub fn code(program: &Program, machine: &Machine) -> Result<Code, Error> {
    match machine {
        Machine::Cpu(_) => llvm::image(program, machine).map(|(image, entry)| Code::Cpu { image, entry }),
        _ => text(program, machine, Language::of(machine)).map(Code::Source),
    }
}

pub fn text(program: &Program, machine: &Machine, language: Language) -> Result<String, Error> {
    let print = |syntax: &dyn c_like::Syntax| c_like::print(fitting(program, machine)?, syntax);
    let warp = || program.uses_warps().then(|| machine.target().warp());
    match (language, *machine) {
        (Language::Llvm, Machine::Cpu(_) | Machine::Nvidia { .. }) => llvm::ir(program, machine),
        (Language::Assembly, Machine::Cpu(_)) => llvm::assembly(program, machine),
        (Language::Assembly, Machine::Nvidia { .. }) => {
            llvm::assembly(fitting(program, machine)?, machine).map(|ptx| widen_short_integers(&ptx).unwrap_or(ptx))
        }
        (Language::Cuda, Machine::Nvidia { sm } | Machine::Nvrtc { sm }) => print(&c_like::Cuda { sm }),
        (Language::Hip, Machine::Amd(_)) => print(&c_like::Hip),
        (Language::Ascend, Machine::Ascend) => print(&c_like::Ascend::new(program)),
        (Language::OpenCl, Machine::Intel { .. }) => print(&c_like::OpenCl { warp: warp() }),
        (Language::Sycl, Machine::Intel { .. }) => print(&c_like::Sycl { warp: warp() }),
        _ => Err(Error::NoSuchLanguage(*machine, language)),
    }
}

/// Refuses what a vendor's compiler or driver would report less clearly.
fn fitting<'p>(program: &'p Program, machine: &Machine) -> Result<&'p Program, Error> {
    let target = machine.target();
    if program.shared_layout().1 > target.scratch_bytes.into() {
        return Err(Error::Refused(format!("it needs more on-chip memory than {machine} has")));
    }
    if !target.f64 && program.regs.iter().any(|ty| ty.dtype == DType::F64) {
        return Err(Error::Refused(format!("{machine} has no f64; use f32")));
    }
    Ok(program)
}
