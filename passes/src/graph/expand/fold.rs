//! Reductions whose combiner does not commute, written out as maps and loops that keep the order of the elements.

use std::sync::Arc;

use xlac_ir::graph::{Graph, Loop, Op, Value, Values};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, Dims, TensorType};

use crate::rewrite::{apply_elementwise, with_parameters};

/// How many neighbours each level of a tree combines.
const FAN_IN: i64 = 8;

/// A left fold of no more elements than this is unrolled.
const MAX_UNROLLED: i64 = 32;

/// Folds the reduced elements in row-major order: as a tree if the combiner is `associative`, or else one by one.
pub fn in_order(
    graph: &mut Graph,
    dims: &[usize],
    combiner: &ScalarFn,
    operands: &[Value],
    associative: bool,
) -> Values {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let extents = graph.ty(inputs[0]).dims.clone();
    let kept: Vec<usize> = (0..extents.len()).filter(|dim| !dims.contains(dim)).collect();
    let shape: Dims = kept.iter().map(|&dim| extents[dim]).collect();
    let mut length: i64 = dims.iter().map(|&dim| extents[dim]).product();
    let as_rows = |&input: &Value| {
        let reduced_last = graph.transpose(input, &[&kept[..], dims].concat());
        graph.reshape(reduced_last, &[&shape[..], &[length]].concat())
    };
    let mut rows: Values = inputs.iter().map(as_rows).collect();
    let mut folder = Folder { graph, combiner, shape };

    // What is left over at each level lies after all that goes on to the next.
    let mut tails = Vec::new();
    while associative && length > MAX_UNROLLED {
        let groups = length / FAN_IN;
        tails.push((rows.clone(), groups * FAN_IN..length));
        (rows, length) = (folder.level(&rows, groups), groups);
    }
    let start = inits.iter().map(|&init| folder.graph.broadcast(init, &folder.shape, &[])).collect();
    if length > MAX_UNROLLED {
        return folder.in_a_loop(start, &rows, length);
    }
    tails.push((rows, 0..length));
    let elements = tails.iter().rev().flat_map(|(rows, places)| places.clone().map(move |place| (rows, place)));
    elements.fold(start, |total, (rows, place)| folder.take_in(total, rows, place))
}

struct Folder<'a> {
    graph: &'a mut Graph,
    combiner: &'a ScalarFn,
    /// Of the results. Rows have one more dimension, which comes last.
    shape: Dims,
}

impl Folder<'_> {
    fn combine(&mut self, earlier: &[Value], later: &[Value]) -> Values {
        apply_elementwise(self.graph, self.combiner, &[earlier, later].concat())
    }

    fn take_in(&mut self, total: Values, rows: &[Value], place: i64) -> Values {
        let coords = [axes_of(&self.shape), vec![place.into()]].concat();
        let element: Values = rows.iter().map(|&row| self.graph.view(row, coords.clone(), &self.shape)).collect();
        self.combine(&total, &element)
    }

    /// Shorter rows, each element of which is the fold of a group of neighbours.
    fn level(&mut self, rows: &[Value], groups: i64) -> Values {
        let dims = [&self.shape[..], &[groups]].concat();
        let member = |graph: &mut Graph, number: i64| -> Values {
            let mut coords = axes_of(&dims);
            coords[dims.len() - 1] = coords[dims.len() - 1].clone() * FAN_IN + number;
            rows.iter().map(|&row| graph.view(row, coords.clone(), &dims)).collect()
        };
        (1..FAN_IN).fold(member(self.graph, 0), |total, number| {
            let next = member(self.graph, number);
            self.combine(&total, &next)
        })
    }

    fn in_a_loop(&mut self, start: Values, rows: &[Value], length: i64) -> Values {
        let count = start.len();
        let counter_type = if length <= i32::MAX.into() { DType::I32 } else { DType::I64 };
        let operands = [&[self.graph.splat(Scalar::zero(counter_type), &[])], &start[..], rows].concat();

        let (mut condition, state) = with_parameters(self.graph.types(&operands));
        let end = condition.splat(Scalar::from_int(counter_type, length.into()), &[]);
        condition.results = vec![condition.map(ScalarOp::Compare(Comparison::Lt), &[state[0], end])];

        let (mut body, state) = with_parameters(self.graph.types(&operands));
        body.origin = self.graph.origin;
        let (place, step) = (body.broadcast(state[0], &self.shape, &[]), body.splat_like(1.0, state[0]));
        let map = IndexMap::new([axes_of(&self.shape), vec![Expr::symbol(0, 0, length - 1)]].concat());
        let read = |&row: &Value| {
            body.push(Op::View(map.clone()), &[row, place], TensorType::new(body.dtype(row), &self.shape))
        };
        let element: Values = state[1 + count..].iter().map(read).collect();
        let totals = apply_elementwise(&mut body, self.combiner, &[&state[1..=count], &element].concat());
        body.results = [body.map(ScalarOp::Add, &[state[0], step])].into_iter().chain(totals).collect();

        let types = self.graph.types(&operands[..=count]);
        self.graph.add(Op::While(Arc::new(Loop { condition, body })), &operands, types)[1..].into()
    }
}
