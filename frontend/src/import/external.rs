//! Work that the runtime does: the payload of an [`External`] is its command, with every slice still empty.

use std::sync::Arc;

use prost::Message;
use xlac_ir::TensorType;
use xlac_ir::graph::{External, Op as GraphOp, Value};
use xlac_runtime::format::{Command, ElementType, Fft, FftKind, Host, HostKind, Operation, Shape, Slice, Tensor};

use super::Result;
use super::builder::{Builder, flatten};
use super::types::{Parts, element_type, leaves, packed_type, shape_of};
use crate::module::{Attributes, Op, Values};

/// The command that runs `call` on these slices, of which there is one for each of its node's operands and results.
/// `batch` has the sizes of its batch dimensions, which partitioning may have cut.
pub fn command(call: &External, batch: &[i64], operands: &[Slice], results: &[Slice], workspace: Slice) -> Command {
    let place = |tensors: &mut [Tensor], slices: &[Slice]| {
        for (tensor, &slice) in tensors.iter_mut().zip(slices) {
            tensor.slice = slice;
            tensor.shape.dims[..batch.len()].copy_from_slice(batch);
        }
    };
    let mut command = Command::decode(&call.payload[..]).expect("the importer encoded the payload");
    let (inputs, outputs) = match &mut command.operation {
        Some(Operation::Fft(fft)) => {
            fft.workspace = workspace;
            (std::slice::from_mut(&mut fft.operand), std::slice::from_mut(&mut fft.result))
        }
        Some(Operation::LinAlg(call)) => {
            call.workspace = workspace;
            (&mut call.operands[..], &mut call.results[..])
        }
        Some(Operation::Host(host)) => (&mut host.operands[..], &mut host.results[..]),
        Some(Operation::CustomCall(call)) => (&mut call.operands[..], &mut call.results[..]),
        _ => unreachable!("the importer makes no other command"),
    };
    place(inputs, operands);
    place(outputs, results);
    command
}

/// What an external call takes and gives.
#[derive(Default)]
pub struct Call {
    pub name: String,
    /// The shape of each array, and all their parts.
    pub operands: (Vec<Shape>, Vec<Value>),
    pub results: Vec<Shape>,
    pub has_effects: bool,
    pub in_place: Vec<(usize, usize)>,
    /// The leading dimensions along which the work is independent. Only those that all the arrays have count.
    pub batch_rank: usize,
}

/// The shapes of the tensors and tokens within `values`.
pub fn shapes<'m>(op: Op, values: impl Values<'m>) -> Result<Vec<Shape>> {
    values.flat_map(|value| leaves(value.ty())).map(|leaf| shape_of(op, leaf)).collect()
}

impl Builder<'_> {
    /// Gives the parts of each result. `command` gets the tensors of the operands and of the results.
    pub fn external(&mut self, call: Call, command: impl FnOnce(Vec<Tensor>, Vec<Tensor>) -> Command) -> Vec<Parts> {
        let Call { name, operands: (shapes, parts), results, has_effects, in_place, batch_rank } = call;
        let is_shared = |&dim: &usize| {
            let size = results.first().and_then(|first| first.dims.get(dim));
            size.is_some() && shapes.iter().chain(&results).all(|shape| shape.dims.get(dim) == size)
        };
        let batch_rank = (0..batch_rank).take_while(is_shared).count();
        let operands = self.pack_all(&parts, &shapes);
        let tensors = |shapes: &[Shape]| {
            shapes.iter().map(|shape| Tensor { slice: Slice::default(), shape: shape.clone() }).collect()
        };
        let payload = command(tensors(&shapes), tensors(&results)).encode_to_vec();
        let call = External { name, payload, has_effects, in_place, batch_rank, workspace_bytes: 0 };
        let packed = self.graph.add(GraphOp::External(Arc::new(call)), &operands, results.iter().map(packed_type));
        packed.into_iter().zip(&results).map(|(packed, shape)| self.unpack(packed, shape)).collect()
    }

    pub fn shape(&self, parts: &[Value]) -> Shape {
        Shape::new(element_type(self.graph.dtype(parts[0]), parts.len()), self.graph.dims(parts[0]))
    }

    pub fn fft(&mut self, op: Op, operand: &[Value], types: &[TensorType]) -> Result<Vec<Value>> {
        let kind = match op.string("fft_type")? {
            "FFT" => FftKind::Fft,
            "IFFT" => FftKind::Ifft,
            "RFFT" => FftKind::Rfft,
            "IRFFT" => FftKind::Irfft,
            other => return Err(op.error(format!("`{other}` is not a kind of transform"))),
        };
        if self.is_empty(operand[0]) {
            return Ok(self.zeros(types));
        }
        let lengths = op.ints("fft_length")?;
        let operands = (vec![self.shape(operand)], operand.to_vec());
        let (results, batch_rank) = (shapes(op, op.results())?, types[0].rank().saturating_sub(lengths.len()));
        let call = Call { name: "fft".into(), operands, results, batch_rank, ..Call::default() };
        Ok(flatten(&self.external(call, |mut operands, mut results| {
            let (operand, result) = (operands.remove(0), results.remove(0));
            Fft { kind: kind.into(), lengths, operand, result, workspace: Slice::default() }.into()
        })))
    }

    /// `send`, `recv`, `infeed` or `outfeed`.
    pub fn transfer(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let channel = match op.optional("channel_handle", Op::fields)? {
            Some(_) if !op.flag("is_host_transfer")? => {
                return Err(
                    op.error("only transfers with the host are supported: between devices, use `collective_permute`")
                );
            }
            Some(channel) => channel.int_or("handle", 0)?,
            None => 0,
        };
        let kind = match name {
            "send" => HostKind::Send,
            "recv" => HostKind::Recv,
            "infeed" => HostKind::Infeed,
            _ => HostKind::Outfeed,
        };
        let [operands, results] = [shapes(op, op.operands())?, shapes(op, op.results())?]
            .map(|shapes| shapes.into_iter().filter(|shape| shape.element() != ElementType::Token).collect());
        let call =
            Call { name: name.into(), operands: (operands, flatten(x)), results, has_effects: true, ..Call::default() };
        Ok(flatten(
            &self.external(call, |operands, results| Host { kind: kind.into(), channel, operands, results }.into()),
        ))
    }
}
