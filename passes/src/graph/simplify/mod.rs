//! Simplification in one forward sweep: constant folding, algebraic rules, common subexpression elimination (CSE) and
//! loop-invariant code motion (LICM) happen to each node as it is added. DCE follows.
//!
//! No rule changes a result's bits, but for powers with small constant exponents.

mod algebra;
mod assume;
mod control;
mod fold;
mod signs;
mod views;

use rustc_hash::FxHashMap;
pub use views::MAX_PARTS;
use xlac_ir::graph::{Graph, Op, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{Dims, TensorType};

use crate::rewrite::{dce, one, replay, with_parameters};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constants {
    Fold,
    /// Dense constants are taken as unknown data.
    Opaque,
}

pub fn simplify(graph: &Graph, constants: Constants) -> Graph {
    let (mut simplifier, parameters) = Simplifier::new(graph.types(graph.parameters()), constants);
    let results = simplifier.inline(graph, &parameters);
    simplifier.finish(&results)
}

/// A graph under construction in which every node is already simplified.
pub struct Simplifier {
    pub graph: Graph,
    constants: Constants,
    known: FxHashMap<(Op, Values, Vec<TensorType>), Values>,
    /// The constants that stand for values, in graphs that are inlined after [`Self::assume`].
    assumed: FxHashMap<Value, Value>,
}

impl Simplifier {
    pub fn new(parameters: Vec<TensorType>, constants: Constants) -> (Self, Vec<Value>) {
        let (graph, parameters) = with_parameters(parameters);
        (Self { graph, constants, known: FxHashMap::default(), assumed: FxHashMap::default() }, parameters)
    }

    pub fn finish(mut self, results: &[Value]) -> Graph {
        self.graph.results = results.to_vec();
        dce(&self.graph)
    }

    /// Adds the nodes of `graph`, reading `arguments`.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Values {
        replay(graph, &self.as_assumed(arguments), |node, operands| {
            self.graph.origin = Some(node.origin);
            let results = self.add(node.op.clone(), operands, graph.types(&node.results));
            self.as_assumed(&results)
        })
    }

    pub fn add(&mut self, op: Op, operands: &[Value], types: Vec<TensorType>) -> Values {
        self.rewrite(&op, operands, &types).unwrap_or_else(|| self.cse(op, operands, types))
    }

    fn rewrite(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Option<Values> {
        if let Some(results) = self.empty(op, operands, types) {
            return Some(results);
        }
        if let Some(known) = self.fold(op, operands, types) {
            return Some(one(known));
        }
        match op {
            Op::Map(op) => self
                .algebra(*op, operands, &types[0])
                .or_else(|| self.sink_broadcast(*op, operands, &types[0]))
                .map(one),
            Op::View(map) => self.simplify_view(map, operands, &types[0]).map(one),
            Op::Concatenate(dim) => self.simplify_concatenate(*dim, operands, &types[0]).map(one),
            Op::Reduce { combiner, .. } if self.graph.ty(operands[0]).elements() == types[0].elements() => {
                Some(self.reduce_single(combiner, operands, &types[0].dims))
            }
            Op::Scatter(scatter) => self.simplify_scatter(scatter, operands, types),
            Op::Barrier => self.sink_views_past_barrier(operands),
            Op::While(inner) => Some(self.simplify_loop(inner, operands)),
            Op::Case(branches) => Some(self.simplify_case(branches, operands, types)),
            Op::Collective(collective) if collective.stays_home() && self.constants == Constants::Fold => {
                let reshape = |(&operand, ty): (&Value, &TensorType)| {
                    self.view(operand, IndexMap::reshape(self.graph.dims(operand), &ty.dims).coords, &ty.dims)
                };
                Some(operands.iter().zip(types).map(reshape).collect())
            }
            _ => None,
        }
    }

    /// CSE: adds the node as it is, unless an equal one is there.
    pub fn cse(&mut self, op: Op, operands: &[Value], types: Vec<TensorType>) -> Values {
        if op.has_effects() {
            return self.graph.add(op, operands, types);
        }
        let mut key = Values::from(operands);
        if matches!(op, Op::Map(op) if op.is_commutative()) {
            key.sort_unstable();
        }
        let entry = self.known.entry((op, key, types));
        entry.or_insert_with_key(|(op, _, types)| self.graph.add(op.clone(), operands, types.clone())).clone()
    }

    pub fn push(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        self.add(op, operands, vec![ty])[0]
    }

    pub fn splat(&mut self, value: Scalar, dims: &[i64]) -> Value {
        self.cse(Op::Splat(value), &[], vec![TensorType::new(value.dtype(), dims)])[0]
    }

    /// An operation whose result has the type of its last operand.
    pub fn map(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        self.push(Op::Map(op), operands, self.graph.ty(operands[operands.len() - 1]).clone())
    }

    pub fn view(&mut self, source: Value, coords: Coords, dims: &[i64]) -> Value {
        self.push(Op::View(IndexMap::new(coords)), &[source], TensorType::new(self.graph.dtype(source), dims))
    }

    /// Dimension `i` of the result is dimension `order[i]` of `value`.
    pub fn permute(&mut self, value: Value, order: &[usize]) -> Value {
        let dims: Dims = order.iter().map(|&dim| self.graph.dims(value)[dim]).collect();
        let mut coords = vec![Expr::default(); dims.len()];
        order.iter().zip(axes_of(&dims)).for_each(|(&dim, axis)| coords[dim] = axis);
        self.view(value, coords, &dims)
    }

    /// A reduction of one element combines it with the initial value.
    fn reduce_single(&mut self, combiner: &ScalarFn, operands: &[Value], dims: &[i64]) -> Values {
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let mut arguments: Values = inits.iter().map(|&init| self.view(init, Vec::new(), dims)).collect();
        for (&input, &dtype) in inputs.iter().zip(&combiner.parameters) {
            let input = self.view(input, IndexMap::reshape(self.graph.dims(input), dims).coords, dims);
            arguments.push(self.push(Op::Map(ScalarOp::Convert), &[input], TensorType::new(dtype, dims)));
        }
        let results = combiner.apply(&arguments, |inst, operands| match *inst {
            ScalarInst::Constant(value) => self.splat(value, dims),
            ScalarInst::Map { op, dtype, .. } => self.push(Op::Map(op), operands, TensorType::new(dtype, dims)),
        });
        results.into_iter().collect()
    }

    /// Folds operations that have nothing to read or nothing to write.
    fn empty(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Option<Values> {
        let reads_nothing = operands.iter().any(|&operand| self.graph.ty(operand).elements() == 0);
        let writes_nothing = types.iter().all(|ty| ty.elements() == 0) && !op.has_effects();
        let fill = |this: &mut Self, scalars: &[Value]| {
            let dims: Dims = types[0].dims.clone();
            scalars.iter().map(|&scalar| this.view(scalar, Vec::new(), &dims)).collect()
        };
        match op {
            _ if writes_nothing => Some(self.zeros(types)),
            _ if !reads_nothing => None,
            Op::Reduce { .. } | Op::ReduceWindow { .. } => Some(fill(self, &operands[types.len()..])),
            Op::View(map) if !map.guard.is_always() => Some(one(operands[operands.len() - 1])),
            Op::View(_) | Op::Dot(_) | Op::Convolution(_) => Some(self.zeros(types)),
            Op::Scatter(_) => Some(operands[..types.len()].into()),
            _ => None,
        }
    }

    fn zeros(&mut self, types: &[TensorType]) -> Values {
        types.iter().map(|ty| self.splat(Scalar::zero(ty.dtype), &ty.dims)).collect()
    }
}
