//! Counts the instructions and bytes of a nest for the cost model, and sizes its vectors and unrolling from them.
//! Nothing here decides what is legal.

use std::ops::Range;

use rustc_hash::FxHashMap;
use xlac_ir::index::{Access, Expr, Variable};
use xlac_ir::kernel::{AxisSet, BufferId, Nest, Node, NodeId, Op, Span, Store, Trip, Write};
use xlac_ir::{DType, Target};

use crate::schedule::common::arithmetic::{ceil_div, power_below};
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate, fastest};

/// Stands for the trip count of a loop that stops on a condition.
pub const USUAL_TRIPS: i64 = 32;
/// Instructions for each vector that goes through a transposed tile.
pub const TRANSPOSE: f64 = 7.0;
/// The same for a vector across short rows, whose loads or stores share their shuffles.
const SHUFFLE: f64 = 4.0;
/// The longest row whose loop is unrolled.
const MAX_UNROLLED_ROW: i64 = 32;
/// How many instructions the copies of a body may add up to. More costs compile time and gains little.
const CODE_BUDGET: u32 = 480;

/// The scalar operations that repay the compile time of one copy of a body. Twice the copies need four times as many.
const WORK_PER_COPY: f64 = 3e4;
/// How many instructions interleaved bodies may add up to.
const MAX_INTERLEAVED: u32 = 800;
/// A core overlaps chains of fewer instructions by itself.
const SHORT_CHAIN: u32 = 16;

/// An axis to lay along the lanes.
#[derive(Clone, Copy)]
pub struct Choice {
    pub axis: Option<usize>,
    /// At most one register's worth.
    pub lanes: u32,
    /// As one block.
    pub work: WorkEstimate,
    pub serial_ns: i64,
}

pub struct Estimator<'a> {
    pub nest: &'a Nest,
    pub target: &'a Target,
    pub dependence: Vec<AxisSet>,
    /// How often each node runs at one point.
    trips: Vec<f64>,
    /// How many loads each buffer has.
    loads: FxHashMap<BufferId, i64>,
}

/// How many blocks to make of work that takes one core `serial_ns`.
pub fn blocks_for(serial_ns: i64, target: &Target) -> i64 {
    let most = if target.is_block { 1 } else { 4 * i64::from(target.cores) };
    power_below((serial_ns / i64::from(target.block_ns)).min(most))
}

/// That number, and in a wide search its neighbours.
pub fn block_counts(serial_ns: i64, target: &Target, search: Search) -> Vec<i64> {
    let usual = blocks_for(serial_ns, target);
    search.values(usual, [ceil_div(usual, 2), 2 * usual, 4 * usual])
}

fn trips(trip: Trip) -> f64 {
    if let Trip::Times(count) = trip { count as f64 } else { USUAL_TRIPS as f64 }
}

/// Instructions to load one vector.
pub fn load_cost(access: Access, lanes: u32) -> f64 {
    match access {
        Access::Uniform | Access::Contiguous => 1.0,
        Access::Strided(stride @ -4..=4) => 2.0 * stride.abs() as f64,
        _ => 2.0 * f64::from(lanes),
    }
}

impl<'a> Estimator<'a> {
    pub fn new(nest: &'a Nest, target: &'a Target) -> Self {
        let loops: Vec<(u32, f64)> = (nest.nodes.iter())
            .filter_map(|node| if let Op::Loop(inner) = &node.op { Some((inner.id, trips(inner.trip))) } else { None })
            .collect();
        let product = |set: u64| loops.iter().filter(|(id, _)| set >> id & 1 == 1).map(|(_, trips)| trips).product();
        let trips = nest.enclosing_loops().into_iter().map(product).collect();
        let mut loads = FxHashMap::default();
        nest.loads().for_each(|(buffer, _)| *loads.entry(buffer).or_default() += 1);
        Self { nest, target, dependence: nest.dependence(), trips, loads }
    }

    /// As [`Expr::access`], but a symbol that changes along the axis makes it irregular.
    pub fn access(&self, offset: &Expr, axis: usize) -> Access {
        let mut moving = false;
        offset.for_each_variable(|found| {
            moving |= matches!(found, Variable::Symbol { id, .. } if self.dependence[id as usize] >> axis & 1 == 1);
        });
        if moving { Access::Irregular } else { offset.access(axis as u32) }
    }

    /// The offset of a load.
    pub fn offset(&self, load: NodeId) -> &'a Expr {
        self.nest.node(load).op.exprs()[0]
    }

    /// What reading a load again costs beyond a plain vector from the nearest caches. `along` is the axis being walked.
    pub fn reload(&self, load: NodeId, choice: Choice, along: usize) -> u32 {
        let Node { op: Op::Load { offset, guard, .. }, dtype } = self.nest.node(load) else { return 0 };
        let read = choice.axis.map_or(1.0, |axis| load_cost(self.access(offset, axis), choice.lanes)) as u32;
        // Lines that lie a large power of two apart push each other out.
        let spacing = offset
            .stride(along as u32)
            .filter(|&stride| stride != 0)
            .map_or(0, |stride| dtype.bytes() << stride.trailing_zeros());
        let thrashes = spacing >= 1024 && spacing * self.nest.extents[along] > i64::from(self.target.scratch_bytes) / 2;
        read - 1 + 2 * u32::from(!guard.is_always()) + 16 * u32::from(thrashes)
    }

    /// Whether some guard changes along one of `axes`.
    pub fn has_guards(&self, axes: AxisSet) -> bool {
        self.nest.nodes.iter().any(|node| match &node.op {
            Op::Holds(guard) | Op::Load { guard, .. } => {
                let mut fixed = guard.constraints().iter().filter(|constraint| !constraint.has_symbols());
                fixed.any(|constraint| Nest::axes_in(constraint, &self.dependence) & axes != 0)
            }
            _ => false,
        })
    }

    /// How many registers to compute side by side, if the body runs at this `share` of the points. The long chains of
    /// math functions leave a core idle unless several are interleaved, but each copy has to be compiled.
    pub fn registers(&self, share: f64) -> u32 {
        let mut chains: Vec<u32> = Vec::with_capacity(self.nest.nodes.len());
        for (node, &axes) in self.nest.nodes.iter().zip(&self.dependence) {
            let mut before = 0;
            node.op.for_each_operand(&mut |operand| before = before.max(chains[operand.index()]));
            chains.push(if let (Op::Map(op, _), 1..) = (&node.op, axes) { before + op.cost() } else { 0 });
        }
        let (chain, body) = (chains.into_iter().max().unwrap_or(0), self.body().max(1));
        let work = f64::from(body) * self.nest.points(self.nest.outer_axes()) as f64 * share;
        let affordable = (MAX_INTERLEAVED / body).min((work / WORK_PER_COPY).sqrt() as u32);
        if chain < SHORT_CHAIN { 1 } else { power_below((8 * chain / body).min(affordable).min(4).into()) as u32 }
    }

    /// Instructions to store one vector.
    pub fn store_cost(&self, store: &Store, axis: usize, lanes: u32) -> f64 {
        match (self.access(&store.offset, axis), &store.write) {
            (Access::Uniform | Access::Contiguous, Write::Replace) => 1.5,
            (Access::Contiguous, _) => 3.0,
            (Access::Strided(row @ 2..), Write::Replace)
                if self.nest.stores.iter().filter(|other| other.buffers == store.buffers).count() as i64 >= row =>
            {
                SHUFFLE + if row > 4 { f64::from(lanes) / 4.0 } else { 0.0 }
            }
            (_, Write::Replace) => 3.0 * f64::from(lanes),
            _ => 8.0 * f64::from(lanes),
        }
    }

    /// Whether a reduction's rows are so short that their loop can be unrolled.
    pub fn has_short_rows(&self) -> bool {
        let nest = self.nest;
        let &[length @ ..=MAX_UNROLLED_ROW] = &nest.extents[nest.outer..] else { return false };
        nest.points(nest.outer_axes()) >= 256
            && length * i64::from(self.cost_along(nest.inner_axes())) <= CODE_BUDGET.into()
    }

    /// Whether vectors along `axis` run across rows of which a load and its neighbours read most. Those are shuffled
    /// together, if a reduction's loop is unrolled.
    fn reads_across_rows(&self, load: NodeId, axis: usize) -> bool {
        let Op::Load { buffer, offset, .. } = &self.nest.node(load).op else { return false };
        let Access::Strided(row @ 2..) = self.access(offset, axis) else { return false };
        let along = self.dependence[load.index()] & self.nest.inner_axes();
        let is_unrolled = || axis < self.nest.outer && self.has_short_rows();
        2 * self.loads[buffer] * self.nest.points(along) > row && (along == 0 || is_unrolled())
    }

    /// Whether any load [reads across rows](Self::reads_across_rows).
    pub fn shuffles_rows(&self, axis: usize) -> bool {
        (0..self.nest.nodes.len()).any(|id| self.reads_across_rows(NodeId::new(id), axis))
    }

    /// The axis along which a load is consecutive, if it is better read that way and transposed.
    pub fn transposed_axis(&self, node: NodeId, vector: usize) -> Option<usize> {
        let Op::Load { offset, .. } = &self.nest.node(node).op else { return None };
        let long = |axis: usize| self.nest.extents[axis] >= 4;
        let far = match self.access(offset, vector) {
            Access::Strided(stride) => stride.abs() > 4,
            access => access == Access::Irregular,
        };
        let consecutive = |&axis: &usize| long(axis) && self.access(offset, axis) == Access::Contiguous;
        (0..self.nest.extents.len()).find(consecutive).filter(|_| far && long(vector) && !offset.has_symbols())
    }

    /// Lanes of the type that most of the work is in.
    pub fn native_lanes(&self) -> u32 {
        let mut work = [0; 9];
        for (node, &axes) in self.nest.nodes.iter().zip(&self.dependence) {
            if axes != 0 && node.dtype != DType::Bool {
                work[node.dtype.bytes() as usize] += if let Op::Map(op, _) = node.op { op.cost() } else { 1 };
            }
        }
        let total: u32 = work.iter().sum();
        let bytes = if 2 * work[8] > total { 8 } else { 4 };
        (self.target.vector_bytes / bytes).max(1)
    }

    /// The lanes of one register along `axis`. Long, plain runs of bytes or 16-bit elements fill it as they are.
    fn lanes_along(&self, axis: usize) -> u32 {
        let (nest, native) = (self.nest, self.native_lanes());
        let moving = || nest.nodes.iter().zip(&self.dependence).filter(|(_, axes)| *axes >> axis & 1 == 1);
        let widest = moving().map(|(node, _)| node.dtype.bytes() as u32).max().unwrap_or(4);
        let narrow = (self.target.vector_bytes / widest).max(native);
        let mut offsets = nest.loads().map(|(_, offset)| offset).chain(nest.all_stores().map(|store| &store.offset));
        let fills = widest < 4
            && nest.extents[axis] >= 8 * i64::from(narrow)
            && !self.has_guards(1 << axis)
            && offsets.all(|offset| {
                matches!(self.access(offset, axis), Access::Uniform | Access::Contiguous | Access::Strided(-1))
            });
        if fills { narrow } else { native.min((nest.extents[axis] as u64).next_power_of_two().min(64) as u32) }
    }

    /// The instructions in one copy of the body.
    pub fn body(&self) -> u32 {
        self.cost_along(!0)
    }

    /// Those of them that are repeated along some axes.
    fn cost_along(&self, along: AxisSet) -> u32 {
        let cost = |(node, &axes): (&Node, &AxisSet)| match &node.op {
            Op::Reduce { combiner, .. } if axes != 0 => combiner.cost(),
            _ if axes & along == 0 => 0,
            Op::Map(op, _) => op.cost(),
            _ => 1,
        };
        self.nest.nodes.iter().zip(&self.dependence).map(cost).sum::<u32>() + self.nest.stores.len() as u32
    }

    /// How many specialised copies of a body of `registers` side by side are worth compiling.
    pub fn copies(&self, registers: u32) -> usize {
        let copies = if self.nest.points(!0) < 1024 { 1 } else { CODE_BUDGET / (self.body() * registers).max(1) };
        // The narrowest vectors have no masked loads, so a tail is always set apart.
        copies.clamp(if self.target.vector_bytes < 32 { 2 } else { 1 }, 9) as usize
    }

    /// The fastest axis to vectorise among `axes`, or none. `transposes` tells whether loads can go through tiles.
    pub fn choose(&self, axes: Range<usize>, transposes: bool) -> Choice {
        let (target, bytes) = (self.target, self.bytes() as f64);
        let traffic = match bytes > target.scratch_bytes.into() {
            true => WorkEstimate { memory_bytes: bytes, ..WorkEstimate::default() },
            false => WorkEstimate { scratch_bytes: bytes, ..WorkEstimate::default() },
        };
        let rated = |(axis, lanes)| {
            let work = WorkEstimate { instructions: self.instructions(axis, lanes, transposes), ..traffic };
            Candidate::new(Choice { axis, lanes, work, serial_ns: work.serial_ns(target) }, &work, target)
        };
        // Of equal axes the later one is nearer in memory.
        let options = axes.rev().map(|axis| (Some(axis), self.lanes_along(axis))).chain([(None, 1)]);
        fastest(options.map(rated)).expect("a nest can be scalar").schedule
    }

    /// All that the nest loads and stores.
    pub fn bytes(&self) -> i64 {
        let nest = self.nest;
        let bytes = |axes: AxisSet, dtype: DType| nest.points(axes).saturating_mul(dtype.bytes());
        let loads = nest.nodes.iter().zip(&self.dependence).filter(|(node, _)| matches!(node.op, Op::Load { .. }));
        let stored =
            |store: &Store| bytes(Nest::axes_in(&store.offset, &self.dependence), nest.node(store.values[0]).dtype);
        let all = loads.map(|(node, &axes)| bytes(axes, node.dtype)).chain(nest.stores.iter().map(stored));
        all.fold(0, i64::saturating_add)
    }

    fn instructions(&self, axis: Option<usize>, lanes: u32, transposes: bool) -> f64 {
        let nest = self.nest;
        let has_axis = |axes: AxisSet| axis.filter(|axis| axes >> axis & 1 == 1);
        let vectors = |axes: AxisSet| match has_axis(axes) {
            Some(axis) => nest.points(axes & !(1 << axis)) as f64 * ceil_div(nest.extents[axis], lanes.into()) as f64,
            None => nest.points(axes) as f64,
        };
        // What does not run along the row is done once for it, and what is the same in all lanes is usually hoisted.
        let runs = |axes: AxisSet| {
            let scope = vectors(if axes & nest.inner_axes() == 0 { nest.outer_axes() } else { !0 });
            if has_axis(axes).is_some() { scope } else { scope.min(vectors(axes)) }
        };
        let store = |store: &Store| {
            let axes = Nest::axes_in(&store.offset, &self.dependence);
            let axes = if store.write == Write::Replace { axes } else { !0 };
            runs(axes) * has_axis(axes).map_or(1.5, |axis| self.store_cost(store, axis, lanes))
        };
        let node = |(id, &axes): (usize, &AxisSet)| {
            self.trips[id]
                * match &nest.nodes[id].op {
                    Op::Map(op, _) => f64::from(op.cost()) * runs(axes),
                    Op::Load { offset, .. } => {
                        runs(axes)
                            * match has_axis(axes) {
                                Some(axis) if transposes && self.transposed_axis(NodeId::new(id), axis).is_some() => {
                                    TRANSPOSE
                                }
                                Some(axis) if self.reads_across_rows(NodeId::new(id), axis) => SHUFFLE,
                                Some(axis) => load_cost(self.access(offset, axis), lanes),
                                None => 1.0,
                            }
                    }
                    Op::Reduce { span, combiner, .. } => {
                        let merges = *span == Span::Row && has_axis(nest.inner_axes()).is_some();
                        let merging =
                            if merges { f64::from(3 * lanes.ilog2()) * vectors(nest.outer_axes()) } else { 0.0 };
                        f64::from(combiner.cost()) * (vectors(!0) + merging)
                    }
                    Op::Loop(inner) => trips(inner.trip) * inner.stores.iter().map(store).sum::<f64>(),
                    _ => 0.0,
                }
        };
        vectors(!0) + self.dependence.iter().enumerate().map(node).chain(nest.stores.iter().map(store)).sum::<f64>()
    }
}

/// Widens `lanes` to up to `most` registers, whose independent chains hide each other's latency, as far as that adds
/// few idle lanes at the end of `extent`.
pub fn interleaved(lanes: u32, most: u32, extent: i64) -> u32 {
    let padded = |lanes: u32| ceil_div(extent, lanes.into()) * i64::from(lanes);
    let wider = (0..=most.max(1).ilog2()).map(|doublings| lanes << doublings);
    wider.filter(|&wide| 8 * padded(wide) <= 9 * padded(lanes)).max().unwrap_or(lanes)
}
