//! A nest: one dataflow graph of scalars, evaluated at every point of its axes.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::BufferId;
use crate::graph::SortOrder;
use crate::index::{Expr, Guard, Variable};
use crate::scalar::{Scalar, ScalarFn, ScalarOp};
use crate::{DType, id_type};

id_type!(NodeId, "v");

/// Bit `i` stands for axis `i`.
pub type AxisSet = u64;

/// Axis `i` of an expression is `extents[i]`, and symbol `k` is the value of node `k`: an `I32` or `I64` that is
/// already within the symbol's range.
///
/// The first `outer` axes name a row and the others run along it. Rows are independent, but for `Span::Column`.
/// A node is defined at every point of the axes that it depends on, so the result of a reduction along the row can
/// feed further work along the same row. Arithmetic is never on floats narrower than f32, which are only loaded,
/// converted, selected, bitcast and stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    /// Each is at least 2. Within the outer and the inner axes, the first is the slowest in the graph's own order.
    pub extents: Vec<i64>,
    pub outer: usize,
    pub form: Form,
    /// Operands come before their users.
    pub nodes: Vec<Node>,
    pub stores: Vec<Store>,
}

/// What fusion promises about a nest, and so which schedules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// No inner axes. Only this form has scattering stores.
    Map,
    /// Any number of reductions, and maps before, between and after them.
    Reduce,
    /// A matmul large enough to tile: one sum along the row, of the product of two nodes, each of which
    /// ignores some outer axes. Every store is of a map of that sum. The schedules for `Reduce` are right for it too.
    /// The flags are those of [`crate::graph::Dot`].
    Contraction { exact: bool, stationary: bool },
    /// One inner axis and one scan along it, with maps before and after.
    Scan,
    /// One inner axis and one sort along it, with maps before. Each store is of one of its results.
    Sort,
    /// No inner axes, and register loops, which each row runs by itself.
    Loop,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    /// Of the first result, for an operation that has several.
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Span {
    /// Over all inner axes.
    Row,
    /// Over all outer axes. Its results feed only maps of constants and of other such results, and stores.
    Column,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(Scalar),
    /// The value of an expression, as an `I32` or `I64` that it fits.
    Index(Expr),
    Holds(Guard),
    /// Gives zero, and touches no memory, where the guard fails.
    Load {
        buffer: BufferId,
        offset: Expr,
        guard: Guard,
    },
    Map(ScalarOp, SmallVec<[NodeId; 3]>),
    /// Read through `Result`. The initial values depend on no axis, and may be combined in any number of times.
    Reduce {
        span: Span,
        combiner: Arc<ScalarFn>,
        inputs: Vec<NodeId>,
        inits: Vec<NodeId>,
    },
    /// Inclusive; read through `Result`. The combiner is associative, but need not commute.
    Scan {
        reverse: bool,
        combiner: Arc<ScalarFn>,
        inputs: Vec<NodeId>,
        inits: Vec<NodeId>,
    },
    /// Stable; read through `Result`. Only the first `keep` places are defined, and the stores are guarded so.
    Sort {
        order: SortOrder,
        keep: i64,
        inputs: Vec<NodeId>,
    },
    /// The value at the start of an iteration of one slot of the loop with this `id`.
    Carried {
        id: u32,
        slot: u32,
    },
    /// How many iterations the loop with this `id` has finished, as an `I32`. The same in all rows.
    Iteration {
        id: u32,
    },
    /// `Result` reads the final value of each slot.
    Loop(Box<RegisterLoop>),
    Result(NodeId, u32),
}

/// A loop whose state is scalars, and so stays in registers. Its body is the nodes that depend on its `Carried` and `Iteration` nodes.
///
/// Every loop node of a nest runs, read or not. Ids count from 0 and stay below 64; an inner loop has a greater id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RegisterLoop {
    pub id: u32,
    pub trip: Trip,
    pub inits: Vec<NodeId>,
    pub next: Vec<NodeId>,
    /// Done at the end of each iteration. An inner loop that has any takes a slot from its outer loop and feeds one back,
    /// so that it runs exactly once in each outer iteration.
    pub stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trip {
    Times(i64),
    /// While this node is true at the start of an iteration. Rows may stop at different times.
    While(NodeId),
}

/// Done once at each point of the axes that it depends on; a `Write::Combine` at each point of all axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// One buffer and one value, except for a scatter of several operands.
    pub buffers: SmallVec<[BufferId; 1]>,
    pub values: SmallVec<[NodeId; 1]>,
    pub offset: Expr,
    pub guard: Guard,
    /// A `Bool` that must hold too.
    pub mask: Option<NodeId>,
    pub write: Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Where points collide, any one of them may win.
    Replace,
    /// Combines the old elements with the values. The combiner takes and gives the buffers' types.
    Combine { combiner: Arc<ScalarFn>, unique: bool },
}

fn for_each_symbol<'a>(exprs: impl IntoIterator<Item = &'a Expr>, visit: &mut dyn FnMut(NodeId)) {
    for expr in exprs {
        expr.for_each_variable(|variable| {
            if let Variable::Symbol { id, .. } = variable {
                visit(NodeId(id));
            }
        });
    }
}

impl Store {
    pub fn new(buffer: BufferId, offset: Expr, value: NodeId) -> Self {
        let (buffers, values) = ([buffer].into(), [value].into());
        Self { buffers, values, offset, guard: Guard::default(), mask: None, write: Write::Replace }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        [&self.offset].into_iter().chain(self.guard.constraints())
    }

    /// Visits every node that the store reads, symbols included.
    pub fn for_each_operand(&self, visit: &mut dyn FnMut(NodeId)) {
        self.values.iter().chain(&self.mask).copied().for_each(&mut *visit);
        for_each_symbol(self.exprs(), visit);
    }
}

impl Op {
    pub fn exprs(&self) -> SmallVec<[&Expr; 2]> {
        match self {
            Self::Index(expr) => [expr].into_iter().collect(),
            Self::Holds(guard) => guard.constraints().iter().collect(),
            Self::Load { offset, guard, .. } => [offset].into_iter().chain(guard.constraints()).collect(),
            Self::Loop(inner) => inner.stores.iter().flat_map(Store::exprs).collect(),
            _ => SmallVec::new(),
        }
    }

    /// Visits every node that the operation reads, symbols included.
    pub fn for_each_operand(&self, visit: &mut dyn FnMut(NodeId)) {
        match self {
            Self::Map(_, operands) => operands.iter().copied().for_each(visit),
            Self::Reduce { inputs, inits, .. } | Self::Scan { inputs, inits, .. } => {
                inputs.iter().chain(inits).copied().for_each(visit);
            }
            Self::Sort { inputs, .. } => inputs.iter().copied().for_each(visit),
            Self::Loop(inner) => {
                inner.inits.iter().chain(&inner.next).copied().for_each(&mut *visit);
                inner.stores.iter().for_each(|store| store.for_each_operand(visit));
                if let Trip::While(condition) = inner.trip {
                    visit(condition);
                }
            }
            Self::Result(node, _) => visit(*node),
            _ => for_each_symbol(self.exprs(), visit),
        }
    }
}

fn axis_set(axes: Range<usize>) -> AxisSet {
    axes.fold(0, |set, axis| set | 1 << axis)
}

impl Nest {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn outer_axes(&self) -> AxisSet {
        axis_set(0..self.outer)
    }

    pub fn inner_axes(&self) -> AxisSet {
        axis_set(self.outer..self.extents.len())
    }

    pub fn points(&self, axes: AxisSet) -> i64 {
        self.extents.iter().enumerate().filter(|(axis, _)| axes >> axis & 1 == 1).map(|(_, extent)| extent).product()
    }

    /// The nest's own stores, then those of its loops.
    pub fn all_stores(&self) -> impl Iterator<Item = &Store> + Clone {
        let loops =
            self.nodes.iter().filter_map(|node| if let Op::Loop(inner) = &node.op { Some(inner) } else { None });
        self.stores.iter().chain(loops.flat_map(|inner| &inner.stores))
    }

    /// Whether its running time depends on its data.
    pub fn has_while_loop(&self) -> bool {
        self.nodes.iter().any(|node| matches!(&node.op, Op::Loop(inner) if matches!(inner.trip, Trip::While(_))))
    }

    pub fn loads(&self) -> impl Iterator<Item = (BufferId, &Expr)> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Load { buffer, offset, .. } => Some((*buffer, offset)),
            _ => None,
        })
    }

    /// Visits the buffer and the offset of each load and store, and tells whether it is a store.
    pub fn for_each_access_mut(&mut self, mut visit: impl FnMut(&mut BufferId, &mut Expr, bool)) {
        fn visit_stores(stores: &mut [Store], visit: &mut impl FnMut(&mut BufferId, &mut Expr, bool)) {
            for Store { buffers, offset, .. } in stores {
                buffers.iter_mut().for_each(|buffer| visit(buffer, offset, true));
            }
        }
        for node in &mut self.nodes {
            match &mut node.op {
                Op::Load { buffer, offset, .. } => visit(buffer, offset, false),
                Op::Loop(inner) => visit_stores(&mut inner.stores, &mut visit),
                _ => {}
            }
        }
        visit_stores(&mut self.stores, &mut visit);
    }

    /// For each node, the axes along which its value may change.
    pub fn dependence(&self) -> Vec<AxisSet> {
        let mut sets: Vec<AxisSet> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let mut set = node.op.exprs().iter().fold(0, |set, expr| set | Self::axes_in(expr, &sets));
            node.op.for_each_operand(&mut |operand| set |= sets[operand.index()]);
            sets.push(match node.op {
                Op::Reduce { span: Span::Row, .. } => set & self.outer_axes(),
                Op::Reduce { span: Span::Column, .. } => set & self.inner_axes(),
                Op::Scan { .. } | Op::Sort { .. } => set | self.inner_axes(),
                Op::Carried { .. } | Op::Loop(_) => self.outer_axes(),
                _ => set,
            });
        }
        sets
    }

    /// The axes along which `expr` may change, through its symbols too, given [`Self::dependence`].
    pub fn axes_in(expr: &Expr, dependence: &[AxisSet]) -> AxisSet {
        let mut set = 0;
        expr.for_each_variable(|variable| match variable {
            Variable::Axis { id, .. } => set |= 1 << id,
            Variable::Symbol { id, .. } => set |= dependence[id as usize],
        });
        set
    }

    /// For each node, the loops whose body it is in, as a set of their ids.
    pub fn enclosing_loops(&self) -> Vec<u64> {
        let mut sets: Vec<u64> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let mut set = 0;
            node.op.for_each_operand(&mut |operand| set |= sets[operand.index()]);
            sets.push(match &node.op {
                Op::Carried { id, .. } | Op::Iteration { id } => 1 << id,
                Op::Loop(inner) => set & !(1 << inner.id),
                _ => set,
            });
        }
        sets
    }

    /// Simple operations in all, counting each node once at each point that it depends on.
    pub fn operations(&self) -> i64 {
        let cost = |(node, axes): (&Node, AxisSet)| match &node.op {
            Op::Map(op, _) => i64::from(op.cost()) * self.points(axes),
            Op::Reduce { combiner, .. } | Op::Scan { combiner, .. } => i64::from(combiner.cost()) * self.points(!0),
            _ => 0,
        };
        self.nodes.iter().zip(self.dependence()).map(cost).fold(0, i64::saturating_add)
    }

    /// Checks that nodes come before their users, and that expressions have only the nest's own axes.
    pub fn verify(&self) -> Result<(), &'static str> {
        let mut in_order = true;
        for (id, node) in self.nodes.iter().enumerate() {
            node.op.for_each_operand(&mut |operand| in_order &= operand.index() < id);
        }
        self.stores
            .iter()
            .for_each(|store| store.for_each_operand(&mut |id| in_order &= id.index() < self.nodes.len()));
        let mut own_axes = true;
        for expr in self.nodes.iter().flat_map(|node| node.op.exprs()).chain(self.stores.iter().flat_map(Store::exprs))
        {
            expr.for_each_variable(|variable| {
                if let Variable::Axis { id, extent } = variable {
                    own_axes &= self.extents.get(id as usize).is_some_and(|&own| own <= extent);
                }
            });
        }
        match (in_order, own_axes) {
            (false, _) => Err("a node is used before it is defined"),
            (_, false) => Err("an index has an axis that the nest does not"),
            _ => Ok(()),
        }
    }

    pub(super) fn label(&self) -> String {
        let form = match self.form {
            Form::Map if self.stores.iter().any(|store| store.offset.has_symbols()) => "scatter",
            Form::Map if self.loads().any(|(_, offset)| offset.has_symbols()) => "gather",
            Form::Map => "map",
            Form::Reduce => "reduce",
            Form::Contraction { .. } => "matmul",
            Form::Scan => "scan",
            Form::Sort => "sort",
            Form::Loop => "loop",
        };
        let ops = self.nodes.iter().filter_map(|node| if let Op::Map(op, _) = node.op { Some(op) } else { None });
        ops.max_by_key(|op| op.cost()).map_or(form.into(), |dearest| format!("{form}_{}", dearest.name()))
    }
}
