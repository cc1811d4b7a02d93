//! The chain of extensions.

pub mod ffi;
pub mod layouts;
mod memories;
pub mod profiler;
pub mod shardings;
mod stream;
mod timeline;
mod xspace;

use crate::abi::{Function, Ptr, entry};
use crate::buffer::Buffer;
use crate::executable::Executable;

type EntryError = crate::error::Error;

#[repr(C)]
pub struct Extension<const N: usize> {
    size: usize,
    kind: u32,
    next: Ptr,
    functions: [Function; N],
}

impl<const N: usize> Extension<N> {
    const fn new(kind: u32, next: Ptr, functions: [Function; N]) -> Self {
        Self { size: size_of::<Self>(), kind, next, functions }
    }

    pub const fn link(&'static self) -> Ptr {
        Ptr(std::ptr::from_ref(self).cast())
    }
}

/// The one extension that points to its functions.
#[repr(C)]
struct ProfilerExtension {
    base: Extension<0>,
    api: &'static profiler::Api,
    trace_context: i64,
}

static PROFILER: ProfilerExtension = ProfilerExtension {
    base: Extension { size: size_of::<ProfilerExtension>(), kind: 1, next: Ptr::NULL, functions: [] },
    api: &profiler::API,
    trace_context: 0,
};

pub static FIRST: &Extension<2> = &STREAM;

static STREAM: Extension<2> =
    Extension::new(3, LAYOUTS.link(), [entry!(bare stream::of_device), entry!(bare stream::wait_for_buffer)]);

static LAYOUTS: Extension<7> = Extension::new(
    4,
    FFI.link(),
    [
        entry!(drop::<Option<Box<layouts::Layout>>>),
        entry!(layouts::Layout::serialize),
        entry!(layouts::default),
        entry!(|buffer: &Buffer| Box::new(layouts::Layout { rank: buffer.dims().len() })),
        entry!(layouts::default),
        entry!(|executable: &Executable| executable.outputs.layouts.fields()),
        entry!(|executable: &Executable| executable.parameters.layouts.fields()),
    ],
);

static FFI: Extension<3> = Extension::new(
    5,
    MEMORIES.link(),
    [entry!(ffi::register_type), entry!(ffi::Context::add_user_data), entry!(bare ffi::register_handler)],
);

static MEMORIES: Extension<2> =
    Extension::new(6, SHARDINGS.link(), [entry!(memories::descriptions), entry!(memories::kind)]);

static SHARDINGS: Extension<2> = Extension::new(
    19,
    Ptr(std::ptr::from_ref(&PROFILER).cast()),
    [
        entry!(|executable: &Executable| shardings::fields(&executable.parameters.shardings)),
        entry!(|executable: &Executable| shardings::fields(&executable.outputs.shardings)),
    ],
);
