//! Host memory for arrays. It comes from the system, not from a program's own allocator, which would cache it again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

const CACHE_LINE: usize = 64;
/// Of the ordinary pages of x86-64 and AArch64.
const MAX_PAGE: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Large arrays start at different offsets into their first page. If all were aligned alike, a kernel's streams would
/// compete for the same cache sets.
const STAGGER: usize = 4096 + 256;
const STAGGER_STEPS: usize = 16;

fn layout(size: usize) -> Option<Layout> {
    let (padding, alignment) = if size >= HUGE_PAGE { (STAGGER * STAGGER_STEPS, HUGE_PAGE) } else { (0, CACHE_LINE) };
    Layout::from_size_align(size.checked_add(padding)?.max(1), alignment).ok()
}

pub fn allocate(size: usize) -> Option<usize> {
    static LARGE_BLOCKS: AtomicUsize = AtomicUsize::new(0);
    let layout = layout(size)?;
    // SAFETY: the layout's size is not 0.
    let start = std::ptr::NonNull::new(unsafe { System.alloc(layout) })?.as_ptr();
    if size < HUGE_PAGE {
        return Some(start as usize);
    }
    // SAFETY: the range is this block's own, and the advice does not change its contents.
    unsafe { libc::madvise(start.cast(), layout.size(), libc::MADV_HUGEPAGE) };
    Some(start as usize + LARGE_BLOCKS.fetch_add(1, Ordering::Relaxed) % STAGGER_STEPS * STAGGER)
}

/// # Safety
/// The block came from [`allocate`] with this size, and nothing uses it.
pub unsafe fn release(address: usize, size: usize) {
    let layout = layout(size).expect("the block was allocated with this layout");
    // `malloc` keeps the pages of blocks of up to 32 MiB for itself.
    let pages = address.next_multiple_of(MAX_PAGE)..(address + size) / MAX_PAGE * MAX_PAGE;
    if !pages.is_empty() {
        // SAFETY: the pages lie within the block, whose contents no longer matter.
        unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
    }
    // SAFETY: rounding down undoes the stagger.
    unsafe { System.dealloc((address - address % layout.align()) as *mut u8, layout) };
}

/// One thread's scratch memory, which only grows.
#[derive(Default)]
pub struct Scratch(Vec<Line>);

#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "only kernels touch it")] [u8; CACHE_LINE]);

impl Scratch {
    pub fn at_least(&mut self, size: usize) -> Option<*mut u8> {
        self.0.try_reserve(size.div_ceil(CACHE_LINE)).ok()?;
        Some(self.0.as_mut_ptr().cast())
    }
}
