//! Slices of stacked arrays, as a scan over layers reads and writes them.

use xlac_frontend::module::Scalar::*;

use super::control::pieces;
use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

/// A slice's place in a larger array.
struct Place {
    shape: Vec<i64>,
    starts: Vec<Value>,
    sizes: Vec<i64>,
}

impl Builder {
    /// One layer of several, or a window that moves along one of the slice's own dimensions. It may be out of range.
    fn place_for(&mut self, slice: &[i64]) -> Place {
        let (mut sizes, dtype) = (slice.to_vec(), self.index_dtype());
        let dim = if self.random.percent(70) { 0 } else { self.random.below(slice.len()) };
        if self.random.percent(75) {
            sizes.insert(dim, 1);
        }
        let (mut shape, more) = (sizes.clone(), self.random.between(1, 3));
        shape[dim] += more;
        let mut starts = vec![self.splat(&sketch(&[], dtype, 0.0), 0.0); shape.len()];
        starts[dim] = self.parameter(sketch(&[], dtype, 5.0), [-1, more + 1]);
        Place { shape, starts, sizes }
    }

    /// A slice of a new parameter.
    pub fn slice_of_stack(&mut self, like: Value, range: [i64; 2]) -> Value {
        let place = self.place_for(&like.shape);
        let stack = self.whole_parameter(like.shaped(place.shape), range);
        let slice = self.dynamic_slice(&stack, &place.starts, &place.sizes);
        let slice = self.reshape(&slice, &like.shape);
        self.sometimes_past_a_barrier(slice)
    }

    /// As under `jax.checkpoint`.
    fn sometimes_past_a_barrier(&mut self, slice: Value) -> Value {
        if self.random.percent(10) { self.op("optimization_barrier", &[&slice], "", slice.clone()) } else { slice }
    }

    /// Writes `value` to a slice of a new parameter, whose old contents may be wanted too.
    pub fn stacked(&mut self, value: &Value) -> Value {
        if value.rank() == 0 {
            return value.clone();
        }
        let place = self.place_for(&value.shape);
        let stack = self.whole_parameter(sketch(&place.shape, value.dtype, 1.0), [0, 1]);
        if self.random.percent(15) {
            let old = self.dynamic_slice(&stack, &place.starts, &place.sizes);
            self.program.results.push(old);
        }
        let slice = self.reshape(value, &place.sizes);
        self.update(&stack, &slice, &place.starts)
    }

    /// Updates of two stacks with slices of either, some of which were read before other updates.
    pub fn exchange_steps(&mut self) -> Vec<Value> {
        let (layers, width, dtype) = (self.random.between(8, 40), self.random.between(1, 150), self.dtype());
        let like = sketch(&[layers, width], dtype, 100.0);
        let mut stacks = [(); 2].map(|()| self.whole_parameter(like.clone(), [0, 100]));
        let (zero, mut slices) = (self.splat(&sketch(&[], I32, 0.0), 0.0), Vec::new());
        for _ in 0..self.random.between(2, 6) {
            // Only the first few layers are used, so that reads and updates often meet.
            let [from, to] = [(); 2].map(|()| [self.parameter(sketch(&[], I32, 3.0), [-1, 2]), zero.clone()]);
            let [source, destination] = [(); 2].map(|()| self.random.below(2));
            let mut slice = self.dynamic_slice(&stacks[source], &from, &[1, width]);
            if self.random.percent(40) {
                // A few of its elements change, and mostly it goes back to where it came from.
                let (sizes, at) = ([1, self.random.between(1, (width + 3) / 4)], self.positions(&[], width, I32));
                let few = self.whole_parameter(like.shaped(sizes), [0, 100]);
                slice = self.update(&slice, &few, &[zero.clone(), at]);
                let back = if self.random.percent(85) { &from } else { &to };
                stacks[source] = self.update(&stacks[source], &slice, back);
            }
            slices.push(self.sometimes_past_a_barrier(slice));
            let [old, other] = [(); 2].map(|()| self.random.below(slices.len()));
            let new = self.binary("maximum", &slices[old], &slices[other]);
            stacks[destination] = self.update(&stacks[destination], &new, &to);
        }
        stacks.into()
    }

    /// The same for all heads, as JAX makes it before a scan. Later steps may use it too.
    fn hoisted_mask(&mut self, shape: [i64; 3]) -> Value {
        let mask = if self.random.percent(50) {
            let [row, column] = [0, 1].map(|dim| self.iota(&shape[1..], dim));
            self.compare("GE", &row, &column)
        } else {
            self.input(&shape[1..], Bool)
        };
        let mask = self.broadcast(&mask, &shape, &[1, 2]);
        self.pool.push(mask.clone());
        mask
    }

    /// A scan that takes each layer of a cache, changes a row, reads it, and stacks it again. Some nearly do.
    pub fn scanned_cache_step(&mut self) -> Value {
        let (layers, dtype, miss) = (self.random.between(2, 4), self.dtype(), self.random.below(14));
        let (rows, width, dim) = (self.random.between(2, 9), self.size(self.budget / 40).max(1), self.random.below(2));
        let (mut shape, mut sizes) = (vec![rows, width], vec![rows, width]);
        shape.insert(dim, layers);
        sizes.insert(dim, 1);
        let counter = sketch(&[], I32, 30.0);
        let (cache, position) =
            (self.whole_parameter(sketch(&shape, dtype, 1.0), [0, 1]), self.positions(&[], rows, I32));
        let (zero, fill, row) = (self.splat(&counter, 0.0), self.splat(&cache, 0.0), self.input(&[1, width], dtype));
        let (row, is_reversed) = (self.conforming(&row, &cache), self.random.percent(30));
        let mask = self.hoisted_mask([16, rows, width]);
        let state = [counter.clone(), cache.clone(), cache.shaped([1, width])];
        let condition = self.region(&state, |builder, state| {
            let limit = builder.splat(&counter, (layers - i64::from(miss == 0)) as f64);
            vec![builder.essential(|builder| builder.compare("LT", &state[0], &limit))]
        });
        let body = self.region(&state, |builder, state| {
            let last = builder.splat(&counter, (layers - 1) as f64);
            let numbers = [state[0].clone(), builder.binary("subtract", &last, &state[0])];
            let [read, written] = [is_reversed, is_reversed != (miss == 1)].map(|backwards| {
                let mut starts = vec![zero.clone(); 3];
                starts[dim] = numbers[usize::from(backwards)].clone();
                starts
            });
            let old = builder.dynamic_slice(&cache, &read, &sizes);
            let old = builder.reshape(&old, &[rows, width]);
            let new = builder.update(&old, &state[2], &[position.clone(), zero.clone()]);
            let heads = builder.broadcast(if miss == 2 { &old } else { &new }, &mask.shape, &[1, 2]);
            let hidden = builder.splat(&heads, 1.0);
            let heads = builder.select(&mask, &heads, &hidden);
            let summary = builder.reduce("minimum", &heads, &[0, 1]);
            let summary = builder.reshape(&summary, &[1, width]);
            let change = builder.steps_to(&summary);
            let next = builder.binary("maximum", &summary, &change);
            let layer = builder.reshape(&new, &sizes);
            let stack = builder.update(&state[1], &layer, &written);
            vec![builder.counted(&state[0], 1), stack, builder.conforming(&next, &state[2])]
        });
        let results = self.op_with("while", &[&zero, &fill, &row], pieces([condition, body]), "", &state);
        self.program.results.extend([results[2].clone()].into_iter().chain((miss == 3).then_some(cache)));
        results[1].clone()
    }
}
