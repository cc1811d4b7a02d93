//! Commands that leave the plan for the host program or for other devices. They work alike on every device.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{RunContext, cpu, try_zeroed};
use crate::allocator::{Contents, Writer};
use crate::error::error;
use crate::format::{Collective, CustomCall, Host, LinAlg, Operation, Tensor, Transfer};
use crate::{CustomCallFrame, Result};

#[derive(Clone)]
pub enum HostWork {
    Host(Arc<Host>),
    /// A routine that the device has no library for.
    LinAlg(Arc<LinAlg>),
    Custom(Arc<CustomCall>),
    Collective(Arc<Collective>),
    /// On the compute stream, so that it overlaps nothing.
    Transfer(Arc<Transfer>),
}

impl HostWork {
    pub fn new(operation: &Operation) -> Option<Self> {
        match operation {
            Operation::Host(host) => Some(Self::Host(host.clone().into())),
            Operation::LinAlg(call) => Some(Self::LinAlg(call.clone().into())),
            Operation::CustomCall(call) => Some(Self::Custom(call.clone().into())),
            Operation::Collective(call) => Some(Self::Collective(call.clone().into())),
            Operation::Transfer(copy) => Some(Self::Transfer((*copy).into())),
            _ => None,
        }
    }

    /// # Safety
    /// `addresses` are those of the command's accesses.
    pub unsafe fn run(&self, context: &RunContext, addresses: &[usize]) -> Result<()> {
        match self {
            // SAFETY: passed on from the caller.
            Self::Host(host) => unsafe { context.call_host(host, addresses) },
            // SAFETY: as above.
            Self::LinAlg(call) => unsafe { context.call_linalg(call, addresses) },
            // SAFETY: as above.
            Self::Transfer(copy) => unsafe { context.transfer(copy, addresses) },
            Self::Custom(call) => context.call_custom(call, addresses),
            Self::Collective(call) => {
                let alone = || error!(FailedPrecondition, "a program with collectives is loaded by `Client::load`");
                // SAFETY: passed on from the caller; `walk::run` asks the collectives before each later command.
                unsafe { context.collectives.ok_or_else(alone)?.start(call, addresses, context.driver) }
            }
        }
    }
}

impl RunContext<'_> {
    /// # Safety
    /// `addresses` are those of the command's operands and then its results.
    unsafe fn call_host(&self, command: &Host, addresses: &[usize]) -> Result<()> {
        let handler = self.host.ok_or_else(|| error!(FailedPrecondition, "the execution was given no host handler"))?;
        let call = |operands: &[Vec<u8>], results: &mut [Vec<u8>]| {
            let operands = Vec::from_iter(operands.iter().map(Vec::as_slice));
            handler.call(command, &operands, &mut Vec::from_iter(results.iter_mut().map(Vec::as_mut_slice)))
        };
        // SAFETY: passed on from the caller.
        unsafe { self.on_host(&command.operands, &command.results, addresses, call) }
    }

    /// # Safety
    /// As for [`call_host`](Self::call_host).
    unsafe fn call_linalg(&self, command: &LinAlg, addresses: &[usize]) -> Result<()> {
        let call = |operands: &[Vec<u8>], results: &mut [Vec<u8>]| {
            let operands = operands.iter().map(|bytes| bytes.as_ptr() as usize);
            let addresses = Vec::from_iter(operands.chain(results.iter_mut().map(|bytes| bytes.as_mut_ptr() as usize)));
            // SAFETY: these are copies of the command's arrays, which the allocator has aligned as it does any array.
            unsafe { cpu::run_linalg(command, &addresses) }
        };
        // SAFETY: passed on from the caller.
        unsafe { self.on_host(&command.operands, &command.results, addresses, call) }
    }

    /// Copies the operands to the host, has `call` fill the results there, and copies those back.
    ///
    /// # Safety
    /// `addresses` are those of the operands and then the results.
    unsafe fn on_host(
        &self,
        operands: &[Tensor],
        results: &[Tensor],
        addresses: &[usize],
        call: impl FnOnce(&[Vec<u8>], &mut [Vec<u8>]) -> Result<()>,
    ) -> Result<()> {
        let stage = |tensors: &[Tensor]| {
            tensors.iter().map(|tensor| try_zeroed(tensor.shape.bytes())).collect::<Result<Vec<_>>>()
        };
        let (mut operands, mut results) = (stage(operands)?, stage(results)?);
        self.driver.synchronize()?;
        for (bytes, &from) in operands.iter_mut().zip(addresses) {
            // SAFETY: the operand is as large as `bytes`, and the stream is idle.
            unsafe { self.driver.download(bytes.as_mut_ptr() as usize, from, bytes.len() as u64) }?;
        }
        call(&operands, &mut results)?;
        // SAFETY: each result is as large as its bytes.
        let upload = |(bytes, &to): (&Vec<u8>, &usize)| unsafe { self.driver.enqueue_upload(to, bytes) };
        results.iter().zip(&addresses[operands.len()..]).try_for_each(upload)
    }

    /// # Safety
    /// `addresses` are those of the command's accesses.
    unsafe fn transfer(&self, command: &Transfer, addresses: &[usize]) -> Result<()> {
        let read = |scalars: &[(usize, u64)]| {
            let mut values = [0u64; 2];
            self.driver.synchronize()?;
            for (value, &(from, size)) in values.iter_mut().zip(scalars) {
                // SAFETY: a valid command's scalars have at most 8 bytes, and the stream is idle.
                unsafe { self.driver.download(std::ptr::from_mut(value) as usize, from, size) }?;
            }
            Ok(values)
        };
        let Some(bytes) = command.resolve(addresses, read)? else { return Ok(()) };
        // SAFETY: the ranges lie within the command's slices, which are disjoint.
        unsafe { self.driver.enqueue_copy(bytes.to, bytes.from, bytes.size) }
    }

    fn call_custom(&self, call: &CustomCall, addresses: &[usize]) -> Result<()> {
        let handler = self.custom_calls.read().get(&call.target).cloned();
        let handler = handler.ok_or_else(|| error!(NotFound, "no handler is registered for this target"))?;
        let (operands, results) = addresses.split_at(call.operands.len());
        let (allocator, blocks) = (self.allocator, Mutex::new(Vec::new()));
        let scratch = &|size| {
            let block = allocator.allocate(size, Writer::ComputeStream, Contents::Other("a custom call's scratch"))?;
            let address = block.address;
            blocks.lock().push(block);
            Ok(address)
        };
        let (stream, ordinal) = (self.driver.stream(), self.driver.description().ordinal);
        handler.call(&CustomCallFrame { call, operands, results, stream, context: self.user, ordinal, scratch })
    }
}
