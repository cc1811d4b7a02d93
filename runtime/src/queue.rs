//! Jobs that run one at a time, on a thread of their own or, when it is idle, on the caller's.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::error::error;
use crate::{Event, Result, fork};

/// Kernels keep their small arrays on the stack.
const STACK_BYTES: usize = 16 << 20;

thread_local!(static IS_RUNTIME_THREAD: Cell<bool> = const { Cell::new(false) });

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    let body = || {
        IS_RUNTIME_THREAD.set(true);
        body();
    };
    Ok(builder.spawn(body)?.thread().clone())
}

pub fn is_runtime_thread() -> bool {
    IS_RUNTIME_THREAD.get()
}

/// Polls for at most `limit`, which spares a short wait the tens of microseconds that waking a thread takes.
/// It yields between bursts, so that the thread being waited for can have this core.
pub fn spin_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        std::thread::yield_now();
    }
}

pub struct Queue(Arc<Shared>);

struct Shared {
    name: &'static str,
    /// How long the thread looks for another job before it sleeps.
    spin_time: Duration,
    state: Mutex<State>,
    /// A hint for the spinning thread, which does not take the lock.
    has_jobs: AtomicBool,
    /// A forked child has neither the thread nor, perhaps, the lock. It leaves them, and uses a successor.
    generation: u32,
    successor: OnceLock<Queue>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    busy: bool,
    thread: Option<Thread>,
    closed: bool,
}

impl Queue {
    pub fn new(name: &'static str, spin_time: Duration) -> Self {
        let (state, has_jobs, generation) = (Mutex::default(), false.into(), fork::generation());
        Self(Arc::new(Shared { name, spin_time, state, has_jobs, generation, successor: OnceLock::new() }))
    }

    fn shared(&self) -> &Arc<Shared> {
        if self.0.generation == fork::generation() {
            return &self.0;
        }
        self.0.successor.get_or_init(|| Self::new(self.0.name, self.0.spin_time)).shared()
    }

    /// Whether a job is running or waiting.
    pub fn is_busy(&self) -> bool {
        self.shared().state.lock().is_busy()
    }

    pub fn push(&self, job: impl FnOnce() + Send + 'static) {
        let shared = self.shared();
        let mut state = shared.state.lock();
        state.jobs.push_back(Box::new(job));
        shared.has_jobs.store(true, Ordering::Relaxed);
        if state.thread.is_none() {
            let served = shared.clone();
            state.thread = spawn(shared.name, move || served.serve()).ok();
        }
        // With no thread to be had, the work is done late rather than never.
        while state.thread.is_none() && shared.run_next(&mut state) {}
        wake(state);
    }

    /// Pushes the job, and gives the event of its outcome.
    pub fn push_watched(&self, job: impl FnOnce() -> Result<()> + Send + 'static) -> Event {
        let done = Event::pending();
        let completed = done.clone();
        self.push(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
            completed.complete(outcome.unwrap_or_else(|_| Err(error!(Internal, "a job panicked"))));
        });
        done
    }

    /// Runs the job on this thread if no other is running or waiting.
    pub fn run_or_push(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.shared().state.lock();
        if state.is_busy() {
            drop(state);
            return self.push(job);
        }
        run_alone(&mut state, job);
        if !state.jobs.is_empty() {
            wake(state);
        }
    }
}

impl State {
    fn is_busy(&self) -> bool {
        self.busy || !self.jobs.is_empty()
    }
}

/// Threads sleep by parking. A condition variable would leave them in a table that a forked child goes on using.
fn wake(state: MutexGuard<State>) {
    let thread = state.thread.clone();
    drop(state);
    thread.iter().for_each(Thread::unpark);
}

fn run_alone(state: &mut MutexGuard<State>, job: impl FnOnce()) {
    state.busy = true;
    // A callback that panics has been reported by the panic hook, and must not stop later jobs.
    MutexGuard::unlocked(state, || drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(job))));
    state.busy = false;
}

impl Shared {
    fn run_next(&self, state: &mut MutexGuard<State>) -> bool {
        let job = if state.busy { None } else { state.jobs.pop_front() };
        self.has_jobs.store(!state.jobs.is_empty(), Ordering::Relaxed);
        job.map(|job| run_alone(state, job)).is_some()
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            while self.run_next(&mut state) {}
            if state.closed && state.jobs.is_empty() {
                return;
            }
            MutexGuard::unlocked(&mut state, || spin_until(self.spin_time, || self.has_jobs.load(Ordering::Relaxed)));
            while state.busy || (state.jobs.is_empty() && !state.closed) {
                MutexGuard::unlocked(&mut state, std::thread::park);
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.shared().state.lock();
        state.closed = true;
        wake(state);
    }
}
