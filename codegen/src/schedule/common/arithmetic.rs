//! Short names for integer arithmetic on registers, for schedules whose control flow depends on data.

use xlac_ir::DType;
use xlac_ir::lir::{Builder, Inst, Reg, Shuffle};
use xlac_ir::scalar::{Comparison, ScalarOp};

/// A register, or a constant that takes the type of the other operand.
pub trait Operand: Copy {
    fn reg(self, b: &mut Builder, dtype: DType) -> Reg;
}

impl Operand for Reg {
    fn reg(self, _: &mut Builder, _: DType) -> Reg {
        self
    }
}

impl Operand for i64 {
    fn reg(self, b: &mut Builder, dtype: DType) -> Reg {
        b.int(dtype, self)
    }
}

macro_rules! binary {
    ($($name:ident $op:expr;)*) => {
        $(fn $name(&mut self, left: Reg, right: impl Operand) -> Reg {
            let b = self.builder();
            let right = right.reg(b, b.ty(left).dtype);
            b.map($op, &[left, right])
        })*
    };
}

pub trait Arithmetic {
    fn builder(&mut self) -> &mut Builder;

    binary! {
        add ScalarOp::Add;
        sub ScalarOp::Sub;
        mul ScalarOp::Mul;
        least ScalarOp::Min;
        greatest ScalarOp::Max;
        and ScalarOp::And;
        or ScalarOp::Or;
        xor ScalarOp::Xor;
        shift_left ScalarOp::ShiftLeft;
        shift_right ScalarOp::ShiftRightLogical;
        equal ScalarOp::Compare(Comparison::Eq);
        unequal ScalarOp::Compare(Comparison::Ne);
        below ScalarOp::Compare(Comparison::Lt);
        at_least ScalarOp::Compare(Comparison::Ge);
    }

    fn not(&mut self, value: Reg) -> Reg {
        self.builder().map(ScalarOp::Not, &[value])
    }

    fn i32(&mut self, value: i64) -> Reg {
        self.builder().int(DType::I32, value)
    }

    fn shuffled(&mut self, how: Shuffle, value: Reg, operand: impl Operand) -> Reg {
        let b = self.builder();
        let (operand, lanes) = (operand.reg(b, DType::I32), b.ty(value).lanes);
        let shuffle = |lane| {
            let scalar = b.extract(value, lane);
            b.inst(Inst::Shuffle(how, scalar, operand), b.ty(scalar))
        };
        let scalars: Vec<Reg> = (0..lanes).map(shuffle).collect();
        b.pack(&scalars)
    }

    /// Combines `value` over each aligned group of `group` threads of a warp. All of them get the result.
    fn across_group(&mut self, op: ScalarOp, value: Reg, group: i64) -> Reg {
        (0..group.ilog2()).fold(value, |value, level| {
            let other = self.shuffled(Shuffle::Xor, value, 1 << level);
            self.builder().map(op, &[value, other])
        })
    }

    /// Chooses between two tuples.
    fn select_all(&mut self, condition: Reg, then: &[Reg], otherwise: &[Reg]) -> Vec<Reg> {
        then.iter().zip(otherwise).map(|(&a, &b)| self.builder().select(condition, a, b)).collect()
    }
}

impl Arithmetic for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}

pub fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}

/// The least power of two that is at least `value`.
pub fn power_above(value: i64) -> i64 {
    (value.max(1) as u64).next_power_of_two() as i64
}

/// The greatest power of two that is at most `value`, or 1.
pub fn power_below(value: i64) -> i64 {
    1 << value.max(1).ilog2()
}
