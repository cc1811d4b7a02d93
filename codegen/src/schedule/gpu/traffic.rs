//! How a nest moves through memory along each of its axes.

use xlac_ir::index::{Expr, Variable};
use xlac_ir::kernel::{AxisSet, Buffer, BufferId, Nest, NodeId, Op, Store};

use crate::schedule::common::cost::WorkEstimate;
use crate::schedule::common::evaluate::{LANE, at_lane, members};
use crate::schedule::common::phase::Context;
use rustc_hash::FxHashMap;
use xlac_ir::Target;

/// How much more the waste of a large stream counts than that of one which stays in a cache.
const FAR_WEIGHT: i64 = 16;

/// The step of an offset that depends on data.
const UNKNOWN_STEP: i64 = 1 << 40;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Load(NodeId),
    Store(&'a Store),
}

/// One load or store.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub source: Source<'a>,
    pub buffer: BufferId,
    pub offset: &'a Expr,
    /// Of one element.
    pub bytes: i64,
    /// Of all the points that it depends on.
    pub total_bytes: i64,
    pub buffer_bytes: i64,
    pub axes: AxisSet,
    /// The axes along which the data in its offset changes.
    pub indirect: AxisSet,
}

impl Stream<'_> {
    pub fn load(&self) -> Option<NodeId> {
        if let Source::Load(node) = self.source { Some(node) } else { None }
    }

    /// How many elements apart the first two points of `axis` are.
    pub fn step(&self, axis: usize) -> i64 {
        if self.indirect >> axis & 1 == 1 {
            return UNKNOWN_STEP;
        }
        let at = |place| {
            self.offset.evaluate(&|found| match found {
                Variable::Axis { id, .. } => place * i64::from(id as usize == axis),
                Variable::Symbol { min, .. } => min,
            })
        };
        // A repeated element, as in `i / 2`, still moves on.
        (at(1) - at(0)).abs().max((self.axes >> axis & 1) as i64)
    }

    /// Whether vectors at `coords` are consecutive and aligned. A load may be off by a constant.
    pub fn is_wide(&self, coords: &[Expr], lanes: u32) -> bool {
        let offset = self.offset.at(coords);
        let first = at_lane(&offset, 0);
        let (first, step) = match self.source {
            Source::Load(_) => (first.clone() - first.constant_term(), offset.stride(LANE).map(i64::abs)),
            Source::Store(_) => (first, offset.stride(LANE)),
        };
        let direct = members(self.indirect).all(|axis| !coords[axis].uses_axis(LANE));
        direct && matches!(step, Some(0 | 1)) && (step == Some(0) || first.divisor() % i64::from(lanes) == 0)
    }
}

pub struct Traffic<'a> {
    pub nest: &'a Nest,
    pub target: &'a Target,
    pub streams: Vec<Stream<'a>>,
}

impl<'a> Traffic<'a> {
    pub fn new(nest: &'a Nest, context: &Context<'a>) -> Self {
        let (dependence, Context { kernel, target, .. }) = (nest.dependence(), context);
        let loads = nest.nodes.iter().enumerate().filter_map(|(id, node)| match &node.op {
            Op::Load { buffer, offset, .. } => Some((Source::Load(NodeId::new(id)), *buffer, offset)),
            _ => None,
        });
        let stores = nest.all_stores().map(|store| (Source::Store(store), store.buffers[0], &store.offset));
        let streams = loads.chain(stores).map(|(source, buffer, offset)| {
            let (Buffer { dtype, elements, .. }, axes, mut indirect) =
                (kernel.buffer(buffer), Nest::axes_in(offset, &dependence), 0);
            offset.for_each_variable(|found| {
                if let Variable::Symbol { id, .. } = found {
                    indirect |= dependence[id as usize];
                }
            });
            let bytes = dtype.bytes();
            let (total_bytes, buffer_bytes) = (nest.points(axes) * bytes, elements * bytes);
            Stream { source, buffer, offset, bytes, total_bytes, buffer_bytes, axes, indirect }
        });
        Self { nest, target, streams: streams.collect() }
    }

    /// The same nest, with only some of its streams.
    pub fn only<'s>(&self, streams: impl IntoIterator<Item = &'s Stream<'a>>) -> Self
    where
        'a: 's,
    {
        Self { streams: streams.into_iter().copied().collect(), ..*self }
    }

    /// The work of a launch that computes each node once at each point that it depends on, and wastes no traffic.
    pub fn work(&self, blocks: i64, threads: i64) -> WorkEstimate {
        // Whatever a stream reads twice comes from the cache the second time.
        let first_reads = self.memory_bytes();
        WorkEstimate {
            blocks,
            threads,
            instructions: self.nest.operations() as f64 + self.nest.points(!0) as f64,
            memory_bytes: first_reads as f64,
            cached_bytes: (self.total_bytes() - first_reads) as f64,
            round_trips: 1.0,
            ..WorkEstimate::default()
        }
    }

    /// The bytes that whole sectors bring needlessly, when neighbouring threads are neighbours on `axis`.
    pub fn uncoalesced_bytes(&self, axis: usize) -> f64 {
        let unused = |stream: &Stream| {
            (stream.step(axis) * stream.bytes).clamp(stream.bytes, self.sector_bytes()) - stream.bytes
        };
        self.major().map(|stream| self.nest.points(stream.axes) as f64 * unused(stream) as f64).sum()
    }

    pub fn sector_bytes(&self) -> i64 {
        self.target.sector_bytes.into()
    }

    pub fn total_bytes(&self) -> i64 {
        self.streams.iter().map(|stream| stream.total_bytes).sum()
    }

    /// What must come from memory or go there. Loads of one place count once, as those of two packed weights are.
    pub fn memory_bytes(&self) -> i64 {
        let place = |stream: &Stream<'a>| (stream.buffer, stream.offset, stream.load().is_some());
        let bytes = |stream: &Stream<'a>| (place(stream), stream.total_bytes.min(stream.buffer_bytes));
        FxHashMap::from_iter(self.streams.iter().map(bytes)).values().sum()
    }

    /// The streams that are large enough to decide the time.
    pub fn major(&self) -> impl Iterator<Item = &Stream<'a>> {
        let most = self.streams.iter().map(|stream| self.nest.points(stream.axes)).max().unwrap_or(0);
        self.streams.iter().filter(move |stream| self.nest.points(stream.axes) * 3 >= most)
    }

    /// Of the major streams a direct one, the largest, and of equal ones a store.
    pub fn dominant(&self) -> Option<&Stream<'a>> {
        self.major().max_by_key(|stream| (stream.indirect == 0, stream.total_bytes))
    }

    /// The bytes that a point pulls through the cache when neighbouring threads are neighbours on `axis`. Those of
    /// large streams, which come from further away, count more.
    pub fn waste(&self, axis: usize) -> i64 {
        let least = self.sector_bytes() / self.nest.extents[axis];
        let waste = |stream: &Stream| (stream.step(axis) * stream.bytes).clamp(least, self.sector_bytes());
        self.streams.iter().map(waste).sum::<i64>() + FAR_WEIGHT * self.major().map(waste).sum::<i64>()
    }

    /// `axes` from the slowest to the fastest in `leader`.
    pub fn order(axes: AxisSet, leader: Option<&Stream>) -> Vec<usize> {
        let mut order: Vec<usize> = members(axes).collect();
        if let Some(leader) = leader {
            order.sort_by_key(|&axis| match leader.step(axis) {
                0 => i64::MIN,
                step => -step,
            });
        }
        order
    }

    /// Whether most bytes move in whole vectors at `coords`.
    pub fn is_mostly_wide(&self, coords: &[Expr], lanes: u32) -> bool {
        let vote = |stream: &Stream| stream.total_bytes * if stream.is_wide(coords, lanes) { 1 } else { -1 };
        self.major().map(vote).sum::<i64>() >= 0
    }
}
