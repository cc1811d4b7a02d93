//! Counts the work of one row of a register loop, to refuse a loop that would be slow in that form.

use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::Value;

use super::{Frame, Lowered, Lowerer};
use crate::analysis::effort::LAUNCHES_OF_A_BRANCH;
use crate::remarks::NotInRegisters;

/// Any other form of the loop is about this much slower at a row's own work, since it goes through memory.
const REGISTER_ADVANTAGE: f64 = 4.0;

/// Simple operations in one iteration.
#[derive(Default)]
pub(super) struct Tally {
    /// Of maps outside any branch, and inside one.
    unconditional: i64,
    pub conditional: i64,
    /// For the row's share of each value's elements, and for further ones, which other rows compute too.
    own: i64,
    repeated: i64,
    /// For one element of each value. No form of the loop takes less time than those do.
    serial: i64,
    evaluations: FxHashMap<(Frame, Value), i64>,
}

impl Lowerer<'_> {
    /// Notes the work for one element of a map.
    pub(super) fn count_map(&mut self, frame: Frame, value: Value, ops: i64) {
        if self.scope(frame).active.is_some() {
            self.tally.conditional += ops;
        } else if self.graph(frame).ty(value).elements() >= self.rows {
            self.tally.unconditional += ops;
        }
        self.count_element(frame, value, ops);
    }

    /// Notes the work for one element of any value.
    pub(super) fn count_element(&mut self, frame: Frame, value: Value, ops: i64) {
        if self.rows > 1 {
            let (elements, tally) = (self.graph(frame).ty(value).elements(), &mut self.tally);
            let evaluations = tally.evaluations.entry((frame, value)).or_default();
            *evaluations += 1;
            tally.serial += if *evaluations == 1 { ops } else { 0 };
            *if *evaluations * self.rows <= elements { &mut tally.own } else { &mut tally.repeated } += ops;
        }
    }

    /// Refuses the loop if computing every branch, or repeating what all rows share, may take longer than launches would.
    pub fn check_is_fast(&self, target: &Target) -> Lowered<()> {
        // With few rows, an operation takes about a nanosecond however idle the device is.
        let ns = |ops: i64| ops as f64 * (self.rows as f64 / f64::from(target.ops_per_ns)).max(1.0);
        let (Tally { unconditional, conditional, own, repeated, serial, .. }, launch) =
            (&self.tally, f64::from(target.launch_ns));
        if ns(*conditional) > ns(*unconditional) + LAUNCHES_OF_A_BRANCH as f64 * launch {
            Err(NotInRegisters::CostlyBranch)
        } else if ns(*repeated) > REGISTER_ADVANTAGE * ns(*own) + *serial as f64 + launch {
            Err(NotInRegisters::RepeatedWork)
        } else {
            Ok(())
        }
    }
}
