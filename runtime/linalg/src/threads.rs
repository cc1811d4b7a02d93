//! Shares the work on one large matrix among the caller's threads, in strips of columns.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::reborrow::Reborrow;
use faer::{Accum, MatMut, MatRef, Par};

use crate::dense;
use crate::scalar::Scalar;

/// The least number of multiplications that repays a task.
const LEAST_WORK: usize = 1 << 18;
/// Strips are whole multiples of this wide, which suits a matmul's registers.
const WIDTH: usize = 16;

/// Runs each of a number of tasks once, and returns when all have ended.
pub type Share<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

#[derive(Clone, Copy)]
pub struct Threads<'a> {
    pub count: usize,
    pub share: Share<'a>,
}

impl Threads<'_> {
    pub const ONE: Self = Self { count: 1, share: &|tasks, task| (0..tasks).for_each(task) };

    /// Calls `body` on strips that cover `a`, each with its columns. An element takes `work` multiplications.
    pub(crate) fn by_columns<T: Scalar>(
        self,
        a: MatMut<T>,
        work: usize,
        body: impl Fn(Range<usize>, MatMut<T>) + Sync,
    ) {
        let columns = a.ncols();
        let strips = (a.nrows() * columns * work / LEAST_WORK).min(self.count).min(columns / WIDTH);
        if strips <= 1 {
            return body(0..columns, a);
        }
        let (a, width) = (a.rb(), columns.div_ceil(strips).next_multiple_of(WIDTH));
        (self.share)(columns.div_ceil(width), &|strip| {
            let range = strip * width..columns.min((strip + 1) * width);
            // SAFETY: `a` was borrowed mutably, and each task has other columns of it.
            body(range.clone(), unsafe { a.get(.., range).const_cast() });
        });
    }

    pub(crate) fn copy<T: Scalar>(self, to: MatMut<T>, from: MatRef<T>) {
        self.by_columns(to, 16, |columns, to| dense::copy(to, from.get(.., columns)));
    }

    /// `c -= a · b`, in strips along the longer side.
    pub(crate) fn subtract_product<T: Scalar>(self, c: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
        let (c, a, b) =
            if c.nrows() > c.ncols() { (c.transpose_mut(), b.transpose(), a.transpose()) } else { (c, a, b) };
        self.by_columns(c, a.ncols(), |columns, c| matmul(c, Accum::Add, a, b.get(.., columns), -T::ONE, Par::Seq));
    }

    /// Runs one of faer's solvers on matrices of this order. Those can use only rayon's threads, which take long to
    /// gather, so that is done once, and only for large matrices.
    pub(crate) fn with_rayon(self, order: usize, solve: impl FnOnce(Par) + Send) {
        match self.count.min(order / 192) {
            0 | 1 => solve(Par::Seq),
            count => spindle::with_lock(count, || solve(Par::rayon(count))),
        }
    }
}
