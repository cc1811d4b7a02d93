//! The operations that vector calls do, and how.

use xlac_ir::DType::{self, F16, F32, U8};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::strip::{Call, Operand, Operation, Strip};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::ScalarOp::{self, *};
use xlac_ir::scalar::{Comparison, Scalar};

use super::emitter::{Emitter, Frame, call, elements};

/// Below this, the hyperbolic tangent is its series, since the formula with an exponential cancels.
const SMALL_TANH: f64 = 0.4;
/// Of `(tanh(x) - x) / x³` in `x²`, the highest power first.
const TANH_SERIES: [f64; 6] =
    [21844.0 / 6081075.0, -1382.0 / 155925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0];

impl Emitter<'_> {
    pub fn apply(&self, b: &mut Builder, operation: Operation, from: &[Operand], dtype: DType, count: Reg) -> Strip {
        let to = self.strip(b, dtype);
        call(b, Call::Apply { operation, to, from: from.into(), count });
        to
    }

    /// A new strip with the elements of `value`.
    pub fn duplicate(&mut self, b: &mut Builder, value: Operand, count: Reg) -> Strip {
        match value {
            Operand::Strip(strip) => self.apply(b, Operation::Copy, &[value], strip.dtype, count),
            Operand::Scalar(scalar) => {
                let strip = self.strip(b, b.ty(scalar).dtype);
                self.fill(b, strip, scalar, count);
                strip
            }
        }
    }

    pub fn fill(&mut self, b: &mut Builder, to: Strip, scalar: Reg, count: Reg) {
        match to.dtype.bits() {
            16 | 32 => {
                call(b, Call::Apply { operation: Operation::Fill, to, from: vec![Operand::Scalar(scalar)], count })
            }
            _ => self.scalar_loop(b, count, |_, b, at| elements(b, to).store(b, &at, None, scalar, 1)),
        }
    }

    pub fn spread(&mut self, b: &mut Builder, value: Operand, count: Reg) -> Strip {
        if let Operand::Strip(strip) = value { strip } else { self.duplicate(b, value, count) }
    }

    /// The strip of an operation that has vector calls.
    pub fn map(
        &mut self,
        b: &mut Builder,
        frame: &mut Frame,
        op: ScalarOp,
        operands: &[NodeId],
        dtype: DType,
    ) -> Strip {
        let (count, nest) = (frame.count, self.nest);
        if op != Select {
            let values = self.values(b, frame, operands);
            return match op {
                Convert => self.apply(b, Operation::Map(op), &values, dtype, count),
                _ => Formula { emitter: self, b, count }.of(op, &values),
            };
        }
        let [then, otherwise] = [1, 2].map(|operand| self.value(b, frame, operands[operand]));
        let (how, compared) = match &nest.node(operands[0]).op {
            Op::Map(Compare(how), pair) if nest.node(pair[0]).dtype == F32 => (*how, self.values(b, frame, pair)),
            _ => {
                let flags = self.value(b, frame, operands[0]);
                let bytes = Strip { dtype: U8, ..self.spread(b, flags, count) };
                let halves = self.apply(b, Operation::Map(Convert), &[Operand::Strip(bytes)], F16, count);
                (Comparison::Ne, vec![Operand::Strip(halves), Operand::Scalar(b.constant(Scalar::zero(F16), 1))])
            }
        };
        Formula { emitter: self, b, count }.select(how, [compared[0], compared[1]], [then, otherwise])
    }
}

/// Arithmetic on strips of `F32`.
struct Formula<'f, 'a> {
    emitter: &'f mut Emitter<'a>,
    b: &'f mut Builder,
    count: Reg,
}

impl Formula<'_, '_> {
    fn number(&mut self, value: f64) -> Operand {
        Operand::Scalar(self.b.constant(Scalar::from_f64(F32, value), 1))
    }

    fn spread(&mut self, value: Operand) -> Operand {
        Operand::Strip(self.emitter.spread(self.b, value, self.count))
    }

    fn call(&mut self, op: ScalarOp, operands: &[Operand]) -> Strip {
        self.emitter.apply(self.b, Operation::Map(op), operands, F32, self.count)
    }

    fn step(&mut self, op: ScalarOp, operands: &[Operand]) -> Operand {
        Operand::Strip(self.of(op, operands))
    }

    fn with_number(&mut self, op: ScalarOp, x: Operand, number: f64) -> Operand {
        let number = self.number(number);
        self.step(op, &[x, number])
    }

    fn number_over(&mut self, number: f64, x: Operand) -> Strip {
        let number = self.number(number);
        self.of(Div, &[number, x])
    }

    fn of(&mut self, op: ScalarOp, operands: &[Operand]) -> Strip {
        let x = operands[0];
        match (op, operands) {
            (Neg, _) => {
                let minus_one = self.number(-1.0);
                self.call(Mul, &[x, minus_one])
            }
            // The unit's own reciprocal root is only an estimate.
            (Rsqrt, _) => {
                let root = self.step(Sqrt, &[x]);
                self.number_over(1.0, root)
            }
            (Logistic, _) => {
                let divisor = self.one_more_than_exp(x, -1.0);
                self.number_over(1.0, divisor)
            }
            (Tanh, _) => self.tanh(x),
            (Sub, &[_, Operand::Scalar(y)]) => {
                let negated = Operand::Scalar(self.b.map(Neg, &[y]));
                self.call(Add, &[x, negated])
            }
            (Add | Mul | Min | Max, &[Operand::Scalar(_), y]) => self.call(op, &[y, x]),
            (Sub | Div, &[_, y]) => {
                let strips = [x, y].map(|value| self.spread(value));
                self.call(op, &strips)
            }
            _ => self.call(op, operands),
        }
    }

    fn one_more_than_exp(&mut self, x: Operand, scale: f64) -> Operand {
        let scaled = self.with_number(Mul, x, scale);
        let exponential = self.step(Exp, &[scaled]);
        self.with_number(Add, exponential, 1.0)
    }

    fn tanh(&mut self, x: Operand) -> Strip {
        let size = self.step(Abs, &[x]);
        let divisor = self.one_more_than_exp(size, 2.0);
        let quotient = Operand::Strip(self.number_over(-2.0, divisor));
        let positive = self.with_number(Add, quotient, 1.0);
        let (negative, zero) = (self.step(Neg, &[positive]), self.number(0.0));
        let far = Operand::Strip(self.select(Comparison::Lt, [x, zero], [negative, positive]));
        let (square, mut series) = (self.step(Mul, &[x, x]), self.number(TANH_SERIES[0]));
        for &coefficient in TANH_SERIES[1..].iter().chain(&[1.0]) {
            let scaled = self.step(Mul, &[square, series]);
            series = self.with_number(Add, scaled, coefficient);
        }
        let (near, limit) = (self.step(Mul, &[x, series]), self.number(SMALL_TANH * SMALL_TANH));
        self.select(Comparison::Lt, [square, limit], [near, far])
    }

    fn select(&mut self, how: Comparison, compared: [Operand; 2], choices: [Operand; 2]) -> Strip {
        let (how, compared) = match compared {
            [x @ Operand::Scalar(_), y] => (how.mirrored(), [self.spread(y), x]),
            _ => (how, compared),
        };
        let bits = self.emitter.apply(self.b, Operation::Map(Compare(how)), &compared, U8, self.count);
        let [then, otherwise] = choices.map(|value| self.spread(value));
        self.call(Select, &[Operand::Strip(bits), then, otherwise])
    }
}
