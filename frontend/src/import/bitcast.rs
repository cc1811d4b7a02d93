//! `bitcast_convert`. The first of several narrow elements is the low end of a wide one.

use xlac_ir::graph::Value;
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, TensorType};

use super::builder::Builder;
use super::math::formula;

/// The type that holds the bits of a `dtype` as a number.
fn unsigned(dtype: DType) -> DType {
    DType::unsigned(dtype.bits()).unwrap_or(dtype)
}

impl Builder<'_> {
    pub fn bitcast(&mut self, parts: &[Value], types: &[TensorType]) -> Vec<Value> {
        let source = self.pack(parts);
        let mut ty = types[0].clone();
        ty.dims.extend((types.len() == 2).then_some(2));
        let (from, to) = (self.graph.dtype(source), ty.dtype);
        let bits = match from.bits().cmp(&to.bits()) {
            std::cmp::Ordering::Equal => source,
            std::cmp::Ordering::Greater => self.split_bits(source, unsigned(to)),
            std::cmp::Ordering::Less => self.join_bits(source, &ty.with_dtype(unsigned(to))),
        };
        let shaped = self.graph.reshape(bits, &ty.dims);
        let result = self.graph.bitcast(shaped, to);
        if types.len() == 2 { self.unstack(result).to_vec() } else { vec![result] }
    }

    /// Cuts each element into `narrow` ones, along a new last dimension.
    fn split_bits(&mut self, source: Value, narrow: DType) -> Value {
        let TensorType { dtype, mut dims } = self.graph.ty(source).clone();
        let rank = dims.len();
        dims.push((dtype.bits() / narrow.bits()).into());
        let bits = self.graph.bitcast(source, unsigned(dtype));
        let operands = [
            self.graph.broadcast(bits, &dims, &Vec::from_iter(0..rank)),
            self.graph.iota(unsigned(dtype), &dims, rank),
        ];
        let mask = narrow.integer_range().1 as f64;
        formula(&mut self.graph, &operands, |x| {
            vec![((x[0] >> (x[1] * f64::from(narrow.bits()))) & mask).convert(narrow)]
        })[0]
    }

    fn join_bits(&mut self, source: Value, wide: &TensorType) -> Value {
        let narrow = unsigned(self.graph.dtype(source));
        let bits = self.graph.bitcast(source, narrow);
        let rows = self.graph.reshape(bits, &[&wide.dims[..], &[(wide.dtype.bits() / narrow.bits()).into()]].concat());
        let mut joined = None;
        for (place, piece) in (0..).zip(self.unstack(rows)) {
            let piece = self.graph.convert(piece, wide.dtype);
            let shift = self.int_like(place * i128::from(narrow.bits()), piece);
            let piece = self.graph.map(ScalarOp::ShiftLeft, &[piece, shift]);
            joined = Some(joined.map_or(piece, |low| self.graph.map(ScalarOp::Or, &[low, piece])));
        }
        joined.unwrap_or(rows)
    }
}
