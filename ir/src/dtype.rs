//! Element types. Complex and quantized tensors are expressed in these by the importer.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    Float(FloatFormat),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

/// Which bit patterns of a float format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// No infinity; a magnitude of all ones is NaN.
    NanAllOnes,
    /// No infinity and no negative zero, whose pattern is NaN.
    NanNegativeZero,
    /// Every pattern is a number, and conversions saturate.
    Finite,
    /// A bare exponent: no sign and no zero; all ones is NaN.
    PowerOfTwo,
}

const fn float(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Class {
    Class::Float(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
}

macro_rules! element_types {
    ($($variant:ident $name:literal $bits:literal $class:expr;)*) => {
        /// Types narrower than a byte are stored one to a byte, in its low bits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum DType { $($variant,)* }

        impl DType {
            pub const ALL: &[DType] = &[$(Self::$variant,)*];

            /// The name in StableHLO text.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }

            pub fn class(self) -> Class {
                match self { $(Self::$variant => $class,)* }
            }
        }
    };
}

element_types! {
    Bool "i1" 1 Class::Bool;
    I2 "i2" 2 Class::Signed;
    I4 "i4" 4 Class::Signed;
    I8 "i8" 8 Class::Signed;
    I16 "i16" 16 Class::Signed;
    I32 "i32" 32 Class::Signed;
    I64 "i64" 64 Class::Signed;
    U2 "ui2" 2 Class::Unsigned;
    U4 "ui4" 4 Class::Unsigned;
    U8 "ui8" 8 Class::Unsigned;
    U16 "ui16" 16 Class::Unsigned;
    U32 "ui32" 32 Class::Unsigned;
    U64 "ui64" 64 Class::Unsigned;
    F4E2M1FN "f4E2M1FN" 4 float(2, 1, 1, Specials::Finite);
    F6E2M3FN "f6E2M3FN" 6 float(2, 3, 1, Specials::Finite);
    F6E3M2FN "f6E3M2FN" 6 float(3, 2, 3, Specials::Finite);
    F8E3M4 "f8E3M4" 8 float(3, 4, 3, Specials::Ieee);
    F8E4M3 "f8E4M3" 8 float(4, 3, 7, Specials::Ieee);
    F8E4M3FN "f8E4M3FN" 8 float(4, 3, 7, Specials::NanAllOnes);
    F8E4M3FNUZ "f8E4M3FNUZ" 8 float(4, 3, 8, Specials::NanNegativeZero);
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" 8 float(4, 3, 11, Specials::NanNegativeZero);
    F8E5M2 "f8E5M2" 8 float(5, 2, 15, Specials::Ieee);
    F8E5M2FNUZ "f8E5M2FNUZ" 8 float(5, 2, 16, Specials::NanNegativeZero);
    F8E8M0FNU "f8E8M0FNU" 8 float(8, 0, 127, Specials::PowerOfTwo);
    BF16 "bf16" 16 float(8, 7, 127, Specials::Ieee);
    F16 "f16" 16 float(5, 10, 15, Specials::Ieee);
    F32 "f32" 32 float(8, 23, 127, Specials::Ieee);
    F64 "f64" 64 float(11, 52, 1023, Specials::Ieee);
}

impl DType {
    pub fn bytes(self) -> i64 {
        i64::from(self.bits().div_ceil(8))
    }

    pub fn float_format(self) -> Option<FloatFormat> {
        match self.class() {
            Class::Float(format) => Some(format),
            _ => None,
        }
    }

    pub fn is_float(self) -> bool {
        self.float_format().is_some()
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    pub fn is_signed(self) -> bool {
        self.class() == Class::Signed
    }

    /// The type that arithmetic on this one is done in: floats narrower than f32 widen to it.
    pub fn arithmetic(self) -> DType {
        if self.is_float() && self.bits() < 32 { DType::F32 } else { self }
    }

    /// Whether a matmul may have operands of these two types. Training in 8 bits gives gradients a type of their own.
    pub fn multiplies_with(self, other: DType) -> bool {
        self == other || [self, other].iter().all(|dtype| dtype.is_float() && dtype.bits() == 8)
    }

    /// Whether this is a float of 16 bits or more that has every value of `narrow`.
    pub fn holds(self, narrow: DType) -> bool {
        let Some(own) = self.float_format().filter(|_| self.bits() >= 16) else { return false };
        match narrow.float_format() {
            Some(format) => format.exponent_bits <= own.exponent_bits && format.mantissa_bits <= own.mantissa_bits,
            None => narrow.bits() <= own.mantissa_bits + 1,
        }
    }

    pub fn unsigned(bits: u32) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.class() == Class::Unsigned && dtype.bits() == bits)
    }

    pub fn signed(bits: u32) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.is_signed() && dtype.bits() == bits)
    }

    /// The least and greatest value of an integer type or of `Bool`.
    pub fn integer_range(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
