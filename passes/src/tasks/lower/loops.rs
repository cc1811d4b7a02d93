//! Lowers a loop to one that each row runs by itself, with its state in registers.
//!
//! Under `vmap`, a loop runs while any row is active, and its body leaves the other rows as they are. Once that is proved,
//! each row may stop when it is done.

use std::rc::Rc;

use xlac_ir::DType;
use xlac_ir::graph::{Loop, Node, Value};
use xlac_ir::kernel::{self, NodeId, RegisterLoop, Store, Trip};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::assume::Assuming;
use super::registers::{MAX_REGISTERS, Registers};
use super::{Binding, Frame, Lowered, Lowerer, Scope};
use crate::analysis::induction;
use crate::analysis::operands::as_splat;
use crate::analysis::write_only::write_chains;
use crate::remarks::NotInRegisters;

/// The most scalars that a loop carries.
const MAX_CARRIED: i64 = 2 * MAX_REGISTERS;

/// What the body of a loop reports to it while it is being lowered.
#[derive(Default)]
pub struct LoopReport {
    /// The slot after the program's own. It says that the row has given up, and keeps nested loops that store in order.
    flag_slot: u32,
    /// Conditions under which the row gives up.
    pub failures: Vec<NodeId>,
    /// Whether other rows rely on a test in this body, which a row must then also do when it is no longer active.
    pub guesses_of_others: bool,
    /// Of the stores of this loop and of those nested in it.
    masks: Vec<Option<NodeId>>,
}

pub struct Finals {
    /// For each slot, unless it is in memory.
    pub state: Vec<Option<Registers>>,
    /// Whether the row gave up.
    pub flag: Option<NodeId>,
}

/// The scalars that a loop carries.
struct Carried {
    id: u32,
    inits: Vec<NodeId>,
    olds: Vec<NodeId>,
    next: Vec<NodeId>,
    /// Whether the final value must be right.
    observed: Vec<bool>,
}

impl<'a> Lowerer<'a> {
    pub(super) fn nested_loop(&mut self, frame: Frame, node: &'a Node, inner: &'a Loop) -> Lowered<Vec<Binding>> {
        let uses = self.graph(frame).use_counts();
        let observed: Vec<_> = node.results.iter().map(|result| uses[result.index()] > 0).collect();
        let outputs: Vec<_> = node.results.iter().map(|&result| self.outputs.get(&(frame, result)).copied()).collect();
        let finals = self.register_loop(frame, inner, &node.operands, &outputs, &observed)?;
        let bind = |registers: Option<_>| registers.map(Rc::new).map_or_else(|| self.new_version(), Binding::Registers);
        Ok(finals.state.into_iter().map(bind).collect())
    }

    /// A slot that has one of `outputs` is only written, to the buffer of that value.
    pub fn register_loop(
        &mut self,
        frame: Frame,
        inner: &'a Loop,
        operands: &[Value],
        outputs: &[Option<Value>],
        observed: &[bool],
    ) -> Lowered<Finals> {
        let (graph, scope) = (self.graph(frame), self.scope(frame));
        let id @ 0..64 = self.loops.len() as u32 else { return Err(NotInRegisters::TooManyLoops) };
        self.loops.push(LoopReport::default());
        // In a branch, a loop needs a test, so that it is skipped when the branch is not taken.
        let count = induction::trip_count(graph, inner, operands).filter(|_| scope.active.is_none());

        let mut carried = Carried { id, inits: vec![], olds: vec![], next: vec![], observed: vec![] };
        let mut bindings: Vec<_> = operands.iter().map(|&operand| Binding::Outer(frame, operand)).collect();
        let mut in_registers = Vec::new();
        for (slot, output) in outputs.iter().enumerate() {
            if output.is_some() {
                bindings[slot] = self.new_version();
                continue;
            }
            let (Registers { layout, elements: inits }, first) =
                (self.registers(frame, operands[slot])?, carried.inits.len());
            let mut elements: Vec<_> =
                inits.iter().map(|&init| self.carry(&mut carried, init, observed[slot])).collect();
            // The number of an iteration wraps around as an `I32` does.
            let step = induction::step(inner, slot).filter(|step| count.is_some() || step.dtype().bits() <= 32);
            let starts_alike = as_splat(graph, operands[slot]).is_some() || graph.ty(operands[slot]).elements() == 1;
            if let (Some(step), Some(&start), true) = (step, inits.first(), starts_alike) {
                elements.fill(self.counter(id, start, step));
            }
            bindings[slot] = Binding::Registers(Rc::new(Registers { layout, elements }));
            in_registers.push((slot, layout, first));
        }
        if carried.inits.len() as i64 > MAX_CARRIED {
            return Err(NotInRegisters::StateTooLarge);
        }
        self.loops[id as usize].flag_slot = carried.inits.len() as u32;

        let body = self.enter(&inner.body, bindings.clone(), Scope { body_of: Some(id), active: None });
        let chains = if outputs.iter().any(Option::is_some) { write_chains(inner) } else { Vec::new() };
        let written: Vec<_> =
            chains.iter().zip(outputs).filter_map(|(chain, output)| chain.as_ref().zip(*output)).collect();
        written.iter().for_each(|&(chain, output)| self.bind_chain(body, chain, output));
        for &(slot, ..) in &in_registers {
            carried.next.extend(self.registers(body, inner.body.results[slot])?.elements);
        }
        let mut stores: Vec<Store> = Vec::new();
        for (chain, output) in written {
            stores.extend(self.chain_stores(body, chain, output)?);
        }
        self.guard_effects(body)?;
        self.loops[id as usize].masks.extend(stores.iter().map(|store| store.mask));

        // A guess or a store ties this loop to the one around it.
        let report = &self.loops[id as usize];
        let is_tied =
            self.may_guess || !report.failures.is_empty() || scope.body_of.is_some() && !report.masks.is_empty();
        let flag = is_tied.then(|| {
            let at_first = self.bool(false);
            let flag = self.carry(&mut carried, at_first, false);
            carried.next.push(flag);
            (carried.next.len() - 1, flag)
        });
        let trip = match count {
            Some(count) => Trip::Times(count),
            None => {
                let goes_on = self.condition(inner, bindings, &mut carried)?;
                if self.may_guess && !induction::is_bounded(inner) {
                    self.limit_iterations(id);
                }
                let is_sound = flag.map(|(_, flag)| self.not(flag));
                Trip::While(self.all([goes_on].into_iter().chain(is_sound).chain(scope.active)))
            }
        };
        let report = std::mem::take(&mut self.loops[id as usize]);
        if let Some((slot, flag)) = flag {
            carried.next[slot] = self.any([flag].into_iter().chain(report.failures));
            if let Some(outer) = scope.body_of {
                let LoopReport { flag_slot, ref failures, .. } = self.loops[outer as usize];
                let so_far = failures.clone();
                let before = self.builder.push(kernel::Op::Carried { id: outer, slot: flag_slot }, DType::Bool);
                carried.inits[slot] = self.any([before].into_iter().chain(so_far));
            }
        }

        let Carried { inits, next, .. } = carried;
        let dtypes: Vec<_> = inits.iter().map(|&init| self.builder.node(init).dtype).collect();
        let whole = kernel::Op::Loop(Box::new(RegisterLoop { id, trip, inits, next, stores }));
        let whole = self.builder.push(whole, dtypes.first().copied().unwrap_or(DType::Bool));
        let mut result = |slot: usize| self.builder.push(kernel::Op::Result(whole, slot as u32), dtypes[slot]);
        let mut state: Vec<_> = outputs.iter().map(|_| None).collect();
        for (slot, layout, first) in in_registers {
            let elements = (first..first + layout.count() as usize).map(&mut result).collect();
            state[slot] = Some(Registers { layout, elements });
        }
        let flag = flag.map(|(slot, _)| result(slot));
        if let (Some(outer), Some(flag)) = (scope.body_of, flag) {
            let fails = self.all([flag].into_iter().chain(scope.active));
            let outer = &mut self.loops[outer as usize];
            outer.failures.push(fails);
            outer.guesses_of_others |= report.guesses_of_others;
            outer.masks.extend(report.masks);
        }
        Ok(Finals { state, flag })
    }

    /// A new slot, whose next value the caller adds. Gives its value at the start of an iteration.
    fn carry(&mut self, carried: &mut Carried, init: NodeId, observed: bool) -> NodeId {
        let op = kernel::Op::Carried { id: carried.id, slot: carried.inits.len() as u32 };
        let old = self.builder.push(op, self.builder.node(init).dtype);
        carried.inits.push(init);
        carried.olds.push(old);
        carried.observed.push(observed);
        old
    }

    /// A counter computed from the iteration number is the same in all rows, so what it indexes loads as a vector.
    fn counter(&mut self, id: u32, start: NodeId, step: Scalar) -> NodeId {
        let iteration = self.builder.push(kernel::Op::Iteration { id }, DType::I32);
        let (iteration, step_node) = (self.builder.convert(iteration, step.dtype()), self.builder.constant(step));
        let distance = self.builder.map(ScalarOp::Mul, &[iteration, step_node], step.dtype());
        self.builder.map(ScalarOp::Add, &[distance, start], step.dtype())
    }

    /// Whether this row goes on.
    fn condition(&mut self, inner: &'a Loop, bindings: Vec<Binding>, carried: &mut Carried) -> Lowered<NodeId> {
        let (graph, scalar) = (&inner.condition, self.point(Vec::new()));
        // A test at the head of a loop has no later chance to report, so nothing there may guess.
        let may_guess = std::mem::replace(&mut self.may_guess, false);
        let frame = self.enter(graph, bindings.clone(), Scope::default());
        self.guard_effects(frame)?;
        let mut batched = None;
        for node in graph.nodes() {
            if batched.is_none() {
                batched = self.across_rows(frame, node)?.map(|(usual, is_active)| (node.results[0], usual, is_active));
            }
        }
        let Some((summary, usual, is_active)) = batched else {
            let goes_on = self.exact(frame, graph.results[0], scalar);
            self.may_guess = may_guess;
            return goes_on;
        };
        let [with_none, with_some] = [usual, !usual].map(|answer| {
            let (frame, answer) = (self.enter(graph, bindings.clone(), Scope::default()), self.bool(answer));
            self.bindings.insert((frame, summary), Binding::Scalar(answer));
            self.exact(frame, graph.results[0], scalar)
        });
        self.may_guess = may_guess;
        if !Assuming::new(self.builder.nodes(), []).is_false(with_none?) {
            return Err(NotInRegisters::RowsStopTogether);
        }
        let is_needed = self.stop_apart(is_active, carried)?;
        Ok(self.all([is_needed, with_some?]))
    }

    /// Whether a row has to do another iteration, given whether it `is_active`.
    fn stop_apart(&mut self, is_active: NodeId, carried: &mut Carried) -> Lowered<NodeId> {
        let (id, mut reasons) = (carried.id as usize, vec![is_active]);
        if !self.rests(&[is_active], carried) {
            // Equinox masks the body by a copy of the condition that it carries along. The guess is that they agree.
            let is_gate =
                |&&old: &&NodeId| self.builder.node(old).dtype == DType::Bool && self.rests(&[is_active, old], carried);
            let gate = *carried
                .olds
                .iter()
                .filter(|_| self.may_guess)
                .find(is_gate)
                .ok_or(NotInRegisters::RowsStopTogether)?;
            let is_idle = self.not(is_active);
            let disagrees = self.all([is_idle, gate]);
            self.loops[id].failures.push(disagrees);
            self.has_guessed = true;
            reasons.push(gate);
        }
        if self.loops[id].guesses_of_others {
            // One idle iteration does the tests that this row would go on doing while others are active.
            let at_first = self.bool(true);
            reasons.push(self.carry(carried, at_first, false));
            carried.next.push(is_active);
        }
        Ok(self.any(reasons))
    }

    /// Whether a row in which all `conditions` are false stays so, and changes nothing that can be seen.
    fn rests(&self, conditions: &[NodeId], carried: &Carried) -> bool {
        let (nodes, report) = (self.builder.nodes(), &self.loops[carried.id as usize]);
        let mut idle = Assuming::new(nodes, conditions.iter().map(|&condition| (condition, false)));
        if !report.masks.iter().all(|mask| mask.is_some_and(|mask| idle.is_false(mask))) {
            return false;
        }
        // A shared counter of steps goes on changing, which is harmless while nothing that matters depends on it.
        let mut drifts = vec![false; nodes.len()];
        for ((&old, &new), &observed) in carried.olds.iter().zip(&carried.next).zip(&carried.observed) {
            drifts[old.index()] = idle.resolve(old) != idle.resolve(new);
            if drifts[old.index()] && observed {
                return false;
            }
        }
        for (id, node) in nodes.iter().enumerate() {
            drifts[id] |= node.op == kernel::Op::Iteration { id: carried.id };
            node.op.for_each_operand(&mut |operand| drifts[id] |= drifts[operand.index()]);
        }
        let tests = report.failures.iter().filter(|_| report.guesses_of_others);
        conditions.iter().chain(tests).all(|node| !drifts[node.index()])
    }
}
