//! Flash attention: matmuls, element-wise work on their results, and further matmuls, with nothing stored between.
//!
//! One operation serves the forward pass and every part of the backward pass. At each point of a batch, a row and a
//! column it takes some dot products and derives *weights* from them; each output is, for each row, the sum along the
//! columns of a weight times that column's vector. The same value is a graph's operation and a kernel's step: buffer
//! `i` is operand `i`, and the results follow the operands.

use std::fmt;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::index::{Expr, is_oversized};
use crate::kernel::BufferId;
use crate::lir::matrix::PANEL;
use crate::scalar::{Scalar, ScalarOp};
use crate::{DType, MatrixUnit, Target, commas, id_type};

id_type!(TermId, "t");

pub const ALIGNMENT: i64 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The batch axes, then the row axis and the column axis.
    pub extents: Vec<i64>,
    /// Further axes, which have one coordinate in each run. With them vectors are read from a dynamic slice.
    pub indices: Vec<Index>,
    /// Of the vectors that are read. Weights are rounded to it, and sums are taken in f32. Tensor cores take f32 as TF32.
    pub dtype: DType,
    /// A vector for each row and one for each column.
    pub products: Vec<[Vectors; 2]>,
    pub formula: Formula,
    /// One for each weight.
    pub outputs: Vec<Output>,
    pub softmax: Option<Softmax>,
    pub mask: Option<Mask>,
}

/// An `I32` scalar, from 0 to before the `extent`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    pub buffer: BufferId,
    pub extent: i64,
}

/// An element for each point of the axes that `offset` uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub buffer: BufferId,
    pub offset: Expr,
}

/// Consecutive elements from `start`, for each row or each column. Both numbers are multiples of [`ALIGNMENT`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vectors {
    pub start: Element,
    pub width: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    /// For each column.
    pub values: Vectors,
    /// For each row.
    pub result: Vectors,
}

/// Operands come before their users. Arithmetic is never on floats narrower than f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    pub terms: Vec<(Term, DType)>,
    /// What the softmax is of, if there is one.
    pub score: Option<TermId>,
    pub weights: Vec<TermId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(Scalar),
    Index(Expr),
    Load(Element),
    /// The product of this number, as an f32.
    Product(usize),
    /// The softmax of the scores along the row. Weights are proportional to it, so that it can be scaled afterwards.
    Probability,
    Map(ScalarOp, SmallVec<[TermId; 3]>),
}

/// Where each row's statistics go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// The greatest score.
    pub maximum: Element,
    /// The sum of the exponentials of the scores less their maximum.
    pub sum: Element,
    /// A row whose scores are all minus infinity gives zeros, and not NaN.
    pub zero_if_empty: bool,
}

/// What is known of a condition in the formula, so that a schedule can leave tiles out. It changes no result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mask {
    /// For each row, as `I32`s: the first column that is kept, the column after the last, and how many are.
    pub extent: [Element; 3],
    /// The formula where the condition keeps the element.
    pub kept: Formula,
    pub dropped: Dropped,
    /// A hint for the order of work.
    pub later_rows_are_longer: bool,
}

/// What becomes of the elements that a mask drops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dropped {
    /// They all have this score.
    Score(Scalar),
    /// Their weights are zero, except in the batches where this `Bool` is true.
    Zero { unless: Option<Element> },
}

impl Vectors {
    /// Where they start once each element has gone `to` another position, if they stay whole and aligned.
    pub fn moved(&self, to: impl Fn(&Expr) -> Expr) -> Option<Expr> {
        /// No attention has this axis.
        const ALONG: u32 = u32::MAX;
        let element = Expr::axis(ALONG, self.width);
        let start = to(&(self.start.offset.clone() + element.clone())) - element;
        let is_whole = !start.uses_axis(ALONG) && !is_oversized([&start]);
        (is_whole && start.divisor() % ALIGNMENT == 0).then_some(start)
    }

    /// The width in whole panels.
    pub fn padded(&self) -> i64 {
        (self.width + PANEL - 1) / PANEL * PANEL
    }
}

impl Formula {
    /// Without the terms that nothing needs.
    pub fn pruned(self) -> Self {
        let mut live = vec![false; self.terms.len()];
        self.weights.iter().chain(&self.score).for_each(|root| live[root.index()] = true);
        for (id, (term, _)) in self.terms.iter().enumerate().rev() {
            if let (true, Term::Map(_, operands)) = (live[id], term) {
                operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        let renumber = |id: &TermId| TermId::new(live[..id.index()].iter().filter(|&&live| live).count());
        let copy = |((term, dtype), _): (&(Term, DType), _)| match term {
            Term::Map(op, operands) => (Term::Map(*op, operands.iter().map(renumber).collect()), *dtype),
            leaf => (leaf.clone(), *dtype),
        };
        Self {
            terms: self.terms.iter().zip(&live).filter(|(_, live)| **live).map(copy).collect(),
            score: self.score.as_ref().map(renumber),
            weights: self.weights.iter().map(renumber).collect(),
        }
    }
}

impl Attention {
    pub fn row_axis(&self) -> usize {
        self.extents.len() - 2
    }

    pub fn column_axis(&self) -> usize {
        self.extents.len() - 1
    }

    /// The vectors that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Vectors> {
        self.products.iter().flatten().chain(self.outputs.iter().map(|output| &output.values))
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Vectors> {
        self.products.iter_mut().flatten().chain(self.outputs.iter_mut().map(|output| &mut output.values))
    }

    /// The elements that its formulas load, each once, with their types.
    pub fn loads(&self) -> Vec<(&Element, DType)> {
        let (mut loads, formulas) =
            (Vec::new(), [&self.formula].into_iter().chain(self.mask.iter().map(|mask| &mask.kept)));
        for (term, dtype) in formulas.flat_map(|formula| &formula.terms) {
            if let Term::Load(element) = term
                && !loads.contains(&(element, *dtype))
            {
                loads.push((element, *dtype));
            }
        }
        loads
    }

    /// What it writes: the starts of its outputs, and then its statistics.
    pub fn results_mut(&mut self) -> impl Iterator<Item = &mut Element> {
        let statistics = self.softmax.iter_mut().flat_map(|softmax| [&mut softmax.maximum, &mut softmax.sum]);
        self.outputs.iter_mut().map(|output| &mut output.result.start).chain(statistics)
    }

    /// Multiplications and additions in the matmuls, if no tile is left out.
    pub fn operations(&self) -> i64 {
        let widths =
            self.products.iter().map(|[rows, _]| rows.width).chain(self.outputs.iter().map(|to| to.values.width));
        self.extents.iter().fold(2 * widths.sum::<i64>(), |total, &extent| total.saturating_mul(extent))
    }

    /// At most how many elements of a buffer it reads or writes, if it takes that as vectors.
    pub fn elements_of(&self, buffer: BufferId) -> Option<i64> {
        let all = self.inputs().chain(self.outputs.iter().map(|output| &output.result));
        let distinct: FxHashSet<&Vectors> = all.filter(|vectors| vectors.start.buffer == buffer).collect();
        let elements = |Vectors { start, width }: &Vectors| {
            let used = (0..).zip(&self.extents).filter(|(axis, _)| start.offset.uses_axis(*axis));
            used.fold(*width, |total, (_, extent)| total * extent)
        };
        distinct.into_iter().map(elements).reduce(|total, more| total + more)
    }

    /// Whether a row may turn out to give weight to the elements that the mask drops.
    pub fn must_revisit(&self) -> bool {
        let dropped = self.mask.as_ref().map(|mask| &mask.dropped);
        matches!(dropped, Some(Dropped::Score(score)) if score.to_f64() != f64::NEG_INFINITY)
    }

    /// Whether a GPU's matrix units take the type, and the smallest tiles fit: the vectors of 64 rows, and those of 32 columns for each step that uses them
    /// and one more. Products and outputs share no tiles of f32. MFMA stages only the columns' vectors, once.
    pub fn fits(&self, target: &Target) -> bool {
        let columns = self.products.iter().map(|[_, columns]| columns).chain(self.outputs.iter().map(|to| &to.values));
        let columns: Vec<&Vectors> = columns.collect();
        let tiles = |(place, vectors): (usize, &&Vectors)| {
            (1 + i64::from(self.dtype == DType::F32 || !columns[..place].contains(vectors))) * vectors.padded()
        };
        let rows: i64 = self.products.iter().map(|[rows, _]| rows.padded()).sum();
        let once = |(place, vectors): (usize, &&Vectors)| {
            if columns[..place].contains(vectors) { 0 } else { vectors.padded() }
        };
        let elements = match target.matrix_unit {
            Some(MatrixUnit::Mfma) => 32 * columns.iter().enumerate().map(once).sum::<i64>(),
            _ => 64 * rows + 32 * columns.iter().enumerate().map(tiles).sum::<i64>(),
        };
        let is_native = !target.has_threads() || target.multiplies(self.dtype);
        is_native && self.products.len() <= 3 && elements * self.dtype.bytes() + 2048 <= target.scratch_bytes.into()
    }

    pub fn label(&self) -> &'static str {
        if self.softmax.is_some() { "attention" } else { "attention_gradient" }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.buffer, self.offset)
    }
}

impl fmt::Display for Vectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[..{}]", self.start, self.width)
    }
}

impl fmt::Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<_> = self.extents.iter().enumerate().map(|(id, extent)| format!("i{id} < {extent}")).collect();
        writeln!(f, "for ({}) along ({})", commas(&axes[..self.column_axis()]), axes[self.column_axis()])?;
        for (id, Index { buffer, extent }) in (self.extents.len()..).zip(&self.indices) {
            writeln!(f, "  i{id} < {extent} = {buffer}[0]")?;
        }
        for (id, (term, dtype)) in self.formula.terms.iter().enumerate() {
            write!(f, "  t{id}: {dtype} = ")?;
            match term {
                Term::Constant(value) => writeln!(f, "{value}"),
                Term::Index(expr) => writeln!(f, "index {expr}"),
                Term::Load(element) => writeln!(f, "{element}"),
                Term::Product(number) => writeln!(f, "dot {}", commas(&self.products[*number])),
                Term::Probability => writeln!(f, "softmax {}", commas(self.formula.score)),
                Term::Map(op, operands) => writeln!(f, "{op} {}", commas(operands)),
            }?;
        }
        for (output, weight) in self.outputs.iter().zip(&self.formula.weights) {
            writeln!(f, "  {} = sum {weight} * {}", output.result, output.values)?;
        }
        self.softmax.iter().try_for_each(|to| writeln!(f, "  {}, {} = statistics", to.maximum, to.sum))?;
        self.mask.iter().try_for_each(|mask| writeln!(f, "  masked within {}", commas(&mask.extent)))
    }
}
