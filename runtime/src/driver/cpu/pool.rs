//! The threads that share a kernel's blocks.
//!
//! The caller works too. Each thread starts on the same part of the blocks in every launch, so that the data is still
//! in its cache, and then takes chunks from the others' parts. Nobody waits for a thread that is slow to wake.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;
use std::time::Duration;

use super::machine;
use super::memory::Scratch;
use super::placement::Placement;
use crate::fork;
use crate::queue::{spawn, spin_until};

/// The least work that pays for one more thread.
const NS_PER_THREAD: u64 = 2_500;
/// The least work that pays for claiming a chunk.
const NS_PER_CHUNK: u64 = 1_500;
const MAX_CHUNKS_PER_THREAD: u64 = 32;
/// Long enough to bridge the serial kernels between two parallel ones.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// How one launch is shared out.
#[derive(Clone, Copy)]
pub struct Split {
    pub blocks: u64,
    pub threads: u64,
    chunk: u64,
}

impl Split {
    pub fn new(blocks: u64, estimated_ns: u64) -> Self {
        let threads = (estimated_ns / NS_PER_THREAD).min(blocks).clamp(1, pool().workers.len() as u64);
        let chunks_per_thread = (estimated_ns / threads / NS_PER_CHUNK).clamp(1, MAX_CHUNKS_PER_THREAD);
        Self { blocks, threads, chunk: (blocks / (threads * chunks_per_thread)).max(1) }
    }

    fn start_of_part(&self, part: u64) -> u64 {
        (self.blocks as u128 * part as u128 / self.threads as u128) as u64
    }
}

type Body<'a> = &'a (dyn Fn(Range<u64>, *mut u8) + Sync);

#[derive(Clone, Copy)]
struct Job<'a> {
    body: Body<'a>,
    split: Split,
    scratch_bytes: usize,
}

/// The pool's state is one word: the job's number, how many threads it wants (0 once closed), and how many are in it.
const ONE_INSIDE: u64 = 1;
const ONE_WANTED: u64 = 1 << 16;
const ONE_JOB: u64 = 1 << 32;

struct Pool {
    state: AtomicU64,
    job: UnsafeCell<Option<Job<'static>>>,
    taken: AtomicBool,
    /// Worker 0 is the caller.
    workers: Box<[Worker]>,
}

// SAFETY: `job` is written only by the holder of `taken` while nobody is inside, and read only by those inside.
unsafe impl Sync for Pool {}

#[derive(Default)]
#[repr(align(128))]
struct Worker {
    next_block: AtomicU64,
    asleep: AtomicBool,
    thread: OnceLock<Option<Thread>>,
    placement: Placement,
}

fn pool() -> &'static Pool {
    static POOL: OnceLock<Pool> = OnceLock::new();
    POOL.get_or_init(|| {
        let workers = (0..machine::threads().min(ONE_WANTED as usize - 1)).map(|_| Worker::default()).collect();
        Pool { state: 0.into(), job: None.into(), taken: false.into(), workers }
    })
}

/// A forked child has none of the pool's.
pub fn threads() -> usize {
    if fork::is_child() { 1 } else { pool().workers.len() }
}

/// Calls `body` on ranges that cover the blocks once, each time with the running thread's scratch memory.
/// `scratch` is this thread's. If another launch has the pool, this thread does everything.
pub fn run(split: Split, scratch: *mut u8, scratch_bytes: usize, body: Body) {
    let pool = pool();
    if split.threads == 1 || fork::is_child() || pool.taken.swap(true, Acquire) {
        return body(0..split.blocks, scratch);
    }
    let (job, workers) = (Job { body, split, scratch_bytes }, &pool.workers[..split.threads as usize]);
    workers.iter().zip(0..).for_each(|(worker, part)| worker.next_block.store(split.start_of_part(part), Relaxed));
    // SAFETY: nobody is inside, and `_open` does not let this function end before all who enter have left.
    unsafe { *pool.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(job)) };
    let _open = OpenJob(pool, split.threads);
    pool.state.fetch_add(ONE_JOB + split.threads * ONE_WANTED, SeqCst);
    for (index, worker) in workers.iter().enumerate().skip(1) {
        let thread = worker.thread.get_or_init(|| spawn("xlac-worker", move || pool.serve(index)).ok());
        worker.placement.keep_off_this_core();
        if worker.asleep.load(SeqCst) && worker.asleep.swap(false, SeqCst) {
            thread.iter().for_each(Thread::unpark);
        }
    }
    pool.work(job, 0, scratch);
}

struct OpenJob(&'static Pool, u64);

impl Drop for OpenJob {
    fn drop(&mut self) {
        let &mut Self(pool, threads) = self;
        pool.state.fetch_sub(threads * ONE_WANTED, AcqRel);
        spin_until(Duration::MAX, || pool.state.load(Acquire).is_multiple_of(ONE_WANTED));
        pool.taken.store(false, Release);
    }
}

impl Pool {
    fn work(&self, Job { body, split, .. }: Job, worker: u64, scratch: *mut u8) {
        for part in (worker..split.threads).chain(0..worker) {
            let (next, end) = (&self.workers[part as usize].next_block, split.start_of_part(part + 1));
            while next.load(Relaxed) < end {
                let begin = next.fetch_add(split.chunk, Relaxed);
                if begin < end {
                    body(begin..end.min(begin + split.chunk), scratch);
                }
            }
        }
    }

    fn serve(&self, index: usize) {
        let (worker, mut scratch, mut last_job) = (&self.workers[index], Scratch::default(), u64::MAX);
        worker.placement.adopt_this_thread();
        loop {
            let wanted = |state: u64| state / ONE_JOB != last_job && state % ONE_JOB / ONE_WANTED > index as u64;
            if !spin_until(SPIN_TIME, || wanted(self.state.load(Relaxed))) {
                worker.asleep.store(true, SeqCst);
                if !wanted(self.state.load(SeqCst)) {
                    std::thread::park();
                }
                worker.asleep.store(false, SeqCst);
            }
            let enter = |state| wanted(state).then_some(state + ONE_INSIDE);
            let Ok(state) = self.state.fetch_update(Acquire, Relaxed, enter) else { continue };
            last_job = state / ONE_JOB;
            // SAFETY: the job stays as it is while anyone is inside.
            if let Some(job) = unsafe { *self.job.get() }
                && let Some(scratch) = scratch.at_least(job.scratch_bytes)
            {
                self.work(job, index as u64, scratch);
            }
            self.state.fetch_sub(ONE_INSIDE, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_runs_once_whoever_else_uses_the_pool() {
        let launch = |blocks: u64| {
            let counts: Vec<_> = (0..blocks).map(|_| AtomicU64::new(0)).collect();
            let body = |range: Range<u64>, _| range.for_each(|block| _ = counts[block as usize].fetch_add(1, Relaxed));
            run(Split::new(blocks, blocks * 700), std::ptr::null_mut(), 100, &body);
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| (0..400).for_each(launch)))));
    }
}
