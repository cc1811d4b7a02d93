//! Lists of dimensions, as ops have them in their attributes.

use super::{Attributes, Op};
use crate::diagnostics::Diagnostic;

/// Dimension numbers, which verification has found to be in range.
pub fn dimensions(numbers: Vec<i64>) -> Vec<usize> {
    numbers.into_iter().map(|number| number as usize).collect()
}

/// The dimensions below `rank` that are not `taken`.
pub fn other_dimensions(rank: usize, taken: &[usize]) -> Vec<usize> {
    (0..rank).filter(|dim| !taken.contains(dim)).collect()
}

/// The dimension numbers that gather and scatter have in common. The *domain* is a gather's result or a scatter's
/// updates, and the *operand* is what is indexed.
pub struct DimensionNumbers {
    /// The dimensions of the domain that run along a window.
    pub window: Vec<usize>,
    /// The dimensions of the operand along which a window has one element, and the domain no dimension.
    pub collapsed: Vec<usize>,
    pub operand_batching: Vec<usize>,
    pub index_batching: Vec<usize>,
    /// The dimension of the operand that each entry of an index vector starts.
    pub started: Vec<usize>,
    pub index_vector: usize,
}

pub const GATHER: [&str; 6] = [
    "dimension_numbers",
    "offset_dims",
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
    "start_index_map",
];
pub const SCATTER: [&str; 6] = [
    "scatter_dimension_numbers",
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
];

impl DimensionNumbers {
    pub fn read(op: Op, names: [&str; 6]) -> Result<Self, Diagnostic> {
        let fields = op.fields(names[0])?;
        let list = |place: usize| fields.ints_or_empty(names[place]).map(dimensions);
        Ok(Self {
            window: list(1)?,
            collapsed: list(2)?,
            operand_batching: list(3)?,
            index_batching: list(4)?,
            started: list(5)?,
            index_vector: fields.int_or("index_vector_dim", 0)? as usize,
        })
    }
}
