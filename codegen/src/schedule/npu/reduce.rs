//! Reductions, whether their strips run along the reduced axes or across them.

use xlac_ir::DType::F32;
use xlac_ir::kernel::{AxisSet, NodeId, Span};
use xlac_ir::lir::strip::{Call, Operand, Operation, Strip};
use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::scalar::ScalarOp::{self, Add, Max, Min};

use super::emitter::{Emitter, Frame, call, element, elements};
use crate::schedule::common::evaluate::{Accumulator, Counter, Partial, Reduction, cascade, neutral, reductions};

impl Emitter<'_> {
    pub fn reduce(&mut self, b: &mut Builder, frame: &mut Frame, node: NodeId) -> Vec<Operand> {
        let nest = self.nest;
        let reduction =
            reductions(nest).into_iter().find(|found| found.node == node).expect("results are of reductions");
        let axes = if reduction.span == Span::Row { nest.inner_axes() } else { nest.outer_axes() };
        let inits = self.values(b, frame, reduction.inits);
        let steps: i64 = self.plan.steps(axes & !self.plan.whole()).iter().product();
        if self.varies(node) {
            return self.reduce_across(b, frame, &reduction, (axes, steps), &inits);
        }
        // Without a call that folds a strip, each of its elements is a step.
        let is_scalar = axes & self.plan.along != 0 && self.native(&reduction).is_none();
        let counter = cascade([&reduction], if is_scalar { nest.points(axes) } else { steps }, 1).start(b);
        let inits: Vec<Reg> = inits.iter().map(|&init| element(b, init, &0.into())).collect();
        let total = counter.accumulator(b, reduction.combiner, &inits);
        self.each(b, frame, axes, reduction.inputs, &mut |this, b, frame| {
            this.add_along(b, frame, &reduction, axes, (&total, &counter))
        });
        total.total(b).into_iter().map(Operand::Scalar).collect()
    }

    /// Each element of a strip has a total of its own, so each level of the cascade is a strip.
    fn reduce_across(
        &mut self,
        b: &mut Builder,
        frame: &mut Frame,
        reduction: &Reduction,
        (axes, steps): (AxisSet, i64),
        inits: &[Operand],
    ) -> Vec<Operand> {
        let (counter, count) = (cascade([reduction], steps, 1).start(b), frame.count);
        let mut levels = vec![Vec::from_iter(inits.iter().map(|&init| self.duplicate(b, init, count)))];
        let mut empty = Partial::new();
        for _ in 1..counter.cascade.levels() {
            let inits: Vec<Reg> = inits.iter().map(|&init| element(b, init, &0.into())).collect();
            empty = neutral(b, reduction.combiner, &inits);
            levels.push(empty.iter().map(|&value| self.duplicate(b, Operand::Scalar(value), count)).collect());
        }
        let strips = |level: usize| Vec::from_iter(levels[level].iter().copied().map(Operand::Strip));
        let carry = |this: &mut Self, b: &mut Builder, level: usize| {
            this.add_across(b, count, reduction, &levels[level + 1], &strips(level));
            levels[level].iter().zip(&empty).for_each(|(&strip, &value)| this.fill(b, strip, value, count));
        };
        self.each(b, frame, axes, reduction.inputs, &mut |this, b, frame| {
            let inputs = this.values(b, frame, reduction.inputs);
            this.add_across(b, frame.count, reduction, &levels[0], &inputs);
            counter.step_with(b, &mut |b, level| carry(this, b, level));
        });
        counter.cascade.carry_all(b, &mut |b, level| carry(self, b, level));
        strips(levels.len() - 1)
    }

    /// The combiner, if the vector unit has it.
    fn native(&self, reduction: &Reduction) -> Option<ScalarOp> {
        let is_f32 = self.nest.node(reduction.node).dtype == F32;
        reduction.combiner.as_binary().filter(|op| is_f32 && matches!(op, Add | Min | Max))
    }

    /// Adds `inputs` to `totals`, element by element.
    fn add_across(&mut self, b: &mut Builder, count: Reg, reduction: &Reduction, totals: &[Strip], inputs: &[Operand]) {
        if let Some(op) = self.native(reduction) {
            let (to, from) = (totals[0], vec![Operand::Strip(totals[0]), inputs[0]]);
            return call(b, Call::Apply { operation: Operation::Map(op), to, from, count });
        }
        self.scalar_loop(b, count, |_, b, at| {
            let both = totals.iter().copied().map(Operand::Strip).chain(inputs.iter().copied());
            let arguments: Vec<Reg> = both.map(|value| element(b, value, &at)).collect();
            for (&total, new) in totals.iter().zip(b.call(reduction.combiner, &arguments)) {
                elements(b, total).store(b, &at, None, new, 1);
            }
        });
    }

    /// All elements of a strip go into one total.
    fn add_along(
        &mut self,
        b: &mut Builder,
        frame: &mut Frame,
        reduction: &Reduction,
        axes: AxisSet,
        (total, counter): (&Accumulator, &Counter),
    ) {
        let inputs = self.values(b, frame, reduction.inputs);
        let add = |b: &mut Builder, inputs: &[Operand], at| {
            total.update(b, |b, old| {
                let new: Vec<Reg> = inputs.iter().map(|&input| element(b, input, &at)).collect();
                reduction.merge(b, old, &new)
            });
            counter.step(b, [total]);
        };
        match self.native(reduction) {
            _ if axes & self.plan.along == 0 => add(b, &inputs, 0.into()),
            Some(op) => {
                let from = [self.spread(b, inputs[0], frame.count), self.strip(b, F32)].map(Operand::Strip);
                let folded = self.apply(b, Operation::Fold(op), &from, F32, frame.count);
                b.stmt(Stmt::Barrier);
                add(b, &[Operand::Strip(folded)], 0.into());
            }
            None => self.scalar_loop(b, frame.count, |_, b, at| add(b, &inputs, at)),
        }
    }
}
