//! Sorts the axes of a contraction, chooses its vector axis, and prices the ways in which its factors can be read.

use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::index::{Access, Expr};
use xlac_ir::kernel::{AxisSet, Nest, NodeId, Op};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::axes::{Axes, Runs};
use super::blocking::{Blocking, ColumnRoute, Columns, RowRoute, Rows, Tile, Work};
use crate::schedule::arithmetic::{ceil_div, power_above};
use crate::schedule::evaluate::{Cascade, Reduction, loads_under, members, operands, reductions};
use crate::schedule::vectors::cost::{Costs, INSTRUCTIONS_PER_NS, TRANSPOSE, load_cost};
use crate::schedule::vectors::hints::{LINE_BYTES, Stream, streams};
use crate::schedule::vectors::walk::Grid;

/// Multiplications keep a core busier than most code does.
const SPEED: f64 = 1.5 * INSTRUCTIONS_PER_NS;
const NEAREST_CACHE_BYTES: i64 = 32 << 10;
/// The steps of a slice whose columns are read in place from far apart. Each is a stream to the prefetcher.
const STREAMED_STEPS: i64 = 16;
/// One more launch, and compiling it.
const LAUNCH_COST: f64 = 50_000.0;

pub struct Shape {
    pub dtype: DType,
    pub sum: NodeId,
    pub init: NodeId,
    pub row_factor: NodeId,
    pub column_factor: NodeId,
    /// The axes that both factors depend on.
    pub batch: Axes,
    /// Those of the row factor alone.
    pub rows: Axes,
    /// Those of the column factor alone. Vectors run along the last.
    pub columns: Axes,
    /// The summed axes.
    pub depth: Axes,
    /// Of the columns, as the column factor sees them and as the rest of the nest does.
    pub factor_runs: Runs,
    pub result_runs: Runs,
    /// What the rest of the nest reads and writes far from the core.
    pub result_streams: Vec<Stream>,
    /// The same for the row factor, along the last axis of the sum.
    pub row_streams: Vec<Stream>,
    pub lanes: u32,
    /// The lanes in which the rest of the nest is evaluated.
    pub result_lanes: u32,
    pub tile: Tile,
    pub blocking: Blocking,
    /// Cuts the summed axes.
    pub slices: Grid,
    pub serial_ns: i64,
}

/// One factor, and the loads that it is computed from.
struct Factor<'a> {
    costs: &'a Costs<'a>,
    node: NodeId,
    loads: Vec<NodeId>,
}

impl Shape {
    pub fn choose(nest: &Nest, target: &Target) -> Option<Self> {
        let [sum] = reductions(nest)[..] else { return None };
        let Op::Map(ScalarOp::Mul, factors) = &nest.node(sum.inputs[0]).op else { return None };
        if sum.combiner.as_binary() != Some(ScalarOp::Add) || nest.outer == nest.extents.len() {
            return None;
        }
        let costs = Costs::new(nest, target);
        let sides = [[factors[0], factors[1]], [factors[1], factors[0]]];
        let options = sides.into_iter().flat_map(|factors| {
            let own = costs.dependence[factors[1].index()] & !costs.dependence[factors[0].index()];
            members(own & nest.outer_axes()).map(move |axis| (factors, axis))
        });
        let shapes = options.filter_map(|(factors, axis)| Self::new(&costs, &sum, factors, axis));
        let plain = costs.choose(0..nest.extents.len(), false).serial_ns;
        shapes.min_by_key(|shape| shape.blocking.span as i64).filter(|shape| shape.serial_ns < 2 * plain)
    }

    fn new(costs: &Costs, sum: &Reduction, factors: [NodeId; 2], vector: usize) -> Option<Self> {
        let Costs { nest, target, .. } = *costs;
        let [of_rows, of_columns] = factors.map(|node| costs.dependence[node.index()]);
        let [row_factor, column_factor] = factors.map(|node| Factor { costs, node, loads: loads_under(nest, &[node]) });
        let outer = |axes: AxisSet| {
            let mut list: Vec<usize> = members(axes & nest.outer_axes()).collect();
            list.sort_by_key(|&axis| axis == vector);
            Axes::new(nest, list)
        };
        let [batch, rows, columns] = [!(of_rows ^ of_columns), of_rows & !of_columns, of_columns & !of_rows].map(outer);
        let &last_row = rows.list.last()?;
        let across = column_factor.loads.iter().find_map(|&load| costs.transposed_axis(load, vector));
        let across = across.filter(|&axis| axis >= nest.outer);
        let mut depth: Vec<usize> = members(nest.inner_axes()).collect();
        depth.sort_by_key(|&axis| (Some(axis) == across, -row_factor.stride_bytes(axis)));
        let depth = Axes::new(nest, depth);

        let dtype = nest.node(sum.node).dtype;
        let (height, width) = (rows.points(), columns.points());
        let lanes = (target.vector_bytes / dtype.bytes().max(4) as u32).min(power_above(width.min(64)) as u32);
        let vectors = ceil_div(width, lanes.into());
        // Rows that lie a multiple of the nearest cache's way apart compete for one set of it.
        let most_rows = if row_factor.stride_bytes(last_row) % 4096 == 0 { 8 } else { 12 };
        let (tile, step_cost) = Tile::choose(height, vectors, most_rows, target);
        let (tiles, panels) = (ceil_div(height, tile.rows), ceil_div(vectors, tile.vectors));

        let result_loads = loads_under(nest, &operands(&nest.stores));
        let result_offsets = result_loads.iter().map(|&load| costs.offset(load));
        let result_runs = columns.runs(costs, result_offsets.chain(nest.stores.iter().map(|store| &store.offset)));
        let result_streams = streams(costs, vector, &result_loads, &nest.stores);
        let factor_runs = columns.runs(costs, column_factor.offsets());
        let stores: f64 = nest.stores.iter().map(|store| costs.store_cost(store, vector, lanes)).sum();
        let loads: f64 =
            result_loads.iter().map(|&load| load_cost(costs.access(costs.offset(load), vector), lanes)).sum();
        let finish = (stores + loads + f64::from(costs.body())) * result_runs.waste(lanes) * (height * vectors) as f64;
        let work = Work {
            batch: batch.points(),
            tile,
            tiles,
            panels,
            steps: depth.points(),
            vector_bytes: i64::from(lanes) * dtype.bytes(),
            arithmetic: step_cost * depth.points() as f64 + finish,
            column_jump: if across.is_none() && column_factor.is_far() { 16.0 } else { 1.0 },
            result_jump: 6.0 + 24.0 * result_streams.len() as f64,
        };
        let column_routes = column_factor.column_routes(&work, &depth, &factor_runs, (vector, lanes), across.is_some());
        let blocking = work.blocking(&row_factor.row_routes(&work, &depth, lanes), &column_routes, target)?;

        let group_width = blocking.panels * tile.vectors * i64::from(lanes);
        let divides = |&wide: &u32| {
            [width, group_width].iter().all(|size| size % i64::from(wide) == 0) && result_runs.are_seamless(wide)
        };
        let wider = (1..=costs.registers(0.25).ilog2()).map(|doublings| lanes << doublings);
        Some(Self {
            dtype,
            sum: sum.node,
            init: sum.inits[0],
            row_factor: row_factor.node,
            column_factor: column_factor.node,
            slices: Grid::over(depth.extents.iter().map(|&extent| (extent, 1)), blocking.slices),
            result_lanes: wider.filter(divides).max().unwrap_or(lanes),
            serial_ns: (blocking.cost / SPEED) as i64 + 1,
            row_streams: streams(costs, *depth.list.last()?, &row_factor.loads, &[]),
            batch,
            rows,
            columns,
            depth,
            factor_runs,
            result_runs,
            result_streams,
            lanes,
            tile,
            blocking,
        })
    }

    /// The columns of a panel.
    pub fn panel_width(&self) -> i64 {
        self.tile.vectors * i64::from(self.lanes)
    }

    pub fn group_width(&self) -> i64 {
        self.blocking.panels * self.panel_width()
    }

    /// The most steps that a slice has.
    pub fn slice_steps(&self) -> i64 {
        self.slices.steps()
    }

    /// Into how many runs a slice is cut, each of which is summed from zero. Nothing if the whole sum is one run.
    pub fn runs_in_slice(&self) -> Option<i64> {
        let is_long = self.dtype.is_float() && self.depth.points() > SERIAL_TERMS;
        is_long.then(|| ceil_div(self.slice_steps(), SERIAL_TERMS))
    }

    /// For the sums of the runs, in scratch memory.
    pub fn cascade(&self) -> Cascade {
        Cascade::of_subtotals(self.runs_in_slice().map_or(1, |runs| runs * self.slices.blocks()))
    }

    /// How many blocks there are along the batch, the rows and the columns.
    pub fn blocks(&self) -> [i64; 3] {
        let parts = ceil_div(self.rows.points(), self.blocking.tiles * self.tile.rows);
        [self.batch.points(), parts, ceil_div(self.columns.points(), self.group_width())]
    }
}

impl<'a> Factor<'a> {
    fn offsets(&self) -> impl Iterator<Item = &'a Expr> {
        self.loads.iter().map(|&load| self.costs.offset(load))
    }

    /// The farthest that a load moves for one step along `axis`.
    fn stride_bytes(&self, axis: usize) -> i64 {
        let stride = |&load: &NodeId| {
            let elements = self.costs.offset(load).stride(axis as u32).map_or(i64::MAX, i64::abs);
            elements.saturating_mul(self.costs.nest.node(load).dtype.bytes())
        };
        self.loads.iter().map(stride).max().unwrap_or(0)
    }

    fn is_plain(&self) -> bool {
        matches!(&self.costs.nest.node(self.node).op, Op::Load { guard, .. } if guard.is_always())
    }

    /// Whether it is too large to stay in a core's own cache.
    fn is_far(&self) -> bool {
        let bytes = |offset: &Expr| 4 * (offset.bounds().1 - offset.bounds().0);
        self.offsets().map(bytes).sum::<i64>() > i64::from(self.costs.target.scratch_bytes) / 2
    }

    fn vector_cost(&self, axis: usize, lanes: u32) -> f64 {
        let loads: f64 = self.offsets().map(|offset| load_cost(self.costs.access(offset, axis), lanes)).sum();
        loads + if self.is_plain() { 0.0 } else { 1.0 }
    }

    /// The cache that it takes to hold one line for each step of the sum. A stride with a large power of two in it
    /// reaches only a few sets.
    fn footprint(&self, depth: &Axes) -> i64 {
        let stride = self.stride_bytes(depth.list[depth.list.len() - 1]);
        let spacing = if stride < LINE_BYTES { stride } else { LINE_BYTES.max(1 << stride.trailing_zeros()) };
        spacing.saturating_mul(depth.points())
    }

    fn column_routes(
        &self,
        work: &Work,
        depth: &Axes,
        runs: &Runs,
        (vector, lanes): (usize, u32),
        transposed: bool,
    ) -> Vec<ColumnRoute> {
        let (read, fetch) = (self.vector_cost(vector, lanes), if self.is_far() { 3.0 } else { 1.0 });
        let (how, per_vector) = match transposed {
            true => (Columns::Transposed, 2.0 * TRANSPOSE + 8.0 * (fetch - 1.0)),
            false => (Columns::Copied, (read + 2.0) * runs.waste(lanes) + fetch),
        };
        let mut routes = vec![ColumnRoute { how, per_vector, most_steps: i64::MAX }];
        if runs.are_seamless(lanes) && self.offsets().all(|offset| depth.steps_evenly(self.costs, offset)) {
            let stays_near = !self.is_far() && self.footprint(depth) <= NEAREST_CACHE_BYTES;
            let (most_steps, fetch) = if stays_near { (i64::MAX, 0.1) } else { (STREAMED_STEPS, 0.5) };
            let per_vector = (read - 1.0 + fetch) * work.tiles as f64;
            routes.push(ColumnRoute { how: Columns::InPlace, per_vector, most_steps });
        }
        routes
    }

    fn row_routes(&self, work: &Work, depth: &Axes, lanes: u32) -> Vec<RowRoute> {
        let (&last, &length) = (&depth.list[depth.list.len() - 1], &depth.extents[depth.list.len() - 1]);
        let fetch = if self.is_far() { 0.3 } else { 0.1 };
        let copy = (self.vector_cost(last, lanes) + 2.0) * ceil_div(length, lanes.into()) as f64 + 4.0;
        let elements = (work.batch * work.tiles * work.tile.rows * work.steps) as f64;
        let mut routes = vec![
            RowRoute { how: Rows::Copied, per_group: fetch + copy / length as f64, once: 0.0 },
            RowRoute { how: Rows::Stored, per_group: fetch, once: 2.5 * elements + LAUNCH_COST },
        ];
        if self.is_plain() && self.offsets().all(|offset| depth.steps_evenly(self.costs, offset)) {
            // Rows that run across memory miss a cache at every step of every panel, unless their lines all fit.
            let miss = match self.footprint(depth) {
                _ if self.offsets().all(|offset| self.costs.access(offset, last) == Access::Contiguous) => 0.0,
                ..=NEAREST_CACHE_BYTES => 0.05,
                bytes if bytes <= i64::from(self.costs.target.scratch_bytes) / 2 => 0.2,
                _ => 1.5,
            };
            routes.push(RowRoute { how: Rows::InPlace, per_group: fetch, once: miss * elements * work.panels as f64 });
        }
        routes
    }
}
