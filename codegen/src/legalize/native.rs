//! What each machine can do beyond the operations that all have.

use xlac_ir::DType::{self, BF16, F8E4M3FN, F8E5M2, F16, F32, F64};
use xlac_ir::Target;

use crate::machine::{ADA, AMPERE, Cpu, HOPPER, Machine};

/// Each list has the float types that have the instruction.
#[derive(Clone, Copy)]
pub struct Native {
    pub fma: &'static [DType],
    /// Division and square root, correctly rounded and without branches.
    pub divide: &'static [DType],
    /// `Min` and `Max` in which NaN wins.
    pub min_max: &'static [DType],
    /// Conversion from and to `F32`.
    pub convert: &'static [DType],
    /// `Exp2`, `Reciprocal` and `Rsqrt` intrinsics, good to the last bit or two, and `Tanh`.
    pub estimates: &'static [DType],
    /// An `Rsqrt` intrinsic, good to 14 bits.
    pub rough_rsqrt: &'static [DType],
    /// The `Scale` intrinsic.
    pub scale: &'static [DType],
    /// The `Pair` intrinsic.
    pub pair: &'static [DType],
    /// The `Packed` and `Bytes` intrinsics.
    pub packed: &'static [DType],
    /// The `Narrow` and `Widen` intrinsics.
    pub float8: &'static [DType],
    /// Converting a short integer to a float takes longer than a few other instructions.
    pub slow_conversions: bool,
    /// This and `f64` are the target's capabilities.
    pub float_atomics: bool,
    pub f64: bool,
    /// There are SIMD units, which divide a vector of `F64` faster than its lanes can be divided as integers.
    pub simd: bool,
}

const PLAIN: Native = Native {
    fma: &[F32, F64],
    divide: &[F32, F64],
    min_max: &[],
    convert: &[F16],
    estimates: &[],
    rough_rsqrt: &[],
    scale: &[],
    pair: &[],
    packed: &[],
    float8: &[],
    slow_conversions: false,
    float_atomics: false,
    simd: true,
    f64: true,
};

const TURING: Native = Native { divide: &[F64], estimates: &[F32], slow_conversions: true, simd: false, ..PLAIN };

impl Native {
    pub fn of(machine: &Machine) -> Self {
        let Target { float_atomics, f64, .. } = machine.target();
        let own = match machine {
            Machine::Cpu(Cpu::Sse4) => Self { fma: &[], convert: &[], ..PLAIN },
            Machine::Cpu(Cpu::Avx2) => PLAIN,
            Machine::Cpu(Cpu::Avx512 | Cpu::Avx512Vnni | Cpu::Avx512Bf16 | Cpu::Amx) => {
                Self { rough_rsqrt: &[F32], scale: &[F32, F64], ..PLAIN }
            }
            Machine::Cpu(Cpu::Neon) => Self { min_max: &[F32, F64], ..PLAIN },
            Machine::Ascend => Self { convert: &[], simd: false, ..PLAIN },
            Machine::Amd(_) | Machine::Intel { .. } => Self { simd: false, ..PLAIN },
            Machine::Nvidia { sm: ..AMPERE } | Machine::Nvrtc { sm: ..AMPERE } => TURING,
            Machine::Nvidia { sm } | Machine::Nvrtc { sm } => {
                let float8: &[DType] = if *sm >= ADA { &[F8E4M3FN, F8E5M2] } else { &[] };
                let packed: &[DType] = if *sm >= HOPPER { &[F16, BF16] } else { &[] };
                Self { min_max: &[F32], convert: &[F16, BF16], pair: &[F16, BF16], packed, float8, ..TURING }
            }
        };
        Self { float_atomics, f64, ..own }
    }
}
