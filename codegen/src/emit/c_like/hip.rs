//! HIP, for hiprtc and cards with wavefronts of 64 lanes.

use xlac_ir::commas;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Address, Inst, Reg, Stmt, Type};

use super::{Helper, Printer, Syntax, gpu};

pub struct Hip;

impl Syntax for Hip {
    fn unit(&self, printer: &Printer) -> String {
        let preamble = "// Products and sums are fused only where the code says so.\n#pragma clang fp contract(off)";
        gpu::unit(printer, preamble, HELPERS, &format!("__launch_bounds__({})", printer.program.threads), "")
    }

    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
        gpu::instruction(printer, inst, ty)
    }

    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String {
        gpu::store(printer, address, value)
    }

    fn statement(&self, printer: &Printer, stmt: &Stmt) -> Option<String> {
        let Stmt::Matrix(Matrix::Mfma { dtype, operands, accumulators }) = stmt else {
            return gpu::synchronization(stmt);
        };
        let operands =
            operands.map(|four| self.vector(Type { lanes: 4, ..printer.program.ty(four[0]) }, &printer.list(&four)));
        Some(format!("mfma_{dtype}({}, {});", commas(operands), commas(accumulators)))
    }
}

const HELPERS: &[Helper] = &[
    "inline float from_f16(u16 x) { return bit_cast<_Float16>(x); }",
    "inline u16 to_f16(float x) { return bit_cast<u16>(_Float16(x)); }",
    "inline u32 shuffle_xor(u32 x, int by) { return __shfl_xor(x, by); }",
    "inline u32 shuffle_up(u32 x, int by) { return __shfl_up(x, by); }",
    "inline u32 shuffle_from(u32 x, int lane) { return __shfl(x, lane); }",
    "inline u64 ballot(bool vote) { return __ballot(vote); }",
    r#"inline void sync_warp() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}"#,
    "template <class Multiply> inline void add_to(float& a, float& b, float& c, float& d, Multiply multiply) {
    using Sums = float __attribute__((vector_size(16)));
    const Sums sums = multiply(Sums{a, b, c, d});
    a = sums[0], b = sums[1], c = sums[2], d = sums[3];
}",
    "inline void mfma_f16(Lanes<u16, 4> x, Lanes<u16, 4> y, float& a, float& b, float& c, float& d) {
    using Four = _Float16 __attribute__((vector_size(8)));
    add_to(a, b, c, d, [&](auto sums) {
        return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Four>(x), bit_cast<Four>(y), sums, 0, 0, 0);
    });
}",
    "inline void mfma_bf16(Lanes<u16, 4> x, Lanes<u16, 4> y, float& a, float& b, float& c, float& d) {
    using Four = short __attribute__((vector_size(8)));
    add_to(a, b, c, d, [&](auto sums) {
        return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Four>(x), bit_cast<Four>(y), sums, 0, 0, 0);
    });
}",
    "inline void mfma_f32(Lanes<float, 4> x, Lanes<float, 4> y, float& a, float& b, float& c, float& d) {
    add_to(a, b, c, d, [&](auto sums) {
        for (int i = 0; i < 4; ++i) sums = __builtin_amdgcn_mfma_f32_16x16x4f32(x.lane[i], y.lane[i], sums, 0, 0, 0);
        return sums;
    });
}",
    "inline void fence() { __threadfence(); }",
    "template <class T> inline T load_fresh(const T* p) {
    return __hip_atomic_load(p, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}",
];
