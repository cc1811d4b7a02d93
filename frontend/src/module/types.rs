//! StableHLO's types.

use std::fmt;
use std::sync::Arc;

use crate::limits;

/// The size of a dimension that is not known, or a bound that is not given.
pub const DYNAMIC: i64 = -1;

/// The class of a [`Scalar`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! scalars {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)*) => {
        /// An element type that is not quantized.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Scalar { $($variant),* }

        const SCALARS: &[(Scalar, &str, Kind, u32)] = &[$((Scalar::$variant, $name, Kind::$kind, $bits)),*];
    };
}

scalars! {
    Bool "i1" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    Index "index" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    TF32 "tf32" Float 19,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
}

impl Scalar {
    /// The type that MLIR spells `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        SCALARS.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        SCALARS[self as usize].1
    }

    pub fn kind(self) -> Kind {
        SCALARS[self as usize].2
    }

    pub fn bits(self) -> u32 {
        SCALARS[self as usize].3
    }

    /// The bytes that an element takes in a [`super::Dense`]: one for booleans and sub-byte types.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8).next_power_of_two() as usize
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

/// `!quant.uniform`: a stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantized {
    pub storage: Scalar,
    pub expressed: Scalar,
    pub min: i64,
    pub max: i64,
    /// The dimension that `scales` and `zero_points` run along. Without one, each has one entry.
    pub axis: Option<i64>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

impl Quantized {
    /// The least and the greatest integer that `storage` holds.
    pub fn full_range(storage: Scalar) -> (i64, i64) {
        let half = 1i64 << (storage.bits().min(62) - 1);
        if storage.kind() == Kind::Signed { (-half, half - 1) } else { (0, 2 * half - 1) }
    }

    /// The element type, if its parameters meet the spec's constraints.
    pub(crate) fn checked(self) -> Result<Element, String> {
        let (least, greatest) = Self::full_range(self.storage);
        let rules = [
            (self.storage.is_integer() && self.storage.bits() <= 32, "is stored as an integer of at most 32 bits"),
            (self.expressed.kind() == Kind::Float, "stands for a float type"),
            (least <= self.min && self.min < self.max && self.max <= greatest, "has a range that its storage holds"),
            (self.scales.iter().all(|scale| scale.is_finite() && *scale > 0.0), "has finite, positive scales"),
            (self.scales.len() == self.zero_points.len() && !self.scales.is_empty(), "has a zero point for each scale"),
            (self.axis.map_or(self.scales.len() == 1, |axis| axis >= 0), "has one scale, or an axis"),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(format!("a quantized type {rule}")),
            None => Ok(Element::Quantized(Arc::new(self))),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Scalar(Scalar),
    Quantized(Arc<Quantized>),
}

impl Element {
    /// The type in memory.
    pub fn storage(&self) -> Scalar {
        match self {
            Self::Scalar(scalar) => *scalar,
            Self::Quantized(quantized) => quantized.storage,
        }
    }

    /// The type that arithmetic is defined in.
    pub fn expressed(&self) -> Scalar {
        self.quantized().map_or(self.storage(), |quantized| quantized.expressed)
    }

    pub fn quantized(&self) -> Option<&Quantized> {
        match self {
            Self::Scalar(_) => None,
            Self::Quantized(quantized) => Some(quantized),
        }
    }
}

impl From<Scalar> for Element {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

/// A ranked tensor type.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// A size is [`DYNAMIC`] or at least zero.
    pub shape: Vec<i64>,
    /// Empty, or for each dimension the most that it may be (or [`DYNAMIC`]).
    pub bounds: Vec<i64>,
    pub element: Element,
}

impl Tensor {
    pub fn new(shape: impl Into<Vec<i64>>, element: impl Into<Element>) -> Self {
        Self { shape: shape.into(), bounds: Vec::new(), element: element.into() }
    }

    /// The type, if it is well formed and within the limits. Bounds that bound nothing are dropped.
    pub(crate) fn checked(mut self) -> Result<Type, String> {
        limits::check_shape(&self.shape)?;
        limits::check_shape(&self.bounds)?;
        if self.shape.iter().chain(&self.bounds).any(|&size| size < DYNAMIC) {
            return Err("a tensor has a negative size".into());
        }
        let static_and_bounded = |(&size, &bound): (&i64, &i64)| size != DYNAMIC && bound != DYNAMIC;
        if !self.bounds.is_empty() && self.bounds.len() != self.rank()
            || self.shape.iter().zip(&self.bounds).any(static_and_bounded)
        {
            return Err(format!("{self} needs a bound or `?` for each dimension, and `?` for each static one"));
        }
        if let Some(Quantized { axis: Some(axis), scales, .. }) = self.element.quantized()
            && !self.shape.get(*axis as usize).is_some_and(|&size| size == DYNAMIC || size == scales.len() as i64)
        {
            return Err(format!("{self} needs a scale for each index of its quantized dimension"));
        }
        if self.bounds.iter().all(|&bound| bound == DYNAMIC) {
            self.bounds.clear();
        }
        Ok(self.into())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn is_static(&self) -> bool {
        !self.shape.contains(&DYNAMIC)
    }

    /// The number of elements, unless the shape is dynamic or that number overflows.
    pub fn count(&self) -> Option<i64> {
        self.shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size).filter(|_| size != DYNAMIC))
    }
}

/// The type of a value. Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Tensor(Arc<Tensor>),
    Tuple(Arc<[Type]>),
    Token,
    /// The results of an asynchronous op that has started.
    Future(Arc<[Type]>),
    /// Outside a tensor: in attributes, and in shape arithmetic.
    Scalar(Scalar),
    /// A type that no program computes with, as MLIR spells it.
    Other(Arc<str>),
}

impl Type {
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn is_static(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.is_static(),
            Self::Tuple(members) | Self::Future(members) => members.iter().all(Self::is_static),
            _ => true,
        }
    }
}

impl From<Tensor> for Type {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(Arc::new(tensor))
    }
}

/// The items with commas between them.
pub fn commas<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A size as MLIR spells it.
pub fn size_text(size: i64) -> String {
    if size == DYNAMIC { "?".into() } else { size.to_string() }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Quantized { storage, expressed, min, max, axis, scales, zero_points }) = self.quantized() else {
            return self.storage().fmt(f);
        };
        let pairs = commas(scales.iter().zip(zero_points).map(|(scale, zero)| format!("{scale:?}:{zero}")));
        write!(f, "!quant.uniform<{storage}")?;
        if (*min, *max) != Quantized::full_range(*storage) {
            write!(f, "<{min}:{max}>")?;
        }
        write!(f, ":{expressed}")?;
        match axis {
            Some(axis) => write!(f, ":{axis}, {{{pairs}}}>"),
            None => write!(f, ", {pairs}>"),
        }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.shape.iter().try_for_each(|&size| write!(f, "{}x", size_text(size)))?;
        self.element.fmt(f)?;
        if !self.bounds.is_empty() {
            write!(f, ", #stablehlo.bounds<{}>", commas(self.bounds.iter().map(|&bound| size_text(bound))))?;
        }
        f.write_str(">")
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Tuple(members) => write!(f, "tuple<{}>", commas(members.iter())),
            Self::Token => f.write_str("!stablehlo.token"),
            Self::Future(members) => write!(f, "!stablehlo.future<{}>", commas(members.iter())),
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Other(text) => f.write_str(text),
        }
    }
}
