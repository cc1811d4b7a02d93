//! Completion of asynchronous work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::ensure;
use crate::queue::spin_until;
use crate::{Error, Result, fork};

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

static IS_INTERRUPTED: OnceLock<Box<dyn Fn() -> bool + Send + Sync>> = OnceLock::new();

/// Completes once, with success or an error.
#[derive(Clone)]
pub struct Event(Option<Arc<State>>);

struct State {
    result: OnceLock<Result<()>>,
    callbacks: Mutex<Vec<Callback>>,
    /// In a forked child, nobody will complete the parent's events.
    generation: u32,
}

impl Event {
    pub fn ready() -> Self {
        Self(None)
    }

    pub fn failed(error: Error) -> Self {
        Self::new(Err(error).into())
    }

    /// An event for the caller to [`complete`](Self::complete).
    pub fn pending() -> Self {
        Self::new(OnceLock::new())
    }

    fn new(result: OnceLock<Result<()>>) -> Self {
        Self(Some(Arc::new(State { result, callbacks: Mutex::default(), generation: fork::generation() })))
    }

    /// Completes when all of `events` have, with the first error among them.
    pub fn all<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut open: Vec<_> = events.into_iter().filter(|event| !event.succeeded()).collect();
        open.dedup_by(|a, b| a.0.as_ref().map(Arc::as_ptr) == b.0.as_ref().map(Arc::as_ptr));
        if open.len() <= 1 {
            return open.pop().map_or_else(Self::ready, Self::clone);
        }
        let all = Self::pending();
        let shared = Arc::new((AtomicUsize::new(open.len()), OnceLock::new()));
        for event in open {
            let (all, shared) = (all.clone(), shared.clone());
            event.on_ready(move |result| {
                let (remaining, first_error) = &*shared;
                if let Err(error) = result {
                    first_error.get_or_init(|| error);
                }
                if remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
                    all.complete(first_error.get().cloned().map_or(Ok(()), Err));
                }
            });
        }
        all
    }

    /// Wakes the waiters and runs the callbacks. Only the first completion counts.
    pub fn complete(&self, result: Result<()>) {
        let Some(state) = &self.0 else { return };
        if state.result.set(result.clone()).is_ok() {
            let callbacks = std::mem::take(&mut *state.callbacks.lock());
            callbacks.into_iter().for_each(|callback| callback(result.clone()));
        }
    }

    pub fn is_ready(&self) -> bool {
        self.result().is_some()
    }

    pub fn wait(&self) -> Result<()> {
        self.wait_unless(|| false);
        self.result().expect("the event has completed").clone()
    }

    /// Like [`wait`](Self::wait), but it fails early if the user [interrupts](Self::interrupt_when) it.
    pub fn wait_interruptibly(&self) -> Result<()> {
        ensure!(self.wait_unless(Self::is_interrupted), Cancelled, "the wait was interrupted");
        self.wait()
    }

    /// Tells the runtime how to learn of a Ctrl-C that the host program has caught. Waiting threads call the function.
    #[doc(hidden)]
    pub fn interrupt_when(is_interrupted: impl Fn() -> bool + Send + Sync + 'static) {
        IS_INTERRUPTED.get_or_init(|| Box::new(is_interrupted));
    }

    pub(super) fn is_interrupted() -> bool {
        IS_INTERRUPTED.get().is_some_and(|is_interrupted| is_interrupted())
    }

    /// Says whether the event completed. While it has not, `give_up` is asked ten times a second.
    pub(super) fn wait_unless(&self, give_up: impl Fn() -> bool) -> bool {
        const INTERVAL: Duration = Duration::from_millis(100);
        if spin_until(Duration::from_micros(20), || self.is_ready()) {
            return true;
        }
        let waiter = std::thread::current();
        self.on_ready(move |_| waiter.unpark());
        while !self.is_ready() {
            std::thread::park_timeout(INTERVAL);
            if !self.is_ready() && give_up() {
                return false;
            }
        }
        true
    }

    /// Calls `callback` now if the event is ready, else on the thread that completes it. It must not block.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(state) = self.0.as_ref().filter(|_| !self.is_ready()) {
            let mut callbacks = state.callbacks.lock();
            if !self.is_ready() {
                return callbacks.push(Box::new(callback));
            }
        }
        callback(self.wait());
    }

    /// Completes `other` as this event completes.
    pub(crate) fn forward_to(&self, other: Event) {
        self.on_ready(move |result| other.complete(result));
    }

    fn succeeded(&self) -> bool {
        matches!(self.result(), Some(Ok(())))
    }

    fn result(&self) -> Option<&Result<()>> {
        static ORPHANED: LazyLock<Result<()>> =
            LazyLock::new(|| Err(fork::lost("the results that its parent was still computing")));
        let Some(state) = &self.0 else { return Some(&Ok(())) };
        state.result.get().or_else(|| (state.generation != fork::generation()).then(|| &*ORPHANED))
    }
}

impl From<Result<()>> for Event {
    fn from(result: Result<()>) -> Self {
        result.map_or_else(Self::failed, |()| Self::ready())
    }
}
