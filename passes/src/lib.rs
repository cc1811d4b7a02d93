//! From a graph to fused kernels and a plan of buffers, as plain functions. Start at [`pipeline::PASSES`].
//!
//! A program takes three forms, and each has a folder with its passes: `graph`, [`tasks`] and [`mod@plan`]. They share
//! `analysis`, which only reads graphs, and `rewrite`, which builds them.
//!
//! Lowering recurses over the nodes of one kernel, so run the passes on a thread with a large stack.

pub mod call_sites;
pub mod pipeline;
pub mod plan;
pub mod remarks;
pub mod tasks;

mod analysis;
mod graph;
mod rewrite;

pub use graph::expand::as_scan;
pub use graph::partition;
pub use pipeline::{Options, plan};
