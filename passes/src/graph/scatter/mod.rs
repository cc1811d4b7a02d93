//! The passes for scatters whose updates may collide.

pub mod privatize;
pub mod sort;
pub mod widen;
