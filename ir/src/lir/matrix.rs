//! Statements that feed and drive matrix units. All but `Mfma` need warps of 32 threads, in warpgroups of four.
//!
//! A warp's matrix of 16 rows is spread over its threads as *pairs* of neighbours in a row: pair `p` of thread `t` is
//! in row `t / 4 + 8 * (p % 2)`, and starts at column `2 * (t % 4) + 8 * (p / 2)`.

use super::pipeline::Pipeline;
use super::{Address, Memory, Reg, Var};
use crate::DType;

/// The rows of a warp's matrix, and an instruction's step along K.
pub const WARP_ROWS: i64 = 16;
/// The warps that multiply together.
pub const WARPGROUP_WARPS: i64 = 4;
/// The columns of a panel of a [`Tile`].
pub const PANEL: i64 = 64;
/// The elements of 16 bytes, which stay together in a [`Tile`].
pub const CHUNK: i64 = 8;

/// A matrix of 16-bit floats in shared memory, which starts at a multiple of 1024 bytes of the block's allocation.
///
/// It is a sequence of row-major panels, and within a panel chunk `c` of row `r` is in place `c ^ r % 8`, so that
/// neither rows nor columns meet in a bank. For `wgmma`, a tile may start at any row, and its panels may overlap. `r` then
/// counts through all panels, from the last multiple of 1024 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub memory: Memory,
    /// An `I32`, in elements: the start of the first row that is used, in the first panel.
    pub offset: Reg,
    /// The rows of a panel.
    pub rows: i64,
    /// The first column that is used, a multiple of 16. It is zero unless K runs along the rows.
    pub column: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Left {
    /// The warp's own matrix, with each pair in a `U32`.
    Pairs(Vec<Reg>),
    /// The warps of a warpgroup take 16 rows each, in order.
    Shared(Tile),
    /// The same, from a panel that has a column for each of their rows.
    Transposed(Tile),
}

/// `accumulators = left * right`, or `accumulators += left * right`, for each warp.
#[derive(Clone, Debug, PartialEq)]
pub struct Mma {
    /// Left and right, which may differ only as two floats of 8 bits. For `F32` each pair of places holds one element, of
    /// which only the digits of TF32 count. For a type of 8 bits each place holds two. Sizes and offsets still count
    /// places, and both tiles must then have K along their rows.
    pub dtypes: [DType; 2],
    /// An `F32`, or for integers an `I32`, for each element of each pair: half as many as the result has columns.
    pub accumulators: Vec<Var>,
    pub accumulate: bool,
    pub left: Left,
    /// The same for all warps of a warpgroup.
    pub right: Tile,
    /// The tile has a row for each column of the result. Otherwise the result is whole panels wide.
    pub transposed: bool,
    pub k: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Matrix {
    /// Starts to copy 4 or 16 aligned bytes from an argument to shared memory. Offsets count elements of `dtype`.
    /// Where the mask of `from` is false, zeros are copied; `to` has none.
    Copy {
        from: Address,
        to: Address,
        dtype: DType,
        bytes: i64,
    },
    /// Closes a batch of the copies that this thread has started.
    CommitCopies,
    /// Waits until no more than this many of the thread's latest batches are unfinished.
    AwaitCopies(u32),
    /// A `Barrier` that whole warps may reach at different statements.
    Rendezvous,
    /// Starts matrix multiplications. The whole warpgroup takes part.
    Multiply(Vec<Mma>),
    /// Waits for all multiplications, and names their accumulators. Until then only further multiplications may touch
    /// those.
    AwaitMma(Vec<Var>),
    /// Waits until no `Multiply` but the latest is reading its tiles.
    AwaitEarlierMma,
    /// One instruction of one warp, on registers, which needs no other statement: adds the product of a matrix of 16 rows and
    /// one of 8 columns to two pairs of accumulators. `left` is four pairs, and `right` the two pairs of the transposed operand's
    /// eight rows. Each is a `U32`, which holds elements as in an [`Mma`].
    WarpMma {
        dtype: DType,
        left: [Reg; 4],
        right: [Reg; 2],
        accumulators: [Var; 4],
    },
    /// AMD's MFMA, for warps of 64 threads, which needs no other statement: adds a product of 16 by 16 by 16 to the
    /// accumulators. Thread `t` has elements `4 * (t / 16)` and the next three of the left operand's row `t % 16`, and
    /// of that column of the right operand and of the accumulators.
    Mfma {
        dtype: DType,
        operands: [[Reg; 4]; 2],
        accumulators: [Var; 4],
    },
    Pipeline(Pipeline),
}

impl Tile {
    /// Where an element is, given the value of `offset`.
    pub fn position(&self, offset: i64, row: i64, column: i64) -> i64 {
        let column = self.column + column;
        let row = offset / PANEL + column / PANEL * self.rows + row;
        row * PANEL + ((column % PANEL / CHUNK) ^ (row % 8)) * CHUNK + column % CHUNK
    }
}

impl Matrix {
    /// The same statement on other registers and variables.
    pub fn renamed(&self, mut reg: impl FnMut(Reg) -> Reg, mut var: impl FnMut(Var) -> Var) -> Self {
        let mut renamed = self.clone();
        let mut reg = |old: &mut Reg| *old = reg(*old);
        let mut var = |old: &mut Var| *old = var(*old);
        match &mut renamed {
            Self::Copy { from, to, .. } => {
                [&mut from.offset, &mut to.offset].into_iter().chain(&mut from.mask).for_each(reg)
            }
            Self::Multiply(products) => {
                for product in products {
                    match &mut product.left {
                        Left::Pairs(pairs) => pairs.iter_mut().for_each(&mut reg),
                        Left::Shared(tile) | Left::Transposed(tile) => reg(&mut tile.offset),
                    }
                    reg(&mut product.right.offset);
                    product.accumulators.iter_mut().for_each(&mut var);
                }
            }
            Self::WarpMma { left, right, accumulators, .. } => {
                left.iter_mut().chain(right).for_each(reg);
                accumulators.iter_mut().for_each(var);
            }
            Self::Mfma { operands, accumulators, .. } => {
                operands.as_flattened_mut().iter_mut().for_each(reg);
                accumulators.iter_mut().for_each(var);
            }
            Self::AwaitMma(accumulators) => accumulators.iter_mut().for_each(var),
            Self::Pipeline(statement) => statement.registers_mut().into_iter().for_each(reg),
            Self::CommitCopies | Self::AwaitCopies(_) | Self::Rendezvous | Self::AwaitEarlierMma => {}
        }
        renamed
    }

    /// The registers and the variables that the statement uses.
    pub fn operands(&self) -> (Vec<Reg>, Vec<Var>) {
        fn note<T: Copy>(seen: &mut Vec<T>, item: T) -> T {
            seen.push(item);
            item
        }
        let (mut regs, mut vars) = (Vec::new(), Vec::new());
        self.renamed(|reg| note(&mut regs, reg), |var| note(&mut vars, var));
        (regs, vars)
    }
}
