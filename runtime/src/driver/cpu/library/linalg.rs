//! Runs a `LinAlg` command with `xlac-linalg`.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;
use xlac_linalg::{Array, Element, Threads};

use crate::Result;
use crate::driver::cpu::pool::{self, Split};
use crate::error::ensure;
use crate::format::{ElementType, LinAlg, Routine, Transpose};

/// A matrix that takes one core this long repays several.
const LARGE_NS: u64 = 200_000;

/// Threads share out the matrices of a batch, or else the work on each of a few large ones.
///
/// # Safety
/// `addresses` are those of the command's operands and results, in host memory.
pub unsafe fn run_linalg(command: &LinAlg, addresses: &[usize]) -> Result<()> {
    let first = &command.operands[0].shape;
    let (batch_dims, routine) = (&first.dims[..first.dims.len() - 2], routine(command));
    let batch = batch_dims.iter().product::<i64>() as u64;
    let element = match first.element() {
        ElementType::F32 => Element::F32,
        ElementType::F64 => Element::F64,
        ElementType::C64 => Element::C64,
        _ => Element::C128,
    };
    let arrays = command.operands.iter().chain(&command.results).zip(addresses).map(|(tensor, &address)| {
        let [rows, columns] = tensor.shape.matrix_size(batch_dims.len());
        Array { address, rows, columns }
    });
    let (arrays, failed) = (arrays.collect::<SmallVec<[_; 5]>>(), AtomicBool::new(false));
    let run = |items: Range<u64>, threads: Threads| {
        let (arrays, items) = (&arrays[..], items.start as usize..items.end as usize);
        // SAFETY: the loader checked the shapes, and no other thread has these matrices.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| unsafe { xlac_linalg::run(routine, element, arrays, items, threads) }));
        failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
    };
    let (each_ns, threads) = (estimated_ns(command.routine(), &arrays), pool::threads());
    if each_ns >= LARGE_NS && batch * 4 <= (threads as u64).max(4) {
        run(0..batch, Threads { count: threads, share: &share });
    } else {
        pool::run(Split::new(batch, batch.saturating_mul(each_ns)), std::ptr::null_mut(), 0, &|items, _| {
            run(items, Threads::ONE)
        });
    }
    ensure!(!failed.into_inner(), Internal, "the routine failed, perhaps for lack of host memory");
    Ok(())
}

fn share(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let split = Split::new(tasks as u64, tasks as u64 * LARGE_NS);
    pool::run(split, std::ptr::null_mut(), 0, &|tasks, _| tasks.for_each(|index| task(index as usize)));
}

fn routine(command: &LinAlg) -> xlac_linalg::Routine {
    use xlac_linalg::Routine as To;
    let &LinAlg { lower, left_side, unit_diagonal, perturb, .. } = command;
    let (transpose, conjugate) = (command.transpose() != Transpose::None, command.transpose() == Transpose::Adjoint);
    match command.routine() {
        Routine::Cholesky => To::Cholesky { lower },
        Routine::CholeskyUpdate => To::CholeskyUpdate,
        Routine::TriangularSolve => To::TriangularSolve { lower, left_side, unit_diagonal, transpose, conjugate },
        Routine::TridiagonalSolve => To::TridiagonalSolve { perturb },
        Routine::Lu => To::Lu,
        Routine::Qr => To::Qr,
        Routine::PivotedQr => To::PivotedQr,
        Routine::HouseholderProduct => To::HouseholderProduct,
        Routine::HouseholderMultiply => To::HouseholderMultiply { left_side, adjoint: transpose },
        Routine::Hessenberg => To::Hessenberg,
        Routine::Tridiagonal => To::Tridiagonal { lower },
        Routine::Eigh => To::Eigh { lower },
        Routine::Svd => To::Svd,
        Routine::Schur => To::Schur,
        Routine::Eig => To::Eig { left: left_side, right: command.results.len() > 1 + usize::from(left_side) },
    }
}

/// A rough time for one matrix on one core: a cost for each element, and one for each step of elimination on it.
fn estimated_ns(routine: Routine, arrays: &[Array]) -> u64 {
    let elements = arrays.iter().map(|array| array.rows * array.columns).max().unwrap_or(0) as f64;
    let steps = arrays[0].rows.min(arrays[0].columns) as f64;
    let (element_ns, step_ns) = match routine {
        Routine::CholeskyUpdate | Routine::TridiagonalSolve => (10.0, 0.0),
        Routine::TriangularSolve if arrays[1].rows.min(arrays[1].columns) == 1 => (1.0, 0.0),
        Routine::Cholesky | Routine::TriangularSolve | Routine::Lu => (2.0, 0.015),
        Routine::Qr | Routine::HouseholderProduct | Routine::HouseholderMultiply => (5.0, 0.05),
        Routine::PivotedQr | Routine::Hessenberg | Routine::Tridiagonal => (10.0, 0.2),
        Routine::Eigh | Routine::Svd | Routine::Schur | Routine::Eig => (60.0, 0.2),
    };
    (50.0 + elements * (element_ns + steps * step_ns)) as u64
}
