//! Whichever schedule a tuner picks, the results are right.

use xlac_ir::DType::{self, I8, I32};
use xlac_ir::kernel::{Form, Span};
use xlac_ir::scalar::ScalarOp::{Add, Max, Mul, Sub};

use super::sketch::Sketch;

fn tuned(extents: &[i64]) -> Sketch {
    let mut s = Sketch::over(extents);
    s.tuned = true;
    s
}

#[test]
fn of_a_map() {
    let mut s = tuned(&[37, 204]);
    let (x, y) = (s.input(I32, &[0, 1]), s.input(I32, &[1]));
    let sum = s.op(Add, &[x, y]);
    s.output(I32, &[0, 1], sum);
    s.check_nest(Form::Map, 2);
}

#[test]
fn of_reductions() {
    for layout in [[0, 1], [1, 0]] {
        let mut s = tuned(&[4, 2501]);
        let x = s.input(I32, &layout);
        let most = s.reduce(Span::Row, Max, x);
        let below = s.op(Sub, &[x, most]);
        let total = s.reduce(Span::Row, Add, below);
        s.output(I32, &layout, below);
        s.output(I32, &[0], total);
        s.check_nest(Form::Reduce, 1);
    }
}

fn gemm(dtype: DType, extents: [i64; 3]) {
    let mut s = tuned(&extents);
    let (x, y) = (s.input(dtype, &[0, 2]), s.input(dtype, &[2, 1]));
    let term = s.op(Mul, &[x, y]);
    let sum = s.reduce(Span::Row, Add, term);
    s.output(I32, &[0, 1], sum);
    s.check_nest(Form::Contraction { exact: true, stationary: false }, 2);
}

#[test]
fn of_gemms() {
    gemm(I8, [9, 17, 150]);
    gemm(I32, [66, 33, 10]);
}
