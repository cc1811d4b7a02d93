//! Places a routine's temporary slots in one arena for each memory, reusing the memory of dead ones.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Command, Home, Routine, overlap, walk};

/// Enough for any vector access, cache line or library.
const ALIGNMENT: i64 = 256;

#[derive(Clone, Debug, Default)]
pub struct Arena {
    pub bytes: i64,
    pub host_bytes: i64,
    /// For each slot; the offsets of those that are not temporary mean nothing.
    pub offsets: Vec<i64>,
    pub sizes: Vec<i64>,
    /// For each slot that is used, the numbers of its first and last command in [`walk`]'s order.
    pub lifetimes: Vec<Option<(usize, usize)>>,
}

pub fn allocate<'a>(routine: &'a Routine, mut workspace_bytes: impl FnMut(&'a Command) -> i64) -> Arena {
    let mut sizes: Vec<_> = routine.slots.iter().map(|slot| slot.bytes()).collect();
    for command in walk(&routine.commands) {
        sizes[command.workspace.index()] = workspace_bytes(command);
    }
    pack(routine, sizes, ALIGNMENT)
}

/// Places the temporary slots, given the bytes that each takes.
pub(super) fn pack(routine: &Routine, sizes: Vec<i64>, alignment: i64) -> Arena {
    let mut lifetimes = vec![None; sizes.len()];
    measure(&routine.commands, &mut 0, &mut lifetimes, &mut vec![usize::MAX; sizes.len()]);

    // At each command the large slots are placed first, and nothing is freed until all are.
    let mut events = Vec::new();
    for (slot, lifetime) in lifetimes.iter().enumerate() {
        if let (Some((first, last)), Home::Temp | Home::HostTemp, 1..) =
            (lifetime, &routine.slots[slot].home, sizes[slot])
        {
            events.extend([(*first, false, -sizes[slot], slot), (*last, true, 0, slot)]);
        }
    }
    events.sort_unstable();
    let (mut device, mut host, mut offsets) = (Heap::default(), Heap::default(), vec![0; sizes.len()]);
    for (_, ends, _, slot) in events {
        let size = (sizes[slot] + alignment - 1) / alignment * alignment;
        let heap = if routine.slots[slot].home == Home::Temp { &mut device } else { &mut host };
        if ends { heap.free(offsets[slot], size) } else { offsets[slot] = heap.take(size) }
    }
    Arena { bytes: device.end, host_bytes: host.end, offsets, sizes, lifetimes }
}

/// Extends lifetimes over `commands`, and gives the slots that they touch.
///
/// `loop_starts` has, for each slot, the start of the earliest finished loop that touched it.
fn measure(
    commands: &[Command],
    clock: &mut usize,
    lifetimes: &mut [Option<(usize, usize)>],
    loop_starts: &mut [usize],
) -> Vec<usize> {
    let mut touched = Vec::new();
    for (place, command) in commands.iter().enumerate() {
        let start = *clock;
        *clock += 1;
        let mut own: Vec<_> =
            command.action.slots().iter().chain([&command.workspace]).map(|slot| slot.index()).collect();
        own.extend(overlap::still_read(&commands[..place]).iter().map(|slot| slot.index()));
        own.extend(overlap::neighbours_workspace(&commands[..=place]).map(|slot| slot.index()));
        own.iter().for_each(|&slot| lifetimes[slot] = lifetimes[slot].or(Some((start, start))));
        let nested: Vec<_> =
            command.action.bodies().into_iter().flat_map(|body| measure(body, clock, lifetimes, loop_starts)).collect();
        // What a loop takes from outside is needed again in each iteration.
        let is_loop = matches!(command.action, Action::Loop { .. });
        own.extend(nested.iter().filter(|&&slot| is_loop && lifetimes[slot].is_some_and(|(first, _)| first <= start)));
        // And what is used after a loop may have been written in any iteration, as a stacked output is.
        for &slot in &own {
            lifetimes[slot] = lifetimes[slot].map(|(first, _)| (first.min(loop_starts[slot]), *clock - 1));
        }
        nested.iter().filter(|_| is_loop).for_each(|&slot| loop_starts[slot] = loop_starts[slot].min(start));
        touched.extend(own.into_iter().chain(nested));
    }
    touched.sort_unstable();
    touched.dedup();
    touched
}

/// A best-fit allocator whose arena grows at its end.
#[derive(Default)]
struct Heap {
    end: i64,
    by_offset: BTreeMap<i64, i64>,
    by_size: BTreeSet<(i64, i64)>,
}

impl Heap {
    fn take(&mut self, size: i64) -> i64 {
        let last = self
            .by_offset
            .last_key_value()
            .filter(|&(offset, size)| offset + size == self.end)
            .map(|(&offset, &size)| (size, offset));
        let (found, offset) = self.by_size.range((size, 0)..).next().copied().or(last).unwrap_or((0, self.end));
        self.remove(offset, found);
        if found > size {
            self.free(offset + size, found - size);
        }
        self.end = self.end.max(offset + size);
        offset
    }

    fn free(&mut self, mut offset: i64, mut size: i64) {
        if let Some(&after) = self.by_offset.get(&(offset + size)) {
            self.remove(offset + size, after);
            size += after;
        }
        if let Some((&start, &before)) =
            self.by_offset.range(..offset).next_back().filter(|&(start, size)| start + size == offset)
        {
            self.remove(start, before);
            (offset, size) = (start, size + before);
        }
        self.by_offset.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    fn remove(&mut self, offset: i64, size: i64) {
        self.by_offset.remove(&offset);
        self.by_size.remove(&(size, offset));
    }
}
