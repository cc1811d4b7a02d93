//! One level of the cascade that keeps a row's long sums accurate.

use xlac_ir::attention::Attention;
use xlac_ir::lir::{Builder, Var};

use crate::schedule::common::attention::{Accuracy, Rescale, float};

/// A thread's part of each output of one row, and of its sum of exponentials, as they are for this `maximum`.
pub struct Level {
    pub maximum: Var,
    pub sums: Vec<Var>,
}

impl Level {
    pub fn empty(b: &mut Builder, sums: usize) -> Self {
        let (zero, lowest) = (float(b, 0.0), float(b, f64::NEG_INFINITY));
        Self { maximum: b.var(lowest), sums: (0..sums).map(|_| b.var(zero)).collect() }
    }

    /// Moves the sums to the `upper` level.
    pub fn carry(&self, b: &mut Builder, upper: &Self, attention: &Attention, accuracy: Accuracy) {
        let (zero, maxima) = (float(b, 0.0), [upper, self].map(|level| b.get(level.maximum)));
        let rescale = Rescale::new(b, accuracy, attention.softmax.as_ref().map(|_| maxima));
        for (&from, &to) in self.sums.iter().zip(&upper.sums) {
            let [old, added] = [to, from].map(|var| b.get(var));
            let merged = rescale.merge(b, old, added);
            b.set(to, merged);
            b.set(from, zero);
        }
        b.set(upper.maximum, maxima[1]);
    }
}
