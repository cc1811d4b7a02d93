//! A kernel's machine code, in the form that the disk cache keeps.

use bytes::Bytes;
use xlac_codegen::{Code, Error, Machine, lower, schedule, widen_short_integers};
use xlac_ir::Target;
use xlac_ir::kernel::{Form, Kernel};
use xlac_ir::lir::pipeline::TensorMap;
use xlac_ir::lir::{Module, Program};
use xlac_runtime::format;
use xlac_runtime::toolchain::{Compiled, Toolchain};

use crate::workers::map_within_query;

/// Sorts hold positions in 32 bits, and round a row up to whole tiles or a power of two.
const MAX_SORT: i64 = 1 << 30;

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct KernelCode {
    #[prost(message, repeated, tag = "1")]
    pub programs: Vec<LaunchCode>,
    /// The program of each launch in turn. The passes of a sort share one.
    #[prost(uint32, repeated, tag = "2")]
    pub launches: Vec<u32>,
    #[prost(int64, tag = "3")]
    pub workspace_bytes: i64,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct LaunchCode {
    #[prost(string, tag = "1")]
    pub name: String,
    /// For each argument.
    #[prost(bool, repeated, tag = "2")]
    pub written: Vec<bool>,
    #[prost(int64, tag = "3")]
    pub blocks: i64,
    #[prost(uint32, tag = "4")]
    pub threads: u32,
    #[prost(int64, tag = "5")]
    pub shared_bytes: i64,
    #[prost(bool, tag = "6")]
    pub cooperative: bool,
    #[prost(int64, tag = "7")]
    pub serial_ns: i64,
    /// A GPU kernel's text.
    #[prost(bytes = "bytes", optional, tag = "8")]
    pub source: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub binary: Option<Bytes>,
    /// Where a CPU kernel starts in `binary`.
    #[prost(uint64, tag = "10")]
    pub entry: u64,
    #[prost(bool, tag = "11")]
    pub dependent_launch: bool,
    #[prost(message, repeated, tag = "12")]
    pub tensor_maps: Vec<format::TensorMap>,
    #[prost(bool, tag = "13")]
    pub makes_way: bool,
}

/// What compiles the machine's PTX or C++ now. Without one the executable carries source, which its driver compiles.
fn toolchain(machine: &Machine) -> Option<Toolchain> {
    let if_installed = |toolchain: Toolchain| toolchain.version().map(|_| toolchain);
    match machine {
        Machine::Cpu(_) | Machine::Intel { .. } => None,
        Machine::Nvidia { .. } => if_installed(Toolchain::NvJitLink),
        Machine::Nvrtc { .. } => Some(Toolchain::Nvrtc),
        Machine::Amd(_) => if_installed(Toolchain::Hiprtc),
        Machine::Ascend => if_installed(Toolchain::Bisheng),
    }
}

/// The version of the vendor's compiler or assembler, if one is used for this machine.
pub fn tool_version(machine: &Machine) -> Option<String> {
    toolchain(machine).and_then(Toolchain::release)
}

/// The text that an executable keeps, and its machine code if the vendor's tool is installed.
fn assemble(source: String, program: &Program, machine: &Machine) -> Result<(String, Option<Vec<u8>>), Error> {
    // nvJitLink drops `setmaxnreg`, and then serialises the matrix instructions for want of registers. The driver does not.
    let suits = |toolchain: &Toolchain| *toolchain != Toolchain::NvJitLink || !program.moves_registers();
    let Some(toolchain) = toolchain(machine).filter(suits) else { return Ok((source, None)) };
    let compiled = toolchain.compile(source.as_bytes(), &machine.architecture());
    let Compiled { binary, portable } = compiled.map_err(|error| Error::Refused(error.message))?;
    let (Some(ptx), &Machine::Nvrtc { sm }) = (portable, machine) else { return Ok((source, Some(binary))) };
    // NVRTC's own machine code is wrong if its PTX has certain 16-bit instructions.
    let ptx = String::from_utf8_lossy(&ptx).into_owned();
    widen_short_integers(&ptx)
        .map_or(Ok((ptx, Some(binary))), |mended| assemble(mended, program, &Machine::Nvidia { sm }))
}

fn tensor_map(map: &TensorMap) -> format::TensorMap {
    let bytes = |elements: i64| (elements * map.dtype.bytes()) as u64;
    format::TensorMap {
        argument: map.argument,
        offset: bytes(map.start),
        element_bytes: bytes(1) as u32,
        tf32: map.tf32,
        extents: map.extents.map(|extent| extent as u64).into(),
        strides: map.strides.map(bytes).into(),
        tile: vec![map.tile[0] as u32, map.tile[1] as u32, 1],
        swizzled: map.is_swizzled(),
    }
}

impl KernelCode {
    pub fn generate(kernel: &Kernel, target: &Target, machine: &Machine) -> Result<Self, Error> {
        if kernel.nests().iter().any(|nest| nest.form == Form::Sort && nest.points(nest.inner_axes()) > MAX_SORT) {
            return Err(Error::Refused(format!(
                "it sorts more than 2^{} elements, which is the limit",
                MAX_SORT.ilog2()
            )));
        }
        Self::from_lir(&lower(kernel, target, &schedule(kernel, target)), machine)
    }

    pub fn from_lir(module: &Module, machine: &Machine) -> Result<Self, Error> {
        let (mut distinct, mut launches) = (Vec::new(), Vec::new());
        for program in &module.launches {
            let number = distinct.iter().position(|known| *known == program).unwrap_or(distinct.len());
            distinct.extend((number == distinct.len()).then_some(program));
            launches.push(number as u32);
        }
        let programs = map_within_query(&distinct, |program| LaunchCode::generate(program, machine));
        let programs = programs.into_iter().collect::<Result<_, _>>()?;
        Ok(Self { programs, launches, workspace_bytes: module.workspace_bytes })
    }
}

impl LaunchCode {
    fn generate(program: &Program, machine: &Machine) -> Result<Self, Error> {
        let (source, binary, entry) = match xlac_codegen::compile(program, machine)? {
            Code::Cpu { image, entry } => (None, Some(image), entry),
            Code::Source(source) => {
                assemble(source, program, machine).map(|(source, binary)| (Some(source.into()), binary, 0))?
            }
        };
        Ok(Self {
            name: program.name.clone(),
            written: program.arguments.iter().map(|argument| argument.written).collect(),
            blocks: program.blocks,
            threads: program.threads,
            shared_bytes: program.shared_layout().1,
            cooperative: program.cooperative,
            dependent_launch: program.dependent_launch,
            makes_way: program.makes_way,
            tensor_maps: program.tensor_maps.iter().map(tensor_map).collect(),
            serial_ns: program.serial_ns,
            source,
            binary: binary.map(Bytes::from),
            entry,
        })
    }
}
