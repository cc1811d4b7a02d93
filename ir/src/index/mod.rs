//! Index arithmetic: one algebra that composes, simplifies and bounds every address in the compiler.

mod divide;
mod expr;
mod guard;
mod map;

pub use expr::{Access, Atom, Expr, Variable};
pub use guard::Guard;
pub use map::{Coords, IndexMap, axes_of, delinearize, is_oversized, linearize};
