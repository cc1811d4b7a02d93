//! Attributes, and accessors whose errors point at the op.

use std::sync::Arc;

use bytes::Bytes;

use super::{Kind, Op, Scalar, Tensor, Type};
use crate::diagnostics::Diagnostic;

/// The most elements that a splat is expanded to when it is read as a list.
const MAX_LIST: usize = 1 << 20;

/// The attributes that go to a custom call's handler, which checks their types. Within them a number is a [`Dense`] of
/// rank 0, and `array<...>` one of rank 1.
pub(crate) const HANDLER_ATTRIBUTES: [&str; 2] = ["backend_config", "mhlo.backend_config"];

/// An attribute's value. Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Unit,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string, or the case of an enum: `#stablehlo<comparison_direction LT>` is `"LT"`.
    Str(Arc<str>),
    /// A string that is not UTF-8.
    Bytes(Bytes),
    /// `@name`, without the `@`.
    Symbol(Arc<str>),
    Type(Type),
    /// `[...]` or `array<...>`.
    Array(Arc<[Attr]>),
    /// A dictionary, or a struct such as `#stablehlo.dot<...>` under the field names that its text has.
    /// `#stablehlo.conv<[b, 0, f]x...>` has the spec's names, from `input_batch_dimension` on.
    Dict(Dict),
    Dense(Dense),
    /// An attribute of another dialect, as text.
    Other(Arc<str>),
}

impl Attr {
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(value) => Some(value),
            Self::Bool(value) => Some(value.into()),
            Self::Dense(ref dense) if dense.ty.rank() == 0 => dense.ints()?.pop(),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value),
            Self::Dense(ref dense) if dense.ty.rank() == 0 && dense.ty.element == Scalar::F32.into() => {
                Some(f32::from_le_bytes(*dense.data.first_chunk()?).into())
            }
            Self::Dense(ref dense) if dense.ty.rank() == 0 && dense.ty.element == Scalar::F64.into() => {
                Some(f64::from_le_bytes(*dense.data.first_chunk()?))
            }
            _ => self.as_int().map(|value| value as f64),
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if *self == Self::Unit { Some(true) } else { self.as_int().map(|value| value != 0) }
    }

    /// A string, an enum's case or a symbol's name.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// Integers or booleans, whether spelled `[1, 2]`, `array<i64: 1, 2>` or `dense<...>` (in row-major order).
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        match self {
            Self::Array(rows) if matches!(rows.first(), Some(Self::Array(_))) => {
                Some(rows.iter().map(Self::as_ints).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Array(items) => items.iter().map(Self::as_int).collect(),
            Self::Dense(dense) => dense.ints(),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Attr]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_dict(&self) -> Option<&Dict> {
        if let Self::Dict(dict) = self { Some(dict) } else { None }
    }

    pub fn as_dense(&self) -> Option<&Dense> {
        if let Self::Dense(dense) = self { Some(dense) } else { None }
    }

    pub fn as_type(&self) -> Option<&Type> {
        if let Self::Type(ty) = self { Some(ty) } else { None }
    }

    pub fn from_ints(values: impl IntoIterator<Item = i64>) -> Self {
        Self::Array(values.into_iter().map(Self::Int).collect())
    }

    pub(crate) fn from_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Attr)>) -> Self {
        Self::Dict(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// A string, which need not be UTF-8.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(Bytes::copy_from_slice(bytes)), |text| Self::Str(text.into()))
    }

    /// A function's type: a struct of two lists of types.
    pub(crate) fn from_signature(inputs: Vec<Type>, results: Vec<Type>) -> Self {
        let list = |types: Vec<Type>| Self::Array(types.into_iter().map(Self::Type).collect());
        Self::from_fields([("inputs", list(inputs)), ("results", list(results))])
    }
}

/// Named attributes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dict(Arc<[(Arc<str>, Attr)]>);

impl Dict {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Arc<str>, Attr)> {
        self.0.iter()
    }
}

impl FromIterator<(Arc<str>, Attr)> for Dict {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Attr)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// The elements of a constant, whose shape is static.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub ty: Arc<Tensor>,
    /// Row-major and little-endian, [`Scalar::bytes`] for each element, at any alignment. A boolean is 0 or 1, a
    /// sub-byte integer is extended to its byte (with its sign if it has one), and a sub-byte float is in the low bits.
    pub data: Bytes,
    /// Whether `data` holds one element that stands for all.
    pub splat: bool,
}

impl Dense {
    /// A constant from its elements or its one element.
    pub(crate) fn new(ty: &Type, mut data: Bytes) -> Result<Self, String> {
        let ty = Self::check_type(ty)?.clone();
        let scalar = ty.element.storage();
        let size = ty.count().unwrap_or(0) as usize * scalar.bytes();
        if data.len() != size && data.len() != scalar.bytes() {
            return Err(format!("a constant of type {ty} needs {size} bytes, and has {}", data.len()));
        }
        data.truncate(size);
        let unused = 8u32.saturating_sub(scalar.bits());
        let canonical = |&byte: &u8| match scalar.kind() {
            Kind::Bool => u8::from(byte != 0),
            Kind::Signed => ((byte << unused) as i8 >> unused) as u8,
            _ => byte << unused >> unused,
        };
        if unused > 0 && data.iter().any(|byte| canonical(byte) != *byte) {
            data = data.iter().map(canonical).collect();
        }
        Ok(Self { splat: data.len() == scalar.bytes(), ty, data })
    }

    /// A constant of integers or booleans.
    pub(crate) fn from_ints(ty: &Type, elements: &[i64]) -> Result<Self, String> {
        let width = Self::check_type(ty)?.element.storage().bytes();
        Self::new(ty, elements.iter().flat_map(|element| element.to_le_bytes().into_iter().take(width)).collect())
    }

    /// A constant as MLIR serializes it, where booleans may be packed eight to a byte.
    pub(crate) fn from_serialized(ty: &Type, data: Bytes) -> Result<Self, String> {
        let tensor = Self::check_type(ty)?;
        let count = tensor.count().unwrap_or(0) as usize;
        if tensor.element.storage() == Scalar::Bool && data.len() == count.div_ceil(8) && data[..] != [0xFF] {
            return Self::new(ty, (0..count).map(|index| data[index / 8] >> (index % 8) & 1).collect());
        }
        Self::new(ty, data)
    }

    /// `ty`, if a constant can have it.
    pub(crate) fn check_type(ty: &Type) -> Result<&Arc<Tensor>, String> {
        match ty {
            Type::Tensor(tensor) if tensor.is_static() && tensor.element.storage() != Scalar::TF32 => Ok(tensor),
            _ => Err(format!("a constant needs a tensor type of static shape and known elements, not {ty}")),
        }
    }

    /// The elements of a short boolean or integer tensor. `ui64` wraps.
    pub fn ints(&self) -> Option<Vec<i64>> {
        let scalar = self.ty.element.storage();
        let count = usize::try_from(self.ty.count()?).ok().filter(|&count| count <= MAX_LIST)?;
        if !scalar.is_integer() && scalar != Scalar::Bool {
            return None;
        }
        let extend = |element: &[u8]| {
            let negative = scalar.kind() == Kind::Signed && element[element.len() - 1] >= 0x80;
            let mut bytes = [if negative { 0xFF } else { 0 }; 8];
            bytes[..element.len()].copy_from_slice(element);
            i64::from_le_bytes(bytes)
        };
        Some(self.data.chunks_exact(scalar.bytes()).map(extend).cycle().take(count).collect())
    }
}

/// The fields of one of an op's struct or dictionary attributes.
#[derive(Clone, Copy)]
pub struct Fields<'m> {
    op: Op<'m>,
    dict: &'m Dict,
}

impl<'m> Attributes<'m> for Fields<'m> {
    fn owner(self) -> Op<'m> {
        self.op
    }

    fn attributes(self) -> &'m Dict {
        self.dict
    }
}

/// Typed access to the attributes of an [`Op`] or to [`Fields`].
pub trait Attributes<'m>: Copy {
    /// The op that errors point at.
    fn owner(self) -> Op<'m>;

    fn attributes(self) -> &'m Dict;

    fn attr(self, name: &str) -> Option<&'m Attr> {
        self.attributes().get(name)
    }

    /// The attribute `name` as `cast` reads it. `what` says what was expected.
    fn typed<T>(self, name: &str, what: &str, cast: impl FnOnce(&'m Attr) -> Option<T>) -> Result<T, Diagnostic> {
        let attr = self.attr(name).ok_or_else(|| self.owner().error(format!("needs the attribute `{name}`")))?;
        cast(attr).ok_or_else(|| self.owner().error(format!("the attribute `{name}` must be {what}")))
    }

    /// Reads an attribute that may be absent: `op.optional("tolerance", Op::float)?`.
    fn optional<T>(self, name: &str, read: fn(Self, &str) -> Result<T, Diagnostic>) -> Result<Option<T>, Diagnostic> {
        self.attr(name).map(|_| read(self, name)).transpose()
    }

    fn int(self, name: &str) -> Result<i64, Diagnostic> {
        self.typed(name, "an integer", Attr::as_int)
    }

    fn int_or(self, name: &str, default: i64) -> Result<i64, Diagnostic> {
        Ok(self.optional(name, Self::int)?.unwrap_or(default))
    }

    fn float(self, name: &str) -> Result<f64, Diagnostic> {
        self.typed(name, "a number", Attr::as_float)
    }

    /// A boolean that is false when absent.
    fn flag(self, name: &str) -> Result<bool, Diagnostic> {
        self.attr(name).map_or(Ok(false), |_| self.typed(name, "a boolean", Attr::as_bool))
    }

    /// A string, an enum's case or a symbol's name.
    fn string(self, name: &str) -> Result<&'m str, Diagnostic> {
        self.typed(name, "a name", Attr::as_str)
    }

    fn ints(self, name: &str) -> Result<Vec<i64>, Diagnostic> {
        self.typed(name, "a list of integers", Attr::as_ints)
    }

    /// A list that is `count` times `default` when it is absent or empty, as strides and padding are.
    fn ints_or(self, name: &str, default: i64, count: usize) -> Result<Vec<i64>, Diagnostic> {
        let values = self.ints_or_empty(name)?;
        Ok(if values.is_empty() { vec![default; count] } else { values })
    }

    /// A list that is left out when it is empty, as those of dimension numbers are.
    fn ints_or_empty(self, name: &str) -> Result<Vec<i64>, Diagnostic> {
        Ok(self.optional(name, Self::ints)?.unwrap_or_default())
    }

    fn array(self, name: &str) -> Result<&'m [Attr], Diagnostic> {
        self.typed(name, "a list", Attr::as_array)
    }

    fn dense(self, name: &str) -> Result<&'m Dense, Diagnostic> {
        self.typed(name, "a dense constant", Attr::as_dense)
    }

    fn fields(self, name: &str) -> Result<Fields<'m>, Diagnostic> {
        Ok(Fields { op: self.owner(), dict: self.typed(name, "a struct", Attr::as_dict)? })
    }
}
