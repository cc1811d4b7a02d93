//! The integer arithmetic that programs compute shapes with.

use super::Known;
use crate::module::{Attributes, Kind, Op, Scalar, Tensor, Type, Value};

/// The longest tensor that is evaluated. Any shape, padding or list of strides fits.
const MAX_ELEMENTS: i64 = 2 * crate::limits::RANK as i64;

/// `value` as `scalar` holds it. A `ui64` keeps its bits.
pub fn wrap(value: i64, scalar: Scalar) -> i64 {
    let unused = 64 - scalar.bits().min(64);
    match scalar.kind() {
        Kind::Bool => i64::from(value != 0),
        Kind::Signed => value << unused >> unused,
        _ => ((value as u64) << unused >> unused) as i64,
    }
}

/// The elements of `op`'s one result, if it is a small integer tensor and `known` has those of its operands.
pub fn evaluate<'m>(op: Op<'m>, known: impl Fn(Value<'m>) -> Option<Known>) -> Option<Known> {
    let output = op.results().next().filter(|_| op.results().len() == 1)?.ty().as_tensor()?;
    let scalar = output.element.expressed();
    let count =
        output.count().filter(|&count| count <= MAX_ELEMENTS && (scalar.is_integer() || scalar == Scalar::Bool))?;
    let name = op.name().strip_prefix("stablehlo.")?;
    let input = op.operands().next().map(Value::ty).and_then(Type::as_tensor);
    if name == "get_dimension_size" {
        return Some([wrap(input?.shape[op.int("dimension").ok()? as usize], scalar)].into());
    }
    let inputs = op.operands().map(known).collect::<Option<Vec<_>>>()?;
    let elements = match name {
        "constant" => op.ints("value").ok()?,
        "iota" if output.rank() == 1 => (0..count).collect(),
        "broadcast_in_dim" if inputs[0].len() == 1 => vec![inputs[0][0]; count as usize],
        "broadcast_in_dim" if input?.rank() == 1 && inputs[0].len() == count as usize => inputs[0].to_vec(),
        "reshape" | "convert" => inputs[0].to_vec(),
        "concatenate" => concatenate(&inputs, output, op.int("dimension").ok()? as usize),
        "slice" if output.rank() == 1 => {
            let (start, stride) = (op.ints("start_indices").ok()?[0], op.ints("strides").ok()?[0]);
            (0..count).map(|index| inputs[0][(start + index * stride) as usize]).collect()
        }
        _ => {
            let unsigned = input?.element.storage() == Scalar::U64;
            let widen = |value: i64| if unsigned { i128::from(value as u64) } else { value.into() };
            // `select` and `clamp` may have scalar operands.
            let at = |index: usize| -> Option<Vec<_>> {
                inputs.iter().map(|input| Some(widen(*input.get(index).or(input.first())?))).collect()
            };
            let element = |index: usize| elementwise(op, name, &at(index)?);
            (0..count as usize).map(|index| element(index).map(|value| value as i64)).collect::<Option<_>>()?
        }
    };
    (elements.len() == count as usize).then(|| elements.into_iter().map(|element| wrap(element, scalar)).collect())
}

fn concatenate(inputs: &[Known], output: &Tensor, axis: usize) -> Vec<i64> {
    let rows = if output.count() == Some(0) { 0 } else { output.shape[..axis].iter().product::<i64>() as usize };
    let pieces = (0..rows)
        .flat_map(|row| inputs.iter().map(move |input| &input[row * input.len() / rows..][..input.len() / rows]));
    pieces.flatten().copied().collect()
}

fn elementwise(op: Op<'_>, name: &str, operands: &[i128]) -> Option<i128> {
    Some(match (name, operands) {
        ("abs", &[a]) => a.abs(),
        ("negate", &[a]) => -a,
        ("sign", &[a]) => a.signum(),
        ("not", &[a]) if op.result(0).ty().as_tensor()?.element.storage() == Scalar::Bool => a ^ 1,
        ("not", &[a]) => !a,
        ("add", &[a, b]) => a + b,
        ("subtract", &[a, b]) => a - b,
        ("multiply", &[a, b]) => a.wrapping_mul(b),
        ("divide", &[a, b]) => a.checked_div(b)?,
        ("remainder", &[a, b]) => a.checked_rem(b)?,
        ("power", &[a, b]) => a.checked_pow(b.try_into().ok()?)?,
        ("maximum", &[a, b]) => a.max(b),
        ("minimum", &[a, b]) => a.min(b),
        ("and", &[a, b]) => a & b,
        ("or", &[a, b]) => a | b,
        ("xor", &[a, b]) => a ^ b,
        ("compare", &[a, b]) => i128::from(match op.string("comparison_direction").ok()? {
            "EQ" => a == b,
            "NE" => a != b,
            "GE" => a >= b,
            "GT" => a > b,
            "LE" => a <= b,
            _ => a < b,
        }),
        ("select", &[predicate, a, b]) => [b, a][usize::from(predicate != 0)],
        ("clamp", &[low, a, high]) => a.max(low).min(high),
        _ => return None,
    })
}
