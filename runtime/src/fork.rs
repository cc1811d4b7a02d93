//! What a `fork` leaves of the runtime: its memory, but none of its threads.
//!
//! On the CPU a child goes on computing: queues start new threads, and kernels run on one. Work that was unfinished
//! at the fork fails. Accelerators' drivers do not survive a fork, so any use of one fails.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::Error;
use crate::error::error;

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Starts counting forks. It is called before any thread is started.
pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only changes an atomic.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// How many forks lie between this process and the one that made the first client.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

pub fn is_child() -> bool {
    generation() > 0
}

/// The error for something that stayed with the parent.
pub fn lost(what: &str) -> Error {
    error!(
        FailedPrecondition,
        "this process was forked, and cannot use {what}; start it with multiprocessing's `spawn` or `forkserver` method"
    )
}
