//! `XLA_FFI_Api`: what a handler may ask of the runtime.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::thread::{self, available_parallelism};

use xlac_runtime::{CustomCallFrame, Error, ErrorCode, Event, Result};

use super::UserData;
use crate::abi::{Function, Header, Ptr, Version, entry};
use crate::error::error;

type EntryError = Error;

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    internal: Ptr,
    functions: [Function<Error>; 20],
}

pub static API: Api = Api {
    header: Header::of::<Api>(),
    version: Version::new(0, 5),
    internal: Ptr::NULL,
    functions: [
        entry!(create_error),
        entry!(error_details),
        entry!(drop::<Option<Box<Error>>>),
        entry!(|| unsupported("registering a handler from a handler")),
        entry!(stream),
        entry!(|name: Cow<str>, id: &mut i64| *id = super::type_id(&name, *id)),
        entry!(user_data),
        entry!(|| unsupported("state")),
        entry!(|| unsupported("state")),
        entry!(allocate),
        entry!(|| ()), // scratch memory is freed after the call
        entry!(schedule),
        entry!(|_call: Ptr, count: &mut i64| *count = available_parallelism().map_or(1, |cores| cores.get() as i64)),
        create_future,
        entry!(|future: &Event| future.clone().complete(Ok(()))),
        entry!(|future: &Event, error: Option<Box<Error>>| future
            .clone()
            .complete(error.map_or(Ok(()), |why| Err(*why)))),
        entry!(|| unsupported("the run id")),
        entry!(|call: &CustomCallFrame| call.ordinal as i32),
        entry!(|_: Ptr, _extension: i64| Ptr::<()>::NULL),
        entry!(|| unsupported("custom options")),
    ],
};

/// The header counts this struct's size only up to the result, which `entry!` would therefore not write.
unsafe extern "C" fn create_future(arguments: *mut c_void) -> Option<Box<Error>> {
    // SAFETY: in every version of the struct, the future follows the header.
    unsafe { arguments.cast::<Header>().add(1).cast::<Box<Event>>().write(crate::event::create()) };
    None
}

fn unsupported(what: &str) -> Result<()> {
    Err(error!(Unimplemented, "xlac does not offer {what} to custom calls"))
}

/// The message is kept with its terminator, under this key, for `error_details`.
const C_MESSAGE: &str = "xlac.c_message";

fn create_error(message: &c_char, code: i32) -> Result<()> {
    // SAFETY: the handler passes a C string.
    let message = unsafe { CStr::from_ptr(message) };
    Err(Error::new(ErrorCode::from_number(code), message.to_string_lossy()))
}

fn error_details(error: &mut Error) -> (Ptr<u8>, u32) {
    if !error.payloads.iter().any(|(key, _)| key == C_MESSAGE) {
        error.payloads.insert(0, (C_MESSAGE.into(), format!("{}\0", error.message).into()));
    }
    (Ptr(error.payloads[0].1.as_ptr()), error.code as u32)
}

fn stream(call: &CustomCallFrame) -> Result<usize> {
    call.stream.ok_or_else(|| error!(Unimplemented, "the CPU has no streams"))
}

fn allocate(call: &CustomCallFrame, size: usize, alignment: usize) -> Result<usize> {
    let address = (call.scratch)(size.saturating_add(alignment) as u64)?;
    Ok(address.next_multiple_of(alignment.max(1)))
}

/// A task gets a thread of its own, since the handler may wait for it on one of the runtime's.
fn schedule(_call: Ptr, task: Ptr, data: usize) -> Result<()> {
    // SAFETY: the handler passes an `XLA_FFI_Task`.
    let task = unsafe { std::mem::transmute::<Ptr, extern "C" fn(usize)>(task) };
    let started = thread::Builder::new().name("xlac-ffi".into()).spawn(move || task(data));
    started.map(drop).map_err(|why| error!(ResourceExhausted, "cannot start a thread: {why}"))
}

fn user_data(call: &CustomCallFrame, type_id: &i64) -> Result<Ptr> {
    let data = call.context.and_then(|context| context.downcast_ref::<UserData>()?.get(type_id).copied());
    data.ok_or_else(|| error!(NotFound, "the execution has no user data of type {type_id}"))
}
