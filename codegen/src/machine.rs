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
    Neon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    Cpu(Cpu),
    /// `sm` is 80, which later cards run too, or 90, which may use Hopper's own instructions.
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
}

/// Only these are offered, because hiprtc can crash on a name that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amd {
    Gfx90a,
    Gfx942,
}

const NAMES: &[(&str, Machine)] = &[
    ("x86-64-v2", Machine::Cpu(Cpu::Sse4)),
    ("x86-64-v3", Machine::Cpu(Cpu::Avx2)),
    ("x86-64-v4", Machine::Cpu(Cpu::Avx512)),
    ("aarch64", Machine::Cpu(Cpu::Neon)),
    ("sm_80", Machine::Nvidia { sm: 80 }),
    ("sm_90", Machine::Nvidia { sm: 90 }),
    ("gfx90a", Machine::Amd(Amd::Gfx90a)),
    ("gfx942", Machine::Amd(Amd::Gfx942)),
    ("ascend910b", Machine::Ascend),
];

/// Each level needs the instruction sets of the one before, and more.
#[rustfmt::skip]
const X86_FEATURES: &[&str] = &[
    "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt",
    "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt",
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl",
];

impl Cpu {
    #[cfg(target_arch = "x86_64")]
    fn host() -> Self {
        macro_rules! has {
            ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        match (has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt"), has!("avx512bw" "avx512cd" "avx512dq" "avx512vl")) {
            (true, true) => Self::Avx512,
            (true, false) => Self::Avx2,
            _ => Self::Sse4,
        }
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
            Self::Cpu(Cpu::Neon) => Target::AARCH64,
            Self::Nvidia { sm: 90 } | Self::Nvrtc { sm: 90 } => Target::SM_90,
            Self::Nvidia { .. } | Self::Nvrtc { .. } => Target::SM_80,
            Self::Amd(Amd::Gfx90a) => Target::GFX90A,
            Self::Amd(Amd::Gfx942) => Target::GFX942,
            Self::Ascend => Target::ASCEND_910B,
        }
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
            Self::Nvidia { sm: 90 } | Self::Nvrtc { sm: 90 } => "sm_90a".into(),
            Self::Nvidia { sm } | Self::Nvrtc { sm } => format!("sm_{sm}"),
            Self::Amd(Amd::Gfx90a) => "gfx90a".into(),
            Self::Amd(Amd::Gfx942) => "gfx942".into(),
            Self::Ascend => "ascend910b".into(),
        }
    }

    /// The instruction sets that CPU code needs, by LLVM's names.
    pub fn features(&self) -> &'static [&'static str] {
        match self {
            Self::Cpu(Cpu::Sse4) => &X86_FEATURES[..5],
            Self::Cpu(Cpu::Avx2) => &X86_FEATURES[..12],
            Self::Cpu(Cpu::Avx512) => X86_FEATURES,
            Self::Cpu(Cpu::Neon) => &["neon"],
            _ => &[],
        }
    }
}

impl FromStr for Machine {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "cpu" => Ok(Self::host_cpu()),
            "sm_90a" => Ok(Self::Nvidia { sm: 90 }),
            _ => NAMES.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
                let names = xlac_ir::commas(NAMES.iter().map(|known| known.0));
                format!("unknown target `{name}`; the targets are cpu, {names}")
            }),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|known| known.1 == *self) {
            Some((name, _)) => f.write_str(name),
            None => f.write_str(&self.architecture()),
        }
    }
}
