//! Element-wise work on scores as shared terms over the axes of an attention, so that equal work has one id.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use xlac_ir::graph::Value;
use xlac_ir::index::{Expr, Variable};
use xlac_ir::kernel::AxisSet;
use xlac_ir::scalar::{Scalar, ScalarOp, eval};
use xlac_ir::{DType, id_type};

id_type!(Id, "t");

/// Adding a real score to a number below this changes nothing.
const ABSORBING: f64 = -1e29;

/// Consecutive elements of a stored tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Side {
    pub value: Value,
    pub offset: Expr,
    pub width: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(Scalar),
    Index(Expr),
    /// The element of a tensor at a row-major position.
    Load(Value, Expr),
    /// An element of a dot, as the product of a row's vector and a column's.
    Product(Value, [Side; 2]),
    Probability,
    Inverse(Id),
    Map(ScalarOp, SmallVec<[Id; 3]>),
}

/// One of the things whose product a term is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Multiplier {
    Times(Id),
    /// Zero where this is false.
    Gate(Id),
}

struct Entry {
    term: Term,
    dtype: DType,
    axes: AxisSet,
    has_product: bool,
}

#[derive(Default)]
pub struct Terms {
    entries: Vec<Entry>,
    known: FxHashMap<(Term, DType), Id>,
}

impl Term {
    pub fn operands(&self) -> &[Id] {
        match self {
            Self::Inverse(operand) => std::slice::from_ref(operand),
            Self::Map(_, operands) => operands,
            _ => &[],
        }
    }
}

pub fn axes_in(expr: &Expr) -> AxisSet {
    let mut axes = 0;
    expr.for_each_variable(|(Variable::Axis { id, .. } | Variable::Symbol { id, .. })| axes |= 1 << id);
    axes
}

impl Terms {
    pub fn get(&self, id: Id) -> &Term {
        &self.entries[id.index()].term
    }

    pub fn dtype(&self, id: Id) -> DType {
        self.entries[id.index()].dtype
    }

    pub fn axes(&self, id: Id) -> AxisSet {
        self.entries[id.index()].axes
    }

    pub fn has_product(&self, id: Id) -> bool {
        self.entries[id.index()].has_product
    }

    pub fn as_constant(&self, id: Id) -> Option<Scalar> {
        if let Term::Constant(value) = self.get(id) { Some(*value) } else { None }
    }

    pub fn as_number(&self, id: Id) -> Option<f64> {
        self.as_constant(id).map(Scalar::to_f64)
    }

    pub fn as_map(&self, id: Id, wanted: ScalarOp) -> Option<&[Id]> {
        if let Term::Map(op, operands) = self.get(id) { (*op == wanted).then_some(operands) } else { None }
    }

    pub fn constant(&mut self, value: Scalar) -> Id {
        self.push(Term::Constant(value), value.dtype())
    }

    pub fn number(&mut self, value: f64) -> Id {
        self.constant(Scalar::from_f64(DType::F32, value))
    }

    pub fn map(&mut self, op: ScalarOp, operands: &[Id], dtype: DType) -> Id {
        self.push(Term::Map(op, operands.into()), dtype)
    }

    pub fn push(&mut self, term: Term, dtype: DType) -> Id {
        if let Some(simpler) = self.fold(&term, dtype) {
            return simpler;
        }
        let own = match &term {
            Term::Index(expr) | Term::Load(_, expr) => axes_in(expr),
            Term::Product(..) | Term::Probability => !0,
            _ => 0,
        };
        let axes = term.operands().iter().fold(own, |axes, &operand| axes | self.axes(operand));
        let has_product = own == !0 || term.operands().iter().any(|&operand| self.has_product(operand));
        *self.known.entry((term, dtype)).or_insert_with_key(|(term, _)| {
            self.entries.push(Entry { term: term.clone(), dtype, axes, has_product });
            Id::new(self.entries.len() - 1)
        })
    }

    fn fold(&mut self, term: &Term, dtype: DType) -> Option<Id> {
        let known: Option<SmallVec<[_; 3]>> = term.operands().iter().map(|&id| self.as_constant(id)).collect();
        match (term, term.operands(), known) {
            (Term::Map(op, _), _, Some(known)) => Some(self.constant(eval(*op, &known, dtype))),
            (Term::Inverse(_), _, Some(known)) => Some(self.number(known[0].to_f64().recip())),
            (Term::Map(ScalarOp::Convert, _), &[x], _) => (self.dtype(x) == dtype).then_some(x),
            (Term::Map(ScalarOp::Add, _), &[x, y], _) => [(x, y), (y, x)]
                .into_iter()
                .find(|&(_, zero)| self.as_number(zero) == Some(0.0))
                .map(|(other, _)| other),
            (Term::Map(ScalarOp::Select, _), &[condition, x, y], _) => match self.as_constant(condition) {
                Some(known) => Some(if known.is_true() { x } else { y }),
                None => (x == y
                    || self.as_map(x, ScalarOp::Select).is_some_and(|inner| [inner[0], inner[2]] == [condition, y]))
                .then_some(x),
            },
            _ => None,
        }
    }

    /// The terms that `roots` need, operands first.
    pub fn reachable(&self, roots: &[Id]) -> Vec<Id> {
        let (mut seen, mut pending) = (FxHashSet::default(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                pending.extend(self.get(id).operands());
            }
        }
        let mut found: Vec<Id> = seen.into_iter().collect();
        found.sort_unstable();
        found
    }

    /// What `roots` become when some terms take constant values. The other terms are taken to be finite.
    pub fn assuming(&mut self, roots: &[Id], facts: &[(Id, Scalar)]) -> Vec<Id> {
        let mut copies: FxHashMap<Id, Id> = facts.iter().map(|&(id, value)| (id, self.constant(value))).collect();
        for id in self.reachable(roots) {
            if copies.contains_key(&id) {
                continue;
            }
            let operands: SmallVec<[Id; 3]> = self.get(id).operands().iter().map(|operand| copies[operand]).collect();
            let absorbs =
                |test: fn(f64) -> bool| operands.iter().copied().find(|&id| self.as_number(id).is_some_and(test));
            let (term, absorbing) = match self.get(id) {
                Term::Map(op @ ScalarOp::Mul, _) => (Term::Map(*op, operands.clone()), absorbs(|x| x == 0.0)),
                Term::Map(op @ ScalarOp::Add, _) => (Term::Map(*op, operands.clone()), absorbs(|x| x < ABSORBING)),
                Term::Map(op, _) => (Term::Map(*op, operands), None),
                Term::Inverse(_) => (Term::Inverse(operands[0]), None),
                leaf => (leaf.clone(), None),
            };
            let copy = absorbing.unwrap_or_else(|| self.push(term, self.dtype(id)));
            copies.insert(id, copy);
        }
        roots.iter().map(|root| copies[root]).collect()
    }

    /// A term without the conversions among floats that end it.
    pub fn unconverted(&self, mut id: Id) -> Id {
        while let Some(&[inner]) = self.as_map(id, ScalarOp::Convert)
            && self.dtype(inner).arithmetic() == DType::F32
            && self.dtype(id).is_float()
            && self.dtype(id).bits() >= 16
            && self.dtype(inner).bits() >= 16
        {
            id = inner;
        }
        id
    }

    /// A term in which the products of these dots are not rounded and widened again.
    pub fn unrounded(&mut self, root: Id, dots: &[Value]) -> Id {
        let mut copies = FxHashMap::default();
        for id in self.reachable(&[root]) {
            let (bare, dtype) = (self.unconverted(id), self.dtype(id));
            let copy = match (self.get(bare), self.get(id)) {
                (Term::Product(dot, _), _) if dtype == DType::F32 && dots.contains(dot) => bare,
                (_, Term::Map(op, operands)) => {
                    self.push(Term::Map(*op, operands.iter().map(|operand| copies[operand]).collect()), dtype)
                }
                _ => id,
            };
            copies.insert(id, copy);
        }
        copies[&root]
    }

    /// An f32 term as a product, in a fixed order and without roundings. Nothing if the factors are very many.
    pub fn factors(&mut self, root: Id) -> Option<Vec<Multiplier>> {
        let (mut factors, mut pending) = (Vec::new(), vec![root]);
        while let Some(id) = pending.pop() {
            let id = if self.has_product(id) { self.unconverted(id) } else { id };
            match self.get(id).clone() {
                _ if factors.len() + pending.len() > 32 => return None,
                Term::Map(ScalarOp::Mul, operands) => pending.extend(operands),
                Term::Map(ScalarOp::Neg, operands) => pending.extend([operands[0], self.number(-1.0)]),
                Term::Map(ScalarOp::Select, operands) if self.as_number(operands[2]) == Some(0.0) => {
                    factors.push(Multiplier::Gate(operands[0]));
                    pending.push(operands[1]);
                }
                Term::Map(ScalarOp::Select, operands) if self.as_number(operands[1]) == Some(0.0) => {
                    factors.push(Multiplier::Gate(self.map(ScalarOp::Not, &[operands[0]], DType::Bool)));
                    pending.push(operands[2]);
                }
                _ => factors.push(Multiplier::Times(id)),
            }
        }
        factors.sort_unstable();
        Some(factors)
    }

    pub fn multiplied(&mut self, first: Id, factors: &[Multiplier]) -> Id {
        let zero = self.number(0.0);
        factors.iter().fold(first, |product, &factor| match factor {
            Multiplier::Times(id) => self.map(ScalarOp::Mul, &[product, id], DType::F32),
            Multiplier::Gate(id) => self.map(ScalarOp::Select, &[id, product, zero], DType::F32),
        })
    }
}

impl Multiplier {
    pub fn id(self) -> Id {
        let (Self::Times(id) | Self::Gate(id)) = self;
        id
    }
}
