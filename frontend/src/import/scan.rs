//! `chlo.scan`, as a loop over one dimension.

use xlac_ir::TensorType;
use xlac_ir::graph::Value;
use xlac_ir::scalar::ScalarOp;

use super::Result;
use super::builder::{Builder, flatten};
use super::types::Parts;
use crate::module::{Attributes, Op};

impl Builder<'_> {
    /// Operands: the inputs, then the initial carries. Results: the outputs, then the last carries.
    pub fn scan(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let (body, dim, reverse) = (op.region(0), op.int("dimension")? as usize, op.flag("is_reverse")?);
        let sliced =
            op.operands().zip(body.arguments()).take_while(|(operand, argument)| operand.ty() != argument.ty());
        let (inputs, inits) = x.split_at(sliced.count());
        let (inputs, inits) = (flatten(inputs), flatten(inits));
        let outputs = &types[..types.len().saturating_sub(inits.len())];
        let scanned = inputs.iter().map(|&input| self.graph.ty(input)).chain(outputs);
        let mut lengths =
            scanned.map(|ty| ty.dims.get(dim).copied()).chain(op.optional("scan_dim_size", Op::int)?.map(Some));
        let length = lengths.next().flatten().filter(|&length| lengths.all(|other| other == Some(length)));
        let length =
            length.ok_or_else(|| op.error("its inputs and outputs need one size along the scanned dimension"))?;
        let state = [self.zeros(outputs), inits].concat();
        if length == 0 {
            return Ok(state);
        }

        self.counted_loop(op, length, &state, &inputs, |inner, counter, state, inputs| {
            let (zero, last) = (inner.int_like(0, counter), inner.int_like((length - 1).into(), counter));
            let step = if reverse { inner.graph.map(ScalarOp::Sub, &[last, counter]) } else { counter };
            // The operands of a dynamic slice or update at this step, and the slice's shape.
            let at_step = |tensors: &[Value], whole: &[i64]| {
                let starts = (0..whole.len()).map(|along| if along == dim { step } else { zero });
                let operands: Vec<_> =
                    tensors.iter().copied().chain(starts).map(|value| Parts::from_slice(&[value])).collect();
                (operands, [&whole[..dim], &[1], &whole[dim + 1..]].concat())
            };

            let (written, carries) = state.split_at(outputs.len());
            let mut slices = Vec::new();
            for &input in inputs {
                let (operands, mut dims) = at_step(&[input], inner.graph.dims(input));
                let slice = inner.dynamic_slice(&operands, &dims)[0];
                dims.remove(dim);
                slices.push(inner.graph.reshape(slice, &dims));
            }
            let mut values = slices.into_iter().chain(carries.iter().copied());
            let arguments: Vec<Parts> = x.iter().map(|parts| values.by_ref().take(parts.len()).collect()).collect();
            let mut next = flatten(&inner.inline(op, body, &arguments)?);

            let mut expected = inner.graph.types(state);
            expected[..outputs.len()].iter_mut().for_each(|ty| _ = ty.dims.remove(dim));
            if inner.graph.types(&next) != expected {
                return Err(op.error("its region does not give a slice of each output and then each carry"));
            }
            for (place, &output) in written.iter().enumerate() {
                let (mut operands, dims) = at_step(&[output, output], inner.graph.dims(output));
                operands[1][0] = inner.graph.reshape(next[place], &dims);
                next[place] = inner.dynamic_update_slice(&operands)[0];
            }
            Ok(next)
        })
    }
}
