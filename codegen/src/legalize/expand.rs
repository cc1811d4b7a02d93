//! Replaces each instruction by legal ones.

use std::cell::RefCell;

use smallvec::SmallVec;
use xlac_ir::DType::{self, BF16, Bool, F32, U8, U32, U64};
use xlac_ir::Specials;
use xlac_ir::lir::{Address, Builder, Inst, Intrinsic, Program, Reg, Type, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::bit_fields::BitField;
use super::convert::{self, convert, sign_extend, storage, widen};
use super::native::Native;
use super::packed::Packer;
use super::rewrite::{Rewrite, builder_like};
use super::value::{Context, Value};
use super::{Definitions, float, integer};

pub fn expand(old: &Program, native: Native) -> Program {
    let mut builder = builder_like(old);
    builder.program.vars = old.vars.iter().map(|&ty| held(ty)).collect();
    let context = Context { builder: RefCell::new(builder), native };
    let mut pass = Expand { old, definitions: Definitions::new(old), context, regs: vec![Reg(0); old.regs.len()] };
    pass.statements(&old.body);
    pass.context.builder.into_inner().finish()
}

fn held(ty: Type) -> Type {
    ty.with_dtype(storage(ty.dtype))
}

struct Expand<'a> {
    old: &'a Program,
    definitions: Definitions<'a>,
    context: Context,
    regs: Vec<Reg>,
}

impl Expand<'_> {
    fn value(&self, reg: Reg) -> Value<'_> {
        Value { context: &self.context, reg }
    }

    fn inst(&self, inst: Inst, ty: Type) -> Value<'_> {
        self.value(self.context.builder.borrow_mut().inst(inst, ty))
    }

    /// Turns the mask of an atomic or fresh access into a branch.
    fn access(&self, mut inst: Inst, ty: Type) -> Value<'_> {
        let mask = match &mut inst {
            Inst::LoadFresh(address) | Inst::Atomic { address, .. } | Inst::CompareExchange { address, .. } => {
                address.mask.take()
            }
            _ => None,
        };
        let Some(mask) = mask.map(|mask| self.value(mask)) else { return self.inst(inst, ty) };
        mask.rarely([mask.constant(Scalar::zero(ty.dtype))], || [self.inst(inst, ty)])[0]
    }

    fn float_atomic<'a>(&'a self, op: Option<ScalarOp>, address: Address, value: Value<'a>) -> Value<'a> {
        let (dtype, word) = (value.dtype(), value.bits().ty());
        if op.is_none() {
            return self.access(Inst::Atomic { op, address, value: value.bits().reg }, word).bitcast(dtype);
        }
        if self.context.native.float_atomics {
            return self.access(Inst::Atomic { op, address, value: value.reg }, value.ty());
        }
        let seen = self.access(Inst::LoadFresh(address), word);
        let attempt = |[seen, _]: [Value<'a>; 2]| {
            let new = (seen.bitcast(dtype) + value).bits().reg;
            [self.access(Inst::CompareExchange { address, expected: seen.reg, new }, word), seen]
        };
        Value::iterate([seen, !seen], |[seen, expected]| seen.ne(expected), attempt)[0].bitcast(dtype)
    }

    /// A cheaper way to convert `old` to `F32` than from its own bits, if what it is made from shows one.
    fn widened(&self, old: Reg) -> Option<Value<'_>> {
        let (native, ty, new) = (&self.context.native, self.old.ty(old), |old: Reg| self.value(self.regs[old.index()]));
        match self.definitions.get(old) {
            // Rounded as the upper half of a pair, it is its own `F32`.
            Some(Inst::Map(ScalarOp::Convert, wide))
                if ty.dtype == BF16 && native.pair.contains(&BF16) && self.old.ty(wide[0]).dtype == F32 =>
            {
                let halves = [new(wide[0]).like(0.0).reg, new(wide[0]).reg][..].into();
                Some(self.inst(Inst::Intrinsic(Intrinsic::Pair(BF16), halves), ty.with_dtype(U32)).bitcast(F32))
            }
            Some(Inst::Pack(parts)) if ty.dtype.is_integer() => {
                let parts =
                    parts.iter().map(|&part| Some(self.converted_field(part, 0)?.reg)).collect::<Option<_>>()?;
                Some(self.inst(Inst::Pack(parts), ty.with_dtype(F32)))
            }
            _ => self.converted_field(old, 0),
        }
    }

    fn converted_field(&self, old: Reg, zero: u8) -> Option<Value<'_>> {
        let dtype = self.old.ty(old).dtype;
        let applies = self.context.native.slow_conversions && dtype.is_integer() && dtype.bits() <= 32;
        let field = applies.then(|| BitField::of(self.old, &self.definitions, old)).filter(BitField::is_short)?;
        Some(field.to_float(self.value(self.regs[field.word.index()]), zero))
    }

    /// The difference of two `F32`s, if they are a converted bit field and a small whole number.
    fn less_zero_point(&self, operands: &[Reg]) -> Option<Value<'_>> {
        let (Inst::Map(ScalarOp::Convert, field), Inst::Constant(zero)) =
            (self.definitions.get(operands[0])?, self.definitions.get(operands[1])?)
        else {
            return None;
        };
        let whole = zero.to_f64() as u8;
        self.converted_field(field[0], whole).filter(|_| f64::from(whole) == zero.to_f64())
    }

    fn translate(&self, inst: &Inst, ty: Type) -> Value<'_> {
        let new = inst.renamed(|reg| self.regs[reg.index()]);
        let in_range = u64::MAX >> (64 - ty.dtype.bits());
        match new {
            Inst::Constant(value) => self.inst(Inst::Constant(convert::constant(value)), held(ty)),
            Inst::Map(ScalarOp::Convert, _)
                if ty.dtype == F32
                    && let Some(wide) = self.widened(inst.operands()[0]) =>
            {
                wide
            }
            Inst::Map(ScalarOp::Sub, _)
                if ty.dtype == F32
                    && let Some(less) = self.less_zero_point(&inst.operands()) =>
            {
                less
            }
            Inst::Map(op, operands) => {
                let operands: SmallVec<[_; 3]> = operands.iter().map(|&reg| self.value(reg)).collect();
                map(op, &operands, self.old.ty(inst.operands()[0]).dtype, ty.dtype)
            }
            Inst::Load(_) | Inst::LoadFresh(_) if ty.dtype == Bool => self.access(new, ty.with_dtype(U8)).ne(0),
            Inst::Load(_) | Inst::LoadFresh(_) | Inst::Ramp if ty.dtype.bits() < 8 => {
                self.access(new, held(ty)) & in_range
            }
            Inst::Atomic { op, address, value } if ty.dtype.is_float() => {
                self.float_atomic(op, address, self.value(value))
            }
            Inst::Intrinsic(Intrinsic::Pair(half), _) if self.context.native.packed.contains(&half) => {
                let (halves, new) = (inst.operands(), &|old: Reg| self.value(self.regs[old.index()]));
                Packer { old: self.old, definitions: &self.definitions, new, half }.pair([halves[0], halves[1]])
            }
            Inst::Intrinsic(Intrinsic::Pair(half), halves) if !self.context.native.pair.contains(&half) => {
                let [low, high] = [0, 1].map(|at| convert(self.value(halves[at]), F32, half).to(U32));
                high << 16 | low
            }
            Inst::Shuffle(how, value, source) => {
                let shuffle = |word: Value| self.inst(Inst::Shuffle(how, word.reg, source), word.ty());
                let value = self.value(value);
                match value.dtype().bits() {
                    1 => shuffle(convert(value, Bool, U32)).ne(0),
                    64 => {
                        let [low, high] = [value.bits(), value.bits() >> 32].map(|half| shuffle(half.to(U32)).to(U64));
                        (high << 32 | low).bitcast(ty.dtype)
                    }
                    32 => shuffle(value.bits()).bitcast(ty.dtype),
                    _ => shuffle(value.to(U32)).to(value.dtype()),
                }
            }
            _ => self.access(new, held(ty)),
        }
    }
}

impl Rewrite for Expand<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.context.builder.get_mut()
    }

    fn define(&mut self, old: Reg, inst: &Inst) {
        self.regs[old.index()] = self.translate(inst, self.old.ty(old)).reg;
    }

    fn set(&mut self, var: Var, old: Reg) {
        self.context.builder.get_mut().set(var, self.regs[old.index()]);
    }

    fn store(&mut self, address: &Address, old: Reg) {
        let value = self.value(self.regs[old.index()]);
        let value = if value.dtype() == Bool { widen(value, Bool) } else { value }.reg;
        self.context.builder.get_mut().store(address.renamed(|reg| self.regs[reg.index()]), value);
    }

    fn scalar(&mut self, old: Reg) -> &mut Reg {
        &mut self.regs[old.index()]
    }
}

/// `op` on held values, of which the first is a `from`, giving a held `to`.
fn map<'a>(op: ScalarOp, operands: &[Value<'a>], from: DType, to: DType) -> Value<'a> {
    use ScalarOp::*;
    let (x, y, width) = (operands[0], operands[operands.len().min(2) - 1], from.bits());
    let (format, is_narrow) = (from.float_format(), from == Bool || from != storage(from));
    let specials = format.map(|format| format.specials);
    let has_sign_bit = matches!(specials, Some(Specials::Ieee | Specials::NanAllOnes | Specials::Finite));
    let finish = |result: Value<'a>| convert(result, result.dtype(), to);
    match (op, format) {
        (Select, _) => x.select(y, operands[2]),
        (Bitcast, _) => x.bitcast(storage(to)),
        (Convert, _) => convert(x, from, to),
        (ReducePrecision { exponent_bits, mantissa_bits }, Some(format)) if format.specials == Specials::Ieee => {
            float::reduce_precision(x.bits(), format, exponent_bits.into(), mantissa_bits.into()).bitcast(x.dtype())
        }
        (ReducePrecision { .. }, _) => finish(map(op, &[widen(x, from)], F32, F32)),
        (_, Some(_)) if !is_narrow => float::apply(op, operands),
        (_, None) if !is_narrow => integer::apply(op, operands),
        (Neg, _) if has_sign_bit => x ^ 1u64 << (width - 1),
        (Abs, _) if has_sign_bit => x & ((1u64 << (width - 1)) - 1),
        (CompareTotal(how), _) if has_sign_bit => float::compare_total(how, x, y, width),
        (And | Or | Xor, _) => x.binary(op, y),
        (Not, _) => x ^ ((1u64 << width) - 1),
        (Add | Max, _) if from == Bool => x | y,
        (Mul | Min, _) if from == Bool => x & y,
        (_, Some(_)) => finish(float::apply(op, &widen_all(operands, from))),
        (Popcount | LeadingZeros | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, _) => {
            let [x, y] = [x, y].map(|bits| if from == Bool { widen(bits, Bool) } else { bits });
            finish(match op {
                LeadingZeros => x.unary(op) - (8 - width),
                ShiftRightArithmetic => integer::apply(op, &[sign_extend(x, width), y.signed()]),
                _ => integer::apply(op, &[x, y]),
            })
        }
        (MulHigh, _) => finish((widen(x, from) * widen(y, from)) >> width),
        _ => finish(integer::apply(op, &widen_all(operands, from))),
    }
}

fn widen_all<'a>(operands: &[Value<'a>], from: DType) -> SmallVec<[Value<'a>; 3]> {
    operands.iter().map(|&operand| widen(operand, from)).collect()
}
