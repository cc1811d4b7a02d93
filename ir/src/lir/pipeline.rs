//! Statements with which warps of different roles pass tiles to each other, as NVIDIA's Hopper has them: mbarriers,
//! copies by the tensor memory accelerator (TMA), and clusters of blocks.

use super::{Address, Reg};
use crate::DType;

/// Rows of a tile that are this long are swizzled, as those of a [`Tile`](super::matrix::Tile) are.
pub const SWIZZLED_BYTES: i64 = 128;

/// An argument as a stack of matrices, from which [`Pipeline::Copy`] takes tiles. Dimensions go from the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub argument: u32,
    pub dtype: DType,
    /// Copies round each `F32` to TF32.
    pub tf32: bool,
    /// In elements, and each a multiple of 16 bytes. The fastest dimension is contiguous.
    pub start: i64,
    pub strides: [i64; 2],
    pub extents: [i64; 3],
    /// The columns and rows of a tile. A row is a multiple of 16 bytes, and at most [`SWIZZLED_BYTES`].
    pub tile: [i64; 2],
}

/// A `barrier` is a `U64` in shared memory. Its *phase* ends when all its arrivals and all the bytes that it expects
/// have come, and the next phase then starts. A `block` is an `I32` that counts within the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Pipeline {
    /// Others may use it after the next `Barrier` or `ClusterBarrier`.
    Init { barrier: Address, arrivals: u32 },
    /// In this block, an arrival publishes the thread's writes. In a named one it only says that its reads are over.
    Arrive { barrier: Address, block: Option<Reg> },
    /// Arrives, and makes the phase wait for so many bytes of copies too.
    Expect { barrier: Address, bytes: i64 },
    /// Waits while the barrier's count of ended phases has this `parity`, an `I32`.
    Await { barrier: Address, parity: Reg },
    /// Starts to copy the tile at some `I32` coordinates of a tensor map, with zeros for what lies outside it. `to` counts
    /// bytes, and is a multiple of 1024. A `multicast` goes to the same place and barrier in every block of the cluster.
    /// `streaming` is a hint that the tile is read only once, so that the cache should give it up first.
    Copy { map: u32, at: [Reg; 3], to: Address, barrier: Address, multicast: bool, streaming: bool },
    /// A hint that such a tile is copied soon.
    Prefetch { map: u32, at: [Reg; 3] },
    /// Starts to store a `U32` in a block's shared memory. It counts as four of the bytes that a `barrier` there expects.
    Send { word: Reg, to: Address, barrier: Address, block: Reg },
    /// Lets the matrix units read what the thread has stored in shared memory, after the next barrier.
    PublishTiles,
    /// All threads of the cluster meet, and see each other's writes.
    ClusterBarrier,
    /// Each thread of the warpgroup has so many registers from here on. To get more it waits until others give them up.
    Registers { count: u32, grows: bool },
    /// In a dependent launch, the point at which it waits. Without this statement, that is its start.
    AwaitEarlierLaunches,
}

impl TensorMap {
    pub fn is_swizzled(&self) -> bool {
        self.tile[0] * self.dtype.bytes() == SWIZZLED_BYTES
    }
}

impl Pipeline {
    pub fn registers_mut(&mut self) -> Vec<&mut Reg> {
        match self {
            Self::Init { barrier, .. } | Self::Expect { barrier, .. } => vec![&mut barrier.offset],
            Self::Arrive { barrier, block } => [&mut barrier.offset].into_iter().chain(block).collect(),
            Self::Await { barrier, parity } => vec![&mut barrier.offset, parity],
            Self::Copy { at, to, barrier, .. } => at.iter_mut().chain([&mut to.offset, &mut barrier.offset]).collect(),
            Self::Prefetch { at, .. } => at.iter_mut().collect(),
            Self::Send { word, to, barrier, block } => vec![word, &mut to.offset, &mut barrier.offset, block],
            Self::PublishTiles | Self::ClusterBarrier | Self::Registers { .. } | Self::AwaitEarlierLaunches => {
                Vec::new()
            }
        }
    }
}
