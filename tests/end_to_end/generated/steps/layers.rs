//! Layers of the sizes and layouts that libraries and tensor cores take, and near misses of what is fused into them.

use xlac_frontend::module::Scalar::{self, *};

use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

impl Builder {
    /// Mostly a multiple of 8.
    pub fn features(&mut self, most: i64) -> i64 {
        let size = self.random.choose(&[8, 8, 16, 16, 24, 32, 64, 64, 128]).min(most.max(8));
        size - i64::from(self.random.percent(10))
    }

    pub fn layer_dtype(&mut self) -> Scalar {
        self.random.choose(&[F32, F32, BF16, BF16, F16])
    }

    pub fn small(&mut self, shape: &[i64], dtype: Scalar, bound: f64) -> Value {
        let value = self.operand(shape, dtype);
        self.conforming(&value, &sketch(&[], dtype, bound))
    }

    /// `x @ w`, of operands so small that 16 bits hold the sums.
    fn dense_layer(&mut self, x: &Value) -> Value {
        let (x, depth) = (self.within(x, 1.0), x.shape[x.rank() - 1]);
        let (width, transposed) = (self.features(self.layer_budget() / depth.max(1)), self.random.percent(30));
        let weights = self.small(&if transposed { [width, depth] } else { [depth, width] }, x.dtype, 1.0);
        let like = Value { bound: depth.max(1) as f64, ..x.or(&weights) };
        self.dot([&x, &weights], &[], &[(x.rank() - 1, usize::from(transposed))], &like)
    }

    /// A smaller product is not given to a library.
    fn layer_budget(&self) -> i64 {
        self.budget.max(768)
    }

    /// Some of what a library can take after a product, in any order.
    fn layer_epilogue(&mut self, mut value: Value) -> Value {
        if value.bound > 100.0 || self.random.percent(20) {
            return self.epilogue(value);
        }
        let last = value.rank() - 1;
        for kind in self.random.permutation(4).into_iter().take(self.random.below(4) + 1) {
            let (op, shape) = [("add", last), ("multiply", last), ("add", 0), ("maximum", last + 1)]
                .map(|(op, first)| (op, &value.shape[first..]))[kind];
            let other = match op {
                "maximum" => self.splat(&value.shaped([]), 0.0),
                _ => self.parameter(sketch(shape, value.dtype, 2.0), [-2, 2]),
            };
            let other =
                self.broadcast(&other, &value.shape, &Vec::from_iter(value.rank() - other.rank()..value.rank()));
            let bound = if op == "multiply" { 2.0 * value.bound } else { value.bound + 2.0 };
            value = self.op(op, &[&value, &other], "", Value { bound, ..value.clone() });
        }
        value
    }

    fn layer_input(&mut self) -> Value {
        let (depth, dtype, rank) =
            (self.features(self.layer_budget() / 32), self.layer_dtype(), self.random.choose(&[1, 2]));
        let rows = if self.random.percent(60) {
            vec![self.random.between(33, 48)]
        } else {
            self.sizes(rank, self.budget / depth + 2)
        };
        let shape = [rows, vec![depth]].concat();
        self.small(&shape, dtype, 1.0)
    }

    pub fn perceptron_step(&mut self) -> Value {
        let mut x = self.layer_input();
        for _ in 0..self.random.between(1, 3) {
            self.pool.push(x.clone());
            let product = self.dense_layer(&x);
            x = self.layer_epilogue(product);
        }
        x
    }

    /// Weights that are bytes, multiplied as they are or after scaling.
    pub fn quantised_layer_step(&mut self) -> Value {
        let side = (self.budget.min(1 << 19) as f64).sqrt() as i64;
        let [depth, width] = [0; 2]
            .map(|_| (self.random.between(side * 3 / 4, side) / 16 * 16).max(8) - i64::from(self.random.percent(8)));
        let (rows, dtype) = (self.size(side.min(130)), self.random.choose(&[BF16, BF16, F16, I8]));
        let (x, transposed) = (self.small(&[rows, depth], dtype, 2.0), self.random.percent(40));
        let shape = if transposed { [width, depth] } else { [depth, width] };
        let stored = self.parameter(sketch(&shape, I8, 100.0), [-100, 100]);
        let mut weights = self.convert(&stored, dtype);
        if self.random.percent(60) {
            let along = self.random.below(2);
            let scale = self.small(&[shape[along]], dtype, 2.0);
            let scale = self.broadcast(&scale, &shape, &[along]);
            weights = self.op("multiply", &[&weights, &scale], "", Value { bound: 200.0, ..weights.clone() });
        }
        let like = sketch(&[], if dtype == I8 { I32 } else { F32 }, 400.0 * depth as f64);
        let product = match self.random.percent(75) {
            true => self.dot([&x, &weights], &[], &[(1, usize::from(transposed))], &like),
            false => self.dot([&weights, &x], &[], &[(usize::from(transposed), 1)], &like),
        };
        self.epilogue(product)
    }

    pub fn image_layer_step(&mut self) -> Value {
        let (channels, dtype) = (self.features(24), self.layer_dtype());
        let shape = [self.random.between(1, 2), self.random.between(1, 9), self.random.between(1, 9), channels];
        let image = self.small(&shape, dtype, 1.0);
        self.convolve(&image, true)
    }

    /// `0.5 * x * (1 + tanh(0.798 * (x + 0.0447 * x^3)))` of a layer, or a function that differs in one part.
    pub fn gelu_step(&mut self) -> Value {
        let input = self.layer_input();
        let product = self.dense_layer(&input);
        let x = self.layer_epilogue(product);
        let x = if x.bound > 30.0 || !x.finite { self.conforming(&x, &sketch(&[], x.dtype, 6.0)) } else { x };
        let miss = self.random.below(14);
        let square = self.rounded("multiply", &[&x, &x]);
        let cube = if miss == 0 { square } else { self.rounded("multiply", &[&square, &x]) };
        let cubic = self.scaled("multiply", &cube, if miss == 1 { -0.5 } else { 0.044715 });
        let sum = self.rounded("add", &[&x, &cubic]);
        let inner = self.scaled("multiply", &sum, if miss == 2 { -0.797_884_56 } else { 0.797_884_56 });
        let tangent = self.rounded(if miss == 3 { "logistic" } else { "tanh" }, &[&inner]);
        let shifted = self.scaled("add", &tangent, if miss == 4 { 2.0 } else { 1.0 });
        let weight = self.scaled("multiply", &shifted, if miss == 5 { 1.0 } else { 0.5 });
        self.program.results.extend((miss == 6).then_some(tangent));
        let factor = if miss == 7 { self.small(&x.shape, x.dtype, 6.0) } else { x };
        self.rounded("multiply", &[&factor, &weight])
    }
}
