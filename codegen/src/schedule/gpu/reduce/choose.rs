//! Sizes a reduction's vectors, groups, splits and loop, by rules that were tuned on an H200.

use xlac_ir::index::{Expr, axes_of};
use xlac_ir::kernel::NodeId;

use super::{Columns, Ending, Passes, Reduce};
use crate::schedule::common::arithmetic::{ceil_div, power_above};
use crate::schedule::common::cost::{Candidate, Search, WorkEstimate};
use crate::schedule::common::evaluate::{Reduction, members};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::budget::{Budget, USUAL_THREADS, halvings, operations_per_point};
use crate::schedule::gpu::groups::ReductionGroups;
use crate::schedule::gpu::traffic::{Stream, Traffic};

/// Values of a row that a thread can hold in registers: in most blocks, and in the largest.
const HELD_VALUES: [i64; 2] = [64, 32];
/// The same, if its block has a core to itself.
const HELD_ALONE: i64 = 192;

/// Operations of one round of a loop beyond which unrolling only costs compile time.
const UNROLLED_OPERATIONS: i64 = 1000;

/// A nest with more nodes may need many registers for its own values.
const SIMPLE_NODES: usize = 64;

/// The shortest unaligned row, in vectors, whose ends are worth peeling.
const PEELED_UNITS: i64 = 64;

impl Reduce {
    pub fn candidates(traffic: &Traffic, budget: Budget, search: Search) -> Vec<Candidate<Self>> {
        let usual = Chooser::with_groups(traffic, budget);
        let (splits, most) = (usual.usual_splits(), if usual.columns == 0 { usual.plan.steps().max(1) } else { 1 });
        let others = [splits / 2, 2 * splits, 4 * splits].map(|splits| splits.clamp(1, most));
        search.values(splits, others).into_iter().map(|splits| usual.clone().with_splits(splits)).collect()
    }
}

/// Whether each pass along the rows reads memory again, or is a phase of its own.
pub fn passes_are_expensive(traffic: &Traffic, budget: Budget) -> bool {
    let plan = Reduce::candidates(traffic, budget, Search::Usual).remove(0).schedule;
    plan.splits > 1 || plan.rounds > 0 && plan.cached.is_empty()
}

#[derive(Clone)]
struct Chooser<'t, 'a> {
    traffic: &'t Traffic<'a>,
    budget: Budget,
    plan: Reduce,
    passes: Passes<'a>,
    /// The large loads that move along the row.
    loads: Vec<Stream<'a>>,
    /// How many values of each point stay in registers from pass to pass.
    carried: i64,
    /// How many values are reduced across the rows.
    columns: i64,
    /// Whether a block takes all registers of a core.
    is_alone: bool,
}

impl<'t, 'a> Chooser<'t, 'a> {
    fn with_groups(traffic: &'t Traffic<'a>, budget: Budget) -> Self {
        let mut chooser = Self::new(traffic, budget);
        if chooser.plan.groups.interleaved {
            chooser.groups_across_rows()
        } else {
            chooser.groups_along_rows()
        }
        chooser
    }

    /// Sizes everything that depends on how many blocks share a row.
    fn with_splits(mut self, splits: i64) -> Candidate<Reduce> {
        self.plan.splits = splits;
        self.unroll();
        self.registers();
        self.cache();
        self.plan.ending = self.ending();
        let work = self.estimate();
        Candidate::new(self.plan, &work, self.traffic.target)
    }

    fn estimate(&self) -> WorkEstimate {
        let (plan, passes) = (&self.plan, self.passes.passes.len() as i64);
        let (blocks, launches) = match &plan.ending {
            Ending::Nothing => (plan.tiles(), 1),
            Ending::Splits(_) => (plan.tiles() * plan.splits, passes + 1),
            Ending::Columns(columns) => (columns.blocks, 2),
        };
        let once = self.traffic.work(blocks, plan.groups.threads().into());
        // Each point loads its own operands, even those that other rows load too.
        let points = self.traffic.nest.points(!0) as f64;
        let repeated: f64 = self.loads.iter().map(|load| points * load.bytes as f64 - load.total_bytes as f64).sum();
        let reads = if plan.splits > 1 || plan.rounds > 0 && plan.cached.is_empty() { passes } else { 1 };
        WorkEstimate {
            launches,
            memory_bytes: once.memory_bytes * reads as f64,
            cached_bytes: once.cached_bytes + repeated,
            round_trips: (ceil_div(plan.tiles() * plan.splits, blocks) * (plan.rounds + 1) * reads) as f64,
            ..once
        }
    }

    /// The bytes that one block moves in the time that a further launch would cost, in whole pages.
    fn split_bytes(&self) -> i64 {
        (self.traffic.target.core_bytes_per_ns * self.traffic.target.launch_ns).next_multiple_of(4096).into()
    }

    /// Whether the nest is so much larger than the cache that a further launch costs less than narrow reads do.
    fn exceeds_cache(&self) -> bool {
        self.traffic.total_bytes() > 3 * i64::from(self.traffic.target.cache_bytes)
    }

    /// Chooses the direction and width of vectors.
    fn new(traffic: &'t Traffic<'a>, budget: Budget) -> Self {
        let (nest, passes) = (traffic.nest, Passes::new(traffic.nest));
        let columns = passes.columns().iter().map(|column| column.inputs.len() as i64).sum();
        let moving = traffic.streams.iter().filter(|stream| stream.axes & passes.along != 0);
        let moving = traffic.only(moving);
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
        // Results that outweigh what is summed, as the argmax of a few bytes does, have to be coalesced most.
        let heavy = traffic.streams.iter().filter(|stream| interleaved && stream.total_bytes > moving.total_bytes());
        let full =
            heavy.fold(budget.full_lanes(&moving), |most, at| most.min((traffic.sector_bytes() / at.bytes) as u32));
        let suits = |&lanes: &u32| {
            extent % i64::from(lanes) == 0 && moving.is_mostly_wide(&vectors.any_vector(nest, lanes), lanes)
        };
        let aligned = halvings(full).find(suits).unwrap_or(1);
        let long = extent == along.points() && extent >= PEELED_UNITS * i64::from(full);
        let peeled = moving.dominant().filter(|stream| {
            let direct = !stream.offset.has_symbols() && stream.offset.stride(axis as u32) == Some(1);
            direct && long && !interleaved && columns == 0 && aligned < full && 2 * i64::from(full) <= budget.warp
        });
        let peel = peeled.map(|stream| {
            let mut start = axes_of(&nest.extents);
            start[axis] = Expr::from(0);
            stream.offset.at(&start)
        });
        let peel = peel.filter(|start| start.bounds().0 >= 0);
        let plan = Reduce {
            lanes: if peel.is_some() { full } else { aligned },
            groups: ReductionGroups { count: 1, size: 1, interleaved, warp: budget.warp },
            rows,
            along,
            peel,
            splits: 1,
            rounds: 0,
            unroll: 1,
            cached: Vec::new(),
            resident_blocks: 1,
            ending: Ending::Nothing,
        };
        let loads: Vec<_> = moving.major().filter(|stream| stream.load().is_some()).copied().collect();
        // `HELD_VALUES` leaves registers for about as many computed values as loaded ones, so those count half.
        let carried = (loads.len().max(1) as i64).max(ceil_div(passes.most_carried(nest), 2));
        Self { traffic, budget, plan, passes, loads, carried, columns, is_alone: false }
    }

    fn rereads(&self) -> bool {
        self.passes.passes.len() > 1 || self.columns > 0
    }

    /// Whether the nest is one or two products of a vector and a matrix, which leave registers for many loads in
    /// flight.
    fn is_matrix_vector(&self) -> bool {
        let [pass] = &self.passes.passes[..] else { return false };
        let is_product = |sum: &Reduction| sum.factors(self.traffic.nest).is_some();
        self.plan.groups.interleaved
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
        let small = threads == self.budget.most_threads || self.budget.persistent && self.budget.cores > 1;
        let held = if self.is_alone { HELD_ALONE } else { HELD_VALUES[usize::from(small)] };
        held / (values * i64::from(self.plan.lanes))
    }

    /// The work of the nest, as bytes that take as long to move.
    fn weight(&self) -> i64 {
        self.traffic.total_bytes().max(self.traffic.nest.operations() / 2)
    }

    fn groups_along_rows(&mut self) {
        let (budget, units, rows) = (self.budget, self.plan.units(), self.plan.rows.points());
        let most = budget.threads.unwrap_or(self.budget.most_threads);
        let holds = |size: i64| ceil_div(units, size) <= self.held(size);
        let mut size = power_above(ceil_div(units, self.batch())).min(most);
        if !self.rereads() {
            size = size.min(if rows * budget.warp >= 4 * budget.busy_threads() { budget.warp } else { USUAL_THREADS });
        } else if size == 2 * budget.warp && holds(budget.warp)
            || size == self.budget.most_threads && (holds(size / 2) || !holds(size))
        {
            // A group of one warp needs no barrier. And if two smaller blocks share a core, one can load while the
            // other waits.
            size /= 2;
        } else if size < most && !holds(size) && holds(2 * size) {
            size *= 2;
        }
        let lanes = i64::from(self.plan.lanes);
        let sector = self.traffic.sector_bytes() / (lanes * self.loads.first().map_or(4, |load| load.bytes));
        size =
            size.max(power_above(units.min(2 * sector) / 2)).max(if self.plan.peel.is_some() { 2 * lanes } else { 1 });
        let cap = if units > 16 * self.budget.most_threads && self.weight() > rows * self.split_bytes() {
            most.min(512)
        } else {
            most
        };
        while rows * size * 2 <= budget.busy_threads() && size < units.min(cap) {
            size *= 2;
        }
        // Sums of columns take many registers in any case. With all of a core's, a warp can hold a row and needs no barrier.
        if self.columns > 0
            && size > budget.warp
            && rows * budget.warp >= budget.busy_threads() / 2
            && !budget.persistent
        {
            self.is_alone = ceil_div(units, budget.warp) * lanes * (self.carried + self.columns) <= HELD_ALONE;
            size = if self.is_alone { budget.warp } else { size };
        }
        let wish = if self.columns > 0 { USUAL_THREADS } else { USUAL_THREADS / 2 };
        let threads = budget.threads_or(size.max(wish.min(power_above(rows * size))));
        // A single row has no row axis whose bounds check would stop spare groups, so one group takes the whole block.
        let size = if rows == 1 { threads } else { size.min(threads) };
        self.plan.groups = ReductionGroups { count: threads / size, size, ..self.plan.groups };
    }

    fn groups_across_rows(&mut self) {
        let (budget, length) = (self.budget, self.plan.along.points());
        // Narrower vectors make more threads.
        while self.plan.lanes > 1
            && self.traffic.nest.points(!0) / i64::from(self.plan.lanes) < budget.busy_threads() / 4
        {
            self.plan.lanes /= 2;
        }
        let lanes = i64::from(self.plan.lanes);
        let units = self.plan.rows.points() / lanes;
        let mut size = 1;
        while size * 2 <= length
            && (units * size * 2 <= budget.busy_threads() || self.rereads() && length > size * self.held(USUAL_THREADS))
        {
            size *= 2;
        }
        let narrowest =
            (self.traffic.sector_bytes() / (lanes * self.loads.first().map_or(4, |load| load.bytes))).max(1);
        let most = budget.threads.unwrap_or(if self.is_matrix_vector() {
            self.budget.most_threads
        } else {
            2 * USUAL_THREADS
        });
        let wide = budget.warp.min(power_above(units));
        let mut groups = wide;
        while groups > narrowest && (8 * units < 7 * groups * budget.cores || self.rereads() && groups * size > most) {
            groups /= 2;
        }
        let tiles = ceil_div(units, groups);
        let starved = 2 * tiles < budget.cores && self.weight() > tiles * self.split_bytes();
        if budget.cores > 1 && (starved || self.exceeds_cache() && groups < 4 * narrowest) {
            groups = groups.max(wide.min(8 * narrowest));
        }
        let threads =
            budget.threads_or((groups * size).max(USUAL_THREADS.min(power_above(units * size)) / 2).min(most));
        let size = size.min(threads / groups.min(threads));
        self.plan.groups = ReductionGroups { count: threads / size, size, ..self.plan.groups };
    }

    fn usual_splits(&self) -> i64 {
        let (budget, tiles) = (self.budget, self.plan.tiles());
        let few = if self.exceeds_cache() { 7 * budget.cores / 8 } else { budget.cores / 2 };
        // In a persistent loop the merge costs no launch or barrier of its own, so splitting pays sooner.
        let worth = if budget.persistent { self.split_bytes() / 8 } else { self.split_bytes() };
        if self.columns == 0 && tiles <= few && self.weight() > tiles * worth {
            let blocks = budget.busy_threads() / i64::from(self.plan.groups.threads());
            return (blocks / tiles).min(self.plan.steps()).max(1);
        }
        1
    }

    fn unroll(&mut self) {
        let (steps, threads) = (self.plan.steps(), i64::from(self.plan.groups.threads()));
        let operations = operations_per_point(self.traffic.nest).max(1) * i64::from(self.plan.lanes);
        // A block that has its multiprocessor to itself needs more in flight.
        let alone = self.plan.tiles() * self.plan.splits * threads < self.budget.cores * self.budget.core_threads
            && !self.rereads();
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
        let (threads, lanes) = (i64::from(plan.groups.threads()), i64::from(plan.lanes));
        let inputs = self.passes.passes.iter().flat_map(|pass| &pass.reductions).map(|each| each.inputs.len() as i64);
        let sums = inputs.sum::<i64>() * if plan.groups.interleaved { lanes } else { 1 };
        let vectors = if plan.rounds == 0 { plan.steps() } else { plan.unroll };
        let bytes = |load: &Stream| {
            if plan.rounds == 0 && self.passes.passes.len() > 1 { load.bytes.max(4) } else { load.bytes }
        };
        let live = sums + vectors * lanes * self.loads.iter().map(bytes).sum::<i64>() / 4;
        let crowded = plan.tiles() * plan.splits * threads > self.budget.cores * self.budget.core_threads / 2;
        if crowded
            && threads >= USUAL_THREADS
            && live <= HELD_VALUES[1]
            && self.traffic.nest.nodes.len() <= SIMPLE_NODES
        {
            plan.resident_blocks = (self.budget.core_threads / threads) as u32;
        }
    }

    /// Keeps in shared memory what the loop would otherwise read from memory again.
    fn cache(&mut self) {
        let plan = &mut self.plan;
        if plan.rounds == 0 || plan.splits > 1 || !self.loads.iter().any(|load| load.axes & self.passes.rows != 0) {
            return;
        }
        self.passes.store_last();
        let computed: Vec<_> = self.passes.passes.iter().map(|pass| pass.computes(self.traffic.nest)).collect();
        let points = plan.rounds * plan.unroll * i64::from(plan.groups.threads() * plan.lanes);
        // Merging the groups needs some shared memory too.
        let spare =
            self.budget.shared_bytes - if plan.groups.interleaved { self.budget.shared_bytes / 2 } else { 4096 };
        let mut used = 0;
        for load in &self.loads {
            let reread = |node: &NodeId| computed.iter().filter(|pass| pass[node.index()]).count() > 1;
            if let Some(node) = load.load().filter(reread).filter(|_| used + points * load.bytes <= spare) {
                used += points * load.bytes;
                plan.cached.push(node);
            }
        }
        if used > 0 {
            plan.resident_blocks = if 2 * used <= spare && plan.groups.threads() <= 512 { 2 } else { 1 };
        }
    }

    fn ending(&mut self) -> Ending {
        let (budget, plan) = (self.budget, &mut self.plan);
        if self.columns == 0 {
            let finishers = finishers(budget, plan.rows.points(), plan.splits);
            return if plan.splits > 1 { Ending::Splits(finishers) } else { Ending::Nothing };
        }
        let threads = i64::from(plan.groups.threads());
        let resident = if budget.persistent || self.is_alone { 1 } else { (2 * USUAL_THREADS / threads).max(1) };
        plan.resident_blocks = resident as u32;
        // Each block leaves a row of partial results, so it should take a few rows.
        let most = (budget.cores * resident).min(ceil_div(plan.rows.points(), 4));
        let blocks = ceil_div(plan.tiles(), ceil_div(plan.tiles(), most));
        let of_row = self.traffic.streams.iter().filter(|stream| stream.axes & self.passes.along == 0);
        let loads = self.loads.iter().chain(of_row);
        let direct = loads.filter(|load| !load.offset.has_symbols() && load.axes & self.passes.rows != 0);
        let prefetched = direct.filter_map(Stream::load).filter(|_| blocks < plan.tiles()).collect();
        let finishers = finishers(budget, plan.along.points(), blocks);
        Ending::Columns(Columns { blocks, prefetched, finishers })
    }
}

/// ReductionGroups to merge `parts` partial results for each of `points`.
pub fn finishers(budget: Budget, points: i64, parts: i64) -> ReductionGroups {
    let fewest = power_above(points).min(if points >= budget.warp * budget.cores / 2 { budget.warp } else { 8 });
    let wish = power_above(ceil_div(parts, 4));
    let threads = budget.threads_or((fewest * wish).clamp(power_above(points).min(128), 2 * USUAL_THREADS));
    let size = if points == 1 { threads } else { wish.min(threads / fewest.min(threads)) };
    ReductionGroups { count: threads / size, size, interleaved: true, warp: budget.warp }
}
