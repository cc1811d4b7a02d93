//! Fourier transforms and dense linear algebra on the CPU, shared out over the pool.

mod fft;
mod linalg;

pub use fft::FftPlan;
pub use linalg::run_linalg;
