//! Calls, loops and branches. A value keeps its sizes through a loop, and all branches give the same sizes.

use super::dim::{Dim, Padded};
use super::{Padder, Result};
use crate::module::{Region, RegionData, ValueId};
use crate::specialize::NewOp;

impl<'m> Padder<'_, 'm> {
    pub fn inline(&mut self, body: Region<'m>, x: &[Padded]) -> Result<Vec<Padded>> {
        if body.terminator().is_none() || body.arguments().len() != x.len() {
            return Err(self.refusal("its operands"));
        }
        self.out.values.extend(body.arguments().map(|argument| argument.id).zip(x.iter().map(|operand| operand.id)));
        body.ops().try_for_each(|op| self.out.op(op))?;
        Ok(body.results().map(|result| self.padded(self.out.values[&result.id])).collect())
    }

    /// A region with arguments of the types and dimensions of `like`. `body` gives its results.
    pub fn region(
        &mut self,
        like: &[Padded],
        body: impl FnOnce(&mut Self, Vec<Padded>) -> Result<Vec<ValueId>>,
    ) -> Result<RegionData> {
        let outer = std::mem::take(&mut self.out.block);
        let mut argument = |like: &Padded| {
            let id = self.out.new.add_value(self.out.fact(like.id).0);
            if !like.dims.iter().all(Dim::is_static) {
                self.out.padding.dims.insert(id, like.dims.clone());
            }
            like.like(id)
        };
        let inputs = Vec::from_iter(like.iter().map(&mut argument));
        let arguments = inputs.iter().map(|input| input.id).collect();
        let results = body(self, inputs)?;
        self.out.emit(self.op, NewOp::new("stablehlo.return", &results, Vec::new()))?;
        Ok(RegionData { arguments, ops: std::mem::replace(&mut self.out.block, outer) })
    }

    /// `results` with the dimensions `wanted`, which hold outside their region.
    fn leave(&mut self, results: &[Padded], wanted: &[Vec<Dim>]) -> Result<Vec<ValueId>> {
        let mut left = Vec::new();
        for (result, wanted) in results.iter().zip(wanted) {
            for (own, wanted) in result.dims.iter().zip(wanted) {
                let [own, wanted] = [own, wanted].map(Dim::size);
                let data = own.latest_data().max(wanted.latest_data());
                if data.is_some_and(|data| data >= self.first_new || own != wanted) {
                    return Err(self.op.error("a size that depends on data cannot change in a loop or a branch"));
                }
            }
            left.push(self.conform(result, wanted)?.id);
        }
        Ok(left)
    }

    pub fn while_loop(&mut self, mut draft: NewOp, x: Vec<Padded>) -> Result<Vec<Padded>> {
        let (op, dims) = (self.op, Vec::from_iter(x.iter().map(|state| state.dims.clone())));
        // What the body passes on unchanged is the operand in every iteration.
        let unchanged = Vec::from_iter(op.region(1).arguments().zip(op.region(1).results()).map(|(a, b)| a.id == b.id));
        let inherit = |padder: &mut Self, values: &[Padded]| {
            for ((value, operand), _) in values.iter().zip(&x).zip(&unchanged).filter(|(_, unchanged)| **unchanged) {
                if let Some(elements) = padder.out.elements(operand.id) {
                    padder.out.set_elements(value.id, elements);
                }
            }
        };
        for (region, wanted) in op.regions().zip([&[Vec::new()], &dims[..]]) {
            draft.regions.push(self.region(&x, |padder, state| {
                inherit(padder, &state);
                let results = padder.inline(region, &state)?;
                padder.leave(&results, wanted)
            })?);
        }
        draft.results = x.iter().map(|state| self.out.fact(state.id).0).collect();
        let results = self.apply_each(draft, &x, dims)?;
        inherit(self, &results);
        Ok(results)
    }

    pub fn branches(&mut self, mut draft: NewOp) -> Result<Vec<Padded>> {
        if let Some(branch) = self.out.chosen_branch(self.op, &draft) {
            return self.inline(branch, &[]);
        }
        let mut dims = None;
        for region in self.op.regions() {
            let branch = self.region(&[], |padder, _| {
                let results = padder.inline(region, &[])?;
                let wanted =
                    dims.get_or_insert_with(|| Vec::from_iter(results.iter().map(|result| result.dims.clone())));
                padder.leave(&results, wanted)
            })?;
            draft.regions.push(branch);
        }
        let selector = [self.padded(draft.operands[0])];
        self.apply_each(draft, &selector, dims.unwrap_or_default())
    }
}
