//! Finds which earlier commands a command must wait for, from the bytes that each touches.
//!
//! Commands are split into a few chains. All that a command depends on is then one position in each chain (a vector
//! clock), so a dependency that others imply is dropped in constant time.

use std::collections::BTreeMap;

use smallvec::SmallVec;

const CHAINS: usize = 4;

/// For each chain, the latest command that is followed. Commands count from 1, and 0 is none.
#[derive(Clone, Copy, Default)]
struct Clock([usize; CHAINS]);

impl Clock {
    fn join(&mut self, other: Self) {
        self.0 = std::array::from_fn(|chain| self.0[chain].max(other.0[chain]));
    }
}

/// What a later reader, and a later writer, of some bytes must follow.
#[derive(Clone, Copy, Default)]
struct History {
    written: Clock,
    touched: Clock,
}

/// Commands by their position, from 0.
pub type Commands = SmallVec<[usize; CHAINS]>;

#[derive(Default)]
pub struct Order {
    /// Each command's clock, which includes itself.
    clocks: Vec<Clock>,
    tails: Clock,
    /// Of the last command that ran alone.
    floor: Clock,
    /// Each entry holds from its address up to the next.
    memory: BTreeMap<usize, History>,
}

impl Order {
    /// Adds a command that touches these (address, size, written) ranges. Returns those that it directly follows.
    pub fn add(&mut self, ranges: impl Iterator<Item = (usize, u64, bool)>) -> Commands {
        let ranges: SmallVec<[_; 8]> =
            ranges.map(|(start, size, written)| (start..start + size as usize, written)).collect();
        let mut follows = self.floor;
        for (range, written) in &ranges {
            self.split(range.start);
            self.split(range.end);
            let histories = self.memory.range(range.clone()).map(|(_, history)| history);
            histories.for_each(|history| follows.join(if *written { history.touched } else { history.written }));
        }
        let (direct, clock) = self.place(follows);
        for (range, written) in ranges {
            if written && !range.is_empty() {
                self.memory.extract_if(range.start + 1..range.end, |_, _| true).for_each(drop);
                self.memory.insert(range.start, History { written: clock, touched: clock });
            } else {
                self.memory.range_mut(range).for_each(|(_, history)| history.touched.join(clock));
            }
        }
        direct
    }

    /// Adds a command that follows all earlier ones, and that all later ones follow.
    pub fn add_alone(&mut self) -> Commands {
        let direct;
        (direct, self.floor) = self.place(self.tails);
        self.memory.clear();
        direct
    }

    /// The commands that no other follows.
    pub fn last(&self) -> Commands {
        self.direct(self.tails)
    }

    fn split(&mut self, address: usize) {
        let history = self.memory.range(..=address).next_back().map(|(_, &history)| history);
        self.memory.insert(address, history.unwrap_or_default());
    }

    /// Continues a chain whose tail is followed anyway, if there is one, and else the one that was extended longest ago.
    fn place(&mut self, mut follows: Clock) -> (Commands, Clock) {
        let tail = |&chain: &usize| self.tails.0[chain];
        let free = (0..CHAINS).rev().filter(|chain| follows.0[*chain] == tail(chain)).max_by_key(tail);
        let chain = free.or_else(|| (0..CHAINS).min_by_key(tail)).unwrap_or(0);
        if let Some(previous) = tail(&chain).checked_sub(1) {
            follows.join(self.clocks[previous]);
        }
        let direct = self.direct(follows);
        follows.0[chain] = self.clocks.len() + 1;
        self.tails.0[chain] = follows.0[chain];
        self.clocks.push(follows);
        (direct, follows)
    }

    fn direct(&self, clock: Clock) -> Commands {
        let latest = || (0..CHAINS).filter(|&chain| clock.0[chain] > 0);
        let implied = |chain: usize| {
            latest().any(|other| other != chain && self.clocks[clock.0[other] - 1].0[chain] >= clock.0[chain])
        };
        latest().filter(|&chain| !implied(chain)).map(|chain| clock.0[chain] - 1).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn independent_commands_overlap_and_implied_edges_are_dropped() {
        let mut order = Order::default();
        let mut add = |reads: &[usize], write: usize| {
            order.add(reads.iter().map(|&read| (read * 8, 8, false)).chain([(write * 8, 8, true)])).to_vec()
        };
        let edges = [add(&[0], 1), add(&[1], 2), add(&[1], 3), add(&[1, 2, 3], 4), add(&[], 0)];
        assert_eq!(edges, [vec![], vec![0], vec![0], vec![1, 2], vec![0]]);
    }

    #[test]
    fn every_conflict_is_ordered() {
        let mut seed = 1usize;
        let mut random = |bound: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % bound
        };
        let (mut order, mut earlier) = (Order::default(), Vec::<(Vec<(usize, u64, bool)>, BTreeSet<usize>)>::new());
        for _ in 0..300 {
            let alone = random(60) == 0;
            let mut ranges: Vec<_> = (0..3).map(|_| (random(400), random(24) as u64, random(3) == 0)).collect();
            if alone {
                ranges = vec![(0, 1000, true)];
            }
            let direct = if alone { order.add_alone() } else { order.add(ranges.iter().copied()) };
            let follows: BTreeSet<_> =
                direct.iter().flat_map(|&other| earlier[other].1.iter().copied().chain([other])).collect();
            for (index, (others, _)) in earlier.iter().enumerate() {
                let conflict = |&(a, a_size, a_written): &(usize, u64, bool),
                                &(b, b_size, b_written): &(usize, u64, bool)| {
                    (a_written || b_written) && a.max(b) < (a + a_size as usize).min(b + b_size as usize)
                };
                assert!(follows.contains(&index) || !ranges.iter().any(|a| others.iter().any(|b| conflict(a, b))));
            }
            earlier.push((ranges, follows));
        }
        let ended: BTreeSet<_> =
            order.last().iter().flat_map(|&last| earlier[last].1.iter().copied().chain([last])).collect();
        assert_eq!(ended.len(), earlier.len());
    }
}
