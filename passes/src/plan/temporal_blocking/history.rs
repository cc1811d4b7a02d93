//! What some iterations of a loop of maps leave in each slot, as one nest that stores nothing in between.

use rustc_hash::FxHashMap;
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, axes_of, delinearize, is_oversized, linearize};
use xlac_ir::kernel::{BufferId, Form, Nest, NestBuilder, NodeId, Op, Step, Store};
use xlac_ir::scalar::{Scalar, ScalarOp};

use crate::plan::{Action, Command, Slot, SlotId};

/// Composing gives up at so many nodes, dead ones included, since each iteration multiplies them.
const MAX_NODES: usize = 4000;

/// Composing recurses through them.
const MAX_SWEEPS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// What the slot held at the start.
    Slot(SlotId),
    Store {
        sweep: usize,
        store: usize,
    },
}

/// One run of a nest.
struct Sweep<'a> {
    nest: &'a Nest,
    /// For each buffer of its kernel.
    sources: Vec<Source>,
}

pub struct History<'a> {
    slots: &'a [Slot],
    sweeps: Vec<Sweep<'a>>,
    contents: FxHashMap<SlotId, Source>,
}

impl<'a> History<'a> {
    pub fn new(slots: &'a [Slot]) -> Self {
        Self { slots, sweeps: Vec::new(), contents: FxHashMap::default() }
    }

    /// With one more iteration, if it only copies slots and fills them by maps.
    pub fn and(mut self, body: &'a [Command], swaps: &[(SlotId, SlotId)]) -> Option<Self> {
        for command in body {
            match &command.action {
                Action::Copy { from, to } => _ = self.contents.insert(*to, self.source(*from)),
                Action::Launch { kernel, arguments } => {
                    for step in &kernel.steps {
                        let Step::Nest(nest) = step else { return None };
                        self.sweep(nest, arguments)?;
                    }
                }
                _ => return None,
            }
        }
        let swapped: Vec<_> = swaps.iter().map(|&(current, next)| (current, self.source(next))).collect();
        self.contents.extend(swapped);
        Some(self)
    }

    fn sweep(&mut self, nest: &'a Nest, arguments: &[SlotId]) -> Option<()> {
        let gathers = nest.nodes.iter().flat_map(|node| node.op.exprs()).any(Expr::has_symbols);
        (nest.form == Form::Map && !gathers && self.sweeps.len() < MAX_SWEEPS).then_some(())?;
        let (sweep, point) = (self.sweeps.len(), linearize(&axes_of(&nest.extents), &nest.extents));
        self.sweeps.push(Sweep { nest, sources: arguments.iter().map(|&slot| self.source(slot)).collect() });
        for (store, done) in nest.stores.iter().enumerate() {
            let slot = arguments[done.buffers[0].index()];
            let is_plain = *done == Store::new(done.buffers[0], point.clone(), done.values[0]);
            (is_plain && self.slots[slot.index()].elements == nest.points(!0)).then_some(())?;
            self.contents.insert(slot, Source::Store { sweep, store });
        }
        Some(())
    }

    fn source(&self, slot: SlotId) -> Source {
        self.contents.get(&slot).copied().unwrap_or(Source::Slot(slot))
    }

    pub fn changes(&self, slot: SlotId) -> bool {
        self.source(slot) != Source::Slot(slot)
    }

    /// The axes of the nest that has the most, among those with so many points.
    pub fn shape(&self, points: i64) -> Vec<i64> {
        let nests = self.sweeps.iter().map(|sweep| sweep.nest).filter(|nest| nest.points(!0) == points);
        let richest = nests.map(|nest| nest.extents.clone()).max_by_key(Vec::len);
        richest.unwrap_or_else(|| Vec::from_iter((points > 1).then_some(points)))
    }

    /// A nest that stores, for each `(slot, buffer)`, what the slot ends with at `offset`. It loads from the buffers
    /// that have the slots' numbers.
    pub fn nest(&self, extents: Vec<i64>, offset: &Expr, results: &[(SlotId, BufferId)]) -> Option<Nest> {
        let (mut composer, mut builder) =
            (Composer { history: self, known: FxHashMap::default(), gave_up: false }, NestBuilder::default());
        let store = |&(slot, buffer): &(SlotId, BufferId)| {
            Store::new(buffer, offset.clone(), composer.element(&mut builder, self.source(slot), offset))
        };
        let stores = results.iter().map(store).collect();
        let whole = Nest { outer: extents.len(), extents, form: Form::Map, nodes: builder.finish(), stores };
        let mut live = NestBuilder::default();
        let stores = live.splice(&whole, &axes_of(&whole.extents), &mut |buffer| buffer);
        (!composer.gave_up && whole.nodes.len() < MAX_NODES).then(|| Nest { nodes: live.finish(), stores, ..whole })
    }
}

struct Composer<'h, 'a> {
    history: &'h History<'a>,
    /// The values that each sweep stores at each offset.
    known: FxHashMap<(usize, Expr), Vec<NodeId>>,
    gave_up: bool,
}

impl Composer<'_, '_> {
    /// Where `offset` is out of range the value is arbitrary, but no memory out of range is touched.
    fn element(&mut self, builder: &mut NestBuilder, source: Source, offset: &Expr) -> NodeId {
        match source {
            Source::Slot(slot) => {
                let Slot { dtype, elements, .. } = self.history.slots[slot.index()];
                let (offset, guard) = (offset.clone(), Guard::within(offset, elements));
                builder.push(Op::Load { buffer: BufferId(slot.0), offset, guard }, dtype)
            }
            Source::Store { sweep, store } => {
                let key = (sweep, offset.clone());
                if !self.known.contains_key(&key) {
                    let values = self.stored(builder, &self.history.sweeps[sweep], offset);
                    self.known.insert(key.clone(), values);
                }
                self.known[&key][store]
            }
        }
    }

    fn stored(&mut self, builder: &mut NestBuilder, sweep: &Sweep, offset: &Expr) -> Vec<NodeId> {
        let (nest, coords) = (sweep.nest, delinearize(offset, &sweep.nest.extents));
        let stores = builder.splice_with(nest, &coords, &mut |buffer| buffer, &mut |builder, id, _| {
            let Op::Load { buffer, offset, guard } = &nest.node(id).op else { return None };
            let (guard, zero) =
                (guard.map(|expr| expr.at(&coords)), builder.constant(Scalar::zero(nest.node(id).dtype)));
            let offset = offset.at(&coords);
            self.gave_up |= builder.nodes().len() >= MAX_NODES || is_oversized([&offset]);
            if guard.is_never() || self.gave_up {
                return Some(zero);
            }
            let value = self.element(builder, sweep.sources[buffer.index()], &offset);
            let holds = builder.push(Op::Holds(guard), DType::Bool);
            Some(builder.map(ScalarOp::Select, &[holds, value, zero], nest.node(id).dtype))
        });
        stores.iter().map(|store| store.values[0]).collect()
    }
}
