//! Runs an executable on arrays from files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::paths::{self, STANDARD_OUTPUT, input_path, output_path};
use super::{Inputs, printable, profile, readable_time};
use crate::error::{ensure, error};
use crate::files::write_atomically;
use crate::format::{ElementType, Shape};
use crate::tensor_file::{self, NamedArray};
use crate::{
    Buffer, Client, ClientOptions, Device, Executable, ExecuteOptions, LoadedExecutable, MemoryKind, Profile, Result,
};

const BENCH_ROUNDS: usize = 9;
const ROUND_TIME: Duration = Duration::from_millis(100);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct RunArgs {
    /// The arguments: .npz, .npy or safetensors files. Named arrays go to the arguments of those names
    #[arg(long, value_name = "FILE", num_args = 1.., value_parser = input_path())]
    pub inputs: Vec<PathBuf>,
    /// Take the arrays in the order in which they are stored, whatever their names
    #[arg(long)]
    pub by_position: bool,
    /// Write the results here, as arr_0, arr_1, … (.npz, .npy or .safetensors; - sends a .npz to standard output)
    #[arg(short, long, value_name = "FILE", value_parser = output_path())]
    pub output: Option<PathBuf>,
    /// Time the program (with no --inputs, on zeros)
    #[arg(long)]
    pub bench: bool,
    /// Print the time and bandwidth of each kernel (with no --inputs, on zeros)
    #[arg(long)]
    pub profile: bool,
    /// Write the profile as a trace that Perfetto opens
    #[arg(long, value_name = "FILE", value_parser = output_path())]
    pub trace: Option<PathBuf>,
    /// Which of the platform's devices to use
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    pub device: usize,
}

impl RunArgs {
    /// Checks the command's files, with its `model`, `weights` and any `other_output`, before anything is written.
    /// Gives the stream for text: standard output, unless one of the outputs goes there.
    pub fn check_files(
        &self,
        model: &Path,
        weights: &[PathBuf],
        other_output: Option<&Path>,
    ) -> Result<Box<dyn Write>> {
        let inputs = Vec::from_iter(self.inputs.iter().chain(weights).map(PathBuf::as_path).chain([model]));
        let mut outputs =
            Vec::from_iter([self.output.as_deref(), self.trace.as_deref(), other_output].into_iter().flatten());
        let is_taken = outputs.iter().any(|output| paths::is_standard_output(output));
        outputs.extend((!is_taken).then_some(Path::new(STANDARD_OUTPUT)));
        paths::check_outputs(&inputs, &outputs)?;
        self.output.as_deref().map(tensor_file::Format::of).transpose()?;
        self.trace.iter().try_for_each(|trace| paths::check_extension(trace, "JSON", &["json", "txt"]))?;
        Ok(if is_taken { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) })
    }

    pub fn read_inputs(&self) -> Result<Inputs> {
        Inputs::read(&self.inputs, self.by_position)
    }
}

/// An array for each parameter, if some specialisation takes `inputs`. Tokens need none in the files.
pub fn arguments(executable: &Executable, inputs: &Inputs) -> Result<Vec<NamedArray>> {
    let main = &executable.main().signature;
    let positions = Vec::from_iter((0..main.parameters.len()).filter(|&at| !is_token(&main.parameters[at])));
    let names = Vec::from_iter(positions.iter().map(|&at| main.parameter_name(at).unwrap_or_default()));
    let bound = inputs.bind(&names, |index, array| {
        let (position, shape) = (positions[index], array.shape_for(&main.parameters[positions[index]]));
        executable.program().declared_specialisations().any(|known| known.accepts(position, &shape))
    })?;
    let token = |shape: &Shape| NamedArray::new("token", shape.clone(), Vec::new());
    let mut arrays = Vec::from_iter(main.parameters.iter().map(token));
    for (&position, array) in positions.iter().zip(bound) {
        let shape = array.shape_for(&main.parameters[position]);
        arrays[position] = NamedArray::new(printable(&array.name), shape, array.data.clone());
    }
    if let [only] = &executable.program().specialisations[..]
        && let Some(at) = (0..arrays.len()).find(|&at| !only.accepts(at, &arrays[at].shape))
    {
        let called = main.parameter_name(at).map(|name| format!(" (`{}`)", printable(name))).unwrap_or_default();
        let (expected, NamedArray { name, shape, .. }) = (only.parameter_type(at), &arrays[at]);
        return Err(error!(InvalidArgument, "argument {at}{called} must be {expected}, but {name} is {shape}"));
    }
    executable.select(&Vec::from_iter(arrays.iter().map(|array| &array.shape)), |at| Ok(arrays[at].data.to_vec()))?;
    Ok(arrays)
}

fn is_token(shape: &Shape) -> bool {
    shape.element() == ElementType::Token
}

/// A device of the platform that `executable` is for.
pub fn open_device(executable: &Executable, index: usize) -> Result<Device> {
    let (target, devices) = (&executable.program().target, executable.program().grid().devices());
    ensure!(devices == 1, Unimplemented, "the program is for {devices} devices: run it through PJRT or `Client::load`");
    let client = Client::new(ClientOptions { platform: Some(target.platform()), ..ClientOptions::from_env()? })
        .map_err(|error| error.context(format_args!("the .pjx is for {target}")))?;
    let missing = || error!(NotFound, "there is no device {index}, only {}", client.devices().len());
    client.devices().get(index).cloned().ok_or_else(missing)
}

/// Does what `args` asks, and writes what it finds to `report`.
pub fn run(executable: &Executable, inputs: &Inputs, args: &RunArgs, report: &mut dyn Write) -> Result<()> {
    let profiled = args.profile || args.trace.is_some();
    let inputs = if inputs.is_empty() && args.output.is_none() && (args.bench || profiled) {
        let zeros =
            |shape: &Shape| Ok(NamedArray::new("zeros", shape.clone(), crate::driver::try_zeroed(shape.bytes())?));
        executable.main().signature.parameters.iter().map(zeros).collect::<Result<_>>()?
    } else {
        arguments(executable, inputs)?
    };
    let loaded = executable.load(&open_device(executable, args.device)?)?;
    let upload = |array: &NamedArray| Buffer::from_bytes(loaded.device(), array.shape.clone(), &array.data);
    let mut caller = Caller { arguments: inputs.iter().map(upload).collect::<Result<_>>()?, loaded: &loaded };

    let outputs = caller.call(&ExecuteOptions::default(), 1)?;
    if let Some(path) = &args.output {
        let download = |(index, output): (usize, &Buffer)| {
            Ok(NamedArray::new(format!("arr_{index}"), output.shape().clone(), output.to_vec()?))
        };
        tensor_file::write(path, &outputs.iter().enumerate().map(download).collect::<Result<Vec<_>>>()?)?;
    } else if !args.bench && !profiled {
        for (index, output) in outputs.iter().enumerate() {
            let name = executable.main().signature.output_name(index).map(|name| format!("  ({})", printable(name)));
            writeln!(report, "arr_{index}: {}{}{}", output.shape(), preview(output)?, name.unwrap_or_default())?;
        }
    }
    drop(outputs);
    if args.bench {
        writeln!(report, "{}", caller.bench()?)?;
    }
    if profiled {
        let options = ExecuteOptions { profile: Some(Profile::default()), ..ExecuteOptions::default() };
        // The first profiled call warms up whatever profiling alone uses.
        let mut spans =
            || caller.call(&options, 1).map(|_| options.profile.iter().flat_map(Profile::take).collect::<Vec<_>>());
        let spans = spans().and_then(|_| spans())?;
        if args.profile {
            write!(report, "{}", profile::table(&spans))?;
        }
        if let Some(path) = &args.trace {
            write_atomically(path, |writer| Ok(write!(writer, "{}", profile::trace(&spans))?))?;
        }
    }
    Ok(())
}

/// Calls a program again and again, as a training loop does: each donated argument is replaced by its output.
struct Caller<'a> {
    loaded: &'a LoadedExecutable,
    arguments: Vec<Buffer>,
}

impl Caller<'_> {
    /// Queues `count` calls, and waits for the last.
    fn call(&mut self, options: &ExecuteOptions, count: u32) -> Result<Vec<Buffer>> {
        let shapes = Vec::from_iter(self.arguments.iter().map(|argument| argument.shape().clone()));
        let selection = self.loaded.executable().select(&Vec::from_iter(&shapes), |at| self.arguments[at].to_vec())?;
        let mut last = None;
        for _ in 0..count {
            let execution = self.loaded.execute(&self.arguments.iter().collect::<Vec<_>>(), options)?;
            for alias in &selection.specialisation.signature.aliases {
                let (output, shape) = (&execution.outputs[alias.output as usize], &shapes[alias.parameter as usize]);
                let argument = if output.shape() == shape {
                    output.clone()
                } else if output.shape().bytes() == shape.bytes() {
                    output.copy_to(output.device(), MemoryKind::Device)?.bitcast(shape.clone())?
                } else {
                    // The two have one capacity, and different dynamic sizes.
                    Buffer::from_bytes(output.device(), shape.clone(), &crate::driver::try_zeroed(shape.bytes())?)?
                };
                self.arguments[alias.parameter as usize] = argument;
            }
            last = Some(execution);
        }
        last.map_or(Ok(Vec::new()), |last| last.done.wait().map(|()| last.outputs))
    }

    fn bench(&mut self) -> Result<String> {
        let mut time = |count| {
            let start = Instant::now();
            self.call(&ExecuteOptions::default(), count).map(|_| start.elapsed() / count)
        };
        let count = (ROUND_TIME.div_duration_f64(time(2)?) as u32).clamp(1, 1000);
        let mut times = (0..BENCH_ROUNDS).map(|_| time(count)).collect::<Result<Vec<_>>>()?;
        times.sort();
        let [best, median] = [times[0], times[BENCH_ROUNDS / 2]].map(readable_time);
        let device = &self.loaded.device().description().name;
        Ok(format!("{best} a call (best of {BENCH_ROUNDS} rounds of {count} calls; median {median}) on {device}"))
    }
}

/// The first few elements, for the common types.
fn preview(buffer: &Buffer) -> Result<String> {
    const SHOWN: usize = 6;
    fn show<T: bytemuck::Pod + ToString>(bytes: &[u8]) -> String {
        bytemuck::pod_read_unaligned::<T>(bytes).to_string()
    }
    let element = buffer.shape().element();
    let show: fn(&[u8]) -> String = match element {
        ElementType::Bool => |bytes| (bytes[0] != 0).to_string(),
        ElementType::I8 => show::<i8>,
        ElementType::I16 => show::<i16>,
        ElementType::I32 => show::<i32>,
        ElementType::I64 => show::<i64>,
        ElementType::U8 => show::<u8>,
        ElementType::U16 => show::<u16>,
        ElementType::U32 => show::<u32>,
        ElementType::U64 => show::<u64>,
        ElementType::BF16 => |bytes| half::bf16::from_le_bytes([bytes[0], bytes[1]]).to_string(),
        ElementType::F16 => |bytes| half::f16::from_le_bytes([bytes[0], bytes[1]]).to_string(),
        ElementType::F32 => show::<f32>,
        ElementType::F64 => show::<f64>,
        _ => return Ok(String::new()),
    };
    let shown: Vec<_> = buffer.to_vec()?.chunks(element.bytes() as usize).take(SHOWN).map(show).collect();
    let more = if buffer.shape().elements() > SHOWN as u64 { ", …" } else { "" };
    Ok(format!(" = [{}{more}]", shown.join(", ")))
}
