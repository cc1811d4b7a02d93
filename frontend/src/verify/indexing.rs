//! The rules of ops whose positions are data.

use super::shapes::*;
use super::{Inferred, Result, counted};
use crate::module::{Attributes, DYNAMIC, Fields, Op, Scalar, Tensor};

/// Checks the start of a window that has `sizes`, and that the window fits.
fn check_window(op: Op<'_>, input: &Tensor, starts: &[&Tensor], sizes: &[i64]) -> Result<()> {
    require!(op, starts.len() == input.rank(), "{input} needs {}", counted(input.rank(), "start position"));
    for start in starts {
        require!(op, start.rank() == 0 && is_integer(start), "a start position must be an integer scalar, not {start}");
        same_element(op, "the start positions", &[starts[0], start])?;
    }
    check_fits(op, input, sizes)
}

fn check_fits(op: Op<'_>, input: &Tensor, sizes: &[i64]) -> Result<()> {
    let fits = sizes.len() == input.rank()
        && sizes.iter().zip(&input.shape).all(|(&size, &room)| room == DYNAMIC || size <= room);
    require!(op, fits, "a window of sizes {sizes:?} does not fit {input}");
    Ok(())
}

pub fn dynamic_slice(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    let sizes = list(op, "slice_sizes", inputs[0].rank(), 0)?;
    check_window(op, inputs[0], &inputs[1..], &sizes)?;
    Ok(vec![tensor(sizes, &inputs[0].element)])
}

pub fn dynamic_update_slice(op: Op<'_>) -> Inferred {
    let [input, update] = operands(op)?;
    same_element(op, "the operand and the update", &[input, update])?;
    check_window(op, input, &all_operands(op)?[2..], &update.shape)?;
    Ok(types_of(op.operands().take(1)))
}

/// What gather and scatter call the same five lists.
struct Names {
    window: &'static str,
    collapsed: &'static str,
    batching: &'static str,
    index_batching: &'static str,
    index_map: &'static str,
}

const GATHER: Names = Names {
    window: "offset_dims",
    collapsed: "collapsed_slice_dims",
    batching: "operand_batching_dims",
    index_batching: "start_indices_batching_dims",
    index_map: "start_index_map",
};

const SCATTER: Names = Names {
    window: "update_window_dims",
    collapsed: "inserted_window_dims",
    batching: "input_batching_dims",
    index_batching: "scatter_indices_batching_dims",
    index_map: "scatter_dims_to_operand_dims",
};

/// How a tensor of windows lies against the tensor that is indexed.
struct Windows {
    /// The dimensions of the tensor of windows that run along a window.
    along: Vec<usize>,
    /// The dimensions of the indexed tensor in which a window has one element.
    dropped: Vec<usize>,
    /// The sizes of the other dimensions of the tensor of windows.
    batch: Vec<i64>,
}

fn windows(numbers: Fields<'_>, names: &Names, input: &Tensor, indices: &Tensor) -> Result<Windows> {
    let op = numbers.owner();
    let Names { window, collapsed, batching, index_batching, index_map } = *names;
    require!(op, is_integer(indices), "the indices must be integers, not {}", indices.element);
    let vector = numbers.int_or("index_vector_dim", 0)?;
    require!(op, (0..=indices.rank() as i64).contains(&vector), "`index_vector_dim` is {vector}, outside {indices}");
    let vector = vector as usize;
    let batch = without(&indices.shape, &[vector]);

    for name in [window, collapsed, batching] {
        require!(op, numbers.ints_or_empty(name)?.is_sorted(), "`{name}` must be sorted");
    }
    let with_batching = |name: &str| {
        let both = [numbers.ints_or_empty(name)?, numbers.ints_or_empty(batching)?].concat();
        distinct_dimensions(op, &format!("{name}` with `{batching}"), &both, input.rank())
    };
    let dropped = with_batching(collapsed)?;
    with_batching(index_map)?;
    let along = numbers.ints_or_empty(window)?;
    let along = distinct_dimensions(op, window, &along, batch.len() + along.len())?;
    let covered = along.len() + dropped.len();
    require!(
        op,
        covered == input.rank(),
        "`{window}`, `{collapsed}` and `{batching}` cover {covered} dimensions of {input}"
    );

    let (mapped, components) = (numbers.ints_or_empty(index_map)?.len(), *indices.shape.get(vector).unwrap_or(&1));
    require!(
        op,
        sizes_agree(mapped as i64, components),
        "`{index_map}` has length {mapped}, but an index has {components}"
    );

    let own = numbers.ints_or_empty(batching)?;
    let paired = distinct_dimensions(op, index_batching, &numbers.ints_or_empty(index_batching)?, indices.rank())?;
    require!(op, !paired.contains(&vector), "`{index_batching}` names the dimension `index_vector_dim`");
    require!(op, paired.len() == own.len(), "`{batching}` and `{index_batching}` must have one length");
    for (&own, paired) in own.iter().zip(paired) {
        let agree = sizes_agree(input.shape[own as usize], indices.shape[paired]);
        require!(op, agree, "batching dimension {own} of {input} and {paired} of {indices} differ in size");
    }
    Ok(Windows { along, dropped, batch })
}

pub fn gather(op: Op<'_>) -> Inferred {
    let [input, indices] = operands(op)?;
    let Windows { along, dropped, batch: mut shape } =
        windows(op.fields("dimension_numbers")?, &GATHER, input, indices)?;
    let sizes =
        if op.operands().len() > 2 { shape_operand(op, 2, input.rank())? } else { Some(op.ints("slice_sizes")?) };
    if let Some(sizes) = &sizes {
        check_list(op, "slice_sizes", sizes, input.rank(), 0)?;
        check_fits(op, input, sizes)?;
        let holds = dropped.iter().all(|&index| sizes[index] <= 1);
        require!(op, holds, "`slice_sizes` is {sizes:?}, and must be at most 1 in collapsed and batching dimensions");
    }
    for (index, size) in along.into_iter().zip(without(&sizes.unwrap_or(vec![DYNAMIC; input.rank()]), &dropped)) {
        shape.insert(index, size);
    }
    Ok(vec![tensor(shape, &input.element)])
}

pub fn scatter(op: Op<'_>) -> Inferred {
    let all = all_operands(op)?;
    let count = all.len() / 2;
    require!(op, count > 0 && all.len() % 2 == 1, "takes inputs, indices, and as many updates as inputs");
    let (inputs, indices, updates) = (&all[..count], all[count], &all[count + 1..]);
    let (shape, update) = (common_shape(op, "the inputs", inputs)?, common_shape(op, "the updates", updates)?);
    let Windows { along, dropped, batch } =
        windows(op.fields("scatter_dimension_numbers")?, &SCATTER, inputs[0], indices)?;
    let agree = update.len() == batch.len() + along.len() && shapes_agree(&without(&update, &along), &batch);
    require!(op, agree, "{} does not hold one window for each index of {indices}", updates[0]);
    let fits =
        along.iter().zip(without(&shape, &dropped)).all(|(&index, room)| room == DYNAMIC || update[index] <= room);
    require!(op, fits, "the windows of {} do not fit {}", updates[0], inputs[0]);
    for (input, update) in inputs.iter().zip(updates) {
        same_element(op, "an input and its update", &[input, update])?;
    }
    Ok(reducer(op, op.region(0), inputs)?.iter().map(|element| tensor(&shape[..], element)).collect())
}

pub fn sort(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    let shape = common_shape(op, "the operands", &inputs)?;
    let (axis, rank) = (op.int_or("dimension", -1)?, shape.len() as i64);
    require!(op, (-rank..rank).contains(&axis), "`dimension` names dimension {axis} of a tensor of rank {rank}");
    let pairs: Vec<_> =
        inputs.iter().flat_map(|input| [tensor([], &input.element), tensor([], &input.element)]).collect();
    expect_region(op, "the comparator", op.region(0), &pairs, &[predicate()])?;
    Ok(inputs.iter().map(|input| tensor(&shape[..], &input.element)).collect())
}

pub fn top_k(op: Op<'_>) -> Inferred {
    let (input, k) = (operand(op, 0)?, op.int("k")?);
    let mut shape = input.shape.clone();
    let holds = shape.pop().is_some_and(|last| k >= 0 && (last == DYNAMIC || k <= last));
    require!(op, holds, "cannot take {k} elements along the last dimension of {input}");
    shape.push(k);
    Ok(vec![tensor(&shape[..], &input.element), tensor(shape, &Scalar::I32.into())])
}

pub fn torch_index_select(op: Op<'_>) -> Inferred {
    let [input, indices] = operands(op)?;
    require!(op, is_integer(indices), "the indices must be integers, not {}", indices.element);
    let from_end = |value: i64, rank: usize| if value < 0 { value + rank as i64 } else { value };
    let axis = distinct_dimensions(op, "dim", &[from_end(op.int("dim")?, input.rank())], input.rank())?[0];
    let batch = from_end(op.int("batch_dims")?, indices.rank()) as usize;
    let agree = batch <= axis.min(indices.rank()) && shapes_agree(&input.shape[..batch], &indices.shape[..batch]);
    require!(op, agree, "`batch_dims` must count dimensions before `dim` that both operands have");
    Ok(vec![tensor([&input.shape[..axis], &indices.shape[batch..], &input.shape[axis + 1..]].concat(), &input.element)])
}
