//! The capabilities and figures of each target.
//!
//! Each figure says where it comes from:
//!
//! - *specification*: the vendor's datasheet or programming guide.
//! - *measured*: by the named program, on the named hardware.
//! - *estimate*: a round number. Where the benchmarks have run, schedules and fusion were tuned with it in place, so run
//!   them again after changing it.
//! - *nominal*: a choice, which keeps code independent of the device at hand.

use crate::DType::{BF16, F8E4M3FN, F8E5M2, F16, F32, I8, I16, U8};
use crate::target::{Execution, MatrixUnit, Target};

impl Target {
    /// AVX2. The CPU benchmarks ran on AMD's Zen 3.
    pub const X86_64_V3: Self = Self {
        execution: Execution::Cpu,
        is_block: false,
        matrix_unit: None,
        matrix_types: &[],
        dot_types: &[I16],
        amx_types: &[],
        matrix_library: false,
        fft_library: true,
        grid_barrier: true,
        f64: true,
        float_atomics: false,
        vector_atomics: false,
        dependent_launch: false,
        tile_pipelines: false,
        cores: 16,                   // Nominal.
        vector_bytes: 32,            // Specification.
        registers: 16,               // Specification.
        core_registers: 16,          // Specification.
        block_threads: 1,            // By definition.
        busy_threads: 1,             // By definition.
        scratch_bytes: 512 << 10,    // Specification: Zen 3's L2.
        l1_bytes: 32 << 10,          // Specification: Zen 3's L1.
        cache_bytes: 24 << 20,       // Estimate: three quarters of Zen 3's L3.
        line_bytes: 64,              // Specification.
        sector_bytes: 64,            // Specification.
        bytes_per_ns: 40,            // Estimate.
        core_bytes_per_ns: 16,       // Estimate.
        scratch_bytes_per_ns: 64,    // Estimate.
        ops_per_ns: 128,             // Estimate: a vector in each nanosecond on each core.
        core_instructions_per_ns: 4, // Estimate, for code that also loads and branches.
        thread_ops_per_ns: 4,        // Estimate.
        matrix_flops_per_ns: 0,      // No matrix unit is used.
        launch_ns: 100,              // Estimate.
        step_ns: 30,                 // Estimate.
        block_ns: 1500,              // Estimate.
        memory_latency_ns: 100,      // Estimate.
        fma_in_flight: 8,            // Specification: two pipelines of four cycles.
    };

    // The other CPUs differ in their registers and instructions.
    pub const X86_64_V2: Self = Self { vector_bytes: 16, ops_per_ns: 64, ..Self::X86_64_V3 };
    pub const X86_64_V4: Self =
        Self { vector_bytes: 64, registers: 32, core_registers: 32, ops_per_ns: 256, ..Self::X86_64_V3 };
    pub const X86_64_V4_VNNI: Self = Self { dot_types: &[U8, I8, I16], ..Self::X86_64_V4 };
    pub const X86_64_V4_BF16: Self = Self { dot_types: &[U8, I8, I16, BF16], ..Self::X86_64_V4 };
    pub const AARCH64: Self = Self { registers: 32, core_registers: 32, dot_types: &[], ..Self::X86_64_V2 };

    /// Intel's Xeons from Sapphire Rapids on. Their vector units multiply pairs of `BF16` no faster than `F32`s.
    pub const X86_64_V4_AMX: Self = Self {
        amx_types: &[BF16, I8, U8],
        scratch_bytes: 1 << 20, // Specification: half of an L2 that two threads share.
        l1_bytes: 48 << 10,     // Specification.
        ..Self::X86_64_V4_VNNI
    };

    /// NVIDIA's H100 and H200. The GPU benchmarks ran on an H200.
    pub const SM_90: Self = Self {
        execution: Execution::Gpu { warp: 32 },
        is_block: false,
        matrix_unit: Some(MatrixUnit::Mma),
        matrix_types: &[F16, BF16, F32, F8E4M3FN, F8E5M2, I8, U8],
        dot_types: &[],
        amx_types: &[],
        matrix_library: true,
        fft_library: true,
        grid_barrier: true,
        f64: true,
        float_atomics: true,
        vector_atomics: true,
        dependent_launch: true,
        tile_pipelines: true,
        cores: 132,                    // Specification: the SXM cards.
        vector_bytes: 16,              // Specification.
        registers: 255,                // Specification.
        core_registers: 64 << 10,      // Specification.
        block_threads: 1024,           // Specification.
        busy_threads: 1024,            // Estimate: half of the 2,048 that fit.
        scratch_bytes: 227 << 10,      // Specification.
        l1_bytes: 256 << 10,           // Specification. Shared memory is taken out of it.
        cache_bytes: 16 << 20,         // Estimate: what stays in an L2 of 50 MB while other data streams through.
        line_bytes: 128,               // Specification.
        sector_bytes: 32,              // Specification.
        bytes_per_ns: 2900,            // Estimate for an H100. On an H200, `bench/ceilings.py` measures 4,110.
        core_bytes_per_ns: 98,         // Estimate: 192 KiB in the time of a launch.
        scratch_bytes_per_ns: 220,     // Estimate, from the specified 128 bytes in a cycle.
        ops_per_ns: 25_000,            // Estimate: three quarters of the specified peak.
        core_instructions_per_ns: 190, // The same, for one core.
        thread_ops_per_ns: 1,          // Estimate.
        matrix_flops_per_ns: 704_000,  // Measured: cuBLAS in bf16 on an H200, by `bench/ceilings.py`.
        launch_ns: 2000,               // Estimate, for a kernel in a CUDA graph.
        step_ns: 300,                  // Estimate.
        block_ns: 0,                   // The hardware hands blocks out.
        memory_latency_ns: 600,        // Estimate.
        fma_in_flight: 512,            // Estimate: 128 lanes of four cycles.
    };

    // NVIDIA's other cards have not been timed. Sizes are those that the named card specifies. Speeds are estimates: its
    // specified peak, times the share of its own peak that Hopper has above. Latencies are Hopper's.

    /// Turing: a T4.
    pub const SM_75: Self = Self {
        matrix_types: &[F16],
        cores: 40,
        scratch_bytes: 64 << 10,
        l1_bytes: 96 << 10,
        cache_bytes: 1 << 20,
        bytes_per_ns: 280,
        core_bytes_per_ns: 28,
        scratch_bytes_per_ns: 90,
        ops_per_ns: 3000,
        core_instructions_per_ns: 75,
        matrix_flops_per_ns: 46_000,
        ..Self::SM_80
    };

    /// Ampere: an A100. It has 163 KiB of shared memory, but its code must also fit every later card.
    pub const SM_80: Self = Self {
        matrix_types: &[F16, BF16, F32],
        vector_atomics: false,
        dependent_launch: false,
        tile_pipelines: false,
        cores: 108,
        scratch_bytes: 99 << 10,
        l1_bytes: 192 << 10,
        cache_bytes: 12 << 20,
        bytes_per_ns: 1350,
        core_bytes_per_ns: 56,
        scratch_bytes_per_ns: 160,
        ops_per_ns: 7300,
        core_instructions_per_ns: 68,
        matrix_flops_per_ns: 220_000,
        fma_in_flight: 256,
        ..Self::SM_90
    };

    /// Ampere for workstations: an RTX 3090.
    pub const SM_86: Self = Self {
        cores: 82,
        l1_bytes: 128 << 10,
        cache_bytes: 2 << 20,
        bytes_per_ns: 810,
        core_bytes_per_ns: 44,
        scratch_bytes_per_ns: 190,
        ops_per_ns: 13_300,
        core_instructions_per_ns: 160,
        matrix_flops_per_ns: 50_000,
        fma_in_flight: 512,
        ..Self::SM_80
    };

    /// Ada: an RTX 4090.
    pub const SM_89: Self = Self {
        cores: 128,
        cache_bytes: 24 << 20,
        bytes_per_ns: 870,
        core_bytes_per_ns: 30,
        scratch_bytes_per_ns: 280,
        ops_per_ns: 31_000,
        core_instructions_per_ns: 240,
        matrix_flops_per_ns: 117_000,
        ..Self::SM_86
    };

    /// Blackwell: a B200. Only the libraries reach its rate of matmuls, since generated kernels use `mma.sync`.
    pub const SM_100: Self = Self {
        matrix_types: &[F16, BF16, F32],
        tile_pipelines: false,
        cores: 148,
        cache_bytes: 40 << 20,
        bytes_per_ns: 6900,
        core_bytes_per_ns: 200,
        ops_per_ns: 28_000,
        matrix_flops_per_ns: 1_600_000,
        ..Self::SM_90
    };

    /// Blackwell for workstations: an RTX 5090.
    pub const SM_120: Self = Self {
        vector_atomics: true,
        dependent_launch: true,
        cores: 170,
        cache_bytes: 32 << 20,
        bytes_per_ns: 1550,
        core_bytes_per_ns: 40,
        ops_per_ns: 39_000,
        core_instructions_per_ns: 230,
        matrix_flops_per_ns: 150_000,
        ..Self::SM_89
    };

    /// AMD's MI300. Nothing has run on one, so the speeds and cache sizes are still Hopper's.
    pub const GFX942: Self = Self {
        execution: Execution::Gpu { warp: 64 },
        matrix_unit: Some(MatrixUnit::Mfma),
        matrix_types: &[F16, BF16, F32],
        matrix_library: false,
        fft_library: false,
        vector_atomics: false,
        dependent_launch: false,
        tile_pipelines: false,
        cores: 228,              // Specification: the MI300A.
        scratch_bytes: 64 << 10, // Specification.
        ..Self::SM_90
    };

    /// One die of AMD's MI250. Its MFMA instructions for 16-bit floats flush subnormals.
    pub const GFX90A: Self = Self { matrix_types: &[F32], cores: 104, ..Self::GFX942 };

    /// Intel's Xe GPUs, with sub-groups of 32 as warps. Nothing has run on one. The card here is an Arc B580.
    pub const INTEL_XE: Self = Self {
        matrix_unit: None,
        matrix_types: &[],
        matrix_library: false,
        fft_library: false,
        grid_barrier: false,       // OpenCL does not promise that work-groups run at the same time.
        float_atomics: false,      // An optional extension.
        cores: 20,                 // Specification: its Xe cores.
        registers: 64,             // Specification: 128 registers of 64 bytes for a sub-group.
        core_registers: 128 << 10, // Specification: those of 64 sub-groups.
        scratch_bytes: 64 << 10,   // Specification: the least of these cards.
        l1_bytes: 256 << 10,       // Specification.
        cache_bytes: 6 << 20,      // Estimate: a third of its L2.
        bytes_per_ns: 390,         // Estimate, from the specified 456.
        core_bytes_per_ns: 80,     // Estimate.
        ops_per_ns: 5100,          // Estimate: three quarters of the specified peak.
        core_instructions_per_ns: 255, // The same, for one core.
        matrix_flops_per_ns: 0,    // No matrix unit is used.
        launch_ns: 5000,           // Estimate.
        ..Self::SM_86
    };

    /// Huawei's Ascend 910B. Nothing has run on one.
    pub const ASCEND_910B: Self = Self {
        execution: Execution::Npu,
        matrix_unit: Some(MatrixUnit::Cube { vector_cores: 2 }),
        matrix_types: &[F16, BF16, F32],
        fft_library: false,
        grid_barrier: false,
        f64: false,
        cores: 40,                    // Specification: the fewest vector cores of the family.
        vector_bytes: 4,              // The scalar unit loads one element at a time.
        registers: 32,                // Nominal.
        core_registers: 32,           // Nominal.
        scratch_bytes: 184 << 10,     // Specification: 192 KiB, of which `Select` takes 8.
        bytes_per_ns: 1600,           // Estimate.
        core_bytes_per_ns: 40,        // Estimate: an equal share of that.
        ops_per_ns: 4000,             // Estimate.
        core_instructions_per_ns: 2,  // Estimate: a cycle of the scalar unit counts as an instruction.
        matrix_flops_per_ns: 250_000, // Estimate.
        launch_ns: 3000,              // Estimate.
        ..Self::X86_64_V3
    };
}
