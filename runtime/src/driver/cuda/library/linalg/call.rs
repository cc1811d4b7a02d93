//! What the routines share: their matrices, temporary memory, and the kernels that move matrices about.

use crate::Result;
use crate::driver::cuda::context::{Context, call};
use crate::driver::cuda::library::helpers::Grid;
use crate::driver::cuda::library::{Scratch, Solver};
use crate::format::{ElementType, LinAlg};

/// Calls the function for `$element` that is like the named one for f32, casting each argument.
macro_rules! typed {
    ($element:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::driver::cuda::library::binding::{Symbol, status};
        use $crate::driver::cuda::library::{linalg::call::typed_name, type_index};
        static SYMBOLS: [Symbol; 4] = [const { Symbol::new() }; 4];
        let index = type_index($element);
        status!(@ $function, &SYMBOLS[index], typed_name(stringify!($function), index), $($argument as _),*)
    }};
}
pub(super) use typed;

/// Complex routines are unitary and Hermitian where real ones are orthogonal and symmetric.
pub fn typed_name(single: &str, index: usize) -> String {
    let (library, routine) = single.split_once('S').expect("the name has the letter of f32");
    let routine = match routine.split_at(2) {
        ("or", rest) if index >= 2 => format!("un{rest}"),
        ("sy", rest) if index >= 2 => format!("he{rest}"),
        _ => routine.to_owned(),
    };
    format!("{library}{}{routine}", ['S', 'D', 'C', 'Z'][index])
}

/// A batch of dense row-major matrices on the card.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub address: usize,
    pub rows: usize,
    pub columns: usize,
    pub element_bytes: usize,
}

impl Matrices {
    pub fn bytes(self) -> usize {
        self.rows * self.columns * self.element_bytes
    }

    pub fn at(self, index: usize) -> usize {
        self.address + index * self.bytes()
    }

    /// The batch that starts with this matrix.
    pub fn skip(self, index: usize) -> Self {
        Self { address: self.at(index), ..self }
    }

    pub fn view(self) -> View {
        View { address: self.address, strides: [self.rows * self.columns, self.columns, 1], ..View::default() }
    }

    pub fn transposed(self) -> View {
        View { strides: [self.rows * self.columns, 1, self.columns], ..self.view() }
    }
}

/// What [`Call::gather`] reads. Its size is that of the destination.
#[derive(Clone, Copy, Default)]
pub struct View {
    address: usize,
    /// In elements, from one matrix, row and column to the next.
    strides: [usize; 3],
    conjugate: bool,
    is_checked: bool,
    /// A `Clear` of `helpers.cu`.
    clear: usize,
}

impl View {
    pub fn conjugated(self, conjugate: bool) -> Self {
        Self { conjugate, ..self }
    }

    /// A matrix whose status is not 0 reads as NaNs.
    pub fn checked(self) -> Self {
        Self { is_checked: true, ..self }
    }

    /// The other triangle reads as zeros.
    pub fn triangle(self, lower: bool) -> Self {
        Self { clear: if lower { 1 } else { 2 }, ..self }
    }
}

/// One command. Its methods trust the matrices that [`Call::new`] gives.
pub struct Call<'a> {
    pub context: &'a Context,
    pub solver: &'a Solver,
    pub command: &'a LinAlg,
    pub scratch: Scratch<'a>,
    pub element: ElementType,
    pub batch: usize,
    /// An i32 for each matrix, 0 on success.
    pub statuses: usize,
}

impl<'a> Call<'a> {
    /// Also gives the command's operands and results.
    ///
    /// # Safety
    /// `addresses` are those of the command's accesses.
    pub unsafe fn new(
        context: &'a Context,
        solver: &'a Solver,
        command: &'a LinAlg,
        addresses: &[usize],
        mut scratch: Scratch<'a>,
    ) -> Result<(Self, Vec<Matrices>)> {
        let first = &command.operands[0].shape;
        let batch_rank = first.dims.len() - 2;
        let batch = first.dims[..batch_rank].iter().product::<i64>() as usize;
        let matrices = command.operands.iter().chain(&command.results).zip(addresses).map(|(tensor, &address)| {
            let [rows, columns] = tensor.shape.matrix_size(batch_rank);
            Matrices { address, rows, columns, element_bytes: tensor.shape.element().bytes() as usize }
        });
        solver.set_stream(&context.compute)?;
        let statuses = scratch.take(4 * batch)?;
        Ok((Self { context, solver, command, scratch, element: first.element(), batch, statuses }, matrices.collect()))
    }

    /// A batched routine gives a matrix few threads, so it needs enough matrices to fill the card.
    pub fn is_batched(&self, order: usize) -> bool {
        self.batch > 1 && order <= 128 * self.batch
    }

    /// Calls `routine` with each matrix's index and the address of its status.
    pub fn each(&self, routine: impl Fn(usize, usize) -> Result<()>) -> Result<()> {
        (0..self.batch).try_for_each(|index| routine(index, self.statuses + 4 * index))
    }

    /// Memory for as many elements as `ask` stores, and that number.
    pub fn workspace(&mut self, ask: impl FnOnce(*mut i32) -> Result<()>) -> Result<(usize, i32)> {
        let mut size = 0;
        ask(&mut size)?;
        Ok((self.scratch.take(size as usize * self.element.bytes() as usize)?, size))
    }

    pub fn temporary(&mut self, rows: usize, columns: usize) -> Result<Matrices> {
        let matrices = Matrices { address: 0, rows, columns, element_bytes: self.element.bytes() as usize };
        Ok(Matrices { address: self.scratch.take(self.batch * matrices.bytes())?, ..matrices })
    }

    /// A copy that the libraries see as the matrices themselves.
    pub fn column_major(&mut self, matrices: Matrices) -> Result<Matrices> {
        let transposed = self.temporary(matrices.columns, matrices.rows)?;
        self.gather(transposed, matrices.transposed()).map(|()| transposed)
    }

    /// An array on the card with each matrix's address.
    pub fn pointers(&mut self, matrices: Matrices) -> Result<usize> {
        let address = self.scratch.take(8 * self.batch)?;
        self.launch("pointers", &[self.batch, address, matrices.address, matrices.bytes()]).map(|()| address)
    }

    pub fn copy(&self, to: Matrices, from: Matrices) -> Result<()> {
        // SAFETY: the two are equally large.
        unsafe { self.context.compute.copy(to.address, from.address, (self.batch * from.bytes()) as u64) }
    }

    /// Zeroes temporary memory.
    pub fn clear(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the callers have taken the memory.
        unsafe { call!(cuMemsetD8Async(address as u64, 0, bytes, self.context.compute.raw())) }
    }

    /// `from` is disjoint from `to`, or its plain view.
    pub fn gather(&self, to: Matrices, from: View) -> Result<()> {
        let sizes = [self.batch * to.rows * to.columns, to.rows, to.columns, to.address, from.address];
        let options = [from.conjugate.into(), if from.is_checked { self.statuses } else { 0 }, from.clear];
        let parameters = [&sizes[..], &from.strides, &options].concat();
        if from.strides[1] != 1 || to.rows.min(to.columns) < 24 {
            return self.launch("gather", &parameters);
        }
        let blocks = self.batch * to.rows.div_ceil(32) * to.columns.div_ceil(32);
        self.launch_grid("transpose", Grid { blocks, threads: 256, shared_bytes: 0 }, &parameters)
    }

    /// Runs a kernel of `helpers.cu` whose first parameter counts its threads.
    pub fn launch(&self, kernel: &str, parameters: &[usize]) -> Result<()> {
        self.launch_grid(kernel, Grid::of_threads(parameters[0]), parameters)
    }

    /// Runs one with a block for each matrix. Its first parameter, which this adds, says whether that fits shared memory.
    pub fn launch_blocks(&self, kernel: &str, a: Matrices, parameters: &[usize]) -> Result<()> {
        let shared_bytes = if a.bytes() <= 48 << 10 { a.bytes() } else { 0 };
        let grid = Grid { blocks: self.batch, threads: a.columns.next_multiple_of(32).min(256), shared_bytes };
        self.launch_grid(kernel, grid, &[&[shared_bytes], parameters].concat())
    }

    pub fn launch_grid(&self, kernel: &str, grid: Grid, parameters: &[usize]) -> Result<()> {
        let kernel = self.context.libraries.helpers.kernel(kernel, self.element, grid)?;
        // SAFETY: the callers pass the parameters that the kernel declares.
        unsafe { kernel.launch(&self.context.compute, parameters) }
    }
}
