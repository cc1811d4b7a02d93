//! Selects in register loops that become branches: all rows go the same way, and an arm costs more than the test.

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::{Evaluator, Point};

/// The simple operations that repay a branch.
const WORTH_A_BRANCH: u32 = 12;

/// A select, and the place among its operands of one of its arms.
type Arm = (NodeId, usize);

impl Evaluator<'_> {
    /// Takes from `missing`, which `roots` need, the nodes that only a costly arm needs. Gives the selects that have such an arm.
    pub(super) fn defer_arms(&self, missing: &mut Vec<NodeId>, roots: &[NodeId]) -> FxHashSet<NodeId> {
        let varies = |node: NodeId| self.dependence[node.index()] != 0;
        // The one arm that needs a node, if there is just one. An arm within another is found when the outer one is evaluated.
        let mut arms: FxHashMap<NodeId, Option<Arm>> = roots.iter().map(|&root| (root, None)).collect();
        let mut costs = FxHashMap::<Arm, u32>::default();
        for &id in missing.iter().rev() {
            let Op::Map(op, operands) = &self.nest.node(id).op else {
                arms.insert(id, None);
                self.nest.node(id).op.for_each_operand(&mut |operand| _ = arms.insert(operand, None));
                continue;
            };
            let own = *arms.entry(id).and_modify(|arm| *arm = arm.filter(|_| varies(id))).or_default();
            own.into_iter().for_each(|arm| *costs.entry(arm).or_default() += op.cost());
            let is_uniform_select = *op == ScalarOp::Select && varies(id) && !varies(operands[0]);
            for (place, &operand) in operands.iter().enumerate() {
                let arm = own.or((is_uniform_select && place > 0).then_some((id, place)));
                arms.entry(operand).and_modify(|known| *known = known.filter(|_| *known == arm)).or_insert(arm);
            }
        }
        let lazy: FxHashSet<_> =
            costs.into_iter().filter(|(_, cost)| *cost >= WORTH_A_BRANCH).map(|(arm, _)| arm.0).collect();
        missing.retain(|node| arms[node].is_none_or(|(select, _)| !lazy.contains(&select)));
        lazy
    }

    /// Evaluates only the arm that `condition` takes.
    pub(super) fn branch(&self, b: &mut Builder, point: &Point, condition: NodeId, arms: [NodeId; 2]) -> Reg {
        let zero = b.constant(Scalar::zero(self.nest.node(arms[0]).dtype), point.lanes);
        let (result, condition) = (b.var(zero), b.extract(point.known(condition), 0));
        let take = |b: &mut Builder, arm: NodeId| {
            let value = self.value(b, &mut point.clone(), arm);
            let value = b.splat(value, point.lanes);
            b.set(result, value);
        };
        b.branch(condition, |b| take(b, arms[0]), |b| take(b, arms[1]));
        b.get(result)
    }
}
