//! Constant folding, of small tensors only.

use xlac_ir::graph::{Op, Value};
use xlac_ir::index::{Variable, linearize};
use xlac_ir::scalar::{Scalar, ScalarOp, eval};
use xlac_ir::{Literal, TensorType, row_major_strides};

use super::{Constants, Simplifier};
use crate::analysis::operands::as_splat;

impl Simplifier {
    pub(super) fn fold(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Option<Value> {
        let [ty] = types else { return None };
        match op {
            Op::Iota(dim) if ty.dims[*dim] == 1 => Some(self.splat(Scalar::from_int(ty.dtype, 0), &ty.dims)),
            Op::Map(op) if operands.iter().all(|&operand| as_splat(&self.graph, operand).is_some()) => {
                let scalars: Vec<_> = operands.iter().filter_map(|&operand| as_splat(&self.graph, operand)).collect();
                Some(self.splat(eval(*op, &scalars, ty.dtype), &ty.dims))
            }
            Op::Reduce { combiner, .. } if combiner.as_binary().is_some_and(is_idempotent) => {
                let [input, init] = [0, 1].map(|number| as_splat(&self.graph, operands[number]));
                let (input, init) = input.zip(init).filter(|(input, init)| input.dtype() == init.dtype())?;
                Some(self.splat(combiner.eval(&[init, input])[0], &ty.dims))
            }
            _ if self.constants == Constants::Opaque => None,
            Op::Constant(literal) if !literal.is_weight() => {
                let first = literal.get(0);
                literal.iter().all(|element| element == first).then(|| self.splat(first, &ty.dims))
            }
            Op::View(map) if operands.len() == 1 && map.coords.iter().all(|place| place.as_constant().is_some()) => {
                let position = linearize(&map.coords, self.graph.dims(operands[0])).as_constant()?;
                Some(self.splat(self.element(operands[0], position)?, &ty.dims))
            }
            _ if ty.elements() > Literal::MAX_FOLDED => None,
            _ => {
                let literal = Literal::from_scalars(ty.clone(), self.elements(op, operands, ty)?);
                Some(self.push(Op::Constant(literal), &[], ty.clone()))
            }
        }
    }

    fn elements(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Vec<Scalar>> {
        let strides = row_major_strides(&ty.dims);
        let element = |position: i64| match op {
            Op::Map(op) => {
                let scalars: Option<Vec<_>> = operands.iter().map(|&operand| self.element(operand, position)).collect();
                Some(eval(*op, &scalars?, ty.dtype))
            }
            // A broadcast is left alone: as a view it says along which dimensions nothing changes.
            Op::View(map) if operands.len() == 1 && ty.elements() <= self.graph.ty(operands[0]).elements() => {
                self.element(operands[0], 0)?;
                let coordinate = |variable| match variable {
                    Variable::Axis { id, extent } => position / strides[id as usize] % extent,
                    Variable::Symbol { min, .. } => min,
                };
                self.element(operands[0], linearize(&map.coords, self.graph.dims(operands[0])).evaluate(&coordinate))
            }
            _ => None,
        };
        (0..ty.elements()).map(element).collect()
    }

    fn element(&self, value: Value, position: i64) -> Option<Scalar> {
        match &self.graph.definition(value).op {
            Op::Splat(scalar) => Some(*scalar),
            Op::Constant(literal) if !literal.is_weight() => Some(literal.get(position)),
            _ => Some(self.known_indices(value)?[position as usize]),
        }
    }

    /// The elements of a vector that joins known integers, as JAX builds the start of a static slice in `x.at[1:, 2:]`.
    pub(super) fn known_indices(&self, value: Value) -> Option<Vec<Scalar>> {
        let (node, ty) = (self.graph.definition(value), self.graph.ty(value));
        let joins_scalars = matches!(node.op, Op::Concatenate(_)) && ty.elements() == node.operands.len() as i64;
        let parts = (joins_scalars && ty.dtype.is_integer()).then_some(&node.operands)?;
        parts.iter().map(|&part| as_splat(&self.graph, part)).collect()
    }
}

fn is_idempotent(op: ScalarOp) -> bool {
    matches!(op, ScalarOp::And | ScalarOp::Or | ScalarOp::Min | ScalarOp::Max)
}
