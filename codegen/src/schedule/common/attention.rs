//! The element-wise part of attention at one point, and the running softmax.

use std::f64::consts::LOG2_E;

use smallvec::SmallVec;
use xlac_ir::DType;
use xlac_ir::attention::{Attention, Dropped, Element, Formula, Index, Term, TermId};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Inst, Intrinsic, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::arithmetic::Arithmetic;
use super::evaluate::{Indexing, Place, variable};

pub fn float(b: &mut Builder, value: f64) -> Reg {
    b.constant(Scalar::from_f64(DType::F32, value), 1)
}

/// A place among the axes of an attention, for each of some lanes. Coordinates may run past the end.
#[derive(Clone)]
pub struct Site<'a> {
    pub attention: &'a Attention,
    pub places: &'a [Place],
    pub coords: Vec<Expr>,
    pub lanes: u32,
}

impl<'a> Site<'a> {
    /// Loads the attention's indices, which follow the other `coords`.
    pub fn new(b: &mut Builder, attention: &'a Attention, places: &'a [Place], mut coords: Vec<Expr>) -> Self {
        for Index { buffer, extent } in &attention.indices {
            coords.push(variable(places[buffer.index()].load(b, &0.into(), &Guard::default(), 1), *extent));
        }
        Self { attention, places, coords, lanes: 1 }
    }

    pub fn moved(&self, axis: usize, to: Expr) -> Self {
        let mut site = self.clone();
        site.coords[axis] = to;
        site
    }

    pub fn within(&self, axis: usize) -> Guard {
        Guard::within(&self.coords[axis], self.attention.extents[axis])
    }

    /// The array and offset of an element, and where it exists.
    pub fn locate(&self, element: &Element) -> (Place, Expr, Guard) {
        let axes = [self.attention.row_axis(), self.attention.column_axis()];
        let used = axes.into_iter().filter(|&axis| element.offset.uses_axis(axis as u32));
        let guard = used.fold(Guard::default(), |guard, axis| guard.and(&self.within(axis)));
        (self.places[element.buffer.index()], element.offset.at(&self.coords), guard)
    }

    /// Zero where the element does not exist.
    pub fn load(&self, b: &mut Builder, element: &Element) -> Reg {
        let (place, offset, guard) = self.locate(element);
        place.load(b, &offset, &guard, self.lanes)
    }

    /// Stores `value` at `shift` past an element of each row, where `also` holds.
    pub fn store(&self, b: &mut Builder, element: &Element, shift: Expr, also: &Guard, value: Reg) {
        let (place, offset, guard) = self.locate(element);
        let guard = guard.and(also);
        if !guard.is_never() {
            let (mask, value) = (b.holds(&guard), b.convert(value, place.dtype));
            place.store(b, &(offset + shift), mask, value, b.ty(value).lanes.max(self.lanes));
        }
    }

    /// For a row: the first column that the mask keeps, the column after the last, and whether it keeps all between.
    /// A row past the end keeps nothing, and a batch whose dropped weights are not zero keeps everything.
    pub fn kept_columns(&self, b: &mut Builder) -> Option<[Reg; 3]> {
        let (mask, zero) = (self.attention.mask.as_ref()?, b.i32(0));
        let columns = b.i32(self.attention.extents[self.attention.column_axis()]);
        let [first, end, count] = mask.extent.each_ref().map(|element| self.load(b, element));
        let span = b.sub(end, first);
        let mut found = vec![first, end, b.equal(span, count)];
        if let Dropped::Zero { unless: Some(unless) } = &mask.dropped {
            let (matter, no) = (self.load(b, unless), b.constant(Scalar::bool(false), 1));
            found = b.select_all(matter, &[zero, columns, no], &found);
        }
        if let Some(exists) = b.holds(&self.within(self.attention.row_axis())) {
            found.splice(..2, b.select_all(exists, &found[..2], &[columns, zero]));
        }
        Some([found[0], found[1], found[2]])
    }

    /// Whether a row with this greatest score gives weight to the elements that the mask drops, if any row can.
    pub fn needs_dropped(&self, b: &mut Builder, maximum: Reg) -> Option<Reg> {
        /// The exponential of any less is zero.
        const UNDERFLOW: f64 = -105.0;
        let Dropped::Score(score) = &self.attention.mask.as_ref()?.dropped else { return None };
        let limit = float(b, Some(score.to_f64()).filter(|&score| score != f64::NEG_INFINITY)? - UNDERFLOW);
        let (near, exists) = (b.at_least(limit, maximum), b.holds(&self.within(self.attention.row_axis())));
        b.both(Some(near), exists)
    }

    /// Stores a row's statistics where `also` holds, and gives the factor that turns its sums into results.
    pub fn finish_softmax(&self, b: &mut Builder, maximum: Reg, sum: Reg, also: &Guard) -> Option<Reg> {
        let softmax = self.attention.softmax.as_ref()?;
        let [lowest, one, fill] =
            [f64::NEG_INFINITY, 1.0, if softmax.zero_if_empty { 0.0 } else { f64::NAN }].map(|x| float(b, x));
        let (empty, scale) = (b.equal(maximum, lowest), b.map(ScalarOp::Div, &[one, sum]));
        let sum = b.select(empty, fill, sum);
        self.store(b, &softmax.maximum, 0.into(), also, maximum);
        self.store(b, &softmax.sum, 0.into(), also, sum);
        Some(b.select(empty, fill, scale))
    }
}

/// How exponentials are taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Accuracy {
    Full,
    /// By the machine's estimate, which is far finer than the weights that it is rounded to.
    Estimate,
}

impl Accuracy {
    pub fn exp(self, b: &mut Builder, x: Reg) -> Reg {
        if self == Self::Full {
            return b.map(ScalarOp::Exp, &[x]);
        }
        let log2_e = float(b, LOG2_E);
        let power = b.mul(x, log2_e);
        exp2(b, power)
    }

    /// Given a row's old and new maximum: what to take from its scores, and the factor for its earlier sums.
    pub fn rebase(self, b: &mut Builder, old: Reg, new: Reg) -> (Reg, Reg) {
        let base = zero_if_empty(b, new);
        let fall = b.sub(old, base);
        (base, self.exp(b, fall))
    }
}

/// What to take from the scores of a row with this `maximum`. Taking minus infinity from an empty row's would give NaN.
pub fn zero_if_empty(b: &mut Builder, maximum: Reg) -> Reg {
    let (lowest, zero) = (float(b, f64::NEG_INFINITY), float(b, 0.0));
    let is_empty = b.equal(maximum, lowest);
    b.select(is_empty, zero, maximum)
}

/// Carries one level of a row's sums. Each level is scaled by the maximum that the row had when it was last written.
pub struct Rescale {
    factor: Option<Reg>,
}

impl Rescale {
    /// From the maxima of the upper and the lower level, if there is a softmax.
    pub fn new(b: &mut Builder, accuracy: Accuracy, maxima: Option<[Reg; 2]>) -> Self {
        Self { factor: maxima.map(|[upper, lower]| accuracy.rebase(b, upper, lower).1) }
    }

    /// The new upper sum, which has the lower level's maximum.
    pub fn merge(&self, b: &mut Builder, upper: Reg, lower: Reg) -> Reg {
        match self.factor {
            Some(factor) => b.map(ScalarOp::Fma, &[upper, factor, lower]),
            None => b.add(upper, lower),
        }
    }
}

fn exp2(b: &mut Builder, power: Reg) -> Reg {
    b.inst(Inst::Intrinsic(Intrinsic::Exp2, [power][..].into()), b.ty(power))
}

/// An estimate of `exp(product - base)`, each with a constant factor, in two instructions. It is good only while `base` is of the size of
/// real scores: one that stands for a mask would not cancel exactly.
pub fn scaled_exp(b: &mut Builder, (product, factor): (Reg, f64), (base, base_factor): (Reg, f64)) -> Reg {
    let (factor, base_factor) = (float(b, factor * LOG2_E), float(b, -base_factor * LOG2_E));
    let shift = b.mul(base, base_factor);
    let power = b.map(ScalarOp::Fma, &[product, factor, shift]);
    exp2(b, power)
}

/// The product of which a term is a positive multiple, and the factor.
pub fn scaled_product(formula: &Formula, id: TermId) -> Option<(usize, f64)> {
    let (scaled, factor) = without_factor(formula, id);
    if let Term::Product(number) = formula.terms[scaled.index()].0 {
        (factor > 0.0).then_some((number, factor))
    } else {
        None
    }
}

/// A term as another one and a constant factor, which may be one.
fn without_factor(formula: &Formula, id: TermId) -> (TermId, f64) {
    let Term::Map(ScalarOp::Mul, factors) = &formula.terms[id.index()].0 else { return (id, 1.0) };
    let split = |[first, second]: [usize; 2]| match formula.terms[factors[second].index()].0 {
        Term::Constant(factor) => Some((factors[first], factor.to_f64())),
        _ => None,
    };
    [[0, 1], [1, 0]].into_iter().filter_map(split).find(|(_, factor)| factor.is_normal()).unwrap_or((id, 1.0))
}

/// The values of a formula's terms at one site, computed as they are asked for.
pub struct Values<'a> {
    pub site: Site<'a>,
    pub formula: &'a Formula,
    pub accuracy: Accuracy,
    pub products: Vec<Reg>,
    /// Loads that the schedule has done already.
    pub loaded: Vec<(&'a Element, Reg)>,
    /// Stands for the probability: the exponential of the score less the running maximum.
    pub exponential: Option<Reg>,
    known: Vec<Option<Reg>>,
}

impl<'a> Values<'a> {
    pub fn new(site: Site<'a>, formula: &'a Formula, accuracy: Accuracy, products: Vec<Reg>) -> Self {
        let known = vec![None; formula.terms.len()];
        Self { site, formula, accuracy, products, loaded: Vec::new(), exponential: None, known }
    }

    /// Formulas are small, so this recurses.
    pub fn get(&mut self, b: &mut Builder, id: TermId) -> Reg {
        if let Some(known) = self.known[id.index()] {
            return known;
        }
        let (term, dtype) = &self.formula.terms[id.index()];
        let value = match term {
            Term::Constant(value) => b.constant(*value, 1),
            Term::Index(expr) => {
                let index = b.index(&expr.at(&self.site.coords));
                b.convert(index, *dtype)
            }
            Term::Load(element) => match self.loaded.iter().find(|loaded| loaded.0 == element) {
                Some(loaded) => loaded.1,
                None => self.site.load(b, element),
            },
            Term::Product(number) => self.products[*number],
            Term::Probability => self.exponential.expect("scores come before weights"),
            Term::Map(ScalarOp::Exp, operands) if *dtype == DType::F32 => self.exp(b, operands[0]),
            Term::Map(ScalarOp::Add, terms) if let Some(operands) = self.as_fma(terms) => {
                let operands = operands.map(|operand| self.get(b, operand));
                b.map(ScalarOp::Fma, &operands)
            }
            Term::Map(op, operands) => {
                let operands: SmallVec<[Reg; 3]> = operands.iter().map(|&operand| self.get(b, operand)).collect();
                b.map_to(*op, &operands, *dtype)
            }
        };
        self.known[id.index()] = Some(value);
        value
    }

    /// The factors and the addend, if just one of two `terms` is a product of floats.
    fn as_fma(&self, terms: &[TermId]) -> Option<[TermId; 3]> {
        let factors = |id: TermId| match &self.formula.terms[id.index()] {
            (Term::Map(ScalarOp::Mul, factors), DType::F32) => Some(factors),
            _ => None,
        };
        match [factors(terms[0]), factors(terms[1])] {
            [Some(factors), None] => Some([factors[0], factors[1], terms[1]]),
            [None, Some(factors)] => Some([factors[0], factors[1], terms[0]]),
            _ => None,
        }
    }

    fn exp(&mut self, b: &mut Builder, argument: TermId) -> Reg {
        if self.accuracy == Accuracy::Estimate
            && let Term::Map(ScalarOp::Sub, operands) = &self.formula.terms[argument.index()].0
            && let Some((number, factor)) = scaled_product(self.formula, operands[0])
        {
            let (base, base_factor) = without_factor(self.formula, operands[1]);
            let base = self.get(b, base);
            return scaled_exp(b, (self.products[number], factor), (base, base_factor));
        }
        let argument = self.get(b, argument);
        self.accuracy.exp(b, argument)
    }
}
