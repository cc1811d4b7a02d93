//! Evaluates a nest at a point. A schedule only chooses points; what happens at one is decided here.

mod access;
mod accumulator;
mod combine;
mod index;
mod interleave;
mod lazy;
mod reduction;
mod register_loop;

pub use access::Place;
pub use accumulator::{Accumulator, Cascade, Counter, neutral};
pub use combine::{Update, native_atomic};
pub use index::{Indexing, LANE, at_lane, lane, thread, variable};
use index::{alignment, lane_steps};
pub use reduction::{Partial, Reduction, cascade, reductions};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use xlac_ir::index::{Expr, Guard, Variable};
use xlac_ir::kernel::{AxisSet, Nest, NodeId, Op, Store, Write};
use xlac_ir::lir::{Address, Builder, Reg};
use xlac_ir::scalar::Scalar;

/// A place in a nest for each lane of a vector, and the values already computed there.
///
/// A coordinate may run past either end of its axis: loads, stores and reductions leave such lanes out. The values
/// are registers, so a point must not outlive the loop or branch in which it was last evaluated; clone it to go in.
#[derive(Clone)]
pub struct Point {
    pub coords: Vec<Expr>,
    pub lanes: u32,
    /// Stores happen only where this is true.
    pub mask: Option<Reg>,
    /// The axes whose coordinates are known to be in range, whatever their bounds say.
    pub inside: AxisSet,
    /// Where this fails, the axes of `inside` are out of range after all.
    pub limit: Guard,
    values: FxHashMap<NodeId, Reg>,
    results: FxHashMap<NodeId, Vec<Reg>>,
    iterations: Vec<register_loop::Iteration>,
}

impl Point {
    /// `coords` has an expression for each axis, over [`variable`]s and the [`lane`] of `lanes`.
    pub fn new(coords: Vec<Expr>, lanes: u32) -> Self {
        let (limit, values, results) = Default::default();
        Self { coords, lanes, mask: None, inside: 0, limit, values, results, iterations: Vec::new() }
    }

    /// Supplies a node's value, so that neither it nor its operands are computed.
    pub fn set(&mut self, node: NodeId, value: Reg) {
        self.values.insert(node, value);
    }

    /// Supplies the results of a reduction, scan or sort.
    pub fn set_results(&mut self, node: NodeId, results: &[Reg]) {
        self.results.insert(node, results.into());
    }

    fn has(&self, node: NodeId) -> bool {
        self.values.contains_key(&node) || self.results.contains_key(&node)
    }

    fn known(&self, node: NodeId) -> Reg {
        self.values[&node]
    }

    /// Rewrites an expression of the nest in terms of registers. Its symbols have been evaluated.
    pub fn bind(&self, b: &Builder, expr: &Expr) -> Expr {
        expr.substitute(&mut |found| {
            Some(match found {
                Variable::Axis { id, .. } => self.coords[id as usize].clone(),
                Variable::Symbol { id, min, max } => match b.as_constant(self.known(NodeId(id))) {
                    Some(value) => (value.to_int() as i64).into(),
                    None => Expr::symbol(self.known(NodeId(id)).0, min, max),
                },
            })
        })
    }
}

#[derive(Clone)]
pub struct Evaluator<'a> {
    pub nest: &'a Nest,
    /// Where each buffer of the kernel is.
    pub places: &'a [Place],
    pub dependence: Vec<AxisSet>,
    /// Whether other threads may combine into the same elements at the same time. True unless a schedule clears it.
    pub concurrent: bool,
    loops: Vec<u64>,
}

impl<'a> Evaluator<'a> {
    pub fn new(nest: &'a Nest, places: &'a [Place]) -> Self {
        Self { nest, places, dependence: nest.dependence(), concurrent: true, loops: nest.enclosing_loops() }
    }

    /// Another point, which keeps the values of `from` that do not depend on a coordinate that differs.
    pub fn moved(&self, from: &Point, coords: Vec<Expr>, lanes: u32) -> Point {
        let differ = (0..coords.len()).filter(|&axis| coords[axis] != from.coords[axis]);
        let changed: AxisSet = differ.fold(0, |set, axis| set | 1 << axis);
        let mut point = Point { coords, lanes, inside: from.inside & !changed, ..from.clone() };
        point.values.retain(|node, _| self.dependence[node.index()] & changed == 0);
        point.results.retain(|node, _| self.dependence[node.index()] & changed == 0);
        point
    }

    /// A scalar if the node is the same in all lanes.
    pub fn value(&self, b: &mut Builder, point: &mut Point, node: NodeId) -> Reg {
        self.values(b, point, &[node])[0]
    }

    pub fn values(&self, b: &mut Builder, point: &mut Point, nodes: &[NodeId]) -> Vec<Reg> {
        self.evaluate(b, point, nodes);
        nodes.iter().map(|&node| point.known(node)).collect()
    }

    /// The value of one of the nest's expressions at `point`.
    pub fn locate(&self, b: &mut Builder, point: &mut Point, expr: &Expr) -> Expr {
        let mut symbols = Vec::new();
        Op::Index(expr.clone()).for_each_operand(&mut |symbol| symbols.push(symbol));
        self.evaluate(b, point, &symbols);
        point.bind(b, expr)
    }

    /// Does only the loads that `nodes` need, so that those of several points can be in flight together.
    pub fn load_ahead(&self, b: &mut Builder, point: &mut Point, nodes: &[NodeId]) {
        let mut loads = self.missing(point, nodes);
        loads.retain(|&node| matches!(self.nest.node(node).op, Op::Load { .. }));
        self.evaluate(b, point, &loads);
    }

    /// Where a `load` without a guard starts, for a vector of neighbours that are all in range or all out of it.
    pub fn first_address(&self, b: &mut Builder, point: &mut Point, load: NodeId) -> Address {
        let op = &self.nest.node(load).op;
        let Op::Load { buffer, offset, .. } = op else { unreachable!("{load} is a load") };
        op.for_each_operand(&mut |symbol| self.evaluate(b, point, &[symbol]));
        let needed = self.in_range(point, self.dependence[load.index()]).map(|expr| at_lane(expr, 0));
        let first = at_lane(&point.bind(b, offset), 0);
        self.places[buffer.index()].address(b, &first, 1).masked(b.holds(&needed))
    }

    /// Runs every loop of the nest and does `stores`, at each of `points`: first all loads, and last all stores.
    pub fn run<'s>(&self, b: &mut Builder, points: &mut [Point], stores: impl IntoIterator<Item = &'s Store>) {
        let mut stores: Vec<&Store> = stores.into_iter().collect();
        if (b.program.threads > 1 || points.iter().all(|point| point.lanes > 1))
            && stores.iter().all(|store| store.write == Write::Replace && !store.offset.has_symbols())
        {
            // Stores of neighbouring elements then follow each other, and can be merged.
            stores.sort_by_key(|store| (store.buffers[0], &store.offset));
        }
        let is_outer_loop = |&id: &usize| matches!(self.nest.nodes[id].op, Op::Loop(_)) && self.loops[id] == 0;
        let mut needed: Vec<NodeId> = (0..self.nest.nodes.len()).filter(is_outer_loop).map(NodeId::new).collect();
        needed.extend(operands(stores.iter().copied()));
        points.iter_mut().for_each(|point| self.load_ahead(b, point, &needed));
        for point in points {
            self.evaluate(b, point, &needed);
            for neighbours in stores.chunk_by(|first, next| are_neighbours(first, next)) {
                match (self.places[neighbours[0].buffers[0].index()].strict, point.lanes) {
                    (true, 1) => self.store_neighbours(b, point, neighbours),
                    (false, 2..) => self.store_across_rows(b, point, neighbours),
                    _ => neighbours.iter().for_each(|store| self.store(b, point, store)),
                }
            }
        }
    }

    /// Does stores of consecutive elements of a row for each lane, several at once.
    fn store_across_rows(&self, b: &mut Builder, point: &mut Point, mut stores: &[&Store]) {
        while let [first, _, ..] = stores
            && stores.iter().all(|store| self.store_axes(store) == self.store_axes(first))
            && let Some((base, steps)) = lane_steps(b, &point.bind(b, &first.offset), point.lanes)
            && let Some(row) = interleave::stride_of(&steps).filter(|&row| row >= stores.len() as i64)
            && let Some(mask) = self.store_mask(b, point, first)
            && mask.is_none_or(|mask| b.ty(mask).lanes == 1)
        {
            let values = Vec::from_iter(stores.iter().map(|store| b.splat(point.known(store.values[0]), point.lanes)));
            let place = self.places[first.buffers[0].index()];
            stores = &stores[place.store_interleaved(b, (&(base + steps[0]), row), mask, &values)..];
        }
        stores.iter().for_each(|store| self.store(b, point, store));
    }

    /// Does stores of consecutive elements, several at once where their alignment allows.
    fn store_neighbours(&self, b: &mut Builder, point: &mut Point, mut stores: &[&Store]) {
        while let [first, ..] = stores {
            let (place, offset) = (self.places[first.buffers[0].index()], point.bind(b, &first.offset));
            let count = alignment(&offset, 1 << stores.len().ilog2());
            let together;
            (together, stores) = stores.split_at(count as usize);
            if count == 1 || together.iter().any(|store| self.store_axes(store) != self.store_axes(first)) {
                together.iter().for_each(|store| self.store(b, point, store));
            } else if let Some(mask) = self.store_mask(b, point, first) {
                let value = b.pack(&Vec::from_iter(together.iter().map(|store| point.known(store.values[0]))));
                place.store(b, &(offset + lane(count)), mask, value, count);
            }
        }
    }

    /// The nodes that `point` lacks to compute `nodes`, operands first, less those in loops that are not running.
    fn missing(&self, point: &Point, nodes: &[NodeId]) -> Vec<NodeId> {
        let (mut seen, mut stack) = (FxHashSet::default(), nodes.to_vec());
        while let Some(node) = stack.pop() {
            if !point.has(node) && seen.insert(node) {
                self.nest.node(node).op.for_each_operand(&mut |operand| stack.push(operand));
            }
        }
        let running = point.iterations.iter().fold(0, |set, iteration| set | 1 << iteration.id);
        let mut missing: Vec<_> = seen.into_iter().filter(|node| self.loops[node.index()] & !running == 0).collect();
        missing.sort_unstable();
        missing
    }

    fn evaluate(&self, b: &mut Builder, point: &mut Point, nodes: &[NodeId]) {
        let mut missing = self.missing(point, nodes);
        let lazy =
            if point.iterations.is_empty() { FxHashSet::default() } else { self.defer_arms(&mut missing, nodes) };
        for id in missing {
            let node = self.nest.node(id);
            let iteration = |id: &u32| {
                let found = point.iterations.iter().find(|iteration| iteration.id == *id);
                found.expect("only nodes of running loops are evaluated")
            };
            let value = match &node.op {
                Op::Constant(value) => b.constant(*value, 1),
                Op::Index(expr) => {
                    let value = b.index(&point.bind(b, expr));
                    b.convert(value, node.dtype)
                }
                Op::Holds(guard) => {
                    let holds = b.holds(&guard.map(|expr| point.bind(b, expr)));
                    holds.unwrap_or_else(|| b.constant(Scalar::bool(true), 1))
                }
                Op::Load { buffer, offset, guard } => {
                    let (offset, guard) = (point.bind(b, offset), guard.map(|expr| point.bind(b, expr)));
                    let needed = self.in_range(point, self.dependence[id.index()]);
                    self.places[buffer.index()].load_within(b, &offset, &guard, &needed, point.lanes)
                }
                Op::Map(_, operands) if lazy.contains(&id) => {
                    self.branch(b, point, operands[0], [operands[1], operands[2]])
                }
                Op::Map(op, operands) => {
                    let operands: SmallVec<[Reg; 3]> = operands.iter().map(|&operand| point.known(operand)).collect();
                    b.map_to(*op, &operands, node.dtype)
                }
                Op::Carried { id, slot } => iteration(id).slots[*slot as usize],
                Op::Iteration { id } => iteration(id).number,
                Op::Result(of, number) => point.results[of][*number as usize],
                Op::Loop(inner) => {
                    let results = self.run_loop(b, point, inner);
                    point.results.insert(id, results);
                    continue;
                }
                Op::Reduce { .. } | Op::Scan { .. } | Op::Sort { .. } => {
                    unreachable!("a schedule supplies the results of {id} before it asks for their users")
                }
            };
            point.set(id, value);
        }
    }

    fn in_range(&self, point: &Point, axes: AxisSet) -> Guard {
        let within = |axis: usize| Guard::within(&point.coords[axis], self.nest.extents[axis]);
        let limit = if axes & point.inside == 0 { Guard::default() } else { point.limit.clone() };
        members(axes & !point.inside).fold(limit, |guard, axis| guard.and(&within(axis)))
    }

    /// Where the coordinates of `axes` are in range; nothing if they always are.
    pub fn inside(&self, b: &mut Builder, point: &Point, axes: AxisSet) -> Option<Reg> {
        b.holds(&self.in_range(point, axes))
    }

    /// The axes at each point of which a store is done.
    pub fn store_axes(&self, store: &Store) -> AxisSet {
        if store.write != Write::Replace {
            return self.nest.outer_axes() | self.nest.inner_axes();
        }
        let mut axes = store.exprs().fold(0, |set, expr| set | Nest::axes_in(expr, &self.dependence));
        store.for_each_operand(&mut |operand| axes |= self.dependence[operand.index()]);
        axes
    }

    /// Does a store, if `point` is in range and at the start of every axis that the store does not depend on.
    pub fn store(&self, b: &mut Builder, point: &mut Point, store: &Store) {
        self.evaluate(b, point, &operands([store]));
        let Some(mask) = self.store_mask(b, point, store) else { return };
        let (offset, places, lanes) = (&point.bind(b, &store.offset), &self.places_of(store), point.lanes);
        let values: &SmallVec<[Reg; 1]> = &store.values.iter().map(|&value| point.known(value)).collect();
        let Write::Combine { combiner, unique } = &store.write else {
            return places.iter().zip(values).for_each(|(place, &value)| place.store(b, offset, mask, value, lanes));
        };
        let update = combine::Update { places, combiner, offset, mask, values, lanes };
        if *unique || !self.concurrent { update.alone(b, *unique) } else { update.atomically(b) }
    }

    /// Where a store is done, unless that is nowhere.
    fn store_mask(&self, b: &mut Builder, point: &Point, store: &Store) -> Option<Option<Reg>> {
        let axes = self.store_axes(store);
        let ignored = members((self.nest.outer_axes() | self.nest.inner_axes()) & !axes);
        let guard = store.guard.map(|expr| point.bind(b, expr)).and(&self.in_range(point, axes));
        let guard = ignored.fold(guard, |guard, axis| guard.and(&Guard::within(&point.coords[axis], 1)));
        (!guard.is_never()).then(|| {
            let masks = [b.holds(&guard), point.mask, store.mask.map(|mask| point.known(mask))];
            masks.into_iter().fold(None, |all, mask| b.both(all, mask))
        })
    }

    fn places_of(&self, store: &Store) -> SmallVec<[Place; 1]> {
        store.buffers.iter().map(|buffer| self.places[buffer.index()]).collect()
    }

    /// Whether some store may collide with itself in a way that atomics cannot settle, so that one thread must do it.
    pub fn needs_one_thread(&self) -> bool {
        self.nest.all_stores().any(|store| match store.write {
            Write::Replace => store.buffers.len() > 1,
            Write::Combine { unique, .. } => !unique && !combine::can_be_atomic(&self.places_of(store)),
        })
    }
}

/// Whether `next` writes the element after that of `first`.
fn are_neighbours(first: &Store, next: &Store) -> bool {
    let shifted = || Store { offset: first.offset.clone() + 1, values: next.values.clone(), ..first.clone() };
    first.write == Write::Replace && first.buffers.len() == 1 && first.buffers == next.buffers && *next == shifted()
}

/// The nodes that `stores` read.
pub fn operands<'s>(stores: impl IntoIterator<Item = &'s Store>) -> Vec<NodeId> {
    let mut nodes = Vec::new();
    stores.into_iter().for_each(|store| store.for_each_operand(&mut |operand| nodes.push(operand)));
    nodes
}

/// Whether every result of the nest is rounded to 16 bits or fewer.
pub fn has_narrow_results(nest: &Nest) -> bool {
    nest.stores.iter().flat_map(|store| &store.values).all(|&value| nest.node(value).dtype.bits() <= 16)
}

/// The axes of a set, in order.
pub fn members(axes: AxisSet) -> impl Iterator<Item = usize> {
    (0..(AxisSet::BITS - axes.leading_zeros()) as usize).filter(move |axis| axes >> axis & 1 == 1)
}

/// The loads that `roots` are computed from, other than through a reduction.
pub fn loads_under(nest: &Nest, roots: &[NodeId]) -> Vec<NodeId> {
    let mut needed = vec![false; nest.nodes.len()];
    roots.iter().for_each(|root| needed[root.index()] = true);
    for (id, node) in nest.nodes.iter().enumerate().rev() {
        if needed[id] && !matches!(node.op, Op::Reduce { .. }) {
            node.op.for_each_operand(&mut |operand| needed[operand.index()] = true);
        }
    }
    let is_load = |&id: &usize| needed[id] && matches!(nest.nodes[id].op, Op::Load { .. });
    (0..nest.nodes.len()).filter(is_load).map(NodeId::new).collect()
}
