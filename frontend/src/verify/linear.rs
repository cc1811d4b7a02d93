//! The rules of linear algebra, transforms, batch norm and random numbers.

use super::elementwise::{case_of, complex_of};
use super::shapes::*;
use super::{Inferred, Result};
use crate::module::{Attr, Attributes, DYNAMIC, Kind, Op, Tensor};

pub fn check_precision(op: Op<'_>) -> Result<()> {
    let precisions = op.optional("precision_config", Op::array)?.unwrap_or_default();
    let known = |precision: &Attr| matches!(precision.as_str(), Some("DEFAULT" | "HIGH" | "HIGHEST"));
    let holds = precisions.len() <= 2 && precisions.iter().all(known);
    require!(op, holds, "`precision_config` must be DEFAULT, HIGH or HIGHEST for each operand");
    if let Some(algorithm) = op.optional("algorithm", Op::fields)? {
        let by_default = precisions.iter().all(|precision| precision.as_str() == Some("DEFAULT"));
        require!(op, by_default, "with an `algorithm`, `precision_config` must be DEFAULT");
        for name in ["lhs_component_count", "rhs_component_count", "num_primitive_operations"] {
            require!(op, algorithm.int(name)? > 0, "`{name}` must be positive");
        }
    }
    Ok(())
}

pub fn dot(op: Op<'_>) -> Inferred {
    let [lhs, rhs] = operands(op)?;
    check_precision(op)?;
    require!(op, [lhs, rhs].iter().all(|side| matches!(side.rank(), 1 | 2)), "takes vectors and matrices");
    let (rows, depth) = lhs.shape.split_at(lhs.rank() - 1);
    require!(op, sizes_agree(depth[0], rhs.shape[0]), "cannot contract size {} with size {}", depth[0], rhs.shape[0]);
    Ok(vec![tensor([rows, &rhs.shape[1..]].concat(), &result(op, 0)?.element)])
}

pub fn dot_general(op: Op<'_>) -> Inferred {
    let [lhs, rhs] = operands(op)?;
    check_precision(op)?;
    let numbers = op.fields("dot_dimension_numbers")?;
    // The sizes of the batching, the contracting and the free dimensions.
    let sizes = |side: &str, tensor: &Tensor| -> Result<[Vec<i64>; 3]> {
        let [batching, contracting] = ["batching", "contracting"].map(|role| format!("{side}_{role}_dimensions"));
        let (batch, depth) = (numbers.ints_or_empty(&batching)?, numbers.ints_or_empty(&contracting)?);
        let both = [&batch[..], &depth].concat();
        let both = distinct_dimensions(op, &format!("{batching}` with `{contracting}"), &both, tensor.rank())?;
        let pick = |dimensions: &[i64]| dimensions.iter().map(|&index| tensor.shape[index as usize]).collect();
        Ok([pick(&batch), pick(&depth), without(&tensor.shape, &both)])
    };
    let ([batch, depth, rows], [rhs_batch, rhs_depth, columns]) = (sizes("lhs", lhs)?, sizes("rhs", rhs)?);
    require!(op, shapes_agree(&batch, &rhs_batch), "the batching dimensions differ: sizes {batch:?} and {rhs_batch:?}");
    require!(
        op,
        shapes_agree(&depth, &rhs_depth),
        "the contracting dimensions differ: sizes {depth:?} and {rhs_depth:?}"
    );
    let batch = batch.iter().zip(rhs_batch).map(|(&size, other)| size.max(other)).collect();
    Ok(vec![tensor([batch, rows, columns].concat(), &result(op, 0)?.element)])
}

pub fn einsum(op: Op<'_>) -> Inferred {
    let (inputs, config) = (all_operands(op)?, op.string("einsum_config")?.replace(' ', ""));
    let Some((terms, output)) = config.split_once("->").filter(|_| !config.contains('.')) else { return declared(op) };
    let terms: Vec<_> = terms.split(',').collect();
    let holds =
        terms.len() == inputs.len() && terms.iter().zip(&inputs).all(|(term, input)| term.len() == input.rank());
    require!(op, holds, "`{config}` must have a letter for each dimension of each operand");
    let sizes: Vec<_> = terms.concat().bytes().zip(inputs.iter().flat_map(|input| input.shape.clone())).collect();
    let size_of = |letter: u8| sizes.iter().filter(|entry| entry.0 == letter).map(|entry| entry.1).max();
    let agree = sizes.iter().all(|&(letter, size)| size_of(letter).is_some_and(|largest| sizes_agree(largest, size)));
    require!(op, agree, "a letter of `{config}` stands for two sizes");
    let shape = output.bytes().map(size_of).collect::<Option<Vec<_>>>();
    let shape = shape.ok_or_else(|| op.error(format!("the result of `{config}` has a letter that no operand has")))?;
    Ok(vec![tensor(shape, &result(op, 0)?.element)])
}

/// The batch shape and the order of a stack of square matrices.
fn square<'m>(op: Op<'_>, matrices: &'m Tensor) -> Result<(&'m [i64], i64)> {
    match &matrices.shape[..] {
        [batch @ .., rows, columns] if sizes_agree(*rows, *columns) && is_inexact(matrices) => {
            Ok((batch, *rows.max(columns)))
        }
        _ => Err(op.error(format!("takes square matrices of floats or complex numbers, not {matrices}"))),
    }
}

pub fn cholesky(op: Op<'_>) -> Inferred {
    square(op, operand(op, 0)?)?;
    Ok(types_of(op.operands()))
}

pub fn triangular_solve(op: Op<'_>) -> Inferred {
    let [a, b] = operands(op)?;
    same_element(op, "the operands", &[a, b])?;
    case_of(op, "transpose_a", &["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?;
    let (batch, order) = square(op, a)?;
    let matrix = if op.flag("left_side")? { [order, DYNAMIC] } else { [DYNAMIC, order] };
    require!(op, shapes_agree(&[batch, &matrix].concat(), &b.shape), "{b} is not a right-hand side for {a}");
    Ok(types_of(op.operands().skip(1)))
}

pub fn fft(op: Op<'_>) -> Inferred {
    let (input, kind) = (operand(op, 0)?, case_of(op, "fft_type", &["FFT", "IFFT", "RFFT", "IRFFT"])?);
    let lengths = op.ints("fft_length")?;
    require!(
        op,
        (1..=input.rank().min(3)).contains(&lengths.len()),
        "transforms one to three dimensions of its operand"
    );
    check_list(op, "fft_length", &lengths, lengths.len(), 0)?;
    let scalar = input.element.storage();
    require!(op, kind == "RFFT" || scalar.kind() == Kind::Complex, "{kind} takes complex numbers, not {scalar}");
    let mut halved = lengths.clone();
    if let Some(last @ 1..) = halved.last_mut() {
        *last = *last / 2 + 1;
    }
    let (batch, transformed) = input.shape.split_at(input.rank() - lengths.len());
    let (from, to, element) = match kind {
        "RFFT" => (&lengths[..], &halved[..], complex_of(op, &input.element)?),
        "IRFFT" => (&halved[..], &lengths[..], scalar.real().into()),
        _ => (transformed, transformed, scalar.into()),
    };
    require!(op, shapes_agree(transformed, from), "{kind} of lengths {lengths:?} needs a shape that ends in {from:?}");
    Ok(vec![tensor([batch, to].concat(), &element)])
}

pub fn batch_norm(op: Op<'_>) -> Inferred {
    let mut inputs = all_operands(op)?;
    same_element(op, "the operands", &inputs)?;
    let input = inputs[0];
    require!(op, input.element.expressed().kind() == Kind::Float, "takes floats, not {}", input.element);
    op.float("epsilon")?;
    let features = [input.shape[dimension(op, "feature_index", input.rank())?]];
    if op.name() == "stablehlo.batch_norm_grad" {
        common_shape(op, "the operand and its gradient", &[input, inputs.remove(4)])?;
    }
    let per_feature = tensor(features, &input.element);
    for other in &inputs[1..] {
        require!(op, shapes_agree(&other.shape, &features), "needs {per_feature} for its features, not {other}");
    }
    let statistics = if op.name() == "stablehlo.batch_norm_inference" { 0 } else { 2 };
    Ok([vec![op.operand(0).ty().clone()], vec![per_feature; statistics]].concat())
}

pub fn rng(op: Op<'_>) -> Inferred {
    let [a, b] = operands(op)?;
    same_element(op, "the parameters", &[a, b])?;
    let kind = a.element.storage().kind();
    require!(op, a.rank() + b.rank() == 0 && kind != Kind::Complex, "the parameters must be real scalars");
    let normal = case_of(op, "rng_distribution", &["UNIFORM", "NORMAL"])? == "NORMAL";
    require!(op, !normal || kind == Kind::Float, "a normal distribution is of floats, not {}", a.element);
    let rank = result(op, 0)?.rank();
    let Some(sizes) = shape_operand(op, 2, rank)? else { return Ok(vec![tensor(vec![DYNAMIC; rank], &a.element)]) };
    check_list(op, "the shape", &sizes, rank, 0)?;
    Ok(vec![tensor(sizes, &a.element)])
}

pub fn rng_bit_generator(op: Op<'_>) -> Inferred {
    case_of(op, "rng_algorithm", &["DEFAULT", "THREE_FRY", "PHILOX"])?;
    operand(op, 0)?;
    Ok(vec![op.operand(0).ty().clone(), result(op, 1)?.clone().into()])
}
