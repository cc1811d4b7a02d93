//! Sorts the work of a reducing nest into passes along the row.

use std::collections::BTreeSet;

use xlac_ir::kernel::{AxisSet, Nest, NodeId, Op, Span, Store};

use crate::schedule::common::evaluate::{Evaluator, Reduction, operands, reductions};

/// What can be done once the reductions of all earlier passes are known.
#[derive(Clone, Default)]
pub struct Pass<'a> {
    pub reductions: Vec<Reduction<'a>>,
    /// Reductions across the rows.
    pub columns: Vec<Reduction<'a>>,
    pub stores: Vec<&'a Store>,
}

impl Pass<'_> {
    /// The nodes that the pass asks for at each point.
    pub fn roots(&self) -> Vec<NodeId> {
        let inputs = self.reductions.iter().chain(&self.columns).flat_map(|reduction| reduction.inputs);
        inputs.copied().chain(operands(self.stores.iter().copied())).collect()
    }

    /// For each node, whether the pass computes it.
    pub fn computes(&self, nest: &Nest) -> Vec<bool> {
        let mut needed = vec![false; nest.nodes.len()];
        self.roots().iter().for_each(|root| needed[root.index()] = true);
        for (id, node) in nest.nodes.iter().enumerate().rev() {
            if needed[id] && !matches!(node.op, Op::Reduce { .. }) {
                node.op.for_each_operand(&mut |operand| needed[operand.index()] = true);
            }
        }
        needed
    }
}

#[derive(Clone)]
pub struct Passes<'a> {
    /// The axes that name a row, and those along it. A nest with only column reductions is taken turned round.
    pub rows: AxisSet,
    pub along: AxisSet,
    pub passes: Vec<Pass<'a>>,
    /// Done once for each row, at its end.
    pub row_stores: Vec<&'a Store>,
    /// Of the results of reductions across the rows.
    pub column_stores: Vec<&'a Store>,
}

impl<'a> Passes<'a> {
    pub fn new(nest: &'a Nest) -> Self {
        let all = reductions(nest);
        let turned = !all.is_empty() && all.iter().all(|reduction| reduction.span == Span::Column);
        let (outer, inner) = (nest.outer_axes(), nest.inner_axes());
        let (span, rows, along) = if turned { (Span::Column, inner, outer) } else { (Span::Row, outer, inner) };
        let mut sorted = Self { rows, along, passes: Vec::new(), row_stores: Vec::new(), column_stores: Vec::new() };

        // For each node, the first pass that can compute it; none can if it waits for all rows.
        let mut earliest: Vec<usize> = Vec::with_capacity(nest.nodes.len());
        for node in &nest.nodes {
            let mut pass = 0;
            node.op.for_each_operand(&mut |operand| pass = pass.max(earliest[operand.index()]));
            earliest.push(match node.op {
                Op::Reduce { span: own, .. } if own == span => pass + 1,
                Op::Reduce { .. } => usize::MAX,
                _ => pass,
            });
        }
        for reduction in all {
            let pass = sorted.pass(reduction.stage);
            if reduction.span == span { &mut pass.reductions } else { &mut pass.columns }.push(reduction);
        }
        let evaluator = Evaluator::new(nest, &[]);
        for store in &nest.stores {
            match operands([store]).iter().map(|node| earliest[node.index()]).max().unwrap_or(0) {
                usize::MAX => sorted.column_stores.push(store),
                _ if evaluator.store_axes(store) & along == 0 => sorted.row_stores.push(store),
                pass => sorted.pass(pass).stores.push(store),
            }
        }
        sorted
    }

    fn pass(&mut self, number: usize) -> &mut Pass<'a> {
        if self.passes.len() <= number {
            self.passes.resize_with(number + 1, Pass::default);
        }
        &mut self.passes[number]
    }

    /// The most values of one point that a pass leaves for later ones.
    pub fn most_carried(&self, nest: &Nest) -> i64 {
        let (dependence, mut done) = (nest.dependence(), vec![false; nest.nodes.len()]);
        let computed: Vec<_> = self.passes.iter().map(|pass| pass.computes(nest)).collect();
        let carried = |number: usize| {
            done.iter_mut().zip(&computed[number - 1]).for_each(|(done, &now)| *done |= now);
            let mut read: BTreeSet<NodeId> = self.passes[number..].iter().flat_map(Pass::roots).collect();
            for (id, node) in nest.nodes.iter().enumerate() {
                if !done[id] && computed[number..].iter().any(|later| later[id]) && dependence[id] & self.along != 0 {
                    node.op.for_each_operand(&mut |operand| _ = read.insert(operand));
                }
            }
            read.iter().filter(|node| done[node.index()] && dependence[node.index()] & self.along != 0).count() as i64
        };
        (1..self.passes.len()).map(carried).max().unwrap_or(0)
    }

    /// Moves every store to the last pass. A row that is read again must not have been overwritten in place.
    pub fn store_last(&mut self) {
        let stores = self.passes.iter_mut().flat_map(|pass| std::mem::take(&mut pass.stores)).collect();
        if let Some(last) = self.passes.last_mut() {
            last.stores = stores;
        }
    }

    pub fn columns(&self) -> Vec<Reduction<'a>> {
        self.passes.iter().flat_map(|pass| pass.columns.iter().copied()).collect()
    }
}
