//! `xlac MODEL`, and the flags of every command that compiles.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde_json::json;
use xlac_codegen::{Language, Machine};
use xlac_frontend::Argument;
use xlac_runtime::cli::paths::{STANDARD_OUTPUT, check_extension, check_outputs, input_path, output_path};
use xlac_runtime::format::Pjx;
use xlac_runtime::{Client, ClientOptions, files};

use super::{Result, failure, read, write_text};
use crate::cache::Cache;
use crate::progress_bar::ProgressBar;
use crate::{Compilation, Compiler, Dump, Listing, Options, Stats, Weights};

#[derive(clap::Args)]
#[group(id = "build")]
pub struct Args {
    /// StableHLO: text, a portable artifact, or a file from jax.export
    #[arg(value_parser = input_path())]
    pub model: PathBuf,
    /// Where to write [default: MODEL with the extension .pjx; with --emit, standard output]
    #[arg(short, long, value_name = "FILE", value_parser = output_path())]
    output: Option<PathBuf>,
    /// Write a listing instead of a .pjx
    #[arg(long, value_name = "KIND")]
    emit: Option<Emit>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// The fused kernels and the plan
    Ir,
    /// LLVM IR
    Llvm,
    /// PTX, for an NVIDIA target
    Ptx,
    /// Assembly language, for a CPU
    Asm,
    /// CUDA C
    Cuda,
    /// HIP
    Hip,
    /// Ascend C
    Ascend,
    /// OpenCL C, for Intel's GPUs
    Opencl,
    /// SYCL, for Intel's GPUs
    Sycl,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct Flags {
    /// cpu, sm_75, sm_80, sm_86, sm_89, sm_90, sm_100, sm_120, gfx90a, gfx942, intel, intel-no-f64 or ascend910b
    /// [default: XLAC_TARGET, else this machine's GPU, else its CPU]
    #[arg(long)]
    target: Option<Machine>,
    /// Compile for another CPU than this one: x86-64-v2, x86-64-v3, x86-64-v4, x86-64-v4-vnni, x86-64-v4-bf16,
    /// x86-64-v4-amx or aarch64
    #[arg(long, value_name = "LEVEL", value_parser = parse_cpu)]
    cpu: Option<Machine>,
    /// How code for NVIDIA's cards is made [default: XLAC_VIA, else llvm]
    #[arg(long, value_parser = ["llvm", "nvrtc"])]
    via: Option<String>,
    /// Keep f32 matmuls and convolutions in f32
    #[arg(long)]
    no_tf32: bool,
    /// Generate all matmuls and convolutions, and call neither cuBLASLt nor cuDNN [env: XLAC_MATRIX_LIBRARIES=0]
    #[arg(long)]
    no_matrix_libraries: bool,
    /// Give the same bits on every run, even where a scatter's updates collide [env: XLAC_DETERMINISTIC=1]
    #[arg(long)]
    deterministic: bool,
    /// Time other schedules of each kernel on this machine's device, and remember the fastest [env: XLAC_TUNE=1]
    #[arg(long)]
    tune: bool,
    /// The sizes of dynamic arguments, as in x=1..32x128,y=8 or 8x128xf32,_. Repeat it for several specialisations
    #[arg(long, value_parser = parse_shapes)]
    shapes: Vec<Shapes>,
    /// Compile the ranges of one --shapes for at most this many capacities. More waste less time on padding
    #[arg(long, value_name = "COUNT", default_value_t = Options::DEFAULT_BUCKETS as u16, value_parser = clap::value_parser!(u16).range(1..))]
    buckets: u16,
    /// Store the arrays of these safetensors or .npz files in the .pjx, as the arguments of the same names
    #[arg(long, value_name = "FILE", num_args = 1.., value_parser = input_path())]
    pub weights: Vec<PathBuf>,
    /// Neither read nor write the disk cache
    #[arg(long)]
    no_cache: bool,
    /// Write the kernel counts and the time of each stage as JSON
    #[arg(long, value_name = "FILE", value_parser = output_path())]
    stats: Option<PathBuf>,
    /// Print the program after these passes, or after all [env: XLAC_DUMP_AFTER]
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = Dump::parse_point)]
    dump_after: Vec<&'static str>,
    /// Write each module and its dumps to a new folder in this one [default: XLAC_DUMP_DIR, else standard error]
    #[arg(long, value_name = "DIR")]
    dump_dir: Option<PathBuf>,
    /// Skip these optional passes [env: XLAC_DISABLE_PASS]
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = Options::parse_optional_pass)]
    disable_pass: Vec<&'static str>,
}

/// An alias, so that clap takes it for one value.
type Shapes = Vec<Argument>;

fn parse_shapes(list: &str) -> std::result::Result<Shapes, String> {
    list.split(',').map(|argument| argument.trim().parse()).collect()
}

fn parse_cpu(level: &str) -> std::result::Result<Machine, &'static str> {
    level.parse().ok().filter(is_cpu).ok_or(
        "the levels are x86-64-v2, x86-64-v3, x86-64-v4, x86-64-v4-vnni, x86-64-v4-bf16, x86-64-v4-amx and aarch64",
    )
}

fn is_cpu(machine: &Machine) -> bool {
    matches!(machine, Machine::Cpu(_))
}

impl Flags {
    pub fn compiler(&self) -> Result<Compiler> {
        let mut dump = Dump::from_env().map_err(failure)?;
        dump.after.extend(&self.dump_after);
        dump.folder = self.dump_dir.clone().or(dump.folder);
        Ok(Compiler::new(Cache::from_env().filter(|_| !self.no_cache)).with_dump(dump))
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = match (self.target, self.cpu) {
            (Some(target), Some(_)) if !is_cpu(&target) => Err(failure(format!("--cpu does not apply to {target}")))?,
            (_, Some(machine)) | (Some(machine), None) => Options::new(machine),
            (None, None) => {
                let client = ClientOptions::from_env().and_then(Client::new).map_err(failure)?;
                let device = client.devices()[0].description();
                Options::for_device(&device.target, device.cores).map_err(failure)?
            }
        };
        options.tf32 = !self.no_tf32;
        options.matrix_libraries = !self.no_matrix_libraries;
        options.deterministic = self.deterministic;
        options.tune = self.tune;
        options.shapes.clone_from(&self.shapes);
        options.buckets = self.buckets.into();
        if !self.weights.is_empty() {
            options.weights = Some(Weights::read(&self.weights).map_err(failure)?);
        }
        options.disabled_passes.extend(&self.disable_pass);
        options = options.with_env().map_err(failure)?;
        if let Some(way) = &self.via {
            options.machine = options.machine.via(way).map_err(failure)?;
        }
        Ok(options)
    }

    /// The file that compiling writes besides the command's own output.
    pub fn stats_file(&self) -> Result<Option<&Path>> {
        self.stats.iter().try_for_each(|path| check_extension(path, "JSON", &["json", "txt"])).map_err(failure)?;
        Ok(self.stats.as_deref())
    }

    pub fn compile(&self, compiler: &Compiler, model: &Path, source: Bytes, options: &Options) -> Result<Compilation> {
        let progress = ProgressBar::start("compiling");
        let show = |done, total| progress.show(done, total);
        let compilation = compiler.compile_with_progress(&model.to_string_lossy(), source, options, &show)?;
        if let Some(path) = &self.stats {
            write_text(path, &stats_json(&compilation.stats))?;
        }
        Ok(compilation)
    }
}

impl Args {
    pub fn build(&self, flags: &Flags) -> Result {
        self.build_from(read(&self.model)?, &flags.compiler()?, flags, &flags.options()?).map(drop)
    }

    /// Writes the `.pjx` or the listing. A listing has no statistics.
    pub fn build_from(
        &self,
        source: Bytes,
        compiler: &Compiler,
        flags: &Flags,
        options: &Options,
    ) -> Result<Option<Stats>> {
        let name = self.model.to_string_lossy();
        if Pjx::has_magic(&source) {
            return Err(failure(format!("{name} is already compiled: give it to `xlac run` or `xlac inspect`")));
        }
        let output = self.output(flags)?;
        let Some(emit) = self.emit else {
            let Compilation { executable, stats } = flags.compile(compiler, &self.model, source, options)?;
            return executable.pjx().save(&output).map(|()| Some(stats)).map_err(failure);
        };
        write_text(&output, &compiler.emit(&name, source, options, emit.listing(&options.machine)?)?).map(|()| None)
    }

    /// Where the result goes, if writing there loses nothing.
    pub fn output(&self, flags: &Flags) -> Result<PathBuf> {
        let output = match (&self.output, self.emit) {
            (Some(output), _) => output.clone(),
            (None, Some(_)) => STANDARD_OUTPUT.into(),
            (None, None) if files::is_regular(&self.model) => self.model.with_extension("pjx"),
            (None, None) => Err(failure("the module comes from a stream, so -o must name the output"))?,
        };
        let outputs = Vec::from_iter([&*output].into_iter().chain(flags.stats_file()?));
        let inputs = Vec::from_iter(flags.weights.iter().chain([&self.model]).map(PathBuf::as_path));
        let checked = check_outputs(&inputs, &outputs).and_then(|()| match self.emit {
            Some(_) => {
                check_extension(&output, "a listing", &["txt", "mlir", "ll", "ptx", "s", "cu", "hip", "cl", "cpp", "c"])
            }
            None => check_extension(&output, "an executable (`xlac run` gives results, and --emit listings)", &["pjx"]),
        });
        checked.map(|()| output).map_err(failure)
    }
}

impl Emit {
    fn listing(self, machine: &Machine) -> Result<Listing> {
        let is_nvidia = matches!(machine, Machine::Nvidia { .. } | Machine::Nvrtc { .. });
        Ok(Listing::Code(match self {
            Self::Ir => return Ok(Listing::Ir),

            Self::Ptx | Self::Llvm if matches!(machine, Machine::Nvrtc { .. }) => {
                Err(failure("with --via nvrtc the listing is --emit cuda"))?
            }
            Self::Ptx if !is_nvidia => Err(failure("PTX is for NVIDIA's cards: add a target, as in --target sm_90"))?,
            Self::Cuda if !is_nvidia => {
                Err(failure("CUDA C is for NVIDIA's cards: add a target, as in --target sm_90"))?
            }
            Self::Hip if !matches!(machine, Machine::Amd(_)) => {
                Err(failure("HIP is for AMD's cards: add --target gfx90a or gfx942"))?
            }
            Self::Ascend if *machine != Machine::Ascend => {
                Err(failure("Ascend C is for Huawei's chips: add --target ascend910b"))?
            }
            Self::Opencl | Self::Sycl if !matches!(machine, Machine::Intel { .. }) => {
                Err(failure("OpenCL C and SYCL are for Intel's GPUs: add --target intel"))?
            }
            Self::Opencl => Language::OpenCl,
            Self::Sycl => Language::Sycl,
            Self::Llvm => Language::Llvm,
            Self::Ptx | Self::Asm => Language::Assembly,
            Self::Cuda => Language::Cuda,
            Self::Hip => Language::Hip,
            Self::Ascend => Language::Ascend,
        }))
    }
}

fn stats_json(stats: &Stats) -> String {
    let seconds = serde_json::Value::from_iter(stats.stages.iter().map(|(stage, time)| (*stage, time.as_secs_f64())));
    format!(
        "{:#}\n",
        json!({ "kernels": stats.kernels, "kernels_compiled": stats.kernels_compiled, "seconds": seconds })
    )
}
