//! Decodes attributes by their layouts, and locations. A constant's bytes stay where they are in the file.

use std::sync::Arc;

use super::layouts::{Field, layout_of};
use super::stream::{Stream, entry};
use super::types::{Decoded, size};
use super::{Decoder, Result};
use crate::diagnostics::DebugInfo;
use crate::module::{Attr, Dense, HANDLER_ATTRIBUTES, Kind, Scalar, Tensor, Type};
use crate::text;

const CALL_SITE: u64 = 10;
const FILE_LINE_COLUMN: u64 = 11;
const FUSED: u64 = 12;
const FUSED_WITH_METADATA: u64 = 13;
const NAMED: u64 = 14;
const FILE_RANGE: u64 = 22;

impl<'b> Decoder<'b> {
    pub(super) fn attribute(&mut self, data: &mut Stream<'b>) -> Result<Attr> {
        self.attribute_at(data.index()?)
    }

    /// The value of the attribute `name`.
    pub(super) fn named_attribute(&mut self, name: Arc<str>, data: &mut Stream<'b>) -> Result<(Arc<str>, Attr)> {
        let outer = self.keeps_types;
        self.keeps_types |= HANDLER_ATTRIBUTES.contains(&&*name);
        let value = self.attribute(data);
        self.keeps_types = outer;
        Ok((name, value?))
    }

    pub(super) fn optional_attribute(&mut self, data: &mut Stream<'b>) -> Result<Option<Attr>> {
        let (index, present) = data.flagged()?;
        present.then(|| self.attribute_at(index)).transpose()
    }

    fn attribute_at(&mut self, index: usize) -> Result<Attr> {
        if let Some(known) = &entry(&self.attributes, index, "attribute")?[usize::from(self.keeps_types)] {
            return Ok(known.clone());
        }
        let mut encoded = self.tables.attributes[index];
        let attr = if encoded.is_text {
            text::fragment(encoded.data.text()?, self.writer)?
        } else {
            let (dialect, code) = (encoded.dialect, encoded.data.unsigned()?);
            let unknown = || format!("it has an attribute of the dialect `{dialect}` with the unknown code {code}");
            let layout = layout_of(dialect, code).ok_or_else(unknown)?;
            self.nested(|decoder| decoder.field(layout, &mut encoded.data))?.unwrap_or(Attr::Unit)
        };
        Ok(self.attributes[index][usize::from(self.keeps_types)].insert(attr).clone())
    }

    fn name(&mut self, data: &mut Stream<'b>) -> Result<Arc<str>> {
        match self.attribute(data)? {
            Attr::Str(name) => Ok(name),
            _ => Err("a name is not a string".into()),
        }
    }

    fn field(&mut self, field: Field, data: &mut Stream<'b>) -> Result<Option<Attr>> {
        Ok(Some(match field {
            Field::Unit | Field::Ignored => Attr::Unit,
            Field::Flag => Attr::Bool(data.byte()? != 0),
            Field::Boolean => Attr::Bool(data.unsigned()? != 0),
            Field::Unsigned => Attr::Int(data.unsigned()? as i64),
            Field::Signed => Attr::Int(data.signed()?),
            Field::Signeds => Attr::from_ints(data.list(Stream::signed)?),
            Field::Sizes => Attr::from_ints(data.list(Stream::signed)?.into_iter().map(size)),
            Field::Double => Attr::Float(data.double()?),
            Field::Text => Attr::from_bytes(entry(&self.tables.strings, data.index()?, "string")?),
            Field::Attribute => self.attribute(data)?,
            Field::Attributes => Attr::Array(data.list(|data| self.attribute(data))?.into()),
            Field::Optional => return self.optional_attribute(data),
            Field::Guarded => return (data.unsigned()? != 0).then(|| self.attribute(data)).transpose(),
            Field::Dictionary => {
                let entries = data.list(|data| self.name(data).and_then(|name| self.named_attribute(name, data)))?;
                Attr::Dict(entries.into_iter().collect())
            }
            Field::Symbol => Attr::Symbol(self.name(data)?),
            Field::Type => match self.decoded_type(data.index()?)? {
                Decoded::Type(ty) => Attr::Type(ty),
                Decoded::Quantized(element) => Attr::Type(Type::Other(element.to_string().into())),
                Decoded::Signature(signature) => signature,
            },
            Field::Number => self.number(data)?,
            Field::Elements | Field::Resource | Field::Numbers => self.elements(field, data)?,
            Field::Enum(cases) => Attr::Str((*entry(cases, data.index()?, "an enum's case")?).into()),
            Field::Struct(fields) => {
                let mut values = Vec::new();
                for &(name, field) in fields {
                    values.extend(self.field(field, data)?.map(|value| (name, value)));
                }
                Attr::from_fields(values)
            }
        }))
    }

    fn number(&mut self, data: &mut Stream<'b>) -> Result<Attr> {
        let scalar = self.scalar(data)?;
        let bits = if scalar.bits() <= 8 { data.byte()?.into() } else { data.signed()? };
        let unused = 64u32.saturating_sub(scalar.bits());
        Ok(match scalar.kind() {
            Kind::Bool => Attr::Bool(bits != 0),
            _ if self.keeps_types => {
                let bytes = bits.to_le_bytes().into_iter().take(scalar.bytes()).collect();
                Attr::Dense(Dense::new(&Tensor::new([], scalar).into(), bytes)?)
            }
            Kind::Signed => Attr::Int(bits << unused >> unused),
            Kind::Unsigned => Attr::Int(bits),
            Kind::Float | Kind::Complex => self.writer.literal(&format!("0x{bits:X} "), &Type::Scalar(scalar), None)?,
        })
    }

    fn elements(&mut self, field: Field, data: &mut Stream<'b>) -> Result<Attr> {
        let dense = match field {
            Field::Numbers => {
                let (scalar, count) = (self.scalar(data)?, data.unsigned()? as i64);
                let dense =
                    Dense::new(&Tensor::new([count], scalar).checked()?, self.file.slice_ref(data.blob()?.rest()))?;
                return Ok(as_list(&dense).filter(|_| !self.keeps_types).unwrap_or(Attr::Dense(dense)));
            }
            Field::Resource => {
                let ty = self.ty(data)?;
                let mut resource = *entry(&self.tables.resources, data.index()?, "resource")?;
                let (alignment, length) = (resource.index()?, resource.index()?);
                resource.align(alignment)?;
                Dense::new(&ty, self.file.slice_ref(resource.take(length)?.rest()))
            }
            _ => Dense::from_serialized(&self.ty(data)?, self.file.slice_ref(data.blob()?.rest())),
        };
        dense.map(Attr::Dense)
    }

    /// An unreadable location is ignored, since it only adds a note to diagnostics.
    pub(super) fn debug_info_at(&mut self, index: usize) -> Option<Arc<DebugInfo>> {
        if let Some(known) = self.debug_infos.get(index)? {
            return known.clone();
        }
        let encoded = self.tables.attributes[index];
        let debug_info =
            if encoded.is_text { None } else { self.nested(|decoder| decoder.debug_info(encoded.data)).ok().flatten() };
        self.debug_infos[index].insert(debug_info).clone()
    }

    fn debug_info(&mut self, mut data: Stream<'b>) -> Result<Option<Arc<DebugInfo>>> {
        let debug_info = match data.unsigned()? {
            CALL_SITE => {
                let (callee, caller) = (data.index()?, data.index()?);
                return Ok(DebugInfo::of_call(self.debug_info_at(callee), || self.debug_info_at(caller)));
            }
            FUSED | FUSED_WITH_METADATA => {
                return Ok(data.list(Stream::index)?.first().and_then(|&first| self.debug_info_at(first)));
            }
            NAMED => {
                let name = Some(self.name(&mut data)?);
                DebugInfo { name, line: self.debug_info_at(data.index()?).and_then(|inner| inner.line.clone()) }
            }
            code @ (FILE_LINE_COLUMN | FILE_RANGE) => {
                let file = self.name(&mut data)?;
                if code == FILE_RANGE {
                    let _count = data.index()?;
                }
                DebugInfo {
                    name: None,
                    line: Some((file, data.unsigned()? as u32, data.unsigned().unwrap_or(0) as u32)),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(debug_info)))
    }
}

/// A short vector of integers or booleans, as the list that the text would have.
pub fn as_list(dense: &Dense) -> Option<Attr> {
    const LONGEST: i64 = 1024;
    let is_bool = dense.ty.element.storage() == Scalar::Bool;
    let values = matches!(dense.ty.shape[..], [0..=LONGEST]).then(|| dense.ints())??.into_iter();
    Some(Attr::Array(values.map(|value| if is_bool { Attr::Bool(value != 0) } else { Attr::Int(value) }).collect()))
}
