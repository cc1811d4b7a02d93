//! The rules of reductions, and of ops that slide a window.

use super::linear::check_precision;
use super::shapes::*;
use super::{Inferred, Result};
use crate::limits;
use crate::module::{Attr, Attributes, DYNAMIC, Element, Fields, Op, Tensor};

/// The shape of a reduction's inputs, and the element types of its results.
fn reduction(op: Op<'_>) -> Result<(Vec<i64>, Vec<Element>)> {
    let all = all_operands(op)?;
    require!(op, all.len() % 2 == 0, "takes inputs, and as many initial values");
    let (inputs, initials) = all.split_at(all.len() / 2);
    for (input, initial) in inputs.iter().zip(initials) {
        require!(op, initial.rank() == 0, "an initial value must be a scalar, not {initial}");
        reducer_takes(op, input, initial)?;
    }
    Ok((common_shape(op, "the inputs", inputs)?, reducer(op, op.region(0), inputs)?))
}

/// An initial value has its input's element type, or that in which the last region accumulates.
fn reducer_takes(op: Op<'_>, input: &Tensor, initial: &Tensor) -> Result<()> {
    let accumulators = op.regions().last().into_iter().flat_map(|region| region.results());
    let mut elements = accumulators.filter_map(|value| value.ty().as_tensor()).map(|scalar| &scalar.element);
    let widened = elements.any(|element| elements_agree(element, &initial.element))
        && input.element.storage().kind() == initial.element.storage().kind();
    if widened { Ok(()) } else { same_element(op, "an input and its initial value", &[input, initial]) }
}

pub fn reduce(op: Op<'_>) -> Inferred {
    let (shape, elements) = reduction(op)?;
    let shape = without(&shape, &distinct_dimensions(op, "dimensions", &op.ints("dimensions")?, shape.len())?);
    Ok(elements.iter().map(|element| tensor(&shape[..], element)).collect())
}

/// The attribute `padding`: the low and the high amount of each of `rank` dimensions.
fn padding(op: Op<'_>, rank: usize) -> Result<Vec<i64>> {
    let in_pairs = match op.attr("padding") {
        Some(Attr::Dense(dense)) => matches!(dense.ty.shape[..], [_, 2] | [0, ..]),
        Some(Attr::Array(rows)) => rows.iter().all(|row| row.as_array().is_some_and(|pair| pair.len() == 2)),
        _ => true,
    };
    require!(op, in_pairs, "`padding` must have a low and a high amount for each dimension");
    op.ints_or("padding", 0, 2 * rank)
}

/// How many places a window of `sizes` has in each dimension of `shape`. The attributes named in `dilations` spread
/// out the operand and the window.
fn window_places(
    op: Op<'_>,
    shape: &[i64],
    sizes: &[i64],
    padding: Option<Vec<i64>>,
    dilations: [&str; 2],
) -> Result<Vec<i64>> {
    let rank = shape.len();
    let factors = |name: &str| {
        let values = op.ints_or(name, 1, rank)?;
        check_list(op, name, &values, rank, 1).map(|()| values)
    };
    let (strides, spread, window_spread) = (factors("window_strides")?, factors(dilations[0])?, factors(dilations[1])?);
    let Some(padding) = padding else { return Ok(vec![DYNAMIC; rank]) };
    check_list(op, "padding", &padding, 2 * rank, -limits::ELEMENTS)?;
    let dilated = |size: i64, by: i64| checked_size(op, (i128::from(size - 1) * i128::from(by) + 1).max(0));
    let places = |index: usize| {
        if shape[index] == DYNAMIC || sizes[index] == DYNAMIC {
            return Ok(DYNAMIC);
        }
        let room = dilated(shape[index], spread[index])? + padding[2 * index] + padding[2 * index + 1];
        let window = dilated(sizes[index], window_spread[index])?;
        Ok(if room <= 0 || window > room { 0 } else { (room - window) / strides[index] + 1 })
    };
    (0..rank).map(places).collect()
}

fn pooled_shape(op: Op<'_>, shape: &[i64]) -> Result<Vec<i64>> {
    let sizes = op.ints_or_empty("window_dimensions")?;
    check_list(op, "window_dimensions", &sizes, shape.len(), 1)?;
    window_places(op, shape, &sizes, Some(padding(op, shape.len())?), ["base_dilations", "window_dilations"])
}

pub fn reduce_window(op: Op<'_>) -> Inferred {
    let (shape, elements) = reduction(op)?;
    let shape = pooled_shape(op, &shape)?;
    Ok(elements.iter().map(|element| tensor(&shape[..], element)).collect())
}

pub fn select_and_scatter(op: Op<'_>) -> Inferred {
    let [input, source, initial] = operands(op)?;
    require!(op, initial.rank() == 0, "the initial value must be a scalar, not {initial}");
    reducer_takes(op, source, initial)?;
    let scalar = tensor([], &input.element);
    expect_region(op, "`select`", op.region(0), &[scalar.clone(), scalar], &[predicate()])?;
    let pooled = tensor(pooled_shape(op, &input.shape)?, &input.element);
    require!(op, compatible(&pooled, op.operand(1).ty()), "the source must be {pooled}, not {source}");
    Ok(vec![tensor(&input.shape[..], &reducer(op, op.region(1), &[source])?[0])])
}

/// The dimensions of one of a convolution's tensors: the two special ones, and then the spatial ones.
fn layout(numbers: Fields<'_>, tensor: &str, special: [&str; 2], rank: usize) -> Result<Vec<usize>> {
    let [first, second] = special.map(|name| numbers.int_or(&format!("{tensor}_{name}_dimension"), 0));
    let all = [vec![first?, second?], numbers.ints_or_empty(&format!("{tensor}_spatial_dimensions"))?].concat();
    let op = numbers.owner();
    require!(op, all.len() == rank, "`dimension_numbers` gives the {tensor} {} dimensions, not {rank}", all.len());
    distinct_dimensions(op, "dimension_numbers", &all, rank)
}

pub fn convolution(op: Op<'_>) -> Inferred {
    let [lhs, rhs] = operands(op)?;
    let (rank, numbers) = (lhs.rank(), op.fields("dimension_numbers")?);
    require!(op, rhs.rank() == rank, "the operands must have one rank");
    check_precision(op)?;
    let arranged =
        |tensor: &Tensor, layout: Vec<usize>| layout.iter().map(|&index| tensor.shape[index]).collect::<Vec<_>>();
    let input = arranged(lhs, layout(numbers, "input", ["batch", "feature"], rank)?);
    let kernel = arranged(rhs, layout(numbers, "kernel", ["input_feature", "output_feature"], rank)?);
    let output = layout(numbers, "output", ["batch", "feature"], rank)?;

    let (feature_groups, batch_groups) = (op.int("feature_group_count")?, op.int("batch_group_count")?);
    require!(op, feature_groups.min(batch_groups) == 1, "the group counts must be positive, and one of them must be 1");
    let per_group = |what: &str, size: i64, groups: i64| {
        require!(op, size == DYNAMIC || size % groups == 0, "{size} {what} do not divide into {groups} groups");
        Ok(if size == DYNAMIC { DYNAMIC } else { size / groups })
    };
    let batch = per_group("batch entries", input[0], batch_groups)?;
    let features = per_group("input features", input[1], feature_groups)?;
    per_group("output features", kernel[1], feature_groups.max(batch_groups))?;
    require!(
        op,
        sizes_agree(features, kernel[0]),
        "a group has {features} input features, but the kernel takes {}",
        kernel[0]
    );

    let spatial = rank - 2;
    require!(op, !kernel[2..].contains(&0), "the kernel's window is empty");
    check_list(op, "window_reversal", &op.ints_or("window_reversal", 0, spatial)?, spatial, 0)?;
    let amounts = match op.operands().nth(2) {
        Some(value) => {
            let amounts = op.tensor(value)?;
            let holds = is_integer(amounts) && amounts.shape == [spatial as i64, 2];
            require!(op, holds, "the padding must be {spatial}x2 integers, not {amounts}");
            constant_ints(value)
        }
        None => Some(padding(op, spatial)?),
    };
    let places = window_places(op, &input[2..], &kernel[2..], amounts, ["lhs_dilation", "rhs_dilation"])?;
    let mut shape = vec![0; rank];
    for (index, size) in output.into_iter().zip([batch, kernel[1]].into_iter().chain(places)) {
        shape[index] = size;
    }
    Ok(vec![tensor(shape, &result(op, 0)?.element)])
}
