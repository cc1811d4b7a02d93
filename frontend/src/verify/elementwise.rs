//! The rules of ops that work on each element alone.

use super::shapes::*;
use super::{Inferred, Result};
use crate::module::{Attr, Attributes, DYNAMIC, Element, Kind, Op, Scalar, Tensor};

/// The element types that an op takes, and their name. A quantized type counts as the float that it stands for.
pub type Domain = (&'static [Kind], &'static str);

const ALL: Domain = (&[Kind::Bool, Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex], "");
const NUMBERS: Domain = (&[Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex], "numbers");
const SIGNED: Domain = (&[Kind::Signed, Kind::Float, Kind::Complex], "signed integers, floats or complex numbers");
const BITS: Domain = (&[Kind::Bool, Kind::Signed, Kind::Unsigned], "booleans or integers");
const INTEGERS: Domain = (&[Kind::Signed, Kind::Unsigned], "integers");
const INEXACT: Domain = (&[Kind::Float, Kind::Complex], "floats or complex numbers");
const FLOATS: Domain = (&[Kind::Float], "floats");

/// The number of operands and the domain of each op whose operands all have one type.
pub fn signature(op: &str) -> Option<(usize, Domain)> {
    Some(match op.split_once('.')? {
        ("stablehlo", name) => match name {
            "abs" | "sign" => (1, SIGNED),
            "negate" => (1, NUMBERS),
            "not" => (1, BITS),
            "count_leading_zeros" | "popcnt" => (1, INTEGERS),
            "cbrt" | "cosine" | "exponential" | "exponential_minus_one" | "imag" | "log" | "log_plus_one" => {
                (1, INEXACT)
            }
            "exp2" | "log2" | "logistic" | "real" | "rsqrt" | "sine" | "sqrt" | "tan" | "tanh" => (1, INEXACT),
            "ceil" | "floor" | "is_finite" | "reduce_precision" | "round_nearest_afz" | "round_nearest_even" => {
                (1, FLOATS)
            }
            "add" | "compare" | "maximum" | "minimum" | "multiply" => (2, ALL),
            "divide" | "power" | "remainder" | "subtract" => (2, NUMBERS),
            "and" | "or" | "xor" => (2, BITS),
            "shift_left" | "shift_right_arithmetic" | "shift_right_logical" => (2, INTEGERS),
            "atan2" => (2, INEXACT),
            "complex" => (2, FLOATS),
            "fma" => (3, NUMBERS),
            _ => return None,
        },
        ("chlo", name) => match name {
            "_asin_acos_kernel" | "acos" | "acosh" | "asin" | "asinh" | "atan" | "atanh" | "bessel_i1e" => (1, INEXACT),
            "conj" | "cosh" | "sinh" | "tan" => (1, INEXACT),
            "square" => (1, NUMBERS),
            "digamma" | "erf" | "erf_inv" | "erfc" | "is_inf" | "is_neg_inf" | "is_pos_inf" | "lgamma" => (1, FLOATS),
            "next_after" | "polygamma" | "zeta" => (2, FLOATS),
            "mulhi" => (2, INTEGERS),
            _ => return None,
        },
        _ => return None,
    })
}

pub fn uniform(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    let shape = common_shape(op, "the operands", &inputs)?;
    same_element(op, "the operands", &inputs)?;
    let (element, (kinds, domain)) = (&inputs[0].element, signature(op.name()).map_or(ALL, |row| row.1));
    let scalar = element.expressed();
    require!(op, kinds.contains(&scalar.kind()), "takes {domain}, not {element}");
    check_accuracy(op)?;
    let output = match op.name().split_once('.').unwrap_or_default().1 {
        "abs" | "real" | "imag" if scalar.kind() == Kind::Complex => scalar.real().into(),
        "is_finite" | "is_inf" | "is_neg_inf" | "is_pos_inf" => Scalar::Bool.into(),
        "compare" => comparison(op)?,
        "complex" => complex_of(op, element)?,
        "reduce_precision" => {
            let (exponent, mantissa) = (op.int("exponent_bits")?, op.int("mantissa_bits")?);
            let holds = (1..=i32::MAX.into()).contains(&exponent) && (0..=i32::MAX.into()).contains(&mantissa);
            require!(op, holds, "there is no format of {exponent} exponent bits and {mantissa} mantissa bits");
            element.clone()
        }
        _ if element.quantized().is_some() => requantized(op, &inputs)?,
        _ => element.clone(),
    };
    let unchanged = shape == inputs[0].shape && output == *element;
    Ok(vec![if unchanged { op.operand(0).ty().clone() } else { tensor(shape, &output) }])
}

fn requantized(op: Op<'_>, inputs: &[&Tensor]) -> Result<Element> {
    let axis = |tensor: &Tensor| tensor.element.quantized().and_then(|quantized| quantized.axis);
    let output_axis = axis(result(op, 0)?);
    let agree = inputs.iter().all(|input| axis(input).is_none() || axis(input) == output_axis);
    require!(
        op,
        agree,
        "an operand that is quantized along an axis needs a result that is quantized along the same one"
    );
    Ok(inputs[0].element.clone())
}

pub fn complex_of(op: Op<'_>, part: &Element) -> Result<Element> {
    let complex = [Scalar::C64, Scalar::C128].into_iter().find(|complex| complex.real() == part.storage());
    complex.map(Element::from).ok_or_else(|| op.error(format!("complex numbers are made of f32 or f64, not {part}")))
}

/// The attribute `name`, which must be one of `cases`.
pub fn case_of<'m>(op: Op<'m>, name: &str, cases: &[&str]) -> Result<&'m str> {
    let case = op.string(name)?;
    require!(op, cases.contains(&case), "`{name}` is {case}, and must be one of {}", cases.join(", "));
    Ok(case)
}

fn comparison(op: Op<'_>) -> Result<Element> {
    case_of(op, "comparison_direction", &["EQ", "NE", "GE", "GT", "LE", "LT"])?;
    if op.attr("compare_type").is_some() {
        case_of(op, "compare_type", &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?;
    }
    Ok(Scalar::Bool.into())
}

fn check_accuracy(op: Op<'_>) -> Result<()> {
    let Some(accuracy) = op.optional("result_accuracy", Op::fields)? else { return Ok(()) };
    let mode = accuracy.string("mode")?;
    for name in ["atol", "rtol", "ulps"] {
        let tolerance = accuracy.attr(name).and_then(Attr::as_float).unwrap_or(0.0);
        let holds = tolerance == 0.0 || mode == "TOLERANCE" && tolerance > 0.0;
        require!(op, holds, "an accuracy of mode {mode} cannot have `{name}` = {tolerance}");
    }
    Ok(())
}

pub fn constant(op: Op<'_>) -> Inferred {
    let (value, output) = (&op.dense("value")?.ty, result(op, 0)?);
    require!(op, output.is_static(), "its result must have a static shape");
    // A quantized constant holds the stored integers, whose sign its text need not give.
    let (held, stored) = (value.element.storage(), output.element.storage());
    let is_storage = output.element.quantized().is_some() && held.is_integer() && held.bits() == stored.bits();
    Ok(vec![tensor(&value.shape[..], if is_storage { &output.element } else { &value.element })])
}

pub fn convert(op: Op<'_>) -> Inferred {
    let (input, output) = (operand(op, 0)?, &result(op, 0)?.element);
    let (from_float, to_float) =
        (input.element.expressed().kind() == Kind::Float, output.storage().kind() == Kind::Float);
    match op.name() {
        "stablehlo.uniform_quantize" => {
            require!(op, from_float && output.quantized().is_some(), "takes floats to a quantized type");
        }
        "stablehlo.uniform_dequantize" => {
            require!(op, input.element.quantized().is_some() && to_float, "takes a quantized type to floats");
        }
        _ => {}
    }
    Ok(vec![tensor(&input.shape[..], output)])
}

pub fn bitcast(op: Op<'_>) -> Inferred {
    let (input, output) = (operand(op, 0)?, &result(op, 0)?.element);
    let (from, to) = (input.element.storage(), output.storage());
    require!(op, (from.kind() == Kind::Complex) == (to.kind() == Kind::Complex), "cannot cast {from} to {to}");
    let (narrow, wide) = (from.bits().min(to.bits()), from.bits().max(to.bits()));
    require!(op, wide % narrow == 0, "the widths of {from} and {to} do not divide");
    let (mut shape, ratio) = (input.shape.clone(), i64::from(wide / narrow));
    if from.bits() > to.bits() {
        shape.push(ratio);
    } else if from.bits() < to.bits() {
        let holds = shape.pop().is_some_and(|last| sizes_agree(last, ratio));
        require!(op, holds, "a cast from {from} to {to} needs a last dimension of size {ratio}");
    }
    Ok(vec![tensor(shape, output)])
}

/// The shape of the first of `tensors` and of the others that are not scalars.
fn shape_with_scalars(op: Op<'_>, tensors: &[&Tensor], scalars: &[&Tensor]) -> Result<Vec<i64>> {
    let shaped: Vec<_> = tensors.iter().chain(scalars.iter().filter(|tensor| tensor.rank() > 0)).copied().collect();
    common_shape(op, "the operands", &shaped)
}

pub fn clamp(op: Op<'_>) -> Inferred {
    let [min, input, max] = operands(op)?;
    same_element(op, "the operands", &[min, input, max])?;
    Ok(vec![tensor(shape_with_scalars(op, &[input], &[min, max])?, &input.element)])
}

pub fn select(op: Op<'_>) -> Inferred {
    let [predicate, on_true, on_false] = operands(op)?;
    require!(op, predicate.element.storage() == Scalar::Bool, "the predicate must hold i1, not {}", predicate.element);
    same_element(op, "the two choices", &[on_true, on_false])?;
    Ok(vec![tensor(shape_with_scalars(op, &[on_true, on_false], &[predicate])?, &on_true.element)])
}

/// CHLO's `broadcast_*` ops, which line dimensions up from the right unless `broadcast_dimensions` says otherwise.
pub fn broadcasting(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    same_element(op, "the operands", &inputs[inputs.len() - 2..])?;
    let rank = inputs.iter().map(|input| input.rank()).max().unwrap_or(0);
    let mut shape = vec![1; rank];
    for input in inputs {
        let targets = match op.optional("broadcast_dimensions", Op::ints)? {
            Some(targets) if (1..rank).contains(&input.rank()) => {
                check_list(op, "broadcast_dimensions", &targets, input.rank(), 0)?;
                distinct_dimensions(op, "broadcast_dimensions", &targets, rank)?
            }
            _ => (rank - input.rank()..rank).collect(),
        };
        for (&size, target) in input.shape.iter().zip(targets).filter(|(size, _)| **size != 1) {
            let known = shape[target];
            require!(
                op,
                known == 1 || sizes_agree(known, size),
                "cannot broadcast the sizes {known} and {size} together"
            );
            shape[target] = if known == 1 || known == DYNAMIC { size } else { known };
        }
    }
    Ok(vec![tensor(shape, &result(op, 0)?.element)])
}
