//! The entry function's boundary, where every array is one buffer.

use xlac_ir::DType;
use xlac_ir::graph::{Transfer, Value};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::Scalar;
use xlac_runtime::format::{DynamicSizes, ElementType, Shape};

use super::builder::{Builder, flatten};
use super::types::{Parts, leaves, packed_type, parts_in, shape_of};
use super::{Names, Result};
use crate::module::{Attr, Function};

/// Tuples are flattened, and quantized tensors appear as their stored integers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub outputs: Vec<Output>,
    pub names: Names,
    /// With this, the last parameter and the last output are those that carry the sizes.
    pub dynamic: Option<DynamicSizes>,
    /// Another program takes all the sizes that this one does.
    pub is_bucket: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub shape: Shape,
    pub donation: Donation,
    /// It is expected in the host's memory.
    pub on_host: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Donation {
    Kept,
    /// Any output may take over the parameter's memory.
    AnyOutput,
    /// This output, which has as many bytes, takes over the parameter's memory.
    Output(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub shape: Shape,
    /// It belongs in the host's memory.
    pub on_host: bool,
}

/// Whether a memory kind is `pinned_host` or `unpinned_host`.
pub fn is_host_memory(kind: &str) -> bool {
    kind.ends_with("_host")
}

impl Builder<'_> {
    pub fn entry(&mut self, function: Function) -> Result<Signature> {
        let (op, body) = (function.op, function.body());
        let mut signature =
            Signature { names: Names::of(function), dynamic: op.module.dynamic.clone(), ..Signature::default() };
        let mut first_outputs = Vec::new();
        for (index, result) in body.results().enumerate() {
            first_outputs.push(signature.outputs.len());
            let memory = function.result_attr(index, "mhlo.memory_kind").and_then(Attr::as_str);
            let on_host = memory.is_some_and(is_host_memory);
            for leaf in leaves(result.ty()) {
                signature.outputs.push(Output { shape: shape_of(op, leaf)?, on_host });
            }
        }

        for (index, argument) in body.arguments().enumerate() {
            let attr = |name| function.argument_attr(index, name).and_then(Attr::as_int);
            let mut output = attr("tf.aliasing_output").and_then(|result| first_outputs.get_mut(result as usize));
            let layout = self.entry_layout(op, argument, |name| function.argument_attr(index, name))?;
            let memory = function.argument_attr(index, "mhlo.memory_kind").and_then(Attr::as_str);
            let (on_host, mut parts) = (memory.is_some_and(is_host_memory), Parts::new());
            for leaf in leaves(argument.ty()) {
                let mut shape = shape_of(op, leaf)?;
                let bytes = shape.bytes();
                self.tile_parameter(op, &mut shape, layout.as_ref())?;
                let fits = |output| signature.outputs.get(output).is_some_and(|o: &Output| o.shape.bytes() == bytes);
                // Taking the output's number away leaves it to no second parameter.
                let donation = match output.take().map(|output| std::mem::replace(output, usize::MAX)) {
                    Some(output) if fits(output) => Donation::Output(output),
                    _ if attr("jax.buffer_donor") == Some(1) => Donation::AnyOutput,
                    _ => Donation::Kept,
                };
                let packed = self.graph.parameter(packed_type(&shape));
                parts.extend(self.unpack(packed, &shape));
                signature.parameters.push(Parameter { shape, donation, on_host });
            }
            let mut whole = self.join_argument(op, &parts, layout)?;
            if on_host {
                whole.iter_mut().for_each(|part| *part = self.graph.transfer(Transfer::InHost, *part));
            }
            self.bind(argument, whole);
        }

        let mut results = self.run(op, body)?;
        self.tile_results(function, &mut results, &mut signature.outputs)?;
        let results = flatten(&results);
        self.graph.results = self.pack_all(&results, signature.outputs.iter().map(|output| &output.shape));
        Ok(signature)
    }

    /// The parts of an array of `shape` that lies in one buffer.
    pub fn unpack(&mut self, packed: Value, shape: &Shape) -> Parts {
        match shape.element() {
            ElementType::Token => Parts::new(),
            complex if complex.is_complex() => self.unstack(packed),
            _ => Parts::from_slice(&[packed]),
        }
    }

    /// The inverse of [`Self::unpack`].
    pub fn pack(&mut self, parts: &[Value]) -> Value {
        match *parts {
            [] => self.graph.splat(Scalar::zero(DType::Bool), &[0]),
            [real] => real,
            _ => self.stack(parts),
        }
    }

    /// Packs `parts`, which are those of arrays of `shapes` in turn.
    pub fn pack_all<'s>(&mut self, mut parts: &[Value], shapes: impl IntoIterator<Item = &'s Shape>) -> Vec<Value> {
        let pack = |shape: &Shape| {
            let (own, rest) = parts.split_at(parts_in(shape));
            parts = rest;
            self.pack(own)
        };
        shapes.into_iter().map(pack).collect()
    }

    /// Joins tensors of one shape along a new last dimension.
    pub fn stack(&mut self, parts: &[Value]) -> Value {
        let dims = [self.graph.dims(parts[0]), &[1]].concat();
        if self.is_empty(parts[0]) {
            let dims = [self.graph.dims(parts[0]), &[parts.len() as i64]].concat();
            return self.graph.splat(Scalar::zero(self.graph.dtype(parts[0])), &dims);
        }
        let columns = self.each(parts, |graph, part| graph.reshape(part, &dims));
        self.graph.concatenate(&columns, dims.len() - 1)
    }

    /// The inverse of [`Self::stack`].
    pub fn unstack(&mut self, stacked: Value) -> Parts {
        let mut ty = self.graph.ty(stacked).clone();
        let count = ty.dims.pop().unwrap_or_default();
        let part = |place: i64| match ty.elements() {
            0 => self.graph.splat(Scalar::zero(ty.dtype), &ty.dims),
            _ => self.graph.view(stacked, [axes_of(&ty.dims), vec![place.into()]].concat(), &ty.dims),
        };
        (0..count).map(part).collect()
    }
}
