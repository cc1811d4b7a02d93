use std::sync::Arc;

use xlac_ir::index::{Expr, Guard, axes_of};
use xlac_ir::kernel::{Buffer, BufferId, Form, Kernel, Nest, NestBuilder, Op, Step, Store};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, Target};

use super::sketch::schedule;

pub fn targets() -> [Target; 3] {
    [
        Target::X86_64_V3,
        Target { cores: 2, scratch_bytes: 16 << 10, ..Target::SM_80 },
        Target { cores: 1, scratch_bytes: 16 << 10, ..Target::GFX90A },
    ]
}

/// Schedules and emulates a nest over buffers of `U32`, of which the last `outputs` are written.
pub fn emulate(nest: &Nest, target: &Target, inputs: &[&[u32]], outputs: &[usize]) -> Vec<Vec<u32>> {
    let mut memory: Vec<Vec<u8>> =
        inputs.iter().map(|words| words.iter().flat_map(|w| w.to_le_bytes()).collect()).collect();
    memory.extend(outputs.iter().map(|words| vec![0xAB; 4 * words]));
    let buffer = |(id, bytes): (usize, &Vec<u8>)| Buffer {
        dtype: DType::U32,
        elements: bytes.len() as i64 / 4,
        written: id >= inputs.len(),
    };
    let kernel = Kernel::new(memory.iter().enumerate().map(buffer).collect(), vec![Step::Nest(nest.clone())]);
    crate::emulate::run(&schedule(&kernel, target), target.warp(), &mut memory)
        .unwrap_or_else(|why| panic!("{why}\n{kernel}"));
    let words = |bytes: &Vec<u8>| bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    memory[inputs.len()..].iter().map(words).collect()
}

pub fn noise(count: usize, seed: u32) -> Vec<u32> {
    let mix = |x: u32| (x ^ x >> 15).wrapping_mul(0x85EB_CA6B);
    (0..count as u32).map(|x| mix(mix(x.wrapping_mul(0x9E37_79B9) ^ seed))).collect()
}

/// Composes the maps `x -> a * x + b`, which do not commute.
fn composition() -> ScalarFn {
    let map = |op, a, b| ScalarInst::Map { op, operands: [a, b][..].into(), dtype: DType::U32 };
    let body = vec![map(ScalarOp::Mul, 0, 2), map(ScalarOp::Mul, 1, 2), map(ScalarOp::Add, 5, 3)];
    ScalarFn { parameters: vec![DType::U32; 4], body, results: vec![4, 6] }
}

#[test]
fn every_tiling_keeps_the_order_of_a_combiner() {
    // Rows, their length, and whether memory runs across them.
    let shapes = [(3, 2, false), (70, 12, false), (5, 333, false), (2, 1100, false), (1, 10_243, false)];
    let shapes = shapes.into_iter().chain([
        (3, 50, true),
        (12, 7, true),
        (9, 300, true),
        (40, 90, true),
        (4, 2100, true),
        (2, 45, true),
    ]);
    for (case, (rows, length, across)) in shapes.enumerate() {
        for (target, reverse) in targets().iter().zip([case % 2 == 0, case % 2 == 0, case % 2 == 1]) {
            let (extents, strides) = (vec![rows, length], if across { [1, rows] } else { [length, 1] });
            let offset = Expr::weighted_sum(axes_of(&extents).into_iter().zip(strides));
            let mut b = NestBuilder::default();
            let load = |id| Op::Load { buffer: BufferId(id), offset: offset.clone(), guard: Guard::default() };
            let inputs = [0, 1].map(|id| b.push(load(id), DType::U32)).into();
            let inits = [1, 0].map(|value| b.constant(Scalar::from_int(DType::U32, value))).into();
            let scan = b.push(Op::Scan { reverse, combiner: Arc::new(composition()), inputs, inits }, DType::U32);
            let stores = vec![Store::new(BufferId(2), offset, b.push(Op::Result(scan, 1), DType::U32))];
            let nest = Nest { extents, outer: 1, form: Form::Scan, nodes: b.finish(), stores };

            let count = (rows * length) as usize;
            let (factors, terms) = (noise(count, 1).iter().map(|x| x | 1).collect::<Vec<_>>(), noise(count, 2));
            let mut expected = vec![0; count];
            for row in 0..rows {
                (0..length).fold(0u32, |state, step| {
                    let at = (row * strides[0] + if reverse { length - 1 - step } else { step } * strides[1]) as usize;
                    expected[at] = state.wrapping_mul(factors[at]).wrapping_add(terms[at]);
                    expected[at]
                });
            }
            let found = emulate(&nest, target, &[&factors, &terms], &[count]);
            assert!(found[0] == expected, "{:?} on {nest}", target.execution);
        }
    }
}
