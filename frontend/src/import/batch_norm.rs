//! Batch normalisation. Narrow floats are computed in f32.

use xlac_ir::TensorType;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::scalar::ScalarOp;

use super::Result;
use super::builder::{Builder, flatten};
use super::math::formula;
use super::types::Parts;
use crate::module::{Attributes, Op, other_dimensions};

/// The layout of an operand: one dimension of features, and the batch in all the others.
struct Features {
    dims: Vec<i64>,
    dim: usize,
}

impl Features {
    fn spread(&self, graph: &mut Graph, per_feature: Value) -> Value {
        graph.broadcast(per_feature, &self.dims, &[self.dim])
    }

    fn sum(&self, graph: &mut Graph, value: Value) -> Value {
        graph.fold(ScalarOp::Add, value, &other_dimensions(self.dims.len(), &[self.dim]))
    }

    fn batch_size(&self) -> f64 {
        other_dimensions(self.dims.len(), &[self.dim]).iter().map(|&dim| self.dims[dim] as f64).product()
    }

    fn mean(&self, graph: &mut Graph, value: Value) -> Value {
        let sum = self.sum(graph, value);
        formula(graph, &[sum], |x| vec![x[0] / self.batch_size()])[0]
    }

    fn centre(&self, graph: &mut Graph, value: Value, mean: Value) -> Value {
        let mean = self.spread(graph, mean);
        graph.map(ScalarOp::Sub, &[value, mean])
    }
}

impl Builder<'_> {
    pub fn batch_norm(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        if types[0].elements() == 0 {
            return Ok(self.zeros(types));
        }
        let features = Features { dims: types[0].dims.to_vec(), dim: op.int("feature_index")? as usize };
        let epsilon = op.float("epsilon")?;
        let x = self.each(&flatten(x), |graph, part| graph.convert(part, types[0].dtype.arithmetic()));
        let graph = &mut self.graph;
        let inverse_deviation = |graph: &mut Graph, variance| {
            let inverse = formula(graph, &[variance], |x| vec![1.0 / (x[0] + epsilon).sqrt()])[0];
            features.spread(graph, inverse)
        };
        let scale = features.spread(graph, x[1]);
        let normalise = |graph: &mut Graph, centred, variance| {
            let operands = [centred, inverse_deviation(graph, variance), scale, features.spread(graph, x[2])];
            formula(graph, &operands, |x| vec![x[0] * x[1] * x[2] + x[3]])[0]
        };
        let results = match name {
            "batch_norm_inference" => {
                let centred = features.centre(graph, x[0], x[3]);
                vec![normalise(graph, centred, x[4])]
            }
            "batch_norm_training" => {
                let mean = features.mean(graph, x[0]);
                let centred = features.centre(graph, x[0], mean);
                let squares = graph.map(ScalarOp::Mul, &[centred, centred]);
                let variance = features.mean(graph, squares);
                vec![normalise(graph, centred, variance), mean, variance]
            }
            _ => {
                let (centred, inverse, gradient) =
                    (features.centre(graph, x[0], x[2]), inverse_deviation(graph, x[3]), x[4]);
                let normalised = graph.map(ScalarOp::Mul, &[centred, inverse]);
                let weighted = graph.map(ScalarOp::Mul, &[gradient, normalised]);
                let sums = [weighted, gradient].map(|value| features.sum(graph, value));
                let [of_scale, of_offset] = sums.map(|sum| features.spread(graph, sum));
                let of_operand = formula(graph, &[scale, inverse, gradient, normalised, of_scale, of_offset], |x| {
                    vec![x[0] * x[1] * (x[2] - (x[3] * x[4] + x[5]) / features.batch_size())]
                });
                [&of_operand[..], &sums].concat()
            }
        };
        Ok(results.into_iter().zip(types).map(|(result, ty)| graph.convert(result, ty.dtype)).collect())
    }
}
