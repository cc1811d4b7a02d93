//! The text of constants. Hexadecimal ones are decoded here, once, and never reach MLIR.

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::cursor::decode_hex;
use super::{Parser, Result};
use crate::limits;
use crate::module::{Attr, Dense, Kind, Scalar, Type};

/// A resource's bytes follow their alignment, a 32-bit number.
const ALIGNMENT_BYTES: usize = 4;

enum Elements {
    Bytes(Bytes),
    Text { literal: String, numbers: usize, pairs: usize },
}

impl<'s> Parser<'s> {
    /// `dense<...> : type`, `dense_resource<name> : type`, or a scalar with its type.
    pub(super) fn constant(&mut self) -> Result<(Attr, Type)> {
        let start = self.token_start();
        let elements = if self.eat("dense_resource") {
            self.expect("<")?;
            Elements::Bytes(self.resource()?)
        } else if !self.eat_all(&["dense", "<"]) {
            return self.scalar_constant();
        } else if self.sees("\"") {
            Elements::Bytes(self.hex_string()?)
        } else {
            self.number_literals()?
        };
        self.expect(">")?;
        self.expect(":")?;
        let ty = self.ty()?;
        let spelling = &self.text[start..self.at];
        let attr = match elements {
            Elements::Bytes(data) => Dense::from_serialized(&ty, data).map(Attr::Dense),
            Elements::Text { .. } if self.known_literals.contains_key(spelling) => {
                Ok(self.known_literals[spelling].clone())
            }
            Elements::Text { literal, numbers, pairs } => Dense::check_type(&ty).and_then(|tensor| {
                let complex = tensor.element.storage().kind() == Kind::Complex;
                if 2 * pairs != if complex { numbers } else { 0 } {
                    return Err("complex elements, and no others, are written `(real, imaginary)`".into());
                }
                let attr = self.writer.literal(&literal, &ty, Some(start..self.at))?;
                self.known_literals.insert(spelling, attr.clone());
                Ok(attr)
            }),
        };
        Ok((attr.map_err(|message| self.error_since(start, message))?, ty))
    }

    fn scalar_constant(&mut self) -> Result<(Attr, Type)> {
        let start = self.at;
        if self.sees("true") || self.sees("false") {
            return Ok((self.attribute()?, Type::Scalar(Scalar::Bool)));
        }
        let text = self.number().map_err(|_| self.expected("a constant, such as `dense<1.0> : tensor<f32>`"))?;
        self.expect(":")?;
        let ty = self.ty()?;
        Ok((self.number_of_type(start, text, Some(&ty))?, ty))
    }

    /// The inside of `dense<...>` on one line, for MLIR to read.
    fn number_literals(&mut self) -> Result<Elements> {
        let (mut literal, mut numbers, mut pairs, mut depth) = (String::from("dense<"), 0, 0, 0usize);
        loop {
            let start = self.token_start();
            match self.peek() {
                Some(b'>') if depth == 0 => return Ok(Elements::Text { literal: literal + ">", numbers, pairs }),
                Some(b'[' | b'(') if depth > limits::RANK => {
                    return Err(self.error_since(start, "a constant nests past the limit on rank"));
                }
                Some(open @ (b'[' | b'(')) => {
                    pairs += usize::from(open == b'(');
                    (self.at, depth) = (start + 1, depth + 1);
                }
                Some(b']' | b')') if depth > 0 => (self.at, depth) = (start + 1, depth - 1),
                Some(b',') => self.at += 1,
                _ => {
                    if !self.eat("true") && !self.eat("false") {
                        self.number()?;
                    }
                    numbers += 1;
                    literal.push(' ');
                }
            }
            literal.push_str(&self.text[start..self.at]);
        }
    }

    fn hex_string(&mut self) -> Result<Bytes> {
        let start = self.token_start();
        let bytes = self.raw_string()?.strip_prefix("0x").and_then(|digits| decode_hex(digits.as_bytes()));
        bytes.map(Bytes::from).ok_or_else(|| self.error_since(start, "expected `0x` and pairs of hexadecimal digits"))
    }

    fn resource(&mut self) -> Result<Bytes> {
        let start = self.token_start();
        let name = self.word_or_string("a resource's name")?;
        if self.resources.is_none() {
            // They stand at the end of the file.
            let back = self.at;
            self.at = self.text.rfind("{-#").unwrap_or(self.text.len());
            self.resources = Some(self.file_resources()?);
            self.at = back;
        }
        let blob = self.resources.as_ref().and_then(|resources| resources.get(&*name));
        let blob = blob.filter(|blob| blob.len() >= ALIGNMENT_BYTES).map(|blob| blob.slice(ALIGNMENT_BYTES..));
        blob.ok_or_else(|| self.error_since(start, format!("the file holds no data for the resource `{name}`")))
    }

    /// `{-# dialect_resources: { builtin: { name: "0x..." } } #-}`
    fn file_resources(&mut self) -> Result<FxHashMap<String, Bytes>> {
        let mut blobs = FxHashMap::default();
        if self.eat("{-#") && !self.sees("#-}") {
            self.separated(|parser| parser.resource_entry(&mut blobs))?;
        }
        Ok(blobs)
    }

    fn resource_entry(&mut self, blobs: &mut FxHashMap<String, Bytes>) -> Result<()> {
        let name = self.word_or_string("a resource's name")?;
        self.expect(":")?;
        if self.sees("{") {
            self.list("{}", |parser| parser.resource_entry(blobs))?;
        } else if self.text[self.next_offset()..].starts_with("\"0x") {
            blobs.insert(name.into(), self.hex_string()?);
        } else {
            self.word_or_string("a resource")?;
        }
        Ok(())
    }
}
