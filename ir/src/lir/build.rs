//! Builds LIR programs. Pure instructions are folded, shared and hoisted out of loops as they are made, so that the
//! back ends need no optimiser.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Address, Argument, Block, Inst, Memory, Program, Reg, Stmt, Type, Var};
use crate::DType;
use crate::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp, eval};

#[derive(Default)]
struct Scope {
    block: Block,
    known: FxHashMap<(Inst, Type), Reg>,
    /// Work may move out of a loop, but not out of a branch that is there to avoid it.
    is_loop: bool,
    /// It is the finished head of a while loop. That runs once more than the body, whose loads must not move here.
    is_head: bool,
}

pub struct Builder {
    /// The body is filled in by `finish`.
    pub program: Program,
    scopes: Vec<Scope>,
    /// For each register, the depth of its scope and its value if that is known.
    facts: Vec<(usize, Option<Scalar>)>,
    /// What stands for the thread's number within [`Self::as_block`].
    thread: Option<Reg>,
}

impl Builder {
    pub fn new(name: String, arguments: Vec<Argument>, blocks: i64, threads: u32) -> Self {
        let program = Program {
            name,
            arguments,
            blocks,
            threads,
            resident_blocks: 1,
            cluster: 1,
            cooperative: false,
            dependent_launch: false,
            makes_way: false,
            serial_ns: 0,
            shared: Vec::new(),
            tensor_maps: Vec::new(),
            regs: Vec::new(),
            vars: Vec::new(),
            body: Block::new(),
        };
        Self { program, scopes: vec![Scope::default()], facts: Vec::new(), thread: None }
    }

    pub fn finish(mut self) -> Program {
        self.program.body = self.close();
        self.program
    }

    pub fn ty(&self, reg: Reg) -> Type {
        self.program.ty(reg)
    }

    pub fn as_constant(&self, reg: Reg) -> Option<Scalar> {
        self.facts[reg.index()].1
    }

    /// A register of the current scope that the caller defines, such as a loop's counter.
    pub fn new_reg(&mut self, ty: Type) -> Reg {
        self.program.regs.push(ty);
        self.facts.push((self.scopes.len() - 1, None));
        Reg::new(self.facts.len() - 1)
    }

    pub fn stmt(&mut self, stmt: Stmt) {
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].block.push(stmt);
    }

    pub fn inst(&mut self, inst: Inst, ty: Type) -> Reg {
        if inst.is_pure() {
            return self.invariant(inst, ty);
        }
        let reg = self.new_reg(ty);
        self.stmt(Stmt::Let(reg, inst));
        reg
    }

    /// Adds an instruction that may be shared and hoisted as if it were pure, such as a load of memory that nothing
    /// writes, inside loops that run at least once.
    pub fn invariant(&mut self, inst: Inst, ty: Type) -> Reg {
        let key = (inst, ty);
        let earliest = key.0.operands().iter().map(|reg| self.facts[reg.index()].0).max().unwrap_or(0);
        if let Some(&reg) = self.scopes[earliest..].iter().find_map(|scope| scope.known.get(&key)) {
            return reg;
        }
        let constant = if let Inst::Constant(value) = key.0 { Some(value) } else { None };
        let branch = self.scopes.iter().rposition(|scope| !scope.is_loop).filter(|_| constant.is_none());
        let depth = earliest.max(branch.unwrap_or(0));
        let depth = depth + usize::from(self.scopes[depth].is_head && !key.0.is_pure());
        let reg = self.new_reg(ty);
        self.facts[reg.index()] = (depth, constant);
        self.scopes[depth].block.push(Stmt::Let(reg, key.0.clone()));
        self.scopes[depth].known.insert(key, reg);
        reg
    }

    pub fn constant(&mut self, value: Scalar, lanes: u32) -> Reg {
        self.inst(Inst::Constant(value), Type { dtype: value.dtype(), lanes })
    }

    pub fn int(&mut self, dtype: DType, value: i64) -> Reg {
        self.constant(Scalar::from_int(dtype, value.into()), 1)
    }

    pub fn block_id(&mut self) -> Reg {
        self.inst(Inst::BlockId, Type::scalar(DType::I32))
    }

    pub fn thread_id(&mut self) -> Reg {
        self.thread.unwrap_or_else(|| self.inst(Inst::ThreadId, Type::scalar(DType::I32)))
    }

    /// Emits `body` for some whole warps, as if they were a block of `count` threads numbered by `thread`. It must have no barrier.
    pub fn as_block(&mut self, thread: Reg, count: u32, body: impl FnOnce(&mut Self)) {
        let whole = (self.thread.replace(thread), std::mem::replace(&mut self.program.threads, count));
        body(self);
        (self.thread, self.program.threads) = whole;
    }

    /// Widens a scalar to `lanes`; a vector is returned as it is.
    pub fn splat(&mut self, value: Reg, lanes: u32) -> Reg {
        let ty = self.ty(value);
        match self.as_constant(value) {
            _ if ty.lanes > 1 || lanes == 1 => value,
            Some(known) => self.constant(known, lanes),
            None => self.inst(Inst::Splat(value), Type { lanes, ..ty }),
        }
    }

    /// One lane of a vector; a scalar is returned as it is.
    pub fn extract(&mut self, value: Reg, lane: u32) -> Reg {
        let ty = self.ty(value);
        match self.as_constant(value) {
            _ if ty.lanes == 1 => value,
            Some(known) => self.constant(known, 1),
            None => self.inst(Inst::Extract(value, lane), Type::scalar(ty.dtype)),
        }
    }

    pub fn pack(&mut self, scalars: &[Reg]) -> Reg {
        if scalars.iter().all(|&reg| reg == scalars[0]) {
            return self.splat(scalars[0], scalars.len() as u32);
        }
        self.inst(Inst::Pack(scalars.to_vec()), Type { dtype: self.ty(scalars[0]).dtype, lanes: scalars.len() as u32 })
    }

    pub fn permute(&mut self, a: Reg, b: Reg, picks: Vec<u32>) -> Reg {
        let ty = Type { dtype: self.ty(a).dtype, lanes: picks.len() as u32 };
        self.inst(Inst::Permute(a, b, picks), ty)
    }

    /// Any scalar operation but `Convert` and `Bitcast`. Scalar operands are widened to match vector ones.
    pub fn map(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        let dtype = if op.is_predicate() { DType::Bool } else { self.ty(operands[operands.len() - 1]).dtype };
        self.map_to(op, operands, dtype)
    }

    pub fn map_to(&mut self, op: ScalarOp, operands: &[Reg], dtype: DType) -> Reg {
        let lanes = operands.iter().map(|&reg| self.ty(reg).lanes).max().unwrap_or(1);
        if let Some(known) = operands.iter().map(|&reg| self.as_constant(reg)).collect::<Option<SmallVec<[_; 3]>>>() {
            return self.constant(eval(op, &known, dtype), lanes);
        }
        if let Some(same) = self.unchanged(op, operands, dtype) {
            return self.splat(same, lanes);
        }
        let operands = operands.iter().map(|&reg| self.splat(reg, lanes)).collect();
        self.inst(Inst::Map(op, operands), Type { dtype, lanes })
    }

    /// The operand that the operation would only repeat.
    fn unchanged(&self, op: ScalarOp, operands: &[Reg], dtype: DType) -> Option<Reg> {
        use ScalarOp::*;
        let is = |reg, value| !dtype.is_float() && self.as_constant(reg) == Some(Scalar::from_int(dtype, value));
        match (op, operands) {
            (Convert | Bitcast, &[a]) if self.ty(a).dtype == dtype => Some(a),
            (Select, &[condition, a, b]) => Some(if a == b || self.as_constant(condition)?.is_true() { a } else { b }),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRightLogical, &[a, b]) if is(b, 0) => Some(a),
            (Add | Or | Xor, &[a, b]) if is(a, 0) => Some(b),
            (Mul | Div, &[a, b]) if is(b, 1) => Some(a),
            (Mul | And, &[a, b]) if is(a, 0) || is(b, 0) => Some(if is(a, 0) { a } else { b }),
            (And, &[a, b]) if is(a, -1) || is(b, -1) => Some(if is(a, -1) { b } else { a }),
            _ => None,
        }
    }

    /// `op` on a register and an integer constant of its type.
    pub fn map_int(&mut self, op: ScalarOp, value: Reg, constant: i64) -> Reg {
        let constant = self.int(self.ty(value).dtype, constant);
        self.map(op, &[value, constant])
    }

    pub fn convert(&mut self, value: Reg, dtype: DType) -> Reg {
        self.map_to(ScalarOp::Convert, &[value], dtype)
    }

    pub fn bitcast(&mut self, value: Reg, dtype: DType) -> Reg {
        self.map_to(ScalarOp::Bitcast, &[value], dtype)
    }

    pub fn compare(&mut self, how: Comparison, a: Reg, b: Reg) -> Reg {
        self.map(ScalarOp::Compare(how), &[a, b])
    }

    pub fn select(&mut self, condition: Reg, a: Reg, b: Reg) -> Reg {
        self.map(ScalarOp::Select, &[condition, a, b])
    }

    pub fn call(&mut self, function: &ScalarFn, arguments: &[Reg]) -> SmallVec<[Reg; 2]> {
        function.apply(arguments, |inst, operands| match *inst {
            ScalarInst::Constant(value) => self.constant(value, 1),
            ScalarInst::Map { op, dtype, .. } => self.map_to(op, operands, dtype),
        })
    }

    pub fn shared(&mut self, bytes: i64) -> Memory {
        self.program.shared.push(bytes);
        Memory::Shared(self.program.shared.len() as u32 - 1)
    }

    pub fn load(&mut self, address: Address, ty: Type) -> Reg {
        self.inst(Inst::Load(address), ty)
    }

    pub fn store(&mut self, address: Address, value: Reg) {
        self.stmt(Stmt::Store(address, value));
    }

    /// A variable of the type of `initial`, set to it here.
    pub fn var(&mut self, initial: Reg) -> Var {
        self.program.vars.push(self.ty(initial));
        let var = Var::new(self.program.vars.len() - 1);
        self.set(var, initial);
        var
    }

    pub fn get(&mut self, var: Var) -> Reg {
        self.inst(Inst::Get(var), self.program.vars[var.index()])
    }

    pub fn set(&mut self, var: Var, value: Reg) {
        let value = self.splat(value, self.program.vars[var.index()].lanes);
        self.stmt(Stmt::Set(var, value));
    }

    /// Starts a nested block, for callers whose state cannot be lent to a closure.
    pub fn open(&mut self, is_loop: bool) {
        self.scopes.push(Scope { is_loop, ..Scope::default() });
    }

    pub fn close(&mut self) -> Block {
        self.scopes.pop().map(|scope| scope.block).unwrap_or_default()
    }

    /// Emits `body` here, with nothing hoisted out of it or shared with later code. That bounds the registers in use.
    pub fn apart(&mut self, body: impl FnOnce(&mut Self)) {
        self.open(false);
        body(self);
        self.close().into_iter().for_each(|stmt| self.stmt(stmt));
    }

    pub fn when(&mut self, condition: Reg, then: impl FnOnce(&mut Self)) {
        self.branch(condition, then, |_| {});
    }

    pub fn branch(&mut self, condition: Reg, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match self.as_constant(condition) {
            Some(known) if known.is_true() => then(self),
            Some(_) => otherwise(self),
            None => {
                self.open(false);
                then(self);
                let then = self.close();
                self.open(false);
                otherwise(self);
                let otherwise = self.close();
                self.stmt(Stmt::If { condition, then, otherwise });
            }
        }
    }

    pub fn for_range(&mut self, start: Reg, end: Reg, step: i64, body: impl FnOnce(&mut Self, Reg)) {
        self.open(true);
        let counter = self.new_reg(self.ty(start));
        body(self, counter);
        let body = self.close();
        self.stmt(Stmt::For { counter, start, end, step, body });
    }

    /// The body sees the registers of the head, and gets what the head returns beside the condition.
    pub fn while_loop<T>(&mut self, head: impl FnOnce(&mut Self) -> (Reg, T), body: impl FnOnce(&mut Self, T)) {
        self.open(true);
        let (condition, passed) = head(self);
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].is_head = true;
        self.open(true);
        body(self, passed);
        let (body, head) = (self.close(), self.close());
        self.stmt(Stmt::While { head, condition, body });
    }
}
