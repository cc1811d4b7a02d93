//! Turns the grouped matmuls that no tile pipeline takes into batches of ordinary ones, with at most twice the work.
//!
//! The rows are cut into as many blocks as there are groups. A *segment* is a block together with one of the groups that
//! meet it. Segment `g + b` is that of group `g` and block `b`.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, GroupedDot, Node, Op, Ragged, Scatter, Value};
use xlac_ir::index::{Expr, IndexMap, axes_of};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, Target, TensorType};

use crate::analysis::library::{ROW_ALIGNMENT, can_pipeline};
use crate::rewrite::{one, rebuild_nested};

/// Blocks have a multiple of this many rows, and a pipeline takes no fewer.
const ROW_MULTIPLE: i64 = 8;

pub fn expand(graph: &Graph, target: &Target, tf32: bool) -> Graph {
    let rule = |out: &mut Graph, node: &Node, operands: &[Value]| {
        let Op::GroupedDot(grouped) = node.op else { return None };
        let ty = graph.ty(node.results[0]);
        let (dtype, &[_, m, k]) = (out.dtype(operands[0]), out.dims(operands[0])) else { unreachable!("of rank 3") };
        // Only 16-bit tiles can be summed down their rows.
        let is_allowed = dtype.is_integer() || tf32 && !grouped.exact;
        let is_pipelined = can_pipeline(target, dtype, ty.dtype)
            && (dtype.bits() == 16 || is_allowed && grouped.ragged == Ragged::Rows)
            && [k, ty.dims[2]].iter().all(|row| row * dtype.bytes() % ROW_ALIGNMENT == 0)
            && m >= ROW_MULTIPLE;
        (!is_pipelined)
            .then(|| one(Segments::new(out, operands[2], m).multiply(grouped, [operands[0], operands[1]], ty)))
    };
    rebuild_nested(graph, |region| expand(region, target, tf32), rule)
}

struct Segments<'a> {
    graph: &'a mut Graph,
    offsets: Value,
    groups: i64,
    /// The rows of a block.
    block: i64,
    count: i64,
}

impl<'a> Segments<'a> {
    fn new(graph: &'a mut Graph, offsets: Value, rows: i64) -> Self {
        let groups = graph.dims(offsets)[0] - 2;
        let block = ((rows - 1) / (groups * ROW_MULTIPLE) + 1) * ROW_MULTIPLE;
        Self { graph, offsets, groups, block, count: groups + (rows - 1) / block }
    }

    fn with_constant(&mut self, op: ScalarOp, value: Value, constant: i64) -> Value {
        let constant = self.graph.splat_like(constant as f64, value);
        self.graph.map(op, &[value, constant])
    }

    /// The group of each of so many places, given those at which the groups after the first start.
    fn group_of(&mut self, starts: Value, places: i64) -> Value {
        let dims = [places, self.graph.dims(starts)[0]];
        let (place, starts) = (self.graph.iota(DType::I32, &dims, 0), self.graph.broadcast(starts, &dims, &[1]));
        let has_started = self.graph.map(ScalarOp::Compare(Comparison::Le), &[starts, place]);
        let has_started = self.graph.convert(has_started, DType::I32);
        self.graph.fold(ScalarOp::Add, has_started, &[1])
    }

    /// `source` at `coords`, whose symbol is the element of `indices` for the result's leading dimensions.
    fn gather(&mut self, source: Value, coords: Vec<Expr>, indices: Value, dims: &[i64]) -> Value {
        let indices = self.graph.broadcast(indices, dims, &Vec::from_iter(0..self.graph.ty(indices).rank()));
        let ty = TensorType::new(self.graph.dtype(source), dims);
        self.graph.push(Op::View(IndexMap::new(coords)), &[source, indices], ty)
    }

    /// The `rows` of a matrix, for each segment.
    fn rows_of(&mut self, matrix: Value, rows: Value) -> Value {
        let (last, columns) = (self.graph.dims(matrix)[1] - 1, self.graph.dims(matrix)[2]);
        let coords = vec![0.into(), Expr::symbol(0, 0, last), Expr::axis(2, columns)];
        self.gather(matrix, coords, rows, &[self.count, self.block, columns])
    }

    fn multiply(&mut self, grouped: GroupedDot, operands: [Value; 2], ty: &TensorType) -> Value {
        use ScalarOp::{Add, And, Compare, Div, Mul, Select, Sub};
        let Self { offsets, groups, block, count, .. } = *self;
        let (k, n, sizes) = (self.graph.dims(operands[0])[2], ty.dims[2], [count, block]);
        let starts = self.graph.slice(offsets, &[1], &[1], &[groups - 1]);
        let (first_blocks, earlier) =
            (self.with_constant(Div, starts, block), self.graph.iota(DType::I32, &[groups - 1], 0));
        let first_segments = self.graph.map(Add, &[first_blocks, earlier]);
        let first_segments = self.with_constant(Add, first_segments, 1);
        let group = self.group_of(first_segments, count);
        let ([segment, place], own) =
            ([0, 1].map(|dim| self.graph.iota(DType::I32, &sizes, dim)), self.graph.broadcast(group, &sizes, &[0]));
        let own = self.graph.map(Sub, &[segment, own]);
        let first_row = self.with_constant(Mul, own, block);
        let rows = self.graph.map(Add, &[first_row, place]);
        let (left, any_group) = (self.rows_of(operands[0], rows), Expr::symbol(0, 0, groups - 1));
        let dot = |contracted| Op::Dot(Arc::new(Dot::new(vec![(0, 0)], vec![(contracted, 1)], grouped.exact)));
        let in_stack = vec![any_group.clone(), Expr::axis(1, k), Expr::axis(2, n)];
        let unless_outside = |graph: &mut Graph, inside: Value, value: Value| {
            let (dims, zero) = (graph.dims(value).to_vec(), graph.splat_like(0.0, value));
            let inside = graph.broadcast(inside, &dims, &[0, 1]);
            graph.map(Select, &[inside, value, zero])
        };

        if grouped.ragged == Ragged::Rows {
            let right = self.gather(operands[1], in_stack, group, &[count, k, n]);
            let products = self.graph.push(dot(2), &[left, right], TensorType::new(ty.dtype, &[count, block, n]));
            let (group, axes) = (self.group_of(starts, ty.dims[1]), axes_of(&ty.dims));
            let group = self.graph.reshape(group, &ty.dims[..2]);
            let coords = vec![any_group + axes[1].floor_div(block), axes[1].modulo(block), axes[2].clone()];
            let result = self.gather(products, coords, group, &ty.dims);
            let (row, end) = (
                self.graph.iota(DType::I32, &ty.dims[..2], 1),
                self.graph.view(offsets, vec![groups.into()], &ty.dims[..2]),
            );
            let is_grouped = self.graph.map(Compare(Comparison::Lt), &[row, end]);
            return unless_outside(self.graph, is_grouped, result);
        }
        let [has_started, is_before_end] = [(0, Comparison::Ge), (1, Comparison::Lt)].map(|(next, how)| {
            let limit = self.gather(offsets, vec![any_group.clone() + next], group, &sizes);
            self.graph.map(Compare(how), &[rows, limit])
        });
        let (inside, right) = (self.graph.map(And, &[has_started, is_before_end]), self.rows_of(operands[1], rows));
        let masked = [left, right].map(|operand| unless_outside(self.graph, inside, operand));
        let (wide, dims) = (ty.dtype.arithmetic(), [count, k, n]);
        let products = self.graph.push(dot(1), &masked, TensorType::new(wide, &dims));
        let combiner = Some(Arc::new(ScalarFn::binary(Add, wide)));
        let scatter = Op::Scatter(Arc::new(Scatter { map: IndexMap::new(in_stack), combiner, unique: false }));
        let (zeros, always) =
            (self.graph.splat(Scalar::zero(wide), &ty.dims), self.graph.splat(Scalar::bool(true), &dims));
        let group = self.graph.broadcast(group, &dims, &[0]);
        let sums = self.graph.push(scatter, &[zeros, products, always, group], ty.with_dtype(wide));
        self.graph.convert(sums, ty.dtype)
    }
}
