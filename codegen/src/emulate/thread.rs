//! One thread, which runs until it has to meet others.

use xlac_ir::DType;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Address, Inst, Intrinsic, Memory, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp, eval};

use super::bytecode::{Code, Step};
use super::dot::dot;
use super::memory::{Access, Cell, Memories, Moment, Shared};
use super::pipeline::Barriers;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    AtBarrier,
    AtRendezvous,
    AtClusterBarrier,
    /// At a step that the whole warp takes together.
    AtWarpStep,
    Finished,
}

pub struct Thread {
    pub cells: Vec<Cell>,
    /// The step after the one that it last took or waits at.
    pub next: usize,
    pub state: State,
    pub now: Moment,
    /// The copies that it has started: the open batch, and the closed ones from the oldest.
    pub copies: Vec<InFlight>,
    pub batches: Vec<Vec<InFlight>>,
    /// In a warp's first thread, for each unfinished `Multiply`: the arrays and places that it may still be reading.
    pub tile_reads: Vec<Vec<(usize, usize)>>,
}

/// What a running thread can reach.
pub struct Surroundings<'a, 'b> {
    pub code: &'a Code<'a>,
    pub block: i64,
    pub shared: &'a mut [Shared],
    pub barriers: &'a mut Barriers,
    pub memories: &'a mut Memories<'b>,
}

impl Thread {
    pub fn run(&mut self, around: &mut Surroundings) -> Result<(), String> {
        let code = around.code;
        let steps = &code.steps[..];
        while self.next < steps.len() {
            self.next += 1;
            let cells = &mut self.cells[..];
            match steps[self.next - 1] {
                Step::Copy { to, from, lanes: 1 } => cells[to] = cells[from],
                Step::Copy { to, from, lanes } => cells.copy_within(from..from + lanes, to),
                Step::Fill { to, bits, lanes: 1 } => cells[to] = Cell::new(bits),
                Step::Fill { to, bits, lanes } => cells[to..to + lanes].fill(Cell::new(bits)),
                Step::Quick { to, a, b, lanes, op } => {
                    for lane in 0..lanes {
                        let (a, b) = (cells[a + lane], cells[b + lane]);
                        cells[to + lane] = Cell { bits: op(a.bits, b.bits), poison: a.poison | b.poison };
                    }
                }
                Step::Let(_, Inst::Shuffle(..) | Inst::Ballot(_))
                | Step::WarpBarrier
                | Step::Matrix(Matrix::Multiply(_) | Matrix::WarpMma { .. } | Matrix::Mfma { .. }) => {
                    return self.stop(State::AtWarpStep);
                }
                Step::Let(reg, inst) => {
                    self.define(around, reg, inst).map_err(|why| format!("{reg} = {inst:?}: {why}"))?
                }
                Step::Store(address, value) => {
                    let ty = code.program.ty(value);
                    for lane in 0..ty.lanes as usize {
                        let new = self.cells[code.slot(value) + lane];
                        self.access(around, address, ty.dtype, lane, Some(Access::Write), |_| new)
                            .map_err(|why| format!("store of {value} to {address:?}: {why}"))?;
                    }
                }
                Step::Jump(to) => self.next = to,
                Step::JumpUnless(condition, to) if self.control(code, condition, 0)? == 0 => self.next = to,
                Step::JumpUnlessBelow(a, b, to) if self.control(code, a, 0)? >= self.control(code, b, 0)? => {
                    self.next = to
                }
                Step::JumpUnless(..) | Step::JumpUnlessBelow(..) => {}
                Step::Advance(counter, step) => {
                    let (dtype, next) = (code.program.ty(counter).dtype, self.control(code, counter, 0)? + step);
                    if i128::from(next) >= 1 << (dtype.bits() - 1) {
                        return Err(format!("the counter {counter} overflows"));
                    }
                    self.cells[code.slot(counter)] = Cell::new(Scalar::from_bits(dtype, next as u64).bits());
                }
                Step::Matrix(Matrix::Rendezvous) => return self.stop(State::AtRendezvous),
                Step::Matrix(Matrix::Pipeline(Pipeline::ClusterBarrier)) => return self.stop(State::AtClusterBarrier),
                Step::Matrix(Matrix::Pipeline(step)) => {
                    if !self.pipeline_step(around, step)? {
                        self.next -= 1;
                        return Ok(());
                    }
                }
                Step::Matrix(step) => self.copy_step(around, step)?,
                Step::Amx(product) => self.tile_product(around, product)?,
                Step::Yield => return Ok(()),
                Step::Barrier => return self.stop(State::AtBarrier),
            }
        }
        self.stop(State::Finished)
    }

    fn stop(&mut self, state: State) -> Result<(), String> {
        self.state = state;
        Ok(())
    }

    /// A lane, as a signed integer, of a register that steers the thread. A scalar stands for all lanes.
    pub fn control(&self, code: &Code, reg: Reg, lane: usize) -> Result<i64, String> {
        let ty = code.program.ty(reg);
        let cell = self.cells[code.slot(reg) + if ty.lanes == 1 { 0 } else { lane }];
        if cell.poison {
            return Err(format!("{reg} steers the thread, but was made from unwritten memory or an unset variable"));
        }
        let spare = 64 - ty.dtype.bits();
        Ok((cell.bits << spare) as i64 >> spare)
    }

    fn define(&mut self, around: &mut Surroundings, reg: Reg, inst: &Inst) -> Result<(), String> {
        let code = around.code;
        let (ty, to) = (code.program.ty(reg), code.slot(reg));
        for lane in 0..ty.lanes as usize {
            let at = |reg: &Reg, lane: usize| self.cells[code.slot(*reg) + lane];
            self.cells[to + lane] = match inst {
                Inst::Map(op, operands) => self.map(code, *op, operands, lane, ty.dtype),
                Inst::Intrinsic(Intrinsic::Dot(dtype), operands) => {
                    dot([*dtype, Intrinsic::dot_partner(*dtype)], [0, 1, 2].map(|n| at(&operands[n], lane)))
                }
                Inst::Intrinsic(which, operands) => {
                    let [a, b] = [0, operands.len() - 1].map(|index| at(&operands[index], lane));
                    let [x, y] = [a, b].map(|cell| Scalar::from_bits(code.program.ty(operands[0]).dtype, cell.bits));
                    Cell { bits: intrinsic(*which, x, y), poison: a.poison | b.poison }
                }
                Inst::BlockId => Cell::new(around.block as u64),
                Inst::Blocks => Cell::new(code.program.blocks as u64),
                Inst::ThreadId => Cell::new(self.now.thread.into()),
                Inst::Ramp => Cell::new(Scalar::from_bits(ty.dtype, lane as u64).bits()),
                Inst::Splat(a) => at(a, 0),
                Inst::Pack(parts) => at(&parts[lane], 0),
                Inst::Permute(a, b, picks) => {
                    let (pick, lanes) = (picks[lane] as usize, code.program.ty(*a).lanes as usize);
                    at(if pick < lanes { a } else { b }, pick % lanes)
                }
                Inst::Any(a) => {
                    let flags = &self.cells[code.slot(*a)..][..code.program.ty(*a).lanes as usize];
                    let found = flags.contains(&Cell::new(1));
                    Cell { bits: found.into(), poison: !found && flags.iter().any(|flag| flag.poison) }
                }
                Inst::Load(address) => self.access(around, address, ty.dtype, lane, Some(Access::Read), |old| old)?,
                Inst::LoadFresh(address) => self.access(around, address, ty.dtype, 0, None, |old| old)?,
                Inst::Atomic { op, address, value } => {
                    let value = at(value, lane);
                    self.access(around, address, ty.dtype, lane, Some(Access::Merge), |old| {
                        let Some(op) = op else { return value };
                        let operands = [old, value].map(|cell| Scalar::from_bits(ty.dtype, cell.bits));
                        Cell { bits: eval(*op, &operands, ty.dtype).bits(), poison: old.poison | value.poison }
                    })?
                }
                Inst::CompareExchange { address, expected, new } => {
                    let swap = |old: Cell| if old.bits == at(expected, 0).bits { at(new, 0) } else { old };
                    self.access(around, address, ty.dtype, 0, Some(Access::Merge), swap)?
                }
                _ => unreachable!("{inst:?} has a step of its own"),
            };
        }
        Ok(())
    }

    fn map(&self, code: &Code, op: ScalarOp, operands: &[Reg], lane: usize, dtype: DType) -> Cell {
        let cell = |index: usize| self.cells[code.slot(operands[index]) + lane];
        // An operand that settles the result hides the poison of the others.
        match op {
            ScalarOp::Select if !cell(0).poison => return cell(if cell(0).bits != 0 { 1 } else { 2 }),
            ScalarOp::And if cell(0) == Cell::new(0) || cell(1) == Cell::new(0) => return Cell::new(0),
            ScalarOp::Or if dtype == DType::Bool && (cell(0) == Cell::new(1) || cell(1) == Cell::new(1)) => {
                return Cell::new(1);
            }
            _ => {}
        }
        let mut values = [Scalar::bool(false); 3];
        for (index, &operand) in operands.iter().enumerate() {
            let cell = cell(index);
            if cell.poison {
                return cell;
            }
            values[index] = Scalar::from_bits(code.program.ty(operand).dtype, cell.bits);
        }
        Cell::new(eval(op, &values[..operands.len()], dtype).bits())
    }

    /// Gives one lane's element, which a writing access replaces with `update` of it. No `access` is a read that
    /// may race.
    pub fn access(
        &self,
        around: &mut Surroundings,
        address: &Address,
        dtype: DType,
        lane: usize,
        access: Option<Access>,
        update: impl FnOnce(Cell) -> Cell,
    ) -> Result<Cell, String> {
        let code = around.code;
        if let Some(mask) = address.mask
            && self.control(code, mask, lane)? == 0
        {
            return Ok(Cell::new(0));
        }
        let mut index = self.control(code, address.offset, lane)?;
        if code.program.ty(address.offset).lanes == 1 {
            if index % i64::from(address.aligned) != 0 {
                return Err(format!("offset {index} is misaligned"));
            }
            index += lane as i64;
        }
        let region = match address.memory {
            Memory::Argument(n) => &mut around.memories.arguments[n as usize],
            Memory::Shared(n) => &mut around.shared[n as usize].region,
        };
        let size = dtype.bytes() as usize;
        let is_atomic = matches!(access, None | Some(Access::Merge));
        let at = if is_atomic { region.locate_atomic(index, size)? } else { region.locate(index, size)? };
        let old = region.read(at, size);
        let Some(mut access) = access else { return Ok(old) };
        if access != Access::Read {
            let new = update(old);
            region.write(at, size, new)?;
            if new == old {
                access = Access::Merge;
            } else {
                around.memories.changes += 1;
            }
        }
        if let Memory::Shared(n) = address.memory {
            around.shared[n as usize].record(at, size, access, self.now)?;
        }
        Ok(Cell { bits: Scalar::from_bits(dtype, old.bits).bits(), ..old })
    }
}

/// The value that a machine's instruction comes close to.
fn intrinsic(which: Intrinsic, first: Scalar, second: Scalar) -> u64 {
    let (x, y) = (first.to_f64(), second.to_f64());
    let flush = |value: f64| if value.abs() < f32::MIN_POSITIVE.into() { value * 0.0 } else { value };
    let value = match which {
        Intrinsic::Pair(half) => return second.convert(half).bits() << 16 | first.convert(half).bits(),
        Intrinsic::Packed(op, half) => {
            let part = |shift: u32| {
                let operands = [first, second].map(|pair| Scalar::from_bits(half, pair.bits() >> shift & 0xffff));
                eval(op, &operands, half).bits() << shift
            };
            return part(16) | part(0);
        }
        Intrinsic::Bytes(picks) => {
            let bytes = (second.bits() << 32 | first.bits()).to_le_bytes();
            return u32::from_le_bytes(picks.map(|pick| bytes[usize::from(pick)])).into();
        }
        Intrinsic::Dot(_) => unreachable!("it has three operands"),
        Intrinsic::Narrow(to) => {
            let largest = Scalar::from_bits(to, to.float_format().expect("it is a float").largest()).to_f64();
            return Scalar::from_f64(to, x.clamp(-largest, largest)).bits();
        }
        Intrinsic::Widen(from) => return Scalar::from_bits(from, first.bits()).convert(DType::F32).bits(),
        Intrinsic::Exp2 => flush(x.exp2()),
        Intrinsic::Reciprocal => flush(flush(x).recip()),
        Intrinsic::Rsqrt => x.sqrt().recip(),
        Intrinsic::Tanh => x.tanh(),
        Intrinsic::Scale => x * (y / 2.0).floor().exp2() * (y / 2.0).ceil().exp2(),
    };
    Scalar::from_f64(first.dtype(), value).bits()
}

/// A word on its way to shared memory. Until it lands, its place holds poison.
pub struct InFlight {
    pub array: usize,
    pub at: usize,
    pub word: Cell,
}
