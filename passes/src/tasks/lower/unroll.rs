//! Short reductions and small matmuls, as straight-line code.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Node, Op};
use xlac_ir::index::{IndexMap, delinearize};
use xlac_ir::kernel::{self, NodeId};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{Dims, accuracy};

use super::registers::RowLayout;
use super::{Frame, Lowered, Lowerer, accumulator, operand_coords};
use crate::remarks::NotInRegisters;

/// The most multiply-adds of one matmul that a row does by itself. A larger one is faster as tiles.
const MAX_UNROLLED_MATMUL: i64 = 512;

impl Lowerer<'_> {
    pub(super) fn unroll_reduction(
        &mut self,
        frame: Frame,
        node: &Node,
        dims: &[usize],
        combiner: &Arc<ScalarFn>,
        place: &IndexMap,
    ) -> Lowered<Vec<NodeId>> {
        let (inputs, inits) = node.operands.split_at(node.results.len());
        let extents: Dims = dims.iter().map(|&dim| self.graph(frame).dims(inputs[0])[dim]).collect();
        let (combiner, scalar) = (accumulator(combiner), self.point(Vec::new()));
        let mut totals = self.combiner_arguments(frame, &combiner, inits, scalar)?;
        for position in 0..extents.iter().product::<i64>() {
            let mut there = place.clone();
            for (&dim, coordinate) in dims.iter().zip(delinearize(&position.into(), &extents)) {
                there.coords.insert(dim, coordinate);
            }
            let there = self.guarded_point(there);
            let terms = self.combiner_arguments(frame, &combiner, inputs, there)?;
            let dtype = self.builder.node(terms[0]).dtype;
            let is_product = self.graph(frame).definition(inputs[0]).op == Op::Map(ScalarOp::Mul) && dtype.is_float();
            totals = match self.builder.node(terms[0]).op.clone() {
                kernel::Op::Map(ScalarOp::Mul, factors)
                    if is_product && combiner.as_binary() == Some(ScalarOp::Add) =>
                {
                    vec![self.builder.map(ScalarOp::Fma, &[factors[0], factors[1], totals[0]], dtype)]
                }
                _ => self.call(&combiner, &[totals, terms].concat()),
            };
        }
        self.count_element(frame, node.results[0], extents.iter().product::<i64>() * i64::from(combiner.cost()));
        Ok(totals)
    }

    pub(super) fn unroll_dot(&mut self, frame: Frame, node: &Node, dot: &Dot, place: &IndexMap) -> Lowered<NodeId> {
        let graph = self.graph(frame);
        let extents: Dims = dot.contracting.iter().map(|pair| graph.dims(node.operands[0])[pair.0]).collect();
        let (k, dtype) = (extents.iter().product::<i64>(), graph.dtype(node.results[0]).arithmetic());
        let per_row = RowLayout::of(graph.dims(node.results[0]), self.rows)?.count() * k;
        if k > accuracy::SERIAL_TERMS || per_row > MAX_UNROLLED_MATMUL || !dtype.is_float() {
            return Err(NotInRegisters::NeedsBuffers);
        }
        let mut total = self.builder.constant(Scalar::zero(dtype));
        for position in 0..k {
            let along = delinearize(&position.into(), &extents);
            let mut factors = Vec::new();
            for (&operand, coords) in node.operands.iter().zip(operand_coords(graph, node, dot, &place.coords, &along))
            {
                let there = self.guarded_point(IndexMap { coords, guard: place.guard.clone() });
                let element = self.exact(frame, operand, there)?;
                factors.push(self.builder.convert(element, dtype));
            }
            total = self.builder.map(ScalarOp::Fma, &[factors[0], factors[1], total], dtype);
        }
        self.count_element(frame, node.results[0], k);
        Ok(total)
    }
}
