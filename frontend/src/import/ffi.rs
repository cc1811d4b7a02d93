//! Custom calls of handlers that the user registers at run time, as `jax.ffi` makes them.

use xlac_ir::graph::Value;
use xlac_runtime::format::{Attribute, AttributeValue, CustomCall, Dictionary, ElementType, Numbers, Shape};

use super::Result;
use super::builder::{Builder, flatten};
use super::custom_call::config;
use super::external::{Call, shapes};
use super::types::{Parts, leaves, parts_in, shape_of};
use crate::module::{Attr, Attributes, Dict, Op, Type, dimensions};

impl Builder<'_> {
    /// The runtime's arrays are row-major, so an array in another layout is passed as its transpose.
    pub fn ffi_call(&mut self, op: Op, target: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let attributes = config(op).map_or(Ok(Vec::new()), |config| attributes(op, config.attributes()))?;
        let (operands, results) = (shapes(op, op.operands())?, shapes(op, op.results())?);
        let operand_orders = layouts(op, "operand_layouts", &operands)?;
        let result_orders = layouts(op, "result_layouts", &results)?;
        let mut parts = flatten(x).into_iter();
        let mut laid_out = Vec::new();
        for (shape, order) in operands.iter().zip(&operand_orders) {
            let own: Vec<_> = parts.by_ref().take(parts_in(shape)).collect();
            laid_out.extend(self.each(&own, |graph, part| graph.transpose(part, order)));
        }
        let in_memory = |shapes: &[Shape], orders: &[Vec<usize>]| {
            let permuted = |(shape, order): (&Shape, &Vec<usize>)| {
                Shape::new(shape.element(), order.iter().map(|&dim| shape.dims[dim]).collect::<Vec<_>>())
            };
            shapes.iter().zip(orders).map(permuted).collect()
        };
        let call = Call {
            name: target.into(),
            operands: (in_memory(&operands, &operand_orders), laid_out),
            results: in_memory(&results, &result_orders),
            has_effects: op.flag("has_side_effect")?,
            in_place: aliases(op, &operands, &results)?,
            batch_rank: batch_rank(op, &[&operand_orders[..], &result_orders].concat()),
        };
        let computed = self.external(call, |mut inputs, mut outputs| {
            // A handler sees the dimensions in the program's order, whatever the layout.
            let tensors = inputs.iter_mut().chain(&mut outputs);
            tensors.zip(operands.iter().chain(&results)).for_each(|(tensor, shape)| tensor.shape = shape.clone());
            CustomCall { target: target.into(), operands: inputs, results: outputs, attributes }.into()
        });
        let restore = |((parts, shape), order): ((Parts, &Shape), &Vec<usize>)| {
            self.each(&parts, |graph, part| graph.broadcast(part, &shape.dims, order))
        };
        Ok(computed.into_iter().zip(&results).zip(&result_orders).flat_map(restore).collect())
    }
}

/// The dimensions of each of `shapes` as they lie in memory, outermost first.
fn layouts(op: Op, name: &str, shapes: &[Shape]) -> Result<Vec<Vec<usize>>> {
    let given = op.optional(name, Op::array)?.unwrap_or_default();
    let order = |(place, shape): (usize, &Shape)| {
        let row_major = Vec::from_iter(0..shape.dims.len());
        let Some(layout) = given.get(place).and_then(Attr::as_ints) else { return Ok(row_major) };
        let order: Vec<_> = dimensions(layout).into_iter().rev().collect();
        let valid = order.len() == row_major.len() && row_major.iter().all(|dim| order.contains(dim));
        valid.then_some(order).ok_or_else(|| op.error(format!("`{name}` has no permutation for {shape}")))
    };
    shapes.iter().enumerate().map(order).collect()
}

/// The dimensions that the call declares to be a batch, as far as they come first in memory too.
fn batch_rank(op: Op, orders: &[Vec<usize>]) -> usize {
    let declared = op.fields("mhlo.frontend_attributes").and_then(|all| all.string("num_batch_dims"));
    let declared = declared.ok().and_then(|count| count.parse().ok()).unwrap_or(0);
    (0..declared)
        .take_while(|dim| !orders.is_empty() && orders.iter().all(|order| order.get(*dim) == Some(dim)))
        .count()
}

fn aliases(op: Op, operands: &[Shape], results: &[Shape]) -> Result<Vec<(usize, usize)>> {
    let pair = |alias: &Attr| {
        let field = |name| alias.as_dict()?.get(name);
        let first =
            |name| field(name).and_then(Attr::as_ints).and_then(|path| path.first().copied()).unwrap_or(0) as usize;
        let before = op.operands().take(field("operand_index").and_then(Attr::as_int).unwrap_or(0) as usize);
        let operand =
            before.map(|value| leaves(value.ty()).len()).sum::<usize>().checked_add(first("operand_tuple_indices"))?;
        let result = first("output_tuple_indices");
        (results.get(result)?.bytes() == operands.get(operand)?.bytes()).then_some((result, operand))
    };
    let given = op.optional("output_operand_aliases", Op::array)?.unwrap_or_default();
    given
        .iter()
        .map(|alias| pair(alias).ok_or_else(|| op.error("a result does not fit the operand that it aliases")))
        .collect()
}

/// Sorted by name, as handlers expect.
fn attributes(op: Op, dict: &Dict) -> Result<Vec<Attribute>> {
    let numbers = |shape, data| AttributeValue::Numbers(Numbers { shape, data });
    let scalar = |element, bytes: &[u8]| numbers(Shape::new(element, []), bytes.into());
    let mut converted = Vec::new();
    for (name, attr) in dict.iter() {
        let value = match attr {
            Attr::Str(text) => AttributeValue::String(text.as_bytes().into()),
            Attr::Bytes(bytes) => AttributeValue::String(bytes.to_vec()),
            Attr::Dict(inner) => AttributeValue::Dictionary(Dictionary { attributes: attributes(op, inner)? }),
            Attr::Bool(value) => scalar(ElementType::Bool, &[u8::from(*value)]),
            Attr::Int(value) => scalar(ElementType::I64, &value.to_le_bytes()),
            Attr::Float(value) => scalar(ElementType::F64, &value.to_le_bytes()),
            Attr::Dense(dense) if dense.ty.rank() <= 1 && dense.ty.count() <= Some(1 << 24) => {
                let shape = shape_of(op, &Type::Tensor(dense.ty.clone()))?;
                let copies = if dense.splat { shape.elements() as usize } else { 1 };
                numbers(shape, dense.data.repeat(copies))
            }
            _ => return Err(op.error(format!("the attribute `{name}` is of a kind that a handler cannot take"))),
        };
        converted.push(Attribute { name: name.to_string(), value: Some(value) });
    }
    converted.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(converted)
}
