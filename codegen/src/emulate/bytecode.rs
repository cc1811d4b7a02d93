//! An LIR program as a flat list of steps, so that a thread can stop anywhere with only a counter to remember.

use xlac_ir::DType;
use xlac_ir::lir::amx::TileProduct;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Address, Block, Inst, Program, Reg, Stmt, Type, Var};
use xlac_ir::scalar::{Comparison, ScalarOp};

/// The first cell of a register or variable in a thread's storage; each lane has a cell.
pub type Slot = usize;

pub enum Step<'a> {
    Copy {
        to: Slot,
        from: Slot,
        lanes: usize,
    },
    Fill {
        to: Slot,
        bits: u64,
        lanes: usize,
    },
    /// A binary operation so frequent that it does without the general evaluator.
    Quick {
        to: Slot,
        a: Slot,
        b: Slot,
        lanes: usize,
        op: fn(u64, u64) -> u64,
    },
    Let(Reg, &'a Inst),
    Store(&'a Address, Reg),
    Jump(usize),
    JumpUnless(Reg, usize),
    JumpUnlessBelow(Reg, Reg, usize),
    Advance(Reg, i64),
    /// Lets other threads run, in a loop that may be waiting for them.
    Yield,
    Barrier,
    WarpBarrier,
    Matrix(&'a Matrix),
    Amx(&'a TileProduct),
}

pub struct Code<'a> {
    pub program: &'a Program,
    pub steps: Vec<Step<'a>>,
    pub cells: usize,
    /// Variables have the cells from here on.
    pub first_var: Slot,
    slots: Vec<Slot>,
}

impl<'a> Code<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut cells = 0;
        let mut place = |ty: &Type| {
            cells += ty.lanes as usize;
            cells - ty.lanes as usize
        };
        let slots: Vec<_> = program.regs.iter().chain(&program.vars).map(&mut place).collect();
        let first_var = slots.get(program.regs.len()).copied().unwrap_or(cells);
        let mut code = Self { program, steps: Vec::new(), cells, first_var, slots };
        code.flatten(&program.body);
        code
    }

    pub fn slot(&self, reg: Reg) -> Slot {
        self.slots[reg.0 as usize]
    }

    pub fn var_slot(&self, var: Var) -> Slot {
        self.slots[self.program.regs.len() + var.index()]
    }

    fn flatten(&mut self, block: &'a Block) {
        let program = self.program;
        let lanes = |reg: &Reg| program.ty(*reg).lanes as usize;
        for stmt in block {
            match stmt {
                Stmt::Let(reg, inst) => self.steps.push(self.define(*reg, inst)),
                Stmt::Set(var, value) => {
                    let to = self.var_slot(*var);
                    self.steps.push(Step::Copy { to, from: self.slot(*value), lanes: lanes(value) });
                }
                Stmt::Store(address, value) => self.steps.push(Step::Store(address, *value)),
                Stmt::If { condition, then, otherwise } => {
                    let test = self.reserve();
                    self.flatten(then);
                    let skip = self.reserve();
                    self.flatten(otherwise);
                    self.steps[test] = Step::JumpUnless(*condition, skip + 1);
                    self.steps[skip] = Step::Jump(self.steps.len());
                }
                Stmt::For { counter, start, end, step, body } => {
                    self.steps.push(Step::Copy { to: self.slot(*counter), from: self.slot(*start), lanes: 1 });
                    let test = self.reserve();
                    self.flatten(body);
                    self.steps.extend([Step::Advance(*counter, *step), Step::Jump(test)]);
                    self.steps[test] = Step::JumpUnlessBelow(*counter, *end, self.steps.len());
                }
                Stmt::While { head, condition, body } => {
                    let top = self.steps.len();
                    self.flatten(head);
                    let test = self.reserve();
                    self.flatten(body);
                    if self.steps[top..].iter().any(Step::sees_other_threads) {
                        self.steps.push(Step::Yield);
                    }
                    self.steps.push(Step::Jump(top));
                    self.steps[test] = Step::JumpUnless(*condition, self.steps.len());
                }
                Stmt::Barrier => self.steps.push(Step::Barrier),
                Stmt::WarpBarrier => self.steps.push(Step::WarpBarrier),
                Stmt::Matrix(step) => self.steps.push(Step::Matrix(step)),
                Stmt::Amx(product) => self.steps.push(Step::Amx(product)),
                Stmt::Fence | Stmt::Prefetch(_) | Stmt::Strip(_) => {}
            }
        }
    }

    /// Makes room for a jump whose destination is not known yet.
    fn reserve(&mut self) -> usize {
        self.steps.push(Step::Jump(0));
        self.steps.len() - 1
    }

    fn define(&self, reg: Reg, inst: &'a Inst) -> Step<'a> {
        let (to, lanes) = (self.slot(reg), self.program.ty(reg).lanes as usize);
        match inst {
            Inst::Constant(value) => Step::Fill { to, bits: value.bits(), lanes },
            Inst::Get(var) => Step::Copy { to, from: self.var_slot(*var), lanes },
            Inst::Extract(a, lane) => Step::Copy { to, from: self.slot(*a) + *lane as usize, lanes },
            Inst::Map(op, operands) => match quick(*op, self.program.ty(operands[0]).dtype) {
                Some(op) => Step::Quick { to, a: self.slot(operands[0]), b: self.slot(operands[1]), lanes, op },
                None => Step::Let(reg, inst),
            },
            _ => Step::Let(reg, inst),
        }
    }
}

impl Step<'_> {
    fn sees_other_threads(&self) -> bool {
        matches!(self, Self::Let(_, Inst::LoadFresh(_) | Inst::Atomic { .. } | Inst::CompareExchange { .. }))
    }
}

fn quick(op: ScalarOp, dtype: DType) -> Option<fn(u64, u64) -> u64> {
    use DType::{F32, I32, U32};
    Some(match (op, dtype) {
        (ScalarOp::Add, I32 | U32) => |a, b| (a + b) as u32 as u64,
        (ScalarOp::Mul, I32 | U32) => |a, b| (a * b) as u32 as u64,
        (ScalarOp::Compare(Comparison::Lt), I32) => |a, b| ((a as i32) < b as i32) as u64,
        (ScalarOp::Add, F32) => |a, b| (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits() as u64,
        (ScalarOp::Mul, F32) => |a, b| (f32::from_bits(a as u32) * f32::from_bits(b as u32)).to_bits() as u64,
        _ => return None,
    })
}
