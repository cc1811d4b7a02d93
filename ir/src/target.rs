//! A target as data: all that passes and schedules may know of the hardware.
//!
//! Code asks a target what it can do and how fast it is, and never which device it is. `target_table.rs` has a row for each
//! target, and says where each figure comes from.

use crate::DType;

/// How a block of a launch executes. Each kind has its own schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Execution {
    /// A block is one instruction stream over SIMD vectors.
    Cpu,
    /// A block is many threads, which run in warps of `warp` and share scratch memory.
    Gpu { warp: u32 },
    /// A block is one instruction stream, whose units work on whole strips of elements in scratch memory.
    Npu,
}

/// A family of matrix instructions, by the [LIR](crate::lir) statements that drive it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixUnit {
    /// `Matrix::Multiply` and the asynchronous copies that feed it, as NVIDIA's `mma.sync` and `wgmma`.
    Mma,
    /// `Matrix::Mfma`, as AMD's CDNA has it.
    Mfma,
    /// `Call::Multiply`: a whole GEMM on cores of its own, each of which comes with so many vector cores.
    Cube { vector_cores: u32 },
}

/// A *core* is a CPU core, a GPU's multiprocessor or an NPU's vector core.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub execution: Execution,
    /// It is not a whole device, but one block of a parallel region. See [`Self::for_one_of`].
    pub is_block: bool,

    // Capabilities.
    pub matrix_unit: Option<MatrixUnit>,
    /// The operands that the matrix units take, without flushing subnormals. To `Mma`, `F32` means TF32.
    pub matrix_types: &'static [DType],
    /// The operands that a CPU multiplies in words, by `Intrinsic::Dot`, and in tiles, by `Stmt::Amx`.
    pub dot_types: &'static [DType],
    pub amx_types: &'static [DType],
    /// Vendor libraries take large GEMMs and convolutions.
    pub matrix_library: bool,
    /// The runtime has FFTs for the device.
    pub fft_library: bool,
    /// A launch can wait for all its blocks and then go on, so that a whole loop can be one kernel. A CPU does so by
    /// running such a kernel as one block.
    pub grid_barrier: bool,
    /// Arithmetic on `F64`.
    pub f64: bool,
    /// An atomic addition of floats.
    pub float_atomics: bool,
    /// One atomic can add a whole vector of `F32` to main memory.
    pub vector_atomics: bool,
    /// Programmatic dependent launch: a kernel can start while the one before it is still finishing.
    pub dependent_launch: bool,
    /// The statements of [`crate::lir::pipeline`]: a copy engine for tiles, mbarriers and clusters.
    pub tile_pipelines: bool,

    // Sizes.
    /// Cores to keep busy. A nominal figure, unless the code is for a GPU that is at hand.
    pub cores: u32,
    /// The widest load of one thread.
    pub vector_bytes: u32,
    /// Vector registers of a CPU core, or the most 32-bit registers of a GPU thread.
    pub registers: u32,
    /// The registers that all threads of a core share.
    pub core_registers: u32,
    /// The most threads of a block.
    pub block_threads: u32,
    /// How many threads of a core it takes to hide the latency of memory.
    pub busy_threads: u32,
    /// Shared memory of a GPU's block, a CPU core's private (L2) cache, or an NPU core's buffer.
    pub scratch_bytes: u32,
    /// The nearest data cache of a core.
    pub l1_bytes: u32,
    /// How much of the last-level cache a kernel can count on.
    pub cache_bytes: u32,
    /// A cache line, and the least part of one that memory delivers.
    pub line_bytes: u32,
    pub sector_bytes: u32,

    // Throughputs.
    /// Bytes of main memory that the whole device moves in a nanosecond.
    pub bytes_per_ns: u32,
    /// Bytes that one core moves in a nanosecond: from main memory, and within its scratch memory.
    pub core_bytes_per_ns: u32,
    pub scratch_bytes_per_ns: u32,
    /// Simple f32 operations that the whole device does in a nanosecond. A fused multiply-add is one.
    pub ops_per_ns: u32,
    /// Instructions that one core finishes in a nanosecond. On a GPU each thread's count by themselves.
    pub core_instructions_per_ns: u32,
    /// Operations that one thread finishes in a nanosecond, when nothing else runs beside it.
    pub thread_ops_per_ns: u32,
    /// 16-bit FLOPs that the matrix units of the whole device do in a nanosecond.
    pub matrix_flops_per_ns: u32,

    // Latencies.
    /// What starting one more kernel costs.
    pub launch_ns: u32,
    /// One step of a loop that runs in a single block, however little it does: its loads, shuffles and barrier.
    pub step_ns: u32,
    /// The least work that repays handing a block to another core.
    pub block_ns: u32,
    /// A load from main memory that nothing overlaps.
    pub memory_latency_ns: u32,
    /// How many independent multiply-adds keep a core's pipelines full.
    pub fma_in_flight: u32,
}

impl Target {
    pub fn has_threads(&self) -> bool {
        matches!(self.execution, Execution::Gpu { .. })
    }

    /// How many bytes memory moves in the time of a launch.
    pub fn bytes_per_launch(&self) -> i64 {
        i64::from(self.launch_ns) * i64::from(self.bytes_per_ns)
    }

    /// Whether reading and writing so many `bytes` takes longer than a launch.
    pub fn is_slow_to_copy(&self, bytes: i64) -> bool {
        2 * bytes > self.bytes_per_launch()
    }

    /// The threads of a warp, or 1 where a block has no threads.
    pub fn warp(&self) -> u32 {
        if let Execution::Gpu { warp } = self.execution { warp } else { 1 }
    }

    /// One core's share of `ops_per_ns`.
    pub fn core_ops_per_ns(&self) -> i64 {
        (self.ops_per_ns / self.cores).max(1).into()
    }

    /// The target that one block of a parallel region sees: one core, whose main memory is its scratch memory, and whose
    /// launches are barriers. Blocks that share the core hide each other's waits.
    pub fn for_one_of(&self, blocks: i64) -> Self {
        let sharers = if self.has_threads() { (blocks / i64::from(self.cores)).clamp(1, 16) as u32 } else { 1 };
        Self {
            is_block: true,
            matrix_unit: None,
            matrix_types: &[],
            matrix_library: false,
            fft_library: false,
            vector_atomics: false,
            dependent_launch: false,
            cores: 1,
            cache_bytes: self.l1_bytes,
            bytes_per_ns: self.scratch_bytes_per_ns,
            ops_per_ns: self.core_ops_per_ns() as u32,
            matrix_flops_per_ns: 0,
            launch_ns: (self.barrier_ns() / sharers).min(self.launch_ns),
            ..self.clone()
        }
    }

    /// The scratch memory that one of so many `blocks` gets for buffers of `wanted` bytes. It may keep a few others off its core,
    /// which costs less than a little spilling does. Some is left for what its schedules need.
    pub fn on_chip_bytes(&self, blocks: i64, wanted: i64) -> i64 {
        let (all, sharers) =
            (i64::from(self.scratch_bytes), if self.has_threads() { blocks / i64::from(self.cores) } else { 1 });
        let (least, most) = (all * 15 / 64, all * 5 / 8);
        let share = (all / sharers.max(1)).clamp(least, most);
        if wanted <= most.min(2 * share) { wanted } else { share }
    }

    /// The least time of a step within one block: a load from scratch memory, a store to it, and a barrier.
    pub fn barrier_ns(&self) -> u32 {
        self.step_ns / 3
    }

    pub fn has_mma(&self) -> bool {
        self.matrix_unit == Some(MatrixUnit::Mma)
    }

    pub fn multiplies(&self, dtype: DType) -> bool {
        self.matrix_types.contains(&dtype)
    }
}
