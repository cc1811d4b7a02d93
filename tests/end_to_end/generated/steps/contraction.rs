//! Products of matrices, with what follows them in a layer, and convolutions.

use xlac_frontend::module::Scalar::*;

use super::reduction::Window;
use crate::generated::builder::{Builder, exact_limit, list};
use crate::generated::program::Value;

/// TF32 holds whole numbers up to here.
const TF32_LIMIT: f64 = 2048.0;

impl Builder {
    /// `a`, a partner of this `shape`, and the kind of value that sums of `terms` of their products are.
    fn factors(&mut self, a: &Value, shape: &[i64], terms: i64) -> [Value; 3] {
        let terms = terms.max(1) as f64;
        let a = if a.dtype == Bool { self.convert(a, I8) } else { a.clone() };
        let widens = exact_limit(a.dtype) < 4.0 * terms || self.random.percent(30);
        let dtype = match a.dtype {
            F16 | BF16 | F8E4M3FN | F8E5M2 if widens => F32,
            I8 | I4 | U8 if widens => I32,
            dtype => dtype,
        };
        let b = self.operand(shape, a.dtype);
        let room = if a.is_float() { (exact_limit(dtype) / terms).sqrt().min(TF32_LIMIT) } else { f64::INFINITY };
        let [a, b] = [a, b].map(|factor| {
            let factor = self.finite(&factor);
            self.within(&factor, room)
        });
        let result = Value { dtype, bound: a.bound.max(1.0) * b.bound.max(1.0) * terms, ..a.clone() };
        [a, b, result]
    }

    /// Each pair is a dimension of `a` and one of `b`.
    pub fn dot(
        &mut self,
        [a, b]: [&Value; 2],
        batch: &[(usize, usize)],
        depth: &[(usize, usize)],
        like: &Value,
    ) -> Value {
        let ((a_batch, b_batch), (a_depth, b_depth)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (batch.iter().copied().unzip(), depth.iter().copied().unzip());
        let free = |value: &Value, used: [&[usize]; 2]| {
            (0..value.rank())
                .filter(|index| !used.concat().contains(index))
                .map(|index| value.shape[index])
                .collect::<Vec<_>>()
        };
        let batch_sizes = a_batch.iter().map(|&index| a.shape[index]).collect();
        let shape = [batch_sizes, free(a, [&a_batch, &a_depth]), free(b, [&b_batch, &b_depth])].concat();
        let numbers = format!(
            "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {a_batch:?}, rhs_batching_dimensions = \
             {b_batch:?}, lhs_contracting_dimensions = {a_depth:?}, rhs_contracting_dimensions = {b_depth:?}>"
        );
        self.op("dot_general", &[a, b], &numbers, like.shaped(shape))
    }

    pub fn dot_step(&mut self) -> Value {
        let least_rank = self.random.choose(&[1, 2, 2]);
        let a = self.any(least_rank);
        let order =
            if self.random.percent(50) { (0..a.rank()).rev().collect() } else { self.random.permutation(a.rank()) };
        let contracted = self.random.choose(&[1, 1, 1, 1, 1, 2, 0]).min(a.rank());
        let batched = self.random.choose(&[0, 0, 0, 1, 2]).min(a.rank() - contracted);
        let (depth, rest) = order.split_at(contracted);
        let (rows, batch) = rest.split_at(rest.len() - batched);
        let sizes = |dimensions: &[usize]| dimensions.iter().map(|&index| a.shape[index]).collect::<Vec<_>>();
        let shared = [sizes(batch), sizes(depth)].concat();
        let room =
            self.room(&shared).min(self.room(&[sizes(batch), sizes(rows)].concat())).min(12 * self.room(&a.shape) + 8);
        let columns = self.random.choose(&[0, 1, 1, 1, 1, 2]).min(5usize.saturating_sub(rest.len()));
        let all = [shared, self.sizes(columns, room)].concat();

        let places =
            if self.random.percent(50) { (0..all.len()).collect() } else { self.random.permutation(all.len()) };
        let mut shape = all.clone();
        places.iter().zip(all).for_each(|(&place, size)| shape[place] = size);
        let [a, b, like] = self.factors(&a, &shape, sizes(depth).iter().product());
        let swap = self.random.percent(30);
        let pair = |(&own, &place): (&usize, &usize)| if swap { (place, own) } else { (own, place) };
        let pairs: Vec<_> = batch.iter().chain(depth).zip(&places).map(pair).collect();
        let product = self.dot(if swap { [&b, &a] } else { [&a, &b] }, &pairs[..batched], &pairs[batched..], &like);
        self.epilogue(product)
    }

    /// Biases, scales, residuals and rectifiers, in any order.
    pub fn epilogue(&mut self, mut value: Value) -> Value {
        for _ in 0..self.random.below(4) {
            self.pool.push(value.clone());
            value = match self.random.below(5) {
                0 | 1 if value.rank() > 0 => {
                    let along =
                        if self.random.percent(75) { value.rank() - 1 } else { self.random.below(value.rank()) };
                    let bias = self.operand(&[value.shape[along]], value.dtype);
                    let bias = self.broadcast(&bias, &value.shape, &[along]);
                    let op = self.random.choose(&["add", "add", "add", "multiply", "subtract"]);
                    self.binary(op, &value, &bias)
                }
                2 | 3 => {
                    let (op, number) = self.random.choose(&[
                        ("maximum", 0.0),
                        ("maximum", 1.0),
                        ("multiply", 2.0),
                        ("multiply", -3.0),
                    ]);
                    let constant = self.splat(&value, number);
                    self.binary(op, &value, &constant)
                }
                _ => self.combine(&value),
            };
        }
        value
    }

    pub fn convolution_step(&mut self) -> Value {
        let a = self.any(3);
        self.convolve(&a, false)
    }

    /// A `regular` one has its channels last, and many of them.
    pub fn convolve(&mut self, a: &Value, regular: bool) -> Value {
        let rank = a.rank();
        let mut layout = || match if regular { 1 } else { self.random.below(3) } {
            0 => (0..rank).collect(),
            1 => [0, rank - 1].into_iter().chain(1..rank - 1).collect(),
            _ => self.random.permutation(rank),
        };
        let [input, kernel, output]: [Vec<_>; 3] = [layout(), layout(), layout()];
        let (batch, features) = (a.shape[input[0]], a.shape[input[1]]);
        let divisor = |builder: &mut Self, size: i64| builder.random.choose(&[1, size.max(1), 2 - size % 2]);
        let (feature_groups, batch_groups) = match self.random.below(if regular { 30 } else { 6 }) {
            0 | 1 => (divisor(self, features), 1),
            2 => (1, divisor(self, batch)),
            _ => (1, 1),
        };
        let mut windows: Vec<_> = input[2..].iter().map(|&index| self.window(a.shape[index])).collect();
        // A gradient has windows as large as an image.
        if regular && self.random.percent(25) {
            for (window, &index) in windows.iter_mut().zip(&input[2..]) {
                window.size = self.random.between(a.shape[index] / 2, a.shape[index]).clamp(1, 9);
            }
        }
        let groups = feature_groups * batch_groups;
        let outputs = groups
            * self.size((features.min(8) * self.room(&a.shape).min(4) / groups).min(self.room(&[features, 3, 3]) + 1));

        let outputs = if regular { groups * self.random.choose(&[8, 16]) } else { outputs };

        let arranged = |layout: &[usize], sizes: Vec<i64>| {
            let mut shape = sizes.clone();
            layout.iter().zip(sizes).for_each(|(&place, size)| shape[place] = size);
            shape
        };
        let taps: Vec<_> = windows.iter().map(|window| window.size).collect();
        let terms = features / feature_groups * taps.iter().product::<i64>();
        let [a, weights, like] =
            self.factors(a, &arranged(&kernel, [vec![features / feature_groups, outputs], taps].concat()), terms);
        let places = windows.iter().zip(&input[2..]).map(|(window, &index)| window.places(a.shape[index])).collect();
        let shape = arranged(&output, [vec![batch / batch_groups, outputs], places].concat());

        let letters = |layout: &[usize], special: [&str; 2]| {
            let role = |place| layout.iter().position(|&other| other == place).unwrap();
            let letter =
                |role: usize| special.get(role).map_or_else(|| (role - 2).to_string(), |letter| letter.to_string());
            (0..rank).map(role).map(letter).collect::<Vec<_>>().join(", ")
        };
        let attributes = format!(
            "dimension_numbers = #stablehlo.conv<[{}]x[{}]->[{}]>, feature_group_count = {feature_groups} : i64, \
             batch_group_count = {batch_groups} : i64, {}, {}",
            letters(&input, ["b", "f"]),
            letters(&kernel, ["i", "o"]),
            letters(&output, ["b", "f"]),
            Window::attributes(&windows, ["lhs_dilation", "rhs_dilation"]),
            list("window_reversal", windows.iter().map(|_| self.random.percent(15))).replace("i64", "i1"),
        );
        let convolved = self.op("convolution", &[&a, &weights], &attributes, like.shaped(shape));
        self.epilogue(convolved)
    }
}
