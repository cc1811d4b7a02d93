//! Collectives on a card, through NCCL on a stream of their own.
//!
//! NCCL waits for a missing peer for ever, so a watchdog follows each collective and aborts one that is overdue.
//! Nor does it notice when its peers mean another collective, so each run begins by comparing their signatures.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::context::{self, Context, Event, Stream, call};
use super::library::nccl::{Comm, Nccl, UniqueId};
use crate::collective::{Communicator, Launch, Participant, Pending, Task, Transfer};
use crate::error::{ensure, error};
use crate::format::{CollectiveKind, ElementType};
use crate::queue::Queue;
use crate::{Error, MemoryKind, Result};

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
    /// By the ids of their members, or else why they were aborted. Every call of NCCL with a group holds this lock,
    /// since no thread may be inside one during an abort.
    groups: Mutex<Result<HashMap<Vec<usize>, Group>>>,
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
            groups: Mutex::new(Ok(HashMap::new())),
            watchdog: Queue::new("xlac-watchdog", Duration::ZERO),
            context: context.clone(),
        })
    }

    fn with_groups<T>(&self, action: impl FnOnce(&mut HashMap<Vec<usize>, Group>) -> Result<T>) -> Result<T> {
        action(self.groups.lock().as_mut().map_err(|error| error.clone().context("an earlier collective failed"))?)
    }

    fn is_ready(&self, group: Group) -> Result<bool> {
        // SAFETY: the groups have not been aborted.
        self.with_groups(|_| unsafe { self.nccl.is_ready(group.comm) })
    }

    /// The task's group, which is formed on first use.
    fn group(&self, task: &Task, launch: &Launch) -> Result<Group> {
        if let Some(group) = self.with_groups(|groups| Ok(groups.get(&task.members).copied()))? {
            return Ok(group);
        }
        let _entered = self.context.enter()?;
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

        let group = self.with_groups(|groups| {
            let group = Group { comm: self.nccl.join(id, task.members.len(), task.rank)?, signatures };
            Ok(*groups.entry(task.members.clone()).or_insert(group))
        })?;
        launch.wait_for(|| peers(&task.members), || self.is_ready(group)).map(|()| group)
    }

    /// Puts the task on the stream after the compute stream's work so far, and gives the events before and after it.
    ///
    /// # Safety
    /// As for [`Communicator::start`], and the group is the task's. If it `compares`, no earlier gathering of the group's
    /// signatures is under way.
    unsafe fn enqueue(&self, task: &Task, group: Group, launch: &Launch, compares: bool) -> Result<[Event; 2]> {
        let (context, stream) = (self.context.enter()?, self.stream.raw());
        let begun = context.record(context.compute.raw())?;
        let receives_nothing = task.kind == CollectiveKind::Permute && task.source.is_none();
        // SAFETY: the stream is alive, and the caller vouches for the rest.
        unsafe {
            begun.make_wait(stream)?;
            for transfer in task.transfers.iter().filter(|_| receives_nothing) {
                call!(cuMemsetD8Async(transfer.to as u64, 0, transfer.bytes, stream))?;
            }
            for task in compares.then(|| group.gather_signatures(task)).iter().chain([task]) {
                self.with_groups(|_| self.nccl.enqueue(task, group.comm, stream))?;
                // NCCL first connects to peers, in the background.
                launch.wait_for(|| peers(&task.members), || self.is_ready(group))?;
            }
        }
        Ok([begun, context.record(stream)?])
    }

    /// Waits for a collective, whose time runs from when the card reaches `begun`.
    fn watch(&self, launch: &Launch, members: &[usize], group: Group, [begun, ended]: &[Event; 2]) -> Result<()> {
        let _entered = self.context.enter()?;
        launch.poll(|| begun.is_complete())?;
        launch.wait_for(|| peers(members), || self.is_ready(group).and_then(|_| ended.is_complete()))
    }

    fn abort(&self, error: &Error) {
        let (_entered, mut groups) = (self.context.enter(), self.groups.lock());
        if let Ok(live) = &*groups {
            // SAFETY: the lock is held, and afterwards there are no groups.
            unsafe { self.nccl.abort(live.values().map(|group| group.comm)) };
            *groups = Err(error.clone());
        }
    }

    fn fail(&self, launch: &Launch, error: &Error) {
        launch.fail(error);
        self.abort(error);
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

/// For each group, by its members, a number of arrivals at its meetings.
type Arrivals = Mutex<HashMap<Vec<usize>, usize>>;

pub struct GpuCommunicator {
    state: Arc<NcclState>,
    participant: Participant,
    /// This device's, in this run.
    arrivals: Arrivals,
}

impl GpuCommunicator {
    pub fn new(state: Arc<NcclState>, participant: Participant) -> Self {
        Self { state, participant, arrivals: Mutex::default() }
    }

    /// Waits on the host for the members that are in this process, and says how often they have met in this run.
    ///
    /// Loading a kernel or allocating may wait for every card of the process. If one card is then in a collective that
    /// this thread has yet to enqueue, neither goes on. So the threads meet before and after they enqueue one.
    fn meet(&self, members: &[usize]) -> Result<usize> {
        let arrive =
            |arrivals: &Arrivals| *arrivals.lock().entry(members.into()).and_modify(|count| *count += 1).or_insert(1);
        let launch = &self.participant.launch;
        let (meetings, all) = (arrive(&self.arrivals), launch.shared(Arrivals::default));
        let awaited = meetings * members.iter().filter(|&&member| launch.world.is_local(member)).count();
        arrive(&all);
        launch.wait_for(|| peers(members), || Ok(all.lock()[members] >= awaited)).map(|()| meetings)
    }
}

impl Communicator for GpuCommunicator {
    unsafe fn start(&self, task: Task) -> Result<Pending> {
        let (state, launch) = (self.state.clone(), self.participant.launch.clone());
        let fail = |error: &Error| state.fail(&launch, error);
        let group = state.group(&task, &launch).inspect_err(fail)?;
        let compares = self.meet(&task.members)? == 1;
        // SAFETY: passed on from the caller. The run before this one waited for its collectives.
        let events = unsafe { state.enqueue(&task, group, &launch, compares) }.inspect_err(fail)?;
        self.meet(&task.members).inspect_err(fail)?;

        let (context, events) = (state.context.clone(), Arc::new(events));
        let (members, watched) = (task.members, events.clone());
        self.state.watchdog.push(move || {
            // SAFETY: the gathering precedes the collective that is watched.
            let compare = |()| if compares { unsafe { group.compare_signatures(&members, &launch) } } else { Ok(()) };
            if let Err(error) = state.watch(&launch, &members, group, &watched).and_then(compare) {
                state.fail(&launch, &error);
            }
        });
        Ok(Box::new(move || {
            let (context, [_, ended]) = (context.enter()?, &*events);
            // SAFETY: the compute stream is alive.
            unsafe { ended.make_wait(context.compute.raw()) }
        }))
    }

    fn finish(&self) -> Result<()> {
        let launch = self.participant.launch.clone();
        self.state.watchdog.push_watched(move || launch.check()).wait()
    }
}
