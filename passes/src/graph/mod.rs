//! The passes from graph to graph, one in each module. [`crate::pipeline`] gives their order.

pub mod attention;
pub mod carried_conditions;
pub mod defer_votes;
pub mod expand;
pub mod fma;
pub mod grouped_matmuls;
pub mod hide_constants;
pub mod if_conversion;
pub mod inline;
pub mod layout;
pub mod library;
pub mod masked_matmuls;
pub mod offload;
pub mod pack_weights;
pub mod parallel;
pub mod partition;
pub mod quantized_matmuls;
pub mod recurrence;
pub mod scatter;
pub mod simplify;
pub mod sink_finals;
pub mod sparse_updates;
pub mod speculate;
pub mod split_reductions;
pub mod unshare_fills;
