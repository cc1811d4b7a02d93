//! Maps whose accesses disagree on the fast axis: tiles are transposed in shared memory, so that both sides stay
//! coalesced.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{Nest, NodeId, Store};
use xlac_ir::lir::{Builder, Stmt};

use super::budget::{Budget, MODEST_SHARED_BYTES, USUAL_THREADS, halvings};
use super::traffic::{Source, Stream, Traffic};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Place, Point};
use crate::schedule::common::phase::Phase;
use crate::schedule::common::space::{Space, position};
use std::fmt;
use xlac_ir::kernel::Write;

/// Fewer points than this stay in the cache, where a strided access costs less than a barrier.
const TILED_POINTS: i64 = 4096;
const LEAST_SIDE: i64 = 8;

/// One way through a tile: neighbouring threads are neighbours in `space`.
#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    pub space: Space,
    /// The tile's extent: a power of two.
    pub size: i64,
    pub lanes: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transpose {
    /// The side on which the arithmetic is done.
    pub main: Side,
    pub cross: Side,
    /// The other axes.
    pub batch: Space,
    pub threads: u32,
    /// What is read and written on the cross side.
    pub cross_loads: Vec<NodeId>,
    pub cross_stores: Vec<Store>,
    /// Loads of the main side that can start before the tile is transposed.
    pub early_loads: Vec<NodeId>,
}

/// A thread's point, and its place in the tile along the main and the cross axis.
struct Visit {
    point: Point,
    local: [Expr; 2],
}

impl Transpose {
    pub fn candidate(traffic: &Traffic, budget: Budget) -> Option<Candidate<Self>> {
        let transpose = Self::choose(traffic, budget)?;
        let work = traffic.work(transpose.grid().iter().product(), transpose.threads.into());
        Some(Candidate::new(transpose, &WorkEstimate { scratch_bytes: work.memory_bytes, ..work }, traffic.target))
    }

    fn choose<'a>(traffic: &Traffic<'a>, budget: Budget) -> Option<Self> {
        let nest = traffic.nest;
        let plain = nest.stores.iter().all(|store| store.write == Write::Replace && !store.offset.has_symbols());
        let mut order = Traffic::order(nest.outer_axes(), traffic.dominant());
        let fastest = order.pop().filter(|_| plain && nest.points(!0) >= TILED_POINTS)?;
        let is_apart = |stream: &Stream| stream.step(fastest) >= LEAST_SIDE.min(traffic.sector_bytes() / stream.bytes);
        let scattered = |stream: &&Stream| stream.indirect == 0 && is_apart(stream);
        let crossing = |axis: usize| traffic.major().filter(scattered).filter(move |stream| stream.step(axis) == 1);
        let cross = order.iter().copied().max_by_key(|&axis| crossing(axis).map(|stream| stream.bytes).sum::<i64>())?;
        let turned: Vec<&Stream> = crossing(cross).collect();
        let point_bytes: i64 = turned.iter().map(|stream| stream.bytes).sum();
        order.retain(|&axis| axis != cross);
        let main = widen(traffic, fastest, traffic.dominant()?, &mut order);
        let cross = widen(traffic, cross, turned.first()?, &mut order);
        if main.points().min(cross.points()) < LEAST_SIDE {
            return None;
        }

        let threads = budget.threads_or(USUAL_THREADS);
        let fitting = budget.shared_bytes.min(MODEST_SHARED_BYTES) * 8 / 9 / point_bytes;
        let area = 1 << fitting.min(16 * threads).min((nest.points(!0) / budget.cores).max(4 * threads)).max(1).ilog2();
        let padded = |side: &Space, size: i64| ceil_div(side.points(), size) * size;
        let sizes = (3..=8).map(|power| 1 << power).filter(|size| area >= threads && area / size >= 8);
        // Short runs waste memory's lines, and tiles that overhang waste threads.
        let cost = |&size: &i64| {
            let short = |side: &Space, size: i64| 64 + 512 / size.min(side.points());
            padded(&main, size) * padded(&cross, area / size) * (short(&main, size) + short(&cross, area / size))
        };
        let main_size = sizes.min_by_key(cost)?;
        let side = |space: Space, size: i64, streams: Vec<&Stream<'a>>| {
            let own = traffic.only(streams);
            let suits = |&lanes: &u32| {
                let fits = i64::from(lanes) <= size.min(area / threads) && space.points() % i64::from(lanes) == 0;
                fits && own.is_mostly_wide(&space.any_vector(nest, lanes), lanes)
            };
            Side { lanes: halvings(budget.full_lanes(&own)).find(suits).unwrap_or(1), space, size }
        };
        let straight: Vec<&Stream> = traffic.major().filter(|stream| stream.step(fastest) <= 1).collect();
        let early_loads: Vec<NodeId> =
            straight.iter().filter(|stream| !stream.offset.has_symbols()).filter_map(|stream| stream.load()).collect();
        let store =
            |stream: &&Stream<'a>| if let Source::Store(store) = stream.source { Some(store.clone()) } else { None };
        Some(Self {
            cross_loads: turned.iter().filter_map(|stream| stream.load()).collect(),
            cross_stores: turned.iter().filter_map(store).collect(),
            main: side(main, main_size, straight),
            cross: side(cross, area / main_size, turned),
            batch: Space::new(nest, &order),
            threads: threads as u32,
            early_loads,
        })
    }

    fn grid(&self) -> [i64; 3] {
        let tiles = |side: &Side| ceil_div(side.space.points(), side.size);
        [self.batch.points(), tiles(&self.cross), tiles(&self.main)]
    }

    pub fn phase<'a>(&'a self, nest: &'a Nest) -> Phase<'a> {
        let grid = self.grid();
        Phase::new(grid.iter().product(), self.threads, move |b, places, block| {
            self.tile(b, &Evaluator::new(nest, places), &delinearize(&block, &grid));
        })
    }

    fn tile(&self, b: &mut Builder, evaluator: &Evaluator, tile: &[Expr]) {
        let nest = evaluator.nest;
        let [mut main, mut cross] = [false, true].map(|crossing| self.visits(b, nest, tile, crossing));
        cross.iter_mut().for_each(|visit| evaluator.load_ahead(b, &mut visit.point, &self.cross_loads));
        main.iter_mut().for_each(|visit| evaluator.load_ahead(b, &mut visit.point, &self.early_loads));
        self.turn(b, evaluator, &self.cross_loads, &mut cross, &mut main);

        let crosses = |store: &&Store| self.cross_stores.contains(store);
        let leaving: Vec<NodeId> = self.cross_stores.iter().map(|store| store.values[0]).collect();
        self.turn(b, evaluator, &leaving, &mut main, &mut cross);
        let points = |visits: Vec<Visit>| visits.into_iter().map(|visit| visit.point).collect::<Vec<_>>();
        evaluator.run(b, &mut points(main), nest.stores.iter().filter(|store| !crosses(store)));
        evaluator.run(b, &mut points(cross), nest.stores.iter().filter(crosses));
    }

    fn visits(&self, b: &mut Builder, nest: &Nest, tile: &[Expr], crossing: bool) -> Vec<Visit> {
        let side = if crossing { &self.cross } else { &self.main };
        let (thread, threads) = (thread(b), i64::from(self.threads));
        let visit = |step: i64| {
            let place = position(&(thread.clone() + step * threads), side.lanes);
            let (fast, slow) = (place.modulo(side.size), place.floor_div(side.size));
            let local = if crossing { [slow, fast] } else { [fast, slow] };
            let mut coords = self.batch.vector(nest, &tile[0], 1);
            self.main.space.place(&(tile[2].clone() * self.main.size + local[0].clone()), &mut coords);
            self.cross.space.place(&(tile[1].clone() * self.cross.size + local[1].clone()), &mut coords);
            Visit { point: Point::new(coords, side.lanes), local }
        };
        (0..self.main.size * self.cross.size / (threads * i64::from(side.lanes))).map(visit).collect()
    }

    /// Computes `nodes` on one side and hands them to the other.
    fn turn(&self, b: &mut Builder, evaluator: &Evaluator, nodes: &[NodeId], from: &mut [Visit], to: &mut [Visit]) {
        let mut tiles = Vec::new();
        for &node in nodes {
            let dtype = evaluator.nest.node(node).dtype;
            let tile = Place::shared(b, dtype, self.cross.size * self.pitch(dtype));
            for visit in &mut *from {
                let value = evaluator.value(b, &mut visit.point, node);
                tile.store(b, &self.offset(visit, dtype), None, value, visit.point.lanes);
            }
            tiles.push(tile);
        }
        if !tiles.is_empty() {
            b.stmt(Stmt::Barrier);
        }
        for (&node, tile) in nodes.iter().zip(tiles) {
            for visit in &mut *to {
                let value = tile.load(b, &self.offset(visit, tile.dtype), &Guard::default(), visit.point.lanes);
                visit.point.set(node, value);
            }
        }
    }

    /// One word of padding puts the elements of a column in different banks.
    fn pitch(&self, dtype: DType) -> i64 {
        self.main.size + (4 / dtype.bytes()).max(1)
    }

    fn offset(&self, visit: &Visit, dtype: DType) -> Expr {
        visit.local[1].clone() * self.pitch(dtype) + visit.local[0].clone()
    }
}

/// One side of a tile: `axis` and, while that is short, the `spare` axes along which `stream` runs on from it.
fn widen(traffic: &Traffic, axis: usize, stream: &Stream, spare: &mut Vec<usize>) -> Space {
    let nest = traffic.nest;
    let mut side = Space::new(nest, &[axis]);
    while side.points() * stream.bytes < traffic.target.line_bytes.into()
        && let Some(next) = spare.iter().position(|&other| stream.step(other) == side.points())
    {
        side = Space::new(nest, &[spare.remove(next)]).then(&side);
    }
    side
}

impl fmt::Display for Transpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { main, cross, threads, .. } = self;
        write!(f, "transpose in shared memory blocks={} threads={threads}", self.grid().iter().product::<i64>())?;
        write!(
            f,
            " tile={}x{} lanes={}x{} over={}x{}",
            cross.size, main.size, cross.lanes, main.lanes, cross.space, main.space
        )
    }
}
