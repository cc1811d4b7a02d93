//! Each schedule, emulated at awkward sizes, against the definition of its kernel.

mod long_sums;
mod loops;
mod maps;
mod matmul;
mod oracle;
mod pairs;
mod reductions;
mod sketch;
mod sliding;
mod vectors;
