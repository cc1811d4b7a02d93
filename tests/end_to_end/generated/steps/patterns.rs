//! The patterns of neural networks that passes look for, and near misses of them. These round.

use xlac_frontend::module::Scalar::{self, *};

use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

impl Builder {
    pub fn rounded(&mut self, op: &str, operands: &[&Value]) -> Value {
        self.op(op, operands, "", Value { exact: false, ..operands[0].clone() })
    }

    pub fn scaled(&mut self, op: &str, a: &Value, number: f64) -> Value {
        let number = self.splat(a, number);
        self.rounded(op, &[a, &number])
    }

    /// `a` as small finite floats.
    fn moderate(&mut self, a: &Value, dtype: Scalar) -> Value {
        self.conforming(a, &sketch(&[], dtype, 6.0))
    }

    fn moderate_input(&mut self, least_rank: usize) -> Value {
        let a = self.any(least_rank);
        self.moderate(&a, if matches!(a.dtype, F64 | BF16 | F16) && a.count() < 2000 { a.dtype } else { F32 })
    }

    fn softmax(&mut self, a: &Value, dimensions: &[usize]) -> Value {
        let shifted = match self.random.below(10) {
            0 => a.clone(),
            variant => {
                // One time in ten it is the maximum along other dimensions.
                let along =
                    if variant == 1 && a.dtype != F16 { self.reduced_dimensions(a) } else { dimensions.to_vec() };
                let largest = self.reduce_in_place("maximum", a, &along);
                self.essential(|builder| builder.rounded("subtract", &[a, &largest]))
            }
        };
        let weights = self.rounded("exponential", &[&shifted]);
        let total = self.reduce_in_place("add", &weights, dimensions);
        if self.random.percent(20) {
            let logarithm = self.rounded("log", &[&total]);
            return self.rounded("subtract", &[&shifted, &logarithm]);
        }
        self.rounded("divide", &[&weights, &total])
    }

    pub fn softmax_step(&mut self) -> Value {
        let a = self.moderate_input(1);
        // The sums of f16 would overflow.
        let a = if a.dtype == F16 { self.convert(&a, F32) } else { a };
        let dimensions = self.reduced_dimensions(&a);
        self.softmax(&a, &dimensions)
    }

    pub fn layer_norm_step(&mut self) -> Value {
        let a = self.any(1);
        let a = self.moderate(&a, F32);
        let dimensions = self.reduced_dimensions(&a);
        let count = dimensions.iter().map(|&index| a.shape[index]).product::<i64>().max(1) as f64;
        let total = self.reduce_in_place("add", &a, &dimensions);
        let mean = self.scaled("divide", &total, count);
        let centred = if self.random.percent(70) { self.rounded("subtract", &[&a, &mean]) } else { a.clone() };
        let squares = self.rounded("multiply", &[&centred, &centred]);
        let total = self.reduce_in_place("add", &squares, &dimensions);
        let variance = self.scaled("divide", &total, count);
        let safe = self.scaled("add", &variance, 1.0);
        let scale = self.rounded("rsqrt", &[&safe]);
        let (normal, bias) = (self.rounded("multiply", &[&centred, &scale]), self.operand(&a.shape, F32));
        let bias = self.moderate(&bias, F32);
        self.rounded("add", &[&normal, &bias])
    }

    pub fn attention_step(&mut self) -> Value {
        let dtype = self.random.choose(&[F32, F32, F32, BF16]);
        let heads = self.size(3);
        let [queries, keys] = [0; 2].map(|_| self.size(((self.budget / heads.max(1)) as f64).sqrt() as i64 + 1));
        let depth = self.size(self.room(&[heads, queries.max(keys)]).min(64));
        let [q, k, v] = [queries, keys, keys].map(|rows| {
            let value = self.operand(&[heads, rows, depth], dtype);
            self.conforming(&value, &sketch(&[], dtype, 2.0))
        });
        let products = self.dot([&q, &k], &[(0, 0)], &[(2, 2)], &sketch(&[], dtype, 4.0 * depth as f64));
        let mut scores = self.scaled("multiply", &products, if depth > 8 { 0.0625 } else { 0.25 });
        if self.random.percent(50) {
            let (row, column, direction) = (
                self.iota(&scores.shape, 1),
                self.iota(&scores.shape, 2),
                self.random.choose(&["GE", "GE", "LE", "GT"]),
            );
            let (visible, hidden) = (self.compare(direction, &row, &column), self.splat(&scores, -32.0));
            scores = self.select(&visible, &scores, &hidden);
        }
        let along = if self.random.percent(85) { 2 } else { 1 };
        let weights = self.softmax(&scores, &[along]);
        if self.random.percent(15) {
            self.program.results.push(weights.clone());
        }
        self.dot([&weights, &v], &[(0, 0)], &[(2, 1)], &weights)
    }

    pub fn activation_step(&mut self) -> Value {
        let a = self.moderate_input(0);
        let x = self.scaled("multiply", &a, 0.375);
        let y = match self.random.below(4) {
            0 => {
                let size = self.rounded("abs", &[&x]);
                let positive = self.scaled("add", &size, 0.5);
                let (op, exponent) = (
                    self.random.choose(&["log", "sqrt", "rsqrt", "log_plus_one", "cbrt", ""]),
                    self.random.choose(&[2.0, 0.5, -1.5, 1.25]),
                );
                if op.is_empty() { self.scaled("power", &positive, exponent) } else { self.rounded(op, &[&positive]) }
            }
            _ => {
                let op = self.random.choose(&[
                    "tanh",
                    "logistic",
                    "exponential",
                    "exponential_minus_one",
                    "sine",
                    "cosine",
                    "chlo.erf",
                ]);
                self.rounded(op, &[&x])
            }
        };
        let product = self.rounded("multiply", &[&x, &y]);
        let order = self.random.permutation(product.rank());
        self.transpose(&product, &order)
    }
}
