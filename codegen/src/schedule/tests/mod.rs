//! Each schedule, emulated at awkward sizes, against the definition of its kernel.

mod alternatives;
mod cpu;
mod gemm;
mod long_sums;
mod loops;
mod maps;
mod oracle;
mod pairs;
mod reductions;
mod scans;
mod sketch;
mod sliding;
mod sorts;
