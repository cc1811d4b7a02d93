//! Products on matrix units. Their elements are small whole numbers, so that any order of the sums gives one result.

use xlac_ir::DType::{self, BF16, F16, F32, I8, I32, U8};
use xlac_ir::Target;
use xlac_ir::index::Guard;
use xlac_ir::kernel::{Form, NodeId, Op, Span};
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Module, Stmt};
use xlac_ir::scalar::ScalarOp::{Add, Mul};

use super::sketch::Sketch;

/// The axes of all these nests.
const BATCH: usize = 0;
const ROW: usize = 1;
const COLUMN: usize = 2;
const DEPTH: usize = 3;

const ONE_CORE: Target = Target { cores: 1, scratch_bytes: 227 << 10, ..Target::SM_80 };

fn element(s: &mut Sketch, dtype: DType, axes: &[usize]) -> NodeId {
    let offset = s.offset(axes);
    let buffer = s.buffer(dtype, offset.bounds().1 + 1);
    s.nodes.push(Op::Load { buffer, offset, guard: Guard::default() }, dtype)
}

/// Adds a bias to the product, and stores it with these axes.
#[track_caller]
fn check(mut s: Sketch, factors: [NodeId; 2], (dtype, layout): (DType, &[usize]), target: Target) -> Module {
    let factors = factors.map(|factor| s.nodes.convert(factor, dtype));
    let product = s.nodes.map(Mul, &factors, dtype);
    let (sum, bias) = (s.reduce(Span::Row, Add, product), element(&mut s, dtype, &[COLUMN]));
    let result = s.nodes.map(Add, &[sum, bias], dtype);
    s.output(dtype, layout, result);
    let step = s.step(Form::Contraction { exact: true, stationary: false }, 3, &[]);
    let [scheduled] = s.check_on(vec![step], [target]);
    let mut multiplies = false;
    for stmt in &scheduled.launches[0].body {
        stmt.walk(&mut |stmt| multiplies |= matches!(stmt, Stmt::Matrix(Matrix::Multiply(_))));
    }
    assert!(multiplies);
    scheduled
}

#[test]
fn operands_and_results_lie_either_way() {
    let rows = [[BATCH, ROW, DEPTH], [BATCH, DEPTH, ROW]];
    let columns = [[BATCH, DEPTH, COLUMN], [BATCH, COLUMN, DEPTH]];
    let results = [[BATCH, ROW, COLUMN], [BATCH, COLUMN, ROW]];
    for (left, right, result) in [(0, 0, 0), (1, 1, 1), (0, 1, 1)] {
        let mut s = Sketch::over(&[2, 8, 16, 72]);
        let factors = [rows[left], columns[right]].map(|axes| element(&mut s, F16, &axes));
        check(s, factors, (F32, &results[result]), ONE_CORE);
    }
}

#[test]
fn scaled_bytes_go_round_the_rings() {
    let mut s = Sketch::over(&[2, 3, 80, 400]);
    let (inputs, weights) = (element(&mut s, BF16, &[BATCH, ROW, DEPTH]), element(&mut s, I8, &[BATCH, DEPTH, COLUMN]));
    let scale = element(&mut s, BF16, &[COLUMN]);
    let wide = [weights, scale].map(|node| s.nodes.convert(node, F32));
    let shifted = s.nodes.map(Add, &wide, F32);
    let rounded = s.nodes.convert(shifted, BF16);
    check(
        s,
        [inputs, rounded],
        (F32, &[BATCH, ROW, COLUMN]),
        Target { cores: 1, scratch_bytes: 64 << 10, ..Target::SM_80 },
    );
}

#[test]
fn unaligned_integers_are_summed_exactly_in_several_rounds() {
    let mut s = Sketch::over(&[2, 5, 7, 333]);
    let factors = [[BATCH, ROW, DEPTH], [BATCH, DEPTH, COLUMN]].map(|axes| element(&mut s, U8, &axes));
    check(s, factors, (I32, &[BATCH, ROW, COLUMN]), ONE_CORE);
}

#[test]
fn a_deep_sum_of_few_tiles_is_split() {
    let mut s = Sketch::over(&[2, 3, 6, 1040]);
    let (inputs, weights) =
        (element(&mut s, BF16, &[BATCH, ROW, DEPTH]), element(&mut s, F32, &[BATCH, COLUMN, DEPTH]));
    let rounded = s.nodes.convert(weights, BF16);
    let scheduled = check(
        s,
        [inputs, rounded],
        (F32, &[BATCH, ROW, COLUMN]),
        Target { cores: 8, scratch_bytes: 227 << 10, ..Target::SM_80 },
    );
    assert_eq!(scheduled.launches.len(), 2);
}
