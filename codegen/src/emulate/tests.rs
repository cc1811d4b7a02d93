use xlac_ir::DType::I32;
use xlac_ir::lir::{Address, Argument, Builder, Inst, Memory, Module, Reg, Shuffle, Stmt, Type};
use xlac_ir::scalar::{Comparison, ScalarOp};

const WORD: Type = Type { dtype: I32, lanes: 1 };
const OUT: Memory = Memory::Argument(0);

/// Runs two blocks of 64 threads on 64 zeroed words. `body` gets the thread's number.
fn run(body: impl FnOnce(&mut Builder, Reg)) -> Result<Vec<i32>, String> {
    let mut b = Builder::new("test".into(), vec![Argument { bytes: 256, written: true }], 2, 64);
    let thread = b.thread_id();
    body(&mut b, thread);
    let mut buffers = [vec![0; 256]];
    super::run(&Module { launches: vec![b.finish()], workspace_bytes: 0 }, 32, &mut buffers)?;
    Ok(buffers[0].as_chunks().0.iter().map(|&word| i32::from_le_bytes(word)).collect())
}

#[track_caller]
fn fails(reason: &str, body: impl FnOnce(&mut Builder, Reg)) {
    let error = run(body).unwrap_err();
    assert!(error.contains(reason), "{error}");
}

/// Each thread reads what the thread `distance` away has put in shared memory.
fn exchange(distance: i64, between: Option<Stmt>) -> impl FnOnce(&mut Builder, Reg) {
    move |b, thread| {
        let shared = b.shared(256);
        b.store(Address::new(shared, thread), thread);
        between.into_iter().for_each(|stmt| b.stmt(stmt));
        let other = b.map_int(ScalarOp::Xor, thread, distance);
        let value = b.load(Address::new(shared, other), WORD);
        b.stmt(Stmt::Barrier);
        b.store(Address::new(OUT, thread), value);
    }
}

#[test]
fn barriers_order_shared_memory() {
    assert_eq!(run(exchange(32, Some(Stmt::Barrier))).unwrap()[..2], [32, 33]);
    assert_eq!(run(exchange(1, Some(Stmt::WarpBarrier))).unwrap()[..2], [1, 0]);
    fails("race", exchange(32, Some(Stmt::WarpBarrier)));
    fails("race", exchange(1, None));
}

#[test]
fn shuffles_stay_in_their_warp() {
    let sums = run(|b, thread| {
        let sum = (0..5).fold(thread, |sum, bit| {
            let distance = b.int(I32, 1 << bit);
            let other = b.inst(Inst::Shuffle(Shuffle::Xor, sum, distance), WORD);
            b.map(ScalarOp::Add, &[sum, other])
        });
        b.store(Address::new(OUT, thread), sum);
    });
    assert_eq!(sums.unwrap()[31..33], [(0..32).sum::<i32>(), (32..64).sum()]);
}

#[test]
fn only_cooperative_blocks_can_wait_for_later_ones() {
    let meet = |cooperative| {
        move |b: &mut Builder, _| {
            b.program.cooperative = cooperative;
            let (zero, one, all) = (b.int(I32, 0), b.int(I32, 1), b.int(I32, 128));
            let address = Address::new(OUT, zero);
            b.inst(Inst::Atomic { op: Some(ScalarOp::Add), address, value: one }, WORD);
            let waiting = |b: &mut Builder| {
                let arrived = b.inst(Inst::LoadFresh(address), WORD);
                (b.compare(Comparison::Lt, arrived, all), ())
            };
            b.while_loop(waiting, |_, ()| {});
        }
    };
    assert_eq!(run(meet(true)).unwrap()[0], 128);
    fails("deadlock", meet(false));
}

#[test]
fn faults_are_named() {
    fails("out of bounds", |b, thread| {
        let next = b.map_int(ScalarOp::Add, thread, 1);
        b.store(Address::new(OUT, next), thread);
    });
    fails("misaligned", |b, thread| b.store(Address::new(OUT, thread).aligned(2), thread));
    fails("unwritten", |b, thread| {
        let shared = b.shared(256);
        let value = b.load(Address::new(shared, thread), WORD);
        b.store(Address::new(OUT, thread), value);
    });
    fails("same barrier", |b, thread| {
        let first = b.map_int(ScalarOp::Compare(Comparison::Lt), thread, 32);
        b.when(first, |b| b.stmt(Stmt::Barrier));
    });
    fails("ill-typed", |b, thread| b.store(Address::new(OUT, thread).masked(Some(thread)), thread));
}

#[test]
fn a_load_stays_behind_the_condition_of_its_loop() {
    let words = run(|b, _| {
        let zero = b.int(I32, 0);
        let next = b.var(zero);
        let head = |b: &mut Builder| {
            let at = b.get(next);
            (b.map_int(ScalarOp::Compare(Comparison::Lt), at, 64), at)
        };
        b.while_loop(head, |b, at| {
            b.invariant(Inst::Load(Address::new(OUT, at)), WORD);
            let after = b.map_int(ScalarOp::Add, at, 1);
            b.set(next, after);
        });
    });
    assert_eq!(words, Ok(vec![0; 64]));
}
