//! What the rules share: comparing types that may be partly unknown, and reading operands and dimension numbers.

use super::{Inferred, Result, listed};
use crate::limits;
use crate::module::{Attributes, DYNAMIC, Element, Kind, Op, Region, Scalar, Tensor, Type, Value, Values, commas};

pub fn sizes_agree(a: i64, b: i64) -> bool {
    a == b || a == DYNAMIC || b == DYNAMIC
}

pub fn shapes_agree(a: &[i64], b: &[i64]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| sizes_agree(a, b))
}

/// Quantized types agree whatever their scales and zero points.
pub fn elements_agree(a: &Element, b: &Element) -> bool {
    let key = |element: &Element| (element.storage(), element.expressed());
    key(a) == key(b)
}

/// Whether the two could be one type, once every size is known.
pub fn compatible(a: &Type, b: &Type) -> bool {
    let within = |shape: &[i64], bounds: &[i64]| {
        shape.iter().zip(bounds).all(|(&size, &bound)| bound == DYNAMIC || size <= bound)
    };
    match (a, b) {
        (Type::Tensor(a), Type::Tensor(b)) => {
            shapes_agree(&a.shape, &b.shape)
                && elements_agree(&a.element, &b.element)
                && within(&a.shape, &b.bounds)
                && within(&b.shape, &a.bounds)
        }
        (Type::Tuple(a), Type::Tuple(b)) | (Type::Future(a), Type::Future(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| compatible(a, b))
        }
        _ => a == b,
    }
}

pub fn types_of<'m>(values: impl Values<'m>) -> Vec<Type> {
    values.map(|value| value.ty().clone()).collect()
}

pub fn declared(op: Op<'_>) -> Inferred {
    Ok(types_of(op.results()))
}

pub fn tensor(shape: impl Into<Vec<i64>>, element: &Element) -> Type {
    Tensor::new(shape, element.clone()).into()
}

pub fn predicate() -> Type {
    Tensor::new([], Scalar::Bool).into()
}

/// The operand at `index`, which must be a tensor.
pub fn operand(op: Op<'_>, index: usize) -> Result<&Tensor> {
    op.tensor(op.operands().nth(index).ok_or_else(|| op.error("has too few operands"))?)
}

/// The first `N` operands.
pub fn operands<const N: usize>(op: Op<'_>) -> Result<[&Tensor; N]> {
    let mut tensors = [operand(op, 0)?; N];
    for (index, tensor) in tensors.iter_mut().enumerate().skip(1) {
        *tensor = operand(op, index)?;
    }
    Ok(tensors)
}

pub fn all_operands(op: Op<'_>) -> Result<Vec<&Tensor>> {
    require!(op, op.operands().len() > 0, "needs an operand");
    op.operands().map(|value| op.tensor(value)).collect()
}

/// The declared type of a result, for the ops whose operands leave it open.
pub fn result(op: Op<'_>, index: usize) -> Result<&Tensor> {
    op.tensor(op.results().nth(index).ok_or_else(|| op.error("has too few results"))?)
}

/// The shape that all of `tensors`, which are at least one, must have.
pub fn common_shape(op: Op<'_>, what: &str, tensors: &[&Tensor]) -> Result<Vec<i64>> {
    let mut shape = tensors[0].shape.clone();
    for other in &tensors[1..] {
        require!(
            op,
            shapes_agree(&shape, &other.shape),
            "{what} must have one shape, but are {} and {other}",
            tensors[0]
        );
        shape.iter_mut().zip(&other.shape).for_each(|(size, &other)| *size = other.max(*size));
    }
    Ok(shape)
}

pub fn same_element(op: Op<'_>, what: &str, tensors: &[&Tensor]) -> Result<()> {
    for other in &tensors[1..] {
        let (first, other) = (&tensors[0].element, &other.element);
        require!(op, elements_agree(first, other), "{what} must have one element type, but have {first} and {other}");
    }
    Ok(())
}

pub fn is_integer(tensor: &Tensor) -> bool {
    tensor.element.expressed().is_integer()
}

pub fn is_inexact(tensor: &Tensor) -> bool {
    matches!(tensor.element.expressed().kind(), Kind::Float | Kind::Complex)
}

/// The dimension that the attribute `name` picks out of `rank`.
pub fn dimension<'m>(owner: impl Attributes<'m>, name: &str, rank: usize) -> Result<usize> {
    Ok(distinct_dimensions(owner.owner(), name, &[owner.int(name)?], rank)?[0])
}

pub fn distinct_dimensions(op: Op<'_>, name: &str, values: &[i64], rank: usize) -> Result<Vec<usize>> {
    for (index, value) in values.iter().enumerate() {
        require!(op, (0..rank as i64).contains(value), "`{name}` names dimension {value} of a tensor of rank {rank}");
        require!(op, !values[..index].contains(value), "`{name}` names dimension {value} twice");
    }
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// Checks that a list has an entry for each of `count` dimensions, and none below `least`.
pub fn check_list(op: Op<'_>, name: &str, values: &[i64], count: usize, least: i64) -> Result<()> {
    require!(op, values.len() == count, "`{name}` is {values:?}, and must have length {count}");
    require!(op, values.iter().all(|&value| value >= least), "`{name}` is {values:?}, and must be at least {least}");
    let within_limit = values.iter().all(|value| value.unsigned_abs() <= limits::ELEMENTS as u64);
    require!(op, within_limit, "`{name}` is {values:?}, which is past the limit on sizes");
    Ok(())
}

/// The attribute `name`, as [`check_list`] wants it.
pub fn list(op: Op<'_>, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = op.ints(name)?;
    check_list(op, name, &values, count, least).map(|()| values)
}

/// A computed size, which must be within the limits.
pub fn checked_size(op: Op<'_>, size: i128) -> Result<i64> {
    require!(op, (0..=limits::ELEMENTS.into()).contains(&size), "a dimension would have the size {size}");
    Ok(size as i64)
}

/// The sizes of the dimensions of `shape` that are not among `dropped`.
pub fn without(shape: &[i64], dropped: &[usize]) -> Vec<i64> {
    shape.iter().enumerate().filter(|(index, _)| !dropped.contains(index)).map(|(_, &size)| size).collect()
}

pub fn constant_ints(value: Value<'_>) -> Option<Vec<i64>> {
    value.definition().filter(|op| op.name() == "stablehlo.constant")?.attr("value")?.as_ints()
}

/// Checks that operand `index` is a vector of `length` integers, and gives them if it is a constant.
pub fn shape_operand(op: Op<'_>, index: usize, length: usize) -> Result<Option<Vec<i64>>> {
    let sizes = operand(op, index)?;
    let holds = is_integer(sizes) && sizes.shape == [length as i64];
    require!(op, holds, "operand {index} is {sizes}, and must be a vector of integers of length {length}");
    Ok(constant_ints(op.operand(index)))
}

/// Checks values against the types that they must have. `what` is a verb phrase, such as "the body must take".
pub fn expect_types<'m>(op: Op<'_>, what: &str, found: impl Values<'m>, expected: &[Type]) -> Result<()> {
    let agree = found.len() == expected.len() && found.clone().zip(expected).all(|(a, b)| compatible(a.ty(), b));
    require!(op, agree, "{what} ({}), not ({})", commas(expected), listed(found));
    Ok(())
}

pub fn expect_region(op: Op<'_>, name: &str, region: Region<'_>, arguments: &[Type], results: &[Type]) -> Result<()> {
    expect_types(op, &format!("{name} must take"), region.arguments(), arguments)?;
    expect_types(op, &format!("{name} must return"), region.results(), results)
}

/// Checks a region that combines two sets of scalars into one, and gives the element types that it works in.
/// Each may be wider than its input's.
pub fn reducer(op: Op<'_>, region: Region<'_>, inputs: &[&Tensor]) -> Result<Vec<Element>> {
    let class = |element: &Element| {
        let kind = element.storage().kind();
        let is_whole = !matches!(kind, Kind::Float | Kind::Complex);
        (element.quantized().map(|quantized| quantized.expressed), if is_whole { Kind::Signed } else { kind })
    };
    let mut elements: Vec<_> = inputs.iter().map(|input| input.element.clone()).collect();
    for (element, argument) in elements.iter_mut().zip(region.arguments()) {
        let wider = &op.tensor(argument)?.element;
        if class(element) == class(wider) && element.storage().bits() <= wider.storage().bits() {
            *element = wider.clone();
        }
    }
    let scalars: Vec<_> = elements.iter().map(|element| tensor([], element)).collect();
    expect_region(op, "the reducer", region, &[&scalars[..], &scalars].concat(), &scalars)?;
    Ok(elements)
}
