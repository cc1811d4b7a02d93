//! Follows a plan's control flow on the host.

use super::RunContext;
use super::plan::{Action, Step, Swaps};
use crate::Result;
use crate::collective::InFlightCollectives;

/// The simple operations, as one driver does them.
///
/// An implementation trusts the addresses that it is given: [`Runner::run`](super::Runner::run) binds them.
pub trait Machine {
    type Work;

    fn perform(&mut self, action: &Action<Self::Work>, bases: &[usize]) -> Result<()>;

    fn copy(&mut self, to: usize, from: usize, size: u64) -> Result<()>;

    /// The unsigned value of 1 or 4 bytes, once the work before has written them.
    fn read(&mut self, address: usize, size: u64) -> Result<u32>;
}

/// Runs a whole plan.
#[inline]
pub fn run<M: Machine>(
    machine: &mut M,
    steps: &[Step<M::Work>],
    bases: &mut [usize],
    context: &RunContext,
) -> Result<()> {
    match context.collectives {
        None => walk(machine, steps, bases),
        Some(collectives) => collectives.finish(walk(&mut WaitsForCollectives { machine, collectives }, steps, bases)),
    }
}

/// Makes each operation wait for the collectives that still use its memory.
struct WaitsForCollectives<'a, M> {
    machine: &'a mut M,
    collectives: &'a InFlightCollectives,
}

impl<M: Machine> Machine for WaitsForCollectives<'_, M> {
    type Work = M::Work;

    fn perform(&mut self, action: &Action<M::Work>, bases: &[usize]) -> Result<()> {
        for place in &action.places {
            self.collectives.before_touching(place.address(bases), place.size, place.written)?;
        }
        self.machine.perform(action, bases)
    }

    fn copy(&mut self, to: usize, from: usize, size: u64) -> Result<()> {
        self.collectives.before_touching(to, size, true)?;
        self.collectives.before_touching(from, size, false)?;
        self.machine.copy(to, from, size)
    }

    fn read(&mut self, address: usize, size: u64) -> Result<u32> {
        self.collectives.before_touching(address, size, false)?;
        self.machine.read(address, size)
    }
}

/// Runs a part of a plan that has no collectives under way.
pub fn walk<M: Machine>(machine: &mut M, steps: &[Step<M::Work>], bases: &mut [usize]) -> Result<()> {
    for step in steps {
        match step {
            Step::Action(action) => machine.perform(action, bases).map_err(|error| error.context(&action.label))?,
            Step::Repeat { count, body, swaps } => {
                swaps.enter(bases);
                for _ in 0..*count {
                    walk(machine, body, bases)?;
                    swaps.exchange(bases);
                }
                leave_loop(machine, swaps, bases)?;
            }
            Step::While { condition, predicate, body, swaps } => {
                swaps.enter(bases);
                loop {
                    walk(machine, condition, bases)?;
                    if machine.read(predicate.address(bases), 1)? == 0 {
                        break;
                    }
                    walk(machine, body, bases)?;
                    swaps.exchange(bases);
                }
                leave_loop(machine, swaps, bases)?;
            }
            Step::Case { index, branches } => {
                // Read as unsigned, a negative index is out of range too.
                let chosen = machine.read(index.address(bases), index.size)? as usize;
                walk(machine, &branches[chosen.min(branches.len() - 1)], bases)?;
            }
            Step::Call { arguments, body } => {
                arguments.apply(bases);
                walk(machine, body, bases)?;
            }
        }
    }
    Ok(())
}

fn leave_loop(machine: &mut impl Machine, swaps: &Swaps, bases: &[usize]) -> Result<()> {
    swaps.copies_back(bases).try_for_each(|(to, from, size)| machine.copy(to, from, size))
}
