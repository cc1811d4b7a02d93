//! How long a sum of floats may be before it is split, to keep its relative error in f32 within 1e-5.

use crate::DType;

/// The most terms that are added in a row. Their error in f32 stays below 6e-6.
pub const SERIAL_TERMS: i64 = 256;

/// How far along K a matrix unit may sum into one accumulator. An instruction adds 32 bytes of K and rounds once, but
/// toward zero: 256 of them lose 2e-5 on an H100. A result that is no more precise than a 16-bit float tolerates more.
/// Sums of 8-bit floats keep only 14 bits, and those of integers are exact.
pub fn matrix_unit_run(operands: DType, has_narrow_result: bool) -> i64 {
    match operands.bytes() {
        _ if operands.is_integer() => i64::MAX,
        1 => 128,
        bytes => 32 / bytes * if has_narrow_result { 4096 } else { 64 },
    }
}
