//! Views and concatenation.

use crate::generated::builder::{Builder, list, sketch};
use crate::generated::program::Value;

impl Builder {
    pub fn reshape(&mut self, a: &Value, shape: &[i64]) -> Value {
        if a.shape == shape { a.clone() } else { self.op("reshape", &[a], "", a.shaped(shape)) }
    }

    pub fn broadcast(&mut self, a: &Value, shape: &[i64], dimensions: &[usize]) -> Value {
        if a.shape == shape && dimensions.is_sorted() {
            return a.clone();
        }
        self.op("broadcast_in_dim", &[a], &list("broadcast_dimensions", dimensions), a.shaped(shape))
    }

    pub fn transpose(&mut self, a: &Value, order: &[usize]) -> Value {
        let shape: Vec<_> = order.iter().map(|&index| a.shape[index]).collect();
        self.op("transpose", &[a], &list("permutation", order), a.shaped(shape))
    }

    /// Each range is a start, a limit and a stride.
    pub fn slice(&mut self, a: &Value, ranges: &[[i64; 3]]) -> Value {
        let shape: Vec<_> = ranges.iter().map(|[start, limit, stride]| (limit - start + stride - 1) / stride).collect();
        self.op("slice", &[a], &columns(["start_indices", "limit_indices", "strides"], ranges), a.shaped(shape))
    }

    pub fn slice_along(&mut self, a: &Value, dimension: usize, start: i64, limit: i64) -> Value {
        let mut ranges: Vec<_> = a.shape.iter().map(|&size| [0, size, 1]).collect();
        ranges[dimension] = [start, limit, 1];
        self.slice(a, &ranges)
    }

    /// Each amount is low, high and interior.
    fn pad(&mut self, a: &Value, amounts: &[[i64; 3]]) -> Value {
        let padded =
            |(&size, [low, high, interior]): (&i64, &[i64; 3])| size + low + high + (size - 1).max(0) * interior;
        let shape: Vec<_> = a.shape.iter().zip(amounts).map(padded).collect();
        let fill = if self.random.percent(50) {
            self.splat(&sketch(&[], a.dtype, 0.0), 0.0)
        } else {
            self.operand(&[], a.dtype)
        };
        let attributes = columns(["edge_padding_low", "edge_padding_high", "interior_padding"], amounts);
        self.op("pad", &[a, &fill], &attributes, a.or(&fill).shaped(shape))
    }

    /// Pads or crops `a` to `shape`.
    pub fn resize(&mut self, a: &Value, shape: &[i64]) -> Value {
        let split = |(&from, &to): (&i64, &i64)| {
            let low = self.random.between((to - from).min(0), (to - from).max(0));
            [low, to - from - low, 0]
        };
        let amounts: Vec<_> = a.shape.iter().zip(shape).map(split).collect();
        if a.shape == shape { a.clone() } else { self.pad(a, &amounts) }
    }

    pub fn concatenate(&mut self, parts: &[Value], dimension: usize) -> Value {
        let mut whole = parts.iter().fold(parts[0].clone(), |whole, part| whole.or(part));
        whole.shape[dimension] = parts.iter().map(|part| part.shape[dimension]).sum();
        self.op("concatenate", &Vec::from_iter(parts), &format!("dimension = {dimension} : i64"), whole)
    }

    pub fn reshape_step(&mut self) -> Value {
        let a = self.any(0);
        let mut shape = a.shape.clone();
        for _ in 0..self.random.between(1, 3) {
            let index = self.random.below(shape.len());
            if shape.len() > 1 && (shape.len() > 4 || self.random.percent(50)) {
                let size = shape.remove(index);
                shape[index.saturating_sub(1)] *= size;
            } else if let Some(&size) = shape.get(index) {
                let factor = self
                    .random
                    .choose(&(1..=size.clamp(1, 20_000)).filter(|factor| size % factor == 0).collect::<Vec<_>>());
                shape.splice(index..=index, [size / factor, factor]);
            } else {
                shape.push(1);
            }
        }
        self.reshape(&a, &shape)
    }

    pub fn transpose_step(&mut self) -> Value {
        let a = self.any(2);
        let order = self.random.permutation(a.rank());
        self.transpose(&a, &order)
    }

    pub fn broadcast_step(&mut self) -> Value {
        let a = self.any(0);
        let mut sizes = a.shape.clone();
        if let Some(unit) = sizes.iter().position(|&size| size == 1).filter(|_| self.random.percent(50)) {
            sizes[unit] = self.size(self.room(&sizes));
        }
        if sizes.len() < 5 {
            sizes.push(self.size(self.room(&sizes)));
        }
        let mut places = self.random.permutation(sizes.len());
        if self.random.percent(80) {
            places[..a.rank()].sort_unstable();
        }
        let mut shape = sizes.clone();
        places.iter().zip(sizes).for_each(|(&place, size)| shape[place] = size);
        self.broadcast(&a, &shape, &places[..a.rank()])
    }

    pub fn slice_step(&mut self) -> Value {
        let a = self.any(1);
        let range = |&size: &i64| {
            let (start, stride) = (self.random.between(0, size / 3), self.random.choose(&[1, 1, 1, 2, 3]));
            if self.random.percent(40) {
                [0, size, 1]
            } else {
                [start, size - self.random.between(0, (size - start) / 2), stride]
            }
        };
        let ranges: Vec<_> = a.shape.iter().map(range).collect();
        self.slice(&a, &ranges)
    }

    pub fn reverse_step(&mut self) -> Value {
        let a = self.any(1);
        let dimensions = list("dimensions", self.random.subset(a.rank()));
        self.op("reverse", &[&a], &dimensions, a.clone())
    }

    pub fn pad_step(&mut self) -> Value {
        let a = self.any(1);
        let mut amounts = vec![[0; 3]; a.rank()];
        for _ in 0..if self.room(&a.shape) > 0 { 2 } else { 0 } {
            let index = self.random.below(a.rank());
            let interior = if self.room(&a.shape) > 1 { self.random.choose(&[0, 0, 0, 1, 2]) } else { 0 };
            let low = self.random.between(-a.shape[index].min(2), 3);
            amounts[index] = [low, self.random.between(-(a.shape[index] + low).min(2), 3), interior];
        }
        self.pad(&a, &amounts)
    }

    pub fn concatenate_step(&mut self) -> Value {
        let a = self.any(1);
        let (dimension, mut parts) = (self.random.below(a.rank()), vec![a.clone()]);
        let odd_percent = self.random.choose(&[0, 60]);
        for _ in 0..self.random.choose(&[1, 1, 2, 3, 5, 9]).min(2 * self.room(&a.shape)) {
            let mut shape = a.shape.clone();
            if self.random.percent(odd_percent) {
                shape[dimension] = self.size(shape[dimension]);
            }
            let part = self.operand(&shape, a.dtype);
            parts.insert(self.random.below(parts.len() + 1), part);
        }
        if self.random.percent(30) {
            // Parts that all lie in another order are joined in that order.
            let order = self.random.permutation(a.rank());
            let turned: Vec<_> = parts.iter().map(|part| self.transpose(part, &order)).collect();
            return self.concatenate(&turned, order.iter().position(|&old| old == dimension).unwrap());
        }
        self.concatenate(&parts, dimension)
    }

    /// A slice padded back to where it came from, as its gradient is, and combined with the whole. Both then read the
    /// same element.
    pub fn put_back_step(&mut self) -> Value {
        let a = self.any(1);
        let (dimension, mut amounts) = (self.random.below(a.rank()), vec![[0; 3]; a.rank()]);
        let size = a.shape[dimension];
        let start = self.random.between(0, size / 2);
        let limit = self.random.between(start, size);
        amounts[dimension] = [start, size - limit, 0];
        let part = self.slice_along(&a, dimension, start, limit);
        let part = if self.random.percent(30) { self.combine(&part) } else { part };
        let (padded, op) = (self.pad(&part, &amounts), self.random.choose(&["add", "maximum", "minimum"]));
        self.binary(op, &padded, &a)
    }

    /// A value combined with shifted copies of itself, several times over, which recomputation multiplies.
    pub fn stencil_step(&mut self) -> Value {
        let mut a = self.any(1);
        for _ in 0..self.random.between(1, 4) {
            let dimension = self.random.below(a.rank());
            let (size, cut) = (a.shape[dimension], self.random.between(0, a.shape[dimension].min(3)));
            let rolled = [(cut, size), (0, cut)].map(|(start, limit)| self.slice_along(&a, dimension, start, limit));
            let rolled = self.concatenate(&rolled, dimension);
            a = self.binary("add", &a, &rolled);
        }
        a
    }
}

/// An attribute for each column of `rows`.
fn columns(names: [&str; 3], rows: &[[i64; 3]]) -> String {
    [0, 1, 2].map(|column| list(names[column], rows.iter().map(|row| row[column]))).join(", ")
}
