//! Plans as CUDA graphs.
//!
//! A graph remembers addresses, so each is kept with those that it was captured for. The allocator makes a loop of
//! calls cycle through a few sets of them. A set seen for the first time runs on the stream, which costs less than
//! capturing, and is captured if it comes back.

mod capture;
mod order;
mod segment;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use cudarc::driver::sys;
use smallvec::SmallVec;

pub use self::capture::size;
pub use self::segment::{Cutter, Segment, branches};
use super::Handle;
use super::context::{Context, call};
use super::work::Work;
use crate::driver::RunContext;
use crate::driver::plan::Step;
use crate::{Graphs, Result};

const KEPT: usize = 8;
const REMEMBERED: usize = 16;
/// Another thread's call can spoil one capture by chance. After this many failures the segment stays on the stream.
const MAX_FAILURES: u32 = 2;

type Instance = Handle<sys::CUgraphExec_st>;

/// The base addresses that a graph was captured for.
type Key = SmallVec<[usize; 16]>;

struct GraphCache {
    mode: Graphs,
    /// Capture at first sight: on the stream, every branch would wait for the host.
    eager: bool,
    /// The most recently used last.
    instances: Vec<(Key, Instance)>,
    /// Hashes of the latest sets of addresses that had no graph.
    seen: VecDeque<u64>,
    failures: u32,
}

impl GraphCache {
    fn new(mode: Graphs, eager: bool) -> Self {
        Self { mode, eager, instances: Vec::new(), seen: VecDeque::new(), failures: 0 }
    }

    /// # Safety
    /// As for [`Segment::launch`], and equal keys mean equal addresses.
    unsafe fn launch(
        &mut self,
        context: &Context,
        steps: &[Step<Work>],
        key: Key,
        bases: &[usize],
        run: &RunContext,
    ) -> Result<bool> {
        match self.instances.iter().rposition(|(known, _)| *known == key) {
            Some(position) => self.instances[position..].rotate_left(1),
            None if self.failures >= MAX_FAILURES || !(self.eager || self.has_seen(&key)) => return Ok(false),
            None => match self.instantiate(context, steps, bases, run) {
                Ok(instance) => self.instances.push((key, instance)),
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

    fn has_seen(&mut self, key: &Key) -> bool {
        let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(key);
        let seen = self.seen.contains(&hash);
        self.seen.push_front(hash);
        self.seen.truncate(REMEMBERED);
        seen
    }

    fn instantiate(
        &mut self,
        context: &Context,
        steps: &[Step<Work>],
        bases: &[usize],
        run: &RunContext,
    ) -> Result<Instance> {
        let graph = capture::capture(context, run, self.mode, steps, &mut bases.to_vec())?;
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
