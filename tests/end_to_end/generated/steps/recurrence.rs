//! `lax.scan` over a recurrent layer: its inputs' products can be hoisted, and its outputs need no fill.

use xlac_frontend::module::Scalar::*;

use super::control::pieces;
use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

impl Builder {
    pub fn recurrent_step(&mut self) -> Value {
        let rows = self.random.between(1, 5);
        let sizes =
            [0; 2].map(|_| if self.budget > 1000 { self.random.choose(&[64, 65, 96]) } else { self.size(9).max(1) });
        self.recurrence(rows, sizes)
    }

    /// With enough rows for matrix units.
    pub fn batched_recurrent_step(&mut self) -> Value {
        let (rows, sizes) = (self.random.between(5, 36), [0; 2].map(|_| self.random.between(17, 100)));
        self.recurrence(rows, sizes)
    }

    fn recurrence(&mut self, rows: i64, [inputs, width]: [i64; 2]) -> Value {
        let (dtype, trips) = (self.layer_dtype(), self.random.between(2, 10));
        // The loop may leave a slice out, or run past the last.
        let slices = trips + self.random.choose(&[0, 0, 0, 0, 1, -1]);
        let xs = self.small(&[slices, rows, inputs], dtype, 1.0);
        let weights = self.small(&[inputs + width, width], dtype, 1.0);
        let counter = sketch(&[], self.random.choose(&[I32, I32, I64, I8]), 30.0);
        let (first, pace) = self.random.choose(&[(0, 1), (0, 1), (0, 1), (0, 1), (1, 1), (0, 2), (trips - 1, -1)]);
        let [start, limit] = [first, first + pace * trips].map(|number| self.splat(&counter, number as f64));
        let state = [counter, sketch(&[rows, width], dtype, 1.0), sketch(&[slices, rows, width], dtype, 256.0)];
        let (hidden, fill) = (self.small(&state[1].shape, dtype, 1.0), self.splat(&state[2], 3.0));

        let condition = self.region(&state, |builder, state| {
            builder.essential(|builder| vec![builder.compare(if pace > 0 { "LT" } else { "GT" }, &state[0], &limit)])
        });
        let body = self.region(&state, |builder, state| {
            let (read, written) = (builder.slice_start(&state[0], trips), builder.slice_start(&state[0], trips));
            let x = builder.dynamic_slice(&xs, &read, &[1, rows, inputs]);
            let x = builder.reshape(&x, &[rows, inputs]);
            let x = if builder.random.percent(30) { builder.combine(&x) } else { x };
            let x = builder.conforming(&x, &xs);
            let sum = builder.gates([x, state[1].clone()], &weights);
            let output = builder.reshape(&sum, &[1, rows, width]);
            let next = [builder.counted(&state[0], pace), builder.conforming(&sum, &state[1])];
            [&next[..], &[builder.update(&state[2], &output, &written)]].concat()
        });
        let results = self.op_with("while", &[&start, &hidden, &fill], pieces([condition, body]), "", &state);
        self.pool.push(results[1].clone());
        results[2].clone()
    }

    /// Where the slice of an iteration starts, forwards or backwards.
    fn slice_start(&mut self, counter: &Value, trips: i64) -> [Value; 3] {
        let (last, zero) = (self.splat(counter, (trips - 1) as f64), self.splat(counter, 0.0));
        let index = if self.random.percent(30) { self.binary("subtract", &last, counter) } else { counter.clone() };
        [index, zero.clone(), zero]
    }

    /// `concatenate(parts) @ weights`, as one product or as a sum of two.
    fn gates(&mut self, mut parts: [Value; 2], weights: &Value) -> Value {
        parts.rotate_left(self.random.below(2));
        let product = |builder: &mut Self, x: &Value, weights: &Value| {
            builder.dot([x, weights], &[], &[(1, 0)], &Value { bound: x.shape[1] as f64, ..x.clone() })
        };
        if self.random.percent(50) {
            let joined = self.concatenate(&parts, 1);
            return product(self, &joined, weights);
        }
        let cut = parts[0].shape[1];
        let halves =
            [(0, cut), (cut, weights.shape[0])].map(|(start, limit)| self.slice_along(weights, 0, start, limit));
        let [a, b] = [0, 1].map(|part| product(self, &parts[part], &halves[part]));
        self.binary("add", &a, &b)
    }
}
