//! Finds the key behind a comparator, so that a radix sort applies, and the prefix that is read, which is a top-k.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Op, Scatter, SortOrder, Value, Values};
use xlac_ir::index::{Expr, IndexMap};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, Target, TensorType};

use crate::rewrite::apply_elementwise;

/// So few places of so short a row are quicker picked one by one than sorted.
const MAX_PICKED: i64 = 8;
const MAX_PICKED_ROW: i64 = 1024;

/// For each result of a sort, how many leading places its users can read.
pub fn places_read(graph: &Graph) -> Vec<i64> {
    let mut places = vec![0; graph.value_count()];
    graph.results.iter().for_each(|result| places[result.index()] = i64::MAX);
    for user in graph.nodes() {
        for (position, &operand) in user.operands.iter().enumerate() {
            if let Op::Sort { dim, .. } = graph.definition(operand).op {
                let read = match &user.op {
                    Op::View(map) if position == 0 => map.coords[dim].bounds().1 + 1,
                    _ => i64::MAX,
                };
                places[operand.index()] = places[operand.index()].max(read);
            }
        }
    }
    places
}

/// A sort whose results have `keep` places, of which the first `read` matter.
pub fn expand(
    graph: &mut Graph,
    dim: usize,
    order: &SortOrder,
    (keep, read): (i64, i64),
    operands: &[Value],
    target: &Target,
) -> Values {
    let key = if let SortOrder::Comparator(less) = order { key_of(graph, less, operands) } else { None };
    let inputs: Values = key.into_iter().chain(operands.iter().copied()).collect();
    let computed = keep.min(read.max(1));
    let mut types = graph.types(&inputs);
    types.iter_mut().for_each(|ty| ty.dims[dim] = computed);
    let order = if key.is_some() { SortOrder::Key } else { order.clone() };
    let sorted = match graph.dims(operands[0])[dim] {
        1 => inputs.clone(),
        length if order == SortOrder::Key && is_worth_picking(graph.dtype(inputs[0]), length, computed) => {
            pick_least(graph, dim, &inputs, computed)
        }
        _ if target.is_block => by_ranks(graph, dim, &order, &inputs, computed),
        _ => graph.add(Op::Sort { dim, order, keep: computed }, &inputs, types),
    };
    // The padding restores the type, and vanishes when the users' slices are composed with it.
    let restore = |&result: &Value| {
        if computed == keep {
            return result;
        }
        let mut padding = vec![(0, 0, 0); graph.ty(result).rank()];
        padding[dim].1 = keep - computed;
        let zero = graph.splat(Scalar::zero(graph.dtype(result)), &[]);
        graph.pad(result, zero, &padding)
    };
    sorted[inputs.len() - operands.len()..].iter().map(restore).collect()
}

fn is_worth_picking(key: DType, length: i64, count: i64) -> bool {
    let is_cheap = count == 1 || count <= MAX_PICKED && 2 * count <= length && length <= MAX_PICKED_ROW;
    is_cheap && key.bits() <= 32 && length <= u32::MAX.into()
}

/// The first `count` places of a sort by key, each found by a reduction. They fuse, with each other and their neighbours.
fn pick_least(graph: &mut Graph, dim: usize, inputs: &[Value], count: i64) -> Values {
    let mut dims = graph.ty(inputs[0]).dims.clone();
    let (length, others) = (dims[dim], Vec::from_iter((0..dims.len()).filter(|&other| other != dim)));
    // With its position below it, each key is distinct, and the earlier of equal ones is less.
    let (key, position) = (graph.convert(inputs[0], DType::U64), graph.iota(DType::U64, &dims, dim));
    let [shift, taken] = [32, u64::MAX].map(|bits| graph.splat(Scalar::from_bits(DType::U64, bits), &dims));
    let high = graph.map(ScalarOp::ShiftLeft, &[key, shift]);
    let records = graph.map(ScalarOp::Or, &[high, position]);
    let (mut left, mut positions) = (records, Vec::new());
    let mut single = dims.clone();
    single[dim] = 1;
    for _ in 0..count {
        let least = graph.fold(ScalarOp::Min, left, &[dim]);
        let position = graph.convert(least, DType::U32);
        positions.push(graph.broadcast(position, &single, &others));
        let least = graph.broadcast(least, &dims, &others);
        let is_later = graph.map(ScalarOp::Compare(Comparison::Gt), &[records, least]);
        left = graph.map(ScalarOp::Select, &[is_later, records, taken]);
    }
    let positions = graph.concatenate(&positions, dim);
    dims[dim] = count;
    let mut map = IndexMap::identity(&dims);
    map.coords[dim] = Expr::symbol(0, 0, length - 1);
    let gather = |&input: &Value| {
        graph.push(Op::View(map.clone()), &[input, positions], TensorType::new(graph.dtype(input), &dims))
    };
    inputs.iter().map(gather).collect()
}

/// The first `count` places of a sort within one block. An element's rank is the number of those that go before it, which is one
/// reduction where a sorting network would take many barriers.
fn by_ranks(graph: &mut Graph, dim: usize, order: &SortOrder, inputs: &[Value], count: i64) -> Values {
    let dims = graph.ty(inputs[0]).dims.clone();
    let (pairs, last) = ([&dims[..], &[dims[dim]]].concat(), dims.len());
    // Each input's own element, and the other one that it is compared with.
    let [own, other] = [dim, last].map(|along| {
        let placement = Vec::from_iter((0..last).map(|place| if place == dim { along } else { place }));
        Vec::from_iter(inputs.iter().map(|&input| graph.broadcast(input, &pairs, &placement)))
    });
    let [is_before, is_after] = [(&other, &own), (&own, &other)].map(|(left, right)| match order {
        SortOrder::Key => graph.map(ScalarOp::Compare(Comparison::Lt), &[left[0], right[0]]),
        SortOrder::Comparator(less) => {
            let arguments: Values = left.iter().zip(right).flat_map(|(&left, &right)| [left, right]).collect();
            apply_elementwise(graph, less, &arguments)[0]
        }
    });
    let positions = [last, dim].map(|along| graph.iota(DType::I32, &pairs, along));
    let (is_earlier, is_not_after) =
        (graph.map(ScalarOp::Compare(Comparison::Lt), &positions), graph.map(ScalarOp::Not, &[is_after]));
    let precedes = graph.map(ScalarOp::Select, &[is_earlier, is_not_after, is_before]);
    let ones = graph.convert(precedes, DType::I32);
    let (ranks, end) =
        (graph.fold(ScalarOp::Add, ones, &[last]), graph.splat(Scalar::from_int(DType::I32, count.into()), &dims));
    let (is_kept, mut map) = (graph.map(ScalarOp::Compare(Comparison::Lt), &[ranks, end]), IndexMap::identity(&dims));
    map.coords[dim] = Expr::symbol(0, 0, count - 1);
    let scatter = Op::Scatter(Arc::new(Scatter { map, combiner: None, unique: true }));
    let place = |&input: &Value| {
        let ty = graph.ty(input).with_extent(dim, count);
        let empty = graph.splat(Scalar::zero(ty.dtype), &ty.dims);
        graph.push(scatter.clone(), &[empty, input, is_kept, ranks], ty)
    };
    inputs.iter().map(place).collect()
}

/// The unsigned key by which `less` orders, if it is `f(left) < f(right)` or its mirror image.
fn key_of(graph: &mut Graph, less: &ScalarFn, operands: &[Value]) -> Option<Value> {
    let last = (less.results[0] as usize).checked_sub(less.parameters.len())?;
    let ScalarInst::Map { op, operands: sides, .. } = &less.body[last] else { return None };
    let (ScalarOp::Compare(how) | ScalarOp::CompareTotal(how)) = *op else { return None };
    let sides = ScalarFn { results: sides.to_vec(), ..less.clone() };
    if !matches!(how, Comparison::Lt | Comparison::Gt) || !is_one_function_of_each_side(&sides) {
        return None;
    }
    let both: Values = operands.iter().flat_map(|&operand| [operand; 2]).collect();
    let compared = apply_elementwise(graph, &sides, &both)[0];
    let key = ordered_bits(graph, compared, matches!(op, ScalarOp::CompareTotal(_)))?;
    Some(if how == Comparison::Gt { graph.map(ScalarOp::Not, &[key]) } else { key })
}

/// Numbers expressions by their structure, and checks that the first result is of the left parameters what the
/// second is of the right ones, whatever the other side holds.
fn is_one_function_of_each_side(sides: &ScalarFn) -> bool {
    let count = sides.parameters.len();
    let mut numbers = FxHashMap::default();
    let mut number = |arguments: Vec<usize>| {
        sides.apply(&arguments, |inst, operands| {
            let (constant, map) = match *inst {
                ScalarInst::Constant(value) => (Some(value), None),
                ScalarInst::Map { op, dtype, .. } => (None, Some((op, dtype))),
            };
            let next = 3 * count + numbers.len();
            *numbers.entry((constant, map, operands.to_vec())).or_insert(next)
        })
    };
    let on_side = |side| (0..count).map(|place| if place % 2 == side { place / 2 } else { count + place }).collect();
    number(on_side(0))[0] == number(on_side(1))[1]
}

/// An unsigned integer that orders as `value` does.
fn ordered_bits(graph: &mut Graph, mut value: Value, total: bool) -> Option<Value> {
    let dtype = graph.dtype(value);
    let bits = dtype.bits().max(if dtype.is_float() { 16 } else { 8 });
    let (signed, unsigned) = (DType::signed(bits)?, DType::unsigned(bits)?);
    let dims = graph.ty(value).dims.clone();
    let flip = if dtype.is_float() {
        if dtype.bits() < 16 {
            value = graph.convert(value, DType::BF16);
        }
        if !total {
            // Adding +0 makes the two zeros one key.
            let zero = graph.splat_like(0.0, value);
            value = graph.map(ScalarOp::Add, &[value, zero]);
        }
        value = graph.bitcast(value, signed);
        let top = graph.splat_like(f64::from(bits - 1), value);
        let (negative, sign) =
            (graph.map(ScalarOp::ShiftRightArithmetic, &[value, top]), graph.splat(Scalar::lowest(signed), &dims));
        graph.map(ScalarOp::Or, &[negative, sign])
    } else if dtype.is_signed() {
        value = graph.convert(value, signed);
        graph.splat(Scalar::lowest(signed), &dims)
    } else {
        return Some(graph.convert(value, unsigned));
    };
    let flipped = graph.map(ScalarOp::Xor, &[value, flip]);
    Some(graph.bitcast(flipped, unsigned))
}
