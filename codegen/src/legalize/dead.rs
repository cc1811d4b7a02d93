//! Removes the instructions and variables that nothing depends on.

use xlac_ir::lir::{Block, Inst, Program, Stmt};

use super::Definitions;

pub fn remove(program: &mut Program) {
    let (mut pending, mut sums) = (Vec::new(), Vec::new());
    let mut assigned = vec![Vec::new(); program.vars.len()];
    for stmt in &program.body {
        stmt.walk(&mut |stmt| match stmt {
            Stmt::Let(reg, Inst::Atomic { .. } | Inst::CompareExchange { .. }) => pending.push(*reg),
            Stmt::Set(var, value) => assigned[var.index()].push(*value),
            Stmt::Store(address, value) => pending.extend(address.operands().chain([*value])),
            Stmt::Prefetch(address) => pending.push(address.offset),
            Stmt::If { condition, .. } | Stmt::While { condition, .. } => pending.push(*condition),
            Stmt::Matrix(step) => {
                let (regs, vars) = step.operands();
                pending.extend(regs);
                sums.extend(vars);
            }
            Stmt::Amx(product) => pending.extend(product.operands()),
            Stmt::Strip(call) => pending.extend(call.clone().registers_mut().into_iter().map(|reg| *reg)),
            Stmt::For { start, end, .. } => pending.extend([*start, *end]),
            _ => {}
        });
    }
    let definitions = Definitions::new(program);
    let mut live = Live { regs: vec![false; program.regs.len()], vars: vec![false; program.vars.len()] };
    for sum in sums {
        live.vars[sum.index()] = true;
        pending.append(&mut assigned[sum.index()]);
    }
    while let Some(reg) = pending.pop() {
        if std::mem::replace(&mut live.regs[reg.index()], true) {
            continue;
        }
        match definitions.get(reg) {
            Some(Inst::Get(var)) => {
                live.vars[var.index()] = true;
                pending.append(&mut assigned[var.index()]);
            }
            Some(inst) => pending.extend(inst.operands()),
            None => {}
        }
    }
    live.sweep(&mut program.body);
}

struct Live {
    regs: Vec<bool>,
    vars: Vec<bool>,
}

impl Live {
    fn sweep(&self, block: &mut Block) {
        block.retain_mut(|stmt| match stmt {
            Stmt::Let(reg, _) => self.regs[reg.index()],
            Stmt::Set(var, _) => self.vars[var.index()],
            Stmt::If { then, otherwise, .. } => {
                self.sweep(then);
                self.sweep(otherwise);
                !(then.is_empty() && otherwise.is_empty())
            }
            Stmt::For { body, .. } => {
                self.sweep(body);
                !body.is_empty()
            }
            Stmt::While { head, body, .. } => {
                self.sweep(head);
                self.sweep(body);
                true
            }
            _ => true,
        });
    }
}
