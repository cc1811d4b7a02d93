//! From a program, or from a serialized executable, to an executable.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use xlac_runtime::format::{Grid, Pjx};
use xlac_runtime::{self as runtime, Result};

use crate::abi::{Header, Out, Span};
use crate::assignment::DeviceAssignment;
use crate::client::Client;
#[cfg(feature = "compiler")]
use crate::compiler::run_compiler;
use crate::error::{ensure, error};
use crate::executable::Executable;
use crate::execute::Loaded;
#[cfg(not(feature = "compiler"))]
use crate::extensions::profiler::Runs;
use crate::extensions::shardings;
use crate::opened;
use crate::topology::{Model, Topology};

#[repr(C)]
pub struct Program {
    header: Header,
    pub code: Span<u8>,
    pub format: Span<u8>,
}

/// The parts of XLA's `CompileOptionsProto` that matter here.
#[derive(Message)]
pub struct CompileOptions {
    #[prost(bool, tag = "2")]
    tupled_arguments: bool,
    #[prost(message, required, tag = "3")]
    build: BuildOptions,
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    assignment: Option<DeviceAssignment>,
}

#[derive(PartialEq, Message)]
struct Override {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}

impl CompileOptions {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let options = Self::decode(bytes).map_err(|why| error!(InvalidArgument, "bad compile options: {why}"))?;
        ensure!(!options.tupled_arguments, Unimplemented, "tupled arguments are not supported");
        // XLA's options are ignored, so that programs which set them run.
        let is_known = |name: &&String| ["xla_", "xlac_", "legacy_"].iter().any(|prefix| name.starts_with(prefix));
        match options.overrides.keys().find(|name| !is_known(name)) {
            Some(name) => Err(error!(InvalidArgument, "No such compile option: '{name}'")),
            None => Ok(options),
        }
    }

    /// What is known of an executable that was deserialized without options.
    fn of(grid: Grid, assignment: DeviceAssignment) -> Self {
        let (replicas, partitions) = (grid.replicas.into(), grid.partitions.into());
        let build = BuildOptions { device_ordinal: -1, replicas, partitions, assignment: Some(assignment) };
        Self { build, ..Self::default() }
    }

    fn grid(&self) -> Result<Grid> {
        let BuildOptions { replicas, partitions, .. } = self.build;
        let impossible = || error!(InvalidArgument, "no program has {replicas} replicas of {partitions} partitions");
        Grid::new(replicas.max(1), partitions.max(1)).ok_or_else(impossible)
    }

    /// Without one, a program runs on the devices from the one with the options' ordinal in this process.
    fn assignment(&self, grid: Grid, client: Option<&Client>) -> DeviceAssignment {
        let own = client.filter(|_| grid == Grid::SINGLE).map_or(0, |client| client.runtime.devices()[0].id() as i64);
        let first = own + self.build.device_ordinal.clamp(0, i32::MAX.into());
        self.build.assignment.clone().unwrap_or_else(|| DeviceAssignment::starting_at(first, grid))
    }
}

fn build(
    model: &Model,
    client: Option<&Client>,
    program: &Program,
    serialized_options: &[u8],
) -> Result<Arc<Executable>> {
    let options = CompileOptions::parse(serialized_options)?;
    // SAFETY: a program's strings live as long as it does.
    let (code, format) = unsafe { (program.code.get(), String::from_utf8_lossy(program.format.get())) };
    ensure!(format == "mlir", Unimplemented, "the program's format is `{format}`, and xlac reads `mlir`");
    let text = |name: &str| options.overrides.get(name).and_then(|option| option.text.as_ref());
    let ((executable, runs), outputs) = match text("xlac_load").zip(text("xlac_arguments")) {
        Some((key, arguments)) => {
            opened::select(key.as_bytes(), arguments).map(|(opened, outputs)| ((opened, None), Some(outputs)))?
        }
        None => (run_compiler(model, code, options.grid()?, text("xlac_explain").map(String::as_str))?, None),
    };
    let assignment = options.assignment(executable.program().grid(), client);
    shardings::report(executable.program());
    Ok(Executable::new(executable, outputs, assignment, serialized_options.to_vec(), runs))
}

#[cfg(not(feature = "compiler"))]
fn run_compiler(_: &Model, _: &[u8], _: Grid, _: Option<&str>) -> Result<(runtime::Executable, Option<Arc<Runs>>)> {
    Err(error!(Unimplemented, "this library has no compiler: deserialize a .pjx, or use libxlac_pjrt.so"))
}

pub fn for_topology(
    topology: &Topology,
    program: &Program,
    options: &[u8],
    client: Option<&Client>,
) -> Result<Arc<Executable>> {
    build(topology.model(), client, program, options)
}

pub fn for_client(client: &Client, program: &Program, options: &[u8]) -> Result<Box<Loaded>> {
    let parsed = CompileOptions::parse(options)?;
    let ids = parsed.assignment(parsed.grid()?, Some(client)).devices(parsed.grid()?)?;
    let devices = ids.into_iter().map(|id| client.device(id as i64)).collect::<Result<Vec<_>>>()?;
    let device = devices.iter().find(|device| device.is_addressable).unwrap_or(&devices[0]);
    Loaded::new(client, build(&device.description.model, Some(client), program, options)?)
}

pub fn load(client: &Client, executable: &Executable, options: &[u8]) -> Result<Box<Loaded>> {
    load_with(client, executable.runtime.clone(), executable.assignment.clone(), options)
}

pub fn deserialize(client: &Client, bytes: &[u8], loaded: Out<Box<Loaded>>, options: &[u8]) -> Result<()> {
    let executable = runtime::Executable::new(Pjx::from_bytes(Bytes::copy_from_slice(bytes))?)?;
    let saved = Executable::saved_assignment(executable.program());
    loaded.set(load_with(client, executable, saved, options)?);
    Ok(())
}

/// Loads on the devices that `options` name, or without them on those that were `saved`.
fn load_with(
    client: &Client,
    executable: runtime::Executable,
    saved: DeviceAssignment,
    options: &[u8],
) -> Result<Box<Loaded>> {
    let grid = executable.program().grid();
    let options = if options.is_empty() { CompileOptions::of(grid, saved).encode_to_vec() } else { options.to_vec() };
    let assignment = CompileOptions::parse(&options)?.assignment(grid, Some(client));
    Loaded::new(client, Executable::new(executable, None, assignment, options, None))
}
