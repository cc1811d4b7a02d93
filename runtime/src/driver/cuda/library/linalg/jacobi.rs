//! Hermitian eigenproblems and singular values of small matrices, by the kernels of `jacobi.cu`.

use super::call::{Call, Matrices};
use super::triangular::MAX_SMALL_ORDER;
use crate::Result;
use crate::driver::cuda::library::helpers::Grid;

/// The threads that share a pair of columns, as in `jacobi.cu`.
const GROUP: usize = 8;
/// What a block gets on every card, less the kernels' own arrays.
const MAX_SHARED_BYTES: usize = 60 << 10;
/// A block works through longer columns too slowly, unless there is a whole batch of them.
const MAX_LONE_ROWS: usize = 128;
const MIN_BATCH: usize = 8;

/// Whether the kernels take a batch of matrices of this size.
pub fn fits(batch: usize, [m, n]: [usize; 2], element_bytes: usize) -> bool {
    let (m, n) = (m.max(n), m.min(n));
    n <= MAX_SMALL_ORDER
        && pitch(m + n, element_bytes) * n * element_bytes <= MAX_SHARED_BYTES
        && (m <= MAX_LONE_ROWS || batch >= MIN_BATCH)
}

/// From one column to the next in shared memory. The groups of a warp should meet different banks.
fn pitch(height: usize, element_bytes: usize) -> usize {
    if element_bytes == 4 { (height + GROUP).next_multiple_of(2 * GROUP) - GROUP } else { height | 1 }
}

impl Call<'_> {
    pub fn suits_jacobi(&self, a: Matrices) -> bool {
        fits(self.batch, [a.rows, a.columns], a.element_bytes)
    }

    pub fn jacobi_eigh(&mut self, a: Matrices, vectors: Option<Matrices>, values: Matrices) -> Result<()> {
        let (packed, units) = self.scaled_triangle(a)?;
        let (lower, address) = (self.command.lower.into(), vectors.map_or(0, |vectors| vectors.address));
        self.rotate(
            "jacobi_eigh",
            packed,
            vectors.is_some(),
            &[a.rows, packed.address, lower, values.address, address],
        )?;
        self.restore(values, units)?;
        vectors.map_or(Ok(()), |vectors| self.gather(vectors, vectors.view().checked()))
    }

    /// A QR factorisation makes the kernel's left vectors orthonormal, and completes them.
    pub fn jacobi_svd(&mut self, a: Matrices, values: Matrices, vectors: Option<[Matrices; 2]>) -> Result<()> {
        let (packed, units) = self.scaled_tall(a)?;
        let (m, n) = (packed.columns, packed.rows);
        let Some([u, vh]) = vectors else {
            self.rotate("jacobi_svd", packed, false, &[m, n, packed.address, values.address, 0, 0])?;
            return self.restore(values, units);
        };
        let (left, right, scales) = (self.temporary(m, n)?, self.temporary(n, n)?, self.temporary(n, 1)?);
        let (reflectors, q) = (self.temporary(m, n)?, self.temporary(m, u.columns.max(vh.rows))?);
        self.rotate("jacobi_svd", packed, true, &[m, n, packed.address, values.address, left.address, right.address])?;
        self.launch_blocks("qr", left, &[m, n, reflectors.address, left.address, scales.address])?;
        self.reflect(reflectors, scales, q, None)?;
        self.launch("match_signs", &[self.batch * n * n, m, n, right.address, reflectors.address])?;
        self.restore(values, units)?;
        let factors = if a.rows > a.columns { [q.view(), right.view()] } else { [right.transposed(), q.transposed()] };
        self.gather(u, factors[0].checked())?;
        self.gather(vh, factors[1].checked())
    }

    /// Runs a kernel on column-major matrices. It cannot fail.
    fn rotate(&self, kernel: &str, packed: Matrices, has_vectors: bool, parameters: &[usize]) -> Result<()> {
        let (m, n) = (packed.columns, packed.rows);
        let pitch = pitch(if has_vectors { m + n } else { m }, packed.element_bytes);
        let shared_bytes = pitch * n * packed.element_bytes;
        let threads = (n.div_ceil(2) * GROUP).next_multiple_of(32);
        self.clear(self.statuses, 4 * self.batch)?;
        self.launch_grid(kernel, Grid { blocks: self.batch, threads, shared_bytes }, &[&[pitch], parameters].concat())
    }
}
