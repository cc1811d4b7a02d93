//! The custom assembly form of each op, as a table.

use Signature::*;
use Step::*;

/// One part of an op's text.
#[derive(Clone, Copy)]
pub enum Step {
    /// Any number of operands, with commas between them.
    Operands,
    Token(&'static str),
    /// The value of this attribute.
    Value(&'static str),
    /// `, value`, if it is there.
    OptionalValue(&'static str),
    /// `@name`, as a string in this attribute.
    Name(&'static str),
    /// Any of `, keyword = value`: each keyword, with the attribute that it sets.
    Keywords(&'static [(&'static str, &'static str)]),
    /// `{...}`, if it is there.
    Attributes,
    /// `({...}, {...})`, if it is there.
    Regions,
    /// `: types`
    Types(Signature),
    /// A constant in `value`, whose type is the result's.
    Constant,
    /// A constant in `value`, whose type is the operand's.
    Expected,
    /// `[0:4, 1:7:2]`
    SliceRanges,
    /// `e8m23`
    FloatFormat,
    /// `batching_dims = [0] x [0], contracting_dims = [2] x [1]`
    DotDimensions,
    /// `dim_numbers = ..., window = {...}`
    ConvolutionWindow,
    /// `<["x"=2]>`
    Mesh,
    /// `<@mesh, [{"x"}]>`, in this attribute.
    Sharding(&'static str),
    // The rest of an op that has regions.
    Function,
    Reduce,
    While,
    Scan,
    Computation,
}

/// What the types after the colon stand for, when they are not written `operands -> results`.
#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    /// One type, of every operand and of the result.
    Same,
    /// The operands' types, or the one type of them all. There is no result.
    OperandsOnly,
    /// The operands' types, which are also the results'.
    Pairwise,
    /// The predicate's type, and that of the rest.
    Select,
    /// The result's type, whose parts are the operands'.
    Complex,
    /// The result's type, whose members are the operands'.
    Tuple,
}

const PLAIN: &[Step] = &[Operands, Attributes, Types(Same)];

macro_rules! keywords {
    ($($keyword:literal => $attribute:literal),*) => {
        &[Operands, Keywords(&[$(($keyword, $attribute)),*]), Attributes, Types(Same)]
    };
}

#[rustfmt::skip]
pub fn format_of(op: &str) -> Option<&'static [Step]> {
    let (dialect, name) = op.split_once('.')?;
    Some(match (dialect, name) {
        ("stablehlo" | "chlo" | "arith" | "sdy", "constant") => &[Constant],
        ("stablehlo" | "func" | "sdy", "return") => &[Operands, Attributes, Types(OperandsOnly)],

        ("func", "func") => &[Function],
        ("func", "call") => &[Value("callee"), Token("("), Operands, Token(")"), Attributes, Types(Same)],

        ("stablehlo", _) => match name {
            "broadcast" => keywords!("sizes" => "broadcast_sizes"),
            "broadcast_in_dim" | "dynamic_broadcast_in_dim" => keywords!("dims" => "broadcast_dimensions"),
            "cholesky" => keywords!("lower" => "lower"),
            "concatenate" | "get_dimension_size" | "set_dimension_size" => keywords!("dim" => "dimension"),
            "dot" => keywords!("precision" => "precision_config"),
            "dynamic_slice" => keywords!("sizes" => "slice_sizes"),
            "einsum" | "unary_einsum" => keywords!("config" => "einsum_config"),
            "fft" => keywords!("type" => "fft_type", "length" => "fft_length"),
            "iota" | "dynamic_iota" => keywords!("dim" => "iota_dimension"),
            "pad" => keywords!("low" => "edge_padding_low", "high" => "edge_padding_high", "interior" => "interior_padding"),
            "reverse" => keywords!("dims" => "dimensions"),
            "rng" => keywords!("distribution" => "rng_distribution"),
            "rng_bit_generator" => keywords!("algorithm" => "rng_algorithm"),
            "transpose" => keywords!("dims" => "permutation"),

            "compare" => &[
                Value("comparison_direction"), Token(","), Operands, OptionalValue("compare_type"), Attributes, Types(Same),
            ],
            "complex" => &[Operands, Attributes, Types(Complex)],
            "composite" => &[Value("name"), Operands, Regions, Attributes, Types(Same)],
            "convolution" => &[Token("("), Operands, Token(")"), ConvolutionWindow, Attributes, Types(Same)],
            "custom_call" => &[Name("call_target_name"), Token("("), Operands, Token(")"), Attributes, Types(Same)],
            "dot_general" => &[
                Operands, DotDimensions, Keywords(&[("precision", "precision_config"), ("algorithm", "algorithm")]),
                Attributes, Types(Same),
            ],
            "get_tuple_element" => &[Operands, Token("["), Value("index"), Token("]"), Attributes, Types(Same)],
            "optimization_barrier" => &[Attributes, Operands, Types(Pairwise)],
            "reduce" => &[Reduce],
            "reduce_precision" => &[Operands, Token(","), Token("format"), Token("="), FloatFormat, Attributes, Types(Same)],
            "select" => &[Operands, Attributes, Types(Select)],
            "slice" => &[Operands, SliceRanges, Attributes, Types(Same)],
            "tuple" => &[Operands, Attributes, Types(Tuple)],
            "while" => &[While],
            _ => PLAIN,
        },

        ("chlo", "scan") => &[Scan],
        ("chlo", "top_k") => &[
            Token("("), Operands, Keywords(&[("k", "k"), ("is_stable", "is_stable")]), Token(")"), Attributes, Types(Same),
        ],

        ("check", "expect_eq_const" | "expect_almost_eq_const") => &[
            Operands, Token(","), Expected, Keywords(&[("tolerance", "tolerance")]), Attributes,
        ],
        ("check", _) | ("interpreter", "print") => &[
            Operands,
            Keywords(&[
                ("tolerance", "tolerance"), ("max_ulp_difference", "max_ulp_difference"),
                ("min_ulp_difference", "min_ulp_difference"), ("probe_id", "probe_id"), ("iter", "iteration"),
            ]),
            Attributes, Types(OperandsOnly),
        ],
        ("interpreter", "probe") => keywords!("probe_id" => "probe_id"),

        ("sdy", "mesh") => &[Name("sym_name"), Token("="), Mesh, Attributes],
        ("sdy", "sharding_constraint" | "reshard") => &[Operands, Sharding("sharding"), Attributes, Types(Same)],
        ("sdy", "sharding_group") => &[Operands, Keywords(&[("group_id", "group_id")]), Attributes, Types(OperandsOnly)],
        ("sdy", "propagation_barrier") => keywords!("allowed_direction" => "allowed_direction"),
        ("sdy", "manual_computation") => &[Computation],
        ("sdy", "named_computation") => &[Token("<"), Value("name"), Token(">"), Computation],

        ("chlo" | "arith" | "shape" | "tensor" | "builtin", _) => PLAIN,
        _ => return None,
    })
}
