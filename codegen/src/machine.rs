//! The machines that code can be made for.

use std::fmt;
use std::str::FromStr;

use xlac_ir::Target;

/// A level of an instruction set. Code depends on the level alone, never on the model of the compiling host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cpu {
    Sse4,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
    Amx,
    Neon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    Cpu(Cpu),
    /// `sm` has a row in [`NVIDIA`].
    Nvidia {
        sm: u32,
    },
    /// The same cards, reached through CUDA C and NVRTC instead of LLVM.
    Nvrtc {
        sm: u32,
    },
    Amd(Amd),
    /// Huawei's 910B.
    Ascend,
    /// Intel's GPUs, through OpenCL. The Arc A series and some integrated ones have no f64.
    Intel {
        f64: bool,
    },
}

/// Only these are offered, because hiprtc can crash on a name that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amd {
    Gfx90a,
    Gfx942,
}

/// Each compute capability, the oldest version of PTX that its code needs, and its target. Drivers from 535 on know PTX 8.1.
const NVIDIA: &[(u32, &str, Target)] = &[
    (75, "+ptx81", Target::SM_75),
    (80, "+ptx81", Target::SM_80),
    (86, "+ptx81", Target::SM_86),
    (89, "+ptx81", Target::SM_89),
    (HOPPER, "+ptx81", Target::SM_90),
    (100, "+ptx86", Target::SM_100),
    (120, "+ptx87", Target::SM_120),
];

/// Its code uses instructions that no other card has, such as `wgmma`.
pub(crate) const HOPPER: u32 = 90;
/// The first that converts 8-bit floats.
pub(crate) const ADA: u32 = 89;
/// The first with bf16, TF32, asynchronous copies, and a minimum and maximum that keep NaN.
pub(crate) const AMPERE: u32 = 80;

/// The newest row whose code a card of this capability runs.
fn nvidia_row(card: u32) -> Option<&'static (u32, &'static str, Target)> {
    NVIDIA.iter().rfind(|&&(sm, ..)| sm == card || sm < card && sm != HOPPER)
}

/// The machines of all other makers.
const NAMES: &[(&str, Machine)] = &[
    ("x86-64-v2", Machine::Cpu(Cpu::Sse4)),
    ("x86-64-v3", Machine::Cpu(Cpu::Avx2)),
    ("x86-64-v4", Machine::Cpu(Cpu::Avx512)),
    ("x86-64-v4-vnni", Machine::Cpu(Cpu::Avx512Vnni)),
    ("x86-64-v4-bf16", Machine::Cpu(Cpu::Avx512Bf16)),
    ("x86-64-v4-amx", Machine::Cpu(Cpu::Amx)),
    ("aarch64", Machine::Cpu(Cpu::Neon)),
    ("gfx90a", Machine::Amd(Amd::Gfx90a)),
    ("gfx942", Machine::Amd(Amd::Gfx942)),
    ("ascend910b", Machine::Ascend),
    ("intel", Machine::Intel { f64: true }),
    ("intel-no-f64", Machine::Intel { f64: false }),
];

/// Each level needs the instruction sets of the one before, and more.
#[rustfmt::skip]
const X86_FEATURES: &[&str] = &[
    "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt",
    "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt",
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl",
    "avx512vnni",
    "avx512bf16",
    "amx-tile", "amx-bf16", "amx-int8",
];

impl Cpu {
    pub(crate) fn has_avx512(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx512Vnni | Self::Avx512Bf16 | Self::Amx)
    }

    #[cfg(target_arch = "x86_64")]
    fn host() -> Self {
        macro_rules! has {
            ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: the call takes no pointer. It succeeds if Linux lets this process use AMX.
        let has_amx = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0;
        let levels = [
            (has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt"), Self::Avx2),
            (has!("avx512bw" "avx512cd" "avx512dq" "avx512vl"), Self::Avx512),
            (has!("avx512vnni"), Self::Avx512Vnni),
            (has!("avx512bf16"), Self::Avx512Bf16),
            (has_amx, Self::Amx),
        ];
        levels.into_iter().take_while(|level| level.0).last().map_or(Self::Sse4, |level| level.1)
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn host() -> Self {
        Self::Neon
    }
}

impl Machine {
    pub fn host_cpu() -> Self {
        Self::Cpu(Cpu::host())
    }

    pub fn target(&self) -> Target {
        match self {
            Self::Cpu(Cpu::Sse4) => Target::X86_64_V2,
            Self::Cpu(Cpu::Avx2) => Target::X86_64_V3,
            Self::Cpu(Cpu::Avx512) => Target::X86_64_V4,
            Self::Cpu(Cpu::Avx512Vnni) => Target::X86_64_V4_VNNI,
            Self::Cpu(Cpu::Avx512Bf16) => Target::X86_64_V4_BF16,
            Self::Cpu(Cpu::Amx) => Target::X86_64_V4_AMX,
            Self::Cpu(Cpu::Neon) => Target::AARCH64,
            Self::Nvidia { sm } | Self::Nvrtc { sm } => nvidia_row(*sm).expect("it has a row").2.clone(),
            Self::Amd(Amd::Gfx90a) => Target::GFX90A,
            Self::Amd(Amd::Gfx942) => Target::GFX942,
            Self::Ascend => Target::ASCEND_910B,
            &Self::Intel { f64 } => Target { f64, ..Target::INTEL_XE },
        }
    }

    /// NVIDIA's machines, the oldest first.
    pub fn nvidia() -> impl Iterator<Item = Self> {
        NVIDIA.iter().map(|&(sm, ..)| Self::Nvidia { sm })
    }

    /// As LLVM names it.
    pub(crate) fn ptx_version(sm: u32) -> &'static str {
        nvidia_row(sm).expect("it has a row").1
    }

    /// The same device, reached through `llvm` or `nvrtc`. Only NVIDIA's cards have the choice.
    pub fn via(self, way: &str) -> Result<Self, String> {
        match (self, way) {
            (Self::Nvidia { sm } | Self::Nvrtc { sm }, "llvm") => Ok(Self::Nvidia { sm }),
            (Self::Nvidia { sm } | Self::Nvrtc { sm }, "nvrtc") => Ok(Self::Nvrtc { sm }),
            (_, "llvm" | "nvrtc") => Ok(self),
            _ => Err(format!("unknown way `{way}`; the ways are llvm and nvrtc")),
        }
    }

    /// The name that an executable records, and that a runtime checks its device against.
    pub fn architecture(&self) -> String {
        match self {
            Self::Cpu(Cpu::Neon) => "aarch64".into(),
            Self::Cpu(_) => "x86_64".into(),
            Self::Nvidia { sm: HOPPER } | Self::Nvrtc { sm: HOPPER } => format!("{self}a"),
            _ => self.to_string(),
        }
    }

    /// The instruction sets that CPU code needs, by LLVM's names.
    pub fn features(&self) -> &'static [&'static str] {
        match self {
            Self::Cpu(Cpu::Sse4) => &X86_FEATURES[..5],
            Self::Cpu(Cpu::Avx2) => &X86_FEATURES[..12],
            Self::Cpu(Cpu::Avx512) => &X86_FEATURES[..17],
            Self::Cpu(Cpu::Avx512Vnni) => &X86_FEATURES[..18],
            Self::Cpu(Cpu::Avx512Bf16) => &X86_FEATURES[..19],
            Self::Cpu(Cpu::Amx) => X86_FEATURES,
            Self::Cpu(Cpu::Neon) => &["neon"],
            _ => &[],
        }
    }
}

impl FromStr for Machine {
    type Err = String;

    /// A compute capability without a row of its own, such as `sm_121`, gives the nearest older one.
    fn from_str(name: &str) -> Result<Self, String> {
        let capability = name.strip_prefix("sm_").and_then(|rest| rest.trim_end_matches('a').parse().ok());
        match (name, capability) {
            ("cpu", _) => Ok(Self::host_cpu()),
            (_, Some(card)) => nvidia_row(card)
                .map(|&(sm, ..)| Self::Nvidia { sm })
                .ok_or_else(|| format!("{name} is too old: the oldest of NVIDIA's targets is sm_{}", NVIDIA[0].0)),
            _ => NAMES.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
                let names = xlac_ir::commas(Self::nvidia().chain(NAMES.iter().map(|known| known.1)));
                format!("unknown target `{name}`; the targets are cpu, {names}")
            }),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia { sm } | Self::Nvrtc { sm } => write!(f, "sm_{sm}"),
            _ => f.write_str(NAMES.iter().find(|known| known.1 == *self).expect("it has a name").0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Machine;

    #[test]
    fn a_card_gets_the_newest_row_that_it_runs() {
        for (card, row) in [(75, 75), (87, 86), (90, 90), (103, 100), (110, 100), (121, 120)] {
            assert_eq!(format!("sm_{card}").parse(), Ok(Machine::Nvidia { sm: row }));
        }
        assert!("sm_70".parse::<Machine>().unwrap_err().contains("too old"));
    }
}
