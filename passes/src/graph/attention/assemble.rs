//! Adds attentions to the graph, with the tensors that describe their masks.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::attention::{self, Attention, Dropped, Element, Formula, Mask, Output, Softmax, TermId, Vectors};
use xlac_ir::graph::{Op, Value, Values};
use xlac_ir::index::{Coords, Expr, axes_of, delinearize, linearize};
use xlac_ir::kernel::{AxisSet, BufferId};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, Dims, TensorType};

use super::lift::Frame;
use super::softmax::Exponential;
use super::terms::{Id, Side, Term};
use super::{Finder, split};
use crate::rewrite::number_of;

/// A constant score above this is no mask: its weight would seldom be zero.
const MASKED_SCORE: f64 = -1000.0;

/// One output that is wanted of an attention.
#[derive(Clone)]
pub struct Wanted {
    pub weight: Id,
    pub values: Side,
    pub dtype: DType,
}

/// The operands and products of an attention, numbered as they are met.
#[derive(Default)]
struct Parts {
    operands: Vec<Value>,
    products: Vec<[Vectors; 2]>,
}

impl Parts {
    fn element(&mut self, value: Value, offset: Expr) -> Element {
        Element { buffer: BufferId::new(number_of(&mut self.operands, value)), offset }
    }

    fn vectors(&mut self, side: &Side) -> Vectors {
        Vectors { start: self.element(side.value, side.offset.clone()), width: side.width }
    }
}

/// Some of a frame's axes, as the dimensions of a tensor.
pub struct Space {
    pub dims: Dims,
    /// For each of the frame's axes, its coordinate in the tensor, or zero.
    pub inward: Coords,
    /// For each dimension, its axis of the frame.
    pub outward: Coords,
}

impl Space {
    pub fn new(frame: &Frame, axes: AxisSet) -> Self {
        let mut space = Self { dims: Dims::new(), inward: Coords::new(), outward: Coords::new() };
        for (axis, &extent) in frame.extents.iter().enumerate() {
            let extent = if axes >> axis & 1 == 1 { extent } else { 1 };
            space.inward.push(Expr::axis(space.dims.len() as u32, extent));
            if extent > 1 {
                space.dims.push(extent);
                space.outward.push(Expr::axis(axis as u32, extent));
            }
        }
        space
    }

    /// Where a point of the frame is in a tensor of the first `rank` dimensions.
    pub fn position(&self, rank: usize) -> Expr {
        linearize(&self.outward[..rank], &self.dims[..rank])
    }
}

impl Finder<'_> {
    /// Gives each output as `[batch.., row, width]`, and then, for a softmax, its maxima and sums.
    pub fn assemble(
        &mut self,
        frame: &Frame,
        wanted: &[Wanted],
        softmax: Option<(&Exponential, bool)>,
    ) -> Option<Values> {
        let score = softmax.map(|(exponential, _)| exponential.score);
        let roots: Vec<Id> = wanted.iter().map(|wanted| wanted.weight).chain(score).collect();
        let (mut parts, [rows, _]) = (Parts::default(), self.score_sides(&roots)?);
        let formula = self.formula(frame, &mut parts, &roots, wanted.len());
        let splits = if softmax.is_some() { split::count(&frame.extents, self.target) } else { 1 };
        let mask = (splits == 1).then(|| self.mask(frame, &mut parts, &roots, wanted.len())).flatten();
        let values: Vec<Vectors> = wanted.iter().map(|wanted| parts.vectors(&wanted.values)).collect();

        // Results are laid out like the rows' vectors, which is usually how the program goes on to use them.
        let mut order: Vec<usize> = (0..frame.column()).collect();
        order.sort_by_key(|&axis| {
            -Some(frame.stride(&rows.offset, axis)).filter(|&stride| stride > 0).unwrap_or(i64::MAX)
        });
        let dims: Dims = order.iter().map(|&axis| frame.extents[axis]).collect();
        let row = linearize(
            &order.iter().map(|&axis| Expr::axis(axis as u32, frame.extents[axis])).collect::<Coords>(),
            &dims,
        );
        let mut types = Vec::new();
        let mut result = |ty: TensorType, offset: Expr| {
            types.push(ty);
            Element { buffer: BufferId::new(parts.operands.len() + types.len() - 1), offset }
        };
        let output = |(wanted, values): (&Wanted, Vectors)| {
            let ty = TensorType::new(wanted.dtype, &[&dims[..], &[values.width]].concat());
            Output { result: Vectors { start: result(ty, row.clone() * values.width), width: values.width }, values }
        };
        let outputs = wanted.iter().zip(values).map(output).collect();
        let softmax = softmax.map(|(Exponential { maximum, position, .. }, zero_if_empty)| {
            let mut statistic = || result(self.graph.ty(*maximum).with_dtype(DType::F32), position.clone());
            Softmax { maximum: statistic(), sum: statistic(), zero_if_empty }
        });
        let (extents, dtype) = (frame.extents.clone(), self.graph.dtype(rows.value));
        let attention = Attention {
            extents,
            indices: Vec::new(),
            dtype,
            products: parts.products,
            formula,
            outputs,
            softmax,
            mask,
        };
        let has_dtype = |vectors: &Vectors| self.graph.dtype(parts.operands[vectors.start.buffer.index()]) == dtype;
        if !attention.products.iter().flatten().all(has_dtype) || !attention.fits(self.target) {
            return None;
        }
        let dots = self.terms.reachable(&roots).into_iter().map(|id| self.terms.get(id));
        self.absorbed.extend(dots.filter_map(|term| if let Term::Product(dot, _) = term { Some(*dot) } else { None }));
        let mut results = match splits {
            1 => self.graph.add(Op::Attention(Arc::new(attention)), &parts.operands, types),
            _ => self.add_in_parts((attention, splits), &parts.operands, &types, &order)?,
        };
        let mut back: Vec<usize> = (0..=order.len()).collect();
        order.iter().enumerate().for_each(|(dim, &axis)| back[axis] = dim);
        results[..wanted.len()].iter_mut().for_each(|result| *result = self.graph.transpose(*result, &back));
        Some(results)
    }

    /// `roots` are the weights, and then the score if there is one.
    fn formula(&mut self, frame: &Frame, parts: &mut Parts, roots: &[Id], weights: usize) -> Formula {
        // A CPU keeps all the digits of its exponentials.
        let folded = (roots.len() == weights && self.target.has_threads()).then(|| self.with_logsumexp(frame, roots));
        let roots = folded.as_ref().and_then(Option::as_deref).unwrap_or(roots);
        let (mut terms, mut numbers) = (Vec::new(), FxHashMap::<Id, TermId>::default());
        for id in self.terms.reachable(roots) {
            let mut push = |term, dtype| TermId::new(number_of(&mut terms, (term, dtype)));
            let term = match (self.precomputed(id), self.terms.get(id)) {
                (Some((value, position)), _) => attention::Term::Load(parts.element(value, position)),
                (_, Term::Constant(value)) => attention::Term::Constant(*value),
                (_, Term::Index(expr)) => attention::Term::Index(expr.clone()),
                (_, Term::Load(value, position)) => attention::Term::Load(parts.element(*value, position.clone())),
                (_, Term::Product(_, sides)) => {
                    let vectors = sides.each_ref().map(|side| parts.vectors(side));
                    attention::Term::Product(number_of(&mut parts.products, vectors))
                }
                (_, Term::Probability) => attention::Term::Probability,
                (_, Term::Inverse(divisor)) => {
                    let one = push(attention::Term::Constant(Scalar::from_f64(DType::F32, 1.0)), DType::F32);
                    attention::Term::Map(ScalarOp::Div, [one, numbers[divisor]][..].into())
                }
                (_, Term::Map(op, operands)) => {
                    attention::Term::Map(*op, operands.iter().map(|id| numbers[id]).collect())
                }
            };
            numbers.insert(id, push(term, self.terms.dtype(id)));
        }
        let roots: Vec<TermId> = roots.iter().map(|root| numbers[root]).collect();
        Formula { terms, score: roots.get(weights).copied(), weights: roots[..weights].to_vec() }.pruned()
    }

    /// An f32 element to load in place of a term: a statistic before it was rounded, or a reciprocal.
    fn precomputed(&mut self, id: Id) -> Option<(Value, Expr)> {
        let Term::Inverse(divisor) = *self.terms.get(id) else {
            let (value, position) = self.loaded(id).filter(|_| self.terms.dtype(id) == DType::F32)?;
            return Some((*self.statistics.get(&value)?, position));
        };
        let (value, position) =
            self.precomputed(divisor).or_else(|| match self.terms.get(self.terms.unconverted(divisor)) {
                Term::Load(value, position) => Some((*value, position.clone())),
                _ => None,
            })?;
        let reciprocal = self.reciprocals.entry(value).or_insert_with(|| {
            let wide = self.graph.convert(value, DType::F32);
            let one = self.graph.splat_like(1.0, wide);
            self.graph.map(ScalarOp::Div, &[one, wide])
        });
        Some((*reciprocal, position))
    }

    /// Computes a term over its own axes. Gives the tensor, and where a point of the frame is in it.
    pub fn materialize(&mut self, frame: &Frame, id: Id) -> (Value, Expr) {
        let space = Space::new(frame, self.terms.axes(id));
        (self.tensor(&space, id), space.position(space.dims.len()))
    }

    /// Computes a term at every point of a `space` that has all its axes.
    pub fn tensor(&mut self, space: &Space, root: Id) -> Value {
        let mut values = FxHashMap::<Id, Value>::default();
        for id in self.terms.reachable(&[root]) {
            let operands: Values = self.terms.get(id).operands().iter().map(|operand| values[operand]).collect();
            let ty = TensorType::new(self.terms.dtype(id), &space.dims);
            let value = match (self.precomputed(id), self.terms.get(id).clone()) {
                (Some((value, position)), _) | (_, Term::Load(value, position)) => {
                    self.gathered(value, &position.at(&space.inward), &space.dims)
                }
                (_, Term::Constant(value)) => self.graph.splat(value, &space.dims),
                (_, Term::Index(expr)) => {
                    let all = self.graph.iota(DType::I32, &[expr.bounds().1 + 1], 0);
                    self.gathered(all, &expr.at(&space.inward), &space.dims)
                }
                (_, Term::Inverse(_)) => {
                    let one = self.graph.splat_like(1.0, operands[0]);
                    self.graph.map(ScalarOp::Div, &[one, operands[0]])
                }
                (_, Term::Map(op, _)) => self.graph.push(Op::Map(op), &operands, ty),
                (_, Term::Product(_, sides)) => self.products(&space.dims, &sides),
                (_, Term::Probability) => unreachable!("{root} is as the program has it"),
            };
            values.insert(id, value);
        }
        values[&root]
    }

    /// The tensor of `dims` whose elements are those of `value` at a row-major `position`.
    pub fn gathered(&mut self, value: Value, position: &Expr, dims: &[i64]) -> Value {
        self.graph.view(value, delinearize(position, self.graph.dims(value)), dims)
    }

    /// Finds a condition under which the weights vanish, by preference one that differs from row to row.
    fn mask(&mut self, frame: &Frame, parts: &mut Parts, roots: &[Id], weights: usize) -> Option<Mask> {
        let candidate = |id| {
            let &[condition, then, otherwise] = self.terms.as_map(id, ScalarOp::Select)? else { return None };
            let keeps = match (self.terms.as_number(then), self.terms.as_number(otherwise)) {
                (Some(then), Some(otherwise)) => then > otherwise,
                (then, otherwise) => then.or(otherwise).map(|_| otherwise.is_some())?,
            };
            let axes = self.terms.axes(condition);
            (axes >> frame.column() & 1 == 1 && !self.terms.has_product(condition)).then_some((
                !frame.spanned_by(axes),
                condition,
                keeps,
            ))
        };
        let mut candidates: Vec<_> = self.terms.reachable(roots).into_iter().filter_map(candidate).collect();
        candidates.sort_unstable();
        candidates.into_iter().find_map(|(_, condition, keeps)| {
            let without = self.terms.assuming(roots, &[(condition, Scalar::bool(!keeps))]);
            let dropped = match without.get(weights) {
                Some(&score) => {
                    Dropped::Score(self.terms.as_constant(score).filter(|score| score.to_f64() <= MASKED_SCORE)?)
                }
                None => self.vanishing(frame, parts, &without)?,
            };
            let with = self.terms.assuming(roots, &[(condition, Scalar::bool(keeps))]);
            let kept = self.formula(frame, parts, &with, weights);
            let keep = if keeps { condition } else { self.terms.map(ScalarOp::Not, &[condition], DType::Bool) };
            // Queries look back, and the softmax runs along their keys.
            let along_column = |id| Some(self.shifted_exponential(id)?.position.uses_axis(frame.column() as u32));
            let later_rows_are_longer = self.terms.reachable(roots).into_iter().find_map(along_column) != Some(true);
            let extent = self.extent(frame, keep).map(|(tensor, position)| parts.element(tensor, position));
            Some(Mask { extent, kept, dropped, later_rows_are_longer })
        })
    }

    /// Dropped `weights` are zero if the exponentials of their constant scores are, which a reduction finds out.
    fn vanishing(&mut self, frame: &Frame, parts: &mut Parts, weights: &[Id]) -> Option<Dropped> {
        let is_settled =
            |id: &Id| self.terms.as_map(*id, ScalarOp::Exp).is_some() && !frame.spanned_by(self.terms.axes(*id));
        let exponentials: Vec<Id> = self.terms.reachable(weights).into_iter().filter(is_settled).collect();
        let zeros: Vec<_> = exponentials.iter().map(|&id| (id, Scalar::zero(self.terms.dtype(id)))).collect();
        if self.terms.assuming(weights, &zeros).into_iter().any(|weight| self.terms.as_number(weight) != Some(0.0)) {
            return None;
        }
        let unless = match zeros[..] {
            [] => None,
            [(exponential, zero)] => {
                let zero = self.terms.constant(zero);
                let matters = self.terms.map(ScalarOp::Compare(Comparison::Ne), &[exponential, zero], DType::Bool);
                let space = Space::new(frame, self.terms.axes(matters));
                let (all, rank) = (self.tensor(&space, matters), space.dims.len());
                let batch = rank - usize::from(self.terms.axes(matters) >> frame.row() != 0);
                let any = self.graph.fold(ScalarOp::Or, all, &(batch..rank).collect::<Vec<_>>());
                Some(parts.element(any, space.position(batch)))
            }
            _ => return None,
        };
        Some(Dropped::Zero { unless })
    }

    /// The rows' vectors of `side` as a tensor `[batch.., row, width]`.
    pub fn rows_of(&mut self, frame: &Frame, side: &Side) -> Value {
        let dims = [&frame.extents[..frame.column()], &[side.width]].concat();
        self.gathered(side.value, &(side.offset.clone() + axes_of(&dims)[frame.column()].clone()), &dims)
    }
}
