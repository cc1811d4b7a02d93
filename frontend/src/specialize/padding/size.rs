//! Symbolic sizes: polynomials over values that are known only at run time, with interval bounds.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use xlac_runtime::format::SizeOp;

use crate::module::ValueId;

/// The least and the greatest value.
pub type Bounds = (i128, i128);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    /// A size of the arguments.
    Variable(usize),
    /// An i64 scalar that the program computes from data.
    Data(ValueId),
    /// What a polynomial cannot express.
    Apply(SizeOp, Vec<Size>),
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Atom {
    /// How many nodes it has as a tree.
    weight: usize,
    bounds: Bounds,
    pub source: Source,
}

/// A product of atoms, sorted.
type Monomial = Vec<Arc<Atom>>;

/// No coefficient is zero, so equal polynomials compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size(BTreeMap<Monomial, i128>);

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::sum([(Vec::new(), value.into())])
    }
}

impl Size {
    fn sum(terms: impl IntoIterator<Item = (Monomial, i128)>) -> Self {
        let mut sum = BTreeMap::<Monomial, i128>::new();
        for (monomial, coefficient) in terms {
            let total = sum.entry(monomial).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }

    pub fn atom(source: Source, bounds: Bounds) -> Self {
        let weight = match &source {
            _ if bounds.0 == bounds.1 => return Self::sum([(Vec::new(), bounds.0)]),
            Source::Apply(_, operands) => operands.iter().map(Self::weight).fold(1, usize::saturating_add),
            _ => 1,
        };
        Self::sum([(vec![Arc::new(Atom { weight, bounds, source })], 1)])
    }

    fn apply(op: SizeOp, operands: &[&Self], bounds: Bounds) -> Self {
        Self::atom(Source::Apply(op, operands.iter().copied().cloned().collect()), bounds)
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Arc<Atom>], i64)> {
        self.0.iter().map(|(monomial, &coefficient)| (&monomial[..], coefficient as i64))
    }

    pub fn weight(&self) -> usize {
        self.0.keys().flatten().map(|atom| atom.weight).fold(self.0.len(), usize::saturating_add)
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.constant_term())
    }

    fn constant_term(&self) -> i64 {
        self.0.get(&Vec::new()).map_or(0, |&value| clamped(value))
    }

    pub fn as_atom(&self) -> Option<&Source> {
        match Vec::from_iter(self.terms())[..] {
            [([atom], 1)] => Some(&atom.source),
            _ => None,
        }
    }

    /// The last of the computed values that it depends on.
    pub fn latest_data(&self) -> Option<ValueId> {
        let latest = |atom: &Arc<Atom>| match &atom.source {
            Source::Variable(_) => None,
            Source::Data(value) => Some(*value),
            Source::Apply(_, operands) => operands.iter().filter_map(Self::latest_data).max(),
        };
        self.0.keys().flatten().filter_map(latest).max()
    }

    pub fn bounds(&self) -> Bounds {
        let times = |a: Bounds, b: Bounds| hull(corners(a, b, i128::saturating_mul));
        let terms = self.0.iter().map(|(atoms, &by)| atoms.iter().map(|atom| atom.bounds).fold((by, by), times));
        terms.fold((0, 0), |sum, term| (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1)))
    }

    pub fn least(&self) -> i64 {
        clamped(self.bounds().0)
    }

    pub fn greatest(&self) -> i64 {
        clamped(self.bounds().1)
    }

    /// The largest integer that divides every coefficient.
    pub fn content(&self) -> i64 {
        self.terms().fold(0, |common, (_, coefficient)| gcd(common, coefficient))
    }

    /// The polynomial that gives `self` when it is multiplied by `divisor`, if that is easily found.
    pub fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        let (leading, &by) = divisor.0.iter().max_by_key(|(monomial, _)| monomial.len())?;
        let divide = |(monomial, &coefficient): (&Monomial, &i128)| {
            let mut rest = monomial.clone();
            for atom in leading {
                rest.remove(rest.iter().position(|own| own == atom)?);
            }
            Some((rest, coefficient.checked_div(by)?))
        };
        Some(Self::sum(self.0.iter().filter_map(divide))).filter(|quotient| quotient * divisor == *self)
    }

    /// Rounds towards zero. The divisor is never zero.
    pub fn divide(&self, divisor: &Self) -> Self {
        self.exact_quotient(divisor).unwrap_or_else(|| {
            let quotients = corners(self.bounds(), divisor.bounds(), |a, b| a.checked_div(b).unwrap_or(a));
            Self::apply(SizeOp::Divide, &[self, divisor], hull(quotients))
        })
    }

    /// It has the sign of `self`. The divisor is never zero.
    pub fn remainder(&self, divisor: &Self) -> Self {
        let (quotient, (low, high)) = (self.divide(divisor), self.bounds());
        if quotient.as_constant().is_some() || &quotient * divisor == *self {
            return self - &(&quotient * divisor);
        }
        let most = divisor.bounds().1.max(divisor.bounds().0.saturating_neg()) - 1;
        Self::apply(SizeOp::Remainder, &[self, divisor], (low.clamp(-most, 0), high.clamp(0, most)))
    }

    pub fn maximum(&self, other: &Self) -> Self {
        let (a, b) = (self.bounds(), other.bounds());
        match (self - other).bounds() {
            (0.., _) => self.clone(),
            (_, ..=0) => other.clone(),
            _ => Self::apply(SizeOp::Maximum, &[self.min(other), self.max(other)], (a.0.max(b.0), a.1.max(b.1))),
        }
    }

    pub fn minimum(&self, other: &Self) -> Self {
        -&(-self).maximum(&-other)
    }

    /// 1 or 0, as are the other tests.
    pub fn less(&self, other: &Self) -> Self {
        let difference = self - other;
        let (low, high) = difference.bounds();
        Self::apply(SizeOp::IsNegative, &[&difference], ((high < 0).into(), (low < 0).into()))
    }

    pub fn at_most(&self, other: &Self) -> Self {
        self.less(&(other + 1))
    }

    pub fn equals(&self, other: &Self) -> Self {
        let difference = (self - other).min(other - self);
        let (low, high) = difference.bounds();
        Self::apply(SizeOp::IsZero, &[&difference], ((low == 0 && high == 0).into(), (low <= 0 && 0 <= high).into()))
    }

    pub fn select(&self, yes: &Self, no: &Self) -> Self {
        let (a, b) = (yes.bounds(), no.bounds());
        match self.as_constant() {
            Some(0) => no.clone(),
            None if (self.bounds(), a, b) == ((0, 1), (1, 1), (0, 0)) => self.clone(),
            None if yes != no => Self::apply(SizeOp::Select, &[self, yes, no], hull([a.0, a.1, b.0, b.1])),
            _ => yes.clone(),
        }
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

fn clamped(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn corners(a: Bounds, b: Bounds, combine: fn(i128, i128) -> i128) -> [i128; 4] {
    [combine(a.0, b.0), combine(a.0, b.1), combine(a.1, b.0), combine(a.1, b.1)]
}

fn hull(values: [i128; 4]) -> Bounds {
    values.iter().fold((i128::MAX, i128::MIN), |(low, high), &value| (low.min(value), high.max(value)))
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        Size::sum(self.0.clone().into_iter().chain(other.0.clone()))
    }
}

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self + &-other
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        let product = |(a, by_a): (&Monomial, &i128), (b, by_b): (&Monomial, &i128)| {
            let mut atoms = [&a[..], b].concat();
            atoms.sort();
            (atoms, by_a.saturating_mul(*by_b))
        };
        Size::sum(self.0.iter().flat_map(|a| other.0.iter().map(move |b| product(a, b))))
    }
}

impl Add<i64> for &Size {
    type Output = Size;

    fn add(self, other: i64) -> Size {
        self + &Size::from(other)
    }
}

impl Mul<i64> for &Size {
    type Output = Size;

    fn mul(self, other: i64) -> Size {
        self * &Size::from(other)
    }
}
