//! What GEMMs and attention on tensor cores share: ring buffers of tiles in shared memory, and matrices in registers.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::matrix::{CHUNK, Matrix, PANEL, Tile, WARP_ROWS, WARPGROUP_WARPS};
use xlac_ir::lir::{Address, Builder, Inst, Intrinsic, Reg, Shuffle, Stmt, Type, Var};

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Indexing, Place, variable};

pub const WARP: i64 = 32;
pub const WARPGROUP_THREADS: i64 = WARPGROUP_WARPS * WARP;
pub const WARPGROUP_ROWS: i64 = WARPGROUP_WARPS * WARP_ROWS;
/// The threads that share a row of a warp's matrix.
pub const QUAD: i64 = 4;

/// A ring buffer of `slots` tiles or runs of elements, which the steps of a loop take in turn.
#[derive(Clone, Copy)]
pub struct Ring {
    pub place: Place,
    pub slots: i64,
    /// The rows of a tile, or the elements of a run.
    pub count: i64,
}

impl Ring {
    pub fn start(&self, step: &Expr) -> Expr {
        step.modulo(self.slots) * (self.place.elements / self.slots)
    }

    /// The tile of a `step`, from row `first` on. Rows are counted through all panels.
    pub fn tile(&self, b: &mut Builder, step: &Expr, first: Expr) -> Tile {
        let offset = b.index(&(self.start(step) + first * PANEL + self.place.start));
        Tile { memory: self.place.memory, offset, rows: self.count, column: 0 }
    }

    /// Where a `chunk` of a panel's `row` is, within a slot.
    pub fn chunk(&self, b: &mut Builder, panel: Expr, row: &Expr, chunk: &Expr) -> Expr {
        let (chunk, twist) = (b.index(chunk), b.index(&row.modulo(8)));
        (row.clone() + panel * self.count) * PANEL + variable(b.xor(chunk, twist), PANEL / CHUNK) * CHUNK
    }

    pub fn copy(&self, b: &mut Builder, from: Address, to: &Expr, bytes: i64) {
        let to = self.place.address(b, to, 1);
        let dtype = DType::unsigned(8 * self.place.dtype.bytes() as u32).expect("elements are of whole bytes");
        b.stmt(Stmt::Matrix(Matrix::Copy { from, to, dtype, bytes }));
    }
}

/// The thread's warpgroup. The shuffle shows an assembler that the whole warp has one value.
pub fn warpgroup(b: &mut Builder) -> Expr {
    let threads = i64::from(b.program.threads);
    let warpgroup = variable(b.thread_id(), threads).floor_div(WARPGROUP_THREADS);
    let warpgroup = b.index(&warpgroup);
    variable(b.shuffled(Shuffle::From, warpgroup, 0), ceil_div(threads, WARPGROUP_THREADS))
}

/// Whether a `condition` holds for any thread of the warp.
pub fn any_in_warp(b: &mut Builder, condition: Reg) -> Reg {
    let ballot = b.inst(Inst::Ballot(condition), Type::scalar(DType::U32));
    b.unequal(ballot, 0)
}

/// The row and first column, in the block's matrix, of the thread's pair of this `number`.
pub fn pair_position(b: &mut Builder, number: i64) -> (Expr, Expr) {
    let thread = variable(b.thread_id(), b.program.threads.into());
    let row = thread.floor_div(WARP) * WARP_ROWS + thread.modulo(WARP).floor_div(QUAD) + number % 2 * 8;
    (row, thread.modulo(QUAD) * 2 + number / 2 * CHUNK)
}

/// Variables that start undefined.
pub fn variables(b: &mut Builder, dtype: DType, count: i64) -> Vec<Var> {
    let first = b.program.vars.len();
    b.program.vars.extend((0..count).map(|_| Type::scalar(dtype)));
    (first..b.program.vars.len()).map(Var::new).collect()
}

/// Pair `number` of a matrix, as a vector.
pub fn pair(b: &mut Builder, matrix: &[Var], number: usize) -> Reg {
    let elements = [b.get(matrix[2 * number]), b.get(matrix[2 * number + 1])];
    b.pack(&elements)
}

/// Byte `number` of a `U32`, as an integer of `dtype`. Legalisation converts such a bit field to a float where it lies.
pub fn integer_in_word(b: &mut Builder, word: Reg, dtype: DType, number: i64) -> Reg {
    let shifted = b.shift_right(word, 8 * number);
    b.convert(shifted, dtype)
}

/// An `F32` that the tensor cores read as rounded to TF32. They drop the digits that it lacks, so half of its last place
/// is added first.
pub fn rounded_to_tf32(b: &mut Builder, value: Reg) -> Reg {
    let (bits, is_number) = (b.bitcast(value, DType::U32), b.equal(value, value));
    let bits = b.add(bits, 1 << 12);
    let rounded = b.bitcast(bits, DType::F32);
    b.select(is_number, rounded, value)
}

/// Two `F32` lanes of a vector from `first` on, rounded to `dtype`, in one word.
pub fn rounded_pair(b: &mut Builder, vector: Reg, first: u32, dtype: DType) -> Reg {
    let halves = [b.extract(vector, first), b.extract(vector, first + 1)];
    rounded_word(b, &halves, dtype)
}

/// The same of two scalars.
pub fn rounded_word(b: &mut Builder, halves: &[Reg], dtype: DType) -> Reg {
    b.inst(Inst::Intrinsic(Intrinsic::Pair(dtype), halves.into()), Type::scalar(DType::U32))
}
