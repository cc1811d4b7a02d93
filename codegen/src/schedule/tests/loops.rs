use xlac_ir::DType::{Bool, I32};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Form, NodeId, Op, RegisterLoop, Repeat, Span, Step, StepLoop, Trip};
use xlac_ir::lir::{Inst, Module, Stmt};
use xlac_ir::scalar::Comparison::Lt;
use xlac_ir::scalar::ScalarOp::{Add, Compare, Mul, Xor};

use super::sketch::Sketch;

fn register_loop(s: &mut Sketch, id: u32, trip: Trip, init: NodeId, next: NodeId, stores: usize) -> NodeId {
    let stores = s.stores.split_off(s.stores.len() - stores);
    let all =
        s.nodes.push(Op::Loop(Box::new(RegisterLoop { id, trip, inits: vec![init], next: vec![next], stores })), I32);
    s.nodes.push(Op::Result(all, 0), I32)
}

#[test]
fn rows_loop_by_themselves_and_stop_apart() {
    let mut s = Sketch::over(&[77]);
    let (start, history) = (s.input(I32, &[0]), s.buffer(I32, 5 * 77));
    let [outer, inner] = [0, 1].map(|id| s.nodes.push(Op::Carried { id, slot: 0 }, I32));
    let (iteration, limit, seven) = (s.nodes.push(Op::Iteration { id: 0 }, I32), s.int(100), s.int(7));
    let (small, more) = (s.op(Compare(Lt), &[inner, limit]), s.op(Add, &[inner, seven]));
    let grown = register_loop(&mut s, 1, Trip::While(small), outer, more, 0);
    let next = s.op(Xor, &[grown, limit]);
    s.store_at(history, Expr::symbol(iteration.0, 0, 4) * 77 + s.axis(0), next);
    let last = register_loop(&mut s, 0, Trip::Times(5), start, next, 1);
    s.output(I32, &[0], last);
    s.check_nest(Form::Loop, 1);
}

/// Each iteration rotates a vector, sums it, and mixes the sum back in.
fn coupled(size: i64, trips: i64, counted: bool) -> Module {
    let mut s = Sketch::over(&[]);
    let [state, next, turned] = [size; 3].map(|size| s.buffer(I32, size));
    let (count, total, predicate) = (s.buffer(I32, 1), s.buffer(I32, 1), s.buffer(Bool, 1));
    let zero = s.int(0);
    s.store(count, &[], zero);
    let start = s.step(Form::Map, 0, &[]);

    let (done, limit) = (s.load(count, &[]), s.int(trips));
    let more = s.op(Compare(Lt), &[done, limit]);
    s.store(predicate, &[], more);
    let condition = vec![s.step(Form::Map, 0, &[size])];

    let x = s.load_if(state, (s.axis(0) + size / 2).modulo(size), Guard::default());
    let square = s.op(Mul, &[x, x]);
    let sum = s.reduce(Span::Row, Add, square);
    s.store(turned, &[0], x);
    s.store(total, &[], sum);
    let mut body = vec![s.step(Form::Reduce, 0, &[size])];
    let (x, sum) = (s.load(turned, &[0]), s.load(total, &[]));
    let weight = s.input(I32, &[0]);
    let weighted = s.op(Mul, &[sum, weight]);
    let mixed = s.op(Xor, &[x, weighted]);
    s.store(next, &[0], mixed);
    s.store(state, &[0], x);
    body.push(s.step(Form::Map, 1, &[]));
    let (done, one) = (s.load(count, &[]), s.int(1));
    let done = s.op(Add, &[done, one]);
    s.store(count, &[], done);
    body.push(s.step(Form::Map, 0, &[]));

    let repeat = if counted { Repeat::Times(trips) } else { Repeat::While { condition, predicate } };
    s.check(vec![start, Step::Loop(StepLoop { repeat, body, swaps: vec![(state, next)] })])
}

#[test]
fn a_small_state_loops_in_one_block() {
    for (size, trips, counted) in [(50, 3, false), (50, 0, false), (1000, 4, true), (301, 3, true), (8, 0, true)] {
        let scheduled = coupled(size, trips, counted);
        assert_eq!(scheduled.launches.iter().map(|launch| launch.blocks).collect::<Vec<_>>(), [1, 1]);
    }
}

#[test]
fn a_large_state_meets_at_grid_barriers_only_where_it_must() {
    let scheduled = coupled(18_000, 3, false);
    let (run, mut barriers) = (scheduled.launches.last().unwrap(), 0);
    let mut count = |stmt: &Stmt| barriers += i32::from(matches!(stmt, Stmt::Let(_, Inst::Atomic { .. })));
    run.body.iter().for_each(|stmt| stmt.walk(&mut count));
    // One at the start, two in the body for each parity, and one before the state is copied back.
    assert_eq!((run.cooperative, barriers), (true, 6));
}
