//! Named ranges for Nsight. They cost nothing unless a profiler has asked for them.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use crate::driver::functions::functions;
use crate::find_library;

functions!(Nvtx {
    nvtxRangePushA(*const c_char);
    nvtxRangePop();
});

static NVTX: LazyLock<Option<Nvtx>> = LazyLock::new(|| {
    std::env::var_os("NVTX_INJECTION64_PATH")?;
    find_library("libnvtx3interop.so.1").or_else(|_| find_library("libnvToolsExt.so.1")).and_then(Nvtx::bind).ok()
});

/// Ends when dropped.
pub struct Range(&'static Nvtx);

pub fn range(label: &str) -> Option<Range> {
    let nvtx = NVTX.as_ref()?;
    let label = CString::new(label).ok()?;
    // SAFETY: the string is terminated, and NVTX copies it.
    unsafe { (nvtx.nvtxRangePushA)(label.as_ptr()) };
    Some(Range(nvtx))
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a range.
        unsafe { (self.0.nvtxRangePop)() };
    }
}
