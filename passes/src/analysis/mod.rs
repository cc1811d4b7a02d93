//! Facts about graphs. Nothing here changes one.

pub mod affine;
pub mod effort;
pub mod induction;
pub mod laws;
pub mod library;
pub mod operands;
pub mod signed_zeros;
pub mod stacking;
pub mod storage;
pub mod votes;
pub mod write_only;
