//! The representations that the compiler works on.
//!
//! A program is a [`graph::Graph`] of tensor operations. Fusion cuts it into [`kernel::Kernel`]s, which have named
//! axes and no threads. Scheduling turns each into [`lir::Program`]s, which emitters print as they stand.

pub mod accuracy;
pub mod attention;
pub mod graph;
pub mod index;
pub mod interpret;
pub mod kernel;
pub mod lir;
pub mod scalar;

mod dtype;
mod literal;
mod target;
mod target_table;
mod tensor_type;

pub use dtype::{Class, DType, FloatFormat, Specials};
pub use literal::Literal;
pub use target::{Execution, MatrixUnit, Target};
pub use tensor_type::{Dims, TensorType, row_major_strides};

/// Declares a `u32` index into a side table.
#[macro_export]
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }
    };
}

/// Displays `items` with commas between them.
pub fn commas<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
