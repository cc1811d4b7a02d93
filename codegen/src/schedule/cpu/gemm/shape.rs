//! Sorts the axes of a contraction, chooses its vector axis, and prices the ways in which its operands can be read.

use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::index::{Access, Expr};
use xlac_ir::kernel::{AxisSet, Form, Nest, NodeId, Op};
use xlac_ir::lir::amx::TILE;
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

use super::axes::{Axes, Runs};
use super::blocking::{Blocking, ColumnRoute, Columns, LAUNCH_COST, RowRoute, Rows, Tile, Tiled};
use super::unit::Unit;
use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, Search};
use crate::schedule::common::evaluate::{self, Cascade, Reduction, loads_under, members, reductions};
use crate::schedule::cpu::estimate::{Estimator, TRANSPOSE, load_cost};
use crate::schedule::cpu::hints::{Stream, streams};
use crate::schedule::cpu::walk::Grid;
use std::fmt;

/// How many blockings of each choice of vector axis a tuner is given.
const TUNED_BLOCKINGS: usize = 6;
/// The steps of a slice whose columns are read in place from far apart. Each is a stream to the prefetcher.
const STREAMED_STEPS: i64 = 16;
/// With more tiles to a panel, the first one's wait for memory is a small part of the time.
const MAX_PREFETCHING_TILES: i64 = 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Gemm {
    pub dtype: DType,
    pub unit: Unit,
    pub sum: NodeId,
    pub init: NodeId,
    pub lhs: NodeId,
    pub rhs: NodeId,
    /// The axes that both operands depend on.
    pub batch: Axes,
    /// Those of the left operand alone.
    pub rows: Axes,
    /// Those of the right operand alone. Vectors run along the last.
    pub columns: Axes,
    /// The summed axes, numbered as one K. The last counts steps of the unit.
    pub k: Axes,
    /// The runs of columns that are evenly spaced in memory: in the right operand, and in the epilogue.
    pub rhs_runs: Runs,
    pub result_runs: Runs,
    /// The epilogue's arrays that are too large for a core's cache, and so are prefetched.
    pub result_streams: Vec<Stream>,
    /// The same for the left operand, along the last axis of K.
    pub row_streams: Vec<Stream>,
    /// The same for a right operand that is read in place from panels, by so few tiles that they would wait for it.
    pub panel_streams: Vec<Stream>,
    pub lanes: u32,
    /// The vector width of the epilogue.
    pub result_lanes: u32,
    pub tile: Tile,
    pub blocking: Blocking,
    /// Cuts K into slices that fit the cache.
    pub slices: Grid,
    pub line_bytes: i64,
}

/// One operand, and the loads that it is computed from.
struct GemmOperand<'a> {
    estimator: &'a Estimator<'a>,
    unit: Unit,
    node: NodeId,
    loads: Vec<NodeId>,
}

impl Gemm {
    /// The best first. None if the nest is no GEMM.
    pub fn candidates(nest: &Nest, target: &Target, search: Search) -> Vec<Candidate<Self>> {
        let (Form::Contraction { .. }, &[sum]) = (nest.form, &reductions(nest)[..]) else { return Vec::new() };
        let Op::Map(ScalarOp::Mul, operands) = &nest.node(sum.inputs[0]).op else { return Vec::new() };
        if sum.combiner.as_binary() != Some(ScalarOp::Add) || nest.outer == nest.extents.len() {
            return Vec::new();
        }
        let estimator = Estimator::new(nest, target);
        let units = [0, 1].into_iter().flat_map(|left| Unit::all(nest, [operands[left], operands[1 - left]], target));
        let options = units.flat_map(|(unit, operands)| {
            let own = estimator.dependence[operands[1].index()] & !estimator.dependence[operands[0].index()];
            members(own & nest.outer_axes()).map(move |axis| (unit, operands, axis))
        });
        let most = if search == Search::Wide { TUNED_BLOCKINGS } else { 1 };
        let along =
            |(unit, operands, axis)| Self::along(&estimator, &sum, (unit, operands), axis, most).unwrap_or_default();
        best(options.flat_map(along).collect(), most)
    }

    /// The `most` best schedules with these left and right `operands`, whose vectors run along an axis of the right
    /// one.
    fn along(
        estimator: &Estimator,
        sum: &Reduction,
        (unit, operands): (Unit, [NodeId; 2]),
        vector: usize,
        most: usize,
    ) -> Option<Vec<Candidate<Self>>> {
        let Estimator { nest, target, .. } = *estimator;
        let [of_rows, of_columns] = operands.map(|node| estimator.dependence[node.index()]);
        let [lhs, rhs] = operands.map(|node| GemmOperand { estimator, unit, node, loads: loads_under(nest, &[node]) });
        let outer = |axes: AxisSet| {
            let mut list: Vec<usize> = members(axes & nest.outer_axes()).collect();
            list.sort_by_key(|&axis| axis == vector);
            Axes::new(nest, list)
        };
        let [batch, rows, columns] = [!(of_rows ^ of_columns), of_rows & !of_columns, of_columns & !of_rows].map(outer);
        let &last_row = rows.list.last()?;
        let across = rhs.loads.iter().find_map(|&load| estimator.transposed_axis(load, vector));
        let across = across.filter(|&axis| axis >= nest.outer);
        let mut k: Vec<usize> = members(nest.inner_axes()).collect();
        let is_hardly_padded = |axis: usize| nest.extents[axis] % unit.group() == 0 || nest.extents[axis] >= 32;
        k.sort_by_key(|&axis| (Some(axis) == across, is_hardly_padded(axis), -lhs.stride_bytes(axis)));
        let mut k = Axes::new(nest, k);
        *k.extents.last_mut()? = ceil_div(*k.extents.last()?, unit.group());
        let starts_from_zero = matches!(nest.node(sum.inits[0]).op, Op::Constant(init) if init.to_f64() == 0.0);
        if unit.is_amx() && !starts_from_zero {
            return None;
        }

        let dtype = nest.node(sum.node).dtype;
        let (height, width) = (rows.points(), columns.points());
        let lanes = (target.vector_bytes / dtype.bytes().max(4) as u32).min(power_above(width.min(64)) as u32);
        let lanes = match unit {
            Unit::Fma => lanes,
            Unit::Dot(_) => lanes.max(4),
            Unit::Amx(_) => TILE as u32,
        };
        let vectors = ceil_div(width, lanes.into());
        // Rows that lie a multiple of 4 KiB apart fall into one set of the L1 cache, which has only eight ways.
        let most_rows = if lhs.stride_bytes(last_row) % 4096 == 0 { 8 } else { 12 };
        let ((tile, step_cost), steps) = match unit {
            Unit::Amx(_) => (Tile::of_amx(height, vectors), ceil_div(k.points(), TILE) * TILE),
            _ => (Tile::choose(height, vectors, most_rows, target), k.points()),
        };
        let (tiles, panels) = (ceil_div(height, tile.rows), ceil_div(vectors, tile.vectors));

        let result_loads = loads_under(nest, &evaluate::operands(&nest.stores));
        let result_offsets = result_loads.iter().map(|&load| estimator.offset(load));
        let result_runs = columns.runs(estimator, result_offsets.chain(nest.stores.iter().map(|store| &store.offset)));
        let result_streams = streams(estimator, vector, &result_loads, &nest.stores);
        let rhs_runs = columns.runs(estimator, rhs.offsets());
        let stores: f64 = nest.stores.iter().map(|store| estimator.store_cost(store, vector, lanes)).sum();
        let loads: f64 =
            result_loads.iter().map(|&load| load_cost(estimator.access(estimator.offset(load), vector), lanes)).sum();
        let finish =
            (stores + loads + f64::from(estimator.body())) * result_runs.waste(lanes) * (height * vectors) as f64;
        let tiled = Tiled {
            batch: batch.points(),
            tile,
            tiles,
            panels,
            steps: k.points(),
            can_split: starts_from_zero,
            vector_bytes: i64::from(lanes) * dtype.bytes(),
            arithmetic: step_cost * steps as f64 + finish,
            column_jump: if across.is_none() && rhs.is_far() && !rhs.lies_in_panels(&k) { 16.0 } else { 1.0 },
            result_jump: 6.0 + 24.0 * result_streams.len() as f64,
        };
        let column_routes = rhs.column_routes(&tiled, &k, &rhs_runs, (vector, lanes), across.is_some());
        let blockings = best(tiled.blockings(&lhs.row_routes(&tiled, &k, lanes), &column_routes, target), most);

        let (row_streams, registers) =
            (streams(estimator, *k.list.last()?, &lhs.loads, &[]), estimator.registers(0.25));
        let with_blocking = |blocking: Blocking| {
            let panel_set_width = blocking.panels * tile.vectors * i64::from(lanes);
            let divides = |&wide: &u32| {
                [width, panel_set_width].iter().all(|size| size % i64::from(wide) == 0)
                    && result_runs.are_seamless(wide)
            };
            let prefetches = (blocking.columns, blocking.slices) == (Columns::InPlace, 1)
                && blocking.tiles <= MAX_PREFETCHING_TILES
                && rhs.lies_in_panels(&k);
            let wider = (1..=registers.ilog2()).map(|doublings| lanes << doublings);
            Self {
                dtype,
                unit,
                sum: sum.node,
                init: sum.inits[0],
                lhs: lhs.node,
                rhs: rhs.node,
                batch: batch.clone(),
                rows: rows.clone(),
                columns: columns.clone(),
                k: k.clone(),
                rhs_runs: rhs_runs.clone(),
                result_runs: result_runs.clone(),
                result_streams: result_streams.clone(),
                row_streams: if blocking.rows == Rows::Copied { row_streams.clone() } else { Vec::new() },
                panel_streams: if prefetches { streams(estimator, vector, &rhs.loads, &[]) } else { Vec::new() },
                lanes,
                result_lanes: wider.filter(divides).max().unwrap_or(lanes),
                tile,
                blocking,
                slices: Grid::over(k.extents.iter().map(|&extent| (extent, 1)), blocking.slices),
                line_bytes: target.line_bytes.into(),
            }
        };
        Some(blockings.into_iter().map(|blocking| blocking.map(with_blocking)).collect())
    }

    /// The columns of a panel.
    pub fn panel_width(&self) -> i64 {
        self.tile.vectors * i64::from(self.lanes)
    }

    pub fn panel_set_width(&self) -> i64 {
        self.blocking.panels * self.panel_width()
    }

    /// The most steps that a slice has.
    pub fn slice_steps(&self) -> i64 {
        self.slices.steps()
    }

    /// Rounds a number of rows or steps up to what the unit takes at once.
    pub fn padded(&self, count: i64) -> i64 {
        if self.unit.is_amx() { ceil_div(count, TILE) * TILE } else { count }
    }

    /// The most slices that a block takes.
    pub fn block_slices(&self) -> i64 {
        ceil_div(self.slices.blocks(), self.blocking.splits)
    }

    pub fn splits(&self) -> i64 {
        ceil_div(self.slices.blocks(), self.block_slices())
    }

    /// Into how many runs a slice is cut, each of which is summed from zero. Nothing if the whole sum is one run.
    pub fn runs_in_slice(&self) -> Option<i64> {
        let run = SERIAL_TERMS / self.unit.group();
        (self.dtype.is_float() && self.k.points() > run).then(|| ceil_div(self.slice_steps(), run))
    }

    /// The cascade that adds up the runs, in memory. AMX rounds once for each tile of steps, and needs no runs.
    pub fn cascade(&self) -> Cascade {
        match self.runs_in_slice() {
            Some(_) if self.unit.is_amx() => Cascade::new(self.block_slices(), ceil_div(self.slice_steps(), TILE)),
            runs => Cascade::of_subtotals(runs.map_or(1, |runs| runs * self.block_slices())),
        }
    }

    /// From one row of accumulators to the next. AMX moves 16 rows at once, which must not share a set of the cache.
    pub fn accumulator_pitch(&self) -> i64 {
        if self.unit.is_amx() { self.panel_set_width() | TILE } else { self.panel_set_width() }
    }

    /// From the accumulators of one tile of rows to those of the next. Tiles that wait for no further slice share them.
    pub fn tile_pitch(&self) -> i64 {
        if self.slices.blocks() > 1 { self.padded(self.tile.rows) * self.accumulator_pitch() } else { 0 }
    }

    /// How many a block has, in each level of the cascade.
    pub fn accumulators(&self) -> i64 {
        let last = self.padded(self.tile.rows) * self.accumulator_pitch();
        (self.blocking.tiles - 1) * self.tile_pitch() + last + i64::from(self.lanes)
    }

    /// How many blocks there are along the batch, the rows and the columns.
    pub fn blocks(&self) -> [i64; 3] {
        let parts = ceil_div(self.rows.points(), self.blocking.tiles * self.tile.rows);
        [self.batch.points(), parts, ceil_div(self.columns.points(), self.panel_set_width())]
    }
}

/// The `most` fastest of some candidates, in order.
fn best<T>(mut candidates: Vec<Candidate<T>>, most: usize) -> Vec<Candidate<T>> {
    candidates.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    candidates.truncate(most);
    candidates
}

impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Blocking { rows, columns, tiles, .. }, [m, n, k]) =
            (self.blocking, [&self.rows, &self.columns, &self.k].map(Axes::points));
        let (group, splits) = (self.unit.group(), self.splits());
        write!(f, "gemm m={m} n={n} k={}{}", k * group, self.unit)?;
        write!(f, " blocks={}", self.blocks().iter().product::<i64>() * splits)?;
        if splits > 1 {
            write!(f, " split_k={splits}")?;
        }
        write!(f, " register_tile={}x{}", self.tile.rows, self.panel_width())?;
        write!(f, " cache_block={}x{}x{}", tiles * self.tile.rows, self.panel_set_width(), self.slice_steps() * group)?;
        write!(f, " lhs={rows:?} rhs={columns:?}")
    }
}

impl<'a> GemmOperand<'a> {
    fn offsets(&self) -> impl Iterator<Item = &'a Expr> {
        self.loads.iter().map(|&load| self.estimator.offset(load))
    }

    /// The farthest that a load moves for one step along `axis`.
    fn stride_bytes(&self, axis: usize) -> i64 {
        let stride = |&load: &NodeId| {
            let elements = self.estimator.offset(load).stride(axis as u32).map_or(i64::MAX, i64::abs);
            elements.saturating_mul(self.estimator.nest.node(load).dtype.bytes())
        };
        self.loads.iter().map(stride).max().unwrap_or(0)
    }

    fn is_plain(&self) -> bool {
        matches!(&self.estimator.nest.node(self.node).op, Op::Load { guard, .. } if guard.is_always())
    }

    /// Whether it is too large to stay in a core's own cache.
    fn is_far(&self) -> bool {
        let bytes = |offset: &Expr| 4 * (offset.bounds().1 - offset.bounds().0);
        self.offsets().map(bytes).sum::<i64>() > i64::from(self.estimator.target.scratch_bytes) / 2
    }

    fn vector_cost(&self, axis: usize, lanes: u32) -> f64 {
        let loads: f64 = self.offsets().map(|offset| load_cost(self.estimator.access(offset, axis), lanes)).sum();
        loads + if self.is_plain() { 0.0 } else { 1.0 }
    }

    /// The cache that it takes to hold one line for each step of K. A stride with a large power of two in it reaches
    /// only a few sets.
    fn footprint(&self, k: &Axes) -> i64 {
        let stride = self.stride_bytes(k.list[k.list.len() - 1]);
        let line = i64::from(self.estimator.target.line_bytes);
        let spacing = if stride < line { stride } else { line.max(1 << stride.trailing_zeros()) };
        spacing.saturating_mul(k.points())
    }

    /// Whether each step of K follows the last in memory, as in a weight that was packed at compile time.
    fn lies_in_panels(&self, k: &Axes) -> bool {
        self.stride_bytes(k.list[k.list.len() - 1]) <= 2 * i64::from(self.estimator.target.vector_bytes)
    }

    fn can_stay_in_place(&self, k: &Axes) -> bool {
        self.unit == Unit::Fma && self.offsets().all(|offset| k.steps_evenly(self.estimator, offset))
    }

    fn column_routes(
        &self,
        tiled: &Tiled,
        k: &Axes,
        runs: &Runs,
        (vector, lanes): (usize, u32),
        transposed: bool,
    ) -> Vec<ColumnRoute> {
        let (read, fetch) = (self.vector_cost(vector, lanes), if self.is_far() { 3.0 } else { 1.0 });
        let (how, per_vector) = match transposed {
            true => (Columns::Transposed, 2.0 * TRANSPOSE + 8.0 * (fetch - 1.0)),
            false => (Columns::Copied, (read + 2.0) * self.unit.group() as f64 * runs.waste(lanes) + fetch),
        };
        // AMX needs more than the L2 cache delivers, so a tile of rows has to stay in the L1.
        let in_l1 = i64::from(self.estimator.target.l1_bytes) * 2 / 3 / (2 * TILE * 4);
        let mut routes =
            vec![ColumnRoute { how, per_vector, most_steps: if self.unit.is_amx() { in_l1 } else { i64::MAX } }];
        if runs.are_seamless(lanes) && self.can_stay_in_place(k) {
            let stays_near = !self.is_far() && self.footprint(k) <= self.estimator.target.l1_bytes.into();
            let (most_steps, fetch) = match stays_near {
                // The first tile fetches a panel, and the others find it in the cache.
                _ if self.lies_in_panels(k) => (i64::MAX, fetch / tiled.tiles as f64),
                true => (i64::MAX, 0.1),
                false => (STREAMED_STEPS, 0.5),
            };
            let per_vector = (read - 1.0 + fetch) * tiled.tiles as f64;
            routes.push(ColumnRoute { how: Columns::InPlace, per_vector, most_steps });
        }
        routes
    }

    fn row_routes(&self, tiled: &Tiled, k: &Axes, lanes: u32) -> Vec<RowRoute> {
        let (&last, &length) = (&k.list[k.list.len() - 1], &k.extents[k.list.len() - 1]);
        let fetch = if self.is_far() { 0.3 } else { 0.1 };
        let copy = |read: f64| ((read + 2.0) * ceil_div(length, lanes.into()) as f64 + 4.0) / length as f64;
        let read = self.vector_cost(last, lanes * self.unit.group() as u32);
        let reread = if self.unit == Unit::Fma { 0.0 } else { copy(1.0) };
        let elements = (tiled.batch * tiled.tiles * tiled.tile.rows * tiled.steps) as f64;
        let mut routes = vec![
            RowRoute { how: Rows::Copied, per_panel_set: fetch + copy(read), once: 0.0 },
            RowRoute { how: Rows::Stored, per_panel_set: fetch + reread, once: 2.5 * elements + LAUNCH_COST },
        ];
        if self.is_plain() && self.can_stay_in_place(k) {
            // Rows that run across memory miss a cache at every step of every panel, unless their lines all fit.
            let miss = match self.footprint(k) {
                _ if self.offsets().all(|offset| self.estimator.access(offset, last) == Access::Contiguous) => 0.0,
                bytes if bytes <= self.estimator.target.l1_bytes.into() => 0.05,
                bytes if bytes <= i64::from(self.estimator.target.scratch_bytes) / 2 => 0.2,
                _ => 1.5,
            };
            routes.push(RowRoute {
                how: Rows::InPlace,
                per_panel_set: fetch,
                once: miss * elements * tiled.panels as f64,
            });
        }
        routes
    }
}
