//! What a `.pjx` says about itself: target, signatures, statistics and kernels.

use std::fmt;

use super::{BlobId, Command, DynamicSizes, ElementType, Grid, Operation, Shape, Tiling};

/// In the metadata, this and then a framework's key name the [`Tiling`] of a value that the framework asked about.
pub const REPORTED_SHARDING: &str = "sharding.";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Program {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub target: Target,
    /// Identifies the source, target, options and tools, in hexadecimal.
    #[prost(string, tag = "3")]
    pub fingerprint: String,
    /// The compiler and its version.
    #[prost(string, tag = "4")]
    pub producer: String,
    /// Shared by all specialisations.
    #[prost(message, repeated, tag = "5")]
    pub kernels: Vec<Kernel>,
    /// At least one. The runtime takes the first whose parameters match the arguments.
    #[prost(message, repeated, tag = "6")]
    pub specialisations: Vec<Specialisation>,
    /// Opaque to the runtime: what a framework needs back after deserializing.
    #[prost(btree_map = "string, bytes", tag = "7")]
    pub metadata: std::collections::BTreeMap<String, Vec<u8>>,
    /// The devices that run it, if there are several. Signatures, memory and cost are those of each one.
    #[prost(message, optional, tag = "8")]
    pub devices: Option<Grid>,
}

impl Program {
    /// The specialisations that were asked for, without the buckets that make smaller sizes faster.
    pub fn declared_specialisations(&self) -> impl Iterator<Item = &Specialisation> {
        self.specialisations.iter().filter(|specialisation| !specialisation.is_bucket)
    }

    pub fn grid(&self) -> Grid {
        self.devices.unwrap_or(Grid::SINGLE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Platform {
    Cpu = 0,
    Cuda = 1,
    Hip = 2,
    Ascend = 3,
    Intel = 4,
}

impl Platform {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Cpu, Self::Cuda, Self::Hip, Self::Ascend, Self::Intel]
            .into_iter()
            .find(|platform| platform.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Ascend => "ascend",
            Self::Intel => "intel",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Target {
    #[prost(enumeration = "Platform", tag = "1")]
    pub platform: i32,
    /// `x86_64`, `aarch64`, `sm_80`, `sm_90a`, `gfx942`, `intel`, `ascend910b`.
    /// An `sm_` name with a letter at its end loads on that one kind of card; without, on later cards too.
    #[prost(string, tag = "2")]
    pub architecture: String,
    /// Instruction sets that CPU code needs, by LLVM's names without the `+`: `avx2`, `fma`, `avx512f`.
    #[prost(string, repeated, tag = "3")]
    pub features: Vec<String>,
}

impl Target {
    pub fn new(platform: Platform, architecture: impl Into<String>) -> Self {
        Self { platform: platform.into(), architecture: architecture.into(), features: Vec::new() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.platform().name(), self.architecture)
    }
}

/// The program, compiled for one set of shapes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Specialisation {
    #[prost(message, required, tag = "1")]
    pub signature: Signature,
    /// The temp arena has `memory.temp` bytes.
    #[prost(message, required, tag = "2")]
    pub memory: MemoryStatistics,
    #[prost(message, required, tag = "3")]
    pub cost: Cost,
    #[prost(message, repeated, tag = "4")]
    pub commands: Vec<Command>,
    /// What `Call` commands name. Each may call only those before it.
    #[prost(message, repeated, tag = "5")]
    pub subplans: Vec<Subplan>,
    /// The program as a framework may read it back, as MLIR text or bytecode.
    #[prost(uint32, optional, tag = "6")]
    pub optimized_program: Option<BlobId>,
    /// From format version 2.
    #[prost(message, optional, tag = "7")]
    pub dynamic: Option<DynamicSizes>,
    /// A later specialisation takes all the arguments that this one does. This one is faster for them.
    #[prost(bool, tag = "8")]
    pub is_bucket: bool,
    /// Where its commands come from, if the module says.
    #[prost(message, repeated, tag = "9")]
    pub sources: Vec<Source>,
}

/// The part of the user's program that a command spends most of its time on. Either field may be empty.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Source {
    /// The framework's name for an op, such as `jit(f)/encoder/add`.
    #[prost(string, tag = "1")]
    pub scope: String,
    /// Such as `model.py:12`.
    #[prost(string, tag = "2")]
    pub line: String,
}

impl Specialisation {
    /// The shapes of the plan's parameters and outputs: the signature's, and those that carry dynamic sizes.
    pub fn plan_shapes(&self) -> [Vec<Shape>; 2] {
        let (Signature { parameters, outputs, .. }, dynamic) = (&self.signature, self.dynamic.as_ref());
        [
            parameters.iter().cloned().chain(dynamic.map(DynamicSizes::extra_parameter)).collect(),
            outputs.iter().cloned().chain(dynamic.map(DynamicSizes::extra_output)).collect(),
        ]
    }

    /// Whether the parameter at `position` can have the shape of `argument`.
    #[inline]
    pub fn accepts(&self, position: usize, argument: &Shape) -> bool {
        let Some(parameter) = self.signature.parameters.get(position) else { return false };
        let within = |dynamic: &DynamicSizes| {
            let suits = |(axis, (&capacity, &size)): (usize, (&i64, &i64))| {
                let least = || dynamic.variable(position, Some(axis)).map_or(capacity, |variable| variable.min);
                size == capacity || size < capacity && size >= least()
            };
            (parameter.element, parameter.dims.len()) == (argument.element, argument.dims.len())
                && parameter.dims.iter().zip(&argument.dims).enumerate().all(suits)
        };
        // Frameworks stand an empty array in for a token.
        parameter == argument
            || self.dynamic.as_ref().is_some_and(within)
            || (parameter.element() == ElementType::Token && argument.bytes() == 0)
    }

    /// Such as `i32[1..32,128]`, or `i64[] = 1..32` for a scalar that is a size.
    pub fn parameter_type(&self, position: usize) -> String {
        let shape = &self.signature.parameters[position];
        let range = |axis| {
            let variable = self.dynamic.as_ref()?.variable(position, axis)?;
            Some(format!("{}..{}", variable.min, variable.max))
        };
        let dims = shape.dims.iter().enumerate().map(|(axis, size)| range(Some(axis)).unwrap_or(size.to_string()));
        let value = range(None).map(|range| format!(" = {range}")).unwrap_or_default();
        format!("{}[{}]{value}", shape.element(), Vec::from_iter(dims).join(","))
    }

    /// Such as `f32[..32,384]`, where the first size is at most 32.
    pub fn output_type(&self, position: usize) -> String {
        let shape = &self.signature.outputs[position];
        let dim = |(axis, size)| format!("{}{size}", if self.is_dynamic_output(position, axis) { ".." } else { "" });
        format!("{}[{}]", shape.element(), Vec::from_iter(shape.dims.iter().enumerate().map(dim)).join(","))
    }

    pub fn is_dynamic_output(&self, position: usize, axis: usize) -> bool {
        let mut sizes = self.dynamic.iter().flat_map(|dynamic| &dynamic.outputs);
        sizes.any(|size| (size.output as usize, size.axis as usize) == (position, axis))
    }

    /// Every operation, however deeply nested and in whichever subplan, once each and in no useful order.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        let mut pending: Vec<_> =
            self.subplans.iter().flat_map(|subplan| &subplan.commands).chain(&self.commands).collect();
        let next = move || {
            let operation = &pending.pop()?.operation;
            pending.extend(operation.iter().flat_map(Operation::bodies).flatten());
            Some(operation)
        };
        std::iter::from_fn(next).flatten()
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Signature {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Shape>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<Shape>,
    #[prost(message, repeated, tag = "3")]
    pub aliases: Vec<Alias>,
    /// The outputs that belong in pinned host memory.
    #[prost(uint32, repeated, tag = "4")]
    pub host_outputs: Vec<u32>,
    /// One for each parameter and for each output, if the program has several devices.
    #[prost(message, repeated, tag = "5")]
    pub parameter_tilings: Vec<Tiling>,
    #[prost(message, repeated, tag = "6")]
    pub output_tilings: Vec<Tiling>,
    /// The module's names, such as `params['w']`. An empty or missing entry means that there is none.
    #[prost(string, repeated, tag = "7")]
    pub parameter_names: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    pub output_names: Vec<String>,
    /// The parameters that are expected in pinned host memory. An argument in either memory works.
    #[prost(uint32, repeated, tag = "9")]
    pub host_parameters: Vec<u32>,
}

impl Signature {
    pub fn parameter_name(&self, position: usize) -> Option<&str> {
        self.parameter_names.get(position).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Where the argument called `name` goes. See [`find_name`](crate::cli::find_name) for the spellings.
    pub fn parameter_position(&self, name: &str) -> crate::Result<usize> {
        crate::cli::find_name("argument", &self.parameter_names, name)
    }

    pub fn output_position(&self, name: &str) -> crate::Result<usize> {
        crate::cli::find_name("output", &self.output_names, name)
    }

    pub fn output_name(&self, position: usize) -> Option<&str> {
        self.output_names.get(position).map(String::as_str).filter(|name| !name.is_empty())
    }
}

/// An output that lives in a parameter's memory; the plan may use either name for it. The two are of equal size.
/// If the caller does not donate that argument, the runtime copies it first, and both names mean the copy.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Alias {
    #[prost(uint32, tag = "1")]
    pub output: u32,
    #[prost(uint32, tag = "2")]
    pub parameter: u32,
}

/// All in bytes. With donation, `peak` is `argument + output - alias + temp`.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct MemoryStatistics {
    #[prost(uint64, tag = "1")]
    pub argument: u64,
    #[prost(uint64, tag = "2")]
    pub output: u64,
    #[prost(uint64, tag = "3")]
    pub alias: u64,
    #[prost(uint64, tag = "4")]
    pub temp: u64,
    #[prost(uint64, tag = "5")]
    pub peak: u64,
    #[prost(uint64, tag = "6")]
    pub code: u64,
    /// The arena in pinned host memory. From format version 2.
    #[prost(uint64, tag = "7")]
    pub host_temp: u64,
}

impl MemoryStatistics {
    pub fn new(signature: &Signature, temp: u64, code: u64) -> Self {
        let argument = signature.parameters.iter().map(Shape::bytes).sum::<u64>();
        let output = signature.outputs.iter().map(Shape::bytes).sum::<u64>();
        let alias = signature.aliases.iter().map(|alias| signature.outputs[alias.output as usize].bytes()).sum::<u64>();
        Self { argument, output, alias, temp, peak: argument + output - alias + temp, code, host_temp: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Cost {
    #[prost(double, tag = "1")]
    pub flops: f64,
    #[prost(double, tag = "2")]
    pub bytes: f64,
    #[prost(double, tag = "3")]
    pub transcendentals: f64,
}

/// Commands with parameters, outputs and a temp arena of their own, which each call binds to slices.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Subplan {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, repeated, tag = "2")]
    pub parameter_sizes: Vec<u64>,
    #[prost(uint64, repeated, tag = "3")]
    pub output_sizes: Vec<u64>,
    #[prost(uint64, tag = "4")]
    pub temp_size: u64,
    #[prost(message, repeated, tag = "5")]
    pub commands: Vec<Command>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Kernel {
    /// A name for people: profiles, NVTX ranges and errors show it.
    #[prost(string, tag = "1")]
    pub label: String,
    /// Of one launch.
    #[prost(message, required, tag = "2")]
    pub cost: Cost,
    #[prost(oneof = "KernelCode", tags = "3, 4")]
    pub code: Option<KernelCode>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum KernelCode {
    #[prost(message, tag = "3")]
    Cpu(CpuKernel),
    #[prost(message, tag = "4")]
    Gpu(GpuKernel),
}

/// `extern "C" fn(args: *const *mut u8, begin: i64, end: i64, scratch: *mut u8)`, which runs blocks `begin..end`.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct CpuKernel {
    /// Linked, position-independent code and read-only data. It is mapped at a multiple of 64. Kernels may share one.
    #[prost(uint32, tag = "1")]
    pub image: BlobId,
    /// Where in the image the function starts.
    #[prost(uint64, tag = "2")]
    pub entry: u64,
    /// Blocks are independent: they run in any order, on any thread.
    #[prost(uint64, tag = "3")]
    pub blocks: u64,
    /// Each thread's own, aligned to 64 and not initialised.
    #[prost(uint64, tag = "4")]
    pub scratch_bytes: u64,
    /// Time of the whole launch on one thread, which decides whether other threads help.
    #[prost(uint64, tag = "5")]
    pub estimated_ns: u64,
    /// It runs a loop of the program whose trip count depends on the data, so one launch's time says nothing of the next.
    #[prost(bool, tag = "6")]
    pub has_while_loop: bool,
}

/// A device function whose parameters are one pointer for each argument of the launch, and then its tensor maps.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct GpuKernel {
    /// PTX, or the source text of another vendor's device. Kernels may share one.
    #[prost(uint32, tag = "1")]
    pub source: BlobId,
    /// Machine code (a cubin), tried before `source`.
    #[prost(uint32, optional, tag = "2")]
    pub binary: Option<BlobId>,
    #[prost(string, tag = "3")]
    pub entry: String,
    #[prost(uint32, tag = "4")]
    pub grid: u32,
    #[prost(uint32, tag = "5")]
    pub block: u32,
    /// Dynamic shared memory. It may exceed 48 KiB.
    #[prost(uint32, tag = "6")]
    pub shared_bytes: u32,
    /// All blocks are resident at once, so that they may wait for each other. The kernel works with any smaller grid.
    #[prost(bool, tag = "7")]
    pub cooperative: bool,
    /// Programmatic dependent launch: the kernel itself waits for earlier work, so it may be started before that has ended.
    #[prost(bool, tag = "8")]
    pub dependent_launch: bool,
    #[prost(message, repeated, tag = "9")]
    pub tensor_maps: Vec<TensorMap>,
    /// A multiprocessor should keep all that it can for shared memory, so that blocks of the next launch fit beside these.
    #[prost(bool, tag = "10")]
    pub prefers_shared: bool,
}

/// A CUDA tensor map of one of a launch's arguments, which the kernel takes by value. Dimensions go from the fastest.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TensorMap {
    #[prost(uint32, tag = "1")]
    pub argument: u32,
    /// Where the tensor starts in the argument, in bytes.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// 1, 2 or 4.
    #[prost(uint32, tag = "3")]
    pub element_bytes: u32,
    /// The elements are f32, and are rounded to TF32 as they are copied.
    #[prost(bool, tag = "4")]
    pub tf32: bool,
    #[prost(uint64, repeated, tag = "5")]
    pub extents: Vec<u64>,
    /// In bytes, for each dimension but the first.
    #[prost(uint64, repeated, tag = "6")]
    pub strides: Vec<u64>,
    /// The extents of what one copy takes.
    #[prost(uint32, repeated, tag = "7")]
    pub tile: Vec<u32>,
    /// The rows of a tile have 128 bytes, and are swizzled in shared memory.
    #[prost(bool, tag = "8")]
    pub swizzled: bool,
}

impl GpuKernel {
    /// The launch on a device with this many multiprocessors, each of which is sure to hold one block.
    pub(crate) fn fitted(&self, cores: u32) -> Self {
        Self { grid: if self.cooperative { self.grid.min(cores) } else { self.grid }, ..self.clone() }
    }
}
