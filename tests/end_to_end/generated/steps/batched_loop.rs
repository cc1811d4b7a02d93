//! What `vmap` makes of loops: each row has its own trip count, and keeps its state once it is done.

use xlac_frontend::module::Scalar::*;

use super::control::pieces;
use super::reduction::{applying, comparator_region, scalar_region};
use crate::generated::builder::{Builder, exact_limit, sketch};
use crate::generated::program::Value;

/// A value, and a log of some of its earlier values, which the loop only writes.
#[derive(Clone)]
struct State {
    value: Value,
    log: Option<Value>,
}

impl State {
    fn values(&self) -> impl Iterator<Item = Value> {
        [self.value.clone()].into_iter().chain(self.log.clone())
    }

    fn of(values: &[Value]) -> Self {
        Self { value: values[0].clone(), log: values.get(1).cloned() }
    }
}

impl Builder {
    pub fn batched_loop_step(&mut self) -> Value {
        if self.random.percent(50) {
            // Short rows suit a thread each, and longer ones a warp or a block.
            let longest = self.random.choose(&[5, 5, 40, 300]);
            let (shape, dtype) = ([self.size(70), self.size(longest)], self.dtype());
            let small = self.operand(&shape, dtype);
            self.pool.push(small);
        }
        let (value, like) = self.carried();
        let batch = Vec::from_iter(0..self.random.between(like.rank().min(1) as i64, like.rank() as i64) as usize);
        let (mut first, mut like) = (State { value, log: None }, State { value: like, log: None });
        if like.value.count() < 2000 && self.random.percent(50) {
            let (rows, rest) = like.value.shape.split_at(batch.len());
            let log = like.value.shaped(&[rows, &[self.random.between(3, 20)], rest].concat()[..]);
            let contents = self.operand(&log.shape, log.dtype);
            (first.log, like.log) = (Some(self.conforming(&contents, &log)), Some(log));
        }
        let last = self.batched_loop(&first, &like, &batch, 0);
        self.pool.push(last.value.clone());
        last.log.unwrap_or(last.value)
    }

    /// Its slots are each row's count, a count that all rows share, a copy of each row's condition, and the `State`.
    fn batched_loop(&mut self, first: &State, like: &State, batch: &[usize], nesting: usize) -> State {
        let (own, shared) = (sketch(&like.value.shape[..batch.len()], I32, 9.0), sketch(&[], I32, 9.0));
        let (start, limit) = (self.splat(&own, 0.0), self.parameter(own.clone(), [0, 4]));
        let counters = [start.clone(), self.splat(&shared, 0.0), self.compare("LT", &start, &limit)];
        let slots = Vec::from_iter([own, shared, counters[2].clone()].into_iter().chain(like.values()));
        let condition = self.region(&slots, |builder, slots| {
            builder.essential(|builder| {
                let running = builder.compare("LT", &slots[0], &limit);
                vec![builder.reduce("or", &running, batch)]
            })
        });
        let body = self.region(&slots, |builder, slots| {
            let (running, count, shared) = builder.essential(|builder| {
                let (running, next) = (builder.compare("LT", &slots[0], &limit), builder.counted(&slots[0], 1));
                (running.clone(), builder.select(&running, &next, &slots[0]), builder.counted(&slots[1], 1))
            });
            // The copy may be a stale one, which disagrees with the condition.
            let copied = builder.random.choose(&[&count, &count, &count, &slots[0]]);
            let gate = builder.compare("LT", copied, &limit);
            let (mask, old) = (builder.random.choose(&[&running, &running, &slots[2]]), State::of(&slots[3..]));
            let mut new = builder.iteration(&old, batch, nesting);
            if let Some(log) = &mut new.log {
                let shared = builder.broadcast(&slots[1], &slots[0].shape, &[]);
                let place = builder.random.choose(&[&slots[0], &slots[0], &shared]);
                *log = builder.record(log, place, &new.value);
            }
            let masked = new.values().zip(old.values()).map(|(new, old)| {
                let (new, mask) = (builder.conforming(&new, &old), builder.broadcast(mask, &old.shape, batch));
                if builder.random.percent(93) { builder.select(&mask, &new, &old) } else { new }
            });
            [count, shared, gate].into_iter().chain(masked).collect()
        });
        let operands = Vec::from_iter(counters.into_iter().chain(first.values()));
        let results = self.op_with("while", &Vec::from_iter(&operands), pieces([condition, body]), "", &slots);
        self.pool.push(self.random.choose(&[&results[0], &results[0], &results[1]]).clone());
        State::of(&results[3..])
    }

    fn iteration(&mut self, old: &State, batch: &[usize], nesting: usize) -> State {
        let value = match self.random.below(12) {
            0..3 if nesting < 2 => return self.batched_loop(old, old, batch, nesting + 1),
            3 | 4 => self.special_case(&old.value),
            // Any step may mix the rows, which are then not independent.
            5 | 6 => self.steps_to(&old.value),
            7 if old.value.rank() > batch.len() => self.sorted_rows(&old.value),
            8 if old.value.rank() == 2
                && (old.value.shape[1] + 1) as f64 * old.value.bound <= exact_limit(old.value.dtype) =>
            {
                self.binned(&old.value)
            }
            _ => self.combine(&old.value),
        };
        State { value: self.conforming(&value, &old.value), log: old.log.clone() }
    }

    fn sorted_rows(&mut self, value: &Value) -> Value {
        let (changed, direction) = (self.combine(value), self.random.choose(&["LT", "GT"]));
        let keys = self.finite(&changed);
        let body = format!(
            "%r = stablehlo.compare {direction}, %a0, %b0 : (T0, T0) -> tensor<i1>\nstablehlo.return %r : tensor<i1>"
        );
        let (region, attributes) = (
            comparator_region(&[keys.dtype, value.dtype], &body),
            format!("dimension = {} : i64, is_stable = true", value.rank() - 1),
        );
        self.op_with("sort", &[&keys, value], region, &attributes, &[keys.clone(), value.clone()]).remove(1)
    }

    /// Adds each element of a matrix to some place of its row, where others may land too.
    fn binned(&mut self, value: &Value) -> Value {
        let places = self.parameter(sketch(&value.shape, I32, 300.0), [-1, value.shape[1].min(7)]);
        let attributes = "scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0], \
             scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>";
        let (sums, result) = (
            scalar_region(&[value.dtype], &applying("add")),
            Value { bound: (value.shape[1] + 1) as f64 * value.bound, ..value.clone() },
        );
        let updates = self.combine(value);
        let updates = self.conforming(&updates, value);
        self.op_with("scatter", &[value, &places, &updates], sums, attributes, &[result]).remove(0)
    }

    /// A branch that all rows take if any of them meets a condition, which may be rare.
    fn special_case(&mut self, value: &Value) -> Value {
        let number = self.random.choose(&[0.0, 3.0, if value.dtype.bits() < 8 { 7.0 } else { 77.0 }]);
        let special = self.splat(value, number);
        let is_special = self.compare("EQ", value, &special);
        let any = self.reduce("or", &is_special, &Vec::from_iter(0..value.rank()));
        let branch = |builder: &mut Self, _: &[Value]| {
            let changed = builder.combine(value);
            vec![builder.conforming(&changed, value)]
        };
        let branches = [self.region(&[], branch), self.region(&[], branch)];
        self.op_with("if", &[&any], pieces(branches), "", std::slice::from_ref(value)).remove(0)
    }

    /// Writes or adds each row of `value` to its `place` in the same row of `log`.
    fn record(&mut self, log: &Value, place: &Value, value: &Value) -> Value {
        let (rank, batch) = (place.rank(), Vec::from_iter(0..place.rank()));
        let adds = self.random.percent(25) && 2.0 * log.bound <= exact_limit(log.dtype);
        let combiner = if adds { applying("add") } else { "stablehlo.return %b0 : T0".into() };
        let attributes = format!(
            "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {:?}, inserted_window_dims = [{rank}], \
             input_batching_dims = {batch:?}, scatter_indices_batching_dims = {batch:?}, \
             scatter_dims_to_operand_dims = [{rank}], index_vector_dim = {rank}>",
            Vec::from_iter(rank..value.rank())
        );
        let result = Value { bound: if adds { 2.0 * log.bound } else { log.bound }, ..log.or(value) };
        self.op_with("scatter", &[log, place, value], scalar_region(&[log.dtype], &combiner), &attributes, &[result])
            .remove(0)
    }
}
