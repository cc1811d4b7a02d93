//! Shapes for nests with reductions.

use xlac_ir::index::{Expr, axes_of};
use xlac_ir::kernel::NodeId;

use super::super::reduce::{ColumnPlan, Ending, Passes, ReducePlan};
use super::super::space::Space;
use super::super::team::Teams;
use super::super::traffic::{SECTOR_BYTES, Stream, Traffic};
use super::{MOST_THREADS, Room, USUAL_THREADS, halvings, operations_per_point};
use crate::schedule::arithmetic::{ceil_div, power_above};
use crate::schedule::evaluate::{Reduction, members};

/// Bytes that one block moves in the time that a further phase would cost.
const SPLIT_BYTES: i64 = 192 << 10;

/// Beyond this, a further phase costs less than reading memory in narrow strips.
const NARROW_STRIP_BYTES: i64 = 48 << 20;

/// Values of a row that a thread can hold, with and without the largest block.
const HELD_VALUES: [i64; 2] = [64, 32];

/// Operations of one round of a loop beyond which unrolling only costs compile time.
const UNROLLED_OPERATIONS: i64 = 1000;

/// A nest with more nodes may need many registers for its own values.
const SIMPLE_NODES: usize = 64;

/// The shortest unaligned row, in vectors, whose ends are worth peeling.
const PEELED_UNITS: i64 = 64;

pub fn reduce_plan<'a>(traffic: &Traffic<'a>, room: Room) -> (ReducePlan<'a>, Ending) {
    let mut chooser = Chooser::new(traffic, room);
    if chooser.plan.teams.interleaved {
        chooser.teams_across_rows()
    } else {
        chooser.teams_along_rows()
    }
    chooser.split();
    chooser.unroll();
    chooser.registers();
    chooser.cache();
    chooser.finish()
}

/// Whether each pass along the rows reads memory again, or is a phase of its own.
pub fn passes_are_dear(traffic: &Traffic, room: Room) -> bool {
    let (plan, _) = reduce_plan(traffic, room);
    plan.splits > 1 || plan.rounds > 0 && plan.cached.is_empty()
}

struct Chooser<'t, 'a> {
    traffic: &'t Traffic<'a>,
    room: Room,
    plan: ReducePlan<'a>,
    /// The large loads that move along the row.
    loads: Vec<Stream<'a>>,
    /// How many values of each point stay in registers from pass to pass.
    carried: i64,
    /// How many values are reduced across the rows.
    columns: i64,
}

impl<'t, 'a> Chooser<'t, 'a> {
    /// Chooses the direction and width of vectors.
    fn new(traffic: &'t Traffic<'a>, room: Room) -> Self {
        let (nest, passes) = (traffic.nest, Passes::new(traffic.nest));
        let columns = passes.columns().iter().map(|column| column.inputs.len() as i64).sum();
        let moving = traffic.streams.iter().filter(|stream| stream.axes & passes.along != 0);
        let moving = Traffic { nest, streams: moving.copied().collect() };
        let waste = |axis: usize| moving.waste(axis);
        let space = |axes, first: bool| {
            let mut order = Traffic::order(axes, moving.dominant());
            let best = order.iter().rev().copied().min_by_key(|&axis| waste(axis)).filter(|_| first);
            order.sort_by_key(|&axis| Some(axis) == best);
            Space::new(nest, &order)
        };
        let least = |axes| members(axes).map(waste).min().unwrap_or(i64::MAX);
        let interleaved = columns == 0 && least(passes.rows) < least(passes.along);
        let (rows, along) = (space(passes.rows, interleaved), space(passes.along, !interleaved));

        let vectors = if interleaved { &rows } else { &along };
        let (axis, extent) = vectors.fastest().unwrap_or((0, 1));
        let full = room.full_lanes(&moving);
        let suits = |&lanes: &u32| {
            extent % i64::from(lanes) == 0 && moving.is_mostly_wide(&vectors.any_vector(nest, lanes), lanes)
        };
        let aligned = halvings(full).find(suits).unwrap_or(1);
        let long = extent == along.points() && extent >= PEELED_UNITS * i64::from(full);
        let peeled = moving.dominant().filter(|stream| {
            let direct = !stream.offset.has_symbols() && stream.offset.stride(axis as u32) == Some(1);
            direct && long && !interleaved && columns == 0 && aligned < full && 2 * i64::from(full) <= room.warp
        });
        let peel = peeled.map(|stream| {
            let mut start = axes_of(&nest.extents);
            start[axis] = Expr::from(0);
            stream.offset.at(&start)
        });
        let peel = peel.filter(|start| start.bounds().0 >= 0);
        let plan = ReducePlan {
            lanes: if peel.is_some() { full } else { aligned },
            teams: Teams { teams: 1, size: 1, interleaved, warp: room.warp },
            passes,
            rows,
            along,
            peel,
            splits: 1,
            rounds: 0,
            unroll: 1,
            cached: Vec::new(),
            resident_blocks: 1,
        };
        let loads: Vec<_> = moving.major().filter(|stream| stream.load().is_some()).copied().collect();
        // What a thread can hold leaves room for about as many values again that are computed from them.
        let carried = (loads.len().max(1) as i64).max(ceil_div(plan.passes.most_carried(nest), 2));
        Self { traffic, room, plan, loads, carried, columns }
    }

    fn rereads(&self) -> bool {
        self.plan.passes.passes.len() > 1 || self.columns > 0
    }

    /// Whether the nest is one or two products of a vector and a matrix, which leave registers for many loads in flight.
    fn is_matrix_vector(&self) -> bool {
        let [pass] = &self.plan.passes.passes[..] else { return false };
        let is_product = |sum: &Reduction| sum.factors(self.traffic.nest).is_some();
        self.plan.teams.interleaved
            && (1..=2).contains(&pass.reductions.len())
            && pass.reductions.iter().all(is_product)
            && self.loads.len() <= pass.reductions.len()
            && pass.reductions.len() as u32 * self.plan.lanes <= 16
    }

    /// The vectors that a thread should have in flight.
    fn batch(&self) -> i64 {
        let bytes = self.loads.iter().map(|load| load.bytes).sum::<i64>().max(1) * i64::from(self.plan.lanes);
        (64 / bytes).clamp(if self.is_matrix_vector() { 4 } else { 2 }, 8)
    }

    /// The vectors that a thread can keep from pass to pass.
    fn held(&self, threads: i64) -> i64 {
        let values = self.carried + self.columns;
        let small = threads == MOST_THREADS || self.room.persistent && self.room.cores > 1;
        HELD_VALUES[usize::from(small)] / (values * i64::from(self.plan.lanes))
    }

    /// The work of the nest, as bytes that take as long to move.
    fn work(&self) -> i64 {
        self.traffic.total_bytes().max(self.traffic.nest.operations() / 2)
    }

    fn teams_along_rows(&mut self) {
        let (room, units, rows) = (self.room, self.plan.units(), self.plan.rows.points());
        let most = room.threads.unwrap_or(MOST_THREADS);
        let holds = |size: i64| ceil_div(units, size) <= self.held(size);
        let mut size = power_above(ceil_div(units, self.batch())).min(most);
        if !self.rereads() {
            size = size.min(if rows * room.warp >= 4 * room.busy_threads() { room.warp } else { USUAL_THREADS });
        } else if size == 2 * room.warp && holds(room.warp) || size == MOST_THREADS && (holds(size / 2) || !holds(size))
        {
            // A warp needs no barrier, and of two blocks one can load while the other waits.
            size /= 2;
        } else if size < most && !holds(size) && holds(2 * size) {
            size *= 2;
        }
        let lanes = i64::from(self.plan.lanes);
        let sector = SECTOR_BYTES / (lanes * self.loads.first().map_or(4, |load| load.bytes));
        size =
            size.max(power_above(units.min(2 * sector) / 2)).max(if self.plan.peel.is_some() { 2 * lanes } else { 1 });
        let cap = if units > 16 * MOST_THREADS && self.work() > rows * SPLIT_BYTES { most.min(512) } else { most };
        while rows * size * 2 <= room.busy_threads() && size < units.min(cap) {
            size *= 2;
        }
        let wish = if self.columns > 0 { USUAL_THREADS } else { USUAL_THREADS / 2 };
        let threads = room.threads_or(size.max(wish.min(power_above(rows * size))));
        // A lone row has no axis by which spare teams would fall out of range.
        let size = if rows == 1 { threads } else { size.min(threads) };
        self.plan.teams = Teams { teams: threads / size, size, ..self.plan.teams };
    }

    fn teams_across_rows(&mut self) {
        let (room, length) = (self.room, self.plan.along.points());
        // Narrower vectors make more threads.
        while self.plan.lanes > 1 && self.traffic.nest.points(!0) / i64::from(self.plan.lanes) < room.busy_threads() / 4
        {
            self.plan.lanes /= 2;
        }
        let lanes = i64::from(self.plan.lanes);
        let units = self.plan.rows.points() / lanes;
        let mut size = 1;
        while size * 2 <= length
            && (units * size * 2 <= room.busy_threads() || self.rereads() && length > size * self.held(USUAL_THREADS))
        {
            size *= 2;
        }
        let narrowest = (SECTOR_BYTES / (lanes * self.loads.first().map_or(4, |load| load.bytes))).max(1);
        let most = room.threads.unwrap_or(if self.is_matrix_vector() { MOST_THREADS } else { 2 * USUAL_THREADS });
        let wide = room.warp.min(power_above(units));
        let mut teams = wide;
        while teams > narrowest && (8 * units < 7 * teams * room.cores || self.rereads() && teams * size > most) {
            teams /= 2;
        }
        let (tiles, bytes) = (ceil_div(units, teams), self.traffic.total_bytes());
        let starved = 2 * tiles < room.cores && self.work() > tiles * SPLIT_BYTES;
        if room.cores > 1 && (starved || bytes > NARROW_STRIP_BYTES && teams < 4 * narrowest) {
            teams = teams.max(wide.min(8 * narrowest));
        }
        let threads = room.threads_or((teams * size).clamp(USUAL_THREADS.min(power_above(units * size)) / 2, most));
        let size = size.min(threads / teams.min(threads));
        self.plan.teams = Teams { teams: threads / size, size, ..self.plan.teams };
    }

    fn split(&mut self) {
        let (room, tiles) = (self.room, self.plan.tiles());
        let few = if self.traffic.total_bytes() > NARROW_STRIP_BYTES { 7 * room.cores / 8 } else { room.cores / 2 };
        // In a loop the merge costs no barrier of its own.
        let worth = if room.persistent { SPLIT_BYTES / 8 } else { SPLIT_BYTES };
        if self.columns == 0 && tiles <= few && self.work() > tiles * worth {
            let blocks = room.busy_threads() / i64::from(self.plan.teams.threads());
            self.plan.splits = (blocks / tiles).min(self.plan.steps()).max(1);
        }
    }

    fn unroll(&mut self) {
        let (steps, threads) = (self.plan.steps(), i64::from(self.plan.teams.threads()));
        let operations = operations_per_point(self.traffic.nest).max(1) * i64::from(self.plan.lanes);
        // A block that has its multiprocessor to itself needs more in flight.
        let alone = self.plan.tiles() * self.plan.splits * threads < self.room.cores * MOST_THREADS && !self.rereads();
        let most = (self.batch() * if alone { 2 } else { 1 }).min(UNROLLED_OPERATIONS / operations).clamp(1, 8);
        let holds = if self.rereads() && self.plan.splits == 1 { self.held(threads) } else { most + 1 };
        if steps > holds.max(1) {
            let full = self.plan.units() / self.plan.sharers();
            let unroll = (ceil_div(2 * most, 3)..=most).rev().min_by_key(|unroll| full % unroll).unwrap_or(1).min(full);
            (self.plan.rounds, self.plan.unroll) = (full / unroll, unroll);
        }
    }

    /// Left alone, the assembler may spend so many registers that too few threads fit a multiprocessor.
    fn registers(&mut self) {
        let plan = &mut self.plan;
        let (threads, lanes) = (i64::from(plan.teams.threads()), i64::from(plan.lanes));
        let inputs = plan.passes.passes.iter().flat_map(|pass| &pass.reductions).map(|each| each.inputs.len() as i64);
        let sums = inputs.sum::<i64>() * if plan.teams.interleaved { lanes } else { 1 };
        let vectors = if plan.rounds == 0 { plan.steps() } else { plan.unroll };
        let bytes = |load: &Stream| {
            if plan.rounds == 0 && plan.passes.passes.len() > 1 { load.bytes.max(4) } else { load.bytes }
        };
        let live = sums + vectors * lanes * self.loads.iter().map(bytes).sum::<i64>() / 4;
        let crowded = plan.tiles() * plan.splits * threads > self.room.cores * MOST_THREADS / 2;
        if crowded
            && threads >= USUAL_THREADS
            && live <= HELD_VALUES[1]
            && self.traffic.nest.nodes.len() <= SIMPLE_NODES
        {
            plan.resident_blocks = (MOST_THREADS / threads) as u32;
        }
    }

    /// Keeps in shared memory what the loop would otherwise read from memory again.
    fn cache(&mut self) {
        let plan = &mut self.plan;
        if plan.rounds == 0 || plan.splits > 1 || !self.loads.iter().any(|load| load.axes & plan.passes.rows != 0) {
            return;
        }
        plan.passes.store_last();
        let computed: Vec<_> = plan.passes.passes.iter().map(|pass| pass.computes(self.traffic.nest)).collect();
        let points = plan.rounds * plan.unroll * i64::from(plan.teams.threads() * plan.lanes);
        // The merges need a little too.
        let spare = self.room.shared_bytes - if plan.teams.interleaved { self.room.shared_bytes / 2 } else { 4096 };
        let mut used = 0;
        for load in &self.loads {
            let reread = |node: &NodeId| computed.iter().filter(|pass| pass[node.index()]).count() > 1;
            if let Some(node) = load.load().filter(reread).filter(|_| used + points * load.bytes <= spare) {
                used += points * load.bytes;
                plan.cached.push(node);
            }
        }
        if used > 0 {
            plan.resident_blocks = if 2 * used <= spare && plan.teams.threads() <= 512 { 2 } else { 1 };
        }
    }

    fn finish(mut self) -> (ReducePlan<'a>, Ending) {
        let (room, plan) = (self.room, &mut self.plan);
        if self.columns == 0 {
            let finishers = finishers(room, plan.rows.points(), plan.splits);
            let ending = if plan.splits > 1 { Ending::Splits(finishers) } else { Ending::Nothing };
            return (self.plan, ending);
        }
        let threads = i64::from(plan.teams.threads());
        let resident = if room.persistent { 1 } else { (2 * USUAL_THREADS / threads).max(1) };
        plan.resident_blocks = resident as u32;
        // Each block leaves a row of partial results, so it should take a few rows.
        let most = (room.cores * resident).min(ceil_div(plan.rows.points(), 4));
        let blocks = ceil_div(plan.tiles(), ceil_div(plan.tiles(), most));
        let direct = self.loads.iter().filter(|load| !load.offset.has_symbols() && load.axes & plan.passes.rows != 0);
        let prefetched = direct.filter_map(Stream::load).filter(|_| blocks < plan.tiles()).collect();
        let finishers = finishers(room, plan.along.points(), blocks);
        (self.plan, Ending::Columns(ColumnPlan { blocks, prefetched, finishers }))
    }
}

/// Teams to merge `parts` partial results for each of `points`.
pub fn finishers(room: Room, points: i64, parts: i64) -> Teams {
    let fewest = power_above(points).min(if points >= room.warp * room.cores / 2 { room.warp } else { 8 });
    let wish = power_above(ceil_div(parts, 4));
    let threads = room.threads_or((fewest * wish).clamp(power_above(points).min(128), 2 * USUAL_THREADS));
    let size = if points == 1 { threads } else { wish.min(threads / fewest.min(threads)) };
    Teams { teams: threads / size, size, interleaved: true, warp: room.warp }
}
