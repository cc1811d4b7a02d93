//! Buffer assignment: gives each value a slot, in place of a dead one where it can, and makes commands of the tasks.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::graph::{Graph, Node, Op, Transfer, Value};
use xlac_ir::kernel::{Buffer, BufferId, Kernel, Nest};
use xlac_ir::{Target, TensorType};

use super::outline::{Outliner, may_overwrite};
use super::reference::{ReferenceGraph, excerpt, stores};
use super::{Action, Command, Home, Operand, Plan, Repeat, Routine, Slot, SlotId};
use super::{host_slots, overlap, parallel};
use crate::analysis::library;
use crate::analysis::operands::as_splat;
use crate::analysis::storage::{Strided, owner};
use crate::remarks::{NotInPlace, Remark};
use crate::tasks::{Footprint, Region, Task, Tasks, Trips, Work, value_in};

/// With `references`, each command keeps its [`ReferenceGraph`].
pub fn assign_buffers(tasks: Tasks, target: &Target, references: bool, remarks: &mut Vec<Remark>) -> Plan {
    let routine = |function| Planner { target, references, remarks, slots: Vec::new() }.routine(function);
    let mut routines: Vec<_> = tasks.functions.into_iter().map(routine).collect();
    routines.last_mut().into_iter().for_each(host_slots::mark);
    Plan { routines, ..Plan::default() }
}

/// What the regions of one function share.
struct Planner<'a> {
    target: &'a Target,
    references: bool,
    remarks: &'a mut Vec<Remark>,
    slots: Vec<Slot>,
}

/// The commands of one region, and where its results end up.
struct Body {
    commands: Vec<Command>,
    results: Vec<SlotId>,
    /// Slots from this one on were made for the region itself.
    first_own: usize,
}

impl Planner<'_> {
    fn routine(mut self, function: Region) -> Routine {
        let graph = &function.graph;
        let mut slots = |values: &[Value], home: fn(u32) -> Home| -> Vec<_> {
            (0..).zip(values).map(|(number, &value)| self.slot(graph.ty(value), home(number))).collect()
        };
        let (mut inputs, outputs) = (slots(graph.parameters(), Home::Parameter), slots(&graph.results, Home::Output));
        function.aliases.iter().for_each(|&(result, parameter)| inputs[parameter] = outputs[result]);
        let commands = self.body_into(function, &inputs, &outputs);
        Routine { slots: self.slots, commands }
    }

    fn slot(&mut self, ty: &TensorType, home: Home) -> SlotId {
        Slot { dtype: ty.dtype, elements: ty.elements(), home }.add_to(&mut self.slots)
    }

    /// Emits a region, steering result `i` towards `destinations[i]`. It writes no other slot that it is given.
    fn body(&mut self, Region { graph, tasks, .. }: Region, inputs: &[SlotId], destinations: &[SlotId]) -> Body {
        let results: Vec<_> = graph.results.iter().map(|&result| owner(&graph, result)).collect();
        let mut last_use = FxHashMap::default();
        for (time, task) in tasks.iter().enumerate() {
            last_use.extend(task.footprint.inputs().map(|value| (value, time)));
        }
        overlap::outlast_transfers(&graph, &tasks, &mut last_use);
        last_use.extend(results.iter().map(|&result| (result, usize::MAX)));
        let mut hints: FxHashMap<_, _> = results.iter().copied().zip(destinations.iter().copied()).rev().collect();
        for (new, old) in tasks.iter().rev().flat_map(|task| &task.footprint.updates) {
            if let Some(&slot) = hints.get(new) {
                hints.entry(*old).or_insert(slot);
            }
        }

        let mut emitter = Emitter {
            graph: &graph,
            first_own: self.slots.len(),
            destinations: destinations.iter().copied().collect(),
            superseded: Vec::new(),
            slot_of: graph.parameters().iter().copied().zip(inputs.iter().copied()).collect(),
            held: inputs.iter().copied().zip(graph.parameters().iter().copied()).collect(),
            planner: self,
            last_use,
            hints,
            now: 0,
            commands: Vec::new(),
        };
        for (time, task) in tasks.into_iter().enumerate() {
            emitter.now = time;
            emitter.task(task);
        }
        let results = results.iter().map(|&result| emitter.find(result)).collect();
        Body { commands: emitter.commands, results, first_own: emitter.first_own }
    }

    fn body_into(&mut self, region: Region, inputs: &[SlotId], destinations: &[SlotId]) -> Vec<Command> {
        let Body { mut commands, results, .. } = self.body(region, inputs, destinations);
        commands.extend(self.parallel_copy(results.into_iter().zip(destinations.iter().copied()).collect()));
        commands
    }

    /// Copies each `(from, to)` as if all were read before any is written.
    fn parallel_copy(&mut self, mut moves: Vec<(SlotId, SlotId)>) -> Vec<Command> {
        moves.retain(|(from, to)| from != to && self.slots[to.index()].elements > 0);
        let overwritten: FxHashSet<_> = moves.iter().map(|(_, to)| *to).collect();
        let mut saves = Vec::new();
        for (from, _) in moves.iter_mut().filter(|(from, _)| overwritten.contains(from)) {
            let Slot { dtype, elements, .. } = self.slots[from.index()];
            let saved = Slot::temporary(dtype, elements).add_to(&mut self.slots);
            saves.push((std::mem::replace(from, saved), saved));
        }
        let copy = |(from, to)| Command::new(Action::Copy { from, to }, Vec::new(), &mut self.slots);
        saves.into_iter().chain(moves).map(copy).collect()
    }

    /// A loop whose `state` is in the same slots before and after.
    fn plan_loop(&mut self, trips: Trips, body: Region, state: Vec<SlotId>, invariants: &[SlotId]) -> Action {
        let inputs = [&state, invariants].concat();
        let repeat = match trips {
            Trips::Count(count) => Repeat::Times(count),
            Trips::While(condition) => {
                let Body { commands, results, .. } = self.body(*condition, &inputs, &[]);
                Repeat::While { condition: commands, predicate: results[0] }
            }
        };
        let Body { commands: mut body, results, first_own } = self.body(body, &inputs, &state);
        let mut swapped = FxHashSet::default();
        let is_spare = |slot: SlotId| slot.index() >= first_own && self.slots[slot.index()].home == Home::Temp;
        let pairs = results.into_iter().zip(state.iter().copied());
        let (swaps, moves): (Vec<_>, Vec<_>) = pairs.partition(|&(next, _)| is_spare(next) && swapped.insert(next));
        body.extend(self.parallel_copy(moves));
        let swaps = swaps
            .into_iter()
            .filter(|(next, _)| self.slots[next.index()].elements > 0)
            .map(|(next, current)| (current, next));
        Action::Loop { repeat, body, swaps: swaps.collect(), state }
    }
}

/// Walks the tasks of one region in order.
struct Emitter<'a, 'p> {
    planner: &'a mut Planner<'p>,
    graph: &'a Graph,
    first_own: usize,
    destinations: FxHashSet<SlotId>,
    /// Destinations whose next value was prefetched to another slot. Until the end they are as good as the region's own.
    superseded: Vec<SlotId>,
    slot_of: FxHashMap<Value, SlotId>,
    /// The value that each slot was last given to.
    held: FxHashMap<SlotId, Value>,
    last_use: FxHashMap<Value, usize>,
    /// The destination that a value, or the value that it is updated into, is meant for.
    hints: FxHashMap<Value, SlotId>,
    now: usize,
    commands: Vec<Command>,
}

impl Emitter<'_, '_> {
    /// The slot of a value that is being read. Constants and empty tensors get theirs here.
    fn find(&mut self, value: Value) -> SlotId {
        let value = owner(self.graph, value);
        *self.slot_of.entry(value).or_insert_with(|| {
            let home = if let Op::Constant(literal) = &self.graph.definition(value).op {
                Home::Constant(literal.clone())
            } else {
                Home::Temp
            };
            self.planner.slot(self.graph.ty(value), home)
        })
    }

    fn assign(&mut self, value: Value, slot: Option<SlotId>) -> SlotId {
        let slot = slot.unwrap_or_else(|| self.planner.slot(self.graph.ty(value), Home::Temp));
        self.slot_of.insert(value, slot);
        self.held.insert(slot, value);
        // Even a value that nothing reads keeps its slot while it is being written.
        self.last_use.entry(value).or_insert(self.now);
        slot
    }

    fn is_own(&self, slot: SlotId) -> bool {
        slot.index() >= self.first_own && self.planner.slots[slot.index()].home == Home::Temp
            || self.superseded.contains(&slot)
    }

    /// Whether the slot's value is dead, or dies now and may be overwritten as it is read.
    fn is_free(&self, slot: SlotId, may_overwrite: &dyn Fn(Value) -> bool) -> bool {
        self.held.get(&slot).is_none_or(|&value| match self.last_use.get(&value) {
            Some(&time) => time < self.now || time == self.now && may_overwrite(value),
            None => true,
        })
    }

    fn hinted(&self, value: Value, may_overwrite: &dyn Fn(Value) -> bool) -> Option<SlotId> {
        self.hints.get(&value).copied().filter(|&slot| self.is_free(slot, may_overwrite))
    }

    fn task(&mut self, task: Task) {
        let Task { work, footprint, origins, .. } = task;
        let mut inputs = FxHashMap::<Value, usize>::default();
        footprint.inputs().for_each(|value| *inputs.entry(value).or_default() += 1);
        for &(new, old) in &footprint.updates {
            if as_splat(self.graph, old).is_some() && !self.slot_of.contains_key(&old) {
                // A fill that nothing reads was left out.
                self.assign(old, self.hinted(old, &|_| false));
            }
            let from = self.find(old);
            let is_writable = self.is_own(from) || self.destinations.contains(&from);
            if is_writable && self.is_free(from, &|value| value == old && inputs[&old] == 1) {
                self.assign(new, Some(from));
                continue;
            }
            let reason = if is_writable { NotInPlace::StillLive } else { NotInPlace::NotDonated };
            self.planner.remarks.push(Remark::new(self.graph.definition(new).origin, reason));
            let to = self.assign(new, self.hinted(new, &|_| false));
            let copies = self.planner.parallel_copy(vec![(from, to)]);
            self.commands.extend(copies);
        }
        let nests = work.nests();
        for &value in &footprint.writes {
            if !self.slot_of.contains_key(&value) {
                let slot = self.reusable(value, nests, &footprint.reads);
                if slot.is_none() && self.graph.definition(value).op == Op::Transfer(Transfer::ReadSlice) {
                    self.superseded.extend(self.hints.get(&value));
                }
                self.assign(value, slot);
            }
        }
        // An attempt may give up whenever it likes, so it has no one right result.
        let is_attempt = |&value: &Value| matches!(self.graph.definition(value).op, Op::Attempt(_));
        let has_reference = self.planner.references && !footprint.writes.iter().any(is_attempt);
        let reference = has_reference.then(|| Box::new(self.reference(&footprint, &work)));
        let action = self.action(work, &footprint);
        self.commands.push(Command { reference, ..Command::new(action, origins, &mut self.planner.slots) });
    }

    fn reference(&mut self, footprint: &Footprint, work: &Work) -> ReferenceGraph {
        let mut inputs: Vec<_> = footprint.inputs().filter(|value| !footprint.writes.contains(value)).collect();
        let outputs: Vec<_> =
            footprint.writes.iter().copied().filter(|value| self.last_use[value] > self.now).collect();
        let graph = excerpt(self.graph, &mut inputs, &outputs, &stores(work, footprint));
        let [inputs, outputs] =
            [inputs, outputs].map(|values| values.into_iter().map(|value| self.find(value)).collect());
        ReferenceGraph { graph, inputs, outputs }
    }

    /// The destination of `value` if that is free, or else the slot of an operand that it can replace as it goes.
    fn reusable(&self, value: Value, nests: &[Nest], reads: &[Value]) -> Option<SlotId> {
        let alike = |old: Value| {
            self.graph.dtype(old) == self.graph.dtype(value)
                && self.graph.ty(old).elements() == self.graph.ty(value).elements()
        };
        let replaces =
            |old: Value| reads.contains(&old) && alike(old) && may_overwrite(nests, BufferId(old.0), BufferId(value.0));
        let mut dying = reads.iter().filter_map(|old| self.slot_of.get(old).copied());
        self.hinted(value, &replaces).or_else(|| dying.find(|&slot| self.is_own(slot) && self.is_free(slot, &replaces)))
    }

    fn launch(&mut self, nests: Vec<Nest>, footprint: &Footprint) -> Action {
        let loaded = nests.iter().flat_map(Nest::loads).map(|(buffer, _)| buffer);
        let stored = nests.iter().flat_map(Nest::all_stores).flat_map(|store| store.buffers.iter().copied());
        let local = |buffer: BufferId| {
            let ty = self.graph.ty(value_in(buffer));
            (buffer, Buffer { dtype: ty.dtype, elements: ty.elements(), written: true })
        };
        let locals: Vec<_> =
            stored.clone().filter(|&buffer| !footprint.writes.contains(&value_in(buffer))).map(local).collect();
        let arguments = loaded.chain(stored).filter(|buffer| locals.iter().all(|local| local.0 != *buffer));
        let slot_of = arguments.map(|buffer| (buffer, self.find(value_in(buffer)))).collect();
        // Values that share a slot become one buffer, so a kernel's buffers never overlap.
        Outliner::new(&self.planner.slots).launch_nests(nests, &locals, &slot_of)
    }

    fn find_all(&mut self, values: &[Value]) -> Vec<SlotId> {
        values.iter().map(|&value| self.find(value)).collect()
    }

    fn action(&mut self, work: Work, footprint: &Footprint) -> Action {
        let graph = self.graph;
        match work {
            Work::Nests(nests) => self.launch(nests, footprint),
            Work::Attention(inner) => {
                let Footprint { reads, writes, .. } = footprint;
                let kernel = Arc::new(Kernel::attention(inner, &graph.types(reads), &graph.types(writes)));
                Action::Launch { kernel, arguments: [self.find_all(reads), self.find_all(writes)].concat() }
            }
            Work::Node(node) => self.call(graph.node(node)),
            Work::Loop { node, trips, body } => {
                let Node { operands, results, .. } = graph.node(node);
                let (state, invariants) = (self.find_all(results), self.find_all(&operands[results.len()..]));
                self.planner.plan_loop(trips, *body, state, &invariants)
            }
            Work::Case { node, branches } => {
                let Node { operands, results, .. } = graph.node(node);
                let (outputs, mut inputs) = (self.find_all(results), self.find_all(operands));
                branches[0].aliases.iter().for_each(|&(result, parameter)| inputs[parameter + 1] = outputs[result]);
                let plan = |branch| self.planner.body_into(branch, &inputs[1..], &outputs);
                Action::Case { index: inputs[0], branches: branches.into_iter().map(plan).collect() }
            }
            Work::Parallel { node, body } => {
                let Node { op: Op::Parallel(region), operands, results, .. } = graph.node(node) else {
                    unreachable!("the task is of a parallel region")
                };
                let (operands, results) = (self.find_all(operands), self.find_all(results));
                let (target, aliases) = (self.planner.target.for_one_of(region.instances), body.aliases.clone());
                let remarks = &mut *self.planner.remarks;
                let body = Planner { target: &target, references: false, remarks, slots: Vec::new() }.routine(*body);
                let call = parallel::Call { region, operands: &operands, results: &results, aliases: &aliases };
                call.launch(body, &mut self.planner.slots, self.planner.target)
            }
            Work::Call { node, function } => {
                let Node { operands, results, .. } = graph.node(node);
                Action::Call { routine: function, parameters: self.find_all(operands), outputs: self.find_all(results) }
            }
        }
    }

    fn call(&mut self, node: &Node) -> Action {
        let graph = self.graph;
        let dense = |values: &[Value]| values.iter().map(|&value| Strided::dense(graph, value)).collect();
        let mut places: Vec<_> =
            library::operands(graph, node, self.planner.target).unwrap_or_else(|| dense(&node.operands));
        node.op.in_place().iter().for_each(|&(result, operand)| places[operand].source = node.results[result]);
        let operands = self.operands(&node.operands, places);
        Action::Library { op: node.op.clone(), operands, results: self.operands(&node.results, dense(&node.results)) }
    }

    fn operands(&mut self, values: &[Value], places: Vec<Strided>) -> Vec<Operand> {
        let operand = |(&value, Strided { source, offset, strides })| Operand {
            slot: self.find(source),
            ty: self.graph.ty(value).clone(),
            offset,
            strides,
        };
        values.iter().zip(places).map(operand).collect()
    }
}
