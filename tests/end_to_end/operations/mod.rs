//! Holds the code for every scalar operation on every type to `scalar::eval`.

mod device;
mod inputs;
mod memory;

use std::collections::BTreeMap;

use device::{Device, GPU};
use xlac_codegen::Machine;
use xlac_ir::DType::{self, Bool, F32, F64};
use xlac_ir::lir::{Address, Argument, Builder, Memory, Program, Type};
use xlac_ir::scalar::ScalarOp::{self, *};
use xlac_ir::scalar::{Comparison, Scalar, eval};

/// The most units in the last place by which a function may miss. All other operations are exact.
#[rustfmt::skip]
const ALLOWED: &[(ScalarOp, u64)] = &[
    (Div, 1), (Sqrt, 1), (Rsqrt, 2), (Cbrt, 1), (Exp, 2), (Expm1, 2), (Log, 1), (Log1p, 2), (Logistic, 3), (Tanh, 3),
    (Sin, 2), (Cos, 2), (Tan, 3), (Erf, 2), (Pow, 3), (Atan2, 2),
];

#[derive(Clone, Copy)]
struct Case {
    op: ScalarOp,
    result: DType,
    /// The second operand, if the compiler is to know it.
    constant: Option<Scalar>,
}

impl Case {
    fn new(op: ScalarOp, dtype: DType) -> Self {
        Self { op, result: if op.is_predicate() { Bool } else { dtype }, constant: None }
    }
}

fn exact_cases(dtype: DType) -> Vec<Case> {
    // Products of bare exponents leave the range of f32, in which narrow floats are multiplied.
    let mut ops = if dtype == DType::F8E8M0FNU { vec![Add, Max, Min] } else { vec![Add, Mul, Max, Min] };
    ops.extend([Comparison::Eq, Comparison::Ne, Comparison::Lt, Comparison::Ge].map(Compare));
    ops.extend([Comparison::Le, Comparison::Gt].map(CompareTotal));
    if dtype.is_float() {
        let reduced = |(exponent_bits, mantissa_bits)| ReducePrecision { exponent_bits, mantissa_bits };
        ops.extend([(5, 10), (8, 7), (2, 0)].map(reduced));
        ops.extend([Neg, Abs, Sign, Sub, Floor, Ceil, RoundEven, RoundAway, IsFinite]);
    } else {
        ops.extend([Not, And, Or, Xor]);
    }
    if dtype.is_integer() {
        ops.extend([Neg, Abs, Sign, Sub, Fma, MulHigh, Div, Rem, Pow, Popcount, LeadingZeros]);
        ops.extend([ShiftLeft, ShiftRightLogical, ShiftRightArithmetic]);
    }
    let mut cases: Vec<_> = ops.into_iter().map(|op| Case::new(op, dtype)).collect();
    cases.extend(DType::ALL.iter().map(|&result| Case { result, ..Case::new(Convert, dtype) }));
    if dtype.is_integer() {
        cases.extend(with_constants(&[Div, Rem, Pow, ShiftLeft], dtype, &[0.0, -1.0, 7.0]));
    }
    cases
}

fn math_cases(dtype: DType) -> Vec<Case> {
    let mut cases: Vec<_> = ALLOWED.iter().map(|row| row.0).chain([Rem]).map(|op| Case::new(op, dtype)).collect();
    cases.extend(with_constants(&[Max, Min, Div, Rem], dtype, &[0.0, -0.0, 1.0, 3.0, -4.0, f64::NAN]));
    cases.extend(with_constants(&[Pow], dtype, &[-1.5, -1.0, -0.5, 0.5, 1.5, 2.0, 3.0, 4.0, 2.5]));
    cases
}

fn with_constants(ops: &[ScalarOp], dtype: DType, constants: &[f64]) -> Vec<Case> {
    let case = |op, constant| Case { constant: Some(Scalar::from_f64(dtype, constant)), ..Case::new(op, dtype) };
    ops.iter().flat_map(|&op| constants.iter().map(move |&constant| case(op, constant))).collect()
}

/// Reads three inputs, and writes an output for each case.
fn program(device: Device, dtype: DType, cases: &[Case], count: usize, lanes: u32) -> Program {
    let argument = |dtype: DType, written| Argument { bytes: dtype.bytes() * count as i64, written };
    let outputs = cases.iter().map(|case| argument(case.result, true));
    let threads = device.threads();
    let blocks = count as i64 / i64::from(threads * lanes);
    let mut b =
        Builder::new("test".into(), [argument(dtype, false); 3].into_iter().chain(outputs).collect(), blocks, threads);
    let (block, thread) = (b.block_id(), b.thread_id());
    let first = b.map_int(Mul, block, threads.into());
    let place = b.map(Add, &[first, thread]);
    let offset = b.map_int(Mul, place, lanes.into());
    let address = |argument| Address::new(Memory::Argument(argument), offset).aligned(lanes);
    let inputs = [0, 1, 2].map(|argument| b.load(address(argument), Type { dtype, lanes }));
    for (argument, case) in (3..).zip(cases) {
        let operands = [inputs[0], case.constant.map_or(inputs[1], |known| b.constant(known, 1)), inputs[2]];
        let result = b.map_to(case.op, &operands[..case.op.arity()], case.result);
        b.store(address(argument), result);
    }
    b.finish()
}

/// The results of each case.
fn compute(device: Device, cases: &[Case], inputs: &[[Scalar; 3]], lanes: u32) -> Vec<Vec<Scalar>> {
    let dtype = inputs[0][0].dtype();
    let bytes = |value: Scalar| value.bits().to_le_bytes().into_iter().take(dtype.bytes() as usize);
    let columns = [0, 1, 2].map(|column| inputs.iter().flat_map(|row| bytes(row[column])).collect());
    let outputs = device.run(program(device, dtype, cases, inputs.len(), lanes), &columns);
    let decode = |(case, bytes): (&Case, Vec<u8>)| {
        bytes.chunks(case.result.bytes() as usize).map(|bytes| Scalar::from_bytes(case.result, bytes)).collect()
    };
    cases.iter().zip(outputs).map(decode).collect()
}

/// How many floats lie from one to the other. Any other difference is without measure.
fn distance(a: Scalar, b: Scalar) -> u64 {
    let (x, y) = (a.to_f64(), b.to_f64());
    if a == b || x.is_nan() && y.is_nan() {
        0
    } else if a.dtype().is_float() && !x.is_nan() && !y.is_nan() {
        a.bits().abs_diff(b.bits())
    } else {
        u64::MAX
    }
}

/// Gives the worst error of each inexact function.
fn check(device: Device, cases: &[Case], inputs: &[[Scalar; 3]], lanes: u32) -> BTreeMap<&'static str, u64> {
    let (mut worst, mut failures) = (BTreeMap::new(), Vec::new());
    for (case, results) in cases.iter().zip(compute(device, cases, inputs, lanes)) {
        let errors = inputs.iter().zip(results).filter_map(|(&[a, b, c], result)| {
            let operands = [a, case.constant.unwrap_or(b), c];
            let expected = eval(case.op, &operands[..case.op.arity()], case.result);
            // The sign and payload of a NaN are not specified, and show where the result cannot be one.
            let from_nan = operands[..case.op.arity()].iter().filter(|operand| operand.to_f64().is_nan()).count();
            let unspecified = from_nan == 2 && matches!(case.op, CompareTotal(_));
            (!unspecified).then(|| (distance(result, expected), operands, result, expected))
        });
        let (error, [a, b, _], result, expected) = errors.max_by_key(|error| error.0).unwrap();
        let allowed = ALLOWED.iter().find(|row| row.0 == case.op && case.result.is_float()).map(|row| row.1);
        if error > allowed.unwrap_or(0) {
            let (op, from, to) = (case.op, a.dtype(), case.result);
            failures.push(format!("{op}({a}, {b}): {from} -> {to} is {result}, not {expected}: {error} ULP"));
        }
        if allowed.is_some() && case.constant.is_none() {
            worst.insert(case.op.name(), error);
        }
    }
    assert!(failures.is_empty(), "on {device:?}:\n{}", failures.join("\n"));
    worst
}

fn check_types(device: Device, dtypes: &[DType], count: usize) {
    for &dtype in dtypes {
        check(device, &exact_cases(dtype), &inputs::sample(dtype, count), device.lanes());
    }
}

fn check_math(device: Device, count: usize) {
    for dtype in [F32, F64] {
        let worst = check(device, &math_cases(dtype), &inputs::sample(dtype, count), device.lanes());
        println!("ULP of {dtype} on {device:?}: {worst:?}");
        check(device, &math_cases(dtype), &inputs::sample(dtype, 1024), 1);
        check_whole_numbers(device, dtype);
    }
}

/// Results that are floats themselves come out exactly.
fn check_whole_numbers(device: Device, dtype: DType) {
    let numbers = || (1..=64).flat_map(|a| (0..4).map(move |b| (f64::from(a), b)));
    type Row = (ScalarOp, fn(f64, i32) -> [f64; 3]);
    let rows: [Row; 4] = [
        (Div, |a, b| [a * a.powi(b), a, a.powi(b)]),
        (Pow, |a, b| [-a, f64::from(b + 1), (-a).powi(b + 1)]),
        (Sqrt, |a, b| [(a + 64.0 * f64::from(b)).powi(2), 0.0, a + 64.0 * f64::from(b)]),
        (Cbrt, |a, b| [(a + 64.0 * f64::from(b)).powi(3), 0.0, a + 64.0 * f64::from(b)]),
    ];
    for (op, row) in rows {
        let inputs: Vec<_> = numbers().map(|(a, b)| row(a, b).map(|number| Scalar::from_f64(dtype, number))).collect();
        let results = compute(device, &[Case::new(op, dtype)], &inputs, 1).remove(0);
        for ([a, b, expected], result) in inputs.into_iter().zip(results) {
            assert!(result == expected, "{op}({a}, {b}) of {dtype} is {result} on {device:?}");
        }
    }
}

const COMMON_TYPES: &[DType] = &[Bool, DType::I32, DType::U64, DType::BF16, DType::F16, F32, F64];

#[test]
fn exact_operations_on_the_cpu() {
    for (index, device) in Device::cpus().into_iter().enumerate() {
        check_types(device, if index == 0 { DType::ALL } else { COMMON_TYPES }, 1024);
    }
}

#[test]
fn math_on_the_cpu() {
    Device::cpus().into_iter().for_each(|device| check_math(device, 1 << 14));
}

#[test]
fn gpu_expansions_in_the_emulator() {
    check_types(Device::Emulated(GPU), COMMON_TYPES, 1024);
    check_math(Device::Emulated(GPU), 1024);
}

#[test]
fn math_is_as_accurate_on_a_machine_without_f64() {
    let device = Device::Emulated(Machine::Ascend);
    println!("ULP: {:?}", check(device, &math_cases(F32), &inputs::sample(F32, 1 << 13), 1));
    check_whole_numbers(device, F32);
}

#[test]
fn operations_on_a_gpu() {
    for device in Device::gpus() {
        check_types(device, DType::ALL, 1024);
        check_math(device, 1 << 16);
    }
}

#[test]
fn code_is_made_for_machines_that_are_not_here() {
    for device in Device::foreign() {
        for &dtype in COMMON_TYPES {
            device.compile(&program(device, dtype, &exact_cases(dtype), 1024, 2));
        }
        for dtype in [F32, F64] {
            device.compile(&program(device, dtype, &math_cases(dtype), 1024, 2));
        }
    }
}
