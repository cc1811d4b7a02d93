//! The compiler's thread pool.

use std::sync::OnceLock;

use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

/// Lowering recurses over a kernel's nodes. The memory is only reserved, not touched.
pub const STACK_BYTES: usize = 256 << 20;

/// Runs `work` where the stack is large, whatever the host program's is.
pub fn on_workers<T: Send>(work: impl FnOnce() -> Result<T, Diagnostics> + Send) -> Result<T, Diagnostics> {
    static POOL: OnceLock<Result<rayon::ThreadPool, String>> = OnceLock::new();
    let builder = || {
        rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|number| format!("xlac-compile-{number}"))
    };
    let span = tracing::Span::current();
    match POOL.get_or_init(|| builder().build().map_err(|error| error.to_string())) {
        Ok(pool) => pool.install(|| span.in_scope(work)),
        Err(error) => Err(Diagnostic::new(format!("cannot start the compiler's threads: {error}")).into()),
    }
}
