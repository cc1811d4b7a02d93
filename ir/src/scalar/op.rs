//! The table of element-wise operations.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    /// The comparison that gives the same answer with its operands exchanged.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            symmetric => symmetric,
        }
    }
}

macro_rules! scalar_ops {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal $cost:literal;)*) => {
        /// Operands share one type, except for the condition of `Select`. Semantics are StableHLO's, and
        /// [`eval`](super::eval) is their definition: no operation traps or has an undefined result.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ScalarOp {
            $($(#[$doc])* $variant,)*
            Compare(Comparison),
            /// Compares floats in the order -NaN < -inf < -0 < +0 < +inf < +NaN.
            CompareTotal(Comparison),
            ReducePrecision { exponent_bits: u8, mantissa_bits: u8 },
        }

        impl ScalarOp {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Compare(_) => "compare",
                    Self::CompareTotal(_) => "compare_total",
                    Self::ReducePrecision { .. } => "reduce_precision",
                }
            }

            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => $arity,)*
                    Self::Compare(_) | Self::CompareTotal(_) => 2,
                    Self::ReducePrecision { .. } => 1,
                }
            }

            /// Roughly how many machine instructions one f32 element takes.
            pub fn cost(self) -> u32 {
                match self {
                    $(Self::$variant => $cost,)*
                    Self::Compare(_) => 1,
                    Self::CompareTotal(_) | Self::ReducePrecision { .. } => 6,
                }
            }
        }
    };
}

scalar_ops! {
    Neg "neg" 1 1;
    Abs "abs" 1 1;
    Sign "sign" 1 3;
    Not "not" 1 1;
    Popcount "popcount" 1 2;
    LeadingZeros "leading_zeros" 1 2;
    Floor "floor" 1 1;
    Ceil "ceil" 1 1;
    RoundEven "round_even" 1 1;
    RoundAway "round_away" 1 4;
    IsFinite "is_finite" 1 2;
    Sqrt "sqrt" 1 8;
    Rsqrt "rsqrt" 1 8;
    Cbrt "cbrt" 1 30;
    Exp "exp" 1 12;
    Expm1 "expm1" 1 20;
    Log "log" 1 20;
    Log1p "log1p" 1 25;
    Logistic "logistic" 1 18;
    Tanh "tanh" 1 18;
    /// As `Logistic` and `Tanh`, but a machine may err by one part in 2^16 and in 2^11.
    RoughLogistic "rough_logistic" 1 10;
    RoughTanh "rough_tanh" 1 4;
    Sin "sin" 1 30;
    Cos "cos" 1 30;
    Tan "tan" 1 40;
    Erf "erf" 1 20;
    /// To the result's type. Floats round to nearest even; a float saturates an integer, and NaN gives 0.
    Convert "convert" 1 1;
    /// To the result's type, which has as many bits.
    Bitcast "bitcast" 1 0;
    Add "add" 2 1;
    Sub "sub" 2 1;
    Mul "mul" 2 1;
    /// The upper half of the double-width integer product.
    MulHigh "mul_high" 2 2;
    /// An integer over zero has all bits set; the least integer over -1 is itself.
    Div "div" 2 8;
    /// Has the dividend's sign. An integer modulo zero is itself.
    Rem "rem" 2 20;
    /// NaN wins, and +0 is above -0.
    Max "max" 2 1;
    Min "min" 2 1;
    Pow "pow" 2 60;
    Atan2 "atan2" 2 40;
    And "and" 2 1;
    Or "or" 2 1;
    Xor "xor" 2 1;
    /// The amount is read as unsigned; shifting by the width or more shifts every bit out.
    ShiftLeft "shift_left" 2 1;
    ShiftRightLogical "shift_right_logical" 2 1;
    ShiftRightArithmetic "shift_right_arithmetic" 2 1;
    Select "select" 3 1;
    /// `a * b + c`, rounded once. Back ends never contract on their own, so a recomputed value has one result.
    Fma "fma" 3 1;
}

impl ScalarOp {
    /// Whether the result is `Bool` whatever the operands are.
    pub fn is_predicate(self) -> bool {
        matches!(self, Self::Compare(_) | Self::CompareTotal(_) | Self::IsFinite)
    }

    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Max | Self::Min | Self::And | Self::Or | Self::Xor)
    }
}

impl fmt::Display for ScalarOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Compare(how) | Self::CompareTotal(how) => write!(f, ".{}", format!("{how:?}").to_lowercase()),
            Self::ReducePrecision { exponent_bits, mantissa_bits } => write!(f, ".e{exponent_bits}m{mantissa_bits}"),
            _ => Ok(()),
        }
    }
}
