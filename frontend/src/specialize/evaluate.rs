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

/// The type and the length of `op`'s one result, if it is a small integer or boolean tensor.
pub fn small_result(op: Op<'_>) -> Option<(&Tensor, usize)> {
    let output = op.results().next().filter(|_| op.results().len() == 1)?.ty().as_tensor()?;
    let scalar = output.element.expressed();
    let count =
        output.count().filter(|&count| count <= MAX_ELEMENTS && (scalar.is_integer() || scalar == Scalar::Bool))?;
    Some((output, count as usize))
}

/// The elements of `op`'s one result, if it is a small integer tensor and `known` has those of its operands.
pub fn evaluate<'m>(op: Op<'m>, known: impl Fn(Value<'m>) -> Option<Known>) -> Option<Known> {
    let (output, count) = small_result(op)?;
    let (scalar, name) = (output.element.expressed(), op.name().strip_prefix("stablehlo.")?);
    let input = op.operands().next().map(Value::ty).and_then(Type::as_tensor);
    if name == "get_dimension_size" {
        return Some([wrap(input?.shape[op.int("dimension").ok()? as usize], scalar)].into());
    }
    let inputs = op.operands().map(known).collect::<Option<Vec<_>>>()?;
    let elements = match name {
        "constant" => op.ints("value").ok()?,
        "iota" if output.rank() == 1 => (0..count as i64).collect(),
        "convert" => inputs[0].to_vec(),
        _ => rearrange(op, &inputs).or_else(|| {
            let unsigned = input?.element.storage() == Scalar::U64;
            let widen = |value: i64| if unsigned { i128::from(value as u64) } else { value.into() };
            // `select` and `clamp` may have scalar operands.
            let at = |index: usize| -> Option<Vec<_>> {
                inputs.iter().map(|input| Some(widen(*input.get(index).or(input.first())?))).collect()
            };
            (0..count).map(|index| elementwise(op, name, &at(index)?).map(|value| value as i64)).collect()
        })?,
    };
    (elements.len() == count).then(|| elements.into_iter().map(|element| wrap(element, scalar)).collect())
}

/// The elements of `op`'s small result, if it only moves those of its operands.
pub fn rearrange<T: Clone>(op: Op<'_>, inputs: &[impl AsRef<[T]>]) -> Option<Vec<T>> {
    let ((output, count), first) = (small_result(op)?, inputs.first()?.as_ref());
    Some(match op.name().strip_prefix("stablehlo.")? {
        "broadcast_in_dim" if first.len() == 1 => vec![first[0].clone(); count],
        "broadcast_in_dim" if op.operand(0).ty().as_tensor()?.rank() == 1 && first.len() == count => first.to_vec(),
        "reshape" => first.to_vec(),
        "concatenate" => {
            let axis = op.int("dimension").ok()? as usize;
            let rows = if count == 0 { 0 } else { output.shape[..axis].iter().product::<i64>() as usize };
            let parts = || inputs.iter().map(AsRef::as_ref);
            let pieces = (0..rows)
                .flat_map(|row| parts().map(move |part| &part[row * part.len() / rows..][..part.len() / rows]));
            pieces.flatten().cloned().collect()
        }
        "slice" if output.rank() == 1 => {
            let (start, stride) = (op.ints("start_indices").ok()?[0], op.ints("strides").ok()?[0]);
            (0..count as i64).map(|index| first[(start + index * stride) as usize].clone()).collect()
        }
        _ => return None,
    })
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
