//! Constants. The bytes of a real one are shared with the module.

use xlac_ir::graph::{Op as GraphOp, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::{Literal, TensorType};

use super::Result;
use super::builder::Builder;
use super::types::{Parts, dtype_of, part_count};
use crate::module::{Attr, Attributes, Dense, Op};

impl Builder<'_> {
    pub fn constant(&mut self, op: Op) -> Result<Parts> {
        Ok(self.dense(op.dense("value")?))
    }

    /// `chlo.constant_like`, whose value is a number or a list of a complex number's parts.
    pub fn constant_like(&mut self, op: Op, types: &[TensorType]) -> Result<Vec<Value>> {
        let parts =
            op.typed("value", "a number", |attr| Some(attr.as_array().unwrap_or(std::slice::from_ref(attr))))?;
        let splat = |(part, ty): (&Attr, &TensorType)| {
            let integer = part.as_int().map(|number| Scalar::from_int(ty.dtype, number.into()));
            let value = integer.or(part.as_float().map(|number| Scalar::from_f64(ty.dtype, number)));
            Ok(self.graph.splat(value.ok_or_else(|| op.error("its value is not a number"))?, &ty.dims))
        };
        parts.iter().zip(types).map(splat).collect()
    }

    pub fn dense(&mut self, dense: &Dense) -> Parts {
        let scalar = dense.ty.element.storage();
        let ty = TensorType::new(dtype_of(scalar), &dense.ty.shape);
        let size = ty.dtype.bytes() as usize;
        let part = |part: usize| {
            let mut elements = dense
                .data
                .chunks_exact(scalar.bytes())
                .map(|element| Scalar::from_bytes(ty.dtype, &element[part * size..][..size]));
            if dense.splat || ty.elements() <= 1 {
                return self.graph.splat(elements.next().unwrap_or(Scalar::zero(ty.dtype)), &ty.dims);
            }
            // The module extends the sign of a sub-byte integer, which a literal does not.
            let same_bytes = part_count(scalar) == 1 && !(ty.dtype.is_signed() && ty.dtype.bits() < 8);
            let literal = match same_bytes {
                true => Literal { ty: ty.clone(), data: dense.data.clone() },
                false => Literal::from_scalars(ty.clone(), elements),
            };
            // The passes cannot see that a weight's elements are all equal.
            if literal.is_weight() && literal.data[size..] == literal.data[..literal.data.len() - size] {
                return self.graph.splat(literal.get(0), &ty.dims);
            }
            self.graph.push(GraphOp::Constant(literal), &[], ty.clone())
        };
        (0..part_count(scalar)).map(part).collect()
    }
}
