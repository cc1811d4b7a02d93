use std::sync::Arc;

use xlac_ir::graph::SortOrder;
use xlac_ir::index::{Guard, axes_of, linearize};
use xlac_ir::kernel::{BufferId, Form, Nest, NestBuilder, Op, Store};
use xlac_ir::scalar::{Comparison, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, Target};

use super::scans::{emulate, noise, targets};

/// Sorts rows of `data` as `dtype`, and gives the kept elements and their positions.
fn sorted(target: &Target, order: &SortOrder, dtype: DType, data: &[u32], length: i64, keep: i64) -> Vec<Vec<u32>> {
    sorted_parts(target, order, dtype, data, (length, keep), 2)
}

/// The same, for the first `parts` of those two.
fn sorted_parts(
    target: &Target,
    order: &SortOrder,
    dtype: DType,
    data: &[u32],
    (length, keep): (i64, i64),
    parts: u32,
) -> Vec<Vec<u32>> {
    let rows = data.len() as i64 / length;
    let (extents, mut b) = (vec![rows, length], NestBuilder::default());
    let axes = axes_of(&extents);
    let load = Op::Load { buffer: BufferId(0), offset: linearize(&axes, &extents), guard: Guard::default() };
    let (element, position) = (b.push(load, DType::U32), b.push(Op::Index(axes[1].clone()), DType::I32));
    let inputs = vec![b.convert(element, dtype), element, b.convert(position, DType::U32)];
    let sort = b.push(Op::Sort { order: order.clone(), keep, inputs }, dtype);
    let store = |number| Store {
        guard: Guard::within(&axes[1], keep),
        ..Store::new(BufferId(number), linearize(&axes, &[rows, keep]), b.push(Op::Result(sort, number), DType::U32))
    };
    let stores = (1..=parts).map(store).collect();
    let nest = Nest { extents, outer: 1, form: Form::Sort, nodes: b.finish(), stores };
    emulate(&nest, target, &[data], &vec![(rows * keep) as usize; parts as usize])
}

fn check(order: &SortOrder, dtype: DType, data: &[u32], length: usize, keep: usize) {
    let mut expected = vec![Vec::new(); 2];
    for row in data.chunks(length) {
        let mut positions: Vec<u32> = (0..length as u32).collect();
        positions.sort_by_key(|&position| u64::from(row[position as usize]) << (64 - dtype.bits()));
        expected[0].extend(positions[..keep].iter().map(|&position| row[position as usize]));
        expected[1].extend(&positions[..keep]);
    }
    for target in targets() {
        let found = sorted(&target, order, dtype, data, length as i64, keep as i64);
        assert!(found == expected, "{keep} of {length} {dtype} on {:?}", target.execution);
    }
}

fn comparator(how: Comparison, dtype: DType, operands: [u32; 2]) -> SortOrder {
    let body = vec![ScalarInst::Map { op: ScalarOp::Compare(how), operands: operands[..].into(), dtype: DType::Bool }];
    let parameters = [[dtype; 2], [DType::U32; 2], [DType::U32; 2]].concat();
    SortOrder::Comparator(Arc::new(ScalarFn { parameters, body, results: vec![6] }))
}

#[test]
fn keys_sort_stably_at_every_length() {
    let cases =
        [(37, 5, 5, DType::U4), (3, 130, 100, DType::U32), (1, 70, 70, DType::U64), (2, 2100, 2100, DType::U16)];
    for (rows, length, keep, dtype) in cases {
        check(&SortOrder::Key, dtype, &noise(rows * length, 3), length, keep);
    }
}

#[test]
fn radix_blocks_walk_several_tiles() {
    check(&SortOrder::Key, DType::U8, &noise(3 * 4200, 4), 4200, 4000);
}

#[test]
fn values_that_travel_alone_stay_in_order_among_equal_keys() {
    let data = noise(2 * 4200, 4);
    let mut expected = data.clone();
    expected.chunks_mut(4200).for_each(|row| row.sort_by_key(|&element| element as u16));
    assert!(sorted_parts(&targets()[0], &SortOrder::Key, DType::U16, &data, (4200, 4200), 1) == [expected]);
}

#[test]
fn selection_is_right_for_any_order_of_the_data() {
    let falling: Vec<u32> = (0..1500).rev().collect();
    let rows = [noise(1500, 5), vec![u32::MAX; 1500], falling, (0..1500).map(|x| x % 3).collect()].concat();
    check(&SortOrder::Key, DType::U32, &rows, 1500, 20);
    check(&SortOrder::Key, DType::U8, &noise(2 * 1031, 6), 1031, 1);
    check(&SortOrder::Key, DType::U32, &vec![7; 4100], 4100, 200);
}

#[test]
fn many_short_rows_keep_their_best() {
    let ties: Vec<u32> = noise(11 * 45, 9).iter().map(|x| if x % 3 == 0 { u32::MAX } else { x % 5 }).collect();
    for keep in [1, 3, 8, 45] {
        check(&SortOrder::Key, DType::U32, &ties, 45, keep);
    }
}

#[test]
fn comparators_sort_stably() {
    for (rows, length) in [(9, 7), (1, 2300)] {
        check(&comparator(Comparison::Gt, DType::U8, [1, 0]), DType::U8, &noise(rows * length, 7), length, length);
    }
}

#[test]
fn an_inconsistent_comparator_stays_within_the_row() {
    let data = noise(1100, 8);
    for target in &targets()[..2] {
        let found = sorted(target, &comparator(Comparison::Ne, DType::U2, [0, 1]), DType::U2, &data, 1100, 1100);
        assert!(found[0].iter().zip(&found[1]).all(|(&element, &position)| data[position as usize] == element));
    }
}
