//! Statements of cores that have no threads and no vector registers, but units that work on whole *strips*: runs of
//! elements in the core's scratch memory.
//!
//! Each strip is a shared array, which loads and stores reach too. A `Barrier` must come between those and the units.

use super::{Address, Memory, Reg};
use crate::DType;
use crate::scalar::ScalarOp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strip {
    pub memory: Memory,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Strip(Strip),
    Scalar(Reg),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Element by element. The first operand is a strip, and the second may be a scalar for `Add`, `Mul`, `Min`, `Max`
    /// and `Compare`. A comparison gives packed bits, which only `Select` reads; `F16`s are compared only with zero.
    Map(ScalarOp),
    Copy,
    /// Of a scalar.
    Fill,
    /// Combines the elements of the first operand into one. The second is room to work in.
    Fold(ScalarOp),
}

/// A matrix in an argument. Its rows, or if it is `transposed` its columns, start `pitch` elements apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub start: Address,
    pub pitch: i64,
    pub transposed: bool,
}

/// Writes a GEMM's result as `F32`s. A program has at most one, and no other statement for strips.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gemm {
    pub dtype: DType,
    /// The left and right operands, and the result, which is not transposed.
    pub matrices: [Layout; 3],
    /// The result's rows and columns, and bounds on them.
    pub size: [Reg; 2],
    pub most: [i64; 2],
    pub k: i64,
}

/// The strip of a `Fetch` or a `Send` is a *queue*: its halves take turns, so that copies overlap with other work.
/// A `count` is an `I32`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Takes the next half, and fills it from an argument.
    Fetch {
        to: Strip,
        from: Address,
        count: Reg,
    },
    /// Gives back the half that was fetched.
    Release(Strip),
    /// Takes the next half, for a `Send` in the same block of statements.
    Acquire(Strip),
    /// Copies the half to an argument, and gives it back.
    Send {
        from: Strip,
        to: Address,
        count: Reg,
    },
    Apply {
        operation: Operation,
        to: Strip,
        from: Vec<Operand>,
        count: Reg,
    },
    Multiply(Box<Gemm>),
}

impl Call {
    pub fn registers_mut(&mut self) -> Vec<&mut Reg> {
        match self {
            Self::Fetch { from: address, count, .. } | Self::Send { to: address, count, .. } => {
                vec![&mut address.offset, count]
            }
            Self::Release(_) | Self::Acquire(_) => Vec::new(),
            Self::Apply { from, count, .. } => {
                let scalars =
                    from.iter_mut().filter_map(|from| if let Operand::Scalar(reg) = from { Some(reg) } else { None });
                scalars.chain([count]).collect()
            }
            Self::Multiply(gemm) => {
                let starts = gemm.matrices.iter_mut().map(|matrix| &mut matrix.start.offset);
                starts.chain(&mut gemm.size).collect()
            }
        }
    }

    pub fn strips_mut(&mut self) -> Vec<&mut Strip> {
        match self {
            Self::Fetch { to: strip, .. }
            | Self::Send { from: strip, .. }
            | Self::Release(strip)
            | Self::Acquire(strip) => {
                vec![strip]
            }
            Self::Apply { to, from, .. } => {
                let strips = from
                    .iter_mut()
                    .filter_map(|from| if let Operand::Strip(strip) = from { Some(strip) } else { None });
                strips.chain([to]).collect()
            }
            Self::Multiply(_) => Vec::new(),
        }
    }
}
