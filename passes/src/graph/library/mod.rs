//! The passes that suit matmuls and convolutions to cuBLASLt and cuDNN.

pub mod epilogue;
pub mod gemm;
pub mod pipeline;
pub mod transpose_weights;

mod gelu;
mod split_k;
