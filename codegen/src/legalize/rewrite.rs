//! The part of a pass that copies control flow.

use xlac_ir::lir::{Address, Block, Builder, Inst, Program, Reg, Stmt, Var};

pub trait Rewrite {
    fn builder(&mut self) -> &mut Builder;
    fn define(&mut self, old: Reg, inst: &Inst);
    fn set(&mut self, var: Var, old: Reg);
    fn store(&mut self, address: &Address, old: Reg);
    /// The register that stands for an old scalar.
    fn scalar(&mut self, old: Reg) -> &mut Reg;

    /// The same for an old scalar variable.
    fn variable(&self, old: Var) -> Var {
        old
    }

    fn statements(&mut self, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Let(reg, inst) => self.define(*reg, inst),
                Stmt::Set(var, value) => self.set(*var, *value),
                Stmt::Store(address, value) => self.store(address, *value),
                Stmt::Prefetch(address) => {
                    let offset = *self.scalar(address.offset);
                    self.builder().stmt(Stmt::Prefetch(Address { offset, ..*address }));
                }
                Stmt::If { condition, then, otherwise } => {
                    let condition = *self.scalar(*condition);
                    let (then, otherwise) = (self.nested(then, false), self.nested(otherwise, false));
                    self.builder().stmt(Stmt::If { condition, then, otherwise });
                }
                Stmt::For { counter: old, start, end, step, body } => {
                    let (start, end) = (*self.scalar(*start), *self.scalar(*end));
                    let ty = self.builder().ty(start);
                    self.builder().open(true);
                    let counter = self.builder().new_reg(ty);
                    *self.scalar(*old) = counter;
                    self.statements(body);
                    let body = self.builder().close();
                    self.builder().stmt(Stmt::For { counter, start, end, step: *step, body });
                }
                Stmt::While { head, condition, body } => {
                    self.builder().open(true);
                    self.statements(head);
                    let (condition, body) = (*self.scalar(*condition), self.nested(body, true));
                    let head = self.builder().close();
                    self.builder().stmt(Stmt::While { head, condition, body });
                }
                Stmt::Matrix(step) => {
                    let step = step.renamed(|reg| reg, |var| self.variable(var));
                    let step = step.renamed(|reg| *self.scalar(reg), |var| var);
                    self.builder().stmt(Stmt::Matrix(step));
                }
                Stmt::Amx(product) => {
                    let product = product.renamed(|reg| *self.scalar(reg));
                    self.builder().stmt(Stmt::Amx(product));
                }
                Stmt::Strip(call) => {
                    let mut call = call.clone();
                    call.registers_mut().into_iter().for_each(|reg| *reg = *self.scalar(*reg));
                    self.builder().stmt(Stmt::Strip(call));
                }
                Stmt::Barrier | Stmt::WarpBarrier | Stmt::Fence => self.builder().stmt(stmt.clone()),
            }
        }
    }

    fn nested(&mut self, block: &Block, is_loop: bool) -> Block {
        self.builder().open(is_loop);
        self.statements(block);
        self.builder().close()
    }
}

/// A builder of a program that is launched as `old` is.
pub fn builder_like(old: &Program) -> Builder {
    let mut builder = Builder::new(String::new(), Vec::new(), 0, 0);
    builder.program = Program {
        name: old.name.clone(),
        arguments: old.arguments.clone(),
        shared: old.shared.clone(),
        tensor_maps: old.tensor_maps.clone(),
        regs: Vec::new(),
        vars: Vec::new(),
        body: Block::new(),
        ..*old
    };
    builder
}
