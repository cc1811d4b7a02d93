//! A matrix in shared memory, as the copy engine writes it and the tensor cores read it.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::lir::pipeline::SWIZZLED_BYTES;
use xlac_ir::lir::{Builder, Memory};

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Indexing, Place, variable};

/// What stays together in a swizzled row, and what the copy engine's addresses are multiples of.
pub const CHUNK_BYTES: i64 = 16;
/// The rows after which the swizzle repeats.
pub const PERIOD: i64 = 8;

/// Short rows simply follow each other. Longer ones are cut into swizzled panels.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub dtype: DType,
    pub rows: i64,
    pub columns: i64,
}

impl Layout {
    /// The columns of a panel.
    pub fn panel(&self) -> i64 {
        self.columns.min(SWIZZLED_BYTES / self.dtype.bytes())
    }

    pub fn panels(&self) -> i64 {
        self.columns / self.panel()
    }

    /// From one panel to the next.
    pub fn panel_bytes(&self) -> i64 {
        let period = PERIOD * SWIZZLED_BYTES;
        ceil_div(self.rows * self.panel() * self.dtype.bytes(), period) * period
    }

    pub fn bytes(&self) -> i64 {
        self.panels() * self.panel_bytes()
    }

    /// All of `memory`, in elements of this matrix.
    pub fn place(&self, b: &Builder, memory: Memory) -> Place {
        let Memory::Shared(array) = memory else { unreachable!("tiles are in shared memory") };
        let (dtype, elements) = (self.dtype, b.program.shared[array as usize] / self.dtype.bytes());
        Place::new(memory, dtype, elements)
    }

    /// Where an element is, for a matrix that starts at byte `start`.
    pub fn position(&self, b: &mut Builder, start: &Expr, row: &Expr, column: &Expr) -> Expr {
        let (size, panel) = (self.dtype.bytes(), self.panel());
        let first =
            (start.clone() + column.floor_div(panel) * self.panel_bytes()).floor_div(size) + row.clone() * panel;
        if panel * size < SWIZZLED_BYTES {
            return first + column.clone();
        }
        let chunk = CHUNK_BYTES / size;
        let (number, twist) = (b.index(&column.modulo(panel).floor_div(chunk)), b.index(&row.modulo(PERIOD)));
        first + variable(b.xor(number, twist), PERIOD) * chunk + column.modulo(chunk)
    }
}
