//! The passes for scatters whose updates may collide.

pub mod sort;
pub mod widen;
