//! The encodings of types.

use super::stream::{Stream, entry};
use super::{Decoder, Result};
use crate::module::Scalar::*;
use crate::module::{Attr, DYNAMIC, Element, Quantized, Scalar, Tensor, Type};
use crate::text;

#[rustfmt::skip]
const VHLO_SCALARS: &[(u64, Scalar)] = &[
    (0, Bool), (2, BF16), (3, F16), (4, F32), (5, F64), (6, F8E4M3FN), (7, F8E5M2), (9, Index),
    (10, I4), (11, I8), (12, I16), (13, I32), (14, I64), (15, U4), (16, U8), (17, U16), (18, U32), (19, U64),
    (27, F8E4M3FNUZ), (28, F8E5M2FNUZ), (29, F8E4M3B11FNUZ), (31, I2), (32, U2), (34, TF32), (35, F8E4M3), (36, F8E3M4),
    (37, F4E2M1FN), (38, F6E2M3FN), (39, F6E3M2FN), (40, F8E8M0FNU),
];

#[rustfmt::skip]
const BUILTIN_SCALARS: &[(u64, Scalar)] = &[
    (1, Index), (3, BF16), (4, F16), (5, F32), (6, F64), (21, TF32), (22, F8E5M2), (23, F8E4M3), (24, F8E4M3FN),
    (25, F8E5M2FNUZ), (26, F8E4M3FNUZ), (27, F8E4M3B11FNUZ), (28, F8E3M4), (29, F4E2M1FN), (30, F6E2M3FN),
    (31, F6E3M2FN), (32, F8E8M0FNU),
];

/// An entry of the table of types.
#[derive(Clone)]
pub enum Decoded {
    Type(Type),
    Quantized(Element),
    /// A function's type, as an attribute.
    Signature(Attr),
}

/// MLIR writes the least integer for an unknown size.
pub fn size(encoded: i64) -> i64 {
    if encoded == i64::MIN { DYNAMIC } else { encoded }
}

impl<'b> Decoder<'b> {
    pub(super) fn decoded_type(&mut self, index: usize) -> Result<Decoded> {
        if let Some(known) = entry(&self.types, index, "type")? {
            return Ok(known.clone());
        }
        let mut encoded = self.tables.types[index];
        let decoded = if encoded.is_text {
            let attr = text::fragment(encoded.data.text()?, self.writer)?;
            attr.as_type().cloned().map_or(Decoded::Signature(attr), Decoded::Type)
        } else {
            self.nested(|decoder| decoder.decode_type(encoded.dialect, &mut encoded.data))?
        };
        if let Decoded::Type(ty) = &decoded {
            self.writer.declare(ty)?;
        }
        Ok(self.types[index].insert(decoded).clone())
    }

    pub(super) fn type_at(&mut self, index: usize) -> Result<Type> {
        match self.decoded_type(index)? {
            Decoded::Type(ty) => Ok(ty),
            _ => Err(format!("type {index} is not that of a value")),
        }
    }

    pub(super) fn ty(&mut self, data: &mut Stream<'b>) -> Result<Type> {
        self.type_at(data.index()?)
    }

    pub(super) fn types(&mut self, data: &mut Stream<'b>) -> Result<Vec<Type>> {
        data.list(|data| self.ty(data))
    }

    pub(super) fn scalar(&mut self, data: &mut Stream<'b>) -> Result<Scalar> {
        match self.ty(data)? {
            Type::Scalar(scalar) => Ok(scalar),
            other => Err(format!("{other} is not an element type of StableHLO")),
        }
    }

    fn decode_type(&mut self, dialect: &str, data: &mut Stream<'b>) -> Result<Decoded> {
        let code = data.unsigned()?;
        let scalars = match dialect {
            "vhlo" => VHLO_SCALARS,
            "builtin" => BUILTIN_SCALARS,
            _ => &[],
        };
        if let Some(&(_, scalar)) = scalars.iter().find(|row| row.0 == code) {
            return Ok(Decoded::Type(Type::Scalar(scalar)));
        }
        Ok(Decoded::Type(match (dialect, code) {
            ("builtin", 0) => {
                let width_and_sign = data.unsigned()?;
                let name = format!("{}i{}", if width_and_sign & 3 == 2 { "u" } else { "" }, width_and_sign >> 2);
                Scalar::from_name(&name).map_or(Type::Other(name.into()), Type::Scalar)
            }
            ("vhlo", 1) | ("builtin", 9) => match self.scalar(data)? {
                F32 => Type::Scalar(C64),
                F64 => Type::Scalar(C128),
                part => Type::Other(format!("complex<{part}>").into()),
            },
            ("vhlo", 8) | ("builtin", 2) => {
                return Ok(Decoded::Signature(Attr::from_signature(self.types(data)?, self.types(data)?)));
            }
            ("vhlo", 20) | ("builtin", 13) => self.tensor_type(data, Vec::new())?,
            ("vhlo", 21) | ("builtin", 14) => {
                let encoding = self.attribute(data)?;
                let bounds = encoding.as_dict().and_then(|dict| dict.get("bounds")?.as_ints()).unwrap_or_default();
                self.tensor_type(data, bounds)?
            }
            ("vhlo", 22) | ("stablehlo", 0) => Type::Token,
            ("vhlo", 23) | ("builtin", 15) => Type::Tuple(self.types(data)?.into()),
            ("vhlo", 42) => Type::Future(self.types(data)?.into()),
            ("vhlo", 24 | 30) => return self.quantized_type(data, code == 30).map(Decoded::Quantized),
            ("vhlo", 25) | ("builtin", 18) => Type::Other(format!("tensor<*x{}>", self.element(data)?).into()),
            ("vhlo", 26) => Type::Other("!shape.witness".into()),
            ("vhlo", 33) | ("builtin", 12) => Type::Other("none".into()),
            ("vhlo", 41) => {
                Type::Other(self.tensor_type(data, Vec::new())?.to_string().replace("tensor", "memref").into())
            }
            _ => return Err(format!("it has a type of the dialect `{dialect}` with the unknown code {code}")),
        }))
    }

    fn element(&mut self, data: &mut Stream<'b>) -> Result<Element> {
        match self.decoded_type(data.index()?)? {
            Decoded::Type(Type::Scalar(scalar)) => Ok(scalar.into()),
            Decoded::Quantized(element) => Ok(element),
            _ => Err("a tensor's element type is not one of StableHLO's".into()),
        }
    }

    fn tensor_type(&mut self, data: &mut Stream<'b>, bounds: Vec<i64>) -> Result<Type> {
        let shape = data.list(|data| data.signed().map(size))?;
        Tensor { shape, bounds, element: self.element(data)? }.checked()
    }

    fn quantized_type(&mut self, data: &mut Stream<'b>, per_axis: bool) -> Result<Element> {
        let (signed, storage, expressed) = (data.unsigned()? & 1 == 1, self.scalar(data)?, self.scalar(data)?);
        let storage = if signed { storage } else { Scalar::from_name(&format!("u{storage}")).unwrap_or(storage) };
        let quantized = if per_axis {
            let (axis, min, max) = (Some(data.unsigned()? as i64), data.signed()?, data.signed()?);
            let (scales, zero_points) = (data.list(Stream::double)?, data.list(Stream::signed)?);
            Quantized { storage, expressed, min, max, axis, scales, zero_points }
        } else {
            let (scales, zero_points) = (vec![data.double()?], vec![data.signed()?]);
            Quantized { storage, expressed, min: data.signed()?, max: data.signed()?, axis: None, scales, zero_points }
        };
        quantized.checked()
    }
}
