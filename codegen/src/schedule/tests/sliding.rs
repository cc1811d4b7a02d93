//! Windows and stencils.

use xlac_ir::DType::{I16, I32};
use xlac_ir::Target;
use xlac_ir::index::Guard;
use xlac_ir::kernel::{Form, Span};
use xlac_ir::lir::{Inst, Module, Stmt};
use xlac_ir::scalar::ScalarOp::{Add, Mul};

use super::sketch::Sketch;

/// The loads and the stores in the code.
fn accesses(mut s: Sketch, form: Form, outer: usize) -> (usize, usize) {
    let step = s.step(form, outer, &[]);
    let [Module { launches, .. }] =
        s.check_on(vec![step], [Target { cores: 1, scratch_bytes: 99 << 10, ..Target::SM_80 }]);
    let (mut loads, mut stores) = (0, 0);
    let mut visit = |stmt: &Stmt| {
        loads += usize::from(matches!(stmt, Stmt::Let(_, Inst::Load(_))));
        stores += usize::from(matches!(stmt, Stmt::Store(..)));
    };
    launches[0].body.iter().for_each(|stmt| stmt.walk(&mut visit));
    (loads, stores)
}

#[test]
fn a_run_of_windows_shares_its_rows() {
    for (height, channels) in [(32, 16), (31, 16), (23, 9)] {
        let mut s = Sketch::over(&[height, 33, channels, 5, 3]);
        let (row, column) = (s.axis(0) + s.axis(3) - 2, s.axis(1) + s.axis(4) - 1);
        let inside = Guard::within(&row, height).and(&Guard::within(&column, 33));
        let image = s.buffer(I16, height * 33 * channels);
        let (pixel, weight) =
            (s.load_if(image, (row * 33 + column) * channels + s.axis(2), inside), s.input(I32, &[3, 4, 2]));
        let product = s.op(Mul, &[pixel, weight]);
        let sum = s.reduce(Span::Row, Add, product);
        // In place, so that a point which is done twice shows.
        let totals = s.buffer(I32, height * 33 * channels);
        let old = s.load(totals, &[0, 1, 2]);
        let new = s.op(Add, &[old, sum]);
        s.store(totals, &[0, 1, 2], new);
        let (loads, run) = accesses(s, Form::Reduce, 3);
        assert!(run >= 4 && loads < 15 * run, "{loads} loads for {run} stores");
    }
}

#[test]
fn a_stencil_loads_each_row_once() {
    let mut s = Sketch::over(&[70, 256]);
    let (grid, mut total) = (s.buffer(I32, 70 * 256), s.int(0));
    for by in -2..=2 {
        let row = s.axis(0) + by;
        let (value, weight) = (s.load_if(grid, row.clone() * 256 + s.axis(1), Guard::within(&row, 70)), s.int(by + 3));
        let term = s.op(Mul, &[value, weight]);
        total = s.op(Add, &[total, term]);
    }
    s.output(I32, &[0, 1], total);
    let (loads, run) = accesses(s, Form::Map, 2);
    assert!(run > 1 && loads == run + 4, "{loads} loads for {run} stores");
}
