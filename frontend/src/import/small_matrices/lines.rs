//! Rows and columns of a batch of matrices. Each keeps the rank of the matrices, and is broadcast where it meets them.

use std::ops::Range;
use std::sync::Arc;

use xlac_ir::graph::{Graph, Op, Scatter, Value};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, Dims};

use crate::import::math::{Term, formula};

/// A dimension of a matrix, counted from the end.
#[derive(Clone, Copy)]
pub enum Side {
    Rows = 2,
    Columns = 1,
}

pub trait Lines {
    fn extent(&self, matrices: Value, side: Side) -> i64;

    /// A formula of operands that are broadcast to one shape.
    fn each<const N: usize>(
        &mut self,
        operands: [Value; N],
        build: impl for<'g> FnOnce([Term<'g>; N]) -> Term<'g>,
    ) -> Value;

    /// The number of each row or column, counted from `first`, in a batch of one.
    fn numbers(&mut self, matrices: Value, side: Side, first: i64) -> Value;

    fn part(&mut self, matrices: Value, side: Side, range: Range<i64>) -> Value;

    fn transposed(&mut self, matrices: Value) -> Value;

    /// The rows or columns at `places`, which are broadcast over the other dimensions.
    fn lines(&mut self, matrices: Value, side: Side, places: Value) -> Value;

    /// `matrices` with `lines` written at `places`, which differ. A line that is too short ends at the last place of the other side.
    fn with_lines(&mut self, matrices: Value, side: Side, places: Value, lines: Value) -> Value;

    /// Combines the rows into one row, or the columns into one column.
    fn combined(&mut self, op: ScalarOp, matrices: Value, side: Side) -> Value;

    /// A constant with the batch of `matrices`.
    fn filled(&mut self, value: Scalar, matrices: Value, shape: [i64; 2]) -> Value;
}

fn dim(graph: &Graph, matrices: Value, side: Side) -> usize {
    graph.ty(matrices).rank() - side as usize
}

fn broadcast(graph: &mut Graph, value: Value, dims: &[i64]) -> Value {
    graph.view(value, axes_of(graph.dims(value)), dims)
}

impl Lines for Graph {
    fn extent(&self, matrices: Value, side: Side) -> i64 {
        self.dims(matrices)[dim(self, matrices, side)]
    }

    fn each<const N: usize>(
        &mut self,
        operands: [Value; N],
        build: impl for<'g> FnOnce([Term<'g>; N]) -> Term<'g>,
    ) -> Value {
        let widest = |dim| operands.iter().filter_map(|&operand| self.dims(operand).get(dim).copied()).max();
        let dims: Dims = (0..).map_while(widest).collect();
        let operands = operands.map(|operand| broadcast(self, operand, &dims));
        formula(self, &operands, |terms| vec![build(std::array::from_fn(|number| terms[number]))])[0]
    }

    fn numbers(&mut self, matrices: Value, side: Side, first: i64) -> Value {
        let (mut dims, along) = (vec![1; self.ty(matrices).rank()], dim(self, matrices, side));
        dims[along] = self.extent(matrices, side);
        let numbers = self.iota(DType::I32, &dims, along);
        self.each([numbers], |[number]| number + first as f64)
    }

    fn part(&mut self, matrices: Value, side: Side, range: Range<i64>) -> Value {
        let along = dim(self, matrices, side);
        let dims = self.ty(matrices).with_extent(along, range.end - range.start).dims;
        let mut coords = axes_of(&dims);
        coords[along] = coords[along].clone() + range.start;
        self.view(matrices, coords, &dims)
    }

    fn transposed(&mut self, matrices: Value) -> Value {
        let rows = dim(self, matrices, Side::Rows);
        self.transpose(matrices, &Vec::from_iter((0..rows).chain([rows + 1, rows])))
    }

    fn lines(&mut self, matrices: Value, side: Side, places: Value) -> Value {
        let along = dim(self, matrices, side);
        let ty = self.ty(matrices).with_extent(along, self.dims(places).get(along).copied().unwrap_or(1));
        let (mut map, places) = (IndexMap::identity(&ty.dims), broadcast(self, places, &ty.dims));
        map.coords[along] = Expr::symbol(0, 0, self.extent(matrices, side) - 1);
        self.push(Op::View(map), &[matrices, places], ty)
    }

    fn with_lines(&mut self, matrices: Value, side: Side, places: Value, lines: Value) -> Value {
        let (ty, dims) = (self.ty(matrices).clone(), self.ty(lines).dims.clone());
        let mut map = IndexMap::identity(&dims);
        (0..dims.len()).for_each(|dim| map.coords[dim] = map.coords[dim].clone() + (ty.dims[dim] - dims[dim]));
        map.coords[dim(self, matrices, side)] = Expr::symbol(0, 0, self.extent(matrices, side) - 1);
        let operands = [matrices, lines, self.splat(Scalar::bool(true), &dims), broadcast(self, places, &dims)];
        self.push(Op::Scatter(Arc::new(Scatter { map, combiner: None, unique: true })), &operands, ty)
    }

    fn combined(&mut self, op: ScalarOp, matrices: Value, side: Side) -> Value {
        let along = dim(self, matrices, side);
        let (dims, line) = (self.ty(matrices).with_extent(along, 1).dims, self.fold(op, matrices, &[along]));
        self.broadcast(line, &dims, &Vec::from_iter((0..dims.len()).filter(|&dim| dim != along)))
    }

    fn filled(&mut self, value: Scalar, matrices: Value, shape: [i64; 2]) -> Value {
        let batch = &self.dims(matrices)[..dim(self, matrices, Side::Rows)];
        self.splat(value, &[batch, &shape].concat())
    }
}
