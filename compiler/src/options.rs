//! All that a compilation depends on besides its module.

use std::collections::BTreeSet;

use xlac_codegen::Machine;
use xlac_ir::{DType, Target};
use xlac_passes::pipeline::{PASSES, Pass};
use xlac_runtime::format::{self, Platform};

use xlac_frontend::Argument;

use crate::Weights;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    pub machine: Machine,
    /// The multiprocessors of the GPU at hand, in place of its target's.
    pub cores: Option<u32>,
    /// Whether f32 matmuls and convolutions of default precision may round their operands to TF32.
    pub tf32: bool,
    /// Whether cuBLASLt and cuDNN may take matmuls and convolutions.
    pub matrix_libraries: bool,
    /// Without this, kernels compute everything, even from constants.
    pub fold_constants: bool,
    /// Whether every run must give the same bits, even where a scatter's updates collide.
    pub deterministic: bool,
    /// Whether schedules are chosen by timing them on this machine's device, rather than from a model.
    pub tune: bool,
    /// The arguments of each specialisation of a shape-polymorphic module.
    pub shapes: Vec<Vec<Argument>>,
    /// The most capacities that the ranges of one specialisation are compiled for.
    pub buckets: usize,
    /// Arguments that become constants.
    pub weights: Option<Weights>,
    /// The replicas and partitions, in place of those that the module names.
    pub devices: Option<format::Grid>,
    /// Each has passed [`Options::parse_optional_pass`].
    pub disabled_passes: BTreeSet<&'static str>,
    /// For tests: plans for a tiny device, on which small tensors get the fusions and schedules of large ones.
    pub miniature: bool,
    /// Whether each command of the plan keeps a reference graph, for `--verify`.
    pub(crate) references: bool,
}

impl Options {
    pub const DEFAULT_BUCKETS: usize = 160;

    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            cores: None,
            tf32: true,
            matrix_libraries: true,
            fold_constants: true,
            deterministic: false,
            tune: false,
            shapes: Vec::new(),
            buckets: Self::DEFAULT_BUCKETS,
            weights: None,
            devices: None,
            disabled_passes: BTreeSet::new(),
            miniature: false,
            references: false,
        }
    }

    /// Adds what `XLAC_DETERMINISTIC`, `XLAC_MATRIX_LIBRARIES`, `XLAC_TUNE`, `XLAC_VIA` and `XLAC_DISABLE_PASS` ask for.
    pub fn with_env(mut self) -> Result<Self, String> {
        let switches = [
            ("XLAC_DETERMINISTIC", &mut self.deterministic, true),
            ("XLAC_TUNE", &mut self.tune, true),
            ("XLAC_MATRIX_LIBRARIES", &mut self.matrix_libraries, false),
        ];
        for (name, option, unusual) in switches {
            match &*std::env::var_os(name).unwrap_or_default().to_string_lossy() {
                value @ ("0" | "1") if (value == "1") == unusual => *option = unusual,
                "" | "0" | "1" => {}
                other => return Err(format!("{name} is {other:?}, and must be 0 or 1")),
            }
        }
        if let Some(way) = std::env::var_os("XLAC_VIA").filter(|way| !way.is_empty()) {
            self.machine = self.machine.via(&way.to_string_lossy()).map_err(|why| format!("XLAC_VIA: {why}"))?;
        }
        self.disabled_passes.extend(list_from_env("XLAC_DISABLE_PASS", Self::parse_optional_pass)?);
        Ok(self)
    }

    pub fn parse_optional_pass(name: &str) -> Result<&'static str, String> {
        let optional = Vec::from_iter(PASSES.iter().filter(|pass| pass.is_optional).map(|pass| pass.name));
        optional.iter().copied().find(|&known| known == name).ok_or_else(|| {
            let cause = match PASSES.iter().any(|pass| pass.name == name) {
                true => format!("the pass `{name}` is required"),
                false => format!("there is no optional pass `{name}`"),
            };
            format!("{cause}; those that can be disabled are {}", optional.join(", "))
        })
    }

    pub(crate) fn enabled_passes(&self) -> impl Iterator<Item = &'static Pass> {
        PASSES.iter().filter(|pass| !self.disabled_passes.contains(pass.name))
    }

    /// Options for a device that describes itself as `target`, and has `cores`, or zero if that is unknown. `XLAC_TARGET`
    /// names another machine whose code it is to run.
    pub fn for_device(target: &format::Target, cores: u32) -> Result<Self, String> {
        let machine = match list_from_env("XLAC_TARGET", str::parse)?[..] {
            [] if target.platform() == Platform::Cpu => Machine::host_cpu(),
            [] => target.architecture.parse()?,
            [chosen] => return Ok(Self::new(chosen)),
            _ => return Err("XLAC_TARGET names several targets".into()),
        };
        Ok(Self { cores: (cores > 0 && machine.target().has_threads()).then_some(cores), ..Self::new(machine) })
    }

    /// What a device must be to run the executable.
    pub(crate) fn device(&self) -> format::Target {
        let platform = match self.machine {
            Machine::Cpu(_) => Platform::Cpu,
            Machine::Nvidia { .. } | Machine::Nvrtc { .. } => Platform::Cuda,
            Machine::Amd(_) => Platform::Hip,
            Machine::Ascend => Platform::Ascend,
            Machine::Intel { .. } => Platform::Intel,
        };
        let features = self.machine.features().iter().map(|&feature| feature.into()).collect();
        format::Target { features, ..format::Target::new(platform, self.machine.architecture()) }
    }

    /// The platforms of a JAX export whose code suits the target, the best first.
    pub(crate) fn platform_names(&self) -> &'static [&'static str] {
        match self.device().platform() {
            Platform::Cpu => &["xlac", "cpu"],
            Platform::Cuda => &["xlac", "cuda"],
            Platform::Hip => &["xlac", "rocm"],
            Platform::Ascend | Platform::Intel => &["xlac"],
        }
    }

    pub(crate) fn target(&self) -> Target {
        let nominal = self.machine.target();
        let matrix_library = nominal.matrix_library && self.matrix_libraries;
        let real = Target { cores: self.cores.unwrap_or(nominal.cores), matrix_library, ..nominal };
        if self.miniature {
            Target { cores: 1, launch_ns: real.launch_ns / 100, bytes_per_ns: real.bytes_per_ns / 32, ..real }
        } else {
            real
        }
    }

    pub(crate) fn uses_tf32(&self) -> bool {
        let target = self.machine.target();
        self.tf32 && target.has_mma() && target.multiplies(DType::F32)
    }

    pub(crate) fn passes(&self) -> xlac_passes::Options {
        let Self { tf32, fold_constants, deterministic, references, .. } = *self;
        xlac_passes::Options { target: self.target(), tf32, fold_constants, deterministic, references }
    }
}

/// The comma-separated items of an environment variable.
pub(crate) fn list_from_env<T>(variable: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let list = std::env::var_os(variable).unwrap_or_default();
    let list = list.to_string_lossy();
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(parse).collect::<Result<_, _>>().map_err(|why| format!("{variable}: {why}"))
}
