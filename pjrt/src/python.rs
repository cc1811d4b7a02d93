//! What the Python package needs beyond PJRT. These symbols are private to it, and follow PJRT's calling convention.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use xlac_runtime::format::Pjx;
use xlac_runtime::{Buffer, Event, ExternalReference, Result};

use crate::abi::{Function, Span, entry};
use crate::error::error;

type EntryError = crate::error::Error;

macro_rules! export {
    ($($name:ident = $function:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static $name: Function = entry!($function);
    )*};
}

export! {
    XLAC_REGISTER_HANDLER = crate::extensions::ffi::register_handler;
    XLAC_REGISTER_MOSAIC = crate::extensions::ffi::borrowed::register_mosaic;
    XLAC_REGISTER_BUFFER_CALLBACK = crate::extensions::ffi::borrowed::register_buffer_callback;
    XLAC_WATCH_INTERRUPTS = watch_interrupts;
    XLAC_WATCH_SHARDINGS = crate::extensions::shardings::watch;
    XLAC_OPEN = crate::opened::open;
    XLAC_OUTPUT_SHAPES = crate::opened::output_shapes;
    XLAC_CLOSE = crate::opened::close;
    XLAC_SAVE = save;
    XLAC_BEGIN_SHARING = || SHARING.set(Some(None));
    XLAC_FINISH_SHARING = finish_sharing;
    XLAC_RELEASE = drop::<Option<Box<ExternalReference>>>;
    XLAC_ERROR_MESSAGE = crate::error::message;
    XLAC_ERROR_DESTROY = drop::<Option<Box<EntryError>>>;
}

#[cfg(feature = "compiler")]
export! {
    XLAC_COMMAND = command;
    XLAC_EXPLAIN = crate::compiler::explain;
    XLAC_FORGET = crate::compiler::forget;
}

/// Runs the `xlac` command. A zero byte separates its arguments.
#[cfg(feature = "compiler")]
fn command(library_path: &[u8], arguments: &[u8]) -> i32 {
    std::env::split_paths(OsStr::from_bytes(library_path)).for_each(xlac_runtime::add_library_folder);
    xlac_compiler::cli::main(arguments.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into())).into()
}

/// Ends the main thread's waits once Python has caught a Ctrl-C, whose handler runs only when they return. The
/// parameters are `PyGILState_Ensure`, `PyGILState_Release`, `PyOS_InterruptOccurred` and `PyErr_SetInterrupt`.
fn watch_interrupts(
    lock: extern "C" fn() -> i32,
    unlock: extern "C" fn(i32),
    take_interrupt: extern "C" fn() -> i32,
    set_interrupt: extern "C" fn(),
) {
    Event::interrupt_when(move || {
        // SAFETY: `gettid` has no preconditions.
        if unsafe { libc::gettid() } as u32 != std::process::id() {
            return false;
        }
        let state = lock();
        let interrupted = take_interrupt() != 0;
        if interrupted {
            set_interrupt();
        }
        unlock(state);
        interrupted
    });
}

/// `constants` are the values of the first parameters.
fn save(path: &[u8], executable: &[u8], constants: &[Span<u8>]) -> Result<()> {
    // SAFETY: the package keeps the arrays until this returns.
    let constants = constants.iter().map(|array| unsafe { array.get() }.to_vec().into()).collect();
    Pjx::from_bytes(executable.to_vec().into())?.bind_parameters(constants)?.save(OsStr::from_bytes(path).as_ref())
}

thread_local! {
    /// JAX exports DLPack only from its own platforms, and never shows an array's `PJRT_Buffer`. So the package
    /// begins sharing, asks JAX for the array's address, and finishes with the buffer whose address was asked for.
    static SHARING: RefCell<Option<Option<Buffer>>> = const { RefCell::new(None) };
}

pub fn note_addressed(buffer: &Buffer) {
    SHARING.with_borrow_mut(|sharing| sharing.iter_mut().for_each(|addressed| *addressed = Some(buffer.clone())));
}

/// Makes `stream` wait for the buffer, or without one this thread.
fn finish_sharing(stream: usize) -> Result<Box<ExternalReference>> {
    let buffer = SHARING.take().flatten().ok_or_else(|| error!(FailedPrecondition, "no buffer is being shared"))?;
    let reference = buffer.external_reference()?;
    // SAFETY: the consumer of the array passes a live stream.
    if stream == 0 { buffer.ready().wait_interruptibly() } else { unsafe { buffer.order_stream_after(stream) } }?;
    Ok(Box::new(reference))
}
