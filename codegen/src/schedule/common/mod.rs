//! What the schedules of all devices are built from.

pub mod arithmetic;
pub mod attention;
pub mod cost;
pub mod evaluate;
pub mod gemm;
pub mod phase;
pub mod program;
pub mod scan;
pub mod sort;
pub mod space;
