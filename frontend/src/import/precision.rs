//! How precisely a dot or a convolution asks to be computed.

use super::Result;
use crate::module::Scalar::{self, BF16, F16, F32, F64, TF32};
use crate::module::{Attr, Attributes, Kind, Op, Type, Value};

/// The least precise arithmetic that gives all that is asked. Sums are never narrower than f32.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Tf32,
    F32,
    F64,
}

impl Precision {
    pub fn of(op: Op) -> Result<Self> {
        let Some(algorithm) = op.optional("algorithm", Op::fields)? else {
            let precisions = op.attr("precision_config").and_then(Attr::as_array).unwrap_or_default();
            let is_highest = precisions.iter().any(|precision| precision.as_str() == Some("HIGHEST"));
            return Ok(if is_highest { Self::F32 } else { Self::Tf32 });
        };
        let scalar = |attr: &Attr| if let Type::Scalar(scalar) = attr.as_type()? { Some(*scalar) } else { None };
        let [lhs, rhs, sum] = ["lhs_precision_type", "rhs_precision_type", "accumulation_type"]
            .map(|name| algorithm.typed(name, "a floating-point type", scalar));
        let (lhs, rhs, sum, passes) = (lhs?, rhs?, sum?, algorithm.int("num_primitive_operations")?);
        let components = algorithm.int("lhs_component_count")?.max(algorithm.int("rhs_component_count")?);
        let is_f8 = |scalar: Scalar| scalar.kind() == Kind::Float && scalar.bits() == 8;
        let is_float = |value: Value| {
            value
                .ty()
                .as_tensor()
                .is_some_and(|tensor| matches!(tensor.element.storage().kind(), Kind::Float | Kind::Complex))
        };
        if !op.operands().all(is_float) {
            // Integers are multiplied exactly, which is as precise as any algorithm.
            return Ok(Self::F32);
        }
        match (lhs, rhs, sum, passes, components) {
            (_, _, F32, 1, 1) if is_f8(lhs) && is_f8(rhs) => Ok(Self::Tf32),
            (F16, F16, F16 | F32, 1, 1) | (BF16, BF16, BF16 | F32, 1, 1) | (TF32, TF32, F32, 1, 1) => Ok(Self::Tf32),
            (BF16, BF16, F32, 3 | 6 | 9, 1..=3) | (TF32, TF32, F32, 3, 1..=3) | (F32, F32, F32, 1, 1) => Ok(Self::F32),
            (F64, F64, F64, 1, 1) => Ok(Self::F64),
            _ => Err(op
                .error(format!(
                    "its `algorithm` is not supported: {lhs} by {rhs} into {sum}, in {passes} products of {components} components"
                ))
                .with_note("the supported algorithms are those of `jax.lax.DotAlgorithmPreset`")),
        }
    }
}
