//! A contraction seen as a batch of GEMMs, for units that multiply whole blocks.

use xlac_ir::kernel::{Form, Nest, NodeId, Op};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::evaluate::{Reduction, loads_under, reductions};
use super::space::Space;

#[derive(Clone)]
pub struct GemmView<'a> {
    pub nest: &'a Nest,
    pub sum: Reduction<'a>,
    /// The 16-bit type that both operands were widened from, if the matrix units take it. Otherwise `F32`.
    pub dtype: DType,
    /// Left and right, in that type.
    pub operands: [NodeId; 2],
    pub batch: Space,
    /// The axes that only one operand has. The right one has the last.
    pub own: [Space; 2],
    pub k: Space,
}

impl<'a> GemmView<'a> {
    /// Nothing unless the nest accumulates in `F32`.
    pub fn of(nest: &'a Nest, target: &Target) -> Option<Self> {
        let [sum] = reductions(nest)[..] else { return None };
        let is_product = matches!(nest.form, Form::Contraction { .. }) && nest.node(sum.node).dtype == DType::F32;
        let wide: [NodeId; 2] = sum.factors(nest).filter(|_| is_product)?.try_into().ok()?;
        let narrow = wide.map(|node| match &nest.node(node).op {
            Op::Map(ScalarOp::Convert, source) => source[0],
            _ => node,
        });
        let (dtype, mut operands) = match narrow.map(|node| nest.node(node).dtype) {
            [dtype @ (DType::F16 | DType::BF16), other] if other == dtype && target.multiplies(dtype) => {
                (dtype, narrow)
            }
            _ => (DType::F32, wide),
        };
        let dependence = nest.dependence();
        let own_axes =
            |[own, other]: [NodeId; 2]| dependence[own.index()] & !dependence[other.index()] & nest.outer_axes();
        let mut own = [own_axes(operands), own_axes([operands[1], operands[0]])];
        if own[0] > own[1] {
            own.reverse();
            operands.reverse();
        }
        let [batch, k] = [nest.outer_axes() & !own[0] & !own[1], nest.inner_axes()].map(|set| Space::of(nest, set));
        (own[0] != 0 && nest.inner_axes() != 0).then(|| Self {
            nest,
            sum,
            dtype,
            operands,
            batch,
            own: own.map(|set| Space::of(nest, set)),
            k,
        })
    }

    /// Whether an operand's neighbours along K are mostly neighbours in memory.
    pub fn is_k_major(&self, side: usize) -> bool {
        let loads = loads_under(self.nest, &[self.operands[side]]);
        let contiguous = |space: &Space| {
            let stride = |load: &&NodeId| {
                space.fastest().and_then(|(axis, _)| self.nest.node(**load).op.exprs()[0].stride(axis as u32))
            };
            loads.iter().filter(|load| stride(load) == Some(1)).count()
        };
        contiguous(&self.k) >= contiguous(&self.own[side])
    }
}
