//! What the devices share for a block that runs a whole program of steps.

use xlac_ir::index::Guard;
use xlac_ir::kernel::{Parallel, Step, Storage};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::evaluate::Place;
use super::phase::ON_CHIP;

/// The invariants of more nests than this would not fit the registers.
const MAX_HOISTED_NESTS: usize = 12;

/// Whether each of the steps should keep its invariants to itself.
pub fn is_long(steps: &[Step]) -> bool {
    steps.iter().flat_map(Step::nests).count() > MAX_HOISTED_NESTS
}

/// Starts the code of an instance of `region`. Gives its `places`, of which those `in_registers` now are.
pub fn enter(b: &mut Builder, region: &Parallel, places: &[Place], in_registers: &dyn Fn(usize) -> bool) -> Vec<Place> {
    assert_eq!(b.shared(region.on_chip_bytes), ON_CHIP);
    let place = |(id, (place, storage)): (usize, (&Place, &Storage))| {
        let first = match storage {
            Storage::Instance => Some(b.block_id()),
            _ => in_registers(id).then(|| b.constant(Scalar::zero(place.dtype), 1)),
        };
        Place { register: first.map(|first| b.var(first)), ..*place }
    };
    places.iter().zip(&region.storage).enumerate().map(place).collect()
}

/// Runs the one of `branches` that the element of `index` picks, or the last.
pub fn switch<T>(b: &mut Builder, index: Place, branches: &[T], run: &dyn Fn(&mut Builder, &T)) {
    fn from<T>(b: &mut Builder, index: Reg, number: usize, branches: &[T], run: &dyn Fn(&mut Builder, &T)) {
        if number + 1 == branches.len() {
            return run(b, &branches[number]);
        }
        let is_taken = b.map_int(ScalarOp::Compare(Comparison::Eq), index, number as i64);
        b.branch(is_taken, |b| run(b, &branches[number]), |b| from(b, index, number + 1, branches, run));
    }
    let index = index.load(b, &0.into(), &Guard::default(), 1);
    from(b, index, 0, branches, run);
}
