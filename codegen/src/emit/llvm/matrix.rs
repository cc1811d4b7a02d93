//! The statements for matrix units, as inline PTX.

use xlac_ir::DType::{F32, U32};
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Memory, Type, Var};

use super::emitter::{Built, Emitter, Value};
use super::nvptx::{Effect, inline_updating};
use crate::emit::ptx::matrix::{Assembly, Operand, assembly};

/// Gives the variables that the statement changes, with their new values.
pub fn build<'c>(e: &Emitter<'_, 'c>, statement: &Matrix, sm: u32) -> Built<Vec<(Var, Value<'c>)>> {
    let Assembly { text, variables, operands } = assembly(statement, sm, e.program.threads);
    let word = e.ty(Type::scalar(U32)).into_int_type();
    let operand = |operand: &Operand| {
        Ok(match operand {
            Operand::Word(reg) => e.get(*reg),
            Operand::Flag(reg) => e.builder.build_int_z_extend(e.get(*reg).into_int_value(), word, "")?.into(),
            Operand::Pointer(address, dtype) if matches!(address.memory, Memory::Shared(_)) => {
                e.builder.build_ptr_to_int(e.pointer(address, *dtype).into_pointer_value(), word, "")?.into()
            }
            Operand::Pointer(address, dtype) => e.pointer(address, *dtype),
        })
    };
    let operands: Vec<Value> = operands.iter().map(operand).collect::<Built<_>>()?;
    let read = variables.iter().enumerate().filter(|(_, (_, is_read))| *is_read);
    let updated: Vec<_> = read.map(|(number, (var, _))| (number, e.variable(*var))).collect();
    let results = inline_updating(e, &text, &vec![F32; variables.len()], &operands, &updated, Effect::Memory)?;
    Ok(variables.into_iter().map(|(var, _)| var).zip(results).collect())
}
