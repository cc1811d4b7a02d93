//! A target as data: all that passes and schedules may know of the hardware.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Execution {
    /// A block is one instruction stream over SIMD vectors.
    Vectors,
    /// A block is many threads, which run in warps of `warp` and share scratch memory.
    Threads { warp: u32 },
    /// A block is one instruction stream, whose units work on whole strips of elements in scratch memory.
    Strips,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub execution: Execution,
    /// The widest load of one thread.
    pub vector_bytes: u32,
    /// Vector registers of a core, or 32-bit registers of a thread.
    pub registers: u32,
    /// Cores or multiprocessors to keep busy. A nominal figure, so that code does not depend on the host.
    pub cores: u32,
    /// Shared memory of a block, or private cache of a core.
    pub scratch_bytes: u32,
    /// Bytes of main memory that the whole device moves in a nanosecond.
    pub bytes_per_ns: u32,
    /// Simple f32 operations that the whole device does in a nanosecond.
    pub ops_per_ns: u32,
    /// What starting one more kernel costs.
    pub launch_ns: u32,
    /// Whether a launch can start while the one before it is still finishing.
    pub overlaps_launches: bool,
    /// Whether one atomic can add a whole vector of f32 to main memory.
    pub wide_atomics: bool,
    /// Whether vendor libraries take large matrix products and convolutions.
    pub matrix_library: bool,
    /// Whether there are warp-wide matrix instructions.
    pub matrix_units: bool,
}

impl Target {
    pub const fn cpu(vector_bytes: u32, registers: u32) -> Self {
        Self {
            execution: Execution::Vectors,
            vector_bytes,
            registers,
            cores: 16,
            scratch_bytes: 512 << 10,
            bytes_per_ns: 40,
            ops_per_ns: 4 * vector_bytes,
            launch_ns: 100,
            overlaps_launches: false,
            wide_atomics: false,
            matrix_library: false,
            matrix_units: false,
        }
    }

    pub const fn gpu(warp: u32, cores: u32, scratch_bytes: u32) -> Self {
        Self {
            execution: Execution::Threads { warp },
            vector_bytes: 16,
            registers: 255,
            cores,
            scratch_bytes,
            bytes_per_ns: 2900,
            ops_per_ns: 25_000,
            launch_ns: 2000,
            overlaps_launches: false,
            wide_atomics: false,
            matrix_library: true,
            matrix_units: true,
        }
    }

    /// Whether lane programs may have the statements of [`crate::lane::matrix`].
    pub fn has_matrix_units(&self) -> bool {
        self.matrix_units && self.execution == Execution::Threads { warp: 32 }
    }

    pub fn has_threads(&self) -> bool {
        matches!(self.execution, Execution::Threads { .. })
    }
}
