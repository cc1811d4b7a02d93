//! Moves elements between layouts, masks padding, and reshapes.

use std::collections::VecDeque;

use super::dim::{Dim, Factor, Padded, capacities};
use super::size::{Size, gcd};
use super::{Padder, Result};
use crate::module::ValueId;

impl Padder<'_, '_> {
    /// `x` with the layout `to` along `axis`, which has the same size.
    pub fn relayout(&mut self, x: &Padded, axis: usize, to: &Dim) -> Result<Padded> {
        let from = &x.dims[axis];
        let id = if from.factors().iter().map(|f| f.capacity).eq(to.factors().iter().map(|f| f.capacity))
            && from.factors()[1..] == to.factors()[1..]
        {
            x.id
        } else if from.is_compact() && to.is_compact() || from.capacity() == 0 || to.capacity() == 0 {
            self.resize(x.id, axis, to.capacity())?
        } else {
            // Elements that are adjacent in both layouts move as rows.
            let lasts = [from, to].map(|dim| &dim.factors()[dim.factors().len() - 1]);
            let row = lasts.iter().fold(0, |row, last| gcd(gcd(row, last.capacity), last.size.content()));
            let [from_rows, to_rows] = [from, to].map(|dim| in_rows(dim, row));
            let mut shape = x.shape();
            shape.splice(axis..=axis, [from.capacity() / row, row]);
            let (rows, index) = (self.reshape_static(x.id, &shape)?, self.positions(&from_rows, &to_rows)?);
            let moved = self.take(rows, axis, index)?;
            shape.splice(axis..=axis + 1, [to.capacity()]);
            self.reshape_static(moved, &shape)?
        };
        Ok(x.along(id, axis, to.clone()))
    }

    /// For each place of the layout `to`, the place of its element in the layout `from`.
    fn positions(&mut self, from: &[Factor], to: &[Factor]) -> Result<ValueId> {
        let capacities = |factors: &[Factor]| Vec::from_iter(factors.iter().map(|factor| Size::from(factor.capacity)));
        let sizes = |factors: &[Factor]| Vec::from_iter(factors.iter().map(|factor| factor.size.clone()));
        let place = self.iota(to.iter().map(|factor| factor.capacity).product())?;
        let is_long = from.iter().map(|factor| factor.capacity).product::<i64>() >= 1 << 30;
        let place = if is_long { self.convert(place, crate::module::Scalar::I64)? } else { place };
        let number = self.change_radix(place, &capacities(to), &sizes(to))?;
        self.change_radix(number, &sizes(from), &capacities(from))
    }

    /// The digits of `number` in a mixed radix, most significant first.
    fn digits(&mut self, mut number: ValueId, radix: &[Size]) -> Result<Vec<ValueId>> {
        let mut digits = Vec::new();
        for base in radix[1..].iter().rev() {
            digits.push(self.with_size("remainder", number, base)?);
            number = self.with_size("divide", number, base)?;
        }
        Ok([number].into_iter().chain(digits.into_iter().rev()).collect())
    }

    fn change_radix(&mut self, number: ValueId, from: &[Size], to: &[Size]) -> Result<ValueId> {
        let digits = self.digits(number, from)?;
        digits.iter().zip(to).skip(1).try_fold(digits[0], |number, (&digit, base)| {
            let shifted = self.with_size("multiply", number, base)?;
            self.binary("add", shifted, digit)
        })
    }

    /// As `relayout`, with a check at run time if the sizes could differ.
    pub fn conform_along(&mut self, x: &Padded, axis: usize, to: &Dim) -> Result<Padded> {
        if x.dims[axis] == *to {
            return Ok(x.clone());
        }
        let sizes = [x.size(axis), to.size()];
        self.require(sizes[0].equals(&sizes[1]), "needs the sizes {0} and {1} to be equal", &sizes)?;
        self.relayout(x, axis, to)
    }

    pub fn conform(&mut self, x: &Padded, dims: &[Dim]) -> Result<Padded> {
        dims.iter().enumerate().try_fold(x.clone(), |x, (axis, dim)| self.conform_along(&x, axis, dim))
    }

    /// `x` with its padding along `axis` after its elements, which ops that count positions need.
    pub fn compact(&mut self, x: &Padded, axis: usize) -> Result<Padded> {
        self.relayout(x, axis, &x.dims[axis].compacted())
    }

    /// Gives the dimensions that `places` name, as pairs of a tensor and an axis, one layout.
    pub fn unify(&mut self, x: &mut [Padded], places: &[(usize, usize)]) -> Result<Dim> {
        let dims = places.iter().rev().map(|&(tensor, axis)| &x[tensor].dims[axis]);
        let best = dims.max_by_key(|dim| (dim.is_static(), dim.factors().len())).cloned().unwrap_or(Dim::fixed(1));
        for &(tensor, axis) in places {
            x[tensor] = self.conform_along(&x[tensor], axis, &best)?;
        }
        Ok(best)
    }

    /// Unifies each of `axes` over all of `x`.
    pub fn unify_all(&mut self, x: &mut [Padded], axes: impl IntoIterator<Item = usize>) -> Result<Vec<Dim>> {
        let tensors = Vec::from_iter((0..x.len()).filter(|&tensor| !x[tensor].dims.is_empty()));
        axes.into_iter().map(|axis| self.unify(x, &Vec::from_iter(tensors.iter().map(|&at| (at, axis))))).collect()
    }

    /// Whether each place of a tensor holds an element, as far as `axes` go. Nothing if those have no padding.
    pub fn validity(&mut self, dims: &[Dim], axes: &[usize]) -> Result<Option<ValueId>> {
        let mut valid = None;
        for &axis in axes.iter().filter(|&&axis| !dims[axis].is_static()) {
            let (factors, place) = (dims[axis].factors(), self.iota(dims[axis].capacity())?);
            let radix = Vec::from_iter(factors.iter().map(|factor| factor.capacity.into()));
            for (digit, factor) in self.digits(place, &radix)?.into_iter().zip(factors) {
                let inside = self.with_size("LT", digit, &factor.size)?;
                let inside = self.broadcast(inside, &capacities(dims), &[axis])?;
                valid = self.and(valid, inside)?;
            }
        }
        Ok(valid)
    }

    /// `x` with the scalar `fill` in its padding along `axes`.
    pub fn mask(&mut self, x: &Padded, axes: &[usize], fill: ValueId) -> Result<Padded> {
        let Some(valid) = self.validity(&x.dims, axes)? else { return Ok(x.clone()) };
        Ok(x.like(self.select(valid, x.id, fill)?))
    }

    pub fn mask_with(&mut self, x: &Padded, axes: &[usize], number: f32) -> Result<Padded> {
        if axes.iter().all(|&axis| x.dims[axis].is_static()) {
            return Ok(x.clone());
        }
        let fill = self.number(number, x.id)?;
        self.mask(x, axes, fill)
    }

    /// The same elements with other sizes. It moves none if the new dimensions can be made of the old one's factors.
    pub fn reshape(&mut self, x: &Padded, sizes: &[Size]) -> Result<Padded> {
        let dims = regroup(&x.dims, sizes).unwrap_or_else(|| sizes.iter().cloned().map(Dim::new).collect());
        let (old, new) = (Dim::flattened(&x.dims).size(), Dim::flattened(&dims).size());
        self.require(old.equals(&new), "cannot turn {0} elements into {1}", &[old, new])?;
        self.reshape_to(x, dims)
    }

    pub fn reshape_to(&mut self, x: &Padded, dims: Vec<Dim>) -> Result<Padded> {
        // Static dimensions that stay at the front need no index.
        let kept = x.dims.iter().zip(&dims).take_while(|(old, new)| old == new && old.is_static()).count();
        let flat = [&x.dims[..kept], &[Dim::flattened(&x.dims[kept..])]].concat();
        let to = Dim::flattened(&dims[kept..]);
        let mut id = x.id;
        if flat[kept] != to {
            let flat = Padded { id: self.reshape_static(x.id, &capacities(&flat))?, dims: flat };
            id = self.relayout(&flat, kept, &to)?.id;
        }
        Ok(Padded { id: self.reshape_static(id, &capacities(&dims))?, dims })
    }
}

/// The factors of `dim`, counted in rows of `row` elements.
fn in_rows(dim: &Dim, row: i64) -> Vec<Factor> {
    let mut factors = dim.factors().to_vec();
    let last = factors.len() - 1;
    factors[last] = Factor { size: factors[last].size.divide(&row.into()), capacity: factors[last].capacity / row };
    factors
}

/// Deals the factors of `dims` out to dimensions of `sizes`, splitting off static parts where that helps.
fn regroup(dims: &[Dim], sizes: &[Size]) -> Option<Vec<Dim>> {
    let mut factors = VecDeque::from(Dim::flattened(dims).factors().to_vec());
    let mut deal = |size: &Size| {
        let (mut wanted, mut own) = (size.clone(), Vec::new());
        while wanted.as_constant() != Some(1) {
            let factor = factors.pop_front()?;
            if let Some(rest) = wanted.exact_quotient(&factor.size) {
                wanted = rest;
                own.push(factor);
                continue;
            }
            let inner = factor.size.exact_quotient(&wanted)?.as_constant().filter(|&inner| inner > 0)?;
            (factor.capacity % inner == 0).then_some(())?;
            own.push(Factor { size: std::mem::replace(&mut wanted, 1.into()), capacity: factor.capacity / inner });
            factors.push_front(Factor { size: inner.into(), capacity: inner });
        }
        Some(Dim::merged(own))
    };
    sizes.iter().map(&mut deal).collect()
}
