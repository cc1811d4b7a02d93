//! Types, constants, arithmetic and the rearrangement of lanes.

use inkwell::intrinsics::Intrinsic;
use inkwell::types::{BasicTypeEnum, VectorType};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, InstructionOpcode as Opcode, InstructionValue};
use inkwell::{FloatPredicate, IntPredicate};
use xlac_ir::DType;
use xlac_ir::lir::{Inst, Reg, Type};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::emitter::{Built, Emitter, Value};
use super::failure;

enum Spelling {
    Instruction(Opcode),
    Call(&'static str),
}

fn spelling(op: ScalarOp, dtype: DType) -> Option<Spelling> {
    use ScalarOp::*;
    use Spelling::{Call, Instruction};
    let class = if dtype.is_float() { 0 } else { 2 - usize::from(dtype.is_signed()) };
    // In threes: for floats, signed integers and unsigned integers.
    Some(match op {
        Add => Instruction([Opcode::FAdd, Opcode::Add, Opcode::Add][class]),
        Sub => Instruction([Opcode::FSub, Opcode::Sub, Opcode::Sub][class]),
        Mul => Instruction([Opcode::FMul, Opcode::Mul, Opcode::Mul][class]),
        Div => Instruction([Opcode::FDiv, Opcode::SDiv, Opcode::UDiv][class]),
        Rem => Instruction([Opcode::FRem, Opcode::SRem, Opcode::URem][class]),
        Max => Call(["llvm.maximum", "llvm.smax", "llvm.umax"][class]),
        Min => Call(["llvm.minimum", "llvm.smin", "llvm.umin"][class]),
        And => Instruction(Opcode::And),
        Or => Instruction(Opcode::Or),
        Xor => Instruction(Opcode::Xor),
        ShiftLeft => Instruction(Opcode::Shl),
        ShiftRightLogical => Instruction(Opcode::LShr),
        ShiftRightArithmetic => Instruction(Opcode::AShr),
        Abs => Call("llvm.fabs"),
        Floor => Call("llvm.floor"),
        Ceil => Call("llvm.ceil"),
        RoundEven => Call("llvm.roundeven"),
        Sqrt => Call("llvm.sqrt"),
        Fma => Call("llvm.fma"),
        Popcount => Call("llvm.ctpop"),
        _ => return None,
    })
}

fn predicates(how: Comparison) -> (FloatPredicate, IntPredicate, IntPredicate) {
    use {FloatPredicate as F, IntPredicate as I};
    match how {
        Comparison::Eq => (F::OEQ, I::EQ, I::EQ),
        Comparison::Ne => (F::UNE, I::NE, I::NE),
        Comparison::Lt => (F::OLT, I::SLT, I::ULT),
        Comparison::Le => (F::OLE, I::SLE, I::ULE),
        Comparison::Gt => (F::OGT, I::SGT, I::UGT),
        Comparison::Ge => (F::OGE, I::SGE, I::UGE),
    }
}

fn conversion(from: DType, to: DType) -> Opcode {
    match (from.is_float(), to.is_float()) {
        (true, true) if to.bits() < from.bits() => Opcode::FPTrunc,
        (true, true) => Opcode::FPExt,
        (true, false) if to.is_signed() => Opcode::FPToSI,
        (true, false) => Opcode::FPToUI,
        (false, true) if from.is_signed() => Opcode::SIToFP,
        (false, true) => Opcode::UIToFP,
        _ if to.bits() == from.bits() => Opcode::BitCast,
        _ if to.bits() < from.bits() => Opcode::Trunc,
        _ if from.is_signed() => Opcode::SExt,
        _ => Opcode::ZExt,
    }
}

impl<'c> Emitter<'_, 'c> {
    pub fn ty(&self, ty: Type) -> BasicTypeEnum<'c> {
        let context = self.context;
        let element = match ty.dtype {
            DType::F64 => context.f64_type().into(),
            DType::F32 => context.f32_type().into(),
            DType::F16 => context.f16_type().into(),
            DType::BF16 => context.bf16_type().into(),
            integer => self.integer(integer.bits()),
        };
        vector(element, ty.lanes)
    }

    fn integer(&self, bits: u32) -> BasicTypeEnum<'c> {
        let context = self.context;
        let types =
            [context.i8_type(), context.i16_type(), context.i32_type(), context.i64_type(), context.i128_type()];
        if bits == 1 { context.bool_type() } else { types[bits.ilog2() as usize - 3] }.into()
    }

    pub fn int(&self, dtype: DType, value: i64) -> Value<'c> {
        let bits = Scalar::from_int(dtype, value.into()).bits();
        self.integer(dtype.bits()).into_int_type().const_int(bits, false).into()
    }

    pub fn bitcast(&self, value: Value<'c>, ty: Type) -> Built<Value<'c>> {
        Ok(self.builder.build_bit_cast(value, self.ty(ty), "")?)
    }

    /// Calls one of LLVM's intrinsics. Gives nothing if that has no result.
    pub fn invoke(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        operands: &[Value<'c>],
    ) -> Built<Option<Value<'c>>> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        let function = function.ok_or_else(|| failure(format!("no intrinsic {name}")))?;
        let operands: Vec<BasicMetadataValueEnum> = operands.iter().map(|&operand| operand.into()).collect();
        Ok(self.builder.build_call(function, &operands, "")?.try_as_basic_value().basic())
    }

    pub fn call(&self, name: &str, overloads: &[BasicTypeEnum<'c>], operands: &[Value<'c>]) -> Built<Value<'c>> {
        self.invoke(name, overloads, operands)?.ok_or_else(|| failure(format!("{name} has no result")))
    }

    pub fn load(&self, pointer: Value<'c>, ty: Type, alignment: i64) -> Built<(Value<'c>, InstructionValue<'c>)> {
        let value = self.builder.build_load(self.ty(ty), pointer.into_pointer_value(), "")?;
        let load = value.as_instruction_value().expect("a load is never folded");
        load.set_alignment(alignment as u32).map_err(failure)?;
        Ok((value, load))
    }

    pub fn store(&self, pointer: Value<'c>, value: Value<'c>, alignment: i64) -> Built<InstructionValue<'c>> {
        let store = self.builder.build_store(pointer.into_pointer_value(), value)?;
        store.set_alignment(alignment as u32).map_err(failure)?;
        Ok(store)
    }

    pub fn prefetch(&self, pointer: Value<'c>) -> Built<()> {
        let [for_reading, into_every_cache, as_data] = [0, 3, 1].map(|flag| self.int(DType::I32, flag));
        self.invoke("llvm.prefetch", &[pointer.get_type()], &[pointer, for_reading, into_every_cache, as_data])
            .map(drop)
    }

    /// A scalar is its own only lane.
    pub fn extract(&self, value: Value<'c>, lane: u32) -> Built<Value<'c>> {
        let Value::VectorValue(vector) = value else { return Ok(value) };
        Ok(self.builder.build_extract_element(vector, self.int(DType::I32, lane.into()).into_int_value(), "")?)
    }

    pub fn pack(&self, parts: &[Value<'c>]) -> Built<Value<'c>> {
        let BasicTypeEnum::VectorType(ty) = vector(parts[0].get_type(), parts.len() as u32) else {
            return Ok(parts[0]);
        };
        let insert = |packed, (lane, &part)| {
            self.builder.build_insert_element(packed, part, self.int(DType::I32, lane).into_int_value(), "")
        };
        Ok((0..).zip(parts).try_fold(ty.get_poison(), insert)?.into())
    }

    pub fn splat(&self, value: Value<'c>, lanes: u32) -> Built<Value<'c>> {
        let BasicTypeEnum::VectorType(ty) = vector(value.get_type(), lanes) else { return Ok(value) };
        let first =
            self.builder.build_insert_element(ty.get_poison(), value, self.context.i32_type().const_zero(), "")?;
        self.permute(first.into(), ty.get_poison().into(), (0..lanes).map(|_| 0))
    }

    pub fn permute(&self, a: Value<'c>, b: Value<'c>, picks: impl Iterator<Item = u32>) -> Built<Value<'c>> {
        let picks: Vec<_> = picks.collect();
        let lanes = if let Value::VectorValue(a) = a { a.get_type().get_size() } else { 1 };
        if lanes == 1 || picks.len() == 1 {
            let parts = picks.iter().map(|&pick| self.extract(if pick < lanes { a } else { b }, pick % lanes));
            return self.pack(&parts.collect::<Built<Vec<_>>>()?);
        }
        let mask =
            VectorType::const_vector(&picks.iter().map(|&pick| self.int(DType::I32, pick.into())).collect::<Vec<_>>());
        Ok(self.builder.build_shuffle_vector(a.into_vector_value(), b.into_vector_value(), mask, "")?.into())
    }

    /// Builds an instruction if it is the same on all machines.
    pub(super) fn portable(&self, inst: &Inst, ty: Type) -> Option<Built<Value<'c>>> {
        Some(match inst {
            Inst::Constant(value) => {
                let bits = self.integer(ty.dtype.bits()).into_int_type().const_int(value.bits(), false);
                let element = self.bitcast(bits.into(), Type::scalar(ty.dtype));
                element.and_then(|element| self.splat(element, ty.lanes))
            }
            Inst::Map(op, operands) => self.map(*op, operands, ty),
            Inst::Ramp => self.pack(&(0..ty.lanes).map(|lane| self.int(ty.dtype, lane.into())).collect::<Vec<_>>()),
            Inst::Splat(a) => self.splat(self.get(*a), ty.lanes),
            Inst::Extract(a, lane) => self.extract(self.get(*a), *lane),
            Inst::Pack(parts) => self.pack(&parts.iter().map(|&part| self.get(part)).collect::<Vec<_>>()),
            Inst::Permute(a, b, picks) => self.permute(self.get(*a), self.get(*b), picks.iter().copied()),
            Inst::Any(a) if self.program.ty(*a).lanes == 1 => Ok(self.get(*a)),
            Inst::Any(a) => self.call("llvm.vector.reduce.or", &[self.get(*a).get_type()], &[self.get(*a)]),
            _ => return None,
        })
    }

    fn map(&self, op: ScalarOp, operands: &[Reg], ty: Type) -> Built<Value<'c>> {
        let (builder, from) = (&self.builder, self.program.ty(operands[0]).dtype);
        let values: Vec<_> = operands.iter().map(|&reg| self.get(reg)).collect();
        let (a, b) = (values[0], values[values.len().min(2) - 1]);
        Ok(match (op, a) {
            (ScalarOp::Convert, _) => builder.build_cast(conversion(from, ty.dtype), a, self.ty(ty), "")?,
            (ScalarOp::Bitcast, _) => self.bitcast(a, ty)?,
            (ScalarOp::Compare(how), _) => self.compare(how, from, a, b)?,
            (ScalarOp::Select, Value::VectorValue(flags)) => builder.build_select(flags, b, values[2], "")?,
            (ScalarOp::Select, _) => builder.build_select(a.into_int_value(), b, values[2], "")?,
            (ScalarOp::Neg, Value::VectorValue(a)) => builder.build_float_neg(a, "")?.into(),
            (ScalarOp::Neg, _) => builder.build_float_neg(a.into_float_value(), "")?.into(),
            (ScalarOp::LeadingZeros, _) => self.call("llvm.ctlz", &[a.get_type()], &[a, self.int(DType::Bool, 0)])?,
            (ScalarOp::MulHigh, _) => self.high_product(a, b, ty)?,
            _ => match spelling(op, from).ok_or_else(|| failure(format!("{op} of {from} is not legal")))? {
                Spelling::Instruction(opcode) => builder.build_binop(opcode, a, b, "")?,
                Spelling::Call(name) => self.call(name, &[a.get_type()], &values)?,
            },
        })
    }

    fn compare(&self, how: Comparison, dtype: DType, a: Value<'c>, b: Value<'c>) -> Built<Value<'c>> {
        let (builder, (float, signed, unsigned)) = (&self.builder, predicates(how));
        let integer = if dtype.is_signed() { signed } else { unsigned };
        Ok(match a {
            Value::IntValue(a) => builder.build_int_compare(integer, a, b.into_int_value(), "")?.into(),
            Value::FloatValue(a) => builder.build_float_compare(float, a, b.into_float_value(), "")?.into(),
            _ if dtype.is_float() => {
                builder.build_float_compare(float, a.into_vector_value(), b.into_vector_value(), "")?.into()
            }
            _ => builder.build_int_compare(integer, a.into_vector_value(), b.into_vector_value(), "")?.into(),
        })
    }

    fn high_product(&self, a: Value<'c>, b: Value<'c>, ty: Type) -> Built<Value<'c>> {
        let (builder, bits) = (&self.builder, ty.dtype.bits());
        let (wide, extend) = (self.integer(2 * bits), if ty.dtype.is_signed() { Opcode::SExt } else { Opcode::ZExt });
        let widened = |value| builder.build_cast(extend, value, vector(wide, ty.lanes), "");
        let product = builder.build_binop(Opcode::Mul, widened(a)?, widened(b)?, "")?;
        let half = self.splat(wide.into_int_type().const_int(bits.into(), false).into(), ty.lanes)?;
        Ok(builder.build_cast(Opcode::Trunc, builder.build_binop(Opcode::LShr, product, half, "")?, self.ty(ty), "")?)
    }
}

fn vector(element: BasicTypeEnum, lanes: u32) -> BasicTypeEnum {
    match element {
        _ if lanes == 1 => element,
        BasicTypeEnum::FloatType(float) => float.vec_type(lanes).into(),
        _ => element.into_int_type().vec_type(lanes).into(),
    }
}
