//! The kernel IR: what a kernel computes over named axes, with no threads, vectors or order.
//!
//! A kernel holds no names, locations, addresses or weights, so equal work gives equal kernels, which compile once.

mod build;
mod matmul;
mod nest;
mod parallel;
mod print;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use build::NestBuilder;
pub use matmul::{FEW_ROWS, Link, Matmul, is_narrow_layer};
pub use nest::{AxisSet, Form, Nest, Node, NodeId, Op, RegisterLoop, Span, Store, Trip, Write};
pub use parallel::{Parallel, Storage};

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
    /// Further buffers, numbered after the arguments, which only pass values from one step to a later one.
    pub locals: Vec<Buffer>,
    /// Run as if in order. Neighbours that touch no buffer the other writes may run side by side.
    pub steps: Vec<Step>,
    pub overlap: Overlap,
}

/// How far a launch may run at the same time as its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overlap {
    /// Arguments that nothing has written since before the program began. They may be read while earlier launches run.
    pub settled: Vec<BufferId>,
    /// Whether the next launch should start at once, even before those ahead of this one have ended.
    pub makes_way: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Nest(Nest),
    Loop(StepLoop),
    /// Only within a loop or a parallel region.
    Branch(StepBranch),
    /// These two are always the only step of their kernel.
    Attention(Arc<Attention>),
    Parallel(Arc<Parallel>),
}

/// The one element of `index` picks a branch, and the last if it is out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepBranch {
    pub index: BufferId,
    pub branches: Vec<Vec<Step>>,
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
    pub fn new(buffers: Vec<Buffer>, steps: Vec<Step>) -> Self {
        Self { buffers, locals: Vec::new(), steps, overlap: Overlap::default() }
    }

    /// The kernel of a graph's attention, which has these operands and results.
    pub fn attention(attention: Arc<Attention>, operands: &[TensorType], results: &[TensorType]) -> Self {
        let buffer = |written| move |ty: &TensorType| Buffer { dtype: ty.dtype, elements: ty.elements(), written };
        let buffers = operands.iter().map(buffer(false)).chain(results.iter().map(buffer(true))).collect();
        Self::new(buffers, vec![Step::Attention(attention)])
    }

    /// An argument or a local.
    pub fn buffer(&self, id: BufferId) -> Buffer {
        self.buffers.get(id.index()).copied().unwrap_or_else(|| self.locals[id.index() - self.buffers.len()])
    }

    pub fn is_local(&self, id: BufferId) -> bool {
        id.index() >= self.buffers.len()
    }

    /// Every nest, those inside loops included.
    pub fn nests(&self) -> Vec<&Nest> {
        self.steps.iter().flat_map(Step::nests).collect()
    }

    /// Whether its running time depends on its data.
    pub fn has_while_loop(&self) -> bool {
        self.steps.iter().any(Step::depends_on_data)
    }

    /// The least time that `target` needs for one run of `nest`, by its memory traffic or by its arithmetic.
    pub fn least_ns(&self, nest: &Nest, target: &Target) -> i64 {
        let written = nest.stores.iter().map(|store| store.buffers[0]);
        let touched: BTreeSet<_> = nest.loads().map(|(buffer, _)| buffer).chain(written).collect();
        let buffers = touched.iter().filter_map(|buffer| self.buffers.get(buffer.index()));
        let bytes: i64 = buffers.map(|buffer| buffer.elements.min(nest.points(!0)) * buffer.dtype.bytes()).sum();
        (bytes / i64::from(target.bytes_per_ns)).max(nest.operations() / i64::from(target.ops_per_ns))
    }

    /// A few words for what the kernel does, fit for a symbol's name.
    pub fn label(&self) -> String {
        match &self.steps[..] {
            [Step::Nest(nest)] => nest.label(),
            steps @ [Step::Nest(Nest { form: Form::Contraction { .. }, .. }), ..] => {
                format!("matmul_group_of_{}", steps.len())
            }
            [Step::Attention(inner)] => inner.label().into(),
            [Step::Parallel(_)] => "parallel".into(),
            steps if steps.iter().any(|step| matches!(step, Step::Loop(_))) => "loop".into(),
            steps => format!("group_of_{}", steps.len()),
        }
    }
}

impl Step {
    /// The lists of steps that are nested directly in this one. A parallel region's are in a kernel of their own.
    pub fn bodies(&self) -> Vec<&[Step]> {
        match self {
            Self::Loop(StepLoop { repeat: Repeat::While { condition, .. }, body, .. }) => vec![condition, body],
            Self::Loop(inner) => vec![&inner.body],
            Self::Branch(inner) => inner.branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Self::Loop(StepLoop { repeat: Repeat::While { condition, .. }, body, .. }) => vec![condition, body],
            Self::Loop(inner) => vec![&mut inner.body],
            Self::Branch(inner) => inner.branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The step if it is a nest, or else those within it, in order.
    pub fn nests(&self) -> Vec<&Nest> {
        match self {
            Self::Nest(nest) => vec![nest],
            _ => self.bodies().into_iter().flatten().flat_map(Self::nests).collect(),
        }
    }

    fn depends_on_data(&self) -> bool {
        match self {
            Self::Nest(nest) => nest.has_while_loop(),
            Self::Loop(StepLoop { repeat: Repeat::While { .. }, .. }) => true,
            Self::Parallel(region) => region.body.has_while_loop(),
            _ => self.bodies().into_iter().flatten().any(Self::depends_on_data),
        }
    }
}
