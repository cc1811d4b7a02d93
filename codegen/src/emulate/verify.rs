//! Checks the types and scopes of an LIR program, which emitters take on trust.

use xlac_ir::DType;
use xlac_ir::lir::{Address, Block, Inst, Intrinsic, Memory, Program, Reg, Stmt, Type};
use xlac_ir::scalar::ScalarOp;

const FLAG: Type = Type { dtype: DType::Bool, lanes: 1 };
const ID: Type = Type { dtype: DType::I32, lanes: 1 };

pub fn verify(program: &Program) -> Result<(), String> {
    Verifier { program, visible: vec![false; program.regs.len()] }.scope(&program.body)
}

struct Verifier<'a> {
    program: &'a Program,
    visible: Vec<bool>,
}

impl Verifier<'_> {
    fn scope(&mut self, block: &Block) -> Result<(), String> {
        self.enter(block)?;
        self.leave(block);
        Ok(())
    }

    fn leave(&mut self, block: &Block) {
        for stmt in block {
            if let Stmt::Let(reg, _) = stmt {
                self.visible[reg.index()] = false;
            }
        }
    }

    fn enter(&mut self, block: &Block) -> Result<(), String> {
        let program = self.program;
        let ty = |reg: &Reg| program.ty(*reg);
        for stmt in block {
            match stmt {
                Stmt::Let(reg, inst) => {
                    self.check(&inst.operands(), self.fits(inst, ty(reg)), || {
                        format!("{reg}: {:?} = {inst:?}", ty(reg))
                    })?;
                    self.visible[reg.index()] = true;
                }
                Stmt::Set(var, value) => {
                    self.check(&[*value], program.vars[var.index()] == ty(value), || format!("{stmt:?}"))?;
                }
                Stmt::Store(address, value) => {
                    let operands: Vec<_> = address.operands().chain([*value]).collect();
                    self.check(&operands, self.writes(address, ty(value)), || format!("{stmt:?}"))?;
                }
                Stmt::Prefetch(address) => {
                    self.check(&[address.offset], ty(&address.offset).lanes == 1, || format!("{stmt:?}"))?;
                }
                Stmt::If { condition, then, otherwise } => {
                    self.check(&[*condition], ty(condition) == FLAG, || "a branch".into())?;
                    self.scope(then)?;
                    self.scope(otherwise)?;
                }
                Stmt::For { counter, start, end, step, body } => {
                    let fits = ty(start) == ty(counter) && ty(end) == ty(counter) && ty(counter).lanes == 1;
                    self.check(&[*start, *end], fits && *step > 0, || format!("the loop over {counter}"))?;
                    self.visible[counter.index()] = true;
                    self.scope(body)?;
                    self.visible[counter.index()] = false;
                }
                Stmt::While { head, condition, body } => {
                    self.enter(head)?;
                    self.check(&[*condition], ty(condition) == FLAG, || "a while loop".into())?;
                    self.scope(body)?;
                    self.leave(head);
                }
                Stmt::Matrix(step) => {
                    let (regs, sums) = step.operands();
                    let fits =
                        sums.iter().all(|sum| [Type::scalar(DType::F32), ID].contains(&program.vars[sum.index()]));
                    self.check(&regs, fits && regs.iter().all(|reg| ty(reg).lanes == 1), || "a matrix step".into())?;
                }
                Stmt::Amx(product) => {
                    self.check(&product.operands(), ty(&product.accumulate) == FLAG, || product.to_string())?;
                }
                Stmt::Strip(_) => return Err("the emulator has no units for strips".into()),
                Stmt::Barrier | Stmt::WarpBarrier | Stmt::Fence => {}
            }
        }
        Ok(())
    }

    fn check(&self, operands: &[Reg], well_typed: bool, what: impl Fn() -> String) -> Result<(), String> {
        if let Some(reg) = operands.iter().find(|reg| !self.visible[reg.index()]) {
            return Err(format!("{reg} is out of scope in {}", what()));
        }
        let types = || operands.iter().map(|&reg| self.program.ty(reg)).collect::<Vec<_>>();
        if well_typed { Ok(()) } else { Err(format!("ill-typed or read-only: {} on {:?}", what(), types())) }
    }

    fn reads(&self, address: &Address, moved: Type) -> bool {
        let has = |reg, dtypes: &[DType]| {
            let ty = self.program.ty(reg);
            dtypes.contains(&ty.dtype) && (ty.lanes == 1 || ty.lanes == moved.lanes)
        };
        has(address.offset, &[DType::I32, DType::I64]) && address.mask.is_none_or(|mask| has(mask, &[DType::Bool]))
    }

    fn writes(&self, address: &Address, moved: Type) -> bool {
        let read_only = matches!(address.memory, Memory::Argument(n) if !self.program.arguments[n as usize].written);
        self.reads(address, moved) && !read_only
    }

    fn fits(&self, inst: &Inst, result: Type) -> bool {
        let ty = |reg: &Reg| self.program.ty(*reg);
        let element = Type::scalar(result.dtype);
        let word = result.lanes == 1 && result.dtype.bits() >= 32;
        match inst {
            Inst::Constant(value) => value.dtype() == result.dtype,
            Inst::Map(op, operands) => {
                let last = ty(&operands[operands.len() - 1]);
                let data = if *op == ScalarOp::Select { &operands[1..] } else { &operands[..] };
                let gives = match op {
                    ScalarOp::Convert => true,
                    ScalarOp::Bitcast => last.dtype.bits() == result.dtype.bits(),
                    ScalarOp::Select => last == result && ty(&operands[0]) == result.with_dtype(DType::Bool),
                    _ if op.is_predicate() => result.dtype == DType::Bool,
                    _ => last == result,
                };
                gives
                    && operands.len() == op.arity()
                    && last.lanes == result.lanes
                    && data.iter().all(|a| ty(a) == last)
            }
            Inst::Intrinsic(Intrinsic::Pair(_), halves) => {
                result == Type::scalar(DType::U32) && halves.iter().all(|a| ty(a) == Type::scalar(DType::F32))
            }
            Inst::Intrinsic(Intrinsic::Packed(..) | Intrinsic::Bytes(_), words) => {
                result == Type::scalar(DType::U32) && words.iter().all(|a| ty(a) == result)
            }
            Inst::Intrinsic(Intrinsic::Dot(dtype), operands) => {
                result.dtype.is_float() == dtype.is_float() && operands.iter().all(|a| ty(a) == result)
            }
            Inst::Intrinsic(Intrinsic::Narrow(_), x) => (ty(&x[0]).dtype, result.dtype) == (DType::F32, DType::U32),
            Inst::Intrinsic(Intrinsic::Widen(_), x) => (ty(&x[0]).dtype, result.dtype) == (DType::U32, DType::F32),
            Inst::Intrinsic(_, operands) => result.dtype.is_float() && operands.iter().all(|a| ty(a) == result),
            Inst::BlockId | Inst::Blocks | Inst::ThreadId => result == ID,
            Inst::Ramp => result.dtype.is_integer(),
            Inst::Splat(a) => ty(a) == element,
            Inst::Extract(a, lane) => Type::scalar(ty(a).dtype) == result && *lane < ty(a).lanes,
            Inst::Pack(parts) => parts.len() == result.lanes as usize && parts.iter().all(|a| ty(a) == element),
            Inst::Permute(a, b, picks) => {
                let in_range = picks.iter().all(|&pick| pick < 2 * ty(a).lanes);
                ty(a) == ty(b) && ty(a).dtype == result.dtype && picks.len() == result.lanes as usize && in_range
            }
            Inst::Any(a) => ty(a).dtype == DType::Bool && result == FLAG,
            Inst::Get(var) => self.program.vars[var.index()] == result,
            Inst::Load(address) => self.reads(address, result),
            Inst::LoadFresh(address) => self.reads(address, result) && result.lanes == 1,
            Inst::Atomic { op, address, value } => {
                let is_wide =
                    *op == Some(ScalarOp::Add) && result.dtype == DType::F32 && ty(&address.offset).lanes == 1;
                (word || is_wide) && self.writes(address, result) && ty(value) == result
            }
            Inst::CompareExchange { address, expected, new } => {
                word && self.writes(address, result) && ty(expected) == result && ty(new) == result
            }
            Inst::Shuffle(_, value, source) => ty(value) == result && result.lanes == 1 && ty(source) == ID,
            Inst::Ballot(flag) => ty(flag) == FLAG && word,
        }
    }
}
