//! The compiler's thread pool.

use std::sync::{Mutex, PoisonError};

use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

/// Lowering recurses over a kernel's nodes. The memory is only reserved, not touched.
pub const STACK_BYTES: usize = 256 << 20;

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
