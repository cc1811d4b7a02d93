//! Index expressions over registers.
//!
//! In a schedule, the id of a variable is the register that holds it, so an expression needs no table to be emitted.
//! One more variable stands for the lane of a vector.

use smallvec::SmallVec;
use xlac_ir::DType;
use xlac_ir::index::{Atom, Expr, Guard, Variable};
use xlac_ir::lir::{Builder, Inst, Reg, Type};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

pub const LANE: u32 = u32::MAX;

/// The lane of a vector of `lanes`.
pub fn lane(lanes: u32) -> Expr {
    Expr::axis(LANE, lanes.into())
}

/// An `I32` or `I64` register whose value is in `0..extent`.
pub fn variable(reg: Reg, extent: i64) -> Expr {
    Expr::axis(reg.0, extent)
}

/// The number of a thread in its block.
pub fn thread(b: &mut Builder) -> Expr {
    variable(b.thread_id(), b.program.threads.into())
}

pub fn at_lane(expr: &Expr, lane: i64) -> Expr {
    expr.substitute(&mut |found| matches!(found, Variable::Axis { id: LANE, .. }).then(|| lane.into()))
}

pub fn register(variable: Variable) -> Reg {
    let (Variable::Axis { id, .. } | Variable::Symbol { id, .. }) = variable;
    Reg(id)
}

/// The greatest power of two, up to `limit`, that divides every value.
pub fn alignment(expr: &Expr, limit: u32) -> u32 {
    1 << (expr.divisor() | i64::from(limit)).trailing_zeros()
}

/// Writes `expr` as a scalar with no constant term, plus a known step for each lane.
pub fn lane_steps(b: &Builder, expr: &Expr, lanes: u32) -> Option<(Expr, Vec<i64>)> {
    let moving = expr.terms().iter().filter(|(atom, _)| atom.uses_axis(LANE));
    let moving = Expr::weighted_sum(moving.map(|(atom, by)| (atom.clone().into(), *by))) + expr.constant_term();
    let base = expr.clone() - moving.clone();
    let mut known = true;
    moving.for_each_variable(|found| known &= register(found).0 == LANE);
    base.for_each_variable(|found| known &= register(found).0 != LANE && b.ty(register(found)).lanes == 1);
    known.then(|| (base, (0..lanes.into()).map(|lane| moving.evaluate(&|_| lane)).collect()))
}

/// The same condition, without a division and without the lane where that can be done.
fn plain_constraint(expr: &Expr) -> Expr {
    let expr = match expr.terms() {
        [.., (atom @ Atom::Div(inner, by), sign @ (1 | -1))] => {
            let rest = expr.clone() - Expr::from(atom.clone()) * *sign;
            rest * *by + Expr::clone(inner) * *sign + if *sign < 0 { by - 1 } else { 0 }
        }
        _ => expr.clone(),
    };
    if !expr.uses_axis(LANE) {
        return expr;
    }
    let first = at_lane(&expr, 0);
    let coarse = expr.floor_div((first.clone() - first.constant_term()).divisor().max(1));
    if coarse.uses_axis(LANE) { expr } else { coarse }
}

pub fn plain_guard(guard: &Guard) -> Guard {
    guard.map(plain_constraint)
}

/// Emits index arithmetic and the control flow that ranges over it.
pub trait Indexing {
    /// An `I32` where that is enough, else an `I64`; a vector only if the value differs between lanes.
    fn index(&mut self, expr: &Expr) -> Reg;

    /// As [`Self::index`], but a scalar is an `I64`, whose parts a CPU's addressing modes take as they are.
    fn wide_index(&mut self, expr: &Expr) -> Reg;

    /// Nothing if the guard always holds, and a scalar if it is the same in all lanes.
    fn holds(&mut self, guard: &Guard) -> Option<Reg>;

    fn both(&mut self, a: Option<Reg>, b: Option<Reg>) -> Option<Reg>;

    /// Runs `body` where a scalar mask is true.
    fn masked(&mut self, mask: Option<Reg>, body: impl FnOnce(&mut Self));

    /// Runs `body` for each of `0..count`, with no loop for a count of one.
    fn repeat(&mut self, count: i64, body: impl FnOnce(&mut Self, Expr));

    /// Runs `body` for `first`, `first + step`, … while below `end`. `first` is not negative.
    fn stride(&mut self, first: &Expr, end: i64, step: i64, body: impl FnOnce(&mut Self, Expr));

    /// Computes a scalar `expr` once and hides its structure, for a value known to be in `0..extent`.
    fn opaque(&mut self, expr: &Expr, extent: i64) -> Expr;
}

impl Indexing for Builder {
    fn index(&mut self, expr: &Expr) -> Reg {
        sum(self, expr, if expr.fits_32_bits() { DType::I32 } else { DType::I64 })
    }

    fn wide_index(&mut self, expr: &Expr) -> Reg {
        let mut scalar = true;
        expr.for_each_variable(|found| scalar &= register(found).0 != LANE && self.ty(register(found)).lanes == 1);
        if scalar { sum(self, expr, DType::I64) } else { self.index(expr) }
    }

    fn holds(&mut self, guard: &Guard) -> Option<Reg> {
        let guard = plain_guard(guard);
        let (mut lanes, mut gathered) = (1, false);
        for expr in guard.constraints() {
            expr.for_each_variable(|found| match found {
                Variable::Axis { id: LANE, extent } => lanes = extent,
                _ => gathered |= self.ty(register(found)).lanes > 1,
            });
        }
        // A thread computes each lane by itself, and for most lanes most conditions are known.
        if lanes > 1 && !gathered && self.program.threads > 1 {
            let always = self.constant(Scalar::bool(true), 1);
            let lane = |lane| self.holds(&guard.map(|expr| at_lane(expr, lane))).unwrap_or(always);
            let lanes: Vec<Reg> = (0..lanes).map(lane).collect();
            return Some(self.pack(&lanes));
        }
        let mut constraints: Vec<&Expr> = guard.constraints().iter().collect();
        constraints.sort_by_key(|expr| std::cmp::Reverse(expr.uses_axis(LANE)));
        let mut mask = None;
        while let Some(expr) = constraints.pop() {
            let count = constraints.len();
            constraints.retain(|other| **other != -expr.clone());
            let (constant, falling) = (expr.constant_term(), expr.terms().iter().all(|term| term.1 < 0));
            let dtype = if expr.fits_32_bits() { DType::I32 } else { DType::I64 };
            let (how, sign) = if falling { (Comparison::Le, -1) } else { (Comparison::Ge, 1) };
            let how = if constraints.len() < count { Comparison::Eq } else { how };
            let value = sum(self, &((expr.clone() - constant) * sign), dtype);
            let holds = self.map_int(ScalarOp::Compare(how), value, -constant * sign);
            mask = self.both(mask, Some(holds));
        }
        mask
    }

    fn both(&mut self, a: Option<Reg>, b: Option<Reg>) -> Option<Reg> {
        match (a, b) {
            (Some(a), Some(b)) if a != b => Some(self.map(ScalarOp::And, &[a, b])),
            _ => a.or(b),
        }
    }

    fn masked(&mut self, mask: Option<Reg>, body: impl FnOnce(&mut Self)) {
        match mask {
            Some(mask) => self.when(mask, body),
            None => body(self),
        }
    }

    fn repeat(&mut self, count: i64, body: impl FnOnce(&mut Self, Expr)) {
        self.stride(&0.into(), count, 1, body);
    }

    fn stride(&mut self, first: &Expr, end: i64, step: i64, body: impl FnOnce(&mut Self, Expr)) {
        let (least, most) = first.bounds();
        if least >= end {
            return;
        }
        if least + step >= end && most < end {
            return body(self, first.clone());
        }
        let dtype = if end.max(most) + step <= i32::MAX.into() { DType::I32 } else { DType::I64 };
        let (start, limit) = (sum(self, first, dtype), self.int(dtype, end));
        if least + step >= end {
            let inside = self.compare(Comparison::Lt, start, limit);
            return self.when(inside, |b| body(b, variable(start, end)));
        }
        self.for_range(start, limit, step, |b, counter| body(b, variable(counter, end)));
    }

    fn opaque(&mut self, expr: &Expr, extent: i64) -> Expr {
        if expr.as_constant().is_some() { expr.clone() } else { variable(self.index(expr), extent) }
    }
}

/// Adds the oldest registers first and vectors last, so that partial sums leave loops and stay scalar.
fn sum(b: &mut Builder, expr: &Expr, dtype: DType) -> Reg {
    let age = |atom: &Atom| {
        let mut newest = (false, 0);
        Expr::from(atom.clone()).for_each_variable(|found| {
            let reg = register(found);
            newest = newest.max((reg.0 == LANE || b.ty(reg).lanes > 1, reg.0));
        });
        newest
    };
    let mut terms: SmallVec<[_; 4]> = expr.terms().iter().map(|(atom, by)| (age(atom), atom, *by)).collect();
    terms.sort_by_key(|term| term.0);
    let mut total = b.int(dtype, 0);
    for (_, atom, by) in terms {
        let value = match atom {
            Atom::Variable(Variable::Axis { id: LANE, extent }) => {
                b.inst(Inst::Ramp, Type { dtype, lanes: *extent as u32 })
            }
            Atom::Variable(found) => register(*found),
            Atom::Div(inner, by) => divide(b, inner, *by, ScalarOp::Div),
            Atom::Mod(inner, by) => divide(b, inner, *by, ScalarOp::Rem),
        };
        let value = b.convert(value, dtype);
        let scaled = b.map_int(ScalarOp::Mul, value, by.abs());
        total = b.map(if by < 0 { ScalarOp::Sub } else { ScalarOp::Add }, &[total, scaled]);
    }
    b.map_int(ScalarOp::Add, total, expr.constant_term())
}

fn divide(b: &mut Builder, dividend: &Expr, by: i64, op: ScalarOp) -> Reg {
    let value = b.index(dividend);
    match (op, (by as u64).is_power_of_two()) {
        (ScalarOp::Div, true) => b.map_int(ScalarOp::ShiftRightLogical, value, by.ilog2().into()),
        (_, true) => b.map_int(ScalarOp::And, value, by - 1),
        _ => {
            let signed = b.ty(value).dtype;
            let value = b.bitcast(value, if signed == DType::I32 { DType::U32 } else { DType::U64 });
            let result = b.map_int(op, value, by);
            b.bitcast(result, signed)
        }
    }
}
