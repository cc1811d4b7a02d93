//! Messages between processes, through the MPI library of the launcher that started them.
//!
//! Open MPI's handles are pointers and MPICH's are integers. Both fit a word, and travel in the same registers.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;
use parking_lot::Mutex;

use super::{Message, Piece, Request};
use crate::collective::Participant;
use crate::error::{ensure, error};
use crate::{Result, find_library};

const OPEN_MPI: &str = "libmpi.so.40";
const MPICH: &str = "libmpich.so.12";
/// The libraries that share MPICH's ABI.
const MPICH_ABI: &str = "libmpi.so.12";
/// MPICH's `MPI_COMM_WORLD`, `MPI_BYTE` and `MPI_ERRORS_RETURN`.
const MPICH_HANDLES: [Handle; 3] = [0x4400_0000, 0x4c00_010d, 0x5400_0001];
const THREAD_SERIALIZED: c_int = 2;
/// Counts are `int`s.
const MAX_PIECE: usize = 1 << 30;
/// A tag names the two devices among those of their processes.
const MAX_DEVICES: usize = 4096;

type Handle = usize;
type Post = unsafe extern "C" fn(usize, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

struct Mpi {
    library: Library,
    send: Post,
    receive: Post,
    test: unsafe extern "C" fn(*mut Handle, *mut c_int, *mut [u64; 8]) -> c_int,
    communicator: Handle,
    byte: Handle,
    rank: c_int,
    /// A request was given up. MPI may still use its memory whenever it is called, so it is never called again.
    is_broken: bool,
}

static MPI: OnceLock<Result<Mutex<Mpi>>> = OnceLock::new();

/// Calls a function that is looked up by name, with arguments of the given types.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        symbol::<unsafe extern "C" fn($($type),*) -> c_int>(&$library, stringify!($name))
            .and_then(|function| check(&$library, function($($argument),*), stringify!($name)))
    };
}

/// # Safety
/// The symbol has type `T`, which is used only while the library is loaded.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: passed on from the caller.
    let found = unsafe { library.get::<T>(name.as_bytes()) };
    found.map(|symbol| *symbol).map_err(|why| error!(Unavailable, "the MPI library has no {name}: {why}"))
}

fn check(library: &Library, status: c_int, function: &str) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let (mut text, mut length) = ([0u8; 1024], 0);
    type Describe = unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int;
    // SAFETY: this is its signature in mpi.h, and no library's MPI_MAX_ERROR_STRING is larger than `text`.
    unsafe { symbol::<Describe>(library, "MPI_Error_string")?(status, text.as_mut_ptr().cast(), &mut length) };
    Err(error!(Unavailable, "{function} failed: {}", String::from_utf8_lossy(&text[..length as usize])))
}

/// Starts MPI, which all `processes` must do at once, and gives this one's rank.
pub fn join(processes: usize) -> Result<u64> {
    let mpi = MPI.get_or_init(|| Mpi::start(processes).map(Mutex::new));
    Ok(mpi.as_ref().map_err(Clone::clone)?.lock().rank as u64)
}

fn with_mpi<T>(action: impl FnOnce(&Mpi) -> Result<T>) -> Result<T> {
    let mpi = MPI.get().ok_or_else(|| error!(FailedPrecondition, "MPI was not started"))?;
    let mpi = mpi.as_ref().map_err(Clone::clone)?.lock();
    ensure!(!mpi.is_broken, Unavailable, "an earlier collective failed, so the other processes cannot be reached");
    action(&mpi)
}

/// The libraries that may serve the launcher whose variables are set, the likeliest first.
fn candidates(is_set: impl Fn(&str) -> bool) -> &'static [&'static str] {
    if is_set("OMPI_COMM_WORLD_SIZE") {
        &[OPEN_MPI]
    } else if is_set("PMI_RANK") {
        // MPICH's launcher sets this, and so does Slurm for any MPI.
        &[MPICH, MPICH_ABI, OPEN_MPI]
    } else if is_set("PMIX_RANK") {
        &[OPEN_MPI, MPICH, MPICH_ABI]
    } else {
        &[]
    }
}

fn load() -> Result<Library> {
    let no_launcher = || error!(FailedPrecondition, "CPU processes talk through MPI: start them with mpirun or srun");
    let (first, rest) = candidates(|name| std::env::var_os(name).is_some()).split_first().ok_or_else(no_launcher)?;
    find_library(first).or_else(|error| rest.iter().find_map(|name| find_library(name).ok()).ok_or(error))
}

impl Mpi {
    fn start(processes: usize) -> Result<Self> {
        let library = load()?;
        let (mut started, mut level, mut size, mut rank, mut communicator) = (0, 0, 0, 0, 0);
        // SAFETY: these are the signatures in mpi.h, the pointers are to local variables, and the library is kept.
        unsafe {
            let objects = ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"];
            let [world, byte, errors_return] = match objects.map(|name| symbol::<Handle>(&library, name)) {
                [Ok(world), Ok(byte), Ok(errors_return)] => [world, byte, errors_return],
                _ => MPICH_HANDLES,
            };
            call!(library, MPI_Initialized(&mut started => *mut c_int))?;
            if started == 0 {
                call!(library, MPI_Init_thread(
                    null_mut() => *mut c_void, null_mut() => *mut c_void,
                    THREAD_SERIALIZED => c_int, &mut level => *mut c_int
                ))?;
                libc::atexit(finalize);
            }
            call!(library, MPI_Query_thread(&mut level => *mut c_int))?;
            call!(library, MPI_Comm_dup(world => Handle, &mut communicator => *mut Handle))?;
            call!(library, MPI_Comm_set_errhandler(communicator => Handle, errors_return => Handle))?;
            call!(library, MPI_Comm_size(communicator => Handle, &mut size => *mut c_int))?;
            call!(library, MPI_Comm_rank(communicator => Handle, &mut rank => *mut c_int))?;
            let (send, receive) = (symbol(&library, "MPI_Isend")?, symbol(&library, "MPI_Irecv")?);
            let test = symbol(&library, "MPI_Test")?;
            // A library that has been started must stay loaded, also when it turns out to be of no use.
            let mpi = std::mem::ManuallyDrop::new(library);
            ensure!(level >= THREAD_SERIALIZED, FailedPrecondition, "MPI was started without support for threads");
            ensure!(size as usize == processes, FailedPrecondition, "MPI has {size} processes, not {processes}");
            let library = std::mem::ManuallyDrop::into_inner(mpi);
            Ok(Self { library, send, receive, test, communicator, byte, rank, is_broken: false })
        }
    }
}

/// A launcher takes a process that ends without this for one that has failed, and stops the others.
extern "C" fn finalize() {
    // SAFETY: this is its signature in mpi.h, and the lock keeps other threads out of MPI, now and afterwards.
    _ = with_mpi(|mpi| unsafe { call!(mpi.library, MPI_Finalize()) });
    give_up();
}

fn give_up() {
    if let Some(Ok(mpi)) = MPI.get() {
        mpi.lock().is_broken = true;
    }
}

/// The pieces of one message that are under way. The first of all is its signature.
struct Posted {
    requests: Vec<Handle>,
    signature: Box<u64>,
    rank: c_int,
    tag: c_int,
    peer: String,
}

impl Posted {
    /// The message goes from one device to another, of which `peer` is the one in another process.
    fn new(participant: &Participant, [from, to]: [usize; 2], peer: usize, signature: u64) -> Result<Self> {
        let world = &participant.launch.world;
        with_mpi(|_| Ok(()))?;
        let rank = world.addresses[world.locations[peer].process];
        let rank = rank.ok_or_else(|| error!(FailedPrecondition, "{} could not start MPI", world.name(peer)))? as c_int;
        let tag = (world.locations[from].ordinal * MAX_DEVICES + world.locations[to].ordinal) as c_int;
        Ok(Self { requests: Vec::new(), signature: Box::new(signature), rank, tag, peer: world.name(peer) })
    }

    fn signature_piece(&mut self) -> Piece {
        (&raw mut *self.signature as usize, size_of::<u64>())
    }

    /// # Safety
    /// The pieces are valid for `function` until this is dropped.
    unsafe fn post(&mut self, function: fn(&Mpi) -> Post, pieces: &[Piece]) -> Result<()> {
        for &(address, size) in pieces {
            for offset in (0..size).step_by(MAX_PIECE) {
                let (start, count, mut request) = (address + offset, MAX_PIECE.min(size - offset) as c_int, 0);
                with_mpi(|mpi| {
                    // SAFETY: the memory is valid until the request is complete, or until MPI is given up.
                    let status = unsafe {
                        function(mpi)(start, count, mpi.byte, self.rank, self.tag, mpi.communicator, &mut request)
                    };
                    check(&mpi.library, status, "posting a message").map_err(|error| error.context(&self.peer))
                })?;
                self.requests.push(request);
            }
        }
        Ok(())
    }

    fn is_complete(&mut self) -> Result<bool> {
        with_mpi(|mpi| {
            while let Some(request) = self.requests.last_mut() {
                let mut complete = 0;
                // SAFETY: the request is open, and the pointers are to local variables. No status is this large.
                let status = unsafe { (mpi.test)(request, &mut complete, &mut [0; 8]) };
                check(&mpi.library, status, "MPI_Test").map_err(|error| error.context(&self.peer))?;
                if complete == 0 {
                    return Ok(false);
                }
                self.requests.pop();
            }
            Ok(true)
        })
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        if !self.requests.is_empty() {
            give_up();
        }
    }
}

/// # Safety
/// The pieces may be read until the request is dropped.
pub(super) unsafe fn send(participant: &Participant, message: Message) -> Result<Request> {
    let mut posted = Posted::new(participant, [participant.device(), message.peer], message.peer, message.signature)?;
    let pieces = [&[posted.signature_piece()], &message.pieces[..]].concat();
    // SAFETY: passed on from the caller; the signature lives as long as the request.
    unsafe { posted.post(|mpi| mpi.send, &pieces) }.inspect_err(|error| participant.launch.fail(error))?;
    Ok(Box::new(move || posted.is_complete()))
}

/// # Safety
/// The pieces may be written until the request is dropped.
pub(super) unsafe fn receive(participant: &Participant, message: Message) -> Result<Request> {
    let mut posted = Posted::new(participant, [message.peer, participant.device()], message.peer, 0)?;
    let signature = posted.signature_piece();
    // SAFETY: the signature lives as long as the request.
    unsafe { posted.post(|mpi| mpi.receive, &[signature]) }?;
    let (participant, mut unchecked) = (participant.clone(), Some(message));
    Ok(Box::new(move || {
        if posted.is_complete()?
            && let Some(message) = unchecked.take()
        {
            if let Err(error) = message.check(*posted.signature, &participant) {
                // Before giving up, which fails the other devices with a vaguer error.
                participant.launch.fail(&error);
                give_up();
                return Err(error);
            }
            // SAFETY: passed on from the caller.
            unsafe { posted.post(|mpi| mpi.receive, &message.pieces) }?;
        }
        Ok(unchecked.is_none() && posted.is_complete()?)
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurm_may_launch_either_library() {
        for variable in ["PMI_RANK", "PMIX_RANK"] {
            let candidates = super::candidates(|name| name == variable);
            assert!(candidates.contains(&super::OPEN_MPI) && candidates.contains(&super::MPICH));
        }
    }
}
