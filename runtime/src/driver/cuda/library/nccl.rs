//! The calls of NCCL. Its communicators are non-blocking, since only those can be aborted while they wait for a peer.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use cudarc::driver::sys::CUstream;

use crate::collective::{Task, Transfer};
use crate::driver::functions::functions;
use crate::error::error;
use crate::format::{CollectiveKind, ElementType};
use crate::{Result, find_library};

const BYTE: c_int = 1;
const SUM: c_int = 0;
const IN_PROGRESS: c_int = 7;

/// The start of `ncclConfig_t`, as NCCL 2.14 had it. Later releases fill in the rest.
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
    /// The next field, which lies in the padding.
    unset: c_int,
}

/// What the members of a group find each other by.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

/// An `ncclComm_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Comm(usize);

functions!(Api {
    ncclGetUniqueId(*mut UniqueId);
    ncclCommInitRankConfig(*mut Comm, c_int, UniqueId, c_int, *mut Config);
    ncclCommAbort(Comm);
    ncclCommGetAsyncError(Comm, *mut c_int);
    ncclGroupStart();
    ncclGroupEnd();
    ncclAllReduce(usize, usize, usize, c_int, c_int, Comm, CUstream);
    ncclReduceScatter(usize, usize, usize, c_int, c_int, Comm, CUstream);
    ncclAllGather(usize, usize, usize, c_int, Comm, CUstream);
    ncclSend(usize, usize, c_int, c_int, Comm, CUstream);
    ncclRecv(usize, usize, c_int, c_int, Comm, CUstream);
});

pub struct Nccl(Api);

fn data_type(element: ElementType) -> c_int {
    match element {
        ElementType::I32 => 2,
        ElementType::U32 => 3,
        ElementType::I64 => 4,
        ElementType::U64 => 5,
        ElementType::F16 => 6,
        ElementType::F32 => 7,
        ElementType::F64 => 8,
        ElementType::BF16 => 9,
        _ => unreachable!("a valid plan sums no {element}"),
    }
}

impl Nccl {
    pub fn get() -> Result<&'static Self> {
        static NCCL: OnceLock<Result<Nccl>> = OnceLock::new();
        super::get(&NCCL, || Api::bind(find_library("libnccl.so.2")?).map(Self))
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 || status == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: both take one word, which the second ignores, and give a string that the library keeps.
        let text = |name: &[u8], argument: usize| unsafe {
            let function = self.0.library.get::<unsafe extern "C" fn(usize) -> *const c_char>(name);
            function.map(|function| CStr::from_ptr(function(argument)).to_string_lossy()).unwrap_or_default()
        };
        let (what, details) = (text(b"ncclGetErrorString", status as usize), text(b"ncclGetLastError", 0));
        Err(error!(Unavailable, "NCCL failed with status {status}: {what}. {details}"))
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the pointer is to a local variable.
        self.check(unsafe { (self.0.ncclGetUniqueId)(&mut id) }).map(|()| id)
    }

    /// Starts to join a group with the current context's card.
    pub fn join(&self, id: UniqueId, members: usize, rank: usize) -> Result<Comm> {
        let mut config =
            Config { size: size_of::<Config>(), magic: 0xcafe_beef, version: 21400, blocking: 0, unset: c_int::MIN };
        let mut comm = Comm(0);
        // SAFETY: the pointers are to local variables.
        let status =
            unsafe { (self.0.ncclCommInitRankConfig)(&mut comm, members as c_int, id, rank as c_int, &mut config) };
        self.check(status).map(|()| comm)
    }

    /// Whether the latest call with `comm` has finished on the host. It reports what has gone wrong in the background,
    /// such as a broken connection.
    ///
    /// # Safety
    /// `comm` has not been aborted.
    pub unsafe fn is_ready(&self, comm: Comm) -> Result<bool> {
        let mut status = 0;
        // SAFETY: passed on from the caller; the pointer is to a local variable.
        self.check(unsafe { (self.0.ncclCommGetAsyncError)(comm, &mut status) })?;
        self.check(status).map(|()| status != IN_PROGRESS)
    }

    /// Stops the kernels of the communicators, and frees them. Each abort may wait for the card to be idle, so they
    /// all go on at once.
    ///
    /// # Safety
    /// No call with one of them is under way, or starts after this one.
    pub unsafe fn abort(&self, comms: impl Iterator<Item = Comm>) {
        // SAFETY: passed on from the caller.
        unsafe {
            (self.0.ncclGroupStart)();
            comms.for_each(|comm| _ = (self.0.ncclCommAbort)(comm));
            (self.0.ncclGroupEnd)();
        }
    }

    /// Starts to enqueue all of a task's transfers as one operation.
    ///
    /// # Safety
    /// `comm` is of the task's group and is ready, and the task's memory is valid until `stream` has done the work.
    pub unsafe fn enqueue(&self, task: &Task, comm: Comm, stream: CUstream) -> Result<()> {
        // SAFETY: passed on from the caller. A group that was started is always ended.
        unsafe {
            self.check((self.0.ncclGroupStart)())?;
            let added = task.transfers.iter().try_for_each(|transfer| self.add(task, transfer, comm, stream));
            added.and(self.check((self.0.ncclGroupEnd)()))
        }
    }

    /// # Safety
    /// As for [`Self::enqueue`].
    unsafe fn add(&self, task: &Task, transfer: &Transfer, comm: Comm, stream: CUstream) -> Result<()> {
        let &Transfer { element, from, to, bytes } = transfer;
        // SAFETY: each range is an operand, a result, or one member's part of one.
        unsafe {
            let sum = |sum: unsafe extern "C" fn(_, _, _, _, _, _, _) -> _| {
                self.check(sum(from, to, transfer.elements(), data_type(element), SUM, comm, stream))
            };
            let send =
                |from, rank: usize| self.check((self.0.ncclSend)(from, bytes, BYTE, rank as c_int, comm, stream));
            let receive = |to, rank: usize| self.check((self.0.ncclRecv)(to, bytes, BYTE, rank as c_int, comm, stream));
            match task.kind {
                CollectiveKind::AllReduce => sum(self.0.ncclAllReduce),
                CollectiveKind::ReduceScatter => sum(self.0.ncclReduceScatter),
                CollectiveKind::AllGather => self.check((self.0.ncclAllGather)(from, to, bytes, BYTE, comm, stream)),
                CollectiveKind::AllToAll => (0..task.members.len()).try_for_each(|rank| {
                    send(from + rank * bytes, rank).and_then(|()| receive(to + rank * bytes, rank))
                }),
                CollectiveKind::Permute => {
                    task.targets.iter().try_for_each(|&rank| send(from, rank))?;
                    task.source.map_or(Ok(()), |rank| receive(to, rank))
                }
                CollectiveKind::DeviceNumber => Err(error!(Internal, "a device's number needs no communicator")),
            }
        }
    }
}
