//! The PJRT C API, version 0.114.
//!
//! [`table`] lists the entry points. Each is a plain function whose parameters and results are the fields of its C
//! argument struct, in order; [`abi`] moves them across the boundary.

mod abi;
mod assignment;
mod buffer;
mod client;
mod compile;
#[cfg(feature = "compiler")]
mod compiler;
mod device;
mod error;
mod event;
mod executable;
mod execute;
mod extensions;
mod host_callbacks;
mod key_value;
mod names;
mod opened;
mod outline;
mod python;
mod table;
mod topology;
mod transfer;

/// The passes make many small allocations, at which the system's allocator is slow.
#[cfg(feature = "compiler")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The library's entry point.
#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const table::Api {
    &table::API
}
