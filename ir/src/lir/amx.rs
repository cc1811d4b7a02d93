//! The statement that drives Intel's Advanced Matrix Extensions.
//!
//! Operands are matrices of 32-bit *words*, each of which holds the narrow elements of neighbouring places along K.

use std::fmt;

use super::{Memory, Reg};
use crate::DType;

/// A tile register has so many rows of so many words.
pub const TILE: i64 = 16;

/// A row-major matrix of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words {
    pub memory: Memory,
    pub offset: Reg,
    /// From one row to the next.
    pub pitch: i64,
}

/// `result = left * right`, or `result += left * right`. Subnormal floats count as zero.
#[derive(Clone, Debug, PartialEq)]
pub struct TileProduct {
    /// Of the operands' elements: `BF16` is summed in `F32`, and `I8` and `U8` in 32 bits.
    pub dtype: DType,
    /// The rows and the columns of the result: one or two tiles each.
    pub size: [i64; 2],
    /// The columns of `left` and the rows of `right`: whole tiles.
    pub steps: i64,
    pub left: Words,
    pub right: Words,
    pub result: Words,
    /// A `Bool`.
    pub accumulate: Reg,
}

impl TileProduct {
    pub fn operands(&self) -> [Reg; 4] {
        [self.left.offset, self.right.offset, self.result.offset, self.accumulate]
    }

    /// The same statement on other registers.
    pub fn renamed(&self, mut new: impl FnMut(Reg) -> Reg) -> Self {
        let [left, right, result] =
            [self.left, self.right, self.result].map(|words| Words { offset: new(words.offset), ..words });
        Self { left, right, result, accumulate: new(self.accumulate), ..*self }
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] pitch {}", self.memory, self.offset, self.pitch)
    }
}

impl fmt::Display for TileProduct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, size: [rows, columns], steps, left, right, result, accumulate } = self;
        write!(f, "amx.{dtype} {rows}x{columns}x{steps} {left}, {right} to {result}, adding if {accumulate}")
    }
}
