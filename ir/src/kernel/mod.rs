//! The kernel IR: what a kernel computes over named axes, with no threads, vectors or order.
//!
//! A kernel holds no names, locations, addresses or weights, so equal work gives equal kernels, which compile once.

mod build;
mod nest;
mod print;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use build::NestBuilder;
pub use nest::{AxisSet, Form, Nest, Node, NodeId, Op, RegisterLoop, Span, Store, Trip, Write};

use crate::attention::Attention;
use crate::{DType, Target, TensorType, id_type};

id_type!(BufferId, "b");

/// A kernel's argument. It starts at a multiple of 16 bytes, and if it is written, it overlaps no other.
///
/// A nest that works in place loads from the buffer that it stores to. The store and every load then have one offset,
/// different at each point of all the axes. A schedule must therefore store each element once, after all loads at
/// that point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub dtype: DType,
    pub elements: i64,
    pub written: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub buffers: Vec<Buffer>,
    /// Run as if in order. Neighbours that touch no buffer the other writes may run side by side.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Nest(Nest),
    Loop(StepLoop),
    /// Always the only step of its kernel.
    Attention(Arc<Attention>),
}

/// A loop around whole nests, whose state lives in buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepLoop {
    pub repeat: Repeat,
    pub body: Vec<Step>,
    /// The buffers of each `(current, next)` pair change places after every iteration. The last value ends in
    /// `current`.
    pub swaps: Vec<(BufferId, BufferId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Repeat {
    Times(i64),
    /// Before each iteration `condition` runs, and the loop ends unless the one element of `predicate` is true.
    While {
        condition: Vec<Step>,
        predicate: BufferId,
    },
}

impl Kernel {
    /// The kernel of a graph's attention, which has these operands and results.
    pub fn attention(attention: Arc<Attention>, operands: &[TensorType], results: &[TensorType]) -> Self {
        let buffer = |written| move |ty: &TensorType| Buffer { dtype: ty.dtype, elements: ty.elements(), written };
        let buffers = operands.iter().map(buffer(false)).chain(results.iter().map(buffer(true))).collect();
        Self { buffers, steps: vec![Step::Attention(attention)] }
    }

    /// Every nest, those inside loops included.
    pub fn nests(&self) -> Vec<&Nest> {
        let mut nests = Vec::new();
        collect_nests(&self.steps, &mut nests);
        nests
    }

    /// Whether its running time depends on its data.
    pub fn has_while_loop(&self) -> bool {
        has_while_loop(&self.steps)
    }

    /// The least time that `target` needs for one run of `nest`, by its memory traffic or by its arithmetic.
    pub fn least_ns(&self, nest: &Nest, target: &Target) -> i64 {
        let written = nest.stores.iter().map(|store| store.buffers[0]);
        let touched: BTreeSet<_> = nest.loads().map(|(buffer, _)| buffer).chain(written).collect();
        let buffers = touched.iter().map(|buffer| self.buffers[buffer.index()]);
        let bytes: i64 = buffers.map(|buffer| buffer.elements.min(nest.points(!0)) * buffer.dtype.bytes()).sum();
        (bytes / i64::from(target.bytes_per_ns)).max(nest.operations() / i64::from(target.ops_per_ns))
    }

    /// A few words for what the kernel does, fit for a symbol's name.
    pub fn label(&self) -> String {
        match &self.steps[..] {
            [Step::Nest(nest)] => nest.label(),
            [Step::Attention(inner)] => inner.label().into(),
            steps if steps.iter().any(|step| matches!(step, Step::Loop(_))) => "loop".into(),
            steps => format!("group_of_{}", steps.len()),
        }
    }
}

impl StepLoop {
    /// Every nest of the condition and the body.
    pub fn nests(&self) -> Vec<&Nest> {
        let mut nests = Vec::new();
        if let Repeat::While { condition, .. } = &self.repeat {
            collect_nests(condition, &mut nests);
        }
        collect_nests(&self.body, &mut nests);
        nests
    }
}

fn has_while_loop(steps: &[Step]) -> bool {
    let is_while = |op: &Op| matches!(op, Op::Loop(looped) if matches!(looped.trip, Trip::While(_)));
    steps.iter().any(|step| match step {
        Step::Nest(nest) => nest.nodes.iter().any(|node| is_while(&node.op)),
        Step::Loop(looped) => matches!(looped.repeat, Repeat::While { .. }) || has_while_loop(&looped.body),
        Step::Attention(_) => false,
    })
}

fn collect_nests<'a>(steps: &'a [Step], nests: &mut Vec<&'a Nest>) {
    for step in steps {
        match step {
            Step::Nest(nest) => nests.push(nest),
            Step::Loop(inner) => nests.extend(inner.nests()),
            Step::Attention(_) => {}
        }
    }
}
