//! Legal LIR programs through LLVM, to machine code for CPUs and to PTX.
//!
//! None of LLVM's optimisers run: the LIR builder has folded, shared and hoisted, and the IR is built in SSA form.

mod amx;
mod cpu;
mod emitter;
mod link;
mod masks;
mod nvptx;
mod operations;
mod options;

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::builder::BuilderError;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use rustc_hash::FxHashMap;
use xlac_ir::lir::{Program, Stmt};

use crate::emit::Language;
use crate::error::Error;
use crate::machine::{Cpu, Machine};

pub fn ir(program: &Program, machine: &Machine) -> Result<String, Error> {
    with_module(program, machine, |module, _| Ok(module.to_string()))
}

pub fn assembly(program: &Program, machine: &Machine) -> Result<String, Error> {
    String::from_utf8(generate(program, machine, FileType::Assembly)?).map_err(failure)
}

/// Linked machine code, and the offset of its entry.
pub fn image(program: &Program, machine: &Machine) -> Result<(Vec<u8>, u64), Error> {
    let object = generate(program, machine, FileType::Object)?;
    link::link(&object).map_err(|log| Error::Tool { tool: "the linker", log })
}

fn generate(program: &Program, machine: &Machine, kind: FileType) -> Result<Vec<u8>, Error> {
    with_module(program, machine, |module, generator| {
        let buffer =
            options::with_options(machine, || generator.write_to_memory_buffer(module, kind)).map_err(failure)?;
        Ok(buffer.as_slice().to_vec())
    })
}

fn with_module<T>(
    program: &Program,
    machine: &Machine,
    consume: impl FnOnce(&Module, &TargetMachine) -> Result<T, Error>,
) -> Result<T, Error> {
    thread_local! {
        /// These are slow to make, and cannot be shared between threads.
        static GENERATORS: RefCell<FxHashMap<(Machine, bool), TargetMachine>> = RefCell::default();
    }
    let mut multiplies = false;
    program.body.iter().for_each(|stmt| stmt.walk(&mut |stmt| multiplies |= matches!(stmt, Stmt::Matrix(_))));
    GENERATORS.with_borrow_mut(|generators| {
        let generator = match generators.entry((*machine, multiplies)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(generator(machine, multiplies)?),
        };
        let context = Context::create();
        let module = context.create_module(&program.name);
        module.set_triple(&generator.get_triple());
        module.set_data_layout(&generator.get_target_data().get_data_layout());
        match machine {
            Machine::Cpu(level) => cpu::build(&context, &module, program, *level)?,
            Machine::Nvidia { sm } => nvptx::build(&context, &module, program, *sm)?,
            _ => return Err(Error::NoSuchLanguage(*machine, Language::Llvm)),
        }
        if cfg!(debug_assertions) {
            module.verify().map_err(failure)?;
        }
        consume(&module, generator)
    })
}

fn generator(machine: &Machine, multiplies: bool) -> Result<TargetMachine, Error> {
    static START: Once = Once::new();
    START.call_once(|| {
        let parts = InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
        Target::initialize_x86(&parts);
        Target::initialize_aarch64(&parts);
        Target::initialize_nvptx(&parts);
    });
    let x86_features =
        machine.features().iter().fold("-prefer-256-bit,+fast-gather".to_owned(), |all, name| all + ",+" + name);
    let (triple, processor, features, level) = match machine {
        Machine::Cpu(Cpu::Neon) => ("aarch64-unknown-linux-gnu", "generic".into(), "+neon", OptimizationLevel::Less),
        Machine::Cpu(level) => {
            let processor = if level.has_avx512() { Machine::Cpu(Cpu::Avx512) } else { *machine }.to_string();
            ("x86_64-unknown-linux-gnu", processor, &x86_features[..], OptimizationLevel::Less)
        }
        // NVIDIA's assembler optimises PTX anyway, so LLVM need not. But it keeps needless copies of the tensor cores'
        // accumulators, which LLVM removes at this level.
        Machine::Nvidia { sm } => {
            let level = if multiplies { OptimizationLevel::Less } else { OptimizationLevel::None };
            ("nvptx64-nvidia-cuda", machine.architecture(), Machine::ptx_version(*sm), level)
        }
        _ => return Err(Error::NoSuchLanguage(*machine, Language::Llvm)),
    };
    let triple = TargetTriple::create(triple);
    let target = Target::from_triple(&triple).map_err(failure)?;
    let generator =
        target.create_target_machine(&triple, &processor, features, level, RelocMode::PIC, CodeModel::Small);
    generator.ok_or_else(|| failure(format!("no code generator for {machine}")))
}

fn failure(log: impl ToString) -> Error {
    Error::Tool { tool: "LLVM", log: log.to_string() }
}

impl From<BuilderError> for Error {
    fn from(error: BuilderError) -> Self {
        failure(error)
    }
}
