//! The operation classes of a graph.

use std::sync::Arc;

use super::{Annotation, Collective, Epilogue, Graph, Transfer};
use crate::attention::Attention;
use crate::index::{Coords, Expr, IndexMap};
use crate::scalar::{Scalar, ScalarFn, ScalarOp};
use crate::{Dims, Literal};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(u32),
    Constant(Literal),
    /// One value in every element.
    Splat(Scalar),
    /// The coordinate along a dimension, converted to the result's type.
    Iota(usize),
    /// Element-wise; all operands have the result's shape.
    Map(ScalarOp),
    /// Reshape, transpose, broadcast, slice, reverse, pad, dynamic slice and gather.
    ///
    /// Operands: the source; one integer tensor for each symbol of the map; and, if the map has a guard, the tensor
    /// that supplies the elements where it fails. All but the source have the result's shape.
    View(IndexMap),
    Concatenate(usize),
    /// Operands: the inputs, then a scalar initial value for each. `dims` ascend. It means a left fold in row-major
    /// order. After the `expand` pass, only reductions that may be taken in any order are left.
    Reduce {
        dims: Vec<usize>,
        combiner: Arc<ScalarFn>,
    },
    /// Operands as for `Reduce`. A pass turns it into a scan, or into a reduction of a padded view.
    ReduceWindow {
        window: Vec<Window>,
        combiner: Arc<ScalarFn>,
    },
    /// An inclusive scan. Operands as for `Reduce`; the initial values are idempotent, and count at least once.
    Scan {
        dim: usize,
        reverse: bool,
        combiner: Arc<ScalarFn>,
    },
    Scatter(Arc<Scatter>),
    /// A stable sort of all operands along `dim`, of which the results hold the first `keep` places.
    Sort {
        dim: usize,
        order: SortOrder,
        keep: i64,
    },
    Dot(Arc<Dot>),
    /// After the pass `grouped-matmuls`, only those are left that a tile pipeline computes.
    GroupedDot(GroupedDot),
    Convolution(Arc<Convolution>),
    /// The gradient of a convolution's input or kernel, which a library computes. See [`ConvOperand::forward_order`].
    ConvolutionGradient(Arc<Convolution>, ConvOperand),
    /// A dot or convolution that a library computes. The epilogue's operands follow its own two.
    WithEpilogue(Arc<Op>, Epilogue),
    /// Found by a pass. It reads and writes whole, dense buffers, and is a kernel by itself.
    Attention(Arc<Attention>),
    /// An optimisation barrier. Its results are its operands, but all of those are computed and rounded before any
    /// result is used, and no pass looks through it.
    Barrier,
    While(Arc<Loop>),
    /// A loop that may give up. Operands and results as for `While`, and one more result of `Bool`s. If any of those is
    /// true, the other results mean nothing. It never has an effect: it gives up where the loop would have one.
    Attempt(Arc<Attempt>),
    Parallel(Arc<Parallel>),
    /// Operands: an i32 scalar that picks the branch (the last, when out of range), then every branch's parameters.
    Case(Vec<Arc<Graph>>),
    /// Calls of one function share one `Arc`.
    Call(Arc<Graph>),
    /// Work that the runtime does on whole, dense, row-major buffers.
    External(Arc<External>),
    /// It has no effects: all devices follow one plan, so they drop, merge and order it alike.
    Collective(Arc<Collective>),
    Shard(Arc<Annotation>),
    Transfer(Transfer),
}

/// One dimension of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    /// Added before and after the dilated input; negative to crop.
    pub padding: (i64, i64),
    pub base_dilation: i64,
    pub window_dilation: i64,
}

/// The inverse of a view: scatter and dynamic update slice.
///
/// Operands: `n` destinations, `n` updates, a `Bool` mask, and one integer tensor for each symbol of the map; `n` is the
/// number of results. All but the destinations have the updates' shape. An update lands where its mask and guard hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// From an update's coordinates to the destination's.
    pub map: IndexMap,
    /// Takes the old elements and then the updates. Without one, an update replaces the old element.
    pub combiner: Option<Arc<ScalarFn>>,
    /// No two updates land on one element.
    pub unique: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// Whether the left element goes first. Parameters alternate: left and right of each operand in turn.
    Comparator(Arc<ScalarFn>),
    /// Ascending by the first operand, an unsigned integer.
    Key,
}

/// The result's dimensions are the batch ones, then the left operand's free ones, then the right's. The operands have
/// one type. Products and sums are taken in the arithmetic type of the result, which may be wider.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// Pairs of a left and a right dimension.
    pub batch: Vec<(usize, usize)>,
    pub contracting: Vec<(usize, usize)>,
    /// Forbids TF32, and the short sums of 8-bit floats.
    pub exact: bool,
    /// A generated kernel computes it, whose copy engine reads the operands as matrices in memory.
    pub pipelined: bool,
    /// It is a step of a persistent loop, whose blocks keep the operand that the loop does not change.
    pub stationary: bool,
    /// A generated kernel computes it, as a [narrow layer](crate::kernel::is_narrow_layer). Threads compute its left operand.
    pub narrow: bool,
}

/// A matmul for each of `G` groups of consecutive rows, as a mixture of experts has them. Types as for [`Dot`].
///
/// The last operand is `G + 2` `I32` offsets, which ascend from 0 to `M`. Group `g` has the rows from offset `g` to before
/// the next, and the rows after the last group belong to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupedDot {
    pub ragged: Ragged,
    pub exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ragged {
    /// `[1, M, K]` times `[G, K, N]` gives `[1, M, N]`: each row meets its group's matrix. Rows of no group give zeros.
    Rows,
    /// `[1, M, K]` and `[1, M, N]` give `[G, K, N]`: each group sums over its rows.
    Sums,
}

/// Takes an input `[batch, spatial.., channels]` and a kernel `[outputs, spatial.., channels / groups]`, and gives
/// `[batch, spatial.., outputs]`. Other layouts, reversal and batch groups are views around it. Types as for [`Dot`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub window: Vec<Window>,
    pub groups: i64,
    pub exact: bool,
}

/// An operand of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvOperand {
    Input,
    Kernel,
}

/// Both graphs take all the operands. The body gives new values for the first ones, which are also the loop's
/// results; the operands after them are invariant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub condition: Graph,
    pub body: Graph,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub inner: Arc<Loop>,
    /// For each slot of the state, whether its final value must be right.
    pub observed: Vec<bool>,
}

/// A parallel region: independent instances of one graph, each on its own slices. It is one kernel, with a block for each instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parallel {
    pub instances: i64,
    /// Takes the number of its instance, as an i32 scalar, and then the operands. It has no effects.
    pub body: Graph,
    /// For each operand, the dimension that is cut into equal slices. Without one, each instance sees all of it.
    pub operand_dims: Vec<Option<usize>>,
    /// For each result, the dimension along which the instances' results are joined.
    pub result_dims: Vec<usize>,
}

/// A complex operand or result has a last dimension of 2, for its real and imaginary parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct External {
    pub name: String,
    /// The call in the executable's own encoding, which only the front end and the packager read.
    pub payload: Vec<u8>,
    /// Such calls are never dropped, merged or reordered among themselves.
    pub has_effects: bool,
    /// Pairs of a result and the operand whose buffer it is computed in.
    pub in_place: Vec<(usize, usize)>,
    /// How many leading dimensions of every operand and result count independent problems. They may be resized.
    pub batch_rank: usize,
    pub workspace_bytes: i64,
}

impl Dot {
    pub fn new(batch: Vec<(usize, usize)>, contracting: Vec<(usize, usize)>, exact: bool) -> Self {
        Self { batch, contracting, exact, pipelined: false, stationary: false, narrow: false }
    }

    /// The dimensions of the left (`side` 0) or right operand that are neither batched nor contracted.
    pub fn free_dims(&self, side: usize, rank: usize) -> Vec<usize> {
        let paired = |dim| self.batch.iter().chain(&self.contracting).any(|pair| [pair.0, pair.1][side] == dim);
        (0..rank).filter(|&dim| !paired(dim)).collect()
    }

    /// The element of each operand, of these `ranks`, that is multiplied for the result at `coords`, at `along` in the
    /// contracted dimensions. Those that `along` leaves out are at zero.
    pub fn operand_coords(&self, ranks: [usize; 2], coords: &[Expr], along: &[Expr]) -> [Coords; 2] {
        let (batch, free) = coords.split_at(self.batch.len());
        let mut free = free.iter().cloned();
        [0, 1].map(|side| {
            let mut there = vec![Expr::default(); ranks[side]];
            let paired = self.batch.iter().zip(batch).chain(self.contracting.iter().zip(along));
            paired.for_each(|(pair, axis)| there[[pair.0, pair.1][side]] = axis.clone());
            self.free_dims(side, there.len()).into_iter().zip(&mut free).for_each(|(dim, axis)| there[dim] = axis);
            there
        })
    }

    pub fn result_dims(&self, lhs: &[i64], rhs: &[i64]) -> Dims {
        let batch = self.batch.iter().map(|pair| lhs[pair.0]);
        let rows = self.free_dims(0, lhs.len()).into_iter().map(|dim| lhs[dim]);
        batch.chain(rows).chain(self.free_dims(1, rhs.len()).into_iter().map(|dim| rhs[dim])).collect()
    }
}

impl ConvOperand {
    /// Takes the two operands and the result of a convolution, or of its `gradient`, to the input, the kernel and the
    /// output of the convolution itself.
    pub fn forward_order<T>(gradient: Option<Self>, [first, second, result]: [T; 3]) -> [T; 3] {
        match gradient {
            None => [first, second, result],
            Some(Self::Input) => [result, second, first],
            Some(Self::Kernel) => [first, result, second],
        }
    }
}

impl Window {
    /// A window of one element, which leaves its dimension as it is.
    pub const UNIT: Window = Window { size: 1, stride: 1, padding: (0, 0), base_dilation: 1, window_dilation: 1 };

    /// How many places the window takes along an input of `extent`.
    pub fn positions(&self, extent: i64) -> i64 {
        let dilated = |count: i64, by: i64| if count == 0 { 0 } else { (count - 1) * by + 1 };
        let padded = dilated(extent, self.base_dilation) + self.padding.0 + self.padding.1;
        let span = dilated(self.size, self.window_dilation);
        if padded <= 0 || span > padded { 0 } else { (padded - span) / self.stride + 1 }
    }
}

impl Op {
    /// The graphs nested in this operation.
    pub fn subgraphs(&self) -> Vec<&Graph> {
        match self {
            Self::While(inner) => vec![&inner.condition, &inner.body],
            Self::Attempt(attempt) => vec![&attempt.inner.condition, &attempt.inner.body],
            Self::Case(branches) => branches.iter().map(|branch| &**branch).collect(),
            Self::Parallel(region) => vec![&region.body],
            Self::Call(callee) => vec![callee],
            _ => Vec::new(),
        }
    }

    /// The operation without its epilogue, and that epilogue, which may be empty.
    pub fn split_epilogue(&self) -> (&Self, Epilogue) {
        if let Self::WithEpilogue(matmul, epilogue) = self { (matmul, *epilogue) } else { (self, Epilogue::default()) }
    }

    /// Pairs of a result and the operand whose buffer the runtime computes it in.
    pub fn in_place(&self) -> &[(usize, usize)] {
        match self {
            Self::External(call) => &call.in_place,
            Self::Transfer(Transfer::InHost | Transfer::WriteSlice) => &[(0, 0)],
            _ => &[],
        }
    }

    pub fn has_effects(&self) -> bool {
        match self {
            Self::External(call) => call.has_effects,
            Self::Attempt(_) => false,
            _ => self.subgraphs().iter().any(|graph| graph.has_effects()),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Parameter(_) => "parameter",
            Self::Constant(_) => "constant",
            Self::Splat(_) => "splat",
            Self::Iota(_) => "iota",
            Self::Map(op) => op.name(),
            Self::View(_) => "view",
            Self::Concatenate(_) => "concatenate",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce_window",
            Self::Scan { .. } => "scan",
            Self::Scatter(_) => "scatter",
            Self::Sort { .. } => "sort",
            Self::Dot(_) => "dot",
            Self::GroupedDot(_) => "grouped_dot",
            Self::Convolution(_) => "convolution",
            Self::ConvolutionGradient(..) => "convolution_gradient",
            Self::WithEpilogue(matmul, _) => matmul.name(),
            Self::Attention(inner) => inner.label(),
            Self::Barrier => "barrier",
            Self::While(_) => "while",
            Self::Attempt(_) => "attempt",
            Self::Parallel(_) => "parallel",
            Self::Case(_) => "case",
            Self::Call(_) => "call",
            Self::External(_) => "external",
            Self::Collective(collective) => collective.name(),
            Self::Shard(_) => "shard",
            Self::Transfer(transfer) => transfer.name(),
        }
    }
}
