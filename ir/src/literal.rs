//! Tensor constants.

use std::hash::{Hash, Hasher};

use bytes::Bytes;

use crate::TensorType;
use crate::scalar::Scalar;

/// Dense, row-major, little-endian elements. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal {
    pub ty: TensorType,
    pub data: Bytes,
}

impl Literal {
    /// The most elements that constant folding reads or makes.
    pub const MAX_FOLDED: i64 = 256;

    /// Whether this is too large to fold. No pass reads a weight's elements, so it may be a [`Self::placeholder`].
    pub fn is_weight(&self) -> bool {
        self.ty.elements() > Self::MAX_FOLDED
    }

    /// Stands for weight `number` while the passes run, so that their result serves any weights.
    pub fn placeholder(ty: TensorType, number: usize) -> Self {
        Self { ty, data: Bytes::copy_from_slice(&number.to_le_bytes()) }
    }

    pub fn as_placeholder(&self) -> Option<usize> {
        self.data[..].try_into().ok().filter(|_| self.is_weight()).map(usize::from_le_bytes)
    }

    pub fn from_scalars(ty: TensorType, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let size = ty.dtype.bytes() as usize;
        let mut data = Vec::with_capacity(ty.bytes() as usize);
        for element in elements {
            data.extend_from_slice(&element.bits().to_le_bytes()[..size]);
        }
        Self { ty, data: data.into() }
    }

    /// The element at a row-major position.
    pub fn get(&self, position: i64) -> Scalar {
        let size = self.ty.dtype.bytes() as usize;
        Scalar::from_bytes(self.ty.dtype, &self.data[position as usize * size..][..size])
    }

    pub fn iter(&self) -> impl Iterator<Item = Scalar> + '_ {
        (0..self.ty.elements()).map(|position| self.get(position))
    }
}

/// Hashes a prefix only, so that a pass never reads a whole weight matrix to look it up.
impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.data[..self.data.len().min(256)].hash(state);
    }
}
