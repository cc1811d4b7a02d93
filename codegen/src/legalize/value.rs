//! Registers with operators, so that expansions read as formulas. Every method adds only legal instructions.

use std::cell::{RefCell, RefMut};
use std::ops;

use xlac_ir::lir::{Builder, Inst, Intrinsic, Reg, Stmt, Type};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, FloatFormat};

use super::native::Native;

pub struct Context {
    pub builder: RefCell<Builder>,
    pub native: Native,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub context: &'a Context,
    pub reg: Reg,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.constant(Scalar::from_f64(other.dtype(), self))
    }
}

macro_rules! integer_operands {
    ($($ty:ty)*) => {$(
        impl<'a> Operand<'a> for $ty {
            fn beside(self, other: Value<'a>) -> Value<'a> {
                other.constant(Scalar::from_int(other.dtype(), self.into()))
            }
        }
    )*};
}

integer_operands!(i32 u32 u64 i128);

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(ScalarOp::$op, other)
            }
        }
    )*};
}

// Shifts are by less than the width.
operators! {
    Add add Add;
    Sub sub Sub;
    Mul mul Mul;
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
    Shl shl ShiftLeft;
    Shr shr ShiftRightLogical;
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.dtype().is_float() { self.unary(ScalarOp::Neg) } else { self.like(0) - self }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

macro_rules! comparisons {
    ($($method:ident $how:ident)*) => {$(
        pub fn $method(self, other: impl Operand<'a>) -> Self {
            self.binary(ScalarOp::Compare(Comparison::$how), other)
        }
    )*};
}

impl<'a> Value<'a> {
    comparisons!(eq Eq ne Ne lt Lt le Le gt Gt ge Ge);

    fn builder(self) -> RefMut<'a, Builder> {
        self.context.builder.borrow_mut()
    }

    /// A `U32` that the assembler does not know to be constant. One instruction can mask and merge, but has room for only
    /// one constant.
    pub fn in_register(self, bits: u32) -> Self {
        let unused_bit = if self.builder().program.blocks <= 1 << 30 { 30 } else { 31 };
        (self.build(Builder::block_id).bits() >> unused_bit) + bits
    }

    /// An intrinsic of two scalars that gives a `U32`.
    pub fn word(self, which: Intrinsic, other: Self) -> Self {
        self.build(|b| b.inst(Inst::Intrinsic(which, [self.reg, other.reg][..].into()), Type::scalar(DType::U32)))
    }

    fn build(self, make: impl FnOnce(&mut Builder) -> Reg) -> Self {
        Self { reg: make(&mut self.builder()), ..self }
    }

    pub fn ty(self) -> Type {
        self.builder().ty(self.reg)
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn known(self) -> Option<Scalar> {
        self.builder().as_constant(self.reg)
    }

    /// Whether the machine has an instruction for this value's type.
    pub fn has(self, instruction: impl FnOnce(&Native) -> &[DType]) -> bool {
        instruction(&self.context.native).contains(&self.dtype())
    }

    pub fn constant(self, value: Scalar) -> Self {
        self.build(|b| b.constant(value, b.ty(self.reg).lanes))
    }

    /// A number in this value's type.
    pub fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    /// An intrinsic of one operand that changes its type.
    pub fn intrinsic_to(self, which: Intrinsic, dtype: DType) -> Self {
        self.build(|b| b.inst(Inst::Intrinsic(which, [self.reg][..].into()), b.ty(self.reg).with_dtype(dtype)))
    }

    pub fn unary(self, op: ScalarOp) -> Self {
        self.build(|b| b.map(op, &[self.reg]))
    }

    pub fn binary(self, op: ScalarOp, other: impl Operand<'a>) -> Self {
        let other = other.beside(self);
        if op == ScalarOp::Mul && other.known() == Some(Scalar::from_int(self.dtype(), 1)) {
            return self;
        }
        self.build(|b| b.map(op, &[self.reg, other.reg]))
    }

    pub fn ternary(self, op: ScalarOp, second: Self, third: Self) -> Self {
        self.build(|b| b.map(op, &[self.reg, second.reg, third.reg]))
    }

    pub fn intrinsic(self, which: Intrinsic, others: &[Self]) -> Self {
        let operands = [self].iter().chain(others).map(|value| value.reg).collect();
        self.build(|b| b.inst(Inst::Intrinsic(which, operands), b.ty(self.reg)))
    }

    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        self.ternary(ScalarOp::Select, then, otherwise.beside(then))
    }

    /// This value, except that it is `instead` where `condition` holds.
    pub fn unless(self, condition: Self, instead: impl Operand<'a>) -> Self {
        condition.select(instead.beside(self), self)
    }

    /// A NaN stays.
    pub fn at_most(self, limit: impl Operand<'a>) -> Self {
        self.unless(self.gt(limit), limit)
    }

    /// A NaN stays.
    pub fn at_least(self, limit: impl Operand<'a>) -> Self {
        self.unless(self.lt(limit), limit)
    }

    /// Converts a number that fits, or wraps an integer.
    pub fn to(self, dtype: DType) -> Self {
        self.build(|b| b.convert(self.reg, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.build(|b| b.bitcast(self.reg, dtype))
    }

    /// The bits as an unsigned integer.
    pub fn bits(self) -> Self {
        self.bitcast(DType::unsigned(self.dtype().bits()).expect("a legal type has whole bytes"))
    }

    /// The bits as a signed integer.
    pub fn signed(self) -> Self {
        self.bitcast(DType::signed(self.dtype().bits()).expect("a legal type has whole bytes"))
    }

    pub fn format(self) -> FloatFormat {
        self.dtype().float_format().expect("a float")
    }

    pub fn sign_mask(self) -> u64 {
        1 << (self.dtype().bits() - 1)
    }

    fn any(self) -> Self {
        if self.ty().lanes == 1 { self } else { self.build(|b| b.inst(Inst::Any(self.reg), Type::scalar(DType::Bool))) }
    }

    /// `values`, replaced by `rare()` where this condition holds. That is computed only if some lane needs it.
    pub fn rarely<const N: usize>(self, values: [Self; N], rare: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let (condition, vars) = (self.any().reg, values.map(|value| self.builder().var(value.reg)));
        self.builder().open(false);
        for ((var, usual), rare) in vars.into_iter().zip(values).zip(rare()) {
            let chosen = self.select(rare, usual);
            self.builder().set(var, chosen.reg);
        }
        let then = self.builder().close();
        self.builder().stmt(Stmt::If { condition, then, otherwise: Vec::new() });
        vars.map(|var| self.build(|b| b.get(var)))
    }

    /// Applies `step` to each lane of `state` for as long as `go_on` holds there.
    pub fn iterate<const N: usize>(
        state: [Self; N],
        go_on: impl FnOnce([Self; N]) -> Self,
        step: impl FnOnce([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let this = state[0];
        let vars = state.map(|value| this.builder().var(value.reg));
        let current = || vars.map(|var| this.build(|b| b.get(var)));
        this.builder().open(true);
        let old = current();
        let active = go_on(old);
        let condition = active.any().reg;
        this.builder().open(true);
        for ((var, old), new) in vars.into_iter().zip(old).zip(step(old)) {
            let chosen = active.select(new, old);
            this.builder().set(var, chosen.reg);
        }
        let body = this.builder().close();
        let head = this.builder().close();
        this.builder().stmt(Stmt::While { head, condition, body });
        current()
    }
}
