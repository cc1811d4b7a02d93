//! The rules of ops that talk to other processes or to the host.

use rustc_hash::FxHashSet;

use super::shapes::*;
use super::{Inferred, Result};
use crate::module::{Attr, Attributes, DYNAMIC, Op, Scalar, Tensor, Type};

const DEVICE_TO_DEVICE: i64 = 1;
const DEVICE_TO_HOST: i64 = 2;
const HOST_TO_DEVICE: i64 = 3;

/// Checks `replica_groups`, and gives the size of a group if they are listed. `ragged` ones may be padded with -1.
fn check_groups(op: Op<'_>, ragged: bool) -> Result<Option<i64>> {
    let global = op.flag("use_global_device_ids")?;
    if let Some(channel) = op.optional("channel_handle", Op::fields)?.filter(|_| global) {
        require!(op, channel.int("handle")? > 0, "`use_global_device_ids` needs a positive channel");
    } else {
        require!(op, !global, "`use_global_device_ids` needs a channel");
    }
    if let Some(Attr::Dict(_)) = op.attr("replica_groups") {
        return Ok(None);
    }
    let [_, size] = op.dense("replica_groups")?.ty.shape[..] else {
        return Err(op.error("`replica_groups` must have rank 2"));
    };
    let mut members = op.ints("replica_groups")?;
    require!(op, !global || !members.is_empty(), "`use_global_device_ids` needs `replica_groups`");
    members.retain(|&member| !(ragged && member == -1));
    members.sort_unstable();
    let complete = members.iter().copied().eq(0..members.len() as i64);
    require!(op, complete, "`replica_groups` must hold each process from 0 up once");
    Ok((!members.is_empty()).then_some(size))
}

/// The operands, less the last one when that names the root of each.
fn data_operands(op: Op<'_>) -> Result<Vec<&Tensor>> {
    let mut inputs = all_operands(op)?;
    if op.flag("has_dynamic_root")? {
        let roots = inputs.remove(inputs.len() - 1);
        let holds = !inputs.is_empty() && *roots == Tensor::new([inputs.len() as i64], Scalar::I32);
        require!(op, holds, "with `has_dynamic_root`, the last operand holds an i32 for each of the others");
    }
    Ok(inputs)
}

pub fn all_reduce(op: Op<'_>) -> Inferred {
    check_groups(op, true)?;
    let inputs = data_operands(op)?;
    same_element(op, "the operands", &inputs)?;
    let element = &reducer(op, op.region(0), &inputs[..1])?[0];
    Ok(inputs.iter().map(|input| tensor(&input.shape[..], element)).collect())
}

/// The shape of `input`, with the size in `axis` that `output` has. The larger must be a multiple of the smaller.
fn resized(op: Op<'_>, axis: &str, input: &Tensor, output: &Tensor, grows: bool) -> Result<Vec<i64>> {
    let axis = dimension(op, axis, input.rank())?;
    let (from, to) = (input.shape[axis], *output.shape.get(axis).unwrap_or(&DYNAMIC));
    let (part, whole) = if grows { (from, to) } else { (to, from) };
    let holds = part == DYNAMIC || whole == DYNAMIC || part > 0 && whole > 0 && whole % part == 0;
    require!(op, holds, "size {whole} is not made of parts of size {part}");
    let mut shape = input.shape.clone();
    shape[axis] = to;
    Ok(shape)
}

pub fn all_gather(op: Op<'_>) -> Inferred {
    check_groups(op, false)?;
    let gathered = |(index, input): (usize, &Tensor)| {
        Ok(tensor(resized(op, "all_gather_dim", input, result(op, index)?, true)?, &input.element))
    };
    all_operands(op)?.into_iter().enumerate().map(gathered).collect()
}

pub fn reduce_scatter(op: Op<'_>) -> Inferred {
    check_groups(op, false)?;
    let input = operand(op, 0)?;
    let shape = resized(op, "scatter_dimension", input, result(op, 0)?, false)?;
    Ok(vec![tensor(shape, &reducer(op, op.region(0), &[input])?[0])])
}

pub fn all_to_all(op: Op<'_>) -> Inferred {
    let parts = op.int("split_count")?;
    require!(op, parts > 0, "`split_count` must be positive");
    require!(
        op,
        check_groups(op, false)?.is_none_or(|size| size == parts),
        "each group must have `split_count` members"
    );
    let exchanged = |input: &Tensor| {
        let mut shape = input.shape.clone();
        let split = &mut shape[dimension(op, "split_dimension", input.rank())?];
        require!(op, *split == DYNAMIC || *split % parts == 0, "size {split} does not divide into {parts} parts");
        *split = if *split == DYNAMIC { DYNAMIC } else { *split / parts };
        let joined = &mut shape[dimension(op, "concat_dimension", input.rank())?];
        *joined = if *joined == DYNAMIC { DYNAMIC } else { checked_size(op, i128::from(*joined) * i128::from(parts))? };
        Ok(tensor(shape, &input.element))
    };
    all_operands(op)?.into_iter().map(exchanged).collect()
}

pub fn broadcast(op: Op<'_>) -> Inferred {
    Ok(data_operands(op)?.into_iter().map(|input| input.clone().into()).collect())
}

pub fn permute(op: Op<'_>) -> Inferred {
    require!(
        op,
        matches!(op.dense("source_target_pairs")?.ty.shape[..], [_, 2]),
        "`source_target_pairs` must be pairs"
    );
    let mut seen = FxHashSet::default();
    for (index, process) in op.ints("source_target_pairs")?.into_iter().enumerate() {
        let role = ["source", "target"][index % 2];
        require!(op, process >= 0, "there is no process {process}");
        require!(op, seen.insert((role, process)), "process {process} is a {role} twice");
    }
    Ok(types_of(op.operands()))
}

pub fn process_id(_: Op<'_>) -> Inferred {
    Ok(vec![tensor([], &Scalar::U32.into())])
}

pub fn async_done(op: Op<'_>) -> Inferred {
    match op.operand(0).ty() {
        Type::Future(results) => Ok(results.to_vec()),
        other => Err(op.error(format!("takes a future, not {other}"))),
    }
}

/// Checks that `types` are tensors and then a token, and that a channel, if there is one, runs the right way.
fn check_transfer(op: Op<'_>, what: &str, types: &[Type], host_channel: i64) -> Result<()> {
    let holds = matches!(types, [data @ .., Type::Token] if data.iter().all(|ty| ty.as_tensor().is_some()));
    require!(op, holds, "its {what} must be tensors, and then a token");
    if matches!(op.name(), "stablehlo.send" | "stablehlo.recv") {
        let expected = if op.flag("is_host_transfer")? { host_channel } else { DEVICE_TO_DEVICE };
        require!(op, op.fields("channel_handle")?.int("type")? == expected, "its channel must have type {expected}");
    }
    Ok(())
}

/// `send` and `outfeed`.
pub fn send(op: Op<'_>) -> Inferred {
    check_transfer(op, "operands", &types_of(op.operands()), DEVICE_TO_HOST)?;
    Ok(vec![Type::Token])
}

/// `recv` and `infeed`.
pub fn receive(op: Op<'_>) -> Inferred {
    let results = types_of(op.results());
    expect_types(op, "takes", op.operands(), &[Type::Token])?;
    check_transfer(op, "results", &results, HOST_TO_DEVICE)?;
    if let Some(layouts) = op.optional("layout", Op::array)? {
        let is_layout =
            |layout: &Attr| layout.as_array().is_some_and(|order| order.iter().all(|item| item.as_int().is_some()));
        let holds = layouts.len() + 1 == results.len() && layouts.iter().all(is_layout);
        require!(op, holds, "`layout` must have a list of dimensions for each tensor");
    }
    Ok(results)
}
