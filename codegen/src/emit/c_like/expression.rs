//! Types, literals and instructions as expressions.

use xlac_ir::lir::{Inst, Reg, Type};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, commas};

use super::Printer;

/// A 16-bit float is named as its bits.
pub fn element_name(dtype: DType) -> String {
    match dtype {
        DType::Bool => "bool".into(),
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!("{}{}", if dtype.is_signed() { 'i' } else { 'u' }, dtype.bits()),
    }
}

/// Whether an instruction is printed where it is used, without a name of its own.
pub fn is_inline(inst: &Inst) -> bool {
    matches!(inst, Inst::Constant(_) | Inst::Extract(..))
}

fn infix(op: ScalarOp) -> Option<&'static str> {
    use ScalarOp::*;
    Some(match op {
        Add => "+",
        Sub => "-",
        Mul => "*",
        Div => "/",
        Rem => "%",
        And => "&",
        Or => "|",
        Xor => "^",
        ShiftLeft => "<<",
        ShiftRightLogical | ShiftRightArithmetic => ">>",
        Compare(Comparison::Eq) => "==",
        Compare(Comparison::Ne) => "!=",
        Compare(Comparison::Lt) => "<",
        Compare(Comparison::Le) => "<=",
        Compare(Comparison::Gt) => ">",
        Compare(Comparison::Ge) => ">=",
        _ => return None,
    })
}

impl Printer<'_> {
    pub(super) fn type_name(&self, ty: Type) -> String {
        if ty.lanes == 1 { element_name(ty.dtype) } else { self.syntax.vector_type(ty) }
    }

    fn literal(&self, value: Scalar) -> String {
        let (dtype, number, syntax) = (value.dtype(), value.to_f64(), self.syntax);
        let bits = format!("{:#x}{}", value.bits(), if dtype == DType::F32 { "u" } else { syntax.wide_suffix() });
        let text = match dtype {
            DType::F32 | DType::F64 if !number.is_finite() => syntax.bit_cast(dtype, &bits),
            DType::F32 => format!("{:?}f", number as f32),
            DType::F64 => format!("{number:?}"),
            DType::Bool => value.is_true().to_string(),
            DType::I32 if value != Scalar::lowest(dtype) => value.to_int().to_string(),
            DType::U32 if value.bits() <= 0xffff => format!("{}u", value.bits()),
            DType::U32 => format!("{:#x}u", value.bits()),
            _ if value.to_int().abs() <= 0xffff => syntax.cast(dtype, &value.to_int().to_string()),
            _ => syntax.cast(dtype, &bits),
        };
        if text.starts_with('-') { format!("({text})") } else { text }
    }

    pub(super) fn operand(&self, reg: Reg) -> String {
        let ty = self.program.ty(reg);
        match self.definitions.get(reg) {
            Some(Inst::Constant(value)) if ty.lanes == 1 => self.literal(*value),
            Some(Inst::Constant(value)) => self.repeated(ty, &self.literal(*value)),
            Some(Inst::Extract(vector, lane)) => self.syntax.lane(&self.operand(*vector), *lane),
            _ => reg.to_string(),
        }
    }

    pub(super) fn list(&self, regs: &[Reg]) -> String {
        commas(regs.iter().map(|&reg| self.operand(reg)))
    }

    fn repeated(&self, ty: Type, scalar: &str) -> String {
        self.syntax.vector(ty, &commas(vec![scalar; ty.lanes as usize]))
    }

    pub(super) fn expression(&self, inst: &Inst, ty: Type) -> Option<String> {
        self.syntax.instruction(self, inst, ty).or_else(|| match inst {
            Inst::Map(op, operands) => Some(self.map(*op, operands, ty.dtype)),
            Inst::Get(var) => Some(var.to_string()),
            Inst::Splat(a) => Some(self.repeated(ty, &self.operand(*a))),
            Inst::Pack(parts) => Some(self.syntax.vector(ty, &self.list(parts))),
            _ => None,
        })
    }

    fn map(&self, op: ScalarOp, operands: &[Reg], result: DType) -> String {
        use ScalarOp::*;
        let (from, syntax) = (self.program.ty(operands[0]).dtype, self.syntax);
        let texts: Vec<_> = operands.iter().map(|&reg| self.operand(reg)).collect();
        let (a, b, list) = (&texts[0], &texts[texts.len().min(2) - 1], commas(&texts));
        let (is_half, bits) = (|dtype: DType| dtype.is_float() && dtype.bits() == 16, from.bits());
        let a_as = |integer: Option<DType>| syntax.cast(integer.expect("legal integers are whole bytes"), a);
        let math = |name: &str| format!("{}({list})", syntax.math(name, from));
        match (op, infix(op)) {
            // Signed arithmetic must not overflow, and C does that of narrow types in a signed one.
            (Add | Sub | Mul | ShiftLeft, Some(sign)) if from.is_signed() || bits < 32 => {
                format!("{} {sign} {b}", a_as(DType::unsigned(bits.max(32))))
            }
            (ShiftRightLogical, _) if from.is_signed() => format!("{} >> {b}", a_as(DType::unsigned(bits))),
            (ShiftRightArithmetic, _) if !from.is_signed() => format!("{} >> {b}", a_as(DType::signed(bits))),
            (_, Some(sign)) => format!("{a} {sign} {b}"),
            (Select, _) => format!("{a} ? {b} : {}", texts[2]),
            (Neg, _) => format!("-{a}"),
            (Min | Max, _) if !from.is_float() => format!("{a} {} {b} ? {a} : {b}", if op == Min { '<' } else { '>' }),
            (Convert, _) if is_half(from) => format!("from_{from}({a})"),
            (Convert, _) if is_half(result) => format!("to_{result}({a})"),
            (Bitcast, _) if bits >= 32 && (from.is_float() || result.is_float()) => syntax.bit_cast(result, a),
            (Convert | Bitcast, _) => syntax.cast(result, a),
            (Abs, _) => math("fabs"),
            (RoundEven, _) => math("rint"),
            (Floor | Ceil | Sqrt | Fma, _) => math(op.name()),
            (Min | Max, _) => format!("{op}_or_nan({list})"),
            _ => format!("{op}({list})"),
        }
    }
}
