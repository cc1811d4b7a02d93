use xlac_ir::DType::{self, F32, I8, I16, I32};
use xlac_ir::index::Guard;
use xlac_ir::kernel::Span::{Column, Row};
use xlac_ir::kernel::{Form, NodeId, Op};
use xlac_ir::lir::Module;
use xlac_ir::scalar::ScalarOp::{Add, Exp, Max, Mul, Sub};

use super::sketch::schedule;
use super::sketch::{Sketch, targets};
use crate::emulate;

const BY_ROWS: &[usize] = &[0, 1];
const BY_COLUMNS: &[usize] = &[1, 0];

/// Two reductions, one after the other, and a map of both: the shape of a softmax.
fn normalise(s: &mut Sketch, x: NodeId, layout: &[usize]) -> (NodeId, NodeId) {
    let most = s.reduce(Row, Max, x);
    let below = s.op(Sub, &[x, most]);
    s.output(I16, layout, below);
    let total = s.reduce(Row, Add, below);
    (s.op(Add, &[below, total]), total)
}

fn softmax(dtype: DType, extents: [i64; 2], layout: &[usize]) -> Module {
    let mut s = Sketch::over(&extents);
    let data = s.buffer(dtype, extents[0] * extents[1]);
    let x = s.load(data, layout);
    let (result, total) = normalise(&mut s, x, layout);
    s.store(data, layout, result);
    s.output(I32, &[0], total);
    s.check_nest(Form::Reduce, 1)
}

fn product(dtype: DType, extents: [i64; 2], layout: &[usize]) -> Module {
    let mut s = Sketch::over(&extents);
    let (matrix, vector) = (s.input(dtype, layout), s.input(dtype, &[1]));
    let term = s.op(Mul, &[matrix, vector]);
    let sum = s.reduce(Row, Add, term);
    s.output(I32, &[0], sum);
    s.check_nest(Form::Reduce, 1)
}

#[test]
fn rows_of_every_length() {
    for (dtype, extents) in [(I32, [301, 5]), (I16, [70, 24]), (I32, [9, 768]), (I8, [3, 1030]), (I16, [5, 1001])] {
        for layout in [BY_ROWS, BY_COLUMNS] {
            softmax(dtype, extents, layout);
            product(dtype, extents, layout);
        }
    }
    softmax(I32, [64, 100], BY_COLUMNS);
    product(I16, [136, 300], BY_COLUMNS);
}

#[test]
fn a_long_unaligned_row_waits_in_shared_memory() {
    let scheduled = softmax(I32, [3, 33_001], BY_ROWS);
    assert!(scheduled.launches[0].shared_layout().1 > 64 << 10);
}

#[test]
fn few_long_rows_are_split() {
    assert_eq!(product(I32, [2, 50_001], BY_ROWS).launches.len(), 2);
    assert_eq!(product(I32, [8, 9001], BY_COLUMNS).launches.len(), 2);

    let mut s = Sketch::over(&[40_002]);
    let x = s.input(I32, &[0]);
    let (result, total) = normalise(&mut s, x, &[0]);
    s.output(I32, &[0], result);
    s.output(I32, &[], total);
    assert_eq!(s.check_nest(Form::Reduce, 0).launches.len(), 3);
}

#[test]
fn several_axes_on_each_side() {
    for layout in [[0, 1, 2, 3], [2, 0, 3, 1], [3, 1, 0, 2]] {
        let mut s = Sketch::over(&[3, 12, 7, 8]);
        let x = s.input(I32, &layout);
        let (result, total) = normalise(&mut s, x, &layout);
        let part = s.input(I32, &[1, 2]);
        s.output(I32, &[0, 1, 2, 3], result);
        s.output(I32, &[1, 0], total);
        s.output(I32, &[2, 1], part);
        s.check_nest(Form::Reduce, 2);
    }
}

#[test]
fn columns_share_the_read_of_the_rows() {
    for (extents, along_rows) in
        [([150, 96], true), ([37, 1028], true), ([9, 7], true), ([2, 20_000], true), ([90, 50], false)]
    {
        let mut s = Sketch::over(&extents);
        let (x, gain) = (s.input(I32, BY_ROWS), s.input(I32, &[1]));
        let scaled = s.op(Mul, &[x, gain]);
        let result = if along_rows { normalise(&mut s, scaled, BY_ROWS).0 } else { scaled };
        let (sum, most) = (s.reduce(Column, Add, result), s.reduce(Column, Max, x));
        let both = s.op(Add, &[sum, most]);
        s.output(I32, BY_ROWS, result);
        s.output(I32, &[1], both);
        s.check_nest(Form::Reduce, 1);
    }
}

#[test]
fn a_warp_holds_a_long_row_if_its_block_has_a_core_to_itself() {
    let mut s = Sketch::over(&[301, 1500]);
    let x = s.input(I32, BY_ROWS);
    let result = normalise(&mut s, x, BY_ROWS).0;
    let sum = s.reduce(Column, Add, result);
    s.output(I32, BY_ROWS, result);
    s.output(I32, &[1], sum);
    assert_eq!(s.check_nest(Form::Reduce, 1).launches[0].resident_blocks, 1);
}

#[test]
fn a_maximum_and_its_sum_of_exponentials_take_one_pass() {
    const LENGTH: usize = 40_000;
    let mut s = Sketch::over(&[LENGTH as i64]);
    let buffer = s.buffer(F32, LENGTH as i64);
    let x = s.nodes.push(Op::Load { buffer, offset: s.axis(0), guard: Guard::default() }, F32);
    let most = s.reduce(Row, Max, x);
    let below = s.nodes.map(Sub, &[x, most], F32);
    let weight = s.nodes.map(Exp, &[below], F32);
    let total = s.reduce(Row, Add, weight);
    s.output(F32, &[], total);
    let steps = vec![s.step(Form::Reduce, 0, &[])];
    let scheduled = schedule(&s.kernel(steps), &targets()[0]);
    assert_eq!(scheduled.launches.len(), 2);

    let masked_wave = |at: usize| if at < LENGTH / 2 { f32::NEG_INFINITY } else { 200.0 + (at as f32).sin() * 9.0 };
    let rows: [&dyn Fn(usize) -> f32; 3] = [&masked_wave, &|_| f32::NEG_INFINITY, &|at| 1.0 / (at as f32 - 77.0)];
    for row in rows {
        let most = (0..LENGTH).map(row).fold(f32::NEG_INFINITY, f32::max);
        let expected: f64 = (0..LENGTH).map(|at| f64::from(row(at) - most).exp()).sum();
        let mut buffers = [(0..LENGTH).flat_map(|at| row(at).to_le_bytes()).collect(), vec![0; 4]];
        emulate::run(&scheduled, 32, &mut buffers).unwrap();
        let found = f64::from(f32::from_le_bytes(buffers[1][..].try_into().unwrap()));
        assert!((found / expected - 1.0).abs() < 1e-5 || found.is_nan() && expected.is_nan(), "{found} {expected}");
    }
}
