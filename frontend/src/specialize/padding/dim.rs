//! Where the elements of a dimension lie within its capacity.

use super::size::Size;
use crate::module::ValueId;

/// The first `size` of `capacity` places hold elements, and the rest is padding.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub size: Size,
    pub capacity: i64,
}

/// A dimension, as row-major factors. Most have one. A reshape that merges dynamic dimensions keeps a factor for each,
/// with the padding between the elements, so that it moves nothing and a later reshape can split them again.
#[derive(Clone, Debug, PartialEq)]
pub struct Dim(Vec<Factor>);

impl Factor {
    pub fn is_static(&self) -> bool {
        self.size.as_constant() == Some(self.capacity)
    }
}

impl Dim {
    pub fn fixed(size: i64) -> Self {
        Self::with_capacity(size.into(), size)
    }

    /// With room for the greatest value of `size`.
    pub fn new(size: Size) -> Self {
        let capacity = size.greatest().max(0);
        Self::with_capacity(size, capacity)
    }

    pub fn with_capacity(size: Size, capacity: i64) -> Self {
        Self(vec![Factor { size, capacity }])
    }

    /// A static factor joins the one before it, so that equal layouts compare equal.
    pub fn merged(factors: impl IntoIterator<Item = Factor>) -> Self {
        let mut merged: Vec<Factor> = Vec::new();
        for factor in factors.into_iter().filter(|factor| !(factor.is_static() && factor.capacity == 1)) {
            match merged.last_mut() {
                _ if factor.capacity == 0 => return Self::fixed(0),
                Some(last) if factor.is_static() => {
                    (last.size, last.capacity) =
                        (&last.size * &factor.size, last.capacity.saturating_mul(factor.capacity));
                }
                _ => merged.push(factor),
            }
        }
        if merged.is_empty() { Self::fixed(1) } else { Self(merged) }
    }

    pub fn flattened(dims: &[Self]) -> Self {
        Self::merged(dims.iter().flat_map(|dim| dim.0.clone()))
    }

    pub fn factors(&self) -> &[Factor] {
        &self.0
    }

    pub fn size(&self) -> Size {
        self.0[1..].iter().fold(self.0[0].size.clone(), |product, factor| &product * &factor.size)
    }

    pub fn capacity(&self) -> i64 {
        self.0.iter().fold(1, |product, factor| product.saturating_mul(factor.capacity))
    }

    pub fn is_static(&self) -> bool {
        self.0.iter().all(Factor::is_static)
    }

    /// Whether all the padding comes after the elements.
    pub fn is_compact(&self) -> bool {
        self.0.len() == 1
    }

    pub fn compacted(&self) -> Self {
        Self::with_capacity(self.size(), self.capacity())
    }
}

/// A value of the static module, with the dynamic shape that it stands for.
#[derive(Clone, Debug)]
pub struct Padded {
    pub id: ValueId,
    pub dims: Vec<Dim>,
}

impl Padded {
    pub fn shape(&self) -> Vec<i64> {
        capacities(&self.dims)
    }

    pub fn size(&self, axis: usize) -> Size {
        self.dims[axis].size()
    }

    /// Another value of the same shape.
    pub fn like(&self, id: ValueId) -> Self {
        Self { id, dims: self.dims.clone() }
    }

    /// Another value, which differs along `axis`.
    pub fn along(&self, id: ValueId, axis: usize, dim: Dim) -> Self {
        let mut dims = self.dims.clone();
        dims[axis] = dim;
        Self { id, dims }
    }
}

pub fn capacities(dims: &[Dim]) -> Vec<i64> {
    dims.iter().map(Dim::capacity).collect()
}
