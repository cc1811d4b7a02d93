//! Gives each kind of stored node its axes and its stores.

use std::ops::Range;
use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, GroupedDot, Node, Op, Ragged, Value};
use xlac_ir::index::{Coords, Expr, Guard, IndexMap, linearize};
use xlac_ir::kernel::{self, Form, Nest, Span, Store};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};

use crate::analysis::storage::storage;
use crate::tasks::lower::{Frame, Lowered, Lowerer, accumulator, operand_coords};
use crate::tasks::{Task, Writes, buffer_of};

/// Writes the nest of one stored node.
pub struct NestWriter<'a> {
    graph: &'a Graph,
    node: &'a Node,
    lowerer: Lowerer<'a>,
    extents: Vec<i64>,
}

const TOP: Frame = Lowerer::TOP;

impl<'a> NestWriter<'a> {
    pub fn new(node: &'a Node, lowerer: Lowerer<'a>) -> Self {
        Self { graph: lowerer.graph(TOP), node, lowerer, extents: Vec::new() }
    }

    /// A new axis for each extent above 1.
    fn axes(&mut self, extents: impl IntoIterator<Item = i64>) -> Coords {
        let axis = |extent| {
            let axis = Expr::axis(self.extents.len() as u32, extent);
            self.extents.extend((extent > 1).then_some(extent));
            axis
        };
        extents.into_iter().map(axis).collect()
    }

    /// Axes for the dimensions of `value`, those in `inner` last. Also gives the number of outer axes.
    fn rows(&mut self, value: Value, inner: &[usize]) -> (Coords, usize) {
        let dims = self.graph.dims(value);
        let mut coords = self.axes((0..dims.len()).filter(|dim| !inner.contains(dim)).map(|dim| dims[dim]));
        let outer = self.extents.len();
        for (&dim, axis) in inner.iter().zip(self.axes(inner.iter().map(|&dim| dims[dim]))) {
            coords.insert(dim, axis);
        }
        (coords, outer)
    }

    fn finish(self, form: Form, outer: usize, stores: Vec<Store>, writes: Writes) -> Task {
        let mut origins: Vec<_> = self.lowerer.visited.iter().map(|&id| self.graph.node(id).origin).collect();
        origins.push(self.node.origin);
        let form = if outer == self.extents.len() { Form::Map } else { form };
        let destinations = self.node.operands.iter().map(|&destination| storage(self.graph, destination));
        let updates = match self.node.op {
            Op::Scatter(_) => self.node.results.iter().copied().zip(destinations).collect(),
            _ => Vec::new(),
        };
        let nest = Nest { extents: self.extents, outer, form, nodes: self.lowerer.builder.finish(), stores };
        Task::of_nest(nest, updates, origins, writes)
    }

    fn store(&mut self, result: Value, coords: &[Expr], element: kernel::NodeId) -> Store {
        let element = self.lowerer.builder.convert(element, self.graph.dtype(result));
        Store::new(buffer_of(result), linearize(coords, self.graph.dims(result)), element)
    }

    pub fn map(mut self) -> Lowered<Task> {
        let results = &self.node.results;
        let (coords, outer) = self.rows(results[0], &[]);
        let (point, mut stores) = (self.lowerer.point(coords.clone()), Vec::new());
        for &result in results {
            let element = self.lowerer.compute(TOP, result, point)?;
            stores.push(self.store(result, &coords, element));
        }
        Ok(self.finish(Form::Map, outer, stores, Writes::Pointwise))
    }

    /// Some parts of a concatenation, which have one shape.
    pub fn parts(mut self, dim: usize, numbers: Range<usize>) -> Lowered<Task> {
        let (graph, parts) = (self.graph, &self.node.operands);
        let (mut coords, outer) = self.rows(parts[numbers.start], &[]);
        let (point, mut stores) = (self.lowerer.point(coords.clone()), Vec::new());
        let before: i64 = parts[..numbers.start].iter().map(|&part| graph.dims(part)[dim]).sum();
        coords[dim] = coords[dim].clone() + before;
        for &part in &parts[numbers] {
            let element = self.lowerer.value(TOP, part, point)?;
            stores.push(self.store(self.node.results[0], &coords, element));
            coords[dim] = coords[dim].clone() + graph.dims(part)[dim];
        }
        Ok(self.finish(Form::Map, outer, stores, Writes::Part))
    }

    pub fn anchor(mut self) -> Lowered<Task> {
        let (node, count) = (self.node, self.node.results.len());
        let inner = match &node.op {
            Op::Dot(dot) => return self.matmul(dot),
            Op::GroupedDot(grouped) => return self.grouped_matmul(*grouped),
            Op::Scatter(_) => return self.scatter(),
            Op::Reduce { dims, .. } => &dims[..],
            Op::Scan { dim, .. } | Op::Sort { dim, .. } => std::slice::from_ref(dim),
            _ => unreachable!("the operation is not an anchor"),
        };
        let (mut coords, outer) = self.rows(node.operands[0], inner);
        let (point, scalar) = (self.lowerer.point(coords.clone()), self.lowerer.point(Vec::new()));
        let mut guard = Guard::default();
        let (form, op, dtypes) = match &node.op {
            Op::Reduce { combiner, .. } | Op::Scan { combiner, .. } => {
                let combiner = accumulator(combiner);
                let dtypes = combiner.parameters.clone();
                let inputs = self.lowerer.combiner_arguments(TOP, &combiner, &node.operands[..count], point)?;
                let inits = self.lowerer.combiner_arguments(TOP, &combiner, &node.operands[count..], scalar)?;
                if let Op::Scan { reverse, .. } = node.op {
                    (Form::Scan, kernel::Op::Scan { reverse, combiner, inputs, inits }, dtypes)
                } else {
                    inner.iter().rev().for_each(|&dim| drop(coords.remove(dim)));
                    (Form::Reduce, kernel::Op::Reduce { span: Span::Row, combiner, inputs, inits }, dtypes)
                }
            }
            Op::Sort { dim, order, keep } => {
                guard = Guard::within(&coords[*dim], *keep);
                let inputs = node
                    .operands
                    .iter()
                    .map(|&operand| self.lowerer.exact(TOP, operand, point))
                    .collect::<Lowered<_>>()?;
                let dtypes = node.operands.iter().map(|&operand| self.graph.dtype(operand)).collect();
                (Form::Sort, kernel::Op::Sort { order: order.clone(), keep: *keep, inputs }, dtypes)
            }
            _ => unreachable!("the operation is not an anchor"),
        };
        let whole = self.lowerer.builder.push(op, dtypes[0]);
        let mut stores = Vec::new();
        for ((number, &result), dtype) in (0..).zip(&node.results).zip(dtypes) {
            let element = self.lowerer.builder.push(kernel::Op::Result(whole, number), dtype);
            stores.push(Store { guard: guard.clone(), ..self.store(result, &coords, element) });
        }
        Ok(self.finish(form, outer, stores, if form == Form::Sort { Writes::Opaque } else { Writes::Pointwise }))
    }

    fn matmul(mut self, dot: &Dot) -> Lowered<Task> {
        let (graph, operands, result) = (self.graph, &self.node.operands, self.node.results[0]);
        let (coords, outer) = self.rows(result, &[]);
        let k = self.axes(dot.contracting.iter().map(|pair| graph.dims(operands[0])[pair.0]));
        let sum = self.sum_of_products(operand_coords(graph, self.node, dot, &coords, &k).map(IndexMap::new))?;
        let store = self.store(result, &coords, sum);
        let form = Form::Contraction { exact: dot.exact, stationary: dot.stationary };
        Ok(self.finish(form, outer, vec![store], Writes::Pointwise))
    }

    /// Each group is a batch with an axis for all rows, of which a guard keeps as many as the group has.
    fn grouped_matmul(mut self, GroupedDot { ragged, exact }: GroupedDot) -> Lowered<Task> {
        let (graph, operands, result) = (self.graph, &self.node.operands, self.node.results[0]);
        let ([m, k], n) = ([1, 2].map(|dim| graph.dims(operands[0])[dim]), graph.dims(result)[2]);
        let groups = graph.dims(operands[2])[0] - 2;
        let axes = self.axes(if ragged == Ragged::Rows { [groups + 1, m, n, k] } else { [groups, k, n, m] });
        let (place, along_k) = if ragged == Ragged::Rows { (&axes[1], &axes[3]) } else { (&axes[3], &axes[1]) };
        let [start, end] = [0, 1].map(|next| {
            let point = self.lowerer.point(vec![axes[0].clone() + next]);
            self.lowerer.exact(TOP, operands[2], point).map(|offset| Expr::symbol(offset.0, 0, m))
        });
        let row = start? + place.clone();
        let guard = Guard::default().and_at_least_zero(end? - row.clone() - 1);
        let in_row =
            |column: &Expr| IndexMap { coords: vec![0.into(), row.clone(), column.clone()], guard: guard.clone() };
        let (form, outer) = (Form::Contraction { exact, stationary: false }, self.extents.len() - 1);
        if ragged == Ragged::Sums {
            let sum = self.sum_of_products([in_row(along_k), in_row(&axes[2])])?;
            let store = self.store(result, &axes[..3], sum);
            return Ok(self.finish(form, outer, vec![store], Writes::Pointwise));
        }
        // One more batch writes zeros to the rows of no group.
        let matrix = IndexMap::new(vec![axes[0].modulo(groups), along_k.clone(), axes[2].clone()]);
        let sum = self.sum_of_products([in_row(along_k), matrix])?;
        let (builder, dtype) = (&mut self.lowerer.builder, graph.dtype(result));
        let is_group = builder.push(kernel::Op::Holds(Guard::within(&axes[0], groups)), xlac_ir::DType::Bool);
        let choices = [is_group, builder.convert(sum, dtype), builder.constant(Scalar::zero(dtype))];
        let element = builder.map(ScalarOp::Select, &choices, dtype);
        let store = Store { guard: guard.clone(), ..self.store(result, &in_row(&axes[2]).coords, element) };
        Ok(self.finish(form, outer, vec![store], Writes::Opaque))
    }

    /// The sum along the row of the product of the first two operands, each at its place.
    fn sum_of_products(&mut self, places: [IndexMap; 2]) -> Lowered<kernel::NodeId> {
        let (dtype, mut factors) = (self.graph.dtype(self.node.results[0]).arithmetic(), Vec::new());
        for (&operand, place) in self.node.operands.iter().zip(places) {
            let point = self.lowerer.guarded_point(place);
            let element = self.lowerer.exact(TOP, operand, point)?;
            factors.push(self.lowerer.builder.convert(element, dtype));
        }
        let builder = &mut self.lowerer.builder;
        let (inputs, inits) =
            (vec![builder.map(ScalarOp::Mul, &factors, dtype)], vec![builder.constant(Scalar::zero(dtype))]);
        let combiner = Arc::new(ScalarFn::binary(ScalarOp::Add, dtype));
        let sum = builder.push(kernel::Op::Reduce { span: Span::Row, combiner, inputs, inits }, dtype);
        Ok(builder.push(kernel::Op::Result(sum, 0), dtype))
    }

    fn scatter(mut self) -> Lowered<Task> {
        let node = self.node;
        let (coords, outer) = self.rows(node.operands[node.results.len()], &[]);
        let point = self.lowerer.point(coords);
        let store = self.lowerer.scatter(TOP, node, node.results.iter().copied().map(buffer_of).collect(), point)?;
        let writes = match (&node.op, node.results.len()) {
            (Op::Scatter(scatter), 1) if scatter.combiner.is_some() => Writes::Colliding,
            (Op::Scatter(scatter), 1) if scatter.unique => Writes::Pointwise,
            _ => Writes::Opaque,
        };
        Ok(self.finish(Form::Map, outer, vec![store], writes))
    }
}
