//! Tensor constants.

use std::hash::{Hash, Hasher};

use bytes::Bytes;

use crate::TensorType;
use crate::scalar::Scalar;

/// Dense, row-major, little-endian elements. Cloning shares the bytes.
#[derive(Clone, Debug, Eq)]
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

    /// The number of the weight, and the strides that it is read with, unless it is taken as it is.
    pub fn as_placeholder(&self) -> Option<(usize, Vec<i64>)> {
        let (number, strides) = self.data.split_first_chunk().filter(|_| (self.data.len() as i64) < self.ty.bytes())?;
        Some((usize::from_le_bytes(*number), strides.as_chunks().0.iter().map(|&s| i64::from_le_bytes(s)).collect()))
    }

    /// A weight's elements in another order, with `strides` counted in elements. A placeholder only notes them, and
    /// must not have any yet.
    pub fn strided(&self, dims: &[i64], strides: &[i64]) -> Self {
        fn copy<const N: usize>(from: &[[u8; N]], dims: &[i64], strides: &[i64], to: &mut Vec<[u8; N]>) {
            match dims {
                [] => to.push(from[0]),
                [count] => to.extend(from.iter().step_by(strides[0] as usize).take(*count as usize)),
                _ => {
                    (0..dims[0]).for_each(|at| copy(&from[(at * strides[0]) as usize..], &dims[1..], &strides[1..], to))
                }
            }
        }
        fn copied<const N: usize>(from: &[u8], dims: &[i64], strides: &[i64]) -> Vec<u8> {
            let mut to = Vec::with_capacity(from.len() / N);
            copy::<N>(from.as_chunks().0, dims, strides, &mut to);
            to.into_flattened()
        }
        let data = match (self.as_placeholder(), self.ty.dtype.bytes()) {
            (Some(_), _) => self.data.iter().copied().chain(strides.iter().flat_map(|s| s.to_le_bytes())).collect(),
            (None, 1) => copied::<1>(&self.data, dims, strides),
            (None, 2) => copied::<2>(&self.data, dims, strides),
            (None, 4) => copied::<4>(&self.data, dims, strides),
            (None, _) => copied::<8>(&self.data, dims, strides),
        };
        Self { ty: TensorType::new(self.ty.dtype, dims), data: data.into() }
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

/// Specialisations share their weights, which are then not read.
impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (std::ptr::eq(&*self.data, &*other.data) || self.data == other.data)
    }
}

/// Hashes a prefix only, so that a pass never reads a whole weight matrix to look it up.
impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.data[..self.data.len().min(256)].hash(state);
    }
}
