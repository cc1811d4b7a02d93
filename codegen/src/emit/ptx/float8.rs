//! Conversions of 8-bit floats. The instructions take two at a time, of which the upper is left at zero.

use xlac_ir::DType;

fn name(dtype: DType) -> &'static str {
    if dtype == DType::F8E5M2 { "e5m2" } else { "e4m3" }
}

/// From the `F32` in `$1` to the `U32` in `$0`.
pub fn narrow(to: DType) -> String {
    format!("{{ .reg .b16 two; cvt.rn.satfinite.{}x2.f32 two, 0f00000000, $1; cvt.u32.u16 $0, two; }}", name(to))
}

/// From the `U32` in `$1` to the `F32` in `$0`.
pub fn widen(from: DType) -> String {
    let halves =
        format!("cvt.u16.u32 two, $1; cvt.rn.f16x2.{}x2 halves, two; mov.b32 {{low, high}}, halves", name(from));
    format!("{{ .reg .b16 two, low, high; .reg .b32 halves; {halves}; cvt.f32.f16 $0, low; }}")
}
