//! The names of a program's arguments and outputs, for C. PJRT has no function for them.

use std::ffi::{CStr, c_char};

use xlac_runtime::Result;
use xlac_runtime::format::Signature;

use crate::executable::Executable;

/// # Safety
/// `name` is null or a C string.
unsafe fn position(
    executable: Option<&Executable>,
    name: *const c_char,
    find: fn(&Signature, &str) -> Result<usize>,
) -> i64 {
    // SAFETY: passed on from the caller.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
    let found =
        executable.zip(name).and_then(|(executable, name)| find(&executable.runtime.main().signature, &name).ok());
    found.map_or(-1, |position| position as i64)
}

/// Where the argument called `name` goes, or -1.
///
/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlac_parameter_position(executable: Option<&Executable>, name: *const c_char) -> i64 {
    // SAFETY: passed on from the caller.
    unsafe { position(executable, name, Signature::parameter_position) }
}

/// Which output is called `name`, or -1.
///
/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlac_output_position(executable: Option<&Executable>, name: *const c_char) -> i64 {
    // SAFETY: passed on from the caller.
    unsafe { position(executable, name, Signature::output_position) }
}
