//! PTX that both ways to an NVIDIA card need, through LLVM and through CUDA C.

pub mod float8;
pub mod matrix;
pub mod pipeline;
pub mod short_integers;
