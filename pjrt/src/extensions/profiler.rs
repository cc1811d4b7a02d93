//! The Profiler extension. While a framework records, each execution times its commands.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use xlac_runtime::{Device, Event, Profile};

use super::xspace::{self, Run};
use crate::abi::{Header, Ptr};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static EXECUTIONS: Mutex<Vec<Execution>> = Mutex::new(Vec::new());

struct Execution {
    program: String,
    device: Device,
    profile: Profile,
    done: Event,
    end: Arc<OnceLock<SystemTime>>,
}

/// For an execution that is about to start, if a framework is recording.
pub fn new_profile() -> Option<Profile> {
    IS_RECORDING.load(Ordering::Relaxed).then(Profile::default)
}

pub fn record(program: &str, device: &Device, profile: &Profile, done: &Event) {
    let end = Arc::new(OnceLock::new());
    let ended = end.clone();
    done.on_ready(move |_| _ = ended.set(SystemTime::now()));
    let (program, device, profile, done) = (program.into(), device.clone(), profile.clone(), done.clone());
    EXECUTIONS.lock().push(Execution { program, device, profile, done, end });
}

/// `PLUGIN_Profiler`. It owns the XSpace that it lends to the caller.
#[derive(Default)]
struct Profiler(Vec<u8>);

// These calls have no extensions field, and XLA does not set every size, so they bypass `entry!`.
#[repr(C)]
struct Create {
    size: usize,
    options: [usize; 2],
    profiler: *mut Profiler,
}

#[repr(C)]
struct Call {
    size: usize,
    profiler: *mut Profiler,
}

#[repr(C)]
struct Collect {
    call: Call,
    buffer: *mut u8,
    bytes: usize,
}

unsafe extern "C" fn create(arguments: *mut Create) -> Ptr {
    // SAFETY: the caller passes its struct.
    unsafe { (*arguments).profiler = Box::into_raw(Box::default()) };
    Ptr::NULL
}

unsafe extern "C" fn destroy(arguments: *mut Call) -> Ptr {
    // SAFETY: the caller gives up a profiler that `create` made.
    drop(unsafe { Box::from_raw((*arguments).profiler) });
    Ptr::NULL
}

extern "C" fn start(_: *mut Call) -> Ptr {
    EXECUTIONS.lock().clear();
    IS_RECORDING.store(true, Ordering::Relaxed);
    Ptr::NULL
}

/// Executions that are still running are left out.
unsafe extern "C" fn stop(arguments: *mut Call) -> Ptr {
    IS_RECORDING.store(false, Ordering::Relaxed);
    let executions = std::mem::take(&mut *EXECUTIONS.lock());
    let runs = executions.iter().filter(|execution| execution.done.is_ready()).map(|execution| Run {
        program: &execution.program,
        device: &execution.device,
        spans: execution.profile.take(),
        end: *execution.end.get_or_init(SystemTime::now),
    });
    // SAFETY: the caller passes a live profiler.
    unsafe { (*(*arguments).profiler).0 = xspace::encode(runs) };
    Ptr::NULL
}

/// Fills the caller's buffer, or without one lends the profiler's.
unsafe extern "C" fn collect(arguments: *mut Collect) -> Ptr {
    // SAFETY: the caller passes a live profiler, and any buffer has the size that an earlier call gave.
    unsafe {
        let space = &mut (*(*arguments).call.profiler).0;
        (*arguments).bytes = space.len();
        match (*arguments).buffer {
            buffer if buffer.is_null() => (*arguments).buffer = space.as_mut_ptr(),
            buffer => buffer.copy_from(space.as_ptr(), space.len()),
        }
    }
    Ptr::NULL
}

/// No call fails, so there is never an error to read or free.
extern "C" fn no_error(_: Ptr) -> Ptr {
    Ptr::NULL
}

#[repr(C)]
pub struct Api {
    header: Header,
    errors: [extern "C" fn(Ptr) -> Ptr; 3],
    create: unsafe extern "C" fn(*mut Create) -> Ptr,
    destroy: unsafe extern "C" fn(*mut Call) -> Ptr,
    start: extern "C" fn(*mut Call) -> Ptr,
    stop: unsafe extern "C" fn(*mut Call) -> Ptr,
    collect: unsafe extern "C" fn(*mut Collect) -> Ptr,
    /// Those for continuous profiling, which are null.
    streaming: [Ptr; 3],
}

pub static API: Api = Api {
    header: Header::of::<Api>(),
    errors: [no_error; 3],
    create,
    destroy,
    start,
    stop,
    collect,
    streaming: [Ptr::NULL; 3],
};
