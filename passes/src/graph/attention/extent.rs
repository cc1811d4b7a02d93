//! Finds the columns that a mask keeps in each row: see [`Mask::extent`](xlac_ir::attention::Mask::extent).

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::Value;
use xlac_ir::index::Expr;
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};

use super::Finder;
use super::assemble::Space;
use super::lift::Frame;
use super::terms::{Id, Term};

impl Finder<'_> {
    /// The three tensors, each with a row's position in it.
    pub fn extent(&mut self, frame: &Frame, keep: Id) -> [(Value, Expr); 3] {
        let Some([first, end]) = self.interval(frame, keep) else { return self.searched_extent(frame, keep) };
        let [zero, length] = [0, frame.extents[frame.column()]].map(|number| self.integer(number));
        let is_kept = self.terms.map(ScalarOp::Compare(Comparison::Lt), &[first, end], DType::Bool);
        let count = self.terms.map(ScalarOp::Sub, &[end, first], DType::I32);
        [(first, length), (end, zero), (count, zero)].map(|(kept, empty)| {
            let term = self.terms.map(ScalarOp::Select, &[is_kept, kept, empty], DType::I32);
            self.materialize(frame, term)
        })
    }

    /// The first column at which a condition holds, and the one after the last, if it only compares positions as causal masks
    /// and windows do.
    fn interval(&mut self, frame: &Frame, keep: Id) -> Option<[Id; 2]> {
        let Term::Map(op, operands) = self.terms.get(keep).clone() else { return None };
        let (column, length) = (frame.column() as u32, frame.extents[frame.column()]);
        if op == ScalarOp::And {
            let [left, right] = [self.interval(frame, operands[0])?, self.interval(frame, operands[1])?];
            let ends = [(0, ScalarOp::Max), (1, ScalarOp::Min)];
            return Some(ends.map(|(end, op)| self.terms.map(op, &[left[end], right[end]], DType::I32)));
        }
        let ScalarOp::Compare(comparison) = op else { return None };
        let difference = self.as_index(operands[0])? - self.as_index(operands[1])?;
        let at_least_zero = match comparison {
            Comparison::Ge => difference,
            Comparison::Gt => difference - 1,
            Comparison::Le => -difference,
            Comparison::Lt => -difference - 1,
            Comparison::Eq | Comparison::Ne => return None,
        };
        let slope = at_least_zero.stride(column).filter(|slope| slope.abs() == 1)?;
        let rest = at_least_zero - Expr::axis(column, length) * slope;
        let bound = if slope == 1 { -rest } else { rest + 1 };
        let (least, greatest) = bound.bounds();
        (least.abs().max(greatest.abs()) <= length.saturating_mul(4).min(i64::from(i32::MAX) / 2)).then_some(())?;

        let [zero, length, shift] = [0, length, least].map(|number| self.integer(number));
        let index = self.terms.push(Term::Index(bound - least), DType::I32);
        let steps = [(ScalarOp::Add, shift), (ScalarOp::Max, zero), (ScalarOp::Min, length)];
        let bound = steps.into_iter().fold(index, |bound, (op, by)| self.terms.map(op, &[bound, by], DType::I32));
        Some(if slope == 1 { [bound, length] } else { [zero, bound] })
    }

    /// An integer term as an expression, if it is a sum of positions and constants that does not wrap around.
    fn as_index(&self, id: Id) -> Option<Expr> {
        let dtype = Some(self.terms.dtype(id)).filter(|dtype| dtype.is_integer())?;
        let expr = match self.terms.get(id) {
            Term::Index(expr) => expr.clone(),
            Term::Constant(value) => i64::from(i32::try_from(value.to_int()).ok()?).into(),
            Term::Map(ScalarOp::Convert, x) => self.as_index(x[0])?,
            Term::Map(ScalarOp::Add, x) => self.as_index(x[0])? + self.as_index(x[1])?,
            Term::Map(ScalarOp::Sub, x) => self.as_index(x[0])? - self.as_index(x[1])?,
            _ => return None,
        };
        let ((least, greatest), range) = (expr.bounds(), dtype.integer_range());
        (expr.fits_32_bits() && range.0 <= least.into() && i128::from(greatest) <= range.1).then_some(expr)
    }

    fn integer(&mut self, number: i64) -> Id {
        self.terms.constant(Scalar::from_int(DType::I32, number.into()))
    }

    /// Any other condition is tested at each column.
    fn searched_extent(&mut self, frame: &Frame, keep: Id) -> [(Value, Expr); 3] {
        let space = Space::new(frame, self.terms.axes(keep));
        let (keep, last) = (self.tensor(&space, keep), space.dims.len() - 1);
        let column = self.graph.iota(DType::I32, &space.dims, last);
        let [zero, one, length] = [0, 1, space.dims[last]].map(|number| self.graph.splat_like(number as f64, column));
        let next = self.graph.map(ScalarOp::Add, &[column, one]);
        let inputs = [(column, length), (next, zero), (one, zero)]
            .map(|(kept, dropped)| self.graph.map(ScalarOp::Select, &[keep, kept, dropped]));
        let inits =
            [space.dims[last], 0, 0].map(|number| self.graph.splat(Scalar::from_int(DType::I32, number.into()), &[]));
        let combine = |(slot, op)| ScalarInst::Map { op, operands: [slot, slot + 3][..].into(), dtype: DType::I32 };
        let body = (0..).zip([ScalarOp::Min, ScalarOp::Max, ScalarOp::Add]).map(combine).collect();
        let combiner = ScalarFn { parameters: vec![DType::I32; 6], body, results: vec![6, 7, 8] };
        let extent = self.graph.reduce(&inputs, &inits, &[last], Arc::new(combiner));
        [0, 1, 2].map(|slot| (extent[slot], space.position(last)))
    }
}
