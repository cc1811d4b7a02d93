//! Bounds the calls that a device has accepted but not finished, and with them the host batches that they hold.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Event;

/// Far more than it takes to keep a device busy.
const MAX_CALLS: usize = 256;
const MAX_BYTES: u64 = 64 << 20;
/// However large the batches are, one call may wait while another runs.
const MIN_CALLS: usize = 2;

#[derive(Default)]
pub(super) struct Backlog {
    /// Bytes that came from the host since the last call. They count towards the next.
    uploaded: AtomicU64,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// Oldest first, each with its uploaded bytes.
    unfinished: VecDeque<(Event, u64)>,
    bytes: u64,
}

impl Backlog {
    pub fn note_upload(&self, bytes: u64) {
        self.uploaded.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn add(&self, done: &Event) {
        let bytes = self.uploaded.swap(0, Ordering::Relaxed);
        if !done.is_ready() {
            let calls = &mut *self.calls.lock();
            calls.unfinished.push_back((done.clone(), bytes));
            calls.bytes += bytes;
        }
    }

    /// The oldest call, if there are too many to accept another.
    pub fn excess(&self) -> Option<Event> {
        let calls = &mut *self.calls.lock();
        while let Some((_, bytes)) = calls.unfinished.pop_front_if(|(done, _)| done.is_ready()) {
            calls.bytes -= bytes;
        }
        let count = calls.unfinished.len();
        let is_full = count >= MAX_CALLS || (count > MIN_CALLS && calls.bytes > MAX_BYTES);
        is_full.then(|| calls.unfinished[0].0.clone())
    }
}
