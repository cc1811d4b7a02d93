//! A caching allocator, which takes memory from the driver as it is needed.
//!
//! Freed blocks are kept by size class, and the lowest address is handed out first. A loop of calls therefore cycles
//! through a few sets of addresses, whatever order its buffers are dropped in, and recorded graphs stay valid.
//!
//! Host memory is shared with the rest of the machine, so a large cache of it is kept only while a loop is using it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::driver::Driver;
use crate::error::error;
use crate::format::{ALIGNMENT, Platform, Shape};
use crate::queue::Queue;
use crate::{Error, MemoryKind, Result, fork};

/// Before taking more from the driver, the cache shrinks until all reserved memory is within this of 1.5 times the peak.
const SLACK_BYTES: u64 = 64 << 20;
/// So much freed host memory is always kept.
const HOST_CACHE_BYTES: u64 = 64 << 20;
/// More is kept only for a class that was wanted again within this time of being given back, until it idles as long.
const HOST_CACHE_TIME: Duration = Duration::from_secs(2);
const MAX_LISTED: usize = 8;

/// In bytes. `in_use` and `peak` count what was asked for; `reserved` adds rounding and the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    pub in_use: u64,
    pub peak: u64,
    pub reserved: u64,
    pub peak_reserved: u64,
    /// How many there have been.
    pub allocations: u64,
    pub largest_allocation: u64,
    pub limit: u64,
}

/// Counts the jobs given to a device's compute stream, and those that it has finished.
#[derive(Default)]
pub struct StreamClock {
    pub submitted: AtomicU64,
    pub finished: AtomicU64,
}

/// Who first writes a new block. Blocks are freed while the compute stream may still be using them.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    /// Later work on that stream, which may have any block.
    ComputeStream,
    /// The host or a copy stream, which needs a block that the compute stream is done with.
    Other,
}

/// What a block holds, for the out-of-memory message.
#[derive(Clone)]
pub enum Contents {
    Array(Arc<Shape>),
    Other(&'static str),
}

pub struct Allocator {
    driver: Arc<dyn Driver>,
    kind: MemoryKind,
    clock: Arc<StreamClock>,
    state: Mutex<State>,
    /// For host memory, the thread that gives back what has gone idle.
    trimmer: Option<Queue>,
}

#[derive(Default)]
struct State {
    usage: MemoryUsage,
    classes: BTreeMap<u64, Class>,
    live: Vec<Option<(u64, Contents)>>,
    vacant: Vec<usize>,
    /// The bytes of all free blocks.
    cached: u64,
    /// The process in which the trimmer is at work, by its fork generation.
    trimming: Option<u32>,
}

#[derive(Default)]
struct Class {
    /// Addresses, with the last job that may have used each.
    free: BTreeMap<usize, u64>,
    last_wanted: u64,
    given_back: Option<Instant>,
    is_reused: bool,
}

/// Eight classes for each doubling, and steps of 2 MiB from 16 MiB up.
fn class_size(size: u64) -> u64 {
    size.next_multiple_of(((1 << size.ilog2()) / 8).clamp(ALIGNMENT, 2 << 20))
}

impl Allocator {
    pub fn new(driver: Arc<dyn Driver>, kind: MemoryKind, clock: Arc<StreamClock>, limit: u64) -> Arc<Self> {
        let state = State { usage: MemoryUsage { limit, ..MemoryUsage::default() }, ..State::default() };
        let is_host = kind == MemoryKind::PinnedHost || driver.description().target.platform() == Platform::Cpu;
        let trimmer = is_host.then(|| Queue::new("xlac-trim", Duration::ZERO));
        Arc::new(Self { driver, kind, clock, state: Mutex::new(state), trimmer })
    }

    /// In a forked child, the lock may be held by a thread that is gone.
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        if !fork::is_child() {
            return Ok(self.state.lock());
        }
        self.state.try_lock_for(Duration::from_secs(5)).ok_or_else(|| fork::lost("a device that was busy at the time"))
    }

    pub fn usage(&self) -> MemoryUsage {
        self.lock().map(|state| state.usage).unwrap_or_default()
    }

    pub fn reset_peak(&self) {
        let usage = &mut self.state.lock().usage;
        (usage.peak, usage.peak_reserved) = (usage.in_use, usage.reserved);
    }

    pub fn allocate(self: &Arc<Self>, size: u64, writer: Writer, contents: Contents) -> Result<Memory> {
        if size == 0 {
            return Ok(Memory::empty());
        }
        let state = &mut *self.lock()?;
        if size > state.usage.limit.saturating_sub(state.usage.in_use) {
            return Err(self.out_of_memory(state, size));
        }
        let capacity = class_size(size);
        let class = state.classes.entry(capacity).or_default();
        class.last_wanted = state.usage.allocations;
        let finished = if writer == Writer::Other { self.clock.finished.load(Ordering::Acquire) } else { u64::MAX };
        let address = match class.free.iter().find(|&(_, &job)| job <= finished) {
            Some((&address, _)) => {
                class.free.remove(&address);
                state.cached -= capacity;
                address
            }
            None => {
                class.is_reused |= class.given_back.is_some_and(|time| time.elapsed() < HOST_CACHE_TIME);
                self.reserve(state, capacity)?.ok_or_else(|| self.out_of_memory(state, size))?
            }
        };
        let usage = &mut state.usage;
        usage.in_use += size;
        usage.peak = usage.peak.max(usage.in_use);
        usage.allocations += 1;
        usage.largest_allocation = usage.largest_allocation.max(size);
        let slot = state.vacant.pop().unwrap_or_else(|| {
            state.live.push(None);
            state.live.len() - 1
        });
        state.live[slot] = Some((size, contents));
        Ok(Memory { address, size, owner: Owner::Allocator(self.clone(), slot) })
    }

    fn reserve(&self, state: &mut State, capacity: u64) -> Result<Option<usize>> {
        let peak = state.usage.peak.max(state.usage.in_use + capacity);
        let goal = (peak + peak / 2 + SLACK_BYTES).min(state.usage.limit).saturating_sub(capacity);
        self.shrink(state, goal, self.clock.finished.load(Ordering::Acquire));
        let mut address = self.driver.allocate(self.kind, capacity)?;
        if address.is_none() {
            // A job frees its blocks only after enqueueing its work, so this leaves every cached block idle.
            self.driver.synchronize()?;
            self.shrink(state, 0, u64::MAX);
            address = self.driver.allocate(self.kind, capacity)?;
        }
        state.usage.reserved += address.map_or(0, |_| capacity);
        state.usage.peak_reserved = state.usage.peak_reserved.max(state.usage.reserved);
        Ok(address)
    }

    /// Gives idle cached blocks back, those of the least recently wanted classes first.
    fn shrink(&self, state: &mut State, goal: u64, finished: u64) {
        if state.usage.reserved <= goal {
            return;
        }
        let mut classes: Vec<_> = state.classes.iter_mut().collect();
        classes.sort_by_key(|(_, class)| class.last_wanted);
        for (&capacity, class) in classes {
            class.free.retain(|&address, &mut job| {
                let keep = state.usage.reserved <= goal || job > finished;
                if !keep {
                    state.usage.reserved -= capacity;
                    state.cached -= capacity;
                    // SAFETY: the block came from this driver with this size, and no buffer or running job has it.
                    unsafe { self.driver.release(self.kind, address, capacity) };
                }
                keep
            });
        }
    }

    fn out_of_memory(&self, state: &State, size: u64) -> Error {
        let MemoryUsage { in_use, limit, .. } = state.usage;
        let [size, in_use, limit] = [size, in_use, limit].map(readable_bytes);
        let device = &self.driver.description().name;
        let mut error =
            error!(ResourceExhausted, "out of memory on {device}: {size} wanted, with {in_use} of {limit} in use");
        let mut live: Vec<_> = state.live.iter().flatten().collect();
        live.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
        if !live.is_empty() {
            error.message += "\nthe largest live buffers:";
        }
        for (size, contents) in live.into_iter().take(MAX_LISTED) {
            let contents: &dyn std::fmt::Display = match contents {
                Contents::Array(shape) => shape,
                Contents::Other(what) => what,
            };
            _ = write!(error.message, "\n  {:>10}  {contents}", readable_bytes(*size));
        }
        error
    }

    fn free(self: &Arc<Self>, address: usize, size: u64, slot: usize) {
        let Ok(state) = &mut self.lock() else { return };
        state.usage.in_use -= size;
        state.live[slot] = None;
        state.vacant.push(slot);
        let (capacity, job) = (class_size(size), self.clock.submitted.load(Ordering::Acquire));
        state.classes.entry(capacity).or_default().free.insert(address, job);
        state.cached += capacity;

        let Some(trimmer) = self.trimmer.as_ref().filter(|_| state.cached > HOST_CACHE_BYTES) else { return };
        if !state.classes[&capacity].is_reused {
            self.give_back(state, capacity);
        }
        if state.cached > HOST_CACHE_BYTES && state.trimming.replace(fork::generation()) != Some(fork::generation()) {
            let (allocator, mut seen) = (Arc::downgrade(self), state.usage.allocations);
            MutexGuard::unlocked(state, || {
                trimmer.push(move || {
                    std::thread::sleep(HOST_CACHE_TIME);
                    while allocator.upgrade().is_some_and(|allocator| allocator.trim(&mut seen)) {
                        std::thread::sleep(HOST_CACHE_TIME);
                    }
                })
            });
        }
    }

    /// Releases the idle blocks of one class.
    fn give_back(&self, state: &mut State, capacity: u64) {
        let (class, finished) =
            (state.classes.entry(capacity).or_default(), self.clock.finished.load(Ordering::Acquire));
        (class.given_back, class.is_reused) = (Some(Instant::now()), false);
        for (address, _) in class.free.extract_if(.., |_, &mut job| job <= finished) {
            state.usage.reserved -= capacity;
            state.cached -= capacity;
            // SAFETY: the block came from this driver with this size, and no buffer or running job has it.
            unsafe { self.driver.release(self.kind, address, capacity) };
        }
    }

    /// Gives back the classes that have not been wanted since `seen` allocations, and says whether to look again.
    fn trim(&self, seen: &mut u64) -> bool {
        let Ok(state) = &mut self.lock() else { return false };
        let idle = state.classes.iter().filter(|(_, class)| class.last_wanted < *seen && !class.free.is_empty());
        for capacity in Vec::from_iter(idle.map(|(&capacity, _)| capacity)) {
            self.give_back(state, capacity);
        }
        *seen = state.usage.allocations;
        state.trimming = (state.cached > HOST_CACHE_BYTES).then(fork::generation);
        state.trimming.is_some()
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        _ = self.driver.synchronize();
        _ = self.lock().map(|mut state| self.shrink(&mut state, 0, u64::MAX));
    }
}

pub fn readable_bytes(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        unit => format!("{:.1} {}iB", bytes as f64 / (1u64 << (10 * unit)) as f64, b" KMGTPE"[unit as usize] as char),
    }
}

/// A block of device or host memory, which goes back to its owner when dropped.
pub struct Memory {
    pub address: usize,
    pub size: u64,
    owner: Owner,
}

enum Owner {
    Nobody,
    Allocator(Arc<Allocator>, usize),
    Foreign(Mutex<Option<Box<dyn FnOnce() + Send>>>),
}

impl Memory {
    pub fn empty() -> Self {
        Self { address: ALIGNMENT as usize, size: 0, owner: Owner::Nobody }
    }

    pub fn foreign(address: usize, size: u64, on_release: Box<dyn FnOnce() + Send>) -> Self {
        Self { address, size, owner: Owner::Foreign(Mutex::new(Some(on_release))) }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign(_))
    }

    pub fn belongs_to(&self, allocator: &Arc<Allocator>) -> bool {
        matches!(&self.owner, Owner::Allocator(owner, _) if Arc::ptr_eq(owner, allocator))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match &mut self.owner {
            Owner::Nobody => {}
            Owner::Allocator(allocator, slot) => allocator.free(self.address, self.size, *slot),
            Owner::Foreign(on_release) => on_release.get_mut().take().map_or((), |on_release| on_release()),
        }
    }
}
