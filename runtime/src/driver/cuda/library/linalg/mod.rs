//! Dense linear algebra through cuSOLVER and cuBLAS, or through `helpers.cu` for batches of small matrices.
//!
//! They are column-major, so they see each of our matrices as its transpose. Where the routine is symmetric under
//! that, the flags are flipped; elsewhere the matrices are transposed on the way in and out.

mod call;
mod householder;
mod jacobi;
mod spectral;
mod triangular;

use self::call::Call;
use super::Scratch;
use crate::Result;
use crate::driver::cuda::context::Context;
use crate::format::{LinAlg, Routine};

/// Up to this many elements, the host's cores finish a matrix sooner than an unbatched routine's many launches do.
const MAX_ELEMENTS_FOR_HOST: i64 = 256 * 256;

/// Whether the command runs on the card. The others are copied to the host, and run as they do on the CPU.
pub fn runs_on_card(command: &LinAlg) -> bool {
    let (batch, &[m, n]) = command.operands[0].shape.dims.split_last_chunk().expect("the first operand is a matrix");
    let (is_batch, is_small) = (batch.iter().any(|&size| size > 1), m * n <= MAX_ELEMENTS_FOR_HOST);
    let has_routine = match command.routine() {
        Routine::Cholesky | Routine::TriangularSolve | Routine::Qr | Routine::Eigh => true,
        Routine::HouseholderProduct | Routine::HouseholderMultiply => true,
        Routine::Lu => m == n || m.max(n) as usize <= triangular::MAX_SMALL_ORDER || !(is_batch && is_small),
        Routine::Svd => {
            let (count, bytes) = (batch.iter().product::<i64>(), command.operands[0].shape.element().bytes());
            jacobi::fits(count as usize, [m as usize, n as usize], bytes as usize) || !is_small
        }
        Routine::Eig | Routine::Schur | Routine::Hessenberg | Routine::Tridiagonal | Routine::PivotedQr => false,
        Routine::TridiagonalSolve | Routine::CholeskyUpdate => false,
    };
    has_routine && command.operands.iter().all(|operand| operand.shape.bytes() > 0)
}

/// # Safety
/// The command [runs on the card](runs_on_card), and `addresses` are those of its accesses.
pub unsafe fn run_linalg(context: &Context, command: &LinAlg, addresses: &[usize], scratch: Scratch) -> Result<()> {
    let solver = context.libraries.solver()?.lock();
    // SAFETY: passed on from the caller.
    let (mut call, matrices) = unsafe { Call::new(context, &solver, command, addresses, scratch) }?;
    match (command.routine(), &matrices[..]) {
        (Routine::Cholesky, &[a, factor]) => call.cholesky(a, factor),
        (Routine::TriangularSolve, &[a, b, x]) => call.triangular_solve(a, b, x),
        (Routine::Lu, &[a, lu, pivots, ref permutation @ ..]) => call.lu(a, lu, pivots, permutation.first()),
        (Routine::Qr, &[a, reflectors, scales]) => call.qr(a, reflectors, scales),
        (Routine::HouseholderProduct, &[reflectors, scales, q]) => call.householder_product(reflectors, scales, q),
        (Routine::HouseholderMultiply, &[reflectors, scales, c, product]) => {
            call.householder_multiply(reflectors, scales, c, product)
        }
        (Routine::Eigh, &[a, ref vectors @ .., values]) if call.suits_jacobi(a) => {
            call.jacobi_eigh(a, vectors.first().copied(), values)
        }
        (Routine::Eigh, &[a, values]) => call.eigenvalues(a, values),
        (Routine::Eigh, &[a, vectors, values]) => call.eigh(a, vectors, values),
        (Routine::Svd, &[a, values]) => call.svd(a, values, None),
        (Routine::Svd, &[a, values, u, vh]) => call.svd(a, values, Some([u, vh])),
        _ => unreachable!("the loader checked the number of tensors"),
    }
}
