//! `chlo.ragged_dot`, and the composite that xlac makes of JAX's. Without batches it is a grouped matmul. With them it is a
//! dense one, with a masked copy of the left operand for each group.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Graph, GroupedDot, Op as GraphOp, Ragged, Value};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::Builder;
use super::contraction::read_dot;
use super::math::formula;
use super::types::Parts;
use crate::module::{Attributes, Fields, Op, dimensions};

impl Builder<'_> {
    pub fn ragged_dot(&mut self, op: Op, numbers: Fields, x: &[Parts], result: &TensorType) -> Result<Vec<Value>> {
        let mut dot = read_dot(op, numbers)?;
        dot.exact |= numbers.flag("exact")?;
        let (lhs, rhs, sizes) = (self.graph.dims(x[0][0]).to_vec(), self.graph.dims(x[1][0]), self.graph.dims(x[2][0]));
        let malformed = || op.error("its dimension numbers do not suit its operands");
        let matched =
            |&(left, right): &(usize, usize)| lhs.get(left).is_some_and(|extent| rhs.get(right) == Some(extent));
        let (&[ragged], Some((&groups, leading))) =
            (&dimensions(numbers.ints("lhs_ragged_dimensions")?)[..], sizes.split_last())
        else {
            return Err(malformed());
        };
        if ragged >= lhs.len() || !dot.batch.iter().chain(&dot.contracting).all(matched) {
            return Err(malformed());
        } else if lhs.contains(&0) || groups == 0 {
            return Ok(self.zeros(&vec![result.clone(); x[0].len()]));
        } else if dot.batch.iter().any(|pair| pair.0 == ragged) {
            return Ok(self.contract(dot, &x[0], &x[1], result.dtype));
        }

        // The sizes may differ along the batch dimensions, and along those of the ragged one's kind that precede it.
        let contracted = dot.contracting.iter().any(|pair| pair.0 == ragged);
        let kin: Vec<usize> =
            if contracted { dot.contracting.iter().map(|pair| pair.0).collect() } else { dot.free_dims(0, lhs.len()) };
        let varying = dot.batch.iter().map(|pair| pair.0).chain(kin.iter().copied().take_while(|&dim| dim != ragged));
        let mut placement: Vec<_> = varying.take(leading.len()).collect();
        let group = lhs.len();
        let kind = match dimensions(numbers.ints_or_empty("rhs_group_dimensions")?)[..] {
            _ if !placement.iter().map(|&dim| &lhs[dim]).eq(leading) => return Err(malformed()),
            [] if contracted => Ragged::Sums,
            [paired] if !contracted && rhs.get(paired) == Some(&groups) => {
                dot.contracting.insert(0, (group, paired));
                Ragged::Rows
            }
            _ => return Err(malformed()),
        };
        if dot.batch.is_empty() && kin.len() == 1 && !rhs.contains(&0) {
            let (rows, columns) = (dot.free_dims(0, lhs.len()), dot.free_dims(1, rhs.len()));
            let dims = rows.iter().map(|&dim| lhs[dim]).chain(columns.iter().map(|&dim| rhs[dim]));
            if !contracted.then_some(groups).into_iter().chain(dims).eq(result.dims.iter().copied()) {
                return Err(malformed());
            }
            return Ok(self.grouped_dot(kind, &dot, ragged, x, result));
        }
        placement.push(group);

        let dims = [&lhs[..], &[groups]].concat();
        let sizes = self.graph.convert(x[2][0], DType::I64);
        let ends = running_sum(&mut self.graph, sizes);
        let [sizes, ends] = [sizes, ends].map(|value| self.graph.broadcast(value, &dims, &placement));
        let place = self.graph.iota(DType::I64, &dims, ragged);
        let masked = self.each(&x[0], |graph, part| {
            let copies = graph.broadcast(part, &dims, &Vec::from_iter(0..group));
            formula(graph, &[copies, place, sizes, ends], |x| {
                vec![x[0].unless(x[1].lt(x[3] - x[2]) | x[1].ge(x[3]), 0.0)]
            })[0]
        });

        // A free group dimension is the left operand's last, and belongs first.
        let position = group.saturating_sub(dot.contracting.len());
        let product = self.contract(dot, &masked, &x[1], result.dtype);
        let mut permutation = Vec::from_iter(0..self.graph.ty(product[0]).rank());
        if contracted {
            permutation[..=position].rotate_right(1);
        }
        Ok(self.each(&product, |graph, part| graph.transpose(part, &permutation)))
    }

    /// For ragged rows, the first contracted pair of `dot` names the right operand's groups.
    fn grouped_dot(&mut self, kind: Ragged, dot: &Dot, ragged: usize, x: &[Parts], result: &TensorType) -> Vec<Value> {
        let ranks = [0, 1].map(|side| self.graph.ty(x[side][0]).rank());
        let (left, right): (Vec<_>, Vec<_>) = dot.contracting.iter().copied().unzip();
        let [left_free, right_free] = [0, 1].map(|side| dot.free_dims(side, ranks[side]));
        let classes: [[&[usize]; 3]; 2] = match kind {
            Ragged::Rows => [[&[], &[ragged], &left[1..]], [&right[..1], &right[1..], &right_free]],
            Ragged::Sums => [[&[], &left, &left_free], [&[], &right, &right_free]],
        };
        let [lhs, rhs] = [0, 1].map(|side| {
            self.each(&x[side], |graph, part| {
                let dims = classes[side].map(|class| class.iter().map(|&dim| graph.dims(part)[dim]).product());
                let ordered = graph.transpose(part, &classes[side].concat());
                graph.reshape(ordered, &dims)
            })
        });
        let (left, groups, n) =
            (self.graph.dims(lhs[0]).to_vec(), self.graph.dims(x[2][0])[0], self.graph.dims(rhs[0])[2]);
        let offsets = offsets(&mut self.graph, x[2][0], left[1]);
        let dims = if kind == Ragged::Rows { [1, left[1], n] } else { [groups, left[2], n] };
        let op = GraphOp::GroupedDot(GroupedDot { ragged: kind, exact: dot.exact });
        let product = self.bilinear(&op, [&lhs, &rhs], &[offsets], &TensorType::new(result.dtype, &dims));
        self.each(&product, |graph, part| graph.reshape(part, &result.dims))
    }
}

/// Along the last dimension of `I64`s.
fn running_sum(graph: &mut Graph, sizes: Value) -> Value {
    let (zero, ty) = (graph.splat(Scalar::zero(DType::I64), &[]), graph.ty(sizes).clone());
    let combiner = Arc::new(ScalarFn::binary(ScalarOp::Add, DType::I64));
    graph.push(GraphOp::Scan { dim: ty.rank() - 1, reverse: false, combiner }, &[sizes, zero], ty)
}

/// The offsets of a [`GroupedDot`]. Whatever the sizes are, its groups stay within the `rows`.
fn offsets(graph: &mut Graph, sizes: Value, rows: i64) -> Value {
    let [none, all] = [0, rows].map(|count| graph.splat(Scalar::from_int(DType::I64, count.into()), &[1]));
    let clamp = |graph: &mut Graph, value| formula(graph, &[value], |x| vec![x[0].max(0.0).min(rows as f64)])[0];
    let sizes = graph.convert(sizes, DType::I64);
    let sizes = clamp(graph, sizes);
    let sizes = graph.concatenate(&[none, sizes, all], 0);
    let ends = running_sum(graph, sizes);
    let ends = clamp(graph, ends);
    graph.convert(ends, DType::I32)
}
