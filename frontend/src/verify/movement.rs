//! The rules of ops that move elements by a fixed pattern, and of their forms that take sizes as operands.

use super::shapes::*;
use super::{Inferred, Result};
use crate::limits;
use crate::module::{Attributes, DYNAMIC, Op, Scalar, Tensor, Type};

/// The result's shape: as declared, or for a `dynamic_` op as the operand `index` gives it, if that is a constant.
fn output_shape(op: Op<'_>, index: usize) -> Result<Vec<i64>> {
    let output = result(op, 0)?;
    if op.operands().len() <= index {
        let bounded = |index: usize| output.bounds.get(index).is_some_and(|&bound| bound != DYNAMIC);
        let known = output.shape.iter().enumerate().all(|(index, &size)| size != DYNAMIC || bounded(index));
        require!(op, known, "its result must have a static shape");
    } else if let Some(sizes) = shape_operand(op, index, output.rank())? {
        return check_list(op, "the output shape", &sizes, output.rank(), 0).map(|()| sizes);
    }
    Ok(output.shape.clone())
}

pub fn iota(op: Op<'_>) -> Inferred {
    let shape = output_shape(op, 0)?;
    dimension(op, "iota_dimension", shape.len())?;
    Ok(vec![tensor(shape, &result(op, 0)?.element)])
}

pub fn reshape(op: Op<'_>) -> Inferred {
    let input = operand(op, 0)?;
    let output = Tensor::new(output_shape(op, 1)?, input.element.clone());
    if let (Some(from), Some(to)) = (input.count(), output.count()) {
        require!(op, from == to, "cannot turn {from} elements into {to}");
    }
    Ok(vec![output.into()])
}

pub fn broadcast(op: Op<'_>) -> Inferred {
    let (input, sizes) = (operand(op, 0)?, op.ints("broadcast_sizes")?);
    check_list(op, "broadcast_sizes", &sizes, sizes.len(), 0)?;
    Ok(vec![tensor([&sizes[..], &input.shape].concat(), &input.element)])
}

pub fn broadcast_in_dim(op: Op<'_>) -> Inferred {
    let (input, shape) = (operand(op, 0)?, output_shape(op, 1)?);
    let targets = list(op, "broadcast_dimensions", input.rank(), 0)?;
    for (&size, target) in
        input.shape.iter().zip(distinct_dimensions(op, "broadcast_dimensions", &targets, shape.len())?)
    {
        let wanted = shape[target];
        require!(
            op,
            size == 1 || sizes_agree(size, wanted),
            "cannot broadcast size {size} to {wanted}, in dimension {target}"
        );
    }
    let hints = [op.ints_or_empty("known_expanding_dimensions")?, op.ints_or_empty("known_nonexpanding_dimensions")?];
    distinct_dimensions(op, "known_(non)expanding_dimensions", &hints.concat(), input.rank())?;
    Ok(vec![tensor(shape, &input.element)])
}

pub fn transpose(op: Op<'_>) -> Inferred {
    let input = operand(op, 0)?;
    let order = distinct_dimensions(op, "permutation", &list(op, "permutation", input.rank(), 0)?, input.rank())?;
    Ok(vec![tensor(order.iter().map(|&index| input.shape[index]).collect::<Vec<_>>(), &input.element)])
}

pub fn reverse(op: Op<'_>) -> Inferred {
    distinct_dimensions(op, "dimensions", &op.ints("dimensions")?, operand(op, 0)?.rank())?;
    Ok(types_of(op.operands()))
}

pub fn concatenate(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    same_element(op, "the operands", &inputs)?;
    let axis = dimension(op, "dimension", inputs[0].rank())?;
    let mut shape = inputs[0].shape.clone();
    for input in &inputs[1..] {
        let agree =
            input.rank() == shape.len() && shapes_agree(&without(&shape, &[axis]), &without(&input.shape, &[axis]));
        require!(op, agree, "{} and {input} differ outside dimension {axis}", inputs[0]);
        for (index, (size, &other)) in shape.iter_mut().zip(&input.shape).enumerate() {
            *size = match (*size, other) {
                _ if index != axis => other.max(*size),
                (DYNAMIC, _) | (_, DYNAMIC) => DYNAMIC,
                _ => checked_size(op, i128::from(*size) + i128::from(other))?,
            };
        }
    }
    Ok(vec![tensor(shape, &inputs[0].element)])
}

pub fn slice(op: Op<'_>) -> Inferred {
    let input = operand(op, 0)?;
    let rank = input.rank();
    let (starts, ends) = (list(op, "start_indices", rank, 0)?, list(op, "limit_indices", rank, 0)?);
    let mut shape = list(op, "strides", rank, 1)?;
    for (index, stride) in shape.iter_mut().enumerate() {
        let (start, end, size) = (starts[index], ends[index], input.shape[index]);
        let within = start <= end && (size == DYNAMIC || end <= size);
        require!(op, within, "{start}:{end} is not a range within dimension {index} of {input}");
        *stride = (end - start + *stride - 1) / *stride;
    }
    Ok(vec![tensor(shape, &input.element)])
}

pub fn real_dynamic_slice(op: Op<'_>) -> Inferred {
    let input = operand(op, 0)?;
    (1..4).try_for_each(|index| shape_operand(op, index, input.rank()).map(drop))?;
    Ok(vec![tensor(vec![DYNAMIC; input.rank()], &input.element)])
}

pub fn pad(op: Op<'_>) -> Inferred {
    const AMOUNTS: [(&str, i64); 3] =
        [("edge_padding_low", -limits::ELEMENTS), ("edge_padding_high", -limits::ELEMENTS), ("interior_padding", 0)];
    let [input, value] = operands(op)?;
    require!(op, value.rank() == 0, "the padding value must be a scalar, not {value}");
    same_element(op, "the operand and the padding value", &[input, value])?;
    let mut amounts = Vec::new();
    for (index, (name, least)) in AMOUNTS.into_iter().enumerate() {
        let values =
            if op.operands().len() > 2 { shape_operand(op, 2 + index, input.rank())? } else { Some(op.ints(name)?) };
        if let Some(values) = values {
            check_list(op, name, &values, input.rank(), least)?;
            amounts.push(values);
        }
    }
    let padded = |(index, &size): (usize, &i64)| match &amounts[..] {
        [low, high, interior] if size != DYNAMIC => {
            let between = i128::from((size - 1).max(0)) * i128::from(interior[index]);
            checked_size(op, i128::from(size + low[index] + high[index]) + between)
        }
        _ => Ok(DYNAMIC),
    };
    Ok(vec![tensor(input.shape.iter().enumerate().map(padded).collect::<Result<Vec<_>>>()?, &input.element)])
}

pub fn get_dimension_size(op: Op<'_>) -> Inferred {
    dimension(op, "dimension", operand(op, 0)?.rank())?;
    Ok(vec![Type::from(Tensor::new([], Scalar::I32))])
}

pub fn set_dimension_size(op: Op<'_>) -> Inferred {
    let [input, size] = operands(op)?;
    require!(op, size.rank() == 0 && is_integer(size), "the size must be an integer scalar, not {size}");
    let mut shape = input.shape.clone();
    shape[dimension(op, "dimension", input.rank())?] = DYNAMIC;
    Ok(vec![tensor(shape, &input.element)])
}
