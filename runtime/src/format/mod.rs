//! The `.pjx` format: a prost schema, the container around it, and the checks that loading makes.
//!
//! Field tags and enum numbers are the wire format. They are never changed or reused.

mod bind;
mod collective;
mod container;
mod describe;
mod dynamic;
mod library;
mod plan;
mod program;
mod shape;
mod validate;
mod validate_library;

pub use collective::*;
pub use container::{BlobId, FORMAT_VERSION, Pjx};
pub use dynamic::*;
pub use library::*;
pub use plan::*;
pub use program::*;
pub use shape::{ElementType, Shape};
