//! Nests whose points are independent: maps, gathers, scatters, transposes and loops that each row runs by itself.

use xlac_ir::Target;
use xlac_ir::index::{Access, Atom, Expr, Guard, Variable};
use xlac_ir::kernel::{AxisSet, Form, Nest, NodeId, Store, Write};
use xlac_ir::lir::Builder;

use super::block::{digits, origin, scratch, timed};
use super::estimate::{Choice, Estimator, block_counts, interleaved};
use super::hints::{NonTemporal, Stream, prefetch, streams};
use super::transpose::transpose;
use super::walk::{Grid, Level, Walk, shifted_back};
use crate::schedule::common::arithmetic::power_below;
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::common::evaluate::{Evaluator, Place, Point, at_lane, loads_under, operands};
use crate::schedule::common::phase::Phase;
use std::fmt;

/// The side of a transposed tile. Its rows are long enough for the prefetcher, and it fits a core's own cache.
const TILE_BYTES: i64 = 1024;
/// A block of a scatter takes at least this many elements of each window.
const WINDOW_ELEMENTS: i64 = 192;
/// How far ahead of a gather or scatter its rows are asked for, at least.
const ROWS_AHEAD: i64 = 4;
const ELEMENTS_AHEAD: i64 = 128;
/// The processor's own prefetcher follows a longer row.
const MAX_PREFETCHED_ROW: i64 = 8192;

#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    order: Order,
    nontemporal: NonTemporal,
    serial_ns: i64,
}

#[derive(Clone, Debug, PartialEq)]
enum Order {
    Loops(Loops),
    Tiles(Tiles),
}

/// Nested loops over the axes, of which each block takes a box.
#[derive(Clone, Debug, PartialEq)]
struct Loops {
    walk: Walk,
    grid: Grid,
    lookups: Option<Lookups>,
}

/// The usual schedule of a map that another schedule needs as a helper.
pub fn helper<'a>(nest: Nest, target: &Target) -> Phase<'a> {
    Map::candidates(&Estimator::new(&nest, target), Search::Usual).swap_remove(0).schedule.phase(nest)
}

impl Map {
    /// At least one, and the usual one first.
    pub fn candidates(estimator: &Estimator, search: Search) -> Vec<Candidate<Self>> {
        let Estimator { nest, target, .. } = *estimator;
        let choice = estimator.choose(0..nest.outer, nest.form == Form::Map);
        let (free, nontemporal) =
            (independent_axes(nest, &estimator.dependence), NonTemporal::choose(estimator, choice.axis));
        let candidate = |blocks: i64| {
            let (order, nontemporal) =
                match Tiles::plan(nest, estimator, choice, blocks).filter(|_| free == nest.outer_axes()) {
                    Some(tiles) => (Order::Tiles(tiles), nontemporal.clone()),
                    None => (
                        Order::Loops(Loops::plan(estimator, choice, free, blocks)),
                        nontemporal.clone().unless_in_place(nest),
                    ),
                };
            let map = Self { order, nontemporal, serial_ns: choice.serial_ns };
            let work = WorkEstimate { blocks: map.blocks(), ..choice.work };
            Candidate::new(map, &work, target)
        };
        block_counts(choice.serial_ns, target, search).into_iter().map(candidate).collect()
    }

    pub fn blocks(&self) -> i64 {
        match &self.order {
            Order::Loops(loops) => loops.grid.blocks(),
            Order::Tiles(tiles) => tiles.batch.1.blocks() * tiles.plane.1.blocks(),
        }
    }

    pub fn phase<'a>(self, nest: Nest) -> Phase<'a> {
        timed(self.blocks(), self.serial_ns, move |b, places, block| {
            let places = self.nontemporal.apply(places);
            let evaluator = evaluator(&nest, &places);
            let origin = origin(b, &evaluator);
            match &self.order {
                Order::Loops(loops) => loops.block(b, &evaluator, &origin, &block),
                Order::Tiles(tiles) => tiles.block(b, &evaluator, &origin, &block),
            }
        })
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "map blocks={}", self.blocks())?;
        match &self.order {
            Order::Loops(Loops { walk, grid, lookups }) => {
                write!(f, " over={}{}", walk.describe(grid), if lookups.is_some() { " prefetching rows" } else { "" })
            }
            Order::Tiles(Tiles { batch, plane, .. }) => {
                write!(f, " over={} transposed tiles={}", batch.0.describe(&batch.1), plane.0.describe(&plane.1))
            }
        }
    }
}

impl Loops {
    /// Blocks are cut only along the `free` axes.
    fn plan(estimator: &Estimator, choice: Choice, free: AxisSet, blocks: i64) -> Self {
        let Estimator { nest, target, .. } = *estimator;
        let registers = match nest.form {
            Form::Loop => (target.registers / 8).min(400 / estimator.body().max(1)),
            _ if choice.axis.is_some_and(|axis| free >> axis & 1 == 1) => estimator.registers(1.0),
            _ => 1,
        };
        let lanes = choice.axis.map_or(1, |axis| {
            // With few rows, vectors stay narrow enough for a second core to have one.
            let shared = if blocks > 1 { nest.points(!0) / i64::from(2 * choice.lanes) } else { i64::MAX };
            interleaved(choice.lanes, shared.min(registers.into()) as u32, nest.extents[axis])
        });
        // A masked vector cannot be shuffled, so the partial one is set apart.
        let least_copies = if choice.axis.is_some_and(|axis| estimator.shuffles_rows(axis)) { 2 } else { 1 };
        let mut copies = estimator.copies(lanes / choice.lanes).max(least_copies);
        let walk = Walk::new(nest, 0..nest.outer, choice.axis, lanes).specialised(nest, &mut copies);
        let least = |level: &Level| match free >> level.axis & 1 {
            0 => level.count,
            _ if level.step > 1 && free != nest.outer_axes() => WINDOW_ELEMENTS / level.step,
            _ => 1,
        };
        let grid = Grid::new(&walk, blocks, least);
        let lookups = Lookups::find(estimator, &walk, free != nest.outer_axes() && grid.blocks() > 1);
        Self { walk, grid, lookups }
    }

    fn block(&self, b: &mut Builder, evaluator: &Evaluator, origin: &Point, number: &Expr) {
        let (shares, lanes) = (self.grid.shares(b, number), self.walk.lanes());
        self.walk.run(b, &shares, &origin.coords, &mut |b, coords| {
            self.lookups.iter().for_each(|lookups| lookups.prefetch(b, evaluator, origin, &coords, lanes));
            evaluator.run(b, &mut [evaluator.moved(origin, coords, lanes)], &evaluator.nest.stores);
        });
    }
}

/// The streams of a map that gathers or scatters whole rows. No prefetcher can guess where the next one starts.
#[derive(Clone, Debug, PartialEq)]
struct Lookups {
    streams: Vec<Stream>,
    /// The axis that picks the row.
    axis: usize,
    rows_ahead: i64,
}

impl Lookups {
    /// Blocks that `share_rows` jump from a piece of one row to that of the next, which no prefetcher follows either.
    fn find(estimator: &Estimator, walk: &Walk, share_rows: bool) -> Option<Self> {
        let ([.., rows, vector], nest) = (&walk.levels[..], estimator.nest) else { return None };
        let streams = streams(estimator, vector.axis, &loads_under(nest, &operands(&nest.stores)), &nest.stores);
        let looks_up = |stream: &Stream| share_rows || estimator.access(&stream.offset, rows.axis) == Access::Irregular;
        let applies = nest.form == Form::Map
            && vector.step > 1
            // The core runs far enough ahead by itself through rows of one vector.
            && (vector.count > 1 || nest.stores.iter().any(|store| store.offset.has_symbols()))
            && nest.extents[vector.axis] <= MAX_PREFETCHED_ROW
            && streams.iter().any(looks_up);
        let rows_ahead = ROWS_AHEAD.max(ELEMENTS_AHEAD / nest.extents[vector.axis].max(1));
        applies.then_some(Self { streams, axis: rows.axis, rows_ahead })
    }

    fn prefetch(&self, b: &mut Builder, evaluator: &Evaluator, origin: &Point, coords: &[Expr], lanes: u32) {
        let mut ahead: Vec<Expr> = coords.iter().map(|coord| at_lane(coord, 0)).collect();
        ahead[self.axis] =
            shifted_back(b, &(ahead[self.axis].clone() + self.rows_ahead), 1, evaluator.nest.extents[self.axis]);
        prefetch(b, evaluator, &self.streams, evaluator.moved(origin, ahead, 1), lanes.into());
    }
}

/// For blocks that never combine into the same elements.
pub fn evaluator<'a>(nest: &'a Nest, places: &'a [Place]) -> Evaluator<'a> {
    let mut evaluator = Evaluator::new(nest, places);
    evaluator.concurrent = false;
    evaluator
}

/// The axes along which no two points store to one element. Blocks are cut only along these, so a scatter needs no
/// atomics and gives the same bits in every run.
fn independent_axes(nest: &Nest, dependence: &[AxisSet]) -> AxisSet {
    let scatters = |store: &&Store| match store.write {
        Write::Combine { unique, .. } => !unique,
        Write::Replace => {
            let mut moving = false;
            store.offset.for_each_variable(|found| {
                moving |= matches!(found, Variable::Symbol { id, .. } if dependence[id as usize] != 0);
            });
            moving
        }
    };
    let stores: Vec<&Store> = nest.stores.iter().filter(scatters).collect();
    let apart = |axis: usize| {
        stores.iter().all(|store| {
            let distance = |other: &&Store| (other.offset.clone() - store.offset.clone()).as_constant().map(i64::abs);
            let mut distances = stores.iter().filter(|other| other.buffers == store.buffers).map(distance);
            let spread = distances.try_fold(0, |most, distance| Some(distance?.max(most)));
            spread.is_some_and(|spread| is_digit(&store.offset, axis, spread))
        })
    };
    (0..nest.outer).filter(|&axis| apart(axis)).fold(0, |set, axis| set | 1 << axis)
}

/// Whether the coordinate on `axis` can be told from `offset`, even with up to `spread` added.
fn is_digit(offset: &Expr, axis: usize, spread: i64) -> bool {
    let Some(stride) = offset.stride(axis as u32).map(i64::abs).filter(|&stride| stride != 0) else { return false };
    let span = |terms: &mut dyn Iterator<Item = &(Atom, i64)>| {
        terms.map(|(atom, by)| (atom.bounds().1 - atom.bounds().0) * by.abs()).sum::<i64>()
    };
    let (low, high): (Vec<_>, Vec<_>) = offset.terms().iter().partition(|term| term.1.abs() < stride);
    let (own, high): (Vec<_>, Vec<_>) = high.into_iter().partition(|term| term.0.uses_axis(axis as u32));
    let unit = Expr::weighted_sum(high.into_iter().map(|(atom, by)| (atom.clone().into(), *by))).divisor();
    let low = span(&mut low.into_iter()) + spread;
    low < stride && (unit == 0 || low + span(&mut own.into_iter()) < unit)
}

/// A map some of whose loads run across the vector axis. A block first transposes its tile of each into scratch.
#[derive(Clone, Debug, PartialEq)]
struct Tiles {
    loads: Vec<NodeId>,
    /// The lanes of a square of registers.
    side: u32,
    batch: (Walk, Grid),
    /// The axis that those loads run along, and the vector axis.
    plane: (Walk, Grid),
}

impl Tiles {
    fn plan(nest: &Nest, estimator: &Estimator, choice: Choice, blocks: i64) -> Option<Self> {
        let vector = choice.axis.filter(|_| nest.form == Form::Map)?;
        let nodes = || (0..nest.nodes.len()).map(NodeId::new);
        let across = nodes()
            .filter_map(|node| estimator.transposed_axis(node, vector))
            .max_by_key(|&axis| nest.extents[axis])?;
        let loads: Vec<NodeId> =
            nodes().filter(|&node| estimator.transposed_axis(node, vector) == Some(across)).collect();
        let side = choice.lanes.min(power_below(nest.extents[across].min(nest.extents[vector])) as u32);

        let batch = Walk::new(nest, (0..nest.outer).filter(|&axis| axis != across && axis != vector), None, 1);
        let plane = Walk::new(nest, [across, vector], Some(vector), choice.lanes)
            .specialised(nest, &mut estimator.copies(2).min(2));
        let batch_grid = Grid::new(&batch, blocks, |_| 1);
        let mut grid = Grid::new(&plane, blocks / batch_grid.blocks(), |level| 64 / level.step);
        let bytes: i64 = loads.iter().map(|&load| nest.node(load).dtype.bytes()).sum();
        grid.limit(0, (TILE_BYTES / bytes).max(64));
        grid.limit(1, (TILE_BYTES / bytes).max(64) / i64::from(choice.lanes));
        Some(Self { loads, side, batch: (batch, batch_grid), plane: (plane, grid) })
    }

    fn block(&self, b: &mut Builder, evaluator: &Evaluator, origin: &Point, number: &Expr) {
        let part = digits(b, number, &[self.batch.1.blocks(), self.plane.1.blocks()]);
        let shares = self.batch.1.shares(b, &part[0]);
        self.batch.0.run(b, &shares, &origin.coords, &mut |b, coords| {
            self.tile(b, evaluator, &evaluator.moved(origin, coords, 1), &part[1]);
        });
    }

    fn tile(&self, b: &mut Builder, evaluator: &Evaluator, base: &Point, number: &Expr) {
        let (nest, (walk, grid)) = (evaluator.nest, &self.plane);
        let (shares, lanes) = (grid.shares(b, number), walk.lanes());
        let [(across, height, top), (vector, width, left)] = [0, 1].map(|at| {
            let Level { axis, step, .. } = walk.levels[at];
            let size = (grid.chunks[at] * step).min(nest.extents[axis]);
            (axis, size, shifted_back(b, &(shares[at].start.clone() * step), size, nest.extents[axis]))
        });
        // An odd number of vectors spreads a column over the sets of the cache.
        let pitch = ((width / i64::from(lanes) + 1) | 1) * i64::from(lanes);
        let stage = |&load: &NodeId| {
            let tile = scratch(b, nest.node(load).dtype, height * pitch);
            let read = |b: &mut Builder, row: Expr, column: Expr| {
                let mut coords = base.coords.clone();
                (coords[vector], coords[across]) = (left.clone() + row, top.clone() + column);
                evaluator.value(b, &mut evaluator.moved(base, coords, self.side), load)
            };
            let write = |b: &mut Builder, row, column: Expr, value| {
                tile.store(b, &(column * pitch + row), None, value, self.side);
            };
            transpose(b, [width, height], self.side, read, write);
            tile
        };
        let tiles: Vec<Place> = self.loads.iter().map(stage).collect();
        walk.run(b, &shares, &base.coords, &mut |b, coords| {
            let offset = (coords[across].clone() - top.clone()) * pitch + coords[vector].clone() - left.clone();
            let needed = Guard::within(&coords[vector], nest.extents[vector]);
            let mut point = evaluator.moved(base, coords, lanes);
            for (&load, tile) in self.loads.iter().zip(&tiles) {
                point.set(load, tile.load(b, &offset, &needed, lanes));
            }
            evaluator.run(b, &mut [point], &nest.stores);
        });
    }
}
