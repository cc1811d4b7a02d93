//! The shapes at which the CPU's schedules change course.

use std::sync::Arc;

use xlac_ir::DType::{self, BF16, F32, I8, I32, U8};
use xlac_ir::Target;
use xlac_ir::index::{Expr, Guard, linearize};
use xlac_ir::kernel::{Form, NodeId, Op, Span, Write};
use xlac_ir::lir::{Inst, Intrinsic, Module, Stmt};
use xlac_ir::scalar::ScalarFn;
use xlac_ir::scalar::ScalarOp::{Add, And, Mul, Rem, Xor};

use super::sketch::Sketch;

/// Checks the widths of AVX-512, AVX2 and NEON. A small cache makes small products take several slices.
#[track_caller]
fn check(mut s: Sketch, form: Form, outer: usize) -> Module {
    let targets = [Target::X86_64_V4, Target { scratch_bytes: 4096, ..Target::X86_64_V3 }, Target::AARCH64];
    let step = s.step(form, outer, &[]);
    let [widest, ..] = s.check_on(vec![step], targets);
    widest
}

/// Reads an array of `dims`, and zero outside it.
fn window(s: &mut Sketch, coords: &[Expr], dims: &[i64]) -> NodeId {
    let guard = coords.iter().zip(dims).fold(Guard::default(), |all, (at, &dim)| all.and(&Guard::within(at, dim)));
    let buffer = s.buffer(I32, dims.iter().product());
    s.load_if(buffer, linearize(coords, dims), guard)
}

#[test]
fn maps_transpose_and_shift() {
    for extents in [[2, 3, 5], [2, 37, 21], [3, 6, 70], [2, 290, 19], [2, 17, 277]] {
        let mut s = Sketch::over(&extents);
        let (row, column) = (s.axis(1), s.axis(2));
        let shifted = window(&mut s, &[row - 1, column.clone() + 2], &extents[1..]);
        let strided = window(&mut s, &[column * 2 - 1], &[2 * extents[2] - 3]);
        let turned = s.input(I32, if extents[1] == 6 { &[0, 1, 2] } else { &[0, 2, 1] });
        let value = s.op(Add, &[shifted, turned]);
        let value = s.op(Xor, &[value, strided]);
        s.output(I32, &[0, 1, 2], value);
        check(s, Form::Map, 3);
    }
}

#[test]
fn a_scatter_is_shared_out_only_along_its_window() {
    for (extents, shared_out) in [([900, 3], false), ([130, 410], true)] {
        let mut s = Sketch::over(&extents);
        let (word, seven, value) = (s.input(I32, &[0]), s.int(7), s.input(I32, &[0, 1]));
        let offset = Expr::symbol(s.op(And, &[word, seven]).0, 0, 7) * extents[1] + s.axis(1);
        let totals = s.buffer(I32, 8 * extents[1]);
        let combiner = Arc::new(ScalarFn::binary(Add, I32));
        s.store_at(totals, offset, value).write = Write::Combine { combiner, unique: false };
        let blocks = check(s, Form::Map, 2).launches[0].blocks;
        assert!(if shared_out { blocks > 1 } else { blocks <= 3 }, "{blocks} blocks for {extents:?}");
    }
}

#[test]
fn many_updates_of_a_small_target_go_to_copies() {
    let mut s = Sketch::over(&[40_001]);
    let (word, seven) = (s.input(I32, &[0]), s.int(7));
    let (offset, totals) = (Expr::symbol(s.op(And, &[word, seven]).0, 0, 7), s.buffer(I32, 8));
    let value = s.op(Rem, &[seven, word]);
    s.store_at(totals, offset, value).write =
        Write::Combine { combiner: Arc::new(ScalarFn::binary(Add, I32)), unique: false };
    let step = s.step(Form::Map, 1, &[]);
    let [scheduled] = s.check_on(vec![step], [Target::AARCH64]);
    assert!(scheduled.launches.iter().any(|launch| launch.blocks > 1));
}

#[test]
fn reductions_in_both_layouts() {
    let shapes = [[2, 3], [5, 333], [70, 9], [130, 135], [2, 13_001], [6001, 5]];
    for (extents, layout) in shapes.into_iter().flat_map(|shape| [(shape, [0, 1]), (shape, [1, 0])]) {
        let mut s = Sketch::over(&extents);
        let x = s.input(I32, &layout);
        let sum = s.reduce(Span::Row, Add, x);
        s.output(I32, &[0], sum);
        check(s, Form::Reduce, 1);
    }
}

#[test]
fn later_passes_reuse_dear_values() {
    for (extents, layout) in [(&[19, 150][..], &[0, 1][..]), (&[45, 21], &[1, 0]), (&[9001], &[0])] {
        let (mut s, outer) = (Sketch::over(extents), extents.len() - 1);
        let x = s.input(I32, layout);
        let first = s.reduce(Span::Row, Add, x);
        let expensive = s.op(Rem, &[first, x]);
        let second = s.reduce(Span::Row, Add, expensive);
        let last = s.op(Add, &[expensive, second]);
        s.output(I32, layout, last);
        s.output(I32, &[0][..outer], second);
        if layout == [0, 1] {
            let column = s.reduce(Span::Column, Add, last);
            s.output(I32, &[1], column);
        }
        assert_eq!(check(s, Form::Reduce, outer).launches[0].shared.len(), outer);
    }
}

#[test]
fn vectors_run_across_short_rows() {
    for (row, dtype) in [(2, I32), (3, I32), (4, DType::I16), (7, I32), (9, DType::I64), (12, I8)] {
        let mut s = Sketch::over(&[261]);
        let [from, to] = [(); 2].map(|()| s.buffer(dtype, 261 * row));
        for column in 0..row {
            let value = s.load_if(from, s.axis(0) * row + (row - 1 - column), Guard::default());
            let value = s.op(Mul, &[value, value]);
            let other = s.load_if(from, s.axis(0) * row + column, Guard::default());
            let value = s.op(Add, &[value, other]);
            s.store_at(to, s.axis(0) * row + column, value);
        }
        assert!(has(&check(s, Form::Map, 1), |stmt| matches!(stmt, Stmt::Let(_, Inst::Permute(..)))), "rows of {row}");
    }
}

#[test]
fn short_rows_with_sums_across_them_take_a_lane_each() {
    let mut s = Sketch::over(&[530, 6]);
    let x = s.input(I32, &[0, 1]);
    let sum = s.reduce(Span::Row, Add, x);
    let seven = s.int(7);
    let dear = s.op(Rem, &[sum, seven]);
    let scaled = s.op(Mul, &[dear, x]);
    let column = s.reduce(Span::Column, Add, scaled);
    s.output(I32, &[1], column);
    assert!(check(s, Form::Reduce, 1).launches[0].regs.iter().any(|ty| ty.lanes == 16));
}

fn check_product(mut s: Sketch, factors: [NodeId; 2]) {
    let product = s.op(Mul, &factors);
    let (sum, bias) = (s.reduce(Span::Row, Add, product), s.input(I32, &[1, 2]));
    let value = s.op(Add, &[sum, bias]);
    s.output(I32, &[0, 1, 2], value);
    let scheduled = check(s, Form::Contraction { exact: true, stationary: false }, 3);
    assert!(scheduled.launches.last().is_some_and(|tiled| tiled.vars.len() >= 8), "the sums are in registers");
}

#[test]
fn matrix_products_in_every_layout() {
    let layouts = [([0, 1, 3], [0, 3, 2]), ([0, 3, 1], [3, 0, 2]), ([0, 1, 3], [0, 2, 3]), ([3, 1, 0], [0, 2, 3])];
    for (left, right) in layouts {
        for (extents, dtype) in [([2, 5, 70, 9], I32), ([2, 19, 21, 45], F32)] {
            let mut s = Sketch::over(&extents);
            let factors = [s.input(dtype, &left), s.input(I32, &right)];
            check_product(s, factors);
        }
    }
}

#[test]
fn convolutions() {
    for (side, stride, channels_last) in [(7, 1, false), (9, 2, false), (5, 1, true)] {
        let outer = if channels_last { [side, side, 18] } else { [10, side, side] };
        let (mut s, y) = (Sketch::over(&[outer, [4, 3, 3]].concat()), usize::from(!channels_last));
        let [row, column] = [0, 1].map(|dim| s.axis(y + dim) * stride + s.axis(4 + dim) - 1);
        let (channel, wide) = (s.axis(3), side * stride);
        let factors = if channels_last {
            [window(&mut s, &[row, column, channel], &[wide, wide, 4]), s.input(I32, &[4, 5, 3, 2])]
        } else {
            [window(&mut s, &[channel, row, column], &[4, wide, wide]), s.input(I32, &[0, 3, 4, 5])]
        };
        check_product(s, factors);
    }
}

/// The type and the axes of each operand.
type Operands<'a> = [(DType, &'a [usize]); 2];

/// The product of two arrays, over a batch, rows, columns and K.
fn narrow_product(extents: &[i64], operands: Operands, target: Target) -> Module {
    let (mut s, wide) = (Sketch::over(extents), if operands[0].0.is_float() { F32 } else { I32 });
    let factors = operands.map(|(dtype, axes)| {
        let offset = s.offset(axes);
        let buffer = s.buffer(dtype, offset.bounds().1 + 1);
        let value = s.nodes.push(Op::Load { buffer, offset, guard: Guard::default() }, dtype);
        s.nodes.convert(value, wide)
    });
    let product = s.nodes.map(Mul, &factors, wide);
    let sum = s.reduce(Span::Row, Add, product);
    s.output(wide, &[0, 1, 2], sum);
    let step = s.step(Form::Contraction { exact: true, stationary: false }, 3, &[]);
    let [scheduled] = s.check_on(vec![step], [target]);
    scheduled
}

fn has(module: &Module, wanted: fn(&Stmt) -> bool) -> bool {
    let mut found = false;
    module
        .launches
        .iter()
        .flat_map(|launch| &launch.body)
        .for_each(|stmt| stmt.walk(&mut |stmt| found |= wanted(stmt)));
    found
}

#[test]
fn narrow_products_take_dot_instructions_and_amx() {
    let is_dot: fn(&Stmt) -> bool = |stmt| matches!(stmt, Stmt::Let(_, Inst::Intrinsic(Intrinsic::Dot(_), _)));
    let is_amx: fn(&Stmt) -> bool = |stmt| matches!(stmt, Stmt::Amx(_));
    let cases: [(&[i64], Operands); 6] = [
        (&[1, 37, 41, 75], [(I8, &[1, 3]), (I8, &[3, 2])]),
        (&[1, 45, 20, 67], [(BF16, &[1, 3]), (I8, &[2, 3])]),
        (&[1, 37, 41, 75], [(U8, &[1, 3]), (I8, &[3, 2])]),
        (&[1, 37, 41, 75], [(I8, &[1, 3]), (U8, &[2, 3])]),
        (&[2, 26, 19, 64], [(U8, &[0, 1, 3]), (U8, &[0, 2, 3])]),
        (&[1, 33, 48, 3, 21], [(BF16, &[1, 3, 4]), (BF16, &[4, 3, 2])]),
    ];
    for (extents, operands) in cases {
        assert!(has(&narrow_product(extents, operands, Target::X86_64_V4_BF16), is_dot), "{extents:?}");
        // A small L1 cache makes these take several slices.
        for l1_bytes in [48 << 10, 4 << 10] {
            let module = narrow_product(extents, operands, Target { l1_bytes, ..Target::X86_64_V4_AMX });
            let mixes_signs = operands[0].0.is_integer() && operands[0].0 != operands[1].0;
            assert!(l1_bytes < 48 << 10 || has(&module, if mixes_signs { is_dot } else { is_amx }), "{extents:?}");
        }
    }
}

#[test]
fn a_deep_product_with_a_small_result_is_split_along_k() {
    for (dtype, target) in [(F32, Target::X86_64_V3), (I8, Target::X86_64_V3)] {
        let module = narrow_product(
            &[1, 5, 7, 9003],
            [(dtype, &[1, 3]), (dtype, &[3, 2])],
            Target { scratch_bytes: 16 << 10, ..target },
        );
        assert!(module.launches.iter().any(|launch| launch.blocks > 1) && module.launches.len() > 1);
    }
}
