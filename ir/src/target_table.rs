//! The capabilities and figures of each target.
//!
//! Each figure says where it comes from:
//!
//! - *specification*: the vendor's datasheet or programming guide.
//! - *measured*: by the named program, on the named hardware.
//! - *estimate*: a round number. Where the benchmarks have run, schedules and fusion were tuned with it in place, so run
//!   them again after changing it.
//! - *nominal*: a choice, which keeps code independent of the device at hand.

use crate::target::{Execution, MatrixUnit, Target};

impl Target {
    /// AVX2. The CPU benchmarks ran on AMD's Zen 3.
    pub const X86_64_V3: Self = Self {
        execution: Execution::Cpu,
        matrix_unit: None,
        matrix_library: false,
        grid_barrier: true,
        f64: true,
        float_atomics: false,
        vector_atomics: false,
        dependent_launch: false,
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
        matrix_flops_per_ns: 0,      // No matrix unit is used.
        launch_ns: 100,              // Estimate.
        block_ns: 1500,              // Estimate.
        memory_latency_ns: 100,      // Estimate.
        fma_in_flight: 8,            // Specification: two pipelines of four cycles.
    };

    // The other CPUs have not been benchmarked. They differ only in their registers.
    pub const X86_64_V2: Self = Self { vector_bytes: 16, ops_per_ns: 64, ..Self::X86_64_V3 };
    pub const X86_64_V4: Self =
        Self { vector_bytes: 64, registers: 32, core_registers: 32, ops_per_ns: 256, ..Self::X86_64_V3 };
    pub const AARCH64: Self = Self { registers: 32, core_registers: 32, ..Self::X86_64_V2 };

    /// NVIDIA's H100 and H200. The GPU benchmarks ran on an H200.
    pub const SM_90: Self = Self {
        execution: Execution::Gpu { warp: 32 },
        matrix_unit: Some(MatrixUnit::Mma),
        matrix_library: true,
        grid_barrier: true,
        f64: true,
        float_atomics: true,
        vector_atomics: true,
        dependent_launch: true,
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
        matrix_flops_per_ns: 704_000,  // Measured: cuBLAS in bf16 on an H200, by `bench/ceilings.py`.
        launch_ns: 2000,               // Estimate, for a kernel in a CUDA graph.
        block_ns: 0,                   // The hardware hands blocks out.
        memory_latency_ns: 600,        // Estimate.
        fma_in_flight: 512,            // Estimate: 128 lanes of four cycles.
    };

    /// NVIDIA's A100, and every later card but Hopper. The speeds are Hopper's, and have not been measured here.
    pub const SM_80: Self = Self {
        vector_atomics: false,
        dependent_launch: false,
        cores: 108,              // Specification: an A100.
        scratch_bytes: 99 << 10, // Specification: the least of these cards.
        ..Self::SM_90
    };

    /// One die of AMD's MI250. Nothing has run on one, so the speeds and cache sizes are still Hopper's.
    pub const GFX90A: Self = Self {
        execution: Execution::Gpu { warp: 64 },
        matrix_unit: Some(MatrixUnit::Mfma),
        matrix_library: false,
        cores: 104,              // Specification.
        scratch_bytes: 64 << 10, // Specification.
        ..Self::SM_80
    };

    /// AMD's MI300. The cores are those of the MI300A, by its specification.
    pub const GFX942: Self = Self { cores: 228, ..Self::GFX90A };

    /// Huawei's Ascend 910B. Nothing has run on one.
    pub const ASCEND_910B: Self = Self {
        execution: Execution::Npu,
        matrix_unit: Some(MatrixUnit::Cube { vector_cores: 2 }),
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
