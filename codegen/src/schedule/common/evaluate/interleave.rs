//! Vectors that run across short rows, as those of complex numbers or small matrices do.
//!
//! Each lane has a row of its own, so one element of all rows lies scattered in memory. Several elements together are
//! moved in whole pieces, and shuffled in registers.

use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg};

use super::access::Place;
use super::index::{Indexing, lane};
use crate::schedule::common::arithmetic::power_below;

/// Shuffles are cheapest within this many bytes of a register.
const PIECE_BYTES: i64 = 16;
/// Rows up to this long are shuffled straight into whole vectors.
const MAX_INTERLEAVED: usize = 4;

/// The distance from each lane to the next, if it is the same for all.
pub fn stride_of(steps: &[i64]) -> Option<i64> {
    let stride = steps.get(1)? - steps[0];
    steps.windows(2).all(|pair| pair[1] - pair[0] == stride).then_some(stride)
}

impl Place {
    /// Loads a piece of each lane's row, and transposes the pieces. Loads of neighbouring elements share all of that.
    pub(super) fn load_transposed(
        &self,
        b: &mut Builder,
        base: &Expr,
        steps: &[i64],
        mask: Option<Reg>,
    ) -> Option<Reg> {
        let (row, lanes) = (stride_of(steps)?, steps.len() as i64);
        let side = power_below((PIECE_BYTES / self.dtype.bytes()).min(lanes).min(row));
        if !self.constant || side == 1 || base.divisor() % row != 0 || self.elements % row != 0 {
            return None;
        }
        let column = steps[0].rem_euclid(row);
        let skipped = column - (column / side * side).min(row - side);
        let start = base.clone() + (steps[0] - skipped);
        let gather = |first: i64| {
            let read = |lane: i64| self.read(b, &(start.clone() + lane * row), mask, side as u32);
            let pieces: Vec<Reg> = (first..lanes).step_by(side as usize).map(read).collect();
            join(b, &pieces)
        };
        let vectors = (0..side).map(gather).collect();
        Some(transpose_squares(b, vectors)[skipped as usize])
    }

    /// Stores the leading `values` as neighbouring elements of each lane's row, and says how many.
    pub(super) fn store_interleaved(
        &self,
        b: &mut Builder,
        (first, row): (&Expr, i64),
        mask: Option<Reg>,
        values: &[Reg],
    ) -> usize {
        let lanes = b.ty(values[0]).lanes;
        if values.len() as i64 == row && values.len() <= MAX_INTERLEAVED {
            for start in (0..row as u32).map(|vector| vector * lanes) {
                let vector = interleave(b, values, start);
                self.store(b, &(first.clone() + i64::from(start) + lane(lanes)), mask, vector, lanes);
            }
            return values.len();
        }
        let side = power_below((PIECE_BYTES / self.dtype.bytes()).min(lanes.into()).min(values.len() as i64)) as u32;
        let vectors = transpose_squares(b, values[..side as usize].into());
        b.masked(mask, |b| {
            for at in 0..lanes {
                let (vector, start) = (vectors[(at % side) as usize], at / side * side);
                let piece = b.permute(vector, vector, (start..start + side).collect());
                let place = Self { nontemporal: false, ..*self };
                place.store(b, &(first.clone() + i64::from(at) * row + lane(side)), None, piece, side);
            }
        });
        side as usize
    }
}

/// A power of two of vectors, end to end.
fn join(b: &mut Builder, vectors: &[Reg]) -> Reg {
    if let [only] = vectors {
        return *only;
    }
    let (low, high) = vectors.split_at(vectors.len() / 2);
    let (low, high) = (join(b, low), join(b, high));
    b.permute(low, high, (0..2 * b.ty(low).lanes).collect())
}

/// Transposes each square of as many lanes as there are vectors, by perfect shuffles.
fn transpose_squares(b: &mut Builder, mut vectors: Vec<Reg>) -> Vec<Reg> {
    let (side, lanes) = (vectors.len() as u32, b.ty(vectors[0]).lanes);
    for _ in 0..side.ilog2() {
        let shuffle = |number: u32| {
            let pick = |at: u32| at % 2 * lanes + at / side * side + (number % 2 * side + at % side) / 2;
            let [low, high] = [0, side / 2].map(|half| vectors[(half + number / 2) as usize]);
            b.permute(low, high, (0..lanes).map(pick).collect())
        };
        vectors = (0..side).map(shuffle).collect();
    }
    vectors
}

/// One vector's worth, from `start` on, of the lanes of `values` taken in turn.
fn interleave(b: &mut Builder, values: &[Reg], start: u32) -> Reg {
    let (count, lanes) = (values.len() as u32, b.ty(values[0]).lanes);
    (1..count).fold(values[0], |merged, next| {
        let pick = |at: u32| match ((start + at) % count, (start + at) / count) {
            (source, from) if source == next => lanes + from,
            (_, from) if next == 1 => from,
            _ => at,
        };
        b.permute(merged, values[next as usize], (0..lanes).map(pick).collect())
    })
}
