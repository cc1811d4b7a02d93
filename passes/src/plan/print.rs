//! A plan as text: its distinct kernels, and then its commands. This is what `--emit ir` shows.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::commas;
use xlac_ir::graph::Op;
use xlac_ir::kernel::Kernel;

use super::{Action, Command, Home, Operand, Plan, Repeat, Routine, SlotId};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut numbers = FxHashMap::default();
        for kernel in self.kernels() {
            if !numbers.contains_key(kernel) {
                writeln!(f, "k{} = {kernel}", numbers.len())?;
                numbers.insert(kernel, numbers.len());
            }
        }
        for (number, routine) in self.routines.iter().enumerate() {
            if number + 1 == self.routines.len() { writeln!(f, "main") } else { writeln!(f, "routine {number}") }?;
            Printer { routine, numbers: &numbers }.commands(f, &routine.commands, 1)?;
        }
        Ok(())
    }
}

struct Printer<'a> {
    routine: &'a Routine,
    numbers: &'a FxHashMap<&'a Arc<Kernel>, usize>,
}

impl Printer<'_> {
    fn slot(&self, slot: &SlotId) -> String {
        match self.routine.slots[slot.index()].home {
            Home::Parameter(number) => format!("arg{number}"),
            Home::Output(number) => format!("out{number}"),
            Home::Constant(_) => format!("const{}", slot.0),
            Home::Temp => format!("tmp{}", slot.0),
            Home::HostTemp => format!("host{}", slot.0),
        }
    }

    fn slots(&self, slots: &[SlotId]) -> String {
        commas(slots.iter().map(|slot| self.slot(slot)))
    }

    fn operands(&self, operands: &[Operand]) -> String {
        commas(operands.iter().map(|operand| format!("{}: {}", self.slot(&operand.slot), operand.ty)))
    }

    fn commands(&self, f: &mut fmt::Formatter<'_>, commands: &[Command], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for command in commands {
            match &command.action {
                Action::Launch { kernel, arguments } => {
                    writeln!(f, "{indent}k{}({})", self.numbers[kernel], self.slots(arguments))?
                }
                Action::Copy { from, to } => writeln!(f, "{indent}copy {} to {}", self.slot(from), self.slot(to))?,
                Action::Library { op, operands, results } => {
                    let name = if let Op::External(call) = op { format!("{:?}", call.name) } else { op.name().into() };
                    let (operands, results) = (self.operands(operands), self.operands(results));
                    writeln!(f, "{indent}library {name}{}({operands}) to {results}", op.split_epilogue().1)?;
                }
                Action::Loop { repeat, body, swaps, .. } => {
                    match repeat {
                        Repeat::Times(count) => writeln!(f, "{indent}repeat {count} times")?,
                        Repeat::While { condition, predicate } => {
                            writeln!(f, "{indent}test")?;
                            self.commands(f, condition, depth + 1)?;
                            writeln!(f, "{indent}while {}", self.slot(predicate))?;
                        }
                    }
                    self.commands(f, body, depth + 1)?;
                    swaps.iter().try_for_each(|&(current, next)| {
                        writeln!(f, "{indent}  swap {}", self.slots(&[current, next]))
                    })?;
                }
                Action::Case { index, branches } => {
                    for (number, branch) in branches.iter().enumerate() {
                        writeln!(f, "{indent}case {number} of {}", self.slot(index))?;
                        self.commands(f, branch, depth + 1)?;
                    }
                }
                Action::Call { routine, parameters, outputs } => {
                    writeln!(f, "{indent}routine {routine}({}) to {}", self.slots(parameters), self.slots(outputs))?;
                }
            }
        }
        Ok(())
    }
}
