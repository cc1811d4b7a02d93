use std::sync::Arc;

use xlac_ir::DType::{self, BF16, Bool, F64, I8, I16, I32, U8};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Form, Span, Write};
use xlac_ir::lir::{Inst, Module, Stmt};
use xlac_ir::scalar::ScalarFn;
use xlac_ir::scalar::ScalarOp::{self, Add, Max, Mul, Or, Rem, Xor};

use super::sketch::Sketch;

fn widest_load(scheduled: &Module) -> u32 {
    let mut widest = 0;
    let mut visit = |stmt: &Stmt| {
        if let Stmt::Let(_, Inst::Load(address)) = stmt {
            widest = widest.max(address.aligned);
        }
    };
    scheduled.launches[0].body.iter().for_each(|stmt| stmt.walk(&mut visit));
    widest
}

#[test]
fn odd_sizes_keep_their_vectors() {
    for (dtype, rows, columns, widest) in [(I32, 7, 1001, 4), (BF16, 33, 1024, 8), (U8, 3, 999, 16), (F64, 2, 3, 1)] {
        let mut s = Sketch::over(&[rows, columns]);
        let (x, bias, row) = (s.input(dtype, &[0, 1]), s.input(I32, &[1]), s.input(I32, &[0]));
        let sum = s.op(Add, &[x, bias]);
        let mixed = s.op(Xor, &[sum, row]);
        s.output(dtype, &[0, 1], mixed);
        s.output(I32, &[0], row);
        assert!(widest_load(&s.check_nest(Form::Map, 2)) >= widest.min(4));
    }
}

#[test]
fn a_nest_with_no_axes_runs_once() {
    let mut s = Sketch::over(&[]);
    let counter = s.buffer(I32, 1);
    let old = s.load(counter, &[]);
    let new = s.op(Add, &[old, old]);
    s.store(counter, &[], new);
    s.check_nest(Form::Map, 0);
}

#[test]
fn shifted_reversed_and_strided_reads() {
    for columns in [64, 61] {
        let mut s = Sketch::over(&[20, columns]);
        let (u, row, column) = (s.buffer(I32, 60 * columns), s.axis(0) * columns, s.axis(1));
        let mut total = s.load(u, &[0, 1]);
        let wrapped = (column.clone() + 1).modulo(columns);
        let reads = [column.clone() - 1, column.clone() + 5, -column.clone() + (columns - 1), column.clone() * 2 + 1];
        for read in reads.into_iter().chain([column.floor_div(2), wrapped]) {
            let value = s.load_if(u, row.clone() + read.clone(), Guard::within(&read, columns));
            let doubled = s.op(Add, &[total, total]);
            total = s.op(Add, &[doubled, value]);
        }
        s.output(I32, &[0, 1], total);
        s.check_nest(Form::Map, 2);
    }
}

#[test]
fn stores_of_neighbours_are_one_wide_store() {
    for (parts, pitch, stores) in [(4, 8, 1), (6, 6, 3), (3, 3, 3)] {
        let mut s = Sketch::over(&[37]);
        let out = s.buffer(I32, 37 * pitch);
        for part in (0..parts).rev() {
            let value = s.input(I32, &[0]);
            s.store_at(out, s.axis(0) * pitch + part, value);
        }
        let (scheduled, mut found) = (s.check_nest(Form::Map, 1), 0);
        let mut count = |stmt: &Stmt| found += i32::from(matches!(stmt, Stmt::Store(..)));
        scheduled.launches[0].body.iter().for_each(|stmt| stmt.walk(&mut count));
        assert_eq!(found, stores);
    }
}

#[test]
fn transposes_turn_in_shared_memory() {
    for (dtype, extents) in [(I32, [2, 100, 36]), (I16, [2, 72, 40]), (I32, [3, 33, 47]), (I8, [2, 9, 300])] {
        let mut s = Sketch::over(&extents);
        let (x, y) = (s.input(dtype, &[0, 2, 1]), s.input(dtype, &[0, 1, 2]));
        let sum = s.op(Add, &[x, y]);
        s.output(I32, &[0, 2, 1], y);
        s.output(I32, &[0, 1, 2], sum);
        assert!(!s.check_nest(Form::Map, 3).launches[0].shared.is_empty());
    }
}

#[test]
fn a_tile_spans_several_short_axes() {
    let mut s = Sketch::over(&[2, 90, 5, 3, 4]);
    let x = s.input(I32, &[0, 4, 3, 1, 2]);
    s.output(I32, &[0, 1, 2, 3, 4], x);
    assert!(!s.check_nest(Form::Map, 5).launches[0].shared.is_empty());
}

#[test]
fn lanes_that_meet_share_an_atomic() {
    let mut s = Sketch::over(&[1001]);
    let totals = s.buffer(I32, 20_000);
    let (ids, value, three, two) = (s.input(I32, &[0]), s.input(I32, &[0]), s.int(3), s.int(2));
    let (place, parity) = (Expr::symbol(s.op(Rem, &[ids, three]).0, 0, 2), s.op(Rem, &[value, two]));
    let mask = s.nodes.convert(parity, Bool);
    let store = s.store_at(totals, place, value);
    store.mask = Some(mask);
    store.write = Write::Combine { combiner: Arc::new(ScalarFn::binary(Add, I32)), unique: false };
    assert_eq!(widest_load(&s.check_nest(Form::Map, 1)), 4);
}

fn gather_and_scatter(dtype: DType, op: ScalarOp, width: i64, unique: bool) {
    let mut s = Sketch::over(&[37, width]);
    let (table, totals) = (s.buffer(I32, 8 * width), s.buffer(dtype, if unique { 37 } else { 8 } * width + 1));
    let (ids, eight) = (s.input(I32, &[0]), s.int(8));
    let row = Expr::symbol(s.op(Rem, &[ids, eight]).0, 0, 7);
    let value = s.load_if(table, row.clone() * width + s.axis(1), Guard::default());
    let offset = if unique { s.axis(0) } else { row } * width + s.axis(1) + 1;
    s.store_at(totals, offset, value).write =
        Write::Combine { combiner: Arc::new(ScalarFn::binary(op, dtype)), unique };
    s.check_nest(Form::Map, 2);
}

#[test]
fn scatters_combine_every_update() {
    for (dtype, op) in [(I32, Add), (I32, Mul), (I16, Add), (U8, Max), (Bool, Or), (F64, Add), (DType::I4, Add)] {
        gather_and_scatter(dtype, op, 6, false);
    }
    gather_and_scatter(I32, Add, 64, true);
}

#[test]
fn independent_nests_share_a_launch() {
    let mut s = Sketch::over(&[1000]);
    let (x, first) = (s.input(I32, &[0]), s.buffer(I32, 1000));
    s.store(first, &[0], x);
    let mut steps = vec![s.step(Form::Map, 1, &[5, 700])];
    let x = s.input(I32, &[0, 1]);
    let sum = s.reduce(Span::Row, Add, x);
    s.output(I32, &[0], sum);
    steps.push(s.step(Form::Reduce, 1, &[70, 90]));
    let x = s.input(I16, &[1, 0]);
    s.output(I16, &[0, 1], x);
    steps.push(s.step(Form::Map, 2, &[1000]));
    let x = s.load_if(first, -s.axis(0) + 999, Guard::default());
    s.output(I32, &[0], x);
    steps.push(s.step(Form::Map, 1, &[]));
    assert_eq!(s.check(steps).launches.len(), 2);
}
