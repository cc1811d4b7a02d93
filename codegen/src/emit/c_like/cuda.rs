//! CUDA C, for NVRTC and nvcc.

use xlac_ir::lir::{Address, Inst, Memory, Program, Reg, Stmt, Type, Var};
use xlac_ir::{DType, commas};

use super::{Helper, Printer, Syntax, gpu};
use crate::emit::ptx::matrix::{Assembly, Operand, assembly};
use crate::emit::ptx::pipeline::opening;

pub struct Cuda {
    pub sm: u32,
}

impl Syntax for Cuda {
    fn unit(&self, printer: &Printer) -> String {
        let preamble = "// Compile with --fmad=false: products and sums are fused only where the code says so.";
        let Program { threads, resident_blocks, cluster, .. } = *printer.program;
        let clusters = if cluster > 1 { format!(" __cluster_dims__({cluster})") } else { String::new() };
        let attributes = format!("__launch_bounds__({threads}, {resident_blocks}){clusters}");
        let wait = opening(printer.program).map(|wait| format!("    asm volatile(\"{wait}\" ::: \"memory\");\n"));
        gpu::unit(printer, preamble, HELPERS, &attributes, &wait.unwrap_or_default())
    }

    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
        gpu::instruction(printer, inst, ty)
    }

    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String {
        gpu::store(printer, address, value)
    }

    fn statement(&self, printer: &Printer, stmt: &Stmt) -> Option<String> {
        if let Stmt::Prefetch(address) = stmt {
            return Some(format!("prefetch({});", gpu::pointer(printer, address, DType::U8)));
        }
        let Stmt::Matrix(step) = stmt else { return gpu::synchronization(stmt) };
        let Assembly { text, variables, operands } = assembly(step, self.sm, printer.program);
        if text.is_empty() {
            return Some(text);
        }
        let quoted = |line: &str| format!("    \"{}\\n\"\n", line.replace('%', "%%").replace('$', "%"));
        let result = |(var, is_read): &(Var, bool)| {
            let class = if printer.program.vars[var.index()].dtype.is_float() { 'f' } else { 'r' };
            format!("\"{}{class}\"({var})", if *is_read { '+' } else { '=' })
        };
        let text: String = text.lines().map(quoted).collect();
        let results = commas(variables.iter().map(result));
        let operands = commas(operands.iter().map(|operand| constrained(printer, operand)));
        Some(format!("asm volatile(\n{text}    : {results}\n    : {operands}\n    : \"memory\");"))
    }
}

fn constrained(printer: &Printer, operand: &Operand) -> String {
    match operand {
        Operand::Word(reg) | Operand::Flag(reg) => format!("\"r\"(u32({}))", printer.operand(*reg)),
        Operand::TensorMap(map) => format!("\"l\"(&map{map})"),
        Operand::Pointer(address, dtype) => {
            let pointer = gpu::pointer(printer, address, *dtype);
            match address.memory {
                Memory::Shared(_) => format!("\"r\"(u32(__cvta_generic_to_shared({pointer})))"),
                Memory::Argument(_) => format!("\"l\"(__cvta_generic_to_global({pointer}))"),
            }
        }
    }
}

const HELPERS: &[Helper] = &[
    r#"inline float estimate_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }"#,
    r#"inline float estimate_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }"#,
    r#"inline float estimate_rsqrt(float x) { asm("rsqrt.approx.f32 %0, %0;" : "+f"(x)); return x; }"#,
    r#"inline float estimate_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }"#,
    r#"inline float max_or_nan(float x, float y) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }"#,
    r#"inline float min_or_nan(float x, float y) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }"#,
    r#"inline float from_f16(u16 x) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }"#,
    r#"inline u16 to_f16(float x) { u16 r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }"#,
    r#"inline u16 to_bf16(float x) { u16 r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }"#,
    r#"inline u32 pair_f16(float low, float high) {
    u32 r; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(low), "f"(high)); return r;
}"#,
    r#"inline u32 pair_bf16(float low, float high) {
    u32 r; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(low), "f"(high)); return r;
}"#,
    r#"inline u32 add_f16x2(u32 x, u32 y) { asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 sub_f16x2(u32 x, u32 y) { asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 mul_f16x2(u32 x, u32 y) { asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 add_bf16x2(u32 x, u32 y) { asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 sub_bf16x2(u32 x, u32 y) { asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 mul_bf16x2(u32 x, u32 y) { asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }"#,
    r#"inline u32 narrow_f8E4M3FN(float x) {
    u16 r; asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(r) : "f"(x)); return r;
}"#,
    r#"inline float widen_f8E4M3FN(u32 x) { u32 r; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(r) : "h"(u16(x))); return from_f16(r); }"#,
    r#"inline u32 narrow_f8E5M2(float x) {
    u16 r; asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(r) : "f"(x)); return r;
}"#,
    r#"inline float widen_f8E5M2(u32 x) { u32 r; asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(r) : "h"(u16(x))); return from_f16(r); }"#,
    "inline Lanes<float, 2> atomic_add2(float* to, Lanes<float, 2> x) {
    return bit_cast<Lanes<float, 2>>(atomicAdd((float2*)to, bit_cast<float2>(x)));
}",
    "inline Lanes<float, 4> atomic_add4(float* to, Lanes<float, 4> x) {
    return bit_cast<Lanes<float, 4>>(atomicAdd((float4*)to, bit_cast<float4>(x)));
}",
    "inline u32 shuffle_xor(u32 x, int by) { return __shfl_xor_sync(~0u, x, by); }",
    "inline u32 shuffle_up(u32 x, int by) { return __shfl_up_sync(~0u, x, by); }",
    "inline u32 shuffle_from(u32 x, int lane) { return __shfl_sync(~0u, x, lane); }",
    "inline u32 ballot(bool vote) { return __ballot_sync(~0u, vote); }",
    r#"inline void prefetch(const u8* at) { asm volatile("prefetch.L2 [%0];" :: "l"(at)); }"#,
    "inline void sync_warp() { __syncwarp(); }",
    r#"inline void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }"#,
    "template <class T> inline T load_fresh(const volatile T* p) { return *p; }",
];
