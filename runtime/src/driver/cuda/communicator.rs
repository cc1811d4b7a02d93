//! Collectives on a card, through NCCL on a stream of their own.
//!
//! NCCL waits for a missing peer for ever, so a watchdog follows each collective and aborts one that is overdue.
//! Nor does it notice when its peers mean another collective, so each run begins by comparing their signatures.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::context::{self, Context, Event, Stream, call};
use super::library::nccl::{Comm, Nccl, UniqueId};
use crate::collective::{Communicator, Launch, Participant, Pending, Task, Transfer};
use crate::error::{ensure, error};
use crate::format::{CollectiveKind, ElementType};
use crate::queue::{Queue, spawn};
use crate::{Error, MemoryKind, Result};

/// How long the watchdog lets a call of NCCL go on before it takes that call to be stuck.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Group {
    comm: Comm,
    /// Pinned memory with a `u64` for each member, and then one for this device's own.
    signatures: usize,
}

impl Group {
    /// The collective that gathers the members' signatures for `task`.
    ///
    /// # Safety
    /// The group is the task's, and no earlier gathering is under way.
    unsafe fn gather_signatures(self, task: &Task) -> Task {
        let own = self.signatures + 8 * task.members.len();
        // SAFETY: passed on from the caller.
        unsafe { (own as *mut u64).write_volatile(task.signature) };
        let transfers = vec![Transfer { element: ElementType::U64, from: own, to: self.signatures, bytes: 8 }];
        let members = task.members.clone();
        Task { kind: CollectiveKind::AllGather, members, source: None, targets: Vec::new(), transfers, ..*task }
    }

    /// # Safety
    /// The signatures of these members have been gathered.
    unsafe fn compare_signatures(self, members: &[usize], launch: &Launch) -> Result<()> {
        // SAFETY: passed on from the caller.
        let signature = |rank: usize| unsafe { (self.signatures as *const u64).add(rank).read_volatile() };
        for (rank, &member) in members.iter().enumerate() {
            let agrees = signature(rank) == signature(members.len());
            ensure!(agrees, FailedPrecondition, "{} is at another collective or launch", launch.world.name(member));
        }
        Ok(())
    }
}

/// What a card keeps from one run to the next.
pub struct NcclState {
    nccl: &'static Nccl,
    stream: Stream,
    /// By the ids of their members.
    groups: Mutex<HashMap<Vec<usize>, Group>>,
    /// Held while a collective is being enqueued.
    enqueuing: Mutex<()>,
    /// Why the groups were aborted.
    failure: OnceLock<Error>,
    watchdog: Queue,
    /// Last, so that it outlives the stream.
    context: Arc<Context>,
}

impl NcclState {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let _entered = context.enter()?;
        Ok(Self {
            nccl: Nccl::get()?,
            stream: Stream::new()?,
            groups: Mutex::default(),
            enqueuing: Mutex::default(),
            failure: OnceLock::new(),
            watchdog: Queue::new("xlac-watchdog", Duration::ZERO),
            context: context.clone(),
        })
    }

    fn check(&self) -> Result<()> {
        let earlier = |error: &Error| Err(error.clone().context("an earlier collective failed"));
        self.failure.get().map_or(Ok(()), earlier)
    }

    /// The task's group, which is formed on first use.
    fn group(&self, task: &Task, launch: &Launch) -> Result<Group> {
        if let Some(&group) = self.groups.lock().get(&task.members) {
            return Ok(group);
        }
        // It is never freed: that would wait for the card, which may be stuck in the collective that is being aborted.
        let signatures = context::allocate(MemoryKind::PinnedHost, 8 * (task.members.len() as u64 + 1))?;
        let key = format!("nccl/{}", blake3::hash(format!("{:?}", task.members).as_bytes()));
        if task.rank == 0 {
            launch.world.publish(&key, &self.nccl.unique_id()?.0)?;
        }
        let (first, mut id) = (task.members[0], None);
        let read = || launch.world.read(&key, first).map(|bytes| id.insert(bytes).is_some());
        launch.wait_for(|| launch.world.name(first), read)?;
        let id = id.flatten().and_then(|bytes| bytes.try_into().ok()).map(UniqueId);
        let id = id.ok_or_else(|| error!(DataLoss, "another process sent a malformed NCCL id"))?;

        // Joining cannot be interrupted, so it gets a thread that can be left behind.
        let (nccl, context, members, rank) = (self.nccl, self.context.clone(), task.members.len(), task.rank);
        let (sender, joined) = mpsc::channel();
        spawn("xlac-nccl", move || _ = sender.send(context.enter().and_then(|_entered| nccl.join(id, members, rank))))?;
        let mut comm = None;
        launch.wait_for(|| peers(&task.members), || Ok(comm.insert(joined.try_recv()).is_ok()))?;
        let comm = comm.and_then(Result::ok).expect("the wait ends when the thread has answered")?;
        self.groups.lock().insert(task.members.clone(), Group { comm, signatures });
        Ok(Group { comm, signatures })
    }

    /// Waits for a collective, whose time runs from when the card reaches `begun`.
    fn watch(
        &self,
        launch: &Launch,
        members: &[usize],
        comm: Comm,
        begun: &Event,
        ended: &OnceLock<Event>,
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        self.check()?;
        launch.poll(|| begun.is_complete())?;
        let has_ended = || {
            // SAFETY: only this thread aborts groups, and it has not.
            unsafe { self.nccl.check_health(comm) }?;
            ended.get().map_or(Ok(false), Event::is_complete)
        };
        launch.wait_for(|| peers(members), has_ended)
    }

    fn abort(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
        let (_entered, _enqueuing) = (self.context.enter(), self.enqueuing.try_lock_for(GRACE));
        // SAFETY: no call starts once there is a failure. One that waits for a peer is what aborting is there to end.
        self.groups.lock().drain().for_each(|(_, group)| unsafe { self.nccl.abort(group.comm) });
    }
}

/// Aborting, unlike destroying, does not wait for peers that may be gone.
impl Drop for NcclState {
    fn drop(&mut self) {
        self.abort(&error!(Cancelled, "the client was destroyed"));
    }
}

fn peers(members: &[usize]) -> String {
    format!("one of the devices {members:?}")
}

pub struct GpuCommunicator {
    state: Arc<NcclState>,
    participant: Participant,
    /// The groups, by their members, whose signatures this run has compared.
    compared: Mutex<HashSet<Vec<usize>>>,
}

impl GpuCommunicator {
    pub fn new(state: Arc<NcclState>, participant: Participant) -> Self {
        Self { state, participant, compared: Mutex::default() }
    }
}

impl Communicator for GpuCommunicator {
    unsafe fn start(&self, task: Task) -> Result<Pending> {
        let (state, launch) = (self.state.clone(), self.participant.launch.clone());
        let (context, stream) = (self.state.context.enter()?, self.state.stream.raw());
        state.check()?;
        let group = state.group(&task, &launch)?;
        let (comm, compares) = (group.comm, self.compared.lock().insert(task.members.clone()));
        let (begun, ended) = (context.record(context.compute.raw())?, Arc::new(OnceLock::new()));
        // SAFETY: the stream is alive, and the results may be written.
        unsafe {
            begun.make_wait(stream)?;
            for transfer in
                task.transfers.iter().filter(|_| task.kind == CollectiveKind::Permute && task.source.is_none())
            {
                call!(cuMemsetD8Async(transfer.to as u64, 0, transfer.bytes, stream))?;
            }
        }

        // The watchdog comes first, because NCCL connects to peers, and so may block, while it enqueues.
        let (members, watched) = (task.members.clone(), ended.clone());
        self.state.watchdog.push(move || {
            // SAFETY: the gathering precedes the collective that is watched.
            let compare = |()| if compares { unsafe { group.compare_signatures(&members, &launch) } } else { Ok(()) };
            if let Err(error) = state.watch(&launch, &members, comm, &begun, &watched).and_then(compare) {
                launch.fail(&error);
                state.abort(&error);
            }
        });
        let _enqueuing = self.state.enqueuing.lock();
        self.state.check()?;
        // SAFETY: the group is the task's and has not been aborted; the caller vouches for the memory. The run before
        // this one waited for its collectives.
        unsafe {
            if compares {
                self.state.nccl.enqueue(&group.gather_signatures(&task), comm, stream)?;
            }
            self.state.nccl.enqueue(&task, comm, stream)?;
        }
        _ = ended.set(context.record(stream)?);

        let context = self.state.context.clone();
        Ok(Box::new(move || {
            let context = context.enter()?;
            // SAFETY: the compute stream is alive.
            ended.get().map_or(Ok(()), |ended| unsafe { ended.make_wait(context.compute.raw()) })
        }))
    }

    fn finish(&self) -> Result<()> {
        let launch = self.participant.launch.clone();
        self.state.watchdog.push_watched(move || launch.check()).wait()
    }
}
