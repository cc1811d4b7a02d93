//! The gradient of the scores as a tensor, for uses that no kernel has, such as the gradient of a learnt bias.
//!
//! It is computed from the terms that the kernels have, and so with their roundings. Nothing as large as the scores is
//! then kept from the forward pass.

use std::sync::Arc;

use xlac_ir::graph::{Dot, Op, Value};
use xlac_ir::index::{Coords, Expr, axes_of, linearize};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, Dims, TensorType};

use super::Finder;
use super::assemble::Space;
use super::lift::{Frame, Memo};
use super::terms::{Side, Term};
use crate::analysis::storage::through_views;

/// The bits of an `F32` that attention multiplies on tensor cores.
const TF32_BITS: u64 = 0xffff_e000;

impl Finder<'_> {
    /// Gives a replacement to each value with several `uses` between the scores' gradient and the `weights` of a dot. Most
    /// have no use but dots, and are dropped again. The `exchanged` dots are not rounded.
    pub fn recompute_gradients(&mut self, frame: &Frame, weights: Value, exchanged: &[Value], uses: &[u32]) {
        let (mut pending, mut memo) = (vec![(weights, frame.coords.clone())], Memo::default());
        while let Some((value, coords)) = pending.pop() {
            let (value, coords) = through_views(&self.graph, value, coords);
            let node = self.graph.definition(value).clone();
            let Some(id) = self.lift(frame, value, coords.clone(), &mut memo) else { continue };
            let products =
                self.terms.reachable(&[id]).into_iter().filter(|&id| matches!(self.terms.get(id), Term::Product(..)));
            if products.count() < 2 || self.replacements.contains_key(&value) {
                continue;
            }
            pending.extend(node.operands.iter().map(|&operand| (operand, coords.clone())));
            let position = linearize(&coords, self.graph.dims(value));
            if let Some(order) = axes_in_order(frame, &position).filter(|_| uses[value.index()] > 1)
                && self.graph.ty(value).elements() == frame.extents.iter().product()
            {
                let id = self.terms.unrounded(id, exchanged);
                let tensor = self.tensor(&Space::new(frame, !0), id);
                let tensor = self.graph.transpose(tensor, &order);
                self.replace(value, tensor);
            }
        }
    }

    /// A product at every point of a frame with these `extents`, in f32.
    pub fn products(&mut self, extents: &[i64], sides: &[Side; 2]) -> Value {
        let row = extents.len() - 2;
        let operands = [0, 1].map(|side| {
            let Side { value, offset, width } = &sides[side];
            let dims = [&extents[..row], &[extents[row + side], *width]].concat();
            let axes = axes_of(&dims);
            let vector = offset.at(&[&axes[..=row], &axes[row..=row]].concat());
            let vectors = self.gathered(*value, &(vector + axes[row + 1].clone()), &dims);
            if self.graph.dtype(vectors) != DType::F32 || !self.target.has_mma() {
                return vectors;
            }
            let (bits, kept) = (self.graph.bitcast(vectors, DType::U32), Scalar::from_bits(DType::U32, TF32_BITS));
            let kept = self.graph.splat(kept, &dims);
            let bits = self.graph.map(ScalarOp::And, &[bits, kept]);
            self.graph.bitcast(bits, DType::F32)
        });
        let dot = Dot::new((0..row).map(|dim| (dim, dim)).collect(), vec![(row + 1, row + 1)], false);
        self.graph.push(Op::Dot(Arc::new(dot)), &operands, TensorType::new(DType::F32, extents))
    }
}

/// The axes from the slowest, if `position` is row-major in some order of them.
fn axes_in_order(frame: &Frame, position: &Expr) -> Option<Vec<usize>> {
    let mut order = Vec::from_iter(0..frame.extents.len());
    order.sort_by_key(|&axis| -frame.stride(position, axis));
    let (axes, dims) = (axes_of(&frame.extents), Dims::from_iter(order.iter().map(|&axis| frame.extents[axis])));
    (linearize(&Coords::from_iter(order.iter().map(|&axis| axes[axis].clone())), &dims) == *position).then_some(order)
}
