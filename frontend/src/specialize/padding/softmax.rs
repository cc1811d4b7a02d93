//! A softmax along a dynamic axis needs only one mask, of its scores, and that keeps it in the form that the
//! attention pass finds.
//!
//! With minus infinity in the scores' padding, their exponentials are zero there. The exception is a row whose maximum
//! is NaN or minus infinity. All its elements are then NaN, so sums over it are NaN whatever the padding adds.

use super::dim::Padded;
use super::{Padder, Result};
use crate::module::{Attributes, Scalar, ValueId, other_dimensions};

#[derive(Clone)]
pub enum Stage {
    /// The maximum or the sum along `axis` of the value `of`, whose other axes are at `placement` here. `masked` stands
    /// for `of` when the two are combined by `op`.
    Statistic { of: ValueId, masked: ValueId, axis: usize, placement: Vec<usize>, op: &'static str },
    /// Masked scores less their maximum.
    Shifted(usize),
    /// The padding along this axis is zero, or the whole row is NaN.
    Weights(usize),
}

impl Padder<'_, '_> {
    /// Whether sums along `axis` need no mask.
    pub fn has_zero_padding(&self, value: ValueId, axis: usize) -> bool {
        matches!(self.out.padding.softmax.get(&value), Some(&Stage::Weights(along)) if along == axis)
    }

    fn has_infinities(&self, value: crate::module::Value) -> bool {
        let scalars = [Scalar::BF16, Scalar::F16, Scalar::F32, Scalar::F64];
        value.ty().as_tensor().is_some_and(|tensor| scalars.iter().any(|&scalar| tensor.element == scalar.into()))
    }

    /// If a reduction of `x[0]` from `x[1]` may be a softmax's, masks `x[0]` and describes the result.
    pub fn softmax_statistic(&mut self, reducer: &str, x: &mut [Padded], axis: usize) -> Result<Option<Stage>> {
        let (of, initial) = (x[0].id, self.out.new.value(x[1].id).definition());
        let from_zero = initial
            .and_then(|op| op.attr("value")?.as_dense())
            .is_some_and(|dense| dense.data.iter().all(|&byte| byte == 0));
        let op = match reducer {
            _ if x[0].dims[axis].is_static() || x[0].size(axis).least() < 1 => return Ok(None),
            "add" if from_zero && self.has_zero_padding(of, axis) => "stablehlo.divide",
            "maximum" if self.has_infinities(self.out.new.value(of)) => {
                x[0] = self.mask_with(&x[0], &[axis], f32::NEG_INFINITY)?;
                "stablehlo.subtract"
            }
            _ => return Ok(None),
        };
        Ok(Some(Stage::Statistic { of, masked: x[0].id, axis, placement: (0..x[0].dims.len() - 1).collect(), op }))
    }

    pub fn broadcast_statistic(&mut self, input: ValueId, result: ValueId, places: &[usize]) {
        if let Some(mut stage) = self.out.padding.softmax.get(&input).cloned()
            && let Stage::Statistic { placement, .. } = &mut stage
        {
            placement.iter_mut().for_each(|axis| *axis = places[*axis]);
            self.out.padding.softmax.insert(result, stage);
        }
    }

    /// What an element-wise op makes of a softmax's stages. It may put the masked scores into `x`.
    pub fn softmax_step(&self, x: &mut [Padded]) -> Option<Stage> {
        let (stages, name, rank) = (&self.out.padding.softmax, self.op.name(), x[0].dims.len());
        let [first, second] = [0, 1].map(|operand| stages.get(&x.get(operand)?.id));
        match (name, first, second) {
            (_, _, Some(&Stage::Statistic { of, masked, axis, ref placement, op }))
                if op == name && of == x[0].id && *placement == other_dimensions(rank, &[axis]) =>
            {
                x[0].id = masked;
                Some(if name == "stablehlo.subtract" { Stage::Shifted(axis) } else { Stage::Weights(axis) })
            }
            // JAX takes the maximum with an initial value once more. A greater shift does no harm.
            ("stablehlo.maximum", Some(stage), _) | ("stablehlo.maximum", _, Some(stage)) => match stage {
                Stage::Statistic { placement, op: "stablehlo.subtract", .. } if placement.len() == rank => {
                    Some(stage.clone())
                }
                _ => None,
            },
            ("stablehlo.exponential", Some(&Stage::Shifted(axis)), _) => Some(Stage::Weights(axis)),
            ("stablehlo.convert", Some(&Stage::Weights(axis)), _) if self.has_infinities(self.op.result(0)) => {
                Some(Stage::Weights(axis))
            }
            _ => None,
        }
    }
}
