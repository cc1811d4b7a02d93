//! Folds the softmax's division into the exponent in the backward pass, as flash attention's logsumexp does. With the
//! constants gathered too, the gradient of a score takes four instructions.

use std::f64::consts::{LN_2, LOG2_E};

use xlac_ir::DType::F32;
use xlac_ir::scalar::ScalarOp;

use super::Finder;
use super::lift::Frame;
use super::softmax::Exponential;
use super::terms::{Id, Multiplier, Term};

impl Finder<'_> {
    /// The same `weights`, each as a probability times other factors, if all are of such a form.
    pub fn with_logsumexp(&mut self, frame: &Frame, weights: &[Id]) -> Option<Vec<Id>> {
        weights.iter().map(|&weight| self.normalized(frame, weight)).collect()
    }

    fn normalized(&mut self, frame: &Frame, weight: Id) -> Option<Id> {
        let mut factors = self.terms.factors(weight).filter(|_| self.terms.dtype(weight) == F32)?;
        let found = |(place, factor): (usize, &Multiplier)| Some((place, self.shifted_exponential(factor.id())?));
        let (place, exponential) =
            factors.iter().enumerate().find_map(found).filter(|(_, found)| self.terms.dtype(found.score) == F32)?;
        factors.remove(place);
        let inverse = match self.take_division(&exponential, &mut factors) {
            Some(inverse) => inverse,
            None => self.take_division_from_sum(frame, &exponential, &mut factors)?,
        };
        let probability = self.probability(frame, exponential.score, exponential.shift, inverse)?;
        Some(self.terms.multiplied(probability, &factors))
    }

    /// Autodiff divides one term of a sum: `(x / sum + y) * k`. Without its division that is `x * k + y * k * sum`, whose second
    /// term is the same all along a row of the softmax.
    fn take_division_from_sum(&mut self, frame: &Frame, of: &Exponential, factors: &mut Vec<Multiplier>) -> Option<Id> {
        let as_sum = |(place, factor): (usize, &Multiplier)| {
            let &[first, second] = self.terms.as_map(factor.id(), ScalarOp::Add)? else { return None };
            let terms = if self.terms.has_product(first) { [first, second] } else { [second, first] };
            (self.terms.dtype(first) == F32 && !frame.spanned_by(self.terms.axes(terms[1]))).then_some((place, terms))
        };
        let (place, [divided, offset]) = factors.iter().enumerate().find_map(as_sum)?;
        let mut inner = self.terms.factors(divided)?;
        let inverse = self.take_division(of, &mut inner)?;
        let is_leader = |factor: &Multiplier| matches!(*factor, Multiplier::Times(id) if self.terms.has_product(id));
        let leader = inner.remove(inner.iter().position(is_leader)?).id();
        (!frame.spanned_by(self.terms.axes(offset) | self.terms.axes(inverse))).then_some(())?;

        factors.remove(place);
        let constants = Vec::from_iter(factors.extract_if(.., |factor| self.terms.as_constant(factor.id()).is_some()));
        inner.extend(&constants);
        let [scaled, offset] = [(leader, inner), (offset, constants)].map(|(x, by)| self.terms.multiplied(x, &by));
        let offset = self.terms.map(ScalarOp::Div, &[offset, inverse], F32);
        let offset = self.stored(frame, offset);
        // Gates stay last, since the offset of an empty row is NaN.
        factors.insert(0, Multiplier::Times(self.terms.map(ScalarOp::Add, &[scaled, offset], F32)));
        Some(inverse)
    }

    /// `exp(score - maximum) * inverse`. A maximum of the size of a mask's constant would absorb the logarithm of the sum. So
    /// the score must be a multiple of a product, or choose between such and constants, which keep the first form.
    fn probability(&mut self, frame: &Frame, score: Id, maximum: Id, inverse: Id) -> Option<Id> {
        if let Some(&[condition, then, otherwise]) = self.terms.as_map(score, ScalarOp::Select) {
            let [then, otherwise] = [then, otherwise].map(|side| self.probability(frame, side, maximum, inverse));
            return Some(self.terms.map(ScalarOp::Select, &[condition, then?, otherwise?], F32));
        }
        let exponential = |finder: &mut Self, base: Id| {
            let fall = finder.terms.map(ScalarOp::Sub, &[score, base], F32);
            finder.terms.map(ScalarOp::Exp, &[fall], F32)
        };
        if self.terms.as_constant(score).is_some() {
            let power = exponential(self, maximum);
            let probability = self.terms.map(ScalarOp::Mul, &[power, inverse], F32);
            return Some(self.stored(frame, probability));
        }
        let is_plain = |id: Id| matches!(self.terms.get(id), Term::Product(..) | Term::Constant(_));
        let factors = self.terms.as_map(score, ScalarOp::Mul).unwrap_or(std::slice::from_ref(&score));
        factors.iter().copied().all(is_plain).then_some(())?;
        // It is stored negated and in base 2, so that one FMA gives the machine's exponential its argument.
        let logarithm = self.terms.map(ScalarOp::Log, &[inverse], F32);
        let (natural, [log2_e, ln_2]) =
            (self.terms.map(ScalarOp::Sub, &[maximum, logarithm], F32), [-LOG2_E, -LN_2].map(|x| self.terms.number(x)));
        let binary = self.terms.map(ScalarOp::Mul, &[natural, log2_e], F32);
        let binary = self.stored(frame, binary);
        let base = self.terms.map(ScalarOp::Mul, &[binary, ln_2], F32);
        Some(exponential(self, base))
    }

    /// A load of a term that is computed beforehand. It is an f32 that does not span the frame.
    fn stored(&mut self, frame: &Frame, id: Id) -> Id {
        if let Some(&known) = self.stored.get(&id) {
            return known;
        }
        let (tensor, position) = self.materialize(frame, id);
        let load = self.terms.push(Term::Load(tensor, position), F32);
        self.stored.insert(id, load);
        load
    }
}
