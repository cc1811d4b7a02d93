//! The host's side of transfers: two chunks, of which the host fills or empties one while the card works on the other.

use super::context::{self, Event, Stream};
use crate::driver::host_copy;
use crate::{MemoryKind, Result};

const CHUNK_BYTES: usize = 4 << 20;
/// Smaller transfers are left to the driver's own staging.
pub const DIRECT_BYTES: usize = 256 << 10;

/// Transfers on a stream of their own. Large ones pass through pinned chunks, unless the host's side is pinned itself.
pub struct Staging {
    stream: Stream,
    /// When the card is done with each chunk.
    copied: [Event; 2],
    pinned: Option<usize>,
}

/// The offset and size of each piece of a transfer, and which chunk carries it.
fn pieces(size: usize) -> impl Iterator<Item = (usize, u64, usize)> {
    (0..size)
        .step_by(CHUNK_BYTES)
        .map(move |offset| (offset, CHUNK_BYTES.min(size - offset) as u64, offset / CHUNK_BYTES % 2))
}

impl Staging {
    pub fn new() -> Result<Self> {
        Ok(Self { stream: Stream::new()?, copied: [Event::new()?, Event::new()?], pinned: None })
    }

    fn chunks(&mut self) -> Result<[usize; 2]> {
        let start =
            self.pinned.map_or_else(|| context::allocate(MemoryKind::PinnedHost, 2 * CHUNK_BYTES as u64), Ok)?;
        self.pinned = Some(start);
        Ok([start, start + CHUNK_BYTES])
    }

    /// # Safety
    /// Both ranges are valid and otherwise unused until this returns.
    unsafe fn copy_directly(&self, to: usize, from: usize, size: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.stream.copy(to, from, size as u64) }?;
        self.stream.synchronize()
    }

    /// # Safety
    /// `to` is on the card and `from` on the host; both are valid and otherwise unused until this returns.
    pub unsafe fn upload(&mut self, to: usize, from: usize, size: usize) -> Result<()> {
        // SAFETY: the pieces lie in the caller's ranges, and a chunk is refilled only after the card has read it.
        unsafe {
            if size <= DIRECT_BYTES || context::is_pinned(from) {
                return self.copy_directly(to, from, size);
            }
            let chunks = self.chunks()?;
            for (offset, size, chunk) in pieces(size) {
                self.copied[chunk].synchronize()?;
                host_copy(chunks[chunk], from + offset, size)?;
                self.stream.copy(to + offset, chunks[chunk], size)?;
                self.copied[chunk].record(self.stream.raw())?;
            }
        }
        self.stream.synchronize()
    }

    /// # Safety
    /// `to` is on the host and `from` on the card; both are valid and otherwise unused until this returns.
    pub unsafe fn download(&mut self, to: usize, from: usize, size: usize) -> Result<()> {
        // SAFETY: the pieces lie in the caller's ranges, and a chunk is emptied only after the card has written it.
        unsafe {
            if size <= DIRECT_BYTES || context::is_pinned(to) {
                return self.copy_directly(to, from, size);
            }
            let chunks = self.chunks()?;
            let mut in_flight = None;
            for piece in pieces(size).map(Some).chain([None]) {
                if let Some((offset, size, chunk)) = piece {
                    self.stream.copy(chunks[chunk], from + offset, size)?;
                    self.copied[chunk].record(self.stream.raw())?;
                }
                if let Some((offset, size, chunk)) = std::mem::replace(&mut in_flight, piece) {
                    self.copied[chunk].synchronize()?;
                    host_copy(to + offset, chunks[chunk], size)?;
                }
            }
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: every transfer waited for its copies.
        self.pinned.into_iter().for_each(|start| unsafe { context::release(MemoryKind::PinnedHost, start) });
    }
}

/// Holds the bytes of asynchronous uploads. CUDA does not promise to have read pageable memory when an
/// asynchronous copy returns, so they are kept until it has.
pub struct StagingQueue {
    /// The one being filled, and the one before it.
    chunks: [Vec<u8>; 2],
    /// When the card is done with the one before.
    copied: Event,
}

impl StagingQueue {
    pub fn new() -> Result<Self> {
        Ok(Self { chunks: [(); 2].map(|()| Vec::with_capacity(CHUNK_BYTES)), copied: Event::new()? })
    }

    /// # Safety
    /// `stream` is always the same, `bytes` are at most [`DIRECT_BYTES`], and `to` has room until it has made the copy.
    pub unsafe fn send(&mut self, stream: &Stream, to: usize, bytes: &[u8]) -> Result<()> {
        if self.chunks[0].len() + bytes.len() > CHUNK_BYTES {
            self.copied.synchronize()?;
            self.copied.record(stream.raw())?;
            self.chunks.swap(0, 1);
            self.chunks[0].clear();
        }
        let from = self.chunks[0].as_ptr_range().end;
        self.chunks[0].extend_from_slice(bytes);
        // SAFETY: a chunk never outgrows its memory, and is cleared only after the card has read it.
        unsafe { stream.copy(to, from as usize, bytes.len() as u64) }
    }
}
