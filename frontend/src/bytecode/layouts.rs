//! How each attribute is laid out, by its dialect and code.

use Field::*;

/// One value of an encoding.
#[derive(Clone, Copy)]
pub enum Field {
    /// No data.
    Unit,
    /// One byte.
    Flag,
    /// A variable-width integer that is a boolean.
    Boolean,
    Unsigned,
    Signed,
    Signeds,
    /// Sizes, any of which may be unknown.
    Sizes,
    Double,
    Text,
    Attribute,
    Attributes,
    /// An attribute whose index has a flag that says whether it is there.
    Optional,
    /// A boolean, and an attribute if it is true.
    Guarded,
    Dictionary,
    Symbol,
    Type,
    /// A type, and a number of that type.
    Number,
    /// A type, and the bytes of its elements.
    Elements,
    /// A type, and the index of the resource that holds its elements.
    Resource,
    /// An element type, a count and the bytes.
    Numbers,
    /// The number of one of these cases.
    Enum(&'static [&'static str]),
    Struct(&'static [(&'static str, Field)]),
    /// An attribute that changes no result, and is not read.
    Ignored,
}

#[rustfmt::skip]
pub fn layout_of(dialect: &str, code: u64) -> Option<Field> {
    Some(match (dialect, code) {
        ("builtin", 0) | ("vhlo", 1) | ("sdy", 0 | 7 | 11 | 12 | 14 | 16) => Attributes,
        ("builtin", 1) | ("vhlo", 6) => Dictionary,
        ("builtin", 2 | 3) | ("vhlo", 14) => Text,
        ("builtin", 4 | 5) => Symbol,
        ("builtin", 6) | ("vhlo", 17) => Type,
        ("builtin", 7) => Unit,
        ("builtin", 8 | 9) | ("vhlo", 8 | 9) => Number,
        ("builtin", 16) => Resource,
        ("builtin", 17) => Numbers,
        ("builtin", 18) | ("vhlo", 15) => Elements,

        ("vhlo", 2) => Boolean,
        ("vhlo", 3) => Enum(&["EQ", "NE", "GE", "GT", "LE", "LT"]),
        ("vhlo", 4) => Enum(&["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
        // The `api_version` of a custom call, which is a number in the text too.
        ("vhlo", 5) => Unsigned,
        ("vhlo", 7) => Enum(&["FFT", "IFFT", "RFFT", "IRFFT"]),
        ("vhlo", 10) => Struct(&[
            ("output_tuple_indices", Signeds), ("operand_index", Signed), ("operand_tuple_indices", Signeds),
        ]),
        ("vhlo", 11) => Enum(&["DEFAULT", "HIGH", "HIGHEST"]),
        ("vhlo", 12) => Enum(&["DEFAULT", "THREE_FRY", "PHILOX"]),
        ("vhlo", 13) => Enum(&["INVALID", "UNIFORM", "NORMAL"]),
        ("vhlo", 16) => Enum(&["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
        ("vhlo", 18) => Struct(&[("bounds", Sizes)]),
        ("vhlo", 19) => Enum(&["DEFAULT", "HIGHEST", "TOLERANCE"]),
        ("vhlo", 20) => Struct(&[("atol", Double), ("rtol", Double), ("ulps", Signed), ("mode", Attribute)]),
        ("vhlo", 21) | ("sdy", 3) => Struct(&[("pre_size", Signed), ("size", Signed)]),
        ("vhlo", 22) => Struct(&[("name", Attribute), ("sub_axis_info", Guarded)]),
        ("vhlo", 23) => Struct(&[("mesh", Attribute), ("axes", Attribute)]),
        ("vhlo", 24) => Struct(&[("name", Attribute), ("size", Signed)]),
        ("vhlo", 25) => Struct(&[("axes", Attribute), ("device_ids", Optional)]),

        ("sdy", 1) => Struct(&[("name", Text), ("size", Signed)]),
        ("sdy", 2) => Struct(&[("axes", Attributes), ("device_ids", Signeds)]),
        ("sdy", 4) => Struct(&[("name", Text), ("sub_axis_info", Optional)]),
        ("sdy", 5) => Struct(&[("axes", Attributes), ("is_closed", Flag)]),
        ("sdy", 6) => Struct(&[("mesh", Attribute), ("dim_shardings", Attributes), ("replicated_axes", Attributes)]),
        ("sdy", 15) => Struct(&[
            ("mesh", Attribute), ("dim_shardings", Attributes), ("replicated_axes", Attributes),
            ("unreduced_axes", Attributes),
        ]),
        // Written only for a reduction other than a sum.
        ("sdy", 17) => Struct(&[
            ("mesh", Attribute), ("dim_shardings", Attributes), ("replicated_axes", Attributes),
            ("unreduced_axes", Attributes), ("reduction", Signed),
        ]),
        // Locations, and the rules that guide the propagation of shardings.
        ("builtin", 10..=15 | 22) | ("sdy", _) => Ignored,
        _ => return None,
    })
}
