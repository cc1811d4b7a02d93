//! Ops that move elements to positions that are known at compile time.

use xlac_ir::TensorType;
use xlac_ir::graph::Value;
use xlac_ir::scalar::Scalar;

use super::Result;
use super::builder::Builder;
use super::types::Parts;
use crate::module::{Attributes, Op, dimensions};

impl Builder<'_> {
    /// Gives nothing if `name` is not such an op.
    pub fn movement(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Option<Vec<Value>>> {
        let dims = &types[0].dims;
        Ok(Some(match name {
            "reshape" => self.each(&x[0], |graph, part| graph.reshape(part, dims)),
            "transpose" => {
                let permutation = dimensions(op.ints("permutation")?);
                self.each(&x[0], |graph, part| graph.transpose(part, &permutation))
            }
            "broadcast_in_dim" => {
                let placement = dimensions(op.ints("broadcast_dimensions")?);
                self.each(&x[0], |graph, part| graph.broadcast(part, dims, &placement))
            }
            "broadcast" => self.broadcast_trailing(&x[0], dims).to_vec(),
            "slice" => {
                let (starts, strides) = (op.ints("start_indices")?, op.ints_or("strides", 1, dims.len())?);
                self.each(&x[0], |graph, part| graph.slice(part, &starts, &strides, dims))
            }
            "reverse" => {
                let reversed = dimensions(op.ints("dimensions")?);
                self.each(&x[0], |graph, part| graph.reverse(part, &reversed))
            }
            "pad" => {
                let (low, high) = (op.ints("edge_padding_low")?, op.ints("edge_padding_high")?);
                let interior = op.ints_or("interior_padding", 0, dims.len())?;
                let padding: Vec<_> = (0..dims.len()).map(|dim| (low[dim], high[dim], interior[dim])).collect();
                x[0].iter().zip(&x[1]).map(|(&part, &fill)| self.graph.pad(part, fill, &padding)).collect()
            }
            "concatenate" => {
                let dim = op.int("dimension")? as usize;
                let filled: Vec<_> = x.iter().filter(|parts| !self.is_empty(parts[0])).collect();
                let join = |part: usize| match filled.iter().map(|parts| parts[part]).collect::<Vec<_>>()[..] {
                    [only] => only,
                    ref pieces => self.graph.concatenate(pieces, dim),
                };
                (0..types.len()).map(join).collect()
            }
            "iota" => {
                let real = self.graph.iota(types[0].dtype, dims, op.int("iota_dimension")? as usize);
                [vec![real], self.zeros(&types[1..])].concat()
            }
            "get_dimension_size" => {
                let size = self.graph.dims(x[0][0])[op.int("dimension")? as usize];
                vec![self.graph.splat(Scalar::from_int(types[0].dtype, size.into()), &[])]
            }
            _ => return Ok(None),
        }))
    }

    /// Broadcasts as NumPy does, matching up the last dimensions.
    pub fn broadcast_trailing(&mut self, parts: &[Value], dims: &[i64]) -> Parts {
        let placement: Vec<_> = (dims.len().saturating_sub(self.graph.ty(parts[0]).rank())..dims.len()).collect();
        self.each(parts, |graph, part| graph.broadcast(part, dims, &placement)).into()
    }
}
