//! All that a compilation depends on besides its module.

use xlac_codegen::Machine;
use xlac_ir::Target;
use xlac_runtime::format::{self, Platform};

use xlac_frontend::Argument;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    pub machine: Machine,
    /// Whether f32 matmuls and convolutions of default precision may round their operands to TF32.
    pub tf32: bool,
    /// Without this, kernels compute everything, even from constants.
    pub fold_constants: bool,
    /// Whether every run must give the same bits, even where a scatter's updates collide.
    pub deterministic: bool,
    /// Whether schedules are chosen by timing them on this machine's device, rather than from a model.
    pub tune: bool,
    /// The arguments of each specialisation of a shape-polymorphic module.
    pub shapes: Vec<Vec<Argument>>,
    /// The replicas and partitions, in place of those that the module names.
    pub devices: Option<format::Grid>,
    /// For tests: plans for a tiny device, on which small tensors get the fusions and schedules of large ones.
    pub miniature: bool,
    /// Whether the plan says what each command should compute.
    pub(crate) references: bool,
}

impl Options {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            tf32: true,
            fold_constants: true,
            deterministic: false,
            tune: false,
            shapes: Vec::new(),
            devices: None,
            miniature: false,
            references: false,
        }
    }

    /// Adds what `XLAC_DETERMINISTIC`, `XLAC_TUNE` and `XLAC_VIA` ask for.
    pub fn with_env(mut self) -> Result<Self, String> {
        for (name, option) in [("XLAC_DETERMINISTIC", &mut self.deterministic), ("XLAC_TUNE", &mut self.tune)] {
            match &*std::env::var_os(name).unwrap_or_default().to_string_lossy() {
                "" | "0" => {}
                "1" => *option = true,
                other => return Err(format!("{name} is {other:?}, and must be 0 or 1")),
            }
        }
        if let Some(way) = std::env::var_os("XLAC_VIA").filter(|way| !way.is_empty()) {
            self.machine = self.machine.via(&way.to_string_lossy()).map_err(|why| format!("XLAC_VIA: {why}"))?;
        }
        Ok(self)
    }

    /// Options for a device that describes itself as `target`.
    pub fn for_device(target: &format::Target) -> Result<Self, String> {
        let capability =
            target.architecture.strip_prefix("sm_").and_then(|rest| rest.trim_end_matches('a').parse::<u32>().ok());
        match (target.platform(), capability) {
            (Platform::Cpu, _) => Ok(Self::new(Machine::host_cpu())),
            (Platform::Cuda, Some(sm @ 80..)) => Ok(Self::new(Machine::Nvidia { sm: if sm == 90 { 90 } else { 80 } })),
            (Platform::Cuda, _) => Err(format!("xlac needs a card of sm_80 or later, and this is {target}")),
            _ => target.architecture.parse().map(Self::new),
        }
    }

    /// What a device must be to run the executable.
    pub(crate) fn device(&self) -> format::Target {
        let platform = match self.machine {
            Machine::Cpu(_) => Platform::Cpu,
            Machine::Nvidia { .. } | Machine::Nvrtc { .. } => Platform::Cuda,
            Machine::Amd(_) => Platform::Hip,
            Machine::Ascend => Platform::Ascend,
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
            Platform::Ascend => &["xlac"],
        }
    }

    pub(crate) fn target(&self) -> Target {
        let real = self.machine.target();
        if self.miniature {
            Target { cores: 1, launch_ns: real.launch_ns / 100, bytes_per_ns: real.bytes_per_ns / 32, ..real }
        } else {
            real
        }
    }

    pub(crate) fn passes(&self) -> xlac_passes::Options {
        let Self { tf32, fold_constants, deterministic, references, .. } = *self;
        xlac_passes::Options { target: self.target(), tf32, fold_constants, deterministic, references }
    }
}
