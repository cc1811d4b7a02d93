//! Flash attention on tensor cores. Each warp owns 16 rows, whose sums stay in its registers, and the block copies the
//! columns' vectors into shared memory a few steps ahead.
//!
//! A step multiplies the scores (Q K^T), turns them into weights, and adds the weighted values (P V). `warpgroup.rs` has
//! that arithmetic, and `block.rs` the copies and barriers around it.

mod block;
mod level;
mod memory;
mod mfma;
mod steps;
mod tiling;
mod warpgroup;
mod weights;

use tiling::Tiling;
pub use tiling::{Tile, candidates};
use xlac_ir::Target;
use xlac_ir::attention::Attention;

use crate::schedule::common::phase::Phase;

pub fn phase<'a>(attention: &'a Attention, tile: Tile, target: &Target) -> Phase<'a> {
    let tiling = Tiling::new(attention, tile, target);
    if target.has_mma() { block::phase(tiling, target) } else { mfma::phase(tiling) }
}
