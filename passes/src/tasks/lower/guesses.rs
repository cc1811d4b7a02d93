//! What a row assumes of the other rows and of the host, so that it need not wait for them.
//!
//! Each guess comes with a test that the row can do alone. If that fails the row stops, and the whole
//! [attempt](xlac_ir::graph::Op::Attempt) is given up.

use xlac_ir::DType;
use xlac_ir::graph::Node;
use xlac_ir::kernel::{self, NodeId};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::{Frame, Lowered, Lowerer};
use crate::analysis::votes::usual_answer;
use crate::remarks::NotInRegisters;

/// The most iterations of an attempt's loop, unless it has a limit of its own.
const MAX_ITERATIONS: i128 = 1 << 20;

impl Lowerer<'_> {
    /// If `node` is an `any` or an `all` across the rows: its usual answer, and whether this row's part contradicts it.
    pub(super) fn across_rows(&mut self, frame: Frame, node: &Node) -> Lowered<Option<(bool, NodeId)>> {
        let graph = self.graph(frame);
        let is_batched =
            || super::registers::layouts(graph.dims(node.operands[0])).any(|layout| layout.rows == self.rows);
        let Some(usual) = usual_answer(graph, node).filter(|_| self.rows > 1 && is_batched()) else { return Ok(None) };
        let own = self.registers(frame, node.operands[0])?.elements;
        let contradictions: Vec<_> = own.into_iter().map(|part| if usual { self.not(part) } else { part }).collect();
        Ok(Some((usual, self.any(contradictions))))
    }

    /// Guesses that `condition` is false, in every row. Where guesses are not allowed, that is the `refusal`.
    pub(super) fn guess_false(&mut self, frame: Frame, condition: NodeId, refusal: NotInRegisters) -> Lowered<()> {
        let scope = self.scope(frame);
        let id = scope.body_of.filter(|_| self.may_guess).ok_or(refusal)?;
        let fails = self.all([condition].into_iter().chain(scope.active));
        self.loops[id as usize].failures.push(fails);
        self.loops[id as usize].guesses_of_others = true;
        self.has_guessed = true;
        Ok(())
    }

    /// A row that has missed another's news might go on for ever, so at some point it gives up.
    pub(super) fn limit_iterations(&mut self, id: u32) {
        let iteration = self.builder.push(kernel::Op::Iteration { id }, DType::I32);
        let most = self.builder.constant(Scalar::from_int(DType::I32, MAX_ITERATIONS));
        let is_spent = self.builder.map(ScalarOp::Compare(Comparison::Ge), &[iteration, most], DType::Bool);
        self.loops[id as usize].failures.push(is_spent);
    }

    pub(super) fn bool(&mut self, value: bool) -> NodeId {
        self.builder.constant(Scalar::bool(value))
    }

    pub(super) fn not(&mut self, condition: NodeId) -> NodeId {
        self.builder.map(ScalarOp::Not, &[condition], DType::Bool)
    }

    pub(super) fn all(&mut self, conditions: impl IntoIterator<Item = NodeId>) -> NodeId {
        self.connect(ScalarOp::And, true, conditions)
    }

    pub(super) fn any(&mut self, conditions: impl IntoIterator<Item = NodeId>) -> NodeId {
        self.connect(ScalarOp::Or, false, conditions)
    }

    fn connect(&mut self, op: ScalarOp, identity: bool, conditions: impl IntoIterator<Item = NodeId>) -> NodeId {
        let mut total = None;
        for condition in conditions {
            if self.builder.as_constant(condition) != Some(Scalar::bool(identity)) {
                total = Some(total.map_or(condition, |total| self.builder.map(op, &[total, condition], DType::Bool)));
            }
        }
        total.unwrap_or_else(|| self.bool(identity))
    }
}
