//! Vectors of `Bool` on CPUs without mask registers.
//!
//! LLVM packs such a vector into narrow lanes wherever it combines two or carries one to another basic block, and
//! unpacks it for every use. So each is kept as words of all ones or zeros, which is what the instructions take.

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use xlac_ir::DType;
use xlac_ir::lir::{Inst, Reg, Type};
use xlac_ir::scalar::ScalarOp;

use super::emitter::{Built, Emitter, Mask, Value};

impl<'c> Emitter<'_, 'c> {
    /// The words of the `flags` that `inst` gave.
    pub(super) fn widen_mask(&self, inst: &Inst, flags: Value<'c>, lanes: u32) -> Built<Mask<'c>> {
        let builder = &self.builder;
        let extend = |flags, dtype, lanes| builder.build_cast(Opcode::SExt, flags, self.ty(Type { dtype, lanes }), "");
        let words_of = |reg: Reg| self.masks[reg.index()].map(|mask| mask.words);
        let (words, home) = match inst {
            Inst::Splat(flag) => (self.splat(extend(self.get(*flag), DType::I32, 1)?, lanes)?, None),
            Inst::Map(op @ (ScalarOp::And | ScalarOp::Or | ScalarOp::Xor), operands)
                if let (Some(a), Some(b)) = (words_of(operands[0]), words_of(operands[1])) =>
            {
                let b = builder.build_int_cast_sign_flag(b, a.get_type(), true, "")?;
                let words = match op {
                    ScalarOp::And => builder.build_and(a, b, "")?,
                    ScalarOp::Or => builder.build_or(a, b, "")?,
                    _ => builder.build_xor(a, b, "")?,
                };
                (words.into(), None)
            }
            Inst::Map(ScalarOp::Select, operands)
                if let (Some(a), Some(b)) = (words_of(operands[1]), words_of(operands[2])) =>
            {
                let b = builder.build_int_cast_sign_flag(b, a.get_type(), true, "")?;
                (builder.build_select(self.get(operands[0]).into_vector_value(), a, b, "")?, None)
            }
            _ => {
                let compared =
                    inst.operands().first().and_then(|&reg| DType::signed(self.program.ty(reg).dtype.bits()));
                (extend(flags, compared.unwrap_or(DType::I32), lanes)?, builder.get_insert_block())
            }
        };
        Ok(Mask { words: words.into_vector_value(), home })
    }

    /// The flags of a mask, if they have to be derived from its words here.
    pub(super) fn narrow_mask(&self, reg: Reg) -> Option<Value<'c>> {
        let Mask { words, .. } =
            self.masks.get(reg.index())?.filter(|mask| mask.home != self.builder.get_insert_block())?;
        self.builder
            .build_int_compare(IntPredicate::SLT, words, words.get_type().const_zero(), "")
            .ok()
            .map(Value::from)
    }

    /// Stores the lanes that a constant mask picks, in as few plain stores as their places allow.
    pub(super) fn store_picked(&self, pointer: Value<'c>, value: Value<'c>, mask: Value<'c>, ty: Type) -> Built<()> {
        let is_picked = |lane| Ok(self.extract(mask, lane)?.into_int_value().get_zero_extended_constant() == Some(1));
        let picked: Vec<bool> = (0..ty.lanes).map(is_picked).collect::<Built<_>>()?;
        let mut first = 0;
        while first < ty.lanes {
            let run = picked[first as usize..].iter().take_while(|&&picked| picked).count() as u32;
            let count = 1 << run.max(1).ilog2();
            if run > 0 {
                let place = self.advance(self.ty(Type::scalar(ty.dtype)), pointer, self.int(DType::I64, first.into()));
                self.store(place, self.permute(value, value, first..first + count)?, ty.dtype.bytes())?;
            }
            first += count;
        }
        Ok(())
    }
}
