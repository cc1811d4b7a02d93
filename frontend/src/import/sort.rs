//! Sorting and top-k.

use std::sync::Arc;

use xlac_ir::graph::{Op as GraphOp, SortOrder, Value};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{Class, DType, TensorType};

use super::Result;
use super::builder::{Builder, flatten};
use super::types::Parts;
use crate::module::{Attr, Attributes, Fields, Op, Region};

/// Whether `results` can be the values and indices of a top-k of `operand`, and are not empty.
pub fn is_top_k(operand: &TensorType, results: &[TensorType]) -> bool {
    let ([values, indices], Some((extent, batch))) = (results, operand.dims.split_last()) else { return false };
    let fits = values.dims.split_last().is_some_and(|(k, rest)| rest == batch && (1..=*extent).contains(k));
    fits && values.dims == indices.dims && indices.dtype.is_integer()
}

impl Builder<'_> {
    pub fn sort(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let dims = self.graph.dims(x[0][0]);
        let dim = op.int_or("dimension", -1)?.rem_euclid(dims.len() as i64) as usize;
        self.sort_by(op, op.region(0), x, dim, dims[dim])
    }

    /// Computes the exact top-k, which is a valid approximation. Operands: the inputs, then initial values and perhaps `k`,
    /// which it does not need.
    pub fn approximate_top_k(
        &mut self,
        op: Op,
        config: Fields,
        x: &[Parts],
        types: &[TensorType],
    ) -> Result<Vec<Value>> {
        let (inputs, dim) = (&x[..x.len() / 2], config.int("reduction_dim")? as usize);
        let name = op.array("called_computations")?.first().and_then(Attr::as_str);
        let comparator =
            name.and_then(|name| op.module.function(name)).ok_or_else(|| op.error("needs a comparator"))?;
        let shapes: Vec<_> = flatten(inputs).into_iter().map(|input| self.graph.dims(input)).collect();
        let extent =
            shapes.first().and_then(|dims| dims.get(dim)).filter(|_| shapes.iter().all(|dims| *dims == shapes[0]));
        match types.first().and_then(|ty| ty.dims.get(dim)).filter(|&keep| Some(keep) <= extent) {
            Some(0) => Ok(self.zeros(types)),
            Some(&keep) => self.sort_by(op, comparator.body(), inputs, dim, keep),
            None => Err(op.error("its results are not a part of its operands")),
        }
    }

    fn sort_by(&mut self, op: Op, less: Region, x: &[Parts], dim: usize, keep: i64) -> Result<Vec<Value>> {
        let operands = flatten(x);
        let mut types = self.graph.types(&operands);
        types.iter_mut().for_each(|ty| ty.dims[dim] = keep);
        let dtypes: Vec<_> = types.iter().flat_map(|ty| [ty.dtype; 2]).collect();
        let comparator = self.build_scalar_fn(op, &dtypes, |inner, parameters| {
            let mut pairs = parameters.chunks_exact(2);
            let sides = |parts: &Parts| pairs.by_ref().take(parts.len()).map(|pair| (pair[0], pair[1])).unzip();
            let arguments: Vec<Parts> = x.iter().map(sides).flat_map(|(left, right)| [left, right]).collect();
            Ok(flatten(&inner.inline(op, less, &arguments)?))
        })?;
        let sort = GraphOp::Sort { dim, order: SortOrder::Comparator(Arc::new(comparator)), keep };
        Ok(self.graph.add(sort, &operands, types).to_vec())
    }

    /// The greatest elements along the last dimension, in the total order, and their indices.
    pub fn top_k(&mut self, operand: Value, types: &[TensorType]) -> Vec<Value> {
        let TensorType { dtype, dims } = self.graph.ty(operand).clone();
        let dim = dims.len() - 1;
        let wide = match dtype.class() {
            Class::Float(_) if dtype.bits() < 16 => DType::F32,
            Class::Bool | Class::Signed | Class::Unsigned if dtype.bits() < 8 => DType::I8,
            _ => dtype,
        };
        let unsigned = DType::unsigned(wide.bits()).expect("the type is a whole number of bytes");
        let widened = self.graph.convert(operand, wide);
        let bits = self.graph.bitcast(widened, unsigned);
        let operands = [self.descending(bits, wide), self.graph.iota(types[1].dtype, &dims, dim)];
        let sort = GraphOp::Sort { dim, order: SortOrder::Key, keep: types[0].dims[dim] };
        let sorted = self.graph.add(sort, &operands, [types[0].with_dtype(unsigned), types[1].clone()]);
        let bits = self.descending(sorted[0], wide);
        let values = self.graph.bitcast(bits, wide);
        vec![self.graph.convert(values, dtype), sorted[1]]
    }

    /// Turns the bits of a `dtype` into a sort key for descending order. The mapping is its own inverse.
    fn descending(&mut self, bits: Value, dtype: DType) -> Value {
        if dtype.class() == Class::Unsigned {
            return self.graph.map(ScalarOp::Not, &[bits]);
        }
        let top = i128::from(dtype.bits() - 1);
        let mut flipped = self.int_like((1 << top) - 1, bits);
        if dtype.is_float() {
            let top = self.int_like(top, bits);
            let negative = self.graph.map(ScalarOp::ShiftRightArithmetic, &[bits, top]);
            let positive = self.graph.map(ScalarOp::Not, &[negative]);
            flipped = self.graph.map(ScalarOp::And, &[flipped, positive]);
        }
        self.graph.map(ScalarOp::Xor, &[bits, flipped])
    }
}
