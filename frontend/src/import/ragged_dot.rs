//! `chlo.ragged_dot`, as a dense matmul with one masked copy of the left operand for each group.

use std::sync::Arc;

use xlac_ir::graph::{Op as GraphOp, Value};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::Builder;
use super::contraction::read_dot;
use super::math::formula;
use super::types::Parts;
use crate::module::{Attributes, Op, dimensions};

impl Builder<'_> {
    pub fn ragged_dot(&mut self, op: Op, x: &[Parts], result: &TensorType) -> Result<Vec<Value>> {
        let numbers = op.fields("ragged_dot_dimension_numbers")?;
        let mut dot = read_dot(op, numbers)?;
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
        let kin =
            if contracted { dot.contracting.iter().map(|pair| pair.0).collect() } else { dot.free_dims(0, lhs.len()) };
        let varying = dot.batch.iter().map(|pair| pair.0).chain(kin.into_iter().take_while(|&dim| dim != ragged));
        let mut placement: Vec<_> = varying.take(leading.len()).collect();
        let group = lhs.len();
        match dimensions(numbers.ints_or_empty("rhs_group_dimensions")?)[..] {
            _ if !placement.iter().map(|&dim| &lhs[dim]).eq(leading) => return Err(malformed()),
            [] if contracted => {}
            [paired] if !contracted && rhs.get(paired) == Some(&groups) => dot.contracting.insert(0, (group, paired)),
            _ => return Err(malformed()),
        }
        placement.push(group);

        let dims = [&lhs[..], &[groups]].concat();
        let sizes = self.graph.convert(x[2][0], DType::I64);
        let zero = self.graph.splat(Scalar::zero(DType::I64), &[]);
        let sum = Arc::new(ScalarFn::binary(ScalarOp::Add, DType::I64));
        let scan = GraphOp::Scan { dim: placement.len() - 1, reverse: false, combiner: sum };
        let ends = self.graph.push(scan, &[sizes, zero], self.graph.ty(sizes).clone());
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
}
