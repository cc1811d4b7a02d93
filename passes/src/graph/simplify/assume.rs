//! Simplification under an assumption, by which passes prove what a loop's body does when a condition holds.

use xlac_ir::DType;
use xlac_ir::graph::{Op, Value, Values};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::Simplifier;
use crate::analysis::storage::storage;

impl Simplifier {
    /// From now on, inlining takes every element of `condition` to be `holds`.
    pub fn assume(&mut self, condition: Value, holds: bool) {
        let mut pending = vec![(condition, holds)];
        while let Some((value, holds)) = pending.pop() {
            let constant = self.splat(Scalar::bool(holds), &self.graph.ty(value).dims.clone());
            if self.assumed.insert(value, constant).is_some() {
                continue;
            }
            let node = self.graph.definition(value);
            match (&node.op, holds) {
                (Op::Map(ScalarOp::Not), _) => pending.push((node.operands[0], !holds)),
                (Op::Map(ScalarOp::And), true) | (Op::Map(ScalarOp::Or), false) => {
                    pending.extend(node.operands.iter().map(|&operand| (operand, holds)))
                }
                _ => pending.push((storage(&self.graph, value), holds)),
            }
            debug_assert_eq!(self.graph.dtype(value), DType::Bool);
        }
    }

    pub fn as_assumed(&self, values: &[Value]) -> Values {
        values.iter().map(|value| *self.assumed.get(value).unwrap_or(value)).collect()
    }
}
