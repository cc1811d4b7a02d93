//! The steps that some rows have to take, given their mask.

use xlac_ir::lir::{Builder, Reg, Shuffle};
use xlac_ir::scalar::ScalarOp;

use super::tiling::Tiling;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::Site;
use crate::schedule::common::evaluate::{Indexing, thread};
use crate::schedule::gpu::mma::WARP;

/// The steps from `first` and before `end`.
#[derive(Clone, Copy)]
pub struct Steps {
    pub first: Reg,
    pub end: Reg,
}

impl Steps {
    pub fn all(b: &mut Builder, tiling: &Tiling) -> Self {
        Self { first: b.i32(0), end: b.i32(tiling.column_tiles()) }
    }

    /// For so many `rows` from `site` on: the steps in which the mask keeps something, and the *plain* ones, in which
    /// every element exists and is kept. A whole warp takes part.
    pub fn of_rows(b: &mut Builder, tiling: &Tiling, site: &Site, rows: i64) -> [Self; 2] {
        let (attention, columns) = (site.attention, tiling.columns);
        let (axis, length) = (attention.row_axis(), b.i32(attention.extents[attention.column_axis()]));
        let (member, zero) = (thread(b).modulo(WARP), b.i32(0));
        let mut bounds =
            [(ScalarOp::Min, length), (ScalarOp::Max, zero), (ScalarOp::Max, zero), (ScalarOp::Min, length)];
        for first in (0..rows).step_by(WARP as usize) {
            let site = site.moved(axis, site.coords[axis].clone() + member.clone() + first);
            let Some([first, end, unbroken]) = site.kept_columns(b) else {
                let whole = b.shift_right(length, i64::from(columns.ilog2()));
                return [Self::all(b, tiling), Self { first: zero, end: whole }];
            };
            let mut plain = b.select_all(unbroken, &[first, end], &[length, zero]);
            if let Some(exists) = b.holds(&site.within(axis)) {
                plain = b.select_all(exists, &plain, &[zero, length]);
            }
            for ((op, bound), value) in bounds.iter_mut().zip([first, end, plain[0], plain[1]]) {
                *bound = b.map(*op, &[*bound, value]);
            }
        }
        let [first, end, plain_first, plain_end] = bounds.map(|(op, bound)| {
            let bound = b.across_group(op, bound, WARP);
            let bound = b.shuffled(Shuffle::From, bound, 0);
            let rounded = b.add(bound, if op == ScalarOp::Max { columns - 1 } else { 0 });
            b.shift_right(rounded, i64::from(columns.ilog2()))
        });
        [Self { first, end }, Self { first: plain_first, end: plain_end }]
    }

    /// The part of them that lies within the `outer` ones.
    pub fn within(self, b: &mut Builder, outer: Self) -> Self {
        let first = b.greatest(self.first, outer.first);
        let first = b.least(first, outer.end);
        let end = b.least(self.end, outer.end);
        Self { first, end: b.greatest(end, first) }
    }

    pub fn contains(self, b: &mut Builder, number: Reg) -> Reg {
        let (begun, unfinished) = (b.at_least(number, self.first), b.below(number, self.end));
        b.and(begun, unfinished)
    }

    /// Whether any of all the steps is left out.
    pub fn is_partial(self, b: &mut Builder, tiling: &Tiling) -> Reg {
        let taken = b.sub(self.end, self.first);
        b.below(taken, tiling.column_tiles())
    }
}
