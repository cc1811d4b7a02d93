//! The most that a module may hold. Each is far above what real models have.

/// Regions within regions; also lists within lists and tuples within tuples.
pub const NESTING: usize = 100;
/// Calls and regions within one another.
pub const CALLS: usize = 200;
pub const RANK: usize = 64;
pub const OPS: usize = 4_000_000;
/// Results of one op.
pub const RESULTS: i64 = 1 << 16;
/// Elements of one tensor, with each empty dimension counted as one.
pub const ELEMENTS: i64 = 1 << 48;
/// Terms that one dot, convolution or windowed reduction adds up, over all its results.
pub const TERMS: i64 = 1 << 54;
/// Bytes of all the values of a program.
pub const BYTES: i64 = 1 << 60;
/// Leaves of one tuple type.
pub const TUPLE_LEAVES: usize = 1 << 16;
/// Errors that one run reports. More are not read, and usually repeat.
pub const ERRORS: usize = 20;

/// The bytes of generic form that an input may expand to. Aliases can make that exponential.
pub fn expansion(input_bytes: usize) -> usize {
    input_bytes.saturating_mul(100).saturating_add(8 << 20)
}

/// Refuses a shape that is past the limits. Sizes below one are not counted.
pub fn check_shape(shape: &[i64]) -> Result<(), String> {
    if shape.len() > RANK {
        return Err(format!("a tensor has rank {}; the limit is {RANK}", shape.len()));
    }
    match shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= ELEMENTS => Ok(()),
        _ => Err(format!("a tensor has more than 2^{} elements, which is the limit", ELEMENTS.ilog2())),
    }
}

pub fn too_deep() -> String {
    format!("the nesting is deeper than {NESTING} levels, which is the limit")
}
