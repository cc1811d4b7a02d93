//! The Profiler extension. While a framework records, each execution times its commands, and copies are timed too.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use xlac_runtime::{Device, Event, Executable, Execution, Profile};

use super::timeline::{self, Copy, Run};
use crate::abi::{Header, Ptr};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static EXECUTIONS: Mutex<Vec<Started>> = Mutex::new(Vec::new());
static COPIES: Mutex<Vec<Copy>> = Mutex::new(Vec::new());

/// The profile of each execution of one program.
pub type Runs = Mutex<Vec<Profile>>;

struct Started {
    executable: Executable,
    specialisation: usize,
    device: Device,
    profile: Profile,
    done: Event,
    end: Arc<OnceLock<SystemTime>>,
}

pub fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

pub fn record(executable: &Executable, device: &Device, profile: &Profile, execution: &Execution) {
    let (end, done, specialisation) = (Arc::new(OnceLock::new()), execution.done.clone(), execution.specialisation);
    let ended = end.clone();
    done.on_ready(move |_| _ = ended.set(SystemTime::now()));
    let (executable, device, profile) = (executable.clone(), device.clone(), profile.clone());
    EXECUTIONS.lock().push(Started { executable, specialisation, device, profile, done, end });
}

/// Times a copy of a buffer that is about to be asked for, from when its `source` is ready. What this gives is to be
/// called with the event of the copy's being done.
pub fn time_copy(name: &'static str, device: &Device, bytes: u64, source: Event) -> impl FnOnce(Event) + use<> {
    let (device, start) = (device.clone(), Arc::new(OnceLock::new()));
    let started = start.clone();
    source.on_ready(move |_| _ = started.set(SystemTime::now()));
    move |done| {
        done.on_ready(move |_| {
            let end = SystemTime::now();
            if is_recording() {
                COPIES.lock().push(Copy { name, device, bytes, start: *start.get_or_init(|| end), end });
            }
        })
    }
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
    COPIES.lock().clear();
    IS_RECORDING.store(true, Ordering::Relaxed);
    Ptr::NULL
}

/// Executions that are still running are left out.
unsafe extern "C" fn stop(arguments: *mut Call) -> Ptr {
    IS_RECORDING.store(false, Ordering::Relaxed);
    let executions = std::mem::take(&mut *EXECUTIONS.lock());
    let runs = executions.iter().filter(|execution| execution.done.is_ready()).map(|execution| {
        let program = execution.executable.program();
        Run {
            program: &program.name,
            sources: &program.specialisations[execution.specialisation].sources,
            device: &execution.device,
            spans: execution.profile.take(),
            end: *execution.end.get_or_init(SystemTime::now),
        }
    });
    let space = timeline::encode(&Vec::from_iter(runs), &std::mem::take(&mut *COPIES.lock()));
    // SAFETY: the caller passes a live profiler.
    unsafe { (*(*arguments).profiler).0 = space };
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
