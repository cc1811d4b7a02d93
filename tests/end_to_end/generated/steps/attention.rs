//! Attention with several heads and its gradient, in the spellings that models have and in some that they do not.

use xlac_frontend::module::Scalar::{self, *};

use crate::generated::builder::{Builder, sketch};
use crate::generated::program::Value;

/// The dimensions of a query, key or value, as `[batch, head, position, feature]`, in the order of its tensor.
type Layout = [usize; 4];

struct Softmax {
    exponentials: Value,
    total: Value,
    probabilities: Value,
    /// Where the scores were kept.
    masks: Vec<Value>,
}

impl Builder {
    fn heads(&mut self, sizes: [i64; 4], layout: Layout, dtype: Scalar) -> Value {
        // Several heads may share one's keys and values.
        let shared = self.random.percent(15);
        let kept: Vec<_> = (0..4).filter(|&place| !shared || layout[place] != 1).collect();
        let shape = Vec::from_iter(kept.iter().map(|&place| sizes[layout[place]]));
        let value = if self.sliced {
            self.parameter(sketch(&shape, dtype, 2.0), [-2, 2])
        } else {
            self.small(&shape, dtype, 2.0)
        };
        self.broadcast(&value, &layout.map(|role| sizes[role]), &kept)
    }

    pub fn multi_head_step(&mut self) -> Value {
        let (dtype, layout) = (self.layer_dtype(), self.random.choose(&[[0, 1, 2, 3], [0, 2, 1, 3]]));
        let lengths = [1, 5, 16, 17, 32, 64, 65, 96, 128, 130, 192, 256];
        let lengths = &lengths[..lengths.partition_point(|length| length * length <= self.budget.max(300))];
        let (batch, heads, queries) =
            (self.random.between(1, 2), self.random.between(1, 2), self.random.choose(lengths));
        let keys = if self.random.percent(60) { queries } else { self.random.choose(lengths) };
        let depth = self.random.choose(&[8, 16, 32, 40, 64, 64, 128]).min(self.budget / 8);
        let width = if self.random.percent(85) { depth } else { self.features(64) };
        let [q, k, v] = [(queries, depth), (keys, depth), (keys, width)]
            .map(|(rows, features)| self.heads([batch, heads, rows, features], layout, dtype));

        let [batch_dim, head_dim, position, feature] = layout;
        let wide = if self.random.percent(50) { F32 } else { dtype };
        let scale = self.random.choose(&[0.125, 0.125, -0.125, 0.0625]) / if depth > 32 { 2.0 } else { 1.0 };
        let early = self.random.percent(30);
        let q = if early { self.scaled("multiply", &q, scale) } else { q };
        let like = Value { exact: false, ..sketch(&[], wide, 32.0) };
        let mut scores =
            self.dot([&q, &k], &[(batch_dim, batch_dim), (head_dim, head_dim)], &[(feature, feature)], &like);
        if !early {
            let (op, number) = self.random.choose(&[("multiply", scale), ("divide", scale.recip())]);
            scores = self.scaled(op, &scores, number);
        }
        let mut masks = Vec::new();
        for _ in 0..self.random.below(3) {
            scores = self.adjust_scores(&scores, &mut masks);
        }
        let along = if self.random.percent(92) { 3 } else { 2 };
        let softmax = self.shifted_softmax(&scores, along, masks);
        let mut weights = softmax.probabilities.clone();
        if self.random.percent(10) {
            let kept = self.small(&weights.shape, wide, 1.0);
            weights = self.rounded("multiply", &[&weights, &kept]);
        }
        self.program.results.extend(self.random.percent(8).then(|| weights.clone()));
        let weights = self.rounded_to(&weights, dtype);
        let like = weights.clone();
        if self.random.percent(35) {
            self.attention_gradient([&q, &k, &v], &softmax, &weights, layout);
        }
        let output = match self.random.percent(50) {
            true => self.dot([&weights, &v], &[(0, batch_dim), (1, head_dim)], &[(3, position)], &like),
            false => self.dot([&v, &weights], &[(batch_dim, 0), (head_dim, 1)], &[(position, 3)], &like),
        };
        let order = self.random.choose(&[[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]]);
        self.transpose(&output, &order)
    }

    fn rounded_to(&mut self, value: &Value, dtype: Scalar) -> Value {
        if value.dtype == dtype {
            value.clone()
        } else {
            self.op("convert", &[value], "", Value { dtype, ..value.clone() })
        }
    }

    /// Adds some of the three gradients to the results.
    fn attention_gradient(&mut self, [q, k, v]: [&Value; 3], of: &Softmax, weights: &Value, layout: Layout) {
        let ([batch, head, position, feature], softmax) = (layout, &of.probabilities);
        let mut shape = q.shape.clone();
        shape[feature] = v.shape[feature];
        // One that followed the values would make terms so large that 16 bits lose their difference.
        let seed = self.parameter(sketch(&shape, v.dtype, 1.0), [-1, 1]);
        let of_weights = self.dot([&seed, v], &[(batch, batch), (head, head)], &[(feature, feature)], softmax);
        let of_weights = self.scaled("multiply", &of_weights, 0.0625);
        let miss = self.random.below(12);
        let mut of_scores = if softmax.dtype == F32 && miss >= 6 {
            self.autodiff_of_softmax(of, &of_weights)
        } else {
            let both = self.rounded("multiply", &[if miss == 0 { softmax } else { &of_weights }, softmax]);
            let mean = self.reduce_from_identity("add", &both, if miss == 1 { 2 } else { 3 });
            let centred = self.rounded(if miss == 2 { "add" } else { "subtract" }, &[&of_weights, &mean]);
            self.rounded("multiply", &[&centred, softmax])
        };
        for visible in &of.masks {
            let zeros = self.splat(&of_scores, 0.0);
            of_scores = self.select(visible, &of_scores, &zeros);
        }
        let of_scores = self.rounded_to(&of_scores, v.dtype);
        let (is_joined, mut gradients) = (self.sliced && q.shape == v.shape && self.random.percent(80), Vec::new());
        for (left, along, right) in [(&of_scores, 3, k), (&of_scores, 2, q), (weights, 2, &seed)] {
            if self.random.percent(80) {
                let gradient = self.dot([left, right], &[(0, batch), (1, head)], &[(along, position)], weights);
                // A gradient may cancel to nothing, which would leave no scale for the tolerance.
                let offset = if is_joined { gradient } else { self.scaled("add", &gradient, 1.0) };
                gradients.push(offset);
            }
        }
        if is_joined && !gradients.is_empty() {
            // As the gradient of one projection for all three. A part of ones gives the scale.
            let ones = self.splat(&gradients[0], 1.0);
            gradients.insert(self.random.below(gradients.len() + 1), Value { exact: false, ..ones });
            let (order, dim) = (self.random.choose(&[[0, 1, 2, 3], [0, 2, 1, 3]]), self.random.below(4));
            let parts: Vec<Value> = gradients.iter().map(|gradient| self.transpose(gradient, &order)).collect();
            gradients = vec![self.concatenate(&parts, dim)];
        }
        self.program.results.extend(gradients);
    }

    /// The gradient of the scores as JAX derives it, from that `of_weights`.
    fn autodiff_of_softmax(&mut self, Softmax { exponentials, total, .. }: &Softmax, of_weights: &Value) -> Value {
        let (square, one) = (self.rounded("multiply", &[total, total]), self.splat(total, 1.0));
        let inverse_square = self.rounded("divide", &[&one, &square]);
        let scaled = self.rounded("multiply", &[of_weights, &inverse_square]);
        let terms = self.rounded("multiply", &[&scaled, exponentials]);
        let of_total = self.reduce_from_identity("add", &terms, 3);
        let (of_total, direct) = (self.rounded("negate", &[&of_total]), self.rounded("divide", &[of_weights, total]));
        let of_exponentials = self.rounded("add", &[&direct, &of_total]);
        self.rounded("multiply", &[&of_exponentials, exponentials])
    }

    /// A mask, which is added to the `masks`, a bias or a cap. A mask may hide a whole row.
    fn adjust_scores(&mut self, scores: &Value, masks: &mut Vec<Value>) -> Value {
        let along = self.random.choose(&[&[2, 3][..], &[0, 3], &[0, 1, 2, 3], &[1, 2, 3], &[2]]);
        let shape: Vec<_> = along.iter().map(|&dim| scores.shape[dim]).collect();
        let visible = match self.random.below(8) {
            0 => return self.rounded("tanh", &[scores]),
            1 | 2 => {
                let bias = self.small(&shape, scores.dtype, 2.0);
                let bias = self.broadcast(&bias, &scores.shape, along);
                return self.rounded("add", &[scores, &bias]);
            }
            3 | 4 => {
                let mask = self.operand(&shape, Bool);
                self.broadcast(&mask, &scores.shape, along)
            }
            _ => {
                let (row, column) = (self.iota(&scores.shape, 2), self.iota(&scores.shape, 3));
                let (shift, direction) = (
                    self.random.choose(&[0, 0, 0, 3, -1, 70]),
                    self.random.choose(&["GE", "GE", "GE", "GT", "LE", "NE"]),
                );
                let shift = self.splat(&row, shift.into());
                let row = self.binary("add", &row, &shift);
                self.compare(direction, &row, &column)
            }
        };
        let hidden = match (self.random.below(4), scores.dtype) {
            (0, _) => self.splat(scores, -2.0),
            (1, F32) => self.splat(scores, -1e30),
            _ => self.negative_infinity(scores),
        };
        masks.push(visible.clone());
        self.select(&visible, scores, &hidden)
    }

    fn negative_infinity(&mut self, like: &Value) -> Value {
        let bits = match like.dtype {
            F16 => "0xFC00",
            BF16 => "0xFF80",
            _ => "0xFF800000",
        };
        self.literal(bits, Value { finite: false, ..like.clone() })
    }

    /// As `jax.nn.softmax` writes it.
    fn shifted_softmax(&mut self, scores: &Value, along: usize, masks: Vec<Value>) -> Softmax {
        let largest = self.reduce_from_identity("maximum", scores, along);
        let shifted = self.rounded("subtract", &[scores, &largest]);
        let exponentials = self.rounded("exponential", &[&shifted]);
        let total = self.reduce_from_identity("add", &exponentials, along);
        Softmax { probabilities: self.rounded("divide", &[&exponentials, &total]), exponentials, total, masks }
    }

    fn reduce_from_identity(&mut self, op: &str, a: &Value, along: usize) -> Value {
        let scalar = a.shaped([]);
        let initial = if op == "add" { self.splat(&scalar, 0.0) } else { self.negative_infinity(&scalar) };
        let reduced = self.reduce_from(op, [a, &initial, a], &[along]);
        self.broadcast(&reduced, &a.shape, &Vec::from_iter((0..a.rank()).filter(|&dim| dim != along)))
    }
}
