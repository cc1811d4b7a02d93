//! Maps kernels into memory and runs plans.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use memmap2::{Mmap, MmapMut};

use super::library::{FftPlan, run_linalg};
use super::memory::Scratch;
use super::pool::{self, Split};
use crate::Result;
use crate::driver::host_calls::HostWork;
use crate::driver::plan::{Action, Plan, Step};
use crate::driver::walk::{self, Machine};
use crate::driver::{Bindings, RunContext, Runner, host_copy};
use crate::error::error;
use crate::format::{BlobId, CpuKernel, KernelCode, LinAlg, Operation, Pjx, Specialisation};

/// A program that takes less runs on the caller's thread: handing it over and back would cost a good part of that.
const QUICK_NS: u64 = 200_000;
/// Copies and fills are shared out in blocks of this size, at about this speed on one thread.
const BLOCK_BYTES: u64 = 16 << 10;
const BYTES_PER_NS: u64 = 20;

type Entry = unsafe extern "C" fn(arguments: *const usize, begin: i64, end: i64, scratch: *mut u8);

enum Work {
    Launch { entry: Entry, split: Split, scratch_bytes: usize, estimated_ns: u64 },
    Copy,
    Fill([u8; 4]),
    Fft(FftPlan),
    LinAlg(Box<LinAlg>),
    Host(HostWork),
}

/// The images of a program's kernels, in one executable mapping.
struct Code {
    mapping: Mmap,
    offsets: BTreeMap<BlobId, usize>,
}

fn cpu_kernel(pjx: &Pjx, index: usize) -> &CpuKernel {
    match &pjx.program.kernels[index].code {
        Some(KernelCode::Cpu(kernel)) => kernel,
        _ => unreachable!("a valid .pjx for the CPU has only CPU kernels"),
    }
}

impl Code {
    fn map(pjx: &Pjx) -> Result<Self> {
        let (mut offsets, mut size) = (BTreeMap::new(), 0);
        for index in 0..pjx.program.kernels.len() {
            offsets.entry(cpu_kernel(pjx, index).image).or_insert_with_key(|&image| {
                let offset = size;
                size += pjx.blobs[image as usize].len().next_multiple_of(64);
                offset
            });
        }
        let mut mapping = MmapMut::map_anon(size)?;
        for (&image, &offset) in &offsets {
            let image = &pjx.blobs[image as usize];
            mapping[offset..][..image.len()].copy_from_slice(image);
        }
        // On Arm, instruction caches do not see what was written as data.
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *const u8, end: *const u8);
            }
            // SAFETY: the range is mapped.
            unsafe { __clear_cache(mapping.as_ptr_range().start, mapping.as_ptr_range().end) };
        }
        Ok(Self { mapping: mapping.make_exec()?, offsets })
    }

    fn prepare(&self, pjx: &Pjx, operation: &Operation) -> Result<Work> {
        Ok(match operation {
            Operation::Launch(launch) => {
                let &CpuKernel { image, entry, blocks, scratch_bytes, estimated_ns, .. } =
                    cpu_kernel(pjx, launch.kernel as usize);
                let entry = self.mapping[self.offsets[&image] + entry as usize..].as_ptr();
                // SAFETY: a .pjx is trusted like a program, and this is where it says that a kernel starts.
                let entry = unsafe { std::mem::transmute::<*const u8, Entry>(entry) };
                Work::Launch {
                    entry,
                    split: Split::new(blocks, estimated_ns),
                    scratch_bytes: scratch_bytes as usize,
                    estimated_ns,
                }
            }
            Operation::Copy(_) => Work::Copy,
            Operation::Fill(fill) => Work::Fill(fill.word()),
            Operation::Fft(fft) => Work::Fft(FftPlan::new(fft)),
            Operation::LinAlg(call) => Work::LinAlg(call.clone().into()),
            _ => Work::Host(
                HostWork::new(operation).ok_or_else(|| error!(Unimplemented, "the CPU has no library for it"))?,
            ),
        })
    }
}

pub fn load(pjx: &Pjx, constants: &[usize]) -> Result<Vec<Box<dyn Runner>>> {
    let code = Arc::new(Code::map(pjx)?);
    let scratch = (0..pjx.program.kernels.len()).map(|index| cpu_kernel(pjx, index).scratch_bytes as usize);
    let scratch_bytes = scratch.max().unwrap_or(0);
    let runner = |specialisation: &Specialisation| {
        let plan = Plan::new(pjx, specialisation, constants, &mut |operation| code.prepare(pjx, operation))?;
        let may_block = specialisation.operations().any(|operation| match operation {
            Operation::Launch(launch) => cpu_kernel(pjx, launch.kernel as usize).has_while_loop,
            other => other.calls_host() || matches!(other, Operation::While(_)),
        });
        let expected_ns = estimate(&plan.steps).into();
        Ok(Box::new(CpuRunner { plan, scratch_bytes, may_block, expected_ns, _code: code.clone() }) as Box<dyn Runner>)
    };
    pjx.program.specialisations.iter().map(runner).collect()
}

/// The time of the steps, up to `QUICK_NS`.
fn estimate(steps: &[Step<Work>]) -> u64 {
    let mut total: u64 = 0;
    for step in steps {
        total = total.saturating_add(match step {
            Step::Action(Action { work: Work::Launch { estimated_ns, .. }, .. }) => *estimated_ns,
            Step::Action(Action { cost, .. }) => (cost.bytes + cost.flops) as u64 / BYTES_PER_NS,
            Step::Repeat { count, body, .. } => estimate(body).saturating_mul(*count),
            Step::Case { branches, .. } => branches.iter().map(|branch| estimate(branch)).max().unwrap_or(0),
            Step::While { .. } | Step::Call { .. } => QUICK_NS,
        });
    }
    total.min(QUICK_NS)
}

struct CpuRunner {
    plan: Plan<Work>,
    scratch_bytes: usize,
    /// It waits for others, or loops for as long as its data says. On the caller's thread, Ctrl-C could not end that.
    may_block: bool,
    /// The compiler's estimate at first, and then the time of the last run.
    expected_ns: AtomicU64,
    _code: Arc<Code>,
}

impl Runner for CpuRunner {
    fn is_quick(&self) -> bool {
        !self.may_block && self.expected_ns.load(Ordering::Relaxed) < QUICK_NS
    }

    unsafe fn run(&self, mut bindings: Bindings, context: &RunContext) -> Result<()> {
        thread_local!(static SPARE: Cell<(Scratch, Vec<usize>)> = Cell::default());
        let (mut memory, addresses) = SPARE.take();
        let scratch =
            memory.at_least(self.scratch_bytes).ok_or_else(|| error!(ResourceExhausted, "out of scratch memory"))?;
        let mut machine = CpuMachine { context, scratch, addresses, start: Instant::now() };
        bindings.bases.resize(self.plan.bases, 0);
        let result = walk::run(&mut machine, &self.plan.steps, &mut bindings.bases, context);
        self.expected_ns.store(machine.start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        SPARE.set((memory, machine.addresses));
        result
    }
}

struct CpuMachine<'a> {
    context: &'a RunContext<'a>,
    scratch: *mut u8,
    /// Of the action being performed.
    addresses: Vec<usize>,
    start: Instant,
}

impl CpuMachine<'_> {
    #[inline]
    fn dispatch(&mut self, action: &Action<Work>) -> Result<()> {
        let addresses = &self.addresses[..];
        match &action.work {
            &Work::Launch { entry, split, scratch_bytes, .. } => {
                // SAFETY: the kernel gets the slices that the plan names, blocks that no other thread has, and this
                // thread's scratch memory.
                let call = |blocks: Range<u64>, scratch| unsafe {
                    entry(addresses.as_ptr(), blocks.start as i64, blocks.end as i64, scratch)
                };
                if split.threads == 1 {
                    call(0..split.blocks, self.scratch)
                } else {
                    pool::run(split, self.scratch, scratch_bytes, &call)
                }
                Ok(())
            }
            Work::Copy => self.copy(addresses[1], addresses[0], action.places[0].size),
            &Work::Fill(pattern) => {
                share_bytes(action.places[0].size, |range| {
                    // SAFETY: the range lies in the slice that the plan names, and no other thread has it.
                    let bytes =
                        unsafe { std::slice::from_raw_parts_mut((addresses[0] + range.start) as *mut u8, range.len()) };
                    let (words, tail) = bytes.as_chunks_mut();
                    words.fill(pattern);
                    tail.copy_from_slice(&pattern[..tail.len()]);
                });
                Ok(())
            }
            // SAFETY: the addresses are in the order of the command's accesses.
            Work::Fft(plan) => unsafe { plan.run(addresses[0], addresses[1], self.context.allocator) },
            // SAFETY: as above.
            Work::LinAlg(call) => unsafe { run_linalg(call, addresses) },
            // SAFETY: as above.
            Work::Host(work) => unsafe { work.run(self.context, addresses) },
        }
    }
}

fn share_bytes(size: u64, body: impl Fn(Range<usize>) + Sync) {
    if size <= BLOCK_BYTES {
        return body(0..size as usize);
    }
    let byte = |block: u64| size.min(block * BLOCK_BYTES) as usize;
    let split = Split::new(size.div_ceil(BLOCK_BYTES), size / BYTES_PER_NS);
    pool::run(split, std::ptr::null_mut(), 0, &|blocks, _| body(byte(blocks.start)..byte(blocks.end)));
}

/// # Safety
/// As for [`host_copy`].
pub unsafe fn copy(to: usize, from: usize, size: u64) {
    // SAFETY: passed on from the caller.
    share_bytes(size, |range| drop(unsafe { host_copy(to + range.start, from + range.start, range.len() as u64) }));
}

impl Machine for CpuMachine<'_> {
    type Work = Work;

    #[inline]
    fn perform(&mut self, action: &Action<Work>, bases: &[usize]) -> Result<()> {
        self.addresses.clear();
        self.addresses.extend(action.places.iter().map(|place| place.address(bases)));
        let Some(profile) = self.context.profile else { return self.dispatch(action) };
        let start = self.start.elapsed();
        self.dispatch(action)?;
        let duration = self.start.elapsed() - start;
        profile.0.lock().push(action.span(start, duration));
        Ok(())
    }

    fn copy(&mut self, to: usize, from: usize, size: u64) -> Result<()> {
        if to != from {
            // SAFETY: a valid plan copies between slices that are the same or disjoint.
            unsafe { copy(to, from, size) };
        }
        Ok(())
    }

    fn read(&mut self, address: usize, size: u64) -> Result<u32> {
        // SAFETY: the plan names a slice of this size.
        Ok(unsafe {
            if size == 1 { (address as *const u8).read().into() } else { (address as *const u32).read_unaligned() }
        })
    }
}
