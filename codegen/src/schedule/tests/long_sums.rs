//! Sums of equal floats, whose rounding errors all have one sign, on a GPU so small that each thread takes many.

use xlac_ir::DType::{self, F16, F32};
use xlac_ir::Target;
use xlac_ir::index::Guard;
use xlac_ir::kernel::Span::{Column, Row};
use xlac_ir::kernel::{Form, NodeId, Op};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::sketch::Sketch;
use super::sketch::schedule;
use crate::emulate;

/// An array over `axes`, as `F32`s.
fn input(s: &mut Sketch, dtype: DType, axes: &[usize]) -> NodeId {
    let offset = s.offset(axes);
    let buffer = s.buffer(dtype, offset.bounds().1 + 1);
    let loaded = s.nodes.push(Op::Load { buffer, offset, guard: Guard::default() }, dtype);
    s.nodes.convert(loaded, F32)
}

/// Fills the inputs with 0.1, and compares each element of the last buffer with `expected`.
#[track_caller]
fn check(mut s: Sketch, form: Form, outer: usize, expected: f64) {
    let steps = vec![s.step(form, outer, &[])];
    let kernel = s.kernel(steps);
    let fill = |buffer: &xlac_ir::kernel::Buffer| {
        let bytes = Scalar::from_f64(buffer.dtype, 0.1).bits().to_le_bytes();
        bytes[..buffer.dtype.bytes() as usize].repeat(buffer.elements as usize)
    };
    let mut buffers: Vec<Vec<u8>> = kernel.buffers.iter().map(fill).collect();
    emulate::run(&schedule(&kernel, &Target { cores: 1, scratch_bytes: 227 << 10, ..Target::SM_80 }), 32, &mut buffers)
        .unwrap();
    for bytes in buffers.last().unwrap().chunks(4) {
        let found = f64::from(f32::from_le_bytes(bytes.try_into().unwrap()));
        assert!((found / expected - 1.0).abs() < 1e-5, "{found} is not {expected} in\n{kernel}");
    }
}

#[test]
fn along_rows() {
    let mut s = Sketch::over(&[1024, 2001]);
    let x = input(&mut s, F32, &[1, 0]);
    let sum = s.reduce(Row, ScalarOp::Add, x);
    s.output(F32, &[0], sum);
    check(s, Form::Reduce, 1, 200.1);
}

#[test]
fn across_rows_in_registers() {
    let mut s = Sketch::over(&[1501, 1024]);
    let x = input(&mut s, F32, &[0, 1]);
    let [rows, columns] = [Row, Column].map(|span| s.reduce(span, ScalarOp::Add, x));
    s.output(F32, &[0], rows);
    s.output(F32, &[1], columns);
    check(s, Form::Reduce, 1, 150.1);
}

#[test]
fn in_tiled_products() {
    for (dtype, k) in [(F32, 1501), (F16, 8256)] {
        let mut s = Sketch::over(&[32, 32, k]);
        let factors = [0, 1].map(|side| input(&mut s, dtype, &[side, 2]));
        let product = s.nodes.map(ScalarOp::Mul, &factors, F32);
        let sum = s.reduce(Row, ScalarOp::Add, product);
        s.output(F32, &[0, 1], sum);
        check(
            s,
            Form::Contraction { exact: true, stationary: false },
            2,
            k as f64 * Scalar::from_f64(dtype, 0.1).to_f64().powi(2),
        );
    }
}
