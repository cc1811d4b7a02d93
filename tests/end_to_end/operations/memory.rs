//! Holds the code for everything but arithmetic to the emulator.

use xlac_ir::DType::{self, BF16, Bool, F32, F64, I8, I32, I64, U32};
use xlac_ir::lir::{Address, Argument, Builder, Inst, Memory, Program, Reg, Shuffle, Stmt, Type};
use xlac_ir::scalar::ScalarOp::{self, *};
use xlac_ir::scalar::{Comparison, Scalar};

use super::device::{Device, GPU, emulated};

const INPUT: Memory = Memory::Argument(0);
const ELEMENTS: i64 = 1024;

/// Builds one block, in which each thread has `ty.lanes` elements of the input and of every output.
struct Test {
    b: Builder,
    ty: Type,
    thread: Reg,
    own: Reg,
}

impl Test {
    fn new(threads: u32, ty: Type) -> Self {
        let input = Argument { bytes: ELEMENTS * 8, written: false };
        let mut b = Builder::new("test".into(), vec![input], 1, threads);
        let thread = b.thread_id();
        let own = b.map_int(Mul, thread, ty.lanes.into());
        Self { b, ty, thread, own }
    }

    /// Stores a value in a new output.
    fn output(&mut self, value: Reg) -> Memory {
        let (ty, program) = (self.b.ty(value), &mut self.b.program);
        let bytes = ty.dtype.bytes() * i64::from(ty.lanes * program.threads);
        program.arguments.push(Argument { bytes, written: true });
        let memory = Memory::Argument(program.arguments.len() as u32 - 1);
        let own = self.b.map_int(Mul, self.thread, ty.lanes.into());
        self.b.store(Address::new(memory, own).aligned(ty.lanes), value);
        memory
    }

    fn accesses(&mut self) {
        let (b, ty) = (&mut self.b, self.ty);
        let ramp = b.inst(Inst::Ramp, ty.with_dtype(I32));
        let places = b.map(Add, &[self.own, ramp]);
        let reversed = b.map_int(Xor, places, (ty.lanes - 1).into());
        let [whole, each] = [self.thread, places].map(|place| {
            let rest = b.map_int(Rem, place, 3);
            b.map_int(Compare(Comparison::Ne), rest, 1)
        });
        let none = b.map(Not, &[whole]);
        let plain = b.load(Address::new(INPUT, self.own), ty);
        for mask in [None, Some(whole), Some(none), Some(each)] {
            for (offset, aligned) in [(self.own, ty.lanes), (self.own, 1), (reversed, 1)] {
                let further = self.b.map_int(Add, offset, ty.lanes.into());
                let value = self.b.load(Address::new(INPUT, further).masked(mask).aligned(aligned), ty);
                let memory = self.output(value);
                self.b.store(Address::new(memory, offset).masked(mask).aligned(aligned), plain);
                self.output(value);
            }
        }
    }

    fn loops(&mut self) {
        let (b, ty) = (&mut self.b, self.ty);
        let first = b.load(Address::new(INPUT, self.own), ty);
        let (value, zero, end) = (b.var(first), b.int(I32, 0), b.map_int(Xor, self.thread, 5));
        b.for_range(zero, end, 2, |b, counter| {
            let odd = b.map_int(And, counter, 2);
            let odd = b.convert(odd, Bool);
            let mix = |b: &mut Builder, picks: Vec<u32>| {
                let (old, new) = (b.get(value), b.load(Address::new(INPUT, counter), ty));
                let mixed = b.permute(old, new, picks);
                b.set(value, mixed);
            };
            b.branch(odd, |b| mix(b, (1..=ty.lanes).collect()), |b| mix(b, (0..ty.lanes).rev().collect()));
        });
        let result = b.get(value);
        self.output(result);
    }

    fn warps(&mut self) {
        let ty = Type::scalar(self.ty.dtype);
        let (value, shared) = (self.b.load(Address::new(INPUT, self.thread), ty), self.b.shared(ELEMENTS));
        for how in [Shuffle::Xor, Shuffle::Up, Shuffle::From] {
            let by = self.b.int(I32, 3);
            let moved = self.b.inst(Inst::Shuffle(how, value, by), ty);
            self.output(moved);
        }
        let flag = self.b.convert(value, Bool);
        let votes = self.b.inst(Inst::Ballot(flag), Type::scalar(U32));
        self.output(votes);
        self.b.store(Address::new(shared, self.thread), value);
        for (meeting, distance) in [(Stmt::WarpBarrier, 1), (Stmt::Barrier, 32)] {
            self.b.stmt(meeting);
            let other = self.b.map_int(Xor, self.thread, distance);
            let seen = self.b.load(Address::new(shared, other).masked(Some(flag)), ty);
            self.output(seen);
        }
    }

    fn atomics(&mut self) {
        let ty = Type::scalar(self.ty.dtype);
        let ops: &[ScalarOp] = if ty.dtype.is_float() { &[Add] } else { &[Add, Min, Max, And, Or, Xor] };
        let (start, value) =
            (self.b.constant(Scalar::from_int(ty.dtype, -6), 1), self.b.convert(self.thread, ty.dtype));
        let mask = Some(self.b.map_int(Compare(Comparison::Ne), self.thread, 7));
        for op in ops.iter().copied().map(Some).chain([None]) {
            let address = Address::new(self.output(start), self.thread).masked(mask);
            let old = self.b.inst(Inst::Atomic { op, address, value }, ty);
            self.b.stmt(Stmt::Fence);
            let new = self.b.inst(Inst::LoadFresh(address), ty);
            self.output(old);
            self.output(new);
        }
        let word = DType::unsigned(ty.dtype.bits()).unwrap();
        let (expected, new) = (self.b.int(word, 0), self.b.int(word, -2));
        let start = self.b.convert(self.thread, word);
        let address = Address::new(self.output(start), self.thread);
        let old = self.b.inst(Inst::CompareExchange { address, expected, new }, Type::scalar(word));
        self.output(old);
    }
}

fn programs(device: Device) -> impl Iterator<Item = Program> {
    [(Bool, 4), (I8, 1), (I8, 8), (BF16, 2), (BF16, 8), (F32, 1), (F32, 8), (U32, 2), (I64, 4), (F64, 1)]
        .into_iter()
        .map(move |(dtype, lanes)| {
            let mut test = Test::new(device.threads(), Type { dtype, lanes });
            test.accesses();
            test.loops();
            if device.threads() > 1 {
                test.warps();
            }
            if dtype.bits() >= 32 {
                test.atomics();
            }
            test.b.finish()
        })
}

fn check(device: Device) {
    for (index, program) in programs(device).enumerate() {
        let modulus = if index == 0 { 2 } else { 113 };
        let input = [(0..ELEMENTS * 8).map(|byte| (byte * byte / 7 % modulus) as u8).collect()];
        let (results, expected) = (device.run(program.clone(), &input), emulated(program, &input));
        let wrong = results.iter().zip(&expected).position(|(result, expected)| result != expected);
        assert_eq!(wrong, None, "an output of program {index} differs on {device:?}");
    }
}

#[test]
fn memory_and_control_on_the_cpu() {
    Device::cpus().into_iter().chain([Device::Emulated(GPU)]).for_each(check);
    for device in Device::foreign() {
        programs(device).for_each(|program| drop(device.compile(&program)));
    }
}

#[test]
fn memory_and_control_on_a_gpu() {
    Device::gpus().into_iter().for_each(check);
}
