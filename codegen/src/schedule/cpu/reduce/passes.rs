//! Cuts the work along a row into passes, each of which needs only the reductions of those before it.

use xlac_ir::kernel::{Nest, NodeId, Op, Span, Store};

use crate::schedule::common::evaluate::{Evaluator, operands, reductions};
use crate::schedule::cpu::estimate::{Choice, Estimator};

/// Instructions above which a value is better kept in scratch memory than computed again.
const EXPENSIVE: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// The row reductions that it accumulates.
    pub reductions: Vec<NodeId>,
    pub saves: Vec<NodeId>,
    pub restores: Vec<NodeId>,
    /// It is known to evaluate no guard.
    pub is_unguarded: bool,
}

/// The last pass also does the stores along the row, after every load of what they may overwrite, and feeds the
/// column reductions.
#[derive(Clone, Debug, PartialEq)]
pub struct Passes {
    pub passes: Vec<Pass>,
    pub columns: Vec<NodeId>,
    pub stores_along: Vec<Store>,
    pub row_stores: Vec<Store>,
    pub column_stores: Vec<Store>,
}

impl Passes {
    pub fn new(nest: &Nest) -> Self {
        // For each node: how many passes must finish before it, and whether it waits for a column.
        let mut waits: Vec<(usize, bool)> = Vec::with_capacity(nest.nodes.len());
        let latest = |waits: &[(usize, bool)], nodes: &[NodeId]| {
            let of = |node: &NodeId| waits[node.index()];
            nodes.iter().map(of).fold((0, false), |all, one| (all.0.max(one.0), all.1 | one.1))
        };
        for node in &nest.nodes {
            let (passes, column) = latest(&waits, &operands_of(&node.op));
            waits.push(match node.op {
                Op::Reduce { span, .. } => (passes + 1, span == Span::Column),
                _ => (passes, column),
            });
        }
        let (evaluator, all) = (Evaluator::new(nest, &[]), reductions(nest));
        let wait = |store: &Store| latest(&waits, &operands([store]));
        let (column_stores, others): (Vec<_>, Vec<_>) = nest.stores.iter().cloned().partition(|store| wait(store).1);
        let (stores_along, row_stores): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|store| evaluator.store_axes(store) & nest.inner_axes() != 0);
        let stages = all.iter().map(|reduction| reduction.stage).chain(stores_along.iter().map(|store| wait(store).0));
        let mut passes: Vec<Pass> = (0..=stages.max().unwrap_or(0)).map(|_| Pass::default()).collect();
        let mut columns = Vec::new();
        for reduction in all {
            let list = if reduction.span == Span::Row { &mut passes[reduction.stage].reductions } else { &mut columns };
            list.push(reduction.node);
        }
        Self { passes, columns, stores_along, row_stores, column_stores }
    }

    pub fn saved(&self) -> impl Iterator<Item = NodeId> {
        self.passes.iter().flat_map(|pass| pass.saves.iter().copied())
    }

    /// Keeps expensive values from the pass that first computes them, up to `budget` bytes for each point of a row.
    pub fn keep(&mut self, model: &Estimator, choice: Choice, mut budget: i64) {
        let Estimator { nest, dependence, .. } = model;
        let along = |node: NodeId| dependence[node.index()] & nest.inner_axes() != 0;
        // The cost of computing each node again, as if its operands shared nothing.
        let mut costs: Vec<u32> = Vec::with_capacity(nest.nodes.len());
        for (id, node) in nest.nodes.iter().enumerate() {
            let before = operands_of(&node.op).into_iter().filter(|&id| along(id)).map(|id| costs[id.index()]);
            let own = match &node.op {
                Op::Map(op, _) => op.cost(),
                _ => model.reload(NodeId::new(id), choice, nest.extents.len() - 1),
            };
            costs.push(before.fold(own, u32::saturating_add));
        }
        let (mut first_pass, mut kept) = (vec![None::<usize>; nest.nodes.len()], vec![false; nest.nodes.len()]);
        for number in 0..self.passes.len() {
            let mut reduced = self.passes[number].reductions.clone();
            let mut stack = Vec::new();
            if number + 1 == self.passes.len() {
                reduced.extend(&self.columns);
                stack = operands(&self.stores_along);
            }
            stack.extend(reduced.iter().flat_map(|&node| operands_of(&nest.node(node).op)));
            let mut seen = vec![false; nest.nodes.len()];
            self.passes[number].is_unguarded = self.stores_along.iter().all(|store| store.guard.is_always());
            while let Some(node) = stack.pop() {
                let (id, bytes) = (node.index(), nest.node(node).dtype.bytes());
                if !along(node) || std::mem::replace(&mut seen[id], true) {
                    continue;
                }
                let first = *first_pass[id].get_or_insert(number);
                if first < number && !kept[id] && costs[id] >= EXPENSIVE && bytes <= budget {
                    (kept[id], budget) = (true, budget - bytes);
                    self.passes[first].saves.push(node);
                }
                if kept[id] {
                    self.passes[number].restores.push(node);
                } else {
                    if let Op::Holds(guard) | Op::Load { guard, .. } = &nest.node(node).op {
                        self.passes[number].is_unguarded &= guard.is_always();
                    }
                    stack.extend(operands_of(&nest.node(node).op));
                }
            }
        }
    }
}

fn operands_of(op: &Op) -> Vec<NodeId> {
    let mut operands = Vec::new();
    op.for_each_operand(&mut |operand| operands.push(operand));
    operands
}
