//! Reductions and dots, whose padding is first masked with an identity.

use super::dim::Padded;
use super::{Padder, Result, axes};
use crate::module::{Attributes, Region, ValueId, other_dimensions};
use crate::specialize::NewOp;

/// The name of the one op that a reducer applies to its two arguments.
pub fn binary_op<'m>(reducer: Region<'m>) -> Option<&'m str> {
    let [op] = Vec::from_iter(reducer.ops())[..] else { return None };
    let mut operands = Vec::from_iter(op.operands().map(|operand| operand.id));
    operands.sort();
    let is_plain = reducer.arguments().map(|argument| argument.id).eq(operands)
        && reducer.results().map(|result| result.id).eq(op.results().map(|result| result.id));
    op.name().strip_prefix("stablehlo.").filter(|_| is_plain)
}

impl Padder<'_, '_> {
    /// `x` with `initial` in its padding. A reduction may widen its input to the initial value's type.
    pub fn mask_with_initial(&mut self, x: &Padded, along: &[usize], initial: ValueId) -> Result<Padded> {
        if along.iter().all(|&axis| x.dims[axis].is_static()) {
            return Ok(x.clone());
        }
        let wide = x.like(self.convert(x.id, self.tensor(initial)?.element)?);
        self.mask(&wide, along, initial)
    }

    pub fn reduce(&mut self, draft: NewOp, mut x: Vec<Padded>) -> Result<Vec<Padded>> {
        let (count, rank, along) = (x.len() / 2, x[0].dims.len(), axes(self.op, "dimensions")?);
        let all = self.unify_all(&mut x[..count], 0..rank)?;
        let (reducer, mut statistic) = (binary_op(self.op.region(0)), None);
        if let (&[axis], Some(reducer)) = (&along[..], reducer) {
            statistic = self.softmax_statistic(reducer, &mut x, axis)?;
        }
        for input in (0..count).filter(|_| statistic.is_none()) {
            x[input] = match reducer {
                // Negative zero is the identity of addition.
                Some("add" | "xor") => self.mask_with(&x[input], &along, -0.0)?,
                Some("multiply") => self.mask_with(&x[input], &along, 1.0)?,
                // The specification lets a reduction take its initial values any number of times.
                _ => self.mask_with_initial(&x[input], &along, x[count + input].id)?,
            };
        }
        let results =
            self.apply_all(draft, &x, other_dimensions(rank, &along).iter().map(|&axis| all[axis].clone()).collect())?;
        self.out.padding.softmax.extend(statistic.map(|statistic| (results[0].id, statistic)));
        Ok(results)
    }

    pub fn dot(&mut self, draft: NewOp, mut x: Vec<Padded>) -> Result<Padded> {
        let (batch, contracted) = match self.op.optional("dot_dimension_numbers", Attributes::fields)? {
            Some(numbers) => {
                let both = |role| {
                    Result::<_>::Ok([axes(numbers, &format!("lhs_{role}"))?, axes(numbers, &format!("rhs_{role}"))?])
                };
                (both("batching_dimensions")?, both("contracting_dimensions")?)
            }
            None => ([Vec::new(), Vec::new()], [vec![x[0].dims.len() - 1], vec![0]]),
        };
        for [left, right] in [&batch, &contracted] {
            left.iter().zip(right).try_for_each(|(&a, &b)| self.unify(&mut x, &[(0, a), (1, b)]).map(drop))?;
        }
        let mut dims = Vec::from_iter(batch[0].iter().map(|&axis| x[0].dims[axis].clone()));
        for side in 0..2 {
            let free = other_dimensions(x[side].dims.len(), &[&batch[side][..], &contracted[side]].concat());
            dims.extend(free.into_iter().map(|axis| x[side].dims[axis].clone()));
            // Both sides are masked, since zero times a NaN in the other's padding is not zero.
            let unmasked = contracted[side].iter().copied().filter(|&axis| !self.has_zero_padding(x[side].id, axis));
            x[side] = self.mask_with(&x[side], &Vec::from_iter(unmasked), 0.0)?;
        }
        self.apply(draft, &x, dims)
    }
}
