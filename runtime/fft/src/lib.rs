//! Fourier transforms on the CPU, through RustFFT and RealFFT, in the arrays' own precision.
//!
//! A transform is one pass for each axis. A pass works on all lines along its axis, of all signals, so threads share
//! one large transform as they share a batch of small ones.
//!
//! The interface has no generics, so that all of this is compiled once, and optimised even in a debug build.

use std::ops::Range;
use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// Lines that are not contiguous are gathered this many at a time, so that whole cache lines are used.
const GROUP: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Forward,
    Inverse,
    RealToComplex,
    ComplexToReal,
}

/// Independent tasks, which threads may share.
#[derive(Clone, Copy)]
pub struct Tasks {
    pub count: usize,
    /// Of all of them, on one thread.
    pub estimated_ns: u64,
    pub scratch_bytes: usize,
}

/// Runs some of the tasks, with scratch memory that is aligned to 64 bytes.
pub type Body<'a> = &'a (dyn Fn(Range<usize>, *mut u8) + Sync);

/// Calls the body on ranges that cover the tasks once, each time with scratch memory that no other thread has.
pub type Share<'a> = &'a mut dyn FnMut(Tasks, Body);

pub trait Plan: Send + Sync {
    fn workspace_bytes(&self) -> usize;

    /// # Safety
    /// The three addresses are of disjoint, aligned arrays of the planned sizes, and `share` keeps its contract.
    unsafe fn run(&self, from: usize, to: usize, workspace: usize, share: Share);
}

/// A transform over the last axes of `batch` dense signals. No length is 0. The inverse transforms are normalised.
pub fn plan(kind: Kind, double: bool, batch: usize, lengths: &[usize]) -> Box<dyn Plan> {
    if double {
        Box::new(Transform::<f64>::new(kind, batch, lengths))
    } else {
        Box::new(Transform::<f32>::new(kind, batch, lengths))
    }
}

struct Transform<T> {
    last: LastAxis<T>,
    /// The other axes, from the innermost on.
    outer: Vec<Arc<dyn Fft<T>>>,
    /// The number of lines along the last axis, and their length in the signal and in the spectrum.
    rows: usize,
    length: usize,
    width: usize,
    /// The normalisation of an inverse transform.
    scale: T,
}

enum LastAxis<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

/// # Safety
/// The elements are valid, and nothing else writes them while the slice lives.
unsafe fn elements<'a, T>(address: usize, start: usize, count: usize) -> &'a [T] {
    // SAFETY: passed on from the caller.
    unsafe { std::slice::from_raw_parts((address as *const T).add(start), count) }
}

/// # Safety
/// The elements are valid, and nothing else uses them while the slice lives.
unsafe fn elements_mut<'a, T>(address: usize, start: usize, count: usize) -> &'a mut [T] {
    // SAFETY: passed on from the caller.
    unsafe { std::slice::from_raw_parts_mut((address as *mut T).add(start), count) }
}

impl<T: FftNum> Transform<T> {
    fn new(kind: Kind, batch: usize, lengths: &[usize]) -> Self {
        let (&length, outer) = lengths.split_last().expect("a transform has an axis");
        let inverse = matches!(kind, Kind::Inverse | Kind::ComplexToReal);
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut planner = FftPlanner::new();
        let (last, width) = match kind {
            Kind::Forward | Kind::Inverse => (LastAxis::Complex(planner.plan_fft(length, direction)), length),
            Kind::RealToComplex => (LastAxis::FromReal(RealFftPlanner::new().plan_fft_forward(length)), length / 2 + 1),
            Kind::ComplexToReal => (LastAxis::ToReal(RealFftPlanner::new().plan_fft_inverse(length)), length / 2 + 1),
        };
        let divisor = if inverse { lengths.iter().product() } else { 1 };
        Self {
            last,
            outer: outer.iter().rev().map(|&length| planner.plan_fft(length, direction)).collect(),
            rows: batch * outer.iter().product::<usize>(),
            length,
            width,
            scale: T::from_f64(1.0 / divisor as f64).expect("a float is made from a float"),
        }
    }

    /// Shares out `count` tasks of a pass along an axis of this length. `body` gets complex scratch memory.
    fn pass(
        &self,
        share: Share,
        (count, length, scratch): (usize, usize, usize),
        body: impl Fn(Range<usize>, &mut [Complex<T>]) + Sync,
    ) {
        let bytes = self.rows * self.width * size_of::<Complex<T>>();
        let estimated_ns = bytes as u64 * u64::from(length.ilog2() + 4) / 64;
        share(
            Tasks { count, estimated_ns, scratch_bytes: scratch.max(1) * size_of::<Complex<T>>() },
            &|tasks, memory| {
                // SAFETY: the contract of `Share`. The memory holds floats, which are written before they are read.
                body(tasks, unsafe { elements_mut(memory as usize, 0, scratch) })
            },
        );
    }

    /// # Safety
    /// `from` and `to` hold the pass's operand and result, and are disjoint.
    unsafe fn along_last_axis(&self, from: usize, to: usize, share: Share) {
        let &Self { rows, length, width, scale, .. } = self;
        match &self.last {
            LastAxis::Complex(fft) => {
                self.pass(share, (rows, length, fft.get_inplace_scratch_len()), |rows, scratch| {
                    // Several short rows go in one call, but few enough to stay in the cache after being copied.
                    let step = (2048 / length).max(1);
                    for row in rows.clone().step_by(step) {
                        let (start, count) = (row * length, step.min(rows.end - row) * length);
                        // SAFETY: these rows are this task's.
                        let (from, to) =
                            unsafe { (elements::<Complex<T>>(from, start, count), elements_mut(to, start, count)) };
                        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.scale(scale));
                        fft.process_with_scratch(to, scratch);
                    }
                })
            }
            LastAxis::FromReal(fft) => {
                self.pass(share, (rows, length, width + fft.get_scratch_len()), |rows, scratch| {
                    let (line, scratch) = scratch.split_at_mut(width);
                    // SAFETY: a complex number is two real ones, and `length` is at most twice `width`.
                    let line = unsafe { elements_mut::<T>(line.as_mut_ptr() as usize, 0, length) };
                    for row in rows {
                        // SAFETY: this row is this task's.
                        let (from, to) =
                            unsafe { (elements(from, row * length, length), elements_mut(to, row * width, width)) };
                        line.copy_from_slice(from);
                        fft.process_with_scratch(line, to, scratch).expect("the lengths are the plan's");
                    }
                })
            }
            LastAxis::ToReal(fft) => {
                self.pass(share, (rows, length, width + fft.get_scratch_len()), |rows, scratch| {
                    let (line, scratch) = scratch.split_at_mut(width);
                    for row in rows {
                        // SAFETY: this row is this task's.
                        let (from, to) = unsafe {
                            (elements::<Complex<T>>(from, row * width, width), elements_mut(to, row * length, length))
                        };
                        line.iter_mut().zip(from).for_each(|(to, from)| *to = from.scale(scale));
                        // As in NumPy, only the real parts count of the frequencies that are their own mirror images.
                        line[0].im = T::zero();
                        if length.is_multiple_of(2) {
                            line[width - 1].im = T::zero();
                        }
                        fft.process_with_scratch(line, to, scratch).expect("the lengths are the plan's");
                    }
                })
            }
        }
    }

    /// The first pass reads `from`, and the others work in place.
    ///
    /// # Safety
    /// `from` and `to` hold spectra, and are the same or disjoint.
    unsafe fn along_outer_axes(&self, mut from: usize, to: usize, share: Share) {
        let mut stride = self.width;
        for fft in &self.outer {
            let (length, groups) = (fft.len(), stride.div_ceil(GROUP));
            let (tasks, gathered) = (self.rows * self.width / (length * stride) * groups, length * GROUP.min(stride));
            self.pass(share, (tasks, length, gathered + fft.get_inplace_scratch_len()), |tasks, scratch| {
                let (lines, scratch) = scratch.split_at_mut(gathered);
                for task in tasks {
                    let first = task % groups * GROUP;
                    let (start, count) = (task / groups * length * stride + first, GROUP.min(stride - first));
                    let lines = &mut lines[..count * length];
                    // SAFETY: `length` runs of `count` elements, `stride` apart, are this task's in both arrays.
                    unsafe {
                        let (from, to) = ((from as *const Complex<T>).add(start), (to as *mut Complex<T>).add(start));
                        transpose(from, stride, lines.as_mut_ptr(), length, (length, count));
                        fft.process_with_scratch(lines, scratch);
                        transpose(lines.as_ptr(), length, to, stride, (count, length));
                    }
                }
            });
            (from, stride) = (to, stride * length);
        }
    }
}

/// `to[j][i] = from[i][j]`, in square tiles, whose rows are copied whole.
///
/// # Safety
/// `from` is a matrix of this size, and `to` a disjoint one of the transposed size, with these strides between rows.
unsafe fn transpose<T: Copy>(from: *const T, from_stride: usize, to: *mut T, to_stride: usize, size: (usize, usize)) {
    const TILE: usize = 4;
    let (rows, columns) = size;
    let (tiled_rows, tiled_columns) = (rows / TILE * TILE, columns / TILE * TILE);
    // SAFETY: every index lies within the sizes.
    unsafe {
        let tile = |i: usize, j: usize| {
            let tile: [[T; TILE]; TILE] = std::array::from_fn(|k| *from.add((i + k) * from_stride + j).cast());
            (0..TILE).for_each(|k| *to.add((j + k) * to_stride + i).cast() = tile.map(|row| row[k]));
        };
        // The inner loop is along the short side, where it finishes the cache lines that it has begun.
        if rows > columns {
            (0..tiled_rows).step_by(TILE).for_each(|i| (0..tiled_columns).step_by(TILE).for_each(|j| tile(i, j)));
        } else {
            (0..tiled_columns).step_by(TILE).for_each(|j| (0..tiled_rows).step_by(TILE).for_each(|i| tile(i, j)));
        }
        for i in 0..rows {
            for j in if i < tiled_rows { tiled_columns } else { 0 }..columns {
                *to.add(j * to_stride + i) = *from.add(i * from_stride + j);
            }
        }
    }
}

impl<T: FftNum> Plan for Transform<T> {
    fn workspace_bytes(&self) -> usize {
        let needed = matches!(self.last, LastAxis::ToReal(_)) && !self.outer.is_empty();
        if needed { self.rows * self.width * size_of::<Complex<T>>() } else { 0 }
    }

    unsafe fn run(&self, from: usize, to: usize, workspace: usize, share: Share) {
        // SAFETY: passed on from the caller. The workspace holds a spectrum.
        unsafe {
            if self.workspace_bytes() > 0 {
                self.along_outer_axes(from, workspace, share);
                self.along_last_axis(workspace, to, share);
            } else {
                self.along_last_axis(from, to, share);
                self.along_outer_axes(to, to, share);
            }
        }
    }
}
