//! Buffer assignment: gives each value a slot, in place of a dead one where it can, and emits the commands.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::graph::{Graph, Loop, Node, Op, Origin, Value};
use xlac_ir::kernel::{BufferId, Kernel, Nest, Step};
use xlac_ir::{DType, TensorType};

use super::meaning::{Meaning, excerpt, iterations};
use super::outline::{Outliner, may_overwrite};
use super::stencil::{Iterations, Leap};
use super::{Action, Command, Home, Note, Operand, Plan, Repeat, Routine, Slot, SlotId, barriers, order, persist};
use crate::dag::Footprint;
use crate::fuse::{Task, Work, fuse, value_in};
use crate::rewrite::as_splat;
use crate::strides::{Strided, owner};
use crate::{Options, induction, library, optimize, stacking};

pub struct Planner<'a> {
    options: &'a Options,
    plan: Plan,
    routines: FxHashMap<Arc<Graph>, usize>,
    /// Of the routine being planned.
    slots: Vec<Slot>,
}

/// The commands of one graph, and where its results end up.
struct Body {
    commands: Vec<Command>,
    results: Vec<SlotId>,
    /// Slots from this one on were made for the graph itself.
    first_own: usize,
}

impl<'a> Planner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            plan: Plan { routines: Vec::new(), notes: Vec::new() },
            routines: FxHashMap::default(),
            slots: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Plan {
        self.plan.notes.sort();
        self.plan.notes.dedup();
        self.plan
    }

    /// Plans an optimised graph. Each of `donated` is a result and the parameter whose buffer it takes.
    pub fn routine(&mut self, graph: &Graph, donated: &[(usize, usize)]) -> usize {
        let callers = std::mem::take(&mut self.slots);
        let mut slots = |values: &[Value], home: fn(u32) -> Home| -> Vec<_> {
            (0..).zip(values).map(|(number, &value)| self.slot(graph.ty(value), home(number))).collect()
        };
        let (mut inputs, outputs) = (slots(graph.parameters(), Home::Parameter), slots(&graph.results, Home::Output));
        donated.iter().for_each(|&(result, parameter)| inputs[parameter] = outputs[result]);
        let commands = self.body_into(graph, &inputs, &outputs);
        self.plan.routines.push(Routine { slots: std::mem::replace(&mut self.slots, callers), commands });
        self.plan.routines.len() - 1
    }

    fn slot(&mut self, ty: &TensorType, home: Home) -> SlotId {
        self.slots.push(Slot { dtype: ty.dtype, elements: ty.elements(), home });
        SlotId::new(self.slots.len() - 1)
    }

    fn temporary_like(&mut self, other: SlotId) -> SlotId {
        self.slots.push(Slot { home: Home::Temp, ..self.slots[other.index()].clone() });
        SlotId::new(self.slots.len() - 1)
    }

    fn command(&mut self, action: Action, origins: Vec<Origin>) -> Command {
        Command { action, workspace: self.slot(&TensorType::new(DType::U8, &[0]), Home::Temp), origins, meaning: None }
    }

    /// Emits `graph`, steering result `i` towards `destinations[i]`. It writes no other slot that it is given.
    fn body(&mut self, graph: &Graph, inputs: &[SlotId], destinations: &[SlotId], can_swap: bool) -> Body {
        let results: Vec<_> = graph.results.iter().map(|&result| owner(graph, result)).collect();
        let held: FxHashMap<_, _> = inputs.iter().copied().zip(graph.parameters().iter().copied()).collect();
        let mut overwrites: Vec<_> =
            results.iter().zip(destinations).filter_map(|(&new, slot)| Some((new, *held.get(slot)?))).collect();
        // The state of a loop can change places instead, which for a counter is better than waiting for its readers.
        let mut tasks =
            fuse(graph, &self.options.target, if can_swap { &[] } else { &overwrites }, &mut self.plan.notes);
        let unread = stacking::unread_fills(graph);
        tasks.retain(|task| !matches!(task.footprint.writes[..], [only] if unread.contains(&only)));
        overwrites
            .retain(|&(new, _)| !(can_swap && self.options.target.has_threads() && graph.ty(new).elements() == 1));
        let mut tasks = order::order(graph, &self.options.target, tasks, &overwrites);
        barriers::remove(graph, &mut tasks);

        let mut last_use = FxHashMap::default();
        for (time, task) in tasks.iter().enumerate() {
            last_use.extend(task.footprint.inputs().map(|value| (value, time)));
        }
        last_use.extend(results.iter().map(|&result| (result, usize::MAX)));
        let mut wishes: FxHashMap<_, _> = results.iter().copied().zip(destinations.iter().copied()).rev().collect();
        for (new, old) in tasks.iter().rev().flat_map(|task| &task.footprint.updates) {
            if let Some(&slot) = wishes.get(new) {
                wishes.entry(*old).or_insert(slot);
            }
        }

        let mut emitter = Emitter {
            graph,
            first_own: self.slots.len(),
            destinations: destinations.iter().copied().collect(),
            slot_of: graph.parameters().iter().copied().zip(inputs.iter().copied()).collect(),
            planner: self,
            held,
            last_use,
            wishes,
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

    fn body_into(&mut self, graph: &Graph, inputs: &[SlotId], destinations: &[SlotId]) -> Vec<Command> {
        let Body { mut commands, results, .. } = self.body(graph, inputs, destinations, false);
        commands.extend(self.copy_at_once(results.into_iter().zip(destinations.iter().copied()).collect()));
        commands
    }

    /// Copies each `(from, to)` as if all were read before any is written.
    fn copy_at_once(&mut self, mut moves: Vec<(SlotId, SlotId)>) -> Vec<Command> {
        moves.retain(|(from, to)| from != to && self.slots[to.index()].elements > 0);
        let overwritten: FxHashSet<_> = moves.iter().map(|(_, to)| *to).collect();
        let mut saves = Vec::new();
        for (from, _) in moves.iter_mut().filter(|(from, _)| overwritten.contains(from)) {
            let saved = self.temporary_like(*from);
            saves.push((std::mem::replace(from, saved), saved));
        }
        saves.into_iter().chain(moves).map(|(from, to)| self.command(Action::Copy { from, to }, Vec::new())).collect()
    }

    /// The state is in the first of `inputs`, before and after.
    fn plan_loop(&mut self, inner: &Loop, count: Option<i64>, inputs: &[SlotId], origin: Origin) -> Vec<Action> {
        let repeat = count.map_or_else(
            || {
                let Body { commands, results, .. } = self.body(&inner.condition, inputs, &[], false);
                Repeat::While { condition: commands, predicate: results[0] }
            },
            Repeat::Times,
        );
        let state = &inputs[..inner.body.results.len()];
        let Body { commands: mut body, results, first_own } = self.body(&inner.body, inputs, state, true);
        let mut swapped = FxHashSet::default();
        let is_spare = |slot: SlotId| slot.index() >= first_own && self.slots[slot.index()].home == Home::Temp;
        let pairs = results.into_iter().zip(state.iter().copied());
        let (swaps, moves): (Vec<_>, Vec<_>) = pairs.partition(|&(next, _)| is_spare(next) && swapped.insert(next));
        body.extend(self.copy_at_once(moves));
        let swaps = swaps
            .into_iter()
            .filter(|(next, _)| self.slots[next.index()].elements > 0)
            .map(|(next, current)| (current, next));
        let mut action = Action::Loop { repeat, body, swaps: swaps.collect() };
        match persist::as_one_kernel(&action, &self.slots, &self.options.target) {
            Ok(launch) => return vec![launch],
            Err(reason) => self.plan.notes.push(Note::new(origin, format!("the loop is not one kernel: {reason}"))),
        }
        let leaps = self.take_leaps(&mut action, &inner.body, inputs);
        let is_left = leaps.is_none() || !matches!(action, Action::Loop { repeat: Repeat::Times(0), .. });
        leaps.into_iter().chain(is_left.then_some(action)).collect()
    }

    /// If `action` repeats a stencil, a loop that does its iterations several at a time. It keeps the remainder.
    fn take_leaps(&mut self, action: &mut Action, graph: &Graph, inputs: &[SlotId]) -> Option<Action> {
        let Action::Loop { repeat: Repeat::Times(count), body, swaps } = action else { return None };
        let state = &inputs[..graph.results.len()];
        let (slots, target) = (&self.slots[..], &self.options.target);
        let Leap { steps, launch, changed, .. } =
            Iterations { count: *count, body, swaps, state, slots, target }.best_leap()?;
        let swaps: Vec<_> = changed.into_iter().map(|slot| (slot, self.temporary_like(slot))).collect();
        let meaning = self.options.meanings.then(|| Box::new(iterations(graph, steps, inputs, &swaps)));
        let mut origins: Vec<_> = body.iter().flat_map(|command| command.origins.iter().copied()).collect();
        origins.sort();
        origins.dedup();
        let repeat = Repeat::Times(*count / steps);
        *count %= steps;
        Some(Action::Loop { repeat, body: vec![Command { meaning, ..self.command(launch, origins) }], swaps })
    }

    fn callee(&mut self, callee: &Arc<Graph>) -> usize {
        self.routines.get(callee).copied().unwrap_or_else(|| {
            let routine = self.routine(&optimize(callee, self.options), &[]);
            self.routines.insert(callee.clone(), routine);
            routine
        })
    }
}

struct Emitter<'a, 'p> {
    planner: &'a mut Planner<'p>,
    graph: &'a Graph,
    first_own: usize,
    destinations: FxHashSet<SlotId>,
    slot_of: FxHashMap<Value, SlotId>,
    /// The value that each slot was last given to.
    held: FxHashMap<SlotId, Value>,
    last_use: FxHashMap<Value, usize>,
    /// The destination that a value, or the value that it is updated into, is meant for.
    wishes: FxHashMap<Value, SlotId>,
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
    }

    /// Whether the slot's value is dead, or dies now and may be overwritten as it is read.
    fn is_free(&self, slot: SlotId, may_overwrite: &dyn Fn(Value) -> bool) -> bool {
        self.held.get(&slot).is_none_or(|&value| match self.last_use.get(&value) {
            Some(&time) => time < self.now || time == self.now && may_overwrite(value),
            None => true,
        })
    }

    fn wish(&self, value: Value, may_overwrite: &dyn Fn(Value) -> bool) -> Option<SlotId> {
        self.wishes.get(&value).copied().filter(|&slot| self.is_free(slot, may_overwrite))
    }

    fn task(&mut self, task: Task) {
        let Task { work, footprint, origins } = task;
        let mut inputs = FxHashMap::<Value, usize>::default();
        footprint.inputs().for_each(|value| *inputs.entry(value).or_default() += 1);
        for &(new, old) in &footprint.updates {
            if as_splat(self.graph, old).is_some() && !self.slot_of.contains_key(&old) {
                // A fill that nothing reads was left out.
                self.assign(old, self.wish(old, &|_| false));
            }
            let from = self.find(old);
            let is_writable = self.is_own(from) || self.destinations.contains(&from);
            if is_writable && self.is_free(from, &|value| value == old && inputs[&old] == 1) {
                self.assign(new, Some(from));
                continue;
            }
            let reason = if is_writable { "the old value is still needed" } else { "the old value is not donated" };
            self.planner
                .plan
                .notes
                .push(Note::new(self.graph.definition(new).origin, format!("not done in place: {reason}")));
            let to = self.assign(new, self.wish(new, &|_| false));
            let copies = self.planner.copy_at_once(vec![(from, to)]);
            self.commands.extend(copies);
        }
        let nests = if let Work::Nests(nests) = &work { &nests[..] } else { &[] };
        for &value in &footprint.writes {
            if !self.slot_of.contains_key(&value) {
                let slot = self.reusable(value, nests, &footprint.reads);
                self.assign(value, slot);
            }
        }
        let meaning = self.planner.options.meanings.then(|| Box::new(self.meaning(&footprint, nests)));
        let actions = match work {
            Work::Nests(nests) => vec![self.launch(nests)],
            Work::Node(id) => self.call(self.graph.node(id)),
        };
        for action in actions {
            let command = self.planner.command(action, origins.clone());
            self.commands.push(Command { meaning: meaning.clone(), ..command });
        }
    }

    fn meaning(&mut self, footprint: &Footprint, nests: &[Nest]) -> Meaning {
        let mut inputs: Vec<_> = footprint.inputs().filter(|value| !footprint.writes.contains(value)).collect();
        let outputs: Vec<_> =
            footprint.writes.iter().copied().filter(|value| self.last_use[value] > self.now).collect();
        let graph = excerpt(self.graph, &mut inputs, &outputs, nests);
        let [inputs, outputs] =
            [inputs, outputs].map(|values| values.into_iter().map(|value| self.find(value)).collect());
        Meaning { graph, inputs, outputs }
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
        self.wish(value, &replaces).or_else(|| dying.find(|&slot| self.is_own(slot) && self.is_free(slot, &replaces)))
    }

    fn launch(&mut self, nests: Vec<Nest>) -> Action {
        let loaded = nests.iter().flat_map(Nest::loads).map(|(buffer, _)| buffer);
        let stored = nests.iter().flat_map(Nest::all_stores).flat_map(|store| store.buffers.iter().copied());
        let slot_of: FxHashMap<_, _> =
            loaded.chain(stored).map(|buffer| (buffer, self.find(value_in(buffer)))).collect();
        // Values that share a slot become one buffer, so a kernel's buffers never overlap.
        let mut outliner = Outliner::new(&self.planner.slots);
        let steps = nests.into_iter().map(|nest| Step::Nest(outliner.nest(nest, &|buffer| slot_of[&buffer]))).collect();
        outliner.launch(steps)
    }

    fn call(&mut self, node: &Node) -> Vec<Action> {
        let graph = self.graph;
        let outputs: Vec<_> = node.results.iter().map(|&result| self.find(result)).collect();
        let mut inputs =
            |from: usize| -> Vec<_> { node.operands[from..].iter().map(|&operand| self.find(operand)).collect() };
        let action = match &node.op {
            Op::While(inner) => {
                let slots = [outputs.clone(), inputs(outputs.len())].concat();
                let count = induction::trip_count(graph, inner, &node.operands);
                let is_read = |slot: usize| count.is_none() || self.last_use[&node.results[slot]] > self.now;
                return self.planner.plan_loop(
                    &induction::without_idle_counters(inner, is_read),
                    count,
                    &slots,
                    node.origin,
                );
            }
            Op::Case(branches) => {
                let slots = inputs(0);
                let branches =
                    branches.iter().map(|branch| self.planner.body_into(branch, &slots[1..], &outputs)).collect();
                Action::Case { index: slots[0], branches }
            }
            Op::Attention(inner) => {
                let kernel =
                    Kernel::attention(inner.clone(), &graph.types(&node.operands), &graph.types(&node.results));
                Action::Launch { kernel: Arc::new(kernel), arguments: [inputs(0), outputs].concat() }
            }
            Op::Call(callee) => Action::Call { parameters: inputs(0), routine: self.planner.callee(callee), outputs },
            op => {
                let dense = |values: &[Value]| values.iter().map(|&value| Strided::dense(graph, value)).collect();
                let mut places: Vec<_> = library::operands(graph, node, &self.planner.options.target)
                    .unwrap_or_else(|| dense(&node.operands));
                if let Op::External(call) = op {
                    call.in_place.iter().for_each(|&(result, operand)| places[operand].source = node.results[result]);
                }
                let operands = self.operands(&node.operands, places);
                Action::Library {
                    op: op.clone(),
                    operands,
                    results: self.operands(&node.results, dense(&node.results)),
                }
            }
        };
        vec![action]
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
