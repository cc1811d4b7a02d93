//! Reductions, whole and windowed.

use xlac_frontend::module::Scalar::{self, *};
use xlac_frontend::module::{Kind, commas};

use crate::generated::builder::{Builder, list, sketch};
use crate::generated::program::{Piece, Value};

/// How JAX finds the first of the largest or smallest elements.
const ARG_BEST: &str = "%better = stablehlo.compare DIRECTION, %a0, %b0 : (T0, T0) -> tensor<i1>
%nan = stablehlo.compare NE, %a0, %a0 : (T0, T0) -> tensor<i1>
%wins = stablehlo.or %better, %nan : tensor<i1>
%same = stablehlo.compare EQ, %a0, %b0 : (T0, T0) -> tensor<i1>
%earlier = stablehlo.compare LT, %a1, %b1 : (T1, T1) -> tensor<i1>
%ties = stablehlo.and %same, %earlier : tensor<i1>
%first = stablehlo.or %wins, %ties : tensor<i1>
%best = stablehlo.select %wins, %a0, %b0 : tensor<i1>, T0
%index = stablehlo.select %first, %a1, %b1 : tensor<i1>, T1
stablehlo.return %best, %index : T0, T1";

/// Associative, but not commutative.
const FIRST_NOT_ZERO: &str = "%zero = stablehlo.constant dense<0> : T0
%found = stablehlo.compare NE, %a0, %zero : (T0, T0) -> tensor<i1>
%r = stablehlo.select %found, %a0, %b0 : tensor<i1>, T0
stablehlo.return %r : T0";

/// Neither.
const HORNER: &str = "%three = stablehlo.constant dense<3> : T0
%shifted = stablehlo.multiply %a0, %three : T0
%r = stablehlo.add %shifted, %b0 : T0
stablehlo.return %r : T0";

/// A block with these arguments, in whose `body` `T0` stands for a scalar of the first of `dtypes`.
fn block(arguments: impl Iterator<Item = (char, usize)>, dtypes: &[Scalar], body: &str) -> String {
    let arguments = commas(arguments.map(|(side, index)| format!("%{side}{index}: T{index}")));
    let text = format!("{{\n^bb0({arguments}):\n  {}\n}}", body.replace('\n', "\n  "));
    dtypes
        .iter()
        .enumerate()
        .fold(text, |text, (index, dtype)| text.replace(&format!("T{index}"), &format!("tensor<{dtype}>")))
}

fn combiner(dtypes: &[Scalar], body: &str) -> String {
    block(['a', 'b'].into_iter().flat_map(|side| (0..dtypes.len()).map(move |index| (side, index))), dtypes, body)
}

/// A region that takes `%a0`, `%a1`, ... and then `%b0`, `%b1`, ...
pub fn scalar_region(dtypes: &[Scalar], body: &str) -> Vec<Piece> {
    vec![Piece::Text(format!(" ({})", combiner(dtypes, body)))]
}

/// A region that takes `%a0`, `%b0`, `%a1`, `%b1`, ...
pub fn comparator_region(dtypes: &[Scalar], body: &str) -> Vec<Piece> {
    vec![Piece::Text(format!(
        " ({})",
        block((0..dtypes.len()).flat_map(|index| [('a', index), ('b', index)]), dtypes, body)
    ))]
}

pub fn applying(op: &str) -> String {
    format!("%r = stablehlo.{op} %a0, %b0 : T0\nstablehlo.return %r : T0")
}

/// One dimension of a sliding window.
#[derive(Clone, Copy)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    pub padding: [i64; 2],
    pub spread: i64,
    pub window_spread: i64,
}

impl Window {
    pub const UNIT: Self = Self { size: 1, stride: 1, padding: [0, 0], spread: 1, window_spread: 1 };

    pub fn places(&self, extent: i64) -> i64 {
        let room = ((extent - 1) * self.spread + 1).max(0) + self.padding[0] + self.padding[1];
        let span = (self.size - 1) * self.window_spread + 1;
        if span > room { 0 } else { (room - span) / self.stride + 1 }
    }

    /// The strides and the padding, and the two dilations under these names.
    pub fn attributes(windows: &[Self], dilations: [&str; 2]) -> String {
        let padding: Vec<_> = windows.iter().map(|window| window.padding).collect();
        commas([
            list("window_strides", windows.iter().map(|window| window.stride)),
            format!("padding = dense<{padding:?}> : tensor<{}x2xi64>", windows.len()),
            list(dilations[0], windows.iter().map(|window| window.spread)),
            list(dilations[1], windows.iter().map(|window| window.window_spread)),
        ])
    }
}

impl Builder {
    pub fn window(&mut self, extent: i64) -> Window {
        let mut rarely =
            |usual: i64, others: &[i64]| if self.random.percent(75) { usual } else { self.random.choose(others) };
        let (stride, spread, window_spread) = (rarely(1, &[2, 2, 3]), rarely(1, &[1, 2]), rarely(1, &[1, 2]));
        let padding = [0; 2].map(|_| self.random.choose(&[0, 0, 1, 1, 2, -1]).max(-extent / 2));
        Window { size: self.random.between(1, extent.min(3)), stride, padding, spread, window_spread }
    }

    fn reducer_for(&mut self, a: &Value) -> &'static str {
        self.random.choose(match a.dtype.kind() {
            Kind::Bool => &["and", "or", "xor"],
            Kind::Float => &["add", "add", "add", "maximum", "minimum"],
            _ => &["add", "add", "maximum", "minimum", "multiply", "or", "xor"],
        })
    }

    /// The value that changes nothing under `op`, or for a maximum or a minimum at times any other.
    fn initial(&mut self, op: &str, dtype: Scalar) -> Value {
        let like = sketch(&[], dtype, 0.0);
        let lowest = op == "maximum";
        let literal = match (op, dtype) {
            ("multiply" | "and", _) => return self.splat(&like, 1.0),
            ("add" | "or" | "xor", _) => return self.splat(&like, 0.0),
            _ if matches!(dtype, F8E4M3FN | F8E5M2 | Bool) || self.random.percent(30) => {
                let other = self.operand(&[], dtype);
                // A softmax whose maximum is far too large underflows.
                return self.conforming(&other, &Value { bound: 6.0, ..like });
            }
            (_, F16) => if lowest { "0xFC00" } else { "0x7C00" }.into(),
            (_, BF16) => if lowest { "0xFF80" } else { "0x7F80" }.into(),
            (_, F32) => if lowest { "0xFF800000" } else { "0x7F800000" }.into(),
            (_, F64) => if lowest { "0xFFF0000000000000" } else { "0x7FF0000000000000" }.into(),
            _ => {
                let least = if dtype.kind() == Kind::Signed { -(1i128 << (dtype.bits() - 1)) } else { 0 };
                (if lowest { least } else { least + (1 << dtype.bits()) - 1 }).to_string()
            }
        };
        let is_float = like.is_float();
        self.literal(&literal, Value { finite: !is_float, bound: if is_float { 0.0 } else { f64::INFINITY }, ..like })
    }

    /// The input, the initial value and the kind of result, for combining `terms` elements of `a` by `op`.
    fn reduction(&mut self, op: &str, a: &Value, terms: i64) -> [Value; 3] {
        let a = if op == "add" && a.exact { self.summable(a, terms as f64) } else { a.clone() };
        let initial = self.initial(op, a.dtype);
        let bound = match op {
            "add" => a.bound * terms.max(1) as f64,
            "maximum" | "minimum" => a.bound.max(initial.bound),
            _ => f64::INFINITY,
        };
        let result = Value { bound, ..a.or(&initial) };
        [a, initial, result]
    }

    pub fn reduce(&mut self, op: &str, a: &Value, dimensions: &[usize]) -> Value {
        let terms = dimensions.iter().map(|&index| a.shape[index]).product();
        let parts = self.reduction(op, a, terms);
        self.reduce_from(op, parts.each_ref(), dimensions)
    }

    pub fn reduce_from(&mut self, op: &str, [a, initial, result]: [&Value; 3], dimensions: &[usize]) -> Value {
        let shape: Vec<_> = kept(a, dimensions).into_iter().map(|index| a.shape[index]).collect();
        let region = scalar_region(&[a.dtype], &applying(op));
        self.op_with("reduce", &[a, initial], region, &list("dimensions", dimensions), &[result.shaped(shape)])
            .remove(0)
    }

    /// A reduction of `a`, broadcast back to its shape.
    pub fn reduce_in_place(&mut self, op: &str, a: &Value, dimensions: &[usize]) -> Value {
        let reduced = self.reduce(op, a, dimensions);
        self.pool.extend(Some(reduced.clone()).filter(|reduced| reduced.exact));
        self.broadcast(&reduced, &a.shape, &kept(a, dimensions))
    }

    pub fn reduced_dimensions(&mut self, a: &Value) -> Vec<usize> {
        match self.random.below(4) {
            0 => self.random.subset(a.rank()),
            1 => vec![self.random.below(a.rank())],
            2 if self.random.percent(40) => (0..a.rank()).collect(),
            _ => vec![a.rank() - 1],
        }
    }

    pub fn reduce_step(&mut self) -> Value {
        let a = self.any(1);
        let (op, dimensions) = (self.reducer_for(&a), self.reduced_dimensions(&a));
        let terms: i64 = dimensions.iter().map(|&index| a.shape[index]).product();
        if op == "add" && terms > 0 && self.random.percent(25) {
            // xlac adds such a value in once.
            let [a, _, mut result] = self.reduction(op, &a, terms + 1);
            let initial = self.splat(&a.shaped([]), 1.0);
            result.bound += 1.0;
            return self.reduce_from(op, [&a, &initial, &result], &dimensions);
        }
        self.reduce(op, &a, &dimensions)
    }

    /// The shape of softmax and layer norm, in exact arithmetic.
    pub fn normalize_step(&mut self) -> Value {
        let mut a = self.any(1);
        let mut dimensions = self.reduced_dimensions(&a);
        for _ in 0..self.random.between(1, 3) {
            let op = self.reducer_for(&a);
            let reduced = self.reduce_in_place(op, &a, &dimensions);
            let wide = self.convert(&a, reduced.dtype);
            a = self.binary(if a.dtype == Bool { "xor" } else { "subtract" }, &wide, &reduced);
            if self.random.percent(15) {
                dimensions = self.reduced_dimensions(&a);
            }
        }
        a
    }

    pub fn arg_max_step(&mut self) -> Value {
        let a = self.any(1);
        let with_nans = Value { finite: false, ..sketch(&a.shape, F32, 5.0) };
        let a = if self.random.percent(40) { self.parameter(with_nans, [-5, 5]) } else { a };
        let dimension = self.random.below(a.rank());
        let (op, direction) = self.random.choose(&[("maximum", "GT"), ("minimum", "LT")]);
        let (initial, positions) = (self.initial(op, a.dtype), self.iota(&a.shape, dimension));
        let zero = self.splat(&positions.shaped([]), 0.0);
        let shape: Vec<_> = kept(&a, &[dimension]).into_iter().map(|index| a.shape[index]).collect();
        let results = [a.or(&initial).shaped(&shape[..]), positions.shaped(shape)];
        let region = scalar_region(&[a.dtype, I32], &ARG_BEST.replace("DIRECTION", direction));
        let best = self.op_with(
            "reduce",
            &[&a, &positions, &initial, &zero],
            region,
            &list("dimensions", [dimension]),
            &results,
        );
        self.pool.push(best[0].clone());
        best[1].clone()
    }

    /// A reduction that is right only in order.
    pub fn ordered_reduce_step(&mut self) -> Value {
        let a = self.any(1);
        let (a, dimensions) = (self.convert(&a, I32), self.reduced_dimensions(&a));
        let initial = self.operand(&[], I32);
        let shape: Vec<_> = kept(&a, &dimensions).into_iter().map(|index| a.shape[index]).collect();
        let region = scalar_region(&[I32], self.random.choose(&[FIRST_NOT_ZERO, HORNER]));
        let result = sketch(&shape, I32, f64::INFINITY);
        self.op_with("reduce", &[&a, &initial], region, &list("dimensions", dimensions), &[result]).remove(0)
    }

    /// Overlapping windows on a picture that fills the budget.
    pub fn filter_step(&mut self) -> Value {
        let channels = self.random.choose(&[1, 1, 3, 4, 8]);
        let width = self.random.choose(&[16, 24, 33, 40]);
        let height = (self.budget / (width * channels)).max(1) + self.random.between(0, 7);
        let dtype = self.dtype();
        let picture = self.operand(&[height, width, channels], dtype);
        let mut window = |extent: i64| Window { size: self.random.between(1, 5).min(extent), ..self.window(extent) };
        let windows = [window(height), window(width), Window::UNIT];
        let filtered = self.reduce_window(&picture, &windows);
        if dtype == Bool { filtered } else { self.epilogue(filtered) }
    }

    fn reduce_window(&mut self, a: &Value, windows: &[Window]) -> Value {
        let op = self.reducer_for(a);
        let [a, initial, result] = self.reduction(op, a, windows.iter().map(|window| window.size).product());
        let shape: Vec<_> = windows.iter().zip(&a.shape).map(|(window, &extent)| window.places(extent)).collect();
        let sizes = list("window_dimensions", windows.iter().map(|window| window.size));
        let attributes = format!("{sizes}, {}", Window::attributes(windows, ["base_dilations", "window_dilations"]));
        let region = scalar_region(&[a.dtype], &applying(op));
        self.op_with("reduce_window", &[&a, &initial], region, &attributes, &[result.shaped(shape)]).remove(0)
    }

    fn pooling_windows(&mut self, a: &Value) -> Vec<Window> {
        let mut windows = vec![Window::UNIT; a.rank()];
        for _ in 0..if self.room(&a.shape) > 0 { 2 } else { 0 } {
            let dimension = self.random.below(a.rank());
            windows[dimension] = self.window(a.shape[dimension]);
        }
        windows
    }

    pub fn window_step(&mut self) -> Value {
        let a = self.any(1);
        let windows = self.pooling_windows(&a);
        self.reduce_window(&a, &windows)
    }

    /// A running reduction as JAX writes it, or one that is nearly that.
    pub fn scan_step(&mut self) -> Value {
        let a = self.any(1);
        let dimension = self.random.below(a.rank());
        // The interpreter takes each window anew.
        let size = a.shape[dimension].min(20 * self.budget / a.count().max(1) + 100_000 / a.count().max(1));
        let a = self.slice_along(&a, dimension, 0, size);
        let mut window = Window { size: size.max(1), padding: [size.max(1) - 1, 0], ..Window::UNIT };
        match self.random.below(16) {
            0 => window.padding[0] += 1,
            1 => window.size = (size - 1).max(1),
            2 => window.stride = 2,
            3 => window.padding[1] = 1,
            _ => {}
        }
        if self.random.percent(35) {
            window.padding.reverse();
        }
        let mut windows = vec![Window::UNIT; a.rank()];
        windows[dimension] = window;
        self.reduce_window(&a, &windows)
    }

    /// The gradient of max pooling.
    pub fn unpool_step(&mut self) -> Value {
        let a = self.any(1);
        let (a, mut windows) = (self.summable(&a, 9.0), self.pooling_windows(&a));
        for window in &mut windows {
            *window = Window {
                spread: 1,
                window_spread: 1,
                padding: window.padding.map(|amount| amount.clamp(0, window.size - 1)),
                ..*window
            };
        }
        let shape: Vec<_> = windows.iter().zip(&a.shape).map(|(window, &extent)| window.places(extent)).collect();
        let (a, source) = (self.finite(&a), self.operand(&shape, a.dtype));
        let [source, zero, result] = self.reduction("add", &source, 9);
        let select = "%r = stablehlo.compare GE, %a0, %b0 : (T0, T0) -> tensor<i1>\nstablehlo.return %r : tensor<i1>";
        let regions = format!(" ({}, {})", combiner(&[a.dtype], select), combiner(&[a.dtype], &applying("add")));
        let sizes = list("window_dimensions", windows.iter().map(|window| window.size));
        let attributes = format!("{sizes}, {}", Window::attributes(&windows, ["base_dilations", "window_dilations"]));
        let result = [result.shaped(&a.shape[..])];
        self.op_with("select_and_scatter", &[&a, &source, &zero], vec![Piece::Text(regions)], &attributes, &result)
            .remove(0)
    }
}

fn kept(a: &Value, reduced: &[usize]) -> Vec<usize> {
    (0..a.rank()).filter(|index| !reduced.contains(index)).collect()
}
