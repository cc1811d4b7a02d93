//! Chooses a contraction's register tile, how its operands reach the registers, and how it is cut into blocks.
//!
//! Costs are in instructions.

use xlac_ir::Target;
use xlac_ir::lir::amx::TILE;

use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate};

/// A GEMM finishes this many times as many instructions in a nanosecond as most code does.
const DENSITY: f64 = 1.5;
/// The most panels in a panel set. With more, the left operand would hardly be read less often.
const MAX_PANELS: i64 = 16;
/// The most rows of a block, so that they are still cached when the next panel set wants them.
const MAX_ROWS: i64 = 1024;
/// Entering and leaving the innermost loop, apart from moving the accumulators.
const LOOP_COST: f64 = 24.0;
const BLOCK_COST: f64 = 200.0;
/// What one more launch, and compiling it, count as.
pub const LAUNCH_COST: f64 = 50_000.0;
/// One step of K in one of AMX's tiles: a cycle at best, in which a vector unit would finish two instructions.
const AMX_STEP_COST: f64 = 3.0;
/// The fewest steps of K that repay a split of their own.
const MIN_SPLIT_STEPS: i64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub rows: i64,
    pub vectors: i64,
    /// The vectors of the last panel. It has a micro-kernel of its own if that saves enough work.
    pub last_vectors: i64,
}

impl Tile {
    /// The tile that covers all rows and vectors most cheaply, and that cost for one step of K.
    pub fn choose(rows: i64, vectors: i64, most_rows: i64, target: &Target) -> (Self, f64) {
        let fits = |&(r, v): &(i64, i64)| r * v + v < i64::from(target.registers) - 1 + i64::from(v <= 2);
        let sizes = (1..=rows.min(most_rows)).flat_map(|r| (1..=vectors.min(6)).map(move |v| (r, v))).filter(fits);
        let rated = sizes.map(|(r, v)| {
            let step = |v: i64| {
                (r * v).max(r + v).max(target.fma_in_flight.into()) as f64 + 0.15 * r as f64 + 0.3 * v as f64 + 0.5
            };
            let (panels, rest) = (ceil_div(vectors, v), (vectors - 1) % v + 1);
            let last_vectors = if 16 * (v - rest) > vectors { rest } else { v };
            let cost = ceil_div(rows, r) as f64 * ((panels - 1) as f64 * step(v) + step(last_vectors));
            (Self { rows: r, vectors: v, last_vectors }, cost * if last_vectors == v { 1.0 } else { 1.03 })
        });
        let smallest = (Self { rows: 1, vectors: 1, last_vectors: 1 }, f64::MAX);
        rated.fold(smallest, |best, next| if next.1 < best.1 { next } else { best })
    }

    /// The same for AMX, which has registers for two tiles by two.
    pub fn of_amx(rows: i64, vectors: i64) -> (Self, f64) {
        let count = ceil_div(rows, 2 * TILE);
        let tile = Self { rows: ceil_div(rows, count), vectors: vectors.min(2), last_vectors: 2 - vectors % 2 };
        (tile, (count * ceil_div(tile.rows, TILE) * vectors) as f64 * AMX_STEP_COST)
    }
}

/// How the right operand reaches the registers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Columns {
    /// It is read where it lies, since few tiles use it.
    InPlace,
    /// Through panels, in vectors along the columns.
    Copied,
    /// Through panels, in vectors along the last axis of K, which are then transposed.
    Transposed,
}

/// How the left operand reaches the registers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rows {
    InPlace,
    /// Each tile copies its rows to scratch memory.
    Copied,
    /// An earlier launch writes all of it to the workspace.
    Stored,
}

#[derive(Clone, Copy)]
pub struct ColumnRoute {
    pub how: Columns,
    /// The cost for each vector and step of K, in every block that reads them.
    pub per_vector: f64,
    pub most_steps: i64,
}

#[derive(Clone, Copy)]
pub struct RowRoute {
    pub how: Rows,
    /// The cost for each element, once for every panel set.
    pub per_panel_set: f64,
    /// A cost that the whole GEMM pays once.
    pub once: f64,
}

/// One of `batch` GEMMs, in register tiles.
pub struct Tiled {
    pub batch: i64,
    pub tile: Tile,
    pub tiles: i64,
    pub panels: i64,
    pub steps: i64,
    /// The sums start from zero, so that blocks can share K.
    pub can_split: bool,
    pub vector_bytes: i64,
    /// The multiplications and the rest of the nest, which cost the same however they are cut.
    pub arithmetic: f64,
    /// What it costs to start reading a step's columns, and writing a row's results, somewhere else in memory.
    pub column_jump: f64,
    pub result_jump: f64,
}

/// A block multiplies some tiles of rows with one panel set, a slice of K at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocking {
    pub rows: Rows,
    pub columns: Columns,
    pub tiles: i64,
    pub panels: i64,
    pub slices: i64,
    /// Split-K: so many blocks share the slices.
    pub splits: i64,
    pub serial_ns: i64,
}

/// `count`, and then about half of it again and again.
fn halves(count: i64, most: i64) -> impl Iterator<Item = i64> + Clone {
    let first = ceil_div(count, most.max(1));
    (0..8)
        .map(move |halvings| first << halvings)
        .filter(move |&parts| parts < 2 * count)
        .map(move |parts| ceil_div(count, parts))
}

impl Tiled {
    /// Every combination of sizes and routes.
    pub fn blockings(&self, rows: &[RowRoute], columns: &[ColumnRoute], target: &Target) -> Vec<Candidate<Blocking>> {
        let (tiles, panels) = (halves(self.tiles, MAX_ROWS / self.tile.rows), halves(self.panels, MAX_PANELS));
        let sizes = tiles.flat_map(|tiles| panels.clone().map(move |panels| (tiles, panels)));
        let routes = || rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns)));
        let with_splits = |(tiles, panels): (i64, i64)| {
            let blocks = self.batch * ceil_div(self.tiles, tiles) * ceil_div(self.panels, panels);
            let most = (i64::from(target.cores) / blocks).min(self.steps / MIN_SPLIT_STEPS);
            (0..=if self.can_split { most.max(1).ilog2() } else { 0 }).map(move |log| (tiles, panels, 1 << log))
        };
        sizes.flat_map(with_splits).flat_map(|size| routes().map(move |route| self.rate(size, route, target))).collect()
    }

    fn rate(
        &self,
        (mut tiles, panels, splits): (i64, i64, i64),
        (rows, columns): (&RowRoute, &ColumnRoute),
        target: &Target,
    ) -> Candidate<Blocking> {
        let (tile, cache) = (self.tile, i64::from(target.scratch_bytes));
        let panel_set_bytes = panels * tile.vectors * self.vector_bytes;
        let slices = ceil_div(self.steps, columns.most_steps.min(cache * 3 / 8 / panel_set_bytes).max(1));
        let slices = ceil_div(slices, splits) * splits;
        if slices > 1 {
            // The accumulators of all the block's tiles wait for the next slice.
            tiles =
                ceil_div(self.tiles, ceil_div(self.tiles, tiles.min(cache / 2 / (tile.rows * panel_set_bytes)).max(1)));
        }
        let [parts, panel_sets] =
            [ceil_div(self.tiles, tiles), ceil_div(self.panels, panels)].map(|count| count as f64);
        let (steps, height) = (self.steps as f64, (self.tiles * tile.rows) as f64);
        let packing =
            parts * steps * ((self.panels * tile.vectors) as f64 * columns.per_vector + panel_sets * self.column_jump);
        let fetching = panel_sets * height * (steps * rows.per_panel_set + self.result_jump);
        let resuming = (self.tiles * self.panels * slices) as f64 * (LOOP_COST + (2 * tile.rows * tile.vectors) as f64);
        let one = self.arithmetic + packing + fetching + resuming + parts * panel_sets * splits as f64 * BLOCK_COST;
        let partials = (self.batch * splits * self.panels * tile.vectors) as f64 * height;
        let merging = if splits > 1 { LAUNCH_COST + 8.0 * partials } else { 0.0 };
        let work = WorkEstimate {
            blocks: self.batch * splits * (parts * panel_sets) as i64,
            largest_share: Some((tiles * panels) as f64 / (self.batch * splits * self.tiles * self.panels) as f64),
            instructions: self.batch as f64 * one / DENSITY,
            shared_instructions: (rows.once + merging) / DENSITY,
            ..WorkEstimate::default()
        };
        let serial_ns = work.serial_ns(target).max(1);
        Candidate::new(
            Blocking { rows: rows.how, columns: columns.how, tiles, panels, slices, splits, serial_ns },
            &work,
            target,
        )
    }
}
