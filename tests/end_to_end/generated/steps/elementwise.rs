//! Element-wise ops.

use xlac_frontend::module::Kind;
use xlac_frontend::module::Scalar::*;

use crate::generated::builder::{Builder, exact_limit, sketch};
use crate::generated::program::Value;

impl Builder {
    /// `a op b`, with operands made small enough for the result to be exact.
    pub fn binary(&mut self, op: &str, a: &Value, b: &Value) -> Value {
        let limit = exact_limit(a.dtype);
        let room = match op {
            "add" | "subtract" => limit / 2.0,
            "multiply" => limit.sqrt(),
            _ => f64::INFINITY,
        };
        let [a, b] = [a, b].map(|operand| self.within(operand, room));
        let bound = match op {
            "subtract" if a.dtype.kind() == Kind::Unsigned => f64::INFINITY,
            "add" | "subtract" => a.bound + b.bound,
            "multiply" => a.bound.max(1.0) * b.bound.max(1.0),
            "maximum" | "minimum" => a.bound.max(b.bound),
            _ => f64::INFINITY,
        };
        self.op(op, &[&a, &b], "", Value { bound, ..a.or(&b) })
    }

    pub fn compare(&mut self, direction: &str, a: &Value, b: &Value) -> Value {
        let attribute = format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
        self.op("compare", &[a, b], &attribute, sketch(&a.shape, Bool, 1.0))
    }

    pub fn select(&mut self, condition: &Value, a: &Value, b: &Value) -> Value {
        self.op("select", &[condition, a, b], "", a.or(b))
    }

    /// `a` and some other operand under some binary op.
    pub fn combine(&mut self, a: &Value) -> Value {
        let ops: &[&str] = match a.dtype.kind() {
            Kind::Bool => &["and", "or", "xor", "maximum"],
            Kind::Signed | Kind::Unsigned if self.random.percent(50) => &[
                "and",
                "or",
                "xor",
                "divide",
                "remainder",
                "shift_left",
                "shift_right_logical",
                "shift_right_arithmetic",
            ],
            _ => &["add", "add", "add", "subtract", "multiply", "multiply", "maximum", "minimum"],
        };
        let (op, b) = (self.random.choose(ops), self.operand(&a.shape, a.dtype));
        if self.random.percent(70) { self.binary(op, a, &b) } else { self.binary(op, &b, a) }
    }

    pub fn binary_step(&mut self) -> Value {
        let a = self.any(0);
        self.combine(&a)
    }

    pub fn unary_step(&mut self) -> Value {
        let a = self.any(0);
        let op = self.random.choose(match a.dtype.kind() {
            Kind::Bool => &["not"][..],
            Kind::Unsigned => &["not", "negate", "popcnt", "count_leading_zeros"],
            Kind::Signed => &["not", "negate", "abs", "sign", "popcnt", "count_leading_zeros"],
            _ => &["negate", "abs", "sign", "floor", "ceil", "round_nearest_even", "round_nearest_afz"],
        });
        if !a.is_float() {
            return self.op(op, &[&a], "", Value { bound: f64::INFINITY, ..a.clone() });
        }
        if matches!(op, "negate" | "abs" | "sign") {
            return self.op(op, &[&a], "", a.clone());
        }
        // Halves and quarters are exact too, and rounding makes them whole again.
        let divisor = self.random.choose(&[2.0, 4.0, -2.0]);
        let divisor = self.splat(&a, divisor);
        let fraction = self.op("divide", &[&a, &divisor], "", a.clone());
        self.op(op, &[&fraction], "", a)
    }

    pub fn select_step(&mut self) -> Value {
        let a = self.any(0);
        let b = self.operand(&a.shape, a.dtype);
        let direction = self.random.choose(&["EQ", "NE", "LT", "LE", "GT", "GE"]);
        let condition = match self.random.below(6) {
            0 => self.operand(&[], Bool),
            1 => self.operand(&a.shape, Bool),
            2 if a.rank() > 0 => {
                let [row, column] =
                    [0; 2].map(|_| self.random.below(a.rank())).map(|dimension| self.iota(&a.shape, dimension));
                self.compare(direction, &row, &column)
            }
            3 => return self.compare(direction, &a, &b),
            _ => {
                let threshold = self.operand(&a.shape, a.dtype);
                self.compare(direction, &a, &threshold)
            }
        };
        self.select(&condition, &a, &b)
    }

    pub fn convert_step(&mut self) -> Value {
        let (a, dtype) = (self.any(0), self.dtype());
        self.convert(&a, dtype)
    }

    /// Integers over a constant, which becomes a product and shifts.
    pub fn division_step(&mut self) -> Value {
        let (a, dtype) = (self.any(0), self.random.choose(&[I32, I32, U32, I64, U64, I16, U8]));
        let a = if a.dtype.is_integer() { a } else { self.input(&a.shape, dtype) };
        let bits = self.random.between(1, i64::from(a.dtype.bits().min(30)) - 1);
        let divisor = self.random.between(0, (1 << bits) - 1) * self.random.choose(&[1, 1, -1]);
        let (divisor, op) = (self.splat(&a, divisor as f64), self.random.choose(&["divide", "remainder"]));
        self.binary(op, &a, &divisor)
    }

    /// A complex product, taken apart again.
    pub fn complex_step(&mut self) -> Value {
        let a = self.any(0);
        let mut parts = [a.clone(), self.operand(&a.shape, F32), self.operand(&a.shape, F32)];
        for part in &mut parts {
            *part = self.conforming(part, &sketch(&[], F32, 100.0));
        }
        let (real, complex) = (sketch(&a.shape, F32, 2e4), sketch(&a.shape, C64, 2e4));
        let (op, part) = (self.random.choose(&["multiply", "add"]), self.random.choose(&["real", "imag"]));
        let combined = self.essential(|builder| {
            let [x, y] =
                [0, 1].map(|first| builder.op("complex", &[&parts[first], &parts[first + 1]], "", complex.clone()));
            builder.op(op, &[&x, &y], "", complex)
        });
        self.op(part, &[&combined], "", real)
    }

    pub fn bitcast_step(&mut self) -> Value {
        let (a, [from, to]) =
            (self.any(0), self.random.choose(&[[I32, U32], [I32, U8], [U64, U32], [I16, I8], [I64, I16]]));
        let (a, ratio) = (self.convert(&a, from), i64::from(from.bits() / to.bits()));
        if ratio > 1 && self.room(&a.shape) < ratio {
            return a;
        }
        let shape = if ratio == 1 { a.shape.clone() } else { [&a.shape[..], &[ratio]].concat() };
        let parts = self.op("bitcast_convert", &[&a], "", sketch(&shape, to, f64::INFINITY));
        let changed = self.combine(&parts);
        self.op("bitcast_convert", &[&changed], "", sketch(&a.shape, from, f64::INFINITY))
    }
}
