//! Arithmetic on integers of whole bytes, with a result for every operand.

use xlac_ir::DType;
use xlac_ir::scalar::ScalarOp;

use super::value::Value;

pub fn apply<'a>(op: ScalarOp, operands: &[Value<'a>]) -> Value<'a> {
    use ScalarOp::*;
    let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
    let (signed, width) = (x.dtype().is_signed(), x.dtype().bits());
    match op {
        Neg => -x,
        Not => !x,
        // NVIDIA's assembler for `sm_100` can lose the negation in `max(x, -x)`.
        Abs if signed => x.lt(0).select(-x, x),
        Abs => x,
        Sign if signed => x.binary(Min, 1).binary(Max, -1),
        Sign => x.binary(Min, 1),
        Popcount | LeadingZeros => x.unary(op),
        Fma => x * y + operands[2],
        CompareTotal(how) => x.binary(Compare(how), y),
        Div | Rem => divide(op, x, y),
        Pow => power(x, y),
        ShiftLeft | ShiftRightLogical => y.bits().lt(width).select(x.binary(op, y & (width - 1)), 0),
        ShiftRightArithmetic => x.binary(op, y.bits().binary(Min, width - 1).bitcast(x.dtype())),
        // Constants go last, where addresses look for them.
        Add if x.known().is_some() => y + x,
        _ => x.binary(op, y),
    }
}

fn divide<'a>(op: ScalarOp, x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let (dtype, by_zero) = (x.dtype(), y.eq(0));
    let traps = if dtype.is_signed() { by_zero | y.eq(-1) } else { by_zero };
    let safe = y.unless(traps, 1);
    let result = if x.context.native.simd && x.ty().lanes > 1 && dtype.bits() <= 32 && y.known().is_none() {
        let float = if dtype.bits() == 32 { DType::F64 } else { DType::F32 };
        let quotient = (x.to(float) / safe.to(float)).to(dtype);
        if op == ScalarOp::Div { quotient } else { x - quotient * safe }
    } else {
        x.binary(op, safe)
    };
    if op == ScalarOp::Div { result.unless(traps, (-x).unless(by_zero, -1)) } else { result.unless(by_zero, x) }
}

fn power<'a>(base: Value<'a>, exponent: Value<'a>) -> Value<'a> {
    // To a negative power only 1 and -1 give anything but zero, and for them the last bit decides.
    let negative = exponent.lt(0);
    let count = exponent.unless(negative, exponent & 1);
    let step = |[result, square, count]: [Value<'a>; 3]| {
        [(count & 1).ne(0).select(result * square, result), square * square, count >> 1]
    };
    let mut state = [base.like(1), base, count];
    while state[2].known().is_some_and(|count| count.is_true()) {
        state = step(state);
    }
    if state[2].known().is_none() {
        state = Value::iterate(state, |[_, _, count]| count.ne(0), step);
    }
    state[0].unless(negative & base.ne(1) & base.ne(-1), 0)
}
