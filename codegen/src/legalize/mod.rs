//! Rewrites an LIR program into the few operations that a machine has, so that emitters have nothing to decide.
//!
//! A legal program has only `Bool`, integers of whole bytes, `F32` and `F64`, except that a 16-bit float may stand
//! between a native `Convert` and a `Bitcast`. `Bool` is never in memory, and only plain loads and stores have masks.
//! Its operations are
//!
//! - on floats: `Add`, `Sub`, `Mul`, `Neg`, `Abs`, `Floor`, `Ceil`, `RoundEven`, and what [`Native`] lists;
//! - on integers: `Add`, `Sub`, `Mul`, `MulHigh`, `Min`, `Max`, `And`, `Or`, `Xor`, `Popcount`, `LeadingZeros`, and
//!   `Div`, `Rem` and shifts of operands for which C defines them;
//! - `Compare`, `Select`, `Bitcast`, and `Convert` of values that fit; on `Bool` only `And`, `Or`, `Xor` and `Select`.
//!
//! Except for a CPU it is also scalar, but for vectors that a thread loads, stores or adds to in one aligned access.

mod bit_fields;
mod convert;
mod dead;
mod expand;
mod float;
mod integer;
mod latches;
mod math;
mod native;
mod packed;
mod rewrite;
mod scalarize;
mod value;

use native::Native;
use xlac_ir::Execution;
use xlac_ir::lir::{Address, Inst, Program, Reg, Stmt};
use xlac_ir::scalar::ScalarOp;

use crate::machine::Machine;

pub fn legalize(program: &Program, machine: &Machine) -> Program {
    let target = machine.target();
    let mut legal = expand::expand(program, Native::of(machine));
    match target.execution {
        Execution::Cpu => {}
        Execution::Gpu { .. } => legal = scalarize::scalarize(&legal, target.vector_bytes, target.vector_atomics),
        Execution::Npu => legal = scalarize::scalarize(&legal, 1, false),
    }
    dead::remove(&mut legal);
    if matches!(machine, Machine::Nvidia { .. } | Machine::Nvrtc { .. }) {
        latches::add(&mut legal.body);
    }
    legal
}

/// What defines each register.
pub struct Definitions<'a>(Vec<Option<&'a Inst>>);

impl<'a> Definitions<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut table = vec![None; program.regs.len()];
        for stmt in &program.body {
            stmt.walk(&mut |stmt| {
                if let Stmt::Let(reg, inst) = stmt {
                    table[reg.index()] = Some(inst);
                }
            });
        }
        Self(table)
    }

    pub fn get(&self, reg: Reg) -> Option<&'a Inst> {
        self.0[reg.index()]
    }

    /// An offset as a register and a small constant, which instructions add for free. As the offset is in bounds,
    /// the sum is the same whether it is taken before or after the register is widened.
    pub fn displaced(&self, address: &Address) -> (Reg, i64) {
        let (mut base, mut displacement) = (address.offset, 0);
        while let Some(Inst::Map(ScalarOp::Add, operands)) = self.get(base)
            && let Some(Inst::Constant(constant)) = self.get(operands[1])
            && (0..1 << 24).contains(&(constant.to_int() + i128::from(displacement)))
        {
            (base, displacement) = (operands[0], displacement + constant.to_int() as i64);
        }
        (base, displacement)
    }
}
