//! Branches inside a register loop. Each row computes all that it may take, and selects among their results.

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::kernel::NodeId;
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::{Binding, Frame, Lowered, Lowerer, Point};
use crate::remarks::NotInRegisters;

impl<'a> Lowerer<'a> {
    /// Binds the results of a loop or branch that is nested in the loop being lowered, unless that has been done.
    pub(super) fn bind_control_flow(&mut self, frame: Frame, node: &'a Node) -> Lowered<()> {
        if !self.bound.insert((frame, std::ptr::from_ref(node))) {
            return Ok(());
        }
        let bindings = match &node.op {
            Op::While(inner) => self.nested_loop(frame, node, inner)?,
            _ => self.case(frame, node)?,
        };
        self.bindings.extend(node.results.iter().map(|&result| (frame, result)).zip(bindings));
        Ok(())
    }

    /// Lowers the control flow of `frame` that has effects, even if no value needs it: it must give up before them.
    pub(super) fn guard_effects(&mut self, frame: Frame) -> Lowered<()> {
        for node in self.graph(frame).nodes().iter().filter(|node| node.op.has_effects()) {
            match node.op {
                Op::While(_) | Op::Case(_) => self.bind_control_flow(frame, node)?,
                _ => return Err(NotInRegisters::SideEffects),
            }
        }
        Ok(())
    }

    fn case(&mut self, frame: Frame, node: &'a Node) -> Lowered<Vec<Binding>> {
        let (branches, scalar) = (node.op.subgraphs(), self.point(Vec::new()));
        let index = self.value(frame, node.operands[0], scalar)?;
        let equals = |number: usize| {
            let number = self.builder.constant(Scalar::from_int(DType::I32, number as i128));
            self.builder.map(ScalarOp::Compare(Comparison::Eq), &[index, number], DType::Bool)
        };
        let mut taken: Vec<_> = (0..branches.len() - 1).map(equals).collect();
        let any_other = self.any(taken.clone());
        taken.push(self.not(any_other));

        let mut entered = Vec::new();
        for (branch, taken) in branches.into_iter().zip(taken) {
            if self.builder.as_constant(taken) == Some(Scalar::bool(false)) {
                continue;
            }
            if has_own_effects(branch) {
                self.guess_false(frame, taken, NotInRegisters::SideEffects)?;
                continue;
            }
            let arguments = node.operands[1..].iter().map(|&operand| Binding::Outer(frame, operand));
            let active = self.all([taken].into_iter().chain(self.scope(frame).active));
            let inside = self.enter(branch, arguments, super::Scope { active: Some(active), ..self.scope(frame) });
            self.guard_effects(inside)?;
            entered.push((taken, inside));
        }
        if entered.is_empty() {
            return Err(NotInRegisters::SideEffects);
        }
        let result = |number: usize| {
            Binding::Branches(
                entered.iter().map(|&(taken, inside)| (taken, inside, self.graph(inside).results[number])).collect(),
            )
        };
        Ok((0..node.results.len()).map(result).collect())
    }

    /// The last of `results` is the default.
    pub(super) fn choose_branch(&mut self, results: &[(NodeId, Frame, Value)], point: Point) -> Lowered<NodeId> {
        let mut chosen = None;
        self.tally.conditional += results.len() as i64;
        for &(taken, branch, result) in results.iter().rev() {
            let element = self.exact(branch, result, point)?;
            chosen = Some(chosen.map_or(element, |later| self.select(taken, element, later)));
        }
        Ok(chosen.expect("a case has a branch"))
    }
}

/// Whether taking the branch is certain to have an effect, as that of a failed check is.
fn has_own_effects(branch: &Graph) -> bool {
    branch.nodes().iter().any(|node| node.op.has_effects() && node.op.subgraphs().is_empty())
}
