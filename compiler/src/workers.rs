//! The compiler's thread pool.

use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

/// Lowering recurses over a kernel's nodes. The memory is only reserved, not touched.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work` where the stack is large, whatever the host program's is.
pub fn on_workers<T: Send>(work: impl FnOnce() -> Result<T, Diagnostics> + Send) -> Result<T, Diagnostics> {
    /// With the process that started it, since a forked child has none of its threads.
    static POOL: Mutex<Option<(u32, &rayon::ThreadPool)>> = Mutex::new(None);
    let start = || {
        let builder = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES);
        builder.thread_name(|number| format!("xlac-compile-{number}")).build().map(|pool| &*Box::leak(Box::new(pool)))
    };
    let (mut known, process) = (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    let pool = known.filter(|known| known.0 == process).map_or_else(start, |known| Ok(known.1));
    *known = pool.as_ref().ok().map(|&pool| (process, pool));
    drop(known);
    let span = tracing::Span::current();
    match pool {
        Ok(pool) => pool.install(|| span.in_scope(work)),
        Err(error) => Err(Diagnostic::new(format!("cannot start the compiler's threads: {error}")).into()),
    }
}

/// A parallel map for use within a query. It has threads of its own, because a rayon worker that waits steals other work,
/// which may be another compilation's, and salsa does not allow that.
pub fn map_within_query<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let (queue, span) = (Mutex::new(items.iter().enumerate()), tracing::Span::current());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || span.in_scope(|| Vec::from_iter(std::iter::from_fn(next).map(|(place, item)| (place, work(item)))));
    let mut results = thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..items.len().min(rayon::current_num_threads())).filter_map(start).collect();
        let mut results = drain();
        results.extend(
            helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_else(|why| panic::resume_unwind(why))),
        );
        results
    });
    results.sort_unstable_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}
