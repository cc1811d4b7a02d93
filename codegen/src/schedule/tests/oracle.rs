//! Runs a kernel by the definition of its nodes, one point at a time.

use rustc_hash::FxHashMap;
use xlac_ir::index::{Expr, Guard, Variable};
use xlac_ir::kernel::{AxisSet, BufferId, Nest, NodeId, Op, Repeat, Span, Step, Store, Trip, Write};
use xlac_ir::scalar::{Scalar, eval};

use crate::schedule::common::evaluate::{Evaluator, members};

pub type Memory = Vec<Vec<Scalar>>;

pub fn run(steps: &[Step], memory: &mut Memory) {
    for step in steps {
        let inner = match step {
            Step::Nest(nest) => {
                run_nest(nest, memory);
                continue;
            }
            Step::Loop(inner) => inner,
            _ => unreachable!("other steps are tested against the graph interpreter"),
        };
        for done in 0.. {
            let goes_on = match &inner.repeat {
                Repeat::Times(count) => done < *count,
                Repeat::While { condition, predicate } => {
                    run(condition, memory);
                    memory[predicate.index()][0].is_true()
                }
            };
            if !goes_on {
                break;
            }
            run(&inner.body, memory);
            inner.swaps.iter().for_each(|(current, next)| memory.swap(current.index(), next.index()));
        }
    }
}

fn run_nest(nest: &Nest, memory: &mut Memory) {
    let (before, shape) = (memory.clone(), Evaluator::new(nest, &[]));
    let (reduced, loops) = Default::default();
    let mut oracle = Oracle { nest, dependence: &shape.dependence, before: &before, after: memory, reduced, loops };
    for store in &nest.stores {
        for point in points(nest, shape.store_axes(store), &vec![0; nest.extents.len()]) {
            oracle.store(store, &point);
        }
    }
}

/// Every point that differs from `start` only along `axes`.
fn points(nest: &Nest, axes: AxisSet, start: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    (0..nest.points(axes)).map(move |mut number| {
        let mut point = start.to_vec();
        for axis in members(axes) {
            (point[axis], number) = (number % nest.extents[axis], number / nest.extents[axis]);
        }
        point
    })
}

struct Oracle<'a> {
    nest: &'a Nest,
    dependence: &'a [AxisSet],
    before: &'a Memory,
    after: &'a mut Memory,
    reduced: FxHashMap<(NodeId, Vec<i64>), Vec<Scalar>>,
    /// The iteration and the slots of each running loop.
    loops: FxHashMap<u32, (i64, Vec<Scalar>)>,
}

impl Oracle<'_> {
    fn index(&mut self, expr: &Expr, at: &[i64]) -> i64 {
        let known = expr.substitute(&mut |variable| match variable {
            Variable::Axis { id, .. } => Some(at[id as usize].into()),
            Variable::Symbol { id, .. } => Some((self.value(NodeId(id), at).to_int() as i64).into()),
        });
        known.constant_term()
    }

    fn holds(&mut self, guard: &Guard, at: &[i64]) -> bool {
        guard.constraints().iter().all(|expr| self.index(expr, at) >= 0)
    }

    fn values(&mut self, nodes: &[NodeId], at: &[i64]) -> Vec<Scalar> {
        nodes.iter().map(|&node| self.value(node, at)).collect()
    }

    fn value(&mut self, id: NodeId, at: &[i64]) -> Scalar {
        let node = self.nest.node(id);
        match &node.op {
            Op::Constant(value) => *value,
            Op::Index(expr) => Scalar::from_int(node.dtype, self.index(expr, at).into()),
            Op::Holds(guard) => Scalar::bool(self.holds(guard, at)),
            Op::Load { guard, .. } if !self.holds(guard, at) => Scalar::zero(node.dtype),
            Op::Load { buffer, offset, .. } => self.before[buffer.index()][self.index(offset, at) as usize],
            Op::Map(op, operands) => eval(*op, &self.values(operands, at), node.dtype),
            Op::Carried { id, slot } => self.loops[id].1[*slot as usize],
            Op::Iteration { id } => Scalar::from_int(node.dtype, self.loops[id].0.into()),
            Op::Result(of, number) => self.results(*of, at)[*number as usize],
            other => panic!("{other} has no single value"),
        }
    }

    fn results(&mut self, id: NodeId, at: &[i64]) -> Vec<Scalar> {
        let nest = self.nest;
        match &nest.node(id).op {
            Op::Reduce { span, combiner, inputs, inits } => {
                let key = (id, members(self.dependence[id.index()]).map(|axis| at[axis]).collect());
                if !self.reduced.contains_key(&key) {
                    let axes = if *span == Span::Row { nest.inner_axes() } else { nest.outer_axes() };
                    let total = points(nest, axes, at).fold(self.values(inits, at), |total, point| {
                        combiner.eval(&[total, self.values(inputs, &point)].concat()).to_vec()
                    });
                    self.reduced.insert(key.clone(), total);
                }
                self.reduced[&key].clone()
            }
            Op::Loop(inner) => {
                let mut slots = self.values(&inner.inits, at);
                for done in 0.. {
                    self.loops.insert(inner.id, (done, slots.clone()));
                    match inner.trip {
                        Trip::Times(count) if done < count => {}
                        Trip::While(holds) if self.value(holds, at).is_true() => {}
                        _ => break,
                    }
                    inner.stores.iter().for_each(|store| self.store(store, at));
                    slots = self.values(&inner.next, at);
                }
                slots
            }
            other => panic!("{other} has no results here"),
        }
    }

    fn store(&mut self, store: &Store, at: &[i64]) {
        if !self.holds(&store.guard, at) || store.mask.is_some_and(|mask| !self.value(mask, at).is_true()) {
            return;
        }
        let (offset, mut values) = (self.index(&store.offset, at) as usize, self.values(&store.values, at));
        if let Write::Combine { combiner, .. } = &store.write {
            let old = |buffer: &BufferId| self.after[buffer.index()][offset];
            values = combiner.eval(&store.buffers.iter().map(old).chain(values).collect::<Vec<_>>()).to_vec();
        }
        store.buffers.iter().zip(values).for_each(|(buffer, value)| self.after[buffer.index()][offset] = value);
    }
}
