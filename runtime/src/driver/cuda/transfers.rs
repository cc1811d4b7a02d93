//! Runs a plan's transfers on streams of their own, so that the card's copy engines work beside its kernels.

use std::collections::VecDeque;

use super::context::{self, Context, Event, Stream};
use crate::driver::transfer::Bytes;
use crate::format::Transfer;
use crate::{MemoryKind, Result};

/// In each direction. Beyond this the compute stream waits for the oldest, which keeps the search for conflicts short.
const MAX_IN_FLIGHT: usize = 64;

/// What a card needs for transfers. One plan runs on it at a time.
pub struct TransferStreams {
    /// From the host, and to it.
    streams: [Stream; 2],
    /// Two words of pinned memory. A kernel puts indices there, since a copy of them would queue behind the large ones.
    mailbox: usize,
}

impl TransferStreams {
    pub fn new() -> Result<Self> {
        Ok(Self { streams: [Stream::new()?, Stream::new()?], mailbox: context::allocate(MemoryKind::PinnedHost, 16)? })
    }
}

impl Drop for TransferStreams {
    fn drop(&mut self) {
        // SAFETY: the mailbox is used only while a plan runs.
        unsafe { context::release(MemoryKind::PinnedHost, self.mailbox) };
    }
}

/// The transfers of one run that the compute stream has not yet waited for. It waits for all when this is dropped.
pub struct InFlightTransfers<'a> {
    context: &'a Context,
    /// For each stream, the oldest first.
    copies: [VecDeque<(Bytes, Event)>; 2],
}

impl<'a> InFlightTransfers<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, copies: Default::default() }
    }

    /// Makes the compute stream wait for the transfers that conflict with this access.
    #[inline]
    pub fn before_touching(&mut self, address: usize, size: u64, written: bool) -> Result<()> {
        let conflicts = |(copy, _): &(Bytes, Event)| {
            let overlaps = |start: usize| start < address + size as usize && address < start + copy.size as usize;
            overlaps(copy.to) || written && overlaps(copy.from)
        };
        for direction in 0..self.copies.len() {
            if let Some(latest) = self.copies[direction].iter().rposition(conflicts) {
                self.wait_for(direction, latest + 1)?;
            }
        }
        Ok(())
    }

    fn wait_for(&mut self, direction: usize, count: usize) -> Result<()> {
        let Some((_, done)) = self.copies[direction].drain(..count).next_back() else { return Ok(()) };
        // SAFETY: the compute stream lives as long as the context.
        unsafe { done.make_wait(self.context.compute.raw()) }
    }

    /// # Safety
    /// `addresses` are those of the command's accesses, and stay valid until the compute stream has done this run.
    pub unsafe fn start(&mut self, command: &Transfer, addresses: &[usize]) -> Result<()> {
        let (context, direction) = (self.context, usize::from(command.to_host));
        let TransferStreams { streams, mailbox } = context.transfer_streams()?;
        let read = |scalars: &[(usize, u64)]| {
            let peek = context.control.get("peek")?;
            for (word, &(address, size)) in scalars.iter().enumerate() {
                self.before_touching(address, size, false)?;
                // SAFETY: these are the parameters that `control.ptx` declares, and the mailbox has a word for each.
                unsafe { peek.launch(&context.compute, &[mailbox + 8 * word, address, size as usize]) }?;
            }
            // SAFETY: the mailbox has two words, and the kernels that write it are done.
            context.compute.synchronize().map(|()| unsafe { (*mailbox as *const [u64; 2]).read_volatile() })
        };
        let Some(bytes) = command.resolve(addresses, read)? else { return Ok(()) };
        self.before_touching(bytes.from, bytes.size, false)?;
        self.before_touching(bytes.to, bytes.size, true)?;
        self.wait_for(direction, self.copies[direction].len().saturating_sub(MAX_IN_FLIGHT))?;
        let (stream, event) = (&streams[direction], Event::new()?);
        event.record(context.compute.raw())?;
        // SAFETY: the stream is alive, and the ranges lie within the command's slices, which are disjoint.
        unsafe { event.make_wait(stream.raw()).and_then(|()| stream.copy(bytes.to, bytes.from, bytes.size)) }?;
        event.record(stream.raw())?;
        self.copies[direction].push_back((bytes, event));
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        (0..self.copies.len()).try_for_each(|direction| self.wait_for(direction, self.copies[direction].len()))
    }
}

impl Drop for InFlightTransfers<'_> {
    fn drop(&mut self) {
        // After a failure too, the run's memory is reused in the compute stream's order.
        _ = self.finish();
    }
}
