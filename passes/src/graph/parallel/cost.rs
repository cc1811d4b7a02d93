//! Estimates the time of some nodes as launches, as a register loop and as a parallel region, before anything is fused.

use xlac_ir::graph::{Graph, Node, NodeId, Op, Value};
use xlac_ir::{DType, Target};

use super::axes::{Axis, Frame};
use crate::analysis::induction::trip_count;
use crate::analysis::votes::Vote;
use crate::tasks::register_loops::MAX_REGISTERS;

/// The iterations of a loop that depends on its data.
pub const USUAL_TRIPS: f64 = 16.0;

/// Rows that stop together mask their state, which adds this share of the work. They also wait for the slowest, which adds the
/// second share with each doubling of their number.
const MASKING: f64 = 0.5;
const DIVERGENCE: f64 = 0.1;

/// In a block, a term of a matmul costs this many operations, with its loads. So does any element that a step stores.
const OPERATIONS_PER_TERM: f64 = 4.0;

/// A block sorts by comparing every two elements of a row, at so many operations each. A launch has a better way.
const COMPARISON: u32 = 5;
const SORTING_STEPS: f64 = 24.0;

/// Instructions that a step spends on addresses, bounds and its barrier.
const STEP_INSTRUCTIONS: f64 = 24.0;

/// A reduction of at most so many elements is unrolled, and needs no step of its own.
const UNROLLED: i64 = 9;

/// The most blocks that share a GPU's core.
const MAX_RESIDENT: f64 = 24.0;

/// A loop's operand is copied to the chip if one row of it takes at most this share of the scratch memory.
const STAGED_SHARE: i64 = 12;

const MAX_TILE: i64 = 64;

/// Of the tiles that are nearly the fastest, the smallest leaves the fewest warps idle at a barrier.
const NEARLY_AS_FAST: f64 = 1.15;

/// The instructions that a core's cache holds. Each block of a longer program fetches its own, at so many in a nanosecond.
const CACHED_INSTRUCTIONS: f64 = 4096.0;
const FETCHES_PER_NS: f64 = 0.5;

/// What one node does.
#[derive(Default)]
struct Work {
    /// How often it runs.
    runs: f64,
    /// Of all rows together, and how many of them are neighbours in memory.
    points: f64,
    run_length: i64,
    operations_each: f64,
    /// The same in a register loop.
    register_operations_each: f64,
    /// Whether it is in a loop whose rows stop apart.
    diverges: bool,
    /// Otherwise every instance repeats all of it.
    is_split: bool,
    /// The bytes of its result, if it ends a step.
    stored_bytes: Option<f64>,
    /// The bytes of a matmul's operands that are the same for all rows.
    shared_bytes: f64,
    /// Terms in a nanosecond, if it is a matmul.
    matmul_rate: Option<f64>,
    /// Its points as a launch, if those are fewer.
    launched_points: Option<f64>,
}

pub struct Profile<'t> {
    target: &'t Target,
    axis: Option<Axis>,
    work: Vec<Work>,
    /// The bytes of all rows' values that want to be on the chip at once.
    live_bytes: f64,
}

impl Work {
    /// How often it runs for `rows` that stop together.
    fn runs_for(&self, rows: i64) -> f64 {
        self.runs * if self.diverges && rows > 1 { 1.0 + MASKING + DIVERGENCE * (rows as f64).log2() } else { 1.0 }
    }
}

impl<'t> Profile<'t> {
    pub fn of(frame: &Frame, nodes: &[NodeId], axis: Option<Axis>, target: &'t Target) -> Self {
        let mut profile = Self { target, axis, work: Vec::new(), live_bytes: 0.0 };
        profile.live_bytes = profile.add_all(frame, nodes.iter().copied(), 1.0);
        profile
    }

    fn rows(&self) -> i64 {
        self.axis.map_or(1, |axis| axis.extent)
    }

    /// Gives the live bytes.
    fn add_all(&mut self, frame: &Frame, nodes: impl Iterator<Item = NodeId>, runs: f64) -> f64 {
        let (mut nested, mut stored) = (0f64, Vec::new());
        for id in nodes {
            if frame.nested(id).is_empty() {
                let work = self.work_of(frame, id, runs);
                stored.extend(work.as_ref().and_then(|work| work.stored_bytes));
                self.work.extend(work);
            } else {
                nested = nested.max(self.add_control_flow(frame, id, runs));
            }
        }
        nested + stored.iter().sum::<f64>().min(4.0 * stored.iter().copied().fold(0.0, f64::max))
    }

    fn add_control_flow(&mut self, frame: &Frame, id: NodeId, mut runs: f64) -> f64 {
        let (graph, node) = (frame.graph, frame.graph.node(id));
        // Each instance makes its own copy of a result that has no rows.
        let copied = node.results.iter().filter(|&&result| frame.dim(result, self.axis).is_none());
        let points = copied.map(|&result| graph.ty(result).elements() as f64).sum::<f64>();
        let points = if self.rows() > 1 { points } else { 0.0 };
        self.work.push(Work {
            runs,
            points,
            run_length: i64::MAX,
            operations_each: OPERATIONS_PER_TERM,
            ..Work::default()
        });
        let (mut state, mut staged) = (0.0, 0.0);
        if let Op::While(inner) = &node.op {
            runs *= trip_count(graph, inner, &node.operands).map_or(USUAL_TRIPS, |count| count as f64);
            // What the body only updates by scatters costs no more than those.
            let is_rewritten =
                |next: &&Value| !matches!(inner.body.definition(**next).op, Op::Scatter(_) | Op::Case(_));
            state =
                inner.body.results.iter().filter(is_rewritten).map(|&next| inner.body.ty(next).bytes() as f64).sum();
            let small = |bytes: &i64| bytes / self.rows() <= i64::from(self.target.scratch_bytes) / STAGED_SHARE;
            let sliced = node.operands.iter().filter(|&&operand| frame.dim(operand, self.axis).is_some());
            staged = sliced.map(|&operand| graph.ty(operand).bytes()).filter(small).sum::<i64>() as f64;
        } else {
            runs /= frame.nested(id).len() as f64;
        }
        let first = self.work.len();
        let (points, stored_bytes) = (state / 4.0, Some(state));
        self.work.push(Work { runs, points, run_length: i64::MAX, is_split: true, stored_bytes, ..Work::default() });
        let inside = |inner: &Frame| self.add_all(inner, (0..inner.graph.nodes().len()).map(NodeId::new), runs);
        let nested = frame.nested(id).iter().map(inside).fold(0.0, f64::max);
        let diverges = matches!(&node.op, Op::While(inner) if Vote::of(&inner.condition).is_some());
        self.work[first..].iter_mut().for_each(|work| work.diverges |= diverges);
        f64::max(state, staged) + nested
    }

    fn work_of(&self, frame: &Frame, id: NodeId, runs: f64) -> Option<Work> {
        let (graph, node) = (frame.graph, frame.graph.node(id));
        let count = node.results.len();
        let (domain, terms, each, ends_step) = match &node.op {
            Op::Map(op) => (node.results[0], 1, op.cost(), false),
            Op::View(map) if map.has_symbols() => (node.results[0], 1, 2, false),
            Op::Concatenate(_) => (node.results[0], 1, 2, false),
            Op::Barrier => (node.results[0], 1, 0, true),
            Op::Scatter(_) => (node.operands[count], 1, 2, true),
            Op::Scan { combiner, .. } => (node.results[0], 4, combiner.cost(), true),
            Op::Sort { dim, .. } => (node.operands[0], graph.dims(node.operands[0])[*dim], COMPARISON, true),
            Op::ReduceWindow { window, combiner } => {
                (node.results[0], window.iter().map(|along| along.size).product::<i64>().min(64), combiner.cost(), true)
            }
            Op::Reduce { combiner, .. } => {
                let terms = graph.ty(node.operands[0]).elements() / graph.ty(node.results[0]).elements().max(1);
                (node.results[0], terms, 1 + combiner.cost(), terms > UNROLLED)
            }
            Op::Dot(dot) => {
                let terms = dot.contracting.iter().map(|pair| graph.dims(node.operands[0])[pair.0]).product();
                (node.results[0], terms, OPERATIONS_PER_TERM as u32, terms > UNROLLED)
            }
            _ => return None,
        };
        let dims = frame.dims(id, self.axis).map(|(dims, _)| dims).unwrap_or_default();
        let is_matmul = matches!(node.op, Op::Dot(_));
        let shared = node.operands.iter().zip(&dims).filter(|(_, dim)| is_matmul && dim.is_none());
        let own_dim = frame.dim(domain, self.axis);
        let last = graph.dims(domain).iter().enumerate().rfind(|&(dim, &extent)| extent > 1 && Some(dim) != own_dim);
        Some(Work {
            runs,
            points: graph.ty(domain).elements() as f64 * terms as f64,
            run_length: last.map_or(1, |last| *last.1).max(terms),
            operations_each: each.into(),
            register_operations_each: self
                .register_operations(graph, node, dims.first().copied().flatten())
                .unwrap_or(each.into()) as f64,
            diverges: false,
            is_split: dims.iter().any(Option::is_some),
            stored_bytes: ends_step.then(|| graph.ty(domain).bytes() as f64),
            shared_bytes: shared.map(|(&operand, _)| graph.ty(operand).bytes() as f64).sum(),
            launched_points: matches!(node.op, Op::Sort { .. })
                .then(|| graph.ty(domain).elements() as f64 * SORTING_STEPS.min(terms as f64)),
            matmul_rate: is_matmul.then(|| self.matmul_rate(graph, node)),
        })
    }

    /// What a point costs in a register loop, where that differs. The first operand has its rows along `row_dim`.
    fn register_operations(&self, graph: &Graph, node: &Node, row_dim: Option<usize>) -> Option<i64> {
        let first = graph.ty(node.operands[0]);
        let is_in_registers =
            (row_dim.is_some() || self.rows() == 1) && first.elements() / self.rows() <= MAX_REGISTERS;
        let are_rows_apart = row_dim.is_some_and(|dim| first.dims[dim + 1..].iter().product::<i64>() > UNROLLED);
        match &node.op {
            // Terms need no loads.
            Op::Dot(_) => Some(1),
            Op::Reduce { combiner, .. } => Some(combiner.cost().into()),
            // A lookup in registers selects among all that it might find.
            Op::View(map) if is_in_registers => {
                let varying = map.coords.iter().zip(&first.dims).filter(|(coordinate, _)| coordinate.has_symbols());
                Some(varying.map(|(_, extent)| extent).product())
            }
            Op::View(_) | Op::Scatter(_) => are_rows_apart.then(|| self.lanes()),
            _ => None,
        }
    }

    fn matmul_rate(&self, graph: &Graph, node: &Node) -> f64 {
        let dtype = graph.dtype(node.operands[0]);
        let is_exact = matches!(&node.op, Op::Dot(dot) if dot.exact && dtype == DType::F32);
        let by_matrix_units = f64::from(self.target.matrix_flops_per_ns) / dtype.bytes() as f64 / 2.0;
        let by_vectors = f64::from(self.target.ops_per_ns) * if self.target.has_threads() { 0.5 } else { 2.0 };
        if self.target.multiplies(dtype) && !is_exact { by_matrix_units } else { by_vectors }
    }

    /// With each step as a kernel of its own.
    pub fn launches_ns(&self) -> f64 {
        let target = self.target;
        let each = |work: &Work| {
            let (rate, points) = (f64::from(target.ops_per_ns), work.launched_points.unwrap_or(work.points));
            let compute = work.matmul_rate.map_or(points * work.operations_each / rate, |rate| points / rate);
            let bytes = 2.0 * work.stored_bytes.unwrap_or(0.0) + work.shared_bytes;
            let whole_device = compute + bytes / f64::from(target.bytes_per_ns);
            // A CPU shares out only the launches that repay it.
            let serial = (f64::from(target.cores) * compute).min(f64::from(target.block_ns));
            let waiting = work.stored_bytes.map_or(0.0, |_| f64::from(target.launch_ns));
            work.runs_for(self.rows()) * (whole_device.max(serial) + waiting)
        };
        self.work.iter().map(each).sum()
    }

    /// With a thread or a SIMD lane for each of `rows`. An attempt or a nested `vmap` has more of those than the profile's axis.
    pub fn register_loop_ns(&self, rows: i64) -> f64 {
        let (has_more_rows, together, rows, target) =
            (rows > self.rows(), self.lanes().min(rows), rows as f64, self.target);
        let each = |work: &Work| {
            let points = if work.is_split || has_more_rows { (work.points / rows).ceil() } else { work.points };
            work.runs_for(together) * points * work.register_operations_each
        };
        let operations: f64 = self.work.iter().map(each).sum();
        let alone = operations / f64::from(target.thread_ops_per_ns);
        alone.max(rows * operations / f64::from(target.ops_per_ns))
    }

    /// The points that one instruction of a block takes.
    fn lanes(&self) -> i64 {
        if self.target.has_threads() { self.target.warp().into() } else { (self.target.vector_bytes / 4).into() }
    }

    /// The rows for each instance with which a parallel region is fastest, and its time.
    pub fn best_tile(&self) -> (i64, f64) {
        let tiles = (0..=self.rows().min(MAX_TILE).ilog2()).map(|power| 1 << power);
        // A CPU's vectors lie either within a row, or across the rows.
        let tiles = tiles.filter(|&tile| self.target.has_threads() || tile == 1 || tile == self.lanes());
        let rated: Vec<_> = tiles.map(|tile| (tile, self.region_ns(tile))).collect();
        tracing::trace!(?rated, "the time for each tile");
        let least = rated.iter().map(|rated| rated.1).fold(f64::INFINITY, f64::min);
        rated.into_iter().find(|rated| rated.1 <= NEARLY_AS_FAST * least).expect("one row is a tile")
    }

    fn region_ns(&self, tile: i64) -> f64 {
        let (target, lanes, share) = (self.target, self.lanes() as f64, tile as f64 / self.rows() as f64);
        let (mut operations, mut chain, mut steps, mut shared_bytes) = (0.0, 0.0, 0.0, 0.0);
        for work in &self.work {
            let points = if work.is_split { work.points * share } else { work.points };
            let ends_step = f64::from(u8::from(work.stored_bytes.is_some()));
            let each = work.operations_each.max(ends_step * OPERATIONS_PER_TERM);
            let run = if target.has_threads() || tile > 1 { points } else { points.min(work.run_length as f64) };
            let vectors = (run / lanes).ceil() * points / run.max(1.0);
            operations += work.runs_for(tile) * lanes * (vectors * each + ends_step * STEP_INSTRUCTIONS);
            chain += work.runs_for(tile) * (points / f64::from(target.block_threads / 2).max(1.0)).ceil() * each;
            (steps, shared_bytes) =
                (steps + work.runs_for(tile) * ends_step, shared_bytes + work.runs_for(tile) * work.shared_bytes);
        }
        let each_core = (1.0 / share / f64::from(target.cores)).ceil();
        let fitting = (f64::from(target.scratch_bytes) / (self.live_bytes * share).max(1.0)).floor();
        let mut busy =
            operations / target.core_ops_per_ns() as f64 + shared_bytes / f64::from(target.core_bytes_per_ns);
        let live = self.live_bytes * share;
        let spilled = 1.0 - target.on_chip_bytes(self.rows() / tile, live as i64) as f64 / live.max(1.0);
        let (spilled, stored) =
            (spilled.max(0.0), self.work.iter().map(|work| work.runs_for(tile) * work.stored_bytes.unwrap_or(0.0)));
        busy += 2.0 * spilled * share * stored.sum::<f64>() / f64::from(target.core_bytes_per_ns);
        let size = |work: &Work| work.operations_each + work.stored_bytes.map_or(0.0, |_| STEP_INSTRUCTIONS);
        if target.has_threads() && self.work.iter().map(size).sum::<f64>() > CACHED_INSTRUCTIONS {
            busy += self.work.iter().map(|work| work.runs_for(tile) * size(work)).sum::<f64>() / FETCHES_PER_NS;
        }
        // A GPU's blocks wait at each step, and only others on the same core can use that time.
        let waits = if target.has_threads() {
            let step_ns = f64::from(target.barrier_ns()) + spilled * f64::from(target.memory_latency_ns);
            let latency = steps * step_ns + chain / f64::from(target.thread_ops_per_ns);
            latency * (each_core / fitting.clamp(1.0, MAX_RESIDENT)).ceil()
        } else {
            0.0
        };
        let padding =
            if self.rows() % tile == 0 { 0.0 } else { 4.0 * self.live_bytes / f64::from(target.bytes_per_ns) };
        let launches = if padding > 0.0 { 3.0 } else { 1.0 } * f64::from(target.launch_ns);
        each_core * busy + waits + padding + launches
    }

    /// What the nodes add to a region that runs anyway.
    pub fn added_ns(&self, tile: i64) -> f64 {
        self.region_ns(tile) - Self { work: Vec::new(), ..*self }.region_ns(tile)
    }
}
