//! The arithmetic of reductions, whichever way their points are shared out.

use smallvec::SmallVec;
use xlac_ir::kernel::{Nest, NodeId, Op, Span};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::{ScalarFn, ScalarOp};

use super::{Accumulator, Cascade, Counter, Evaluator, Point};

/// One register for each input of a reduction.
pub type Partial = SmallVec<[Reg; 2]>;

#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    pub node: NodeId,
    pub span: Span,
    pub combiner: &'a ScalarFn,
    pub inputs: &'a [NodeId],
    pub inits: &'a [NodeId],
    /// How many reductions in a row must finish before this one can start.
    pub stage: usize,
}

/// The reductions of a nest, in the order of its nodes.
pub fn reductions(nest: &Nest) -> Vec<Reduction<'_>> {
    let (mut found, mut stages) = (Vec::new(), Vec::with_capacity(nest.nodes.len()));
    for (id, node) in nest.nodes.iter().enumerate() {
        let mut stage = 0;
        node.op.for_each_operand(&mut |operand| stage = stage.max(stages[operand.index()]));
        if let Op::Reduce { span, combiner, inputs, inits } = &node.op {
            found.push(Reduction { node: NodeId::new(id), span: *span, combiner, inputs, inits, stage });
            stage += 1;
        }
        stages.push(stage);
    }
    found
}

/// The cascade for a loop of `steps`, each of which adds `terms` in a row to each of the `reductions`.
pub fn cascade<'a: 'r, 'r>(reductions: impl IntoIterator<Item = &'r Reduction<'a>>, steps: i64, terms: i64) -> Cascade {
    Cascade::of(reductions.into_iter().map(|reduction| reduction.combiner), steps, terms)
}

impl<'a> Reduction<'a> {
    /// An accumulator of no points, in vectors of `lanes`.
    pub fn accumulator(
        &self,
        b: &mut Builder,
        evaluator: &Evaluator,
        point: &mut Point,
        lanes: u32,
        counter: &Counter,
    ) -> Accumulator<'a> {
        let init = self.start(b, evaluator, point, lanes);
        counter.accumulator(b, self.combiner, &init)
    }

    /// As [`Self::add`], into an accumulator.
    pub fn accumulate(&self, b: &mut Builder, evaluator: &Evaluator, point: &mut Point, accumulator: &Accumulator) {
        accumulator.update(b, |b, partial| self.add(b, evaluator, point, partial));
    }

    /// The partial result of no points, in vectors of `lanes`.
    pub fn start(&self, b: &mut Builder, evaluator: &Evaluator, point: &mut Point, lanes: u32) -> Partial {
        evaluator.values(b, point, self.inits).into_iter().map(|init| b.splat(init, lanes)).collect()
    }

    pub fn merge(&self, b: &mut Builder, first: &[Reg], second: &[Reg]) -> Partial {
        b.call(self.combiner, &[first, second].concat())
    }

    /// Takes in the inputs at `point`, but for lanes that are past the end of a reduced axis. A vector `partial`
    /// takes them lane by lane; a scalar one takes all lanes in turn.
    pub fn add(&self, b: &mut Builder, evaluator: &Evaluator, point: &mut Point, partial: &[Reg]) -> Partial {
        let nest = evaluator.nest;
        let mask =
            evaluator.inside(b, point, if self.span == Span::Row { nest.inner_axes() } else { nest.outer_axes() });
        let factors = self.factors(nest);
        let inputs = evaluator.values(b, point, factors.unwrap_or(self.inputs));
        let step = |b: &mut Builder, partial: &[Reg], inputs: &[Reg]| match factors {
            Some(_) => [b.map(ScalarOp::Fma, &[inputs[0], inputs[1], partial[0]])][..].into(),
            None => self.merge(b, partial, inputs),
        };
        let keep = |b: &mut Builder, mask: Option<Reg>, new: Partial, old: &[Reg]| match mask {
            Some(mask) => new.iter().zip(old).map(|(&new, &old)| b.select(mask, new, old)).collect(),
            None => new,
        };
        if b.ty(partial[0]).lanes == point.lanes {
            let new = step(b, partial, &inputs);
            return keep(b, mask, new, partial);
        }
        let varying = mask.filter(|&mask| b.ty(mask).lanes > 1);
        let new = (0..point.lanes).fold(Partial::from(partial), |partial, lane| {
            let inputs: Partial = inputs.iter().map(|&input| b.extract(input, lane)).collect();
            let (new, mask) = (step(b, &partial, &inputs), varying.map(|mask| b.extract(mask, lane)));
            keep(b, mask, new, &partial)
        });
        keep(b, mask.filter(|_| varying.is_none()), new, partial)
    }

    /// The two factors, if this is a sum of products of floats.
    pub fn factors<'n>(&self, nest: &'n Nest) -> Option<&'n [NodeId]> {
        let input = nest.node(self.inputs[0]);
        match &input.op {
            Op::Map(ScalarOp::Mul, factors) if input.dtype.is_float() => {
                (self.combiner.as_binary() == Some(ScalarOp::Add)).then_some(&factors[..])
            }
            _ => None,
        }
    }

    /// Merges the lanes of a vector `partial` into a scalar one, by halves.
    pub fn across_lanes(&self, b: &mut Builder, partial: &[Reg]) -> Partial {
        let mut partial = Partial::from(partial);
        while let half @ 1.. = b.ty(partial[0]).lanes / 2 {
            let [low, high] = [0, half].map(|first| {
                let part = |&all: &Reg| match half {
                    1 => b.extract(all, first),
                    _ => b.permute(all, all, (first..first + half).collect()),
                };
                partial.iter().map(part).collect::<Partial>()
            });
            partial = self.merge(b, &low, &high);
        }
        partial
    }
}
