//! Uniform quantized types. As in the spec, an op dequantizes its operands, computes, and quantizes its results.

use xlac_ir::graph::{Op as GraphOp, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Literal, TensorType};

use super::Result;
use super::builder::Builder;
use super::math::formula;
use super::types::{Parts, dtype_of, part_count};
use crate::module::{Element, Op, Quantized};

/// Whether `op` needs the numbers that quantized integers stand for, rather than the integers.
pub fn computes_on_quantized(op: Op, name: &str) -> bool {
    let mut all = op.operands().chain(op.results()).filter_map(|value| value.ty().as_tensor()?.element.quantized());
    let Some(first) = all.next() else { return false };
    match name {
        // A region has quantized arguments of its own.
        _ if op.regions().len() > 0 => false,
        "bitcast_convert" | "get_dimension_size" => false,
        "reshape"
        | "transpose"
        | "broadcast_in_dim"
        | "slice"
        | "dynamic_slice"
        | "gather"
        | "pad"
        | "dynamic_update_slice"
        | "concatenate"
        | "select" => first.axis.is_some() || all.any(|other| other != first),
        _ => true,
    }
}

impl Builder<'_> {
    pub fn quantized(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let mut operands = Vec::new();
        for (operand, parts) in op.operands().zip(x) {
            operands.push(self.dequantize(parts, &op.tensor(operand)?.element));
        }
        let elements = op.results().map(|result| Ok(&op.tensor(result)?.element)).collect::<Result<Vec<_>>>()?;
        let expressed = |(ty, element): (&TensorType, &&Element)| ty.with_dtype(dtype_of(element.expressed()));
        let types: Vec<_> = types.iter().zip(elements.iter().cycle()).map(expressed).collect();
        let name = if name.starts_with("uniform_") { "convert" } else { name };
        let results = self.stablehlo(op, name, &operands, &types)?;
        Ok(results
            .into_iter()
            .zip(elements.iter().cycle())
            .map(|(result, element)| self.quantize(result, element))
            .collect())
    }

    /// Converts between any two element types.
    pub fn change_element(&mut self, parts: &Parts, from: &Element, to: &Element) -> Vec<Value> {
        if from == to {
            return parts.to_vec();
        }
        let numbers = self.dequantize(parts, from);
        let converted = self.convert(&numbers, dtype_of(to.expressed()), part_count(to.expressed()));
        converted.into_iter().map(|part| self.quantize(part, to)).collect()
    }

    fn dequantize(&mut self, parts: &Parts, element: &Element) -> Parts {
        let Some(quantized) = element.quantized().filter(|_| !self.is_empty(parts[0])) else {
            return self.convert(parts, dtype_of(element.expressed()), parts.len()).into();
        };
        let expressed = dtype_of(quantized.expressed);
        let wide = if quantized.storage.bits() < 32 { DType::I32 } else { DType::I64 };
        let [scale, zero] = self.quantization_parameters(quantized, parts[0], [expressed, wide]);
        formula(&mut self.graph, &[parts[0], scale, zero], |x| {
            vec![(x[0].convert(wide) - x[2]).convert(expressed) * x[1]]
        })
        .into()
    }

    fn quantize(&mut self, number: Value, element: &Element) -> Value {
        let Some(quantized) = element.quantized() else { return number };
        let [scale, zero] = self.quantization_parameters(quantized, number, [self.graph.dtype(number); 2]);
        let storage = dtype_of(quantized.storage);
        // Conversion saturates, so the range can be kept in the stored type, where its ends are exact.
        formula(&mut self.graph, &[number, scale, zero], |x| {
            vec![(x[0] / x[1] + x[2]).round().convert(storage).max(quantized.min as f64).min(quantized.max as f64)]
        })[0]
    }

    /// The scale and the zero point of each element of `like`.
    fn quantization_parameters(&mut self, quantized: &Quantized, like: Value, dtypes: [DType; 2]) -> [Value; 2] {
        let dims = self.graph.dims(like).to_vec();
        let scales = quantized.scales.iter().map(|&scale| Scalar::from_f64(dtypes[0], scale)).collect();
        let zeros = quantized.zero_points.iter().map(|&zero| Scalar::from_int(dtypes[1], zero.into())).collect();
        [scales, zeros].map(|values: Vec<_>| match quantized.axis {
            Some(axis) if values.len() > 1 => {
                let ty = TensorType::new(values[0].dtype(), &[values.len() as i64]);
                let table = self.graph.push(GraphOp::Constant(Literal::from_scalars(ty.clone(), values)), &[], ty);
                self.graph.broadcast(table, &dims, &[axis as usize])
            }
            _ => self.graph.splat(values[0], &dims),
        })
    }
}
