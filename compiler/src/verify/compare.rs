//! Tells a wrong result from one that was only rounded differently.
//!
//! A fixed tolerance cannot: a sum may cancel, and `sin` of a large value magnifies any error. So where results are not close, the interpreter
//! runs again with each rounding operation's operands moved a little, which shows how much rounding matters.

use std::cell::LazyCell;
use std::sync::Arc;

use xlac_ir::graph::{External, Graph, Op, Value};
use xlac_ir::interpret::{self, Externals};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, Literal, TensorType, row_major_strides};

/// A result may be this many times as far off as the perturbed one is at worst.
const MARGIN: f64 = 8.0;

/// The most perturbed runs. In a small tensor, one may happen to show no noise.
const TRIALS: usize = 4;

/// A running sum rounds at the size of its total, not of its terms. Narrower floats are summed in f32, and need no more
/// than their last bit moved.
const LONG_SUM_BIT: u8 = 5;

/// How many of f32's bits TF32 lacks.
const TF32_LOST_BITS: u8 = 13;

/// The name of the external call that perturbs its operand. Its payload is the bit to move.
const PERTURB: &str = "xlac.perturb";

pub struct Reference<'a> {
    pub graph: &'a Graph,
    pub arguments: &'a [Literal],
    /// Whether the device's matmuls may round to TF32.
    pub tf32: bool,
}

impl Reference<'_> {
    /// How `results` differ from the interpreter's by more than rounding explains, if they do.
    pub fn difference(&self, results: &[Literal], externals: &mut Externals) -> Result<Option<String>, String> {
        let expected = interpret::run(self.graph, self.arguments, externals)?;
        let (perturbed, mut noise, mut state) = (LazyCell::new(|| self.perturbed()), vec![0.0; results.len()], 1u64);
        for trial in 0..TRIALS {
            if first_difference(results, &expected, &noise).is_none() {
                return Ok(None);
            }
            // Random moves may undo each other, and moves that all go one way vanish in a difference.
            let mut is_upwards = || {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                trial == 1 || state >> 63 == 1
            };
            let mut with_perturbation = |call: &External, operands: &[Literal], types: &[TensorType]| match &call.name[..]
            {
                PERTURB => Ok(vec![perturb(&operands[0], call.payload[0], &mut is_upwards)]),
                _ => externals(call, operands, types),
            };
            let moved = interpret::run(&perturbed, self.arguments, &mut with_perturbation)?;
            for ((noise, moved), expected) in noise.iter_mut().zip(moved).zip(&expected) {
                *noise = moved.iter().zip(expected.iter()).map(excess).fold(*noise, f64::max);
            }
        }
        Ok(first_difference(results, &expected, &noise))
    }

    /// The bodies of loops are left alone, since one that waits for convergence might never end.
    fn perturbed(&self) -> Graph {
        let (mut out, mut copies) = (Graph::default(), Vec::<Value>::new());
        for node in self.graph.nodes() {
            let types = self.graph.types(&node.results);
            if let Op::Parameter(_) = node.op {
                copies.push(out.parameter(types[0].clone()));
                continue;
            }
            let mut operands: Vec<_> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
            let tf32 = self.tf32 && has_tf32_matmul(&node.op);
            for operand in operands.iter_mut().filter(|_| rounds(&node.op)) {
                let ty = out.ty(*operand).clone();
                if ty.dtype.is_float() {
                    let payload = vec![match ty.dtype {
                        DType::F32 if tf32 => TF32_LOST_BITS - 1,
                        DType::F32 | DType::F64 => LONG_SUM_BIT,
                        _ => 0,
                    }];
                    let call = External { name: PERTURB.into(), payload, ..External::default() };
                    *operand = out.push(Op::External(Arc::new(call)), &[*operand], ty);
                }
            }
            copies.extend(out.add(node.op.clone(), &operands, types));
        }
        out.results = self.graph.results.iter().map(|result| copies[result.index()]).collect();
        out
    }
}

/// Describes the first result that is further off than its `noise` explains.
fn first_difference(results: &[Literal], expected: &[Literal], noise: &[f64]) -> Option<String> {
    results.iter().zip(expected).enumerate().find_map(|(index, (result, expected))| {
        let wrong = wrong_elements(result, expected, MARGIN * noise[index]);
        let (&first, ty) = (wrong.first()?, &expected.ty);
        let strides = row_major_strides(&ty.dims);
        let place: Vec<_> = strides.iter().zip(&ty.dims).map(|(stride, extent)| first / stride % extent).collect();
        let (count, got, wanted) = (wrong.len(), result.get(first), expected.get(first));
        Some(format!("{count} elements of result {index}, {ty}, differ; at {place:?} there is {got}, not {wanted}"))
    })
}

fn rounds(op: &Op) -> bool {
    use ScalarOp::*;
    match op {
        Op::View(_) | Op::Concatenate(_) | Op::Sort { .. } => false,
        Op::Map(Select | Min | Max | Neg | Abs | Sign | Convert | Bitcast | Floor | Ceil | RoundEven | RoundAway) => {
            false
        }
        Op::Map(op) => !op.is_predicate(),
        Op::Reduce { combiner, .. } | Op::ReduceWindow { combiner, .. } | Op::Scan { combiner, .. } => combiner
            .body
            .iter()
            .any(|inst| matches!(inst, xlac_ir::scalar::ScalarInst::Map { op, .. } if rounds(&Op::Map(*op)))),
        Op::Scatter(scatter) => scatter.combiner.is_some(),
        _ => true,
    }
}

fn has_tf32_matmul(op: &Op) -> bool {
    match op.split_epilogue().0 {
        Op::Dot(dot) => !dot.exact,
        Op::GroupedDot(grouped) => !grouped.exact,
        Op::Convolution(convolution) | Op::ConvolutionGradient(convolution, _) => !convolution.exact,
        Op::Attention(_) => true,
        _ => op.subgraphs().iter().flat_map(|inner| inner.nodes()).any(|node| has_tf32_matmul(&node.op)),
    }
}

/// Moves each normal float up or down by the weight of `bit`.
fn perturb(tensor: &Literal, bit: u8, is_upwards: &mut dyn FnMut() -> bool) -> Literal {
    let moved = tensor.iter().map(|element| {
        let step = if is_upwards() { 1 << bit } else { -1 << bit };
        let moved = Scalar::from_bits(element.dtype(), element.bits().wrapping_add_signed(step));
        if element.to_f64().is_normal() && moved.to_f64().is_normal() { moved } else { element }
    });
    Literal::from_scalars(tensor.ty.clone(), moved.collect::<Vec<_>>())
}

/// How much further an element is from the expected one than the tolerance in ULPs allows.
fn excess((got, wanted): (Scalar, Scalar)) -> f64 {
    let (x, y) = (got.to_f64(), wanted.to_f64());
    match got.dtype().float_format() {
        _ if got == wanted || x.is_nan() && y.is_nan() => 0.0,
        None => got.to_int().abs_diff(wanted.to_int()) as f64,
        Some(_) if !(x - y).is_finite() => f64::INFINITY,
        Some(format) => {
            // A long sum in f32 or f64 gathers many roundings. Narrower floats are summed in f32.
            let places = if got.dtype().bits() >= 32 { 256.0 } else { 2.0 };
            let allowed = places * y.abs() / (1u64 << format.mantissa_bits) as f64;
            ((x - y).abs() - allowed - f64::from(f32::MIN_POSITIVE)).max(0.0)
        }
    }
}

fn wrong_elements(result: &Literal, expected: &Literal, allowed: f64) -> Vec<i64> {
    (0..expected.ty.elements()).filter(|&at| excess((result.get(at), expected.get(at))) > allowed).collect()
}
