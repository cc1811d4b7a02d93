//! PTX that both ways to an NVIDIA card need, through LLVM and through CUDA C.

pub mod float8;
pub mod matrix;
pub mod pipeline;
pub mod short_integers;

/// How `prmt` is told which bytes to pick.
pub fn byte_selector(picks: [u8; 4]) -> u32 {
    picks.iter().rev().fold(0, |selector, &pick| selector << 4 | u32::from(pick))
}
