//! Rewrites row-wise nodes for one tile of rows.
//!
//! A value of the tile has the dimensions of the whole one, in the same order. But it is computed with the rows last, so that
//! neighbouring threads or lanes do the same to different rows, and the other nodes see it through a view.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Dot, Graph, Loop, Node, NodeId, Op, Scatter, Value, Values};
use xlac_ir::index::{Coords, Expr, IndexMap, Variable, axes_of};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, Dims, TensorType};

use super::axes::{Frame, same_dim};
use super::independence::Prover;
use crate::analysis::operands::{ViewOperands, as_splat, is_generated};
use crate::graph::simplify::Simplifier;
use crate::tasks::operand_coords;

#[derive(Clone, Copy)]
pub struct Tiling {
    pub prover: Prover,
    /// The rows of a tile.
    pub rows: i64,
    /// A tile's value that is larger stays in main memory, where it keeps its layout so that it need not be copied.
    pub on_chip_bytes: i64,
}

/// A value of the whole program, and the dimension along which it is cut.
pub type Slice = (Value, Option<usize>);

/// Dimensions from the slowest to the fastest.
type Order = Vec<usize>;

pub struct Tiler<'a> {
    tiling: Tiling,
    frame: &'a Frame<'a>,
    pub out: Simplifier,
    /// The number of each row of the tile.
    row_numbers: Value,
    tiles: FxHashMap<Slice, Value>,
    /// What the parameters after the first stand for, if they are not those of a loop or branch.
    pub inputs: Vec<Slice>,
}

/// Whether a value costs nothing to make again wherever it is wanted.
pub fn is_free(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::View(map) => !map.has_symbols() && node.operands[1..].iter().all(|&fill| as_splat(graph, fill).is_some()),
        _ => node.results.first().is_some_and(|&result| is_generated(graph, result)),
    }
}

impl Tiling {
    fn ty(self, whole: &TensorType, dim: Option<usize>) -> TensorType {
        dim.map_or_else(|| whole.clone(), |dim| whole.with_extent(dim, self.rows))
    }

    /// The order in which the tile's value of type `ty` is stored.
    fn order(self, ty: &TensorType, dim: Option<usize>) -> Order {
        let last = dim.filter(|_| self.rows > 1 && ty.bytes() <= self.on_chip_bytes);
        (0..ty.rank()).filter(|&other| Some(other) != last).chain(last).collect()
    }
}

fn inverse(order: &[usize]) -> Order {
    (0..order.len()).map(|dim| place(order, dim)).collect()
}

fn place(order: &[usize], dim: usize) -> usize {
    order.iter().position(|&found| found == dim).expect("an order has every dimension")
}

fn permuted(ty: &TensorType, order: &[usize]) -> TensorType {
    TensorType::new(ty.dtype, &order.iter().map(|&dim| ty.dims[dim]).collect::<Dims>())
}

/// The coordinates of a tensor of `dims`, in terms of the axes of the same tensor in `order`.
fn coords_in(dims: &[i64], order: &[usize]) -> Coords {
    dims.iter().enumerate().map(|(dim, &extent)| Expr::axis(place(order, dim) as u32, extent)).collect()
}

impl<'a> Tiler<'a> {
    /// For the body of a parallel region. If the tiles do not divide the rows, the last one repeats the first rows.
    pub fn new(frame: &'a Frame<'a>, tiling: Tiling) -> Self {
        let (mut out, parameters) = Simplifier::new(vec![TensorType::new(DType::I32, &[])], tiling.prover.constants);
        let (ty, all) = (TensorType::new(DType::I32, &[tiling.rows]), tiling.prover.axis.map_or(1, |axis| axis.extent));
        let [count, end] =
            [tiling.rows, all].map(|number| out.splat(Scalar::from_int(DType::I32, number.into()), &ty.dims));
        let (instance, within) = (out.view(parameters[0], Vec::new(), &ty.dims), out.push(Op::Iota(0), &[], ty));
        let first = out.map(ScalarOp::Mul, &[instance, count]);
        let mut row_numbers = out.map(ScalarOp::Add, &[first, within]);
        if all % tiling.rows != 0 {
            row_numbers = out.map(ScalarOp::Rem, &[row_numbers, end]);
        }
        Self { tiling, frame, out, row_numbers, tiles: FxHashMap::default(), inputs: Vec::new() }
    }

    /// The tile's part of a value. One that no added node computes is made again if it is free, or else becomes a parameter.
    pub fn tile(&mut self, (value, dim): Slice) -> Value {
        if let Some(&known) = self.tiles.get(&(value, dim)) {
            return known;
        }
        let (graph, node) = (self.frame.graph, self.frame.graph.definition(value));
        let ty = self.tiling.ty(graph.ty(value), dim);
        let tile = match &node.op {
            Op::Iota(along) if Some(*along) == dim => {
                let numbers = self.row_numbers_in(&ty.dims, *along);
                self.out.push(Op::Map(ScalarOp::Convert), &[numbers], ty)
            }
            Op::Splat(_) | Op::Iota(_) => self.out.push(node.op.clone(), &[], ty),
            Op::View(map) if is_free(graph, node) => self.view(map, node, dim),
            Op::Map(_) if is_free(graph, node) => {
                self.along_dims(
                    node,
                    &Vec::from_iter(node.operands.iter().map(|&operand| (operand, dim))),
                    &[(value, dim)],
                );
                self.tiles[&(value, dim)]
            }
            Op::Constant(literal) if dim.is_none() && !literal.is_weight() => self.out.push(node.op.clone(), &[], ty),
            _ => {
                self.inputs.push((value, dim));
                self.out.graph.parameter(ty)
            }
        };
        *self.tiles.entry((value, dim)).or_insert(tile)
    }

    fn row_numbers_in(&mut self, dims: &[i64], dim: usize) -> Value {
        self.out.view(self.row_numbers, vec![Expr::axis(dim as u32, dims[dim])], dims)
    }

    fn tile_in(&mut self, slice: Slice, order: &[usize]) -> Value {
        let tile = self.tile(slice);
        if self.out.graph.ty(tile).rank() == 0 { tile } else { self.out.permute(tile, order) }
    }

    /// The tile's type for a slice, and the order in which it is stored.
    fn layout(&self, (value, dim): Slice) -> (TensorType, Order) {
        let ty = self.tiling.ty(self.frame.graph.ty(value), dim);
        let order = self.tiling.order(&ty, dim);
        (ty, order)
    }

    fn stored(&mut self, slice: Slice) -> Value {
        self.tile_in(slice, &self.layout(slice).1)
    }

    /// Notes that `stored` is the tile of `slice` in `order`.
    fn define(&mut self, slice: Slice, stored: Value, order: &[usize]) {
        let tile = self.out.permute(stored, &inverse(order));
        self.tiles.insert(slice, tile);
    }

    /// Adds a node that is row-wise, or a loop's vote.
    pub fn add(&mut self, id: NodeId) {
        let (graph, node) = (self.frame.graph, self.frame.graph.node(id));
        let (dims, _) = self.frame.dims(id, self.tiling.prover.axis).expect("the node is row-wise");
        let slices: Vec<Slice> = node.operands.iter().chain(&node.results).copied().zip(dims).collect();
        let (operands, results) = slices.split_at(node.operands.len());
        self.out.graph.origin = Some(node.origin);
        let tile = match &node.op {
            Op::Parameter(_) | Op::Splat(_) | Op::Iota(_) => return,
            Op::While(_) | Op::Case(_) | Op::Barrier => return self.whole_buffers(id, operands, results),
            Op::Scatter(scatter) => return self.scatter(scatter, operands, results),
            Op::Constant(_) => {
                let (whole, dim) =
                    (self.out.push(node.op.clone(), &[], graph.ty(node.results[0]).clone()), results[0].1);
                let (ty, mut map) = (self.layout(results[0]).0, IndexMap::identity(graph.dims(node.results[0])));
                let numbers = dim.map(|dim| self.row_numbers_in(&ty.dims, dim));
                dim.into_iter()
                    .for_each(|dim| map.coords[dim] = Expr::symbol(0, 0, graph.dims(node.results[0])[dim] - 1));
                self.out.push(Op::View(map), &Vec::from_iter([whole].into_iter().chain(numbers)), ty)
            }
            Op::View(map) => self.view(map, node, results[0].1),
            Op::Dot(dot) => self.dot(dot, node, operands, results[0]),
            _ => return self.along_dims(node, operands, results),
        };
        self.tiles.insert(results[0], tile);
    }

    /// Maps, concatenations, reductions, scans and sorts: nodes whose operands have one order of dimensions.
    fn along_dims(&mut self, node: &Node, operands: &[Slice], results: &[Slice]) {
        let order = self.layout(if let Op::Concatenate(_) = node.op { results[0] } else { operands[0] }).1;
        let (mut op, mut result_order) = (node.op.clone(), order.clone());
        match &mut op {
            Op::Concatenate(dim) | Op::Scan { dim, .. } | Op::Sort { dim, .. } => *dim = place(&order, *dim),
            Op::ReduceWindow { window, .. } => *window = order.iter().map(|&dim| window[dim]).collect(),
            Op::Reduce { dims, .. } => {
                result_order.retain(|dim| !dims.contains(dim));
                result_order.iter_mut().for_each(|dim| *dim -= dims.iter().filter(|gone| **gone < *dim).count());
                *dims = (0..order.len()).filter(|&place| dims.contains(&order[place])).collect();
            }
            _ => {}
        }
        let operands: Values = operands.iter().map(|&operand| self.tile_in(operand, &order)).collect();
        let types = results.iter().map(|&result| permuted(&self.layout(result).0, &result_order)).collect();
        let stored = self.out.add(op, &operands, types);
        results.iter().zip(stored).for_each(|(&result, stored)| self.define(result, stored, &result_order));
    }

    /// `map` over the tile of `domain`, in its stored order. A row's own place in the tensor of `extents` is its place in the tile.
    /// Wherever else its number is used, that is the symbol after the first `symbols`, which is also given.
    fn tile_map(
        &mut self,
        map: &IndexMap,
        domain: Slice,
        extents: &[i64],
        symbols: usize,
    ) -> (IndexMap, Option<Value>) {
        let ((ty, order), whole) = (self.layout(domain), self.frame.graph.dims(domain.0));
        let coords = coords_in(&ty.dims, &order);
        let mut tiled = map.substitute(&mut |variable| match variable {
            Variable::Axis { id, extent } if Some(id as usize) == domain.1 => {
                Some(Expr::symbol(symbols as u32, 0, extent - 1))
            }
            Variable::Axis { id, .. } => Some(coords[id as usize].clone()),
            Variable::Symbol { .. } => None,
        });
        let Some(dim) = domain.1 else { return (tiled, None) };
        same_dim(map, whole, dim, extents).into_iter().for_each(|own| tiled.coords[own] = coords[dim].clone());
        (tiled, Some(self.row_numbers_in(&permuted(&ty, &order).dims, place(&order, dim))))
    }

    fn view(&mut self, map: &IndexMap, node: &Node, dim: Option<usize>) -> Value {
        let (graph, result) = (self.frame.graph, (node.results[0], dim));
        let (ViewOperands { source, symbols, otherwise }, (ty, order)) =
            (ViewOperands::of(map, &node.operands), self.layout(result));
        let (tiled, numbers) = self.tile_map(map, result, graph.dims(source), symbols.len());
        let source_dim = dim.and_then(|dim| same_dim(map, graph.dims(result.0), dim, graph.dims(source)));
        let mut operands = vec![self.tile((source, source_dim))];
        operands.extend(symbols.iter().map(|&symbol| self.tile_in((symbol, dim), &order)));
        operands.extend(numbers);
        operands.extend(otherwise.filter(|_| !tiled.guard.is_always()).map(|fill| self.tile_in((fill, dim), &order)));
        let stored = self.out.push(Op::View(tiled), &operands, permuted(&ty, &order));
        self.out.permute(stored, &inverse(&order))
    }

    fn scatter(&mut self, scatter: &Scatter, operands: &[Slice], results: &[Slice]) {
        let (count, extents) = (results.len(), self.frame.graph.dims(results[0].0));
        let [order, update_order] = [results[0], operands[count]].map(|slice| self.layout(slice).1);
        let (mut map, numbers) = self.tile_map(&scatter.map, operands[count], extents, operands.len() - 2 * count - 1);
        map.coords = order.iter().map(|&dim| map.coords[dim].clone()).collect();
        let in_order = |(number, &operand): (usize, &Slice)| {
            self.tile_in(operand, if number < count { &order } else { &update_order })
        };
        let operands: Values = operands.iter().enumerate().map(in_order).chain(numbers).collect();
        let types = self.out.graph.types(&operands[..count]);
        let stored = self.out.add(Op::Scatter(Arc::new(Scatter { map, ..scatter.clone() })), &operands, types);
        results.iter().zip(stored).for_each(|(&result, stored)| self.define(result, stored, &order));
    }

    /// A block has no matmul of its own, so it sums products.
    fn dot(&mut self, dot: &Dot, node: &Node, operands: &[Slice], result: Slice) -> Value {
        let ((ty, order), graph) = (self.layout(result), self.frame.graph);
        let k: Dims = dot.contracting.iter().map(|pair| graph.dims(node.operands[0])[pair.0]).collect();
        let (sum_type, dtype) = (permuted(&ty, &order), ty.dtype.arithmetic());
        let dims = [&sum_type.dims[..], &k].concat();
        let places = operand_coords(graph, node, dot, &coords_in(&ty.dims, &order), &axes_of(&dims)[ty.rank()..]);
        let factor = |(&operand, coords)| {
            let tile = self.tile(operand);
            let wide = self.out.push(Op::Map(ScalarOp::Convert), &[tile], self.out.graph.ty(tile).with_dtype(dtype));
            self.out.view(wide, coords, &dims)
        };
        let factors: Values = operands.iter().zip(places).map(factor).collect();
        let [times, plus] =
            if dtype == DType::Bool { [ScalarOp::And, ScalarOp::Or] } else { [ScalarOp::Mul, ScalarOp::Add] };
        let (products, zero) = (self.out.map(times, &factors), self.out.splat(Scalar::zero(dtype), &[]));
        let sum =
            Op::Reduce { dims: (ty.rank()..dims.len()).collect(), combiner: Arc::new(ScalarFn::binary(plus, dtype)) };
        let sums = self.out.push(sum, &[products, zero], sum_type.with_dtype(dtype));
        let stored = self.out.push(Op::Map(ScalarOp::Convert), &[sums], sum_type);
        self.out.permute(stored, &inverse(&order))
    }

    /// A loop, a branch or a barrier. The first two take the rows' numbers as one more operand.
    fn whole_buffers(&mut self, id: NodeId, operands: &[Slice], results: &[Slice]) {
        let (node, nested) = (self.frame.graph.node(id), self.frame.nested(id));
        let mut operands: Values = operands.iter().map(|&operand| self.stored(operand)).collect();
        operands.extend((!nested.is_empty()).then_some(self.row_numbers));
        let dims: Vec<_> = results.iter().map(|result| result.1).collect();
        let op = match (&node.op, nested) {
            (Op::While(_), [condition, body]) => {
                let inner = Loop { condition: self.nested(condition, &[None]), body: self.nested(body, &dims) };
                let is_alone = self.tiling.rows == 1 && self.tiling.prover.vote(condition).is_some();
                Op::While(Arc::new(if is_alone { self.assuming_condition(inner) } else { inner }))
            }
            (Op::Case(_), branches) => {
                Op::Case(branches.iter().map(|branch| Arc::new(self.nested(branch, &dims))).collect())
            }
            _ => Op::Barrier,
        };
        let layouts: Vec<_> = results.iter().map(|&result| self.layout(result)).collect();
        self.out.graph.origin = Some(node.origin);
        let stored = self.out.cse(op, &operands, layouts.iter().map(|(ty, order)| permuted(ty, order)).collect());
        for ((&result, stored), (_, order)) in results.iter().zip(stored).zip(layouts) {
            self.define(result, stored, &order);
        }
    }

    fn nested(&self, frame: &Frame, result_dims: &[Option<usize>]) -> Graph {
        let (graph, Tiling { prover, rows, .. }) = (frame.graph, self.tiling);
        let (out, _) = Simplifier::new(Vec::new(), prover.constants);
        let mut inner = Tiler { frame, out, tiles: FxHashMap::default(), inputs: Vec::new(), ..*self };
        for &parameter in graph.parameters() {
            let slice = (parameter, frame.dim(parameter, prover.axis));
            let (ty, order) = inner.layout(slice);
            let stored = inner.out.graph.parameter(permuted(&ty, &order));
            inner.define(slice, stored, &order);
        }
        inner.row_numbers = inner.out.graph.parameter(TensorType::new(DType::I32, &[rows]));
        (0..graph.nodes().len()).for_each(|id| inner.add(NodeId::new(id)));
        let results: Values =
            graph.results.iter().zip(result_dims).map(|(&result, &dim)| inner.stored((result, dim))).collect();
        inner.out.finish(&results)
    }

    /// A row that has a loop to itself is active in every iteration, so the body need not mask it.
    fn assuming_condition(&self, Loop { condition, body }: Loop) -> Loop {
        let (mut out, state) = Simplifier::new(body.types(body.parameters()), self.tiling.prover.constants);
        let goes_on = out.inline(&condition, &state)[0];
        out.assume(goes_on, true);
        let next = out.inline(&body, &state);
        Loop { condition, body: out.finish(&next) }
    }
}
