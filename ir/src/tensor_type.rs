//! Static shapes.

use std::fmt;

use smallvec::SmallVec;

use crate::DType;

pub type Dims = SmallVec<[i64; 4]>;

/// A tensor in memory is dense and row-major; any other layout is a view of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub dims: Dims,
}

impl TensorType {
    pub fn new(dtype: DType, dims: &[i64]) -> Self {
        Self { dtype, dims: dims.into() }
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn elements(&self) -> i64 {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> i64 {
        self.elements() * self.dtype.bytes()
    }

    pub fn with_extent(&self, dim: usize, extent: i64) -> Self {
        let mut ty = self.clone();
        ty.dims[dim] = extent;
        ty
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, dims: self.dims.clone() }
    }
}

pub fn row_major_strides(dims: &[i64]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    for dim in (1..dims.len()).rev() {
        strides[dim - 1] = strides[dim] * dims[dim].max(1);
    }
    strides
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, crate::commas(&self.dims))
    }
}
