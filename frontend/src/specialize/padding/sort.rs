//! Sorts and top-k, in which padding goes last.

use super::dim::{Dim, Padded, capacities};
use super::size::Size;
use super::{Padder, Result};
use crate::module::{Attr, Attributes, Kind, Scalar, ValueId};
use crate::specialize::NewOp;

impl Padder<'_, '_> {
    pub fn sort(&mut self, mut x: Vec<Padded>) -> Result<Vec<Padded>> {
        let (rank, comparator) = (x[0].dims.len(), self.op.region(0));
        let axis = self.op.int_or("dimension", -1)?.rem_euclid(rank as i64) as usize;
        self.unify_all(&mut x, 0..rank)?;
        self.sort_by(x, axis, |padder, pairs| Ok(padder.inline(comparator, pairs)?[0].id))
    }

    /// A stable sort. `less` gets the left and the right element of each of `x` in turn.
    fn sort_by(
        &mut self,
        mut x: Vec<Padded>,
        axis: usize,
        less: impl FnOnce(&mut Self, &[Padded]) -> Result<ValueId>,
    ) -> Result<Vec<Padded>> {
        let (count, mut dims) = (x.len(), x[0].dims.clone());
        let valid = self.validity(&dims, &[axis])?;
        x.extend(valid.map(|valid| Padded { id: valid, dims: dims.clone() }));
        let (mut scalars, mut types) = (Vec::new(), Vec::new());
        for operand in &x {
            let element = self.tensor(operand.id)?.element;
            let scalar = self.out.new.add_value(self.tensor_type(&[], element.clone())?);
            scalars.extend([self.padded(scalar), self.padded(scalar)]);
            types.push(self.tensor_type(&capacities(&dims), element)?);
        }
        let comparator = self.region(&scalars, |padder, pairs| {
            let is_less = less(padder, &pairs[..2 * count])?;
            let [left, right] = &pairs[2 * count..] else { return Ok(vec![is_less]) };
            let before_padding = padder.select(right.id, is_less, left.id)?;
            Ok(vec![padder.binary("and", left.id, before_padding)?])
        })?;
        let mut draft = NewOp::new("stablehlo.sort", &Vec::from_iter(x.iter().map(|operand| operand.id)), types);
        draft.regions.push(comparator);
        let draft = draft.with("dimension", Attr::Int(axis as i64)).with("is_stable", Attr::Bool(true));
        dims[axis] = dims[axis].compacted();
        Ok(self.out.emit(self.op, draft)?[..count].iter().map(|&id| Padded { id, dims: dims.clone() }).collect())
    }

    pub fn top_k(&mut self, x: Vec<Padded>) -> Result<Vec<Padded>> {
        let k = match x.get(1) {
            Some(k) => self.sizes(k)?.first().cloned(),
            None => Some(Size::from(self.op.int("k")?)),
        };
        let (Some(k), Some(axis), 2) = (k, x[0].dims.len().checked_sub(1), self.op.results().len()) else {
            return Err(self.op.error("takes a tensor and a count, and gives two tensors"));
        };
        let (input, element) = (self.compact(&x[0], axis)?, self.tensor(x[0].id)?.element);
        let sorted = if input.dims[axis].is_static() {
            let most = input.along(input.id, axis, Dim::fixed(k.greatest().clamp(0, input.dims[axis].capacity())));
            let types = vec![self.tensor_type(&most.shape(), element)?, self.tensor_type(&most.shape(), Scalar::I32)?];
            let draft = NewOp::new("chlo.top_k", &[input.id], types).with("k", Attr::Int(most.dims[axis].capacity()));
            self.out.emit(self.op, draft)?.into_iter().map(|id| most.like(id)).collect()
        } else {
            let along = [("iota_dimension", Attr::Int(axis as i64))];
            let index = input.like(self.build("iota", &[], (&input.shape(), Some(Scalar::I32.into())), along)?);
            let order =
                (element.storage().kind() == Kind::Float).then(|| ("compare_type", Attr::Str("TOTALORDER".into())));
            self.sort_by(vec![input, index], axis, |padder, pairs| {
                let attributes = [("comparison_direction", Attr::Str("GT".into()))].into_iter().chain(order);
                padder.build("compare", &[pairs[0].id, pairs[1].id], (&[], Some(Scalar::Bool.into())), attributes)
            })?
        };
        sorted.iter().map(|result| self.slice_along(result, axis, &0.into(), k.clone(), 1)).collect()
    }
}
