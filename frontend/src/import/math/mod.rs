//! Functions that the graph has no operation for, written out in those that it has.

mod coefficients;
pub mod complex;
pub mod real;
pub mod special;
mod term;

pub use self::term::{Term, formula};
