//! Messages between the devices of one process. The receiver copies straight from the sender's memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Message, Request};
use crate::collective::Participant;
use crate::driver::host_copy;
use crate::error::ensure;

/// For each device, the messages that wait for it, by their senders. A sender has at most one there.
pub struct Inboxes(HashMap<usize, Mutex<HashMap<usize, Message>>>);

/// A message that has been sent. Dropping this takes it back, if it is still there.
struct Sent {
    inboxes: Arc<Inboxes>,
    from: usize,
    to: usize,
}

impl Sent {
    fn has_arrived(&self) -> bool {
        self.inboxes.0[&self.to].try_lock().is_some_and(|inbox| !inbox.contains_key(&self.from))
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        self.inboxes.0[&self.to].lock().remove(&self.from);
    }
}

impl Inboxes {
    pub fn new(devices: &[usize]) -> Self {
        Self(devices.iter().map(|&device| (device, Mutex::default())).collect())
    }

    /// # Safety
    /// The pieces may be read until the request is dropped.
    pub(super) unsafe fn send(self: &Arc<Self>, participant: &Participant, message: Message) -> Request {
        let sent = Sent { inboxes: self.clone(), from: participant.device(), to: message.peer };
        self.0[&sent.to].lock().insert(sent.from, message);
        Box::new(move || Ok(sent.has_arrived()))
    }

    /// # Safety
    /// The pieces may be written until the request is dropped.
    pub(super) unsafe fn receive(self: &Arc<Self>, participant: &Participant, wanted: Message) -> Request {
        let (inboxes, participant) = (self.clone(), participant.clone());
        Box::new(move || {
            let mut inbox = inboxes.0[&participant.device()].lock();
            let Some(sent) = inbox.get(&wanted.peer) else { return Ok(false) };
            wanted.check(sent.signature, &participant)?;
            for (&(to, size), &(from, given)) in wanted.pieces.iter().zip(&sent.pieces) {
                ensure!(size == given, Internal, "{given} bytes were sent where {size} were expected");
                // SAFETY: the sender cannot take its message back while the inbox is locked.
                unsafe { host_copy(to, from, size as u64) }?;
            }
            inbox.remove(&wanted.peer);
            Ok(true)
        })
    }
}
