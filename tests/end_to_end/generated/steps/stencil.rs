//! Time steps on a grid, of which a device may do several in one pass.

use xlac_frontend::module::Scalar::*;

use super::control::pieces;
use crate::generated::builder::{Builder, exact_limit, list, sketch};
use crate::generated::program::Value;

impl Builder {
    pub fn grid_loop_step(&mut self) -> Value {
        let rank = self.random.weighted(&[(2, 1), (6, 2), (1, 3)]);
        let side = (self.budget.min(200_000) as f64).powf(1.0 / rank as f64) as i64;
        let unit = self.random.choose(&[1, 4]);
        let shape: Vec<i64> = (0..rank).map(|_| self.random.between(side / 2 + 4, side + 4) / unit * unit).collect();
        let dtype = if self.random.percent(60) { self.random.choose(&[I32, I64, I16]) } else { self.dtype() };
        let field = sketch(&shape, dtype, if dtype.is_integer() { f64::INFINITY } else { exact_limit(dtype).min(6.0) });
        let (counter, trips) = (sketch(&[], I32, 30.0), self.random.between(3, 13));
        let [start, limit] = [0, trips].map(|number| self.splat(&counter, number as f64));

        let (mut initial, mut state) = (vec![start], vec![counter]);
        for _ in 0..self.random.choose(&[1, 1, 2]) {
            let value = self.input(&shape, dtype);
            initial.push(self.conforming(&value, &field));
            state.push(field.clone());
        }
        let condition = self.region(&state, |builder, state| {
            builder.essential(|builder| vec![builder.compare("LT", &state[0], &limit)])
        });
        let body = self.region(&state, |builder, state| {
            let mut fields = state[1..].to_vec();
            for number in 0..fields.len() {
                // A later field sees the old or the new value of an earlier one.
                let seen = if builder.random.percent(50) { &state[1..] } else { &fields[..] };
                let next = builder.next_field(&state[1 + number], seen, &state[0]);
                fields[number] = builder.conforming(&next, &field);
            }
            if fields.len() > 1 && builder.random.percent(30) {
                fields[0] = state[2].clone();
            }
            [vec![builder.counted(&state[0], 1)], fields].concat()
        });
        let results = self.op_with("while", &Vec::from_iter(&initial), pieces([condition, body]), "", &state);
        self.pool.extend(results.iter().cloned());
        self.random.choose(&results[1..])
    }

    fn next_field(&mut self, own: &Value, fields: &[Value], counter: &Value) -> Value {
        let mut total = own.clone();
        for _ in 0..self.random.between(1, 3) {
            let field = self.random.choose(fields);
            let term = match self.random.below(20) {
                0 | 1 => self.broadcast(counter, &own.shape, &[]),
                2 | 3 => self.operand(&own.shape, own.dtype),
                4 => self.op("reverse", &[&field], &list("dimensions", [0]), field.clone()),
                _ => self.neighbour(&field),
            };
            let (term, op) = (self.convert(&term, total.dtype), self.random.choose(&["add", "add", "maximum"]));
            total = self.binary(op, &total, &term);
        }
        if self.random.percent(70) {
            return total;
        }
        // The boundary keeps its values.
        let inside = self.slice(&total, &Vec::from_iter(own.shape.iter().map(|&size| [1, size - 1, 1])));
        let (inside, one) = (self.conforming(&inside, own), self.splat(counter, 1.0));
        self.update(own, &inside, &vec![one; own.rank()])
    }

    /// `field` moved along one dimension. It wraps around, repeats its edge, or is filled up.
    fn neighbour(&mut self, field: &Value) -> Value {
        let (dimension, by) = (self.random.below(field.rank()), self.random.choose(&[1, 1, 1, 2]));
        let (size, forwards) = (field.shape[dimension], self.random.percent(50));
        let (first, last) = ((0, by), (size - by, size));
        let (kept, wrapped, repeated) =
            if forwards { ((0, size - by), last, first) } else { ((by, size), first, last) };
        let kept = self.slice_along(field, dimension, kept.0, kept.1);
        let Some((start, limit)) = self.random.choose(&[Some(wrapped), Some(repeated), None]) else {
            return self.resize(&kept, &field.shape);
        };
        let edge = self.slice_along(field, dimension, start, limit);
        self.concatenate(&if forwards { [edge, kept] } else { [kept, edge] }, dimension)
    }
}
