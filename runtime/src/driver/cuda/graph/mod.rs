//! Plans as CUDA graphs.
//!
//! A graph remembers addresses, so each is kept with those that it was captured for. The allocator makes a loop of
//! calls cycle through a few sets of them. A set seen for the first time runs on the stream, which costs less than
//! capturing, and is captured if it comes back.

mod capture;
mod order;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use cudarc::driver::sys;

pub use self::capture::{MAX_UNROLLED, size};
use super::Handle;
use super::context::{Context, call};
use super::work::Work;
use crate::driver::plan::Plan;
use crate::driver::{Bindings, RunContext};
use crate::{Graphs, Result};

const KEPT: usize = 8;
const REMEMBERED: usize = 16;
/// Another thread's call can spoil one capture by chance. After this many failures the plan stays on the stream.
const MAX_FAILURES: u32 = 2;

type Instance = Handle<sys::CUgraphExec_st>;

pub struct GraphCache {
    mode: Graphs,
    /// Capture at first sight: on the stream, every branch would wait for the host.
    eager: bool,
    /// The most recently used last.
    instances: Vec<(Bindings, Instance)>,
    /// Hashes of the latest sets of addresses that had no graph.
    seen: VecDeque<u64>,
    failures: u32,
}

impl GraphCache {
    pub fn new(mode: Graphs, eager: bool) -> Self {
        Self { mode, eager, instances: Vec::new(), seen: VecDeque::new(), failures: 0 }
    }

    /// Launches the plan as a graph, or returns false to leave it to the stream.
    ///
    /// # Safety
    /// As for [`Runner::run`](crate::driver::Runner::run).
    pub unsafe fn launch(
        &mut self,
        context: &Context,
        plan: &Plan<Work>,
        bindings: &Bindings,
        run: &RunContext,
    ) -> Result<bool> {
        match self.instances.iter().rposition(|(known, _)| known == bindings) {
            Some(position) => self.instances[position..].rotate_left(1),
            None if self.failures >= MAX_FAILURES || !(self.eager || self.has_seen(bindings)) => return Ok(false),
            None => match self.instantiate(context, plan, bindings, run) {
                Ok(instance) => self.instances.push((bindings.clone(), instance)),
                // The tests are there to show that graphs work.
                Err(error) if cfg!(test) => return Err(error),
                Err(error) => {
                    self.failures += 1;
                    if self.failures == MAX_FAILURES {
                        eprintln!("xlac: a program runs more slowly, without a CUDA graph: {error}");
                    }
                    return Ok(false);
                }
            },
        }
        let (_, instance) = &self.instances[self.instances.len() - 1];
        // SAFETY: the graph was captured for exactly the addresses that the caller vouches for.
        unsafe { call!(cuGraphLaunch(instance.0, context.compute.raw())) }.map(|()| true)
    }

    fn has_seen(&mut self, bindings: &Bindings) -> bool {
        let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(bindings);
        let seen = self.seen.contains(&hash);
        self.seen.push_front(hash);
        self.seen.truncate(REMEMBERED);
        seen
    }

    fn instantiate(
        &mut self,
        context: &Context,
        plan: &Plan<Work>,
        bindings: &Bindings,
        run: &RunContext,
    ) -> Result<Instance> {
        let mut bases = bindings.bases.to_vec();
        bases.resize(plan.bases, 0);
        let graph = capture::capture(context, run, self.mode, &plan.steps, &mut bases)?;
        // Updating the stalest instance is much quicker than making one, and does not affect its earlier launches.
        // Destroying one that is still running is allowed too: the driver frees it afterwards.
        let stalest = (self.instances.len() == KEPT).then(|| self.instances.remove(0).1);
        // SAFETY: the handles are alive, and all zeros is a valid result for the driver to overwrite.
        unsafe {
            match stalest {
                Some(instance) if call!(cuGraphExecUpdate_v2(instance.0, graph.0, &mut std::mem::zeroed())).is_ok() => {
                    Ok(instance)
                }
                _ => Handle::new(
                    |raw| call!(cuGraphInstantiateWithFlags(raw, graph.0, 0)),
                    |raw| _ = sys::cuGraphExecDestroy(raw),
                ),
            }
        }
    }
}
