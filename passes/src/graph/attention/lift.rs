//! Reads a tensor of scores or weights as terms, back to the dots that it comes from.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlac_ir::DType;
use xlac_ir::graph::{Dot, Graph, Op, Value};
use xlac_ir::index::{Coords, Expr, Variable, axes_of, linearize};
use xlac_ir::kernel::AxisSet;
use xlac_ir::lir::matrix::CHUNK;
use xlac_ir::scalar::ScalarOp;

use super::Finder;
use super::terms::{Id, Side, Term, axes_in};
use crate::analysis::storage::through_views;

/// Vectors longer than this do not fit in registers.
pub const WIDEST: i64 = 256;
/// Fewer rows or columns than this leave most of a tile empty.
const SHORTEST: i64 = 16;
/// With this many columns a GPU's time goes into reading them, however few rows its tiles have.
const LONG: i64 = 128;
/// Bounds the size of a formula, and the depth of recursion over it.
const MAX_TERMS: usize = 256;
/// A tensor that owes nothing to the scores is recomputed for each of them if that costs no more than this.
const CHEAP: u32 = 32;

/// What one sweep tells of a value, through the maps and views that make it.
#[derive(Clone, Copy, Default)]
pub struct Lineage {
    from_dot: bool,
    /// Comes from the exponential of what comes from a dot.
    pub from_exponential: bool,
    /// From more of it than single numbers.
    from_memory: bool,
    cost: u32,
}

pub fn lineages(graph: &Graph) -> Vec<Lineage> {
    let leaf = |id| Lineage { from_memory: graph.ty(Value::new(id)).elements() > 1, cost: 2, ..Lineage::default() };
    let mut table: Vec<Lineage> = (0..graph.value_count()).map(leaf).collect();
    for node in graph.nodes() {
        let Some(result) = node.results.first() else { continue };
        let operands = node.operands.iter().map(|operand| table[operand.index()]);
        table[result.index()] = match &node.op {
            Op::Splat(_) | Op::Iota(_) => Lineage::default(),
            Op::Dot(_) => Lineage { from_dot: true, ..table[result.index()] },
            Op::View(_) if node.operands.len() == 1 => table[node.operands[0].index()],
            Op::Map(op) => operands.fold(Lineage { cost: op.cost(), ..Lineage::default() }, |all, one| Lineage {
                from_dot: all.from_dot || one.from_dot,
                from_exponential: all.from_exponential || one.from_exponential || one.from_dot && *op == ScalarOp::Exp,
                from_memory: all.from_memory || one.from_memory,
                cost: all.cost.saturating_add(one.cost),
            }),
            _ => continue,
        };
    }
    table
}

/// The dimensions of a tensor as the axes of an attention: the batch, the row and the column.
#[derive(Clone)]
pub struct Frame {
    pub extents: Vec<i64>,
    /// For each dimension of the tensor.
    pub coords: Coords,
}

impl Frame {
    fn new(dims: &[i64], order: &[usize]) -> Self {
        let extents: Vec<i64> = order.iter().map(|&dim| dims[dim]).collect();
        let mut coords = vec![Expr::default(); dims.len()];
        order.iter().zip(axes_of(&extents)).for_each(|(&dim, axis)| coords[dim] = axis);
        Self { extents, coords }
    }

    pub fn row(&self) -> usize {
        self.extents.len() - 2
    }

    pub fn column(&self) -> usize {
        self.extents.len() - 1
    }

    /// Whether the axes include both the row and the column.
    pub fn spanned_by(&self, axes: AxisSet) -> bool {
        axes >> self.row() & 3 == 3
    }

    /// About how far `offset` moves for each step along `axis`.
    pub fn stride(&self, offset: &Expr, axis: usize) -> i64 {
        let last = self.extents[axis] - 1;
        let at = |place| {
            offset.evaluate(&|found| {
                if matches!(found, Variable::Axis { id, .. } if id == axis as u32) { place } else { 0 }
            })
        };
        (at(last) - at(0)).abs() / last
    }
}

pub type Memo = FxHashMap<(Value, Coords), Id>;

impl Finder<'_> {
    /// Reads `value` with `column` as the column, and the longest of `rows` that suits as the row. The batch axes
    /// follow the layout of the scores' operands, so that all readings of one attention agree.
    pub fn read(&mut self, value: Value, column: usize, rows: &[usize]) -> Option<(Frame, Id)> {
        let dims = self.graph.ty(value).dims.clone();
        let fewest_rows = if self.target.has_threads() && dims[column] >= LONG { 2 } else { SHORTEST };
        let suits = |&dim: &usize| dims[dim] >= fewest_rows && dims[column] >= SHORTEST;
        let mut rows: Vec<usize> = rows.iter().copied().filter(suits).collect();
        rows.sort_by_key(|&dim| Reverse(dims[dim]));
        rows.into_iter().filter(|_| dims.len() < 32).find_map(|row| {
            let batch: Vec<usize> =
                (0..dims.len()).filter(|&dim| dims[dim] > 1 && dim != row && dim != column).collect();
            let trial = Frame::new(&dims, &[&batch[..], &[row, column]].concat());
            let id = self.lift(&trial, value, trial.coords.clone(), &mut Memo::default())?;
            let sides = self.score_sides(&[id])?;
            let mut axes: Vec<usize> = (0..batch.len()).collect();
            axes.sort_by_key(|&axis| Reverse(sides.each_ref().map(|side| trial.stride(&side.offset, axis))));
            let order: Vec<usize> = axes.into_iter().map(|axis| batch[axis]).chain([row, column]).collect();
            let frame = Frame::new(&dims, &order);
            let id = self.lift(&frame, value, frame.coords.clone(), &mut Memo::default())?;
            Some((frame, id))
        })
    }

    /// The operands of the first product that an exponential is taken of, or else of the first product.
    pub fn score_sides(&self, roots: &[Id]) -> Option<[Side; 2]> {
        let all = self.terms.reachable(roots);
        let is_exponential = |id: &Id| self.terms.as_map(*id, ScalarOp::Exp).is_some();
        let under = self.terms.reachable(&all.iter().copied().filter(is_exponential).collect::<Vec<_>>());
        under.into_iter().chain(all).find_map(|id| match self.terms.get(id) {
            Term::Product(_, sides) => Some(sides.clone()),
            _ => None,
        })
    }

    /// The element of `value` at `coords`, with floats narrower than f32 widened.
    pub fn lift(&mut self, frame: &Frame, value: Value, coords: Coords, memo: &mut Memo) -> Option<Id> {
        let (value, coords) = through_views(&self.graph, value, coords);
        let key = (value, coords);
        if let Some(&known) = memo.get(&key) {
            return Some(known);
        }
        if memo.len() == MAX_TERMS {
            return None;
        }
        // Counts the value now, which bounds the depth too. A graph has no cycles, so nothing reads this entry.
        memo.insert(key.clone(), Id(0));
        let id = self.lift_node(frame, value, &key.1, memo)?;
        let id = self.terms.map(ScalarOp::Convert, &[id], self.terms.dtype(id).arithmetic());
        memo.insert(key, id);
        Some(id)
    }

    fn lift_node(&mut self, frame: &Frame, value: Value, coords: &Coords, memo: &mut Memo) -> Option<Id> {
        let (node, dtype, lineage) =
            (self.graph.definition(value).clone(), self.graph.dtype(value), self.lineages[value.index()]);
        let spans = frame.spanned_by(coords.iter().fold(0, |axes, coordinate| axes | axes_in(coordinate)));
        let inlines = spans && lineage.from_dot || lineage.cost <= CHEAP && (spans || !lineage.from_memory);
        match &node.op {
            Op::Splat(scalar) => return Some(self.terms.constant(*scalar)),
            Op::Iota(dim) if coords[*dim].fits_32_bits() => {
                let index = self.terms.push(Term::Index(coords[*dim].clone()), DType::I32);
                return Some(self.terms.map(ScalarOp::Convert, &[index], dtype));
            }
            Op::Map(op) if inlines => return self.lift_map(frame, *op, &node.operands, dtype, coords, memo),
            Op::Dot(dot) if spans => {
                if let Some(sides) = self.product(frame, dot, value, coords) {
                    return (!self.needed.contains(&value))
                        .then(|| self.terms.push(Term::Product(value, sides), DType::F32));
                }
            }
            _ => {}
        }
        Some(self.terms.push(Term::Load(value, linearize(coords, self.graph.dims(value))), dtype))
    }

    fn lift_map(
        &mut self,
        frame: &Frame,
        op: ScalarOp,
        operands: &[Value],
        dtype: DType,
        coords: &Coords,
        memo: &mut Memo,
    ) -> Option<Id> {
        let is_narrow = |dtype: DType| dtype.arithmetic() != dtype;
        let ids: SmallVec<[Id; 3]> =
            operands.iter().map(|&operand| self.lift(frame, operand, coords.clone(), memo)).collect::<Option<_>>()?;
        Some(match op {
            ScalarOp::Bitcast if is_narrow(self.graph.dtype(operands[0])) => return None,
            ScalarOp::Convert | ScalarOp::Bitcast => self.terms.map(op, &ids, dtype),
            // One reciprocal serves a whole row or column.
            ScalarOp::Div if self.terms.dtype(ids[1]) == DType::F32 && !frame.spanned_by(self.terms.axes(ids[1])) => {
                let inverse = self.terms.push(Term::Inverse(ids[1]), DType::F32);
                self.terms.map(ScalarOp::Mul, &[ids[0], inverse], DType::F32)
            }
            _ => self.terms.map(op, &ids, dtype.arithmetic()),
        })
    }

    /// The row's and the column's vector, if the element of a dot at `coords` is their product.
    fn product(&mut self, frame: &Frame, dot: &Dot, result: Value, coords: &[Expr]) -> Option<[Side; 2]> {
        let operands = self.graph.definition(result).operands.clone();
        let mut contracted = dot.contracting.iter().filter(|pair| self.graph.dims(operands[0])[pair.0] > 1);
        let (&pair, None) = (contracted.next()?, contracted.next()) else { return None };
        let mut free = coords[dot.batch.len()..].iter().cloned();
        let places = [0, 1].map(|side| {
            let mut place = vec![Expr::default(); self.graph.ty(operands[side]).rank()];
            dot.batch.iter().zip(coords).for_each(|(pair, at)| place[[pair.0, pair.1][side]] = at.clone());
            dot.free_dims(side, place.len()).into_iter().zip(&mut free).for_each(|(dim, at)| place[dim] = at);
            place
        });
        let uses = |side: usize, axis: usize| places[side].iter().any(|at| at.uses_axis(axis as u32));
        let rows = [0, 1].into_iter().find(|&side| !uses(side, frame.column()) && !uses(1 - side, frame.row()))?;
        let dtype = self.vector_type(dot, &operands).filter(|_| self.graph.dtype(result).arithmetic() == DType::F32)?;
        let [left, right] = [rows, 1 - rows]
            .map(|side| self.side(frame, operands[side], places[side].clone(), [pair.0, pair.1][side], dtype));
        Some([left?, right?])
    }

    /// The type in which the target multiplies these operands, if it can.
    fn vector_type(&self, dot: &Dot, operands: &[Value]) -> Option<DType> {
        let [left, right] = [0, 1].map(|side| self.graph.dtype(self.source(operands[side], None).0));
        match left {
            _ if !self.target.has_threads() => Some(DType::F32),
            DType::BF16 | DType::F16 if left == right && (self.target.has_mma() || self.target.multiplies(left)) => {
                Some(left)
            }
            // MFMA keeps every digit of an f32.
            _ if !self.target.has_mma() => Some(DType::F32),
            _ if self.may_round(dot) && [left, right].contains(&DType::F32) => Some(DType::F32),
            _ => None,
        }
    }

    pub fn may_round(&self, dot: &Dot) -> bool {
        self.tf32 && !dot.exact
    }

    /// Looks through views, and through conversions that only widen to f32.
    fn source(&self, mut value: Value, coords: Option<Coords>) -> (Value, Coords) {
        let mut coords = coords.unwrap_or_else(|| axes_of(self.graph.dims(value)));
        loop {
            (value, coords) = through_views(&self.graph, value, coords);
            let node = self.graph.definition(value);
            let widens =
                |narrow: DType| matches!(narrow, DType::BF16 | DType::F16) && self.graph.dtype(value) == DType::F32;
            if node.op != Op::Map(ScalarOp::Convert) || !widens(self.graph.dtype(node.operands[0])) {
                return (value, coords);
            }
            value = node.operands[0];
        }
    }

    /// The vector of `operand` that runs along `dim` at `coords`, in a copy if it is not consecutive and aligned.
    pub fn side(
        &mut self,
        frame: &Frame,
        operand: Value,
        mut coords: Coords,
        dim: usize,
        dtype: DType,
    ) -> Option<Side> {
        let (width, k) = (self.graph.dims(operand)[dim], frame.extents.len() as u32);
        if width % CHUNK != 0 || width > WIDEST {
            return None;
        }
        coords[dim] = Expr::axis(k, width);
        let consecutive = |graph: &Graph, value: Value, coords: &[Expr]| {
            let offset = linearize(coords, graph.dims(value)) - Expr::axis(k, width);
            (!offset.uses_axis(k) && offset.divisor() % CHUNK == 0).then_some(offset)
        };
        let (source, within) = self.source(operand, Some(coords.clone()));
        if let Some(offset) = consecutive(&self.graph, source, &within) {
            return Some(Side { value: self.copy(source, within.len() - 1, dtype), offset, width });
        }
        let whole =
            within.iter().position(|at| at.as_axis() == Some(k)).filter(|&dim| self.graph.dims(source)[dim] == width);
        let (value, mut coords, dim) = whole.map_or((operand, coords, dim), |dim| (source, within, dim));
        coords[dim..].rotate_left(1);
        let value = self.copy(value, dim, dtype);
        Some(Side { value, offset: consecutive(&self.graph, value, &coords)?, width })
    }

    /// `value` as `dtype`, with `dim` moved last.
    fn copy(&mut self, value: Value, dim: usize, dtype: DType) -> Value {
        *self.copies.entry((value, dim, dtype)).or_insert_with(|| {
            let mut order: Vec<usize> = (0..self.graph.ty(value).rank()).collect();
            order[dim..].rotate_left(1);
            let moved = self.graph.transpose(value, &order);
            self.graph.convert(moved, dtype)
        })
    }
}
