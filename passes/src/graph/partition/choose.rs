//! Decides which axes cut an operation's factors, when its tensors disagree.

use xlac_ir::graph::{MeshAxis, Sharding};

use super::rule::{Cuts, Rule};

/// The ways to cut the operation that are worth comparing, given how its tensors are or should be sharded. In each,
/// one tensor has its way, and the others get what is left.
///
/// None leaves an axis idle that a tensor offers. A gather might now and then move fewer bytes, but it would repeat
/// the work on every device, and undo what the program asked for.
pub fn candidates(rule: &Rule, shardings: &[&Sharding]) -> Vec<Cuts> {
    let mut candidates = Vec::new();
    // Results come first, and so win a tie.
    let tensors = || (0..shardings.len()).rev();
    for leader in tensors().filter(|&tensor| shardings[tensor].axes().next().is_some()) {
        let cuts = deal_in_turn(rule, [leader].into_iter().chain(tensors()).map(|tensor| (tensor, shardings[tensor])));
        if !candidates.contains(&cuts) {
            candidates.push(cuts);
        }
    }
    candidates
}

/// The cuts that the tensors from `first` on ask for by themselves.
pub fn as_asked(rule: &Rule, first: usize, shardings: &[&Sharding]) -> Cuts {
    deal_in_turn(rule, (first..).zip(shardings.iter().copied()))
}

fn deal_in_turn<'a>(rule: &Rule, tensors: impl Iterator<Item = (usize, &'a Sharding)>) -> Cuts {
    let mut cuts = vec![Vec::new(); rule.factors.len()];
    for (tensor, sharding) in tensors {
        for (factor, axes) in sharding.0.iter().enumerate().flat_map(|(dim, axes)| rule.distribute(tensor, dim, axes)) {
            offer(&mut cuts, factor, axes);
        }
    }
    rule.settle(&mut cuts);
    cuts
}

/// Cuts a factor further, if `axes` go on from those that it has, and for as long as they are not in use.
fn offer(cuts: &mut Cuts, factor: usize, axes: &[MeshAxis]) {
    for &axis in axes.strip_prefix(&cuts[factor][..]).unwrap_or_default() {
        if !cuts.iter().flatten().all(|used| used.is_independent_of(axis)) {
            return;
        }
        cuts[factor].push(axis);
    }
}
