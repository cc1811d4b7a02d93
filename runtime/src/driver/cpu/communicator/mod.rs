//! Collectives on CPU devices, as rounds of messages between pairs of them.
//!
//! A message goes through memory within a process and through MPI between processes. Either way the same device adds
//! the same terms in the same order, so a result does not depend on where the devices are.

mod in_process;
pub mod mpi;
mod sum;

use std::sync::Arc;

use self::in_process::Inboxes;
use crate::Result;
use crate::allocator::{Allocator, Contents, Writer};
use crate::collective::{Communicator, Participant, Pending, Task, Transfer};
use crate::error::{ensure, error};
use crate::format::CollectiveKind;
use crate::queue::Queue;

/// Up to this many bytes, every device sums everything, which saves a round.
const SUMMED_EVERYWHERE: usize = 64 << 10;

/// An address and a number of bytes.
type Piece = (usize, usize);

/// Says whether a message has gone or come. Dropping it before that ends all use of its memory.
type Request = Box<dyn FnMut() -> Result<bool>>;

struct Message {
    /// A device's id.
    peer: usize,
    pieces: Vec<Piece>,
    signature: u64,
}

impl Message {
    fn check(&self, signature: u64, participant: &Participant) -> Result<()> {
        ensure!(
            signature == self.signature,
            FailedPrecondition,
            "{} is at another collective than {}: they must all run the same programs in the same order",
            participant.launch.world.name(self.peer),
            participant.launch.world.name(participant.device())
        );
        Ok(())
    }
}

pub struct CpuCommunicator {
    member: Arc<Member>,
    /// Where waiting for other processes is done, so that the device can compute meanwhile.
    background: Option<Arc<Queue>>,
}

struct Member {
    participant: Participant,
    inboxes: Arc<Inboxes>,
    allocator: Arc<Allocator>,
}

impl CpuCommunicator {
    pub fn new(participant: &Participant, allocator: &Arc<Allocator>, background: &Arc<Queue>) -> Self {
        let launch = &participant.launch;
        let inboxes = launch.shared(|| Inboxes::new(&launch.assignment));
        let is_local = launch.assignment.iter().all(|&device| launch.world.is_local(device));
        let member = Arc::new(Member { participant: participant.clone(), inboxes, allocator: allocator.clone() });
        Self { member, background: (!is_local).then(|| background.clone()) }
    }
}

impl Communicator for CpuCommunicator {
    unsafe fn start(&self, task: Task) -> Result<Pending> {
        let member = self.member.clone();
        let perform = move || {
            let launch = &member.participant.launch;
            // SAFETY: passed on from the caller.
            let outcome = launch.check().and_then(|()| unsafe { member.perform(&task) });
            // Every device reports the first failure, not what came of it.
            outcome.inspect_err(|error| launch.fail(error)).or_else(|_| launch.check())
        };
        let Some(background) = &self.background else {
            return perform().map(|()| Box::new(|| Ok(())) as Pending);
        };
        let done = background.push_watched(perform);
        Ok(Box::new(move || done.wait()))
    }
}

impl Member {
    /// # Safety
    /// The task's memory is valid, and nothing else writes it or reads its results.
    unsafe fn perform(&self, task: &Task) -> Result<()> {
        let all: Vec<_> = (0..task.members.len()).collect();
        let operand = |transfer: &Transfer, _| (transfer.from, transfer.bytes);
        let result = |transfer: &Transfer, _| (transfer.to, transfer.bytes);
        let operand_part = |transfer: &Transfer, rank| (transfer.from + rank * transfer.bytes, transfer.bytes);
        let result_part = |transfer: &Transfer, rank| (transfer.to + rank * transfer.bytes, transfer.bytes);
        let bytes: usize = task.transfers.iter().map(|transfer| transfer.bytes).sum();
        // SAFETY: every piece lies in an operand or a result, and only those in results are written.
        unsafe {
            match task.kind {
                CollectiveKind::AllGather => {
                    self.round(messages(task, &all, operand), messages(task, &all, result_part))
                }
                CollectiveKind::AllToAll => {
                    self.round(messages(task, &all, operand_part), messages(task, &all, result_part))
                }
                CollectiveKind::Permute => {
                    for transfer in task.transfers.iter().filter(|_| task.source.is_none()) {
                        (transfer.to as *mut u8).write_bytes(0, transfer.bytes);
                    }
                    self.round(messages(task, &task.targets, operand), messages(task, task.source.as_slice(), result))
                }
                CollectiveKind::ReduceScatter => self.sum(task, messages(task, &all, operand_part), result),
                CollectiveKind::AllReduce if bytes * all.len() <= SUMMED_EVERYWHERE => {
                    self.sum(task, messages(task, &all, operand), result)
                }
                CollectiveKind::AllReduce => {
                    let terms = |transfer: &Transfer, rank| share(transfer, transfer.from, rank, all.len());
                    let sums = |transfer: &Transfer, rank| share(transfer, transfer.to, rank, all.len());
                    self.sum(task, messages(task, &all, terms), sums)?;
                    let others = [&all[..task.rank], &all[task.rank + 1..]].concat();
                    let own = |transfer: &Transfer, _| sums(transfer, task.rank);
                    self.round(messages(task, &others, own), messages(task, &others, sums))
                }
                CollectiveKind::DeviceNumber => Err(error!(Internal, "a device's number needs no communicator")),
            }
        }
    }

    /// Sends `terms`, and writes the sum of those that come to this device's piece of each result.
    ///
    /// # Safety
    /// As for [`Self::round`]; the results may be written.
    unsafe fn sum(&self, task: &Task, terms: Vec<Message>, result: impl Fn(&Transfer, usize) -> Piece) -> Result<()> {
        let results: Vec<_> = task.transfers.iter().map(|transfer| result(transfer, task.rank)).collect();
        let room = |&(_, bytes): &Piece| bytes.next_multiple_of(64);
        let size = results.iter().map(room).sum::<usize>() * (task.members.len() - 1);
        let scratch = self.allocator.allocate(size as u64, Writer::Other, Contents::Other("the terms of a sum"))?;

        let mut free = scratch.address;
        let mut reserve = |piece: &Piece| {
            free += room(piece);
            (free - room(piece), piece.1)
        };
        // This device's own terms are read where they are.
        let mut addends = |rank: usize| match rank == task.rank {
            true => terms[rank].pieces.clone(),
            false => results.iter().map(&mut reserve).collect(),
        };
        let addends: Vec<_> = (0..task.members.len()).map(&mut addends).collect();
        let receive =
            |(&peer, pieces): (_, &Vec<_>)| Message { peer, pieces: pieces.clone(), signature: task.signature };
        let is_other = |message: &Message| message.peer != self.participant.device();
        let receives = task.members.iter().zip(&addends).map(receive).filter(is_other).collect();
        // SAFETY: the caller vouches for the terms and the results, and the pieces of the scratch memory are disjoint.
        unsafe {
            self.round(terms.into_iter().filter(is_other).collect(), receives)?;
            for (index, (transfer, &(to, bytes))) in task.transfers.iter().zip(&results).enumerate() {
                sum::sum(transfer.element, to, &Vec::from_iter(addends.iter().map(|pieces| pieces[index].0)), bytes);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The pieces are valid until this returns, and nothing else touches those that are received.
    unsafe fn round(&self, sends: Vec<Message>, receives: Vec<Message>) -> Result<()> {
        let (participant, world) = (&self.participant, &self.participant.launch.world);
        // SAFETY: the requests are dropped before this returns.
        let post = |(message, is_sent): (Message, bool)| unsafe {
            let peer = message.peer;
            let request = match (world.is_local(peer), is_sent) {
                (true, true) => self.inboxes.send(participant, message),
                (true, false) => self.inboxes.receive(participant, message),
                (false, true) => mpi::send(participant, message)?,
                (false, false) => mpi::receive(participant, message)?,
            };
            Ok((peer, request))
        };
        let messages = sends.into_iter().map(|sent| (sent, true)).chain(receives.into_iter().map(|got| (got, false)));
        let open = std::cell::RefCell::new(Vec::<(usize, Request)>::new());
        let posted = messages.map(post).try_for_each(|posted: Result<_>| posted.map(|it| open.borrow_mut().push(it)));
        let poll = || {
            let mut open = open.borrow_mut();
            for index in (0..open.len()).rev() {
                if (open[index].1)()? {
                    drop(open.swap_remove(index));
                }
            }
            Ok(open.is_empty())
        };
        let outcome = posted.and_then(|()| participant.launch.wait_for(|| world.name(open.borrow()[0].0), poll));
        // Dropping an open request fails the other devices too, so the cause is recorded first.
        outcome.inspect_err(|error| participant.launch.fail(error))
    }
}

/// A message for each of `ranks` in the group, with a piece of each transfer.
fn messages(task: &Task, ranks: &[usize], piece: impl Fn(&Transfer, usize) -> Piece) -> Vec<Message> {
    let message = |&rank: &usize| Message {
        peer: task.members[rank],
        pieces: task.transfers.iter().map(|transfer| piece(transfer, rank)).collect(),
        signature: task.signature,
    };
    ranks.iter().map(message).collect()
}

/// The elements that the member at `rank` sums, of an operand or a result that starts at `address`.
fn share(transfer: &Transfer, address: usize, rank: usize, members: usize) -> Piece {
    let start = |rank: usize| transfer.elements() * rank / members * transfer.element.bytes() as usize;
    (address + start(rank), start(rank + 1) - start(rank))
}
