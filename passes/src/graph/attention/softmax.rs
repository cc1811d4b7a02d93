//! Recognises a softmax among terms, and the sums that are linear in it.

use xlac_ir::DType;
use xlac_ir::graph::{Op, Value};
use xlac_ir::index::{Expr, delinearize, is_oversized, linearize};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::Finder;
use super::lift::{Frame, Memo};
use super::terms::{Id, Multiplier, Term};
use crate::analysis::operands::{as_plain_view, as_splat};

/// The exponential of scores less their maximum along the column.
#[derive(Clone, PartialEq)]
pub struct Exponential {
    pub score: Id,
    /// The maximum, as it is subtracted.
    pub shift: Id,
    /// The reduction that gives the maxima, and each row's position in it.
    pub maximum: Value,
    pub position: Expr,
}

/// A term as an exponential times other factors.
pub struct Proportional {
    pub exponential: Exponential,
    pub factors: Vec<Multiplier>,
    /// Some factor, perhaps one that was left out as redundant, makes the term zero in places.
    pub gated: bool,
}

impl Finder<'_> {
    /// The input and dimension of a reduction by `op` from its identity.
    pub fn as_reduction(&self, value: Value, op: ScalarOp) -> Option<(Value, usize)> {
        let node = self.graph.definition(value);
        let (Op::Reduce { dims, combiner }, &[input, init]) = (&node.op, &node.operands[..]) else { return None };
        let mut long = dims.iter().filter(|&&dim| self.graph.dims(input)[dim] > 1);
        let from_identity = as_splat(&self.graph, init)?.to_f64() == combiner.identity()?.to_f64();
        let suits =
            combiner.as_binary() == Some(op) && from_identity && self.graph.dtype(value).arithmetic() == DType::F32;
        Some((input, *long.next()?)).filter(|_| suits && long.next().is_none())
    }

    /// The element that a term loads, but for views and changes of precision.
    pub fn loaded(&self, id: Id) -> Option<(Value, Expr)> {
        let Term::Load(value, position) = self.terms.get(self.terms.unconverted(id)) else { return None };
        let (mut value, mut position) = (*value, position.clone());
        loop {
            let node = self.graph.definition(value);
            if let Some((source, map)) = as_plain_view(&self.graph, value).filter(|_| !is_oversized([&position])) {
                let coords = map.at(&delinearize(&position, self.graph.dims(value))).coords;
                (value, position) = (source, linearize(&coords, self.graph.dims(source)));
            } else if node.op == Op::Map(ScalarOp::Convert)
                && self.graph.dtype(value).is_float()
                && self.graph.dtype(value).bits() >= 16
            {
                value = node.operands[0];
            } else {
                return Some((value, position));
            }
        }
    }

    /// The parts of `exp(score - load)`.
    pub fn shifted_exponential(&self, id: Id) -> Option<Exponential> {
        let difference = self.terms.as_map(self.terms.as_map(id, ScalarOp::Exp)?[0], ScalarOp::Sub)?;
        let (maximum, position) = self.loaded(difference[1])?;
        Some(Exponential { score: difference[0], shift: difference[1], maximum, position })
            .filter(|found| self.terms.has_product(found.score))
    }

    /// The same, if what is loaded is the maximum of just those scores along the column.
    fn exponential(&mut self, frame: &Frame, id: Id) -> Option<Exponential> {
        let found = self.shifted_exponential(id).filter(|_| self.terms.dtype(id) == DType::F32)?;
        let (input, dim) = self.as_reduction(found.maximum, ScalarOp::Max)?;
        let (mut dims, rows) = (self.graph.ty(input).dims.clone(), self.graph.ty(found.maximum).elements());
        let columns = std::mem::replace(&mut dims[dim], 1);
        let covers = frame.extents[..frame.column()].iter().product::<i64>() == rows
            && found.position.bounds() == (0, rows - 1)
            && (0..=frame.column()).all(|axis| found.position.uses_axis(axis as u32) == (axis != frame.column()));
        if !covers || columns != frame.extents[frame.column()] {
            return None;
        }
        let mut coords = delinearize(&found.position, &dims);
        coords[dim] = Expr::axis(frame.column() as u32, columns);
        (self.lift(frame, input, coords, &mut Memo::default())? == found.score).then_some(found)
    }

    pub fn proportional(&mut self, frame: &Frame, id: Id) -> Option<Proportional> {
        let mut factors = self.terms.factors(id)?;
        let found = |(place, factor): (usize, &Multiplier)| Some((place, self.exponential(frame, factor.id())?));
        let (place, exponential) = factors.iter().enumerate().find_map(found)?;
        factors.remove(place);
        let gated = factors.iter().any(|factor| matches!(factor, Multiplier::Gate(_)));
        factors.retain(|&factor| {
            let Multiplier::Gate(condition) = factor else { return true };
            let closed = self.terms.assuming(&[exponential.score], &[(condition, Scalar::bool(false))])[0];
            self.terms.as_number(closed) != Some(f64::NEG_INFINITY)
        });
        Some(Proportional { exponential, factors, gated })
    }

    /// Takes the division by the sum of an `exponential` out of some `factors`, and gives it.
    pub fn take_division(&self, exponential: &Exponential, factors: &mut Vec<Multiplier>) -> Option<Id> {
        let Exponential { maximum, position, .. } = exponential;
        let divides = |factor: &Multiplier| {
            let Term::Inverse(divisor) = self.terms.get(factor.id()) else { return false };
            self.loaded(*divisor).is_some_and(|(sum, at)| at == *position && self.sums.contains(&(sum, *maximum)))
        };
        let place = factors.iter().position(divides)?;
        Some(factors.remove(place).id())
    }
}
